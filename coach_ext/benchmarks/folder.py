"""A benchmark folder: benchmark.json, and one file per finished episode, from which all else is derived."""

import functools
import json
import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NotRequired, cast

import numpy as np
from typing_extensions import TypedDict

from coach_ext.benchmarks.episode import (
    RED_LIGHT,
    TRACE,
    Episode,
    EpisodeResult,
    infraction_steps,
    penalty,
    reward_factor,
)
from coach_ext.benchmarks.suites import SuiteEpisode
from coach_ext.core.annotations import Count, NonNegative, Range, parse_as
from coach_ext.core.arrays import read_arrays
from coach_ext.core.files import Format, replacing
from coach_ext.core.provenance import Provenance
from coach_ext.core.stored import damaged, parse_json, reading, require
from coach_ext.driving.world import COLLISION_FIELDS, STEP_SECONDS, Pose, RouteSpec, Scene
from coach_ext.parameters.driving import ALL_WEATHERS
from coach_ext.policy.history import UNKNOWN_PLACES, Places

KEY_COLUMNS = ("exp_id", "rep", "weather", "start_point", "end_point")
END_COLLISION_COLUMNS = {
    "end_pedestrian_collision": "collided_pedestrian",
    "end_vehicle_collision": "collided_vehicle",
    "end_other_collision": "collided_other",
}
SUMMARY_COLUMNS = (
    *KEY_COLUMNS,
    "result",
    "initial_distance",
    "final_distance",
    "final_time",
    "time_out",
    *END_COLLISION_COLUMNS,
    "number_red_lights",
    "number_green_lights",
)
INDEX_NAME = "benchmark.json"
#: The benchmarks' own, which is assumed of a driver that does not say where it was trained.
TRAINING_TOWN = "Town01"
_CONDITIONS = ("training", "new town", "new weather", "new town and weather")
MOST_EPISODES = 1_000_000


class _Suite(TypedDict):
    name: str
    town: str
    test_weathers: list[int]


class _Settings(TypedDict):
    suite: _Suite
    map_sha256: str


class _Index(TypedDict):
    policy: str
    town: str
    policy_sha256: str
    backend: str
    backend_label: str
    seed: int
    versions: TypedDict("_Versions", {"coach-ext": str})  # type: ignore[valid-type]
    settings: _Settings
    trained_in: NotRequired[Places]
    towns: NotRequired[list[str]]
    total_episodes: Annotated[int, Range(f"from 0 to the limit of {MOST_EPISODES:,}", 0, MOST_EPISODES)]


INDEX_FORMAT = Format("benchmark", 3, _Index)
REPEAT_EPISODE = "Delete it and run the benchmark again to repeat it."
_LARGEST_EPISODE_BYTES = 64 * 2**20
_CROWD = Annotated[int, Range("from 0 to 100,000", 0, 100_000)]
_POSE = list[Annotated[float, Range("a place on a map", -1e8, 1e8)]]


class _Scene(TypedDict):
    start: _POSE
    weather: Count
    cars: _CROWD
    walkers: _CROWD
    seed: Count
    scenery: NotRequired[Count]
    step_s: NotRequired[Annotated[float, Range("from 0.01 to 0.1", 0.01, 0.1)]]


class _Details(TypedDict):
    route: int
    reward: float
    scene: _Scene
    goal: _POSE
    anti_stall_steps: NotRequired[Count]
    red_light_steps: NotRequired[list[Count]]
    record: NotRequired["RouteRecord"]


class _Facts(TypedDict):
    task: str
    outcome: str
    summary: dict[str, float]
    details: _Details


_EPISODE_FOLDER = "episodes"
#: The rest of a scene is for recordings only, or is stored only where it is used.
_ALWAYS_STORED = ("start", "weather", "cars", "walkers", "seed", "scenery")
#: Our names for the Leaderboard's kinds of infraction, where a result has a count of them.
_COUNTED = {
    "collisions_vehicle": "collision_vehicles",
    "collisions_pedestrian": "collision_pedestrians",
    "collisions_layout": "collision_other",
    "stop_infraction": "stop_sign",
    "outside_route_lanes": "outside_lanes",
    "min_speed_infractions": "too_slow",
    "scenario_timeouts": "scenario_timeout",
}
_PERCENT = Annotated[float, Range("from 0 to 100", 0, 100.001)]


