"""Scenarios at the junction that follows the trigger, whose other roads are found from the map."""

import math
from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np

from coach_ext.core.driving_spaces import LEFT, RIGHT
from coach_ext.driving.line import Line
from coach_ext.driving.scenarios.official.common import clear_junction
from coach_ext.driving.scenarios.parameters import Interval, MetresPerSecond
from coach_ext.driving.scenarios.scenario import USUAL_TIME_LIMIT_S, LackingRoadError, Scenario
from coach_ext.driving.scenarios.stage import Stage
from coach_ext.driving.waypoint import RIGHT_SIDE, Waypoint, bend_of
from coach_ext.driving.world import YELLOW, Pose

Arm = Literal["left", "opposite", "right"]
#: By an arm, between which angles from the route's heading that of its traffic lies, in degrees.
_ARM_ANGLES_DEG: dict[Arm, tuple[int, int]] = {"left": (30, 135), "opposite": (135, 225), "right": (225, 330)}
#: A flow has this long to fill the junction before the ego vehicle gets green.
_GREEN_DELAY_S = 5.0


class AtJunction(Scenario):
    #: Whether it sets the junction's lights, and whether it is skipped at a junction that has none.
    sets_lights: ClassVar[bool] = False
    needs_lights: ClassVar[bool] = False

    def place(self) -> None:
        self.crossing = self.next_crossing()
        self.junction = self.town.records[self.crossing.lane].junction
        if self.needs_lights and not self.town.junctions["phase_count"][self.junction]:
            raise LackingRoadError("its junction has no lights")

    def entries(self, arm: Arm) -> list[Waypoint]:
        """Return the ends of the lanes that enter the junction from one of its arms."""
        town = self.town
        ways = np.flatnonzero(town.lanes["junction"] == self.junction)
        lanes = np.flatnonzero(np.isin(town.roads.exits, ways).any(axis=1) & (town.lanes["junction"] < 0))
        own_yaw = Waypoint.at_start_of(town, self.crossing.lane).pose.yaw
        least_deg, most_deg = _ARM_ANGLES_DEG[arm]
        ends = [Waypoint.at_end_of(town, lane) for lane in lanes.tolist()]
        return [end for end in ends if least_deg < math.degrees(end.pose.yaw - own_yaw) % 360 <= most_deg]

    def line_through(self, entry: Waypoint, bend: float, before_m: float, after_m: float) -> Line:
        """Return the line from an entry's street through the junction, on the way that bends most nearly so."""
        way = min(self.town.exits(entry.lane), key=lambda way: abs(bend_of(self.town, way) - bend))
        source = entry.on_street(-before_m)
        return source.line(entry.along_m - source.along_m + self.town.lanes["length"].item(way) + after_m, [way])

    def until_left(self, stage: Stage, beyond_m: float = 0.0) -> Iterator[None]:
        """Wait until the ego vehicle is so far beyond the junction."""
        return stage.until_past(self.crossing.leave_m + beyond_m)

    def green_after_delay(self, stage: Stage, *always_green: int) -> Iterator[None]:
        stage.hold_lights(self.junction, always_green)
        yield from stage.wait(_GREEN_DELAY_S)
        stage.hold_lights(self.junction, [self.crossing.street, *always_green])


