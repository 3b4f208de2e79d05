"""Reads a LeRobot dataset's metadata: which episodes it has, and where their rows and their clips are kept."""

import bisect
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from coach_ext.core.errors import InputError
from coach_ext.core.stored import require_no_pointer
from coach_ext.data.formats.common import parquet
from coach_ext.data.formats.common.json_records import numbered_records, read_record
from coach_ext.data.formats.common.recording import MOST_FILE_FRAMES, UnusableError
from coach_ext.data.formats.common.tree import Tree

EPISODE = "episode_index"
#: In a template of a path, such as {file_index:03d}.
_PLACEHOLDER = re.compile(r"\{(?P<name>\w+)(?::(?:0>?(?P<digits>\d{1,2}))?[ds]?)?\}")
_CAMERA_KEYS = ("video_key", "image_key", "camera_key")
_TEMPLATE_KEYS = (EPISODE, "episode_chunk", "chunk_index", "file_index", "total_episodes", *_CAMERA_KEYS)
_USUAL_EPISODES_PER_CHUNK = 1000
_HIGHEST_FPS = 1e6
_MOST_COUNTED_EPISODES = MOST_FILE_FRAMES // 10

#: An episode's entry in meta: its index, its length, and in format 3.0 where its rows and videos are kept.
_EpisodeRecord = Mapping[str, Any]


class Clip(NamedTuple):
    """The stretch of a video that belongs to one episode."""

    path: Path
    start_s: float
    #: It is infinite where the clip runs to the end of the video.
    end_s: float
    #: Where the video's last clip ends.
    last_end_s: float
    #: Whether another episode is said to begin at the same place.
    is_shared: bool


