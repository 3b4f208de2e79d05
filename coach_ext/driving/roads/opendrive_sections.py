"""Finds the lane sections of an OpenDRIVE map, and joins them into lanes.

OpenDRIVE cuts a lane wherever its road changes. We call each piece a section, and a run of them that traffic can
neither leave nor join midway a chain. Each chain becomes one of our lanes.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import carla

#: CARLA's route planner takes steps of this length.
PLAN_STEP_M = 1.0
#: A lane that is linked to nothing is found if it has this many of the spacings of waypoints.
_SEARCH_SPACINGS = 8
#: A section is a ring if it has more waypoints than this, and its two ends are nearer than this.
_RING_WAYPOINTS = 20
_RING_GAP_M = 1.5


class SectionId(NamedTuple):
    """The ids by which OpenDRIVE names a section."""

    road: int
    section: int
    lane: int


@dataclass
class Section:
    """One lane, on one piece of a road."""

    start: "carla.Waypoint"
    #: The sections that it leads to.
    successors: set[SectionId] = field(default_factory=set)


def position_of(item: "carla.Waypoint | carla.Landmark") -> tuple[float, float, float]:
    """Return the x, the y and the height of a waypoint or a signal."""
    location = item.transform.location
    return location.x, location.y, location.z


def find_sections(road_map: "carla.Map", spacing_m: float) -> dict[SectionId, Section]:
    """Return the sections of all driving lanes."""
    sections = _linked_sections(road_map)
    # The topology can leave out a lane that is linked to nothing.
    unlinked = [
        waypoint
        for waypoint in road_map.generate_waypoints(_SEARCH_SPACINGS * spacing_m)
        if id_of(waypoint) not in sections
    ]
    for waypoint in sorted(unlinked, key=_order_of_travel):
        if id_of(waypoint) not in sections:
            sections[id_of(waypoint)] = Section(_start_before(waypoint, spacing_m))
    for section_id, section in sections.items():
        # The topology gives a section that leads into itself just as it gives a dead end.
        if not section.successors and _is_ring(walk(section.start, spacing_m)):
            section.successors.add(section_id)
    return sections


def find_chains(sections: dict[SectionId, Section]) -> list[list[SectionId]]:
    """Return the chains, each in the order of travel. Every section is in exactly one."""
    continuations = _continuations(sections)
    inner = set(continuations.values())
    # Inner sections come last: one that is still free by then lies on a closed ring.
    possible_firsts = sorted(sections.keys() - inner) + sorted(inner)
    chains = []
    taken = set()
    for first in possible_firsts:
        chain = []
        section_id: SectionId | None = first
        while section_id is not None and section_id not in taken:
            taken.add(section_id)
            chain.append(section_id)
            section_id = continuations.get(section_id)
        if chain:
            chains.append(chain)
    return chains


def id_of(waypoint: "carla.Waypoint") -> SectionId:
    return SectionId(waypoint.road_id, waypoint.section_id, waypoint.lane_id)


def _order_of_travel(waypoint: "carla.Waypoint") -> float:
    """Return a number that rises as a car drives along a section. Lanes with negative ids run the way that s rises."""
    return float(-waypoint.s * waypoint.lane_id)


def _linked_sections(road_map: "carla.Map") -> dict[SectionId, Section]:
    """Return the sections that the map's topology lists, with their successors."""
    sections: dict[SectionId, Section] = {}
    for start, following in road_map.get_topology():
        section_id = id_of(start)
        following_id = id_of(following)
        section = sections.setdefault(section_id, Section(start))
        section.start = start  # It is surer than the waypoint by which another section may have led here.
        if following_id != section_id:
            sections.setdefault(following_id, Section(following))
            section.successors.add(following_id)
    return sections


def _start_before(waypoint: "carla.Waypoint", spacing_m: float) -> "carla.Waypoint":
    """Return the earliest waypoint of a section, given one that is at most _SEARCH_SPACINGS from its start."""
    for _ in range(_SEARCH_SPACINGS):
        earlier = [behind for behind in waypoint.previous(spacing_m) if id_of(behind) == id_of(waypoint)]
        waypoint = earlier[0] if earlier else waypoint
    return waypoint


def walk(start: "carla.Waypoint", spacing_m: float) -> list["carla.Waypoint"]:
    """Return waypoints from the start of a section to near its end."""
    road, section, lane = id_of(start)
    waypoints = [start]
    last_s = start.s
    while True:
        ahead = waypoints[-1].next(spacing_m)
        if len(ahead) != 1 or (ahead[0].road_id, ahead[0].section_id, ahead[0].lane_id) != (road, section, lane):
            return waypoints
        has_come_round = abs(ahead[0].s - last_s) > 2 * spacing_m  # On a ring road, s jumps back.
        if has_come_round:
            return waypoints
        waypoints.append(ahead[0])
        last_s = ahead[0].s


def _is_ring(waypoints: list["carla.Waypoint"]) -> bool:
    gap_m = math.dist(position_of(waypoints[0]), position_of(waypoints[-1]))
    return len(waypoints) > _RING_WAYPOINTS and gap_m < _RING_GAP_M


def _continuations(sections: dict[SectionId, Section]) -> dict[SectionId, SectionId]:
    """Return, for each section that does not end its chain, the one that follows it."""
    predecessor_counts = Counter(successor for section in sections.values() for successor in section.successors)
    continuations = {}
    for section_id, section in sections.items():
        if len(section.successors) != 1:
            continue
        (successor,) = section.successors
        crosses_junction_border = section.start.junction_id != sections[successor].start.junction_id
        if predecessor_counts[successor] == 1 and not crosses_junction_border:
            continuations[section_id] = successor
    return continuations
