"""The further cars, two-wheelers, walkers, trees, clutter and signs. Their textures follow the others."""

import functools
import itertools

import cv2
import numpy as np

from coach_ext.simulator.rendering import textures
from coach_ext.simulator.rendering.textures import GLASS, RUBBER, STRIDES, Colour, Sheet, shade
from coach_ext.simulator.scenery import CLUTTER_SIZES_M
from coach_ext.simulator.styles import LOOKS

#: Outlines as `textures.CAR_PROFILE`, each with a height in metres: a saloon, a hatchback, a van, a coupe and a pickup.
_SHAPES = (
    (textures.CAR_PROFILE, 1.45),
    (((0, 0), (0, 0.56), (0.01, 0.6), (0.1, 1), (0.58, 1), (0.76, 0.62), (1, 0.52), (1, 0)), 1.55),
    (((0, 0), (0, 0.55), (0.003, 0.6), (0.02, 1), (0.84, 1), (0.95, 0.58), (1, 0.5), (1, 0)), 2.2),
    (((0, 0), (0, 0.66), (0.1, 0.72), (0.36, 1), (0.54, 1), (0.72, 0.68), (1, 0.5), (1, 0)), 1.25),
    (((0, 0), (0, 0.6), (0.4, 0.61), (0.42, 1), (0.66, 1), (0.76, 0.63), (1, 0.6), (1, 0)), 1.85),
)
CARS, TWO_WHEELERS, WALKERS, TREES = 20, 20, 10, 10
CAR_PROFILES = np.array([profile for profile, _ in _SHAPES], np.float64)
CAR_HEIGHTS_M = np.array([height for _, height in _SHAPES])

# Where each family of textures starts in the atlas.
CAR = textures.COUNT  # + model * CAR_PANELS + panel
TWO_WHEELER = CAR + CARS * textures.CAR_PANELS  # + model * 2, and 1 for its side
WALKER = TWO_WHEELER + 2 * TWO_WHEELERS  # + model * STRIDES + stride
TREE = WALKER + WALKERS * STRIDES
CLUTTER = TREE + TREES
KIOSK = CLUTTER + 2
PAINT = CLUTTER + 2 * LOOKS
SIGN = PAINT - 1  # + 2 * sign, and 1 for its back


def _colour(random: np.random.Generator) -> Colour:
    """Nearly half are greys, from black to white."""
    level = random.uniform(0.05, 1)
    return list((255 * level * (np.ones(3) if random.random() < 0.45 else random.uniform(0.05, 1, 3) ** 1.5)).tolist())


def _car_end(colour: Colour, lamps: Colour, random: np.random.Generator) -> Sheet:
    bumper, width, top, height = random.uniform([0.45, 0.08, 0.03, 0.08], [0.7, 0.42, 0.25, 0.28])
    sheet = Sheet(colour).box(0, bumper, 1, 1, shade(colour, random.uniform(0.2, 0.9))).box(0, 0.75, 1, 1, RUBBER)
    sheet.box(0.17, 0.82, 0.83, 1, RUBBER, alpha=0).box(0.4, 0.38, 0.6, 0.54, shade((1, 1, 1), random.uniform(60, 230)))
    return sheet.box(0.03, top, 0.03 + width, top + height, lamps).box(0.97 - width, top, 0.97, top + height, lamps)


def _car(profile: np.ndarray, random: np.random.Generator) -> list[Sheet]:
    colour, glass = _colour(random), shade(GLASS, random.uniform(0.3, 2))
    side = Sheet(colour, opaque=False).polygon([(x, min(1 - y, 0.85)) for x, y in profile], colour)
    rear, roof_start, roof_end, front = profile[2:6, 0]
    side.polygon([(rear + 0.06, 0.35), (roof_start + 0.03, 0.07), (roof_end - 0.02, 0.07), (front - 0.05, 0.35)], glass)
    for x in (0.19, 0.81):
        side.oval(x, 0.78, 0.085, 0.22, RUBBER).oval(x, 0.78, 0.04, 0.11, shade((1, 1, 1), random.uniform(30, 190)))
    paint, window = Sheet(colour), Sheet(colour).box(0.08, 0.1, 0.92, random.uniform(0.7, 0.95), glass)
    tail = _car_end(colour, shade((255, random.uniform(20, 70), 24), random.uniform(0.35, 1)), random)
    return [tail, paint, window, paint, window, paint, _car_end(colour, (230, 226, 210), random), side]


