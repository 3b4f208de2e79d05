"""Makes the upright faces of what never moves: the scenery's props, and the traffic lights and signs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coach_ext.driving import labels
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import STOP_SIGN, YIELD_SIGN
from coach_ext.driving.roads.town import Town
from coach_ext.simulator.rendering import models, textures
from coach_ext.simulator.rendering.faces import BILLBOARD, CUTOUT, GLOWS, NO_FLAGS, NO_LIGHT, ONE_SIDED, Face
from coach_ext.simulator.scenery import MAST_HEIGHT_M, SIGN_POLE_HEIGHT_M, STOREY_M, Kind, Prop
from coach_ext.simulator.signals import Signals
from coach_ext.simulator.styles import Style

#: A tree's picture is this share of its height wide.
TREE_WIDTH_SHARE = 0.7
#: The widths after which a texture repeats.
_SHOPFRONT_BAY_M = 6.0
_FACADE_BAY_M = 3.0
_BOUNDARY_BAY_M = 2.0
_LAMP_ARM_LENGTH_M = 1.8
_LAMP_ARM_THICKNESS_M = 0.16

#: A light over the road is seen from afar, where CARLA's bloom makes it look this many times as large.
_OVERHEAD_SCALE = 1.5
#: Its top is this far below that of its mast.
_OVERHEAD_DROP_M = 0.15
_MAST_ARM_THICKNESS_M = 0.18
_HOUSING_HALF_DEPTH_M = 0.16
_SIGN_SIZE_M = 0.9
_SIGN_TEXTURES = {YIELD_SIGN: models.YIELD_SIGN, STOP_SIGN: models.STOP_SIGN}


class _Surface(NamedTuple):
    """What covers an upright face."""

    texture: int
    label: int
    flags: int = NO_FLAGS
    #: The texture repeats a whole number of times, each of about this size.
    tile_width_m: float = math.inf
    tile_height_m: float = math.inf
    light: int = NO_LIGHT


_FENCE = _Surface(textures.FENCE, labels.FENCE, CUTOUT, tile_width_m=_BOUNDARY_BAY_M)
_WALL = _Surface(textures.WALL, labels.WALL, tile_width_m=_BOUNDARY_BAY_M)
_POLE = _Surface(textures.POLE, labels.POLE, BILLBOARD)
_ARM = _Surface(textures.POLE, labels.POLE)
_HOUSING = _Surface(textures.HOUSING, labels.TRAFFIC_LIGHT, ONE_SIDED)


def footprints(boxes: np.ndarray, half_length_m: np.ndarray | float, half_width_m: np.ndarray | float) -> np.ndarray:
    """Return the (boxes, 4, 2) corners of boxes that have x, y and yaw: rear left, rear right, front right, front left.

    From outside, each side runs left to right from one corner to the next.
    """
    yaws = boxes["yaw"]
    ahead = np.array([np.cos(yaws), np.sin(yaws)]) * half_length_m
    right = polylines.rightward(yaws).T * half_width_m
    offsets = np.array([-ahead - right, -ahead + right, ahead + right, ahead - right])
    middles = np.array([boxes["x"], boxes["y"]])
    return (offsets + middles).transpose(2, 0, 1)


def _sides(footprint: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the left and the right end of each side of a footprint, with the rear side first."""
    return [(footprint[side], footprint[(side + 1) % 4]) for side in range(4)]


def _upright(left: np.ndarray, right: np.ndarray, bottom_m: float, top_m: float, surface: _Surface) -> Face:
    """Return the upright face between two places on the map, which are its left and right as seen from the front."""
    height_m = top_m - bottom_m
    repeats_across = max(round(math.dist(left, right) / surface.tile_width_m), 1)
    repeats_down = max(round(height_m / surface.tile_height_m), 1)
    return Face(
        corner=(left[0], left[1], top_m),
        across=(right[0] - left[0], right[1] - left[1], 0),
        down=(0, 0, -height_m),
        repeats=(repeats_across, repeats_down),
        texture=surface.texture,
        label=surface.label,
        flags=surface.flags,
        light=surface.light,
    )


def _billboard(prop: Prop, half_width_m: float, surface: _Surface) -> Face:
    """Return a face of a prop's height on its middle. Its direction is of no account, as it turns to the camera."""
    left = np.array([prop.x - half_width_m, prop.y])
    right = np.array([prop.x + half_width_m, prop.y])
    return _upright(left, right, 0, prop.height, surface)


def _building_faces(building: Prop, footprint: np.ndarray) -> Iterator[Face]:
    """Yield the roof, and the ground floor and the upper storeys of each side."""
    rear_left, rear_right, _, front_left = footprint
    across = front_left - rear_left
    down = rear_right - rear_left
    yield Face(
        corner=(rear_left[0], rear_left[1], building.height),
        across=(across[0], across[1], 0),
        down=(down[0], down[1], 0),
        repeats=(1, 1),
        texture=textures.POLE,
        label=labels.BUILDING,
        flags=ONE_SIDED,
        light=NO_LIGHT,
    )
    shopfront = _Surface(textures.SHOPFRONT + building.look, labels.BUILDING, ONE_SIDED, _SHOPFRONT_BAY_M, STOREY_M)
    facade = _Surface(textures.FACADE + building.look, labels.BUILDING, ONE_SIDED, _FACADE_BAY_M, STOREY_M)
    for left, right in _sides(footprint):
        yield _upright(left, right, 0, STOREY_M, shopfront)
        if building.height > STOREY_M:
            yield _upright(left, right, STOREY_M, building.height, facade)


