"""The records of one driver on one suite in one town, whether we drove them or another runner did."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.core.score_labels import says_privileged
from coach_ext.parameters.driving import ALL_WEATHERS
from coach_ext.policy.history import UNKNOWN_PLACES, Places

#: The benchmarks' own, which is assumed of a driver that does not say where it was trained.
_TRAINING_TOWN = "Town01"


@dataclass
class BenchmarkResult:
    driver: str
    suite: str
    town: str
    #: The simulator, in words. It stands beside every score.
    backend_label: str
    test_weathers: list[int]
    episodes: list[EpisodeRecord]
    #: The content of benchmark.json. It is empty for another runner's files.
    index: dict[str, Any] = field(default_factory=dict)
    #: Where it was read from, if it was.
    path: Path | None = None
    #: How many episodes another runner's file says that there are to be.
    listed: int = 0
    #: Sentences on how another runner's files were read, which stand beside its scores.
    notes: list[str] = field(default_factory=list)

    @property
    def total_episodes(self) -> int:
        """How many episodes it has when it is finished."""
        return int(self.index.get("total_episodes", self.listed or len(self.episodes)))

    @property
    def is_whole(self) -> bool:
        return bool(self.episodes) and len(self.episodes) == self.total_episodes

    @property
    def trained_in(self) -> Places:
        return Places(**self.index["trained_in"]) if self.index else UNKNOWN_PLACES

    @functools.cached_property
    def seen_in_training(self) -> Places:
        """What is not new to the driver. Where that is unknown, it is taken to have kept to the benchmark's rule."""
        if not self.trained_in.has_unknown:
            return self.trained_in
        weathers = [weather for weather in ALL_WEATHERS if weather not in self.test_weathers]
        return self.trained_in | Places([_TRAINING_TOWN], weathers)

    def rows(self) -> list[dict[str, Any]]:
        """Return a flat dict of plain values for each episode. `BenchmarkResults` describes the keys."""
        return [
            {
                "episode": record.number,
                "suite": self.suite,
                "town": self.town,
                "task": record.listing.task,
                "route": record.listing.route,
                "weather": record.weather,
                "is_test_weather": record.weather in self.test_weathers,
                "outcome": record.outcome,
                "success": record.score.success,
                "success_without_collision": record.score.success and not record.collided,
                "route_completion": record.score.route_completion,
                "driving_score": record.score.driving_score,
                "reward": record.score.reward,
                "seconds": record.seconds,
                "kilometres": record.score.kilometres,
                **record.infractions,
                "driver": self.driver,
                "backend_label": self.backend_label,
                "privileged": says_privileged(self.backend_label),
            }
            for record in self.episodes
        ]


def episodes_of(results: Sequence[BenchmarkResult]) -> list[EpisodeRecord]:
    return [record for result in results for record in result.episodes]


def missing_episodes(results: Sequence[BenchmarkResult]) -> str | None:
    """Say what these towns of one benchmark lack, with any town of its command that has not begun, or return None."""
    lacking = [
        f"{result.town or 'it'} has {len(result.episodes)} of {result.total_episodes} episodes"
        for result in results
        if not result.is_whole
    ]
    planned = {town for result in results for town in result.index.get("towns", [])}
    lacking += [f"{town} has not begun" for town in sorted(planned - {result.town for result in results})]
    return "; ".join(lacking) or None
