"""The player's car: its motion, what it hits, and how much of it is off its lane."""

import math

import numpy as np

from coach_ext.driving.car import MASS_KG, CarModel, move
from coach_ext.driving.compiled import helper
from coach_ext.driving.geometry import overlap, sample
from coach_ext.driving.roads.ground import CELL_M, EDGE, Ground
from coach_ext.simulator.state import KIOSK

#: More than one step of full throttle gives, so that pushing against an obstacle is not a series of crashes.
_PUSHING_SPEED_MPS = 0.6
_CONTACT_HALVINGS = 7
_FOOTPRINT_ROWS, _FOOTPRINT_COLUMNS = 5, 4


@helper
def record_impact(player: np.void, status: np.void, closing_speed: float) -> float:
    """Stop the player, and return what the impact adds to a collision total."""
    pushing = status["touching"] and closing_speed < _PUSHING_SPEED_MPS
    player["speed"], status["touching"] = 0.0, True
    return 0.0 if pushing else MASS_KG * closing_speed


@helper
def _swap_pose(player: np.void, pose: tuple[float, float, float]) -> tuple[float, float, float]:
    old = (player["x"], player["y"], player["yaw"])
    player["x"], player["y"], player["yaw"] = pose
    return old


@helper
def _first_hit(player: np.void, before: tuple[float, float, float], boxes: np.ndarray) -> int:
    """The index of a box that the move from `before` drove deeper into, or -1."""
    for index in range(len(boxes)):
        box = boxes[index]
        reach_m = box["half_length"] + box["half_width"] + 3
        if abs(box["x"] - player["x"]) < reach_m and abs(box["y"] - player["y"]) < reach_m:
            depth = overlap(player, box)
            if depth > 0:
                now = _swap_pose(player, before)
                deeper = depth > overlap(player, box)
                _swap_pose(player, now)
                if deeper:
                    return index
    return -1


@helper
def _stop_at_contact(player: np.void, before: tuple[float, float, float], boxes: np.ndarray) -> None:
    """Undo the part of the move from `before` that hits. A gap left open would give a run-up for a second crash."""
    free, blocked = before, (player["x"], player["y"], player["yaw"])
    for _ in range(_CONTACT_HALVINGS):
        middle = ((free[0] + blocked[0]) / 2, (free[1] + blocked[1]) / 2, (free[2] + blocked[2]) / 2)
        _swap_pose(player, middle)
        free, blocked = (free, middle) if _first_hit(player, before, boxes) >= 0 else (middle, blocked)
    _swap_pose(player, free)


@helper
def measure_footprint(ground: Ground, player: np.void) -> None:
    cos, sin = math.cos(player["yaw"]), math.sin(player["yaw"])
    offroad = other_lane = 0
    for row in range(_FOOTPRINT_ROWS):
        for column in range(_FOOTPRINT_COLUMNS):
            ahead = ((2 * row + 1) / _FOOTPRINT_ROWS - 1) * player["half_length"]
            right = ((2 * column + 1) / _FOOTPRINT_COLUMNS - 1) * player["half_width"]
            x, y = player["x"] + ahead * cos - right * sin, player["y"] + ahead * sin + right * cos
            if sample(ground.surface[:, :, EDGE], ground.corner, CELL_M, x, y) > 0:
                offroad += 1
            else:
                flow = ground.flow[
                    int((y - ground.corner[1]) / CELL_M + 0.5), int((x - ground.corner[0]) / CELL_M + 0.5)
                ]
                other_lane += math.cos(flow - player["yaw"]) < 0
    player["offroad"] = offroad / (_FOOTPRINT_ROWS * _FOOTPRINT_COLUMNS)
    player["other_lane"] = other_lane / (_FOOTPRINT_ROWS * _FOOTPRINT_COLUMNS)


@helper
def drive_player(
    model: CarModel,
    ground: Ground,
    props: np.ndarray,
    others: np.ndarray,
    agents: np.ndarray,
    player: np.void,
    status: np.void,
) -> None:
    x, y, yaw, speed = move(
        model,
        player["x"],
        player["y"],
        player["yaw"],
        player["speed"],
        status["steer"],
        status["throttle"],
        status["brake"],
        status["step_s"],
    )
    before = _swap_pose(player, (x, y, yaw))
    player["speed"] = speed
    hit = _first_hit(player, before, others)
    if hit >= 0:
        other = others[hit]
        turn = other["yaw"] - yaw
        closing_speed = math.hypot(speed - other["speed"] * math.cos(turn), other["speed"] * math.sin(turn))
        other["speed"] = 0.0
        if other["is_walker"]:
            player["collision_pedestrians"] += record_impact(player, status, closing_speed)
        elif agents[hit]["model"] == KIOSK:
            player["collision_other"] += record_impact(player, status, closing_speed)
        else:
            player["collision_vehicles"] += record_impact(player, status, closing_speed)
        _stop_at_contact(player, before, others)
    elif _first_hit(player, before, props) >= 0:
        player["collision_other"] += record_impact(player, status, speed)
        _stop_at_contact(player, before, props)
    elif speed > _PUSHING_SPEED_MPS:
        status["touching"] = False
    measure_footprint(ground, player)


@helper
def move_unless_hit(other: np.void, pose: tuple[float, float, float], player: np.void, status: np.void) -> bool:
    """Put a car or a walker at a pose. One that would run into the player stops, and a car's impact counts."""
    depth, before = overlap(other, player), _swap_pose(other, pose)
    if overlap(other, player) <= max(depth, 0.0):
        return True
    if not other["is_walker"]:
        player["collision_vehicles"] += record_impact(player, status, other["speed"])
    _swap_pose(other, before)
    other["speed"] = 0.0
    return False
