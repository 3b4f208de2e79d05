"""How long the commands that only read take to answer: the median of five, beside an interpreter that imports NumPy."""

import statistics
import subprocess
import sys
import time

_REPEATS = 5
_CHECKED_PRESETS = ("CARLA_CIL", "CartPole_DQN", "Atari_DQN", "Mujoco_MBPO")


def median_seconds(*words: str) -> float:
    """Return how long Python takes when it is started with these arguments."""
    times_s = []
    for _ in range(_REPEATS):
        began = time.perf_counter()
        subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
        times_s.append(time.perf_counter() - began)
    return statistics.median(times_s)


def main(datasets: list[str]) -> None:
    numpy_s = median_seconds("-c", "import numpy")
    commands = [["-l"], ["--help"]]
    commands += [["check", preset] for preset in _CHECKED_PRESETS]
    commands += [["inspect", dataset] for dataset in datasets]
    for command in commands:
        command_s = median_seconds("-m", "coach_ext", *command)
        print(f"coach {' '.join(command)}: {command_s:.2f} s, {command_s / numpy_s:.1f} times NumPy's import")


if __name__ == "__main__":
    main(datasets=sys.argv[1:])
