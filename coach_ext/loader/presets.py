"""Finds a preset file and runs it. Whatever goes wrong in it is reported with its line."""

import ast
import difflib
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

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

_PACKAGE = Path(__file__).parents[1]
_OTHER_WORLDS = {"doom": "Doom", "starcraft": "StarCraft", "control_suite": "Control Suite", "robosuite": "robosuite"}
_AGENTS = "CIL, cloning, DAgger, GAIL, DQN (double, dueling), actor-critic, SAC, MBPO, NES, tabular Q and random"


def shipped_presets() -> dict[str, Path]:
    # A wheel has them inside the package, and a checkout beside it.
    folder = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.with_name("presets")
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def summary_line(path: Path) -> str:
    return (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]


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
    if graph.follow_level():  # They have chosen another level, and hold for it too.
        apply_overrides(graph, *texts)
    coach_spellings.rename(graph)
    graph.name = graph.name or path.stem
    return graph


def load_suite(name: str) -> Suite:
    """The variable `suite` of a preset, or the named one, or else its test suite or its experiment suite."""
    if name.isidentifier() and name not in shipped_presets():
        raise InputError(
            f"{unknown_name('suite', name, [*OFFICIAL_SUITES, *LEADERBOARD_SUITES, *shipped_presets()])} "
            "A preset file or a route file also serves."
        )
    path, variable = _find(name)
    namespace = _run(path)
    graph = namespace.get(variable or "graph_manager")
    if isinstance(graph, BasicRLGraphManager) and (variable or "suite" not in namespace):
        graph.validate()
        town = graph.env_params if isinstance(graph.env_params, CarlaEnvironmentParameters) else None
        if suite := town and (town.test_suite or town.experiment_suite):
            return suite
    if isinstance(routes := namespace.get(variable or "suite"), LeaderboardSuite):
        return routes
    return _pick(namespace, path, variable or "suite", DrivingSuite)


def _find(name: str) -> tuple[Path, str]:
    presets = shipped_presets()
    if name in presets:
        return presets[name], ""
    file, _, variable = name.rpartition(":")
    if not (file and variable.isidentifier()):
        file, variable = name, ""
    path = Path(file).expanduser()
    if path.is_file():
        return path, variable
    if path.suffix == ".py" or len(path.parts) > 1:
        raise InputError(f"There is no preset file {path}. Check the path, or see the shipped presets with `coach -l`.")
    raise InputError(unknown_name("preset", name, presets))


def _pick(namespace: dict[str, Any], path: Path, variable: str, kind: type) -> Any:
    if not isinstance(namespace.get(variable), kind):
        others = [name for name, value in namespace.items() if isinstance(value, kind)]
        remedy = f"Did you mean {path}:{others[0]}?" if others else f"Add `{variable} = {kind.__name__}(...)`."
        raise InputError(f"{path} has no {kind.__name__} named {variable!r}. {remedy}")
    return namespace[variable]


def _run(path: Path) -> dict[str, Any]:
    namespace: dict[str, Any] = {"__name__": "__preset__", "__file__": str(path)}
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
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        origin = Origin(str(path), lines[-1] if lines else 1).of_keyword(getattr(error, "name", ""))
        raise InputError(f"{origin}: {_explain(error, namespace)}") from error
    finally:
        sys.path.remove(folder)
    return namespace


def _missing_module(name: str) -> str:
    """Another of Coach's modules differs from one of ours by a word, and a slip of the keys only by a letter or two."""
    if world := next((title for word, title in _OTHER_WORLDS.items() if f"environments.{word}" in name), None):
        return (
            f"Coach's {world} environment is not supported. `coach -p Dataset_BC --dataset RECORDING` clones a "
            "recording of it without the environment, and GymEnvironmentParameters takes any Gymnasium id."
        )
    if name.startswith("rl_coach.agents."):
        return f"coach-ext does not have Coach's {name}. Its agents are {_AGENTS}; see `coach -l`."
    known = {".".join(own.split(".")[: name.count(".") + 1]) for own in MODULE_NAMES}
    if near := [own for own in sorted(known) if sum(line[0] != " " for line in difflib.ndiff(name, own)) <= 2]:
        return unknown_name("module", name, near)
    return f"coach-ext does not have Coach's {name}. docs/guides/moving-from-coach.md says what it has."


def _explain(error: Exception, namespace: dict[str, Any]) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and (error.name or "").startswith("rl_coach"):
        return _missing_module(str(error.name))
    if isinstance(error, ImportError) and error.name == "coach_ext":
        return unknown_name("name", str(error).split("'")[1], sys.modules["coach_ext"].__all__)
    if isinstance(error, NameError):
        public = sys.modules["coach_ext"].__all__
        if error.name in public:
            return f"{error}. Import it from coach_ext."
        return unknown_name("name", error.name, [name for name in (*namespace, *public) if not name.startswith("_")])
    if isinstance(error, KeyError) and error.args:
        declared = [value for value in namespace.values() if isinstance(value, Declared)]
        return unknown_name("key", error.args[0], _keys(to_json(declared)))
    return f"{type(error).__name__}: {error}"


def _keys(value: Any) -> Iterator[str]:
    """The keys of every dict that is held by a parameter object, as opposed to being one."""
    if isinstance(value, dict) and "class" not in value:
        yield from value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _keys(item)
