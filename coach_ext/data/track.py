"""Where a recorded vehicle went: by its poses, or else by integrating its speed and steering."""

import copy
import itertools
import math
from dataclasses import dataclass

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.core.errors import InputError
from coach_ext.core.vehicle import EXAMPLE, USUAL_TURNING_RADIUS_M, Vehicle
from coach_ext.data.dataset import Store

USUAL_FPS = 10.0
UNDECLARED_VEHICLE = f"Say how the vehicle drove, as in {EXAMPLE}."
#: Steering acts late, so turns are compared with it over so many frames.
_FITTED_FRAMES = 5
#: A recorded driver's wanted speed is taken to be the speed that it had so much later.
_SPEED_HORIZON_S = 1.0
#: The labels that follow from where the vehicle went next.
HINDSIGHT_LABELS = {name: driving.LABELS[name] for name in (driving.ROUTE_AHEAD, driving.TARGET_SPEED)}


@dataclass(frozen=True)
class Track:
    #: Per frame: x + iy in metres, with y to the right of x; the heading in radians; and the distance so far.
    places: np.ndarray
    yaws: np.ndarray
    along_m: np.ndarray
    speeds_mps: np.ndarray
    #: Each episode's first frame, and then the number of frames.
    starts: np.ndarray
    fps: float
    #: None if there are poses, and neither they nor a declaration give it.
    turning_radius_m: float | None
    has_poses: bool
    #: What was estimated or assumed, as sentences.
    notes: list[str]


def declared_vehicle(store: Store) -> Vehicle:
    return Vehicle.parse(store.manifest.source.get("vehicle"))


def _is_our_recording(store: Store) -> bool:
    """Say whether it was recorded in a town by coach-ext, whose rate and car are known."""
    return "town" in store.manifest.source and "driver" in store.manifest.source


def frame_rate(store: Store, vehicle: Vehicle | None = None) -> float | None:
    """Return a dataset's frames a second, as it is declared or as its poses and speeds show, or None."""
    stated = store.manifest.source.get("fps")
    declared = (vehicle or declared_vehicle(store)).fps
    if declared or isinstance(stated, int | float):
        return declared or stated
    if _is_our_recording(store):
        return USUAL_FPS
    speeds = named_column(store, driving.MEASUREMENTS, driving.SPEED)
    if speeds is None or not _has_poses(store):
        return None
    _, _, steps_m, _ = _motion(store)
    return float(np.abs(speeds) @ _goes_on(store) / steps_m.sum()) or None if steps_m.sum() else None


def turning_radius_m(store: Store, vehicle: Vehicle) -> float | None:
    """Return the radius at a steering of 1, as it is declared or as the poses show, or None."""
    if vehicle.turning_radius:
        return vehicle.turning_radius
    curvature = _curvature(store)
    if curvature:
        return 1 / abs(curvature)
    return USUAL_TURNING_RADIUS_M if _is_our_recording(store) else None


def bonnet_from(store: Store, vehicle: Vehicle) -> float:
    """Where the bonnet begins on the forward camera's image plane."""
    view = store.fields[driving.CAMERA].view if driving.CAMERA in store.fields else None
    return view.bottom - vehicle.bonnet * (view.bottom - view.top) if view and vehicle.bonnet else math.inf


def named_column(store: Store, field: str, name: str) -> np.ndarray | None:
    names = store.fields[field].names if field in store.fields else ()
    return store.column(field)[:, names.index(name)].astype(float) if name in names else None


def _fitted_curvature(steered_m: np.ndarray, turns: np.ndarray) -> float | None:
    """The turn per metre at a steering of 1, if the steering explains the turns."""
    steered_m, turns = (np.convolve(values, np.ones(_FITTED_FRAMES)) for values in (steered_m, turns))
    agreement = steered_m @ turns
    is_clear = np.abs(turns).max() > 0.05 and agreement**2 > 0.5 * (steered_m @ steered_m) * (turns @ turns)
    return float(agreement / (steered_m @ steered_m)) if is_clear else None


def _starts(store: Store) -> np.ndarray:
    return np.cumsum([0, *(episode.frames for episode in store.manifest.episodes)])


def _goes_on(store: Store) -> np.ndarray:
    """Return whether each frame has a next one in its episode."""
    return ~np.isin(np.arange(1, len(store) + 1), _starts(store))


def _has_poses(store: Store) -> bool:
    return store.fields.get(driving.POSE) == driving.POSE_SPACE


def _steering(store: Store) -> np.ndarray:
    field = driving.EXECUTED_ACTION if driving.EXECUTED_ACTION in store.fields else driving.ACTION
    steering = named_column(store, field, "steer")
    if steering is None:
        raise InputError(f"{store.folder} has no action called steer. Give a recording of driving.")
    return steering


