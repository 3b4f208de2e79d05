"""Every picture on a surface, drawn here with a few shapes each. Rows run downward; alpha 0 is a hole."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np

from coach_ext.driving.roads.ground import smooth_noise
from coach_ext.simulator.styles import LOOKS, Style

SIZE = 128
#: The texels that one texture takes in the atlas, with all its halvings. A power of two would put the same place of
#: every texture into one set of the processor's cache.
TEXELS = 4 * SIZE**2 + 16 * 67
LAST_LEVEL = SIZE.bit_length() - 1
CAR_COLOURS = (
    (170, 30, 30),
    (30, 60, 150),
    (230, 230, 226),
    (36, 36, 40),
    (150, 154, 160),
    (220, 170, 40),
    (40, 110, 80),
    (110, 70, 50),
)
_SHIRTS = ((200, 50, 50), (50, 90, 190), (235, 235, 230), (40, 40, 46), (230, 180, 50), (70, 150, 90))
STRIDES = 4
#: A car's outline from the rear bumper over the roof to the front one, as shares of its length and height.
CAR_PROFILE = ((0, 0), (0, 0.62), (0.14, 0.66), (0.28, 1), (0.6, 1), (0.76, 0.65), (1, 0.55), (1, 0))
CAR_PANELS = len(CAR_PROFILE)  # One between each two corners, and the side.

# Where each family of textures starts in the atlas.
POLE, FENCE, WALL, HOUSING = range(4)
SIGNAL = 4  # + state
FACADE = SIGNAL + 3  # + look
SHOPFRONT = FACADE + LOOKS  # + look
TREE = SHOPFRONT + LOOKS  # + look
WALKER = TREE + LOOKS  # + look * STRIDES + stride
CAR = WALKER + LOOKS * STRIDES  # + colour * CAR_PANELS + panel
COUNT = CAR + len(CAR_COLOURS) * CAR_PANELS

SHEET = 2 * SIZE
GLASS, RUBBER = (34, 44, 56), (18, 18, 20)
Colour = Sequence[float]


class Sheet:
    """Draws in shares of the texture's width and height."""

    def __init__(self, colour: Colour, *, opaque: bool = True) -> None:
        self.pixels = np.tile(np.array((*colour, 255 * opaque) * SHEET, np.float32), SHEET).reshape(SHEET, SHEET, 4)

    def polygon(self, corners: Sequence[tuple[float, float]], colour: Colour, alpha: int = 255) -> "Sheet":
        cv2.fillPoly(self.pixels, [np.rint(np.array(corners) * SHEET).astype(np.int32)], (*map(float, colour), alpha))
        return self

    def box(self, left: float, top: float, right: float, bottom: float, colour: Colour, alpha: int = 255) -> "Sheet":
        return self.polygon([(left, top), (right, top), (right, bottom), (left, bottom)], colour, alpha)

    def oval(self, x: float, y: float, radius_x: float, radius_y: float, colour: Colour, alpha: int = 255) -> "Sheet":
        angles = np.linspace(0, 2 * np.pi, 24)
        return self.polygon(
            list(zip(x + radius_x * np.cos(angles), y + radius_y * np.sin(angles), strict=True)), colour, alpha
        )

    def stain(self, noise: np.ndarray, strength: float) -> "Sheet":
        self.pixels[..., :3] *= 1 + strength * noise[..., None]
        return self


def shade(colour: Colour, factor: float) -> Colour:
    return [channel * factor for channel in colour]


def _facade(colour: Colour, look: int, stains: np.ndarray) -> Sheet:
    sheet = Sheet(colour).stain(stains, 0.04).box(0, 0.94, 1, 1, shade(colour, 0.75))
    half = (0.2, 0.3, 0.42)[look % 3]
    sheet.box(0.47 - half, 0.2, 0.53 + half, 0.74, shade(colour, 1.2)).box(0.5 - half, 0.24, 0.5 + half, 0.7, GLASS)
    return sheet.box(0.49, 0.24, 0.51, 0.7, shade(colour, 1.1))


def _shopfront(colour: Colour, look: int, stains: np.ndarray) -> Sheet:
    sheet = Sheet(shade(colour, 0.8) if look % 2 else (196, 192, 184)).stain(stains, 0.06)
    sheet.box(0.06, 0.3, 0.58, 0.8, GLASS).box(0.7, 0.28, 0.88, 1, (74, 52, 40))
    return sheet.box(0.04, 0.1, 0.6, 0.22, CAR_COLOURS[look]) if look % 3 == 0 else sheet


