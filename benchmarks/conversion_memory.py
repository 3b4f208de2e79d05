"""Peak private memory of `coach convert` on 200,000 frames, as a ratio to that on 20,000.

It needs Linux, and 11 GB of disk.
"""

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


def _peak_megabytes(source: Path, target: Path) -> float:
    command = [sys.executable, "-m", "coach_ext", "convert", str(source), "-o", str(target)]
    process, peak_kilobytes = subprocess.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        if found := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak_kilobytes = max(peak_kilobytes, int(found[1]))
        time.sleep(0.002)
    if process.returncode:
        sys.exit(f"The conversion of {source} failed.")
    shutil.rmtree(target)
    return peak_kilobytes / 1024


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (_make_sources(Path(scratch, str(frames)), frames) for frames in (20_000, 200_000))
        for kind in small:
            few, many = (_peak_megabytes(sources[kind], Path(scratch, "dataset")) for sources in (small, large))
            print(f"{kind}: {few:.0f} MB for 20,000 frames, {many:.0f} MB for 200,000; ratio {many / few:.2f}")
