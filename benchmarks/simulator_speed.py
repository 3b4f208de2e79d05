"""Steps per second of the built-in simulator with each rig of sensors, and beside MetaDrive.

A step moves one car's world on, judges it, and delivers its observations. The expert drives in NoCrash's regular
traffic in Town01, and MetaDrive's own rule-based driver in its default traffic. Each simulator gets a process for each
core, as in a recording. They take turns, and each ratio is the turns' median.
"""

import argparse
import contextlib
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from turns import Rate, compare, peer

from coach_ext.core.machine import core_count

_TURNS = 5
_TURN_S = 3
_CAMERA_HEIGHT = 88
_CAMERA_WIDTH = 200
_SMALL_CAMERA = [("Camera", {"height": _CAMERA_HEIGHT, "width": _CAMERA_WIDTH})]
#: The class and the fields of each sensor.
_RIGS = {
    "One wide camera of 384x96": [("Camera", {"height": 96, "width": 384, "fov_deg": 120, "pitch_deg": 0})],
    "Three cameras of 128x96": [
        ("Camera", {"height": 96, "width": 128, "fov_deg": 60, "pitch_deg": 0, "yaw_deg": yaw}) for yaw in (-55, 0, 55)
    ],
    "A LiDAR's histogram": [("LidarHistogram", {})],
}


def on_all_cores(resources: contextlib.ExitStack, python: Path | str, script: str, job: Mapping[str, object]) -> Rate:
    """Return the summed rate of a script of peers/ that runs once on each core."""
    jobs = [{**job, "seconds": _TURN_S, "seed": core} for core in range(core_count())]
    rates = [resources.enter_context(peer(python, script, each)) for each in jobs]
    threads = resources.enter_context(ThreadPoolExecutor(len(rates)))
    return lambda: sum(threads.map(lambda rate: rate(), rates))


def measure(title: str, sensors: object, metadrive: Path | None = None, camera: tuple[int, int] | None = None) -> None:
    """Print our rate with these sensors, and that of any MetaDrive with a camera of this width and height, or none."""
    with contextlib.ExitStack() as resources:
        rates = {"coach-ext": on_all_cores(resources, sys.executable, "own_simulator.py", {"sensors": sensors})}
        if metadrive:
            python = metadrive / "bin/python"
            rates["MetaDrive"] = on_all_cores(resources, python, "metadrive_steps.py", {"camera": camera})
        compare(f"{title}, steps/s", rates, _TURNS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--metadrive", type=Path, help="a virtual environment with metadrive-simulator and its assets")
    metadrive = parser.parse_args().metadrive
    measure("No sensor", [], metadrive)
    camera = (_CAMERA_WIDTH, _CAMERA_HEIGHT)
    measure(f"One camera of {_CAMERA_WIDTH}x{_CAMERA_HEIGHT}", _SMALL_CAMERA, metadrive, camera)
    for title, sensors in _RIGS.items():
        measure(title, sensors)


if __name__ == "__main__":
    main()
