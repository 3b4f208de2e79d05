"""Reads LeRobot's datasets, of the formats 2.0, 2.1 and 3.0: rows in Parquet files, and pictures in videos.

LeRobot calls a field a feature, and its name a key.
"""

import contextlib
import dataclasses
import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.formats.common import parquet
from coach_ext.data.formats.common.episode_fields import episode_fields
from coach_ext.data.formats.common.json_records import read_record
from coach_ext.data.formats.common.recording import (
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
from coach_ext.data.formats.common.videos import PictureFiles, Video, VideoFrames
from coach_ext.data.formats.robotics import lerobot_depth as depth
from coach_ext.data.formats.robotics.lerobot_layout import EPISODE, Layout
from coach_ext.data.formats.robotics.lerobot_pairing import RowTimes, picture_numbers
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED, category

if TYPE_CHECKING:
    import pyarrow

#: Where our export keeps the fields that its features stand for.
OWN_METADATA = Path("meta", "coach_ext.json")
OUTCOME_KEYS = {"next.reward": REWARD, "next.done": TERMINATED}
TIME = "timestamp"
TASK = "task_index"
_FRAME = "frame_index"
#: These features say where a row belongs, and become no fields.
_COUNTERS = (EPISODE, TIME, _FRAME, "index")
_NUMERIC_DTYPE = re.compile("video|image|bool|u?int|float")
_CAMERA_DTYPES = ("video", "image")
_LONGEST_FIELD_NAME = 160

#: The rows of one episode.
_Batches = list["pyarrow.RecordBatch"]


def _find(tree: Tree) -> list[Path]:
    """Return the folders that have meta/info.json."""
    folders = [path.parent for path in tree.named(r"info\.json")]
    return [folder.parent for folder in folders if folder.name == "meta"]


def _field_name(key: str) -> str:
    if key in OUTCOME_KEYS:
        return OUTCOME_KEYS[key]
    return re.sub(r"^\.|[^\w.-]", "_", key, flags=re.ASCII)[:_LONGEST_FIELD_NAME]


def _is_action(key: str) -> bool:
    return key in (ACTION, "actions") or key.startswith(f"{ACTION}.")


class _Dataset:
    """A LeRobot dataset. Its fields are settled at once, and its episodes are read by `trajectories`."""

    def __init__(self, tree: Tree, root: Path) -> None:
        self._tree = tree
        self._root = root
        self._layout = Layout(tree, root)
        self.fps = self._layout.fps
        self._features = {key: dict(feature) for key, feature in self._layout.info["features"].items()}
        self._task_count = int(self._layout.info.get("total_tasks", 1))
        self._data_paths = [path for path in self._layout.data_paths() if path in tree]
        self.notes = [f"its format is {self._layout.version}"]

        dtypes = self._dtypes()
        self._clips = {key: self._layout.clips(key) for key, dtype in dtypes.items() if dtype == "video"}
        self._video = functools.cache(Video.of)
        cameras = [key for key, dtype in dtypes.items() if dtype in _CAMERA_DTYPES]
        self._depth_keys = [key for key in cameras if depth.is_depth(key, self._features[key])]
        #: The episodes that lack a feature of the others, each with a clause that says so.
        self._odd_episodes: Mapping[int, str] = {}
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
        """Return the keys of the features that become fields. The others get notes."""
        texts = [key for key, dtype in dtypes.items() if not _NUMERIC_DTYPE.match(dtype)]
        self.notes += left_out_note(["task", *texts], "texts")
        keys = [key for key in dtypes if key not in texts]
        for key in self._depth_keys:
            try:
                self._try_depth(key)
            except depth.NoMetresError as error:
                self.notes.append(f"{key} is left out, as {error}")
                keys.remove(key)
            except UnusableError:
                pass  # Each episode reports its own flaw.
        left_out = self._unshared_features(keys)
        return [key for key in keys if key not in left_out]

    def _try_depth(self, key: str) -> None:
        """Look at a depth camera's first picture or video. Raise NoMetresError if it cannot be turned into metres."""
        if key in self._clips:
            paths = (clip.path for clip in self._clips[key].values() if clip.path in self._tree)
            for path in itertools.islice(paths, 1):
                self._metres_by_code(key, self._video(path))
            return
        for path in self._data_paths:
            for _, batches in self._episodes_in(path, [key]):
                if key in batches[0].column_names:
                    self._pictures(key, batches)[:1]
                    return

    def _unshared_features(self, keys: list[str]) -> set[str]:
        """Return the features that too many episodes lack, and take note of the episodes that lack any other."""
        # Nothing can be learnt without the action, so an episode that lacks it is skipped however many do.
        optional = [key for key in keys if not _is_action(key)]
        present = self._features_by_episode(optional)
        if not present:
            return set()
        found = set().union(*present.values())
        absent_videos = [key for key in optional if key not in found and key in self._clips]
        if absent_videos:
            self.notes.append(f"{' and '.join(absent_videos)} left out, as their videos are missing")
        absent_columns = [key for key in optional if key not in found and key not in self._clips]
        self.notes += left_out_note(absent_columns, "features, which no episode has,")

        # One missing video is a gap in a download, even where there are only two episodes.
        needed = {key for key in found if key in self._clips and len(present) == 2}
        observed = {key for key in found if key.startswith(OBSERVATION)}
        if observed.isdisjoint(episode_fields(present).kept):  # A policy would be left with nothing to see.
            needed |= observed
        shared = episode_fields({index: own - needed for index, own in present.items()})
        self.notes += shared.notes
        self._odd_episodes = shared.odd_episodes
        return set(optional) - shared.kept - needed

    def _features_by_episode(self, keys: list[str]) -> dict[int, set[str]]:
        """Return which of these features each readable episode has, at the size that is usual for the feature."""
        sizes: dict[int, dict[str, int]] = {}
        for path in self._data_paths:
            with contextlib.suppress(UnusableError):
                for index, batches in self._episodes_in(path, keys):
                    if index in self._layout.episodes:
                        sizes[index] = {key: self._row_size(key, index, batches) for key in keys}
        present: dict[int, set[str]] = {index: set() for index in sizes}
        for key in keys:
            counts = Counter(own[key] for own in sizes.values() if own[key])
            for usual_size, _ in counts.most_common(1):
                for index, own in sizes.items():
                    if own[key] == usual_size:
                        present[index].add(key)
        return present

    def _row_size(self, key: str, index: int, batches: _Batches) -> int:
        """Return how many numbers a feature has in an episode's first row. A picture counts as 1, and nothing as 0."""
        if key in self._clips:
            clip = self._clips[key].get(index)
            return int(clip is not None and clip.path in self._tree)
        first_row = batches[0].slice(0, 1)
        if key not in first_row.column_names or first_row.column(key).null_count:
            return 0
        if self._features[key]["dtype"] == "image":
            return 1
        with contextlib.suppress(UnusableError), reading_library():
            return parquet.numbers(first_row, key).size
        return 0

    def _settle_observations(self, dtypes: Mapping[str, str]) -> list[str]:
        """Return the keys of the features that a policy sees. An only one with LeRobot's name becomes OBSERVATION."""
        observed = [key for key in dtypes if key.startswith(OBSERVATION)]
        if not observed:  # Some datasets, such as openpi's, do not keep to LeRobot's names.
            return [key for key, dtype in dtypes.items() if dtype in _CAMERA_DTYPES or key in ("state", "obs")]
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

    def _metres_by_code(self, key: str, video: Video) -> np.ndarray:
        if not video.has_12_bits:
            raise depth.NoMetresError
        return depth.metres_by_code(self._features[key])

    def _video_frames(self, key: str, index: int, times: RowTimes) -> VideoFrames:
        """Return an episode's pictures from a camera's video, one for each row."""
        clip = self._clips[key].get(index)
        if not clip:
            raise UnusableError(f"meta names no video of {key} for it")
        if clip.path not in self._tree:
            raise UnusableError(f"its video {self._tree.name_of(clip.path)} is missing")
        video = self._video(clip.path)
        code_values = self._metres_by_code(key, video) if key in self._depth_keys else None
        return VideoFrames(video, picture_numbers(video, clip, times, self.fps), code_values)

    def _picture_file(self, key: str, cell: object) -> bytes | Path:
        """Return the content of the picture that a cell holds, or the dataset's file that it names."""
        content = cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell
        if isinstance(content, bytes):
            return content
        if not isinstance(content, str):
            raise UnusableError(f"a row has no picture of {key}")
        if self._root / content not in self._tree:
            raise UnusableError(f"its picture {content[:200]} is missing")
        return self._root / content

    def _pictures(self, key: str, batches: _Batches) -> PictureFiles:
        files = [self._picture_file(key, cell) for batch in batches for cell in batch.column(key).to_pylist()]
        if key in self._depth_keys:
            return PictureFiles(files, functools.partial(depth.read_depth, self._features[key]))
        return PictureFiles(files)

    def _column(
        self, key: str, index: int, batches: _Batches, times: RowTimes
    ) -> np.ndarray | VideoFrames | PictureFiles:
        """Return one feature of an episode."""
        if key in self._clips:
            return self._video_frames(key, index, times)
        if key not in batches[0].column_names:
            raise UnusableError(f"it has no column {key}")
        if self._features[key]["dtype"] == "image":
            return self._pictures(key, batches)
        values = _numbers(batches, key)
        declared_shape = self._features[key]["shape"]
        if values[0].size != math.prod(declared_shape):  # The rows know better than meta.
            return values
        return values.reshape(len(values), *declared_shape)

    def _columns(self, index: int, batches: _Batches, times: RowTimes) -> dict[str, Any]:
        frames = len(times.stamps_s)
        listed_frames = self._layout.episodes[index].get("length")
        if listed_frames not in (None, frames):
            raise UnusableError(f"it has {frames:,} of its {listed_frames} rows")
        columns: dict[str, Any] = {}
        for key, name in self.field_names.items():
            columns[name] = self._column(key, index, batches, times)
        if self._action_parts:
            columns[ACTION] = np.hstack([columns[name].reshape(frames, -1) for name in self._action_parts])
        return columns

    def _episodes_in(self, path: Path, keys: list[str]) -> Iterator[tuple[int, _Batches]]:
        """Yield the index and the rows of each episode in a file. Raise UnusableError on reaching damage."""
        pieces = _batches(path, [*keys, EPISODE])
        for index, group in itertools.groupby(pieces, lambda indexed: indexed[0]):
            yield index, [batch for _, batch in group]

    def _trajectory(self, name: str, index: int, batches: _Batches, times: RowTimes) -> Trajectory:
        """Return an episode, or its flaw."""
        if index in self._odd_episodes:
            return Trajectory(f"{name}, left out", {}, flaw=self._odd_episodes[index], lost_episodes=0)
        try:
            with reading_library():
                return Trajectory(name, self._columns(index, batches, times))
        except UnusableError as error:
            return Trajectory(f"{name}, left out", {}, flaw=str(error))

    def trajectories(self) -> Iterator[Trajectory]:
        """Yield each episode or its flaw, and at the end one flaw for all listed episodes that no file held."""
        listed = self._layout.episodes
        unseen = set(listed)
        last_stamp_s = math.nan
        for path in self._data_paths:
            try:
                for index, batches in self._episodes_in(path, [*self.field_names, TIME, _FRAME]):
                    name = f"{self._tree.name_of(path)}, episode {index}"
                    if index not in unseen:
                        yield Trajectory(f"{name}, left out", {}, flaw="it is not listed in meta, or comes twice")
                        continue
                    unseen.remove(index)
                    times = _row_times(batches, last_stamp_s)
                    last_stamp_s = times.stamps_s[-1]
                    yield self._trajectory(name, index, batches, times)
            except UnusableError as error:
                # Its episodes are counted below, as missing.
                yield Trajectory(self._tree.name_of(path), {}, flaw=str(error), lost_episodes=0)
        if unseen:
            flaw = f"{len(unseen):,} of the {len(listed):,} listed episodes are missing"
            yield Trajectory("data", {}, flaw=flaw, lost_episodes=len(unseen))

    def described(self, key: str, space: Space) -> Space:
        """Return a feature's inferred space with what the metadata adds: the tasks, depth, or its elements' names."""
        names = self._element_names(key)
        has_one_name_each = len(space.shape) == 1 and len(set(names)) == len(names) == space.shape[0]
        if key == TASK:
            return category(self._task_count)
        if key in self._depth_keys:
            return depth.depth_space(space.shape)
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


def _batches(path: Path, keys: list[str]) -> Iterator[tuple[int, "pyarrow.RecordBatch"]]:
    """Yield a file's rows in batches that each belong to one episode, with that episode's index."""
    for batch in parquet.batches(path, keys):
        if EPISODE not in batch.column_names:
            raise UnusableError(f"it has no column {EPISODE}")
        with reading_library():
            indices = parquet.numbers(batch, EPISODE).ravel()
        changes = np.flatnonzero(np.diff(indices)) + 1
        for start, end in itertools.pairwise([0, *changes, len(batch)]):
            yield int(indices[start]), batch.slice(start, end - start)


def _numbers(batches: _Batches, key: str) -> np.ndarray:
    parts = [parquet.numbers(batch, key) for batch in batches]
    if len({part.shape[1:] for part in parts}) > 1:
        raise UnusableError(f"its {key} changes shape")
    return np.concatenate(parts)


def _counter(batches: _Batches, key: str) -> np.ndarray:
    """Return a column that has one number in each row. It is all NaN if the episode has no such column."""
    row_count = sum(len(batch) for batch in batches)
    with contextlib.suppress(UnusableError), reading_library():
        return _numbers(batches, key).astype(float).reshape(row_count)
    return np.full(row_count, np.nan)


def _row_times(batches: _Batches, earlier_stamp_s: float) -> RowTimes:
    """Return when an episode's rows were recorded. `earlier_stamp_s` is the last stamp of the episode before it."""
    stamps_s = _counter(batches, TIME)
    frames = _counter(batches, _FRAME)
    order = stamps_s if np.isnan(frames).any() else frames
    goes_back = (order[1:] < order[:-1]).any()
    run_on = stamps_s[0] > 0 and stamps_s[0] >= earlier_stamp_s
    return RowTimes(stamps_s, are_in_order=not goes_back, run_on=bool(run_on))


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


IMPORTER = Importer("LeRobot dataset", _find, _read, inputs=all_below, revision=2)
