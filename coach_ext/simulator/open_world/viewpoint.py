"""Shows the part of an open world that is round one place to the simulator's sensors."""

import dataclasses
from collections.abc import Callable

import numpy as np

from coach_ext.core.spaces import Space
from coach_ext.driving.compiled import in_parallel
from coach_ext.driving.roads.town import Town
from coach_ext.driving.sensors.objects import level_span_m
from coach_ext.driving.weathers import weather_of
from coach_ext.driving.world import ACTOR, BOX_FIELDS, FOOTPRINT, Pose, RouteWeather, Scene
from coach_ext.simulator.rendering.appearance import Appearance, usual_appearance
from coach_ext.simulator.sensors.ranging import Sweep
from coach_ext.simulator.setting import Setting
from coach_ext.simulator.state import CONTACT, INTENT, STATUS, UNSEEN, Worlds

#: No sensor reaches farther.
_REACH_M = 130.0
_SHARED_FIELDS = (*(name for name, _ in BOX_FIELDS), "speed", "kind", "id", "z")
_SLOT = np.zeros(1, int)


@dataclasses.dataclass(frozen=True)
class Moment:
    """What all sensors share in one step."""

    #: An array of BODY.
    bodies: np.ndarray
    step: int
    step_s: float
    sky: RouteWeather
    #: It returns the state of each of a town's lights.
    lights_of: Callable[[Town], np.ndarray]


class Viewpoint:
    """It follows one carrier of sensors, and has the scenery round that."""

    def __init__(self, town: Town, pose: Pose) -> None:
        self._setting = Setting(town.around(pose.x, pose.y), Scene(pose))

    @property
    def props(self) -> np.ndarray:
        """The scenery, as an array of PROP."""
        return self._setting.scenery.props

    def follow(self, pose: Pose) -> None:
        town = self._setting.town.around(pose.x, pose.y)
        if town is self._setting.town:
            self._setting.follow(pose)
        else:
            self._setting = Setting(town, Scene(pose))

    def picture(self, moment: Moment, carrier: np.void, space: Space) -> np.ndarray:
        """Return the frame of a camera on a BODY, which need not be one of the world's."""
        images = np.empty((1, *space.shape), space.dtype)
        worlds = self._worlds(moment, carrier)
        renderer = self._setting.scenery.renderer
        in_parallel(renderer.jobs(images, [0], _SLOT, worlds, space, self._appearance(moment), self._setting.ground))
        return np.asarray(images[0])

    def sweep(self, moment: Moment, carrier: np.void, seed: int) -> Sweep:
        """Return what a LiDAR or a radar on a BODY reads."""
        lighting = self._appearance(moment).lighting
        return Sweep(self._worlds(moment, carrier), 0, seed, self._setting.scenery.renderer, lighting)

    def _appearance(self, moment: Moment) -> Appearance:
        weather = weather_of(Scene(Pose(0, 0, 0), sky=moment.sky))
        return usual_appearance(self._setting.scenery.style, weather)

    def _worlds(self, moment: Moment, carrier: np.void) -> Worlds:
        """Return one flat world, with the carrier as its ego vehicle, and the bodies that are near and on its level."""
        bodies = moment.bodies
        distances_m = np.hypot(bodies["x"] - carrier["x"], bodies["y"] - carrier["y"])
        is_on_level = np.abs(bodies["z"] - carrier["z"]) < level_span_m(distances_m)
        is_seen = (bodies["model"] != UNSEEN) & (bodies["dead_s"] == 0) & (bodies["id"] != carrier["id"])
        shown = np.concatenate([np.array([carrier]), bodies[is_seen & is_on_level & (distances_m < _REACH_M)]])

        actors = np.zeros(len(shown), ACTOR)
        intents = np.zeros(len(shown), INTENT)
        for name in _SHARED_FIELDS:
            actors[name] = shown[name]
        for name in ("model", "look", "label"):
            intents[name] = shown[name]
        intents["height_m"] = 2 * shown["half_height"]
        statuses = np.zeros(1, STATUS)
        statuses["step"] = moment.step
        statuses["step_s"] = moment.step_s
        statuses["ends"] = len(shown)
        lights = moment.lights_of(self._setting.town)[None]
        return Worlds(
            statuses=statuses,
            actors=actors[None],
            intents=intents[None],
            contacts=np.zeros((1, 1), CONTACT),
            footprints=np.zeros(1, FOOTPRINT),
            lights=lights,
            held_lights=lights,
            light_offsets_s=np.zeros((1, 1)),
            lines=np.zeros((1, 1, 3)),
            ways=np.zeros((1, 1, 3)),
            listed_rows=np.zeros((1, 1), np.int64),
        )
