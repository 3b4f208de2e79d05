"""Fit the Mustang to a measurements.csv of the official runner, and report the error of the shipped constants.

The logged controls are replayed for 2 s from every frame at which the car moves, unless it collides meanwhile.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from coach_ext.benchmarks.corl2017.logs import read_traces
from coach_ext.benchmarks.record import controls_of
from coach_ext.core.cars import CarModel, mustang_model
from coach_ext.driving.car import DRIVETRAIN_FIELDS, move
from coach_ext.driving.world import COLLISION_FIELDS, STEP_SECONDS

_WINDOW_STEPS = 20
#: A log has no heading, and that of a slower car cannot be told from its positions.
_SLOWEST_MPS = 0.5
#: The arguments of `mustang_model`.
_FIRST_GUESS = (5, 1, 0.3, 0.1, 0.3, 5, 0.3, 1)
#: Every constant of a fit lies between these.
_BOUNDS = (0, 30)
#: Larger misses weigh less than their squares, so that a few odd windows do not decide the fit.
_OUTLIER_M = 0.3


def logged_traces(path: Path) -> list[np.ndarray]:
    """Return an array of TRACE for each episode in a measurements.csv."""
    return [trace for traces in read_traces(path).values() for trace in traces]


def replay_misses(model: CarModel, traces: Sequence[np.ndarray]) -> np.ndarray:
    """Return (windows, 2): by how many metres in x and y the replay of each window misses the logged position."""
    misses = [miss for trace in traces for miss in _misses_in(model, trace)]
    return np.array(misses).reshape(-1, 2)


def _misses_in(model: CarModel, trace: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the miss in x and y for each window of one episode that can be replayed."""
    positions = np.column_stack([trace["pos_x"], trace["pos_y"]])
    controls = controls_of(trace)[:, :3].tolist()
    total_impulses = np.sum([trace[name] for name in COLLISION_FIELDS], axis=0)
    for start in range(1, len(trace) - _WINDOW_STEPS):
        end = start + _WINDOW_STEPS
        velocity = (positions[start + 1] - positions[start - 1]) / (2 * STEP_SECONDS)
        is_moving = np.hypot(*velocity) > _SLOWEST_MPS
        has_collision = total_impulses[end] != total_impulses[start]
        if is_moving and not has_collision:
            acting_controls = controls[start - 1 : end - 1]  # CARLA's controls act a step late.
            yield _replay(model, positions[start], velocity, acting_controls) - positions[end]


def _replay(
    model: CarModel, position: np.ndarray, velocity: np.ndarray, controls: Sequence[Sequence[float]]
) -> np.ndarray:
    """Return the x and y that a car reaches under a steer, a throttle and a brake for each step."""
    x, y = position
    speed = np.hypot(*velocity)
    # In a turn, the car's centre does not move quite the way that the car points.
    first_steer, _, _ = controls[0]
    slip = model.centre_to_pivot_m * model.full_lock_curvature_per_m * first_steer
    yaw = np.arctan2(velocity[1], velocity[0]) - slip
    drivetrain = np.zeros(1, DRIVETRAIN_FIELDS)[0]
    for steer, throttle, brake in controls:
        drivetrain["steer"] = steer
        drivetrain["throttle"] = throttle
        drivetrain["brake"] = brake
        x, y, yaw, speed = move(model, drivetrain, x, y, yaw, speed, STEP_SECONDS)
    return np.array([x, y])


def fit(traces: Sequence[np.ndarray]) -> list[float]:
    """Return the arguments of `mustang_model` for the car whose replays of these episodes miss the least."""

    def misses_m(constants: np.ndarray) -> np.ndarray:
        return replay_misses(mustang_model(*constants), traces).ravel()

    solution = least_squares(misses_m, _FIRST_GUESS, bounds=_BOUNDS, loss="soft_l1", f_scale=_OUTLIER_M)
    return list(solution.x.round(3).tolist())


def _held_out_misses(traces: list[np.ndarray]) -> np.ndarray:
    """Return the misses of all episodes, when each is replayed by a car that was fitted to the others."""
    misses = []
    for index, held_out in enumerate(traces):
        others = traces[:index] + traces[index + 1 :]
        misses.append(replay_misses(mustang_model(*fit(others)), [held_out]))
    return np.concatenate(misses)


def _summary(misses: np.ndarray) -> str:
    errors_m = np.hypot(*misses.T)
    median_m = np.median(errors_m)
    high_m = np.percentile(errors_m, 90)
    return f"median {median_m:.2f} m, 90th percentile {high_m:.2f} m, {len(errors_m)} windows"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", type=Path)
    traces = logged_traces(parser.parse_args().measurements)
    print("Shipped constants:", _summary(replay_misses(mustang_model(), traces)))
    print("Best fit:", fit(traces))
    print("Each episode replayed by a fit to the others:", _summary(_held_out_misses(traces)))


if __name__ == "__main__":
    main()
