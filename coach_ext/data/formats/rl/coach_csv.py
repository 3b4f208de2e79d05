"""Reads Coach's CSV datasets: a row per step, with its episode, state features, action and reward."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coach_ext.core import text_tables as tables
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch
from coach_ext.data.formats.common.recording import Importer, Options, Recording
from coach_ext.data.formats.common.trajectories import Trajectory, recording_of
from coach_ext.data.formats.common.tree import Tree, natural_order
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED

_EPISODE = "episode_id"
_REQUIRED = (_EPISODE, ACTION, REWARD)
#: The optional column that orders the steps of an episode.
_ORDER = "transition_number"
_FEATURE_PREFIX = "state_feature"


def _find(tree: Tree) -> list[Path]:
    paths = filter(Path.is_file, tree.named(r".*\.(csv|tsv|txt)"))
    return [path for path in paths if _FEATURE_PREFIX in tables.plain_name(tables.first_lines(path))]


def _trajectories(path: Path, name: str) -> list[Trajectory]:
    """Return the episodes of one file, and after them a flaw if its last line is cut off."""
    text = tables.read_text(path)
    table = tables.table_with(path, text, _REQUIRED)
    titles = [tables.plain_name(title) for title in table.header]
    features = [column for column in titles if column.startswith(_FEATURE_PREFIX)]
    if not features:
        raise InputError(f"{path} has no column state_feature_0. Check its header.")
    features.sort(key=natural_order)

    flaws = []
    cut_off = table.cut_off_line(text)
    if cut_off:
        flaws.append(Trajectory(name, {}, flaw=f"line {cut_off}: it is cut off"))
        del table.rows[cut_off]
    columns = {title: table.numbers(title, blanks=True) for title in (*_REQUIRED, _ORDER, *features) if title in titles}
    steps = _steps(path, columns, lines=list(table.rows))
    return _episodes(name, steps, features) + flaws


def _steps(path: Path, columns: Batch, lines: Sequence[int]) -> Batch:
    """Return the columns with only the rows that are steps. Raises InputError if one of those has an empty cell."""
    # Each episode closes with a row that has only the state after its last action.
    is_step = ~(np.isnan(columns[ACTION]) & np.isnan(columns[REWARD]))
    for column, values in columns.items():
        blanks = np.flatnonzero(np.isnan(values) & is_step)
        if len(blanks):
            raise InputError(f"{path}, line {lines[blanks[0]]}: {column} is empty. Mend or remove the line.")
    return {column: values[is_step] for column, values in columns.items()}


def _episodes(name: str, steps: Batch, features: Sequence[str]) -> list[Trajectory]:
    """Return the steps by episode, in the order in which the episodes first appear. Their rows may be mixed."""
    actions = steps[ACTION]
    if not len(actions):
        return []
    are_choices = np.all((actions % 1 == 0) & (np.abs(actions) < 2**31))
    if are_choices:
        actions = actions.astype(np.int64)
    states = np.column_stack([steps[feature] for feature in features])

    ids, first_rows, episode_of_row = np.unique(steps[_EPISODE], return_index=True, return_inverse=True)
    order_in_episode = steps.get(_ORDER, np.arange(len(actions)))
    order = np.lexsort((order_in_episode, first_rows[episode_of_row]))  # The last key sorts first.
    boundaries = np.flatnonzero(np.diff(episode_of_row[order])) + 1
    episodes = []
    for rows in np.split(order, boundaries):
        episode_id = ids[episode_of_row[rows[0]]]
        columns = {
            OBSERVATION: states[rows],
            ACTION: actions[rows],
            REWARD: steps[REWARD][rows],
            TERMINATED: np.zeros(len(rows), bool),
        }
        episodes.append(Trajectory(f"{name}, episode {episode_id:.15g}", columns))
    return episodes


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    trajectories = [trajectory for path in paths for trajectory in _trajectories(path, tree.name_of(path))]
    notes = ["it does not say how episodes ended, so none counts as terminated", "rows with no action are not frames"]
    return recording_of(lambda: trajectories, paths[0], notes)


IMPORTER = Importer("Coach CSV", _find, _read, revision=2)
