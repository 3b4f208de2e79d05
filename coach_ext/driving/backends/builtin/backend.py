"""The `builtin` backend. A world depends only on its scene and its controls, never on the slot or its neighbours."""

import functools
from collections import defaultdict

import numpy as np

from coach_ext.core.spaces import Batch, Space
from coach_ext.driving.backends.builtin import lights, traffic, variety, walkers
from coach_ext.driving.backends.builtin.camera.appearance import Appearance, random_appearance, usual_appearance
from coach_ext.driving.backends.builtin.camera.renderer import Renderer
from coach_ext.driving.backends.builtin.facts import IDENTITY, MOST_OTHERS, bays_of
from coach_ext.driving.backends.builtin.ground import Ground, build_ground
from coach_ext.driving.backends.builtin.player import drive_player, measure_footprint
from coach_ext.driving.backends.builtin.scenery import build_scenery, style_of, wide_style
from coach_ext.driving.backends.builtin.state import AGENT_STATE, STATUS, Worlds
from coach_ext.driving.car import CarModel
from coach_ext.driving.compiled import in_parallel, kernel
from coach_ext.driving.roads.town import Roads, Town
from coach_ext.driving.world import HALF_LENGTH_M, HALF_WIDTH_M, OTHER, PLAYER, STEP_SECONDS, Scene, World

_CLEAR_OF_PLAYER_M = 12.0
_WORLDS_PER_JOB = 16
_CAR_MODEL = CarModel()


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


class _Scenery:
    def __init__(self, site: _Site, variant: int, is_varied: bool) -> None:
        self._site, self.style = site, (wide_style if is_varied else style_of)(site.town, variant)
        self.props = build_scenery(site.town, site.ground, variant, self.style)

    @functools.cached_property
    def renderer(self) -> Renderer:
        return Renderer(self._site.town, self._site.ground, self.props, self.style)


_site, _scenery = functools.cache(_Site), functools.lru_cache(maxsize=4)(_Scenery)


