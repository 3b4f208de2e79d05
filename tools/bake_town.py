"""Bake an OpenDRIVE file into the geometry that ships in the package.

    python tools/bake_town.py Town01.xodr --spots Town01_spots.csv --routes routes.csv
    python tools/bake_town.py Town03_2019.xodr --stop-lines Town03_stoplines.json
    python tools/bake_town.py Town05_2019.xodr --sumo Town05.net.xml

Spots need the columns index, x, y and yaw_deg. Routes need suite, town, route_set, start, goal, planner_distance_m and
turns (words, separated by spaces). The lights and signs that a map lacks are taken from torchdrivesim's stop lines, or
from the signalled junctions of a SUMO network. Needs the `carla` extra.
"""

import argparse
import csv
import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import STOP_SIGN, USUAL_SPEED_LIMIT_MPS, YIELD_SIGN, LaneRecord
from coach_ext.driving.roads.opendrive import read_lanes
from coach_ext.driving.roads.route import route_with_turns
from coach_ext.driving.roads.town import BAKED_FOLDER, OfficialRoute, Town
from coach_ext.driving.world import Pose

#: CARLA ignores its maps' speeds, and goes by signs: 90 km/h on the roads that declare 65 mph, and 30 on most others.
_HIGHWAY_MPS = 25.0
_SIGNS = {"stop_sign": STOP_SIGN, "yield_sign": YIELD_SIGN}


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _text(town: Town) -> str:
    return json.dumps(town.to_json(), separators=(",", ":")) + "\n"


def _approaches(town: Town) -> np.ndarray:
    """The streets that end at a junction."""
    return np.array([
        lane for lane, record in enumerate(town.records)
        if record.junction < 0 and record.exits and town.records[record.exits[0]].junction >= 0
    ])  # fmt: skip


def _stop_lines(town: Town, path: Path) -> Iterator[tuple[int, str]]:
    """Each lane that ends at one, with its kind."""
    lanes = _approaches(town)
    x, y, yaw = town.points[town.lanes["last"][lanes]].T
    for line in json.loads(path.read_text(encoding="utf-8")):
        seen = (line["x"] - x + 1j * (line["y"] - y)) / np.exp(1j * yaw)
        fits = (np.abs(seen.imag) < 2.5) & (np.abs(seen.real) < 16) & (np.cos(yaw - line["orientation"]) > 0.8)
        if fits.any():
            yield int(lanes[fits][np.abs(seen[fits]).argmin()]), line["agent_type"]


def _signalled(town: Town, path: Path) -> Iterator[tuple[int, str]]:
    root, lanes = ElementTree.parse(path).getroot(), _approaches(town)
    offset_x, offset_y = map(float, root.findall("location")[0].attrib["netOffset"].split(","))
    for item in root.findall("junction[@type='traffic_light']"):
        x, y = float(item.attrib["x"]) - offset_x, offset_y - float(item.attrib["y"])
        junction = np.hypot(town.junctions["x"] - x, town.junctions["y"] - y).argmin()
        yield from (
            (lane, "traffic_light") for lane in lanes if town.lanes["junction"][town.exits(lane)[0]] == junction
        )


def _beyond_the_junction(town: Town, lane: int) -> tuple[float, float]:
    """Where CARLA's later towns have their lights."""
    *end, yaw = town.line(lane)[-1]
    inside = town.points[town.lanes["junction"][town.lane_of_point] == town.lanes["junction"][town.exits(lane)[0]], :2]
    ahead, right = (inside - end) @ [math.cos(yaw), math.sin(yaw)], (inside - end) @ polylines.rightward(yaw)
    far_m = ahead[np.abs(right) < 14].max()
    x, y = end + far_m * np.array([math.cos(yaw), math.sin(yaw)]) + 3 * polylines.rightward(yaw)
    return round(x, 2), round(y, 2)


def bake_later_town(map_path: Path, stop_lines: Path | None, sumo: Path | None) -> str:
    records = [
        replace(item, speed_limit_mps=_HIGHWAY_MPS if item.speed_limit_mps > _HIGHWAY_MPS else USUAL_SPEED_LIMIT_MPS)
        for item in read_lanes(map_path)
    ]
    town = Town(map_path.stem, records.copy())
    for lane, kind in [
        *(_stop_lines(town, stop_lines) if stop_lines else ()),
        *(_signalled(town, sumo) if sumo else ()),
    ]:
        if kind in _SIGNS:
            records[lane] = replace(records[lane], sign=_SIGNS[kind])
        elif not len(town.lights):
            records[lane] = replace(records[lane], light=_beyond_the_junction(town, lane))
    return _text(Town(town.name, records))


def bake(map_path: Path, spots_path: Path, routes_path: Path) -> str:
    """Town01 or Town02."""
    lanes = [
        LaneRecord(item.points, item.width_m, item.junction, item.exits, item.light) for item in read_lanes(map_path)
    ]
    spots = [
        Pose(round(float(row["x"]), 3), round(float(row["y"]), 3), math.radians(float(row["yaw_deg"])))
        for row in sorted(_rows(spots_path), key=lambda row: int(row["index"]))
    ]
    town = Town(map_path.stem, lanes, spots)
    for row in _rows(routes_path):
        if row["town"] == town.name:
            start, goal, turns = int(row["start"]), int(row["goal"]), row["turns"].split()
            route_with_turns(town, spots[start], spots[goal], turns)  # Raises unless they lead to the goal.
            routes = town.route_sets.setdefault(f"{row['suite']}/{row['route_set']}", [])
            routes.append(OfficialRoute(start, goal, float(row["planner_distance_m"]), turns))
    return _text(town)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("map", type=Path)
    parser.add_argument("--spots", type=Path)
    parser.add_argument("--routes", type=Path)
    parser.add_argument("--stop-lines", type=Path)
    parser.add_argument("--sumo", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=BAKED_FOLDER, help="folder (default: the package's)")
    arguments = parser.parse_args()
    target = arguments.output / f"{arguments.map.stem.partition('_')[0]}.json"
    if arguments.spots:
        text = bake(arguments.map, arguments.spots, arguments.routes)
    else:
        text = bake_later_town(arguments.map, arguments.stop_lines, arguments.sumo)
    target.write_text(text, encoding="utf-8")
    print(f"Wrote {target}")
