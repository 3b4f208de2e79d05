"""The first part of the atlas: the textures of a town's fixtures, and of the plain trees, walkers and cars.

`models.py` has the second part. The numbers in the painting functions are places on a `Sheet`, and colours.
"""

import functools
from typing import NamedTuple

import numpy as np

from coach_ext.driving.roads.ground import smooth_noise
from coach_ext.driving.world import GREEN, RED, YELLOW
from coach_ext.simulator.rendering.sheets import HOLE, SHEET_SIZE, Colour, Outline, Sheet, grey, shade
from coach_ext.simulator.styles import LOOKS, Style, StyleStream

GLASS = (34, 44, 56)
RUBBER = (18, 18, 20)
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
#: A car's outline from the rear bumper over the roof to the front one, as shares of its length and height.
CAR_PROFILE = ((0, 0), (0, 0.62), (0.14, 0.66), (0.28, 1), (0.6, 1), (0.76, 0.65), (1, 0.55), (1, 0))
#: A car has a panel across its width between each two corners of its profile.
CAR_PANELS = len(CAR_PROFILE) - 1
#: It has a texture for each panel, and last one for its sides.
TEXTURES_PER_CAR = CAR_PANELS + 1
#: How far down the picture of a car's side its body ends.
_SILL_Y = 0.85
#: How far along that picture the wheels are.
WHEEL_XS = (0.19, 0.81)

#: How far a walker's feet are from their place of rest, in each of the pictures of its gait.
_SWINGS = (0.04, 0.17, 0.28, 0.17)
STRIDES = len(_SWINGS)
_SHIRTS = ((200, 50, 50), (50, 90, 190), (235, 235, 230), (40, 40, 46), (230, 180, 50), (70, 150, 90))
_TROUSERS = ((40, 48, 76), (46, 42, 40), (128, 112, 88))
_SKINS = ((224, 178, 148), (150, 104, 76))
_HAIR = (50, 36, 28)

_LIGHT_STATES = (GREEN, YELLOW, RED)
_LAMP_YS = {GREEN: 0.78, YELLOW: 0.5, RED: 0.22}
_LAMP_COLOURS = {GREEN: (30, 255, 90), YELLOW: (255, 214, 30), RED: (255, 36, 28)}
#: A camera shows a lit lamp with a pale core, so that a red one looks orange.
_PALEST_CORES = {GREEN: (150, 255, 170), YELLOW: (255, 255, 150), RED: (255, 200, 90)}
#: Under domain randomisation, each facade and shopfront gives way to a random facade with this chance.
_RANDOM_FACADE_CHANCE = 0.7

# Where each texture, or family of textures, starts in the atlas. A comment says how to find one within its family.
POLE, FENCE, WALL, HOUSING = range(4)
SIGNAL = HOUSING + 1  # + state
FACADE = SIGNAL + len(_LIGHT_STATES)  # + look
SHOPFRONT = FACADE + LOOKS  # + look
TREE = SHOPFRONT + LOOKS  # + look
WALKER = TREE + LOOKS  # + look * STRIDES + stride
CAR = WALKER + LOOKS * STRIDES  # + colour * TEXTURES_PER_CAR + panel
COUNT = CAR + len(CAR_COLOURS) * TEXTURES_PER_CAR
_SHARED_SEED = 2


class Outfit(NamedTuple):
    """The colours of a walker."""

    shirt: Colour
    trousers: Colour
    skin: Colour


def _fence(colour: Colour) -> Sheet:
    sheet = Sheet(colour, alpha=HOLE)
    sheet.box(0, 0.03, 1, 0.08, colour)  # The upper rail.
    sheet.box(0, 0.85, 1, 0.9, colour)  # The lower rail.
    for x in np.arange(0, 1, 1 / 8):
        is_post = x == 0
        sheet.box(x, 0, x + (0.06 if is_post else 0.03), 1, colour)
    return sheet


