"""Makes one copy of the environment that a preset names."""

import contextlib
import functools
import hashlib
import importlib
import inspect
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from coach_ext.core import console
from coach_ext.core.errors import InputError, missing_extra, unknown_name
from coach_ext.core.fingerprint import is_library
from coach_ext.data.task import Task
from coach_ext.data.transitions import texts_in
from coach_ext.environments.exploration import RandomActor
from coach_ext.parameters.tasks import (
    AtariEnvironmentParameters,
    GymEnvironmentParameters,
    PettingZooEnvironmentParameters,
)

_EXTRAS = {"ale_py": "atari", "mujoco": "mujoco", "pettingzoo": "multiagent", "mpe2": "multiagent"}
_PUSHT_PACKAGES = ("gym_pusht", "pymunk", "shapely", "skimage")
_OLD_GYM = (
    "it is written for the old `gym`, which is no longer maintained. Port it to Gymnasium, or wrap it with Shimmy's "
    "GymV21CompatibilityV0"
)


def level_name(parameters: GymEnvironmentParameters) -> str:
    if not parameters.level:
        choices = f": {', '.join(parameters.levels)}" if parameters.levels else ""
        raise parameters.error("level", f"none is chosen. Give one with -lvl{choices}.")
    return parameters.full_level_name(parameters.level)


def _imported(module: str) -> Any:
    """A module's name, which may be in the present folder, or the path of its file."""
    folder = Path.cwd()
    if module.endswith(".py"):
        path = Path(module).expanduser().resolve(strict=True)
        folder, module = path.parent, path.stem
        if getattr(sys.modules.get(module), "__file__", str(path)) != str(path):
            raise InputError(f"another module is called {module!r}. Rename the file")
    sys.path.insert(0, str(folder))
    try:
        importlib.invalidate_caches()
        return importlib.import_module(module)
    finally:
        sys.path.remove(str(folder))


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


def _mujoco_warning(text: str) -> None:
    """MuJoCo's own handler leaves a log file in the present folder, even for a notice about Gymnasium's models."""
    if "deprecated" not in text:
        console.warn(f"MuJoCo: {text}")


def _gymnasium(level: str, keywords: dict[str, Any]) -> Any:
    if ":" not in level or re.search(r"-v[0-9]+$", level):
        module, _, level = level.rpartition(":")
        if module or level.startswith("ALE/"):
            _imported(module or "ale_py")
        level = _newest_id(level)
        if level in gymnasium.registry and "mujoco" in str(gymnasium.registry[level].entry_point):
            importlib.import_module("mujoco").set_mju_user_warning(_mujoco_warning)
        return gymnasium.make(level, max_episode_steps=keywords.pop("max_episode_steps", None), **keywords)
    limit = keywords.pop("max_episode_steps", None)
    environment = _constructor(level)(**keywords)
    if not isinstance(environment, gymnasium.Env):
        old = type(environment).__module__.partition(".")[0] == "gym"
        raise InputError(_OLD_GYM if old else "it is not a gymnasium.Env. Derive it from that")
    return _limited(environment, limit)


@functools.singledispatch
def _make(parameters: GymEnvironmentParameters, level: str, keywords: dict[str, Any]) -> Any:
    limit = parameters.max_episode_steps
    return _gymnasium(level, keywords | ({"max_episode_steps": limit} if limit else {}))


@_make.register
def _atari(parameters: AtariEnvironmentParameters, level: str, keywords: dict[str, Any]) -> Any:
    from coach_ext.environments.atari import make_atari

    return _limited(make_atari(level, parameters, keywords), parameters.max_episode_steps)


@_make.register
def _team(parameters: PettingZooEnvironmentParameters, level: str, keywords: dict[str, Any]) -> Any:
    from coach_ext.environments.team import Team

    made = _constructor(level if ":" in level else f"{level}:parallel_env")(**keywords)
    return _limited(Team(made), parameters.max_episode_steps)


def _limited(environment: gymnasium.Env, steps: int | None) -> gymnasium.Env:
    return gymnasium.wrappers.TimeLimit(environment, steps) if steps else environment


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
        if package in _PUSHT_PACKAGES and "pusht" in level:
            raise InputError(f"{missing_extra('pusht', level)} && pip install --no-deps gym-pusht") from None
        if package in _EXTRAS:
            raise missing_extra(_EXTRAS[package], level) from None
        reason = (
            str(error) if isinstance(error, InputError | gymnasium.error.Error) else f"{type(error).__name__}: {error}"
        )
        raise parameters.error(
            "level", f"{level} cannot be made: {_OLD_GYM if package == 'gym' else reason.rstrip('. ')}."
        ) from error


def make_level(parameters: GymEnvironmentParameters, render_mode: str | None = None) -> gymnasium.Env:
    keywords = parameters.additional_simulator_parameters | ({"render_mode": render_mode} if render_mode else {})
    with _explained(parameters):
        environment: gymnasium.Env = _make(parameters, level_name(parameters), keywords)
    if render_mode and render_mode not in environment.metadata.get("render_modes", ()):
        environment.close()
        raise parameters.error("level", f"it has no render mode {render_mode!r}. Switch -r and the videos off.")
    return environment


class Examination(NamedTuple):
    #: Of what is really made.
    name: str
    task: Task
    #: False for a plain Gymnasium environment that nothing cuts short.
    is_limited: bool
    #: Of the user's own files that define it and its wrappers. None if they are all libraries'.
    code_sha256: str | None


def _code_digest(environment: Any) -> str | None:
    kinds = list(type(environment).__mro__)
    while hasattr(environment, "env"):
        environment = environment.env
        kinds += type(environment).__mro__
    files = set()
    for kind in kinds:
        with contextlib.suppress(TypeError, OSError):  # A class of a notebook has no file.
            if not is_library(kind.__module__):
                files.add(Path(inspect.getfile(kind)).read_bytes())
    return hashlib.sha256(b"".join(sorted(files))).hexdigest() if files else None


def examine(parameters: GymEnvironmentParameters) -> Examination:
    """It is reset and stepped once, so that a broken one is found before any work."""
    with contextlib.closing(make_level(parameters)) as environment, _explained(parameters):
        try:
            observation, _ = environment.reset(seed=0)
        except (TypeError, ValueError) as error:
            raise InputError(f"its reset(seed=0) gives no (observation, info) ({error}). Perhaps {_OLD_GYM}") from None
        task = getattr(environment.unwrapped, "team_task", None)
        if task is None:
            task = Task.of(environment.observation_space, environment.action_space)
            if texts := texts_in(environment.observation_space):
                console.say(f"Note: these observations are text, and are left out: {', '.join(texts)}.")
        action = RandomActor(task.actions, np.random.default_rng(0)).act({}, np.zeros(1, int))[0]
        if len(environment.step(task.native_action(action, observation))) != 5:
            raise InputError(f"its step does not give five values, so {_OLD_GYM}")
        spec = environment.spec
        limited = parameters.ends_by_itself or parameters.max_episode_steps or (spec and spec.max_episode_steps)
        asked = level_name(parameters).rpartition(":")[2]
        if _newest_id(asked) != asked and re.search(r"-v[0-9]+$", asked):
            console.say(f"Note: Gymnasium has retired {asked}, so {_newest_id(asked)} is used. Its rules may differ.")
        return Examination(spec.id if spec else level_name(parameters), task, bool(limited), _code_digest(environment))
