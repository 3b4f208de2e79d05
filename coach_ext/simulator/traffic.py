"""The other cars. They ride their lanes' centre lines, and now and then change to the next.

A car passes its stopping place only on green and with room on the street beyond, and enters a junction only while no
car holds a way that crosses its own. So cars never meet in a junction, and a full street cannot lock one.
"""

import math

import numpy as np

from coach_ext.driving import traffic_rules
from coach_ext.driving.compiled import helper
from coach_ext.driving.geometry import to_local
from coach_ext.driving.roads.lanes import STOP_SIGN, USUAL_SPEED_LIMIT_MPS
from coach_ext.driving.roads.town import Roads
from coach_ext.driving.world import HALF_LENGTH_M
from coach_ext.simulator.facts import QUEUE_SPACING_M
from coach_ext.simulator.player import move_unless_hit
from coach_ext.simulator.state import AWAY_M, draw

_APPROACHING, _ROOM_RESERVED, _HOLDS_JUNCTION = range(3)
_ACCELERATION, _EMERGENCY_BRAKING = 3.0, 8.0
#: A car that has stood this long, out of the player's reach, starts again elsewhere.
_PATIENCE_S, _OUT_OF_REACH_M = 90.0, 30.0
#: Cars look only so far ahead, so on a highway they drive at most this many times as fast as in a street.
_MOST_HURRY = 1.35
#: How often a car tries to change lanes, and one whose lane ends; the free road that it needs; and the slope of it.
_CHANGES_PER_S, _MERGES_PER_S, _CHANGE_GAP_M, _CHANGE_SLOPE = 0.04, 1.0, 14.0, 0.16


@helper
def _pose_on(roads: Roads, lane_index: int, along_m: float) -> tuple[float, float, float]:
    lane = roads.lanes[lane_index]
    position = lane["first"] + min(along_m / lane["length"], 0.999999) * (lane["last"] - lane["first"])
    index, points = int(position), roads.points
    share = position - index
    return (
        points[index, 0] + (points[index + 1, 0] - points[index, 0]) * share,
        points[index, 1] + (points[index + 1, 1] - points[index, 1]) * share,
        points[index, 2] + (points[index + 1, 2] - points[index, 2]) * share,
    )


@helper
def _pose_ahead(roads: Roads, agent: np.void, distance_m: float) -> tuple[float, float, float]:
    lane, following, along_m = agent["lane"], agent["next_lane"], agent["along"] + distance_m
    while along_m > roads.lanes[lane]["length"] and following >= 0:
        along_m -= roads.lanes[lane]["length"]
        lane, following = following, roads.exits[following, 0]
    return _pose_on(roads, lane, along_m)


@helper
def _choose_exit(roads: Roads, agent: np.void, status: np.void) -> None:
    agent["next_lane"] = roads.exits[agent["lane"], int(draw(status) * roads.lanes[agent["lane"]]["exit_count"])]


@helper
def place_car(roads: Roads, car: np.void, agent: np.void, status: np.void, lane: int, along_m: float) -> None:
    agent["lane"], agent["along"], agent["stage"], agent["waited_s"] = lane, along_m, _APPROACHING, 0.0
    car["x"], car["y"], car["yaw"] = _pose_on(roads, lane, along_m)
    car["speed"], agent["aside"], agent["is_away"] = 0.0, 0.0, False
    _choose_exit(roads, agent, status)