def _wall(colour: Colour, stains: np.ndarray) -> Sheet:
    sheet = Sheet(colour)
    sheet.stain(stains, 0.1)
    sheet.box(0, 0, 1, 0.08, shade(colour, 1.25))  # The coping.
    for joint_y in np.arange(0.08, 1, 0.23):
        sheet.box(0, joint_y, 1, joint_y + 0.02, shade(colour, 0.7))
    return sheet


def _signal(state: int) -> Sheet:
    """Paint the front of a traffic light. Its lamp is as large as the bloom round a lit one in CARLA's frames."""
    sheet = Sheet(grey(24))
    sheet.oval(0.5, _LAMP_YS[state], 0.5, 0.22, _LAMP_COLOURS[state])
    return sheet


def _random_signals(random: np.random.Generator) -> list[Sheet]:
    """Paint the front of one random traffic light in each state."""
    is_painted_yellow = random.random() < 0.15
    housing = (170, 140, 30) if is_painted_yellow else grey(random.uniform(10, 70))
    radius = random.uniform(0.27, 0.55)
    paleness = random.uniform(0, 1)
    rims = {
        GREEN: (20, 230, random.uniform(40, 170)),
        YELLOW: (255, random.uniform(160, 220), 20),
        RED: (255, random.uniform(20, 90), random.uniform(20, 80)),
    }
    sheets = []
    for state in _LIGHT_STATES:
        rim = rims[state]
        core = np.add(rim, paleness * np.subtract(_PALEST_CORES[state], rim)).tolist()
        sheet = Sheet(housing)
        sheet.oval(0.5, _LAMP_YS[state], radius, 0.44 * radius, rim)
        sheet.oval(0.5, _LAMP_YS[state], 0.6 * radius, 0.26 * radius, core)
        sheets.append(sheet)
    return sheets


def _facade(colour: Colour, look: int, stains: np.ndarray) -> Sheet:
    """Paint one bay of an upper storey, which has one window."""
    half_width = (0.2, 0.3, 0.42)[look % 3]
    sheet = Sheet(colour)
    sheet.stain(stains, 0.04)
    sheet.box(0, 0.94, 1, 1, shade(colour, 0.75))  # The ledge between storeys.
    sheet.box(0.47 - half_width, 0.2, 0.53 + half_width, 0.74, shade(colour, 1.2))  # The frame.
    sheet.box(0.5 - half_width, 0.24, 0.5 + half_width, 0.7, GLASS)
    sheet.box(0.49, 0.24, 0.51, 0.7, shade(colour, 1.1))  # The bar between the panes.
    return sheet


def _shopfront(colour: Colour, look: int, stains: np.ndarray) -> Sheet:
    """Paint one bay of a ground floor."""
    stone = (196, 192, 184)
    sheet = Sheet(shade(colour, 0.8) if look % 2 else stone)
    sheet.stain(stains, 0.06)
    sheet.box(0.06, 0.3, 0.58, 0.8, GLASS)
    sheet.box(0.7, 0.28, 0.88, 1, (74, 52, 40))  # The door.
    has_signboard = look % 3 == 0
    if has_signboard:
        sheet.box(0.04, 0.1, 0.6, 0.22, CAR_COLOURS[look])
    return sheet


def _random_facade(colour: Colour, stains: np.ndarray, random: np.random.Generator) -> Sheet:
    """Paint one bay of any storey, with a ledge and mostly a window."""
    sheet = Sheet(colour)
    sheet.stain(stains, random.uniform(0.03, 0.2))
    ledge_y = random.uniform(0.85, 1)
    sheet.box(0, ledge_y, 1, 1, shade(colour, random.uniform(0.4, 1.3)))
    half_width = random.uniform(0.05, 0.45)
    top = random.uniform(0.05, 0.4)
    bottom = random.uniform(0.55, 0.9)
    glass = shade(GLASS, random.uniform(0.3, 3))
    has_window = random.random() < 0.85
    if has_window:
        sheet.box(0.5 - half_width, top, 0.5 + half_width, bottom, glass)
    return sheet


