"""Writes a dataset in Minari's format, losslessly."""

import re
from pathlib import Path

import gymnasium
import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION
from coach_ext.data import transitions
from coach_ext.data.dataset import Store
from coach_ext.data.formats.rl.minari_dataset import OWN_METADATA, storage_class
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED


def _dataset_id(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return name if re.search(r"-v[0-9]+$", name) else f"{name}-v0"


def export_minari(store: Store, folder: Path, dataset_name: str) -> None:
    """Into an empty folder. Minari wants an observation after the last action, so the last one is repeated."""
    storage_kind = storage_class()
    import minari
    from minari.data_collector import EpisodeBuffer

    seen = [name for name in store.fields if name not in (ACTION, *transitions.OUTCOME_FIELDS)]
    spaces = {name: transitions.gymnasium_space(space) for name, space in store.fields.items()}
    observations = (
        spaces[OBSERVATION] if seen == [OBSERVATION] else gymnasium.spaces.Dict([(name, spaces[name]) for name in seen])
    )
    storage = storage_kind.new(folder / "data", observations, spaces[ACTION], jpeg_encoding=False)
    own = {
        "fields": {name: space.to_json() for name, space in store.fields.items()},
        "simulator": store.manifest.source.get("simulator", ""),
        "validation": [index for index, item in enumerate(store.manifest.episodes) if item.split == "validation"],
    } | {key: store.manifest.source[key] for key in ("labels", "vehicle", "fps") if key in store.manifest.source}
    storage.update_metadata(
        {"dataset_id": _dataset_id(dataset_name), "minari_version": minari.__version__, OWN_METADATA: own}
    )
    first = 0
    with console.progress("Exporting", len(store)) as update:
        for episode in store.manifest.episodes:
            rows = np.arange(first, first := first + episode.frames)
            columns = {name: store.take(name, np.append(rows, rows[-1])) for name in seen}
            terminated = store.take(TERMINATED, rows) if TERMINATED in store.fields else np.zeros(len(rows), bool)
            buffer = EpisodeBuffer(
                observations=columns[OBSERVATION] if seen == [OBSERVATION] else columns,
                actions=store.take(ACTION, rows),
                rewards=list(store.take(REWARD, rows) if REWARD in store.fields else np.zeros(len(rows))),
                terminations=list(terminated),
                truncations=list((rows == rows[-1]) & ~terminated),
                infos={},
            )
            storage.update_episodes([buffer])
            update(first)
