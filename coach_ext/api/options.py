"""The options that several commands and functions share."""

import copy
import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass

from coach_ext.benchmarks.suites import by_town
from coach_ext.core.errors import InputError
from coach_ext.core.origins import declared_at
from coach_ext.core.paths import PathArgument
from coach_ext.driving.roads.town import CLASSIC_TOWNS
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

#: The options of `BackendOptions`, by the preset's field that each sets.
_FIELDS = {"backend": "backend", "host": "host", "port": "port", "server_timeout_s": "timeout"}


def whole(name: str, value: object, least: int, most: int = 2**32 - 1) -> None:
    """Raise InputError unless a function's argument is None or a whole number in this range."""
    if value is not None and not (isinstance(value, numbers.Integral) and least <= int(value) <= most):
        raise InputError(f"{name} is {value!r}. Give a whole number from {least} to {most:,}.")


@dataclass(frozen=True)
class BackendOptions:
    backend: str | None = None
    host: str | None = None
    port: int | Sequence[int] | None = None
    timeout: float | None = None
    workers: int | None = None
    address: str | None = None

    def cluster(self, environment: EnvironmentParameters | None) -> Cluster | None:
        """None where nothing asks for Ray. With a real CARLA and no address, the workers are servers."""
        whole("workers", self.workers, 1)
        if self.address or (self.workers and not (environment and environment.has_servers)):
            return Cluster(self.address, self.workers)
        return None

    def apply(self, environment: CarlaEnvironmentParameters, *, has_ray: bool = True) -> CarlaEnvironmentParameters:
        if self.backend == "builtin":  # A preset's server is then beside the point.
            for field in (*_FIELDS, "num_servers"):
                setattr(environment, field, getattr(CarlaEnvironmentParameters, field))
        for field, option in _FIELDS.items():
            if (value := getattr(self, option)) is not None:
                with declared_at(f"--{option}"):
                    setattr(environment, field, value)
        if self.workers and not (has_ray and self.cluster(environment)):
            with declared_at("-n"):
                environment.num_servers = self.workers
        environment.validate()
        return environment


def changed_preset(
    preset: PathArgument | BasicRLGraphManager,
    overrides: str | Sequence[str],
    level: str | None,
    options: BackendOptions,
) -> BasicRLGraphManager:
    """A graph manager that is given is copied."""
    texts = [overrides] if isinstance(overrides, str) else overrides
    if isinstance(preset, BasicRLGraphManager):
        graph, preset = copy.deepcopy(preset), preset.name or "The preset"
        apply_overrides(graph, *texts)
    else:
        graph = load_preset(preset, texts)
    if isinstance(environment := graph.env_params, CarlaEnvironmentParameters):
        options.apply(environment)
    else:
        given = {f"--{name}": getattr(options, name) for name in _FIELDS.values()} | {
            "-lvl": None if environment else level
        }
        for flag in (flag for flag, value in given.items() if value is not None):
            lacks = "no driving simulator" if environment else "no environment"
            raise InputError(f"{preset} has {lacks}, so {flag} has no use. Leave it out.")
    graph.validate()
    if level:
        target = graph.preset_validation_params
        with declared_at(f"-lvl {level}"):
            graph.choose_level(town_name(level))
        # Again: a new level drops the preset's targets, not the user's.
        if graph.preset_validation_params is not target:
            apply_overrides(graph, *texts)
    return graph


@dataclass(frozen=True)
class SuiteOptions:
    """Which part of a suite is run, and how."""

    town: str | None = None
    tasks: Sequence[str] | None = None
    weathers: Sequence[int] | None = None
    routes: Sequence[int | str] | None = None
    scenarios: PathArgument | None = None
    rules: str | None = None

    def suites(self, suite: PathArgument | Suite) -> list[Suite]:
        """One for each town. CoRL2017 and NoCrash are run in both of theirs, if they are given by name alone."""
        town = self.town and town_name(os.fspath(self.town))
        if isinstance(suite, Suite):
            suites = [copy.deepcopy(suite)]
        elif not isinstance(suite, str | os.PathLike):
            raise InputError(f"{suite!r} is no suite. Give a name such as 'NoCrash', a preset, or CoRL2017('Town02').")
        elif official := OFFICIAL_SUITES.get(name := os.fspath(suite)):
            suites = [official(name) for name in ([town] if town else CLASSIC_TOWNS)]
        elif name in LEADERBOARD_SUITES or name.lower().endswith(".xml"):
            with declared_at("--suite"):
                suites = [LeaderboardSuite(name)]
        else:
            suites = [load_suite(name)]
        given = {option: value for option, value in (vars(self) | {"town": town}).items() if value is not None}
        for item in suites:
            for option, value in given.items():
                if not hasattr(
                    item, field := f"only_{option}" if option in ("tasks", "weathers", "routes") else option
                ):
                    others = (
                        "--town or --routes" if option in ("tasks", "weathers") else "--town, --tasks or --weathers"
                    )
                    raise InputError(f"--{option} has no use with {item.name}. Choose a part of it with {others}.")
                with declared_at(f"--{option}"):
                    setattr(item, field, value)
            item.validate()
        return [part for item in suites for part in by_town(item)]
