"""The Leaderboard's scores. Versions 1.0 and 2.0 multiply a factor for each infraction, and 2.1 adds up weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from coach_ext.benchmarks.events import OBJECT_COLLISION, PEDESTRIAN_COLLISION, RED_LIGHT, VEHICLE_COLLISION, Event
from coach_ext.benchmarks.leaderboard.criteria import (
    NOT_YIELDING,
    OUTSIDE_LANES,
    SCENARIO_TIME_OUT,
    STOP_SIGN_RUN,
    TOO_SLOW,
)
from coach_ext.benchmarks.record import ARRIVED, EpisodeRecord, Score

_FACTORS = {
    PEDESTRIAN_COLLISION: 0.5,
    VEHICLE_COLLISION: 0.6,
    OBJECT_COLLISION: 0.65,
    RED_LIGHT: 0.7,
    STOP_SIGN_RUN: 0.8,
    SCENARIO_TIME_OUT: 0.7,
    NOT_YIELDING: 0.7,
    TOO_SLOW: 0.7,
}
_WEIGHTS = {
    PEDESTRIAN_COLLISION: 1.0,
    VEHICLE_COLLISION: 0.7,
    OBJECT_COLLISION: 0.6,
    RED_LIGHT: 0.4,
    STOP_SIGN_RUN: 0.25,
    SCENARIO_TIME_OUT: 0.4,
    NOT_YIELDING: 0.4,
    TOO_SLOW: 0.4,
}
#: The official file has this many decimal places.
_PLACES = 6


def _severity(event: Event) -> float:
    """Return how much of its penalty an event gets. Slowness counts by how far the car fell short of the traffic."""
    return 1 - (event.share or 0.0) if event.kind == TOO_SLOW else 1.0


def _share_in_lanes(events: Sequence[Event]) -> float:
    return math.prod(1 - (event.share or 0.0) for event in events if event.kind == OUTSIDE_LANES)


def product_of_factors(events: Sequence[Event]) -> float:
    factors = (1 - (1 - _FACTORS.get(event.kind, 1.0)) * _severity(event) for event in events)
    return _share_in_lanes(events) * math.prod(factors)


def inverse_of_weights(events: Sequence[Event]) -> float:
    weight = math.fsum(_WEIGHTS.get(event.kind, 0.0) * _severity(event) for event in events)
    return _share_in_lanes(events) / (1 + weight)


def product_without_slowness(events: Sequence[Event]) -> float:
    return product_of_factors([event for event in events if event.kind != TOO_SLOW])


def has_arrived(record: EpisodeRecord) -> bool:
    return record.outcome == ARRIVED


def is_clean(record: EpisodeRecord) -> bool:
    """Say whether a route was completed with no infraction but slowness, which is Bench2Drive's success."""
    return has_arrived(record) and all(event.kind == TOO_SLOW or event.kind.role == "note" for event in record.events)


def kilometres_completed(route_m: float, completion_percent: float) -> float:
    """Return the distance by which the Leaderboard rates infractions, which is measured along the route."""
    return route_m * completion_percent / 100_000


@dataclass(frozen=True)
class Scorer:
    #: It gives what route completion is multiplied by.
    penalty: Callable[[Sequence[Event]], float]
    is_success: Callable[[EpisodeRecord], bool] = has_arrived

    def __call__(self, record: EpisodeRecord) -> Score:
        percent = 100 * (record.completion or 0.0)
        penalty = self.penalty(record.events)
        driving_score = round(percent * penalty, _PLACES)
        return Score(
            success=self.is_success(record),
            route_completion=round(percent, _PLACES),
            penalty=round(penalty, _PLACES),
            driving_score=driving_score,
            reward=driving_score / 100,
            kilometres=kilometres_completed(record.route_m or 0.0, percent),
        )
