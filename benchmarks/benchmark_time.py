"""The time that `coach benchmark` takes over the 600 CoRL2017 episodes of Town02, or over Longest6, with start-up.

The peer is a CARLA server that keeps up with real time, which would need as long as the episodes last.
"""

import argparse
import subprocess
import sys
import tempfile
import time

from coach_ext import read_benchmark

_SECONDS_PER_HOUR = 3600


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", help="a run folder, such as that of `make demo`")
    parser.add_argument("--longest6", action="store_true")
    arguments = parser.parse_args()
    suite_flags = ["--suite", "Longest6"] if arguments.longest6 else ["--town", "Town02"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "coach_ext", "benchmark", arguments.policy, *suite_flags, "-o", folder]
        began = time.perf_counter()
        subprocess.run(command, check=True)
        wall_s = time.perf_counter() - began
        episodes = read_benchmark(folder).episodes
    driven_s = sum(episode["seconds"] for episode in episodes)
    print(
        f"{len(episodes)} episodes in {wall_s:.0f} s: {driven_s / _SECONDS_PER_HOUR:.1f} hours of driving, "
        f"{driven_s / wall_s:.0f} times real time"
    )


if __name__ == "__main__":
    main()
