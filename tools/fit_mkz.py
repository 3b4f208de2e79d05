"""Fit the Lincoln MKZ to real logs of CARLA 0.9, and report the error of the shipped constants.

    python tools/fit_mkz.py drives.csv.gz throttle_runs.csv

Both logs are at 20 Hz. Drives need the columns drive, steer, throttle, brake, x, y, yaw_deg and speed. Runs need
throttle and speed: each begins at rest, and has the full brake from its highest speed on. Every third drive is left out
of the fit. A drive's controls are replayed for 2 s from every frame at which the car moves. They are the driver's
commands, and show in the car's motion by the next frame.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.csv
from scipy.optimize import least_squares

from coach_ext.core.cars import CARS, CarModel
from coach_ext.driving.car import DRIVETRAIN_FIELDS, follow_controls, move
from coach_ext.driving.compiled import kernel

STEP_S = 0.05
#: The times at which a run's speed matters most.
CHECKED_S = (2, 4, 8)
_WINDOW_STEPS = 40
_SLOWEST_MPS = 0.5
#: Neighbouring windows say nearly the same, so the fit takes one in so many.
_WINDOW_STRIDE = 6
_LONGEST_RUN_STEPS = 700
_OUTLIER_M = 0.4
#: The weights of a run's relative error of speed, twice a second and at CHECKED_S, and of the table's roughness.
_RUN_WEIGHT = 12
_CHECKED_WEIGHT = 120
_ROUGHNESS_WEIGHT = 2.0
_SHIPPED = CARS["mkz"].model
#: The constants that are fitted with the table, and their first guesses.
_SCALARS = {
    "brake_deceleration": 5.0,
    "full_lock_curvature_per_m": 0.3,
    "half_lock_speed_mps": 20.0,
    "engine_lag_s": 0.2,
    "steering_lag_s": 0.1,
    "engaging_s": 0.43,
}
#: Places are rounded to 0.1 m, so the slip is measured over so many steps.
_SLIP_STEPS = 8


class Drives(NamedTuple):
    """All frames of all drives, one drive after the other."""

    #: Each has DRIVETRAIN_FIELDS, with the controls that act in the step after it.
    drivetrains: np.ndarray
    #: (frames, 4) of x, y, yaw and speed.
    states: np.ndarray
    #: The number of each frame's drive.
    numbers: np.ndarray

    def windows(self, *, held_out: bool) -> np.ndarray:
        """Return the first frames of the windows in the drives that are left out of the fit, or in the others."""
        numbers = self.numbers[:-_WINDOW_STEPS]
        is_whole = numbers == self.numbers[_WINDOW_STEPS:]
        is_moving = self.states[:-_WINDOW_STEPS, 3] > _SLOWEST_MPS
        return np.flatnonzero(is_whole & is_moving & ((numbers % 3 == 2) == held_out))


class Run(NamedTuple):
    drivetrains: np.ndarray
    speeds: np.ndarray


def _columns(path: Path) -> dict[str, np.ndarray]:
    return {name: np.array(values) for name, values in pyarrow.csv.read_csv(path).to_pydict().items()}


def read_drives(path: Path) -> Drives:
    log = _columns(path)
    drivetrains = np.zeros(len(log["x"]), DRIVETRAIN_FIELDS)
    for name in ("steer", "throttle", "brake"):
        drivetrains[name] = log[name]
    states = np.column_stack([log["x"], log["y"], np.radians(log["yaw_deg"]), log["speed"]])
    begins_drive = log["drive"][1:] != log["drive"][:-1]
    return Drives(drivetrains, states, np.concatenate([[0], np.cumsum(begins_drive)]))


def read_runs(path: Path) -> dict[float, Run]:
    log = _columns(path)
    runs = {}
    for throttle in np.unique(log["throttle"]).tolist():
        speeds = log["speed"][log["throttle"] == throttle]
        has_ended = speeds[-1] < _SLOWEST_MPS
        braking_step = speeds.argmax() if has_ended and speeds.max() > 5 else len(speeds)
        drivetrains = np.zeros(len(speeds), DRIVETRAIN_FIELDS)
        drivetrains["throttle"][:braking_step] = throttle
        drivetrains["brake"][braking_step:] = 1
        runs[throttle] = Run(drivetrains[:_LONGEST_RUN_STEPS], speeds[:_LONGEST_RUN_STEPS])
    return runs


@kernel
def _follow_all(model: CarModel, drivetrains: np.ndarray, numbers: np.ndarray) -> None:
    """Give each frame the wheels and the engine that its drive's earlier controls have led to.

    Here and in `_replay`, the last of `drivetrains` is scratch memory. No window begins there.
    """
    for frame in range(1, len(drivetrains)):
        if numbers[frame] != numbers[frame - 1]:
            continue
        drivetrains[-1] = drivetrains[frame - 1]
        followed = drivetrains[-1]
        follow_controls(model, followed, STEP_S)
        drivetrains[frame]["wheels"] = followed["wheels"]
        drivetrains[frame]["engine"] = followed["engine"]
        drivetrains[frame]["throttle_s"] = followed["throttle_s"]


@kernel
def _replay(model: CarModel, drivetrains: np.ndarray, frames: np.ndarray, states: np.ndarray, stride: int) -> None:
    """Move each of `states` on by 2 s from its frame, in steps of `stride` frames."""
    drivetrain = drivetrains[-1]
    for row, first in enumerate(frames):
        x, y, yaw, speed = states[row]
        drivetrains[-1] = drivetrains[first]
        for frame in range(first, first + _WINDOW_STEPS, stride):
            drivetrain["steer"] = drivetrains[frame]["steer"]
            drivetrain["throttle"] = drivetrains[frame]["throttle"]
            drivetrain["brake"] = drivetrains[frame]["brake"]
            x, y, yaw, speed = move(model, drivetrain, x, y, yaw, speed, stride * STEP_S)
        states[row, 0] = x
        states[row, 1] = y


@kernel
def _accelerate(model: CarModel, drivetrains: np.ndarray, speeds: np.ndarray, stride: int) -> None:
    """Fill in a run's speeds after the first, in steps of `stride` frames."""
    drivetrain = drivetrains[0]
    for frame in range(0, len(speeds) - stride, stride):
        drivetrain["throttle"] = drivetrains[frame]["throttle"]
        drivetrain["brake"] = drivetrains[frame]["brake"]
        speeds[frame + stride] = move(model, drivetrain, 0.0, 0.0, 0.0, speeds[frame], stride * STEP_S)[3]


