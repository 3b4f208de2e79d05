"""Time and peak private memory of `coach convert` on ten times the frames, as ratios, for each format.

It needs Linux, the test dependencies, and for CoRL2017's layout 11 GB of disk.
"""

import argparse
import importlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

#: By format, the frames of the smaller recording. All but the first are made by the tests' writer of that name.
_FRAMES = {
    "corl2017": 20_000,
    "lerobot": 2000,
    "robomimic": 2000,
    "imitation": 20_000,
    "plain_npz": 20_000,
    "rllib_parquet": 20_000,
    "jetracer": 500,
    "carla_garage": 200,
    "bench2drive": 200,
}
#: The larger recording has so many times the frames of the smaller.
_GROWTH = 10
_POLL_S = 0.01

# The layout of a file of the CoRL2017 dataset.
_FILE_FRAMES = 200
_PICTURE_SHAPE = (88, 200, 3)
_TARGET_COLUMNS = 28
_COMMAND_COLUMN = 24
_COMMAND_CODES = (2, 3, 4, 5)


class _Cost(NamedTuple):
    seconds: float
    peak_megabytes: float


def _write_corl2017_file(path: Path) -> None:
    """Write plain dark pictures, with the commands in turn and every other target at 0."""
    targets = np.zeros((_FILE_FRAMES, _TARGET_COLUMNS), np.float32)
    targets[:, _COMMAND_COLUMN] = np.resize(_COMMAND_CODES, _FILE_FRAMES)
    with h5py.File(path, "w") as file:
        file["rgb"] = np.full((_FILE_FRAMES, *_PICTURE_SHAPE), 7, np.uint8)
        file["targets"] = targets


def _write_corl2017(folder: Path, frames: int) -> dict[str, Path]:
    """Write one made-up file under many names, as a folder and as an archive, and return both by their rows' names."""
    files = folder / "SeqTrain"
    files.mkdir(parents=True)
    original = folder / "one.h5"
    _write_corl2017_file(original)
    archive_path = folder / "all.tar.gz"
    with tarfile.open(archive_path, "w:gz", compresslevel=1, dereference=True) as archive:
        for number in range(frames // _FILE_FRAMES):
            link = files / f"data_{number:05}.h5"
            os.link(original, link)
            archive.add(link, f"SeqTrain/{link.name}")
    return {"corl2017 folder": files, "corl2017 archive": archive_path}


def _write_recordings(format_name: str, folder: Path, frames: int) -> dict[str, Path]:
    """Write made-up recordings of a format into `folder`, and return them by the names of their rows in the table."""
    if format_name == "corl2017":
        return _write_corl2017(folder, frames)
    sys.path.append(str(Path(__file__).parents[1]))  # The tests are not installed with the package.
    writers = importlib.import_module("tests.data.todays_recordings")
    write = getattr(writers, format_name)
    write(folder, frames)
    return {format_name: folder}


def _private_kilobytes(process_id: int) -> int:
    """Return the memory of a process that no file backs, or 0 if the process has just ended."""
    status = Path(f"/proc/{process_id}/status").read_text()
    entry = re.search(r"RssAnon:\s+(\d+)", status)
    return int(entry[1]) if entry else 0


def _measure(source: Path, target: Path) -> _Cost:
    """Convert a recording into `target`, delete that again, and return what the conversion took."""
    command = [sys.executable, "-m", "coach_ext", "convert", str(source), "-o", str(target)]
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    peak_kilobytes = 0
    while process.poll() is None:
        peak_kilobytes = max(peak_kilobytes, _private_kilobytes(process.pid))
        time.sleep(_POLL_S)
    if process.returncode:
        sys.exit(f"The conversion of {source} failed.")
    seconds = time.perf_counter() - began
    shutil.rmtree(target)
    return _Cost(seconds, peak_kilobytes / 1024)


def _print_rows(format_name: str, scratch: Path) -> None:
    """Measure a format at both sizes, and print a row for each kind of its recordings."""
    few_frames = _FRAMES[format_name]
    many_frames = _GROWTH * few_frames
    small_recordings = _write_recordings(format_name, scratch / "small", few_frames)
    large_recordings = _write_recordings(format_name, scratch / "large", many_frames)
    for name in small_recordings:
        small = _measure(small_recordings[name], scratch / "dataset")
        large = _measure(large_recordings[name], scratch / "dataset")
        time_ratio = large.seconds / small.seconds
        memory_ratio = large.peak_megabytes / small.peak_megabytes
        row = f"| {name} | {many_frames:,} | {time_ratio:.1f} | {memory_ratio:.2f} | {large.peak_megabytes:.0f} |"
        print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_FRAMES, default=list(_FRAMES))
    print("| Format | Frames | Times the time | Times the memory | Peak, MB |\n|---|---|---|---|---|")
    for format_name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            _print_rows(format_name, Path(scratch))


if __name__ == "__main__":
    main()
