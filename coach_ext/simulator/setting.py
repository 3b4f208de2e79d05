"""What a world has beside its actors and lights: its town, its scenery, its car and how it looks."""

import functools
from weakref import WeakValueDictionary

import numpy as np

from coach_ext.core.cars import CARS
from coach_ext.driving.roads.ground import Ground
from coach_ext.driving.roads.land import Window, land_of
from coach_ext.driving.roads.town import Town
from coach_ext.driving.weathers import weather_of
from coach_ext.driving.world import Pose, Scene, SceneStream
from coach_ext.simulator import randomisation
from coach_ext.simulator.rendering.appearance import Appearance, random_appearance, usual_appearance
from coach_ext.simulator.rendering.renderer import Renderer
from coach_ext.simulator.scenery import build_scenery
from coach_ext.simulator.signals import signals_of
from coach_ext.simulator.styles import randomised_style, style_of
from coach_ext.simulator.walkers import PAVEMENT, build_pavements

#: The window and the level of the ego vehicle are looked up anew after so many steps.
FOLLOWING_STEPS = 5
#: Tracing a window's pavements takes longer than a short route does.
_NO_PAVEMENTS = np.zeros(0, PAVEMENT)


class Scenery:
    """One layout of the buildings and trees that line the roads, in one window of a town."""

    def __init__(self, town: Town, window: Window, layout: int, is_randomised: bool) -> None:
        self.town = town
        self.style = randomised_style(town, layout) if is_randomised else style_of(town, layout)
        #: It has the roads of all levels.
        self.ground = land_of(town).ground(window)
        self._signals = signals_of(town, window, self.style.pole_shift_m)
        #: An array of boxes, which cars collide with.
        self.props = build_scenery(town, window, self._signals, layout, self.style)
        self._window = window
        self._grounds = {0: self.ground}

    def ground_on(self, level: int) -> Ground:
        if level not in self._grounds:
            self._grounds[level] = land_of(self.town).ground(self._window, level)
        return self._grounds[level]

    @functools.cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.town, self.ground, self._signals, self.props, self.style)


#: Worlds share a scenery for as long as any has it, however many towns are played at once.
_IN_USE: WeakValueDictionary[tuple[Town, Window, int, bool], Scenery] = WeakValueDictionary()


@functools.lru_cache(maxsize=4)
def _scenery(town: Town, window: Window, layout: int, is_randomised: bool) -> Scenery:
    key = (town, window, layout, is_randomised)
    scenery = _IN_USE.get(key) or Scenery(*key)
    _IN_USE[key] = scenery
    return scenery


@functools.lru_cache(maxsize=16)
def _pavements_of(town: Town, window: Window) -> np.ndarray:
    return build_pavements(town, land_of(town).ground(window))


class Setting:
    """The surroundings of one slot's episode."""

    scenery: Scenery
    #: The ground round the ego vehicle, on its level.
    ground: Ground

    def __init__(self, town: Town, scene: Scene) -> None:
        self._scene = scene
        self.town = town
        self.seed = scene.seed
        self.car = CARS[scene.rules.car].model
        if scene.is_randomised:
            self.car = randomisation.random_car(self.car, SceneStream.CAR.of(scene.seed))
        self._land = land_of(town)
        self._has_overpasses = bool(town.roads.overpass_levels.any())
        #: Whether it changes as the car drives on.
        self.follows_car = self._has_overpasses or not self._land.is_bounded
        #: The level of the ego vehicle: -1 or 1 in a town with overpasses, and otherwise 0.
        self.level = 0
        self._window = self._land.window_at(scene.start.x, scene.start.y)
        self._take(self._window, self._level_at(scene.start))
        self._first_window = self._window
        self._appearance = usual_appearance(self.scenery.style, weather_of(scene))
        self._appearance_interval = -1

    @functools.cached_property
    def pavements(self) -> np.ndarray:
        """An array of PAVEMENT. The walkers stay in the window in which the episode began."""
        if self._scene.has_bubble and not self._scene.walkers:
            return _NO_PAVEMENTS
        return _pavements_of(self.town, self._first_window)

    def follow(self, pose: Pose) -> None:
        """Take the window and the level of a car at this pose."""
        window = self._land.window_at(pose.x, pose.y, self._window)
        level = self._level_at(pose)
        if (window, level) != (self._window, self.level):
            self._take(window, level)

    def _take(self, window: Window, level: int) -> None:
        self._window = window
        self.level = level
        self.scenery = _scenery(self.town, window, self._scene.scenery, self._scene.is_randomised)
        self.ground = self.scenery.ground_on(level)

    def _level_at(self, pose: Pose) -> int:
        """At an overpass, a car stays on the level that it has."""
        if not self._has_overpasses:
            return 0
        levels, is_at_overpass = self.town.levels
        point = self.town.nearest_point(pose)
        return self.level if self.level and is_at_overpass[point] else int(levels[point])

    def follow_weather(self, share: float) -> None:
        """Take the weather at this share of the route, unless domain randomisation decides the look."""
        if not self._scene.is_randomised:
            self._appearance = usual_appearance(self.scenery.style, weather_of(self._scene, share))

    def appearance(self, step: int) -> Appearance:
        interval = step // randomisation.APPEARANCE_STEPS
        if self._scene.is_randomised and interval != self._appearance_interval:
            random = SceneStream.APPEARANCE.of(self._scene.seed, interval)
            self._appearance = random_appearance(self.scenery.style, random)
            self._appearance_interval = interval
        return self._appearance
