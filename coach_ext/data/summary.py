"""What is in a dataset, as plain data."""

import dataclasses
from typing import Any

import numpy as np

from coach_ext.core.driving_spaces import COMMAND
from coach_ext.data.dataset import Store


def summarise(store: Store) -> dict[str, Any]:
    manifest = store.manifest
    names = store.fields[COMMAND].names
    return {
        "frames": len(store),
        "episodes": len(manifest.episodes),
        "validation_frames": sum(episode.frames for episode in manifest.episodes if episode.split == "validation"),
        "commands": dict(zip(names, np.bincount(store.column(COMMAND), minlength=len(names)).tolist(), strict=True)),
        "fields": {name: space.to_json() for name, space in store.fields.items()},
        "statistics": {
            part: {"min": float(values.min()), "mean": float(values.mean(dtype="f8")), "max": float(values.max())}
            for name, space in store.fields.items()
            if space.kind == "vector"
            for part, values in zip(space.names, store.column(name).T, strict=True)
        },
        "source": manifest.source,
        "skipped": [dataclasses.asdict(entry) for entry in manifest.skipped],
    }