class _TurnThroughFlow(AtJunction):
    """Cars that brake for nothing come without end, `source_dist_interval` apart."""

    time_limit_s = USUAL_TIME_LIMIT_S
    flow_speed: MetresPerSecond = 20.0
    source_dist_interval: Interval = Interval(25, 50)
    #: Where they come from, by which angle they turn, and how many seconds before and behind the junction they exist.
    _arm: Arm = "opposite"
    _bend = 0.0
    _before_s = 4.0
    _after_s = 2.5

    def place(self) -> None:
        super().place()
        self.sources = self.entries(self._arm)
        if not self.sources:
            raise LackingRoadError(f"its junction has no {self._arm} road")

    def start_flow(self, stage: Stage) -> Waypoint:
        """Send the cars, and return the entry that they take."""
        entry = self.sources[stage.random.integers(len(self.sources))]
        stage.traffic.oncoming_gap_m = math.inf
        stage.meanwhile(stage.flow(self.flow_line(entry), self.flow_speed, self.source_dist_interval))
        return entry

    def flow_line(self, entry: Waypoint) -> Line:
        return self.line_through(entry, self._bend, self._before_s * self.flow_speed, self._after_s * self.flow_speed)

    def play(self, stage: Stage) -> Iterator[None]:
        exit_room_m = self._after_s * self.flow_speed + 20
        clear_junction(stage.traffic, stops_entries=not self.sets_lights, exit_room_m=exit_room_m)
        entry = self.start_flow(stage)
        stage.traffic.closed_lanes.update(waypoint.lane for waypoint in entry.abreast())
        if self.sets_lights:
            stage.meanwhile(self.green_after_delay(stage, entry.lane))
        yield from self.until_left(stage, 10)


class NonSignalizedJunctionLeftTurn(_TurnThroughFlow):
    """The ego vehicle turns left through an endless flow of oncoming cars."""


class SignalizedJunctionLeftTurn(_TurnThroughFlow):
    """The ego vehicle turns left through an endless flow of oncoming cars, which have green too."""

    sets_lights = True

    needs_lights = True


class NonSignalizedJunctionLeftTurnEnterFlow(_TurnThroughFlow):
    """The ego vehicle turns left, into an endless flow of oncoming cars that turn right."""

    _bend = math.pi / 2


class SignalizedJunctionLeftTurnEnterFlow(NonSignalizedJunctionLeftTurnEnterFlow):
    """The ego vehicle turns left, into an endless flow of oncoming cars that have green too, and turn right."""

    sets_lights = True

    needs_lights = True


class NonSignalizedJunctionRightTurn(_TurnThroughFlow):
    """The ego vehicle turns right, into an endless flow of cars from the left."""

    _arm: Arm = "left"
    _before_s = 5.0
    _after_s = 3.0

    def start_flow(self, stage: Stage) -> Waypoint:
        entry = next((source for source in self.sources if not source.beside(RIGHT_SIDE)), self.sources[0])
        stage.meanwhile(stage.flow(self.flow_line(entry), self.flow_speed, self.source_dist_interval, is_full=True))
        return entry


class SignalizedJunctionRightTurn(NonSignalizedJunctionRightTurn):
    """The ego vehicle turns right, into an endless flow of cars from the left, which have green too."""

    sets_lights = True


class OppositeVehicleTakingPriority(AtJunction):
    """An emergency vehicle crosses from `direction` at 60 km/h. It starts 2.2 s before the ego vehicle arrives."""

    direction: Arm = "right"
    _SPEED_MPS = 60 / 3.6

    def place(self) -> None:
        super().place()
        entries = self.entries(self.direction)
        if not entries:
            raise LackingRoadError(f"its junction has no {self.direction} road")
        self.entry = entries[0]
        self.line = self.line_through(self.entry, 0.0, 30, 10)
        self.meeting = self._meeting_place()

    def _meeting_place(self) -> Pose:
        """Return where the two lanes would meet if they ran straight on, or else the junction's middle."""
        own = Waypoint.at_start_of(self.town, self.crossing.lane).pose
        sine = math.sin(self.entry.pose.yaw - own.yaw)
        if abs(sine) < 0.2:
            return Pose(*self.crossing.centre, own.yaw)
        return own.moved(self.entry.right_m(own) / sine)

    def play(self, stage: Stage) -> Iterator[None]:
        clear_junction(stage.traffic, stops_entries=not self.sets_lights)
        stage.traffic.closed_lanes.add(self.entry.lane)
        if self.sets_lights:
            stage.hold_lights(self.junction, [self.crossing.street])
        vehicle = stage.add("emergency", self.line.pose_at(0))
        stage.give_priority(self.line)
        yield from stage.until_near(self.meeting, metres=12, seconds=2.2)
        vehicle.follow(self.line, self._SPEED_MPS)
        yield from stage.wait(vehicle.pose.distance_m(self.line.pose_at(self.line.length_m)) / self._SPEED_MPS)
        vehicle.remove()
        yield from self.until_left(stage)


