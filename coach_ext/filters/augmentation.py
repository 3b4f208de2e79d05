"""Random changes to training images, of the kinds that the CIL paper lists. None moves a pixel, so labels hold."""

import functools
from dataclasses import KW_ONLY
from typing import Annotated

import cv2
import numpy as np
from numpy.typing import ArrayLike

from coach_ext.core.annotations import NonNegative, Range, Share
from coach_ext.core.declared import Declared

#: The side of the field of noise, in pictures.
_FIELD_SIZE = 3
#: The mean and the deviation of that field, in grey levels.
_FIELD_MEAN = 128
_FIELD_DEVIATION = 32
#: A blur of this deviation, or a narrower one, changes no pixel.
_IDLE_BLUR_PIXELS = 0.3
#: A blur's kernel is so many deviations wide.
_KERNEL_DEVIATIONS = 6


@functools.cache
def _noise_field(height: int, width: int) -> np.ndarray:
    """Return fixed noise as bytes. Each picture takes a window of it, since drawing anew would be the slow part."""
    shape = (_FIELD_SIZE * height, _FIELD_SIZE * width, 3)
    drawn = np.random.default_rng(0).normal(_FIELD_MEAN, _FIELD_DEVIATION, shape)
    return drawn.round().clip(0, 255).astype(np.uint8)


def _blur(image: np.ndarray, deviation_pixels: float) -> None:
    """Blur the image in place."""
    odd_width = round(_KERNEL_DEVIATIONS * deviation_pixels + 1) | 1
    # GaussianBlur would take twice as long, and wake threads that training needs the cores of.
    kernel = cv2.getGaussianKernel(odd_width, deviation_pixels, cv2.CV_32F)
    cv2.sepFilter2D(image, -1, kernel, kernel, image)


def _add_noise(image: np.ndarray, deviation: float, top: int, left: int) -> None:
    """Add the window of the noise field that has this corner to the image, in place. `deviation` is in grey levels."""
    height, width, _ = image.shape
    window = _noise_field(height, width)[top : top + height, left : left + width]
    weight = deviation / _FIELD_DEVIATION
    cv2.addWeighted(image, 1, window, weight, -_FIELD_MEAN * weight, image)


def _drop_pixels(image: np.ndarray, share: float, random: np.random.Generator) -> None:
    """Turn about this share of the image's pixels black, in place."""
    height, width, _ = image.shape
    dropped = random.integers(height * width, size=round(share * height * width))
    image.reshape(-1, 3)[dropped] = 0


class ImageAugmentation(Declared):
    """Random changes to the colour images of training batches. None of them moves a pixel, so the labels hold.

    Each amount is the most that a change can be, and every image draws its own. 0 switches a change off.

    Args:
        probability: The share of images that are changed at all.
        brightness: With a value of x, the brightness is scaled by a factor from 1 / (1 + x) to 1 + x.
        contrast: The same for the contrast.
        saturation: The same for the saturation.
        tone: The same for each colour channel on its own.
        blur: The standard deviation of a Gaussian blur, in pixels.
        noise: The standard deviation of added noise, in grey levels.
        pixel_dropout: The share of pixels that turn black.
        masks: How many rectangles are painted over.
        mask_size: Their sides, as a share of the image's.
    """

    _: KW_ONLY
    probability: Share = 0.9
    brightness: NonNegative = 0.5
    contrast: NonNegative = 0.6
    saturation: NonNegative = 0.8
    tone: NonNegative = 0.15
    blur: NonNegative = 0.7
    noise: NonNegative = 6.0
    pixel_dropout: Share = 0.0
    masks: Annotated[int, Range("from 0 to 1,024", 0, 1024)] = 4
    mask_size: Share = 0.25

    def __call__(self, images: ArrayLike, seed: int | np.random.Generator | None = None) -> np.ndarray:
        """Return a changed copy of some pictures, for use in code of your own.

        Args:
            images: One RGB picture of uint8, as (height, width, 3), or any array of such.
            seed: A number or a generator, from which the changes are drawn. None draws others each time.
        """
        values = np.asarray(images)
        if values.dtype != np.uint8 or values.ndim < 3 or values.shape[-1] != 3:
            raise self.error("", f"it gets {values.shape} of {values.dtype}. Give (..., height, width, 3) of uint8.")
        self.validate()
        return self.apply(values.reshape(-1, *values.shape[-3:]), np.random.default_rng(seed)).reshape(values.shape)

    def apply(self, images: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return a changed copy of the images.

        Args:
            images: (rows, height, width, 3) of uint8.
            random: The generator from which the changes are drawn.
        """
        count, height, width, _ = images.shape
        changed = np.array(images, order="C")
        rough_means = changed[:, ::4, ::4].mean(axis=(1, 2, 3))

        # All is drawn at once, since a call of the generator takes as long as a small picture's change.
        colour_matrices = self._draw_colour_matrices(rough_means, random)
        blurs, noises, dropouts = random.random((3, count)) * [[self.blur], [self.noise], [self.pixel_dropout]]
        corner_limits = [(_FIELD_SIZE - 1) * height, (_FIELD_SIZE - 1) * width]
        noise_corners = random.integers(corner_limits, size=(count, 2)).tolist()
        rectangles = self._draw_rectangles(count, height, width, random)
        is_changed = random.random(count) < self.probability

        for row in np.flatnonzero(is_changed).tolist():
            image = cv2.transform(changed[row], colour_matrices[row], changed[row])  # This works in place.
            if blurs[row] > _IDLE_BLUR_PIXELS:
                _blur(image, blurs[row])
            if self.noise:
                _add_noise(image, noises[row], *noise_corners[row])
            if self.pixel_dropout:
                _drop_pixels(image, dropouts[row], random)
            for rectangle in rectangles[row]:
                box = rectangle[:4]
                colour = rectangle[4:]
                cv2.rectangle(image, box, colour, cv2.FILLED)
        return changed

    def _draw_rectangles(
        self, count: int, height: int, width: int, random: np.random.Generator
    ) -> list[list[list[int]]]:
        """Return up to `masks` rectangles for each image. Each is its left, top, width, height, red, green and blue."""
        centres, sides = random.random((2, count, self.masks, 2)) * [width, height]
        sides *= self.mask_size
        colours = 255 * random.random((count, self.masks, 3))
        candidates = np.dstack([centres - sides / 2, sides, colours]).round().astype(int).tolist()
        used_counts = random.integers(self.masks + 1, size=count)
        return [rectangles[:used] for rectangles, used in zip(candidates, used_counts, strict=True)]

    def _draw_colour_matrices(self, means: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return (rows, 3, 4): all four colour changes as one affine map per image. `means` are their grey levels."""

        def draw_factors(most: float, channels: int = 1) -> np.ndarray:
            return (1 + most) ** random.uniform(-1, 1, (len(means), channels, 1))

        saturation = draw_factors(self.saturation)
        contrast = draw_factors(self.contrast)
        brightness = draw_factors(self.brightness)
        tone = draw_factors(self.tone, channels=3)
        # Saturation scales a colour's distance from its pixel's grey, and contrast that from the image's mean.
        mixing = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
        offset = np.broadcast_to((1 - contrast) * means[:, None, None], (len(means), 3, 1))
        return np.concatenate([mixing, offset], axis=2) * brightness * tone
