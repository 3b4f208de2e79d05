"""Joins several servers into one backend, with a slot for each."""

import contextlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from coach_ext.carla.remote.connection import Frame
from coach_ext.carla.remote.station import Station
from coach_ext.core.driving_spaces import CAMERA
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch
from coach_ext.driving.backend import Capabilities
from coach_ext.driving.world import Identity, Scene, World
from coach_ext.filters.pipeline import Pipeline


class RemoteBackend:
    """Implements `Backend`. Servers render whole images, which it crops and shrinks to the stored observations."""

    def __init__(
        self, stations: Sequence[Station], cameras: Mapping[str, Pipeline], capabilities: Capabilities
    ) -> None:
        """Connect to the servers of all stations. If that fails, the stations are closed."""
        self.slots = len(stations)
        self.capabilities = capabilities
        self._stations = stations
        #: By camera, the function from a batch of whole images to a batch of stored observations.
        self._stored_readers = {name: pipeline.stored_reader() for name, pipeline in cameras.items()}
        #: By slot, the last frame from its server.
        self._frames: dict[int, Frame] = {}
        #: By slot, the scene of a reset that has been asked for, and not yet carried out.
        self._pending_scenes: dict[int, Scene] = {}
        self._threads = ThreadPoolExecutor(self.slots, thread_name_prefix="server")
        try:
            self.identity = self._connect_all()
        except BaseException:
            self.close()
            raise

    def _connect_all(self) -> Identity:
        """Connect to all servers at once, and return their identity. Raises InputError if they differ in it."""
        first, *others = self._threads.map(lambda station: station.connection().identity, self._stations)
        for other in others:
            if other != first:
                raise InputError(f"The servers differ: {first.label} and {other.label}. Use one kind.")
        return first

    def reset(self, slot: int, scene: Scene) -> None:
        """Put the reset off until a world is needed, so that servers reset together and none waits for its turn."""
        self._pending_scenes[slot] = scene

    def _carry_out_resets(self) -> None:
        scenes = self._pending_scenes
        self._pending_scenes = {}
        slots = list(scenes)
        frames = self._threads.map(lambda slot: self._stations[slot].reset(scenes[slot]), slots)
        self._frames.update(zip(slots, frames, strict=True))

    def _frame(self, slot: int) -> Frame:
        if slot in self._pending_scenes:
            self._carry_out_resets()
        return self._frames[slot]

    def step(self, slots: np.ndarray, controls: np.ndarray) -> list[int]:
        self._carry_out_resets()
        frames = list(self._threads.map(self._step_slot, slots.tolist(), controls.tolist()))
        lost_slots = []
        for slot, frame in zip(slots.tolist(), frames, strict=True):
            if frame:
                self._frames[slot] = frame
            else:
                lost_slots.append(slot)
        return lost_slots

    def _step_slot(self, slot: int, controls: list[float]) -> Frame | None:
        return self._stations[slot].step(controls)

    def world(self, slot: int) -> World:
        return self._frame(slot).world

    def readings(self, slots: np.ndarray) -> Batch:
        batch = {}
        for name, to_stored in self._stored_readers.items():
            images = [self._frame(slot).images[name] for slot in slots]
            # Each is shrunk as a batch of one, since joining whole images would copy them all.
            batch[name] = np.concatenate([to_stored(image[None]) for image in images])
        return batch

    def footage(self, slot: int) -> np.ndarray | None:
        return self._frame(slot).images.get(CAMERA)

    def close(self) -> None:
        """Close every station, even if closing one of them fails, and then end the threads."""
        with contextlib.ExitStack() as closing:
            closing.callback(self._threads.shutdown, wait=False, cancel_futures=True)
            for station in self._stations:
                closing.callback(station.close)
