"""Writes what an exported policy needs beside it to be an agent of the Leaderboard."""

import json
import math
from pathlib import Path
from typing import Any

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.drivers.finding import check_drivable
from coach_ext.benchmarks.drivers.leaderboard_agent import FARTHEST_SENSOR_M
from coach_ext.core.camera import Camera
from coach_ext.core.driving_spaces import COMMAND, MEASUREMENT_SPACE, MEASUREMENTS, TARGET_POINT
from coach_ext.core.errors import InputError
from coach_ext.core.files import write_output
from coach_ext.driving import navigator as planner
from coach_ext.driving.roads import route
from coach_ext.policy.saved import SavedPolicy

AGENT_NAME, MODEL_NAME, SETTINGS_NAME = "agent.py", "policy.onnx", "policy.json"


def agent_settings(name: str, policy: SavedPolicy) -> dict[str, Any]:
    """Refuses a policy that the Leaderboard's sensors cannot feed."""
    check_drivable(name, policy, BackendChoice("carla09"))
    cameras, inputs = [], policy.spec.inputs
    for key, pipeline in inputs.items():
        if key in (COMMAND, TARGET_POINT) or (key, pipeline.raw) == (MEASUREMENTS, MEASUREMENT_SPACE):
            continue
        camera = Camera.of_space(pipeline.raw) if pipeline.raw.is_colour_image else None
        if not camera or math.hypot(camera.forward_m, camera.right_m, camera.up_m) > FARTHEST_SENSOR_M:
            raise InputError(
                f"{name} takes {key} ({pipeline.raw}), and the Leaderboard offers it only the speed, and RGB cameras "
                f"within {FARTHEST_SENSOR_M:g} m of the car's centre. Train it without that input."
            )
        mount = {
            "x": camera.forward_m,
            "y": camera.right_m,
            "z": camera.up_m,
            "roll": 0.0,
            "pitch": camera.pitch_deg,
            "yaw": camera.yaw_deg,
        }
        cameras.append(
            {
                "type": "sensor.camera.rgb",
                "id": key,
                "width": camera.width,
                "height": camera.height,
                "fov": round(camera.fov_deg, 6),
            }
            | mount
        )
    return {
        "cameras": cameras,
        "inputs": {
            key: {"lags": item.lags, "dtype": "int64" if key == COMMAND else item.raw.dtype}
            for key, item in inputs.items()
        },
        "state_size": policy.spec.state_ends[-1],
        "command_count": len(inputs[COMMAND].raw.names) if COMMAND in inputs else 0,
        "plan_gap_m": route.SPARSE_M,
        "target_reached_m": planner.TARGET_REACHED_M,
        "turn_notice_m": planner.TURN_NOTICE_M,
        "change_notice_m": planner.CHANGE_NOTICE_M,
    }


def write_agent(folder: Path, settings: dict[str, Any], digest: str) -> None:
    write_output(folder / SETTINGS_NAME, json.dumps(settings, indent=2) + "\n")
    # With the digest, a benchmark tells this agent from one of another policy.
    source = Path(__file__).with_name("exported_agent.py").read_text(encoding="utf-8")
    write_output(folder / AGENT_NAME, f"{source}\n\n# The policy's SHA-256 is {digest}.\n")
