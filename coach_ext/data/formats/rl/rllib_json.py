"""Reads RLlib's JSON output: a batch of steps per line, in which episodes run on from one line to the next."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coach_ext.core.errors import InputError
from coach_ext.data.formats.common.json_records import numbered_records
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError
from coach_ext.data.formats.common.trajectories import Trajectory
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.rl.rllib import Piece, pieces_of, rllib_recording

_SNIFFED_BYTES = 2**20
_MARK = re.compile(rb'"(SampleBatch|MultiAgentBatch|eps_id)"')


def _find(tree: Tree) -> list[Path]:
    def is_batch_file(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(_MARK.search(file.read(_SNIFFED_BYTES).replace(b"\0", b"")))

    return [path for path in tree.named(r".*\.jsonl?") if path.is_file() and is_batch_file(path)]


def _single_agent(path: Path, line: int, batch: dict[str, Any]) -> dict[str, Any]:
    batches = list(policies.values()) if isinstance(policies := batch.get("policy_batches"), dict) else [batch]
    if len(batches) > 1:
        raise InputError(f"{path}, line {line}, holds the steps of several policies. Write one file for each.")
    return batches[0] if batches and isinstance(batches[0], dict) else {}


def _pieces(tree: Tree, paths: list[Path]) -> Iterator[Piece | Trajectory]:
    for path in paths:
        before, count = 0, 0
        for line, batch in numbered_records(path):
            before, count = line, count + 1 if line == before else 0  # A list's batches all have its first line.
            where = f"{tree.name_of(path)}, line {line}"
            if count:
                where += f", batch {count}"
            try:
                if isinstance(batch, UnusableError):
                    raise batch
                yield from pieces_of(where, _single_agent(path, line, batch))
            except UnusableError as error:
                yield Trajectory(where, {}, str(error))


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    return rllib_recording(lambda: _pieces(tree, paths), paths[0], options)


IMPORTER = Importer("RLlib JSON", _find, _read, {"action_range"})
