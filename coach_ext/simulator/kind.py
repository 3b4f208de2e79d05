"""The built-in simulator's entry in the registry of backends."""

from coach_ext.core.machine import core_count
from coach_ext.driving.backend import Backend, BackendKind, BackendRequest
from coach_ext.driving.roads.large_maps import District
from coach_ext.simulator.facts import CAPABILITIES, IDENTITY

#: This many cars at once keep the cores busy and a network's batches efficient.
_MOST_SLOTS = 64
#: There each car has a ground and a scenery of its own, of about 70 MB.
_MOST_SLOTS_IN_LARGE_MAP = 12
_BATCH_BYTES = 32 * 2**20


def _open(request: BackendRequest) -> Backend:
    from coach_ext.simulator.backend import Simulator

    frame_bytes = sum(pipeline.stored.size_bytes for pipeline in request.sensors.values())
    fitting_slots = max(_BATCH_BYTES // max(frame_bytes, 1), core_count())
    most_slots = _MOST_SLOTS_IN_LARGE_MAP if isinstance(request.town, District) else _MOST_SLOTS
    return Simulator(request.town, request.sensors, min(request.wanted_slots, most_slots, fitting_slots))


BUILTIN = BackendKind("builtin", "the built-in simulator", CAPABILITIES, _open, IDENTITY)
