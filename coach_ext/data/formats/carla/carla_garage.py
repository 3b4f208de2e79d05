"""Reads the datasets of carla_garage and PDM-Lite. The layout is from their autopilot.py and config.py."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from coach_ext.core import driving_spaces as driving
from coach_ext.core.camera import Camera
from coach_ext.core.errors import InputError
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.formats.carla import leaderboard_routes as routes
from coach_ext.data.formats.common.camera_logs import LogFields, LogRow, camera_recording, number
from coach_ext.data.formats.common.json_records import read_record
from coach_ext.data.formats.common.recording import FrameSink, Importer, Options, Part, Recording, UnusableError
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.track import paths_ahead

_CAMERA = Camera(fov_deg=110.0, forward_m=-1.5, up_m=2.0, pitch_deg=0.0)
_RECORDS = "measurements"
_PICTURES = "rgb"
_RESULTS = "results.json.gz"
_FULL_SCORE = 100
_OTHER_FIELDS = {
    driving.TARGET_POINT: driving.TARGET_POINT_SPACE,
    driving.ROUTE_AHEAD: driving.LABELS[driving.ROUTE_AHEAD],
    driving.TARGET_SPEED: driving.LABELS[driving.TARGET_SPEED],
}


def _find(tree: Tree) -> list[Path]:
    """Return the routes with compressed records. TransFuser's dataset has the same folders, and plain records."""
    candidates = routes.route_folders(tree, _RECORDS, _PICTURES)
    return [route for route in candidates if tree.names_in(route / _RECORDS, r".*\.gz")]


def _inputs(tree: Tree, paths: list[Path], options: Options) -> Iterator[Path]:
    for route in paths:
        yield route / _RESULTS
        for folder in (route / _RECORDS, route / _PICTURES):
            yield from (folder / name for name in tree.names_in(folder))


def _route_ahead(route: np.ndarray) -> np.ndarray:
    """Return the label ROUTE_AHEAD from the expert's route, whose points are x + iy as seen from the car."""
    # The route begins at the lane's nearest point, which may lie behind the car.
    has_passed_car = np.logical_or.accumulate(route.real > 0)
    line = np.append(0j, route[has_passed_car])  # The car is at 0, and heads along x.
    headings = np.zeros(len(line))
    headings[1:] = np.angle(np.diff(line))
    return paths_ahead(line, headings)[0]


def _other_values(record: Mapping[str, object]) -> dict[str, ArrayLike]:
    """Return a record's values of _OTHER_FIELDS."""
    target = routes.points(record, "target_point").ravel()
    route = routes.points(record, "route").ravel()
    if len(target) != 1:
        raise UnusableError("its target_point is not one point")
    # `brake` is the expert's decision to stop, and `target_speed` does not follow it.
    target_speed = 0.0 if number(record, "brake") else number(record, "target_speed")
    return {
        driving.TARGET_POINT: [target[0].real, target[0].imag],
        driving.ROUTE_AHEAD: _route_ahead(route),
        driving.TARGET_SPEED: [target_speed],
    }


def _frame(rows: routes.RouteRows, path: Path, position: int) -> LogRow:
    record = read_record(path)
    brake = max(number(record, "brake"), number(record, "control_brake", default=0))
    place = routes.points(record, "pos_global").ravel()[0]
    return LogRow(
        pictures={driving.CAMERA: routes.picture(path.parent.with_name(_PICTURES), path)},
        action=[number(record, "steer"), number(record, "throttle"), brake],
        speed_mps=number(record, "speed"),
        command=routes.command(record, "command"),
        pose=[place.real, place.imag, number(record, "theta")],
        others=functools.partial(_other_values, record),
    )


def _flaw(route: Path) -> str | None:
    """Return why a route is left out, or None if it is kept.

    The authors leave out a route on which their expert did anything wrong but drive slowly.
    """
    if not (route / _RESULTS).exists():
        return None
    try:
        results = read_record(route / _RESULTS)
        scores = results["scores"]
        score = number(scores, "score_composed")
        infractions = {kind for kind, messages in results.get("infractions", {}).items() if messages}
        if infractions == {"min_speed_infractions"}:
            route_completion = number(scores, "score_route", default=_FULL_SCORE)
            if route_completion >= _FULL_SCORE:
                return None
    except (UnusableError, LookupError, TypeError, AttributeError):
        return f"its {_RESULTS} is damaged; to keep the route, remove that file"
    if score >= _FULL_SCORE:
        return None
    return f"the expert scored {score:.4g}; to keep the route, remove its {_RESULTS}"


def _refused_part(name: str, reason: str) -> Part:
    """Return a part that stores nothing, and only reports a route as left out on purpose."""

    def refuse(sink: FrameSink) -> None:
        raise UnusableError(reason, lost_parts=0)

    return Part(name, refuse, progress=0.0)


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    flaws = {route: _flaw(route) for route in paths}
    kept_routes = [route for route in paths if not flaws[route]]
    if not kept_routes:
        raise InputError(f"{paths[0]} has no usable frame: {flaws[paths[0]]}.")
    rows = routes.RouteRows(tree, [route / _RECORDS for route in kept_routes], _frame)
    notes = [routes.COMMAND_NOTE, "of the sensors, only rgb is kept"]
    layout = LogFields(
        driving.ACTION_SPACE, has_speed=True, notes=notes, simulator="carla09", has_pose=True, others=_OTHER_FIELDS
    )
    recording = camera_recording(tree, rows, layout)
    refused_parts = [_refused_part(tree.name_of(route), flaw) for route, flaw in flaws.items() if flaw]
    parts = itertools.chain(refused_parts, recording.parts)
    return dataclasses.replace(recording, parts=parts, cameras={driving.CAMERA: _CAMERA}, vehicle=Vehicle(fps=4))


IMPORTER = Importer("carla_garage routes", _find, _read, inputs=_inputs)
