"""Lets the shipped drivers steer through recordings of real CARLA, as `coach replay` does, and sums their trials.

    python benchmarks/real_pictures.py FOLDER

Each drive in FOLDER is a folder with a driving log, and a cameras.json that has its camera's mounting under "image".
"""

import argparse
import collections
import json
from pathlib import Path
from typing import Any

import coach_ext
from coach_ext.policy.saved import SHIPPED

#: By the heading of a group of drives, the pattern of their folders.
_GROUPS = {"Town01, Town02": "town0*", "Town10HD": "town10*"}
#: This drive has no bend from which to fit a turning radius, so it gets that of the drive in Town01.
_TURNING_RADII_M = {"town02_sunny": 2.94}
_KINDS = ("straights", "turns", "stops", "goes")


def _replayed(driver: str, drive: Path) -> dict[str, Any]:
    """Return by kind of trial how many there were, and how many the driver has passed."""
    mounting = json.loads((drive / "cameras.json").read_text(encoding="utf-8"))["image"]
    camera = f"fov={mounting['fov_deg']},forward={mounting['forward_m']},up={mounting['up_m']}"
    vehicle = [f"bonnet={1 - mounting.get('clear_rows', 1):.2f}"]
    if drive.name in _TURNING_RADII_M:
        vehicle.append(f"turning_radius={_TURNING_RADII_M[drive.name]}")
    figures = coach_ext.replay(driver, drive, camera=camera, vehicle=",".join(vehicle))
    return {**figures, **figures["recoveries"]}


def _cells(driver: str, drives: list[Path]) -> list[str]:
    passed: collections.Counter[str] = collections.Counter()
    trials: collections.Counter[str] = collections.Counter()
    for drive in drives:
        figures = _replayed(driver, drive)
        for kind in _KINDS:
            if figures.get(kind):
                passed[kind] += figures[kind]["passed"]
                trials[kind] += figures[kind]["trials"]
    return [f"{passed[kind]}/{trials[kind]}" if trials[kind] else "-" for kind in _KINDS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    rows = [["Driver", "Drives", *_KINDS]]
    for driver in SHIPPED:
        for heading, pattern in _GROUPS.items():
            rows.append([f"`{driver}`", heading, *_cells(driver, sorted(folder.glob(pattern)))])
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
