"""A user's driver: a class, or an object, with `act` or `act_batch`."""

import contextlib
import functools
import hashlib
import importlib
import sys
import traceback
import types
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core.driving_spaces import (
    ACTION_SPACE,
    ALL_COMMANDS_SPACE,
    CAMERA,
    COMMAND,
    MEASUREMENTS,
    TARGET_POINT,
    TARGET_POINT_SPACE,
)
from coach_ext.core.errors import InputError, RunError, unknown_name
from coach_ext.core.fingerprint import fingerprint_of_code, is_library
from coach_ext.core.spaces import EPISODE_START, SLOT, Batch
from coach_ext.driving.cameras import camera_pipelines, require_few_pixels
from coach_ext.environments.loop import ActorSpec
from coach_ext.filters.pipeline import Pipeline

#: Each has an instance of the class, which may hold a large network.
_MOST_INSTANCES = 16
#: What a driver gets if it sets this attribute to True.
_ON_REQUEST = (
    ("target_point", TARGET_POINT, TARGET_POINT_SPACE),
    ("lane_change_commands", COMMAND, ALL_COMMANDS_SPACE),
)


@contextlib.contextmanager
def users_code(name: str, kind: type[Exception] = RunError) -> Iterator[None]:
    """The traceback becomes text, so that it also arrives from a worker."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename in (__file__, contextlib.__file__):
            frames = frames.tb_next
        shown = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        kept = " The episodes that it had finished are kept." if kind is RunError else ""
        raise kind(f"the driver {name} raised an exception.{kept}\n{shown}") from error


class _OutsideActor:
    def __init__(
        self, name: str, make: Callable[[], Any], is_batched: bool, cameras: Iterable[str], declared: Any
    ) -> None:
        self._declared = declared
        self._seen = [*cameras, MEASUREMENTS, COMMAND, EPISODE_START]
        self._name, self._make, self._is_batched = name, make, is_batched
        self._drivers: dict[int, Any] = {}

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        # Copies, since a recording stores what the driver may change in place.
        seen = {name: observations[name].copy() for name in self._seen}
        seen[COMMAND] = seen[COMMAND].astype(np.int64)
        if self._is_batched:
            driver = self._driver(0)
            with users_code(self._name):
                actions = driver.act_batch(seen | {SLOT: slots.copy()})
            return checked_actions(self._name, actions, (len(slots), 3))
        starts, rows = seen.pop(EPISODE_START), []
        for row, slot in enumerate(slots.tolist()):
            driver = self._driver(slot)
            with users_code(self._name):
                if starts[row] and hasattr(driver, "reset"):
                    driver.reset()
                action = driver.act({name: values[row] for name, values in seen.items()})
            rows.append(checked_actions(self._name, action, (3,)))
        return np.stack(rows)

    def _driver(self, slot: int) -> Any:
        if slot not in self._drivers:
            with users_code(self._name):
                self._drivers[slot] = driver = self._make()
            if getattr(driver, "cameras", None) != self._declared:
                raise InputError(f"{self._name} sets its cameras too late. Declare `cameras` in the body of the class.")
        return self._drivers[slot]


def checked_actions(name: str, actions: Any, shape: tuple[int, ...]) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        values = np.array(actions, np.float32)
        if values.shape in (shape, (1, *shape)) and np.isfinite(values).all():
            return values.reshape(shape).clip(ACTION_SPACE.low, ACTION_SPACE.high).astype(np.float32)
    raise RunError(
        f"the driver {name} returned {repr(actions)[:200]}. Return steer, throttle and brake as plain, "
        f"finite numbers, in the shape {shape}."
    )


def _spec(name: str, driver: Any, make: Callable[[], Any], digest: str) -> ActorSpec:
    if not (is_batched := hasattr(driver, "act_batch")) and not hasattr(driver, "act"):
        raise InputError(f"{name} is no driver. Give it a method act(observation) that returns steer, throttle, brake.")
    most_slots = ActorSpec.most_slots if is_batched else _MOST_INSTANCES if isinstance(driver, type) else 1
    cameras = camera_pipelines(getattr(driver, "cameras", [CAMERA]), name)
    require_few_pixels(cameras, name)
    cameras |= {
        key: Pipeline(space, {}) for attribute, key, space in _ON_REQUEST if getattr(driver, attribute, False) is True
    }
    actor = functools.partial(_OutsideActor, name, make, is_batched, cameras, getattr(driver, "cameras", None))
    return ActorSpec(name, digest, lambda *_: actor(), cameras, "", most_slots, is_fully_known=False)


def _digest(driver: Any) -> str:
    try:
        return fingerprint_of_code(driver)
    except Exception:  # What cannot be described is never taken for an earlier driver.
        return uuid.uuid4().hex


def object_driver(driver: Any) -> ActorSpec:
    """A class, or one object, which drives one car at a time unless it acts on batches."""
    if isinstance(driver, type):
        return _spec(driver.__name__, driver, driver, _digest(driver))
    return _spec(type(driver).__name__, driver, lambda: driver, _digest(driver))


@dataclass
class _Loaded:
    """The driver's file that ran last, and what it added to the modules and the search path."""

    key: tuple[Path, bytes]
    module: types.ModuleType
    earlier_modules: set[str]

    def own_files(self) -> dict[str, Path]:
        """By module, the user's files that are imported from its folder or below."""
        files = {name: getattr(item, "__dict__", {}).get("__file__") for name, item in list(sys.modules.items())}
        found = {name: Path(file) for name, file in files.items() if file and not is_library(name)}
        return {name: file for name, file in found.items() if file.is_relative_to(self.key[0].parent)}

    def digest(self, more: str) -> str:
        """By its source, since what it makes as it runs, such as a network's storage, differs between processes."""
        beside = sorted(file for name, file in self.own_files().items() if name != "__main__" and file.is_file())
        return hashlib.sha256(b"".join([more.encode(), self.key[1], *map(Path.read_bytes, beside)])).hexdigest()

    def unload(self) -> None:
        """Another driver may have a model.py of its own."""
        for name in self.own_files().keys() - self.earlier_modules:
            del sys.modules[name]
        with contextlib.suppress(ValueError):
            sys.path.remove(str(self.key[0].parent))


