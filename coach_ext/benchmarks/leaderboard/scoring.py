"""The Leaderboard's rules in each version, and the record in which a route's result is kept."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

OUTSIDE, SLOW = "outside_route_lanes", "min_speed_infractions"
DEVIATED, TIMED_OUT, BLOCKED = "route_dev", "route_timeout", "vehicle_blocked"
#: The kinds of infraction in the order of the official table, each with its label there. 1.0 has the first nine.
LABELS = {
    "collisions_pedestrian": "Collisions with pedestrians",
    "collisions_vehicle": "Collisions with vehicles",
    "collisions_layout": "Collisions with layout",
    "red_light": "Red lights infractions",
    "stop_infraction": "Stop sign infractions",
    OUTSIDE: "Off-road infractions",
    DEVIATED: "Route deviations",
    TIMED_OUT: "Route timeouts",
    BLOCKED: "Agent blocked",
    "yield_emergency_vehicle_infractions": "Yield emergency vehicles infractions",
    "scenario_timeouts": "Scenario timeouts",
    SLOW: "Min speed infractions",
}
#: By the infraction that ends a route: our word for the outcome, and the official status.
ENDINGS = {
    DEVIATED: ("deviated", "Failed - Agent deviated from the route"),
    TIMED_OUT: ("timed_out", "Failed - Agent timed out"),
    BLOCKED: ("stalled", "Failed - Agent got blocked"),
}
#: For each kind that is penalised: its factor in 1.0 and 2.0, and its weight in 2.1.
_PENALTIES = {
    "collisions_pedestrian": (0.5, 1.0),
    "collisions_vehicle": (0.6, 0.7),
    "collisions_layout": (0.65, 0.6),
    "red_light": (0.7, 0.4),
    "stop_infraction": (0.8, 0.25),
    "yield_emergency_vehicle_infractions": (0.7, 0.4),
    "scenario_timeouts": (0.7, 0.4),
    SLOW: (0.7, 0.4),
}
#: For each kind, a message for each time that it happened.
Infractions = Mapping[str, Sequence[str]]


class Rules(NamedTuple):
    kinds: tuple[str, ...]
    #: Penalties add up as weights, or else they multiply as factors.
    adds_weights: bool
    #: How far the car's centre may be beyond a lane's edge.
    lane_margin_m: float
    #: A collision this near to the last one is the same, and one at a lower speed is not the car's fault.
    same_place_m: float
    least_speed_mps: float
    #: The time limit is this at the start, and grows by the time that each metre gained takes at `share_of_limit`.
    #: With a share of 0 it is fixed, at 0.8 s for each metre.
    first_limit_s: float
    share_of_limit: float


RULES = {
    "1.0": Rules(tuple(LABELS)[:9], False, 1.3, 3.0, 0.0, 5.0, 0.0),
    "2.0": Rules(tuple(LABELS), False, 0.5, 5.0, 0.1, 300.0, 0.1),
    "2.1": Rules(tuple(LABELS), True, 0.5, 5.0, 0.1, 300.0, 0.1),
}


def _share(message: str) -> float:
    found = re.search(r"([0-9.e+-]+)%", message)
    return float(found[1]) / 100 if found else 0.0


def penalty(infractions: Infractions, version: str) -> float:
    """What route completion is multiplied by. Slowness counts by how far the car fell short of the traffic's speed."""
    events = [
        (*_PENALTIES[kind], 1 - _share(message) if kind == SLOW else 1.0)
        for kind in _PENALTIES.keys() & RULES[version].kinds
        for message in infractions.get(kind, ())
    ]
    inside = math.prod(1 - _share(message) for message in infractions.get(OUTSIDE, ()))
    if RULES[version].adds_weights:
        return inside / (1 + math.fsum(weight * part for _, weight, part in events))
    return inside * math.prod(sorted(1 - (1 - factor) * part for factor, _, part in events))


def route_record(infractions: Infractions, completion: float, version: str, meta: dict[str, Any]) -> dict[str, Any]:
    """As the official results file has it, but for its index and its id. `completion` is in percent."""
    factor, count = penalty(infractions, version), sum(map(len, infractions.values()))
    reached = "Completed" if count or version == "1.0" else "Perfect"
    return {
        "status": next((status for kind, (_, status) in ENDINGS.items() if infractions[kind]), reached),
        **({} if version == "1.0" else {"num_infractions": count}),
        "infractions": infractions,
        "scores": {
            "score_route": round(completion, 6),
            "score_penalty": round(factor, 6),
            "score_composed": round(completion * factor, 6),
        },
        "meta": meta,
    }
