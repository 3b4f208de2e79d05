"""Draws the episodes of `coach_ext/Town-v0`: from a suite, from listed routes, or as a recording makes them up."""

import abc
from dataclasses import replace
from typing import cast

import numpy as np

from coach_ext.api.choosing import suites_in
from coach_ext.api.gym_options import NAME, TownOptions
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.corl2017.suites import task_routes, usual_time_limit_s
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.protocols import FAMILIES, for_practice
from coach_ext.benchmarks.random_episodes import RandomEpisodes
from coach_ext.benchmarks.record import Listing
from coach_ext.benchmarks.suite_routes import episodes_in_their_towns
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.core.origins import declared_at
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.world import Scene
from coach_ext.parameters.driving import DrivingTask
from coach_ext.simulator.facts import check_traffic


class EpisodeSource(abc.ABC):
    @abc.abstractmethod
    def draw(self, seed: int) -> Episode:
        """Return the episode of a seed. Its scene names its town."""


class _OfSuite(EpisodeSource):
    def __init__(self, options: TownOptions) -> None:
        assert options.suite is not None
        towns = options.choices("town") or [None]
        suites = [part for town in towns for part in suites_in(options.suite, town, options.choices("routes"))]
        for suite in suites:
            suite_plan(suite).check(BackendChoice())
        self._episodes = episodes_in_their_towns(suites, 0)
        if options.collision_ends_episode is not None:
            raise options.error("collision_ends_episode", "the suite's protocol decides that. Leave it out.")

    def draw(self, seed: int) -> Episode:
        episode = self._episodes[np.random.default_rng(seed).integers(len(self._episodes))]
        return replace(episode, scene=replace(episode.scene, seed=seed))


class _MadeUp(EpisodeSource):
    def __init__(self, options: TownOptions) -> None:
        self._options = options
        conditions = options.conditions
        assert conditions.protocol
        collision_ends = options.collision_ends_episode is not False
        self._protocol = for_practice(FAMILIES[conditions.protocol], collision_ends=collision_ends)
        # A change of lane that nothing announces could not be learnt.
        has_route = any(pipeline.raw.truth for pipeline in options.pipelines().values())
        changes_lanes = options.target_point or options.lane_change_commands or has_route
        self._made_up = RandomEpisodes(self._protocol, conditions, changes_lanes=changes_lanes)
        self._made_up.check()
        names = options.choices("town") or conditions.towns or ["Town01"]
        self._towns = [(str(name), load_town(name)) for name in names]
        self._routes = {}
        for name, town in self._towns:
            if not conditions.towns:  # Otherwise it takes as many of them as there is room for round the start.
                cars = max(options.choices("cars") or [conditions.max_cars])
                check_traffic(town, cars, max(options.choices("walkers") or [conditions.max_walkers]))
            if options.routes:
                with declared_at(NAME):
                    task = DrivingTask("routes", cast(str, options.routes))
                task.validate()
                self._routes[name] = task_routes(town, task)

    def draw(self, seed: int) -> Episode:
        random = np.random.default_rng(seed)
        name, town = self._towns[random.integers(len(self._towns))]
        layouts = self._options.scenery_layouts or self._made_up.conditions.scenery_layouts
        episode = self._made_up.varied(town, name, int(random.integers(layouts)), seed, "gymnasium", seed)
        if self._routes:
            number = int(random.integers(len(self._routes[name])))
            route = self._routes[name][number]
            scene = replace(episode.scene, start=route.start, route=None)
            episode = Episode(
                self._protocol, scene, route.goal, usual_time_limit_s(route.length_m), listing=Listing(route=number)
            )
        return replace(episode, scene=self._with_choices(episode.scene, random))

    def _with_choices(self, scene: Scene, random: np.random.Generator) -> Scene:
        for name in ("weather", "cars", "walkers"):
            choices = self._options.choices(name)
            if choices:
                scene = replace(scene, **{name: int(random.choice(choices))})  # type: ignore[arg-type]
        return scene


def episode_source(options: TownOptions) -> EpisodeSource:
    return _MadeUp(options) if options.suite is None else _OfSuite(options)