_loaded: list[_Loaded] = []


def loaded_file(path: Path, source: bytes, *, again: bool = False) -> _Loaded:
    """Runs it, unless it ran last. The source is passed in, so that a worker needs no copy of the file."""
    if _loaded and _loaded[0].key == (path, source) and not again:
        return _loaded[0]
    while _loaded:
        _loaded.pop().unload()
    module = types.ModuleType(f"driver_{hashlib.sha256(source).hexdigest()[:8]}")
    _loaded.append(_Loaded((path, source), module, set(sys.modules)))
    module.__file__, sys.modules[module.__name__] = str(path), module
    sys.path.insert(0, str(path.parent))
    importlib.invalidate_caches()
    exec(compile(source, path, "exec"), vars(module))
    return _loaded[0]


def _instance(path: Path, source: bytes, class_name: str) -> Any:
    return getattr(loaded_file(path, source).module, class_name)()


def file_driver(name: str, path: Path, class_name: str) -> ActorSpec:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give a driver as file.py:Class.")
    path, source = path.resolve(), path.read_bytes()
    with users_code(name, InputError):
        members = vars((loaded := loaded_file(path, source, again=True)).module)
    if not isinstance(found := members.get(class_name), type):
        classes = [key for key, item in members.items() if hasattr(item, "act") or hasattr(item, "act_batch")]
        if not class_name:
            raise InputError(f"Say which class of {name} drives, as in {name}:{(classes or ['Driver'])[0]}.")
        raise InputError(f"{name}: {unknown_name('driver class', class_name, classes)}")
    return _spec(name, found, functools.partial(_instance, path, source, class_name), loaded.digest(class_name))
