"""Several servers as one backend, with a slot for each."""

import contextlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from coach_ext.core.driving_spaces import CAMERA
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch
from coach_ext.driving.remote.connection import Frame
from coach_ext.driving.remote.station import Station
from coach_ext.driving.world import Scene, World
from coach_ext.filters.pipeline import Pipeline


class RemoteBackend:
    """Implements `Backend`. Servers render whole frames, which are cropped and shrunk here to each pipeline's entry."""

    def __init__(self, stations: Sequence[Station], cameras: Mapping[str, Pipeline]) -> None:
        self.slots, self._stations = len(stations), stations
        self._reframers = {name: pipeline.entry_reader() for name, pipeline in cameras.items()}
        self._frames: dict[int, Frame] = {}
        self._threads = ThreadPoolExecutor(self.slots, thread_name_prefix="server")
        try:
            self.identity, *others = self._threads.map(lambda station: station.connection().identity, stations)
            if strangers := [identity for identity in others if identity != self.identity]:
                raise InputError(f"The servers differ: {self.identity.label} and {strangers[0].label}. Use one kind.")
        except BaseException:
            self.close()
            raise

    def reset(self, slot: int, scene: Scene) -> None:
        self._frames[slot] = self._stations[slot].reset(scene)

    def step(self, slots: np.ndarray, controls: np.ndarray) -> list[int]:
        stepped = self._threads.map(lambda slot, row: self._stations[slot].step(row), slots, controls.tolist())
        frames = dict(zip(slots.tolist(), stepped, strict=True))
        self._frames |= {slot: frame for slot, frame in frames.items() if frame}
        return [slot for slot, frame in frames.items() if not frame]

    def world(self, slot: int) -> World:
        return self._frames[slot].world

    def images(self, slots: np.ndarray) -> Batch:
        return {
            name: np.concatenate([reframe(self._frames[slot].images[name][None]) for slot in slots])
            for name, reframe in self._reframers.items()
        }

    def footage(self, slot: int) -> np.ndarray | None:
        return self._frames[slot].images.get(CAMERA)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._threads.shutdown, wait=False, cancel_futures=True)
            for station in self._stations:
                stack.callback(station.close)
