"""Scenarios in which cars cross the route. Distances and speeds are the defaults of CARLA's scenario_runner."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from coach_ext.core.driving_spaces import STRAIGHT
from coach_ext.driving.roads.lanes import POINT_SPACING_M
from coach_ext.driving.roads.route import Route
from coach_ext.driving.scenarios.scenario import WRECK_S, NoPlaceError, Scenario, Stage, until, wait
from coach_ext.driving.world import HALF_LENGTH_M

#: The cars go on for this many points behind the junction.
_RUN_OUT_POINTS = 60


class _CrossingTraffic(Scenario):
    """Cars that go straight through the next junction, and brake for nothing."""

    def _place_traffic(self, turns: Sequence[float], run_up_m: float) -> None:
        """Choose the cars' path. `turns` are angles from the route's heading to theirs, in the order of preference."""
        self._crossing = self.next_crossing()
        self._way = self._through_way(turns)
        self._path = self._path_through(self._way, run_up_m)
        meets_after_m = float(self.town.roads.conflicts[self._crossing.lane, self._way, 0])
        #: Where the route meets their path.
        self._meet_m = min(self._crossing.enter_m + meets_after_m, self._crossing.leave_m)
        self.end_m = self._crossing.leave_m

    def _through_way(self, turns: Sequence[float]) -> int:
        """Return a way straight through the junction at one of these angles, if possible one that meets the route."""
        lanes = self.town.lanes
        own_way = self._crossing.lane
        angles = self.town.points[lanes["first"], 2] - self.route.pose_at(self._crossing.enter_m).yaw
        is_through = (lanes["turn"] == STRAIGHT) & (lanes["junction"] == lanes["junction"][own_way])
        ways = [int(way) for turn in turns for way in np.flatnonzero(is_through & (np.cos(angles - turn) > 0.7))]
        if not ways:
            raise NoPlaceError
        meeting = [way for way in ways if self.town.roads.conflicts[own_way, way, 1] >= 0]
        # As in the official suite, the cars come even if the route does not cross their way.
        return (meeting or ways)[0]

    def _path_through(self, way: int, run_up_m: float) -> Route:
        """Return a path that begins `run_up_m` before a way through a junction, and ends a little behind it."""
        town = self.town
        onward = [way, *town.exits(way)[:1]]
        before: list[int] = []
        approach = town.lanes["approach"][way]
        while town.lanes["length"][before].sum() < run_up_m and approach not in (-1, *before, *onward):
            before.insert(0, approach)
            approach = town.lanes["approach"][approach]
        points = np.concatenate([np.arange(lane["first"], lane["last"] + 1) for lane in town.lanes[before + onward]])
        enter, leave = np.flatnonzero(town.lane_of_point[points] == way)[[0, -1]]
        first = max(enter - round(run_up_m / POINT_SPACING_M), 0)
        return Route(town, points[first : leave + _RUN_OUT_POINTS])

    def _hold_lights(self, stage: Stage, *green_lanes: int) -> None:
        stage.hold_lights(self.town.lanes["junction"][self._way], green_lanes)

    def _stream(self, stage: Stage, speed: float, starts_m: Sequence[float]) -> Iterator[None]:
        """Send one car from each of these places along the path. Those below 0 appear later. A crash ends it."""
        actors: dict[float, int] = {}
        gone_m = 0.0
        while min(starts_m) + gone_m < self._path.length_m and stage.along_m < self.end_m + 30:
            stage.clear(self._path.points)
            if not self._advance(stage, actors, starts_m, gone_m, speed):
                yield from wait(stage, WRECK_S + stage.step_s)
                break
            gone_m += speed * stage.step_s
            yield
        stage.remove(*actors.values())
        yield from until(stage, self.end_m)
        self._hold_lights(stage)

    def _advance(
        self, stage: Stage, actors: dict[float, int], starts_m: Sequence[float], gone_m: float, speed: float
    ) -> bool:
        """Add, move and remove the stream's `actors`, which are kept by their starts. Returns False after a crash."""
        for start_m in starts_m:
            along_m = start_m + gone_m
            if not 0 <= along_m < self._path.length_m:
                if start_m in actors:
                    stage.remove(actors.pop(start_m))
            elif start_m not in actors:
                actors[start_m] = stage.add("car", self._path.pose_at(along_m))
            elif not stage.move(actors[start_m], self._path.pose_at(along_m), speed):
                return False
        return True


class OppositeVehicleRunningRedLight(_CrossingTraffic):
    """While the ego vehicle has green, another car comes from the side at 60 km/h."""

    def place(self) -> None:
        self._place_traffic([-self.side * math.pi / 2, self.side * math.pi / 2], run_up_m=30)

    def play(self, stage: Stage) -> Iterator[None]:
        self._hold_lights(stage, self._crossing.street)
        yield from until(stage, self._meet_m + HALF_LENGTH_M, warning_s=2.2, warning_m=12)
        yield from self._stream(stage, 60 / 3.6, [0.0])


class SignalizedJunctionLeftTurn(_CrossingTraffic):
    """A stream of oncoming traffic has green too."""

    #: The angle from the route's heading to the stream's.
    stream_turn = math.pi
    #: The official stream never ends, and its gaps are too short for this simulator's car to cross from a stand.
    _STREAM_S = 12.0
    #: As many as pass in that time at the highest speed and the shortest gaps.
    _MOST_CARS = 120

    def place(self) -> None:
        self._place_traffic([self.stream_turn], run_up_m=60)
        self._speed_mps = self.number("flow_speed", 20, 1, 50)
        gaps_m = (
            self.number("source_dist_interval from", 25, 5, 500),
            self.number("source_dist_interval to", 50, 5, 500),
        )
        self._shortest_gap_m = min(gaps_m)
        self._longest_gap_m = max(gaps_m)

    def play(self, stage: Stage) -> Iterator[None]:
        self._hold_lights(stage, self._crossing.street, self.town.lanes["approach"][self._way])
        stage.clear(self.stretch(stage.along_m, self.end_m))
        gaps_m = stage.random.uniform(self._shortest_gap_m, self._longest_gap_m, self._MOST_CARS)
        starts_m = -np.cumsum([0, *gaps_m])
        in_time = starts_m > -self._STREAM_S * self._speed_mps
        yield from self._stream(stage, self._speed_mps, starts_m[in_time].tolist())


class SignalizedJunctionRightTurn(SignalizedJunctionLeftTurn):
    """A stream of traffic from the left has green too."""

    stream_turn = math.pi / 2
