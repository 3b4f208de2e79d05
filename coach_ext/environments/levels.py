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
from types import ModuleType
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

#: Our extras, by the package that each installs.
_EXTRAS = {"ale_py": "atari", "mujoco": "mujoco", "pettingzoo": "multiagent", "mpe2": "multiagent"}
_PUSHT_PACKAGES = ("gym_pusht", "pymunk", "shapely", "skimage")
_OLD_GYM = (
    "it is written for the old `gym`, which is no longer maintained. Port it to Gymnasium, or wrap it with Shimmy's "
    "GymV21CompatibilityV0"
)
_VERSION_SUFFIX = re.compile(r"-v[0-9]+$")


def level_name(parameters: GymEnvironmentParameters) -> str:
    """Return the full name of the chosen level. Raises InputError if none is chosen."""
    if not parameters.level:
        choices = f": {', '.join(parameters.levels)}" if parameters.levels else ""
        raise parameters.error("level", f"none is chosen. Give one with -lvl{choices}.")
    return parameters.full_level_name(parameters.level)


def _import_module(module: str) -> ModuleType:
    """Import a module by the path of its file, or by its name, which is also looked for in the present folder."""
    folder = Path.cwd()
    if module.endswith(".py"):
        path = Path(module).expanduser().resolve(strict=True)
        folder = path.parent
        module = path.stem
        imported_file = getattr(sys.modules.get(module), "__file__", str(path))
        if imported_file != str(path):
            raise InputError(f"another module is called {module!r}. Rename the file")
    sys.path.insert(0, str(folder))
    try:
        importlib.invalidate_caches()
        return importlib.import_module(module)
    finally:
        sys.path.remove(str(folder))