def _tree(look: int, random: np.random.Generator) -> Sheet:
    """Paint a trunk, and a crown of random leaves that is round or a cone."""
    green = ((48, 82, 36), (66, 92, 38), (38, 66, 44))[look % 3]
    is_cone = look % 3 == 2
    sheet = Sheet(green, alpha=HOLE)
    sheet.box(0.47, 0.5, 0.53, 1, (66, 50, 38))  # The trunk.
    for _ in range(260):
        y = random.uniform(0.05, 0.72)
        half_width = 0.6 * y if is_cone else 0.44 * np.sqrt(max(1 - ((y - 0.39) / 0.36) ** 2, 0.02))
        brightness = random.uniform(0.6, 1.3) + 0.5 * (0.4 - y)  # The top gets more light.
        x = 0.5 + random.uniform(-half_width, half_width)
        sheet.oval(x, y, 0.04, 0.028, shade(green, brightness))
    return sheet


def _outfit(look: int) -> Outfit:
    skin_index, trousers_index = divmod(look, len(_TROUSERS))
    return Outfit(_SHIRTS[look], _TROUSERS[trousers_index], _SKINS[skin_index])


def walker(outfit: Outfit, stride: int) -> Sheet:
    """Paint a walker at one of the STRIDES of its gait."""
    swing = _SWINGS[stride]
    sheet = Sheet(outfit.shirt, alpha=HOLE)
    sheet.box(0, 0.54, 1, 1, outfit.trousers, alpha=HOLE)  # Holes lend their colour to edges.
    for side in (-1, 1):
        foot_x = 0.5 + side * (0.06 + swing)
        hand_x = 0.5 + side * (0.3 + swing / 2)
        leg = [(0.5, 0.5), (0.5 + side * 0.21, 0.5), (foot_x + side * 0.08, 1), (foot_x - side * 0.07, 1)]
        arm = [(0.5 + side * 0.26, 0.17), (hand_x + side * 0.05, 0.5), (hand_x - side * 0.05, 0.5), (0.5, 0.2)]
        sheet.polygon(leg, outfit.trousers)
        sheet.polygon(arm, outfit.shirt)
        sheet.oval(hand_x, 0.52, 0.05, 0.03, outfit.skin)
    sheet.box(0.28, 0.16, 0.72, 0.52, outfit.shirt)  # The torso.
    sheet.oval(0.5, 0.07, 0.15, 0.07, _HAIR)
    sheet.oval(0.5, 0.1, 0.125, 0.06, outfit.skin)  # The face.
    return sheet


def bare_car_side(profile: Outline, colour: Colour) -> Sheet:
    """Paint the side of a car with a profile like CAR_PROFILE, still without windows and wheels."""
    sheet = Sheet(colour, alpha=HOLE)
    sheet.polygon([(along, min(1 - up, _SILL_Y)) for along, up in profile], colour)
    return sheet


def car_sheets(*, tail: Sheet, paint: Sheet, window: Sheet, front: Sheet, side: Sheet) -> list[Sheet]:
    """Return a car's textures in the atlas's order. The boot, the roof and the bonnet are bare paint."""
    return [tail, paint, window, paint, window, paint, front, side]


def _car_end(colour: Colour, lamps: Colour) -> Sheet:
    """Paint the tail or the front of a car."""
    sheet = Sheet(colour)
    sheet.box(0, 0.62, 1, 1, RUBBER)  # The bumper and the tyres.
    sheet.box(0.17, 0.8, 0.83, 1, RUBBER, alpha=HOLE)  # The gap between the tyres.
    sheet.box(0.03, 0.12, 0.26, 0.32, lamps)
    sheet.box(0.74, 0.12, 0.97, 0.32, lamps)
    sheet.box(0.38, 0.36, 0.62, 0.52, (220, 220, 210))  # The number plate.
    return sheet