def replay_misses(model: CarModel, drives: Drives, frames: np.ndarray, stride: int = 1) -> np.ndarray:
    """Return (frames, 2): by how many metres in x and y the replay of each window misses the logged position."""
    drivetrains = drives.drivetrains.copy()
    _follow_all(model, drivetrains, drives.numbers)
    states = drives.states[frames]
    _replay(model, drivetrains, frames, states, stride)
    return states[:, :2] - drives.states[frames + _WINDOW_STEPS, :2]


def run_speeds(model: CarModel, run: Run, stride: int = 1) -> np.ndarray:
    """Return the model's speed at every `stride`-th frame of a run, and 0 at the others."""
    speeds = np.zeros(len(run.speeds))
    _accelerate(model, run.drivetrains.copy(), speeds, stride)
    return speeds


def checked_errors(model: CarModel, run: Run, stride: int = 1) -> np.ndarray:
    """Return the relative error of the speed at each of CHECKED_S."""
    frames = [round(seconds / STEP_S) for seconds in CHECKED_S]
    return run_speeds(model, run, stride)[frames] / run.speeds[frames] - 1


def fit_slip(drives: Drives) -> tuple[float, float]:
    """Return `centre_to_pivot_m` and `slipless_speed_mps`, from how far the car moves sideways as it turns.

    The ends of windows cannot tell these from the steering's lag, although they decide what a swerving car touches.
    """
    x, y, yaw, speed = drives.states.T
    turns = np.diff(np.unwrap(yaw))
    sideways_m = (np.diff(x + 1j * y) * np.exp(-1j * (yaw[:-1] + turns / 2))).imag
    steps = drives.windows(held_out=False)[:, None] + np.arange(_SLIP_STEPS)
    terms = np.column_stack([turns[steps].sum(axis=1), -(turns[steps] * speed[steps] ** 2).sum(axis=1)])
    (centre_to_pivot_m, give), *_ = np.linalg.lstsq(terms, sideways_m[steps].sum(axis=1))
    return float(centre_to_pivot_m), float(np.sqrt(centre_to_pivot_m / give))


