"""What stands beside the roads. OpenDRIVE has none of it, so it is generated, the same on every run.

The land behind the pavement is cut into plots. Each gets a building or trees, and perhaps a fence or a wall. Plots and
the other lines here are (points, 3) of x, y and yaw, and have the road on their left.
"""

import enum
import itertools
import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.ground import PAVEMENT_WIDTH_M, Ground, edge_distance_at, outlines
from coach_ext.driving.roads.land import Parcel, Window, land_of
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import BOX_FIELDS
from coach_ext.simulator.signals import Signals
from coach_ext.simulator.styles import LOOKS, Style


class Kind(enum.IntEnum):
    """The kinds of prop."""

    BUILDING = 0
    FENCE = 1
    WALL = 2
    TREE = 3
    STREET_LAMP = 4
    #: The pole of a traffic light or of a sign.
    SIGNAL_POLE = 5
    CLUTTER = 6


#: A solid upright box, measured in metres. For a tree the box is the trunk, and `height` is that of the crown's top.
PROP = np.dtype([*BOX_FIELDS, ("height", "f8"), ("kind", "i8"), ("look", "i8")], align=True)


class Prop(NamedTuple):
    """The fields of one PROP."""

    x: float
    y: float
    yaw: float
    half_length: float
    half_width: float
    height: float
    kind: Kind
    #: It picks the texture of a building, a tree or clutter.
    look: int = 0


class _Size(NamedTuple):
    width_m: float
    height_m: float


STOREY_M = 3.2
#: The height of the mast of a traffic light that hangs overhead.
MAST_HEIGHT_M = 6.5
SIGN_POLE_HEIGHT_M = 2.0

_CLUTTER_SIZES = (
    _Size(0.6, 1.0),  # A bin.
    _Size(1.8, 0.9),  # A bench.
    _Size(1.0, 1.9),  # A vending machine.
    _Size(0.7, 2.8),  # A sign.
    _Size(2.2, 1.4),  # A bush.
    _Size(2.6, 2.5),  # A shelter.
)
#: The looks of clutter run through its kinds so many times, each time in other colours.
CLUTTER_SETS = 2
CLUTTER_LOOKS = CLUTTER_SETS * len(_CLUTTER_SIZES)
_CLUTTER_HALF_LENGTH_M = 0.2
#: Clutter keeps about this far from the kerb.
_CLUTTER_CLEARANCE_M = 0.6
#: Clutter of this height or more could hide a traffic light, so it keeps a distance from them.
_TALL_CLUTTER_M = 2
_TALL_CLUTTER_TO_LIGHT_M = 15

_POLE_RADIUS_M = 0.09
#: The pole of a light at the roadside reaches this far up into its housing.
_POLE_IN_HOUSING_M = 0.3
_LAMP_RADIUS_M = 0.08
_LAMP_HEIGHT_M = 6.5
_LAMP_SPACING_M = 27.0
_LAMP_TO_KERB_M = 0.7
_LAMP_TO_LIGHT_M = 12
_TRUNK_RADIUS_M = 0.25

#: The middles of two buildings are farther apart than this.
_BUILDING_SPACING_M = 9
#: The chance that a plot with a building has a boundary too. One without always has.
_BOUNDARY_CHANCE = 0.3
#: The chance that a boundary is a fence, and not a wall.
_FENCE_CHANCE = 0.6
_BOUNDARY_PANEL_M = 4.0
_PANEL_HALF_THICKNESS_M = 0.06

#: Beyond the end of a lane that leads nowhere, this much ground is free, and this much to each side of its middle.
_RUN_OFF_M = 8.0
_RUN_OFF_ASIDE_M = 1.5

#: The official runner's maps end 14.3 m beyond the outermost lanes, and it crashes if the car leaves them.
_TOWN_WALL_MARGIN_M = 14.0
_TOWN_WALL_HEIGHT_M = 2.0
_TOWN_WALL_PANEL_M = 20.0


class _Site(NamedTuple):
    """A parcel, with the lines along which its scenery stands."""

    parcel: Parcel
    #: Just behind the pavements, with a point every metre. The plots lie along them.
    frontages: list[np.ndarray]
    #: Just behind the kerbs, with a point wherever a street lamp may stand.
    lamp_lines: list[np.ndarray]


#: By the town and then by the parcel's seed, the layout and the style: an array of PROP. A window that moves on, or
#: comes back, needs only its new parcels built.
_BUILT: WeakKeyDictionary[Town, dict[tuple[object, ...], np.ndarray]] = WeakKeyDictionary()


