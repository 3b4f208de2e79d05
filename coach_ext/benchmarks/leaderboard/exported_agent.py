"""A policy of coach-ext as an agent for the CARLA Leaderboard, 1.0 or 2.x. It needs ONNX Runtime and NumPy.

Keep policy.onnx and policy.json beside this file. It is written for Python 3.7, which Leaderboard 1.0 runs on.
"""

from __future__ import annotations

import collections
import json
import math
from pathlib import Path
from typing import Any

import carla
import numpy as np
import onnxruntime
from leaderboard.autoagents.autonomous_agent import AutonomousAgent, Track

EARTH_RADIUS_M, TICK_S = 6_378_137.0, 0.05
#: The policy's command for each of the Leaderboard's road options. Any other is 0, which follows the lane.
COMMANDS = {1: 1, 2: 2, 3: 3, 5: 4, 6: 5}
CHANGE_LEFT = 4
#: How far each GNSS fix pulls the position that is reckoned from the speed and the compass.
FIX_WEIGHT = 0.1


def get_entry_point() -> str:
    return "CoachAgent"


class Plan:
    """Gives the command and the target point as the policy had them in training. Places are x + iy."""

    def __init__(self, plan: list[Any], settings: dict[str, Any]) -> None:
        self._settings, self._index = settings, 0
        self._scale_m = EARTH_RADIUS_M * math.cos(math.radians(plan[0][0]["lat"]))
        self._places = np.array([self.place(point["lat"], point["lon"]) for point, _ in plan])
        self._along_m = np.concatenate([[0], np.cumsum(np.abs(np.diff(self._places)))])
        commands = np.array([COMMANDS.get(option.value, 0) for _, option in plan])
        starts = np.flatnonzero(np.diff(commands, prepend=-1))
        #: The first index, the last and the command of each turn and each change of lane.
        self._manoeuvres = [
            (starts[run], end - 1 if commands[end - 1] >= CHANGE_LEFT else min(end, len(plan) - 1), commands[end - 1])
            for run, end in enumerate([*starts[1:], len(plan)])
            if commands[end - 1]
        ]
        ends = {0, len(plan) - 1, *(index for item in self._manoeuvres for index in item[:2])}
        ends_m = self._along_m[sorted(ends | set(np.flatnonzero(commands >= CHANGE_LEFT)))]
        gaps = [np.arange(ends_m[index], end_m, settings["plan_gap_m"]) for index, end_m in enumerate(ends_m[1:])]
        self._sparse_m = np.concatenate([*gaps, ends_m[-1:]])

    def place(self, latitude: float, longitude: float) -> complex:
        return self._scale_m * complex(math.radians(longitude), -math.asinh(math.tan(math.radians(latitude))))

    def _at(self, along_m: Any) -> Any:
        return np.interp(along_m, self._along_m, self._places)

    def follow(self, place: complex, yaw: float, command_count: int) -> tuple[int, list[float]]:
        """The command, and the target point in metres ahead and to the right."""
        nearby_m = np.arange(max(self._index - 4, 0), self._index + 40) / 2
        along_m = nearby_m[np.abs(self._at(nearby_m) - place).argmin()]
        self._index = round(2 * float(along_m))
        reached = np.searchsorted(self._sparse_m, along_m + self._settings["target_reached_m"])
        target = (self._at(self._sparse_m.take(reached, mode="clip")) - place) * np.exp(-1j * yaw)
        ahead = [item for item in self._manoeuvres if self._along_m[item[1]] > along_m and item[2] < command_count]
        first, _, command = ahead[0] if ahead else (0, 0, 0)
        notice_m = self._settings["change_notice_m" if command >= CHANGE_LEFT else "turn_notice_m"]
        return command if self._along_m[first] - along_m <= notice_m else 0, [target.real, target.imag]


class CoachAgent(AutonomousAgent):
    def setup(self, path_to_conf_file: str) -> None:
        folder, self.track = Path(__file__).parent, Track.SENSORS
        self._settings = json.loads((folder / "policy.json").read_text(encoding="utf-8"))
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The simulator needs the cores.
        self._session = onnxruntime.InferenceSession(str(folder / "policy.onnx"), options, ["CPUExecutionProvider"])
        self._state = np.zeros((1, self._settings["state_size"]), np.float32)
        inputs = self._settings["inputs"]
        self._histories: dict[str, Any] = {
            name: collections.deque(maxlen=inputs[name]["lags"][0] + 1) for name in inputs
        }
        self._plan: Plan | None = None
        self._ticks, self._place, self._yaw, self._action = 0, 0j, 0.0, [0.0, 0.0, 1.0]

    def set_global_plan(self, global_plan_gps: list[Any], global_plan_world_coord: list[Any]) -> None:
        """2.x thins the plan to a point in 200 m, and the policy has learnt with one in 50 m, as in 1.0."""
        super().set_global_plan(global_plan_gps, global_plan_world_coord)
        self._dense_plan = global_plan_gps

    def sensors(self) -> list[dict[str, Any]]:
        centre = dict.fromkeys(("x", "y", "z", "roll", "pitch", "yaw"), 0.0)
        return [
            *self._settings["cameras"],
            {"type": "sensor.other.gnss", "id": "gnss", "sensor_tick": 0.01, **centre},
            {"type": "sensor.other.imu", "id": "imu", "sensor_tick": TICK_S, **centre},
            {"type": "sensor.speedometer", "id": "speed", "reading_frequency": 20},
        ]

    def run_step(self, input_data: dict[str, Any], timestamp: float) -> Any:
        self._plan = plan = self._plan or Plan(self._dense_plan, self._settings)
        speed, compass = input_data["speed"][1]["speed"], input_data["imu"][1][-1]
        self._yaw = self._yaw if math.isnan(compass) else compass - math.pi / 2
        self._place += speed * TICK_S * np.exp(1j * self._yaw)
        self._place += max(FIX_WEIGHT, 1 / (self._ticks + 1)) * (plan.place(*input_data["gnss"][1][:2]) - self._place)
        if not self._ticks % 2:  # The policy has learnt at 10 Hz.
            command, target = plan.follow(self._place, self._yaw, self._settings["command_count"])
            seen = {"measurements": [speed], "high_level_command": command, "target_point": target}
            self._decide(
                {**seen, **{item["id"]: input_data[item["id"]][1][..., 2::-1] for item in self._settings["cameras"]}}
            )
        self._ticks += 1
        return carla.VehicleControl(steer=self._action[0], throttle=self._action[1], brake=self._action[2])

    def _decide(self, seen: dict[str, Any]) -> None:
        inputs = {"policy_state": self._state} if self._state.size else {}
        for name, facts in self._settings["inputs"].items():
            history = self._histories[name]
            history.append(np.array(seen[name], facts["dtype"]))
            frames = [history[max(len(history) - 1 - lag, 0)] for lag in facts["lags"]]
            inputs[name] = (np.stack(frames) if frames[1:] else frames[0])[None]
        action, *state = self._session.run(None, inputs)
        self._action, self._state = action[0].tolist(), state[0] if state else self._state
