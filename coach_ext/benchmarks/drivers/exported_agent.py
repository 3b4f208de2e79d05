"""A policy of coach-ext as an agent for the CARLA Leaderboard, 1.0 or 2.x. It needs ONNX Runtime and NumPy.

Keep policy.onnx and policy.json beside this file. It is written for Python 3.7, which Leaderboard 1.0 runs on.
"""

from __future__ import annotations

import argparse
import collections
import json
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import carla
import numpy as np
import onnxruntime
from leaderboard.autoagents.autonomous_agent import AutonomousAgent, Track

EARTH_RADIUS_M = 6_378_137.0
TICK_S = 0.05
#: The policy has learnt at 10 Hz.
TICKS_PER_DECISION = 2
FOLLOW = 0
#: The commands for a change of lane to the left and to the right. Those of a junction are 1 to 3.
LANE_CHANGES = (4, 5)
#: The policy's command for each of the Leaderboard's road options. Any other is FOLLOW.
COMMANDS = {1: 1, 2: 2, 3: 3, 5: 4, 6: 5}
#: Two points of the plan that are farther apart belong to two changes of lane.
LONGEST_CHANGE_M = 25.0
#: A car that is farther from a point has not passed it, but is on a bend that leads to it.
PASSING_REACH_M = 15.0
#: A straight line between two points may be this much shorter than the road.
GAP_SLACK_M = 25.0
#: How far each GNSS fix pulls the position that is reckoned from the speed and the compass.
FIX_WEIGHT = 0.1
#: CARLA 0.9.16 projects its maps by a transverse Mercator with this scale.
TRANSVERSE_SCALE = 0.9996


def get_entry_point() -> str:
    return "CoachAgent"


class Manoeuvre(NamedTuple):
    """A junction or a change of lane. Its distances are along the plan."""

    enter_m: float
    leave_m: float
    command: int
    centre: complex


def chosen_track() -> Track:
    """Return the track that the evaluator was started for, since it rejects an agent of any other."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--track", default=os.environ.get("CHALLENGE_TRACK_CODENAME", "SENSORS"))
    name = parser.parse_known_args()[0].track
    return Track.__members__.get(name, Track.SENSORS)


def place_of(transform: Any) -> complex:
    return complex(transform.location.x, transform.location.y)


def mercator(latitude_deg: float, longitude_deg: float) -> complex:
    """Return a place in radians, with the axes of CARLA's maps."""
    return complex(math.radians(longitude_deg), -math.asinh(math.tan(math.radians(latitude_deg))))


class Locator:
    """Reckons the car's pose from its speed and its compass, and pulls that towards the fixes of its GNSS.

    The evaluator's plan is always in Mercator's projection, and so are the fixes up to CARLA 0.9.15. In 0.9.16 they
    are in a transverse one, and their latitude has the other sign. Both are followed, and the one counts whose fixes
    have surprised less.
    """

    def __init__(self, gps_plan: list[Any], world_plan: list[Any]) -> None:
        places = np.array([place_of(transform) for transform, _ in world_plan])
        projected = np.array([mercator(point["lat"], point["lon"]) for point, _ in gps_plan])
        far = np.abs(places - places[0]).argmax()
        rough_radius_m = abs(places[far] - places[0]) / abs(projected[far] - projected[0])
        origin = projected[0] - places[0] / rough_radius_m
        self._origin_latitude = math.atan(math.sinh(-origin.imag))
        # Places are only float32, so the radius is known better from the latitude than from a short plan.
        self._radius_m = EARTH_RADIUS_M * math.cos(self._origin_latitude)
        self._origin = projected[0] - places[0] / self._radius_m
        self._origin_latitude = math.atan(math.sinh(-self._origin.imag))
        self._places = np.full(2, places[0])
        self._surprises_m = np.zeros(2)
        self._fix_count = 0
        self.yaw = math.radians(world_plan[0][0].rotation.yaw)

    @property
    def place(self) -> complex:
        return complex(self._places[self._surprises_m.argmin()])

    def _transverse(self, latitude_deg: float, longitude_deg: float) -> complex:
        latitude = math.radians(latitude_deg)
        east = math.radians(longitude_deg) - self._origin.real
        x = math.atanh(math.cos(latitude) * math.sin(east))
        y = math.atan2(math.tan(latitude), math.cos(east)) - self._origin_latitude
        return TRANSVERSE_SCALE * EARTH_RADIUS_M * complex(x, y)

    def update(self, latitude_deg: float, longitude_deg: float, compass: float, speed: float) -> None:
        """Take the readings of the next tick. The first fixes are averaged."""
        if not math.isnan(compass):
            self.yaw = compass - math.pi / 2
        self._places += speed * TICK_S * np.exp(1j * self.yaw)
        usual = self._radius_m * (mercator(latitude_deg, longitude_deg) - self._origin)
        misses = np.array([usual, self._transverse(latitude_deg, longitude_deg)]) - self._places
        self._surprises_m += np.abs(misses)
        self._fix_count += 1
        self._places += max(FIX_WEIGHT, 1 / self._fix_count) * misses