def _tree(look: int, random: np.random.Generator) -> Sheet:
    green = ((48, 82, 36), (66, 92, 38), (38, 66, 44))[look % 3]
    sheet = Sheet(green, opaque=False).box(0.47, 0.5, 0.53, 1, (66, 50, 38))
    for _ in range(260):
        y = random.uniform(0.05, 0.72)
        reach = 0.6 * y if look % 3 == 2 else 0.44 * np.sqrt(max(1 - ((y - 0.39) / 0.36) ** 2, 0.02))
        leaf = shade(green, random.uniform(0.6, 1.3) + 0.5 * (0.4 - y))
        sheet.oval(0.5 + random.uniform(-reach, reach), y, 0.04, 0.028, leaf)
    return sheet


def _clothes(look: int) -> tuple[Colour, Colour, Colour]:
    trousers = ((40, 48, 76), (46, 42, 40), (128, 112, 88))[look % 3]
    return _SHIRTS[look], trousers, ((224, 178, 148), (150, 104, 76))[look // 3]


def walker(shirt: Colour, trousers: Colour, skin: Colour, stride: int) -> Sheet:
    swing = (0.04, 0.17, 0.28, 0.17)[stride]
    sheet = Sheet(shirt, opaque=False).box(0, 0.54, 1, 1, trousers, alpha=0)  # Holes lend their colour to edges.
    for side in (-1, 1):
        foot, hand = 0.5 + side * (0.06 + swing), 0.5 + side * (0.3 + swing / 2)
        sheet.polygon(
            [(0.5, 0.5), (0.5 + side * 0.21, 0.5), (foot + side * 0.08, 1), (foot - side * 0.07, 1)], trousers
        )
        sheet.polygon(
            [(0.5 + side * 0.26, 0.17), (hand + side * 0.05, 0.5), (hand - side * 0.05, 0.5), (0.5, 0.2)], shirt
        )
        sheet.oval(hand, 0.52, 0.05, 0.03, skin)
    sheet.box(0.28, 0.16, 0.72, 0.52, shirt)
    return sheet.oval(0.5, 0.07, 0.15, 0.07, (50, 36, 28)).oval(0.5, 0.1, 0.125, 0.06, skin)


def _car_end(colour: Colour, lamps: Colour) -> Sheet:
    sheet = Sheet(colour).box(0, 0.62, 1, 1, RUBBER).box(0.17, 0.8, 0.83, 1, RUBBER, alpha=0)
    sheet.box(0.03, 0.12, 0.26, 0.32, lamps).box(0.74, 0.12, 0.97, 0.32, lamps)
    return sheet.box(0.38, 0.36, 0.62, 0.52, (220, 220, 210))


def _car(colour: Colour) -> list[Sheet]:
    side = Sheet(colour, opaque=False).polygon([(x, min(1 - y, 0.85)) for x, y in CAR_PROFILE], colour)
    side.polygon([(0.2, 0.35), (0.3, 0.07), (0.58, 0.07), (0.71, 0.35)], GLASS).box(0.44, 0.05, 0.46, 0.36, colour)
    for x in (0.19, 0.81):
        side.oval(x, 0.77, 0.08, 0.23, RUBBER).oval(x, 0.77, 0.042, 0.12, (170, 170, 174))
    paint, window = Sheet(colour), Sheet(colour).box(0.07, 0.1, 0.93, 0.92, GLASS)
    return [
        _car_end(colour, (210, 24, 20)),
        paint,
        window,
        paint,
        window,
        paint,
        _car_end(colour, (250, 246, 220)),
        side,
    ]


def _signal(state: int) -> Sheet:
    sheet = Sheet((24, 24, 24))
    lit, y = (((30, 255, 90), 0.78), ((255, 214, 30), 0.5), ((255, 36, 28), 0.22))[state]
    # As large as the bloom round a lit lamp in CARLA's frames, rather than the lamp itself.
    return sheet.oval(0.5, y, 0.5, 0.22, lit)


def _glowing_signal(state: int, random: np.random.Generator) -> Sheet:
    """A camera shows a lit lamp with a pale core, so that a red one looks orange."""
    housing = (170, 140, 30) if random.random() < 0.15 else shade((1, 1, 1), random.uniform(10, 70))
    radius, paleness = random.uniform(0.27, 0.55), random.uniform(0, 1)
    rim, core, y = (
        ((20, 230, random.uniform(40, 170)), (150, 255, 170), 0.78),
        ((255, random.uniform(160, 220), 20), (255, 255, 150), 0.5),
        ((255, random.uniform(20, 90), random.uniform(20, 80)), (255, 200, 90), 0.22),
    )[state]
    sheet = Sheet(housing).oval(0.5, y, radius, 0.44 * radius, rim)
    return sheet.oval(0.5, y, 0.6 * radius, 0.26 * radius, np.add(rim, paleness * np.subtract(core, rim)).tolist())


def _random_facade(colour: Colour, stains: np.ndarray, random: np.random.Generator) -> Sheet:
    sheet = Sheet(colour).stain(stains, random.uniform(0.03, 0.2))
    sheet.box(0, random.uniform(0.85, 1), 1, 1, shade(colour, random.uniform(0.4, 1.3)))
    (half, top, bottom), glass = (
        random.uniform([0.05, 0.05, 0.55], [0.45, 0.4, 0.9]),
        shade(GLASS, random.uniform(0.3, 3)),
    )
    return sheet.box(0.5 - half, top, 0.5 + half, bottom, glass) if random.random() < 0.85 else sheet


def _fence(colour: Colour) -> Sheet:
    sheet = Sheet(colour, opaque=False).box(0, 0.03, 1, 0.08, colour).box(0, 0.85, 1, 0.9, colour)
    for x in np.arange(0, 1, 1 / 8):
        sheet.box(x, 0, x + (0.06 if x == 0 else 0.03), 1, colour)
    return sheet


def _wall(colour: Colour, stains: np.ndarray) -> Sheet:
    sheet = Sheet(colour).stain(stains, 0.1).box(0, 0, 1, 0.08, shade(colour, 1.25))
    for y in np.arange(0.08, 1, 0.23):
        sheet.box(0, y, 1, y + 0.02, shade(colour, 0.7))
    return sheet


def _halvings(pixels: np.ndarray) -> np.ndarray:
    """The picture at SIZE rows, then at half as many, and so on, one below the other; padded to twice SIZE rows."""
    levels = []
    while len(pixels) > 1:
        pixels = (pixels[::2] + pixels[1::2]) / 2
        # Smoothed, so that reading the nearest texel is as steady as interpolating a level half the size.
        levels.append(
            cv2.sepFilter2D(pixels, -1, np.ones(1), np.array([0.25, 0.5, 0.25]), borderType=cv2.BORDER_REPLICATE)
        )
    return np.concatenate([*levels, pixels])


def ripmap(sheet: Sheet) -> np.ndarray:
    """(TEXELS, 4): all halvings of width and of height, so that a wall seen edge-on blurs only along itself.

    Each is kept in one piece, since a distant face then reads few lines of the cache.
    """
    both = _halvings(np.ascontiguousarray(_halvings(sheet.pixels).swapaxes(0, 1))).swapaxes(0, 1)
    both, starts = np.rint(both).clip(0, 255).astype(np.uint8), 2 * SIZE - (2 * SIZE >> np.arange(1, LAST_LEVEL + 2))
    pieces = [piece.reshape(-1, 4) for band in np.split(both, starts) for piece in np.split(band, starts, axis=1)]
    return np.concatenate([*pieces, np.zeros((TEXELS - 4 * SIZE**2, 4), np.uint8)])


@functools.cache
def _in_every_style() -> tuple[list[np.ndarray], np.ndarray]:
    """The stains of the wall, the facades and the shopfronts; and the atlas from TREE on."""
    random = np.random.default_rng(2)
    stains = [smooth_noise(random, SHEET, SHEET, size * SHEET) for size in [0.08, *[0.2] * LOOKS, *[0.15] * LOOKS]]
    sheets = [_tree(look, random) for look in range(LOOKS)]
    sheets += [walker(*_clothes(look), stride) for look in range(LOOKS) for stride in range(STRIDES)]
    sheets += [panel for colour in CAR_COLOURS for panel in _car(colour)]
    return stains, np.array(list(map(ripmap, sheets)))


def paint_atlas(style: Style) -> np.ndarray:
    """(textures, TEXELS, 4) uint8. `raster.texel_index` says where a texel is."""
    (wall, *stains), rest = _in_every_style()
    sheets = [Sheet((140, 142, 146)), _fence(style.fence), _wall(style.wall, wall), Sheet((30, 30, 30))]
    sheets += [_signal(state) for state in range(3)]
    sheets += [_facade(colour, look, stains[look]) for look, colour in enumerate(style.facades)]
    sheets += [_shopfront(colour, look, stains[LOOKS + look]) for look, colour in enumerate(style.facades)]
    if style.seed:
        random = np.random.default_rng([style.seed, 2])
        sheets[POLE] = Sheet(shade((1, 1, 1), random.uniform(30, 190)))
        sheets[SIGNAL:FACADE] = [_glowing_signal(state, np.random.default_rng([style.seed, 3])) for state in range(3)]
        for index in np.flatnonzero(random.random(2 * LOOKS) < 0.7).tolist():
            sheets[FACADE + index] = _random_facade(style.facades[index % LOOKS], stains[index], random)
    return np.concatenate([list(map(ripmap, sheets)), rest])