class OppositeVehicleRunningRedLight(OppositeVehicleTakingPriority):
    """The ego vehicle has green, and an emergency vehicle crosses from `direction` at 60 km/h."""

    sets_lights = True


class BlockedIntersection(AtJunction):
    """A car stands just behind the junction, until 10 s after the ego vehicle has come near."""

    time_limit_s = USUAL_TIME_LIMIT_S

    def play(self, stage: Stage) -> Iterator[None]:
        clear_junction(stage.traffic, stops_entries=True)
        place = Waypoint.at_end_of(self.town, self.crossing.lane).ahead(5, self.route_lanes).pose
        stage.add("car", place)
        yield from stage.until_near(place, metres=13)
        yield from stage.wait(10)


class PriorityAtJunction(AtJunction):
    """The ego vehicle's light turns green."""

    needs_lights = True

    def play(self, stage: Stage) -> Iterator[None]:
        stage.hold_lights(self.junction, [self.crossing.street])
        yield from self.until_left(stage)


class VanillaSignalizedTurnEncounterRedLight(AtJunction):
    """All lights are red for 5 s, and then the ego vehicle's is green."""

    needs_lights = True

    def play(self, stage: Stage) -> Iterator[None]:
        stage.meanwhile(self.green_after_delay(stage))
        yield from self.until_left(stage, 10)


class VanillaSignalizedTurnEncounterGreenLight(AtJunction):
    """The ego vehicle's light is green for 5 s, and then at once red for 5 s."""

    needs_lights = True

    def play(self, stage: Stage) -> Iterator[None]:
        for green_lanes in ([self.crossing.street], []):
            stage.hold_lights(self.junction, green_lanes)
            yield from stage.wait(_GREEN_DELAY_S)


class VanillaNonSignalizedTurn(AtJunction):
    """The route turns at a junction without lights. Nothing is added to the traffic."""

    def play(self, stage: Stage) -> Iterator[None]:
        yield from self.until_left(stage, 10)


class VanillaNonSignalizedTurnEncounterStopsign(VanillaNonSignalizedTurn):
    """The route turns at a stop sign. Nothing is added to the traffic."""


class T_Junction(Scenario):  # It is the official name.
    """The route turns at a junction of three roads. Nothing is added to the traffic."""

    time_limit_s = USUAL_TIME_LIMIT_S

    def play(self, stage: Stage) -> Iterator[None]:
        yield from stage.until_past(self.trigger_m + 200)


class SignalJunctionCrossingRoute(AtJunction):
    """Leaderboard 1.0's scenarios 7 to 9. The light turns red late, and then green for another road too."""

    needs_lights = True
    #: The other road that gets green, as its scenario 8 says. By default it follows from the route's turn.
    direction: Literal["opposite", "any"] = "any"
    _ARMS_BY_TURN: ClassVar[dict[int, tuple[Arm, ...]]] = {
        LEFT: ("left", "opposite", "right"),
        RIGHT: ("left", "opposite"),
    }

    def place(self) -> None:
        super().place()
        arms = self._ARMS_BY_TURN.get(self.crossing.turn, ("right", "left", "opposite"))
        if self.direction == "opposite":
            arms = ("opposite",)
        self.others = next(filter(None, map(self.entries, arms)), [])
        if not self.others:
            raise LackingRoadError("its junction has no road that could get green too")

    def play(self, stage: Stage) -> Iterator[None]:
        own = self.crossing.street
        others = [entry.lane for entry in self.others]
        line = Waypoint.at_end_of(self.town, own).pose
        stage.hold_lights(self.junction, [own])
        yield from stage.until_past(self.crossing.enter_m - 10)
        stage.hold_lights(self.junction, [own], YELLOW)
        yield from stage.wait(2)
        stage.hold_lights(self.junction, others)
        yield from stage.wait(1.5 + 0.04 * line.distance_m(self.others[0].pose))
        stage.hold_lights(self.junction, [own, *others])
        yield from self.until_left(stage)