class Layout:
    """The metadata of a dataset of the format 2.0, 2.1 or 3.0."""

    def __init__(self, tree: Tree, root: Path) -> None:
        self._tree = tree
        self.root = root
        self.info = read_record(root / "meta" / "info.json")
        for key in ("codebase_version", "fps", "features", "data_path"):
            self._require_entry(key)
        self.version = str(self.info["codebase_version"])
        if not re.match(r"v?[23]\.", self.version):
            raise InputError(
                f"{root} has LeRobot's format {self.version[:20]}, and 2.0 to 3.0 are read. Convert it with LeRobot."
            )
        self.fps = float(self.info["fps"])
        if not 0 < self.fps < _HIGHEST_FPS:
            raise UnusableError(f"its fps is {self.fps:g}")
        self._is_v3 = self.version.removeprefix("v").startswith("3")
        #: By their indices.
        self.episodes = self._listed_episodes_v3() if self._is_v3 else self._listed_episodes_v2()

    def _require_entry(self, key: str) -> None:
        if self.info.get(key) is None:
            raise InputError(f"{self.root / 'meta' / 'info.json'} has no {key}. Add it, as LeRobot writes it.")

    def _listed_episodes_v3(self) -> dict[int, _EpisodeRecord]:
        records = []
        for path in self._tree.below(self.root / "meta" / "episodes"):
            require_no_pointer(path)
            wanted = [name for name in parquet.column_names(path) if not name.startswith(("stats/", "tasks"))]
            for batch in parquet.batches(path, wanted):
                records += batch.to_pylist()
        if not records:
            raise UnusableError("it has no meta/episodes")
        return {record[EPISODE]: record for record in records}

    def _listed_episodes_v2(self) -> dict[int, _EpisodeRecord]:
        path = self.root / "meta" / "episodes.jsonl"
        records = [record for _, record in numbered_records(path)] if path in self._tree else []
        sound = [record for record in records if isinstance(record, dict) and isinstance(record.get(EPISODE), int)]
        episodes: dict[int, _EpisodeRecord] = {}
        if not sound or len(sound) < len(records):  # Where the list is damaged, the count stands in for it.
            self._require_entry("total_episodes")
            count = min(int(self.info["total_episodes"]), _MOST_COUNTED_EPISODES)
            episodes = {index: {EPISODE: index, "length": None} for index in range(count)}
        for record in sound:
            episodes[record[EPISODE]] = {EPISODE: record[EPISODE], "length": record.get("length")}
        return episodes

    def _template_values(self, index: int, prefix: str, camera: str) -> dict[str, object]:
        """Return what each key of a template stands for. In the episode's record, its values have this `prefix`."""
        chunk, place = divmod(index, int(self.info.get("chunks_size") or _USUAL_EPISODES_PER_CHUNK))
        values: dict[str, object] = dict.fromkeys(_CAMERA_KEYS, camera)
        values["total_episodes"] = self.info.get("total_episodes", len(self.episodes))
        values["episode_chunk"] = chunk
        values["chunk_index"] = chunk
        if not self._is_v3:  # Each episode has files of its own.
            values["file_index"] = place
        for name, value in self.episodes[index].items():
            if value is not None:
                # A table's column of whole numbers turns into floats where some episodes lack it.
                is_whole = isinstance(value, float) and value.is_integer()
                values[name.removeprefix(prefix)] = int(value) if is_whole else value
        return values

    def _path(self, template_name: str, index: int, prefix: str, camera: str = "") -> Path | None:
        """Fill in one of info.json's templates of paths. Return None if the episode's record names no such file."""
        template = self.info.get(template_name)
        if not template:
            return None
        values = self._template_values(index, prefix, camera)
        for placeholder in _PLACEHOLDER.finditer(template):
            if placeholder["name"] in values:
                continue
            if placeholder["name"] in _TEMPLATE_KEYS:
                return None
            raise InputError(
                f"The {template_name} in {self.root / 'meta' / 'info.json'} has the unknown key "
                f"{placeholder['name'][:40]}. Write it with these: {', '.join(_TEMPLATE_KEYS)}."
            )

        def filled(placeholder: re.Match[str]) -> str:
            return str(values[placeholder["name"]]).zfill(int(placeholder["digits"] or 0))

        return self.root / _PLACEHOLDER.sub(filled, template)

    def data_paths(self) -> list[Path]:
        """Return the files that should hold the episodes' rows, each once."""
        paths = (self._path("data_path", index, prefix="data/") for index in self.episodes)
        return [path for path in dict.fromkeys(paths) if path]

    def clips(self, camera: str) -> dict[int, Clip]:
        """Return a camera's clip for each episode that names one. None reaches into the clip that follows it."""
        prefix = f"videos/{camera}/"
        spans_by_video: dict[Path, dict[int, tuple[float, float]]] = defaultdict(dict)
        for index, record in self.episodes.items():
            path = self._path("video_path", index, prefix, camera)
            if path:
                start_s = _seconds(record.get(f"{prefix}from_timestamp"), 0.0)
                end_s = _seconds(record.get(f"{prefix}to_timestamp"), math.inf)
                spans_by_video[path][index] = (start_s, end_s)
        clips: dict[int, Clip] = {}
        for path, spans in spans_by_video.items():
            clips |= _clips_of_video(path, spans)
        return clips


def _seconds(value: float | None, default: float) -> float:
    return default if value is None or math.isnan(value) else float(value)


def _clips_of_video(path: Path, spans: Mapping[int, tuple[float, float]]) -> dict[int, Clip]:
    """Return the clips of the episodes that share a video, given where each is said to start and to end."""
    starts_s = sorted(start_s for start_s, end_s in spans.values() if end_s > start_s)
    last_end_s = max(end_s for _, end_s in spans.values())
    clips = {}
    for index, (start_s, end_s) in spans.items():
        following = bisect.bisect_right(starts_s, start_s)
        next_start_s = starts_s[following] if following < len(starts_s) else math.inf
        is_shared = following - bisect.bisect_left(starts_s, start_s) > 1
        clips[index] = Clip(path, start_s, min(end_s, next_start_s), last_end_s, is_shared)
    return clips
