"""Works out the speed limit at the start of each lane.

A car in CARLA keeps the limit of the last sign that it has passed, whatever the map declares for its road.
"""

import heapq
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import USUAL_SPEED_LIMIT_MPS, LaneRecord


def with_limits_carried_on(records: Sequence[LaneRecord]) -> list[LaneRecord]:
    """Return the lanes with the limits of the signs before them. A map without signs keeps those that it declares."""
    has_signs = any(record.speed_signs for record in records)
    limits_mps = _limits_by_signs(records) if has_signs else _declared_limits(records)
    return [replace(record, speed_limit_mps=limit) for record, limit in zip(records, limits_mps, strict=True)]


def limits_along(record: LaneRecord, along_m: np.ndarray) -> np.ndarray:
    """Return a lane's limit in m/s at each of these distances along it."""
    limits_mps = np.full(len(along_m), record.speed_limit_mps)
    for sign in record.speed_signs or ():
        limits_mps[along_m >= sign.along_m] = sign.limit_kmh / 3.6
    return limits_mps


def _declared_limits(records: Sequence[LaneRecord]) -> list[float]:
    """A way through a junction gets the limit of a lane that leads to it, as it seldom declares its own."""
    limits_mps = [record.speed_limit_mps for record in records]
    for lane, record in enumerate(records):
        for next_lane in record.exits:
            if records[next_lane].junction >= 0:
                limits_mps[next_lane] = limits_mps[lane]
    return limits_mps


def _limits_by_signs(records: Sequence[LaneRecord]) -> list[float]:
    """Where several ways lead to a lane, the sign counts that is nearest along any of them."""
    lengths_m = [polylines.distances(np.array(record.points))[-1] for record in records]
    # Each entry is the distance from a sign to the start of a lane, that lane, and the sign's limit.
    frontier: list[tuple[float, int, float]] = []
    for record, length_m in zip(records, lengths_m, strict=True):
        if record.speed_signs:
            sign = record.speed_signs[-1]
            frontier += [(length_m - sign.along_m, lane, sign.limit_kmh / 3.6) for lane in record.exits]
    heapq.heapify(frontier)
    limits_mps: dict[int, float] = {}
    while frontier:
        distance_m, lane, limit_mps = heapq.heappop(frontier)
        if lane in limits_mps:
            continue
        limits_mps[lane] = limit_mps
        if not records[lane].speed_signs:
            for next_lane in records[lane].exits:
                heapq.heappush(frontier, (distance_m + lengths_m[lane], next_lane, limit_mps))
    return [limits_mps.get(lane, USUAL_SPEED_LIMIT_MPS) for lane in range(len(records))]
