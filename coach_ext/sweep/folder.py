"""A sweep's folder: sweep.json, and a run folder for each trial. Tune's own state is not needed to resume it."""

import dataclasses
import json
import re
import shutil
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NotRequired, Self

from typing_extensions import TypedDict

from coach_ext.core.annotations import parse_as
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.files import Format
from coach_ext.core.stored import is_plain_name, reading, require
from coach_ext.graph.run_folder import RESULT_NAME, result_in
from coach_ext.policy.saved import CHECKPOINT_FOLDER, LAST_NAME
from coach_ext.sweep.space import Point

INDEX_NAME = "sweep.json"
REPORT_NAME = "report.html"
#: Earlier attempts at trials lie here. It is hidden, so that a report of the sweep shows each trial once.
_EARLIER_FOLDER = ".earlier"
#: No trial may have one of these names.
_RESERVED_NAMES = ("", INDEX_NAME, REPORT_NAME, _EARLIER_FOLDER, "logs")
_LONGEST_NAME = 100
_UNSAFE_IN_NAMES = re.compile(r"[^\w.=,+ -]+")
_IDENTIFIER = re.compile(r"[^\W\d]\w*")
_FORMAT = Format("sweep", 1)


@dataclass
class Trial:
    """One run of a sweep: a setting and a seed."""

    #: It is also the name of its run folder.
    name: str
    #: The value of each line of the search space as text, by the line's left side.
    values: dict[str, str]
    #: The lines that set the preset's fields, as -cp takes them. Trials that share them are of one setting.
    overrides: str
    seed: int
    #: A trial is "waiting" until it ends, and "stopped" if it was ended early for its poor scores.
    status: Literal["waiting", "finished", "stopped", "failed"] = "waiting"
    error: str | None = None


class _StoredSweep(TypedDict):
    words: list[str]
    working_folder: str
    trials: list[Trial]


class _RankedResult(TypedDict):
    """What a sweep reads of a trial's result.json."""

    status: str
    backend_label: str
    training_steps: int
    best_score: NotRequired[float | None]
    best_training_steps: NotRequired[int | None]
    fresh_score: NotRequired[float]


@dataclass
class Sweep:
    """A sweep's folder, and the content of its sweep.json."""

    folder: Path
    #: What followed `coach sweep`, and where it was typed.
    words: list[str]
    working_folder: str
    trials: list[Trial]

    @property
    def command(self) -> str:
        """A text of all that decides which code the sweep runs, and where it sends its results."""
        return json.dumps([self.words, self.working_folder, [trial.overrides for trial in self.trials]])

    def write(self) -> None:
        trials = [dataclasses.asdict(trial) for trial in self.trials]
        content = {"words": self.words, "working_folder": self.working_folder, "trials": trials}
        _FORMAT.write(self.folder / INDEX_NAME, content)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a sweep from its folder. Raises InputError if there is none, or if its sweep.json is damaged."""
        path = folder / INDEX_NAME
        if not path.is_file():
            raise InputError(f"{folder} has no {INDEX_NAME}. Give the folder that the sweep printed when it began.")
        content = _FORMAT.read(path)
        with reading(path):
            trials = parse_as(_StoredSweep, content)["trials"]
            _require_sound(trials, folder)
        return cls(folder, content["words"], content["working_folder"], trials)

    def result(self, trial: Trial) -> dict[str, Any]:
        """Return the content of a trial's result.json, or nothing if the trial has not begun."""
        run = self.folder / trial.name
        with reading(run / RESULT_NAME):
            result = result_in(run)
            if result:
                parse_as(_RankedResult, result)
        return result


def _require_sound(trials: Sequence[Trial], folder: Path) -> None:
    """Raise unless a sweep in this folder could have written these trials. For use inside `reading`."""
    for trial in trials:  # Resuming empties a trial's folder, so that must lie in the sweep's.
        require(is_plain_name(trial.name), f"the trial {trial.name!r} is a path, not a name")
        require(not (folder / trial.name).is_symlink(), f"the trial {trial.name!r} is a link")
    require(trials and _have_distinct_names(trials), "its trials do not each have a name of their own")
    paths = trials[0].values.keys()
    require(all(trial.values.keys() >= paths for trial in trials), "a trial lacks a value")
    short_names(list(paths))  # It raises for what is no path of a setting.


def _have_distinct_names(trials: Sequence[Trial]) -> bool:
    """Say whether each trial can have a folder of its own, even where the file system ignores case."""
    names = [trial.name.lower() for trial in trials]
    names += _RESERVED_NAMES
    return len(set(names)) == len(names)


def repeats_settings(trials: Sequence[Trial]) -> bool:
    """Say whether some trials differ in their seeds alone."""
    settings = {trial.overrides for trial in trials}
    seeded_settings = {(trial.overrides, trial.seed) for trial in trials}
    return len(seeded_settings) > len(settings)


def set_aside(run: Path) -> Path | None:
    """Empty a trial's folder for a new attempt. Returns the latest earlier attempt that has a checkpoint.

    Such attempts are kept as .earlier/<trial>/0, .earlier/<trial>/1 and so on.
    """
    attempts_folder = run.with_name(_EARLIER_FOLDER) / run.name
    attempts = 0
    while (attempts_folder / str(attempts)).exists():
        attempts += 1
    if (run / CHECKPOINT_FOLDER / LAST_NAME).is_file():
        attempts_folder.mkdir(parents=True, exist_ok=True)
        run.rename(attempts_folder / str(attempts))
        attempts += 1
    shutil.rmtree(run, ignore_errors=True)
    run.mkdir()
    return attempts_folder / str(attempts - 1) if attempts else None


def short_names(paths: Sequence[str]) -> dict[str, str]:
    """Map the path of each setting to its last name, or to itself where another path ends in the same name."""
    last_names = {path: _IDENTIFIER.findall(path)[-1] for path in paths}
    counts = Counter(last_names.values())
    return {path: name if counts[name] == 1 else path for path, name in last_names.items()}


def named_trials(points: Sequence[Point], template: str) -> list[Trial]:
    """Return a trial for each point, named by `template`. That may use {number}, {seed} and settings' short names."""
    trials = []
    for number, point in enumerate(points):
        text = _filled_in(template, _template_fields(point, number))
        trials.append(Trial(_as_folder_name(text), point.values, point.overrides, point.seed))
    if not _have_distinct_names(trials):
        raise InputError(
            f"--trial-name-template {template!r} does not give each trial a name of its own. Add {{number}}."
        )
    return trials


def _template_fields(point: Point, number: int) -> dict[str, object]:
    names = short_names(list(point.values))
    settings = {name: point.values[path] for path, name in names.items() if name.isidentifier()}
    return {**settings, "number": number, "seed": point.seed}


def _filled_in(template: str, fields: dict[str, object]) -> str:
    try:
        for _, name, _, _ in string.Formatter().parse(template):
            if name is not None and name not in fields:
                raise InputError(unknown_name("field", name, fields))
        return template.format(**fields)
    except (ValueError, KeyError, IndexError) as error:
        raise InputError(f"--trial-name-template {template!r}: {error}") from None


def _as_folder_name(text: str) -> str:
    unquoted = text.replace("'", "")
    safe = _UNSAFE_IN_NAMES.sub("_", unquoted)
    return safe[:_LONGEST_NAME].strip(". ")