def _tree_face(tree: Prop, style: Style) -> Face:
    if style.is_randomised:
        texture = models.TREE + (tree.look + style.seed) % models.TREE_MODELS
    else:
        texture = textures.TREE + tree.look
    surface = _Surface(texture, labels.VEGETATION, CUTOUT | BILLBOARD)
    return _billboard(tree, tree.height * TREE_WIDTH_SHARE / 2, surface)


def _lamp_arm_face(lamp: Prop) -> Face:
    """Return the arm that reaches from the top of a street lamp over the road."""
    pole = np.array([lamp.x, lamp.y])
    tip = pole - _LAMP_ARM_LENGTH_M * polylines.rightward(lamp.yaw)
    return _upright(pole, tip, lamp.height - _LAMP_ARM_THICKNESS_M, lamp.height, _ARM)


def _faces_of_prop(prop: Prop, footprint: np.ndarray, style: Style) -> Iterator[Face]:
    if prop.kind == Kind.BUILDING:
        yield from _building_faces(prop, footprint)
    elif prop.kind in (Kind.FENCE, Kind.WALL):
        # A panel is so thin that one of its long sides stands for it.
        _, rear_right, front_right, _ = footprint
        yield _upright(rear_right, front_right, 0, prop.height, _FENCE if prop.kind == Kind.FENCE else _WALL)
    elif prop.kind == Kind.TREE:
        yield _tree_face(prop, style)
    elif prop.kind == Kind.CLUTTER:
        yield _billboard(prop, prop.half_width, _Surface(models.CLUTTER + prop.look, labels.STATIC, CUTOUT | BILLBOARD))
    else:
        yield _billboard(prop, prop.half_width, _POLE)
        if prop.kind == Kind.STREET_LAMP:
            yield _lamp_arm_face(prop)


def prop_faces(props: np.ndarray, style: Style) -> Iterator[Face]:
    """Yield the faces of an array of PROP."""
    all_footprints = footprints(props, props["half_length"], props["half_width"])
    for fields, footprint in zip(props.tolist(), all_footprints, strict=True):
        yield from _faces_of_prop(Prop(*fields), footprint, style)


def _head_faces(light: np.void, light_index: int, places: np.ndarray, style: Style) -> Iterator[Face]:
    """Yield the four sides of each head of a traffic light. The heads are at these (heads, 2) places."""
    scale = _OVERHEAD_SCALE if light["is_overhead"] else 1
    height_m = scale * style.housing.height_m
    bottom_m = MAST_HEIGHT_M - _OVERHEAD_DROP_M - height_m if light["is_overhead"] else style.housing.bottom_m
    heads = np.full(len(places), light)
    heads["x"], heads["y"] = places.T
    # A light has the yaw of its traffic, so it is the rear side that has the lamps.
    lamps = _Surface(textures.SIGNAL, labels.TRAFFIC_LIGHT, ONE_SIDED | GLOWS, light=light_index)
    surfaces = (lamps, _HOUSING, _HOUSING, _HOUSING)
    for footprint in footprints(heads, _HOUSING_HALF_DEPTH_M, scale * style.housing.width_m / 2):
        for (left, right), surface in zip(_sides(footprint), surfaces, strict=True):
            yield _upright(left, right, bottom_m, bottom_m + height_m, surface)


def _mast_arm_face(light: np.void, head_places: np.ndarray, pole: np.ndarray) -> Face:
    """Return the arm that spans an overhead light's heads, and its pole if it has one."""
    places = np.vstack([head_places, pole]) if np.isfinite(pole).all() else head_places
    left_to_right = places[(places @ polylines.rightward(float(light["yaw"]))).argsort()]
    return _upright(left_to_right[0], left_to_right[-1], MAST_HEIGHT_M - _MAST_ARM_THICKNESS_M, MAST_HEIGHT_M, _ARM)


def light_faces(town: Town, signals: Signals, style: Style) -> Iterator[Face]:
    """Yield the faces of a town's traffic lights, except for their poles, which are props."""
    for index, light in enumerate(town.lights):
        yield from _head_faces(light, index, signals.heads[index], style)
        if light["is_overhead"]:
            yield _mast_arm_face(light, signals.heads[index], signals.light_poles[index])


def _plate_faces(pole: np.ndarray, yaw: float, front_texture: int, back_texture: int) -> Iterator[Face]:
    """Yield the front and the back of a sign for the traffic that has this heading."""
    top_m = SIGN_POLE_HEIGHT_M + _SIGN_SIZE_M
    to_right_edge = _SIGN_SIZE_M / 2 * polylines.rightward(yaw)
    front = _Surface(front_texture, labels.SIGN, CUTOUT | ONE_SIDED)
    back = front._replace(texture=back_texture)
    yield _upright(pole - to_right_edge, pole + to_right_edge, SIGN_POLE_HEIGHT_M, top_m, front)
    yield _upright(pole + to_right_edge, pole - to_right_edge, SIGN_POLE_HEIGHT_M, top_m, back)


def sign_faces(town: Town, signals: Signals) -> Iterator[Face]:
    """Yield the faces of each sign that has a pole. A speed sign shows the nearest limit that there is a plate for."""
    for lane, pole in zip(town.lanes[signals.signed_lanes], signals.sign_poles, strict=True):
        if np.isfinite(pole).all():
            texture = _SIGN_TEXTURES[lane["sign"]]
            yield from _plate_faces(pole, town.points[lane["last"], 2], texture, texture + 1)
    for sign in signals.speed_signs:
        plate = int(np.abs(np.subtract(models.SPEED_SIGNS_KMH, sign[3])).argmin())
        yield from _plate_faces(sign[:2], sign[2], models.SPEED_SIGN + plate, models.SPEED_SIGN_BACK)
