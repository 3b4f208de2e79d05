"""Reads LeRobot's datasets, of the formats 2.0, 2.1 and 3.0: rows in Parquet files, and pictures in videos."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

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

#: Where our export keeps the fields that its features stand for.
OWN_METADATA = Path("meta", "coach_ext.json")
OUTCOME_KEYS = {"next.reward": REWARD, "next.done": TERMINATED}
EPISODE, TIME, TASK = "episode_index", "timestamp", "task_index"
_COUNTERS = (EPISODE, TIME, "frame_index", "index")


def _find(tree: Tree) -> list[Path]:
    folders = [path.parent for path in tree.named(r"info\.json")]
    return [folder.parent for folder in folders if folder.name == "meta"]


class _Dataset:
    def __init__(self, tree: Tree, root: Path) -> None:
        self._tree, self._root, self._info = tree, root, read_record(root / "meta" / "info.json")
        if not re.match(r"v?[23]\.", version := str(self._info["codebase_version"])):
            raise InputError(
                f"{root} has LeRobot's format {version[:20]}, and 2.0 to 3.0 are read. Convert it with LeRobot."
            )
        self._is_v3, self.fps = version.lstrip("v")[0] == "3", float(self._info["fps"])
        if not 0 < self.fps < 1e6:
            raise UnusableError(f"its fps is {self.fps:g}")
        self.features: dict[str, Any] = {key: dict(item) for key, item in self._info["features"].items()}
        self.task_count, self._episodes = int(self._info.get("total_tasks", 1)), self._listed_episodes()
        kinds = {key: item["dtype"] for key, item in self.features.items() if key not in _COUNTERS}
        kinds = {key: kind for key, kind in kinds.items() if key != TASK or self.task_count > 1}
        self._videos = [key for key, kind in kinds.items() if kind == "video"]
        absent = [
            key for key in self._videos if not any(self._video(key, item) in tree for item in self._episodes.values())
        ]
        texts = [key for key, kind in kinds.items() if not re.match("video|image|bool|u?int|float", kind)]
        self.notes = [f"its format is {version}", *left_out_note(["task", *texts], "texts")]
        if absent:
            self.notes.append(f"{' and '.join(absent)} left out, as their videos are missing")
        #: By feature, its field.
        self.names = {
            key: OUTCOME_KEYS.get(key) or re.sub(r"^\.|[^\w.-]", "_", key, flags=re.ASCII)[:160]
            for key in kinds
            if key not in absent + texts
        }
        if len(seen := [key for key in kinds if key.startswith(OBSERVATION)]) == 1 and seen[0] in self.names:
            self.names[seen[0]] = OBSERVATION
        # Some datasets, such as openpi's, do not keep to LeRobot's names.
        seen = seen or [key for key, kind in kinds.items() if kind in ("video", "image") or key in ("state", "obs")]
        if ACTION not in kinds and "actions" in self.names:
            self.names["actions"] = ACTION
        self._action_parts = [name for name in self.names.values() if name.startswith(f"{ACTION}.")]
        if ACTION in self.names.values():
            self._action_parts = []
        elif not self._action_parts:
            raise InputError(f"{root} has no feature called action, only {', '.join(kinds)[:300]}. Rename one in it.")
        else:
            self.notes.append(f"the action joins {' and '.join(self._action_parts)}")
        #: The features that no policy sees.
        self.labels = [
            key for key, name in self.names.items() if key not in (*seen, TASK, *OUTCOME_KEYS) and name != ACTION
        ]

    def _listed_episodes(self) -> dict[int, dict[str, Any]]:
        """By index, the episode's length and where it is kept."""
        if self._is_v3:
            found: list[Any] = []
            for path in self._tree.below(self._root / "meta" / "episodes"):
                wanted = [name for name in parquet.column_names(path) if not name.startswith(("stats/", "tasks"))]
                found += (row for batch in parquet.batches(path, wanted) for row in batch.to_pylist())
            if not found:
                raise UnusableError("it has no meta/episodes")
            return {item[EPISODE]: item for item in found}
        count, listed = (
            min(int(self._info["total_episodes"]), MOST_FILE_FRAMES // 10),
            self._root / "meta" / "episodes.jsonl",
        )
        records = [item for _, item in numbered_records(listed)] if listed in self._tree else []
        found = [item for item in records if isinstance(item, dict) and isinstance(item.get(EPISODE), int)]
        # Where the list is damaged, the count stands in for it.
        counted = [{EPISODE: index} for index in range(0 if found and len(found) == len(records) else count)]
        return {item[EPISODE]: {key: item.get(key) for key in (EPISODE, "length")} for item in counted + found}

    def _path(self, template: str, episode: Mapping[str, Any], prefix: str, key: str = "") -> Path:
        values = {name.removeprefix(prefix): value for name, value in episode.items()} | {"video_key": key}
        values["episode_chunk"] = episode[EPISODE] // int(self._info.get("chunks_size") or 1000)
        filled = re.sub(
            r"\{(\w+)(?::0(\d)d)?\}",
            lambda found: str(values[found[1]]).zfill(int(found[2] or 0)),
            self._info[template],
        )
        return self._root / filled

    def _video(self, key: str, episode: Mapping[str, Any]) -> Path:
        return self._path("video_path", episode, f"videos/{key}/", key)

    def _video_frames(self, key: str, episode: Mapping[str, Any], times_s: np.ndarray) -> VideoFrames:
        if (path := self._video(key, episode)) not in self._tree:
            raise UnusableError(f"its video {self._tree.name_of(path)} is missing")
        numbers = np.rint((times_s.astype(float) + episode.get(f"videos/{key}/from_timestamp", 0)) * self.fps)
        if not (np.diff(numbers, prepend=0) >= 0).all() or not numbers[-1] < 10 * MOST_FILE_FRAMES:
            raise UnusableError("its time stamps do not rise")
        return VideoFrames(path, numbers.astype(int), self.fps)

    def _columns(self, episode: Mapping[str, Any], rows: list[Any]) -> dict[str, Any]:
        if episode.get("length") not in (None, frames := sum(map(len, rows))):
            raise UnusableError(f"it has {frames:,} of its {episode['length']} rows")
        columns: dict[str, Any] = {}
        for key, name in self.names.items():
            if key in self._videos:
                columns[name] = self._video_frames(
                    key, episode, np.concatenate([parquet.numbers(part, TIME) for part in rows])
                )
            elif key not in rows[0].column_names:
                raise UnusableError(f"it has no column {key}")
            elif self.features[key]["dtype"] == "image":
                columns[name] = PictureFiles([item["bytes"] for part in rows for item in part.column(key).to_pylist()])
            else:
                values = np.concatenate([parquet.numbers(part, key) for part in rows])
                columns[name] = values.reshape(frames, *self.features[key]["shape"])
        if self._action_parts:
            columns[ACTION] = np.hstack([columns[name].reshape(frames, -1) for name in self._action_parts])
        return columns

    def _rows(self, path: Path) -> Iterator[tuple[int, Any]]:
        """The file in batches that each belong to one episode."""
        for batch in parquet.batches(path, (*self.names, EPISODE, TIME)):
            with reading_library():
                indices = parquet.numbers(batch, EPISODE).ravel()
            for start, end in itertools.pairwise([0, *np.flatnonzero(np.diff(indices)) + 1, len(batch)]):
                yield int(indices[start]), batch.slice(start, end - start)

    def trajectories(self) -> Iterator[Trajectory]:
        with reading_library():
            files = dict.fromkeys(self._path("data_path", item, "data/") for item in self._episodes.values())
        unseen = dict(self._episodes)
        for path in filter(self._tree.__contains__, files):
            try:
                for index, group in itertools.groupby(self._rows(path), lambda pair: pair[0]):
                    rows, name = [batch for _, batch in group], f"{self._tree.name_of(path)}, episode {index}"
                    try:
                        if index not in unseen:
                            raise UnusableError("it is not listed in meta, or comes twice")
                        with reading_library():
                            trajectory = Trajectory(name, self._columns(unseen.pop(index), rows))
                    except UnusableError as error:
                        trajectory = Trajectory(f"{name}, left out", {}, str(error))
                    yield trajectory
            except UnusableError as error:
                # Its episodes are counted below, as missing.
                yield Trajectory(self._tree.name_of(path), {}, str(error), lost_episodes=0)
        if unseen:
            flaw = f"{len(unseen):,} of the {len(self._episodes):,} listed episodes are missing"
            yield Trajectory("data", {}, flaw, lost_episodes=len(unseen))

    def described(self, key: str, space: Space) -> Space:
        """With the names of a vector's elements, which are a list, or such a list in a list or a dict."""
        names = self.features[key].get("names") or ()
        parts = names.values() if isinstance(names, dict) else names
        words = tuple(word for part in parts for word in (part if isinstance(part, list) else [part]))
        fits = len(space.shape) == 1 and len(set(words)) == len(words) == space.shape[0]
        if key == TASK:
            return category(self.task_count)
        return (
            dataclasses.replace(space, names=words) if fits and all(isinstance(word, str) for word in words) else space
        )


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    root = only_one(tree, paths, "LeRobot datasets")
    with reading_library():
        dataset = _Dataset(tree, root)
        own = read_record(root / OWN_METADATA) if root / OWN_METADATA in tree else {}
        dataset.names |= {key: str(name) for key, name in own.get("names", {}).items() if key in dataset.names}
        stated = {name: Space.from_json(space) for name, space in own.get("fields", {}).items()}
        for space in stated.values():
            space.require_consistent()
    recording = recording_of(dataset.trajectories, root, dataset.notes)
    with reading_library():
        fields = recording.fields | {
            name: stated.get(name) or dataset.described(key, recording.fields[name])
            for key, name in dataset.names.items()
        }
    labels = [dataset.names[key] for key in dataset.labels]
    return dataclasses.replace(
        recording, fields=fields, labels=labels, fps=dataset.fps, simulator=str(own.get("simulator", "")),
        vehicle=Vehicle.parse(own.get("vehicle")),
    )  # fmt: skip


IMPORTER = Importer("LeRobot dataset", _find, _read, inputs=all_below)
