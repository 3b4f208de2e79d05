"""A dataset as seen through a preset's filters."""

from collections.abc import Mapping

import numpy as np

from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.data.dataset import Store
from coach_ext.filters.pipeline import Pipeline


class FilteredStore:
    def __init__(self, store: Store, pipelines: Mapping[str, Pipeline]) -> None:
        """Raises InputError if the dataset cannot supply a pipeline."""
        self.store, self._pipelines, self._readers = store, pipelines, {}
        for name, pipeline in pipelines.items():
            try:
                if name not in store.fields:
                    raise InputError(f"the dataset has only {', '.join(store.fields)}")
                self._readers[name] = pipeline.reader(store.fields[name])
            except InputError as error:
                raise InputError(
                    f"{store.folder} cannot supply {name!r}: {error}. Change the preset's filters, or the dataset."
                ) from None
            if pipeline.entry.kind == "image" and store.fields[name].shape[1] < pipeline.entry.shape[1]:
                console.warn(f"{name!r} is stored at {store.fields[name]}, and is enlarged to {pipeline.entry}.")
        lengths = [episode.frames for episode in store.manifest.episodes]
        self._episode_starts = np.cumsum([0, *lengths])

    def column(self, name: str) -> np.ndarray:
        """A whole field, in memory and not stacked. Not for images."""
        return self._readers[name](self.store.column(name))

    def frames(self, name: str, indices: np.ndarray) -> np.ndarray:
        """(frames of a stack, len(indices), *shape). A stack reaches back no further than its episode."""
        starts = self._episode_starts[np.searchsorted(self._episode_starts, indices, side="right") - 1]
        wanted = np.maximum(indices - np.array(self._pipelines[name].lags)[:, None], starts)
        values = self._readers[name](self.store.take(name, wanted.ravel()))
        return values.reshape(*wanted.shape, *values.shape[1:])
