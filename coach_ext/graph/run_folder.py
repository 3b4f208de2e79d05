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
    EVALUATION_REWARD,
    GRADIENT_NORM,
    LEARNING_RATE,
    LOSS,
    STEP,
    SUCCESS_RATE,
    VALIDATION_ERROR,
    Row,
)
from coach_ext.policy.saved import CHECKPOINT_FOLDER, LAST_NAME, RESULT_FORMAT, RESULT_NAME

CURVE_NAME = "worker_0.simple_rl_graph.main_level.main_level.agent_0.csv"
PARAMETERS_NAME, LOG_NAME = "worker_0.simple_rl_graph_0.json", "log.txt"
EXPORT_NAME, TEST_FOLDER, REPLAY_FOLDER = "model.onnx", "benchmark", "replay"


class _StoredParameters(TypedDict):
    without_effect: NotRequired[list[str]]


PARAMETERS_FORMAT = Format("parameter list", 3, _StoredParameters)
#: The scores of a test suite's episode, each with the factor that takes it to the scale of 0 to 100.
SUITE_METRICS = {"success": 100, "success_without_collision": 100, "route_completion": 1, "driving_score": 1}
_LOCK_NAME, _MOST_FALSE_STARTS = ".running", 100
_MARK_DEAD = """
import json, os, sys
path, process_id, _ = *sys.argv[1:], sys.stdin.read()
with open(path) as file:
    result = json.load(file)
if (result["status"], result["process_id"]) == ("running", int(process_id)):
    with open(path + ".partial", "w") as file:
        json.dump(result | {"status": "died"}, file, indent=1)
    os.replace(path + ".partial", path)
"""
_USUAL_SIGNALS = [
    *(f"{name}/Mean" for name in (LOSS, LEARNING_RATE, GRADIENT_NORM)),
    *("Episode Length", "Training Reward", EVALUATION_REWARD, SUCCESS_RATE, VALIDATION_ERROR, CONSTANT_ERROR),
]


def create_run_folder(root: Path, name: str) -> Path:
    """<root>/<name>/<time>, with a number added if that is taken."""
    if not name.strip(". ") or Path(name).name != name:
        raise InputError(f"{name!r} cannot name an experiment, as it is not a plain folder name. Use -ep for the path.")
    stamp = time.strftime("%d_%m_%Y-%H_%M")
    try:
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in itertools.count():
            folder = root / name / (f"{stamp}_{number}" if number else stamp)
            try:
                folder.mkdir()
                break
            except FileExistsError:
                continue
    except OSError as error:
        raise InputError(
            f"Cannot make a run folder in {root / name}: {error.strerror}. Choose another with -ep."
        ) from None
    return folder


class Curve:
    """The run's signals, written at once to the CSV and, if asked for, to TensorBoard and to `listener`."""

    COUNTERS = ("Episode #", STEP, "In Heatup", "Total steps", "Wall-Clock Time", "Training Time")

    def __init__(self, folder: Path, tensorboard: bool) -> None:
        self.rows: list[Row] = []
        self.listener: Callable[[Row], None] | None = None
        self._columns = [*self.COUNTERS, *_USUAL_SIGNALS]
        self._file = (folder / CURVE_NAME).open("w", newline="", encoding="utf-8")
        self._writer = csv.DictWriter(self._file, self._columns)
        self._writer.writeheader()
        self._board: Any = None
        if tensorboard:
            from tensorboard.summary import Writer

            self._board = Writer(str(folder / "tensorboard"))

    def add(self, row: Row) -> None:
        self.rows.append(row)
        if fresh := [name for name in row if name not in self._columns]:  # A new signal gets a column.
            self._columns += fresh
            self._file.truncate(self._file.seek(0))
            self._writer.writeheader()
        for each in self.rows if fresh else [row]:
            self._writer.writerow(
                {name: f"{value:.6g}" if isinstance(value, float) else value for name, value in each.items()}
            )
        self._file.flush()
        if self._board:
            for name in row.keys() - self.COUNTERS:
                self._board.add_scalar(name, row[name], int(row[STEP]))
        if self.listener:
            self.listener(row)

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

    command = [sys.executable, "-I", "-S", "-c", _MARK_DEAD, str((run / RESULT_NAME).resolve()), str(os.getpid())]
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        filelock.FileLock(run / _LOCK_NAME),
        subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **quiet) as watcher,
    ):
        try:
            yield
        finally:
            watcher.kill()


def _is_running(run: Path) -> bool:
    import filelock

    try:
        with (
            filelock.FileLock(run / _LOCK_NAME, blocking=False)
            if (run / _LOCK_NAME).exists()
            else contextlib.nullcontext()
        ):
            return False
    except OSError as error:
        return isinstance(error, filelock.Timeout)


def result_in(run: Path) -> dict[str, Any]:
    """Empty before the run has begun. A run that says that it is running, and is not, has the status "died"."""
    result = RESULT_FORMAT.read(run / RESULT_NAME) if (run / RESULT_NAME).is_file() else {}
    return result | {"status": "died"} if result.get("status") == "running" and not _is_running(run) else result


def read_parameters(run: Path) -> dict[str, Any]:
    """Return a run's parameters, or nothing if it has none. Up to version 2, the file left some defaults out."""
    path = run / PARAMETERS_NAME
    return dict(with_defaults(PARAMETERS_FORMAT.read(path))) if path.is_file() else {}


def continued_run(run: Path) -> Path:
    """The run itself, or the one that it was continuing if it was stopped before it had taken that over."""
    for _ in range(_MOST_FALSE_STARTS):
        earlier = not (run / CHECKPOINT_FOLDER / LAST_NAME).exists() and (result := result_in(run)).get("restored_from")
        if not isinstance(earlier, str) or result.get("status") == "finished" or not (run / earlier).exists():
            break
        run = (run / earlier).resolve()
    return run
