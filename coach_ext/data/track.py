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
    turning_radius_m: float
    has_poses: bool
    #: What was estimated or assumed, as sentences.
    notes: list[str]


def declared_vehicle(store: Store) -> Vehicle:
    return Vehicle.parse(store.manifest.source.get("vehicle"))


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


def read_track(store: Store, vehicle: Vehicle) -> Track:
    """`vehicle` is what is declared. Raises InputError if nothing says how fast it went."""
    starts = np.cumsum([0, *(episode.frames for episode in store.manifest.episodes)])
    goes_on = ~np.isin(np.arange(1, len(store) + 1), starts)
    field = driving.EXECUTED_ACTION if driving.EXECUTED_ACTION in store.fields else driving.ACTION
    if (steering := named_column(store, field, "steer")) is None:
        raise InputError(f"{store.folder} has no action called steer. Give a recording of driving.")
    speeds, notes = named_column(store, driving.MEASUREMENTS, driving.SPEED), []
    fps, radius_m = vehicle.fps, vehicle.turning_radius
    if has_poses := store.fields.get(driving.POSE) == driving.POSE_SPACE:
        x, y, yaws = store.column(driving.POSE).astype(float).T
        places, yaws = x + 1j * y, np.unwrap(yaws)
        steps_m, turns = (np.diff(values, append=values[-1]) * goes_on for values in (places, yaws))
        steps_m = np.abs(steps_m)
        if curvature := _fitted_curvature(steering * steps_m, turns):
            if curvature < 0:  # Its y points to the left.
                places, yaws = places.conj(), -yaws
            notes += [] if radius_m else [f"Its turns fit a turning radius of {1 / abs(curvature):.2f} m."]
            radius_m = radius_m or 1 / abs(curvature)
        if not fps and speeds is not None and steps_m.sum():
            fps = float(np.abs(speeds) @ goes_on / steps_m.sum())
    elif speeds is None and not vehicle.speed:
        raise InputError(f"{store.folder} has neither poses nor speeds. Say how it drove, as in {EXAMPLE}.")
    guesses = [f"fps={USUAL_FPS:g}"] * (not fps) + [f"turning_radius={USUAL_TURNING_RADIUS_M}"] * (not radius_m)
    notes += [f'It is taken to have "{",".join(guesses)}". If it has not, give --vehicle.'] * bool(guesses)
    fps, radius_m = fps or USUAL_FPS, radius_m or USUAL_TURNING_RADIUS_M
    if speeds is None:
        speeds = steps_m * fps if has_poses else np.full(len(store), vehicle.speed)
    if not has_poses:
        notes.insert(0, "The recording has no poses, so its path is integrated from its speed and steering.")
        turns = (steps_m := speeds.clip(0) * goes_on / fps) * steering / radius_m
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
