"""The traffic's pedestrians. They walk round the blocks, and now and then cross a street away from junctions.

They never step nearer than an arm's length to a driven car, so any contact with one is made by the car.
"""

import math

import numpy as np
from scipy.spatial import KDTree

from coach_ext.driving.compiled import helper
from coach_ext.driving.geometry import distance_to_box
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.ground import Ground, edge_distance_at, outlines
from coach_ext.driving.roads.town import Town
from coach_ext.simulator.state import CARS, WALKERS, OneWorld, draw

#: A point on a pavement, its neighbours, and the point across the street, which is -1 where nobody crosses.
PAVEMENT = np.dtype(
    [("x", "f8"), ("y", "f8"), ("yaw", "f8"), ("next", "i8"), ("previous", "i8"), ("across", "i8")], align=True
)
_FROM_KERB_M = 2.0
_SPACING_M = 2.0
_WIDEST_CROSSING_M = 22.0
#: At each point, so a walker crosses about once in two minutes.
_CROSSING_CHANCE = 0.012
_PATIENCE_S = 2.0
_ARMS_LENGTH_M = 0.8
_REACHED_M = 0.3


def build_pavements(town: Town, ground: Ground) -> np.ndarray:
    """Return an array of PAVEMENT that runs round every block."""
    loops = outlines(ground, _FROM_KERB_M, _SPACING_M)
    points = np.concatenate(loops)
    pavements = np.zeros(len(points), PAVEMENT)
    pavements["x"], pavements["y"], pavements["yaw"] = points.T
    indices = np.split(np.arange(len(points)), np.cumsum([len(loop) for loop in loops[:-1]], dtype=int))
    pavements["next"] = np.concatenate([np.roll(loop, -1) for loop in indices])
    pavements["previous"] = np.concatenate([np.roll(loop, 1) for loop in indices])
    pavements["across"] = _points_across(town, ground, points)
    return pavements


def _points_across(town: Town, ground: Ground, points: np.ndarray) -> np.ndarray:
    """Return for each of the pavements' (n, 3) poses the one across the street to its left, or -1."""
    places = points[:, :2]
    leftward = -polylines.rightward(points[:, 2])
    steps_m = np.arange(2 * _FROM_KERB_M, _WIDEST_CROSSING_M, 0.5)
    is_on_far_side = edge_distance_at(ground, places[:, None] + leftward[:, None] * steps_m[:, None]) > _FROM_KERB_M
    width_m = steps_m[is_on_far_side.argmax(axis=1)]
    miss_m, across = KDTree(places).query(places + leftward * width_m[:, None])
    is_allowed = is_on_far_side.any(axis=1) & (miss_m < _SPACING_M)
    for junction in town.junctions:
        is_allowed &= np.hypot(places[:, 0] - junction["x"], places[:, 1] - junction["y"]) > junction["radius"] + 4
    return np.where(is_allowed, across, -1)


@helper
def target_of(pavements: np.ndarray, intent: np.void) -> tuple[float, float]:
    """Return the x and y that a walker is heading for."""
    point = pavements[intent["target"]]
    offset_m = intent["offset"]
    return point["x"] - math.sin(point["yaw"]) * offset_m, point["y"] + math.cos(point["yaw"]) * offset_m


@helper
def _is_threatened(walker: np.void, cars: np.ndarray) -> bool:
    """Say whether one of the cars is too near to stop. Walkers leave the rest to the drivers."""
    for car in cars:  # noqa: SIM110  # Numba compiles no generator expressions.
        if math.hypot(car["x"] - walker["x"], car["y"] - walker["y"]) < 5 + car["speed"]:
            return True
    return False


@helper
def _is_blocked(walker: np.void, x: float, y: float, cars: np.ndarray) -> bool:
    """Say whether a step to this place would take a walker nearer to a car that is within an arm's length."""
    for car in cars:
        if abs(car["x"] - x) + abs(car["y"] - y) > 6:
            continue
        clearance_m = distance_to_box(x, y, car)
        if clearance_m < _ARMS_LENGTH_M and clearance_m < distance_to_box(walker["x"], walker["y"], car):
            return True
    return False


@helper
def _walk_on(pavements: np.ndarray, intent: np.void) -> None:
    point = pavements[intent["target"]]
    intent["target"] = point["next"] if intent["forwards"] else point["previous"]
    intent["origin"] = -1


@helper
def _choose_target(pavements: np.ndarray, world: OneWorld, walker: np.void, intent: np.void) -> None:
    """Send a walker that has reached its target across the street, or to the pavement's next point."""
    across = pavements[intent["target"]]["across"]
    may_cross = intent["origin"] < 0 and across >= 0
    wants_to_cross = may_cross and draw(world.status) < _CROSSING_CHANCE * intent["crossing_factor"]
    if wants_to_cross and not _is_threatened(walker, world.driven) and not _is_threatened(walker, world.cars):
        intent["origin"] = intent["target"]
        intent["target"] = across
    else:
        _walk_on(pavements, intent)


@helper
def _turn_back(pavements: np.ndarray, intent: np.void) -> None:
    intent["waited_s"] = 0.0
    if intent["origin"] >= 0:
        intent["target"], intent["origin"] = intent["origin"], intent["target"]
    else:
        intent["forwards"] = not intent["forwards"]
        _walk_on(pavements, intent)


@helper
def _move_walker(pavements: np.ndarray, world: OneWorld, walker: np.void, intent: np.void) -> None:
    step_s = world.status["step_s"]
    target_x, target_y = target_of(pavements, intent)
    if (target_x - walker["x"]) ** 2 + (target_y - walker["y"]) ** 2 < _REACHED_M**2:
        _choose_target(pavements, world, walker, intent)
        target_x, target_y = target_of(pavements, intent)
    to_x = target_x - walker["x"]
    to_y = target_y - walker["y"]
    share = intent["pace"] * step_s / max(math.sqrt(to_x**2 + to_y**2), _REACHED_M)
    x = walker["x"] + to_x * share
    y = walker["y"] + to_y * share
    walker["yaw"] = math.atan2(to_y, to_x)

    is_crossing = intent["origin"] >= 0
    if _is_blocked(walker, x, y, world.driven) or (is_crossing and _is_blocked(walker, x, y, world.cars)):
        walker["speed"] = 0.0
        intent["waited_s"] += step_s
        if intent["waited_s"] > _PATIENCE_S:  # Turning back ends a stand-off with a car that waits for the walker.
            _turn_back(pavements, intent)
    else:
        walker["x"] = x
        walker["y"] = y
        walker["speed"] = intent["pace"]
        intent["waited_s"] = 0.0


@helper
def move_walkers(pavements: np.ndarray, world: OneWorld) -> None:
    """Move all of the traffic's walkers for a step."""
    ends = world.status["ends"]
    for row in range(ends[CARS], ends[WALKERS]):
        _move_walker(pavements, world, world.actors[row], world.intents[row])
