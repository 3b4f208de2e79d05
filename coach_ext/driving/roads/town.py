"""A town's road network: one-way lanes, the junctions that join them, lights, start spots and official routes."""

import functools
import hashlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import MISSING, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from coach_ext.core.annotations import parse_as
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.driving.roads import relations
from coach_ext.driving.roads.lanes import BorderStretch, LaneRecord, Marking
from coach_ext.driving.roads.network import build_network
from coach_ext.driving.roads.official_planner import Keypoint, OfficialPlanner
from coach_ext.driving.roads.speed_limits import limits_along
from coach_ext.driving.world import Pose

if TYPE_CHECKING:
    from scipy.spatial import KDTree

#: It holds a file for each built-in town, which `tools/bake_town.py` has made from CARLA's map.
BAKED_FOLDER = Path(__file__).with_name("towns")
#: The towns of CARLA 0.8, and so of CoRL2017 and NoCrash.
CARLA08_TOWNS = ("Town01", "Town02")
BAKED_TOWNS = (*CARLA08_TOWNS, "Town03", "Town04", "Town05", "Town06", "Town07", "Town10HD")

#: A start or a goal that a user gives may be this far from the middle of its lane.
_FARTHEST_FROM_LANE_M = 2


class Roads(NamedTuple):
    """A town as kernels take it."""

    #: The first five are those of a `Network`.
    points: np.ndarray
    lanes: np.ndarray
    exits: np.ndarray
    junctions: np.ndarray
    lights: np.ndarray
    lane_of_point: np.ndarray
    #: (points, 2): the point abreast to the left and to the right to which a car may change lanes, or -1.
    changes: np.ndarray
    #: (lanes, lanes, 2): where two ways through a junction meet, as `relations.conflicts` gives it.
    conflicts: np.ndarray
    #: For each point, its level if it is at an overpass, or else 0.
    overpass_levels: np.ndarray
    #: For each point, its height in metres and its speed limit in m/s.
    heights_m: np.ndarray
    speed_limits_mps: np.ndarray
    #: For each point, the limit of the sign that stands there, or 0.
    signs_mps: np.ndarray


class Borders(NamedTuple):
    """What lies beside each of a town's points. Both arrays are (points, 2), for the left and the right."""

    #: Each is a Marking.
    markings: np.ndarray
    #: The width that is paved beside the lane.
    shoulders_m: np.ndarray


@dataclass(frozen=True)
class OfficialRoute:
    """A route of one of CARLA 0.8's benchmarks."""

    #: The numbers of two start spots.
    start: int
    goal: int
    #: Its length by CARLA 0.8's planner, which sets its time limit.
    planner_distance_m: float
    #: The name of the command at each junction.
    turns: list[str]


