"""Writes a dataset in Minari's format, losslessly."""

import itertools
import re
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium
import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION
from coach_ext.data import transitions
from coach_ext.data.dataset import Store
from coach_ext.data.formats.rl.minari_dataset import OWN_METADATA, storage_class
from coach_ext.data.sampling import episode_starts
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED

if TYPE_CHECKING:
    from minari.data_collector import EpisodeBuffer


def export_minari(store: Store, folder: Path, dataset_name: str) -> None:
    """Write a dataset into an empty folder. Every field but the action and the outcomes becomes an observation."""
    storage_type = storage_class()
    import minari

    observed = [name for name in store.fields if name not in (ACTION, *transitions.OUTCOME_FIELDS)]
    spaces = {name: transitions.gymnasium_space(space) for name, space in store.fields.items()}
    if observed == [OBSERVATION]:
        observation_space = spaces[OBSERVATION]
    else:
        observation_space = gymnasium.spaces.Dict([(name, spaces[name]) for name in observed])
    storage = storage_type.new(folder / "data", observation_space, spaces[ACTION], jpeg_encoding=False)
    metadata = {
        "dataset_id": _dataset_id(dataset_name),
        "minari_version": minari.__version__,
        OWN_METADATA: _own_metadata(store),
    }
    storage.update_metadata(metadata)
    with console.progress("Exporting", len(store)) as update:
        for first, end in itertools.pairwise(episode_starts(store.manifest.episodes).tolist()):
            storage.update_episodes([_episode_buffer(store, observed, np.arange(first, end))])
            update(end)


def _dataset_id(name: str) -> str:
    """Return a name in the form that Minari requires, which ends in a version."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return name if re.search(r"-v[0-9]+$", name) else f"{name}-v0"


def _own_metadata(store: Store) -> dict[str, object]:
    """Return what our importer needs to give the same dataset back."""
    source = store.manifest.source
    episodes = store.manifest.episodes
    metadata: dict[str, object] = {
        "fields": {name: space.to_json() for name, space in store.fields.items()},
        "simulator": source.get("simulator", ""),
        "validation": [index for index, episode in enumerate(episodes) if episode.split == "validation"],
    }
    return metadata | {key: source[key] for key in ("labels", "vehicle", "fps") if key in source}


def _episode_buffer(store: Store, observed: list[str], frames: np.ndarray) -> "EpisodeBuffer":
    """Return the episode with these frames. Minari wants an observation after the last action, so the last repeats."""
    from minari.data_collector import EpisodeBuffer

    observations = {name: store.take(name, np.append(frames, frames[-1])) for name in observed}
    terminated = store.take(TERMINATED, frames) if TERMINATED in store.fields else np.zeros(len(frames), bool)
    rewards = store.take(REWARD, frames) if REWARD in store.fields else np.zeros(len(frames))
    is_last = frames == frames[-1]
    return EpisodeBuffer(
        observations=observations[OBSERVATION] if observed == [OBSERVATION] else observations,
        actions=store.take(ACTION, frames),
        rewards=list(rewards),
        terminations=list(terminated),
        truncations=list(is_last & ~terminated),
        infos={},
    )
