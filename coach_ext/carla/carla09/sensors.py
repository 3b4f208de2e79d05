"""The player's cameras and collision sensor."""

import queue
from typing import Any

import carla
import numpy as np

from coach_ext.carla.carla09.ownership import marked
from coach_ext.carla.remote.connection import Request, ServerLostError, decode_image
from coach_ext.core.spaces import Space
from coach_ext.driving import labels
from coach_ext.driving.world import EGO_ID, OBJECT, PEDESTRIAN, VEHICLE, Contact

_BLUEPRINTS = {
    (): "sensor.camera.rgb",
    ("depth",): "sensor.camera.depth",
    ("label",): "sensor.camera.semantic_segmentation",
}
#: By the first word of CARLA's id for a type. All else is scenery.
_ACTOR_KINDS = {"vehicle": VEHICLE, "walker": PEDESTRIAN}
_OLD_LABELS = {
    labels.NOTHING: "NONE Sky",
    labels.BUILDING: "Buildings",
    labels.FENCE: "Fences GuardRail",
    labels.PEDESTRIAN: "Pedestrians",
    labels.POLE: "Poles",
    labels.ROAD_LINE: "RoadLines",
    labels.ROAD: "Roads",
    labels.SIDEWALK: "Sidewalks",
    labels.VEGETATION: "Vegetation",
    labels.VEHICLE: "Car Truck Bus Train Motorcycle Bicycle Rider",
    labels.WALL: "Walls",
    labels.SIGN: "TrafficSigns TrafficLight",
}
#: From 0.9's labels to 0.8's, which every backend uses.
LABEL_TABLE = np.full(256, labels.OTHER, np.uint8)
for _label, _names in _OLD_LABELS.items():
    LABEL_TABLE[[int(getattr(carla.CityObjectLabel, name)) for name in _names.split()]] = _label


class Sensors:
    def __init__(self, world: Any, player: Any, request: Request, counts_kerbs: bool) -> None:
        """The Leaderboard does not count a touch of the kerb as a collision."""
        self._world, self._player, self._request, self._counts_kerbs = world, player, request, counts_kerbs
        self._actors: list[Any] = []
        self._pictures: dict[str, queue.SimpleQueue[Any]] = {}
        self._impacts: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def attach(self) -> None:
        library = self._world.get_blueprint_library()
        self._listen(library.find("sensor.other.collision"), carla.Transform(), self._impacts)
        for name, space in self._request.cameras.items():
            view, blueprint = space.view, library.find(_BLUEPRINTS[space.names])
            assert view
            for key, value in (
                ("image_size_y", space.shape[0]),
                ("image_size_x", space.shape[1]),
                ("fov", view.field_of_view_deg),
            ):
                blueprint.set_attribute(key, str(value))
            mount = carla.Transform(
                carla.Location(view.forward_m, view.right_m, view.up_m),
                carla.Rotation(pitch=view.pitch_deg, yaw=view.yaw_deg),
            )
            self._listen(blueprint, mount, self._pictures.setdefault(name, queue.SimpleQueue()))

    def _listen(self, blueprint: Any, mount: Any, inbox: queue.SimpleQueue[Any]) -> None:
        self._actors.append(self._world.spawn_actor(marked(blueprint, self._request), mount, attach_to=self._player))
        self._actors[-1].listen(inbox.put)

    def images(self, frame: int) -> dict[str, np.ndarray]:
        return {name: self._image(name, space, frame) for name, space in self._request.cameras.items()}

    def _image(self, name: str, space: Space, frame: int) -> np.ndarray:
        """Pictures arrive late, so those of earlier frames are passed over."""
        while True:
            try:
                picture = self._pictures[name].get(timeout=self._request.timeout_s)
            except queue.Empty:
                raise ServerLostError(f"{name} sent no picture of frame {frame}") from None
            if picture.frame > frame:
                raise ServerLostError(f"{name} skipped frame {frame}; is another client ticking the server?")
            if picture.frame == frame:
                image = decode_image(picture.raw_data, space)
                return LABEL_TABLE[image] if space.names == ("label",) else image

    def contacts(self) -> list[Contact]:
        """Return those since the last call. The sensor fires only on contact, so it is never waited for."""
        contacts = []
        while not self._impacts.empty():
            event = self._impacts.get()
            impulse = event.normal_impulse.length()
            type_id = event.other_actor.type_id if event.other_actor else ""
            kind = _ACTOR_KINDS.get(type_id.partition(".")[0])
            if kind is not None:
                contacts.append(Contact(event.other_actor.id, kind, impulse))
            elif self._counts_kerbs or "sidewalk" not in type_id:
                contacts.append(Contact(EGO_ID - 1, OBJECT, impulse))
        return contacts

    def remove(self) -> None:
        actors, self._actors = self._actors, []
        for sensor in actors:
            sensor.stop()  # Destroying a sensor that still listens can crash the server.
            sensor.destroy()
