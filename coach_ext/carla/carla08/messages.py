"""The protobuf messages of CARLA 0.8.2 and 0.8.4, declared here so that no generated code or compiler is needed.

A server has three neighbouring ports. On the world port, a RequestNewEpisode is answered with a SceneDescription, and
then an EpisodeStart with an EpisodeReady. For each episode the client connects anew to the other two. In each step the
stream port sends a Measurements, each camera's image and an empty message, and the control port takes a Control.
"""

import struct
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto
from google.protobuf.message import Message

#: By its name, how far each of a server's ports is above the one that is given as its address.
PORT_OFFSETS = {"world": 0, "stream": 1, "control": 2}
#: Every message is preceded by its length in bytes.
LENGTH = struct.Struct("<I")
#: The layout of an ImageHeader.
IMAGE_HEADER = struct.Struct("<IQIIIf")
#: The kinds of a camera's post-processing, by their numbers in an ImageHeader.
POST_PROCESSINGS = ("None", "SceneFinal", "Depth", "SemanticSegmentation")
#: The `type` of a Sensor that is a camera.
CAMERA_SENSOR = 1


class ImageHeader(NamedTuple):
    """A header comes before a camera's pixels, in the same message."""

    sensor_id: int
    frame_number: int
    width: int
    height: int
    #: An index into POST_PROCESSINGS.
    post_processing: int
    field_of_view_deg: float


_PACKAGE = "carla08"
_MOVING_BODY = {1: "Transform transform", 3: "float forward_speed", 4: "BoundingBox bounding_box"}
#: By message and then by number, the type and the name of each field. A type that ends in [] is repeated.
#: Enumerations are declared as int32, and Agent's one-of as plain fields. On the wire they are the same.
_SCHEMA: dict[str, dict[int, str]] = {
    "Vector3D": {1: "float x", 2: "float y", 3: "float z"},
    "Rotation3D": {1: "float pitch", 2: "float yaw", 3: "float roll"},
    "Transform": {1: "Vector3D location", 2: "Vector3D orientation", 3: "Rotation3D rotation"},
    "BoundingBox": {1: "Transform transform", 2: "Vector3D extent"},
    "Sensor": {1: "fixed32 id", 2: "int32 type", 3: "string name"},
    "Vehicle": _MOVING_BODY,
    "Pedestrian": _MOVING_BODY,
    "TrafficLight": {1: "Transform transform", 2: "int32 state"},
    "Agent": {1: "fixed32 id", 2: "Vehicle vehicle", 3: "Pedestrian pedestrian", 4: "TrafficLight traffic_light"},
    "RequestNewEpisode": {1: "string ini_file"},
    "SceneDescription": {
        1: "Transform[] player_start_spots",
        2: "Sensor[] sensors",
        3: "string map_name",
        # This field is ours. `coach serve` names itself in it, so that its scores are never labelled as CARLA's.
        1000: "string builtin_version",
    },
    "EpisodeStart": {1: "uint32 player_start_spot_index"},
    "EpisodeReady": {1: "bool ready"},
    "Control": {1: "float steer", 2: "float throttle", 3: "float brake", 4: "bool hand_brake", 5: "bool reverse"},
    "PlayerMeasurements": {
        1: "Transform transform",
        3: "Vector3D acceleration",
        4: "float forward_speed",
        5: "float collision_vehicles",
        6: "float collision_pedestrians",
        7: "float collision_other",
        8: "float intersection_otherlane",
        9: "float intersection_offroad",
        10: "Control autopilot_control",
        12: "BoundingBox bounding_box",
    },
    "Measurements": {
        1: "uint32 platform_timestamp",
        2: "uint32 game_timestamp",
        3: "PlayerMeasurements player_measurements",
        4: "Agent[] non_player_agents",
        5: "uint64 frame_number",
    },
}


def _declare_field(message: DescriptorProto, number: int, declaration: str) -> None:
    """Add one of the schema's fields, such as "Agent[] non_player_agents", to a message's descriptor."""
    declared_type, name = declaration.split()
    is_repeated = declared_type.endswith("[]")
    element_type = declared_type.removesuffix("[]")
    field = message.field.add(name=name, number=number)
    field.label = FieldDescriptorProto.LABEL_REPEATED if is_repeated else FieldDescriptorProto.LABEL_OPTIONAL
    if element_type in _SCHEMA:
        field.type = FieldDescriptorProto.TYPE_MESSAGE
        field.type_name = f".{_PACKAGE}.{element_type}"
    else:
        field.type = getattr(FieldDescriptorProto, f"TYPE_{element_type.upper()}")


def _message_classes() -> dict[str, type[Message]]:
    """Return a class for each of the schema's messages, by its name."""
    file = descriptor_pb2.FileDescriptorProto(name=f"{_PACKAGE}.proto", package=_PACKAGE, syntax="proto3")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            _declare_field(message, number, declaration)
    # The pool is our own, so that a program can import CARLA's client as well.
    pool = descriptor_pool.DescriptorPool()
    descriptors = pool.AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: message_factory.GetMessageClass(descriptor) for name, descriptor in descriptors.items()}


_CLASSES = _message_classes()
# A class that is made at run time can serve in annotations only if it is declared as Any.
RequestNewEpisode: Any = _CLASSES["RequestNewEpisode"]
SceneDescription: Any = _CLASSES["SceneDescription"]
EpisodeStart: Any = _CLASSES["EpisodeStart"]
EpisodeReady: Any = _CLASSES["EpisodeReady"]
Control: Any = _CLASSES["Control"]
Measurements: Any = _CLASSES["Measurements"]


def framed(message: Message) -> bytes:
    """Return a message as it is sent: its length, and then its content."""
    content = message.SerializeToString()
    return LENGTH.pack(len(content)) + bytes(content)
