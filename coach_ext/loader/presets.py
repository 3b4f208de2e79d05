"""Finds a preset file and runs it. Whatever goes wrong in it is reported with its line."""

import ast
import difflib
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from coach_ext.core.declared import Declared
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.origins import Origin
from coach_ext.core.plain import to_json
from coach_ext.graph.manager import BasicRLGraphManager
from coach_ext.loader import coach_spellings
from coach_ext.loader.coach_modules import MODULE_NAMES, coach_imports
from coach_ext.loader.coach_tasks import plain_replay_size
from coach_ext.loader.overrides import apply_overrides
from coach_ext.parameters.driving import (
    LEADERBOARD_SUITES,
    OFFICIAL_SUITES,
    CarlaEnvironmentParameters,
    DrivingSuite,
    LeaderboardSuite,
    Suite,
)

_Wanted = TypeVar("_Wanted")

_PACKAGE = Path(__file__).parents[1]
#: The titles of those of Coach's environments that we lack, by the word with which their modules' names begin.
_UNSUPPORTED_ENVIRONMENTS = {
    "doom": "Doom",
    "starcraft": "StarCraft",
    "control_suite": "Control Suite",
    "robosuite": "robosuite",
}
_AGENTS = "CIL, cloning, DAgger, GAIL, DQN (double, dueling), actor-critic, SAC, MBPO, NES, tabular Q and random"
#: A slip of the keys adds or drops at most so many letters. Another of Coach's modules differs by a whole word.
_MOST_SLIPPED_LETTERS = 2


def shipped_presets() -> dict[str, Path]:
    """Return the file of each preset that comes with the package, by its name."""
    folder = _PACKAGE / "presets"
    if not folder.is_dir():  # A wheel has them inside the package, and a checkout beside it.
        folder = _PACKAGE.with_name("presets")
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def summary_line(path: Path) -> str:
    """Return the first line of a preset's docstring, without running the file."""
    docstring = ast.get_docstring(ast.parse(path.read_bytes())) or ""
    return docstring.partition("\n")[0]


def load_preset(name: str | os.PathLike[str], overrides: str | Sequence[str] = ()) -> BasicRLGraphManager:
    """Run a preset's file, and return its graph manager. For example::

        result = coach.load_preset("CARLA_CIL_Lite", "improve_steps=TrainingSteps(100)").improve(seed=1)

    Args:
        name: A shipped preset's name, `file.py`, or `file.py:variable`. The variable is by default `graph_manager`.
        overrides: A text of the form "path=value; ...", as -cp takes it, or several, which are applied in order.
    """
    path, variable = _find(os.fspath(name))
    graph = _pick(_run(path), path, variable or "graph_manager", BasicRLGraphManager)
    texts = [overrides] if isinstance(overrides, str) else overrides
    plain_replay_size(graph.agent_params)
    graph.follow_level()
    apply_overrides(graph, *texts)
    if graph.follow_level():  # The overrides have chosen a level with settings of its own, and hold for those too.
        apply_overrides(graph, *texts)
    coach_spellings.rename(graph)
    graph.name = graph.name or path.stem
    return graph


def load_suite(name: str) -> Suite:
    """Run a preset's file, and return its suite. `name` is as for `load_preset`.

    The suite is the named variable, or else the variable `suite`, or else `graph_manager`. A graph manager stands for
    its test suite, or else for its experiment suite.
    """
    if name.isidentifier() and name not in shipped_presets():
        known = [*OFFICIAL_SUITES, *LEADERBOARD_SUITES, *shipped_presets()]
        raise InputError(f"{unknown_name('suite', name, known)} A preset file or a route file also serves.")
    path, variable = _find(name)
    namespace = _run(path)
    if variable or "suite" not in namespace:
        suite = _suite_of_graph(namespace.get(variable or "graph_manager"))
        if suite:
            return suite
    variable = variable or "suite"
    value = namespace.get(variable)
    if isinstance(value, LeaderboardSuite):
        return value
    return _pick(namespace, path, variable, DrivingSuite)


def _suite_of_graph(graph: object) -> Suite | None:
    """Return a graph manager's test suite or experiment suite. Returns None without one, and for any other object."""
    if not isinstance(graph, BasicRLGraphManager):
        return None
    graph.validate()
    if not isinstance(graph.env_params, CarlaEnvironmentParameters):
        return None
    return graph.env_params.test_suite or graph.env_params.experiment_suite


