"""One town's part of a benchmark while it is driven: what its folder lacks, and how that is stored."""

import contextlib
import dataclasses
import itertools
import platform
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from coach_ext.benchmarks import folder as files
from coach_ext.benchmarks import resuming
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.leaderboard.entry import official_sensors
from coach_ext.benchmarks.own_scenarios import files_of
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.benchmarks.suite_plan import suite_town
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.core.cars import other_car_note
from coach_ext.core.declared import is_users
from coach_ext.core.files import output_folder, removed_if_unused
from coach_ext.core.score_labels import score_label
from coach_ext.core.version import VERSION
from coach_ext.driving.sensors.rig import is_known_by_space
from coach_ext.driving.world import Identity
from coach_ext.environments.loop import ActorSpec
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.driving import Suite


def _library_part(pipeline: Pipeline) -> Pipeline:
    """Return a pipeline up to its first filter of the user's own, so that `coach watch` need not run their code."""
    ours = itertools.takewhile(lambda named: not is_users(named[1]), pipeline.filters.items())
    return Pipeline(pipeline.raw, dict(ours))


def _index_line(record: EpisodeRecord) -> dict[str, object]:
    listing = record.listing
    line = {
        "task": listing.task,
        "weather": record.weather,
        "outcome": record.outcome,
        "route": listing.route,
        "reward": record.reward,
    }
    if record.anti_stall_steps is not None:
        line["anti_stall_steps"] = record.anti_stall_steps
    return dict(line)


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """What all towns of one command share."""

    driver: ActorSpec
    backend: BackendChoice
    seed: int
    #: The names of the towns, if there are several.
    towns: Sequence[str] = ()
    #: It is to stand beside the scores.
    remark: str | None = None


class TownRun:
    """Call `begin` if any episodes are `waiting`, and then `keep` for each, inside the block of `held`."""

    def __init__(self, folder: Path, suite: Suite, benchmark: Benchmark) -> None:
        """`suite` has only one town."""
        self.folder = folder
        self.suite = suite
        self.town = suite_town(suite)
        self.planned = [episode.suited_to(benchmark.driver) for episode in suite_plan(suite).episodes(benchmark.seed)]
        self._benchmark = benchmark
        self._settings = resuming.benchmark_settings(suite, benchmark.driver, benchmark.backend, benchmark.seed)
        self._records: dict[int, EpisodeRecord] = {}
        #: The content of benchmark.json, once the folder has one that fits.
        self._index: dict[str, Any] | None = None
        self.resumed_count = 0
        #: Whether it has kept episodes that its results files lack.
        self.has_news = False
        self._has_stored_index = False

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Be the folder's only writer, and read what it holds. A block that keeps no episode changes nothing."""
        with removed_if_unused(self.folder), output_folder(self.folder, files.INDEX_NAME):
            resuming.refuse_to_mix(self.folder, self._settings)
            self._read_finished()
            try:
                yield
            finally:
                if self.has_news:
                    self.write_results()

    def _read_finished(self) -> None:
        stored = resuming.stored_index(self.folder)
        if not stored:
            return
        numbers = [number for number in files.episode_numbers(self.folder) if number < len(self.planned)]
        self._records = {number: files.load_episode(self.folder, number, stored) for number in numbers}
        self.resumed_count = len(numbers)
        if not self.waiting:
            self._adopt(stored)

    @property
    def waiting(self) -> list[Episode]:
        """The episodes that the folder lacks. The longest come first, so that few slots idle at the end."""
        lacking = (episode for episode in self.planned if episode.number not in self._records)
        return sorted(lacking, key=lambda episode: -episode.time_limit_s)

    def begin(self, driver: ActorSpec, identity: Identity) -> None:
        """Say which simulator answers, and what the driver is now that it is ready. Raises if they may not go on."""
        resuming.refuse_to_mix(self.folder, self._settings, identity)
        self._adopt(self._new_index(driver, identity))

    def _adopt(self, index: dict[str, Any]) -> None:
        self._index = index | {
            "total_episodes": len(self.planned),
            "resumed_episodes": self.resumed_count,
            "towns": list(self._benchmark.towns),
        }

    def _new_index(self, driver: ActorSpec, identity: Identity) -> dict[str, Any]:
        versions = {"coach-ext": VERSION, identity.simulator: identity.version, "python": platform.python_version()}
        versions |= {name: metadata.version(name) for name in ("numpy", "numba", "onnxruntime")}
        # The other sensors' spaces do not say all about them.
        stored = {name: pipeline for name, pipeline in driver.pipelines.items() if is_known_by_space(pipeline)}
        first = self.planned[0]
        other_car = other_car_note(driver.name, driver.car, first.scene.rules.car)
        notes = [*filter(None, [other_car]), *suite_plan(self.suite).notes()]
        objection = first.protocol.objection(driver.pipelines)
        if objection:
            notes.append(f"The official evaluator would reject this driver, since {objection}.")
        label = score_label(identity.label, is_privileged=driver.is_privileged, remark=self._benchmark.remark)
        return {
            "policy": driver.name,
            "town": self.town.name,
            **{name: self._settings[name] for name in ("policy_sha256", "backend", "seed")},
            "backend_label": label,
            "trained_in": dataclasses.asdict(driver.places),
            "versions": versions,
            "settings": self._settings | {"simulator": [identity.simulator, identity.version]},
            "inputs": {name: _library_part(pipeline).to_json() for name, pipeline in stored.items()},
            "complete": False,
            "notes": notes,
            "scenario_types": files_of(found for episode in self.planned for found in episode.own_types),
            "sensors": official_sensors(driver.pipelines),
            "objection": objection,
        }

    def keep(self, record: EpisodeRecord) -> None:
        assert self._index
        if not self._has_stored_index:
            files.INDEX_FORMAT.write(self.folder / files.INDEX_NAME, self._index)
            self._has_stored_index = True
        self.has_news = True
        files.save_episode(self.folder, record)
        self._records[record.number] = record

    @property
    def is_done(self) -> bool:
        return len(self._records) == len(self.planned)

    def result(self) -> BenchmarkResult | None:
        """Return the episodes that are finished, or None if there are none."""
        index = self._index or resuming.stored_index(self.folder)
        if not index or not self._records:
            return None
        return files.result_of(index, [self._records[number] for number in sorted(self._records)])

    def write_results(self) -> None:
        """Write the official files and benchmark.json."""
        result = self.result()
        if not self._index or not result:
            return
        self._index["complete"] = result.is_whole
        self._index["episodes"] = [_index_line(record) for record in result.episodes]
        self.planned[0].protocol.presentation.write_official_files(self.folder, [result], result.total_episodes)
        files.INDEX_FORMAT.write(self.folder / files.INDEX_NAME, self._index)
        self.has_news = False
