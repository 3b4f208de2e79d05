"""The `builtin` backend. A world depends only on its scene and its controls, never on the slot or its neighbours."""

import functools
from collections import defaultdict

import numpy as np

from coach_ext.core.spaces import Batch, Space
from coach_ext.driving.car import CarModel
from coach_ext.driving.compiled import in_parallel, kernel
from coach_ext.driving.roads.ground import Ground, build_ground
from coach_ext.driving.roads.opendrive import load_town
from coach_ext.driving.roads.town import Roads, Town
from coach_ext.driving.scenarios.staging import staged_route
from coach_ext.driving.world import HALF_LENGTH_M, HALF_WIDTH_M, OTHER, PLAYER, Pose, Scene, World
from coach_ext.simulator import lights, traffic, variety, walkers
from coach_ext.simulator.facts import IDENTITY, MOST_BAKED_LIGHTS, MOST_OTHERS, bays_of
from coach_ext.simulator.player import drive_player, measure_footprint
from coach_ext.simulator.scenery import build_scenery
from coach_ext.simulator.sensors.camera.appearance import Appearance, random_appearance, usual_appearance
from coach_ext.simulator.sensors.camera.renderer import Renderer
from coach_ext.simulator.sensors.camera.weather import weather_of
from coach_ext.simulator.stage import MOST_ACTORS, WorldStage
from coach_ext.simulator.state import AGENT_STATE, STATUS, Worlds
from coach_ext.simulator.styles import style_of, wide_style

_CLEAR_OF_PLAYER_M = 12.0
_WORLDS_PER_JOB = 16
_CAR_MODEL = CarModel()
#: Traffic that gathers round the start uses as many bays and points of pavement as Town01 has, and so is as dense.
_NEAR_BAYS, _NEAR_PAVEMENTS = 620, 2900
#: The level of the player, and the weather of a route, are looked up anew after so many steps.
_LEVEL_STEPS, _WEATHER_STEPS = 5, 50


class _Site:
    """All about a town that never changes, built once per process."""

    def __init__(self, town: Town) -> None:
        self.town = town
        self.ground = build_ground(town)
        self.pavements = walkers.build_pavements(town, self.ground)
        self.bays = bays_of(town)
        lanes = town.lanes[self.bays[:, 0].astype(int)]
        nearest = lanes["first"] + self.bays[:, 1] / lanes["length"] * (lanes["last"] - lanes["first"])
        self.bay_places = town.points[nearest.astype(int), :2]
        self.has_levels = bool(town.roads.overpass_levels.any())

    def level_at(self, pose: Pose, level: int = 0) -> int:
        """That of a car at this pose. At an overpass, it stays on the one that it has."""
        if not self.has_levels:
            return 0
        levels, is_at_overpass = self.town.levels
        return level if is_at_overpass[point := self.town.nearest_point(pose)] and level else int(levels[point])


class _Scenery:
    def __init__(self, site: _Site, variant: int, is_varied: bool) -> None:
        self.site = site
        self.style = (wide_style if is_varied else style_of)(site.town, variant)
        self.props = build_scenery(site.town, site.ground, variant, self.style)

    @functools.cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.site.town, self.site.ground, self.props, self.style)


_site, _scenery = functools.cache(_Site), functools.lru_cache(maxsize=4)(_Scenery)