def _props_of_parcel(town: Town, parcel: Parcel, layout: int, style: Style) -> np.ndarray:
    built = _BUILT.setdefault(town, {})
    key = (parcel.seed, layout, style)
    if key not in built:
        frontages = outlines(parcel.ground, offset_m=PAVEMENT_WIDTH_M + 0.2, spacing_m=1.0)
        lamp_lines = outlines(parcel.ground, offset_m=_LAMP_TO_KERB_M, spacing_m=_LAMP_SPACING_M)
        random = np.random.default_rng([zlib.crc32(town.name.encode()) + layout, *parcel.seed])
        built[key] = np.array(_props_of_site(town, _Site(parcel, frontages, lamp_lines), style, random), PROP)
    return built[key]


def build_scenery(town: Town, window: Window, signals: Signals, layout: int, style: Style) -> np.ndarray:
    """Return all that stands beside the roads of a window in one layout, as an array of PROP."""
    parts = [np.array(list(_signal_poles(town, signals, style)), PROP)]
    parts += [_props_of_parcel(town, parcel, layout, style) for parcel in land_of(town).parcels(window)]
    if land_of(town).is_bounded:
        parts.append(np.array(list(_town_wall(town)), PROP))
    return _clear_of_dead_ends(town, np.concatenate(parts, dtype=PROP))


def _props_of_site(town: Town, site: _Site, style: Style, random: np.random.Generator) -> list[Prop]:
    ground = site.parcel.ground
    props = list(_street_lamps(town, site.lamp_lines))
    buildings: list[Prop] = []
    for plot in _plots(site.frontages, random):
        building = _building(plot, style, random)
        is_built = random.random() < style.built_share and _fits(building, buildings, ground)
        if is_built:
            buildings.append(building)
        if not is_built or random.random() < _BOUNDARY_CHANCE:
            props += _boundary(plot, random)
        if not is_built:
            props += _trees(plot, style, ground, random)
    for frontage in site.frontages:
        props += _clutter(frontage, town, style, random)
    return [*props, *buildings]


def _clear_of_dead_ends(town: Town, props: np.ndarray) -> np.ndarray:
    """Leave out what stands where a car overshoots a lane that ends, since a route's goal may be that very end."""
    ends = town.points[town.lanes["last"][town.lanes["exit_count"] == 0]]
    places = np.column_stack([props["x"], props["y"]])
    radii_m = np.hypot(props["half_length"], props["half_width"])
    is_kept = np.ones(len(props), bool)
    for x, y, yaw in ends.tolist():
        ahead_m, right_m = polylines.ahead_and_right(places - (x, y), yaw)
        is_kept &= (ahead_m < 0) | (ahead_m > _RUN_OFF_M + radii_m) | (np.abs(right_m) > _RUN_OFF_ASIDE_M + radii_m)
    return props[is_kept | (props["kind"] == Kind.SIGNAL_POLE)]


def _is_clear_of_lights(town: Town, x: float, y: float, distance_m: float) -> bool:
    return bool(np.all(np.hypot(town.lights["x"] - x, town.lights["y"] - y) > distance_m))


def _signal_poles(town: Town, signals: Signals, style: Style) -> Iterator[Prop]:
    """Yield the poles of the traffic lights and the signs, except those that found no room."""
    roadside_height_m = style.housing.bottom_m + _POLE_IN_HOUSING_M
    for light, (x, y) in zip(town.lights, signals.light_poles, strict=True):
        if math.isfinite(x):
            height_m = MAST_HEIGHT_M if light["is_overhead"] else roadside_height_m
            yield Prop(x, y, light["yaw"], _POLE_RADIUS_M, _POLE_RADIUS_M, height_m, Kind.SIGNAL_POLE)
    for x, y in (*signals.sign_poles, *signals.speed_signs[:, :2]):
        if math.isfinite(x):
            yield Prop(x, y, 0.0, _POLE_RADIUS_M, _POLE_RADIUS_M, SIGN_POLE_HEIGHT_M, Kind.SIGNAL_POLE)


def _street_lamps(town: Town, lines: list[np.ndarray]) -> Iterator[Prop]:
    for line in lines:
        for x, y, yaw in line:
            if _is_clear_of_lights(town, x, y, _LAMP_TO_LIGHT_M):
                yield Prop(x, y, yaw, _LAMP_RADIUS_M, _LAMP_RADIUS_M, _LAMP_HEIGHT_M, Kind.STREET_LAMP)


def _plots(frontages: list[np.ndarray], random: np.random.Generator) -> Iterator[np.ndarray]:
    """Cut the frontages into plots of random lengths. Each begins at the point where the one before it ends."""
    for frontage in frontages:
        start = 0
        while start < len(frontage) - 1:
            plot = frontage[start : start + random.integers(11, 25)]
            start += len(plot) - 1
            yield plot