@helper
def _speed_behind_cars(roads: Roads, index: int, cars: np.ndarray, agents: np.ndarray) -> float:
    car, agent, speed = cars[index], agents[index], math.inf
    lane, following = roads.lanes[agent["lane"]], agent["next_lane"]
    for other_index in range(len(cars)):
        other, theirs = cars[other_index], agents[other_index]
        if other_index == index or (other["x"] - car["x"]) ** 2 + (other["y"] - car["y"]) ** 2 > 25.0**2:
            continue
        their_lane = roads.lanes[theirs["lane"]]
        # The ways through a junction from one street overlap at first, so they count as one lane.
        came_from = their_lane["approach"] if their_lane["junction"] >= 0 else -2
        if theirs["lane"] == agent["lane"] or (lane["junction"] >= 0 and came_from == lane["approach"]):
            apart_m = theirs["along"] - agent["along"]
            if apart_m <= 0 and following == agent["lane"]:
                apart_m += lane["length"]
        elif theirs["lane"] == following or came_from == agent["lane"]:
            apart_m = lane["length"] - agent["along"] + theirs["along"]
        elif following >= 0 and theirs["lane"] == roads.exits[following, 0]:
            apart_m = lane["length"] - agent["along"] + roads.lanes[following]["length"] + theirs["along"]
        else:
            continue
        if apart_m > 0:
            speed = min(speed, traffic_rules.speed_to_stop_in(apart_m - QUEUE_SPACING_M + 0.12 * other["speed"] ** 2))
    return speed


@helper
def _speed_before(roads: Roads, car: np.void, agent: np.void, other: np.void, is_walker: bool) -> float:
    """The speed at which a car can still stop for the player or for a walker."""
    if (other["x"] - car["x"]) ** 2 + (other["y"] - car["y"]) ** 2 < (traffic_rules.LOOK_AHEAD_M + 4) ** 2:
        for ahead_m in range(2, int(traffic_rules.LOOK_AHEAD_M)):
            x, y, _ = _pose_ahead(roads, agent, ahead_m)
            if traffic_rules.blocks(other, is_walker, x, y):
                return traffic_rules.speed_to_stop_in(ahead_m - HALF_LENGTH_M - 1.5)
    return math.inf


@helper
def _has_room(roads: Roads, way: int, agents: np.ndarray) -> bool:
    street, count = roads.exits[way, 0], 0
    if street < 0:
        return True
    for agent in agents:
        bound_for = agent["lane"] if roads.lanes[agent["lane"]]["junction"] >= 0 else agent["next_lane"]
        count += agent["lane"] == street or (agent["stage"] != _APPROACHING and roads.exits[bound_for, 0] == street)
    return count * QUEUE_SPACING_M <= max(roads.lanes[street]["stop"] - 2, 0.0)


@helper
def _way_is_free(
    roads: Roads, agent: np.void, cars: np.ndarray, agents: np.ndarray, lights: np.ndarray, player: np.void
) -> bool:
    way = agent["next_lane"]
    for index in range(len(agents)):
        theirs = agents[index]
        inside = roads.lanes[theirs["lane"]]["junction"] >= 0
        their_way = theirs["lane"] if inside else theirs["next_lane"]
        clear_m = roads.conflicts[their_way, way, 1]
        if theirs["stage"] == _APPROACHING or clear_m < 0:
            continue
        if theirs["stage"] == _HOLDS_JUNCTION and not (inside and theirs["along"] > clear_m + HALF_LENGTH_M):
            return False
        has_priority = roads.lanes[theirs["lane"]]["sign"] < roads.lanes[agent["lane"]]["sign"]
        if theirs["stage"] == _ROOM_RESERVED and has_priority and cars[index]["speed"] > 1:
            return False
    return agent["is_away"] or traffic_rules.conflict_m(roads, lights, way, 0.0, player) == math.inf