class _Setting:
    """What a slot's episode has beside its state."""

    def __init__(self, site: _Site, scene: Scene) -> None:
        self._scene, self.scenery = scene, _scenery(site, scene.scenery, scene.is_varied)
        self.car = variety.random_car(np.random.default_rng([scene.seed, 2])) if scene.is_varied else _CAR_MODEL
        self._spell, self._appearance = -1, usual_appearance(self.scenery.style, weather_of(scene))
        self.level = site.level_at(scene.start)
        self.stage: WorldStage | None = None

    def appearance(self, step: int) -> Appearance:
        if self._scene.is_varied and self._spell != (spell := step // variety.APPEARANCE_STEPS):
            random = np.random.default_rng([self._scene.seed, 3, spell])
            self._spell, self._appearance = spell, random_appearance(self.scenery.style, random)
        return self._appearance

    def prepare(self, player: np.void, status: np.void, controls: np.ndarray) -> None:
        """Before a step. A scenario may change the controls."""
        step = status["step"]
        if self.level and not step % _LEVEL_STEPS:
            status["level"] = self.level = self.scenery.site.level_at(Pose(*player.item()[:3]), self.level)
        if stage := self.stage:
            stage.step()
            if any(stage.noise):
                controls[:2] = np.clip(controls[:2] + stage.noise, (-1, 0), 1)
            if not step % _WEATHER_STEPS and not self._scene.is_varied:
                self._appearance = usual_appearance(self.scenery.style, weather_of(self._scene, stage.share))


@kernel
def _begin(roads: Roads, ground: Ground, pavements: np.ndarray, worlds: Worlds, slot: int, bays: np.ndarray) -> None:
    others, agents = worlds.others[slot], worlds.agents[slot]
    for index in range(len(bays)):
        traffic.place_car(
            roads, others[index], agents[index], worlds.statuses[slot], int(bays[index, 0]), bays[index, 1]
        )
    for index in range(len(bays), worlds.statuses[slot]["actors"]):
        others[index]["x"], others[index]["y"] = walkers.target_of(pavements, agents[index])
    traffic.send_away(roads, others, agents, worlds.statuses[slot])
    lights.update_lights(roads, worlds.light_offsets_s[slot], 0.0, worlds.held_lights[slot], worlds.lights[slot])
    measure_footprint(ground, worlds.players[slot])


@kernel
def _step(
    model: CarModel,
    roads: Roads,
    ground: Ground,
    pavements: np.ndarray,
    worlds: Worlds,
    props: np.ndarray,
    slots: np.ndarray,
    controls: np.ndarray,
) -> None:
    for row, slot in enumerate(slots):
        player, status, count = worlds.players[slot], worlds.statuses[slot], worlds.counts[slot]
        others, agents = worlds.others[slot, :count], worlds.agents[slot, :count]
        status["step"] += 1
        time_s = status["step"] * status["step_s"]
        lights.update_lights(roads, worlds.light_offsets_s[slot], time_s, worlds.held_lights[slot], worlds.lights[slot])
        drive_player(model, ground, props, others, agents, player, status)
        traffic.drive_cars(roads, others, agents, worlds.lights[slot], player, status)
        walkers.move_walkers(pavements, others, agents, player, status)
        status["steer"], status["throttle"], status["brake"] = controls[row, 0], controls[row, 1], controls[row, 2]


@kernel
def _measure(ground: Ground, player: np.void) -> None:
    measure_footprint(ground, player)


def measure_lane_shares(town: Town, player: np.void) -> None:
    """Fill in a player's `offroad` and `other_lane`, for a backend that does not report them."""
    _measure(_site(town).ground, player)


class Simulator:
    """Implements `Backend`. Each camera is rendered directly at the view and size of its space."""

    identity, stages_scenarios = IDENTITY, True

    def __init__(self, town: Town, cameras: dict[str, Space], slots: int) -> None:
        self.slots, self._cameras, self._site = slots, cameras, _site(town)
        self._settings: dict[int, _Setting] = {}
        self._views: dict[int, World] = {}
        most_others, most_lights = (
            MOST_OTHERS + MOST_ACTORS,
            max(len(town.lights), len(town.junctions), MOST_BAKED_LIGHTS),
        )
        self._worlds = Worlds(
            np.zeros(slots, PLAYER),
            np.zeros(slots, STATUS),
            np.zeros(slots, np.int64),
            np.zeros((slots, most_others), OTHER),
            np.zeros((slots, most_others), AGENT_STATE),
            np.zeros((slots, most_lights), np.int64),
            np.zeros((slots, most_lights), np.int64),
            np.zeros((slots, most_lights)),
        )

    def reset(self, slot: int, scene: Scene) -> None:
        site = _site(load_town(scene.town)) if scene.town else self._site
        town, worlds, random = site.town, self._worlds, np.random.default_rng(scene.seed)
        self._settings[slot] = setting = _Setting(site, scene)
        distances_m, targets = np.hypot(*(site.bay_places - scene.start[:2]).T), np.arange(len(site.pavements))
        free = distances_m > _CLEAR_OF_PLAYER_M
        if scene.town:
            free[distances_m.argsort()[_NEAR_BAYS:]] = False
            targets = np.hypot(site.pavements["x"] - scene.start.x, site.pavements["y"] - scene.start.y).argsort()[
                :_NEAR_PAVEMENTS
            ]
        worlds.light_offsets_s[slot, : len(town.junctions)] = random.uniform(0, 12 * lights.TURN_S, len(town.junctions))
        worlds.held_lights[slot] = -1
        bays = random.permutation(site.bays[free])[: scene.cars]
        worlds.counts[slot] = count = min(len(bays) + scene.walkers, MOST_OTHERS)
        worlds.players[slot] = (*scene.start, HALF_LENGTH_M, HALF_WIDTH_M, 0, 0, 0, 0, 0, 0)
        clears_jams = bool(scene.route)
        worlds.statuses[slot] = (
            0, random.integers(2**63), scene.weather, len(bays), count, 0, 0, 0, False,
            scene.step_s, setting.level, clears_jams,
        )  # fmt: skip

        others, agents = worlds.others[slot, :count], worlds.agents[slot, :count]
        others[:], agents[:] = np.zeros((), OTHER), np.zeros((), AGENT_STATE)
        others["is_walker"] = walking = np.arange(count) >= len(bays)
        others["half_length"] = np.where(walking, 0.25, random.uniform(1.9, 2.35, count))
        others["half_width"] = np.where(walking, 0.25, random.uniform(0.85, 0.98, count))
        agents["pace"] = np.where(walking, random.uniform(1.0, 1.7, count), random.uniform(6, 8.3, count))
        agents["look"] = random.integers(2**16, size=count)
        agents["target"] = targets[random.integers(len(targets), size=count)]
        agents["origin"] = -1
        agents["forwards"] = random.random(count) < 0.5
        agents["offset"] = random.uniform(-0.5, 1.2, count)
        agents["crossing_factor"] = scene.crossing_factor
        if scene.is_varied:
            variety.vary_traffic(others, agents, random)
        _begin(town.roads, build_ground(town, setting.level), site.pavements, worlds, slot, bays)
        if scene.route and (scene.route.scenarios or scene.route.weathers[1:]):
            worlds.counts[slot] += MOST_ACTORS
            setting.stage = WorldStage(town, site.ground, worlds, slot, staged_route(town, scene.route), scene.seed)
        others = worlds.others[slot, : worlds.counts[slot]]
        self._views[slot] = World(worlds.players[slot], others, worlds.lights[slot, : len(town.lights)])

    def _rows_by_look(self, slots: np.ndarray) -> dict[tuple[_Scenery, Appearance, int], list[int]]:
        groups, steps = defaultdict(list), self._worlds.statuses["step"].tolist()
        for row, slot in enumerate(slots.tolist()):
            setting = self._settings[slot]
            groups[setting.scenery, setting.appearance(steps[slot]), setting.level].append(row)
        return groups

    def step(self, slots: np.ndarray, controls: np.ndarray) -> list[int]:
        worlds, controls, groups = self._worlds, controls.astype(np.float64), defaultdict(list)
        for row, slot in enumerate(slots.tolist()):
            if (setting := self._settings[slot]).level or setting.stage:
                setting.prepare(worlds.players[slot], worlds.statuses[slot], controls[row])
            groups[setting.scenery, setting.car, setting.level].append(row)
        in_parallel(
            functools.partial(
                _step, car, scenery.site.town.roads, build_ground(scenery.site.town, level), scenery.site.pavements,
                worlds, scenery.props, slots[part], controls[part],
            )
            for (scenery, car, level), rows in groups.items()
            for part in (rows[first : first + _WORLDS_PER_JOB] for first in range(0, len(rows), _WORLDS_PER_JOB))
        )  # fmt: skip
        return []

    def world(self, slot: int) -> World:
        return self._views[slot]

    def images(self, slots: np.ndarray) -> Batch:
        batch = {name: np.empty((len(slots), *space.shape), space.dtype) for name, space in self._cameras.items()}
        in_parallel(
            job
            for name, space in self._cameras.items()
            for (scenery, look, level), rows in self._rows_by_look(slots).items()
            for job in scenery.renderer.jobs(
                batch[name], rows, slots, self._worlds, space, look, build_ground(scenery.site.town, level)
            )
        )
        return batch

    def footage(self, slot: int) -> None:
        return None

    def close(self) -> None:
        """There is nothing to release."""
