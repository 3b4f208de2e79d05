"""Reads the datasets of carla_garage and PDM-Lite. The layout is from their autopilot.py and config.py."""

import dataclasses
import functools
import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from coach_ext.core import driving_spaces as driving
from coach_ext.core.camera import Camera
from coach_ext.core.command_timing import CommandTiming
from coach_ext.core.errors import InputError
from coach_ext.core.stored import require_no_pointer
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.formats.carla import leaderboard_routes as routes
from coach_ext.data.formats.carla.episode_folders import survey, with_refusals
from coach_ext.data.formats.common.camera_logs import LogFields, LogRow, camera_recording, number
from coach_ext.data.formats.common.json_records import read_record
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.manifest import CARLA_GARAGE_FORMAT
from coach_ext.data.track import paths_ahead

_CAMERA = Camera(fov_deg=110.0, forward_m=-1.5, up_m=2.0, pitch_deg=0.0)
_RECORDS = "measurements"
_PICTURES = "rgb"
_RESULTS = "results.json.gz"
_FULL_SCORE = 100
_FPS = 4
#: The authors leave out the first 2.5 s of each route, in which the car is dropped onto the road and pulls away.
_WARM_UP_FRAMES = 10
#: Where the car's own body begins on the camera's image plane. In PDM-Lite's 512x1024, it fills the lowest 30%.
_BONNET_FROM = 0.2 * math.tan(math.radians(_CAMERA.fov_deg / 2))
#: The expert takes the next point of its sparse plan, and so the next command, 7.5 m before it reaches the last.
_TIMING = CommandTiming("route", turn_notice_m=7.5, change_notice_m=7.5, release_m=7.5)
_PDM_LITE_TIMING = dataclasses.replace(_TIMING, plan_gap_m=200.0)
#: PDM-Lite's pictures are twice as wide as high, and those of the earlier dataset four times.
_WIDEST_PDM_LITE_RATIO = 3
#: By each field that a recording can do without, the keys that a record needs for it.
_OPTIONAL_KEYS = {
    driving.MEASUREMENTS: ("speed",),
    driving.POSE: ("pos_global", "theta"),
    driving.TARGET_POINT: ("target_point",),
    driving.ROUTE_AHEAD: ("route",),
    driving.TARGET_SPEED: ("target_speed",),
}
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


def _optional_fields(route: Path, record: Mapping[str, object]) -> list[str]:
    return [name for name, keys in _OPTIONAL_KEYS.items() if all(record.get(key) is not None for key in keys)]


def _other_values(record: Mapping[str, object], fields: Collection[str]) -> dict[str, ArrayLike]:
    """Return a record's values of those _OTHER_FIELDS that are among `fields`."""
    values: dict[str, ArrayLike] = {}
    if driving.TARGET_POINT in fields:
        target = routes.points(record, "target_point").ravel()
        if len(target) != 1:
            raise UnusableError("its target_point is not one point")
        values[driving.TARGET_POINT] = [target[0].real, target[0].imag]
    if driving.ROUTE_AHEAD in fields:
        values[driving.ROUTE_AHEAD] = _route_ahead(routes.points(record, "route").ravel())
    if driving.TARGET_SPEED in fields:
        # `brake` is the expert's decision to stop, and `target_speed` does not follow it.
        values[driving.TARGET_SPEED] = [0.0 if number(record, "brake") else number(record, "target_speed")]
    return values


def _pose(record: Mapping[str, object]) -> list[float]:
    place = routes.points(record, "pos_global").ravel()[0]
    return [place.real, place.imag, number(record, "theta")]


def _frame(fields: Collection[str], rows: routes.RouteRows, path: Path, position: int) -> LogRow:
    record = rows.record(path)
    brake = max(number(record, "brake"), number(record, "control_brake", default=0))
    return LogRow(
        pictures={driving.CAMERA: routes.picture(path.parent.with_name(_PICTURES), path)},
        action=[number(record, "steer"), number(record, "throttle"), brake],
        speed_mps=number(record, "speed") if driving.MEASUREMENTS in fields else 0.0,
        command=routes.command(record, "command"),
        pose=_pose(record) if driving.POSE in fields else None,
        others=functools.partial(_other_values, record, fields),
    )