@helper
def _speed_at_junction(
    roads: Roads,
    car: np.void,
    agent: np.void,
    cars: np.ndarray,
    agents: np.ndarray,
    lights: np.ndarray,
    player: np.void,
    status: np.void,
) -> float:
    """Takes the two permissions as the car comes to need them, and returns the speed that those it lacks allow."""
    lane = roads.lanes[agent["lane"]]
    if lane["junction"] >= 0 or agent["next_lane"] < 0 or roads.lanes[agent["next_lane"]]["junction"] < 0:
        return math.inf
    to_stop_m, to_gate_m = lane["stop"] - agent["along"], lane["length"] - HALF_LENGTH_M - 0.5 - agent["along"]
    if (
        lane["light"] >= 0
        and to_stop_m > -1
        and traffic_rules.must_stop(lights[lane["light"]], to_stop_m, car["speed"])
    ):
        agent["stage"] = _APPROACHING
        return traffic_rules.speed_to_stop_in(to_stop_m)
    deciding_m = car["speed"] ** 2 / 5 + 2
    has_stopped = lane["sign"] != STOP_SIGN or agent["waited_s"] > 0.5
    if agent["stage"] == _HOLDS_JUNCTION and agent["waited_s"] > 1:
        agent["stage"] = _ROOM_RESERVED  # The car in front of it may be waiting for one that waits for this one.
    if agent["stage"] == _APPROACHING and to_stop_m < deciding_m and has_stopped:
        if _has_room(roads, agent["next_lane"], agents):
            agent["stage"] = _ROOM_RESERVED
        else:
            _choose_exit(roads, agent, status)
    is_at_gate = agent["stage"] == _ROOM_RESERVED and to_gate_m < deciding_m
    if is_at_gate and _way_is_free(roads, agent, cars, agents, lights, player):
        agent["stage"] = _HOLDS_JUNCTION
    if agent["stage"] == _HOLDS_JUNCTION:
        return math.inf
    return traffic_rules.speed_to_stop_in(to_stop_m if agent["stage"] == _APPROACHING else to_gate_m)


@helper
def start_elsewhere(
    roads: Roads, index: int, cars: np.ndarray, agents: np.ndarray, player: np.void, status: np.void
) -> None:
    """One try at a free place; the caller tries again in the next step."""
    lane = int(draw(status) * len(roads.lanes))
    along_m = draw(status) * roads.lanes[lane]["stop"]
    x, y, _ = _pose_on(roads, lane, along_m)
    free = roads.lanes[lane]["junction"] < 0 and math.hypot(x - player["x"], y - player["y"]) > _OUT_OF_REACH_M
    for other in cars:
        free = free and math.hypot(x - other["x"], y - other["y"]) > 2 * QUEUE_SPACING_M
    if free:
        place_car(roads, cars[index], agents[index], status, lane, along_m)


@helper
def _point_of(roads: Roads, agent: np.void) -> int:
    lane = roads.lanes[agent["lane"]]
    return int(lane["first"] + min(agent["along"] / lane["length"], 1.0) * (lane["last"] - lane["first"]))


@helper
def _hinders_change(other: np.void, car: np.void, side: int) -> bool:
    ahead, right = to_local(other["x"], other["y"], car["x"], car["y"], car["yaw"])
    return abs(ahead) < _CHANGE_GAP_M and (-1.5 if ahead > 0 else 1.5) < side * right < 8.5


@helper
def _try_lane_change(
    roads: Roads, car: np.void, agent: np.void, cars: np.ndarray, player: np.void, status: np.void
) -> None:
    lane = roads.lanes[agent["lane"]]
    chance = status["step_s"] * (_CHANGES_PER_S if lane["exit_count"] else _MERGES_PER_S)
    if agent["aside"] or car["speed"] < 3 or lane["stop"] - agent["along"] < 35 or draw(status) > chance:
        return
    column = int(2 * draw(status))
    target = roads.changes[_point_of(roads, agent), column]
    if target < 0 or _hinders_change(player, car, 2 * column - 1):
        return
    for other in cars:
        if _hinders_change(other, car, 2 * column - 1):
            return
    new, points = roads.lanes[roads.lane_of_point[target]], roads.points
    if new["exit_count"]:
        agent["lane"], agent["stage"] = roads.lane_of_point[target], _APPROACHING
        ahead, agent["aside"] = to_local(car["x"], car["y"], points[target, 0], points[target, 1], points[target, 2])
        agent["along"] = max((target - new["first"]) / (new["last"] - new["first"]) * new["length"] + ahead, 0.0)
        _choose_exit(roads, agent, status)


