"""Bake an OpenDRIVE file into the geometry that ships in the package.

    python tools/bake_town.py Town01.xodr --spots Town01_spots.csv --routes routes.csv
    python tools/bake_town.py Town03_2019.xodr --stop-lines Town03_stoplines.json
    python tools/bake_town.py Town05_2019.xodr --sumo Town05.net.xml

Spots need the columns index, x, y and yaw_deg. Routes need suite, town, route_set, start, goal, planner_distance_m and
turns (words, separated by spaces). The lights and signs that a map lacks are taken from torchdrivesim's stop lines, or
from the signalled junctions of a SUMO network. It needs the `carla` extra.
"""

import argparse
import csv
import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import STOP_SIGN, USUAL_SPEED_LIMIT_MPS, YIELD_SIGN, LaneRecord
from coach_ext.driving.roads.network import junction_ahead
from coach_ext.driving.roads.opendrive import read_lanes
from coach_ext.driving.roads.route import route_with_turns
from coach_ext.driving.roads.town import BAKED_FOLDER, OfficialRoute, Town
from coach_ext.driving.world import Pose

#: CARLA ignores its maps' speeds, and goes by signs: 90 km/h on the roads that declare 65 mph, and 30 on most others.
_HIGHWAY_MPS = 25.0
#: By torchdrivesim's names for them.
_SIGNS = {"stop_sign": STOP_SIGN, "yield_sign": YIELD_SIGN}
#: A stop line can be a lane's if it is this near to the lane's end, and faces the same way.
_STOP_LINE_AHEAD_M = 16
_STOP_LINE_ASIDE_M = 2.5
_SAME_WAY_COSINE = 0.8
#: The far side of a junction is sought this far to the left and to the right of a lane.
_FAR_SIDE_HALF_WIDTH_M = 14
_LIGHT_RIGHT_OF_LANE_M = 3


class _Signal(NamedTuple):
    """A light or a sign at the end of a lane."""

    lane: int
    #: It is "traffic_light", or a key of _SIGNS.
    kind: str


def bake(map_path: Path, spots_path: Path, routes_path: Path) -> str:
    """Return the text of the file for a town that has start spots and official routes, as Town01 and Town02 do."""
    # Their other fields keep the defaults. Stored results hold these towns' digests, which any more would change.
    records = [
        LaneRecord(record.points, record.width_m, record.junction, record.exits, record.light)
        for record in read_lanes(map_path)
    ]
    town = Town(map_path.stem, records, _read_spots(spots_path))
    town.route_sets = _read_route_sets(town, routes_path)
    return _file_text(town)


def bake_later_town(map_path: Path, stop_lines: Path | None, sumo: Path | None) -> str:
    """Return the text of the file for a town of CARLA 0.9. Lights are added only if its map has none at all."""
    town = Town(map_path.stem, [_with_carlas_speed_limit(record) for record in read_lanes(map_path)])
    signals: list[_Signal] = []
    if stop_lines:
        signals += _signals_at_stop_lines(town, stop_lines)
    if sumo:
        signals += _lights_of_sumo_network(town, sumo)

    records = list(town.records)
    for lane, kind in signals:
        if kind in _SIGNS:
            records[lane] = replace(records[lane], sign=_SIGNS[kind])
        elif not len(town.lights):
            records[lane] = replace(records[lane], light=_place_for_light(town, lane))
    return _file_text(Town(town.name, records))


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


def _with_carlas_speed_limit(record: LaneRecord) -> LaneRecord:
    is_highway = record.speed_limit_mps > _HIGHWAY_MPS
    return replace(record, speed_limit_mps=_HIGHWAY_MPS if is_highway else USUAL_SPEED_LIMIT_MPS)


def _signals_at_stop_lines(town: Town, path: Path) -> Iterator[_Signal]:
    """Yield a signal for each stop line in a file of torchdrivesim, unless no street enters a junction near it."""
    streets = np.flatnonzero(junction_ahead(town.records) >= 0)
    ends = town.points[town.lanes["last"][streets]]
    yaws = ends[:, 2]
    for line in json.loads(path.read_text(encoding="utf-8")):
        ahead_m, right_m = polylines.ahead_and_right((line["x"], line["y"]) - ends[:, :2], yaws)
        is_near = (np.abs(ahead_m) < _STOP_LINE_AHEAD_M) & (np.abs(right_m) < _STOP_LINE_ASIDE_M)
        fits = is_near & (np.cos(yaws - line["orientation"]) > _SAME_WAY_COSINE)
        if fits.any():
            nearest = np.hypot(ahead_m[fits], right_m[fits]).argmin()
            yield _Signal(int(streets[fits][nearest]), line["agent_type"])


def _lights_of_sumo_network(town: Town, path: Path) -> Iterator[_Signal]:
    """Yield a light for each street that ends at a junction which has lights in a SUMO network."""
    root = ElementTree.parse(path).getroot()
    offset_x, offset_y = map(float, root.findall("location")[0].attrib["netOffset"].split(","))
    leads_to = junction_ahead(town.records)
    for signalled in root.findall("junction[@type='traffic_light']"):
        x = float(signalled.attrib["x"]) - offset_x
        y = offset_y - float(signalled.attrib["y"])  # SUMO's y runs north, and CARLA's south.
        junction = np.hypot(town.junctions["x"] - x, town.junctions["y"] - y).argmin()
        for street in np.flatnonzero(leads_to == junction).tolist():
            yield _Signal(street, "traffic_light")


def _place_for_light(town: Town, street: int) -> tuple[float, float]:
    """Return the x and y for a street's light: on the right beyond the junction, where CARLA's later towns have it."""
    end = town.line(street)[-1, :2]
    yaw = town.line(street)[-1, 2]
    junction = town.lanes["junction"][town.exits(street)[0]]
    is_in_junction = town.lanes["junction"][town.lane_of_point] == junction
    ahead_m, right_m = polylines.ahead_and_right(town.points[is_in_junction, :2] - end, yaw)
    far_side_m = ahead_m[np.abs(right_m) < _FAR_SIDE_HALF_WIDTH_M].max()
    forward = np.array([math.cos(yaw), math.sin(yaw)])
    x, y = end + far_side_m * forward + _LIGHT_RIGHT_OF_LANE_M * polylines.rightward(yaw)
    return round(x, 2), round(y, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("map", type=Path)
    parser.add_argument("--spots", type=Path)
    parser.add_argument("--routes", type=Path)
    parser.add_argument("--stop-lines", type=Path)
    parser.add_argument("--sumo", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=BAKED_FOLDER, help="folder (default: the package's)")
    arguments = parser.parse_args()
    if arguments.spots:
        text = bake(arguments.map, arguments.spots, arguments.routes)
    else:
        text = bake_later_town(arguments.map, arguments.stop_lines, arguments.sumo)
    town_name, _, _ = arguments.map.stem.partition("_")
    target = arguments.output / f"{town_name}.json"
    target.write_text(text, encoding="utf-8")
    print(f"Wrote {target}")


if __name__ == "__main__":
    main()
