"""Shows a driver, or an episode of a benchmark, in a window or as a video."""

import contextlib
import itertools
import math
import os
import tempfile
from collections.abc import Generator, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple, Unpack

import numpy as np

from coach_ext.api.choosing import choose_servers, chosen_suites
from coach_ext.api.options import SeedOption, ServerOptions, SuiteOptions
from coach_ext.benchmarks import folder as files
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.corl2017.criteria import STALL_S
from coach_ext.benchmarks.drivers.finding import SCRIPTED, find_driver, warn_if_foreign
from coach_ext.benchmarks.filming import ends_too_early, title_of, viewer_frames
from coach_ext.benchmarks.own_scenarios import load_scenario_types
from coach_ext.benchmarks.playback import played_back
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.benchmarks.suite_plan import suite_town
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.core import console
from coach_ext.core.annotations import Count, NonNegative, Positive
from coach_ext.core.cars import other_car_note
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.options import Option, takes_options, whole_number
from coach_ext.core.paths import PathArgument, as_path
from coach_ext.core.video import new_video_path, write_frames
from coach_ext.driving import viewer
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.environments.keyboard import Window
from coach_ext.graph.run_folder import TEST_FOLDER
from coach_ext.loader.coach_spellings import town_name
from coach_ext.parameters.driving import CarlaEnvironmentParameters, Suite
from coach_ext.policy.saved import CHECKPOINT_FOLDER

_KEYS = "Space pauses, Enter skips to the next episode, and Escape ends."
#: These options choose among stored episodes. Any other asks for a new drive.
_FOR_STORED_EPISODES = ("episode", "town", "scenario_types", "from_s", "to_s")
_Episodes = Generator["_Shown", None, None]


class WatchOptions(SuiteOptions, SeedOption, ServerOptions, total=False):
    suite: Annotated[
        str | os.PathLike | Suite | None,
        Option(
            "As `benchmark` takes it. The default is CoRL2017. Of several towns, the last is shown.",
            flags=("--suite", "-p"),
        ),
    ]
    episode: Annotated[
        Count | None,
        Option(
            "The episode's number in the benchmark or the suite. The default is the last task's first route. With a "
            "run folder and no other option, it is an episode of that run's test.",
            metavar="N",
            parse=whole_number,
        ),
    ]
    from_s: Annotated[
        NonNegative | None,
        Option("The second of the episode at which it begins.", flags=("--from",), metavar="S", parse=float),
    ]
    to_s: Annotated[Positive | None, Option("The second at which it ends.", flags=("--to",), metavar="S", parse=float)]


class _Shown(NamedTuple):
    """An episode's frames."""

    frames: Iterable[np.ndarray]
    #: How many there are, or at most can be.
    most_frames: int


def _steps(options: WatchOptions, step_s: float) -> tuple[int, int | None]:
    """Return the first step that is shown, and the one after the last, if that is chosen."""
    first = round((options["from_s"] or 0) / step_s)
    return first, max(round(options["to_s"] / step_s), first + 1) if options["to_s"] else None


def _with_progress(shown: _Shown) -> Generator[np.ndarray, None, None]:
    with console.progress("Filming", shown.most_frames) as update:
        for count, frame in enumerate(shown.frames):
            update(min(count, shown.most_frames))
            yield frame


@takes_options(WatchOptions)
def watch(driver: object, output: PathArgument | None = None, **options: Unpack[WatchOptions]) -> Path | None:
    """Show a driver in a window, as `coach watch` does, or write one episode as a video and return its path.

    Args:
        driver: Any driver that `benchmark` takes, or a benchmark's folder, whose episode is then played back.
        output: An .mp4 or .gif file. None opens a window.
    """
    path = new_video_path(output) if output else None
    if options["to_s"] and options["to_s"] <= (options["from_s"] or 0):
        raise InputError("--to is not after --from. Give both in seconds from the episode's beginning.")
    stored = _benchmarks_to_play_back(driver, options)
    episodes = _stored_episode(stored, options) if stored else _live_episodes(driver, options)
    with contextlib.closing(episodes):
        first = next(episodes)  # Any wrong input is refused here, before a file or a window is opened.
        if path:
            with contextlib.closing(_with_progress(first)) as frames:
                write_frames(path, frames, viewer.SIZE)
            console.say(f"Video: {path}")
        else:
            _show(shown.frames for shown in itertools.chain([first], episodes))
    return path


def _benchmarks_to_play_back(driver: object, options: WatchOptions) -> list[Path]:
    """Return the folders of the benchmarks that `driver` names. There are none if it is to drive anew."""
    if not isinstance(driver, str | Path) or driver in SCRIPTED:
        return []
    folder = as_path(driver, "driver")
    is_run = (folder / CHECKPOINT_FOLDER).is_dir()
    choosing = _FOR_STORED_EPISODES if is_run else (*_FOR_STORED_EPISODES, "routes")
    asks_for_new_drive = any(value is not None for name, value in options.items() if name not in choosing)
    if is_run and (asks_for_new_drive or options["town"] or options["episode"] is None):
        return []
    stored = files.benchmarks_in(folder / TEST_FOLDER if is_run else folder)
    if is_run and len(stored) > 1:
        raise InputError(
            f"The test of {driver} has several towns. Give {folder / TEST_FOLDER} in its place, and --town."
        )
    if stored and asks_for_new_drive:
        raise InputError(
            f"{driver} is a benchmark, whose episodes are fixed. Choose one with --episode, --town or --routes."
        )
    return stored


