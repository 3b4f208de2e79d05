"""A run's folder, named and laid out as Coach's, with its curve and its result."""

import contextlib
import csv
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NotRequired

from typing_extensions import TypedDict

from coach_ext.core.errors import InputError
from coach_ext.core.files import Format
from coach_ext.core.plain import with_defaults
from coach_ext.core.signals import (
    CONSTANT_ERROR,
    EPISODE_LENGTH,
    EVALUATION_REWARD,
    GRADIENT_NORM,
    LEARNING_RATE,
    LOSS,
    STEP,
    SUCCESS_RATE,
    TRAINING_REWARD,
    VALIDATION_ERROR,
    Row,
)
from coach_ext.core.stored import reading
from coach_ext.policy.saved import CHECKPOINT_FOLDER, LAST_NAME, RESULT_FORMAT, RESULT_NAME

CURVE_NAME = "worker_0.simple_rl_graph.main_level.main_level.agent_0.csv"
PARAMETERS_NAME = "worker_0.simple_rl_graph_0.json"
LOG_NAME = "log.txt"
EXPORT_NAME = "model.onnx"
TEST_FOLDER = "benchmark"
#: The replay buffer lies in this folder, beside the checkpoints.
REPLAY_FOLDER = "replay"
_LOCK_NAME = ".running"

#: The scores of a test suite's episode, each with the factor that takes it to the scale of 0 to 100.
SUITE_METRICS = {"success": 100, "success_without_collision": 100, "route_completion": 1, "driving_score": 1}

# The columns of the curve that every row has, beside STEP.
EPISODE_NUMBER = "Episode #"
IN_HEATUP = "In Heatup"
TOTAL_STEPS = "Total steps"
WALL_CLOCK_TIME = "Wall-Clock Time"
TRAINING_TIME = "Training Time"
_COUNTERS = (EPISODE_NUMBER, STEP, IN_HEATUP, TOTAL_STEPS, WALL_CLOCK_TIME, TRAINING_TIME)
#: These have their columns from the start, whether a run logs them or not.
_USUAL_SIGNALS = (
    f"{LOSS}/Mean",
    f"{LEARNING_RATE}/Mean",
    f"{GRADIENT_NORM}/Mean",
    EPISODE_LENGTH,
    TRAINING_REWARD,
    EVALUATION_REWARD,
    SUCCESS_RATE,
    VALIDATION_ERROR,
    CONSTANT_ERROR,
)

#: A chain of runs that each stopped before taking over the one before is followed so far, as it might be a circle.
_MOST_FALSE_STARTS = 100
#: A program that waits for the run's process to die, and then corrects the status in result.json.
_MARK_DEAD = """
import json, os, sys
path, process_id = sys.argv[1:]
sys.stdin.read()
with open(path) as file:
    result = json.load(file)
if (result["status"], result["process_id"]) == ("running", int(process_id)):
    with open(path + ".partial", "w") as file:
        json.dump(result | {"status": "died"}, file, indent=1)
    os.replace(path + ".partial", path)
"""


class _StoredParameters(TypedDict):
    without_effect: NotRequired[list[str]]


PARAMETERS_FORMAT = Format("parameter list", 4, _StoredParameters)


def create_run_folder(root: Path, name: str) -> Path:
    """Make the folder <root>/<name>/<time>, with a number added if that is taken, and return it."""
    if not name.strip(". ") or Path(name).name != name:
        raise InputError(f"{name!r} cannot name an experiment, as it is not a plain folder name. Use -ep for the path.")
    experiment = root / name
    stamp = time.strftime("%d_%m_%Y-%H_%M")
    try:
        experiment.mkdir(parents=True, exist_ok=True)
        for number in itertools.count():
            folder = experiment / (f"{stamp}_{number}" if number else stamp)
            try:
                folder.mkdir()
                break
            except FileExistsError:
                continue
    except OSError as error:
        raise InputError(
            f"Cannot make a run folder in {experiment}: {error.strerror}. Choose another with -ep."
        ) from None
    return folder


def run_of(checkpoint: Path) -> Path:
    """Return the run folder of a checkpoint file, which lies at <run>/checkpoint/<name>."""
    return checkpoint.resolve().parents[1]


