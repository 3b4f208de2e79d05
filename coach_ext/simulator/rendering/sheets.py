"""The sheet on which a texture is painted, with a few plain shapes."""

from collections.abc import Sequence

import cv2
import numpy as np

from coach_ext.simulator.rendering.ripmaps import TEXTURE_SIZE, ripmap_of

#: A sheet is twice as fine as its texture, which smooths the edges of its shapes.
SHEET_SIZE = 2 * TEXTURE_SIZE
#: The alphas of a hole and of a solid part.
HOLE = 0
OPAQUE = 255
_OVAL_CORNERS = 24

#: Red, green and blue in grey levels.
Colour = Sequence[float]
#: The corners of a shape, each as x and y.
Outline = Sequence[tuple[float, float]]


class Sheet:
    """A picture in the making. Places on it are shares of its width and height, from the top left.

    A hole has a colour too, which shows at its edges once the texture is blurred.
    """

    def __init__(self, colour: Colour, *, alpha: int = OPAQUE) -> None:
        row = np.array((*colour, alpha) * SHEET_SIZE, np.float32)  # Tiling whole rows is faster than tiling pixels.
        self.pixels = np.tile(row, SHEET_SIZE).reshape(SHEET_SIZE, SHEET_SIZE, 4)

    def polygon(self, outline: Outline, colour: Colour, alpha: int = OPAQUE) -> None:
        corners = np.rint(np.array(outline) * SHEET_SIZE).astype(np.int32)
        cv2.fillPoly(self.pixels, [corners], (*map(float, colour), alpha))

    def box(self, left: float, top: float, right: float, bottom: float, colour: Colour, alpha: int = OPAQUE) -> None:
        self.polygon([(left, top), (right, top), (right, bottom), (left, bottom)], colour, alpha)

    def oval(self, x: float, y: float, radius_x: float, radius_y: float, colour: Colour, alpha: int = OPAQUE) -> None:
        angles = np.linspace(0, 2 * np.pi, _OVAL_CORNERS)
        outline = zip(x + radius_x * np.cos(angles), y + radius_y * np.sin(angles), strict=True)
        self.polygon(list(outline), colour, alpha)

    def stain(self, noise: np.ndarray, strength: float) -> None:
        """Vary the brightness by a noise of the sheet's size."""
        self.pixels[..., :3] *= 1 + strength * noise[..., None]

    def ripmap(self) -> np.ndarray:
        """Return the finished texture, as the atlas stores it."""
        return ripmap_of(self.pixels)


def shade(colour: Colour, brightness: float) -> Colour:
    """Return a darker or, with a brightness above 1, a lighter shade of a colour."""
    return [channel * brightness for channel in colour]


def grey(level: float) -> Colour:
    return (level, level, level)
