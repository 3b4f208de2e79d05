"""The scores of CoRL2017 and NoCrash. Their papers give only the success, and the other figures are ours."""

import math

import numpy as np

from coach_ext.benchmarks.corl2017.infractions import OFF_ROAD, OTHER_LANE
from coach_ext.benchmarks.events import OBJECT_COLLISION, PEDESTRIAN_COLLISION, RED_LIGHT, VEHICLE_COLLISION
from coach_ext.benchmarks.record import ARRIVED, EpisodeRecord, Score, step_lengths_m

#: What each infraction multiplies the driving score by. These are the CARLA Leaderboard 1.0's.
_PENALTIES = {PEDESTRIAN_COLLISION: 0.5, VEHICLE_COLLISION: 0.6, OBJECT_COLLISION: 0.65, RED_LIGHT: 0.7}
#: What each infraction multiplies the training reward by. They have no say in any other figure.
_REWARD_FACTORS = _PENALTIES | {RED_LIGHT: 0.9, OFF_ROAD: 0.8, OTHER_LANE: 0.9}


def share_in_lane(trace: np.ndarray) -> float:
    """Return the share of the distance driven in which no more than half of the car was outside its lane."""
    metres = step_lengths_m(trace)
    is_outside = (trace["intersection_offroad"] + trace["intersection_otherlane"])[1:] > 0.5
    return float(1 - metres[is_outside].sum() / metres.sum()) if metres.any() else 1.0


def score(record: EpisodeRecord) -> Score:
    """Return the figures that a record allows. Another runner's log has no completion, and may have no trace."""
    has_arrived = record.outcome == ARRIVED
    if record.trace is None:
        return Score(has_arrived)
    kilometres = float(step_lengths_m(record.trace).sum() / 1000)
    if record.completion is None:
        return Score(has_arrived, kilometres=kilometres)
    penalty = share_in_lane(record.trace) * math.prod(_PENALTIES.get(event.kind, 1.0) for event in record.events)
    reward = record.completion * math.prod(_REWARD_FACTORS.get(event.kind, 1.0) for event in record.events)
    percent = 100 * record.completion
    return Score(has_arrived, percent, penalty, percent * penalty, reward, kilometres)
