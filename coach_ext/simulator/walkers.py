"""Pedestrians. They walk round the blocks and now and then cross a street, away from junctions."""

import math

import numpy as np
from scipy.spatial import KDTree

from coach_ext.driving import geometry
from coach_ext.driving.compiled import helper
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.ground import Ground, edge_distance_at, outlines
from coach_ext.driving.roads.town import Town
from coach_ext.simulator.state import draw

#: A point on a pavement, its neighbours, and the point across the street (-1 where nobody crosses).
PAVEMENT = np.dtype(
    [("x", "f8"), ("y", "f8"), ("yaw", "f8"), ("next", "i8"), ("previous", "i8"), ("across", "i8")], align=True
)
_FROM_KERB_M, _SPACING_M, _WIDEST_CROSSING_M = 2.0, 2.0, 22.0
#: At each point, so about once in two minutes of walking.
_CROSSING_CHANCE = 0.012
_PATIENCE_S = 2.0


def build_pavements(town: Town, ground: Ground) -> np.ndarray:
    loops = outlines(ground, _FROM_KERB_M, _SPACING_M)
    points = np.concatenate(loops)
    pavements = np.zeros(len(points), PAVEMENT)
    pavements["x"], pavements["y"], pavements["yaw"] = points.T
    indices = np.split(np.arange(len(points)), np.cumsum([len(loop) for loop in loops[:-1]], dtype=int))
    pavements["next"] = np.concatenate([np.roll(loop, -1) for loop in indices])
    pavements["previous"] = np.concatenate([np.roll(loop, 1) for loop in indices])
    leftward = -polylines.rightward(points[:, 2])
    steps_m = np.arange(2 * _FROM_KERB_M, _WIDEST_CROSSING_M, 0.5)
    is_beyond = edge_distance_at(ground, points[:, None, :2] + leftward[:, None] * steps_m[:, None]) > _FROM_KERB_M
    across_m = np.where(is_beyond.any(axis=1), steps_m[is_beyond.argmax(axis=1)], 1e6)
    miss_m, across = KDTree(points[:, :2]).query(points[:, :2] + leftward * across_m[:, None])
    allowed = miss_m < _SPACING_M
    for junction in town.junctions:
        allowed &= np.hypot(points[:, 0] - junction["x"], points[:, 1] - junction["y"]) > junction["radius"] + 4
    pavements["across"] = np.where(allowed, across, -1)
    return pavements


@helper
def target_of(pavements: np.ndarray, agent: np.void) -> tuple[float, float]:
    point = pavements[agent["target"]]
    return point["x"] - math.sin(point["yaw"]) * agent["offset"], point["y"] + math.cos(point["yaw"]) * agent["offset"]


@helper
def _threatens(car: np.void, walker: np.void) -> bool:
    """Whether a car is too near to stop. Walkers leave the rest to the driver."""
    return math.hypot(car["x"] - walker["x"], car["y"] - walker["y"]) < 5 + car["speed"]


@helper
def _in_the_way(car: np.void, walker: np.void, x: float, y: float) -> bool:
    if abs(car["x"] - x) + abs(car["y"] - y) > 6:
        return False
    clearance_m = geometry.distance_to_box(x, y, car)
    return clearance_m < 0.8 and clearance_m < geometry.distance_to_box(walker["x"], walker["y"], car)


@helper
def _choose_target(
    pavements: np.ndarray, walker: np.void, agent: np.void, cars: np.ndarray, player: np.void, status: np.void
) -> None:
    point = pavements[agent["target"]]
    chance = _CROSSING_CHANCE * agent["crossing_factor"]
    crosses = agent["origin"] < 0 and point["across"] >= 0 and draw(status) < chance
    if crosses:
        crosses = not _threatens(player, walker)
        for car in cars:
            crosses = crosses and not _threatens(car, walker)
    agent["origin"] = agent["target"] if crosses else -1
    agent["target"] = point["across"] if crosses else point["next"] if agent["forwards"] else point["previous"]


@helper
def move_walkers(
    pavements: np.ndarray, others: np.ndarray, agents: np.ndarray, player: np.void, status: np.void
) -> None:
    cars = others[: status["cars"]]
    for index in range(len(cars), status["actors"]):
        walker, agent = others[index], agents[index]
        target_x, target_y = target_of(pavements, agent)
        to_x, to_y = target_x - walker["x"], target_y - walker["y"]
        distance_m = math.sqrt(to_x**2 + to_y**2)
        if distance_m < 0.3:
            _choose_target(pavements, walker, agent, cars, player, status)
            target_x, target_y = target_of(pavements, agent)
            to_x, to_y = target_x - walker["x"], target_y - walker["y"]
            distance_m = max(math.sqrt(to_x**2 + to_y**2), 0.3)
        share = agent["pace"] * status["step_s"] / distance_m
        x, y = walker["x"] + to_x * share, walker["y"] + to_y * share
        walker["yaw"] = math.atan2(to_y, to_x)
        blocked = _in_the_way(player, walker, x, y)
        if agent["origin"] >= 0:
            for car in cars:
                blocked = blocked or _in_the_way(car, walker, x, y)
        walker["speed"] = 0.0 if blocked else agent["pace"]
        agent["waited_s"] = agent["waited_s"] + status["step_s"] if blocked else 0.0
        if not blocked:
            walker["x"], walker["y"] = x, y
        elif agent["waited_s"] > _PATIENCE_S:  # Turning back ends a stand-off with a car that waits for the walker.
            agent["waited_s"] = 0.0
            if agent["origin"] >= 0:
                agent["target"], agent["origin"] = agent["origin"], agent["target"]
            else:
                agent["forwards"] = not agent["forwards"]
                point = pavements[agent["target"]]
                agent["target"] = point["next"] if agent["forwards"] else point["previous"]
