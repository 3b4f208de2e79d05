"""Writes a dataset in LeRobot's format 3.0. Numbers are kept exactly, and colour pictures become H.264 videos."""

import contextlib
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core import console, video
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.spaces import Space
from coach_ext.data.dataset import Store
from coach_ext.data.formats.common import parquet
from coach_ext.data.formats.robotics.lerobot import EPISODE, OUTCOME_KEYS, OWN_METADATA, TASK, TIME
from coach_ext.data.track import USUAL_FPS, frame_rate
from coach_ext.data.transitions import OBSERVATION

_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_FILES_PER_CHUNK, _FILE_BYTES, _ROWS_AT_ONCE, _SAMPLED_PICTURES = 1000, 100 * 2**20, 64, 100
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_COUNTERS = {TIME: "float32", "frame_index": "int64", EPISODE: "int64", "index": "int64", TASK: "int64"}


def _keys(store: Store) -> dict[str, str]:
    """By field, its feature. LeRobot's policies look for observation.state and observation.images.NAME."""
    keys = (
        {name: key for key, name in OUTCOME_KEYS.items()}
        | {ACTION: ACTION}
        | {name: f"label.{name}" if name in _COUNTERS else name for name in store.manifest.labels}
    )
    seen = {name: space for name, space in store.fields.items() if name not in keys and name != TASK}
    vectors = [name for name, space in seen.items() if space.kind == "vector" and len(space.shape) == 1]
    for name, space in seen.items():
        is_state = vectors[:1] == [name] and f"{OBSERVATION}.state" not in seen and "state" not in seen
        made = f"images.{name}" if space.is_colour_image else "state" if is_state else name
        keys[name] = name if name.startswith(f"{OBSERVATION}.") else f"{OBSERVATION}.{made}"
    return {name: keys[name] for name in store.fields if name in keys}


def _feature(space: Space, fps: float) -> dict[str, Any]:
    if not space.is_colour_image:
        names = list(space.names) if space.kind == "vector" and len(space.shape) == 1 else None
        return {"dtype": space.dtype, "shape": list(space.shape or (1,)), "names": names or None}
    height, width, _ = space.shape
    facts = {"height": height, "width": width, "codec": "h264", "pix_fmt": _pixel_format(space), "is_depth_map": False}
    info = {f"video.{name}": value for name, value in (facts | {"fps": fps, "channels": 3}).items()}
    return {
        "dtype": "video",
        "shape": list(space.shape),
        "names": ["height", "width", "channels"],
        "info": info | {"has_audio": False},
    }


def _pixel_format(space: Space) -> str:
    """The usual one needs even sides."""
    return "yuv444p" if space.shape[0] % 2 or space.shape[1] % 2 else "yuv420p"


def _statistics(values: np.ndarray, count: int) -> dict[str, Any]:
    found = {name: getattr(np, name)(values.astype(float), axis=0) for name in ("min", "max", "mean", "std")}
    found |= dict(zip(_QUANTILES, np.quantile(values.astype(float), list(_QUANTILES.values()), axis=0), strict=True))
    return {name: np.atleast_1d(value).tolist() for name, value in found.items()} | {"count": [count]}


def _field_statistics(store: Store, name: str) -> dict[str, Any]:
    """Of colour pictures: by channel, from 0 to 1, over a sample."""
    if (space := store.fields[name]).kind != "image":
        return _statistics(store.column(name), len(store))
    rows, step = (
        np.unique(np.linspace(0, len(store) - 1, _SAMPLED_PICTURES).astype(int)),
        math.ceil(max(space.shape) / 64),
    )
    if not space.is_colour_image:
        return _statistics(store.take(name, rows), len(rows))
    pixels = np.concatenate([store.take(name, row[None])[0, ::step, ::step].reshape(-1, 3, 1, 1) for row in rows])
    return _statistics(pixels / 255, len(rows))


def _arrow_column(values: np.ndarray) -> Any:
    """LeRobot keeps a vector of one number as a plain number."""
    arrow = parquet.arrow()
    column = arrow.array(values.ravel())
    for size in reversed(values.shape[1:] if values.shape[1:] != (1,) else ()):
        column = arrow.FixedSizeListArray.from_arrays(column, size)
    return column


def _slices(frames: range) -> Iterator[np.ndarray]:
    return (np.array(frames[first : first + _ROWS_AT_ONCE]) for first in range(0, len(frames), _ROWS_AT_ONCE))


def _write_video(path: Path, store: Store, name: str, frames: range, fps: float) -> None:
    space = store.fields[name]
    path.parent.mkdir(parents=True, exist_ok=True)
    # A key frame in every second picture, as LeRobot has it, makes a random one quick to fetch.
    options = [*video.H264, "-pix_fmt", _pixel_format(space), "-crf", "18", "-g", "2"]
    height, width, _ = space.shape
    video.encode(path, (store.take(name, rows) for rows in _slices(frames)), (width, height), fps, options)


def _files(store: Store) -> Iterator[list[tuple[int, range]]]:
    """The episodes that share a file, each with its index and its frames. Videos take about a twentieth."""
    frame_bytes = sum(space.size_bytes / (20 if space.is_colour_image else 1) for space in store.fields.values())
    group, first = list[tuple[int, range]](), 0
    for index, episode in enumerate(store.manifest.episodes):
        group.append((index, range(first, first := first + episode.frames)))
        if (first - group[0][1].start) * frame_bytes > _FILE_BYTES or first == len(store):
            yield group
            group = []


