"""Steps an open world."""

import math
from collections.abc import Collection

import numpy as np

from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import VEHICLE, pose_of
from coach_ext.simulator.open_world import physics
from coach_ext.simulator.open_world.bodies import DRIVEN_AS, Bodies
from coach_ext.simulator.open_world.surface import Surface
from coach_ext.simulator.open_world.viewpoint import Viewpoint

_MODELS = tuple(car.model for car in DRIVEN_AS)
#: In a longer move, a fast car would get so deep into another that its shortest way out led sideways.
_LONGEST_MOVE_S = 0.05
_MOST_HITS = 4096


class OpenWorld:
    def __init__(self, town: Town, surface: Surface, triggers: np.ndarray) -> None:
        """`triggers` is an array of TRIGGER."""
        self.town = town
        self.bodies = Bodies()
        self.surface = surface
        self._triggers = triggers[np.argsort(triggers["x"])]
        self._trigger_xs = np.ascontiguousarray(self._triggers["x"])
        self._hits = np.zeros(_MOST_HITS, physics.HIT)
        #: By the id of their carriers.
        self._viewpoints: dict[int, Viewpoint] = {}

    def is_blocked(self, body: np.void) -> bool:
        """Say whether a new body would reach into one that is there."""
        return bool(physics.is_blocked(body, self.bodies.rows))

    def remove(self, body_id: int) -> None:
        self.bodies.remove(body_id)
        self._viewpoints.pop(body_id, None)

    def viewpoint(self, carrier: np.void) -> Viewpoint:
        """Return the viewpoint of a BODY, at the place that it now has."""
        carrier_id = int(carrier["id"])
        if carrier_id not in self._viewpoints:
            self._viewpoints[carrier_id] = Viewpoint(self.town, pose_of(carrier))
        self._viewpoints[carrier_id].follow(pose_of(carrier))
        return self._viewpoints[carrier_id]

    def step(self, step_s: float, watched: Collection[int]) -> np.ndarray:
        """Advance the world, and return an array of HIT, which holds until the next step.

        The scenery is made up, so other people's scenarios may lead through it. It stops only the `watched` vehicles.
        """
        bodies = self.bodies.rows
        cars = [self.bodies[body_id] for body_id in watched]
        cars = [car for car in cars if car["kind"] == VEHICLE and car["has_physics"] and car["is_solid"]]
        sceneries = [self.viewpoint(car).props for car in cars]
        moves = math.ceil(step_s / _LONGEST_MOVE_S - 1e-6)
        count = 0
        for _ in range(moves):
            count = physics.advance(_MODELS, bodies, step_s / moves, self._hits, count)
            for car, props in zip(cars, sceneries, strict=True):
                count = physics.meet_scenery(car, props, self._hits, count)
        self.surface.settle(bodies)
        physics.finish_step(_MODELS, bodies, self._triggers, self._trigger_xs, step_s)
        return self._hits[:count]
