"""The traffic's pedestrians. They walk round the blocks, and now and then cross a street away from junctions.

They never step nearer than an arm's length to a driven car, so any contact with one is made by the car.
In each function, `pavements` is an array of PAVEMENT, `walker` is an ACTOR, and `intent` is that walker's INTENT.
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

#: A point on the middle line of a pavement. The road is on its left.
PAVEMENT = np.dtype(
    [
        ("x", "f8"),
        ("y", "f8"),
        ("yaw", "f8"),
        ("next", "i8"),
        ("previous", "i8"),
        ("across", "i8"),  # The point on the other side of the street, or -1 where nobody crosses.
    ],
    align=True,
)
#: A pavement's points are this far from the kerb, and this far apart.
_FROM_KERB_M = 2.0
_SPACING_M = 2.0
#: The far side of a street is sought up to this distance, in these steps.
_WIDEST_CROSSING_M = 22.0
_SEARCH_STEP_M = 0.5
#: Nobody crosses this near to a junction's rim.
_JUNCTION_MARGIN_M = 4
#: It holds at each point, so a walker crosses about once in two minutes.
_CROSSING_CHANCE = 0.012
#: Nobody begins to cross while a car is nearer than this, plus the way that it covers in a second.
_SAFE_GAP_M = 5
#: A walker that has been blocked this long turns back.
_PATIENCE_S = 2.0
_ARMS_LENGTH_M = 0.8
#: A car is surely out of arm's reach if its centre's distances in x and in y add up to more than this.
_OUT_OF_REACH_M = 6
#: A walker that is this near to its target has reached it.
_REACHED_M = 0.3


def build_pavements(town: Town, ground: Ground) -> np.ndarray:
    """Return an array of PAVEMENT that runs round every block."""
    loops = outlines(ground, _FROM_KERB_M, _SPACING_M)
    points = np.concatenate(loops)
    pavements = np.zeros(len(points), PAVEMENT)
    pavements["x"], pavements["y"], pavements["yaw"] = points.T
    first = 0
    for loop in loops:
        indices = np.arange(first, first + len(loop))
        pavements["next"][indices] = np.roll(indices, -1)
        pavements["previous"][indices] = np.roll(indices, 1)
        first += len(loop)
    pavements["across"] = _points_across(town, ground, points)
    return pavements


def _points_across(town: Town, ground: Ground, points: np.ndarray) -> np.ndarray:
    """Return for each of the pavements' (n, 3) poses the one across the street to its left, or -1."""
    places = points[:, :2]
    leftward = -polylines.rightward(points[:, 2])
    steps_m = np.arange(2 * _FROM_KERB_M, _WIDEST_CROSSING_M, _SEARCH_STEP_M)
    probes = places[:, None] + leftward[:, None] * steps_m[:, None]  # It is (n, steps, 2).
    is_on_far_side = edge_distance_at(ground, probes) > _FROM_KERB_M
    crossing_m = steps_m[is_on_far_side.argmax(axis=1)]
    miss_m, across = KDTree(places).query(places + leftward * crossing_m[:, None])
    is_allowed = is_on_far_side.any(axis=1) & (miss_m < _SPACING_M)
    for junction in town.junctions:
        from_centre_m = np.hypot(places[:, 0] - junction["x"], places[:, 1] - junction["y"])
        is_allowed &= from_centre_m > junction["radius"] + _JUNCTION_MARGIN_M
    return np.where(is_allowed, across, -1)


@helper
def target_of(pavements: np.ndarray, intent: np.void) -> tuple[float, float]:
    """Return the x and y that a walker is heading for."""
    point = pavements[intent["target"]]
    right_m = intent["offset"]
    x = point["x"] - math.sin(point["yaw"]) * right_m
    y = point["y"] + math.cos(point["yaw"]) * right_m
    return x, y


@helper
def _is_crossing(intent: np.void) -> bool:
    return intent["origin"] >= 0


@helper
def _is_threatened(walker: np.void, cars: np.ndarray) -> bool:
    """Say whether one of the cars is too near to stop. Walkers leave the rest to the drivers."""
    for car in cars:
        distance_m = math.hypot(car["x"] - walker["x"], car["y"] - walker["y"])
        if distance_m < _SAFE_GAP_M + car["speed"]:
            return True
    return False


@helper
def _is_blocked(walker: np.void, x: float, y: float, cars: np.ndarray) -> bool:
    """Say whether a step to this place would take a walker nearer to a car that is within an arm's length."""
    for car in cars:
        if abs(car["x"] - x) + abs(car["y"] - y) > _OUT_OF_REACH_M:
            continue
        clearance_m = distance_to_box(x, y, car)
        if clearance_m < _ARMS_LENGTH_M and clearance_m < distance_to_box(walker["x"], walker["y"], car):
            return True
    return False


@helper
def _walk_on(pavements: np.ndarray, intent: np.void) -> None:
    """Send a walker to the point after its target, in the direction in which it goes round the block."""
    point = pavements[intent["target"]]
    intent["target"] = point["next"] if intent["forwards"] else point["previous"]
    intent["origin"] = -1


@helper
def _choose_target(pavements: np.ndarray, world: OneWorld, walker: np.void, intent: np.void) -> None:
    """Send a walker that has reached its target across the street, or to the pavement's next point."""
    across = pavements[intent["target"]]["across"]
    may_cross = not _is_crossing(intent) and across >= 0
    wants_to_cross = may_cross and draw(world.status) < _CROSSING_CHANCE * intent["crossing_factor"]
    if wants_to_cross and not _is_threatened(walker, world.driven) and not _is_threatened(walker, world.cars):
        intent["origin"] = intent["target"]
        intent["target"] = across
    else:
        _walk_on(pavements, intent)


@helper
def _turn_back(pavements: np.ndarray, intent: np.void) -> None:
    """Send a walker back to the side of the street that it came from, or the other way along its pavement."""
    intent["waited_s"] = 0.0
    if _is_crossing(intent):
        far_side = intent["target"]
        intent["target"] = intent["origin"]
        intent["origin"] = far_side
    else:
        intent["forwards"] = not intent["forwards"]
        _walk_on(pavements, intent)


@helper
def _move_walker(pavements: np.ndarray, world: OneWorld, walker: np.void, intent: np.void) -> None:
    """Take one step towards the target, or wait if a car is in the way."""
    step_s = world.status["step_s"]
    target_x, target_y = target_of(pavements, intent)
    has_reached_target = (target_x - walker["x"]) ** 2 + (target_y - walker["y"]) ** 2 < _REACHED_M**2
    if has_reached_target:
        _choose_target(pavements, world, walker, intent)
        target_x, target_y = target_of(pavements, intent)
    to_x = target_x - walker["x"]
    to_y = target_y - walker["y"]
    share_of_way = intent["pace"] * step_s / max(math.sqrt(to_x**2 + to_y**2), _REACHED_M)
    x = walker["x"] + to_x * share_of_way
    y = walker["y"] + to_y * share_of_way
    walker["yaw"] = math.atan2(to_y, to_x)

    # The traffic's cars keep to their lanes, so only a walker on the road can meet one.
    if _is_blocked(walker, x, y, world.driven) or (_is_crossing(intent) and _is_blocked(walker, x, y, world.cars)):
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