def _write_rows(path: Path, store: Store, keys: Mapping[str, str], group: list[tuple[int, range]], fps: float) -> None:
    arrow = parquet.arrow()
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        writer = None
        for index, frames in group:
            rows = np.array(frames)
            tasks = store.take(TASK, rows) if TASK in store.fields else 0 * rows
            counters = ((rows - frames.start) / fps, rows - frames.start, 0 * rows + index, rows, tasks)
            columns = {key: store.take(name, rows) for name, key in keys.items()}
            columns |= {
                key: values.astype(kind) for (key, kind), values in zip(_COUNTERS.items(), counters, strict=True)
            }
            table = arrow.table({key: _arrow_column(values) for key, values in columns.items()})
            writer = writer or stack.enter_context(arrow.parquet.ParquetWriter(path, table.schema))
            writer.write_table(table)


def _write_tasks(path: Path, tasks: list[str]) -> None:
    """LeRobot reads it with pandas, and takes the text from the table's index."""
    arrow = parquet.arrow()
    columns = [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": held, "metadata": None}
        for name, kind, held in ((TASK, "int64", "int64"), ("task", "unicode", "object"))
    ]
    metadata = {"pandas": json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": columns})}
    arrow.parquet.write_table(arrow.table({TASK: range(len(tasks)), "task": tasks}, metadata=metadata), path)


def export_lerobot(store: Store, folder: Path, name: str) -> None:
    """Into an empty folder. `name` describes the task."""
    arrow, keys, source, episodes = parquet.arrow(), _keys(store), store.manifest.source, list[dict[str, Any]]()
    known_fps = frame_rate(store)
    if not known_fps:
        console.say(f"Note: the dataset does not say how many frames it has a second, so it is given {USUAL_FPS}.")
    fps, videos = (
        max(round(known_fps or USUAL_FPS), 1),
        {name: key for name, key in keys.items() if store.fields[name].is_colour_image},
    )
    tasks = [f"{name} {word}" for word in store.fields[TASK].names] if TASK in store.fields else [name]
    with console.progress("Exporting", len(store)) as update:
        for number, group in enumerate(_files(store)):
            place = dict(zip(("chunk_index", "file_index"), divmod(number, _FILES_PER_CHUNK), strict=True))
            whole = range(group[0][1].start, group[-1][1].stop)
            _write_rows(
                folder / _DATA_PATH.format(**place),
                store,
                {name: keys[name] for name in keys if name not in videos},
                group,
                fps,
            )
            for field, key in videos.items():
                _write_video(folder / _VIDEO_PATH.format(video_key=key, **place), store, field, whole, fps)
            for index, frames in group:
                times = {
                    "from_timestamp": (frames.start - whole.start) / fps,
                    "to_timestamp": (frames.stop - whole.start) / fps,
                }
                own = np.unique(store.take(TASK, np.array(frames))) if TASK in store.fields else [0]
                row = {EPISODE: index, "tasks": [tasks[task] for task in own], "length": len(frames)}
                row |= {"dataset_from_index": frames.start, "dataset_to_index": frames.stop}
                row |= {f"data/{part}": number for part, number in place.items()}
                row |= {f"meta/episodes/{part}": 0 for part in place}
                episodes.append(
                    row
                    | {
                        f"videos/{key}/{part}": value
                        for key in videos.values()
                        for part, value in (place | times).items()
                    }
                )
            update(whole.stop)
    (listed := folder / "meta" / "episodes" / "chunk-000").mkdir(parents=True)
    arrow.parquet.write_table(arrow.Table.from_pylist(episodes), listed / "file-000.parquet")
    _write_tasks(folder / "meta" / "tasks.parquet", tasks)
    features = {key: _feature(store.fields[name], fps) for name, key in keys.items()}
    features |= {key: {"dtype": kind, "shape": [1], "names": None} for key, kind in _COUNTERS.items()}
    documents: dict[Path, Any] = {
        Path("meta", "info.json"): {
            "codebase_version": "v3.0", "robot_type": None, "total_episodes": len(episodes), "total_frames": len(store),
            "total_tasks": len(tasks), "chunks_size": _FILES_PER_CHUNK, "data_files_size_in_mb": _FILE_BYTES >> 20,
            "video_files_size_in_mb": _FILE_BYTES >> 20, "fps": fps, "splits": {"train": f"0:{len(episodes)}"},
            "data_path": _DATA_PATH, "video_path": _VIDEO_PATH if videos else None,
            "features": features,
        },
        Path("meta", "stats.json"): {key: _field_statistics(store, name) for name, key in keys.items()},
        OWN_METADATA: {
            "names": {key: name for name, key in keys.items()},
            "fields": {name: store.fields[name].to_json() for name in keys},
            "simulator": source.get("simulator", ""),
            "vehicle": source.get("vehicle", ""),
        },
    }  # fmt: skip
    for path, content in documents.items():
        (folder / path).write_text(json.dumps(content, indent=1), encoding="utf-8")