class _Scores(TypedDict):
    score_route: _PERCENT
    score_penalty: _PERCENT
    score_composed: _PERCENT


class _Meta(TypedDict):
    route_length: NonNegative
    duration_game: NotRequired[float]
    duration_system: NotRequired[float]
    town: NotRequired[str]
    scenarios: NotRequired[dict[str, dict[str, Count]]]


class RouteRecord(TypedDict):
    route_id: str
    status: str
    infractions: dict[str, list[str]]
    scores: _Scores
    meta: _Meta


@dataclass(eq=False)
class ScoredEpisode:
    task: str
    outcome: str
    #: Its row of summary.csv. Older logs lack some columns.
    summary: dict[str, float]
    trace: np.ndarray | None = None
    #: What only our own runs record: the route's number, the reward, and all that is needed to play it again.
    details: dict[str, Any] = field(default_factory=dict)
    #: Its place in the suite, and so the name of its file.
    number: int | None = None

    @property
    def succeeded(self) -> bool:
        return self.summary["result"] > 0

    @property
    def weather(self) -> int:
        return int(self.summary["weather"])

    @functools.cached_property
    def infraction_steps(self) -> dict[str, list[int]]:
        """By kind. The first release did not store when a red light was run, and other runners' logs do not."""
        steps = {} if self.trace is None else infraction_steps(self.trace)
        return steps | ({RED_LIGHT: self.details["red_light_steps"]} if "red_light_steps" in self.details else {})

    @functools.cached_property
    def infractions(self) -> dict[str, int]:
        """The counts that the trace gives, and so not of red lights."""
        return {name: len(steps) for name, steps in self.infraction_steps.items() if name != RED_LIGHT}

    @property
    def red_lights(self) -> int:
        return int(self.summary.get("number_red_lights", 0))

    @property
    def route_completion(self) -> float | None:
        """In percent. None for another runner's log."""
        if "reward" not in self.details:
            return None
        factor = reward_factor(self.infractions, self.red_lights)
        return round(min(100 * self.details["reward"] / factor, 100.0), 9) if factor else 100.0 * self.succeeded

    @functools.cached_property
    def driving_score(self) -> float | None:
        """From 0 to 100, by the CARLA Leaderboard's rule."""
        if self.trace is None or (completion := self.route_completion) is None:
            return None
        return completion * penalty(self.trace, self.infractions | {RED_LIGHT: self.red_lights})

    @property
    def collided(self) -> bool:
        return any(self.infractions.get(name) for name in COLLISION_FIELDS) or self.outcome.startswith("collided")

    @functools.cached_property
    def kilometres(self) -> float:
        if self.trace is None:
            return 0.0
        return float(np.hypot(np.diff(self.trace["pos_x"]), np.diff(self.trace["pos_y"])).sum() / 1000)

    @property
    def knows_collisions(self) -> bool:
        """Without a trace, another runner's log does not show every one."""
        return self.trace is not None

    @property
    def step_s(self) -> float:
        return float(self.details.get("scene", {}).get("step_s", STEP_SECONDS))

    @property
    def seconds(self) -> float | None:
        return None if self.trace is None else round(len(self.trace) * self.step_s, 3)

    @property
    def protocol(self) -> tuple[Hashable, ...]:
        """What must be the same for two scores to compare, besides the route, the weather and the traffic."""
        return (round(self.summary.get("time_out", 0)),)

    def condition(self, result: "BenchmarkResult") -> tuple[int, str]:
        """Which of the CoRL2017 paper's four it was driven under: its place in their order, and its heading."""
        seen = result.seen_in_training
        is_new_weather = self.weather not in seen.weathers
        place = (result.town not in seen.towns) + 2 * is_new_weather
        if not result.town:
            return place, "new weather" if is_new_weather else "training weather"
        return place, f"{_CONDITIONS[place]} ({result.town})"

    def episode(self) -> Episode:
        """For our own runs only."""
        scene = self.details["scene"]
        built = {
            "start": Pose(*scene["start"]),
            "route": RouteSpec.from_json(scene["route"]) if "route" in scene else None,
        }
        return Episode(Scene(**scene | built), Pose(*self.details["goal"]), self.summary["time_out"])


