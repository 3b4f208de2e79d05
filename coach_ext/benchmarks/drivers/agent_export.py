"""Writes what an exported policy needs beside it to be an agent of the Leaderboard."""

import json
import math
from dataclasses import asdict
from pathlib import Path

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.drivers.agent_sensors import FARTHEST_SENSOR_M
from coach_ext.benchmarks.drivers.finding import check_drivable
from coach_ext.benchmarks.leaderboard.entry import unofficial_fields
from coach_ext.carla.carla09.kind import CARLA09
from coach_ext.core import console
from coach_ext.core.camera import Camera
from coach_ext.core.cars import other_car_note
from coach_ext.core.command_timing import COMMAND_TIMINGS, HOLD_RADIUS_M, TARGET_REACHED_M
from coach_ext.core.driving_spaces import COMMAND, MEASUREMENT_SPACE, MEASUREMENTS, TARGET_POINT
from coach_ext.core.errors import InputError
from coach_ext.core.files import write_output
from coach_ext.core.lidar import FULL_CELL_POINTS, GROUND_TOP_M, LidarHistogram
from coach_ext.core.spaces import Space
from coach_ext.filters.pipeline import is_privileged
from coach_ext.policy.saved import SavedPolicy

AGENT_NAME = "agent.py"
MODEL_NAME = "policy.onnx"
SETTINGS_NAME = "policy.json"


def _camera_entry(name: str, key: str, space: Space) -> dict[str, object]:
    """Return the Leaderboard's sensor for one of a policy's inputs. Raises InputError if it has none."""
    camera = Camera.of_space(space) if space.is_colour_image else None
    if not camera or math.hypot(camera.forward_m, camera.right_m, camera.up_m) > FARTHEST_SENSOR_M:
        raise InputError(
            f"{name} takes {key} ({space}), and the Leaderboard offers it only the speed, LiDAR, and RGB cameras "
            f"within {FARTHEST_SENSOR_M:g} m of the car's centre. Train it without that input."
        )
    return {
        "type": "sensor.camera.rgb",
        "id": key,
        "width": camera.width,
        "height": camera.height,
        "fov": round(camera.fov_deg, 6),
        "x": camera.forward_m,
        "y": camera.right_m,
        "z": camera.up_m,
        "roll": 0.0,
        "pitch": camera.pitch_deg,
        "yaw": camera.yaw_deg,
    }


def _lidar_entry(name: str, key: str, space: Space) -> dict[str, object]:
    """Return the Leaderboard's sensor for a LiDAR's histogram, and how that is made of its points."""
    lidar = LidarHistogram.of_space(space)
    own = unofficial_fields(lidar)
    if own or math.hypot(lidar.forward_m, lidar.right_m, lidar.up_m) > FARTHEST_SENSOR_M:
        raise InputError(
            f"{name} takes {key}, and the Leaderboard offers only the default LiDAR, within {FARTHEST_SENSOR_M:g} m "
            f"of the car's centre. Train it with the default {', '.join(own) or 'mounting'}."
        )
    mounting = {"x": lidar.forward_m, "y": lidar.right_m, "z": lidar.up_m}
    angles = {"roll": lidar.roll_deg, "pitch": lidar.pitch_deg, "yaw": lidar.yaw_deg}
    return {
        "sensor": {"type": "sensor.lidar.ray_cast", "id": key, **mounting, **angles},
        "axes": lidar.axes.tolist(),
        **{field: getattr(lidar, field) for field in ("ahead_m", "behind_m", "aside_m", "cell_m")},
        "ground_top_m": GROUND_TOP_M,
        "full_cell_points": FULL_CELL_POINTS,
    }


def agent_settings(name: str, policy: SavedPolicy) -> dict[str, object]:
    """Return the content of policy.json. Raises InputError for a policy that the Leaderboard's sensors cannot feed."""
    check_drivable(name, policy, BackendChoice(CARLA09.name))
    inputs = policy.spec.inputs
    if is_privileged(inputs):
        raise InputError(
            f"{name} takes a privileged sensor, which the Leaderboard lacks. Let it teach a camera student."
        )
    other_car = other_car_note(name, policy.spec.only_car, "mkz")
    if other_car:
        console.warn(other_car)
    cameras = []
    lidars = []
    for key, pipeline in inputs.items():
        is_speed = key == MEASUREMENTS and pipeline.raw == MEASUREMENT_SPACE
        if pipeline.raw.scan:
            lidars.append(_lidar_entry(name, key, pipeline.raw))
        elif key not in (COMMAND, TARGET_POINT) and not is_speed:
            cameras.append(_camera_entry(name, key, pipeline.raw))
    timing = policy.spec.history.command_timing or COMMAND_TIMINGS["Leaderboard"]
    return {
        "cameras": cameras,
        "lidars": lidars,
        "inputs": {
            key: {"lags": pipeline.lags, "dtype": "int64" if key == COMMAND else pipeline.raw.dtype}
            for key, pipeline in inputs.items()
        },
        "state_size": policy.spec.state_size,
        "command_count": len(inputs[COMMAND].raw.names) if COMMAND in inputs else 0,
        "target_reached_m": TARGET_REACHED_M,
        "hold_radius_m": HOLD_RADIUS_M,
        **asdict(timing),
    }


def write_agent(folder: Path, settings: dict[str, object], digest: str) -> None:
    write_output(folder / SETTINGS_NAME, json.dumps(settings, indent=2) + "\n")
    # With the digest, a benchmark tells this agent from one of another policy.
    source = Path(__file__).with_name("exported_agent.py").read_text(encoding="utf-8")
    write_output(folder / AGENT_NAME, f"{source}\n\n# The policy's SHA-256 is {digest}.\n")
