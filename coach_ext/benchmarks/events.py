"""What can happen in an episode. Criteria emit events, and every count, score, mark and clip is made from them."""

from dataclasses import dataclass, field
from typing import Literal

from coach_ext.core.annotations import Count, NonNegative
from coach_ext.driving.world import Coordinate


@dataclass(frozen=True)
class EventKind:
    """A criterion may define kinds of its own. They are stored with its events, so a reader needs no list of them."""

    #: Its key in results. Two kinds of one name are the same.
    name: str
    #: What tables, maps and videos call it.
    words: str = field(compare=False)
    #: An infraction is counted against the driver, a failure says why an episode ended, and a note does neither.
    role: Literal["infraction", "failure", "note"] = field(default="infraction", compare=False)


VEHICLE_COLLISION = EventKind("collision_vehicles", "collision: car")
PEDESTRIAN_COLLISION = EventKind("collision_pedestrians", "collision: pedestrian")
OBJECT_COLLISION = EventKind("collision_other", "collision: scenery")
#: By the kind of the other actor.
COLLISIONS = (VEHICLE_COLLISION, PEDESTRIAN_COLLISION, OBJECT_COLLISION)
RED_LIGHT = EventKind("red_light", "red light")
GREEN_LIGHT = EventKind("green_light", "light passed in time", "note")
DEVIATION = EventKind("deviated", "deviated", "failure")
STALL = EventKind("stalled", "stalled", "failure")
TIME_OUT = EventKind("timed_out", "timed out", "failure")
AGENT_CRASH = EventKind("agent_crashed", "agent crashed", "failure")
AGENT_SETUP_FAILURE = EventKind("agent_not_set_up", "agent not set up", "failure")


@dataclass(frozen=True)
class Event:
    """One thing that happened. What another runner's file does not say of it is None."""

    kind: EventKind
    #: Its row of the trace.
    step: Count | None = None
    #: The x and y of the ego vehicle.
    place: tuple[Coordinate, Coordinate] | None = None
    #: The id of the other actor in a collision, or the number of a light or a sign.
    other: int | None = None
    #: For what has an extent, its length along the route.
    metres: NonNegative | None = None
    #: For what has a degree, a share whose meaning its kind gives.
    share: NonNegative | None = None
    #: The type of the scenario during which it happened. Of several, it is the one that began last.
    scenario: str | None = None