class _Setting:
    """What a slot's episode has beside its state."""

    def __init__(self, site: _Site, scene: Scene) -> None:
        self._scene, self.scenery = scene, _scenery(site, scene.scenery, scene.is_varied)
        self.car = variety.random_car(np.random.default_rng([scene.seed, 2])) if scene.is_varied else _CAR_MODEL
        self._spell, self._appearance = -1, usual_appearance(self.scenery.style, scene.weather)

    def appearance(self, step: int) -> Appearance:
        if self._scene.is_varied and self._spell != (spell := step // variety.APPEARANCE_STEPS):
            random = np.random.default_rng([self._scene.seed, 3, spell])
            self._spell, self._appearance = spell, random_appearance(self.scenery.style, random)
        return self._appearance


@kernel
def _begin(roads: Roads, ground: Ground, pavements: np.ndarray, worlds: Worlds, slot: int, bays: np.ndarray) -> None:
    others, agents = worlds.others[slot], worlds.agents[slot]
    for index in range(len(bays)):
        traffic.place_car(
            roads, others[index], agents[index], worlds.statuses[slot], int(bays[index, 0]), bays[index, 1]
        )
    for index in range(len(bays), worlds.counts[slot]):
        others[index]["x"], others[index]["y"] = walkers.target_of(pavements, agents[index])
    lights.update_lights(roads, worlds.light_offsets_s[slot], 0.0, worlds.lights[slot])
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
        lights.update_lights(roads, worlds.light_offsets_s[slot], status["step"] * STEP_SECONDS, worlds.lights[slot])
        drive_player(model, ground, props, others, player, status)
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

    identity = IDENTITY

    def __init__(self, town: Town, cameras: dict[str, Space], slots: int) -> None:
        self.slots, self._cameras, self._site = slots, cameras, _site(town)
        self._settings: dict[int, _Setting] = {}
        self._views: dict[int, World] = {}
        self._worlds = Worlds(
            np.zeros(slots, PLAYER),
            np.zeros(slots, STATUS),
            np.zeros(slots, np.int64),
            np.zeros((slots, MOST_OTHERS), OTHER),
            np.zeros((slots, MOST_OTHERS), AGENT_STATE),
            np.zeros((slots, len(town.lights)), np.int64),
            np.zeros((slots, len(town.junctions))),
        )

    def reset(self, slot: int, scene: Scene) -> None:
        site, worlds, random = self._site, self._worlds, np.random.default_rng(scene.seed)
        self._settings[slot] = _Setting(site, scene)
        free = np.hypot(*(site.bay_places - scene.start[:2]).T) > _CLEAR_OF_PLAYER_M
        worlds.light_offsets_s[slot] = random.uniform(0, 12 * lights.TURN_S, len(site.town.junctions))
        bays = random.permutation(site.bays[free])[: scene.cars]
        worlds.counts[slot] = count = min(len(bays) + scene.walkers, MOST_OTHERS)
        worlds.players[slot] = (*scene.start, HALF_LENGTH_M, HALF_WIDTH_M, 0, 0, 0, 0, 0, 0)
        worlds.statuses[slot] = (0, random.integers(2**63), scene.weather, len(bays), 0, 0, 0, False)

        others, agents = worlds.others[slot, :count], worlds.agents[slot, :count]
        others[:], agents[:] = np.zeros((), OTHER), np.zeros((), AGENT_STATE)
        others["is_walker"] = walking = np.arange(count) >= len(bays)
        others["half_length"] = np.where(walking, 0.25, random.uniform(1.9, 2.35, count))
        others["half_width"] = np.where(walking, 0.25, random.uniform(0.85, 0.98, count))
        agents["pace"] = np.where(walking, random.uniform(1.0, 1.7, count), random.uniform(6, 8.3, count))
        agents["look"] = random.integers(2**16, size=count)
        agents["target"] = random.integers(len(site.pavements), size=count)
        agents["origin"] = -1
        agents["forwards"] = random.random(count) < 0.5
        agents["offset"] = random.uniform(-0.5, 1.2, count)
        agents["crossing_factor"] = scene.crossing_factor
        if scene.is_varied:
            variety.vary_traffic(others, agents, random)
        _begin(site.town.roads, site.ground, site.pavements, worlds, slot, bays)
        self._views[slot] = World(worlds.players[slot], others, worlds.lights[slot])

    def _rows_by_look(self, slots: np.ndarray) -> dict[tuple[_Scenery, Appearance], list[int]]:
        groups, steps = defaultdict(list), self._worlds.statuses["step"].tolist()
        for row, slot in enumerate(slots.tolist()):
            setting = self._settings[slot]
            groups[setting.scenery, setting.appearance(steps[slot])].append(row)
        return groups

    def step(self, slots: np.ndarray, controls: np.ndarray) -> list[int]:
        site, controls, groups = self._site, controls.astype(np.float64), defaultdict(list)
        for row, slot in enumerate(slots.tolist()):
            groups[self._settings[slot].scenery, self._settings[slot].car].append(row)
        shared = site.town.roads, site.ground, site.pavements, self._worlds
        in_parallel(
            functools.partial(_step, car, *shared, scenery.props, slots[part], controls[part])
            for (scenery, car), rows in groups.items()
            for part in (rows[first : first + _WORLDS_PER_JOB] for first in range(0, len(rows), _WORLDS_PER_JOB))
        )
        return []

    def world(self, slot: int) -> World:
        return self._views[slot]

    def images(self, slots: np.ndarray) -> Batch:
        batch = {name: np.empty((len(slots), *space.shape), space.dtype) for name, space in self._cameras.items()}
        in_parallel(
            job
            for name, space in self._cameras.items()
            for (scenery, look), rows in self._rows_by_look(slots).items()
            for job in scenery.renderer.jobs(batch[name], rows, slots, self._worlds, space, look)
        )
        return batch

    def footage(self, slot: int) -> None:
        return None

    def close(self) -> None:
        """There is nothing to release."""
