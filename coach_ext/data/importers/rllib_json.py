"""Reads RLlib's JSON output: a batch of steps per line, in which episodes run on from one line to the next."""

import base64
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lz4.frame
import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.data.importers import inert_pickle
from coach_ext.data.importers.json_records import numbered_lines, parse_record
from coach_ext.data.importers.recording import Options, Recording, Tree, UnusableError
from coach_ext.data.importers.trajectories import Trajectory, inferred_fields, parts_of
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED

NAME = "RLlib JSON"
OPTIONS: set[str] = set()
LARGEST_COLUMN_BYTES = 2**30
_SNIFFED_BYTES = 2**20
_MARK = re.compile(rb'"(SampleBatch|MultiAgentBatch|eps_id)"')


def find(tree: Tree) -> list[Path]:
    def is_batch_file(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(_MARK.search(file.read(_SNIFFED_BYTES).replace(b"\0", b"")))

    return [path for path in tree.named(r".*\.jsonl?") if path.is_file() and is_batch_file(path)]


def _column(batch: dict[str, Any], key: str) -> np.ndarray:
    if key not in batch:
        raise UnusableError(f"it has no {key}")
    try:
        if isinstance(batch[key], str):  # By default observations are pickled, compressed and written as text.
            packed = base64.b64decode(batch[key])
            content = lz4.frame.LZ4FrameDecompressor().decompress(packed, max_length=LARGEST_COLUMN_BYTES)
            column = inert_pickle.as_array(inert_pickle.load(io.BytesIO(content)))
        else:
            column = np.array(batch[key])
    except (*inert_pickle.GARBLED, RuntimeError):
        raise UnusableError(f"its {key} cannot be read") from None
    if not column.ndim or column.dtype.kind not in "biuf":
        raise UnusableError(f"its {key} is not a list of numbers")
    return column


def _single_agent(path: Path, line: int, batch: dict[str, Any]) -> dict[str, Any]:
    batches = list(policies.values()) if isinstance(policies := batch.get("policy_batches"), dict) else [batch]
    if len(batches) > 1:
        raise InputError(f"{path}, line {line}, holds the steps of several policies. Write one file for each.")
    return batches[0] if batches and isinstance(batches[0], dict) else {}


def _pieces(batch: dict[str, Any]) -> Iterator[tuple[str, bool, dict[str, np.ndarray]]]:
    """Each run of one episode's steps, with the episode's name and whether it ends there."""
    ended = _column(batch, "terminateds" if "terminateds" in batch else "dones").astype(bool)
    columns = {OBSERVATION: _column(batch, "obs"), ACTION: _column(batch, "actions"), REWARD: _column(batch, "rewards")}
    columns[TERMINATED] = ended
    ids, agents, cut = (
        _column(batch, key) if key in batch else np.zeros(len(ended), int)
        for key in ("eps_id", "agent_index", "truncateds")
    )
    if any(
        len(column) != len(ended) for column in columns.values()
    ) or not ended.shape == ids.shape == agents.shape == cut.shape == (len(ended),):
        raise UnusableError("its columns differ in length")
    ends = ended | cut.astype(bool)
    starts = np.flatnonzero(ends[:-1] | (ids[1:] != ids[:-1]) | (agents[1:] != agents[:-1])) + 1
    for rows in np.split(np.arange(len(ends)), starts) if len(ends) else ():
        name = f"episode {ids[rows[0]]}" + (f" of agent {agents[rows[0]]}" if agents[rows[0]] else "")
        yield name, bool(ends[rows[-1]]), {field: column[rows] for field, column in columns.items()}


def inputs(tree: Tree, paths: list[Path], options: Options) -> list[Path]:
    return paths


def read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    trajectories: list[Trajectory] = []
    unfinished: dict[str, Trajectory] = {}
    for path in paths:
        for line, text in numbered_lines(path):
            where = f"{tree.name_of(path)}, line {line}"
            try:
                pieces = list(_pieces(_single_agent(path, line, parse_record(text))))
            except UnusableError as error:
                trajectories.append(Trajectory(where, {}, str(error)))
                unfinished.clear()  # Any of them may have lost steps here.
                continue
            for number, (episode, ends, columns) in enumerate(pieces):
                if not (trajectory := unfinished.pop(episode, None)):
                    trajectory = Trajectory(f"{where}, piece {number}, {episode}", {name: [] for name in columns})
                    trajectories.append(trajectory)
                for name, column in columns.items():
                    trajectory.columns[name].extend(column)
                if not ends:
                    unfinished[episode] = trajectory
    return Recording(inferred_fields(trajectories, str(paths[0])), parts_of(trajectories))
