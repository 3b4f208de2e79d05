"""A map's lights, stop signs and yield signs, as the actors that a client sees."""

import functools
import math
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from coach_ext.carla.server09 import survey, wire
from coach_ext.carla.server09.lights import Lights
from coach_ext.driving import labels, world
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.relations import heading_key
from coach_ext.driving.roads.town import Town
from coach_ext.simulator.open_world.physics import TRIGGER

_TYPES = {survey.LIGHT: "traffic.traffic_light", survey.STOP: "traffic.stop", survey.YIELD: "traffic.yield"}
#: By a state on the wire, the one that is drawn. A light that is off has no picture of its own.
_DRAWN = np.array([world.RED, world.YELLOW, world.GREEN, world.GREEN, world.GREEN])
_HALF_BOX_M = 1.5
_HALF_HEIGHT_M = 1.0
#: Clients look for a signal's lanes along its box, which reaches this far beyond the middle of the outermost.
_BEYOND_LANES_M = 1.4


def _with_known_stops(found: survey.Survey, town: Town) -> tuple[np.ndarray, np.ndarray]:
    """Return the signals and their boxes. A baked town has a real server's stop signs, which replace the map's."""
    lanes = {record.stop_trigger: lane for lane, record in enumerate(town.records) if record.stop_trigger}
    if town.file or not lanes:
        return found.signals, found.boxes
    is_kept = found.signals["kind"] != survey.STOP
    boxes = found.boxes[is_kept[found.boxes["signal"]]]
    boxes["signal"] = (np.cumsum(is_kept) - 1)[boxes["signal"]]
    stops = np.zeros(len(lanes), survey.SIGNAL)
    stops["kind"] = survey.STOP
    stops["x"], stops["y"] = np.transpose(list(lanes))
    ends = town.lanes["last"][list(lanes.values())]
    stop_boxes = np.zeros(len(lanes), survey.LANE_BOX)
    stop_boxes["x"] = stops["x"]
    stop_boxes["y"] = stops["y"]
    stop_boxes["yaw"] = town.points[ends, 2]
    stop_boxes["z"] = town.places[ends, 2]
    stop_boxes["signal"] = is_kept.sum() + np.arange(len(lanes))
    return np.concatenate([found.signals[is_kept], stops]), np.concatenate([boxes, stop_boxes])


class Signals:
    """Their ids follow each other, and those of the lights come first."""

    def __init__(self, found: survey.Survey, town: Town, ids: Iterator[int]) -> None:
        signals, boxes = _with_known_stops(found, town)
        order = np.argsort(signals["kind"], kind="stable")
        signals = signals[order]
        boxes = boxes.copy()
        boxes["signal"] = np.argsort(order)[boxes["signal"]]
        self._boxes = boxes
        self._signals = signals
        self._light_count = int((signals["kind"] == survey.LIGHT).sum())
        self.lights = Lights(signals[: self._light_count])
        self._states = np.zeros((signals["kind"] != survey.SPEED).sum(), wire.SIGNAL_STATE)
        self._states["id"] = [next(ids) for _ in self._states]
        self._states["is_active"] = True
        self._states["sign_id"] = signals["sign_id"][: len(self._states)]
        #: Each as the client gets it, by its id.
        self.descriptions = {int(state["id"]): self._placed(index) for index, state in enumerate(self._states)}
        self._states["pole"][: self._light_count] = [
            self.lights.group_of(light).index(light) for light in range(self._light_count)
        ]
        self._lights_in = functools.lru_cache(maxsize=8)(self._matched_lights)

    @property
    def light_ids(self) -> np.ndarray:
        return self._states["id"][: self._light_count]

    def light_of(self, actor: int) -> int:
        """Return the index of the light that has an id. Raises CallError if it is none."""
        index = actor - self.light_ids.item(0) if self._light_count else -1
        if not 0 <= index < self._light_count:
            raise wire.CallError(f"Actor {actor} is no traffic light.")
        return index

    def _placed(self, index: int) -> list[object]:
        """Turn a signal so that its x axis lies across its lanes, as clients expect, and return its description."""
        signal = self._signals[index]
        boxes = self._boxes[self._boxes["signal"] == index]
        yaw = boxes["yaw"].item(0) + math.pi / 2
        boxes = boxes[np.cos(boxes["yaw"] - boxes["yaw"][0]) > 0.5]  # One box cannot cover lanes that cross.
        from_pole = np.column_stack([boxes["x"] - signal["x"], boxes["y"] - signal["y"]])
        across_m, along_m = polylines.ahead_and_right(from_pole, yaw)
        middle = [(across_m.min() + across_m.max()) / 2, along_m.mean(), _HALF_HEIGHT_M]
        extent = [np.ptp(across_m) / 2 + _BEYOND_LANES_M, _HALF_BOX_M, _HALF_HEIGHT_M]

        state = self._states[index]
        state["location"] = signal["x"], signal["y"], boxes["z"][0]
        state["rotation"][1] = math.remainder(math.degrees(yaw), 360)
        box = [list(map(float, middle)), list(map(float, extent)), [0.0, 0.0, 0.0], int(state["id"])]
        label = labels.TRAFFIC_LIGHT if signal["kind"] == survey.LIGHT else labels.SIGN
        return [int(state["id"]), 0, [0, _TYPES[signal["kind"]], []], box, bytes([label]), b""]

    def triggers(self) -> np.ndarray:
        """Return the boxes of the lights and the speed signs, as an array of TRIGGER."""
        kinds = self._signals["kind"][self._boxes["signal"]]
        boxes = self._boxes[(kinds == survey.LIGHT) | (kinds == survey.SPEED)]
        triggers = np.zeros(len(boxes), TRIGGER)
        for name in ("x", "y", "z", "yaw", "half_length", "half_width"):
            triggers[name] = boxes[name]
        triggers["light"] = np.where(boxes["signal"] < self._light_count, boxes["signal"], -1)
        triggers["limit_kmh"] = self._signals["kmh"][boxes["signal"]]
        return triggers

    def packed(self) -> bytes:
        """Return their part of the state of the world."""
        lights = self.lights
        states = self._states[: self._light_count]
        states["green_yellow_red_s"] = lights.stages_s[lights.controllers]
        states["elapsed_s"] = lights.elapsed_s[lights.controllers]
        states["is_frozen"] = lights.is_frozen[lights.groups]
        states["state"] = lights.states
        return self._states.tobytes()

    def drawn_in(self, town: Town) -> np.ndarray:
        """Return the state of each of the lights that the simulator draws in a town, or in a part of a large map."""
        if not self._light_count:
            return np.full(max(len(town.lights), 1), world.GREEN)
        return np.asarray(_DRAWN[self.lights.states[self._lights_in(town)]])

    def _matched_lights(self, town: Town) -> np.ndarray:
        """Return for each of a town's lights the one of ours whose box is nearest to the end of one of its lanes."""
        boxes = self._boxes[self._boxes["signal"] < self._light_count]
        lanes = town.lanes[town.lanes["light"] >= 0]
        x, y, yaw = town.points[lanes["last"]].T
        tree = KDTree(np.column_stack([boxes["x"], boxes["y"], *heading_key(boxes["yaw"])]))
        misses, nearest = tree.query(np.column_stack([x, y, *heading_key(yaw)]))
        matched = np.zeros(max(len(town.lights), 1), int)
        best_last = np.argsort(-misses)
        matched[lanes["light"][best_last]] = boxes["signal"][nearest[best_last]]
        return matched
