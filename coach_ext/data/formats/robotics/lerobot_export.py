"""Writes a dataset in LeRobot's format 3.0. Numbers are kept exactly, and colour pictures become H.264 videos."""

import contextlib
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from coach_ext.core import console, video
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.dataset import Store
from coach_ext.data.formats.common import parquet
from coach_ext.data.formats.robotics.lerobot import OUTCOME_KEYS, OWN_METADATA, TASK, TIME
from coach_ext.data.formats.robotics.lerobot_layout import EPISODE
from coach_ext.data.track import USUAL_FPS, frame_rate
from coach_ext.data.transitions import OBSERVATION

if TYPE_CHECKING:
    import pyarrow

_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_FILES_PER_CHUNK = 1000
_FILE_MB = 100
#: A video is about so many times smaller than the arrays of its pictures.
_VIDEO_COMPRESSION = 20
_PICTURES_AT_ONCE = 64
#: The statistics of pictures come from so many of them, and from at most so many pixels along a side of each.
_SAMPLED_PICTURES = 100
_SAMPLED_PIXELS = 64
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
#: The features that say where a row belongs, with their types.
_COUNTERS = {TIME: "float32", "frame_index": "int64", EPISODE: "int64", "index": "int64", TASK: "int64"}


class _Episode(NamedTuple):
    number: int
    #: Its frames in the whole dataset.
    frames: range


class _File(NamedTuple):
    """The episodes that share one file of rows, and one video of each camera."""

    number: int
    episodes: list[_Episode]

    @property
    def frames(self) -> range:
        return range(self.episodes[0].frames.start, self.episodes[-1].frames.stop)

    @property
    def place(self) -> dict[str, int]:
        """The values for the templates of its paths."""
        chunk_index, file_index = divmod(self.number, _FILES_PER_CHUNK)
        return {"chunk_index": chunk_index, "file_index": file_index}


def export_lerobot(store: Store, folder: Path, name: str) -> None:
    """Write a dataset into an empty folder. `name` describes the task."""
    arrow = parquet.arrow()
    keys = _feature_keys(store)
    video_keys = {field: key for field, key in keys.items() if store.fields[field].is_colour_image}
    row_keys = {field: key for field, key in keys.items() if field not in video_keys}
    fps = _whole_frame_rate(store)
    tasks = [f"{name} {task}" for task in store.fields[TASK].names] if TASK in store.fields else [name]

    records = []
    with console.progress("Exporting", len(store)) as update:
        for file in _files(store):
            _write_rows(folder / _DATA_PATH.format(**file.place), store, row_keys, file.episodes, fps)
            for field, key in video_keys.items():
                _write_video(folder / _VIDEO_PATH.format(video_key=key, **file.place), store, field, file.frames, fps)
            for episode in file.episodes:
                record = _episode_record(store, episode, file, tasks)
                for key in video_keys.values():
                    record |= _video_record(key, episode, file, fps)
                records.append(record)
            update(file.frames.stop)

    records_folder = folder / "meta" / "episodes" / "chunk-000"
    records_folder.mkdir(parents=True)
    arrow.parquet.write_table(arrow.Table.from_pylist(records), records_folder / "file-000.parquet")
    _write_tasks(folder / "meta" / "tasks.parquet", tasks)
    info = _info(store, keys, fps, episode_count=len(records), task_count=len(tasks))
    _write_json(folder / "meta" / "info.json", info)
    _write_json(folder / "meta" / "stats.json", {key: _field_statistics(store, field) for field, key in keys.items()})
    _write_json(folder / OWN_METADATA, _own_metadata(store, keys))


def _whole_frame_rate(store: Store) -> int:
    fps = frame_rate(store)
    if not fps:
        console.say(f"Note: the dataset does not say how many frames it has a second, so it is given {USUAL_FPS}.")
        fps = USUAL_FPS
    return max(round(fps), 1)


def _is_flat_vector(space: Space) -> bool:
    return space.kind == "vector" and len(space.shape) == 1


def _feature_keys(store: Store) -> dict[str, str]:
    """Return the key of each field's feature. The task has none, since it is one of the counters."""
    keys = {name: key for key, name in OUTCOME_KEYS.items()}
    keys[ACTION] = ACTION
    for name in store.manifest.labels:
        keys[name] = f"label.{name}" if name in _COUNTERS else name
    observations = {name: space for name, space in store.fields.items() if name not in keys and name != TASK}
    keys |= _observation_keys(observations)
    return {name: keys[name] for name in store.fields if name in keys}


