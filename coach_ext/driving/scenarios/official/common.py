"""What several of the official types have in common."""

from coach_ext.driving.scenarios.traffic_orders import TrafficOrders
from coach_ext.driving.waypoint import LEFT_SIDE, RIGHT_SIDE

#: In m/s²: how CARLA's basic agent, which drives most of the scenarios' vehicles, gains speed.
AGENT_ACCELERATION = 3.0


def side_of(direction: str) -> int:
    return LEFT_SIDE if direction == "left" else RIGHT_SIDE


def heeding_gap_m(speed_mps: float) -> float:
    """Return the room that the cars of an oncoming flow leave to the ego vehicle. They brake early, but softly."""
    return 5.0 + 0.3 * speed_mps


def clear_junction(traffic: TrafficOrders, *, stops_entries: bool = False, exit_room_m: float = 0.0) -> None:
    """Keep the background traffic out of the next junction, and out of the ego vehicle's way to it."""
    traffic.empties_junction = True
    traffic.clears_entry = True
    traffic.stops_entries = stops_entries
    traffic.exit_room_m = exit_room_m