def _motion(store: Store) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each recorded pose's place as x + iy and its heading, and the metres and radians to the next."""
    x, y, yaws = store.column(driving.POSE).astype(float).T
    places = x + 1j * y
    yaws = np.unwrap(yaws)
    moves, turns = (np.diff(values, append=values[-1]) * _goes_on(store) for values in (places, yaws))
    return places, yaws, np.abs(moves), turns


def _curvature(store: Store) -> float | None:
    """Return the fitted turn per metre at a steering of 1. It is negative if the poses' y points to the left."""
    if not _has_poses(store):
        return None
    _, _, steps_m, turns = _motion(store)
    return _fitted_curvature(_steering(store) * steps_m, turns)


def read_track(store: Store, vehicle: Vehicle) -> Track:
    """`vehicle` is what is declared. Raises InputError if the rate is unknown, or without poses the speed or radius."""
    starts, goes_on, steering, has_poses = _starts(store), _goes_on(store), _steering(store), _has_poses(store)
    speeds = named_column(store, driving.MEASUREMENTS, driving.SPEED)
    fps = frame_rate(store, vehicle)
    radius_m = turning_radius_m(store, vehicle)
    known = {
        "fps": fps,
        "turning_radius": has_poses or radius_m,
        "speed": has_poses or speeds is not None or vehicle.speed,
    }
    if not fps or not all(known.values()):
        unknown = " and ".join(name for name, value in known.items() if not value)
        raise InputError(f"{store.folder} does not say the vehicle's {unknown}. {UNDECLARED_VEHICLE}")
    notes = []
    if has_poses:
        places, yaws, steps_m, _ = _motion(store)
        curvature = _curvature(store)
        if curvature and curvature < 0:
            places, yaws = places.conj(), -yaws
        if curvature and not vehicle.turning_radius:
            notes.append(f"Its turns fit a turning radius of {radius_m:.2f} m.")
    if speeds is None:
        speeds = steps_m * fps if has_poses else np.full(len(store), vehicle.speed)
    if not has_poses:
        notes.insert(0, "The recording has no poses, so its path is integrated from its speed and steering.")
        steps_m = speeds.clip(0) * goes_on / fps
        turns = steps_m * steering / radius_m
        yaws = np.cumsum(turns) - turns
        places = np.cumsum(moves := steps_m * np.exp(1j * (yaws + turns / 2))) - moves
    return Track(places, yaws, np.cumsum(steps_m) - steps_m, speeds, starts, fps, radius_m, has_poses, notes)


def paths_ahead(places: np.ndarray, yaws: np.ndarray) -> np.ndarray:
    """ROUTE_AHEAD at each of these places, which are x + iy. Past the last, the path runs straight on."""
    reaches_m = driving.ROUTE_SPACING_M * np.arange(1, driving.ROUTE_POINTS + 1)
    line = np.append(places, places[-1] + reaches_m[-1] * np.exp(1j * yaws[-1]))
    along_m = np.cumsum(np.abs(np.diff(line, prepend=line[0])))
    ahead = (np.interp(along_m[:-1, None] + reaches_m, along_m, line) - places[:, None]) * np.exp(-1j * yaws[:, None])
    return np.dstack([ahead.real, ahead.imag])


def path_reaches(track: Track) -> np.ndarray:
    """Return for each frame how many later frames its HINDSIGHT_LABELS are worked out from."""
    path_m = driving.ROUTE_SPACING_M * driving.ROUTE_POINTS
    last = np.searchsorted(track.along_m, track.along_m + path_m)
    return np.asarray(np.maximum(last - np.arange(len(last)), round(_SPEED_HORIZON_S * track.fps)))


def with_hindsight(store: Store, track: Track) -> Store:
    """With those of HINDSIGHT_LABELS that it lacks."""
    route, wanted = np.empty((len(store), driving.ROUTE_POINTS, 2)), np.empty(len(store))
    for start, end in itertools.pairwise(track.starts):
        route[start:end] = paths_ahead(track.places[start:end], track.yaws[start:end])
        later = np.minimum(np.arange(start, end) + max(round(_SPEED_HORIZON_S * track.fps), 1), end - 1)
        wanted[start:end] = track.speeds_mps[later].clip(0)
    labels = {driving.ROUTE_AHEAD: route, driving.TARGET_SPEED: wanted[:, None]}
    added = {name: values.astype(np.float32) for name, values in labels.items() if name not in store.fields}
    (store := copy.copy(store)).fields = HINDSIGHT_LABELS | store.fields
    store._columns = store._columns | added
    return store