class ScoredRoute(ScoredEpisode):
    """A route of the Leaderboard. Its scores and counts are those of its official record, which may be all there is."""

    @property
    def record(self) -> dict[str, Any]:
        return dict(self.details["record"])

    @functools.cached_property
    def infractions(self) -> dict[str, int]:
        return {name: len(self.record["infractions"].get(kind, ())) for kind, name in _COUNTED.items()}

    @property
    def knows_collisions(self) -> bool:
        return True

    @property
    def route_completion(self) -> float:
        return float(self.record["scores"]["score_route"])

    @functools.cached_property
    def driving_score(self) -> float:
        return float(self.record["scores"]["score_composed"])

    @functools.cached_property
    def kilometres(self) -> float:
        """Along the route, as the Leaderboard counts them."""
        return float(self.record["meta"]["route_length"] * self.route_completion / 100_000)

    @property
    def seconds(self) -> float | None:
        return cast(float | None, self.record["meta"].get("duration_game"))

    @property
    def protocol(self) -> tuple[Hashable, ...]:
        rules, meta = self.details.get("scene", {}).get("route", self.details).get("rules"), self.record["meta"]
        return *super().protocol, rules, round(meta["route_length"]), json.dumps(meta.get("scenarios"), sort_keys=True)

    def condition(self, result: "BenchmarkResult") -> tuple[int, str]:
        return 0, "all routes"


def _scored(**fields: Any) -> ScoredEpisode:
    return (ScoredRoute if "record" in fields["details"] else ScoredEpisode)(**fields)


def score(entry: SuiteEpisode, result: EpisodeResult) -> ScoredEpisode:
    episode, arrived, last = entry.episode, result.outcome == "arrived", result.trace[-1]
    # Places without an index get one per route, below 0, so that readers of the files can tell the routes apart.
    spots = [spot if spot >= 0 else -1 - entry.route_index for spot in (entry.start_spot, entry.goal_spot)]
    values = (
        entry.task_index,
        0,
        episode.scene.weather,
        *spots,
        int(arrived),
        math.dist(episode.scene.start[:2], episode.goal[:2]),
        math.dist((last["pos_x"], last["pos_y"]), episode.goal[:2]),
        round(len(result.trace) * episode.scene.step_s, 3)
        if arrived
        else episode.time_limit_s,  # As the official runner has it.
        episode.time_limit_s,
        *(int(episode.collision_ends and result.outcome == outcome) for outcome in END_COLLISION_COLUMNS.values()),
        result.red_lights,
        result.green_lights,
    )
    scene = {name: getattr(episode.scene, name) for name in _ALWAYS_STORED}
    scene |= {"route": vars(episode.scene.route)} if episode.scene.route else {}
    scene |= {"step_s": episode.scene.step_s} if episode.scene.step_s != STEP_SECONDS else {}
    details = {"route": entry.route_index, "reward": result.reward, "scene": scene, "goal": episode.goal}
    details["red_light_steps"] = list(result.red_light_steps)
    if result.anti_stall_steps is not None:
        details["anti_stall_steps"] = result.anti_stall_steps
    if result.record and episode.scene.route:
        repetition = "" if episode.scene.route.rules == "1.0" else "_rep0"
        details["record"] = {"route_id": f"RouteScenario_{entry.route_id}{repetition}"} | result.record
    summary = dict(zip(SUMMARY_COLUMNS, values, strict=True))
    return _scored(
        task=entry.task,
        outcome=result.outcome,
        summary=summary,
        trace=result.trace,
        details=details,
        number=episode.number,
    )


