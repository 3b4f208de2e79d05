"""The `builtin` backend. A world depends only on its scene and its controls, never on the slot or its neighbours."""

import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from coach_ext.core.cars import CarModel
from coach_ext.core.spaces import Batch
from coach_ext.driving.compiled import compile_ahead, helper, in_parallel, kernel
from coach_ext.driving.roads.footprint import measure_footprint, take_height
from coach_ext.driving.roads.ground import Ground
from coach_ext.driving.roads.loading import town_of_scene
from coach_ext.driving.roads.town import Roads, Town
from coach_ext.driving.scenarios.staging import staged_route
from coach_ext.driving.sensors.rig import sensor_kind
from coach_ext.driving.world import Controls, Scene, World, pose_of
from coach_ext.filters.pipeline import Pipeline
from coach_ext.simulator import giving_way, lights, motion, scripted, traffic, walkers
from coach_ext.simulator.bubble import driving as bubble
from coach_ext.simulator.facts import CAPABILITIES, IDENTITY
from coach_ext.simulator.population import populate
from coach_ext.simulator.route_life import RouteLife
from coach_ext.simulator.sensors.registry import Readout, reader_of
from coach_ext.simulator.setting import FOLLOWING_STEPS, Setting
from coach_ext.simulator.state import CARS, Worlds, one_world
from coach_ext.simulator.table import ActorTable

_WORLDS_PER_JOB = 16
#: The weather of a route is looked up anew after so many steps.
_WEATHER_STEPS = 50


@helper
def _take_controls(ego: np.void, controls: np.ndarray) -> None:
    ego["steer"] = controls[0]
    ego["throttle"] = controls[1]
    ego["brake"] = controls[2]
    ego["hand_brake"] = controls[3]
    ego["reverse"] = controls[4]


@kernel
def _step(
    model: CarModel,
    roads: Roads,
    ground: Ground,
    pavements: np.ndarray,
    props: np.ndarray,
    worlds: Worlds,
    slots: np.ndarray,
    controls: np.ndarray,
) -> None:
    """Advance worlds that share their surroundings. `controls` has a row for each of the `slots`."""
    for index, slot in enumerate(slots):
        world = one_world(worlds, slot)
        world.status["step"] += 1
        if not model.answers_late:
            _take_controls(world.intents[0], controls[index])
        lights.update_lights(roads, world.status, worlds.light_offsets_s[slot], worlds.held_lights[slot], world.lights)
        for row in range(len(world.driven)):
            motion.drive_by_controls(model, props, world, row)
            take_height(ground, world.actors[row])
        measure_footprint(ground, world.actors[0], worlds.footprints[slot])
        if world.status["bubble"]["exists"]:
            bubble.drive_cars(roads, world)
        else:
            traffic.drive_cars(roads, world)
        walkers.move_walkers(pavements, world)
        scripted.move_scripted(world)
        if world.status["bodies_give_way"]:
            giving_way.part_ego(world, props)
        for row in range(world.status["ends"][CARS], len(world.actors)):
            take_height(ground, world.actors[row])
        _take_controls(world.intents[0], controls[index])


class Simulator:
    """Implements `Backend`. It delivers the stored observation of each of its `sensors`."""

    identity = IDENTITY
    capabilities = CAPABILITIES

    def __init__(self, town: Town, sensors: Mapping[str, Pipeline], slots: int) -> None:
        self.slots = slots
        self.table = ActorTable(slots)
        self._town = town
        self._sensors = sensors
        self._settings: dict[int, Setting] = {}
        #: For the slots whose routes have scenarios, a bubble, or a weather that changes.
        self._lives: dict[int, RouteLife] = {}

    def reset(self, slot: int, scene: Scene) -> None:
        town = town_of_scene(scene, self._town)
        setting = Setting(town, scene)
        self._settings[slot] = setting
        populate(self.table, slot, setting, scene)
        self._lives.pop(slot, None)
        if scene.route and (scene.has_bubble or scene.route.scenarios or len(scene.route.weathers) > 1):
            self._lives[slot] = RouteLife(town, self.table, slot, staged_route(town, scene.route), scene)
        compile_ahead(self._job(setting, slots=np.zeros(0, int), controls=np.zeros((0, len(Controls._fields)))))

    def step(self, slots: np.ndarray, controls: np.ndarray) -> list[int]:
        given = controls
        controls = np.zeros((len(slots), len(Controls._fields)))
        controls[:, : given.shape[1]] = given
        self.table.forget_contacts(slots)
        rows_by_surroundings: dict[object, list[int]] = {}
        for row, slot in enumerate(slots.tolist()):
            setting = self._settings[slot]
            if setting.follows_car:
                self._follow_car(slot)
            if slot in self._lives:
                self._run_scripts(slot, controls[row])
            surroundings = (setting.scenery, setting.level, id(setting.car), id(setting.pavements))
            rows_by_surroundings.setdefault(surroundings, []).append(row)
        in_parallel(job for rows in rows_by_surroundings.values() for job in self._jobs(slots[rows], controls[rows]))
        return []

    def _follow_car(self, slot: int) -> None:
        status = self.table.worlds.statuses[slot]
        if status["step"] % FOLLOWING_STEPS == 0:
            self._settings[slot].follow(pose_of(self.world(slot).ego))
            status["level"] = self._settings[slot].level

    def _run_scripts(self, slot: int, controls: np.ndarray) -> None:
        """Let a slot's scenarios take their step. They may change its steering and throttle, in place."""
        life = self._lives[slot]
        life.step(controls)
        if self.table.worlds.statuses[slot]["step"] % _WEATHER_STEPS == 0:
            self._settings[slot].follow_weather(life.share)

    def _jobs(self, slots: np.ndarray, controls: np.ndarray) -> Iterator[Callable[[], None]]:
        """Divide the step of worlds that share their surroundings into jobs."""
        setting = self._settings[slots[0]]
        for first in range(0, len(slots), _WORLDS_PER_JOB):
            part = slice(first, first + _WORLDS_PER_JOB)
            yield self._job(setting, slots[part], controls[part])

    def _job(self, setting: Setting, slots: np.ndarray, controls: np.ndarray) -> functools.partial[None]:
        surroundings = (setting.car, setting.town.roads, setting.ground, setting.pavements, setting.scenery.props)
        return functools.partial(_step, *surroundings, self.table.worlds, slots, controls)

    def world(self, slot: int) -> World:
        return self.table.world(slot)

    def readings(self, slots: np.ndarray) -> Batch:
        settings = [self._settings[slot] for slot in slots.tolist()]
        batch = {}
        jobs: list[Callable[[], object]] = []
        for name, pipeline in self._sensors.items():
            reader = reader_of(sensor_kind(pipeline))
            batch[name] = np.empty((len(slots), *pipeline.stored.shape), pipeline.stored.dtype)
            jobs += reader(Readout(pipeline, self.table.worlds, slots, settings, batch[name]))
        in_parallel(jobs)
        return batch

    def footage(self, slot: int) -> None:
        return None

    def close(self) -> None:
        """There is nothing to release."""
