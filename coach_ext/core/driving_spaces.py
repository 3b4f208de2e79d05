"""The names and spaces of a driving frame, shared by importers, backends and policies."""

import dataclasses
import enum

from coach_ext.core.spaces import Space, View

# The observations beside the pictures.

MEASUREMENTS = "measurements"
#: The name of the one number among the measurements.
SPEED = "forward_speed"
MEASUREMENT_SPACE = Space("vector", (1,), "float32", names=(SPEED,), units=("m/s",))
#: A recorded car that is slower than this counts as standing.
STANDING_SPEED_MPS = 0.3

COMMAND = "high_level_command"
COMMAND_NAMES = ("follow", "left", "right", "straight")
#: A policy gets the two further commands only if it asks for them.
ALL_COMMAND_NAMES = (*COMMAND_NAMES, "change_left", "change_right")
FOLLOW, LEFT, RIGHT, STRAIGHT, CHANGE_LEFT, CHANGE_RIGHT = range(6)
#: Our commands, by CARLA 0.8's codes. 0 is "goal reached", which the CIL paper's agent treats as following the lane.
CARLA_COMMANDS = {0: FOLLOW, 2: FOLLOW, 3: LEFT, 4: RIGHT, 5: STRAIGHT}
#: Our commands, by the road options of CARLA 0.9 and its Leaderboard. -1 is "void".
ROAD_OPTION_COMMANDS = {-1: FOLLOW, 1: LEFT, 2: RIGHT, 3: STRAIGHT, 4: FOLLOW, 5: CHANGE_LEFT, 6: CHANGE_RIGHT}
COMMAND_SPACE = Space("category", (), "uint8", names=COMMAND_NAMES)
ALL_COMMANDS_SPACE = Space("category", (), "uint8", names=ALL_COMMAND_NAMES)

#: The next point of the route's sparse plan, as the car sees it.
TARGET_POINT = "target_point"
TARGET_POINT_SPACE = Space("vector", (2,), "float32", names=("target_ahead", "target_right"), units=("m", "m"))

# What a driver puts out.

ACTION = "action"
ACTION_SPACE = Space(
    "vector", (3,), "float32", names=("steer", "throttle", "brake"), low=(-1.0, 0.0, 0.0), high=(1.0, 1.0, 1.0)
)
#: How far rounding may carry a control past its bounds.
CONTROL_SLACK = 1e-3
#: The output of a network's speed head, in m/s.
PREDICTED_SPEED = "predicted_speed"
#: The outputs of a path head, which have the spaces of the labels ROUTE_AHEAD and TARGET_SPEED.
PATH = "path"
WANTED_SPEED = "wanted_speed"
#: What the policy would have done, in a round of DAgger.
STUDENT_ACTION = "pupil_action"

# The labels of a recording.

#: Where the car's centre is, in CARLA's coordinates, and its heading.
POSE = "pose"
POSE_SPACE = Space("vector", (3,), "float32", names=("x", "y", "yaw"), units=("m", "m", "rad"))
#: The controls that the car really got. They differ from the action where noise or a student drove.
EXECUTED_ACTION = "executed_action"
#: The path before the car: ROUTE_POINTS points, ROUTE_SPACING_M apart, in metres ahead of it and to its right.
ROUTE_AHEAD = "route_ahead"
ROUTE_POINTS = 10
ROUTE_SPACING_M = 2.0
#: Where the expert means to be after each of WAYPOINT_COUNT intervals, in metres ahead of the car and to its right.
WAYPOINTS = "waypoints"
WAYPOINT_COUNT = 8
WAYPOINT_INTERVAL_S = 0.25
#: The speed that the expert aims for.
TARGET_SPEED = "target_speed"
LIGHT_STATES = ("green", "yellow", "red", "none")
#: How far ahead the middle of the next stop sign's box is, whether the car has halted there or not.
STOP_SIGN_DISTANCE = "stop_sign_distance"
#: What a recording in the town holds beside the observations and the action. It is never a policy's input.
LABELS = {
    POSE: POSE_SPACE,
    EXECUTED_ACTION: ACTION_SPACE,
    ROUTE_AHEAD: Space("vector", (ROUTE_POINTS, 2), "float32", units=("m", "m") * ROUTE_POINTS),
    WAYPOINTS: Space("vector", (WAYPOINT_COUNT, 2), "float32", units=("m", "m") * WAYPOINT_COUNT),
    TARGET_SPEED: Space("vector", (1,), "float32", names=(TARGET_SPEED,), units=("m/s",)),
    "light_state": Space("category", (), "uint8", names=LIGHT_STATES),
    "light_distance": Space("vector", (1,), "float32", names=("light_distance",), units=("m",)),
    "obstacle_distance": Space("vector", (1,), "float32", names=("obstacle_distance",), units=("m",)),
    STOP_SIGN_DISTANCE: Space("vector", (1,), "float32", names=(STOP_SIGN_DISTANCE,), units=("m",)),
}

