"""What a scenario can do, and the behaviours that scenarios share. A behaviour yields once for each step."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np

from coach_ext.core.internal import internal
from coach_ext.driving.bodies import Body, draw_body
from coach_ext.driving.line import Line
from coach_ext.driving.roads.lanes import USUAL_SPEED_LIMIT_MPS
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.actor import Actor, Cast, Motion
from coach_ext.driving.scenarios.traffic_orders import TrafficOrders
from coach_ext.driving.world import GREEN, RED, VEHICLE, Detour, Pose

#: How the cars of a blind flow go on after one of them has crashed, as CARLA's traffic manager then drives them.
_CAREFUL_ACCELERATION = 4.0
_CAREFUL_GAP_M = 2.5


@dataclass
class Ego:
    """The vehicle that is driven and judged."""

    pose: Pose
    speed_mps: float = 0.0
    #: How far along its route it is.
    along_m: float = 0.0
    #: That of the last sign that it has passed.
    speed_limit_mps: float = USUAL_SPEED_LIMIT_MPS


class Stage:
    """What a scenario's `prepare` and `play` are given. Use its behaviours as `yield from stage.wait(5)`.

    It has the `ego` vehicle's `pose`, `speed_mps`, `along_m` and `speed_limit_mps`, a `random` generator that follows
    from the episode's seed, the length of a step as `step_s`, and the orders for the background `traffic`.
    """

    def __init__(self, town: Town, cast: Cast, ego: Ego, step_s: float, random: np.random.Generator) -> None:
        self._town = town
        self._cast = cast
        self.ego = ego
        self.step_s = step_s
        self.random = random
        self.traffic = TrafficOrders()
        self.actors: list[Actor] = []
        #: The behaviours that run beside the scenario's own.
        self.behaviours: list[Iterator[None]] = []
        #: The state in which it holds each light.
        self.lights: dict[int, int] = {}
        #: What is added to the ego vehicle's steering and throttle in the next step.
        self.noise = (0.0, 0.0)
        #: The rest are what `ScenarioState` tells the criteria and the experts.
        self.frees_oncoming_lane = False
        self.hinders_emergency: bool | None = None
        self.detour: Detour | None = None
        self.streams: list[Line] = []

    def add(self, body: str | Body, pose: Pose, *, is_loose: bool | None = None) -> Actor:
        """Put a standing actor into the world.

        Args:
            body: "car", "emergency", "bicycle" or "walker", which draw one of their kind, or the id of one of CARLA's
                blueprints, such as "static.prop.constructioncone".
            pose: Where its centre is.
            is_loose: Whether a car can push it aside. By default only vehicles are.
        """
        build = draw_body(body, self.random) if isinstance(body, str) else body
        actor = Actor(self._cast, build, pose, build.kind == VEHICLE if is_loose is None else is_loose)
        self.actors = [*(other for other in self.actors if other.exists), actor]
        return actor

    @internal
    def hold_lights(self, junction: int, green_lanes: Collection[int] = (), state: int = GREEN) -> None:
        """Give these lanes green, or another `state`, and make the junction's other lights red."""
        lights = np.flatnonzero(self._town.lights["junction"] == junction).tolist()
        green = self._town.lanes["light"][list(green_lanes)].tolist()
        self.lights = {light: state if light in green else RED for light in lights}

    def pass_beside(self, cause: Actor, from_m: float, to_m: float, right_m: float) -> None:
        """Tell the experts to keep `right_m` aside of the route between two distances, because of an actor."""
        swerve_m = Detour.swerve_m(right_m)
        self.detour = Detour(from_m - swerve_m, to_m + swerve_m, right_m, cause.id)

    def give_priority(self, line: Line) -> None:
        """Tell the experts to cross or join a line only in a gap between the vehicles on it."""
        if line not in self.streams:
            self.streams.append(line)

    def meanwhile(self, behaviour: Iterator[None]) -> None:
        """Run a behaviour beside the scenario's own. It ends with the scenario at the latest."""
        self.behaviours.append(behaviour)

    def wait(self, seconds: float) -> Iterator[None]:
        return itertools.repeat(None, round(seconds / self.step_s))

    def until(self, condition: Callable[[], bool]) -> Iterator[None]:
        while not condition():
            yield

    def until_past(self, along_m: float) -> Iterator[None]:
        """Wait until the ego vehicle is so far along its route."""
        while self.ego.along_m < along_m:
            yield

    def until_near(self, place: Pose, *, metres: float = 0.0, seconds: float = 0.0) -> Iterator[None]:
        """Wait until the ego vehicle is within so many metres of a place, or so many seconds at its present speed."""
        while self.ego.pose.distance_m(place) >= max(metres, seconds * abs(self.ego.speed_mps)):
            yield

    def cross(self, actor: Actor, length_m: float, speed_mps: float) -> Iterator[None]:
        """Send an actor straight on, whatever is in its way, and remove it when it should have come so far."""
        actor.follow(Line.straight(actor.pose, length_m), speed_mps)
        yield from self.wait(length_m / speed_mps)
        actor.remove()

    def flow(
        self,
        line: Line,
        speed_mps: float,
        gaps_m: tuple[float, float],
        *,
        body: str = "car",
        is_full: bool = False,
        acceleration_mps2: float = np.inf,
        gap_m: float | None = None,
    ) -> Iterator[None]:
        """Send vehicles along a line without end. Give it to `meanwhile`. After a crash they all brake for obstacles.

        Args:
            line: They appear at its start, and vanish at its end.
            speed_mps: Their speed.
            gaps_m: The least and the most distance between the centres of two.
            body: As `add` takes it.
            is_full: Whether the line has vehicles on it from the beginning.
            acceleration_mps2: As `Actor.follow` takes it.
            gap_m: As `Actor.follow` takes it.
        """
        self.give_priority(line)
        motion = Motion(speed_mps, acceleration_mps2, gap_m)
        vehicles: list[Actor] = []

        def send(along_m: float) -> None:
            pose = line.pose_at(along_m)
            if pose.distance_m(self.ego.pose) > 6:  # CARLA makes no actor where another is.
                vehicles.append(self.add(body, pose))
                vehicles[-1].follow(line, speed_mps, acceleration_mps2=motion.acceleration_mps2, gap_m=motion.gap_m)

        if is_full:
            places_m = np.cumsum(self.random.uniform(*gaps_m, int(line.length_m / gaps_m[0]) + 1))
            for along_m in places_m[places_m < line.length_m][::-1].tolist():
                send(along_m)
        next_gap_m = self.random.uniform(*gaps_m)
        while True:
            if vehicles and vehicles[0].has_arrived:
                vehicles.pop(0).remove()
            if not vehicles or vehicles[-1].along_m > next_gap_m:
                send(0.0)
                next_gap_m = self.random.uniform(*gaps_m)
            if motion.gap_m is None and any(vehicle.has_crashed for vehicle in vehicles):
                motion = Motion(speed_mps, _CAREFUL_ACCELERATION, _CAREFUL_GAP_M)
                for vehicle in vehicles:
                    vehicle.set_motion(motion)
            yield
