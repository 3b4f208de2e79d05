"""The folder of a benchmark that an official evaluator judges.

evaluation.json has its settings. routes/ has a folder for each route, with the evaluator's own log and record.
results.json merges those records, in the evaluator's format, which `coach report` and `coach compare` read.
"""

import json
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from coach_ext.benchmarks.leaderboard.official_runs import results_of_runs
from coach_ext.benchmarks.leaderboard.results_file import RESULTS_NAME
from coach_ext.benchmarks.leaderboard.results_reading import STARTED, read_results_file, record_of_entry
from coach_ext.benchmarks.leaderboard.run_parts import RunParts
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core.errors import InputError
from coach_ext.core.files import Format, write_text
from coach_ext.core.stored import parse_json

INDEX_NAME = "evaluation.json"
_SKIPPED = re.compile(r"Skipping scenario '([^']*)'")


class _Index(TypedDict):
    driver: str
    backend_label: str
    settings: dict[str, object]


INDEX_FORMAT = Format("evaluation", 4, _Index)


@dataclass(frozen=True)
class RouteFolder:
    """What is kept of one route. Its files have names that no reader of results takes for a run of its own."""

    id: str
    #: The text of a route file that has only this route.
    text: str
    path: Path

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    @property
    def checkpoint(self) -> Path:
        """The file that the evaluator writes as it goes."""
        return self.path / "checkpoint"

    @property
    def _record(self) -> Path:
        return self.path / "record"

    @property
    def is_done(self) -> bool:
        return self._record.is_file()

    def written_record(self) -> dict[str, Any] | None:
        """Return the record that the evaluator has written, or None if that is not of a finished route."""
        try:
            (record,) = parse_json(self.checkpoint.read_bytes())["_checkpoint"]["records"]
            record_of_entry(record, 0, "")
        except (OSError, ValueError, LookupError, TypeError, InputError):
            return None
        return None if record["status"] == STARTED else dict(record)

    def keep(self, record: dict[str, Any]) -> None:
        """Make a record the route's result. The evaluator drives on without a scenario that it cannot set up."""
        skipped = _SKIPPED.findall(self.log.read_text(encoding="utf-8", errors="replace"))
        write_text(self._record, json.dumps({**record, "skipped_scenarios": sorted(set(skipped))}))

    def record(self) -> dict[str, Any]:
        return dict(json.loads(self._record.read_bytes()))


def write_results(folder: Path, routes: Sequence[RouteFolder], backend_label: str) -> None:
    records: list[dict[str, Any]] = [
        route.record() | {"index": index} for index, route in enumerate(routes) if route.is_done
    ]
    is_finished = len(records) == len(routes)
    summary = {}
    if is_finished:
        names = records[0]["scores"]
        summary["scores_mean"] = {
            name: statistics.fmean(record["scores"][name] for record in records) for name in names
        }
    content = {
        "_checkpoint": {"global_record": summary, "progress": [len(records), len(routes)], "records": records},
        "entry_status": "Finished" if is_finished else STARTED,
        "backend_label": backend_label,
    }
    write_text(folder / RESULTS_NAME, json.dumps(content, indent=4))


def read_evaluation(folder: Path) -> BenchmarkResult:
    index = INDEX_FORMAT.read(folder / INDEX_NAME)
    (result,) = results_of_runs([RunParts(folder, [read_results_file(folder / RESULTS_NAME)])])
    result.driver = index["driver"]
    return result
