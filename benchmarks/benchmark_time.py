"""The time that `coach benchmark` takes over all 600 CoRL2017 episodes of Town02, start-up and files included.

The peer is a CARLA server that keeps up with real time, which would need as long as the episodes last.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from coach_ext.driving.benchmark.folder import read_benchmark

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", help="a run folder, such as that of `make demo`")
    policy = parser.parse_args().policy
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "coach_ext", "benchmark", policy, "--town", "Town02", "-o", folder], check=True
        )
        seconds = time.perf_counter() - started
        episodes = read_benchmark(Path(folder)).episodes
    driven_s = sum(episode.summary["final_time"] for episode in episodes)
    print(
        f"{len(episodes)} episodes in {seconds:.0f} s: {driven_s / 3600:.1f} hours of driving, "
        f"{driven_s / seconds:.0f} times real time"
    )