def _is_from_old_gym(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "gym"


def _constructor(level: str) -> Callable[..., object]:
    """Return the class or function that "module:Name" or "file.py:Name" stands for."""
    module_name, _, name = level.rpartition(":")
    module = _import_module(module_name)
    constructor = getattr(module, name, None)
    if not callable(constructor):
        class_names = [member for member in dir(module) if member[0].isupper()]
        raise InputError(unknown_name("class", name, class_names))
    if any(_is_from_old_gym(base) for base in getattr(constructor, "__mro__", ())):
        raise InputError(_OLD_GYM)
    return constructor


def _successor_if_retired(level: str) -> str:
    """Return the successor of an id whose version Gymnasium has retired, such as Pendulum-v0, or else the same id."""
    registration = gymnasium.envs.registration
    with contextlib.suppress(gymnasium.error.Error):
        namespace, name, version = registration.parse_env_id(level)
        newest = registration.find_highest_version(namespace, name)
        if level not in gymnasium.registry and newest is not None and (version or 0) <= newest:
            return registration.get_env_id(namespace, name, newest)
    return level


def _mujoco_warning(text: str) -> None:
    """Print a warning of MuJoCo's.

    Its own handler leaves a log file in the present folder, even for a notice about Gymnasium's models.
    """
    if "deprecated" not in text:
        console.warn(f"MuJoCo: {text}")


def _make_registered(level: str, most_steps: int | None, keywords: dict[str, Any]) -> gymnasium.Env:
    """Make an environment by its id, or by the newest version of that if Gymnasium has retired this one.

    In "module:Id-v0", the module is the one that registers the id.
    """
    module, _, level_id = level.rpartition(":")
    if module:
        _import_module(module)
    elif level_id.startswith("ALE/"):
        _import_module("ale_py")
    level_id = _successor_if_retired(level_id)
    if level_id in gymnasium.registry and "mujoco" in str(gymnasium.registry[level_id].entry_point):
        importlib.import_module("mujoco").set_mju_user_warning(_mujoco_warning)
    return gymnasium.make(level_id, max_episode_steps=most_steps, **keywords)


def _make_from_class(level: str, most_steps: int | None, keywords: dict[str, object]) -> gymnasium.Env:
    environment = _constructor(level)(**keywords)
    if isinstance(environment, gymnasium.Env):
        return _limited(environment, most_steps)
    if _is_from_old_gym(type(environment)):
        raise InputError(_OLD_GYM)
    raise InputError("it is not a gymnasium.Env. Derive it from that")


@functools.singledispatch
def _make(parameters: GymEnvironmentParameters, level: str, keywords: dict[str, Any]) -> gymnasium.Env:
    """Make a plain Gymnasium environment. The functions below take over for other kinds of `parameters`."""
    keywords = dict(keywords)
    limit_in_keywords = keywords.pop("max_episode_steps", None)
    most_steps = parameters.max_episode_steps or limit_in_keywords
    is_id = ":" not in level or _VERSION_SUFFIX.search(level)
    if is_id:
        return _make_registered(level, most_steps, keywords)
    return _make_from_class(level, most_steps, keywords)


@_make.register
def _make_atari(parameters: AtariEnvironmentParameters, level: str, keywords: dict[str, object]) -> gymnasium.Env:
    from coach_ext.environments.atari import make_atari

    return _limited(make_atari(level, parameters, keywords), parameters.max_episode_steps)


@_make.register
def _make_team(parameters: PettingZooEnvironmentParameters, level: str, keywords: dict[str, object]) -> gymnasium.Env:
    from coach_ext.environments.team import Team

    constructor = _constructor(level if ":" in level else f"{level}:parallel_env")
    return _limited(Team(constructor(**keywords)), parameters.max_episode_steps)


def _limited(environment: gymnasium.Env, steps: int | None) -> gymnasium.Env:
    return gymnasium.wrappers.TimeLimit(environment, steps) if steps else environment


@contextlib.contextmanager
def _errors_explained(parameters: GymEnvironmentParameters) -> Iterator[None]:
    """Turn every error into an InputError about the level. A user's own code runs here, so anything may be raised."""
    level = level_name(parameters)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")
            yield
    except Exception as error:
        missing_package = error.name if isinstance(error, ModuleNotFoundError) else ""
        if missing_package in _PUSHT_PACKAGES and "pusht" in level:
            raise InputError(f"{missing_extra('pusht', level)} && pip install --no-deps gym-pusht") from None
        if missing_package in _EXTRAS:
            raise missing_extra(_EXTRAS[missing_package], level) from None
        if missing_package == "gym":
            reason = _OLD_GYM
        elif isinstance(error, InputError | gymnasium.error.Error):
            reason = str(error)
        else:
            reason = f"{type(error).__name__}: {error}"
        raise parameters.error("level", f"{level} cannot be made: {reason.rstrip('. ')}.") from error


def make_level(parameters: GymEnvironmentParameters, render_mode: str | None = None) -> gymnasium.Env:
    """Make one copy of the environment. Raises InputError if that fails, or if it lacks the `render_mode`."""
    keywords = dict(parameters.additional_simulator_parameters)
    if render_mode:
        keywords["render_mode"] = render_mode
    with _errors_explained(parameters):
        environment = _make(parameters, level_name(parameters), keywords)
    if render_mode and render_mode not in environment.metadata.get("render_modes", ()):
        environment.close()
        raise parameters.error("level", f"it has no render mode {render_mode!r}. Switch -r and the videos off.")
    return environment


class Examination(NamedTuple):
    """What `examine` finds out about an environment."""

    #: The name of what is really made, which may be the successor of a retired id.
    name: str
    task: Task
    #: False for a plain Gymnasium environment that nothing cuts short.
    is_limited: bool
    #: A digest of the user's own files that define it and its wrappers. None if they are all libraries'.
    code_sha256: str | None


def _code_digest(environment: object) -> str | None:
    """Return a digest of the user's own files that define an environment or its wrappers, or None if there are none."""
    classes = list(type(environment).__mro__)
    while hasattr(environment, "env"):
        environment = environment.env
        classes += type(environment).__mro__
    sources = set()
    for kind in classes:
        with contextlib.suppress(TypeError, OSError):  # A class of a notebook has no file.
            if not is_library(kind.__module__):
                sources.add(Path(inspect.getfile(kind)).read_bytes())
    return hashlib.sha256(b"".join(sorted(sources))).hexdigest() if sources else None


def _task_of(environment: gymnasium.Env) -> Task:
    """Return an environment's task, and tell the user of any observations that it leaves out."""
    team_task = getattr(environment.unwrapped, "team_task", None)
    if team_task is not None:
        return team_task
    task = Task.of(environment.observation_space, environment.action_space)
    texts = texts_in(environment.observation_space)
    if texts:
        console.say(f"Note: these observations are text, and are left out: {', '.join(texts)}.")
    return task


def _note_if_retired(level: str) -> None:
    asked = level.rpartition(":")[2]
    used = _successor_if_retired(asked)
    if used != asked and _VERSION_SUFFIX.search(asked):
        console.say(f"Note: Gymnasium has retired {asked}, so {used} is used. Its rules may differ.")


def examine(parameters: GymEnvironmentParameters) -> Examination:
    """Make the environment and describe it. It is reset and stepped once, so that a broken one is found at once."""
    with contextlib.closing(make_level(parameters)) as environment, _errors_explained(parameters):
        try:
            observation, _ = environment.reset(seed=0)
        except (TypeError, ValueError) as error:
            raise InputError(f"its reset(seed=0) gives no (observation, info) ({error}). Perhaps {_OLD_GYM}") from None
        task = _task_of(environment)
        actor = RandomActor(task.actions, np.random.default_rng(0))
        action = actor.act({}, slots=np.zeros(1, int))[0]
        outcome = environment.step(task.native_action(action, observation))
        if len(outcome) != 5:
            raise InputError(f"its step does not give five values, so {_OLD_GYM}")

        level = level_name(parameters)
        _note_if_retired(level)
        spec = environment.spec
        registered_limit = spec.max_episode_steps if spec else None
        return Examination(
            name=spec.id if spec else level,
            task=task,
            is_limited=bool(parameters.ends_by_itself or parameters.max_episode_steps or registered_limit),
            code_sha256=_code_digest(environment),
        )
