"""What a scenario asks of the background traffic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from coach_ext.driving.world import Pose


@dataclass(slots=True)
class TrafficOrders:
    """A scenario sets these fields, and they hold until it ends. The defaults are the traffic of Leaderboard 2.x."""

    #: The cars ahead in the ego vehicle's lane are moved beyond this distance along the route.
    clear_until_m: float = -math.inf
    #: These lanes have no traffic.
    closed_lanes: set[int] = field(default_factory=set)
    #: The oncoming cars near this place are taken away, once.
    crossing_place: Pose | None = None
    #: How much farther than usual the cars ahead go before they wait for the ego vehicle.
    extra_room_m: float = 0.0
    top_speed_mps: float = 25.0
    #: The distances at which new cars follow each other, from behind and from ahead. An infinite one lets none come.
    road_gap_m: float = 15.0
    oncoming_gap_m: float = 40.0
    #: Whether the cars on the ego vehicle's road stand that are ahead of it, and those that are behind.
    stops_ahead: bool = False
    stops_behind: bool = False
    #: At the next junction: whether cars vanish as they enter it, whether those on their way to it ahead of the ego
    #: vehicle are taken away and those behind keep back, and whether the cars on its other roads stand.
    empties_junction: bool = False
    clears_entry: bool = False
    stops_entries: bool = False
    #: How much farther than usual the cars beyond that junction wait.
    exit_room_m: float = 0.0


def combined(orders: Sequence[TrafficOrders]) -> TrafficOrders:
    """Return the orders of several scenarios as one. Where they differ from the defaults, the last prevails."""
    if len(orders) == 1:
        return orders[0]
    usual = TrafficOrders()
    result = TrafficOrders()
    for own in orders:
        for name in TrafficOrders.__slots__:
            if getattr(own, name) != getattr(usual, name):
                setattr(result, name, getattr(own, name))
    result.closed_lanes = set().union(*(own.closed_lanes for own in orders))
    return result
