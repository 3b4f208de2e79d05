"""Moves the actors of scenarios along the lines that their scripts have given them."""

import math

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.driving.roads.lanes import POINT_SPACING_M
from coach_ext.simulator.heeding import HARDEST_BRAKING, speed_behind_others, way_spacing_m
from coach_ext.simulator.motion import move_unless_hit, shoved
from coach_ext.simulator.state import WALKERS, WAY_POINTS, OneWorld


@helper
def _pose_on(lines: np.ndarray, intent: np.void, along_m: float) -> tuple[float, float, float]:
    position = min(along_m / POINT_SPACING_M, intent["line_count"] - 1.000001)
    index = intent["line_first"] + int(position)
    share = position % 1
    return (
        lines[index, 0] + (lines[index + 1, 0] - lines[index, 0]) * share,
        lines[index, 1] + (lines[index + 1, 1] - lines[index, 1]) * share,
        lines[index, 2] + (lines[index + 1, 2] - lines[index, 2]) * share,
    )


@helper
def _wanted_speed(world: OneWorld, row: int) -> float:
    intent = world.intents[row]
    if math.isnan(intent["gap_m"]):
        return intent["pace"]
    spacing_m = way_spacing_m(world.actors[row], intent["gap_m"])
    for index in range(WAY_POINTS):
        pose = _pose_on(world.lines, intent, intent["along"] + (index + 1) * spacing_m)
        world.way[index, 0], world.way[index, 1], world.way[index, 2] = pose
    return min(intent["pace"], speed_behind_others(world, row, spacing_m, intent["gap_m"]))


@helper
def _follow_line(world: OneWorld, row: int) -> None:
    actor = world.actors[row]
    intent = world.intents[row]
    step_s = world.status["step_s"]
    length_m = POINT_SPACING_M * (intent["line_count"] - 1)
    if intent["along"] >= length_m:
        actor["speed"] = 0.0
        return
    change = _wanted_speed(world, row) - actor["speed"]
    if intent["acceleration"] < math.inf:
        change = min(max(change, -HARDEST_BRAKING * step_s), intent["acceleration"] * step_s)
    actor["speed"] += change
    distance_m = actor["speed"] * step_s
    along_m = min(intent["along"] + distance_m, length_m)
    if distance_m > 0 and move_unless_hit(
        world, row, shoved(intent, _pose_on(world.lines, intent, along_m), distance_m)
    ):
        intent["along"] = along_m


@helper
def move_scripted(world: OneWorld) -> None:
    """Move all scripted actors for a step."""
    for row in range(world.status["ends"][WALKERS], len(world.actors)):
        intent = world.intents[row]
        if intent["is_put"]:
            intent["is_put"] = False
            x, y, yaw, speed = intent["put"][0], intent["put"][1], intent["put"][2], intent["put"][3]
            world.actors[row]["speed"] = speed
            move_unless_hit(world, row, (x, y, yaw))
        elif intent["line_count"]:
            _follow_line(world, row)
