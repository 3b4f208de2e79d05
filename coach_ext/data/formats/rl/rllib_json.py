"""Reads RLlib's JSON output: a batch of steps per line, in which episodes run on from one line to the next."""

import re
from collections.abc import Iterator
from pathlib import Path

from coach_ext.core.errors import InputError
from coach_ext.data.formats.common.json_records import numbered_records
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError
from coach_ext.data.formats.common.trajectories import Trajectory
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.rl.rllib import Piece, pieces_of, rllib_recording

_SNIFFED_BYTES = 2**20
_MARK = re.compile(rb'"(SampleBatch|MultiAgentBatch|eps_id)"')


def _holds_batches(path: Path) -> bool:
    with path.open("rb") as file:
        beginning = file.read(_SNIFFED_BYTES)
    # Without its zero bytes, text in UTF-16 matches too.
    return bool(_MARK.search(beginning.replace(b"\0", b"")))


def _find(tree: Tree) -> list[Path]:
    return [path for path in tree.named(r".*\.jsonl?") if path.is_file() and _holds_batches(path)]


def _single_agent(path: Path, line: int, batch: dict[str, object]) -> dict[str, object]:
    """Return the batch itself, or of a multi-agent batch that of its only policy. It is empty if there is none."""
    by_policy = batch.get("policy_batches")
    if not isinstance(by_policy, dict):
        return batch
    if len(by_policy) > 1:
        raise InputError(f"{path}, line {line}, holds the steps of several policies. Write one file for each.")
    only_batch = next(iter(by_policy.values()), None)
    return only_batch if isinstance(only_batch, dict) else {}


def _pieces(tree: Tree, paths: list[Path]) -> Iterator[Piece | Trajectory]:
    """Yield the pieces in all files, and a flawed trajectory for each batch that cannot be read."""
    for path in paths:
        previous_line = 0
        number_in_line = 0
        for line, batch in numbered_records(path):
            # A list's batches all have its first line.
            number_in_line = number_in_line + 1 if line == previous_line else 0
            previous_line = line
            where = f"{tree.name_of(path)}, line {line}"
            if number_in_line:
                where += f", batch {number_in_line}"
            try:
                if isinstance(batch, UnusableError):
                    raise batch
                yield from pieces_of(where, _single_agent(path, line, batch))
            except UnusableError as error:
                yield Trajectory(where, {}, flaw=str(error))


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    return rllib_recording(lambda: _pieces(tree, paths), paths[0], options)


IMPORTER = Importer("RLlib JSON", _find, _read, options={"action_range", "columns"}, revision=2)
