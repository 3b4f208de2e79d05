"""What a measurement of figures.py is, and the folder in which its commands run and are kept."""

import ast
import hashlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

from coach_ext.benchmarks.protocol import CRITERIA_VERSION
from coach_ext.graph.run_folder import RESULT_NAME, result_in
from coach_ext.simulator.facts import IDENTITY

ROOT = Path(__file__).resolve().parents[1]
_DIGEST_LENGTH = 12


class Row(TypedDict):
    """One row of a table of docs/figures.md."""

    table: str
    cells: list[str]
    command: str
    seeds: str


class Output(NamedTuple):
    text: str
    seconds: float


class CommandError(Exception):
    """A command of a measurement has failed. The text names its log."""


def _short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


class Workbench:
    """Runs shell commands in a folder. One that has succeeded there is not run again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._logs = self.folder / "logs"
        self._logs.mkdir(parents=True, exist_ok=True)
        # So a command reads as it does in the repository's root.
        for name in ("benchmarks", "tools"):
            if not (self.folder / name).exists():
                (self.folder / name).symlink_to(ROOT / name)

    def run(self, command: str) -> Output:
        """Return what a command has printed, and how long it took. Its `python` and `coach` are this interpreter's."""
        log = self._logs / f"{_short_digest(command.encode())}.txt"
        finished = log.with_suffix(".json")
        if not finished.exists():
            search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            began = time.monotonic()
            with log.open("w") as file:
                process = subprocess.run(
                    ["bash", "-uc", command],
                    cwd=self.folder,
                    env=os.environ | {"PATH": search_path},
                    stdout=file,
                    stderr=file,
                )
            if process.returncode:
                raise CommandError(f"`{command}` has failed. See {log}.")
            finished.write_text(json.dumps({"command": command, "seconds": time.monotonic() - began}))
        return Output(log.read_text(encoding="utf-8"), json.loads(finished.read_text())["seconds"])

    def trained(self, preset: str, seed: int) -> Path:
        """Return the folder of a preset's finished run with this seed, which is trained first if there is none."""
        if not self._finished_runs(preset, seed):
            self.run(training_command(preset, seed))
        return self._finished_runs(preset, seed)[0]

    def _finished_runs(self, preset: str, seed: int) -> list[Path]:
        runs = []
        for path in self.folder.glob(f"experiments/{preset}/*/{RESULT_NAME}"):
            result = result_in(path.parent)
            if result["status"] == "finished" and result["seed"] == seed:
                runs.append(path.parent)
        return runs


def training_command(preset: str, seed: int | str) -> str:
    return f"coach -p {preset} --seed {seed}"


def _substance(path: Path) -> bytes:
    """Return a file's content. Of Python, the layout, the comments and the opening docstring do not count."""
    if path.suffix != ".py":
        return path.read_bytes()
    module = ast.parse(path.read_bytes())
    statements = module.body[1:] if ast.get_docstring(module) else module.body
    return "\n".join(ast.unparse(statement) for statement in statements).encode()


class Measurement(NamedTuple):
    take: Callable[[Workbench], list[Row]]
    #: The presets, shipped drivers and scripts that decide its figures, as paths from the repository's root.
    files: Sequence[str] = ()

    def digest(self) -> str:
        """Return a key that changes with those files, and with the versions of the simulator and the criteria."""
        versions = f"{IDENTITY.version} {CRITERIA_VERSION}".encode()
        return _short_digest(b"\n".join([versions, *(_substance(ROOT / name) for name in self.files)]))