@helper
def _advance(roads: Roads, car: np.void, agent: np.void, player: np.void, status: np.void) -> None:
    distance_m, aside_m = car["speed"] * status["step_s"], 0.0
    x, y, yaw = _pose_ahead(roads, agent, distance_m)
    if agent["aside"]:
        slope = math.copysign(min(0.03 + 0.12 * abs(agent["aside"]), _CHANGE_SLOPE), agent["aside"])
        aside_m = agent["aside"] - slope * distance_m if abs(agent["aside"]) > abs(slope) * distance_m else 0.0
        x, y, yaw = x - math.sin(yaw) * aside_m, y + math.cos(yaw) * aside_m, yaw - slope
    if agent["is_away"]:
        car["x"], car["y"], car["yaw"] = x, y, yaw
    elif not move_unless_hit(car, (x, y, yaw), player, status):
        return
    agent["aside"] = aside_m
    agent["along"] += distance_m
    while agent["along"] > roads.lanes[agent["lane"]]["length"] and agent["next_lane"] >= 0:
        agent["along"] -= roads.lanes[agent["lane"]]["length"]
        agent["lane"] = agent["next_lane"]
        agent["stage"] = _HOLDS_JUNCTION if roads.lanes[agent["lane"]]["junction"] >= 0 else _APPROACHING
        _choose_exit(roads, agent, status)


@helper
def send_away(roads: Roads, others: np.ndarray, agents: np.ndarray, status: np.void) -> None:
    """Put the cars on the other level of an overpass where nothing sees or meets them, until `drive_cars`."""
    for index in range(status["cars"] if status["level"] else 0):
        agents[index]["is_away"] = roads.overpass_levels[_point_of(roads, agents[index])] == -status["level"]
        others[index]["x"] += AWAY_M * agents[index]["is_away"]


@helper
def drive_cars(
    roads: Roads, others: np.ndarray, all_agents: np.ndarray, lights: np.ndarray, player: np.void, status: np.void
) -> None:
    cars, agents, step_s = others[: status["cars"]], all_agents[: status["cars"]], status["step_s"]
    for index in range(len(cars)):
        cars[index]["x"] -= AWAY_M * agents[index]["is_away"]
    for index in range(len(cars)):
        car, agent, pace = cars[index], agents[index], agents[index]["pace"]
        _try_lane_change(roads, car, agent, cars, player, status)
        pace *= min(roads.lanes[agent["lane"]]["speed_limit"] / USUAL_SPEED_LIMIT_MPS, _MOST_HURRY)
        in_bend = math.cos(_pose_ahead(roads, agent, 8.0)[2] - car["yaw"]) < 0.97
        wanted = min(
            min(traffic_rules.TURN_SPEED_MPS, pace) if in_bend else pace,
            _speed_behind_cars(roads, index, cars, agents),
            _speed_at_junction(roads, car, agent, cars, agents, lights, player, status),
            math.inf if agent["is_away"] else _speed_before(roads, car, agent, player, False),
        )
        for other in range(len(cars), len(others)):
            if all_agents[other]["origin"] >= 0:
                wanted = min(wanted, _speed_before(roads, car, agent, others[other], others[other]["is_walker"]))
        at_dead_end = agent["next_lane"] < 0 and agent["along"] > roads.lanes[agent["lane"]]["length"] - 6
        change = (0.0 if at_dead_end or wanted < 0.5 else wanted) - car["speed"]
        car["speed"] += min(max(change, -_EMERGENCY_BRAKING * step_s), _ACCELERATION * step_s)
        if car["speed"] > 0:
            _advance(roads, car, agent, player, status)
        agent["waited_s"] = 0.0 if car["speed"] > 0 else agent["waited_s"] + step_s
        out_of_reach = math.hypot(car["x"] - player["x"], car["y"] - player["y"]) > _OUT_OF_REACH_M
        if at_dead_end or (agent["waited_s"] > _PATIENCE_S and (out_of_reach or status["clears_jams"])):
            start_elsewhere(roads, index, cars, agents, player, status)
    send_away(roads, others, all_agents, status)