def _building(plot: np.ndarray, style: Style, random: np.random.Generator) -> Prop:
    """Return a random building that stands behind the middle of a plot. It may not fit there."""
    half_depth_m = random.uniform(4, 7)
    setback_m = random.uniform(*style.setback_m)
    height_m = STOREY_M * int(random.integers(*style.storeys, endpoint=True))
    side_gap_m = random.uniform(0.6, 2)
    look = int(random.integers(LOOKS))

    middle = plot[len(plot) // 2]
    yaw = middle[2]
    x, y = middle[:2] + polylines.rightward(yaw) * (setback_m + half_depth_m)
    half_length_m = max(len(plot) / 2 - side_gap_m, 2)
    return Prop(x, y, yaw, half_length_m, half_depth_m, height_m, Kind.BUILDING, look)


def _fits(building: Prop, others: list[Prop], ground: Ground) -> bool:
    """Return whether a building keeps its distance from the others, and a grid over its floor is off the pavement."""
    if any(math.hypot(other.x - building.x, other.y - building.y) <= _BUILDING_SPACING_M for other in others):
        return False
    along_m, across_m = np.meshgrid(
        np.linspace(-building.half_length, building.half_length, 7),
        np.linspace(-building.half_width, building.half_width, 5),
    )
    ahead = np.array([np.cos(building.yaw), np.sin(building.yaw)])
    right = polylines.rightward(building.yaw)
    grid = [building.x, building.y] + along_m[..., None] * ahead + across_m[..., None] * right
    return bool(ground.covers(grid).all() and edge_distance_at(ground, grid).min() > PAVEMENT_WIDTH_M + 0.1)


def _boundary(plot: np.ndarray, random: np.random.Generator) -> Iterator[Prop]:
    """Return a fence or a wall along a plot, in short panels that follow bends."""
    posts = polylines.resample(plot[:, :2], _BOUNDARY_PANEL_M)
    if random.random() < _FENCE_CHANCE:
        return _panels(posts, Kind.FENCE, height_m=random.uniform(1.4, 2.4))
    return _panels(posts, Kind.WALL, height_m=random.uniform(0.7, 1.8))


def _panels(posts: np.ndarray, kind: Kind, height_m: float) -> Iterator[Prop]:
    """Yield a thin box from each of these (posts, 2) to the next."""
    for start, end in itertools.pairwise(posts):
        x, y = (start + end) / 2
        span_x, span_y = end - start
        yaw = np.arctan2(span_y, span_x)
        yield Prop(x, y, yaw, np.hypot(span_x, span_y) / 2, _PANEL_HALF_THICKNESS_M, height_m, kind)


def _trees(plot: np.ndarray, style: Style, ground: Ground, random: np.random.Generator) -> Iterator[Prop]:
    """Yield the trees of a plot without a building. One may stand behind every fourth of its points."""
    for point in plot[2::4]:
        setback_m = random.uniform(1, 10)
        place = point[:2] + polylines.rightward(point[2]) * setback_m
        has_room = ground.covers(place) and edge_distance_at(ground, place) > PAVEMENT_WIDTH_M + 0.5
        if random.random() < style.tree_share and has_room:
            x, y = place
            height_m = random.uniform(6, 12)
            look = int(random.integers(LOOKS))
            yield Prop(x, y, 0.0, _TRUNK_RADIUS_M, _TRUNK_RADIUS_M, height_m, Kind.TREE, look)


def _clutter(frontage: np.ndarray, town: Town, style: Style, random: np.random.Generator) -> Iterator[Prop]:
    """Yield the clutter on the pavement before a frontage. A piece may stand before every third of its points."""
    points = frontage[::3]
    has_clutter = random.random(len(points)) < style.clutter_share
    for point in points[has_clutter]:
        look = int(random.integers(CLUTTER_LOOKS))
        size = _CLUTTER_SIZES[look % len(_CLUTTER_SIZES)]
        towards_road_m = random.uniform(0, PAVEMENT_WIDTH_M - _CLUTTER_CLEARANCE_M - size.width_m / 2)
        yaw = point[2]
        x, y = point[:2] - polylines.rightward(yaw) * towards_road_m
        if size.height_m < _TALL_CLUTTER_M or _is_clear_of_lights(town, x, y, _TALL_CLUTTER_TO_LIGHT_M):
            yield Prop(x, y, yaw, _CLUTTER_HALF_LENGTH_M, size.width_m / 2, size.height_m, Kind.CLUTTER, look)


def _town_wall(town: Town) -> Iterator[Prop]:
    """Yield the panels of the wall that runs round the whole town."""
    west, north = town.points[:, :2].min(axis=0) - _TOWN_WALL_MARGIN_M
    east, south = town.points[:, :2].max(axis=0) + _TOWN_WALL_MARGIN_M
    corners = np.array([(west, north), (east, north), (east, south), (west, south), (west, north)])
    for side in itertools.pairwise(corners):
        posts = polylines.resample(np.array(side), _TOWN_WALL_PANEL_M)
        yield from _panels(posts, Kind.WALL, _TOWN_WALL_HEIGHT_M)
