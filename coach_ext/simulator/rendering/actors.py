"""Makes and draws the faces of a world's actors: cars, two-wheelers, walkers and boxes.

An actor is an ACTOR, and comes with its INTENT, whose `model` and `look` pick its textures.
"""

import math
from typing import NamedTuple

import numpy as np

from coach_ext.driving import labels
from coach_ext.driving.compiled import helper
from coach_ext.driving.geometry import to_local
from coach_ext.driving.world import PEDESTRIAN
from coach_ext.simulator.rendering import models, textures
from coach_ext.simulator.rendering.faces import BILLBOARD, CUTOUT, NO_FLAGS, SHADOW, Face, plain_face
from coach_ext.simulator.rendering.lens import DRAW_DISTANCE_M, is_in_sight
from coach_ext.simulator.rendering.models import CAR_HEIGHTS_M, CAR_PROFILES
from coach_ext.simulator.rendering.prop_textures import CROSSED_PROPS
from coach_ext.simulator.rendering.raster import Shot, draw_face
from coach_ext.simulator.rendering.textures import CAR_PANELS, STRIDES, TEXTURES_PER_CAR
from coach_ext.simulator.rendering.vectors import Vector, minus, plus, plus_scaled, scaled
from coach_ext.simulator.state import BICYCLE_LOOK, BOX, OWN_CAR, TWO_WHEELER, UNSEEN, VARIED
from coach_ext.simulator.styles import LOOKS

#: A circle of this radius holds any actor up to the size of a car, with its shadow.
_ACTOR_RADIUS_M = 3.0
_WALKER_WIDTH_M = 0.8
_WALKER_HEIGHT_M = 1.78
#: How many pictures of its gait a walker goes through in a metre.
_STRIDES_PER_M = 5

#: A box has four sides and a top.
_BOX_FACES = 5
#: A car has its panels and two sides.
_CAR_FACES = CAR_PANELS + 2
_PLAIN_CAR_COLOURS = len(textures.CAR_COLOURS)
_PLAIN_CAR_HEIGHTS_M = (1.5, 1.6, 1.7)
#: The index of the ego vehicle's colour among the plain ones.
_OWN_COLOUR = 3
_RIDER_HEIGHT_M = 1.7
#: A two-wheeler's view from behind stands at this share of its length from the rear.
_REAR_VIEW_PLACE = 0.3

#: A vehicle's shadow is cast from this height, and falls no farther away than the limit.
_CASTING_HEIGHT_M = 0.8
_LONGEST_CAST_M = 1.6
#: A shadow lies this far above the ground.
_SHADOW_HEIGHT_M = 0.001
#: A two-wheeler's shadow is this share of its width wide.
_TWO_WHEELER_SHADOW_SHARE = 0.4
_NO_TEXTURE = 0


class _Footprint(NamedTuple):
    """The rectangle on the ground that a vehicle stands on."""

    rear_left: Vector
    #: Its edges from that corner.
    to_front: Vector
    to_right: Vector


class _CarModel(NamedTuple):
    #: An index into CAR_PROFILES.
    shape: int
    height_m: float
    first_texture: int
    label: int


@helper
def _standing_face(actor: np.void, width_m: float, height_m: float, texture: int, label: int, flags: int) -> Face:
    """Return a billboard that stands on the ground at an actor's place."""
    corner = (actor["x"] - width_m / 2, actor["y"], height_m)
    return plain_face(corner, (width_m, 0.0, 0.0), (0.0, 0.0, -height_m), texture, label, flags | BILLBOARD)


@helper
def _walker_face(walker: np.void, intent: np.void, time_s: float) -> Face:
    look = intent["look"]
    # The look is added so that walkers are out of step with each other.
    stride = int(look + time_s * walker["speed"] * _STRIDES_PER_M) % STRIDES if walker["speed"] else 0
    if intent["model"] == VARIED:
        first_texture = models.WALKER + (look % models.WALKER_MODELS) * STRIDES
    else:
        first_texture = textures.WALKER + (look % LOOKS) * STRIDES
    height_m = intent["height_m"] or _WALKER_HEIGHT_M
    width_m = _WALKER_WIDTH_M * (height_m / _WALKER_HEIGHT_M)
    return _standing_face(walker, width_m, height_m, first_texture + stride, labels.PEDESTRIAN, CUTOUT)


