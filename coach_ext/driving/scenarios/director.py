"""Plays the scenarios of one episode: it triggers them, steps them, and undoes each when it ends."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.actor import Cast
from coach_ext.driving.scenarios.parked_cars import ParkedCars
from coach_ext.driving.scenarios.scenario import Scenario
from coach_ext.driving.scenarios.stage import Ego, Stage
from coach_ext.driving.scenarios.traffic_orders import TrafficOrders, combined
from coach_ext.driving.world import ScenarioState, Scene, SceneStream

#: What is to stand by the road is put there while the ego vehicle is this far before the trigger.
_IN_ADVANCE_M = 100.0
#: As in the official evaluator, a scenario begins this far before its trigger.
_TRIGGER_REACH_M = 2.0


@dataclass
class _Performance:
    scenario: Scenario
    stage: Stage
    #: None until it is triggered.
    script: Iterator[None] | None = None
    steps: int = 0

    @property
    def name(self) -> str:
        return type(self.scenario).__name__


def _goes_on(behaviour: Iterator[None]) -> bool:
    """Let a behaviour take its step, and say whether it had one."""
    try:
        next(behaviour)
    except StopIteration:
        return False
    return True


class Director:
    def __init__(
        self, town: Town, scenarios: Sequence[Scenario], scene: Scene, cast: Cast, parked_cars: ParkedCars
    ) -> None:
        self._town = town
        self._scene = scene
        self._cast = cast
        self._parked_cars = parked_cars
        #: Those that have not been prepared, with their numbers. The next one is last.
        self._waiting = sorted(enumerate(scenarios), key=lambda numbered: -numbered[1].trigger_m)
        self._prepared: list[_Performance] = []
        self._running: list[_Performance] = []
        self._held_lights: dict[int, int] = {}
        #: Bring it up to date before each step.
        self.ego = Ego(scene.start)
        #: These three hold for the coming step. The state stays the same object.
        self.state = ScenarioState()
        self.orders = TrafficOrders()
        self.noise = (0.0, 0.0)

    def prepare(self) -> None:
        """Let the scenarios that are near set up their actors."""
        while self._waiting and self._waiting[-1][1].trigger_m - _IN_ADVANCE_M <= self.ego.along_m:
            number, shared = self._waiting.pop()
            random = SceneStream.SCENARIOS.of(self._scene.seed, number)
            stage = Stage(self._town, self._cast, self.ego, self._scene.step_s, random)
            scenario = copy.copy(shared)
            scenario.prepare(stage)
            self._parked_cars.keep_clear_of([actor.pose for actor in stage.actors])
            self._prepared.append(_Performance(scenario, stage))
        self._parked_cars.follow(self.ego.along_m)

    def step(self) -> None:
        """Begin the scenarios that are due, and let each take a step. Call it before the world's own step."""
        self.prepare()
        self.state.begun = []
        self.state.timed_out = []
        while self._prepared and self._prepared[0].scenario.trigger_m - _TRIGGER_REACH_M <= self.ego.along_m:
            performance = self._prepared.pop(0)
            performance.script = iter(performance.scenario.play(performance.stage) or ())
            self._running.append(performance)
            self.state.begun.append(performance.name)
        if self._running:
            self._running = [performance for performance in self._running if self._takes_step(performance)]
            self._publish()

    def _takes_step(self, performance: _Performance) -> bool:
        """Step a scenario, or else end it."""
        assert performance.script
        stage = performance.stage
        stage.noise = (0.0, 0.0)
        performance.steps += 1
        if performance.steps * stage.step_s > performance.scenario.time_limit_s:
            self.state.timed_out.append(performance.name)
        elif _goes_on(performance.script):
            for behaviour in list(stage.behaviours):
                if not _goes_on(behaviour):
                    stage.behaviours.remove(behaviour)
            return True
        for actor in stage.actors:
            actor.remove()
        return False

    def _publish(self) -> None:
        stages = [performance.stage for performance in self._running]
        state = self.state
        state.running = [performance.name for performance in self._running]
        state.has_time_limit = any(performance.scenario.time_limit_s < math.inf for performance in self._running)
        state.frees_oncoming_lane = any(stage.frees_oncoming_lane for stage in stages)
        verdicts = [stage.hinders_emergency for stage in stages if stage.hinders_emergency is not None]
        state.hinders_emergency = any(verdicts) if verdicts else None
        state.detours = [stage.detour for stage in stages if stage.detour]
        state.streams = [line.points for stage in stages for line in stage.streams]
        self.orders = combined([stage.traffic for stage in stages])
        self.noise = next((stage.noise for stage in stages if any(stage.noise)), (0.0, 0.0))
        lights = {light: colour for stage in stages for light, colour in stage.lights.items()}
        if lights != self._held_lights:
            self._held_lights = lights
            self._cast.hold_lights(lights)

    def disturb(self, controls: np.ndarray) -> None:
        """Add the scenarios' noise to the steering and the throttle of a row of `Controls`."""
        if any(self.noise):
            controls[:2] = np.clip(controls[:2] + self.noise, (-1, 0), 1)
