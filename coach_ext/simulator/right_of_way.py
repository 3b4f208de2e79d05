"""When a car of the traffic may enter a junction.

A car passes its stopping place only on green and with room on the street beyond, and enters a junction only while no
car holds a way that crosses its own. So cars never meet in a junction, and a full street cannot lock one.
"""

import math

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.driving.roads.lanes import STOP_SIGN
from coach_ext.driving.roads.town import Roads
from coach_ext.driving.traffic_rules import conflict_m, must_stop, speed_to_stop_in
from coach_ext.driving.world import HALF_LENGTH_M
from coach_ext.simulator.facts import QUEUE_SPACING_M
from coach_ext.simulator.lane_keeping import APPROACHING, HOLDS_JUNCTION, ROOM_RESERVED, choose_exit
from coach_ext.simulator.state import OneWorld


@helper
def _way_of(roads: Roads, intent: np.void) -> int:
    """Return the way through a junction that a car is on, or else the lane that it takes next."""
    return intent["lane"] if roads.lanes[intent["lane"]]["junction"] >= 0 else intent["next_lane"]


@helper
def _has_room(roads: Roads, way: int, intents: np.ndarray) -> bool:
    """Say whether one more car can queue on the street behind a way, besides those that are on it or bound for it."""
    street = roads.exits[way, 0]
    if street < 0:
        return True
    count = 0
    for intent in intents:
        is_bound_for_it = intent["permission"] != APPROACHING and roads.exits[_way_of(roads, intent), 0] == street
        if intent["lane"] == street or is_bound_for_it:
            count += 1
    return count * QUEUE_SPACING_M <= max(roads.lanes[street]["stop"] - 2, 0.0)


@helper
def _way_is_free(roads: Roads, world: OneWorld, intent: np.void) -> bool:
    """Say whether no other car is on, or has priority for, a way that crosses the one which this car takes next."""
    way = intent["next_lane"]
    for index in range(len(world.cars)):
        theirs = world.car_intents[index]
        clear_m = roads.conflicts[_way_of(roads, theirs), way, 1]
        if theirs["permission"] == APPROACHING or clear_m < 0:
            continue
        their_lane = roads.lanes[theirs["lane"]]
        has_passed = their_lane["junction"] >= 0 and theirs["along"] > clear_m + HALF_LENGTH_M
        if theirs["permission"] == HOLDS_JUNCTION and not has_passed:
            return False
        has_priority = their_lane["sign"] < roads.lanes[intent["lane"]]["sign"]
        if theirs["permission"] == ROOM_RESERVED and has_priority and world.cars[index]["speed"] > 1:
            return False
    for driven in world.driven:
        if not intent["is_away"] and conflict_m(roads, world.lights, way, 0.0, driven) < math.inf:
            return False
    return True


@helper
def speed_at_junction(roads: Roads, world: OneWorld, index: int) -> float:
    """Take the permissions that one of `world.cars` now needs, and return the speed that those it lacks allow."""
    speed = world.cars[index]["speed"]
    intent = world.car_intents[index]
    lane = roads.lanes[intent["lane"]]
    leads_to_junction = intent["next_lane"] >= 0 and roads.lanes[intent["next_lane"]]["junction"] >= 0
    if lane["junction"] >= 0 or not leads_to_junction:
        return math.inf
    to_stop_m = lane["stop"] - intent["along"]
    to_entry_m = lane["length"] - HALF_LENGTH_M - 0.5 - intent["along"]
    if lane["light"] >= 0 and to_stop_m > -1 and must_stop(world.lights[lane["light"]], to_stop_m, speed):
        intent["permission"] = APPROACHING
        return speed_to_stop_in(to_stop_m)

    if intent["permission"] == HOLDS_JUNCTION and intent["waited_s"] > 1:
        intent["permission"] = ROOM_RESERVED  # The car in front of it may be waiting for one that waits for this one.
    deciding_m = speed**2 / 5 + 2
    has_obeyed_sign = lane["sign"] != STOP_SIGN or intent["waited_s"] > 0.5
    if intent["permission"] == APPROACHING and to_stop_m < deciding_m and has_obeyed_sign:
        # The bubble's cars wait for the ego vehicle wherever they are, and move on as it follows.
        if world.status["bubble"]["exists"] or _has_room(roads, intent["next_lane"], world.car_intents):
            intent["permission"] = ROOM_RESERVED
        else:
            choose_exit(roads, intent, world.status)
    if intent["permission"] == ROOM_RESERVED and to_entry_m < deciding_m and _way_is_free(roads, world, intent):
        intent["permission"] = HOLDS_JUNCTION

    if intent["permission"] == HOLDS_JUNCTION:
        return math.inf
    return speed_to_stop_in(to_stop_m if intent["permission"] == APPROACHING else to_entry_m)
