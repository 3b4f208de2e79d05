"""Where a recorded vehicle went: by its poses, or else by integrating its speed and steering."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.core.errors import InputError
from coach_ext.core.vehicle import EXAMPLE, USUAL_TURNING_RADIUS_M, Vehicle
from coach_ext.data.dataset import Store
from coach_ext.data.sampling import episode_starts

USUAL_FPS = 10.0
UNDECLARED_VEHICLE = f"Say how the vehicle drove, as in {EXAMPLE}."
#: The labels that follow from where the vehicle went next.
HINDSIGHT_LABELS = {name: driving.LABELS[name] for name in (driving.ROUTE_AHEAD, driving.TARGET_SPEED)}
#: Steering acts late, so turns are compared with it over so many frames.
_FITTED_FRAMES = 5
#: A fit counts only if the vehicle turns by more than this over those frames somewhere.
_LEAST_FITTED_TURN_RAD = 0.05
#: It must also explain more than this share of the turns' sum of squares.
_LEAST_EXPLAINED_SHARE = 0.5
#: A recorded driver's wanted speed is taken to be the speed that it had so much later.
_SPEED_HORIZON_S = 1.0


@dataclass(frozen=True)
class Track:
    """The path of a recorded vehicle. Its first four arrays have one value for each frame."""

    #: As x + iy in metres, with y to the right of x.
    places: np.ndarray
    #: The heading in radians.
    yaws: np.ndarray
    #: The distance so far.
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


class _Motion(NamedTuple):
    """For each frame: the place as x + iy in metres, the heading in radians, and the step to the next frame."""

    places: np.ndarray
    yaws: np.ndarray
    #: The length of that step, and its turn in radians. Both are 0 at the end of an episode.
    steps_m: np.ndarray
    turns: np.ndarray


def declared_vehicle(store: Store) -> Vehicle:
    return Vehicle.parse(store.manifest.source.get("vehicle"))


def _is_our_recording(store: Store) -> bool:
    """Say whether it was recorded in a town by coach-ext, whose rate and car are known."""
    return "town" in store.manifest.source and "driver" in store.manifest.source


def frame_rate(store: Store, vehicle: Vehicle | None = None) -> float | None:
    """Return a dataset's frames a second, as it is declared or as its poses and speeds show, or None."""
    vehicle = vehicle or declared_vehicle(store)
    if vehicle.fps:
        return vehicle.fps
    stated_by_format = store.manifest.source.get("fps")
    if isinstance(stated_by_format, int | float):
        return stated_by_format
    if _is_our_recording(store):
        return USUAL_FPS
    return _measured_frame_rate(store)


def _measured_frame_rate(store: Store) -> float | None:
    """Return the rate at which the recorded speeds cover the distance between the recorded poses, or None."""
    speeds_mps = named_column(store, driving.MEASUREMENTS, driving.SPEED)
    if speeds_mps is None or not _has_poses(store):
        return None
    distance_m = _recorded_motion(store).steps_m.sum()
    if not distance_m:
        return None
    summed_speeds_mps = np.abs(speeds_mps) @ _goes_on(store)
    return float(summed_speeds_mps / distance_m) or None


def turning_radius_m(store: Store, vehicle: Vehicle) -> float | None:
    """Return the radius at a steering of 1, as it is declared or as the poses show, or None."""
    if vehicle.turning_radius:
        return vehicle.turning_radius
    curvature = _curvature(store)
    if curvature:
        return 1 / abs(curvature)
    return USUAL_TURNING_RADIUS_M if _is_our_recording(store) else None


def bonnet_from(store: Store, vehicle: Vehicle) -> float:
    """Return the y at which the bonnet begins on the forward camera's image plane, or infinity if none shows."""
    view = store.fields[driving.CAMERA].view if driving.CAMERA in store.fields else None
    if not view or not vehicle.bonnet:
        return math.inf
    return view.bottom - vehicle.bonnet * (view.bottom - view.top)


def named_column(store: Store, field: str, name: str) -> np.ndarray | None:
    """Return one named element of a vector field for all frames, or None if the dataset lacks it."""
    names = store.fields[field].names if field in store.fields else ()
    if name not in names:
        return None
    return store.column(field)[:, names.index(name)].astype(float)


def _goes_on(store: Store) -> np.ndarray:
    """Return whether each frame has a next one in its episode."""
    next_frames = np.arange(1, len(store) + 1)
    return ~np.isin(next_frames, episode_starts(store.manifest.episodes))


def _has_poses(store: Store) -> bool:
    return store.fields.get(driving.POSE) == driving.POSE_SPACE


def _steering(store: Store) -> np.ndarray:
    """Return the steering that moved the vehicle, which is the executed one where the dataset has that."""
    field = driving.EXECUTED_ACTION if driving.EXECUTED_ACTION in store.fields else driving.ACTION
    steering = named_column(store, field, "steer")
    if steering is None:
        raise InputError(f"{store.folder} has no action called steer. Give a recording of driving.")
    return steering


def _recorded_motion(store: Store) -> _Motion:
    """Return the motion that the dataset's poses show."""
    x, y, wrapped_yaws = store.column(driving.POSE).astype(float).T
    places = x + 1j * y
    yaws = np.unwrap(wrapped_yaws)
    goes_on = _goes_on(store)
    moves = np.diff(places, append=places[-1]) * goes_on
    turns = np.diff(yaws, append=yaws[-1]) * goes_on
    return _Motion(places, yaws, np.abs(moves), turns)


