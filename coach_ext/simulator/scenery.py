"""What stands beside the roads. OpenDRIVE has none of it, so it is generated, the same on every run."""

import enum
import functools
import itertools
import math
import zlib

import numpy as np

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.ground import PAVEMENT_WIDTH_M, Ground, build_ground, edge_distance_at, outlines
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import BOX_FIELDS
from coach_ext.simulator.signals import signals_of
from coach_ext.simulator.styles import LOOKS, Style

STOREY_M = 3.2
#: The top of the mast of a light that hangs overhead, and of the pole of a sign.
MAST_M, SIGN_POLE_M = 6.5, 2.0
#: The width and the height of each kind of clutter: a bin, a bench, a vending machine, a sign, a bush and a shelter.
CLUTTER_SIZES_M = ((0.6, 1.0), (1.8, 0.9), (1.0, 1.9), (0.7, 2.8), (2.2, 1.4), (2.6, 2.5))
#: The official runner's maps end 14.3 m beyond the outermost lanes, and it crashes if the car leaves them.
_TOWN_WALL_MARGIN_M, _TOWN_WALL_HEIGHT_M = 14.0, 2.0


class Kind(enum.IntEnum):
    BUILDING = 0
    FENCE = 1
    WALL = 2
    TREE = 3
    LAMP = 4
    LIGHT_POLE = 5
    CLUTTER = 6


#: A solid upright box. For a tree it is the trunk, and `height` is the crown's top.
PROP = np.dtype([*BOX_FIELDS, ("height", "f8"), ("kind", "i8"), ("look", "i8")], align=True)
_Prop = tuple[float, ...]


@functools.cache
def _roadside(town: Town) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The loops along which lamps stand, and those along which plots lie, in every layout."""
    ground = build_ground(town)
    return outlines(ground, 0.7, 27.0), outlines(ground, PAVEMENT_WIDTH_M + 0.2, 1.0)


def build_scenery(town: Town, ground: Ground, variant: int, style: Style) -> np.ndarray:
    """An array of PROP. Each variant is another layout."""
    random, pole_m = np.random.default_rng(zlib.crc32(town.name.encode()) + variant), style.signal_m[0] + 0.3
    signals = signals_of(town, style.pole_shift_m)
    poles = [
        *zip(
            signals.light_poles, town.lights["yaw"], np.where(town.lights["is_overhead"], MAST_M, pole_m), strict=True
        ),
        *((place, 0.0, SIGN_POLE_M) for place in signals.sign_poles),
    ]
    props: list[_Prop] = [
        (*place, yaw, 0.09, 0.09, height_m, Kind.LIGHT_POLE, 0)
        for place, yaw, height_m in poles
        if np.isfinite(place).all()
    ]
    lamp_loops, plot_loops = _roadside(town)
    for loop in lamp_loops:
        for x, y, yaw in loop:
            if np.all(np.hypot(town.lights["x"] - x, town.lights["y"] - y) > 12):
                props.append((x, y, yaw, 0.08, 0.08, 6.5, Kind.LAMP, 0))
    buildings: list[_Prop] = []
    for loop in plot_loops:
        start = 0
        while start < len(loop) - 1:
            plot = loop[start : start + random.integers(11, 25)]
            start += len(plot) - 1
            building = _building(plot, style, random)
            built = random.random() < style.built_share and _fits(building, buildings, ground)
            if built:
                buildings.append(building)
            if not built or random.random() < 0.3:
                props += _boundary(plot, random)
            if not built:
                props += _trees(plot, style, ground, random)
    props += [item for loop in plot_loops for item in _clutter(loop, town, style, random)]
    return np.array(props + buildings + _town_wall(town), PROP)


def _clutter(loop: np.ndarray, town: Town, style: Style, random: np.random.Generator) -> list[_Prop]:
    """On the pavement, inside this loop of plots. None hides a signal."""
    props: list[_Prop] = []
    for x, y, yaw in loop[::3][random.random(len(loop[::3])) < style.clutter_share]:
        width_m, height_m = CLUTTER_SIZES_M[(look := int(random.integers(2 * LOOKS))) % LOOKS]
        place = [x, y] - polylines.rightward(yaw) * random.uniform(0, PAVEMENT_WIDTH_M - 0.6 - width_m / 2)
        if height_m < 2 or np.all(np.hypot(town.lights["x"] - place[0], town.lights["y"] - place[1]) > 15):
            props.append((*place, yaw, 0.2, width_m / 2, height_m, Kind.CLUTTER, look))
    return props


def _town_wall(town: Town) -> list[_Prop]:
    west, north = town.points[:, :2].min(axis=0) - _TOWN_WALL_MARGIN_M
    east, south = town.points[:, :2].max(axis=0) + _TOWN_WALL_MARGIN_M
    corners = np.array([(west, north), (east, north), (east, south), (west, south), (west, north)])
    return [
        panel
        for side in itertools.pairwise(corners)
        for panel in _panels(polylines.resample(np.array(side), 20.0), Kind.WALL, _TOWN_WALL_HEIGHT_M)
    ]


def _building(plot: np.ndarray, style: Style, random: np.random.Generator) -> _Prop:
    middle = plot[len(plot) // 2]
    half_depth = random.uniform(4, 7)
    x, y = middle[:2] + polylines.rightward(middle[2]) * (random.uniform(*style.setback_m) + half_depth)
    height = STOREY_M * random.integers(*style.storeys, endpoint=True)
    half_length = max(len(plot) / 2 - random.uniform(0.6, 2), 2)
    return x, y, middle[2], half_length, half_depth, height, Kind.BUILDING, int(random.integers(LOOKS))


def _fits(building: _Prop, others: list[_Prop], ground: Ground) -> bool:
    x, y, yaw, half_length, half_width = building[:5]
    along, across = np.meshgrid(np.linspace(-half_length, half_length, 7), np.linspace(-half_width, half_width, 5))
    places = [x, y] + along[..., None] * [np.cos(yaw), np.sin(yaw)] + across[..., None] * polylines.rightward(yaw)
    apart = all(math.hypot(other[0] - x, other[1] - y) > 9 for other in others)
    return apart and bool(edge_distance_at(ground, places).min() > PAVEMENT_WIDTH_M + 0.1)


def _boundary(plot: np.ndarray, random: np.random.Generator) -> list[_Prop]:
    """A fence or a wall along a plot, in short panels that follow bends."""
    kind, height = (
        (Kind.FENCE, random.uniform(1.4, 2.4)) if random.random() < 0.6 else (Kind.WALL, random.uniform(0.7, 1.8))
    )
    return _panels(polylines.resample(plot[:, :2], 4.0), kind, height)


def _panels(posts: np.ndarray, kind: Kind, height: float) -> list[_Prop]:
    return [
        (
            *(first + second) / 2,
            np.arctan2(*(second - first)[::-1]),
            np.hypot(*(second - first)) / 2,
            0.06,
            height,
            kind,
            0,
        )
        for first, second in itertools.pairwise(posts)
    ]


def _trees(plot: np.ndarray, style: Style, ground: Ground, random: np.random.Generator) -> list[_Prop]:
    trees: list[_Prop] = []
    for x, y, yaw in plot[2::4]:
        place = [x, y] + polylines.rightward(yaw) * random.uniform(1, 10)
        if random.random() < style.tree_share and edge_distance_at(ground, place) > PAVEMENT_WIDTH_M + 0.5:
            trees.append((*place, 0.0, 0.25, 0.25, random.uniform(6, 12), Kind.TREE, int(random.integers(LOOKS))))
    return trees
