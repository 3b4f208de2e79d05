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

import h5py
import numpy as np

_FILE_FRAMES = 200
#: By format, the smaller number of frames. All but the first are made by the tests' writer of that name.
_FRAMES = {
    "corl2017": 20_000, "lerobot": 2000, "robomimic": 2000, "imitation": 20_000, "plain_npz": 20_000,
    "rllib_parquet": 20_000, "jetracer": 500, "carla_garage": 200, "bench2drive": 200,
}  # fmt: skip


def _make_sources(folder: Path, frames: int) -> dict[str, Path]:
    """One made-up file under many names, as a folder and as an archive."""
    files = folder / "SeqTrain"
    files.mkdir(parents=True)
    targets = np.zeros((_FILE_FRAMES, 28), np.float32)
    targets[:, 24] = np.arange(_FILE_FRAMES) % 4 + 2
    with h5py.File(folder / "one.h5", "w") as file:
        file["rgb"], file["targets"] = np.full((_FILE_FRAMES, 88, 200, 3), 7, np.uint8), targets
    with tarfile.open(folder / "all.tar.gz", "w:gz", compresslevel=1, dereference=True) as archive:
        for number in range(frames // _FILE_FRAMES):
            os.link(folder / "one.h5", path := files / f"data_{number:05}.h5")
            archive.add(path, f"SeqTrain/{path.name}")
    return {"folder": files, "archive": folder / "all.tar.gz"}


def _measure(source: Path, target: Path) -> tuple[float, float]:
    """Seconds, and the peak in megabytes."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "coach_ext", "convert", str(source), "-o", str(target)]
    process, peak_kilobytes = subprocess.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        if found := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak_kilobytes = max(peak_kilobytes, int(found[1]))
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"The conversion of {source} failed.")
    seconds = time.perf_counter() - began
    shutil.rmtree(target)
    return seconds, peak_kilobytes / 1024


def _sources(name: str, folder: Path, frames: int) -> dict[str, Path]:
    if name == "corl2017":
        return {f"{name} {kind}": path for kind, path in _make_sources(folder, frames).items()}
    sys.path.append(str(Path(__file__).parents[1]))
    getattr(importlib.import_module("tests.data.todays_recordings"), name)(folder, frames)
    return {name: folder}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_FRAMES, default=list(_FRAMES))
    print("| Format | Frames | Times the time | Times the memory | Peak, MB |\n|---|---|---|---|---|")
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            small, large = (_sources(name, Path(scratch, str(times)), times * _FRAMES[name]) for times in (1, 10))
            for kind in small:
                few, many = (_measure(sources[kind], Path(scratch, "dataset")) for sources in (small, large))
                time_ratio, memory_ratio = np.divide(many, few)
                print(
                    f"| {kind} | {10 * _FRAMES[name]:,} | {time_ratio:.1f} | {memory_ratio:.2f} | {many[1]:.0f} |",
                    flush=True,
                )