def _integrated_motion(steps_m: np.ndarray, turns: np.ndarray) -> _Motion:
    """Return the motion of a vehicle that starts at the origin, and takes these steps and turns."""
    yaws = _sums_before(turns)
    moves = steps_m * np.exp(1j * (yaws + turns / 2))
    return _Motion(_sums_before(moves), yaws, steps_m, turns)


def _sums_before(values: np.ndarray) -> np.ndarray:
    """Return for each value the sum of those before it."""
    return np.cumsum(values) - values


def _curvature(store: Store) -> float | None:
    """Return the fitted turn per metre at a steering of 1. It is negative if the poses' y points to the left."""
    if not _has_poses(store):
        return None
    motion = _recorded_motion(store)
    return _fitted_curvature(_steering(store) * motion.steps_m, motion.turns)


def _fitted_curvature(steered_m: np.ndarray, turns: np.ndarray) -> float | None:
    """Return the factor from steering times distance to the turn, by least squares, or None if it fits poorly."""
    window = np.ones(_FITTED_FRAMES)
    steered_m = np.convolve(steered_m, window)
    turns = np.convolve(turns, window)
    agreement = steered_m @ turns
    steered_squares = steered_m @ steered_m
    turns_enough = np.abs(turns).max() > _LEAST_FITTED_TURN_RAD
    if turns_enough and agreement**2 > _LEAST_EXPLAINED_SHARE * steered_squares * (turns @ turns):
        return float(agreement / steered_squares)
    return None


def read_track(store: Store, vehicle: Vehicle) -> Track:
    """Return where a dataset's vehicle went. `vehicle` is what is declared of it.

    Raises InputError if the frame rate is unknown or, without poses, the speed or the turning radius.
    """
    steering = _steering(store)
    has_poses = _has_poses(store)
    speeds_mps = named_column(store, driving.MEASUREMENTS, driving.SPEED)
    fps = frame_rate(store, vehicle)
    radius_m = turning_radius_m(store, vehicle)
    is_known = {
        "fps": fps,
        "turning_radius": has_poses or radius_m,
        "speed": has_poses or speeds_mps is not None or vehicle.speed,
    }
    if not fps or not all(is_known.values()):
        unknown = " and ".join(name for name, known in is_known.items() if not known)
        raise InputError(f"{store.folder} does not say the vehicle's {unknown}. {UNDECLARED_VEHICLE}")

    notes = []
    if has_poses:
        motion = _recorded_motion(store)
        curvature = _curvature(store)
        if curvature and curvature < 0:  # Its y points to the left, so it is mirrored.
            motion = _Motion(motion.places.conj(), -motion.yaws, motion.steps_m, -motion.turns)
        if curvature and not vehicle.turning_radius:
            notes.append(f"Its turns fit a turning radius of {radius_m:.2f} m.")
        if speeds_mps is None:
            speeds_mps = motion.steps_m * fps
    else:
        notes.append("The recording has no poses, so its path is integrated from its speed and steering.")
        if speeds_mps is None:
            speeds_mps = np.full(len(store), vehicle.speed)
        steps_m = speeds_mps.clip(0) * _goes_on(store) / fps
        motion = _integrated_motion(steps_m, turns=steps_m * steering / radius_m)
    return Track(
        places=motion.places,
        yaws=motion.yaws,
        along_m=_sums_before(motion.steps_m),
        speeds_mps=speeds_mps,
        starts=episode_starts(store.manifest.episodes),
        fps=fps,
        turning_radius_m=radius_m,
        has_poses=has_poses,
        notes=notes,
    )


def paths_ahead(places: np.ndarray, yaws: np.ndarray) -> np.ndarray:
    """Return ROUTE_AHEAD at each of these places, which are x + iy, as (places, points, 2) in the vehicle's frame.

    Past the last place, the path runs straight on.
    """
    reaches_m = driving.ROUTE_SPACING_M * np.arange(1, driving.ROUTE_POINTS + 1)
    straight_on = places[-1] + reaches_m[-1] * np.exp(1j * yaws[-1])
    line = np.append(places, straight_on)
    along_m = np.cumsum(np.abs(np.diff(line, prepend=line[0])))
    points = np.interp(along_m[:-1, None] + reaches_m, along_m, line)
    ahead = (points - places[:, None]) * np.exp(-1j * yaws[:, None])
    return np.dstack([ahead.real, ahead.imag])


def path_reaches(track: Track) -> np.ndarray:
    """Return for each frame how many later frames its HINDSIGHT_LABELS are worked out from."""
    path_m = driving.ROUTE_SPACING_M * driving.ROUTE_POINTS
    last = np.searchsorted(track.along_m, track.along_m + path_m)
    frames_of_path = last - np.arange(len(last))
    return np.asarray(np.maximum(frames_of_path, round(_SPEED_HORIZON_S * track.fps)))


def with_hindsight(store: Store, track: Track) -> Store:
    """Return a copy of the store that also has those of HINDSIGHT_LABELS that it lacks."""
    routes = np.empty((len(store), driving.ROUTE_POINTS, 2))
    target_speeds = np.empty((len(store), 1))
    horizon_frames = max(round(_SPEED_HORIZON_S * track.fps), 1)
    for start, end in itertools.pairwise(track.starts):
        routes[start:end] = paths_ahead(track.places[start:end], track.yaws[start:end])
        later = np.minimum(np.arange(start, end) + horizon_frames, end - 1)
        target_speeds[start:end, 0] = track.speeds_mps[later].clip(0)
    labels = {driving.ROUTE_AHEAD: routes.astype(np.float32), driving.TARGET_SPEED: target_speeds.astype(np.float32)}
    return store.with_columns(HINDSIGHT_LABELS, labels)
