"""Scenarios with an endless flow of vehicles between two places that the route file gives."""

import math
from collections.abc import Iterator

from coach_ext.driving.line import Line
from coach_ext.driving.scenarios.official.common import clear_junction
from coach_ext.driving.scenarios.official.junctions import AtJunction
from coach_ext.driving.scenarios.parameters import Interval, MetresPerSecond, Place
from coach_ext.driving.scenarios.scenario import USUAL_TIME_LIMIT_S, NoPlaceError, Scenario
from coach_ext.driving.scenarios.stage import Stage
from coach_ext.driving.waypoint import Waypoint
from coach_ext.driving.world import Pose

_SHORTEST_FLOW_M = 10.0


class _Flow(Scenario):
    """Vehicles that brake for nothing go from `start_actor_flow` to `end_actor_flow`, `source_dist_interval` apart."""

    time_limit_s = USUAL_TIME_LIMIT_S
    start_actor_flow: Place
    end_actor_flow: Place
    flow_speed: MetresPerSecond = 10.0
    source_dist_interval: Interval = Interval(20, 50)

    def place(self) -> None:
        self.source = Waypoint.nearest(self.town, self.start_actor_flow)
        self.sink = Waypoint.nearest(self.town, self.end_actor_flow)
        self.lines = self.flow_lines()
        if min(line.length_m for line in self.lines) < _SHORTEST_FLOW_M:
            raise NoPlaceError("no lane leads from its start_actor_flow to its end_actor_flow")

    def flow_lines(self) -> list[Line]:
        return [self.source.line_to(self.sink)]

    def start_flows(self, stage: Stage, *, is_full: bool) -> None:
        for line in self.lines:
            stage.traffic.closed_lanes |= line.lanes
            stage.meanwhile(stage.flow(line, self.flow_speed, self.source_dist_interval, is_full=is_full))

    def until_past(self, stage: Stage, sink: Pose) -> Iterator[None]:
        return stage.until(lambda: sink.distance_m(stage.ego.pose) < 10 and sink.moved(-2).has_ahead(stage.ego.pose))


class MergerIntoSlowTraffic(_Flow):
    """The ego vehicle comes up a ramp, and has to join a flow of cars."""

    def play(self, stage: Stage) -> Iterator[None]:
        clear_junction(stage.traffic, exit_room_m=self.lines[0].length_m / 2 + 20)
        stage.traffic.road_gap_m = math.inf
        self.start_flows(stage, is_full=True)
        yield from self.until_past(stage, self.sink.pose)


class MergerIntoSlowTrafficV2(_Flow):
    """The ego vehicle comes up a ramp, and has to change lanes into a flow of cars."""

    def play(self, stage: Stage) -> Iterator[None]:
        stage.traffic.clears_entry = True
        stage.traffic.road_gap_m = math.inf
        self.start_flows(stage, is_full=True)
        yield from self.until_past(stage, self.sink.pose)


class EnterActorFlow(MergerIntoSlowTraffic):
    """The ego vehicle turns into a road that has a flow of cars on every lane."""

    def flow_lines(self) -> list[Line]:
        return [source.line_to(sink) for source, sink in zip(self.source.abreast(), self.sink.abreast(), strict=False)]


class EnterActorFlowV2(MergerIntoSlowTrafficV2):
    """The ego vehicle turns into a lane of its own, and then has to change lanes into a flow of cars."""


class HighwayExit(_Flow):
    """The ego vehicle has to change lanes through a flow of cars to reach its exit."""

    def play(self, stage: Stage) -> Iterator[None]:
        self.start_flows(stage, is_full=True)
        yield from stage.until_past(self.next_crossing().leave_m)

    def place(self) -> None:
        self.next_crossing()
        super().place()


class InterurbanActorFlow(HighwayExit):
    """The ego vehicle leaves a country road to the left, through a flow of oncoming cars."""

    def play(self, stage: Stage) -> Iterator[None]:
        stage.traffic.clears_entry = True
        stage.traffic.stops_entries = True
        stage.traffic.oncoming_gap_m = math.inf
        self.start_flows(stage, is_full=False)
        yield from stage.until_past(self.next_crossing().leave_m)


class InterurbanAdvancedActorFlow(_Flow):
    """The ego vehicle turns left into a country road, through one flow of cars and into that of the other way."""

    ignored_parameters = ("direction",)

    def flow_lines(self) -> list[Line]:
        sources = self.sink.oncoming()
        sinks = self.source.oncoming()
        crossed = self.source.line_to(self.sink)
        # Some official routes have it on a one-way road. Their second flow then leads away from the route.
        return [crossed, sources[0].line_to(sinks[0])] if sources and sinks else [crossed]

    def play(self, stage: Stage) -> Iterator[None]:
        joined = self.lines[-1]
        clear_junction(stage.traffic, stops_entries=True, exit_room_m=joined.length_m / 2 + 20)
        stage.traffic.road_gap_m = math.inf
        stage.traffic.oncoming_gap_m = math.inf
        self.start_flows(stage, is_full=False)
        yield from self.until_past(stage, joined.pose_at(joined.length_m))


class CrossingBicycleFlow(AtJunction):
    """The ego vehicle turns across a cycle lane, on which cyclists come without end from `start_actor_flow`."""

    time_limit_s = USUAL_TIME_LIMIT_S
    start_actor_flow: Place
    flow_speed: MetresPerSecond = 10.0
    source_dist_interval: Interval = Interval(20, 50)
    ignored_parameters = ("end_actor_flow",)

    def place(self) -> None:
        super().place()
        # Our maps have no cycle lanes, so the cyclists keep their distance from the nearest driving lane.
        source = Waypoint.nearest(self.town, self.start_actor_flow)
        right_m = source.right_m(Pose(*self.start_actor_flow[:2], 0.0))
        entry = Waypoint.at_end_of(self.town, source.lane)
        if abs(right_m) > 10 or not self.town.exits(source.lane):
            raise NoPlaceError("its start_actor_flow is not beside a road that leads to a junction")
        self.line = self.line_through(entry, 0.0, entry.along_m - source.along_m, 40).shifted(right_m)

    def play(self, stage: Stage) -> Iterator[None]:
        clear_junction(stage.traffic, stops_entries=True)
        stage.meanwhile(stage.flow(self.line, self.flow_speed, self.source_dist_interval, body="bicycle", is_full=True))
        stage.meanwhile(self.green_after_delay(stage))
        yield from self.until_left(stage)