def _car(colour: Colour) -> list[Sheet]:
    side = bare_car_side(CAR_PROFILE, colour)
    side.polygon([(0.2, 0.35), (0.3, 0.07), (0.58, 0.07), (0.71, 0.35)], GLASS)
    side.box(0.44, 0.05, 0.46, 0.36, colour)  # The pillar between the windows.
    for x in WHEEL_XS:
        side.oval(x, 0.77, 0.08, 0.23, RUBBER)
        side.oval(x, 0.77, 0.042, 0.12, (170, 170, 174))  # The hub.
    window = Sheet(colour)
    window.box(0.07, 0.1, 0.93, 0.92, GLASS)
    tail = _car_end(colour, lamps=(210, 24, 20))
    front = _car_end(colour, lamps=(250, 246, 220))
    return car_sheets(tail=tail, paint=Sheet(colour), window=window, front=front, side=side)


class _Stains(NamedTuple):
    """They are the same in every style."""

    wall: np.ndarray
    #: Those of each texture from FACADE up to TREE.
    buildings: list[np.ndarray]


def _draw_stains(random: np.random.Generator) -> _Stains:
    def stains(size_share: float) -> np.ndarray:
        return smooth_noise(random, SHEET_SIZE, SHEET_SIZE, size_share * SHEET_SIZE)

    wall_stains = stains(0.08)
    facade_stains = [stains(0.2) for _ in range(LOOKS)]
    shopfront_stains = [stains(0.15) for _ in range(LOOKS)]
    return _Stains(wall_stains, facade_stains + shopfront_stains)


@functools.cache
def _stains() -> _Stains:
    return _draw_stains(np.random.default_rng(_SHARED_SEED))


def paint_plain_models() -> np.ndarray:
    """Return the ripmaps from TREE up to COUNT, as (textures, RIPMAP_TEXELS, 4) uint8."""
    random = np.random.default_rng(_SHARED_SEED)
    _draw_stains(random)  # The trees are drawn from the same stream, after them.
    sheets = [_tree(look, random) for look in range(LOOKS)]
    for look in range(LOOKS):
        sheets += [walker(_outfit(look), stride) for stride in range(STRIDES)]
    for colour in CAR_COLOURS:
        sheets += _car(colour)
    return np.array([sheet.ripmap() for sheet in sheets])


def _randomise(sheets: list[Sheet], style: Style) -> None:
    """Put random poles, traffic lights and facades among a style's sheets, which are in the atlas's order."""
    random = StyleStream.TEXTURES.of(style.seed)
    sheets[POLE] = Sheet(grey(random.uniform(30, 190)))
    sheets[SIGNAL:FACADE] = _random_signals(StyleStream.SIGNALS.of(style.seed))
    building_stains = _stains().buildings
    is_replaced = random.random(len(building_stains)) < _RANDOM_FACADE_CHANCE
    for index, stains in enumerate(building_stains):
        if is_replaced[index]:
            sheets[FACADE + index] = _random_facade(style.facades[index % LOOKS], stains, random)


def paint_textures(style: Style) -> np.ndarray:
    """Return a style's own ripmaps, which are those before TREE, as (textures, RIPMAP_TEXELS, 4) uint8."""
    stains = _stains().buildings
    pole = Sheet((140, 142, 146))
    housing = Sheet(grey(30))
    sheets = [pole, _fence(style.fence), _wall(style.wall, _stains().wall), housing]
    sheets += [_signal(state) for state in _LIGHT_STATES]
    sheets += [_facade(colour, look, stains[look]) for look, colour in enumerate(style.facades)]
    sheets += [_shopfront(colour, look, stains[LOOKS + look]) for look, colour in enumerate(style.facades)]
    if style.is_randomised:
        _randomise(sheets, style)
    return np.array([sheet.ripmap() for sheet in sheets])