def _observation_keys(observations: Mapping[str, Space]) -> dict[str, str]:
    """Return the key of each observation. LeRobot's policies look for observation.state and observation.images.NAME.

    The first flat vector becomes the state, unless an observation has that name.
    """
    has_state = "state" in observations or f"{OBSERVATION}.state" in observations
    first_vector = next((name for name, space in observations.items() if _is_flat_vector(space)), None)
    keys = {}
    for name, space in observations.items():
        if name.startswith(f"{OBSERVATION}."):
            keys[name] = name
        elif space.is_colour_image:
            keys[name] = f"{OBSERVATION}.images.{name}"
        elif name == first_vector and not has_state:
            keys[name] = f"{OBSERVATION}.state"
        else:
            keys[name] = f"{OBSERVATION}.{name}"
    return keys


def _files(store: Store) -> Iterator[_File]:
    """Divide the episodes into files. Each ends with the episode that takes it past _FILE_MB."""
    frame_bytes = sum(
        space.size_bytes / _VIDEO_COMPRESSION if space.is_colour_image else space.size_bytes
        for space in store.fields.values()
    )
    file = _File(0, [])
    first = 0
    for number, entry in enumerate(store.manifest.episodes):
        end = first + entry.frames
        file.episodes.append(_Episode(number, range(first, end)))
        if len(file.frames) * frame_bytes > _FILE_MB * 2**20 or end == len(store):
            yield file
            file = _File(file.number + 1, [])
        first = end


def _write_rows(path: Path, store: Store, keys: Mapping[str, str], episodes: list[_Episode], fps: int) -> None:
    """Write the counters and the fields in `keys` into one Parquet file, an episode at a time."""
    arrow = parquet.arrow()
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        writer = None
        for episode in episodes:
            columns = {key: store.take(field, np.array(episode.frames)) for field, key in keys.items()}
            columns |= _counters(store, episode, fps)
            table = arrow.table({key: _arrow_column(values) for key, values in columns.items()})
            if writer is None:  # It needs the schema, which the first table gives.
                writer = stack.enter_context(arrow.parquet.ParquetWriter(path, table.schema))
            writer.write_table(table)


def _counters(store: Store, episode: _Episode, fps: int) -> Batch:
    frames = np.array(episode.frames)
    steps = frames - episode.frames.start
    counters = {
        TIME: steps / fps,
        "frame_index": steps,
        EPISODE: np.full_like(frames, episode.number),
        "index": frames,
        TASK: store.take(TASK, frames) if TASK in store.fields else np.zeros_like(frames),
    }
    return {key: counters[key].astype(dtype) for key, dtype in _COUNTERS.items()}


def _arrow_column(values: np.ndarray) -> "pyarrow.Array":
    """Return (frames, *shape) as a column of nested lists. LeRobot keeps a vector of one number as a plain number."""
    arrow = parquet.arrow()
    column = arrow.array(values.ravel())
    frame_shape = values.shape[1:]
    if frame_shape == (1,):
        return column
    for size in reversed(frame_shape):
        column = arrow.FixedSizeListArray.from_arrays(column, size)
    return column


def _pixel_format(space: Space) -> str:
    """Return FFmpeg's name of the format for these pictures. The usual one needs even sides."""
    height, width, _ = space.shape
    return "yuv444p" if height % 2 or width % 2 else "yuv420p"


def _write_video(path: Path, store: Store, field: str, frames: range, fps: int) -> None:
    space = store.fields[field]
    height, width, _ = space.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    # A key frame in every second picture, as LeRobot has it, makes a random one quick to fetch.
    options = [*video.H264, "-pix_fmt", _pixel_format(space), "-crf", "18", "-g", "2"]
    batches = (
        store.take(field, np.array(frames[first : first + _PICTURES_AT_ONCE]))
        for first in range(0, len(frames), _PICTURES_AT_ONCE)
    )
    video.encode(path, batches, (width, height), fps, options)


def _episode_record(store: Store, episode: _Episode, file: _File, tasks: list[str]) -> dict[str, object]:
    """Return an episode's row of meta/episodes, without the columns about videos."""
    task_indices = np.unique(store.take(TASK, np.array(episode.frames))) if TASK in store.fields else [0]
    return {
        EPISODE: episode.number,
        "tasks": [tasks[index] for index in task_indices],
        "length": len(episode.frames),
        "dataset_from_index": episode.frames.start,
        "dataset_to_index": episode.frames.stop,
        "data/chunk_index": file.place["chunk_index"],
        "data/file_index": file.place["file_index"],
        "meta/episodes/chunk_index": 0,
        "meta/episodes/file_index": 0,
    }