def _find(name: str) -> tuple[Path, str]:
    """Return the file that a preset's name stands for, and the variable after its colon, which may be empty."""
    presets = shipped_presets()
    if name in presets:
        return presets[name], ""
    file, _, variable = name.rpartition(":")
    if not file or not variable.isidentifier():  # Any colon is part of the path.
        file = name
        variable = ""
    path = Path(file).expanduser()
    if path.is_file():
        return path, variable
    if path.suffix == ".py" or len(path.parts) > 1:
        raise InputError(f"There is no preset file {path}. Check the path, or see the shipped presets with `coach -l`.")
    raise InputError(unknown_name("preset", name, presets))


def _pick(namespace: dict[str, object], path: Path, variable: str, kind: type[_Wanted]) -> _Wanted:
    """Return a variable of the preset file at `path`. Raises InputError if it is absent, or of another kind."""
    value = namespace.get(variable)
    if isinstance(value, kind):
        return value
    others = [name for name, other in namespace.items() if isinstance(other, kind)]
    remedy = f"Did you mean {path}:{others[0]}?" if others else f"Add `{variable} = {kind.__name__}(...)`."
    raise InputError(f"{path} has no {kind.__name__} named {variable!r}. {remedy}")


def _run(path: Path) -> dict[str, object]:
    """Execute a preset file, and return its variables. Whatever it raises becomes an InputError with the line."""
    namespace: dict[str, object] = {"__name__": "__preset__", "__file__": str(path)}
    folder = str(path.resolve().parent)
    sys.path.append(folder)  # So that a preset can import a file beside it.
    try:
        with coach_imports():
            exec(compile(path.read_bytes(), str(path), "exec"), namespace)
    except SyntaxError as error:
        raise InputError(
            f"{error.filename or path}, line {error.lineno or 1}: {error.msg}. A preset is Python, saved as UTF-8."
        ) from None
    except Exception as error:
        raise InputError(f"{_origin_of(error, path)}: {_explain(error, namespace)}") from error
    finally:
        sys.path.remove(folder)
    return namespace


def _origin_of(error: Exception, path: Path) -> Origin:
    """Return the innermost line of a preset file that an error passed, or the line of the keyword that it names."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    origin = Origin(str(path), lines[-1] if lines else 1)
    return origin.of_keyword(getattr(error, "name", ""))


def _explain(error: Exception, namespace: dict[str, object]) -> str:
    """Word an error that a preset raised, with the name that was probably meant. `namespace` is what it had defined."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name and error.name.startswith("rl_coach"):
        return _explain_missing_module(error.name)
    if isinstance(error, ImportError) and error.name == "coach_ext":
        imported = str(error).split("'")[1]  # The message is "cannot import name 'X' from ...".
        return unknown_name("name", imported, _public_names())
    if isinstance(error, NameError):
        if error.name in _public_names():
            return f"{error}. Import it from coach_ext."
        known = [name for name in (*namespace, *_public_names()) if not name.startswith("_")]
        return unknown_name("name", error.name, known)
    if isinstance(error, KeyError) and error.args:
        declared = [value for value in namespace.values() if isinstance(value, Declared)]
        return unknown_name("key", error.args[0], _dict_keys(to_json(declared)))
    return f"{type(error).__name__}: {error}"


def _public_names() -> list[str]:
    return sys.modules["coach_ext"].__all__  # The package imports this module, so this one cannot import it.


def _explain_missing_module(name: str) -> str:
    """Say why a module under `rl_coach` is not there, and what to use in its place."""
    for word, title in _UNSUPPORTED_ENVIRONMENTS.items():
        if f"environments.{word}" in name:
            return (
                f"Coach's {title} environment is not supported. `coach -p Dataset_BC --dataset RECORDING` clones a "
                "recording of it without the environment, and GymEnvironmentParameters takes any Gymnasium id."
            )
    if name.startswith("rl_coach.agents."):
        return f"coach-ext does not have Coach's {name}. Its agents are {_AGENTS}; see `coach -l`."
    depth = len(name.split("."))
    supplied_at_depth = {".".join(module.split(".")[:depth]) for module in MODULE_NAMES}
    near = [module for module in sorted(supplied_at_depth) if _is_slip_for(name, module)]
    if near:
        return unknown_name("module", name, near)
    return f"coach-ext does not have Coach's {name}. docs/guides/moving-from-coach.md says what it has."


def _is_slip_for(typed: str, meant: str) -> bool:
    differing_letters = [line for line in difflib.ndiff(typed, meant) if not line.startswith(" ")]
    return len(differing_letters) <= _MOST_SLIPPED_LETTERS


def _dict_keys(value: object) -> Iterator[str]:
    """Yield the keys of every dict that parameters hold, from their plain data. Field names are not among them."""
    if isinstance(value, dict):
        is_parameter_object = "class" in value
        if not is_parameter_object:
            yield from value
        for child in value.values():
            yield from _dict_keys(child)
    elif isinstance(value, list):
        for child in value:
            yield from _dict_keys(child)
