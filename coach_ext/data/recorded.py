"""An episode on its way from an environment into a dataset, where it is one part."""

from typing import NamedTuple, Self

import numpy as np

from coach_ext.core.spaces import Batch
from coach_ext.data.writer import DatasetWriter


def _part(number: int) -> str:
    return f"episode {number}"


def is_stored(writer: DatasetWriter, number: int) -> bool:
    return _part(number) in writer.manifest.parts


class Recorded(NamedTuple):
    number: int
    columns: Batch

    @classmethod
    def of(cls, number: int, frames: list[Batch]) -> Self:
        return cls(number, {name: np.stack([frame[name] for frame in frames]) for name in frames[0]})

    def store(self, writer: DatasetWriter, most_frames: int) -> None:
        """As much of it as the dataset has room for."""
        if (room := most_frames - writer.frames) > 0:
            with writer.part(_part(self.number)):
                writer.begin_episode(_part(self.number))
                writer.append({name: values[:room] for name, values in self.columns.items()})
