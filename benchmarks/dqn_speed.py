"""Steps per second on Coach's own CartPole_DQN.py: coach-ext against Coach 1.0.1, in turns.

Both rates are read from the run's curve, from the end of the heat-up to its last episode. They include evaluation.
"""

import argparse
import csv
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

_STEPS, _TURNS = 6000, 3


def steps_per_second(command: list[str], preset: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        words = ["-p", str(preset), "-e", "speed", "--seed", "0", "-cp", f"improve_steps=EnvironmentSteps({_STEPS})"]
        subprocess.run([*command, *words], cwd=folder, check=True, capture_output=True)
        with next(Path(folder).glob("experiments/speed/*/*.csv")).open(newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["Episode Length"] and not float(row["In Heatup"])]
    steps, seconds = (float(rows[-1][name]) - float(rows[0][name]) for name in ("Total steps", "Wall-Clock Time"))
    return steps / seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path, help="a virtual environment that has rl-coach-slim 1.0.1")
    environment = parser.parse_args().environment.resolve()
    file = next(environment.glob("lib/*/site-packages/rl_coach/presets/CartPole_DQN.py"))
    commands = {"coach-ext": [sys.executable, "-m", "coach_ext"], "Coach": [str(environment / "bin/coach"), "-ns"]}
    turns = [[steps_per_second(command, file) for command in commands.values()] for _ in range(_TURNS)]
    for name, rates in zip(commands, zip(*turns, strict=True), strict=True):
        print(f"{name}: {', '.join(f'{rate:.0f}' for rate in rates)} steps/s")
    print(f"Median ratio: {statistics.median(ours / theirs for ours, theirs in turns):.1f}")
