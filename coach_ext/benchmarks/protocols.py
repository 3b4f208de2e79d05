"""The protocols that we have, by name."""

from dataclasses import replace

from coach_ext.benchmarks.corl2017.protocols import CORL2017, NOCRASH
from coach_ext.benchmarks.leaderboard.protocols import LEADERBOARD
from coach_ext.benchmarks.leaderboard.results_file import UNKNOWN_SECOND_VERSION
from coach_ext.benchmarks.protocol import Protocol

PROTOCOLS = {protocol.name: protocol for protocol in (CORL2017, NOCRASH, *LEADERBOARD.values())}
#: What `RecordingParameters.protocol` can name. The protocols of one family differ only in how they judge.
FAMILIES = {"CoRL2017": CORL2017, "Leaderboard": LEADERBOARD["2.1"]}


def protocol_of(name: str) -> Protocol:
    """Return the protocol that a record names. One that we do not have is shown as its nearest relative is."""
    if name == UNKNOWN_SECOND_VERSION:
        return LEADERBOARD["2.1"]
    return PROTOCOLS.get(name, CORL2017)


def for_practice(protocol: Protocol, *, collision_ends: bool) -> Protocol:
    """Return the protocol of episodes that belong to no suite: this one's world and routes, with simple criteria.

    The Leaderboard's own would wait for minutes on a car that stands, and give no reward for a part of a route.
    """
    return replace(
        NOCRASH if collision_ends else CORL2017,
        world_rules=protocol.world_rules,
        command_timing=protocol.command_timing,
        keeps_route=protocol.keeps_route,
        usual_camera=protocol.usual_camera,
    )
