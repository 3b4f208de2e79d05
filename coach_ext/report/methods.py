"""What a comparison is made of: methods, each with one result for each of its seeds."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from coach_ext.benchmarks.result import BenchmarkResult

Item = TypeVar("Item")
#: By field of the preset, the "sha256" and the "seed" of a saved policy.
Policies = dict[str, dict[str, str | int | None]]


@dataclass
class Seed:
    """One result of a method: a run, or the benchmarks of one driver in one set of worlds."""

    folder: Path
    backend_label: str
    #: The content of result.json. It is empty for a benchmark on its own.
    result: dict[str, Any] = field(default_factory=dict)
    #: By path, the settings that took effect in the run. They are empty for a benchmark on its own.
    settings: dict[str, Hashable] = field(default_factory=dict)
    #: Only finished benchmarks are listed.
    benchmarks: list[BenchmarkResult] = field(default_factory=list)
    #: The paths of the preset's fields that had no say in the run, and so are not among its settings.
    without_effect: list[str] = field(default_factory=list)

    @property
    def policies(self) -> Policies:
        """The saved policies that the run began with or learnt from."""
        return dict(self.result.get("policies", {}))


@dataclass
class Method:
    """One column of a comparison: the seeds of an experiment that share their settings and their backend."""

    name: str
    #: There is at least one.
    seeds: list[Seed]

    @property
    def backend_label(self) -> str:
        return self.seeds[0].backend_label

    @property
    def is_of_runs(self) -> bool:
        """Whether its seeds are training runs, as opposed to benchmarks on their own."""
        return bool(self.seeds[0].result)


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Return the items in groups of equal keys. Groups come in the order of their first items, and none is empty."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def versions_of(result: BenchmarkResult) -> str:
    """Return the versions of the simulator and the criteria. Scores compare only where these are the same."""
    settings = result.index.get("settings", {})
    return repr([settings.get(name) for name in ("simulator", "quality", "criteria")])