class Curve:
    """The run's signals, written at once to the CSV and, if asked for, to TensorBoard and to `listener`."""

    def __init__(self, folder: Path, tensorboard: bool) -> None:
        self.rows: list[Row] = []
        self.listener: Callable[[Row], None] | None = None
        self._file = (folder / CURVE_NAME).open("w", newline="", encoding="utf-8")
        self._writer = csv.DictWriter(self._file, [*_COUNTERS, *_USUAL_SIGNALS])
        self._writer.writeheader()
        self._board = None
        if tensorboard:
            from tensorboard.summary import Writer

            self._board = Writer(str(folder / "tensorboard"))

    def add(self, row: Row) -> None:
        """Log a row. If it has a signal that no column holds yet, the CSV is written anew with one."""
        self.rows.append(row)
        new_columns = [name for name in row if name not in self._writer.fieldnames]
        if new_columns:
            self._rewrite_with(new_columns)
        else:
            self._write_row(row)
        self._file.flush()
        if self._board:
            for name in row.keys() - _COUNTERS:
                self._board.add_scalar(name, row[name], int(row[STEP]))
        if self.listener:
            self.listener(row)

    def _rewrite_with(self, new_columns: list[str]) -> None:
        self._writer.fieldnames = [*self._writer.fieldnames, *new_columns]
        self._file.seek(0)
        self._file.truncate(0)
        self._writer.writeheader()
        for row in self.rows:
            self._write_row(row)

    def _write_row(self, row: Row) -> None:
        cells = {name: f"{value:.6g}" if isinstance(value, float) else value for name, value in row.items()}
        self._writer.writerow(cells)

    def close(self) -> None:
        self._file.close()
        if self._board:
            self._board.close()


@contextlib.contextmanager
def running(run: Path) -> Iterator[None]:
    """Show that this process is at work in the folder, in two ways that end with it however it dies.

    A lock tells `result_in`. For those who read the file, a small process corrects the status when its input closes.
    """
    import filelock  # It loads asyncio, which commands that only read need not wait for.

    result_path = (run / RESULT_NAME).resolve()
    command = [sys.executable, "-I", "-S", "-c", _MARK_DEAD, str(result_path), str(os.getpid())]
    with (
        filelock.FileLock(run / _LOCK_NAME),
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as watcher,
    ):
        try:
            yield
        finally:
            watcher.kill()


def _is_running(run: Path) -> bool:
    """Say whether a process holds the lock that `running` takes."""
    import filelock

    lock_path = run / _LOCK_NAME
    try:
        if not lock_path.exists():
            return False
        with filelock.FileLock(lock_path, blocking=False):
            return False
    except filelock.Timeout:
        return True
    except OSError:
        return False


def result_in(run: Path) -> dict[str, Any]:
    """Return the content of a run's result.json, or nothing before the run has begun.

    A run that says that it is running, and is not, gets the status "died".
    """
    path = run / RESULT_NAME
    if not path.is_file():
        return {}
    result = RESULT_FORMAT.read(path)
    if result.get("status") == "running" and not _is_running(run):
        result["status"] = "died"
    return result


def read_parameters(run: Path) -> dict[str, Any]:
    """Return a run's parameters as plain data, or nothing if it has none. Fields that it lacks have their defaults."""
    path = run / PARAMETERS_NAME
    if not path.is_file():
        return {}
    with reading(path):
        return dict(with_defaults(PARAMETERS_FORMAT.read(path)))


def continued_run(run: Path) -> Path:
    """Return the run to continue: this one, or the one it was continuing if it stopped before it took that over."""
    for _ in range(_MOST_FALSE_STARTS):
        earlier = _run_not_taken_over(run)
        if not earlier:
            break
        run = earlier
    return run


def _run_not_taken_over(run: Path) -> Path | None:
    """Return what a run was restored from, if that is still there and the run stopped before its first checkpoint."""
    if (run / CHECKPOINT_FOLDER / LAST_NAME).exists():
        return None
    result = result_in(run)
    restored_from = result.get("restored_from")
    if not isinstance(restored_from, str) or result.get("status") == "finished":
        return None
    earlier = run / restored_from
    return earlier.resolve() if earlier.exists() else None
