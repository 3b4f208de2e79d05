"""Turns options into what they choose: a backend, a cluster, a changed preset, or a part of a suite."""

import copy
import os
from collections.abc import Mapping, Sequence

from coach_ext.api.options import BackendOptions, PresetChanges, ServerOptions, SuiteOptions
from coach_ext.benchmarks.backends import BACKENDS
from coach_ext.benchmarks.own_scenarios import load_scenario_types
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.core.errors import InputError
from coach_ext.core.origins import declared_at
from coach_ext.core.paths import PathArgument
from coach_ext.driving.roads.town import CARLA08_TOWNS
from coach_ext.graph.manager import BasicRLGraphManager
from coach_ext.loader.coach_spellings import town_name
from coach_ext.loader.overrides import apply_overrides
from coach_ext.loader.presets import load_preset, load_suite
from coach_ext.parameters.driving import (
    LEADERBOARD_SUITES,
    OFFICIAL_SUITES,
    CarlaEnvironmentParameters,
    LeaderboardSuite,
    Suite,
)
from coach_ext.parameters.tasks import EnvironmentParameters
from coach_ext.workers.pool import Cluster

#: By the option, the field of a preset's environment that it sets.
_SERVER_FIELDS = {"backend": "backend", "host": "host", "port": "port", "timeout": "server_timeout_s"}
#: By the option, the field of a suite that it sets.
_SUITE_FIELDS = {
    "town": "town",
    "tasks": "only_tasks",
    "weathers": "only_weathers",
    "routes": "only_routes",
    "scenarios": "scenarios",
    "rules": "rules",
}


def _given(options: Mapping[str, object], fields: Mapping[str, str]) -> dict[str, object]:
    """Return by name those of the options in `fields` that have a value."""
    return {name: options[name] for name in fields if options.get(name) is not None}


def cluster_of(options: BackendOptions, environment: EnvironmentParameters | None) -> Cluster | None:
    """Return the Ray cluster that the options ask for, or None. On a real CARLA, workers alone mean servers."""
    has_servers = environment is not None and environment.has_servers
    if options["address"] or (options["workers"] and not has_servers):
        return Cluster(options["address"], options["workers"])
    return None


def choose_servers(environment: CarlaEnvironmentParameters, options: ServerOptions, count: int | None = None) -> None:
    """Set an environment's backend and its servers, of which `count` are to be started."""
    name = options["backend"]
    if name and not BACKENDS[name].capabilities.has_servers:  # A preset's server is then beside the point.
        for field in (*_SERVER_FIELDS.values(), "num_servers"):
            setattr(environment, field, getattr(CarlaEnvironmentParameters, field))
    for option, value in _given(options, _SERVER_FIELDS).items():
        with declared_at(f"--{option}"):
            setattr(environment, _SERVER_FIELDS[option], value)
    if count:
        with declared_at("-n"):
            environment.num_servers = count
    environment.validate()


def choose_backend(environment: CarlaEnvironmentParameters, options: BackendOptions) -> None:
    """Set an environment's backend and its servers. Workers that are not Ray's are servers."""
    choose_servers(environment, options)
    if options["workers"] and not cluster_of(options, environment):
        choose_servers(environment, options, options["workers"])


def _refuse_driving_options(name: object, environment: EnvironmentParameters | None, changes: PresetChanges) -> None:
    flags = [f"--{option}" for option in _given(changes, _SERVER_FIELDS)]
    if changes["level"] is not None and not environment:
        flags.append("-lvl")
    if flags:
        lacking = "no driving simulator" if environment else "no environment"
        raise InputError(f"{name} has {lacking}, so {flags[0]} has no use. Leave it out.")


def changed_preset(preset: PathArgument | BasicRLGraphManager, changes: PresetChanges) -> BasicRLGraphManager:
    """Return a valid graph manager with these changes. One that is given stays as it is."""
    overrides = [changes["overrides"]] if isinstance(changes["overrides"], str) else changes["overrides"]
    if isinstance(preset, BasicRLGraphManager):
        name = preset.name or "The preset"
        graph = copy.deepcopy(preset)
        apply_overrides(graph, *overrides)
    else:
        name = os.fspath(preset)
        graph = load_preset(preset, overrides)
    if isinstance(graph.env_params, CarlaEnvironmentParameters):
        choose_backend(graph.env_params, changes)
    else:
        _refuse_driving_options(name, graph.env_params, changes)
    graph.validate()
    if changes["level"]:
        level = os.fspath(changes["level"])
        targets = graph.preset_validation_params
        with declared_at(f"-lvl {level}"):
            graph.choose_level(town_name(level))
        if graph.preset_validation_params is not targets:
            apply_overrides(graph, *overrides)  # A new level drops the preset's targets, but must keep the user's.
    return graph


def _declared_suites(suite: PathArgument | Suite, town: str | None) -> list[Suite]:
    """Return a new copy of what a user has named. CoRL2017 and NoCrash give one for each of their towns."""
    if isinstance(suite, Suite):
        return [copy.deepcopy(suite)]
    if not isinstance(suite, str | os.PathLike):
        raise InputError(f"{suite!r} is no suite. Give a name such as 'NoCrash', a preset, or CoRL2017('Town02').")
    name = os.fspath(suite)
    if name in OFFICIAL_SUITES:
        towns = [town] if town else CARLA08_TOWNS
        return [OFFICIAL_SUITES[name](each) for each in towns]
    if name in LEADERBOARD_SUITES or name.lower().endswith(".xml"):
        with declared_at("--suite"):
            return [LeaderboardSuite(name)]
    return [load_suite(name)]


def _narrow(suite: Suite, chosen: Mapping[str, object]) -> None:
    for name, value in chosen.items():
        if not hasattr(suite, _SUITE_FIELDS[name]):
            others = "--town or --routes" if name in ("tasks", "weathers") else "--town, --tasks or --weathers"
            raise InputError(f"--{name} has no use with {suite.name}. Choose a part of it with {others}.")
        with declared_at(f"--{name}"):
            setattr(suite, _SUITE_FIELDS[name], value)
    suite.validate()


def _narrowed_suites(suite: PathArgument | Suite, options: SuiteOptions) -> list[Suite]:
    town = town_name(os.fspath(options["town"])) if options["town"] else None
    load_scenario_types(options["scenario_types"])
    suites = _declared_suites(suite, town)
    for declared in suites:
        _narrow(declared, _given({**options, "town": town}, _SUITE_FIELDS))
    return suites


def declared_suite(suite: PathArgument | Suite, options: SuiteOptions) -> Suite:
    """Return the part of a suite that the options choose. Of CoRL2017 and NoCrash, it is the first town's."""
    return _narrowed_suites(suite, options)[0]


def suites_in(suite: PathArgument | Suite, town: PathArgument | None, routes: Sequence[object]) -> list[Suite]:
    """Return a suite as one for each of its towns. A `town`, or the ids of `routes`, choose a part of it."""
    name = town_name(os.fspath(town)) if town else None
    suites = _declared_suites(suite, name)
    for declared in suites:
        _narrow(declared, _given({"town": name, "routes": routes or None}, _SUITE_FIELDS))
    return [part for declared in suites for part in suite_plan(declared).by_town()]


def chosen_suites(suite: PathArgument | Suite, options: SuiteOptions) -> list[Suite]:
    """Return the part of a suite that the options choose, as one suite for each of its towns."""
    return [part for declared in _narrowed_suites(suite, options) for part in suite_plan(declared).by_town()]
