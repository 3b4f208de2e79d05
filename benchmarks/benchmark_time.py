"""The time that `coach benchmark` takes over the 600 CoRL2017 episodes of Town02, or over Longest6, with start-up.

The peer is a CARLA server that keeps up with real time, which would need as long as the episodes last.
"""

import argparse
import subprocess
import sys
import tempfile
import time

from coach_ext import read_benchmark

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", help="a run folder, such as that of `make demo`")
    parser.add_argument("--longest6", action="store_true")
    arguments = parser.parse_args()
    suite = ["--suite", "Longest6"] if arguments.longest6 else ["--town", "Town02"]
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "coach_ext", "benchmark", arguments.policy, *suite, "-o", folder], check=True
        )
        seconds = time.perf_counter() - started
        episodes = read_benchmark(folder).episodes
    driven_s = sum(episode["seconds"] for episode in episodes)
    print(
        f"{len(episodes)} episodes in {seconds:.0f} s: {driven_s / 3600:.1f} hours of driving, "
        f"{driven_s / seconds:.0f} times real time"
    )
