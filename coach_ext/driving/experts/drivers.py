"""The scripted drivers as actors: an expert in every slot, and `forward`, who only accelerates."""

from typing import Protocol

import numpy as np

from coach_ext.core.driving_spaces import LABELS, POSE, ROUTE_AHEAD, STOP_SIGN_DISTANCE, TARGET_SPEED, WAYPOINTS
from coach_ext.core.spaces import Batch
from coach_ext.driving.experts.pilots import PILOTS, Decision, Pilot
from coach_ext.driving.experts.plans import fill_plan
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.world import World, pose_of

EXPERT_ACTION = "expert_action"


class Cars(Protocol):
    """What an expert needs of the environment in which it drives."""

    def world(self, slot: int) -> World: ...

    def navigator(self, slot: int) -> Navigator: ...

    def sensor_fields(self, slot: int) -> np.ndarray:
        """Return an array of FIELD, with what the sensors of a slot's car cover."""


class Expert:
    """One of PILOTS at the wheel of every slot."""

    def __init__(self, cars: Cars, name: str = "expert") -> None:
        self._cars = cars
        self._driver = PILOTS[name]()
        self._teacher = PILOTS[name](teaches=True)

    def decide(self, slot: int) -> Decision:
        """Return the decision that a student should learn. `act` differs from it only past a light's lamp."""
        return self._decide(self._teacher, slot)

    def _decide(self, pilot: Pilot, slot: int) -> Decision:
        cars = self._cars
        return pilot.decide(cars.world(slot), cars.navigator(slot), cars.sensor_fields(slot))

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        return np.array([self._decide(self._driver, slot)[:3] for slot in slots.tolist()], np.float32)

    def labels(self, slots: np.ndarray) -> Batch:
        """Return EXPERT_ACTION, and those of a recording's labels that describe the present moment."""
        decisions = []
        poses = []
        routes = np.empty((len(slots), *LABELS[ROUTE_AHEAD].shape), np.float32)
        waypoints = np.empty((len(slots), *LABELS[WAYPOINTS].shape), np.float32)
        for row, slot in enumerate(slots.tolist()):
            world = self._cars.world(slot)
            decision = self.decide(slot)
            *numbers, halt_m, path = decision
            decisions.append(numbers)
            poses.append(pose_of(world.ego))
            if decision.has_obstacle:
                fields = self._cars.sensor_fields(slot)
                halt_m = min(halt_m, self._teacher.lasting_room_m(world, self._cars.navigator(slot), fields, path))
            target_mps = decision.target_speed_mps
            fill_plan(path.points, path.nearest, world.ego, target_mps, halt_m, routes[row], waypoints[row])
        steer, throttle, brake, target_speed, obstacle_m, light_state, light_m = np.array(decisions, np.float32).T
        x, y, yaw = np.array(poses, np.float32).T
        signs_m = [self._cars.navigator(slot).stop_sign_distance_m for slot in slots.tolist()]
        return {
            EXPERT_ACTION: np.column_stack([steer, throttle, brake]),
            TARGET_SPEED: target_speed[:, None],
            "obstacle_distance": obstacle_m[:, None],
            "light_state": light_state.astype(np.uint8),
            "light_distance": light_m[:, None],
            STOP_SIGN_DISTANCE: np.array(signs_m, np.float32)[:, None],
            POSE: np.column_stack([x, y, (yaw + np.pi) % (2 * np.pi) - np.pi]),
            ROUTE_AHEAD: routes,
            WAYPOINTS: waypoints,
        }


class ForwardDriver:
    """The official benchmark's baseline, which gives a throttle of 0.9 and does nothing else."""

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        return np.tile(np.array([0, 0.9, 0], np.float32), (len(slots), 1))