def _two_wheeler(is_bicycle: bool, random: np.random.Generator) -> list[Sheet]:
    """From behind, and from the side."""
    body, jacket, trousers, helmet = _colour(random), _colour(random), shade(_colour(random), 0.5), _colour(random)
    tyre, shoulder, knee = 0.04 if is_bicycle else random.uniform(0.08, 0.14), *random.uniform([0.2, 0.2], [0.3, 0.36])
    end = Sheet(trousers, opaque=False).box(0.5 - tyre, 0.6, 0.5 + tyre, 1, RUBBER)
    for way in (-1, 1):
        foot_y = random.choice([0.8, 0.8, 0.98])  # One that waits has a foot on the ground.
        leg = [(0, 0.42), (knee, 0.48), (knee + 0.04, foot_y), (knee - 0.1, foot_y), (knee - 0.14, 0.6), (0, 0.56)]
        arm = [(0, 0.16), (shoulder, 0.17), (shoulder + 0.17, 0.4), (shoulder + 0.06, 0.42), (0, 0.3)]
        end.polygon([(0.5 + way * x, y) for x, y in leg], trousers).polygon(
            [(0.5 + way * x, y) for x, y in arm], jacket
        )
    end.box(0.53 - shoulder, 0.16, 0.47 + shoulder, 0.46, jacket).oval(0.5, 0.085, 0.14, 0.08, helmet)
    side = Sheet(trousers, opaque=False)
    for x in (0.17, 0.83):
        side.oval(x, 0.81, 0.16, 0.19, RUBBER).oval(x, 0.81, 0.12, 0.145, body, alpha=0 if is_bicycle else 255)
    if not is_bicycle:
        end.oval(0.5, 0.6, random.uniform(0.14, 0.24), 0.13, shade(body, 0.6)).box(0.42, 0.5, 0.58, 0.55, (220, 40, 30))
        end.box(0.42, 0.6, 0.58, 0.66, shade((1, 1, 1), random.uniform(40, 220)))
    side.polygon(
        [(0.12, 0.54), (0.78, 0.46), (0.6, 0.6 if is_bicycle else 0.84), (0.3, 0.6 if is_bicycle else 0.84)], body
    )
    side.polygon([(0.32, 0.44), (0.56, 0.52), (0.5, 0.82), (0.43, 0.82), (0.45, 0.58), (0.32, 0.54)], trousers)
    side.polygon([(0.31, 0.47), (0.4, 0.15), (0.52, 0.17), (0.72, 0.42), (0.5, 0.32), (0.46, 0.47)], jacket)
    return [end, side.oval(0.48, 0.085, 0.06, 0.08, helmet)]


def _foliage(sheet: Sheet, places: np.ndarray, random: np.random.Generator) -> Sheet:
    green = np.array([random.uniform(45, 95), random.uniform(60, 105), 38]) * random.uniform(0.25, 1.2)
    for x, y in places:
        sheet.oval(x, y, 0.05, 0.035, shade(green.tolist(), random.uniform(0.4, 1.6)))
    return sheet


def _tree(model: int, random: np.random.Generator) -> Sheet:
    """A cone, a narrow cypress, or a round crown."""
    heights = random.uniform(0.04, 0.75 if model % 3 == 2 else 0.92, 170)
    round_reach = 0.44 * np.sqrt(np.maximum(1 - ((heights - 0.39) / 0.37) ** 2, 0.02))
    reach = (0.45 * heights, 0.14 * np.sqrt(heights), round_reach)[model % 3]
    places = np.column_stack([0.5 + reach * random.uniform(-1, 1, len(heights)), heights])
    return _foliage(Sheet((30, 44, 24), opaque=False).box(0.48, 0.5, 0.52, 1, (50, 40, 32)), places, random)