# The cameras.

CAMERA = "forward_camera"


class CameraTypes(enum.StrEnum):
    """The cameras of a car. The values are the names of their observations.

    Attributes:
        FRONT: "forward_camera", an RGB image of the view ahead.
        LEFT: "left_camera", the same turned 30 degrees to the left.
        RIGHT: "right_camera", the same turned 30 degrees to the right.
        DEPTH: "depth", the depth of each pixel of the view ahead, in metres.
        SEGMENTATION: "segmentation", CARLA 0.8's semantic label for each pixel of the view ahead.
    """

    FRONT = CAMERA
    LEFT = "left_camera"
    RIGHT = "right_camera"
    DEPTH = "depth"
    SEGMENTATION = "segmentation"


#: The sign of the steering that a label gains when each takes the forward camera's place. The left one shows what a
#: car that points too far left would see, so its label steers to the right.
SIDE_CAMERAS = {CameraTypes.LEFT.value: 1, CameraTypes.RIGHT.value: -1}
#: The names of a segmentation's channel, with the labels of CARLA 0.8 or of 0.9, and how many labels each has.
CARLA08_LABEL = "label"
CARLA09_LABEL = "label09"
SEMANTIC_CLASSES = {CARLA08_LABEL: 13, CARLA09_LABEL: 29}
#: The rows of the benchmark's frame that the CoRL2017 dataset keeps: the first, and the one after the last.
CORL2017_ROWS = (115, 510)
#: The rows that CARLA's data collector keeps.
COILTRAINE_ROWS = (90, 485)

#: The CoRL2017 benchmark's camera. Sizes are in pixels.
_FRAME_HEIGHT = 600
_FRAME_WIDTH = 800
_FIELD_OF_VIEW_DEG = 100
_MOUNT = {"forward_m": 2.0, "up_m": 1.4, "pitch_deg": -15.0}
#: The size to which both datasets shrink the rows that they keep.
CROPPED_SIZE = (88, 200)
#: Any camera that these do not list looks straight ahead, and gives colour.
_YAWS_DEG = {CameraTypes.LEFT.value: -30.0, CameraTypes.RIGHT.value: 30.0}
_IMAGE_KINDS = {CameraTypes.DEPTH.value: "depth", CameraTypes.SEGMENTATION.value: "label"}
#: No real camera is at a height of 0, so one whose mounting is unknown cannot pass for any other.
_UNKNOWN_MOUNT = {"forward_m": 0.0, "up_m": 0.0, "pitch_deg": 0.0}
_UNKNOWN_FIELD_OF_VIEW_DEG = 90


def image_space(kind: str, height: int, width: int, view: View) -> Space:
    """Return the space of a picture. `kind` is "colour", "depth" (in metres) or one of SEMANTIC_CLASSES."""
    if kind == "depth":
        return Space("image", (height, width, 1), "float32", names=("depth",), units=("m",), view=view)
    if kind in SEMANTIC_CLASSES:
        return Space("image", (height, width, 1), "uint8", names=(kind,), view=view)
    return Space("image", (height, width, 3), "uint8", view=view)


def label_count(space: Space) -> int:
    """Return how many labels a segmentation has, and 0 for any other space."""
    is_one_picture = space.kind == "image" and len(space.names) == 1
    return SEMANTIC_CLASSES.get(space.names[0], 0) if is_one_picture else 0


def camera_space(camera: str = CAMERA, height: int = _FRAME_HEIGHT, width: int = _FRAME_WIDTH) -> Space:
    """Return the space of a whole frame of one of the `CameraTypes`, mounted as in the CoRL2017 benchmark."""
    view = View.centred(height, width, _FIELD_OF_VIEW_DEG, **_MOUNT, yaw_deg=_YAWS_DEG.get(camera, 0.0))
    return image_space(_IMAGE_KINDS.get(camera, "colour"), height, width, view)


def foreign_camera_space(height: int, width: int, channels: int = 3) -> Space:
    """Return the space of a picture from a camera whose mounting is unknown."""
    view = View.centred(height, width, _UNKNOWN_FIELD_OF_VIEW_DEG, **_UNKNOWN_MOUNT)
    return Space("image", (height, width, channels), "uint8", view=view)


def cropped_camera_space(camera: str, rows: tuple[int, int]) -> Space:
    """Return the space of these rows of the benchmark's frame, shrunk to 88x200."""
    whole = camera_space(camera)
    assert whole.view
    top_row, end_row = rows
    view = whole.view.part(top=top_row / _FRAME_HEIGHT, bottom=end_row / _FRAME_HEIGHT, left=0, right=1)
    channels = whole.shape[2]
    return dataclasses.replace(whole, shape=(*CROPPED_SIZE, channels), view=view)


def corl2017_image_space() -> Space:
    """Return the space of the CoRL2017 dataset's pictures."""
    return cropped_camera_space(CAMERA, CORL2017_ROWS)
