"""Reads LeRobot's datasets, of the formats 2.0, 2.1 and 3.0: rows in Parquet files, and pictures in videos.

LeRobot calls a field a feature, and its name a key.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.formats.common import parquet
from coach_ext.data.formats.common.json_records import numbered_records, read_record
from coach_ext.data.formats.common.recording import (
    MOST_FILE_FRAMES,
    Importer,
    Options,
    Recording,
    UnusableError,
    all_below,
    left_out_note,
    only_one,
    reading_library,
)
from coach_ext.data.formats.common.trajectories import Trajectory, recording_of
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.common.videos import PictureFiles, VideoFrames
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED, category

if TYPE_CHECKING:
    import pyarrow

#: Where our export keeps the fields that its features stand for.
OWN_METADATA = Path("meta", "coach_ext.json")
OUTCOME_KEYS = {"next.reward": REWARD, "next.done": TERMINATED}
EPISODE = "episode_index"
TIME = "timestamp"
TASK = "task_index"
#: These features say where a row belongs, and become no fields.
_COUNTERS = (EPISODE, TIME, "frame_index", "index")
_NUMERIC_DTYPE = re.compile("video|image|bool|u?int|float")
#: In a template of a path, such as {file_index:03d}.
_PLACEHOLDER = re.compile(r"\{(?P<name>\w+)(?::0(?P<digits>\d)d)?\}")
_USUAL_EPISODES_PER_CHUNK = 1000
_LONGEST_FIELD_NAME = 160
_HIGHEST_FPS = 1e6
_MOST_COUNTED_EPISODES = MOST_FILE_FRAMES // 10
_MOST_VIDEO_FRAMES = 10 * MOST_FILE_FRAMES

#: An episode's entry in meta: its index, its length, and in format 3.0 where its rows and videos are kept.
_EpisodeRecord = Mapping[str, Any]


def _find(tree: Tree) -> list[Path]:
    """Return the folders that have meta/info.json."""
    folders = [path.parent for path in tree.named(r"info\.json")]
    return [folder.parent for folder in folders if folder.name == "meta"]


def _field_name(key: str) -> str:
    if key in OUTCOME_KEYS:
        return OUTCOME_KEYS[key]
    return re.sub(r"^\.|[^\w.-]", "_", key, flags=re.ASCII)[:_LONGEST_FIELD_NAME]


class _Dataset:
    """A LeRobot dataset. Its metadata is read at once, and its episodes by `trajectories`."""

    def __init__(self, tree: Tree, root: Path) -> None:
        self._tree = tree
        self._root = root
        self._info = read_record(root / "meta" / "info.json")
        version = str(self._info["codebase_version"])
        if not re.match(r"v?[23]\.", version):
            raise InputError(
                f"{root} has LeRobot's format {version[:20]}, and 2.0 to 3.0 are read. Convert it with LeRobot."
            )
        self.fps = float(self._info["fps"])
        if not 0 < self.fps < _HIGHEST_FPS:
            raise UnusableError(f"its fps is {self.fps:g}")
        self._features = {key: dict(feature) for key, feature in self._info["features"].items()}
        self._task_count = int(self._info.get("total_tasks", 1))
        is_v3 = version.removeprefix("v").startswith("3")
        #: By their indices.
        self._episodes = self._listed_episodes_v3() if is_v3 else self._listed_episodes_v2()
        self.notes = [f"its format is {version}"]

        dtypes = self._dtypes()
        self._videos = [key for key, dtype in dtypes.items() if dtype == "video"]
        #: By the key of each feature that is read, its field.
        self.field_names = {key: _field_name(key) for key in self._readable_features(dtypes)}
        observed = self._settle_observations(dtypes)
        #: The fields that are joined into the action, if no feature is the action.
        self._action_parts = self._settle_action(dtypes)
        not_labels = {*observed, TASK, *OUTCOME_KEYS}
        #: The features that no policy sees.
        self.label_keys = [key for key, name in self.field_names.items() if key not in not_labels and name != ACTION]

    def _dtypes(self) -> dict[str, str]:
        """Return the type of each feature by its key, except for the counters and for a task that never changes."""
        dtypes = {key: feature["dtype"] for key, feature in self._features.items() if key not in _COUNTERS}
        if self._task_count <= 1:
            dtypes.pop(TASK, None)
        return dtypes

    def _readable_features(self, dtypes: Mapping[str, str]) -> list[str]:
        """Return the keys of the features that are neither text nor videos without a file. Those get notes."""
        absent = [key for key in self._videos if not self._has_a_video(key)]
        texts = [key for key, dtype in dtypes.items() if not _NUMERIC_DTYPE.match(dtype)]
        self.notes += left_out_note(["task", *texts], "texts")
        if absent:
            self.notes.append(f"{' and '.join(absent)} left out, as their videos are missing")
        return [key for key in dtypes if key not in absent and key not in texts]

    def _has_a_video(self, key: str) -> bool:
        return any(self._video_path(key, episode) in self._tree for episode in self._episodes.values())

    def _settle_observations(self, dtypes: Mapping[str, str]) -> list[str]:
        """Return the keys of the features that a policy sees. An only one with LeRobot's name becomes OBSERVATION."""
        observed = [key for key in dtypes if key.startswith(OBSERVATION)]
        if not observed:  # Some datasets, such as openpi's, do not keep to LeRobot's names.
            return [key for key, dtype in dtypes.items() if dtype in ("video", "image") or key in ("state", "obs")]
        if len(observed) == 1 and observed[0] in self.field_names:
            self.field_names[observed[0]] = OBSERVATION
        return observed

    def _settle_action(self, dtypes: Mapping[str, str]) -> list[str]:
        """Make one feature the action and return [], or else return the fields that must be joined into it."""
        if ACTION not in dtypes and "actions" in self.field_names:
            self.field_names["actions"] = ACTION
        if ACTION in self.field_names.values():
            return []
        parts = [name for name in self.field_names.values() if name.startswith(f"{ACTION}.")]
        if not parts:
            listed = ", ".join(dtypes)[:300]
            raise InputError(f"{self._root} has no feature called action, only {listed}. Rename one in it.")
        self.notes.append(f"the action joins {' and '.join(parts)}")
        return parts

    def _listed_episodes_v3(self) -> dict[int, _EpisodeRecord]:
        records = []
        for path in self._tree.below(self._root / "meta" / "episodes"):
            wanted = [name for name in parquet.column_names(path) if not name.startswith(("stats/", "tasks"))]
            for batch in parquet.batches(path, wanted):
                records += batch.to_pylist()
        if not records:
            raise UnusableError("it has no meta/episodes")
        return {record[EPISODE]: record for record in records}

    def _listed_episodes_v2(self) -> dict[int, _EpisodeRecord]:
        count = min(int(self._info["total_episodes"]), _MOST_COUNTED_EPISODES)
        path = self._root / "meta" / "episodes.jsonl"
        records = [record for _, record in numbered_records(path)] if path in self._tree else []
        sound = [record for record in records if isinstance(record, dict) and isinstance(record.get(EPISODE), int)]
        episodes: dict[int, _EpisodeRecord] = {}
        if not sound or len(sound) < len(records):  # Where the list is damaged, the count stands in for it.
            episodes = {index: {EPISODE: index, "length": None} for index in range(count)}
        for record in sound:
            episodes[record[EPISODE]] = {EPISODE: record[EPISODE], "length": record.get("length")}
        return episodes

    def _path(self, template_name: str, episode: _EpisodeRecord, prefix: str, video_key: str = "") -> Path:
        """Fill in one of info.json's templates of paths. In the episode's record, its values have this `prefix`."""
        values = {name.removeprefix(prefix): value for name, value in episode.items()}
        values["video_key"] = video_key
        values["episode_chunk"] = episode[EPISODE] // int(self._info.get("chunks_size") or _USUAL_EPISODES_PER_CHUNK)

        def filled(placeholder: re.Match[str]) -> str:
            return str(values[placeholder["name"]]).zfill(int(placeholder["digits"] or 0))

        return self._root / _PLACEHOLDER.sub(filled, self._info[template_name])

    def _video_path(self, key: str, episode: _EpisodeRecord) -> Path:
        return self._path("video_path", episode, prefix=f"videos/{key}/", video_key=key)

    def _video_frames(self, key: str, episode: _EpisodeRecord, times_s: np.ndarray) -> VideoFrames:
        """Return a video's pictures at these times, which count from the start of the episode."""
        path = self._video_path(key, episode)
        if path not in self._tree:
            raise UnusableError(f"its video {self._tree.name_of(path)} is missing")
        start_s = episode.get(f"videos/{key}/from_timestamp", 0)
        numbers = np.rint((times_s.astype(float) + start_s) * self.fps)
        never_fall = (np.diff(numbers, prepend=0) >= 0).all()
        if not (never_fall and numbers[-1] < _MOST_VIDEO_FRAMES):
            raise UnusableError("its time stamps do not rise")
        return VideoFrames(path, numbers.astype(int), self.fps)

    def _column(
        self, key: str, episode: _EpisodeRecord, batches: list["pyarrow.RecordBatch"]
    ) -> np.ndarray | VideoFrames | PictureFiles:
        """Return one feature of an episode, whose rows are in `batches`."""
        if key in self._videos:
            return self._video_frames(key, episode, _numbers(batches, TIME))
        if key not in batches[0].column_names:
            raise UnusableError(f"it has no column {key}")
        if self._features[key]["dtype"] == "image":
            return PictureFiles([cell["bytes"] for batch in batches for cell in batch.column(key).to_pylist()])
        values = _numbers(batches, key)
        return values.reshape(len(values), *self._features[key]["shape"])

    def _columns(self, episode: _EpisodeRecord, batches: list["pyarrow.RecordBatch"]) -> dict[str, Any]:
        frames = sum(len(batch) for batch in batches)
        if episode.get("length") not in (None, frames):
            raise UnusableError(f"it has {frames:,} of its {episode['length']} rows")
        columns: dict[str, Any] = {name: self._column(key, episode, batches) for key, name in self.field_names.items()}
        if self._action_parts:
            columns[ACTION] = np.hstack([columns[name].reshape(frames, -1) for name in self._action_parts])
        return columns

    def _batches(self, path: Path) -> Iterator[tuple[int, "pyarrow.RecordBatch"]]:
        """Yield a file's rows in batches that each belong to one episode, with that episode's index."""
        for batch in parquet.batches(path, (*self.field_names, EPISODE, TIME)):
            with reading_library():
                indices = parquet.numbers(batch, EPISODE).ravel()
            changes = np.flatnonzero(np.diff(indices)) + 1
            for start, end in itertools.pairwise([0, *changes, len(batch)]):
                yield int(indices[start]), batch.slice(start, end - start)

    def _trajectories_in(self, path: Path, unseen: dict[int, _EpisodeRecord]) -> Iterator[Trajectory]:
        """Yield the episodes of one file, and take them out of `unseen`. Raises UnusableError if it is damaged."""
        for index, group in itertools.groupby(self._batches(path), lambda indexed: indexed[0]):
            batches = [batch for _, batch in group]
            name = f"{self._tree.name_of(path)}, episode {index}"
            try:
                if index not in unseen:
                    raise UnusableError("it is not listed in meta, or comes twice")
                with reading_library():
                    trajectory = Trajectory(name, self._columns(unseen.pop(index), batches))
            except UnusableError as error:
                trajectory = Trajectory(f"{name}, left out", {}, flaw=str(error))
            yield trajectory

    def trajectories(self) -> Iterator[Trajectory]:
        """Yield each episode or its flaw, and at the end one flaw for all listed episodes that no file held."""
        with reading_library():
            paths = [self._path("data_path", episode, prefix="data/") for episode in self._episodes.values()]
        unseen = dict(self._episodes)
        for path in dict.fromkeys(paths):
            if path not in self._tree:
                continue
            try:
                yield from self._trajectories_in(path, unseen)
            except UnusableError as error:
                # Its episodes are counted below, as missing.
                yield Trajectory(self._tree.name_of(path), {}, flaw=str(error), lost_episodes=0)
        if unseen:
            flaw = f"{len(unseen):,} of the {len(self._episodes):,} listed episodes are missing"
            yield Trajectory("data", {}, flaw=flaw, lost_episodes=len(unseen))

    def described(self, key: str, space: Space) -> Space:
        """Return a feature's inferred space with what the metadata adds: the tasks, or the names of its elements."""
        names = self._element_names(key)
        has_one_name_each = len(space.shape) == 1 and len(set(names)) == len(names) == space.shape[0]
        if key == TASK:
            return category(self._task_count)
        if has_one_name_each and all(isinstance(name, str) for name in names):
            return dataclasses.replace(space, names=names)
        return space

    def _element_names(self, key: str) -> tuple[str, ...]:
        """Return the unchecked names of a vector's elements, which are a list, or such lists in a list or a dict."""
        listed = self._features[key].get("names") or ()
        entries = listed.values() if isinstance(listed, dict) else listed
        names = []
        for entry in entries:
            if isinstance(entry, list):
                names.extend(entry)
            else:
                names.append(entry)
        return tuple(names)