def _stored_episode(folders: list[Path], options: WatchOptions) -> _Episodes:
    load_scenario_types(options["scenario_types"])
    results = [files.read_benchmark(folder) for folder in folders]
    town = options["town"]
    matching = [result for result in results if not town or result.town == town_name(os.fspath(town))]
    if options["routes"]:
        yield _played_back(*_of_route(matching, options), options)
        return
    if len(matching) != 1:
        held = ", ".join(f"{result.path} ({result.town})" for result in results)
        raise InputError(f"Choose one of these benchmarks, by its folder or with --town: {held}.")
    result = matching[0]
    if not result.episodes:
        raise InputError(f"No episode of {result.path} has finished yet. Let the benchmark run.")
    by_number = {record.number: record for record in result.episodes}
    if options["episode"] not in by_number:
        worst = sorted(result.episodes, key=lambda record: record.score.driving_score or 0)[:10]
        raise InputError(
            f"Choose one of the {len(result.episodes)} finished episodes of {result.path} with --episode. Those with "
            f"the lowest driving scores are: {', '.join(str(record.number) for record in worst)}."
        )
    yield _played_back(result, by_number[options["episode"]], options)


def _of_route(results: list[BenchmarkResult], options: WatchOptions) -> tuple[BenchmarkResult, EpisodeRecord]:
    listed = [(result, record) for result in results for record in result.episodes if record.listing.route_id]
    by_name = {record.listing.route_name: (result, record) for result, record in listed}
    name, *others = map(str, options["routes"] or ())
    if others or options["episode"] is not None or not by_name:
        raise InputError("Choose one episode: by one id of a Leaderboard's route with --routes, or with --episode.")
    if name not in by_name:
        raise InputError(unknown_name("finished route", name, by_name))
    return by_name[name]


def _played_back(result: BenchmarkResult, record: EpisodeRecord, options: WatchOptions) -> _Shown:
    first, end = _steps(options, record.step_s)
    if first >= record.steps:
        raise ends_too_early(record.steps * record.step_s)
    shown_s = (min(end or record.steps, record.steps) - first) * record.step_s
    return _Shown(played_back(result, record, first, end), math.ceil(shown_s / STEP_SECONDS))


def _live_episodes(driver: object, options: WatchOptions) -> _Episodes:
    suite = chosen_suites(options["suite"] or "CoRL2017", options)[-1]
    parameters = CarlaEnvironmentParameters()
    choose_servers(parameters, options)
    backend = BackendChoice.of(parameters)
    suite_plan(suite).check(backend)
    spec = find_driver(driver, backend, options["agent_config"])
    episodes = suite_plan(suite).episodes(int(options["seed"] or 0))
    first = options["episode"]
    if first is None:
        first = max(episodes, key=lambda episode: episode.listing.task_index).number
    elif first >= len(episodes):
        raise InputError(f"{suite.name} has {len(episodes)} episodes here. Give an --episode below that.")
    spec = spec.ready_for(suite_town(suite), episodes[first:])
    other_car = other_car_note(spec.name, spec.car, episodes[first].scene.rules.car)
    if other_car:
        console.warn(other_car)
    with (
        tempfile.TemporaryDirectory() as logs,
        backend.open(suite_town(suite), spec.pipelines | viewer.SCREEN, 1, Path(logs)) as environment,
    ):
        warn_if_foreign(spec.data_origin, environment.backend.identity)
        actor = spec.make(environment, np.random.default_rng(0))
        for episode in episodes[first:]:
            environment.begin(0, replace(episode.suited_to(spec), patience_s=STALL_S))
            first_step, end_step = _steps(options, environment.episode(0).scene.step_s)
            title = title_of(episode.number, episode.listing)
            frames = viewer_frames(environment, actor, spec.pipelines, title, end_step, first_step)
            longest_s = (options["to_s"] or episode.time_limit_s) - (options["from_s"] or 0)
            yield _Shown(frames, max(math.ceil(longest_s / STEP_SECONDS), 1))


def _show(episodes: Iterable[Iterable[np.ndarray]]) -> None:
    with contextlib.closing(Window("coach watch", "`coach watch` without -o")) as window:
        is_paused = False
        for frames in episodes:
            for frame in frames:
                while True:
                    window.show(frame, _KEYS, 1 / STEP_SECONDS)
                    _, struck = window.keys()
                    if "space" in struck:
                        is_paused = not is_paused
                    if not is_paused or struck & {"escape", "return"}:
                        break
                if "escape" in struck:
                    return
                if "return" in struck:
                    break
