"""Bake one of CARLA's towns into the geometry that ships in the package.

    python tools/bake_town.py Town01 --spots Town01_spots.csv --routes routes.csv
    python tools/bake_town.py Town03 --stop-triggers stop_triggers.csv

Spots need the columns index, x, y and yaw_deg. Routes need suite, town, route_set, start, goal, planner_distance_m and
turns (words, separated by spaces). Stop triggers need town, x and y: most stop signs are not in the maps, and only a
server knows them. The map is that of `make install` or CARLA_ROOT, and reading it needs the `carla` extra.
"""

import argparse
import csv
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import NO_SIGN, STOP_SIGN, USUAL_SPEED_LIMIT_MPS, LaneRecord
from coach_ext.driving.roads.map_files import carla_map_file
from coach_ext.driving.roads.network import junction_ahead
from coach_ext.driving.roads.opendrive import read_map
from coach_ext.driving.roads.route import route_with_turns
from coach_ext.driving.roads.town import BAKED_FOLDER, OfficialRoute, Town
from coach_ext.driving.world import Pose

#: In the search for a trigger's street, a metre aside of that counts as so many before or beyond its end.
_ASIDE_WEIGHT = 3


def _read_lanes(name: str) -> list[LaneRecord]:
    """Return a town's lanes. A server ignores the speeds that a map declares, even if that has no signs."""
    records = read_map(carla_map_file(name)).lanes
    if any(record.speed_signs for record in records):
        return records
    return [replace(record, speed_limit_mps=USUAL_SPEED_LIMIT_MPS) for record in records]


def bake(name: str, spots_path: Path, routes_path: Path) -> str:
    """Return the text of the file for a town of CARLA 0.8, which has start spots and official routes."""
    # That simulator paints these streets with a dashed yellow line alone, which is what a lane has by default.
    records = [replace(record, borders=None) for record in _read_lanes(name)]
    town = Town(name, records, _read_spots(spots_path))
    town.route_sets = _read_route_sets(town, routes_path)
    return _file_text(town)


def bake_later_town(name: str, triggers_path: Path) -> str:
    """Return the text of the file for a town of CARLA 0.9. Its stop signs are those that a server has triggers for."""
    records = [
        replace(record, sign=NO_SIGN, stop_trigger=None) if record.sign == STOP_SIGN else record
        for record in _read_lanes(name)
    ]
    town = Town(name, list(records))
    triggers = [(float(row["x"]), float(row["y"])) for row in _csv_rows(triggers_path) if row["town"] == name]
    by_street = [(_street_of(town, trigger), trigger) for trigger in triggers]
    beside = [(other, trigger) for street, trigger in by_street for other in _side_by_side(town, street)]
    for street, trigger in [*beside, *by_street]:  # A street's own trigger comes last, and so prevails.
        records[street] = replace(records[street], sign=STOP_SIGN, stop_trigger=trigger)
    return _file_text(Town(name, records))


def _street_of(town: Town, trigger: tuple[float, float]) -> int:
    """Return the street at whose end a trigger is."""
    streets = np.flatnonzero(junction_ahead(town.records) >= 0)
    ends = town.points[town.lanes["last"][streets]]
    ahead_m, right_m = polylines.ahead_and_right(trigger - ends[:, :2], ends[:, 2])
    return int(streets[np.hypot(ahead_m, _ASIDE_WEIGHT * right_m).argmin()])


def _side_by_side(town: Town, street: int) -> list[int]:
    """Return the lanes that enter a junction abreast of a street, and share its sign."""
    lanes = []
    for side in range(2):
        point = town.neighbours[town.lanes["last"][street] - 1, side]
        while point >= 0 and town.is_on_street[point]:
            lanes.append(int(town.lane_of_point[point]))
            point = town.neighbours[point, side]
    return lanes


def _file_text(town: Town) -> str:
    return json.dumps(town.to_json(), separators=(",", ":")) + "\n"


def _csv_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _read_spots(path: Path) -> list[Pose]:
    """Return the start spots of a CSV file, in the order of their numbers."""
    spots = []
    for row in sorted(_csv_rows(path), key=lambda row: int(row["index"])):
        x = round(float(row["x"]), 3)
        y = round(float(row["y"]), 3)
        spots.append(Pose(x, y, math.radians(float(row["yaw_deg"]))))
    return spots


def _read_route_sets(town: Town, path: Path) -> dict[str, list[OfficialRoute]]:
    """Return a town's routes from a CSV file. Raises InputError if the turns of one do not lead to its goal."""
    route_sets: dict[str, list[OfficialRoute]] = {}
    for row in _csv_rows(path):
        if row["town"] != town.name:
            continue
        route = OfficialRoute(
            start=int(row["start"]),
            goal=int(row["goal"]),
            planner_distance_m=float(row["planner_distance_m"]),
            turns=row["turns"].split(),
        )
        route_with_turns(town, town.spots[route.start], town.spots[route.goal], route.turns)  # Only as a check.
        route_sets.setdefault(f"{row['suite']}/{row['route_set']}", []).append(route)
    return route_sets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("town")
    parser.add_argument("--spots", type=Path)
    parser.add_argument("--routes", type=Path)
    parser.add_argument("--stop-triggers", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=BAKED_FOLDER, help="folder (default: the package's)")
    arguments = parser.parse_args()
    if arguments.spots:
        text = bake(arguments.town, arguments.spots, arguments.routes)
    else:
        text = bake_later_town(arguments.town, arguments.stop_triggers)
    target = arguments.output / f"{arguments.town}.json"
    target.write_text(text, encoding="utf-8")
    print(f"Wrote {target}")


if __name__ == "__main__":
    main()
