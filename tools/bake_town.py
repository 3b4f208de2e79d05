"""Bake an OpenDRIVE file, its start spots and its benchmark routes into the geometry that ships in the package.

    python tools/bake_town.py Town01.xodr --spots Town01_spots.csv --routes routes.csv

Spots need the columns index, x, y and yaw_deg. Routes need suite, town, route_set, start, goal, planner_distance_m and
turns (words, separated by spaces). Needs the `carla` extra.
"""

import argparse
import csv
import json
import math
from pathlib import Path

from coach_ext.driving.roads.opendrive import read_lanes
from coach_ext.driving.roads.route import route_with_turns
from coach_ext.driving.roads.town import BAKED_FOLDER, OfficialRoute, Town
from coach_ext.driving.world import Pose


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def bake(map_path: Path, spots_path: Path, routes_path: Path) -> str:
    spots = [
        Pose(round(float(row["x"]), 3), round(float(row["y"]), 3), math.radians(float(row["yaw_deg"])))
        for row in sorted(_rows(spots_path), key=lambda row: int(row["index"]))
    ]
    town = Town(map_path.stem, read_lanes(map_path), spots)
    for row in _rows(routes_path):
        if row["town"] == town.name:
            start, goal, turns = int(row["start"]), int(row["goal"]), row["turns"].split()
            route_with_turns(town, spots[start], spots[goal], turns)  # Raises unless they lead to the goal.
            routes = town.route_sets.setdefault(f"{row['suite']}/{row['route_set']}", [])
            routes.append(OfficialRoute(start, goal, float(row["planner_distance_m"]), turns))
    return json.dumps(town.to_json(), separators=(",", ":")) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("map", type=Path)
    parser.add_argument("--spots", type=Path, required=True)
    parser.add_argument("--routes", type=Path, required=True)
    parser.add_argument("-o", "--output", type=Path, default=BAKED_FOLDER, help="folder (default: the package's)")
    arguments = parser.parse_args()
    target = arguments.output / f"{arguments.map.stem}.json"
    target.write_text(bake(arguments.map, arguments.spots, arguments.routes), encoding="utf-8")
    print(f"Wrote {target}")
