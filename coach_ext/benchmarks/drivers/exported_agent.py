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
    """Gives the command and the target point as the policy had them in training. Places are x + iy, in metres."""

    def __init__(self, plan: list[Any], settings: dict[str, Any]) -> None:
        self._settings = settings
        self._places = np.array([place_of(transform) for transform, _ in plan])
        self._along_m = np.concatenate([[0], np.cumsum(np.abs(np.diff(self._places)))])
        self._car_m = 0.0
        commands = np.array([COMMANDS.get(option.value, FOLLOW) for _, option in plan])
        manoeuvres = self._find_manoeuvres(commands)
        self._sparse_m = self._sparse_plan(manoeuvres, commands)
        self._manoeuvres = [manoeuvre for manoeuvre in manoeuvres if manoeuvre.command < settings["command_count"]]
        self._junctions = [manoeuvre for manoeuvre in self._manoeuvres if manoeuvre.command not in LANE_CHANGES]

    def _at(self, along_m: Any) -> Any:
        return np.interp(along_m, self._along_m, self._places)

    def _find_manoeuvres(self, commands: np.ndarray) -> list[Manoeuvre]:
        """Return one for each run of points that have the same command, other than FOLLOW."""
        firsts = np.flatnonzero(np.diff(commands, prepend=-1)).tolist()
        manoeuvres = []
        for run, end in enumerate([*firsts[1:], len(commands)]):
            command = int(commands[firsts[run]])
            if command == FOLLOW:
                continue
            # A change of lane has a point at each of its ends. A junction lasts up to the point after its own.
            last = end - 1 if command in LANE_CHANGES else min(end, len(commands) - 1)
            enter_m = self._along_m[firsts[run]]
            leave_m = self._along_m[last]
            manoeuvres.append(Manoeuvre(enter_m, leave_m, command, self._centre(enter_m, leave_m)))
        return manoeuvres

    def _centre(self, enter_m: float, leave_m: float) -> complex:
        """Estimate a junction's centre, which no plan has, as the place where the lanes in and out would meet."""
        entry = self._at(enter_m)
        way_out = self._at(leave_m)
        inward = entry - self._at(enter_m - 2)
        outward = self._at(leave_m + 2) - way_out
        crossing = (inward.conjugate() * outward).imag
        if abs(crossing) <= 0.5 * abs(inward) * abs(outward):  # They are too near to parallel.
            return complex((entry + way_out) / 2)
        return complex(entry + inward * ((way_out - entry).conjugate() * outward).imag / crossing)

    def _sparse_plan(self, manoeuvres: list[Manoeuvre], commands: np.ndarray) -> np.ndarray:
        """Return the distances to the target points: each manoeuvre's ends and the goal, with some between.

        As in the Leaderboard's own plan, every point of a change of lane is one too.
        """
        ends_m = {0.0, self._along_m[-1], *self._along_m[np.isin(commands, LANE_CHANGES)]}
        for manoeuvre in manoeuvres:
            ends_m.update((manoeuvre.enter_m, manoeuvre.leave_m))
        ordered_m = sorted(ends_m)
        gap_m = self._settings["plan_gap_m"]
        stretches = [np.arange(ordered_m[index], end_m, gap_m) for index, end_m in enumerate(ordered_m[1:])]
        return np.concatenate([*stretches, ordered_m[-1:]])

    def follow(self, place: complex, yaw: float) -> tuple[int, list[float]]:
        """Take the car's next pose. Returns the command, and the target point in metres ahead and to the right."""
        nearby_m = np.arange(max(self._car_m - 2, 0), self._car_m + 20, 0.5)
        self._car_m = float(nearby_m[np.abs(self._at(nearby_m) - place).argmin()])
        upcoming = np.searchsorted(self._sparse_m, self._car_m + self._settings["target_reached_m"])
        target = (self._at(self._sparse_m.take(upcoming, mode="clip")) - place) * np.exp(-1j * yaw)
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
        """Keep the dense plan. The Leaderboard thins it, and the policy needs the gaps that it has learnt with."""
        super().set_global_plan(global_plan_gps, global_plan_world_coord)
        self._dense_plan = global_plan_world_coord
        self._locator = Locator(global_plan_gps, global_plan_world_coord)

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
            self._plan = Plan(self._dense_plan, self._settings)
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
