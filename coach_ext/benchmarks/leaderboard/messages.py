"""Events as the sentences of the Leaderboard's results file, and back. No score is computed from a sentence."""

import re
from typing import NamedTuple

from coach_ext.benchmarks import events
from coach_ext.benchmarks.events import Event, EventKind
from coach_ext.benchmarks.leaderboard import criteria


class OfficialKind(NamedTuple):
    """How the results file lists one kind of event."""

    kind: EventKind
    key: str
    label: str
    #: Its sentence, with the event's `other`, `place`, `metres` and `percent` in braces.
    sentence: str


_COLLIDED = "Agent collided against object with type=%s and id={other} at {place}"
#: In the order of the official table. Version 1.0 has the first nine.
OFFICIAL_KINDS = (
    OfficialKind(
        events.PEDESTRIAN_COLLISION, "collisions_pedestrian", "Collisions with pedestrians", _COLLIDED % "walker"
    ),
    OfficialKind(events.VEHICLE_COLLISION, "collisions_vehicle", "Collisions with vehicles", _COLLIDED % "vehicle"),
    OfficialKind(events.OBJECT_COLLISION, "collisions_layout", "Collisions with layout", _COLLIDED % "static"),
    OfficialKind(events.RED_LIGHT, "red_light", "Red lights infractions", "Agent ran a red light {other} at {place}"),
    OfficialKind(
        criteria.STOP_SIGN_RUN,
        "stop_infraction",
        "Stop sign infractions",
        "Agent ran a stop with id={other} at {place}",
    ),
    OfficialKind(
        criteria.OUTSIDE_LANES,
        "outside_route_lanes",
        "Off-road infractions",
        "Agent went outside its route lanes for about {metres:.3f} meters ({percent:.2f}% of the completed route)",
    ),
    OfficialKind(events.DEVIATION, "route_dev", "Route deviations", "Agent deviated from the route at {place}"),
    OfficialKind(events.TIME_OUT, "route_timeout", "Route timeouts", "Route timeout."),
    OfficialKind(events.STALL, "vehicle_blocked", "Agent blocked", "Agent got blocked at {place}"),
    OfficialKind(
        criteria.NOT_YIELDING,
        "yield_emergency_vehicle_infractions",
        "Yield emergency vehicles infractions",
        "Agent failed to yield to an emergency vehicle",
    ),
    OfficialKind(criteria.SCENARIO_TIME_OUT, "scenario_timeouts", "Scenario timeouts", "Agent timed out a scenario"),
    OfficialKind(
        criteria.TOO_SLOW,
        "min_speed_infractions",
        "Min speed infractions",
        "Average speed is {percent:.2f}% of the surrounding traffic's one",
    ),
)
FIRST_VERSIONS_KINDS = OFFICIAL_KINDS[:9]
_NUMBER = r"(-?\d{1,7}(?:\.\d+)?(?:e-\d+)?)"


def sentence_of(official: OfficialKind, event: Event) -> str:
    x, y = event.place or (0.0, 0.0)
    return official.sentence.format(
        other=max(event.other or 0, 0),  # CARLA gives all scenery the id 0.
        place=f"(x={x:.3f}, y={y:.3f}, z=0.0)",
        metres=event.metres or 0.0,
        percent=100 * (event.share or 0.0),
    )


def event_of(kind: EventKind, sentence: str) -> Event:
    """Return the event that a sentence tells of, with its place, length and share if it gives them."""
    place = re.search(rf"x={_NUMBER}, y={_NUMBER}", sentence)
    metres = re.search(rf"{_NUMBER} meters", sentence)
    percent = re.search(rf"{_NUMBER}%", sentence)
    return Event(
        kind,
        place=(float(place[1]), float(place[2])) if place else None,
        metres=float(metres[1]) if metres else None,
        share=float(percent[1]) / 100 if percent else None,
    )
