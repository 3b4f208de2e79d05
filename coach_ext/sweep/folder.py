"""A sweep's folder: sweep.json, and a run folder for each trial. Tune's own state is not needed to resume it."""

import dataclasses
import itertools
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

INDEX_NAME, REPORT_NAME = "sweep.json", "report.html"
_FORMAT = Format("sweep", 1)


class _RankedResult(TypedDict):
    status: str
    backend_label: str
    training_steps: int
    best_score: NotRequired[float | None]
    best_training_steps: NotRequired[int | None]
    fresh_score: NotRequired[float]


class _StoredSweep(TypedDict):
    words: list[str]
    working_folder: str
    trials: list["Trial"]


#: Hidden, so that a report of the sweep shows each trial once.
_EARLIER_FOLDER = ".earlier"


@dataclass
class Trial:
    name: str
    values: dict[str, str]
    overrides: str
    seed: int
    status: Literal["waiting", "finished", "stopped", "failed"] = "waiting"
    error: str | None = None


@dataclass
class Sweep:
    folder: Path
    #: What followed `coach sweep`, and where it was typed.
    words: list[str]
    working_folder: str
    trials: list[Trial]

    @property
    def command(self) -> str:
        """All that decides which code it runs, and where it sends its results."""
        return json.dumps([self.words, self.working_folder, [trial.overrides for trial in self.trials]])

    def write(self) -> None:
        content = dataclasses.asdict(self)
        _FORMAT.write(content.pop("folder") / INDEX_NAME, content)

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / INDEX_NAME).is_file():
            raise InputError(f"{folder} has no {INDEX_NAME}. Give the folder that the sweep printed when it began.")
        content = _FORMAT.read(folder / INDEX_NAME)
        with reading(folder / INDEX_NAME):
            trials = parse_as(_StoredSweep, content)["trials"]
            for trial in trials:  # Resuming empties a trial's folder.
                require(is_plain_name(trial.name), f"the trial {trial.name!r} is a path, not a name")
                require(not (folder / trial.name).is_symlink(), f"the trial {trial.name!r} is a link")
            require(trials and _are_distinct(trials), "its trials do not each have a name of their own")
            require(all(item.values.keys() >= trials[0].values.keys() for item in trials), "a trial lacks a value")
            short_names(list(trials[0].values))  # It raises for what is no path of a setting.
        return cls(folder, content["words"], content["working_folder"], trials)

    def result(self, trial: Trial) -> dict[str, Any]:
        with reading(self.folder / trial.name / RESULT_NAME):
            if result := result_in(self.folder / trial.name):
                parse_as(_RankedResult, result)
        return result


def _are_distinct(trials: Sequence[Trial]) -> bool:
    names = [trial.name.lower() for trial in trials] + ["", INDEX_NAME, REPORT_NAME, _EARLIER_FOLDER, "logs"]
    return len(set(names)) == len(names)


def repeats_settings(trials: Sequence[Trial]) -> bool:
    """Say whether some trials differ in their seeds alone."""
    overrides = {trial.overrides for trial in trials}
    return len({(trial.overrides, trial.seed) for trial in trials}) > len(overrides)


def set_aside(run: Path) -> Path | None:
    """Empty a trial's folder for a new attempt. Returns the latest earlier attempt that has a checkpoint."""
    places = (run.with_name(_EARLIER_FOLDER) / run.name / str(number) for number in itertools.count())
    earlier = list(itertools.takewhile(Path.exists, places))
    if (run / CHECKPOINT_FOLDER / LAST_NAME).is_file():
        earlier.append(run.with_name(_EARLIER_FOLDER) / run.name / str(len(earlier)))
        earlier[-1].parent.mkdir(parents=True, exist_ok=True)
        run.rename(earlier[-1])
    shutil.rmtree(run, ignore_errors=True)
    run.mkdir()
    return earlier[-1] if earlier else None


def short_names(paths: Sequence[str]) -> dict[str, str]:
    """A path's last name, where no other ends in the same."""
    last = {path: re.findall(r"[^\W\d]\w*", path)[-1] for path in paths}
    counts = Counter(last.values())
    return {path: name if counts[name] == 1 else path for path, name in last.items()}


def named_trials(points: Sequence[Point], template: str) -> list[Trial]:
    trials = []
    for number, point in enumerate(points):
        fields: dict[str, Any] = {short: point.values[path] for path, short in short_names(list(point.values)).items()}
        fields = {name: value for name, value in fields.items() if name.isidentifier()}
        fields |= {"number": number, "seed": point.seed}
        try:
            for _, name, _, _ in string.Formatter().parse(template):
                if name is not None and name not in fields:
                    raise InputError(unknown_name("field", name, fields))
            text = template.format(**fields)
        except (ValueError, KeyError, IndexError) as error:
            raise InputError(f"--trial-name-template {template!r}: {error}") from None
        name = re.sub(r"[^\w.=,+ -]+", "_", text.replace("'", ""))[:100].strip(". ")
        trials.append(Trial(name, point.values, point.overrides, point.seed))
    if not _are_distinct(trials):
        raise InputError(
            f"--trial-name-template {template!r} does not give each trial a name of its own. Add {{number}}."
        )
    return trials
