"""A town's road network: one-way lanes, the junctions that join them, lights, start spots and official routes."""

import functools
import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.driving.roads import relations
from coach_ext.driving.roads.lanes import LaneRecord, Marking, build_network
from coach_ext.driving.world import Pose

BAKED_FOLDER = Path(__file__).with_name("towns")
#: The towns of CARLA 0.8, and so of CoRL2017 and NoCrash.
CARLA08_TOWNS = ("Town01", "Town02")
BUILT_IN_TOWNS = (*CARLA08_TOWNS, "Town03", "Town04", "Town05", "Town06", "Town07", "Town10HD")
_ALWAYS_WRITTEN = ("points", "width_m", "junction", "exits", "light")


class Roads(NamedTuple):
    """The network as kernels take it. See `Network`, `Town` and `relations.conflicts` for the arrays."""

    points: np.ndarray
    lanes: np.ndarray
    exits: np.ndarray
    junctions: np.ndarray
    lights: np.ndarray
    lane_of_point: np.ndarray
    changes: np.ndarray
    conflicts: np.ndarray
    #: For each point, its level if it is at an overpass, or else 0.
    overpass_levels: np.ndarray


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
        self._network = build_network(self.records)
        self.points, self.lanes, _, self.junctions, self.lights = self._network
        self.lane_of_point = np.repeat(np.arange(len(self.lanes)), self.lanes["last"] - self.lanes["first"] + 1)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process finds a built-in town by its name, with all that it has worked out about it."""
        if self.name in BUILT_IN_TOWNS and self is baked_town(self.name):
            return baked_town, (self.name,)
        return Town, (self.name, self.records, self.spots, self.route_sets)

    @functools.cached_property
    def along_m(self) -> np.ndarray:
        """How far along its lane each point is."""
        first, last, length = (self.lanes[name][self.lane_of_point] for name in ("first", "last", "length"))
        return np.asarray((np.arange(len(self.points)) - first) / (last - first) * length)

    def _by_lane(self) -> zip:
        return zip(self.records, np.split(self.along_m, self.lanes["first"][1:]), strict=True)

    @functools.cached_property
    def places(self) -> np.ndarray:
        """(points, 3) of x, y and height."""
        heights = [
            np.interp(along_m, np.linspace(0, along_m[-1], len(known := record.heights_m or [0])), known)
            for record, along_m in self._by_lane()
        ]
        return np.column_stack([self.points[:, :2], np.concatenate(heights)])

    @functools.cached_property
    def borders(self) -> np.ndarray:
        """(points, 4): the left and the right Marking, and the metres of shoulder on each side."""
        rows = []
        for record, along_m in self._by_lane():
            usual = (0, Marking.DASHED_YELLOW if record.junction < 0 else Marking.NONE, Marking.NONE, 0, 0)
            runs = np.array(record.borders or [usual], float)
            rows.append(runs[np.searchsorted(runs[:, 0], along_m, "right") - 1, 1:])
        return np.concatenate(rows)

    @functools.cached_property
    def neighbours(self) -> np.ndarray:
        """(points, 2): the point abreast in the lane to the left and to the right that runs the same way, or -1."""
        return relations.neighbours(self.points, self.places[:, 2], self.lanes["width"][self.lane_of_point])

    @functools.cached_property
    def changes(self) -> np.ndarray:
        """Those `neighbours` to which a car may change: outside junctions, and not across a solid line."""
        on_street = self.lanes["junction"][self.lane_of_point] < 0
        is_open = np.isin(self.borders[:, :2], (Marking.DASHED_WHITE, Marking.NONE))
        return np.where(is_open & on_street[:, None] & on_street[self.neighbours], self.neighbours, -1)

    @functools.cached_property
    def levels(self) -> tuple[np.ndarray, np.ndarray]:
        """As `relations.levels` gives them."""
        return relations.levels(self.places)

    @functools.cached_property
    def roads(self) -> Roads:
        conflicts = relations.conflicts(self.places, self.lane_of_point, self.along_m, self.lanes)
        level, is_at_overpass = self.levels
        return Roads(*self._network, self.lane_of_point, self.changes, conflicts, level * is_at_overpass)

    @functools.cached_property
    def _tree(self) -> Any:
        return relations.tree_of(_search_key(*self.points.T))

    @functools.cached_property
    def place_tree(self) -> Any:
        """A KDTree of `places`."""
        return relations.tree_of(self.places)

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
            "lanes": [
                {
                    name: value
                    for name, value in vars(record).items()
                    if name in _ALWAYS_WRITTEN or value != getattr(LaneRecord, name)
                }
                for record in self.records
            ],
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
