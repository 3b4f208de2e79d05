"""The first release's CARLA_CIL_Lite.py, unchanged, on that release and on this tree: time, disk and navigation.

Each side's first seed starts from nothing, with a cold compile cache, and its time is the one that is compared. The
other seeds reuse that recording, which does not depend on the seed.
"""

import argparse
import json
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
    seconds, (test,) = time.perf_counter() - began, folder.glob(f"experiments/seed_{seed}/*/benchmark/benchmark.json")
    outcomes = [item["outcome"] for item in json.loads(test.read_text())["episodes"] if item["task"] == "navigation"]
    return seconds, 100 * outcomes.count("arrived") / len(outcomes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--shipped", action="store_true", help="also run today's preset, which compresses its pictures")
    parser.add_argument("--folder", type=Path, help="a new one, in which the runs are kept (default: a temporary one)")
    arguments = parser.parse_args()
    with checked_out() as release, tempfile.TemporaryDirectory() as scratch:
        base, name = (arguments.folder or Path(scratch)).resolve(), Path("presets", "CARLA_CIL_Lite.py")
        sides = {RELEASE: (release, release / name), "unchanged": (ROOT, release / name)}
        sides |= {"shipped": (ROOT, ROOT / name)} if arguments.shipped else {}
        times, scores = {}, {}
        for side, (tree, preset) in sides.items():
            (base / side).mkdir(parents=True)
            times[side], scores[side] = run(tree, preset, base / side, 0)
            megabytes = sum(path.stat().st_size for path in (base / side).rglob("*")) / 1e6
            share = times[side] / times[RELEASE]
            print(f"{side}: {times[side]:.0f} s, {share:.2f} of the release's, leaving {megabytes:,.0f} MB", flush=True)
        for side, (tree, preset) in sides.items():
            found = [scores[side], *(run(tree, preset, base / side, seed)[1] for seed in range(1, arguments.seeds))]
            print(f"{side}: navigation in Town02 (built-in simulator) by seed, in %: {found}", flush=True)
