"""Reads Coach's CSV datasets: a row per step, with its episode, state features, action and reward."""

import itertools
from pathlib import Path

import numpy as np

from coach_ext.core import text_tables as tables
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.data.formats.common.recording import Importer, Options, Recording
from coach_ext.data.formats.common.trajectories import Trajectory, recording_of
from coach_ext.data.formats.common.tree import Tree, natural_order
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED

_REQUIRED = ("episode_id", ACTION, REWARD)
_ORDER = "transition_number"


def _find(tree: Tree) -> list[Path]:
    paths = filter(Path.is_file, tree.named(r".*\.(csv|tsv|txt)"))
    return [path for path in paths if "state_feature" in tables.plain_name(tables.first_lines(path))]


def _trajectories(path: Path, name: str) -> list[Trajectory]:
    text = tables.read_text(path)
    header, rows, separator = tables.find_header(path, text, _REQUIRED)
    features = [column for column in map(tables.plain_name, header) if column.startswith("state_feature")]
    if not features:
        raise InputError(f"{path} has no column state_feature_0. Check its header.")
    features.sort(key=natural_order)
    flawed = []
    if rows and (tables.is_short(rows[-1][1], header) or tables.is_cut_off(path, text, rows)):
        flawed.append(Trajectory(name, {}, f"line {rows.pop()[0]}: it is cut off"))
    columns = tables.number_columns(path, header, rows, separator, (*_REQUIRED, _ORDER, *features), blanks=True)
    # Each episode closes with a row that has only the state after its last action.
    steps = ~(np.isnan(columns[ACTION]) & np.isnan(columns[REWARD]))
    for column, values in columns.items():
        for position in np.flatnonzero(np.isnan(values) & steps)[:1]:
            raise InputError(f"{path}, line {rows[position][0]}: {column} is empty. Mend or remove the line.")
    columns, rows = {column: values[steps] for column, values in columns.items()}, list(itertools.compress(rows, steps))
    states, actions = np.column_stack([columns[feature] for feature in features]), columns[ACTION]
    actions = actions.astype(np.int64) if np.all((actions % 1 == 0) & (np.abs(actions) < 2**31)) else actions
    ids, firsts, episode_of_row = np.unique(columns["episode_id"], return_index=True, return_inverse=True)
    order = np.lexsort((columns.get(_ORDER, np.arange(len(rows))), firsts[episode_of_row]))
    groups = np.split(order, np.flatnonzero(np.diff(episode_of_row[order])) + 1) if len(rows) else []
    return [
        Trajectory(
            f"{name}, episode {ids[episode_of_row[own[0]]]:.15g}",
            {
                OBSERVATION: states[own],
                ACTION: actions[own],
                REWARD: columns[REWARD][own],
                TERMINATED: np.zeros(len(own), bool),
            },
        )
        for own in groups
    ] + flawed


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    trajectories = [trajectory for path in paths for trajectory in _trajectories(path, tree.name_of(path))]
    notes = ["it does not say how episodes ended, so none counts as terminated", "rows with no action are not frames"]
    return recording_of(lambda: trajectories, paths[0], notes)


IMPORTER = Importer("Coach CSV", _find, _read)
