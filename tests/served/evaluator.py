"""A small evaluator with the command line and the results file of the official ones, and with faults on demand.

It ticks the real server with the real client. A file called `faults` in the working folder has a line "ROUTE FAULT"
for each fault that is to happen once. Each route that begins adds its id to the file `begun`.
"""

import argparse
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import carla

KINDS = ["collisions_layout", "collisions_pedestrian", "collisions_vehicle", "red_light", "stop_infraction"]


def take_fault(route):
    lines = Path("faults").read_text().splitlines() if Path("faults").exists() else []
    for line in lines:
        if line.startswith(f"{route} "):
            lines.remove(line)
            Path("faults").write_text("\n".join(lines))
            return line.partition(" ")[2]
    return ""


def kill_server(port):
    """Only a process that the same benchmark has started can be meant."""
    search = ["pgrep", "-P", str(os.getppid()), "-f", f"coach_ext serve .* --port {port}$"]
    listed = subprocess.run(search, capture_output=True, check=True)
    os.kill(int(listed.stdout), signal.SIGKILL)


def get_weather_id(weather):
    """Like Bench2Drive's, it expects to be run in its own folder."""
    return Path("leaderboard/data/weather.xml").read_text()


def write_record(path, route, status):
    score = 100.0 if status == "Completed" else 0.0
    record = {
        "index": 0,
        "route_id": f"RouteScenario_{route}_rep0",
        "status": status,
        "infractions": {kind: [] for kind in KINDS},
        "scores": {"score_route": score, "score_penalty": 1.0, "score_composed": score},
        "meta": {"route_length": 100.0, "duration_game": 1.0, "duration_system": 1.0},
    }
    Path(path).write_text(json.dumps({"_checkpoint": {"records": [record]}}))


def main():
    parser = argparse.ArgumentParser()
    for name in ("host", "port", "routes", "checkpoint"):
        parser.add_argument(f"--{name}")
    arguments, _ = parser.parse_known_args()
    (route,) = re.findall(r'<route [^>]*\bid="(\w+)"', Path(arguments.routes).read_text())
    assert get_weather_id(None) == "<weathers/>"
    with Path("begun").open("a") as file:
        print(route, file=file)
    write_record(arguments.checkpoint, route, "Started")
    client = carla.Client(arguments.host, int(arguments.port))
    client.get_world().wait_for_tick()
    client.get_required_files("Nav")

    fault = take_fault(route)
    status = fault if fault.startswith("Failed") else "Completed"
    if fault == "evaluator dies":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "evaluator hangs":
        signal.pause()  # An evaluator's sleeps are cut short.
    elif fault == "server dies":
        kill_server(arguments.port)
        status = "Failed - Agent crashed"
    elif fault == "scenario is skipped":
        print("Skipping scenario 'Accident_1' due to setup error")
    write_record(arguments.checkpoint, route, status)
    os._exit(0)
