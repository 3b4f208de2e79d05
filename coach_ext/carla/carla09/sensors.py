"""The ego vehicle's cameras and its collision sensor."""

import queue

import carla
import numpy as np

from coach_ext.carla.carla09.ownership import marked_as_ours
from coach_ext.carla.remote.actors import SCENERY_ID
from coach_ext.carla.remote.connection import Request, ServerLostError
from coach_ext.carla.remote.images import decode_image, image_kind
from coach_ext.core.driving_spaces import CARLA08_LABEL, CARLA09_LABEL
from coach_ext.core.spaces import Space
from coach_ext.driving import labels
from coach_ext.driving.world import OBJECT, PEDESTRIAN, VEHICLE, Contact

#: By the kind of image, the id of the camera's blueprint.
_CAMERA_BLUEPRINTS = {
    "colour": "sensor.camera.rgb",
    "depth": "sensor.camera.depth",
    CARLA08_LABEL: "sensor.camera.semantic_segmentation",
    CARLA09_LABEL: "sensor.camera.semantic_segmentation",
}
#: By the first word of CARLA's id for a type, the kind of actor. All other types are scenery.
_ACTOR_KINDS = {"vehicle": VEHICLE, "walker": PEDESTRIAN}


class Sensors:
    """The sensors of one episode. Their data arrives on the library's threads, and waits in a queue for each."""

    def __init__(self, world: carla.World, ego: carla.Vehicle, request: Request, counts_kerbs: bool) -> None:
        """`counts_kerbs` says whether a touch of the kerb is a contact. For the Leaderboard it is none."""
        self._world = world
        self._ego = ego
        self._request = request
        self._counts_kerbs = counts_kerbs
        self._spawned: list[carla.Sensor] = []
        #: By the name of each camera, its images that have not been read.
        self._image_queues: dict[str, queue.SimpleQueue[carla.Image]] = {}
        self._collision_queue: queue.SimpleQueue[carla.CollisionEvent] = queue.SimpleQueue()

    def attach(self) -> None:
        """Spawn the collision sensor and the request's cameras on the ego vehicle."""
        library = self._world.get_blueprint_library()
        self._attach_sensor(library.find("sensor.other.collision"), carla.Transform(), self._collision_queue)
        for name, space in self._request.cameras.items():
            self._attach_camera(library, name, space)

    def images(self, frame_number: int) -> dict[str, np.ndarray]:
        """Wait for each camera's image of this frame, and return them by name. Raises ServerLostError if one fails."""
        images = {}
        for name, space in self._request.cameras.items():
            sent = self._wait_for_image(name, frame_number)
            image = decode_image(sent.raw_data, space)
            images[name] = labels.TO_CARLA08[image] if image_kind(space) == CARLA08_LABEL else image
        return images

    def take_contacts(self) -> list[Contact]:
        """Return the contacts since the last call. The sensor fires only on contact, so it is never waited for."""
        contacts = []
        while not self._collision_queue.empty():
            contact = self._contact_of(self._collision_queue.get())
            if contact:
                contacts.append(contact)
        return contacts

    def remove(self) -> None:
        sensors = self._spawned
        self._spawned = []
        for sensor in sensors:
            sensor.stop()  # Destroying a sensor that still listens can crash the server.
            sensor.destroy()

    def _attach_camera(self, library: carla.BlueprintLibrary, name: str, space: Space) -> None:
        height, width, _ = space.shape
        view = space.view
        assert view
        blueprint = library.find(_CAMERA_BLUEPRINTS[image_kind(space)])
        blueprint.set_attribute("image_size_y", str(height))
        blueprint.set_attribute("image_size_x", str(width))
        blueprint.set_attribute("fov", str(view.field_of_view_deg))
        mount = carla.Transform(
            carla.Location(view.forward_m, view.right_m, view.up_m),
            carla.Rotation(pitch=view.pitch_deg, yaw=view.yaw_deg),
        )
        self._image_queues[name] = queue.SimpleQueue()
        self._attach_sensor(blueprint, mount, self._image_queues[name])

    def _attach_sensor(
        self, blueprint: carla.ActorBlueprint, mount: carla.Transform, inbox: queue.SimpleQueue[carla.SensorData]
    ) -> None:
        sensor = self._world.spawn_actor(marked_as_ours(blueprint, self._request), mount, attach_to=self._ego)
        self._spawned.append(sensor)
        sensor.listen(inbox.put)

    def _wait_for_image(self, camera: str, frame_number: int) -> carla.Image:
        """Return a camera's image of this frame. Images arrive late, so those of earlier frames are passed over."""
        while True:
            try:
                image = self._image_queues[camera].get(timeout=self._request.timeout_s)
            except queue.Empty:
                raise ServerLostError(f"{camera} sent no picture of frame {frame_number}") from None
            if image.frame > frame_number:
                raise ServerLostError(f"{camera} skipped frame {frame_number}; is another client ticking the server?")
            if image.frame == frame_number:
                return image

    def _contact_of(self, event: carla.CollisionEvent) -> Contact | None:
        """Return the contact that an event reports, or None for a touch of the kerb that does not count."""
        impulse = event.normal_impulse.length()
        type_id = event.other_actor.type_id if event.other_actor else ""
        first_word = type_id.partition(".")[0]
        if first_word in _ACTOR_KINDS:
            return Contact(event.other_actor.id, _ACTOR_KINDS[first_word], impulse)
        if "sidewalk" in type_id and not self._counts_kerbs:
            return None
        return Contact(SCENERY_ID, OBJECT, impulse)
