"""A town's road network: one-way lanes, the junctions that join them, lights, start spots and official routes."""

import functools
import hashlib
import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coach_ext.core.driving_spaces import FOLLOW, LEFT, RIGHT, STRAIGHT
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.driving.roads import polylines
from coach_ext.driving.world import Pose

BAKED_FOLDER = Path(__file__).with_name("towns")
BUILT_IN_TOWNS = ("Town01", "Town02")
POINT_SPACING_M = 0.5
#: The lights stand on the near side of junctions. From this far back, a waiting car's camera still shows its light.
STOP_BEFORE_LIGHT_M = 9.0

LANE = np.dtype(
    [
        ("first", "i8"),  # Its points are points[first:last + 1].
        ("last", "i8"),
        ("length", "f8"),
        ("width", "f8"),
        ("junction", "i8"),  # The junction that it crosses, or -1 for a street.
        ("turn", "i8"),  # The command that asks for it.
        ("approach", "i8"),  # For a lane in a junction, the street that leads to it.
        ("light", "i8"),  # The light at its end, or -1.
        ("stop", "f8"),  # How far along it the centre of a waiting car stands.
        ("exit_count", "i8"),
    ],
    align=True,
)
JUNCTION = np.dtype([("x", "f8"), ("y", "f8"), ("radius", "f8"), ("light_count", "i8")], align=True)
#: `turn` is the light's place in its junction's cycle; `yaw` is the heading of the traffic that obeys it.
LIGHT = np.dtype([("x", "f8"), ("y", "f8"), ("yaw", "f8"), ("junction", "i8"), ("turn", "i8")], align=True)


class Roads(NamedTuple):
    """The network as kernels take it. `points` is (n, 3): x, y, heading. `exits` is (lanes, most exits)."""

    points: np.ndarray
    lanes: np.ndarray
    exits: np.ndarray
    junctions: np.ndarray
    lights: np.ndarray


@dataclass(frozen=True)
class LaneRecord:
    """A lane as it is baked. Streets run unbroken from one junction to the next."""

    points: list[tuple[float, float]]
    width_m: float
    junction: int
    exits: list[int]
    light: tuple[float, float] | None = None


@dataclass(frozen=True)
class OfficialRoute:
    start: int
    goal: int
    planner_distance_m: float
    turns: list[str]


@dataclass(eq=False)
class Town:
    name: str
    records: Sequence[LaneRecord]
    spots: Sequence[Pose] = ()
    route_sets: dict[str, list[OfficialRoute]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.roads = _build_roads(self.records)
        self.points, self.lanes, _, self.junctions, self.lights = self.roads
        self.lane_of_point = np.repeat(np.arange(len(self.lanes)), self.lanes["last"] - self.lanes["first"] + 1)

    @functools.cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(_search_key(*self.points.T))

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json()).encode()).hexdigest()

    def exits(self, lane: int) -> list[int]:
        return self.records[lane].exits

    def line(self, lane: int) -> np.ndarray:
        """(points, 3) of x, y and heading."""
        return self.points[self.lanes["first"][lane] : self.lanes["last"][lane] + 1]

    def nearest_point(self, pose: Pose) -> int:
        """The index of the nearest lane point, preferring lanes that run the pose's way."""
        return int(self._tree.query(_search_key(*pose))[1])

    def place(self, place: int | Sequence[float]) -> Pose:
        """The pose of a start spot's index, or of (x, y, yaw in degrees)."""
        if not isinstance(place, int | np.integer):
            pose = Pose(place[0], place[1], math.radians(place[2]))
            if math.dist(pose[:2], self.points[self.nearest_point(pose), :2]) > 2:
                raise InputError(f"{tuple(place)} is not on a lane of {self.name} that runs that way. Move or turn it.")
            return pose
        if not 0 <= place < len(self.spots):
            spots = f"start spots 0 to {len(self.spots) - 1}" if self.spots else "no numbered start spots"
            raise InputError(f"{self.name} has {spots}, so {place} is none. Give (x, y, yaw in degrees) instead.")
        return self.spots[place]

    def to_json(self) -> dict[str, Any]:
        return {
            "lanes": [vars(record) for record in self.records],
            "spots": [[x, y, round(math.degrees(yaw), 3)] for x, y, yaw in self.spots],
            "route_sets": {name: [vars(route) for route in routes] for name, routes in self.route_sets.items()},
        }


