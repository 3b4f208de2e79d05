"""The first release's CARLA_CIL_Lite.py, unchanged, on that release and on this tree: time, disk and navigation.

Each side's first seed starts from nothing, with a cold compile cache, and its time is the one that is compared. The
other seeds reuse that recording, which does not depend on the seed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from release import RELEASE, ROOT, checked_out, importing_from


def run(tree: Path, preset: Path, folder: Path, seed: int) -> tuple[float, float]:
    """Seconds, and the percentage of the test's navigation episodes that arrived."""
    command = [sys.executable, "-m", "coach_ext", "-p", str(preset), "--seed", str(seed), "-e", f"seed_{seed}"]
    variables, began = importing_from(tree) | {"NUMBA_CACHE_DIR": str(folder / "compiled")}, time.perf_counter()
    with (folder / f"seed_{seed}.log").open("w") as log:
        subprocess.run(command, cwd=folder, env=variables, stdout=log, check=True)
    seconds, (result,) = time.perf_counter() - began, folder.glob(f"experiments/seed_{seed}/*/result.json")
    episodes = json.loads(result.read_text())["test_suite"]["episodes"]
    return seconds, 100 * statistics.mean(item["success"] for item in episodes if item["task"] == "navigation")


def measure(name: str, tree: Path, preset: Path, folder: Path, seeds: int) -> float:
    folder.mkdir(parents=True)
    seconds, first = run(tree, preset, folder, 0)
    size = sum(path.stat().st_size for path in folder.rglob("*"))
    print(f"{name}: {seconds:.0f} s from nothing, leaving {size / 1e6:,.0f} MB", flush=True)
    scores = [first, *(run(tree, preset, folder, seed)[1] for seed in range(1, seeds))]
    print(f"  navigation in Town02 (built-in simulator): {', '.join(f'{score:.0f}%' for score in scores)}", flush=True)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--shipped", action="store_true", help="also run today's preset, which compresses its pictures")
    parser.add_argument("--folder", type=Path, help="a new one, in which the runs are kept (default: a temporary one)")
    arguments = parser.parse_args()
    with checked_out() as release, tempfile.TemporaryDirectory() as scratch:
        base, name = (arguments.folder or Path(scratch)).resolve(), Path("presets", "CARLA_CIL_Lite.py")
        theirs = measure(RELEASE, release, release / name, base / "release", arguments.seeds)
        ours = measure("coach-ext", ROOT, release / name, base / "unchanged", arguments.seeds)
        print(f"coach-ext takes {ours / theirs:.2f} of the release's time.", flush=True)
        if arguments.shipped:
            measure("coach-ext, today's preset", ROOT, ROOT / name, base / "shipped", arguments.seeds)
