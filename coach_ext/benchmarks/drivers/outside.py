"""A user's driver: a class, or an object, with `act` or `act_batch`."""

import functools
import operator
import os
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.benchmarks.drivers.users_code import checked_actions, loaded_file, users_code
from coach_ext.core.command_timing import timing_named
from coach_ext.core.driving_spaces import ACTION, CAMERA, CHANGE_LEFT, COMMAND, FOLLOW, MEASUREMENTS
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.fingerprint import fingerprint_of_code
from coach_ext.core.paths import as_path
from coach_ext.core.sensor import Sensor
from coach_ext.core.spaces import EPISODE_START, SLOT, Batch
from coach_ext.data.cameras import CORL2017
from coach_ext.data.dataset import Store
from coach_ext.driving.sensors.rig import rig_pipelines
from coach_ext.environments.loop import ActorSpec
from coach_ext.filters.pipeline import Pipeline
from coach_ext.policy.history import UNKNOWN_PLACES, Places

#: Each car has an instance of the class, which may hold a large network.
_MOST_INSTANCES = 16


def _means_sensor(value: object) -> bool:
    kind = value if isinstance(value, type) else type(value)
    return issubclass(kind, Sensor) or (isinstance(value, str) and value == CORL2017)


def _declared_sensors(driver: object) -> Mapping[str, object]:
    """Return a driver's `sensors`. An attribute of that name that holds no sensor is the driver's own affair."""
    sensors = getattr(driver, "sensors", None)
    if isinstance(sensors, Mapping):
        return sensors if any(map(_means_sensor, sensors.values())) else {}
    if any(map(_means_sensor, sensors if isinstance(sensors, list | tuple) else [sensors])):
        raise InputError('A driver\'s sensors need names. Give a dict, as in sensors = {"gps": GNSS()}.')
    return {}


def _declarations(driver: object) -> dict[str, object]:
    """Return what must be known of a driver before one is made."""
    return {
        "cameras": getattr(driver, "cameras", None),
        "sensors": _declared_sensors(driver),
        "command_timing": getattr(driver, "command_timing", None),
    }


def _stacked(rows: list[Batch]) -> Batch:
    """Return those values as a batch which every row has in the same shape."""
    shared = [name for name in rows[0] if all(name in row and row[name].shape == rows[0][name].shape for row in rows)]
    return {name: np.stack([row[name] for row in rows]) for name in shared}


class _OutsideActor:
    def __init__(
        self,
        name: str,
        make: Callable[[], Any],
        is_batched: bool,
        observed: Mapping[str, Pipeline],
        declared: dict[str, object],
    ) -> None:
        self._name = name
        self._make = make
        self._is_batched = is_batched
        self._observed = [*observed, MEASUREMENTS, COMMAND, EPISODE_START]
        self._sensors = {name: pipeline.sensor for name, pipeline in observed.items() if pipeline.sensor}
        self._declared = declared
        self._knows_changes = COMMAND in observed
        self._drivers: dict[int, Any] = {}
        #: What the driver has returned beside its action in the last step.
        self.predictions: Batch = {}

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        # These are copies, since a recording stores what the driver may change in place.
        seen = {name: observations[name].copy() for name in self._observed}
        seen[COMMAND] = seen[COMMAND].astype(np.int64)
        if not self._knows_changes:  # Another driver in the same car may have asked for them.
            seen[COMMAND][seen[COMMAND] >= CHANGE_LEFT] = FOLLOW
        return self._act_on_batch(seen, slots) if self._is_batched else self._act_on_each(seen, slots)

    def _split(self, returned: object) -> tuple[object, Batch]:
        """Return the action and the predictions of what a driver has returned."""
        if not isinstance(returned, Mapping) or ACTION not in returned:
            return returned, {}
        with users_code(self._name):
            return returned[ACTION], {name: np.array(value) for name, value in returned.items() if name != ACTION}

    def _act_on_batch(self, seen: Batch, slots: np.ndarray) -> np.ndarray:
        driver = self._driver(0)
        with users_code(self._name):
            returned = driver.act_batch(seen | {SLOT: slots.copy()})
        actions, self.predictions = self._split(returned)
        return checked_actions(self._name, actions, (len(slots), 3))

    def _act_on_each(self, seen: Batch, slots: np.ndarray) -> np.ndarray:
        is_start = seen.pop(EPISODE_START)
        actions = []
        predictions = []
        for row, slot in enumerate(slots.tolist()):
            driver = self._driver(slot)
            observation = {name: values[row] for name, values in seen.items()}
            observation |= {name: sensor.unpadded(observation[name]) for name, sensor in self._sensors.items()}
            with users_code(self._name):
                if is_start[row] and hasattr(driver, "reset"):
                    driver.reset()
                returned = driver.act(observation)
            action, predicted = self._split(returned)
            actions.append(checked_actions(self._name, action, (3,)))
            predictions.append(predicted)
        self.predictions = _stacked(predictions)
        return np.stack(actions)

    def _driver(self, slot: int) -> Any:
        if slot not in self._drivers:
            with users_code(self._name):
                self._drivers[slot] = self._make()
            for name, value in _declarations(self._drivers[slot]).items():
                if value != self._declared[name]:
                    raise InputError(
                        f"{self._name} sets its {name} too late. Declare `{name}` in the body of the class."
                    )
        return self._drivers[slot]


