"""Finds an official evaluator in a folder, checks that its Python can run it, and makes its command line."""

import hashlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from coach_ext.core.errors import InputError

_EVALUATOR = "leaderboard/leaderboard/leaderboard_evaluator.py"
_SCENARIOS = "scenario_runner/srunner"
#: It prints the version of the client, and fails on whatever the evaluator lacks. It connects to nothing.
_CHECK = """
import carla, importlib
try:
    from importlib.metadata import version
except ImportError:
    from pkg_resources import get_distribution
    version = lambda name: get_distribution(name).version
for name in ("agents.navigation.global_route_planner", "leaderboard.leaderboard_evaluator"):
    importlib.import_module(name)
print(version("carla"))
"""
_LONGEST_CHECK_S = 300


@dataclass(frozen=True)
class Task:
    """What an evaluator is started for. All paths are absolute."""

    agent: Path
    agent_config: str
    #: For Leaderboard 1.0, its file of scenarios.
    scenarios: Path | None
    seed: int
    #: How long the server, or the agent, may be silent.
    timeout_s: float


@dataclass(frozen=True)
class Installation:
    folder: Path
    python: str

    @classmethod
    def found(cls, folder: Path, python: str) -> Self:
        """An empty `python` is ours. Raises InputError if the folder holds no evaluator, or there is no such Python."""
        for part in (_EVALUATOR, _SCENARIOS):
            if not (folder / part).exists():
                raise InputError(
                    f"{folder} has no {part}. Give --evaluator the folder that holds both leaderboard/ and "
                    "scenario_runner/, such as a clone of Bench2Drive."
                )
        executable = shutil.which(os.path.expanduser(python)) if python else sys.executable  # noqa: PTH111  # Or a name.
        if not executable:
            raise InputError(f"--evaluator-python is {python}, which is no program. Give the path of a `python`.")
        return cls(folder.resolve(), str(Path(executable).absolute()))

    @property
    def _source(self) -> str:
        return (self.folder / _EVALUATOR).read_text(encoding="utf-8", errors="replace")

    @property
    def is_first_version(self) -> bool:
        return "--trafficManagerPort" in self._source

    @property
    def digest(self) -> str:
        """The SHA-256 of the code that stages and judges."""
        folders = ((self.folder / _EVALUATOR).parent, self.folder / _SCENARIOS)
        files = sorted(path for folder in folders for path in folder.rglob("*.py"))
        return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()

    @property
    def track(self) -> str:
        """The official scripts take it from this variable too."""
        return os.environ.get("CHALLENGE_TRACK_CODENAME", "SENSORS")

    def variables(self) -> dict[str, str]:
        """Return the environment that the official scripts would set."""
        leaderboard = self.folder / "leaderboard"
        scenario_runner = self.folder / "scenario_runner"
        carla_root = os.environ.get("CARLA_ROOT") or str(self.folder)
        paths = [leaderboard, scenario_runner, self.folder, Path(carla_root, "PythonAPI/carla")]
        variables = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, [*map(str, paths), os.environ.get("PYTHONPATH")])),
            "PYTHONUNBUFFERED": "1",
            "CARLA_ROOT": carla_root,
            "WORK_DIR": str(self.folder),
            "LEADERBOARD_ROOT": str(leaderboard),
            "SCENARIO_RUNNER_ROOT": str(scenario_runner),
        }
        if "save_name" in self._source:
            variables.setdefault("IS_BENCH2DRIVE", "True")
        return variables

    def client_version(self) -> str:
        """Return the version of its `carla` package. Raises InputError if its Python lacks anything."""
        command = [self.python, "-c", _CHECK]
        done = subprocess.run(command, env=self.variables(), capture_output=True, text=True, timeout=_LONGEST_CHECK_S)
        if not done.returncode:
            return done.stdout.split()[-1]
        cause = done.stderr.strip().rpartition("\n")[2]
        remedy = "Install `carla` and the evaluator's requirements there, or choose another with --evaluator-python."
        if "'agents" in cause:
            remedy = f"That package is not in CARLA's wheel. Copy PythonAPI/carla/agents from CARLA into {self.folder}."
        raise InputError(f"{self.python} cannot run the evaluator ({cause}). {remedy}")

    def arguments(
        self, task: Task, route: Path, checkpoint: Path, address: tuple[str, int], manager_port: int
    ) -> list[str]:
        """Return the evaluator's file, and its arguments for one route on the server at a host and a port."""
        host, port = address
        options = {
            "host": host,
            "port": port,
            "routes": route,
            "checkpoint": checkpoint,
            "agent": task.agent,
            "agent-config": task.agent_config,
            "track": self.track,
            "timeout": task.timeout_s,
        }
        if self.is_first_version:
            options |= {
                "trafficManagerPort": manager_port,
                "trafficManagerSeed": task.seed,
                "scenarios": task.scenarios,
            }
        else:
            options |= {"traffic-manager-port": manager_port, "traffic-manager-seed": task.seed}
            options["debug-checkpoint"] = checkpoint.with_name("live.txt")
        return [str(self.folder / _EVALUATOR), *(f"--{name}={value}" for name, value in options.items())]