def _video_record(key: str, episode: _Episode, file: _File, fps: int) -> dict[str, object]:
    """Return the columns of meta/episodes that say where an episode is in one camera's videos."""
    return {
        f"videos/{key}/chunk_index": file.place["chunk_index"],
        f"videos/{key}/file_index": file.place["file_index"],
        f"videos/{key}/from_timestamp": (episode.frames.start - file.frames.start) / fps,
        f"videos/{key}/to_timestamp": (episode.frames.stop - file.frames.start) / fps,
    }


def _write_tasks(path: Path, tasks: list[str]) -> None:
    """Write the table of tasks. LeRobot reads it with pandas, and takes the text from the table's index."""
    arrow = parquet.arrow()
    columns = [
        {"name": TASK, "field_name": TASK, "pandas_type": "int64", "numpy_type": "int64", "metadata": None},
        {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": None},
    ]
    metadata = {"pandas": json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": columns})}
    table = arrow.table({TASK: range(len(tasks)), "task": tasks}, metadata=metadata)
    arrow.parquet.write_table(table, path)


def _write_json(path: Path, content: Mapping[str, object]) -> None:
    path.write_text(json.dumps(content, indent=1), encoding="utf-8")


def _info(store: Store, keys: Mapping[str, str], fps: int, episode_count: int, task_count: int) -> dict[str, object]:
    """Return the content of meta/info.json."""
    features = {key: _feature(store.fields[field], fps) for field, key in keys.items()}
    for key, dtype in _COUNTERS.items():
        features[key] = {"dtype": dtype, "shape": [1], "names": None}
    has_videos = any(store.fields[field].is_colour_image for field in keys)
    return {
        "codebase_version": "v3.0",
        "robot_type": None,
        "total_episodes": episode_count,
        "total_frames": len(store),
        "total_tasks": task_count,
        "chunks_size": _FILES_PER_CHUNK,
        "data_files_size_in_mb": _FILE_MB,
        "video_files_size_in_mb": _FILE_MB,
        "fps": fps,
        "splits": {"train": f"0:{episode_count}"},
        "data_path": _DATA_PATH,
        "video_path": _VIDEO_PATH if has_videos else None,
        "features": features,
    }


def _feature(space: Space, fps: int) -> dict[str, object]:
    """Return the description of a field in meta/info.json."""
    if not space.is_colour_image:
        names = list(space.names) if _is_flat_vector(space) and space.names else None
        return {"dtype": space.dtype, "shape": list(space.shape or (1,)), "names": names}
    height, width, _ = space.shape
    return {
        "dtype": "video",
        "shape": list(space.shape),
        "names": ["height", "width", "channels"],
        "info": {
            "video.height": height,
            "video.width": width,
            "video.codec": "h264",
            "video.pix_fmt": _pixel_format(space),
            "video.is_depth_map": False,
            "video.fps": fps,
            "video.channels": 3,
            "has_audio": False,
        },
    }


def _field_statistics(store: Store, field: str) -> dict[str, object]:
    """Return a field's entry in meta/stats.json.

    Those of pictures come from a sample. Those of colour pictures are by channel, from 0 to 1, and of shape (3, 1, 1).
    """
    space = store.fields[field]
    if space.kind != "image":
        return _statistics(store.column(field), len(store))
    frames = np.unique(np.linspace(0, len(store) - 1, _SAMPLED_PICTURES).astype(int))
    if not space.is_colour_image:
        return _statistics(store.take(field, frames), len(frames))
    stride = math.ceil(max(space.shape) / _SAMPLED_PIXELS)
    pixels = []
    for frame in frames:
        (picture,) = store.take(field, np.array([frame]))
        pixels.append(picture[::stride, ::stride].reshape(-1, 3, 1, 1))
    return _statistics(np.concatenate(pixels) / 255, len(frames))


def _statistics(values: np.ndarray, frame_count: int) -> dict[str, object]:
    """Return LeRobot's statistics of some values, along their first axis."""
    values = values.astype(float)
    figures = {
        "min": values.min(axis=0),
        "max": values.max(axis=0),
        "mean": values.mean(axis=0),
        "std": values.std(axis=0),
    }
    quantiles = np.quantile(values, list(_QUANTILES.values()), axis=0)
    figures.update(zip(_QUANTILES, quantiles, strict=True))
    return {name: np.atleast_1d(figure).tolist() for name, figure in figures.items()} | {"count": [frame_count]}


def _own_metadata(store: Store, keys: Mapping[str, str]) -> dict[str, object]:
    """Return what our importer needs to give the fields their names and spaces back."""
    source = store.manifest.source
    return {
        "names": {key: field for field, key in keys.items()},
        "fields": {field: store.fields[field].to_json() for field in keys},
        "simulator": source.get("simulator", ""),
        "vehicle": source.get("vehicle", ""),
    }
