"""The protobuf messages of CARLA 0.8.2 and 0.8.4, declared here so that no generated code or compiler is needed."""

import struct
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

#: Every message is preceded by its length.
LENGTH = struct.Struct("<I")
#: Before a camera's pixels: sensor id, frame number, width, height, kind of image and field of view.
IMAGE_HEADER = struct.Struct("<IQIIIf")
#: By the kind's number in that header.
IMAGE_KINDS = ("None", "SceneFinal", "Depth", "SemanticSegmentation")
CAMERA_SENSOR = 1

_MOVING = {1: "Transform transform", 3: "float forward_speed", 4: "BoundingBox bounding_box"}
# Enumerations are declared as int32, and Agent's one-of as plain fields. On the wire they are the same.
_SCHEMA: dict[str, dict[int, str]] = {
    "Vector3D": {1: "float x", 2: "float y", 3: "float z"},
    "Rotation3D": {1: "float pitch", 2: "float yaw", 3: "float roll"},
    "Transform": {1: "Vector3D location", 2: "Vector3D orientation", 3: "Rotation3D rotation"},
    "BoundingBox": {1: "Transform transform", 2: "Vector3D extent"},
    "Sensor": {1: "fixed32 id", 2: "int32 type", 3: "string name"},
    "Vehicle": _MOVING,
    "Pedestrian": _MOVING,
    "TrafficLight": {1: "Transform transform", 2: "int32 state"},
    "Agent": {1: "fixed32 id", 2: "Vehicle vehicle", 3: "Pedestrian pedestrian", 4: "TrafficLight traffic_light"},
    "RequestNewEpisode": {1: "string ini_file"},
    # Field 1000 is ours. `coach serve` names itself in it, so that its scores are never labelled as CARLA's.
    "SceneDescription": {
        1: "Transform[] player_start_spots",
        2: "Sensor[] sensors",
        3: "string map_name",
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


def _build() -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="carla08.proto", package="carla08", syntax="proto3")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            kind, name = declaration.replace("[]", "").split()
            label = kinds.LABEL_REPEATED if "[]" in declaration else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if kind in _SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".carla08.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    # A pool of our own, so that a program can import CARLA's client as well.
    descriptors = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: message_factory.GetMessageClass(descriptor) for name, descriptor in descriptors.items()}


_CLASSES = _build()
RequestNewEpisode, SceneDescription = _CLASSES["RequestNewEpisode"], _CLASSES["SceneDescription"]
EpisodeStart, EpisodeReady = _CLASSES["EpisodeStart"], _CLASSES["EpisodeReady"]
Control, Measurements = _CLASSES["Control"], _CLASSES["Measurements"]


def framed(message: Any) -> bytes:
    content = message.SerializeToString()
    return LENGTH.pack(len(content)) + bytes(content)