@functools.cache
def baked_town(name: str) -> Town:
    if name not in BUILT_IN_TOWNS:
        raise InputError(f"{unknown_name('town', name, BUILT_IN_TOWNS)} The path of a .xodr file also serves.")
    content = json.loads((BAKED_FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    return Town(
        name,
        [LaneRecord(**lane) for lane in content["lanes"]],
        [Pose(x, y, math.radians(yaw_deg)) for x, y, yaw_deg in content["spots"]],
        {key: [OfficialRoute(**route) for route in routes] for key, routes in content["route_sets"].items()},
    )


def _search_key(x: Any, y: Any, yaw: Any) -> np.ndarray:
    # Facing the other way counts as 8 m, which is more than the opposite lane is away.
    return np.stack([x, y, 4 * np.cos(yaw), 4 * np.sin(yaw)], axis=-1)


def _build_roads(records: Sequence[LaneRecord]) -> Roads:
    outlines = [polylines.resample(np.array(record.points), POINT_SPACING_M) for record in records]
    lines = [np.column_stack([outline, polylines.headings(outline)]) for outline in outlines]
    lanes = np.zeros(len(records), LANE)
    lanes["last"] = np.cumsum([len(line) for line in lines]) - 1
    lanes["first"] = lanes["last"] - [len(line) - 1 for line in lines]
    lanes["approach"] = lanes["light"] = -1
    exits = np.full((len(records), max(1, *(len(record.exits) for record in records))), -1)
    junctions = np.zeros(max(record.junction for record in records) + 1, JUNCTION)
    lights: list[tuple[float, ...]] = []
    for index, (record, line, lane) in enumerate(zip(records, lines, lanes, strict=True)):
        lane["length"] = np.hypot(*np.diff(line[:, :2], axis=0).T).sum()
        lane["width"], lane["junction"], lane["exit_count"] = record.width_m, record.junction, len(record.exits)
        bend = line[-1, 2] - line[0, 2]
        lane["turn"] = FOLLOW if record.junction < 0 else STRAIGHT if abs(bend) < 0.6 else RIGHT if bend > 0 else LEFT
        exits[index, : len(record.exits)] = record.exits
        lanes["approach"][record.exits] = index
        lane["stop"] = max(lane["length"] - 3, 0)
        if record.light and record.exits and (junction := records[record.exits[0]].junction) >= 0:
            x, y, yaw = line[-1]
            past_end = (record.light[0] - x) * math.cos(yaw) + (record.light[1] - y) * math.sin(yaw)
            lane["light"] = len(lights)
            lane["stop"] = max(lane["length"] + min(past_end, 0) - STOP_BEFORE_LIGHT_M, 0)
            lights.append((*record.light, yaw, junction, junctions["light_count"][junction]))
            junctions["light_count"][junction] += 1
    for index, crossing in enumerate(junctions):
        ends = np.concatenate([line[[0, -1]] for line in itertools.compress(lines, lanes["junction"] == index)])
        crossing["x"], crossing["y"] = centre = _meeting_point(ends)
        crossing["radius"] = np.hypot(*(ends[:, :2] - centre).T).max()
    return Roads(np.concatenate(lines), lanes, exits, junctions, np.array(lights, LIGHT))


def _meeting_point(poses: np.ndarray) -> np.ndarray:
    """The point nearest to all the lines through (n, 3) poses; where they are parallel, the one nearest their mean."""
    mean, normals = poses[:, :2].mean(axis=0), polylines.rightward(poses[:, 2])
    return mean + np.linalg.lstsq(normals, ((poses[:, :2] - mean) * normals).sum(axis=1), rcond=0.05)[0]
