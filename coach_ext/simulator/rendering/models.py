"""The second part of the atlas: further cars, walkers and trees, and two-wheelers, clutter, road paint and signs.

It is the same in every style, and follows the part in `textures.py`. The numbers in the painting functions are places
on a `Sheet`, and colours.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from coach_ext.simulator.rendering import textures
from coach_ext.simulator.rendering.prop_textures import PROP_NAMES, prop_sheets
from coach_ext.simulator.rendering.sheets import HOLE, OPAQUE, SHEET_SIZE, Colour, Outline, Sheet, grey, shade
from coach_ext.simulator.rendering.textures import GLASS, RUBBER, STRIDES, TEXTURES_PER_CAR, Outfit
from coach_ext.simulator.scenery import CLUTTER_LOOKS, CLUTTER_SETS
from coach_ext.simulator.state import BICYCLE_LOOK


class _CarShape(NamedTuple):
    #: An outline like `textures.CAR_PROFILE`, with as many corners.
    profile: Outline
    height_m: float


_SALOON = _CarShape(textures.CAR_PROFILE, 1.45)
_HATCHBACK = _CarShape(((0, 0), (0, 0.56), (0.01, 0.6), (0.1, 1), (0.58, 1), (0.76, 0.62), (1, 0.52), (1, 0)), 1.55)
_VAN = _CarShape(((0, 0), (0, 0.55), (0.003, 0.6), (0.02, 1), (0.84, 1), (0.95, 0.58), (1, 0.5), (1, 0)), 2.2)
_COUPE = _CarShape(((0, 0), (0, 0.66), (0.1, 0.72), (0.36, 1), (0.54, 1), (0.72, 0.68), (1, 0.5), (1, 0)), 1.25)
_PICKUP = _CarShape(((0, 0), (0, 0.6), (0.4, 0.61), (0.42, 1), (0.66, 1), (0.76, 0.63), (1, 0.6), (1, 0)), 1.85)
#: The models of car take these shapes in turn.
_CAR_SHAPES = (_SALOON, _HATCHBACK, _VAN, _COUPE, _PICKUP)
CAR_SHAPE_NAMES = ("saloon", "hatchback", "van", "coupe", "pickup")
#: The profiles as (shapes, corners, 2), and the heights, for the kernels.
CAR_PROFILES = np.array([shape.profile for shape in _CAR_SHAPES], np.float64)
CAR_HEIGHTS_M = np.array([shape.height_m for shape in _CAR_SHAPES])
#: The index of the shape whose profile the plain cars have too.
PLAIN_CAR_SHAPE = _CAR_SHAPES.index(_SALOON)

CAR_MODELS = 20
TWO_WHEELER_MODELS = 20
WALKER_MODELS = 10
TREE_MODELS = 10
#: A two-wheeler has a texture for the view from behind, and one for that from the side.
TWO_WHEELER_VIEWS = 2

# Where each texture, or family of textures, starts in the atlas. A comment says how to find one within its family.
CAR = textures.COUNT  # + model * TEXTURES_PER_CAR + panel
TWO_WHEELER = CAR + CAR_MODELS * TEXTURES_PER_CAR  # + model * TWO_WHEELER_VIEWS + view
WALKER = TWO_WHEELER + TWO_WHEELER_MODELS * TWO_WHEELER_VIEWS  # + model * STRIDES + stride
TREE = WALKER + WALKER_MODELS * STRIDES  # + model
CLUTTER = TREE + TREE_MODELS  # + look
ROAD_PAINT = CLUTTER + CLUTTER_LOOKS
YIELD_SIGN = ROAD_PAINT + 1  # + 1 for its back
STOP_SIGN = YIELD_SIGN + 2  # + 1 for its back
SPEED_SIGN_BACK = STOP_SIGN + 2
SPEED_SIGN = SPEED_SIGN_BACK + 1  # + the index into SPEED_SIGNS_KMH
SPEED_SIGNS_KMH = tuple(range(10, 140, 10))
PROP = SPEED_SIGN + len(SPEED_SIGNS_KMH)  # + 2 * the index into PROP_NAMES, + 1 for its top
TEXTURE_COUNT = PROP + 2 * len(PROP_NAMES)

_SIGN_RED = (190, 28, 30)
_SIGN_WHITE = (236, 236, 230)
_SIGN_BACK = (130, 132, 136)


class _TwoWheeler(NamedTuple):
    """What the two views of a two-wheeler and its rider have in common."""

    is_bicycle: bool
    body: Colour
    jacket: Colour
    trousers: Colour
    helmet: Colour


def _random_colour(random: np.random.Generator) -> Colour:
    """Draw a colour. Nearly half are greys, from black to white."""
    level = 255 * random.uniform(0.05, 1)
    if random.random() < 0.45:
        return grey(level)
    return (level * random.uniform(0.05, 1, 3) ** 1.5).tolist()


def _random_outfit(random: np.random.Generator) -> Outfit:
    return Outfit(
        shirt=_random_colour(random),
        trousers=_random_colour(random),
        skin=shade((230, 180, 150), random.uniform(0.4, 1)),
    )


def _car_end(colour: Colour, lamps: Colour, random: np.random.Generator) -> Sheet:
    """Paint the tail or the front of a car."""
    bumper_top = random.uniform(0.45, 0.7)
    lamp_width = random.uniform(0.08, 0.42)
    lamp_top = random.uniform(0.03, 0.25)
    lamp_bottom = lamp_top + random.uniform(0.08, 0.28)
    sheet = Sheet(colour)
    sheet.box(0, bumper_top, 1, 1, shade(colour, random.uniform(0.2, 0.9)))
    sheet.box(0, 0.75, 1, 1, RUBBER)  # The tyres.
    sheet.box(0.17, 0.82, 0.83, 1, RUBBER, alpha=HOLE)  # The gap between them.
    sheet.box(0.4, 0.38, 0.6, 0.54, grey(random.uniform(60, 230)))  # The number plate.
    sheet.box(0.03, lamp_top, 0.03 + lamp_width, lamp_bottom, lamps)
    sheet.box(0.97 - lamp_width, lamp_top, 0.97, lamp_bottom, lamps)
    return sheet


def _car_side(profile: Outline, colour: Colour, glass: Colour, random: np.random.Generator) -> Sheet:
    cabin_rear, roof_rear, roof_front, cabin_front = (along for along, _ in profile[2:6])
    windows = [
        (cabin_rear + 0.06, 0.35),
        (roof_rear + 0.03, 0.07),
        (roof_front - 0.02, 0.07),
        (cabin_front - 0.05, 0.35),
    ]
    sheet = textures.bare_car_side(profile, colour)
    sheet.polygon(windows, glass)
    for x in textures.WHEEL_XS:
        sheet.oval(x, 0.78, 0.085, 0.22, RUBBER)
        sheet.oval(x, 0.78, 0.04, 0.11, grey(random.uniform(30, 190)))  # The hub.
    return sheet


def _car(model: int, random: np.random.Generator) -> list[Sheet]:
    colour = _random_colour(random)
    glass = shade(GLASS, random.uniform(0.3, 2))
    side = _car_side(_CAR_SHAPES[model % len(_CAR_SHAPES)].profile, colour, glass, random)
    window = Sheet(colour)
    window.box(0.08, 0.1, 0.92, random.uniform(0.7, 0.95), glass)
    red = (255, random.uniform(20, 70), 24)
    tail_lamps = shade(red, random.uniform(0.35, 1))
    headlamps = (230, 226, 210)
    tail = _car_end(colour, tail_lamps, random)
    front = _car_end(colour, headlamps, random)
    return textures.car_sheets(tail=tail, paint=Sheet(colour), window=window, front=front, side=side)


def _two_wheeler_from_behind(model: _TwoWheeler, random: np.random.Generator) -> Sheet:
    # These three are distances from the middle, as are the x of the limbs.
    tyre = 0.04 if model.is_bicycle else random.uniform(0.08, 0.14)
    shoulder = random.uniform(0.2, 0.3)
    knee = random.uniform(0.2, 0.36)
    sheet = Sheet(model.trousers, alpha=HOLE)
    sheet.box(0.5 - tyre, 0.6, 0.5 + tyre, 1, RUBBER)
    for side in (-1, 1):
        foot_y = random.choice([0.8, 0.8, 0.98])  # A rider who waits has a foot on the ground.
        leg = [(0, 0.42), (knee, 0.48), (knee + 0.04, foot_y), (knee - 0.1, foot_y), (knee - 0.14, 0.6), (0, 0.56)]
        arm = [(0, 0.16), (shoulder, 0.17), (shoulder + 0.17, 0.4), (shoulder + 0.06, 0.42), (0, 0.3)]
        sheet.polygon([(0.5 + side * x, y) for x, y in leg], model.trousers)
        sheet.polygon([(0.5 + side * x, y) for x, y in arm], model.jacket)
    sheet.box(0.53 - shoulder, 0.16, 0.47 + shoulder, 0.46, model.jacket)
    sheet.oval(0.5, 0.085, 0.14, 0.08, model.helmet)
    if not model.is_bicycle:
        sheet.oval(0.5, 0.6, random.uniform(0.14, 0.24), 0.13, shade(model.body, 0.6))
        sheet.box(0.42, 0.5, 0.58, 0.55, (220, 40, 30))  # The tail lamp.
        sheet.box(0.42, 0.6, 0.58, 0.66, grey(random.uniform(40, 220)))  # The number plate.
    return sheet


def _two_wheeler_from_side(model: _TwoWheeler) -> Sheet:
    sheet = Sheet(model.trousers, alpha=HOLE)
    for wheel_x in (0.17, 0.83):
        sheet.oval(wheel_x, 0.81, 0.16, 0.19, RUBBER)
        sheet.oval(wheel_x, 0.81, 0.12, 0.145, model.body, alpha=HOLE if model.is_bicycle else OPAQUE)
    body_bottom = 0.6 if model.is_bicycle else 0.84
    body = [(0.12, 0.54), (0.78, 0.46), (0.6, body_bottom), (0.3, body_bottom)]
    leg = [(0.32, 0.44), (0.56, 0.52), (0.5, 0.82), (0.43, 0.82), (0.45, 0.58), (0.32, 0.54)]
    torso_and_arm = [(0.31, 0.47), (0.4, 0.15), (0.52, 0.17), (0.72, 0.42), (0.5, 0.32), (0.46, 0.47)]
    sheet.polygon(body, model.body)
    sheet.polygon(leg, model.trousers)
    sheet.polygon(torso_and_arm, model.jacket)
    sheet.oval(0.48, 0.085, 0.06, 0.08, model.helmet)
    return sheet


def _two_wheeler(model: int, random: np.random.Generator) -> list[Sheet]:
    """Paint the two views of a motorbike or, for every fourth model, a bicycle. Scenarios rely on that order."""
    two_wheeler = _TwoWheeler(
        is_bicycle=model % 4 == BICYCLE_LOOK,
        body=_random_colour(random),
        jacket=_random_colour(random),
        trousers=shade(_random_colour(random), 0.5),
        helmet=_random_colour(random),
    )
    return [_two_wheeler_from_behind(two_wheeler, random), _two_wheeler_from_side(two_wheeler)]


def _add_leaves(sheet: Sheet, xs: np.ndarray, ys: np.ndarray, random: np.random.Generator) -> None:
    """Paint a leaf at each of these places, in random shades of one random green."""
    hue = (random.uniform(45, 95), random.uniform(60, 105), 38)
    green = shade(hue, random.uniform(0.25, 1.2))
    for x, y in zip(xs, ys, strict=True):
        sheet.oval(x, y, 0.05, 0.035, shade(green, random.uniform(0.4, 1.6)))


def _tree(model: int, random: np.random.Generator) -> Sheet:
    """Paint a tree. The models take three forms of crown in turn."""
    form = ("cone", "cypress", "round")[model % 3]
    leaf_count = 170
    ys = random.uniform(0.04, 0.75 if form == "round" else 0.92, leaf_count)
    if form == "cone":
        half_widths = 0.45 * ys
    elif form == "cypress":
        half_widths = 0.14 * np.sqrt(ys)
    else:
        half_widths = 0.44 * np.sqrt(np.maximum(1 - ((ys - 0.39) / 0.37) ** 2, 0.02))
    xs = 0.5 + half_widths * random.uniform(-1, 1, leaf_count)
    sheet = Sheet((30, 44, 24), alpha=HOLE)
    sheet.box(0.48, 0.5, 0.52, 1, (50, 40, 32))  # The trunk.
    _add_leaves(sheet, xs, ys, random)
    return sheet


def _bin(colour: Colour) -> Sheet:
    sheet = Sheet(colour, alpha=HOLE)
    sheet.box(0.08, 0.1, 0.92, 1, colour)
    sheet.box(0, 0, 1, 0.14, shade(colour, 0.6))  # The lid.
    return sheet


def _bench(colour: Colour) -> Sheet:
    sheet = Sheet(colour, alpha=HOLE)
    sheet.box(0, 0.05, 1, 0.35, colour)  # The back.
    sheet.box(0, 0.48, 1, 0.58, colour)  # The seat.
    for leg_x in (0.02, 0.92):
        sheet.box(leg_x, 0.3, leg_x + 0.06, 1, RUBBER)
    return sheet


def _vending_machine(colour: Colour) -> Sheet:
    sheet = Sheet(colour)
    sheet.box(0.15, 0.2, 0.85, 0.5, (225, 220, 215))  # The display.
    sheet.box(0.2, 0.75, 0.8, 0.88, RUBBER)  # The slot.
    return sheet


def _round_sign(edge: Colour, rim: Colour) -> Sheet:
    sheet = Sheet(edge, alpha=HOLE)
    sheet.box(0.44, 0.2, 0.56, 1, (130, 130, 134))  # The pole.
    sheet.oval(0.5, 0.125, 0.5, 0.125, rim)
    sheet.oval(0.5, 0.125, 0.38, 0.095, (230, 230, 226))
    return sheet


def _bush(edge: Colour, random: np.random.Generator) -> Sheet:
    """Paint leaves that are spread evenly over the upper half of an oval."""
    leaf_count = 220
    angles = random.uniform(0, np.pi, leaf_count)
    radii = np.sqrt(random.random(leaf_count))
    sheet = Sheet(edge, alpha=HOLE)
    _add_leaves(sheet, 0.5 + 0.45 * radii * np.cos(angles), 1 - 0.95 * radii * np.sin(angles), random)
    return sheet


def _shelter(colour: Colour, poster: Colour) -> Sheet:
    sheet = Sheet(colour, alpha=HOLE)
    for post_x in (0.02, 0.92):
        sheet.box(post_x, 0, post_x + 0.04, 1, colour)
    sheet.box(0, 0, 1, 0.07, colour)  # The roof.
    sheet.box(0.55, 0.15, 0.92, 0.85, poster)
    return sheet


def _clutter_set(random: np.random.Generator) -> list[Sheet]:
    """Paint one of each kind of clutter, in the order of `_CLUTTER_SIZES` in scenery.py."""
    dark = shade(_random_colour(random), 0.4)
    red = (random.uniform(150, 240), random.uniform(20, 60), 40)
    return [
        _bin(dark),
        _bench(dark),
        _vending_machine(red),
        _round_sign(edge=dark, rim=red),
        _bush(dark, random),
        _shelter(dark, poster=_random_colour(random)),
    ]


def _plate(outline: Outline, colour: Colour) -> Sheet:
    sheet = Sheet(colour, alpha=HOLE)
    sheet.polygon(outline, colour)
    return sheet


def _yield_sign() -> list[Sheet]:
    """Paint the front and the back of the sign."""
    triangle = [(0, 0.1), (1, 0.1), (0.5, 1)]
    front = _plate(triangle, _SIGN_RED)
    front.polygon([(0.22, 0.23), (0.78, 0.23), (0.5, 0.73)], _SIGN_WHITE)
    return [front, _plate(triangle, _SIGN_BACK)]


def _stop_sign() -> list[Sheet]:
    """Paint the front and the back of the sign."""
    angles = (np.arange(8) + 0.5) * np.pi / 4
    octagon = [(0.5 + 0.53 * np.cos(angle), 0.5 + 0.53 * np.sin(angle)) for angle in angles]
    letters = np.zeros((SHEET_SIZE, SHEET_SIZE), np.uint8)
    cv2.putText(letters, "STOP", (22, 158), cv2.FONT_HERSHEY_SIMPLEX, fontScale=2.7, color=255, thickness=11)
    front = _plate(octagon, _SIGN_RED)
    front.pixels[letters > 127, :3] = _SIGN_WHITE
    return [front, _plate(octagon, _SIGN_BACK)]


def _disc(colour: Colour) -> Sheet:
    sheet = Sheet(colour, alpha=HOLE)
    sheet.oval(0.5, 0.5, 0.5, 0.5, colour)
    return sheet


def _speed_sign(limit_kmh: int) -> Sheet:
    text = str(limit_kmh)
    scale = 3.4 if len(text) == 2 else 2.5
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, thickness=12)
    digits = np.zeros((SHEET_SIZE, SHEET_SIZE), np.uint8)
    origin = ((SHEET_SIZE - width) // 2, (SHEET_SIZE + height) // 2)
    cv2.putText(digits, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, color=255, thickness=12)
    sheet = _disc(_SIGN_RED)
    sheet.oval(0.5, 0.5, 0.4, 0.4, _SIGN_WHITE)
    sheet.pixels[digits > 127, :3] = RUBBER
    return sheet


def _all_sheets() -> Iterator[Sheet]:
    """Yield the sheets in the atlas's order. Each takes a megabyte, so they are not all kept at once."""
    random = np.random.default_rng(5)
    outfits = [_random_outfit(random) for _ in range(WALKER_MODELS)]
    for model in range(CAR_MODELS):
        yield from _car(model, random)
    for model in range(TWO_WHEELER_MODELS):
        yield from _two_wheeler(model, random)
    for outfit in outfits:
        for stride in range(STRIDES):
            yield textures.walker(outfit, stride)
    for model in range(TREE_MODELS):
        yield _tree(model, random)
    for _ in range(CLUTTER_SETS):
        yield from _clutter_set(random)
    yield Sheet((205, 205, 200))  # The road paint.
    yield from _yield_sign()
    yield from _stop_sign()
    yield _disc(_SIGN_BACK)
    yield from map(_speed_sign, SPEED_SIGNS_KMH)
    yield from prop_sheets()


def paint_models() -> np.ndarray:
    """Return the atlas's ripmaps from CAR on, as (textures, RIPMAP_TEXELS, 4) uint8."""
    cached_ripmap = functools.lru_cache(TEXTURES_PER_CAR)(Sheet.ripmap)  # A car has one sheet on several panels.
    return np.array([cached_ripmap(sheet) for sheet in _all_sheets()])
