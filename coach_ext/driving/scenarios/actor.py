"""The actors of scenarios, and what a simulator must offer to move them."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from coach_ext.driving.bodies import Body
from coach_ext.driving.line import Line
from coach_ext.driving.world import Pose


class Motion(NamedTuple):
    """How an actor follows its line."""

    speed_mps: float = 0.0
    #: If this is infinite, it has any speed at once.
    acceleration_mps2: float = math.inf
    #: The room that it leaves to whatever is in its way. None brakes for nothing.
    gap_m: float | None = None


class ActorState(NamedTuple):
    pose: Pose
    speed_mps: float
    #: How far along its line it is.
    along_m: float
    #: Whether it has ever touched the ego vehicle.
    has_crashed: bool


class Cast(Protocol):
    """The scripted actors and the lights of one world. Actors are named by their ids."""

    def add(self, body: Body, pose: Pose, is_loose: bool) -> int:
        """Put a standing actor into the world. A car can push it aside if it is loose."""

    def remove(self, actor: int) -> None: ...

    def state_of(self, actor: int) -> ActorState: ...

    def put(self, actor: int, pose: Pose, speed_mps: float) -> None:
        """Give an actor a pose and a speed, and take it off its line."""

    def put_on(self, actor: int, line: Line, along_m: float, speed_mps: float) -> None:
        """Let an actor follow a line from a distance along it, at which it has this speed."""

    def set_motion(self, actor: int, motion: Motion) -> None: ...

    def hold_lights(self, states: Mapping[int, int]) -> None:
        """Hold these lights in these states, and let all others go on with their cycles."""


class Actor:
    """A vehicle, a walker or a prop that a scenario has added. It exists until it is removed, or the scenario ends."""

    def __init__(self, cast: Cast, body: Body, pose: Pose, is_loose: bool) -> None:
        self._cast = cast
        self._motion = Motion()
        self._line_m = 0.0
        self.id = cast.add(body, pose, is_loose)
        #: It has `half_length_m` and `half_width_m`.
        self.body = body
        self.exists = True

    @property
    def pose(self) -> Pose:
        return self._cast.state_of(self.id).pose

    @property
    def speed_mps(self) -> float:
        return self._cast.state_of(self.id).speed_mps

    @property
    def along_m(self) -> float:
        """How far along its line it is."""
        return self._cast.state_of(self.id).along_m

    @property
    def has_arrived(self) -> bool:
        """Whether it has reached the end of its line, where it then stands."""
        return self.along_m >= self._line_m

    @property
    def has_crashed(self) -> bool:
        """Whether it has ever touched the ego vehicle."""
        return self._cast.state_of(self.id).has_crashed

    def follow(
        self, line: Line, speed_mps: float, *, acceleration_mps2: float = math.inf, gap_m: float | None = None
    ) -> None:
        """Send it along a line, from the point of that which is nearest to it. It then moves by itself.

        Args:
            line: Where its centre goes.
            speed_mps: The speed that it wants.
            acceleration_mps2: How quickly it gains speed. By default it has any speed at once.
            gap_m: The room that it leaves to whatever is in its way. None brakes for nothing.
        """
        state = self._cast.state_of(self.id)
        first_speed_mps = speed_mps if math.isinf(acceleration_mps2) else state.speed_mps
        self._line_m = line.length_m
        self._cast.put_on(self.id, line, line.along_m(state.pose), first_speed_mps)
        self.set_motion(Motion(speed_mps, acceleration_mps2, gap_m))

    def set_speed(self, speed_mps: float) -> None:
        """Change the speed that it wants on its line."""
        self.set_motion(self._motion._replace(speed_mps=speed_mps))

    def set_motion(self, motion: Motion) -> None:
        self._motion = motion
        self._cast.set_motion(self.id, motion)

    def put(self, pose: Pose, speed_mps: float = 0.0) -> None:
        """Put it at a pose, for a script that moves it step by step. Others take it to have this speed."""
        self._cast.put(self.id, pose, speed_mps)

    def remove(self) -> None:
        if self.exists:
            self._cast.remove(self.id)
        self.exists = False
