"""What a world offers to the scenarios of its route: actors, its lights, and a hand on the wheel."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from coach_ext.driving.compiled import kernel
from coach_ext.driving.navigator import follow
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.ground import Ground, edge_distance_at
from coach_ext.driving.roads.town import Roads, Town
from coach_ext.driving.scenarios.staging import ActorKind, StagedRoute
from coach_ext.driving.world import GREEN, RED, Pose
from coach_ext.simulator import traffic
from coach_ext.simulator.player import move_unless_hit
from coach_ext.simulator.state import AWAY_M, KIOSK, TWO_WHEELER, USUAL, VARIED, Worlds

#: The rows that are kept for them. More are never in use unless many scenarios overlap, and those are left out.
MOST_ACTORS = 24
#: The model, half the length and half the width of each.
_BODIES = {
    "car": (USUAL, 2.25, 0.95),
    "walker": (VARIED, 0.25, 0.25),
    "cyclist": (TWO_WHEELER, 0.9, 0.35),
    "kiosk": (KIOSK, 0.45, 0.45),
}
_BICYCLE_LOOK = 3
_CLEAR_M, _FARTHEST_KERB_M = 2.5, 16.0
#: Most places that a car could go to are inside junctions, or taken.
_CLEARING_TRIES = 30


@kernel
def _move(actor: np.void, x: float, y: float, yaw: float, speed: float, player: np.void, status: np.void) -> bool:
    actor["speed"] = speed
    return move_unless_hit(actor, (x, y, yaw), player, status)


@kernel
def _clear(
    roads: Roads, points: np.ndarray, cars: np.ndarray, agents: np.ndarray, player: np.void, status: np.void
) -> None:
    for index in range(len(cars)):
        for row in range(0, len(points), 3):
            for _ in range(_CLEARING_TRIES):
                if (cars[index]["x"] - points[row, 0]) ** 2 + (cars[index]["y"] - points[row, 1]) ** 2 >= _CLEAR_M**2:
                    break
                traffic.start_elsewhere(roads, index, cars, agents, player, status)


class WorldStage:
    """Implements `Stage` for one slot."""

    def __init__(self, town: Town, ground: Ground, worlds: Worlds, slot: int, staged: StagedRoute, seed: int) -> None:
        self._town, self._ground, self._route = town, ground, staged.route
        self.player, self._status, self._held = worlds.players[slot], worlds.statuses[slot], worlds.held_lights[slot]
        self._others, self._agents = worlds.others[slot], worlds.agents[slot]
        self._free = list(range(self._status["actors"], worlds.counts[slot]))
        self._others["x"][self._free], self._agents["origin"][self._free] = AWAY_M, -1
        self.step_s, self.random, self.along_m = float(self._status["step_s"]), np.random.default_rng([seed, 5]), 0.0
        self._index, self.noise = 0, (0.0, 0.0)
        self._waiting = sorted(staged.hazards, key=lambda hazard: -hazard.begin_m)
        self._scripts: list[Iterator[None]] = []

    def step(self) -> None:
        """Before the world's own."""
        self._index, _ = follow(self._route.points, self._index, *self.player.item()[:3])
        self.along_m = self._route.along_m.item(self._index)
        while self._waiting and self._waiting[-1].begin_m <= self.along_m:
            self._scripts.append(self._waiting.pop().play(self))
        self._scripts = [script for script in self._scripts if next(script, False) is None]

    @property
    def share(self) -> float:
        """Of the route, that lies behind the player."""
        return self.along_m / self._route.length_m

    def add(self, kind: ActorKind, pose: Pose) -> int:
        if not self._free:
            return -1
        actor, (model, *size) = self._free.pop(), _BODIES[kind]
        self._others[actor], agent = (*pose, *size, 0.0, kind == "walker"), self._agents[actor]
        agent["model"], agent["origin"] = model, 0  # With an origin, it is on the road, and the traffic yields to it.
        agent["look"] = 4 * self.random.integers(2**12) + (
            _BICYCLE_LOOK if kind == "cyclist" else self.random.integers(4)
        )
        return actor

    def move(self, actor: int, pose: Pose, speed: float) -> bool:
        return actor < 0 or _move(self._others[actor], *pose, speed, self.player, self._status)

    def remove(self, *actors: int) -> None:
        for actor in (actor for actor in actors if actor >= 0):
            self._others["x"][actor], self._agents["origin"][actor] = AWAY_M, -1
            self._free.append(actor)

    @functools.cached_property
    def _cars(self) -> tuple[np.ndarray, np.ndarray]:
        return self._others[: self._status["cars"]], self._agents[: self._status["cars"]]

    def clear(self, points: np.ndarray) -> None:
        _clear(self._town.roads, points, *self._cars, self.player, self._status)

    def hold_lights(self, junction: int, green_lanes: Sequence[int]) -> None:
        own = np.flatnonzero(self._town.lights["junction"] == junction)
        is_green = np.isin(own, self._town.lanes["light"][list(green_lanes)])
        self._held[own] = np.where(is_green, GREEN, RED) if green_lanes else -1

    def kerb_m(self, pose: Pose, side: int) -> float:
        steps_m = np.arange(0, _FARTHEST_KERB_M, 0.25)
        is_off = edge_distance_at(self._ground, pose[:2] + side * steps_m[:, None] * polylines.rightward(pose.yaw)) > 0
        return float(steps_m[is_off].min(initial=_FARTHEST_KERB_M))
