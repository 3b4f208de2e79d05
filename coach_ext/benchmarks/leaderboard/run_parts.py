"""Tells which results files are parts of one run, and which are runs of their own.

An evaluation is often split over GPUs, or into a file for each route. Parts never give one route two results.
"""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from coach_ext.benchmarks.leaderboard.results_reading import STARTED, ResultsFile
from coach_ext.benchmarks.record import EpisodeRecord

#: A route with one of these statuses was not driven to its end, so people drive it again.
_BROKEN_OFF = re.compile(rf"{STARTED}|.*(crashed|couldn't be set up|sensors were invalid)")


def is_broken_off(route: EpisodeRecord) -> bool:
    return bool(_BROKEN_OFF.fullmatch(route.status or ""))


def drive_of(route: EpisodeRecord) -> Hashable:
    """Return what tells one drive of a route from another. A merged file repeats the drives of its parts."""
    return route.status, route.score.driving_score, route.seconds, route.wall_seconds


@dataclass
class RunParts:
    #: The folder that holds just this run, or else its first file.
    path: Path
    files: list[ResultsFile]

    def __post_init__(self) -> None:
        self._drives = self._drives_in(self.files)

    @staticmethod
    def _drives_in(files: Iterable[ResultsFile]) -> dict[str | None, Hashable]:
        routes = (route for file in files for route in file.routes)
        return {route.listing.route_id: drive_of(route) for route in routes if not is_broken_off(route)}

    def kinds(self) -> set[Hashable]:
        """Return the suite, rules and simulator that its files name. A file without a route names none."""
        return {(file.protocol, file.suite, file.backend_label) for file in self.files if file.routes}

    def fits(self, other: "RunParts") -> bool:
        """Say whether the two can be parts of one run."""
        agree = all(self._drives.get(route, drive) == drive for route, drive in other._drives.items())
        return agree and len(self.kinds() | other.kinds()) <= 1

    def take(self, other: "RunParts") -> None:
        self.files += other.files
        self._drives |= other._drives


def _likeness(run: RunParts, part: RunParts) -> float:
    return difflib.SequenceMatcher(None, run.files[-1].path.name, part.path.name).ratio()


def _joined(parts: Sequence[RunParts]) -> list[RunParts]:
    """Put each part into a run that it fits. Among several, as with seeds, the names of the files decide."""
    runs: list[RunParts] = []
    for part in parts:
        fitting = [run for run in runs if run.fits(part)]
        if fitting:
            max(fitting, key=lambda run: _likeness(run, part)).take(part)
        else:
            runs.append(RunParts(part.path, list(part.files)))
    return runs


def _look_like_parts(folders: Sequence[Path], runs: Sequence[RunParts]) -> bool:
    """Say whether sibling folders are numbered alike, or their runs have a route each. Methods have real names."""
    names = {re.sub(r"\d+", "", folder.name) for folder in folders}
    return len(names) == 1 or all(len(run.files) == 1 and len(run.files[0].routes) <= 1 for run in runs)


def _runs_below(folder: Path, files: Sequence[ResultsFile]) -> list[RunParts]:
    """Return the runs among files that lie in a folder or below it."""
    own = [RunParts(file.path, [file]) for file in files if file.path.parent == folder]
    by_subfolder = defaultdict(list)
    for file in files:
        if file.path.parent != folder:
            by_subfolder[folder / file.path.relative_to(folder).parts[0]].append(file)
    below = [run for subfolder, held in by_subfolder.items() for run in _runs_below(subfolder, held)]
    has_one_run_each = len(below) == len(by_subfolder) > 1
    if has_one_run_each and _look_like_parts(list(by_subfolder), below) and len(_joined(below)) == 1:
        runs = _joined([*below, *own])
    else:
        runs = _joined(own) + below
    if len(runs) == 1 and len(own) + len(below) > 1:
        runs[0].path = folder
    return runs


def runs_among(files: Sequence[ResultsFile], given_folders: Collection[Path]) -> list[RunParts]:
    """Sort files into runs. None reaches out of a folder that the user gave, or out of the folder of a given file."""
    by_root = defaultdict(list)
    for file in files:
        holders = [folder for folder in file.path.parents if folder in given_folders]
        by_root[holders[0] if holders else file.path.parent].append(file)
    return [run for root, held in by_root.items() for run in _runs_below(root, held)]
