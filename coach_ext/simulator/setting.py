"""What a world has beside its actors and lights: its town, its scenery, its car and how it looks."""

import functools

from coach_ext.driving.car import CARS
from coach_ext.driving.roads.ground import Ground, build_ground
from coach_ext.driving.roads.town import Town
from coach_ext.driving.weathers import weather_of
from coach_ext.driving.world import Pose, Scene, SceneStream
from coach_ext.simulator import randomisation
from coach_ext.simulator.rendering.appearance import Appearance, random_appearance, usual_appearance
from coach_ext.simulator.rendering.renderer import Renderer
from coach_ext.simulator.scenery import build_scenery
from coach_ext.simulator.styles import randomised_style, style_of


class Scenery:
    """One layout of the buildings and trees that line a town's roads."""

    def __init__(self, town: Town, layout: int, is_randomised: bool) -> None:
        self.town = town
        self.style = randomised_style(town, layout) if is_randomised else style_of(town, layout)
        #: An array of boxes, which cars collide with.
        self.props = build_scenery(town, build_ground(town), layout, self.style)

    @functools.cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.town, build_ground(self.town), self.props, self.style)


_scenery = functools.lru_cache(maxsize=4)(Scenery)


@functools.cache
def _has_overpasses(town: Town) -> bool:
    return bool(town.roads.overpass_levels.any())


class Setting:
    """The surroundings of one slot's episode."""

    def __init__(self, town: Town, scene: Scene) -> None:
        self._scene = scene
        self.town = town
        self.scenery = _scenery(town, scene.scenery, scene.is_randomised)
        self.car = CARS[scene.rules.car]
        if scene.is_randomised:
            self.car = randomisation.random_car(self.car, SceneStream.CAR.of(scene.seed))
        #: The level of the ego vehicle: -1 or 1 in a town with overpasses, and otherwise 0.
        self.level = 0
        self.follow_level(scene.start)
        self._appearance = usual_appearance(self.scenery.style, weather_of(scene))
        self._appearance_interval = -1

    @property
    def ground(self) -> Ground:
        """The ground of the ego vehicle's level."""
        return build_ground(self.town, self.level)

    def follow_level(self, pose: Pose) -> None:
        """Take the level of a car at this pose. At an overpass, it stays on the one that it has."""
        if not _has_overpasses(self.town):
            return
        levels, is_at_overpass = self.town.levels
        point = self.town.nearest_point(pose)
        if not (self.level and is_at_overpass[point]):
            self.level = int(levels[point])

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