def _pipelines(name: str, driver: object) -> dict[str, Pipeline]:
    """Return the observations that a driver asks for. One that declares no sensor at all gets the forward camera."""
    sensors = _declared_sensors(driver)
    return rig_pipelines(
        name,
        getattr(driver, "cameras", [] if sensors else [CAMERA]),
        sensors,
        target_point=getattr(driver, "target_point", False) is True,
        lane_change_commands=getattr(driver, "lane_change_commands", False) is True,
    )


def _places(name: str, driver: object) -> Places:
    """Return where a driver has learnt, as far as it names its datasets."""
    paths = getattr(driver, "trained_on", None)
    if not paths:
        return UNKNOWN_PLACES
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    stores = [Store(as_path(path, f"trained_on of {name}")) for path in listed]
    return functools.reduce(operator.or_, map(Places.of, stores))


def _spec(name: str, driver: object, make: Callable[[], object], digest: str) -> ActorSpec:
    is_batched = hasattr(driver, "act_batch")
    if not is_batched and not hasattr(driver, "act"):
        raise InputError(f"{name} is no driver. Give it a method act(observation) that returns steer, throttle, brake.")
    if is_batched:
        most_slots = ActorSpec.most_slots
    elif isinstance(driver, type):
        most_slots = _MOST_INSTANCES
    else:
        most_slots = 1
    pipelines = _pipelines(name, driver)
    declared = _declarations(driver)
    timing = declared["command_timing"]
    return ActorSpec(
        name,
        digest,
        make=lambda *_: _OutsideActor(name, make, is_batched, pipelines, declared),
        pipelines=pipelines,
        most_slots=most_slots,
        is_fully_known=False,
        places=_places(name, driver),
        command_timing=None if timing is None else timing_named(timing),
    )


def _digest(driver: object) -> str:
    try:
        return fingerprint_of_code(driver)
    except Exception:  # What cannot be described is never taken for an earlier driver.
        return uuid.uuid4().hex


def object_driver(driver: object) -> ActorSpec:
    """Return the driver that is a class, or one object, which drives one car at a time unless it acts on batches."""
    if isinstance(driver, type):
        return _spec(driver.__name__, driver, driver, _digest(driver))
    return _spec(type(driver).__name__, driver, lambda: driver, _digest(driver))


def _instance(path: Path, source: bytes, class_name: str) -> object:
    return getattr(loaded_file(path, source).module, class_name)()


def file_driver(name: str, path: Path, class_name: str) -> ActorSpec:
    """Return the driver that is a class in a file."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give a driver as file.py:Class.")
    path = path.resolve()
    source = path.read_bytes()
    with users_code(name, InputError):
        loaded = loaded_file(path, source, again=True)
    members = vars(loaded.module)
    driver = members.get(class_name)
    if not isinstance(driver, type):
        classes = [key for key, member in members.items() if hasattr(member, "act") or hasattr(member, "act_batch")]
        if not class_name:
            raise InputError(f"Say which class of {name} drives, as in {name}:{(classes or ['Driver'])[0]}.")
        raise InputError(f"{name}: {unknown_name('driver class', class_name, classes)}")
    return _spec(name, driver, functools.partial(_instance, path, source, class_name), loaded.digest(class_name))
