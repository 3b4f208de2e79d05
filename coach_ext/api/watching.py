"""Shows a driver, or an episode of a benchmark, in a window or as a video."""

import contextlib
import itertools
import tempfile
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.api.options import BackendOptions, SuiteOptions, whole
from coach_ext.benchmarks import dashboard
from coach_ext.benchmarks import folder as files
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.drivers.finding import SCRIPTED, find_driver, warn_if_foreign
from coach_ext.benchmarks.episode import STALL_S
from coach_ext.benchmarks.playback import replayed
from coach_ext.benchmarks.suites import at_rate, check_suite, suite_episodes, suite_town
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.core.paths import PathArgument, as_path
from coach_ext.core.video import new_video_path, write_frames
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.environments.keyboard import Window
from coach_ext.loader.coach_spellings import town_name
from coach_ext.parameters.driving import CarlaEnvironmentParameters, Suite
from coach_ext.policy.saved import CHECKPOINT_FOLDER

_KEYS = "Space pauses, Enter skips to the next episode, and Escape ends."
#: For each episode, its frames.
_Episodes = Generator[Iterable[np.ndarray], None, None]


def watch(
    driver: Any,
    output: PathArgument | None = None,
    *,
    episode: int | None = None,
    suite: PathArgument | Suite | None = None,
    town: str | None = None,
    tasks: Sequence[str] | None = None,
    weathers: Sequence[int] | None = None,
    seed: int | None = None,
    backend: str | None = None,
    host: str | None = None,
    port: int | Sequence[int] | None = None,
    timeout: float | None = None,
    routes: Sequence[int | str] | None = None,
    scenarios: PathArgument | None = None,
    rules: str | None = None,
    agent_config: PathArgument | None = None,
) -> Path | None:
    """Show a driver in a window, as `coach watch` does, or write one episode as a video and return its path.

    Args:
        driver: Any driver that `benchmark` takes, or a benchmark's folder, whose episode is then played again.
        output: An .mp4 or .gif file. None opens a window.
        episode: The episode's number in the benchmark or the suite. None begins with the last task's first route. With
            a run folder and no other option, it is an episode of that run's test.
        suite: As `benchmark` takes it. None is CoRL2017.
        town: Where the suite is run. None is its own town, or the last of its towns, such as Town02.
        tasks: The names of the tasks to show. None is all.
        weathers: The ids of the weathers to show. None is all.
        seed: It decides the traffic and the lights. None is 0.
        backend: The simulator: "builtin", "carla08" or "carla09".
        host: The address of a running CARLA server.
        port: Its port.
        timeout: How many seconds the server may be silent.
        routes: The ids of the Leaderboard's routes to show. None is all.
        scenarios: For a route file of Leaderboard 1.0, its JSON file of scenarios.
        rules: The Leaderboard's version, "1.0", "2.0" or "2.1". None is the suite's own.
        agent_config: What a Leaderboard agent's `setup` is given.
    """
    whole("episode", episode, 0)
    whole("seed", seed, 0)
    path, options = new_video_path(output) if output else None, BackendOptions(backend, host, port, timeout)
    source = as_path(driver, "driver") if isinstance(driver, str | Path) and driver not in SCRIPTED else None
    stored = files.benchmarks_in(source) if source else []
    is_live = options != BackendOptions() or any(
        item is not None for item in (suite, tasks, weathers, seed, routes, scenarios, rules)
    )
    if source and (source / CHECKPOINT_FOLDER).is_dir() and (is_live or town or episode is None):
        stored = []
    if stored and is_live:
        raise InputError(f"{driver} is a benchmark, whose episodes are fixed. Choose one with --episode and --town.")
    if stored:
        episodes = _stored_episodes(stored, town, episode)
    else:
        chosen = SuiteOptions(town, tasks, weathers, routes, scenarios, rules).suites(suite or "CoRL2017")[-1]
        episodes = _live_episodes(driver, chosen, episode, int(seed or 0), options, agent_config)
    with contextlib.closing(episodes):
        first = next(episodes)  # Any wrong input is refused here, before a file or a window is opened.
        if path:
            write_frames(path, first, dashboard.SIZE)
            console.say(f"Video: {path}")
        else:
            _show(itertools.chain([first], episodes))
    return path


def _stored_episodes(folders: list[Path], town: str | None, number: int | None) -> _Episodes:
    every = list(map(files.read_benchmark, folders))
    results = [result for result in every if town_name(town or result.town) == result.town]
    if len(results) != 1:
        held = ", ".join(f"{result.path} ({result.town})" for result in every)
        raise InputError(f"Choose one of these benchmarks, by its folder or with --town: {held}.")
    (result,) = results
    if not result.episodes:
        raise InputError(f"No episode of {result.path} has finished yet. Let the benchmark run.")
    if not (found := [item for item in result.episodes if item.number == number]):
        worst = sorted(result.episodes, key=lambda item: item.driving_score or 0)[:10]
        raise InputError(
            f"Choose one of the {len(result.episodes)} finished episodes of {result.path} with --episode. Those with "
            f"the lowest driving scores are: {', '.join(str(item.number) for item in worst)}."
        )
    yield replayed(result, found[0])


def _live_episodes(
    driver: Any, suite: Suite, number: int | None, seed: int, options: BackendOptions, agent_config: PathArgument | None
) -> _Episodes:
    check_suite(suite, choice := BackendChoice.of(options.apply(CarlaEnvironmentParameters())))
    actor = find_driver(driver, choice, agent_config)
    planned = at_rate(suite_episodes(suite, seed), actor.step_s)
    if number is None:
        number = min(planned, key=lambda entry: -entry.task_index).episode.number
    elif number >= len(planned):
        raise InputError(f"{suite.name} has {len(planned)} episodes here. Give an --episode below that.")
    with (
        tempfile.TemporaryDirectory() as logs,
        choice.open(suite_town(suite), actor.pipelines | dashboard.SCREEN, 1, Path(logs)) as environment,
    ):
        warn_if_foreign(actor.data_origin, environment.backend.identity)
        made = actor.make(environment, np.random.default_rng(0))
        for entry in planned[number:]:
            environment.begin(0, replace(entry.episode, patience_s=STALL_S))
            yield dashboard.frames(environment, made, actor.pipelines, f"Episode {entry.episode.number}, {entry.task}")


def _show(episodes: Iterable[Iterable[np.ndarray]]) -> None:
    with contextlib.closing(Window("coach watch", "`coach watch` without -o")) as window:
        is_paused = False
        for frames in episodes:
            for frame in frames:
                while True:
                    window.show(frame, _KEYS, 1 / STEP_SECONDS)
                    _, struck = window.keys()
                    is_paused ^= "space" in struck
                    if not is_paused or struck & {"escape", "return"}:
                        break
                if "escape" in struck:
                    return
                if "return" in struck:
                    break
