"""Writes a dataset from a user's arrays, one episode at a time."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from coach_ext.core.errors import InputError
from coach_ext.core.files import only_writer
from coach_ext.core.spaces import Space
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.arrays import checked_episode
from coach_ext.data.cameras import CameraOption, camera_texts, declared_cameras
from coach_ext.data.manifest import ARRAYS_FORMAT, Manifest, is_dataset
from coach_ext.data.writer import DatasetWriter, writing_dataset


class EpisodeWriter:
    """What `write_dataset` yields."""

    def __init__(
        self, folder: Path, camera: CameraOption, vehicle: Vehicle, append: bool, held: contextlib.ExitStack
    ) -> None:
        """The dataset is opened in `held`, and so is finished when that closes."""
        self._folder = folder
        self._cameras = declared_cameras(camera)
        self._appends = append
        self._held = held
        self._is_open = True
        self._source: dict[str, object] = {"format": ARRAYS_FORMAT}
        if self._cameras:
            self._source["camera"] = camera_texts(self._cameras)
        if str(vehicle):
            self._source["vehicle"] = str(vehicle)
        #: The first episode settles the fields, so nothing is written before it.
        self._writer: DatasetWriter | None = None
        if append and is_dataset(folder):
            self._continue_dataset()
        else:
            self._require_new_folder()

    def _continue_dataset(self) -> None:
        earlier = Manifest.read(self._folder)
        kept = {name: earlier.source[name] for name in ("labels", "vehicle") if name in earlier.source}
        source = kept | self._source
        newly_declared = {"vehicle": source["vehicle"]} if "vehicle" in source and "vehicle" not in kept else {}
        if earlier.source | newly_declared != source:
            raise InputError(
                f"{self._folder} was not written from arrays with this camera and vehicle. Choose another folder."
            )
        if newly_declared:
            with only_writer(self._folder):
                earlier = Manifest.read(self._folder)
                earlier.source |= newly_declared
                earlier.write(self._folder)
        if earlier.parts:
            self._writer = self._held.enter_context(writing_dataset(self._folder, earlier.fields, source))

    def _begin_dataset(self, fields: dict[str, Space], labels: list[str]) -> DatasetWriter:
        if not self._appends:  # Another writer may have taken the folder meanwhile.
            self._require_new_folder()
        source = dict(self._source)
        if labels:
            source["labels"] = labels
        return self._held.enter_context(writing_dataset(self._folder, fields, source))

    def _require_new_folder(self) -> None:
        if self._folder.is_file() or any(self._folder.glob("*")):
            remedy = ", or add to it with append=True" if is_dataset(self._folder) else ""
            raise InputError(f"{self._folder} exists and is not empty. Choose a new folder{remedy}.")

    def add_episode(self, episode: Mapping[str, Any]) -> None:
        """Store an episode. One that is refused, with InputError, leaves the dataset as it was.

        Args:
            episode: By field, an array or a list with one row per frame. Every episode has the same fields.
        """
        if not self._is_open:
            raise InputError(f"{self._folder} is closed. Add episodes inside the `with` block.")
        manifest = self._writer.manifest if self._writer else Manifest(fields={}, source={})
        name = f"episode {len(manifest.episodes)}"
        try:
            checked = checked_episode(episode, self._cameras, manifest.fields)
        except InputError as error:
            raise InputError(f"Cannot add {name} to {self._folder}: {error}") from None
        if not self._writer:
            self._writer = self._begin_dataset(checked.fields, checked.labels)
        self._writer.manifest.fields |= checked.fields  # An action may have gained choices.
        with self._writer.part(name):
            self._writer.begin_episode(name)
            self._writer.append(checked.arrays)


@contextlib.contextmanager
def write_dataset(
    path: str | os.PathLike[str], camera: CameraOption = None, *, vehicle: str | None = None, append: bool = False
) -> Iterator[EpisodeWriter]:
    """Write a dataset from arrays. It is finished when the `with` block ends without an exception::

        with coach.write_dataset("mine", camera="corl2017") as writer:
            writer.add_episode({"forward_camera": pictures, "measurements": speeds, "action": controls})

    A drive has `forward_camera` (n, height, width, 3), RGB from 0 to 255, and `action` (n, 3): steer, throttle and
    brake. It may have `measurements`, the speed in m/s; `high_level_command`, as 0 to 3 or as follow, left, right and
    straight; `pose` (n, 3), in metres and radians; and more cameras. Any other task has `observation` and `action`,
    and may have `reward` and `terminated`. Further fields are labels, which a head may learn from and no policy sees.
    Several observations go into a dict, as in `"observation": {"qpos": ..., "qvel": ...}`.

    Args:
        path: The dataset's folder, which must be new or empty.
        camera: The camera of `forward_camera`: "corl2017", a text such as "fov=90,forward=1.3,up=1.3,pitch=0", or a
            `Camera`. A dict declares several, by field. Without one, a policy cannot drive in the town.
        vehicle: Its frame rate and turning radius, as `convert` takes them. With `append`, this also declares them for
            a dataset that was written without.
        append: Whether to add to a dataset that this function wrote at `path`, or to finish one that was interrupted.
    """
    with contextlib.ExitStack() as held:
        writer = EpisodeWriter(Path(path).expanduser(), camera, Vehicle.parse(vehicle), append, held)
        try:
            yield writer
        finally:
            writer._is_open = False
        if not writer._writer or not writer._writer.frames:
            raise InputError(f"{path} was given no episode, so there is no dataset. Call add_episode at least once.")