def _numbers(batches: list["pyarrow.RecordBatch"], key: str) -> np.ndarray:
    return np.concatenate([parquet.numbers(batch, key) for batch in batches])


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    root = only_one(tree, paths, "LeRobot datasets")
    with reading_library():
        dataset = _Dataset(tree, root)
        # Our own export says what each feature was called, and what its space was.
        exported = read_record(root / OWN_METADATA) if root / OWN_METADATA in tree else {}
        for key, name in exported.get("names", {}).items():
            if key in dataset.field_names:
                dataset.field_names[key] = str(name)
        exported_spaces = {name: Space.from_json(space) for name, space in exported.get("fields", {}).items()}
        for space in exported_spaces.values():
            space.require_consistent()

    recording = recording_of(dataset.trajectories, root, dataset.notes)
    fields = dict(recording.fields)
    with reading_library():
        for key, name in dataset.field_names.items():
            fields[name] = exported_spaces.get(name) or dataset.described(key, recording.fields[name])
    return dataclasses.replace(
        recording,
        fields=fields,
        labels=[dataset.field_names[key] for key in dataset.label_keys],
        fps=dataset.fps,
        simulator=str(exported.get("simulator", "")),
        vehicle=Vehicle.parse(exported.get("vehicle")),
    )


IMPORTER = Importer("LeRobot dataset", _find, _read, inputs=all_below)