def _model_of(base: CarModel, constants: np.ndarray) -> CarModel:
    """The constants begin with the table, as its first row and then the rise to each next row."""
    rises, scalars = np.split(constants, [_SHIPPED.accelerations.size])
    table = rises.reshape(_SHIPPED.accelerations.shape).cumsum(axis=0)
    return base._replace(accelerations=table, **dict(zip(_SCALARS, scalars.tolist(), strict=True)))


def fit(drives: Drives, runs: dict[float, Run]) -> CarModel:
    """Return the car that misses the least. More throttle never slows it, and without any it never gains speed."""
    frames = drives.windows(held_out=False)[::_WINDOW_STRIDE]
    centre_to_pivot_m, slipless_speed_mps = fit_slip(drives)
    base = _SHIPPED._replace(centre_to_pivot_m=centre_to_pivot_m, slipless_speed_mps=slipless_speed_mps)

    def misses(constants: np.ndarray) -> np.ndarray:
        model = _model_of(base, constants)
        parts = [replay_misses(model, drives, frames).ravel()]
        for run in runs.values():
            errors = (run_speeds(model, run) - run.speeds) / np.maximum(run.speeds, 3)
            parts.append(_RUN_WEIGHT * errors[20::10])
            parts += [_CHECKED_WEIGHT * checked_errors(model, run, stride) for stride in (1, 2)]
        parts.append(_ROUGHNESS_WEIGHT * np.diff(model.accelerations, 2, axis=1).ravel())
        pull_per_tenth = np.diff(model.accelerations, axis=0) / np.diff(model.throttles)[:, None] / 10
        parts.append(_ROUGHNESS_WEIGHT * np.diff(pull_per_tenth, axis=0).ravel())
        return np.concatenate(parts)

    rows, columns = _SHIPPED.accelerations.shape
    first_guess = [*[-2.0] * columns, *[2.0] * columns, *[0.7] * (rows - 2) * columns, *_SCALARS.values()]
    lowest = [*[-10.0] * columns, *[0.05] * (rows - 1) * columns, *[0.01] * len(_SCALARS)]
    highest = [*[-0.3] * columns, *[100.0] * (len(first_guess) - columns)]
    bounds = (lowest, highest)
    # A robust loss converges badly from afar, so plain squares go first.
    rough = least_squares(misses, first_guess, bounds=bounds, x_scale="jac", max_nfev=20)
    best = least_squares(misses, rough.x, bounds=bounds, x_scale="jac", loss="soft_l1", f_scale=_OUTLIER_M, max_nfev=30)
    return _model_of(base, best.x)


def _report(title: str, model: CarModel, drives: Drives, runs: dict[float, Run]) -> None:
    frames = drives.windows(held_out=True)
    for stride in (1, 2):
        errors_m = np.hypot(*replay_misses(model, drives, frames, stride).T)
        worst = max(np.abs(checked_errors(model, run, stride)).max() for run in runs.values())
        print(
            f"{title} at {1 / (stride * STEP_S):.0f} Hz: median {np.median(errors_m):.2f} m and 90th percentile "
            f"{np.percentile(errors_m, 90):.2f} m in {len(frames)} held-out windows; runs within {worst:.1%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("drives", type=Path)
    parser.add_argument("runs", type=Path)
    arguments = parser.parse_args()
    drives = read_drives(arguments.drives)
    runs = read_runs(arguments.runs)
    _report("Shipped constants", _SHIPPED, drives, runs)
    best = fit(drives, runs)
    _report("Best fit", best, drives, runs)
    print(*best.accelerations.round(2).tolist(), sep=",\n")
    print({name: round(getattr(best, name), 3) for name in (*_SCALARS, "centre_to_pivot_m", "slipless_speed_mps")})


if __name__ == "__main__":
    main()