@dataclass(eq=False)
class Town:
    """A road network. A point or a lane is named by its index in `points` or in `lanes`.

    What follows from the records is worked out at its first use and kept, so they must not change.
    """

    name: str
    records: Sequence[LaneRecord]
    #: CARLA 0.8's numbered start spots.
    spots: Sequence[Pose] = ()
    #: They have names such as "CoRL2017/straight".
    route_sets: dict[str, list[OfficialRoute]] = field(default_factory=dict)
    #: The latitude and the longitude at which x and y are 0.
    origin_deg: tuple[float, float] = (0.0, 0.0)
    #: The OpenDRIVE file that it was read from. A baked town has none.
    file: Path | None = None

    def __post_init__(self) -> None:
        self._network = build_network(self.records)
        #: (points, 3) of x, y and heading: the middle lines of all lanes, one after the other.
        self.points = self._network.points
        #: These are arrays of LANE, JUNCTION and LIGHT.
        self.lanes = self._network.lanes
        self.junctions = self._network.junctions
        self.lights = self._network.lights
        point_counts = self.lanes["last"] - self.lanes["first"] + 1
        self.lane_of_point = np.repeat(np.arange(len(self.lanes)), point_counts)

    def __reduce__(self) -> tuple[Callable[..., "Town"], tuple[object, ...]]:
        """Pickle a built-in town as its name, so that another process uses its own, with all that it has worked out."""
        if self.name in BAKED_TOWNS and self is baked_town(self.name):
            return baked_town, (self.name,)
        return Town, (self.name, self.records, self.spots, self.route_sets, self.origin_deg, self.file)

    @functools.cached_property
    def along_m(self) -> np.ndarray:
        """How far along its lane each point is."""
        first = self.lanes["first"][self.lane_of_point]
        last = self.lanes["last"][self.lane_of_point]
        share = (np.arange(len(self.points)) - first) / (last - first)
        return np.asarray(share * self.lanes["length"][self.lane_of_point])

    @functools.cached_property
    def is_on_street(self) -> np.ndarray:
        """Whether each point is outside all junctions."""
        return self.lanes["junction"][self.lane_of_point] < 0

    @functools.cached_property
    def places(self) -> np.ndarray:
        """The points as (points, 3) of x, y and height."""
        heights_m = [_heights_at(record, along_m) for record, along_m in self._records_with_distances()]
        return np.column_stack([self.points[:, :2], np.concatenate(heights_m)])

    @functools.cached_property
    def speed_limits_mps(self) -> np.ndarray:
        """The limit at each point."""
        return np.concatenate([limits_along(record, along_m) for record, along_m in self._records_with_distances()])

    @functools.cached_property
    def planner(self) -> OfficialPlanner:
        return OfficialPlanner(self.name, self.records)

    @functools.cached_property
    def borders(self) -> Borders:
        """The lines and the shoulders beside each point."""
        by_lane = [_borders_at(record, along_m) for record, along_m in self._records_with_distances()]
        return Borders(
            markings=np.concatenate([borders.markings for borders in by_lane]),
            shoulders_m=np.concatenate([borders.shoulders_m for borders in by_lane]),
        )

    @functools.cached_property
    def signs_mps(self) -> np.ndarray:
        """For each point, the limit of the speed sign that stands there, or 0."""
        signs_mps = np.zeros(len(self.points))
        for lane, record in enumerate(self.records):
            for sign in record.speed_signs or ():
                signs_mps[self.point_at(lane, sign.along_m)] = sign.limit_kmh / 3.6
        return signs_mps

    @functools.cached_property
    def neighbours(self) -> np.ndarray:
        """(points, 2): the point abreast in the lane to the left and to the right that runs the same way, or -1."""
        return relations.neighbours(self.points, self.places[:, 2], self.lanes["width"][self.lane_of_point])

    @functools.cached_property
    def changes(self) -> np.ndarray:
        """(points, 2): the `neighbours` to which a car may change, or -1. Junctions and solid lines forbid it."""
        may_cross_line = np.isin(self.borders.markings, (Marking.DASHED_WHITE, Marking.NONE))
        are_both_on_street = self.is_on_street[:, None] & self.is_on_street[self.neighbours]
        return np.where(may_cross_line & are_both_on_street, self.neighbours, -1)

    @functools.cached_property
    def levels(self) -> relations.Levels:
        """The level of each point, and whether it is at an overpass."""
        return relations.levels(self.places)

    @functools.cached_property
    def roads(self) -> Roads:
        """The arrays that kernels need."""
        return Roads(
            *self._network,
            lane_of_point=self.lane_of_point,
            changes=self.changes,
            conflicts=relations.conflicts(self.places, self.lane_of_point, self.along_m, self.lanes),
            overpass_levels=np.where(self.levels.is_at_overpass, self.levels.level, 0),
            heights_m=np.ascontiguousarray(self.places[:, 2]),
            speed_limits_mps=self.speed_limits_mps,
            signs_mps=self.signs_mps,
        )

    @functools.cached_property
    def place_tree(self) -> "KDTree":
        """A search tree of `places`."""
        return relations.tree_of(self.places)

    @functools.cached_property
    def _pose_tree(self) -> "KDTree":
        x, y, yaw = self.points.T
        return relations.tree_of(np.column_stack([x, y, *relations.heading_key(yaw)]))

    @property
    def digest(self) -> str:
        """The SHA-256 of all but its name, by which stored results know their map."""
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json()).encode()).hexdigest()

    def along(self, keypoints: Sequence[Keypoint]) -> "Town":
        """Return the town in which a route through these keypoints is driven. Only a large map has several."""
        return self

    def around(self, x: float, y: float) -> "Town":
        """Return the town that has all which can be seen from a place. That is this one, for as long as it serves."""
        return self

    @property
    def reach_note(self) -> str:
        """A sentence for the message on a place that it lacks, if it is only a part of its map."""
        return ""

    def point_at(self, lane: int, along_m: float) -> int:
        """Return the point of a lane that is nearest to a distance along it."""
        first, last, length_m = self.lanes[["first", "last", "length"]][lane].item()
        return int(first + round(min(max(along_m / length_m, 0), 1) * (last - first)))

    def exits(self, lane: int) -> list[int]:
        """Return the lanes that a lane leads to."""
        return self.records[lane].exits

    def line(self, lane: int) -> np.ndarray:
        """Return a lane's middle line, as (points, 3) of x, y and heading."""
        return self.points[self.lanes["first"][lane] : self.lanes["last"][lane] + 1]

    def nearest_point(self, pose: Pose) -> int:
        """Return the point that is nearest to a pose, preferring lanes that run its way."""
        x, y, yaw = pose
        _, point = self._pose_tree.query((x, y, *relations.heading_key(yaw)))
        return int(point)

    def place(self, place: int | Sequence[float]) -> Pose:
        """Return the pose that a user names by a start spot's number, or by (x, y, yaw in degrees).

        Raises InputError if there is no such spot, or no lane there.
        """
        if isinstance(place, int | np.integer):
            return self._spot(place)
        pose = Pose(place[0], place[1], math.radians(place[2]))
        nearest = self.points[self.nearest_point(pose)]
        if math.dist(pose[:2], nearest[:2]) > _FARTHEST_FROM_LANE_M:
            raise InputError(
                f"{tuple(place)} is not on a lane of {self.name} that runs that way. Move or turn it.{self.reach_note}"
            )
        return pose

    def to_json(self) -> dict[str, object]:
        """Return the content of the file that `baked_town` reads."""
        return {
            "lanes": [_written_fields(record) for record in self.records],
            "spots": [[x, y, round(math.degrees(yaw), 3)] for x, y, yaw in self.spots],
            "route_sets": {name: [vars(route) for route in routes] for name, routes in self.route_sets.items()},
        }

    def _spot(self, number: int) -> Pose:
        if not 0 <= number < len(self.spots):
            spots = f"start spots 0 to {len(self.spots) - 1}" if self.spots else "no numbered start spots"
            raise InputError(f"{self.name} has {spots}, so {number} is none. Give (x, y, yaw in degrees) instead.")
        return self.spots[number]

    def _records_with_distances(self) -> Iterator[tuple[LaneRecord, np.ndarray]]:
        """Return each lane's record, with how far along the lane each of its points is."""
        return zip(self.records, np.split(self.along_m, self.lanes["first"][1:]), strict=True)


