"""Makes one copy of the environment that a preset names."""

import contextlib
import importlib
import importlib.util
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium

from coach_ext.core.errors import InputError, missing_extra, unknown_name
from coach_ext.data.task import Task
from coach_ext.parameters.tasks import (
    AtariEnvironmentParameters,
    GymEnvironmentParameters,
    PettingZooEnvironmentParameters,
)

_EXTRAS = {"ale_py": "atari", "pettingzoo": "multiagent", "mpe2": "multiagent"}
_OLD_GYM = (
    "it is written for the old `gym`, which is no longer maintained. Port it to Gymnasium, or wrap it with Shimmy's "
    "GymV21CompatibilityV0"
)


def level_name(parameters: GymEnvironmentParameters) -> str:
    if not parameters.level:
        choices = f": {', '.join(parameters.levels)}" if parameters.levels else ""
        raise parameters.error("level", f"none is chosen. Give one with -lvl{choices}.")
    return parameters.levels.get(parameters.level.lower(), parameters.level)


def _imported(module: str) -> Any:
    if not module.endswith(".py"):
        sys.path.append(".")  # A command, unlike `python`, does not look in the present folder.
        try:
            return importlib.import_module(module)
        finally:
            sys.path.remove(".")
    specification = importlib.util.spec_from_file_location(Path(module).stem, Path(module).expanduser())
    assert specification and specification.loader
    specification.loader.exec_module(loaded := importlib.util.module_from_spec(specification))
    return loaded


def _constructor(level: str) -> Callable[..., Any]:
    module_name, _, name = level.rpartition(":")
    module = _imported(module_name)
    if not callable(found := getattr(module, name, None)):
        raise InputError(unknown_name("class", name, [item for item in dir(module) if item[0].isupper()]))
    if any(kind.__module__.partition(".")[0] == "gym" for kind in getattr(found, "__mro__", ())):
        raise InputError(_OLD_GYM)
    return found


def _newest_id(level: str) -> str:
    """An id whose version Gymnasium has retired, such as Pendulum-v0, stands for its successor."""
    registered = gymnasium.envs.registration
    with contextlib.suppress(gymnasium.error.Error):
        namespace, name, version = registered.parse_env_id(level)
        newest = registered.find_highest_version(namespace, name)
        if level not in gymnasium.registry and newest is not None and (version or 0) <= newest:
            return registered.get_env_id(namespace, name, newest)
    return level


def _gymnasium(level: str, keywords: dict[str, Any]) -> Any:
    if ":" not in level or re.search(r"-v[0-9]+$", level):
        module, _, level = level.rpartition(":")
        if module or level.startswith("ALE/"):
            _imported(module or "ale_py")
        return gymnasium.make(_newest_id(level), max_episode_steps=keywords.pop("max_episode_steps", None), **keywords)
    limit = keywords.pop("max_episode_steps", None)
    environment = _constructor(level)(**keywords)
    if not isinstance(environment, gymnasium.Env):
        old = type(environment).__module__.partition(".")[0] == "gym"
        raise InputError(_OLD_GYM if old else "it is not a gymnasium.Env. Derive it from that")
    return gymnasium.wrappers.TimeLimit(environment, limit) if limit else environment


def _make(parameters: GymEnvironmentParameters, render_mode: str | None) -> Any:
    level, limit = level_name(parameters), parameters.max_episode_steps
    keywords = parameters.additional_simulator_parameters | ({"render_mode": render_mode} if render_mode else {})
    if isinstance(parameters, AtariEnvironmentParameters):
        from coach_ext.environments.atari import make_atari

        environment = make_atari(level, parameters, keywords)
    elif isinstance(parameters, PettingZooEnvironmentParameters):
        from coach_ext.environments.team import Team

        environment = Team(_constructor(level if ":" in level else f"{level}:parallel_env")(**keywords))
    else:
        return _gymnasium(level, keywords | ({"max_episode_steps": limit} if limit else {}))
    return gymnasium.wrappers.TimeLimit(environment, limit) if limit else environment


@contextlib.contextmanager
def _explained(parameters: GymEnvironmentParameters) -> Iterator[None]:
    """A user's own code runs here, so anything may be raised."""
    level = level_name(parameters)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")
            yield
    except Exception as error:
        package = error.name if isinstance(error, ModuleNotFoundError) else ""
        if package in _EXTRAS:
            raise missing_extra(_EXTRAS[package], level) from None
        reason = (
            str(error) if isinstance(error, InputError | gymnasium.error.Error) else f"{type(error).__name__}: {error}"
        )
        raise parameters.error(
            "level", f"{level} cannot be made: {_OLD_GYM if package == 'gym' else reason.rstrip('. ')}."
        ) from error


def make_level(parameters: GymEnvironmentParameters, render_mode: str | None = None) -> gymnasium.Env:
    with _explained(parameters):
        environment: gymnasium.Env = _make(parameters, render_mode)
    if render_mode and render_mode not in environment.metadata.get("render_modes", ()):
        environment.close()
        raise parameters.error("level", f"it has no render mode {render_mode!r}. Switch -r and the videos off.")
    return environment


def examine(parameters: GymEnvironmentParameters) -> tuple[str, Task]:
    """What is really made, and its spaces. It is reset once, so that a broken one is found before any work."""
    with contextlib.closing(make_level(parameters)) as environment, _explained(parameters):
        try:
            _, info = environment.reset(seed=0)
        except (TypeError, ValueError) as error:
            raise InputError(f"its reset(seed=0) gives no (observation, info) ({error}). Perhaps {_OLD_GYM}") from None
        if not isinstance(info, dict):
            raise InputError(f"its reset gives no (observation, info), so {_OLD_GYM}")
        team = (
            getattr(environment.unwrapped, "task", None)
            if isinstance(parameters, PettingZooEnvironmentParameters)
            else None
        )
        name = environment.spec.id if environment.spec else level_name(parameters)
        return name, team or Task.of(environment.observation_space, environment.action_space)
