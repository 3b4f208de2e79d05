"""Reads the datasets of carla_garage and PDM-Lite. The layout is from their autopilot.py and config.py."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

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
_RECORDS, _PICTURES, _RESULTS = "measurements", "rgb", "results.json.gz"
_OTHERS = {driving.TARGET_POINT: driving.TARGET_POINT_SPACE} | {
    name: driving.LABELS[name] for name in (driving.ROUTE_AHEAD, driving.TARGET_SPEED)
}


def _find(tree: Tree) -> list[Path]:
    """TransFuser's dataset has the same folders, and its records are not compressed."""
    found = routes.route_folders(tree, _RECORDS, _PICTURES)
    return [route for route in found if tree.names_in(route / _RECORDS, r".*\.gz")]


def _inputs(tree: Tree, paths: list[Path], options: Options) -> Iterator[Path]:
    for route in paths:
        yield route / _RESULTS
        yield from (route / folder / name for folder in (_RECORDS, _PICTURES) for name in tree.names_in(route / folder))


def _others(record: dict[str, Any]) -> dict[str, Any]:
    target, route = routes.points(record, "target_point").ravel(), routes.points(record, "route").ravel()
    # The route begins at the lane's nearest point, which may lie behind the car.
    line = np.append(0j, route[np.logical_or.accumulate(route.real > 0)])
    headings = np.zeros(len(line))
    headings[1:] = np.angle(np.diff(line))
    if len(target) != 1:
        raise UnusableError("its target_point is not one point")
    return {
        driving.TARGET_POINT: [target[0].real, target[0].imag],
        driving.ROUTE_AHEAD: paths_ahead(line, headings)[0],
        # `brake` is the expert's decision to stop, and `target_speed` does not follow it.
        driving.TARGET_SPEED: [0.0 if number(record, "brake") else number(record, "target_speed")],
    }


def _frame(rows: routes.RouteRows, path: Path, position: int) -> LogRow:
    record = read_record(path)
    brake = max(number(record, "brake"), number(record, "control_brake", 0))
    place = routes.points(record, "pos_global").ravel()[0]
    return LogRow(
        {driving.CAMERA: routes.picture(path.parent.with_name(_PICTURES), path)},
        [number(record, "steer"), number(record, "throttle"), brake],
        number(record, "speed"),
        routes.command(record, "command"),
        [place.real, place.imag, number(record, "theta")],
        functools.partial(_others, record),
    )


def _flaw(route: Path) -> str | None:
    """The authors leave out a route on which their expert did anything wrong but drive slowly."""
    if not (route / _RESULTS).exists():
        return None
    try:
        results = read_record(route / _RESULTS)
        score, infractions = number(results["scores"], "score_composed"), results.get("infractions", {})
        kinds = {kind for kind, messages in infractions.items() if messages}
        is_only_slow = kinds == {"min_speed_infractions"} and number(results["scores"], "score_route", 100) >= 100
    except (UnusableError, LookupError, TypeError, AttributeError):
        return f"its {_RESULTS} is damaged; to keep the route, remove that file"
    return (
        None
        if score >= 100 or is_only_slow
        else f"the expert scored {score:.4g}; to keep the route, remove its {_RESULTS}"
    )


def _refuse(reason: str, sink: FrameSink) -> None:
    raise UnusableError(reason, lost_parts=0)


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    flaws = {route: flaw for route in paths if (flaw := _flaw(route))}
    if len(flaws) == len(paths):
        raise InputError(f"{paths[0]} has no usable frame: {flaws[paths[0]]}.")
    rows = routes.RouteRows(tree, [route / _RECORDS for route in paths if route not in flaws], _frame)
    notes = [routes.COMMAND_NOTE, "of the sensors, only rgb is kept"]
    layout = LogFields(driving.ACTION_SPACE, True, notes, simulator="carla09", has_pose=True, others=_OTHERS)
    recording = camera_recording(tree, rows, layout)
    refused = [Part(tree.name_of(route), functools.partial(_refuse, flaw), 0.0) for route, flaw in flaws.items()]
    parts = (part for group in (refused, recording.parts) for part in group)
    return dataclasses.replace(recording, parts=parts, cameras={driving.CAMERA: _CAMERA}, vehicle=Vehicle(fps=4))


IMPORTER = Importer("carla_garage routes", _find, _read, inputs=_inputs)
