"""How long the commands that only read take to answer: the median of five, beside an interpreter that imports NumPy."""

import statistics
import subprocess
import sys
import time


def seconds(*words: str) -> float:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


if __name__ == "__main__":
    floor = seconds("-c", "import numpy")
    checks = [["check", name] for name in ("CARLA_CIL", "CartPole_DQN", "Atari_DQN", "Mujoco_MBPO")]
    for command in (["-l"], ["--help"], *checks, *(["inspect", dataset] for dataset in sys.argv[1:])):
        taken = seconds("-m", "coach_ext", *command)
        print(f"coach {' '.join(command)}: {taken:.2f} s, {taken / floor:.1f} times NumPy's import")
