"""The criteria that only CoRL2017 and NoCrash have."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from coach_ext.benchmarks.corl2017.infractions import LANE_GROUP, RISES, Rise, SharedPause
from coach_ext.benchmarks.criterion import Criterion, Drive
from coach_ext.benchmarks.events import (
    COLLISIONS,
    OBJECT_COLLISION,
    PEDESTRIAN_COLLISION,
    STALL,
    TIME_OUT,
    VEHICLE_COLLISION,
    EventKind,
)
from coach_ext.benchmarks.record import COLLISION_OUTCOMES
from coach_ext.driving.world import EGO_ID, GREEN, World

#: A car that has stood this long when time runs out has stalled. Waiting for a light to turn green does not count.
STALL_S = 25.0
_STANDING_MPS = 0.2
#: A car that stands this near a light's stop line may be waiting in its queue.
_QUEUE_M = 40.0
#: A car that has never got this far from its last collision is stuck on what it hit.
_STUCK_M = 5.0
#: All parts of the scenery count as one actor, so that scraping along a fence is one collision.
_SCENERY_ID = EGO_ID - 1


@dataclass
class LaneInvasions(Criterion):
    """It reports each time that a good part of the car leaves the road, or gets onto the other lane."""

    kinds = LANE_GROUP

    def begin(self, drive: Drive) -> None:
        self._pause = SharedPause(LANE_GROUP)
        #: The car's footprint in the last steps. Both signals look back equally far.
        self._recent: deque[tuple[float, ...]] = deque(maxlen=RISES[LANE_GROUP[0]].look_back + 1)

    def watch(self, drive: Drive, world: World) -> None:
        shares = tuple(world.footprint.item())
        self._recent.append(shares)
        if not any(shares):
            return
        changes = zip(LANE_GROUP, shares, self._recent[0], strict=True)
        rising = [kind for kind, share, earlier in changes if share - earlier > RISES[kind].threshold]
        kind = self._pause.counted(drive.steps - 1, rising)
        if kind:
            drive.report(kind)


@dataclass
class Collisions(Criterion):
    """It reports a collision when the impulse from one actor rises above a threshold. Each actor has its own pause."""

    kinds = (OBJECT_COLLISION, VEHICLE_COLLISION, PEDESTRIAN_COLLISION)
    rises: Mapping[EventKind, Rise]
    ends_episode: bool

    def begin(self, drive: Drive) -> None:
        #: By actor, the step and the impulse of each recent contact.
        self._impulses: dict[int, list[tuple[int, float]]] = {}
        #: By actor, the last step of the pause after its collision.
        self._paused_until: dict[int, int] = {}

    def watch(self, drive: Drive, world: World) -> None:
        for contact in world.contacts:
            kind = COLLISIONS[contact.kind]
            rise = self.rises[kind]
            actor = max(contact.actor, _SCENERY_ID)
            recent = [item for item in self._impulses.get(actor, []) if item[0] > drive.steps - rise.look_back]
            self._impulses[actor] = [*recent, (drive.steps, contact.impulse)]
            total = sum(impulse for _, impulse in self._impulses[actor])
            if total > rise.threshold and drive.steps > self._paused_until.get(actor, 0):
                self._paused_until[actor] = drive.steps + rise.pause
                drive.report(kind, contact.actor)
                if self.ends_episode:
                    drive.end(COLLISION_OUTCOMES[contact.kind])


@dataclass
class TimeLimit(Criterion):
    """It ends the episode when its time or its patience has run out, and says what kept the car. List it last."""

    kinds = (STALL, TIME_OUT)

    def begin(self, drive: Drive) -> None:
        self._standing_s = 0.0
        self._seen_events = 0
        #: The outcome of the collision that the car has not got away from, and its place.
        self._stuck_on: tuple[str, tuple[float, float]] | None = None

    def watch(self, drive: Drive, world: World) -> None:
        if abs(drive.speed) >= _STANDING_MPS:
            self._standing_s = 0.0
        elif not _waits_for_green(drive, world):
            self._standing_s += drive.step_s
        self._follow_collisions(drive)
        if drive.seconds <= drive.time_limit_s and self._standing_s <= drive.patience_s:
            return
        if self._stuck_on:
            drive.end(self._stuck_on[0])
        elif self._standing_s >= STALL_S:
            drive.end("stalled", STALL)
        else:
            drive.end("timed_out", TIME_OUT)

    def _follow_collisions(self, drive: Drive) -> None:
        for event in drive.events[self._seen_events :]:
            if event.kind in COLLISIONS:
                self._stuck_on = (COLLISION_OUTCOMES[COLLISIONS.index(event.kind)], drive.place)
        self._seen_events = len(drive.events)
        if self._stuck_on and math.dist(drive.place, self._stuck_on[1]) > _STUCK_M:
            self._stuck_on = None


def _waits_for_green(drive: Drive, world: World) -> bool:
    """Say whether the route's next stop line with a light is near, and that light is not green."""
    navigator = drive.navigator
    along_m = navigator.along_m
    for crossing in navigator.route.crossings:
        if crossing.enter_m - along_m > _QUEUE_M:
            break
        light = navigator.town.lanes["light"][crossing.street]
        if crossing.enter_m > along_m and light >= 0:
            return bool(world.lights[light] != GREEN)
    return False
