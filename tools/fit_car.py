"""Fit the simulator's car to a measurements.csv of the official runner, and report the error of the shipped constants.

The logged controls are replayed for 2 s from every frame at which the car moves, unless it collides meanwhile.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from coach_ext.benchmarks.corl2017.logs import read_traces
from coach_ext.benchmarks.record import controls_of
from coach_ext.driving.car import CarModel, move
from coach_ext.driving.world import COLLISION_FIELDS, STEP_SECONDS

_STEPS = 20
#: A log has no heading, and that of a slower car cannot be told from its positions.
_SLOWEST_MPS = 0.5


def replay_misses(model: CarModel, traces: Sequence[np.ndarray]) -> np.ndarray:
    """(windows, 2): how far from the logged position each replay ends, in metres."""
    misses = []
    for trace in traces:
        positions, controls = np.column_stack([trace["pos_x"], trace["pos_y"]]), controls_of(trace).tolist()
        impacts = sum(trace[name] for name in COLLISION_FIELDS)
        for start in range(1, len(trace) - _STEPS):
            velocity = (positions[start + 1] - positions[start - 1]) / (2 * STEP_SECONDS)
            if np.hypot(*velocity) > _SLOWEST_MPS and impacts[start + _STEPS] == impacts[start]:  # type: ignore[index]
                slip = model.centre_to_pivot_m * model.full_lock_curvature_per_m * controls[start - 1][0]
                state = (*positions[start], np.arctan2(velocity[1], velocity[0]) - slip, np.hypot(*velocity))
                for control in controls[start - 1 : start - 1 + _STEPS]:
                    state = move(model, *state, *control)
                misses.append(state[:2] - positions[start + _STEPS])
    return np.array(misses).reshape(-1, 2)


def fit(traces: Sequence[np.ndarray]) -> CarModel:
    guess = [5, 1, 0.3, 0.1, 0.3, 5, 0.3, 1]
    solution = least_squares(
        lambda values: replay_misses(CarModel(*values), traces).ravel(),
        guess,
        bounds=(0, 30),
        loss="soft_l1",
        f_scale=0.3,
    )
    return CarModel(*solution.x.round(3).tolist())


def logged_traces(path: Path) -> list[np.ndarray]:
    return [trace for traces in read_traces(path).values() for trace in traces]


def _summary(misses: np.ndarray) -> str:
    errors = np.hypot(*misses.T)
    return f"median {np.median(errors):.2f} m, 90th percentile {np.percentile(errors, 90):.2f} m, {len(errors)} windows"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", type=Path)
    episodes = logged_traces(parser.parse_args().measurements)
    print("Shipped constants:", _summary(replay_misses(CarModel(), episodes)))
    print("Best fit:", fit(episodes))
    held_out = [
        replay_misses(fit(episodes[:index] + episodes[index + 1 :]), [one]) for index, one in enumerate(episodes)
    ]
    print("Each episode replayed by a fit to the others:", _summary(np.concatenate(held_out)))