@helper
def _footprint_of(vehicle: np.void) -> _Footprint:
    yaw_cos = math.cos(vehicle["yaw"])
    yaw_sin = math.sin(vehicle["yaw"])
    to_front = (2 * vehicle["half_length"] * yaw_cos, 2 * vehicle["half_length"] * yaw_sin, 0.0)
    to_right = (-2 * vehicle["half_width"] * yaw_sin, 2 * vehicle["half_width"] * yaw_cos, 0.0)
    rear_middle = plus_scaled((vehicle["x"], vehicle["y"], 0.0), to_front, -0.5)
    return _Footprint(plus_scaled(rear_middle, to_right, -0.5), to_front, to_right)


@helper
def _car_model_of(intent: np.void) -> _CarModel:
    look = intent["look"]
    if intent["model"] == VARIED:
        shape = look % len(CAR_HEIGHTS_M)
        usual_height_m = CAR_HEIGHTS_M[shape]
        first_texture = models.CAR + (look % models.CAR_MODELS) * TEXTURES_PER_CAR
    else:
        shape = models.PLAIN_CAR_SHAPE
        usual_height_m = _PLAIN_CAR_HEIGHTS_M[(look // _PLAIN_CAR_COLOURS) % len(_PLAIN_CAR_HEIGHTS_M)]
        colour = _OWN_COLOUR if intent["model"] == OWN_CAR else look % _PLAIN_CAR_COLOURS
        first_texture = textures.CAR + colour * TEXTURES_PER_CAR
    return _CarModel(shape, intent["height_m"] or usual_height_m, first_texture, intent["label"] or labels.CAR)


@helper
def _profile_corner(footprint: _Footprint, model: _CarModel, index: int) -> Vector:
    """Return where a corner of a car's profile lies on its left side."""
    length_share = CAR_PROFILES[model.shape, index, 0]
    height_share = CAR_PROFILES[model.shape, index, 1]
    x, y, _ = plus_scaled(footprint.rear_left, footprint.to_front, length_share)
    return x, y, model.height_m * height_share


@helper
def _car_panel(footprint: _Footprint, model: _CarModel, panel: int) -> Face:
    """Return one of the faces that span a car's width. They are counted from the tail over the roof to the front."""
    rear = _profile_corner(footprint, model, panel)
    front = _profile_corner(footprint, model, panel + 1)
    rises_to_front = front[2] > rear[2]
    upper = front if rises_to_front else rear
    lower = rear if rises_to_front else front
    has_gap_between_tyres = panel == 0 or panel == CAR_PANELS - 1
    flags = CUTOUT if has_gap_between_tyres else NO_FLAGS
    texture = model.first_texture + panel
    return plain_face(upper, footprint.to_right, minus(lower, upper), texture, model.label, flags)


@helper
def _upright_cutout(foot: Vector, across: Vector, height_m: float, texture: int, label: int) -> Face:
    """Return an upright face of a vehicle, which has its bottom left corner at `foot`."""
    corner = plus(foot, (0.0, 0.0, height_m))
    return plain_face(corner, across, (0.0, 0.0, -height_m), texture, label, CUTOUT)


@helper
def _car_face(footprint: _Footprint, model: _CarModel, index: int) -> Face:
    """Return one of a car's faces. Its panels come first, then its left side, and last its right side."""
    if index < CAR_PANELS:
        return _car_panel(footprint, model, index)
    is_left_side = index == CAR_PANELS
    foot = footprint.rear_left if is_left_side else plus(footprint.rear_left, footprint.to_right)
    return _upright_cutout(foot, footprint.to_front, model.height_m, model.first_texture + CAR_PANELS, model.label)


@helper
def _two_wheeler_face(footprint: _Footprint, look: int, view: int) -> Face:
    """Return a two-wheeler's view from behind (0) or from the side (1). It has no body but the cross of those two."""
    texture = models.TWO_WHEELER + (look % models.TWO_WHEELER_MODELS) * models.TWO_WHEELER_VIEWS + view
    label = labels.BICYCLE if look % 4 == BICYCLE_LOOK else labels.MOTORCYCLE
    if view == 0:
        foot = plus_scaled(footprint.rear_left, footprint.to_front, _REAR_VIEW_PLACE)
        return _upright_cutout(foot, footprint.to_right, _RIDER_HEIGHT_M, texture, label)
    foot = plus_scaled(footprint.rear_left, footprint.to_right, 0.5)
    return _upright_cutout(foot, footprint.to_front, _RIDER_HEIGHT_M, texture, label)


@helper
def _box_face(footprint: _Footprint, intent: np.void, index: int) -> Face:
    """Return a box's rear, front, left side, right side or top."""
    texture = models.PROP + 2 * intent["look"]
    height_m = intent["height_m"]
    rear_left, to_front, to_right = footprint
    if index == _BOX_FACES - 1:
        corner = plus(rear_left, (0.0, 0.0, height_m))
        return plain_face(corner, to_right, to_front, texture + 1, intent["label"], CUTOUT)
    across = to_right if index < 2 else to_front
    share = 0.5 if intent["look"] < CROSSED_PROPS else float(index % 2)
    foot = plus_scaled(rear_left, to_front if index < 2 else to_right, share)
    return _upright_cutout(foot, across, height_m, texture, intent["label"])


@helper
def _is_inside(point: Vector, car: np.void, model: _CarModel) -> bool:
    """Say whether a point is within a car's body."""
    ahead_m, right_m = to_local(point[0], point[1], car["x"], car["y"], car["yaw"])
    share = (ahead_m / car["half_length"] + 1) / 2
    if abs(right_m) > car["half_width"]:
        return False
    profile = CAR_PROFILES[model.shape]
    for corner in range(CAR_PANELS):
        rear_share, front_share = profile[corner, 0], profile[corner + 1, 0]
        if rear_share <= share < front_share:
            slope = (profile[corner + 1, 1] - profile[corner, 1]) / (front_share - rear_share)
            return point[2] < model.height_m * (profile[corner, 1] + slope * (share - rear_share))
    return False


@helper
def _shadow_face(footprint: _Footprint, width_share: float, to_sun: np.ndarray, cast_m: float) -> Face:
    """Return a shadow like the middle `width_share` of a footprint, but moved along `cast_m` of the sun's rays."""
    x, y, _ = footprint.rear_left
    rear_left = (x - to_sun[0] * cast_m, y - to_sun[1] * cast_m, _SHADOW_HEIGHT_M)
    corner = plus_scaled(rear_left, footprint.to_right, (1 - width_share) / 2)
    to_right = scaled(footprint.to_right, width_share)
    return plain_face(corner, footprint.to_front, to_right, _NO_TEXTURE, labels.NOTHING, SHADOW)


@helper
def _draw_vehicle(shot: Shot, vehicle: np.void, intent: np.void) -> None:
    """Draw a car, a two-wheeler or a box. Other vehicles than the ego get a shade under them, and a shadow beside them.

    A sensor inside the ego vehicle looks out through all that rises above it, as if that were glass.
    """
    footprint = _footprint_of(vehicle)
    car_model = _car_model_of(intent)
    is_two_wheeler = intent["model"] == TWO_WHEELER
    is_box = intent["model"] == BOX
    face_count = models.TWO_WHEELER_VIEWS if is_two_wheeler else _BOX_FACES if is_box else _CAR_FACES
    is_own = intent["model"] == OWN_CAR
    is_inside = is_own and _is_inside(shot.eye.position, vehicle, car_model)
    highest_m = shot.eye.position[2] if is_inside else math.inf
    for index in range(face_count):
        if is_two_wheeler:
            face = _two_wheeler_face(footprint, intent["look"], index)
        elif is_box:
            face = _box_face(footprint, intent, index)
        else:
            face = _car_face(footprint, car_model, index)
        if face.corner[2] < highest_m:
            draw_face(shot, face)
    if is_own or is_box:
        return

    to_sun = shot.lighting["to_sun"]
    width_share = _TWO_WHEELER_SHADOW_SHARE if is_two_wheeler else 1.0
    for cast_m in (0.0, min(_CASTING_HEIGHT_M / to_sun[2], _LONGEST_CAST_M)):
        draw_face(shot, _shadow_face(footprint, width_share, to_sun, cast_m))


@helper
def draw_actors(shot: Shot, actors: np.ndarray, intents: np.ndarray, time_s: float) -> None:
    """Draw those of the actors that are in sight. The world's time decides where walkers are in their gait."""
    for row in range(len(actors)):
        actor = actors[row]
        intent = intents[row]
        radius_m = max(_ACTOR_RADIUS_M, actor["half_length"] + actor["half_width"] / 2)
        if intent["model"] == UNSEEN or not is_in_sight(shot.eye, actor["x"], actor["y"], radius_m, DRAW_DISTANCE_M):
            continue
        if actor["kind"] == PEDESTRIAN:
            draw_face(shot, _walker_face(actor, intent, time_s))
        else:
            _draw_vehicle(shot, actor, intent)
