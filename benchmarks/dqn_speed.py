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

_STEPS = 6000
_TURNS = 3


def steps_per_second(program: list[str], preset: Path) -> float:
    """Train a preset with a `coach` command of either framework, and return its environment steps per second."""
    flags = ["-p", str(preset), "-e", "speed", "--seed", "0", "-cp", f"improve_steps=EnvironmentSteps({_STEPS})"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*program, *flags], cwd=folder, check=True, capture_output=True)
        curve_path = next(Path(folder).glob("experiments/speed/*/*.csv"))
        episodes = _episodes_after_heat_up(curve_path)
    first = episodes[0]
    last = episodes[-1]
    steps = float(last["Total steps"]) - float(first["Total steps"])
    seconds = float(last["Wall-Clock Time"]) - float(first["Wall-Clock Time"])
    return steps / seconds


def _episodes_after_heat_up(curve_path: Path) -> list[dict[str, str]]:
    with curve_path.open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["Episode Length"] and not float(row["In Heatup"])]


def _print_rates(name: str, rates: list[float]) -> None:
    listed = ", ".join(f"{rate:.0f}" for rate in rates)
    print(f"{name}: {listed} steps/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path, help="a virtual environment that has rl-coach-slim 1.0.1")
    environment = parser.parse_args().environment.resolve()
    preset = next(environment.glob("lib/*/site-packages/rl_coach/presets/CartPole_DQN.py"))
    our_rates = []
    coach_rates = []
    for _ in range(_TURNS):
        our_rates.append(steps_per_second([sys.executable, "-m", "coach_ext"], preset))
        coach_rates.append(steps_per_second([str(environment / "bin/coach"), "-ns"], preset))
    _print_rates("coach-ext", our_rates)
    _print_rates("Coach", coach_rates)
    ratios = [ours / theirs for ours, theirs in zip(our_rates, coach_rates, strict=True)]
    print(f"Median ratio: {statistics.median(ratios):.1f}")


if __name__ == "__main__":
    main()