def _flaw(route: Path) -> str | None:
    """Return why a route is left out, or None if it is kept.

    The authors leave out a route that has no results, or on which their expert did anything wrong but drive slowly.
    """
    if not (route / _RESULTS).exists():
        return f"it has no {_RESULTS}, so its recording crashed; to keep the route, convert it by itself"
    require_no_pointer(route / _RESULTS)
    remedy = "to keep the route, remove that file and convert the route by itself"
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
        return f"its {_RESULTS} is damaged; {remedy}"
    if score >= _FULL_SCORE:
        return None
    return f"the expert scored {score:.4g} in its {_RESULTS}; {remedy}"


def _flaws(paths: list[Path], notes: list[str]) -> dict[Path, str]:
    """Return why each route that is left out is so. If none has results, all are kept, with a note."""
    if not any((route / _RESULTS).exists() for route in paths):
        notes.append(f"no route has a {_RESULTS}, so failed and crashed routes cannot be told from the others")
        return {}
    flaws = {route: _flaw(route) for route in paths}
    if all(flaws.values()):
        raise InputError(f"{paths[0]} has no usable frame: {flaws[paths[0]]}.")
    return {route: flaw for route, flaw in flaws.items() if flaw}


def _rows(tree: Tree, kept_routes: list[Path], fields: Collection[str], notes: list[str]) -> routes.RouteRows:
    """Return the rows that follow each route's warm-up. A sample that has no others keeps those of the warm-up."""
    folders = [route / _RECORDS for route in kept_routes]
    frame = functools.partial(_frame, fields)
    rows = routes.RouteRows(tree, folders, frame, choose=lambda numbers: numbers >= _WARM_UP_FRAMES)
    if not rows:
        return routes.RouteRows(tree, folders, frame, choose=lambda numbers: numbers >= 0)
    notes.append(f"the first {_WARM_UP_FRAMES / _FPS:g} s of each route are left out")
    return rows


def _bonnet_share(height: int, width: int) -> float | None:
    """Return the share of the rows that show the car in pictures of this size, or None if they end above it."""
    view = dataclasses.replace(_CAMERA, height=height, width=width).space.view
    assert view
    share = round((view.bottom - _BONNET_FROM) / (view.bottom - view.top), 3)
    return share if share > 0 else None


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    def records_of(route: Path) -> list[Path]:
        return [route / _RECORDS / name for name in routes.record_names(tree, route / _RECORDS)]

    notes = ["of the sensors, only rgb is kept"]
    flaws = _flaws(paths, notes)
    shared = survey([route for route in paths if route not in flaws], records_of, _optional_fields)
    flaws |= shared.odd_episodes
    rows = _rows(tree, [route for route in paths if route not in flaws], shared.kept, notes)
    layout = LogFields(
        driving.ACTION_SPACE,
        has_speed=driving.MEASUREMENTS in shared.kept,
        notes=notes + shared.notes,
        simulator="carla09",
        has_pose=driving.POSE in shared.kept,
        others={name: space for name, space in _OTHER_FIELDS.items() if name in shared.kept},
        commands=driving.ALL_COMMANDS_SPACE,
    )
    recording = with_refusals(tree, camera_recording(tree, rows, layout), flaws)
    height, width, _ = recording.fields[driving.CAMERA].shape
    return dataclasses.replace(
        recording,
        cameras={driving.CAMERA: _CAMERA},
        vehicle=Vehicle(fps=_FPS, bonnet=_bonnet_share(height, width)),
        command_timing=_PDM_LITE_TIMING if width / height < _WIDEST_PDM_LITE_RATIO else _TIMING,
    )


IMPORTER = Importer(CARLA_GARAGE_FORMAT, _find, _read, inputs=_inputs, revision=2)