class Histogram:
    """Makes a LiDAR's picture from above. A tick has half a turn, so the last half is kept, and moved along."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.sensor = settings["sensor"]
        self._settings = settings
        #: The last two halves. Each has its points' places on the car, and their heights.
        self._halves: list[tuple[np.ndarray, np.ndarray]] = []

    def update(self, points: np.ndarray, moved_m: float, turned: float) -> None:
        """Take a tick's points, and how far the car has moved and turned since the last."""
        mounting = [self.sensor[axis] for axis in "xyz"]
        ahead_m, right_m, up_m = (points[:, :3] @ np.array(self._settings["axes"]) + mounting).T
        earlier = [((places - moved_m) * np.exp(-1j * turned), heights_m) for places, heights_m in self._halves[-1:]]
        self._halves = [*earlier, (ahead_m + 1j * right_m, up_m)]

    def picture(self) -> np.ndarray:
        settings = self._settings
        places, heights_m = (np.concatenate(parts) for parts in zip(*self._halves))  # noqa: B905  # Python 3.7.
        length_m = settings["ahead_m"] + settings["behind_m"]
        counts, _ = np.histogramdd(
            [
                settings["ahead_m"] - places.real,
                settings["aside_m"] + places.imag,
                heights_m > settings["ground_top_m"],
            ],
            bins=(round(length_m / settings["cell_m"]), round(2 * settings["aside_m"] / settings["cell_m"]), 2),
            range=((0, length_m), (0, 2 * settings["aside_m"]), (0, 1)),
        )
        full = settings["full_cell_points"]
        return np.asarray(counts.clip(max=full) * (255 // full), np.uint8)


class Plan:
    """Gives the command and the target point from the evaluator's sparse plan. Places are x + iy, in metres.

    The plan does not say how the road runs between its points, so all distances along it are straight lines.
    """

    def __init__(self, plan: list[Any], settings: dict[str, Any]) -> None:
        self._settings = settings
        self._places = np.array([place_of(transform) for transform, _ in plan])
        self._headings = np.exp(1j * np.radians([transform.rotation.yaw for transform, _ in plan]))
        self._along_m = np.concatenate([[0], np.cumsum(np.abs(np.diff(self._places)))])
        #: The first point that the car has not passed.
        self._next = min(1, len(plan) - 1)
        self._car_m = 0.0
        commands = [COMMANDS.get(option.value, FOLLOW) for _, option in plan]
        self._targets = self._find_targets(commands)
        manoeuvres = self._find_manoeuvres(commands)
        self._manoeuvres = [manoeuvre for manoeuvre in manoeuvres if manoeuvre.command < settings["command_count"]]
        self._junctions = [manoeuvre for manoeuvre in self._manoeuvres if manoeuvre.command not in LANE_CHANGES]

    def _find_targets(self, commands: list[int]) -> list[int]:
        """Return the points that are targets. A policy that has learnt with wider gaps than the plan's skips some."""
        targets = [0]
        for index in range(1, len(commands)):
            is_end = index == len(commands) - 1 or commands[index] != FOLLOW or commands[index - 1] != FOLLOW
            if is_end or self._along_m[index] - self._along_m[targets[-1]] > self._settings["plan_gap_m"] - GAP_SLACK_M:
                targets.append(index)
        return targets

    def _find_manoeuvres(self, commands: list[int]) -> list[Manoeuvre]:
        """A junction lasts up to the point after its own, and a change of lane has a point at each of its ends."""
        manoeuvres = []
        for index, command in enumerate(commands[:-1]):
            enter_m, leave_m = self._along_m[index : index + 2]
            is_one_change = commands[index + 1] == command and leave_m - enter_m < LONGEST_CHANGE_M
            if command != FOLLOW and (command not in LANE_CHANGES or is_one_change):
                manoeuvres.append(Manoeuvre(enter_m, leave_m, command, self._centre(index)))
        return manoeuvres

    def _centre(self, index: int) -> complex:
        """Estimate the centre of the junction that begins at a point, as where the lanes in and out would meet."""
        entry, way_out = self._places[index : index + 2]
        inward, outward = self._headings[index : index + 2]
        crossing = (inward.conjugate() * outward).imag
        if abs(crossing) <= 0.5:  # They are too near to parallel.
            return complex((entry + way_out) / 2)
        return complex(entry + inward * ((way_out - entry).conjugate() * outward).imag / crossing)

    def _has_passed(self, place: complex, index: int) -> bool:
        offset = (place - self._places[index]) / self._headings[index]
        return bool(offset.real > 0 and abs(offset) < PASSING_REACH_M)

    def follow(self, place: complex, yaw: float) -> tuple[int, list[float]]:
        """Take the car's next pose. Returns the command, and the target point in metres ahead and to the right."""
        while self._next + 1 < len(self._places) and self._has_passed(place, self._next):
            self._next += 1
        to_next_m = abs(self._places[self._next] - place)
        self._car_m = max(self._along_m[self._next] - to_next_m, self._along_m[self._next - 1])
        upcoming = np.searchsorted(self._along_m[self._targets], self._car_m + self._settings["target_reached_m"])
        target = (self._places[self._targets].take(upcoming, mode="clip") - place) * np.exp(-1j * yaw)
        return self._command(place), [target.real, target.imag]

    def _command(self, place: complex) -> int:
        released_m = self._car_m + self._settings["release_m"]
        upcoming = next((manoeuvre for manoeuvre in self._manoeuvres if manoeuvre.leave_m > released_m), None)
        if upcoming and upcoming.command in LANE_CHANGES:
            notice_m = self._settings["change_notice_m"]
        elif self._settings["measured_by"] == "centre":
            return self._command_by_centre(place)
        else:
            notice_m = self._settings["turn_notice_m"]
        return upcoming.command if upcoming and upcoming.enter_m - self._car_m <= notice_m else FOLLOW

    def _command_by_centre(self, place: complex) -> int:
        """Near any junction of the plan, give the turn of the first one that the car has not left behind."""
        if all(abs(junction.centre - place) > self._settings["turn_notice_m"] for junction in self._junctions):
            return FOLLOW
        hold_m = self._settings["hold_radius_m"]
        for junction in self._junctions:
            beyond_m = self._car_m - junction.leave_m
            if beyond_m < 0 or (beyond_m <= hold_m and abs(junction.centre - place) <= hold_m):
                return junction.command
        return FOLLOW


class CoachAgent(AutonomousAgent):
    def setup(self, path_to_conf_file: str, *_: object) -> None:
        """The evaluators of carla_garage pass further arguments, here and to `destroy`."""
        folder = Path(__file__).parent
        self.track = chosen_track()
        self._settings = json.loads((folder / "policy.json").read_text(encoding="utf-8"))
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The simulator needs the cores.
        self._session = onnxruntime.InferenceSession(str(folder / "policy.onnx"), options, ["CPUExecutionProvider"])
        self._state = np.zeros((1, self._settings["state_size"]), np.float32)
        #: For each input, as many of its last values as its stack reaches back.
        self._histories: dict[str, collections.deque[np.ndarray]] = {
            name: collections.deque(maxlen=facts["lags"][0] + 1) for name, facts in self._settings["inputs"].items()
        }
        self._plan: Plan | None = None
        self._histograms = [Histogram(lidar) for lidar in self._settings["lidars"]]
        self._ticks = 0
        #: Steer, throttle and brake.
        self._action = [0.0, 0.0, 1.0]

    def set_global_plan(self, global_plan_gps: list[Any], global_plan_world_coord: list[Any]) -> None:
        """The base class thins the plan, and the rules allow an agent no more than what is left."""
        super().set_global_plan(global_plan_gps, global_plan_world_coord)
        self._locator = Locator(self._global_plan, self._global_plan_world_coord)

    def destroy(self, *_: object) -> None:
        """There is nothing to release."""

    def sensors(self) -> list[dict[str, object]]:
        centre = dict.fromkeys(("x", "y", "z", "roll", "pitch", "yaw"), 0.0)
        return [
            *self._settings["cameras"],
            *(histogram.sensor for histogram in self._histograms),
            {"type": "sensor.other.gnss", "id": "gnss", "sensor_tick": 0.01, **centre},
            {"type": "sensor.other.imu", "id": "imu", "sensor_tick": TICK_S, **centre},
            {"type": "sensor.speedometer", "id": "speed", "reading_frequency": 20},
        ]

    def run_step(self, input_data: dict[str, Any], timestamp: float) -> object:
        if self._plan is None:
            self._plan = Plan(self._global_plan_world_coord, self._settings)
        readings = {name: reading for name, (_, reading) in input_data.items()}
        speed = readings["speed"]["speed"]
        last_yaw = self._locator.yaw
        self._locator.update(readings["gnss"][0], readings["gnss"][1], readings["imu"][-1], speed)
        for histogram in self._histograms:
            histogram.update(readings[histogram.sensor["id"]], speed * TICK_S, self._locator.yaw - last_yaw)
        if self._ticks % TICKS_PER_DECISION == 0:
            command, target = self._plan.follow(self._locator.place, self._locator.yaw)
            seen = {"measurements": [speed], "high_level_command": command, "target_point": target}
            for camera in self._settings["cameras"]:
                seen[camera["id"]] = readings[camera["id"]][..., 2::-1]  # From BGRA to RGB.
            for histogram in self._histograms:
                seen[histogram.sensor["id"]] = histogram.picture()
            self._decide(seen)
        self._ticks += 1
        steer, throttle, brake = self._action
        return carla.VehicleControl(steer=steer, throttle=throttle, brake=brake)

    def _decide(self, seen: dict[str, Any]) -> None:
        inputs = {"policy_state": self._state} if self._state.size else {}
        for name, facts in self._settings["inputs"].items():
            history = self._histories[name]
            history.append(np.array(seen[name], facts["dtype"]))
            frames = [history[max(len(history) - 1 - lag, 0)] for lag in facts["lags"]]
            stacked = np.stack(frames) if len(frames) > 1 else frames[0]
            inputs[name] = stacked[None]
        outputs = self._session.run(None, inputs)
        self._action = outputs[0][0].tolist()
        if self._state.size:
            self._state = outputs[1]