def _clutter(random: np.random.Generator) -> list[Sheet]:
    """In the order of CLUTTER_SIZES_M."""
    dark, bright = shade(_colour(random), 0.4), (random.uniform(150, 240), random.uniform(20, 60), 40)
    bin_, bench, sign, bush, shelter = (Sheet(dark, opaque=False) for _ in range(5))
    bench.box(0, 0.05, 1, 0.35, dark).box(0, 0.48, 1, 0.58, dark)
    for x in (0.02, 0.92):
        bench.box(x, 0.3, x + 0.06, 1, RUBBER)
        shelter.box(x, 0, x + 0.04, 1, dark)
    sign.box(0.44, 0.2, 0.56, 1, (130, 130, 134)).oval(0.5, 0.125, 0.5, 0.125, bright)
    angles, radii = random.uniform(0, np.pi, 220), np.sqrt(random.random(220))
    return [
        bin_.box(0.08, 0.1, 0.92, 1, dark).box(0, 0, 1, 0.14, shade(dark, 0.6)),
        bench,
        Sheet(bright).box(0.15, 0.2, 0.85, 0.5, (225, 220, 215)).box(0.2, 0.75, 0.8, 0.88, RUBBER),
        sign.oval(0.5, 0.125, 0.38, 0.095, (230, 230, 226)),
        _foliage(
            bush, np.column_stack([0.5 + 0.45 * radii * np.cos(angles), 1 - 0.95 * radii * np.sin(angles)]), random
        ),
        shelter.box(0, 0, 1, 0.07, dark).box(0.55, 0.15, 0.92, 0.85, _colour(random)),
    ]


def _signs() -> list[Sheet]:
    """The yield sign and the stop sign, each from the front and from behind."""
    red, white, grey = (190, 28, 30), (236, 236, 230), (130, 132, 136)
    octagon = [(0.5 + 0.53 * np.cos(angle), 0.5 + 0.53 * np.sin(angle)) for angle in (np.arange(8) + 0.5) * np.pi / 4]
    sheets = [
        Sheet(colour, opaque=False).polygon(outline, colour)
        for outline in ([(0, 0.1), (1, 0.1), (0.5, 1)], octagon)
        for colour in (red, grey)
    ]
    sheets[0].polygon([(0.22, 0.23), (0.78, 0.23), (0.5, 0.73)], white)
    letters = np.zeros((textures.SHEET, textures.SHEET), np.uint8)
    cv2.putText(letters, "STOP", (22, 158), cv2.FONT_HERSHEY_SIMPLEX, 2.7, 255, 11)
    sheets[2].pixels[letters > 127, :3] = white
    return sheets


@functools.cache
def paint_models() -> np.ndarray:
    """The atlas from CAR on."""
    random = np.random.default_rng(5)
    clothes = [
        (_colour(random), _colour(random), shade((230, 180, 150), random.uniform(0.4, 1))) for _ in range(WALKERS)
    ]
    sheets = itertools.chain(
        (sheet for model in range(CARS) for sheet in _car(CAR_PROFILES[model % len(_SHAPES)], random)),
        (sheet for model in range(TWO_WHEELERS) for sheet in _two_wheeler(model % 4 == 3, random)),
        (textures.walker(*colours, stride) for colours in clothes for stride in range(STRIDES)),
        (_tree(model, random) for model in range(TREES)),
        (sheet for _ in range(2 * LOOKS // len(CLUTTER_SIZES_M)) for sheet in _clutter(random)),
        [Sheet((205, 205, 200)), *_signs()],
    )
    return np.array(list(map(functools.lru_cache(8)(textures.ripmap), sheets)))