@dataclass
class BenchmarkResult:
    """The episodes of one driver on one suite, in one town."""

    driver: str
    suite: str
    town: str
    #: The simulator, in words. It stands beside every score.
    backend_label: str
    test_weathers: list[int]
    episodes: list[ScoredEpisode]
    #: The content of benchmark.json; empty for another runner's logs.
    index: dict[str, Any] = field(default_factory=dict)
    #: Where it was read from, if it was.
    path: Path | None = None
    #: How many episodes another runner's file says that there are to be.
    listed: int = 0

    @property
    def total_episodes(self) -> int:
        """Finished or not."""
        return int(self.index.get("total_episodes", self.listed or len(self.episodes)))

    @property
    def is_whole(self) -> bool:
        return len(self.episodes) == self.total_episodes > 0

    @property
    def trained_in(self) -> Places:
        stored = self.index.get("trained_in")
        if not stored:
            return UNKNOWN_PLACES
        return Places(stored.get("towns", []), stored.get("weathers", []), stored.get("has_unknown", False))

    @functools.cached_property
    def seen_in_training(self) -> Places:
        """What is not new to the driver. Where that is unknown, it is taken to have kept to the benchmark's rule."""
        if not self.trained_in.has_unknown:
            return self.trained_in
        weathers = [weather for weather in ALL_WEATHERS if weather not in self.test_weathers]
        return self.trained_in | Places([TRAINING_TOWN], weathers)

    def records(self) -> list[dict[str, Any]]:
        """A flat dict of plain values for each episode. `BenchmarkResults` describes the keys."""
        return [
            {
                "episode": item.number,
                "suite": self.suite,
                "town": self.town,
                "task": item.task,
                "route": item.details.get("route"),
                "weather": item.weather,
                "is_test_weather": item.weather in self.test_weathers,
                "outcome": item.outcome,
                "success": item.succeeded,
                "success_without_collision": item.succeeded and not item.collided,
                "route_completion": item.route_completion,
                "driving_score": item.driving_score,
                "reward": item.details.get("reward"),
                "seconds": item.seconds,
                "kilometres": item.kilometres,
                **item.infractions,
                RED_LIGHT: item.red_lights,
                "driver": self.driver,
                "backend_label": self.backend_label,
            }
            for item in self.episodes
        ]


def provenance_of(index: dict[str, Any]) -> Provenance:
    """Return all that can change an outcome of the benchmark that has this content of benchmark.json."""
    return Provenance(index["settings"]) | {"release": index["versions"]["coach-ext"]}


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


def episode_path(folder: Path, number: int) -> Path:
    return folder / _EPISODE_FOLDER / f"{number:05}.npz"


def save_episode(path: Path, episode: ScoredEpisode) -> None:
    assert episode.trace is not None
    path.parent.mkdir(exist_ok=True)
    facts = {name: getattr(episode, name) for name in ("task", "outcome", "summary", "details")}
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, facts=np.array(json.dumps(facts).encode()), trace=episode.trace)


def load_episode(path: Path) -> ScoredEpisode:
    with reading(path, REPEAT_EPISODE):
        content = read_arrays(path, _LARGEST_EPISODE_BYTES)
        facts, trace = parse_json(content["facts"].item()), content["trace"]
        parse_as(_Facts, facts)
        require(facts["summary"].keys() >= set(SUMMARY_COLUMNS), "its summary lacks a column")
        require(trace.dtype == TRACE and trace.ndim == 1 and len(trace), "its trace is not a row for each step")
        require(max(facts["details"].get("red_light_steps") or [0]) < len(trace), "a red light comes after its end")
        require(0 <= facts["summary"]["number_red_lights"] <= len(trace), "it has more red lights than steps")
        require(np.isfinite([trace["pos_x"], trace["pos_y"]]).all(), "a position is not a number")
        episode = _scored(**facts, trace=trace, number=int(path.stem))
        episode.episode()  # It raises unless the scene has the right fields.
    return episode


def result_of(index: dict[str, Any], episodes: list[ScoredEpisode]) -> BenchmarkResult:
    suite = index["settings"]["suite"]
    return BenchmarkResult(
        index["policy"], suite["name"], index["town"], index["backend_label"], suite["test_weathers"], episodes, index
    )


def episode_numbers(folder: Path) -> list[int]:
    named = (path for path in (folder / _EPISODE_FOLDER).glob("*.npz") if re.fullmatch("[0-9]+", path.stem))
    return sorted({int(path.stem) for path in named})


def read_benchmark(folder: Path, *, by_itself: bool = False) -> BenchmarkResult:
    """Read the episodes that are finished so far. A town that is read `by_itself` is whole without the others."""
    index = INDEX_FORMAT.read(folder / INDEX_NAME)
    if by_itself:
        index.pop("towns", None)
    numbers = episode_numbers(folder)
    episodes = [load_episode(episode_path(folder, number)) for number in numbers if number < index["total_episodes"]]
    if len({"anti_stall_steps" in episode.details for episode in episodes}) > 1:
        raise damaged(folder / _EPISODE_FOLDER, "its episodes are of different drivers")
    result = result_of(index, episodes)
    result.path = folder
    return result


def benchmarks_in(folder: Path) -> list[Path]:
    """The folder itself, or else its towns', or a run's test."""
    found = [folder / INDEX_NAME] if (folder / INDEX_NAME).is_file() else sorted(folder.glob(f"*/{INDEX_NAME}"))
    return [path.parent for path in found]
