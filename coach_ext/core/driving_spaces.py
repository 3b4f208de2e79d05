"""The names and spaces of a driving frame, shared by importers, backends and policies."""

import dataclasses
import enum

from coach_ext.core.spaces import Space, View

CAMERA = "forward_camera"
MEASUREMENTS = "measurements"
COMMAND = "high_level_command"
ACTION = "action"
SPEED = "forward_speed"
#: A network's output beside the action, where it has a speed head. In m/s.
PREDICTED_SPEED = "predicted_speed"
#: In a round of DAgger, what the policy would have done.
STUDENT_ACTION = "pupil_action"

_UNKNOWN_MOUNT = {"forward_m": 0.0, "up_m": 0.0, "pitch_deg": 0.0}

#: The rows of the benchmark's frame that the CoRL2017 dataset keeps, and those that CARLA's data collector does.
CORL2017_ROWS, COILTRAINE_ROWS = (115, 510), (90, 485)

COMMAND_NAMES = ("follow", "left", "right", "straight")
#: For a policy that asks for the two further commands.
ALL_COMMAND_NAMES = (*COMMAND_NAMES, "change_left", "change_right")
FOLLOW, LEFT, RIGHT, STRAIGHT, CHANGE_LEFT, CHANGE_RIGHT = range(6)
#: CARLA 0.8's codes. 0 is "goal reached", which the CIL paper's agent treats as following the lane.
CARLA_COMMANDS = {0: FOLLOW, 2: FOLLOW, 3: LEFT, 4: RIGHT, 5: STRAIGHT}

MEASUREMENT_SPACE = Space("vector", (1,), "float32", names=(SPEED,), units=("m/s",))
#: The next point of the route's sparse plan, from the car.
TARGET_POINT = "target_point"
TARGET_POINT_SPACE = Space("vector", (2,), "float32", names=("target_ahead", "target_right"), units=("m", "m"))
COMMAND_SPACE = Space("category", (), "uint8", names=COMMAND_NAMES)
ALL_COMMANDS_SPACE = Space("category", (), "uint8", names=ALL_COMMAND_NAMES)
ACTION_SPACE = Space(
    "vector", (3,), "float32", names=("steer", "throttle", "brake"), low=(-1.0, 0.0, 0.0), high=(1.0, 1.0, 1.0)
)
#: How far rounding may carry a control past its bounds.
CONTROL_SLACK = 1e-3
#: A label: where the car's centre is, in CARLA's coordinates, and its heading.
POSE, POSE_SPACE = "pose", Space("vector", (3,), "float32", names=("x", "y", "yaw"), units=("m", "m", "rad"))
EXECUTED_ACTION, ROUTE_AHEAD, TARGET_SPEED = "executed_action", "route_ahead", "target_speed"
ROUTE_POINTS, ROUTE_SPACING_M = 10, 2.0
LIGHT_STATES = ("green", "yellow", "red", "none")
#: How many semantic labels CARLA 0.8 has.
SEMANTIC_CLASSES = 13
#: What a recording in the town holds beside the observations and the action. It is never a policy's input.
LABELS = {
    POSE: POSE_SPACE,
    EXECUTED_ACTION: ACTION_SPACE,
    ROUTE_AHEAD: Space("vector", (ROUTE_POINTS, 2), "float32", units=("m",) * 2 * ROUTE_POINTS),
    TARGET_SPEED: Space("vector", (1,), "float32", names=(TARGET_SPEED,), units=("m/s",)),
    "light_state": Space("category", (), "uint8", names=LIGHT_STATES),
    "light_distance": Space("vector", (1,), "float32", names=("light_distance",), units=("m",)),
    "obstacle_distance": Space("vector", (1,), "float32", names=("obstacle_distance",), units=("m",)),
}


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


#: Which way a label steers when each takes the forward camera's place. The left one shows a car that points left.
SIDE_CAMERAS = {CameraTypes.LEFT.value: 1, CameraTypes.RIGHT.value: -1}
#: A recorded car that is slower than this counts as standing.
STANDING_SPEED_MPS = 0.3


def image_space(kind: str, height: int, width: int, view: View) -> Space:
    """`kind` is "colour", "depth" (in metres) or "label" (CARLA 0.8's semantic ids)."""
    if kind == "depth":
        return Space("image", (height, width, 1), "float32", names=("depth",), units=("m",), view=view)
    if kind == "label":
        return Space("image", (height, width, 1), "uint8", names=("label",), view=view)
    return Space("image", (height, width, 3), "uint8", view=view)


def camera_space(camera: str = CAMERA, height: int = 600, width: int = 800) -> Space:
    """A whole frame from the CoRL2017 benchmark's mounting."""
    yaw_deg = {CameraTypes.LEFT.value: -30.0, CameraTypes.RIGHT.value: 30.0}.get(camera, 0.0)
    kind = {CameraTypes.DEPTH.value: "depth", CameraTypes.SEGMENTATION.value: "label"}.get(camera, "colour")
    view = View.centred(height, width, 100, forward_m=2.0, up_m=1.4, pitch_deg=-15.0, yaw_deg=yaw_deg)
    return image_space(kind, height, width, view)


def foreign_camera_space(height: int, width: int, channels: int = 3) -> Space:
    """A picture from a camera whose mounting is unknown. Its height of 0 keeps it from passing for any other."""
    return Space("image", (height, width, channels), "uint8", view=View.centred(height, width, 90, **_UNKNOWN_MOUNT))


def cropped_camera_space(camera: str, rows: tuple[int, int]) -> Space:
    """These rows of the benchmark's frame, shrunk to 88x200."""
    whole = camera_space(camera)
    assert whole.view
    return dataclasses.replace(
        whole, shape=(88, 200, whole.shape[2]), view=whole.view.part(rows[0] / 600, rows[1] / 600, 0, 1)
    )


def corl2017_image_space() -> Space:
    return cropped_camera_space(CAMERA, CORL2017_ROWS)
