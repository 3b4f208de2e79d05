"""Maps that are too large to be built whole. A town is made of the part round a route, and is kept on disk."""

import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from coach_ext.core import console
from coach_ext.core.user_state import cached_bytes
from coach_ext.driving.roads.lanes import LaneRecord, lanes_among
from coach_ext.driving.roads.map_files import cache_of_map
from coach_ext.driving.roads.official_planner import Keypoint, OfficialPlanner
from coach_ext.driving.roads.opendrive import MapContent, read_map
from coach_ext.driving.roads.town import Town

#: A route's town has the lanes this near to it. Cars and lights are drawn no farther away.
_ROUTE_REACH_M = 110.0
_ROUTE_SPACING_M = 40.0
#: The town for all that has no route reaches this far from the middle of the map's densest lights.
_CENTRE_REACH_M = 400.0
#: The towns round places have their middles on a grid. Each serves a little farther than to the next.
_GRID_M = 200
_SERVES_M = 130.0
_KEPT_DISTRICTS = 256
_LANES_NAME = "lanes.json"
#: Reading a larger file takes long enough to be announced.
_QUICK_BYTES = 5_000_000


class CachedMap:
    """An OpenDRIVE file, and a folder for what has been made of it. The file is read only if that lacks something."""

    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.path = path
        with path.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()
        self.folder = cache_of_map(self.digest)

    @property
    def is_large(self) -> bool:
        return (self.folder / _LANES_NAME).is_file() or self.content.is_large

    @functools.cached_property
    def content(self) -> MapContent:
        """All of the map. Only that of a large one is kept on disk."""
        if (self.folder / _LANES_NAME).is_file():
            return self._cached(_LANES_NAME, self._read)
        content = self._read()
        return self._cached(_LANES_NAME, lambda: content) if content.is_large else content

    def _read(self) -> MapContent:
        if self.path.stat().st_size > _QUICK_BYTES or self.path.suffix == ".gz":
            console.note(f"Reading the map of {self.name}. It takes up to two minutes, and is kept for next time.")
        return read_map(self.path)

    def _cached(self, name: str, make: Callable[[], MapContent]) -> MapContent:
        from pydantic import TypeAdapter  # It is slow to load.

        adapter = TypeAdapter(MapContent)
        return cached_bytes(self.folder / name, lambda: adapter.dump_json(make()), adapter.validate_json)

    @functools.cached_property
    def planner(self) -> OfficialPlanner:
        return OfficialPlanner(self.name, self.content.lanes)

    def lanes_near(self, places: np.ndarray, reach_m: float) -> list[LaneRecord]:
        """Return the lanes near any of (n, 2) places as a map of their own, with each of their junctions whole."""
        lanes = self.content.lanes
        near = set(self.planner.lanes_near(places, reach_m).tolist())
        junctions = {lanes[lane].junction for lane in near} - {-1}
        ways = {lane for lane, record in enumerate(lanes) if record.junction in junctions}
        # Lights and the traffic's rules go by the streets round a junction.
        streets_in = {lane for lane, record in enumerate(lanes) if not ways.isdisjoint(record.exits)}
        streets_out = {next_lane for lane in ways for next_lane in lanes[lane].exits}
        streets = {lane for lane in streets_in | streets_out if lanes[lane].junction < 0}
        return lanes_among(lanes, sorted(near | ways | streets))

    def _centre(self) -> np.ndarray:
        """Return (1, 2): the place of the light that has most others round it, or without lights of such a lane."""
        lanes = self.content.lanes
        places = np.array([lane.light for lane in lanes if lane.light] or [lane.points[0] for lane in lanes])
        counts = [(np.abs(places - place).max(axis=1) < _CENTRE_REACH_M).sum() for place in places]
        return places[[np.argmax(counts)]]

    def district(self, keypoints: tuple[Keypoint, ...]) -> "District":
        """Return the town round a route, round a single place, or without keypoints round the map's centre."""

        def cut() -> MapContent:
            if not keypoints:
                return self.content._replace(lanes=self.lanes_near(self._centre(), _CENTRE_REACH_M))
            if len(keypoints) == 1:
                place = np.array(keypoints)[:, :2]
                return self.content._replace(lanes=self.lanes_near(place, _SERVES_M + _ROUTE_REACH_M))
            places = self.planner.places_along(self.planner.plan(keypoints).stretches, _ROUTE_SPACING_M)
            return self.content._replace(lanes=self.lanes_near(places, _ROUTE_REACH_M))

        name = hashlib.sha256(json.dumps(keypoints).encode()).hexdigest()[:16]
        content = self._cached(f"district-{name}.json", cut)
        if not content.lanes:  # A town needs lanes, even if none of them can be seen.
            content = content._replace(lanes=list(self.district(()).records))
        return District(
            self.name, content.lanes, origin_deg=content.origin_deg, file=self.path, whole=self, keypoints=keypoints
        )


@functools.cache
def cached_map(name: str, path: Path, modified_ns: int) -> CachedMap:
    """`modified_ns` is only a key of the cache, so that a file which has changed is read anew."""
    return CachedMap(name, path)


@functools.lru_cache(_KEPT_DISTRICTS)
def district_of(whole: CachedMap, keypoints: tuple[Keypoint, ...]) -> "District":
    return whole.district(keypoints)


def _unpickled_district(name: str, path: Path, keypoints: tuple[Keypoint, ...]) -> "District":
    return district_of(cached_map(name, path, path.stat().st_mtime_ns), keypoints)


@dataclass(eq=False, kw_only=True)
class District(Town):
    """A part of a large map. It has the name and the digest of the whole."""

    whole: CachedMap
    #: Those of the route that it lies round. The district at the map's centre has none.
    keypoints: tuple[Keypoint, ...] = field(default=())

    def __reduce__(self) -> tuple[Callable[..., Town], tuple[object, ...]]:
        return _unpickled_district, (self.name, self.whole.path, self.keypoints)

    @property
    def digest(self) -> str:
        return self.whole.digest

    def along(self, keypoints: Sequence[Keypoint]) -> Town:
        return district_of(self.whole, tuple(keypoints))

    def around(self, x: float, y: float) -> Town:
        if len(self.keypoints) == 1:
            middle_x, middle_y, _ = self.keypoints[0]
            if max(abs(x - middle_x), abs(y - middle_y)) <= _SERVES_M:
                return self
        return self.along([(_GRID_M * round(x / _GRID_M), _GRID_M * round(y / _GRID_M), 0)])

    @property
    def reach_note(self) -> str:
        (west, north), (east, south) = np.percentile(self.points[:, :2], [2, 98], axis=0)
        return (
            f" Without a route file, {self.name} has only its centre: about x from {west:.0f} to {east:.0f}, "
            f"and y from {north:.0f} to {south:.0f}."
        )