def _heights_at(record: LaneRecord, along_m: np.ndarray) -> np.ndarray:
    """Return a lane's height at each of its points, which are at these distances along it."""
    known_heights_m = record.heights_m or [0]
    known_at_m = np.linspace(0, along_m[-1], len(known_heights_m))
    return np.interp(along_m, known_at_m, known_heights_m)


def _borders_at(record: LaneRecord, along_m: np.ndarray) -> Borders:
    """Return what lies beside a lane at each of these distances along it."""
    stretches = record.borders or [_usual_border(record)]
    begins_m = [stretch.from_m for stretch in stretches]
    markings = np.array([(stretch.left_marking, stretch.right_marking) for stretch in stretches])
    shoulders_m = np.array([(stretch.left_shoulder_m, stretch.right_shoulder_m) for stretch in stretches])
    stretch_of_point = np.searchsorted(begins_m, along_m, "right") - 1
    return Borders(markings[stretch_of_point], shoulders_m[stretch_of_point])


def _usual_border(record: LaneRecord) -> BorderStretch:
    """Return the border of a lane whose record has none."""
    return BorderStretch(
        from_m=0.0,
        left_marking=Marking.DASHED_YELLOW if record.junction < 0 else Marking.NONE,
        right_marking=Marking.NONE,
        left_shoulder_m=0.0,
        right_shoulder_m=0.0,
    )


def _written_fields(record: LaneRecord) -> dict[str, object]:
    """Return the fields of a lane that a town's file holds, which are those that differ from their defaults."""
    return {name: value for name, value in vars(record).items() if value != getattr(LaneRecord, name, MISSING)}


@functools.cache
def baked_town(name: str) -> Town:
    """Return one of BAKED_TOWNS, and the same object each time. Raises InputError for any other name."""
    if name not in BAKED_TOWNS:
        raise InputError(unknown_name("town", name, BAKED_TOWNS))
    content = json.loads((BAKED_FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    records = parse_as(list[LaneRecord], content["lanes"])
    spots = [Pose(x, y, math.radians(yaw_deg)) for x, y, yaw_deg in content["spots"]]
    route_sets = {}
    for set_name, routes in content["route_sets"].items():
        route_sets[set_name] = [OfficialRoute(**route) for route in routes]
    return Town(name, records, spots, route_sets)
