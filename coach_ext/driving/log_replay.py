"""Closed-loop steering on recorded pictures, as in NVIDIA's simulator (Bojarski et al., 2016).

A virtual car keeps level with the recorded one, at its speed. Its steering moves it off the recorded path, and its
pictures are synthesised from the latest recorded frame.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import EPISODE_START, Batch, Space, View
from coach_ext.core.vehicle import Vehicle, margin_m
from coach_ext.data.dataset import Store
from coach_ext.data.track import UNDECLARED_VEHICLE, bonnet_from, named_column, read_track
from coach_ext.environments.loop import Actor
from coach_ext.filters.observation import resize
from coach_ext.filters.pipeline import Pipeline, adapter
from coach_ext.filters.reprojection import UNDECLARED_CAMERA
from coach_ext.filters.views import clear_rows, moved, synthesise, without_bonnet

# Lengths are in margins, so that they suit a model car too.
_SHORTEST_STEP, _LONGEST_STEP = 0.05, 1.25
#: A recovery begins so far off the path, and turned away from it. It must stay within _LOST, and end within _BACK.
_START, _START_TURN, _LOST, _BACK = 0.6, math.radians(6), 1.5, 0.75
_RECOVERY_LENGTH, _RECOVERY_SPACING = 25, 12
#: A recovery during which the recorded car's heading changes by more than this is one in a turn.
_TURN = math.radians(20)
#: A frame counts as a stop or a go only if so many round it agree.
_STEADY_FRAMES = 9
_WAITING_MPS, _CRUISING_MPS, _ASKED_MPS, _MOVING_OFF, _TOUCHED = 0.1, 4.0, 6.0, 0.25, 0.1
MOST_CARS = 16


class Step(NamedTuple):
    """A place on the recorded path, and the way to the next."""

    frame: int
    #: The recorded car's way since that frame: ahead + i right in metres, and its turn to the right in radians.
    travelled: complex
    turned: float
    length_m: float
    turn: float


@dataclass
class Car:
    steps: Sequence[Step]
    #: To the right of the path, in metres and radians.
    offset_m: float = 0.0
    heading: float = 0.0
    #: One that is recovering gets no intervention.
    is_recovering: bool = False
    index: int = 0
    is_fresh: bool = True
    interventions: int = 0
    offsets_m: list[float] = field(default_factory=list)

    def advance(self, curvature: float, margin_m: float) -> None:
        step = self.steps[self.index]
        # On the inside of a bend, it keeps level with the recorded car over a shorter way.
        length_m = (step.length_m - self.offset_m * step.turn) / max(math.cos(self.heading), 0.5)
        turn = curvature * length_m - step.turn
        self.offset_m += length_m * math.sin(self.heading + turn / 2)
        self.heading, self.index, self.is_fresh = self.heading + turn, self.index + 1, False
        self.offsets_m.append(abs(self.offset_m))
        if abs(self.offset_m) > margin_m * (_LOST if self.is_recovering else 1):
            self.interventions, self.offset_m, self.heading, self.is_fresh = self.interventions + 1, 0.0, 0.0, True

    @property
    def is_done(self) -> bool:
        return self.index == len(self.steps) or (self.is_recovering and self.interventions > 0)


def _is_declared(space: Space) -> bool:
    return space.is_colour_image and bool(space.view and space.view.up_m)


class LogReplay:
    def __init__(
        self,
        store: Store,
        vehicle: Vehicle,
        pipelines: Mapping[str, Pipeline],
        actions: Space,
        frames: np.ndarray,
        recorded_sizes: Mapping[str, Sequence[int]] = {},
    ) -> None:
        """The driver takes each pipeline's entry. `frames` says for each frame whether it is driven.

        `recorded_sizes` are the heights and widths that its training data had before it was resized.
        """
        self._recorded_sizes = recorded_sizes
        self.store, self._pipelines, self._actions, self._frames = store, pipelines, actions, frames
        self._cameras = {name: space for name, space in store.fields.items() if _is_declared(space)}
        if not self._cameras:
            raise InputError(f"The camera of {store.folder} is unknown. {UNDECLARED_CAMERA}")
        self.track, self._bonnet_from = read_track(store, vehicle), bonnet_from(store, vehicle)
        if not self.track.turning_radius_m:
            raise InputError(f"{store.folder} does not say the vehicle's turning_radius. {UNDECLARED_VEHICLE}")
        self._turning_radius_m = self.track.turning_radius_m
        self.margin_m = margin_m(self._turning_radius_m)
        self._pictures = functools.lru_cache(4 * MOST_CARS)(self._read_pictures)
        self.cameras = {name: self._view_of(name) for name, item in pipelines.items() if item.raw.kind == "image"}
        if "steer" not in actions.names:
            raise InputError(f"The policy gives {actions}, and replay needs an action called steer. Give a driver.")
        for name in pipelines.keys() - {*self.cameras, driving.MEASUREMENTS, driving.COMMAND}:
            raise InputError(f"The policy takes {name}, which replay cannot make for a car beside the path.")
        cuts = np.union1d(self.track.starts, np.flatnonzero(np.diff(frames)) + 1)
        found = (self._steps(start, end) for start, end in itertools.pairwise(cuts) if frames[start])
        if not (stretches := list(filter(None, found))):
            raise InputError(
                f"The vehicle of {store.folder} does not move in these frames. Give a recording of a drive."
            )
        self.stretches = stretches

    def _view_of(self, name: str) -> View:
        raw, entry = self._pipelines[name].raw, self._pipelines[name].stored
        if _is_declared(raw) and entry.view:
            return entry.view
        # A policy that learnt from an undeclared camera is taken to have the recording's.
        own = self._cameras.get(name)
        sizes = (raw.shape[:2], tuple(self._recorded_sizes.get(name, ())))
        if not (own and own.view and own.shape[:2] in sizes and raw.is_colour_image and raw.view and entry.view):
            raise InputError(
                f"The policy takes {name} as {raw}, which cannot be made from this recording. Log replay needs colour "
                "pictures from a declared camera, or the recording that the policy learnt from."
            )
        return own.view.part(*raw.view.locate(entry.view) or ())

    def _steps(self, start: int, end: int) -> list[Step]:
        track, steps, frame = self.track, [], start
        for later in range(start + 1, end):
            way = (track.places[later] - track.places[frame]) * np.exp(-1j * track.yaws[frame])
            if abs(way) >= _SHORTEST_STEP * self.margin_m:
                count, turn = math.ceil(abs(way) / _LONGEST_STEP / self.margin_m), track.yaws[later] - track.yaws[frame]
                # A longer leap is a car that was put elsewhere.
                parts = np.arange(count if count < _RECOVERY_LENGTH else 0) / count
                steps += [Step(frame, part * way, part * turn, abs(way) / count, turn / count) for part in parts]
                frame = later
        return steps

    def _read_pictures(self, frame: int) -> dict[str, np.ndarray]:
        return {name: self.store.take(name, np.array([frame]))[0] for name in self._cameras}

    def picture(self, car: Car, view: View, size: Sequence[int]) -> np.ndarray:
        """What the car's camera with this view sees, as (*size, 3)."""
        step, views = car.steps[car.index], {name: space.view for name, space in self._cameras.items() if space.view}
        pictures, place = self._pictures(step.frame), step.travelled + 1j * car.offset_m * np.exp(1j * step.turned)
        sources = [
            without_bonnet(pictures[name], own, self._bonnet_from if name == driving.CAMERA else math.inf)
            for name, own in views.items()
        ]
        # It is made about as fine as the recording, and then shrunk, as a real frame would be.
        fineness = max(picture.shape[1] / (own.right - own.left) for picture, own in sources)
        fine = np.multiply(size[:2], min(max(round(fineness * (view.right - view.left) / size[1]), 1), 4)).tolist()
        made = synthesise(sources, moved(view, place.real, place.imag, step.turned + car.heading), fine)
        if self._bonnet_from < math.inf and views.get(driving.CAMERA, view).locate(view):  # It moves with the car.
            rows, own = clear_rows(view, len(made), self._bonnet_from), self._cameras[driving.CAMERA]
            made[rows:] = adapter(own, Space("image", made.shape, "uint8", view=view))(pictures[driving.CAMERA][None])[
                0, rows:
            ]
        return resize(made[None], size[0], size[1], next(iter(self._cameras.values())))[0]

    def observe(self, cars: Sequence[Car]) -> Batch:
        frames = np.array([car.steps[car.index].frame for car in cars])
        commands, own = np.zeros(len(cars), np.uint8), self._pipelines.get(driving.COMMAND)
        if driving.COMMAND in self.store.fields:
            commands = self.store.take(driving.COMMAND, frames)
            # A driver without commands to change lanes is told to follow.
            commands = commands * (commands < len(own.raw.names if own else driving.COMMAND_NAMES))
        return {
            **{
                name: np.stack([self.picture(car, view, self._pipelines[name].stored.shape) for car in cars])
                for name, view in self.cameras.items()
            },
            driving.MEASUREMENTS: self.track.speeds_mps[frames, None].astype(np.float32),
            driving.COMMAND: commands,
            EPISODE_START: np.array([car.is_fresh for car in cars]),
        }

    def drive(
        self, actor: Actor | None, cars: Sequence[Car], most_cars: int = MOST_CARS
    ) -> Iterator[tuple[Car, np.ndarray]]:
        """To their ends. It yields each car with its action, before the car moves. Without an actor, all steer 0."""
        waiting, under_way = iter(cars), dict[int, Car]()
        while under_way := under_way | dict(
            zip((slot for slot in range(most_cars) if slot not in under_way), waiting, strict=False)
        ):
            actions = np.zeros((len(under_way), *self._actions.shape))
            if actor:
                actions = actor.act(self.observe(list(under_way.values())), np.array(list(under_way)))
            for car, action in zip(under_way.values(), actions, strict=True):
                yield car, action
                car.advance(float(action[self._actions.names.index("steer")]) / self._turning_radius_m, self.margin_m)
            under_way = {slot: car for slot, car in under_way.items() if not car.is_done}

    def _finish(self, actor: Actor | None, cars: list[Car], most_cars: int) -> list[Car]:
        for _ in self.drive(actor, cars, most_cars):
            pass
        return cars

    def interventions(self, actor: Actor | None, most_cars: int = MOST_CARS) -> dict[str, Any]:
        """Of one drive through each stretch. With none, the distance between them is the whole distance, or more."""
        cars = self._finish(actor, [Car(steps) for steps in self.stretches], most_cars)
        count, lengths_m = sum(car.interventions for car in cars), [step.length_m for car in cars for step in car.steps]
        return {
            "distance_m": float(sum(lengths_m)),
            "interventions": count,
            "metres_between_interventions": float(sum(lengths_m) / max(count, 1)),
            "mean_offset_m": float(np.average([offset for car in cars for offset in car.offsets_m], weights=lengths_m)),
        }

    def recoveries(self, actor: Actor | None, most_cars: int = MOST_CARS) -> dict[str, dict[str, int]]:
        cars, length_m = [], _RECOVERY_LENGTH * self.margin_m
        for steps in self.stretches:
            along_m = np.cumsum([0, *(step.length_m for step in steps)])
            for start_m, side in itertools.product(
                np.arange(0, along_m[-1] - length_m, _RECOVERY_SPACING * self.margin_m), (-1, 1)
            ):
                part = steps[slice(*np.searchsorted(along_m, [start_m, start_m + length_m]))]
                cars.append(Car(part, side * _START * self.margin_m, side * _START_TURN, is_recovering=True))
        outcomes: dict[str, list[bool]] = {"straights": [], "turns": []}
        for car in self._finish(actor, cars, most_cars):
            kind = "turns" if np.ptp(np.cumsum([0, *(step.turn for step in car.steps)])) > _TURN else "straights"
            outcomes[kind].append(not car.interventions and abs(car.offset_m) <= _BACK * self.margin_m)
        return {kind: _tally(passed) for kind, passed in outcomes.items()}

    def pedals(self, actor: Actor, most_cars: int = MOST_CARS) -> dict[str, dict[str, int]]:
        """On single frames, each shown to a standing and to a rolling driver. Empty unless both sides have a brake."""
        brakes, speeds = named_column(self.store, driving.ACTION, "brake"), self.track.speeds_mps
        if brakes is None or not {"throttle", "brake"} <= set(self._actions.names):
            return {}
        braking = np.convolve(brakes > _TOUCHED, np.ones(_STEADY_FRAMES))[_STEADY_FRAMES // 2 :][: len(brakes)]
        waits = np.flatnonzero(self._frames & (np.abs(speeds) < _WAITING_MPS) & (braking == _STEADY_FRAMES))
        cruises = np.flatnonzero(self._frames & (speeds > _CRUISING_MPS) & (braking == 0))
        ask: Callable[..., np.ndarray] = functools.partial(self._pushes, actor, most_cars)
        # Some cars cruise on less throttle than CARLA's needs to move off, and so does a faithful clone of them.
        throttles, moving_off = named_column(self.store, driving.ACTION, "throttle"), _MOVING_OFF
        if throttles is not None and len(cruises):
            moving_off = float(np.clip(throttles[cruises].mean() / 2, _TOUCHED, _MOVING_OFF))
        stops = (ask(waits, 0) < moving_off) | (ask(waits, _ASKED_MPS) < _TOUCHED)
        goes = (ask(cruises, 0) >= moving_off) & (ask(cruises, _ASKED_MPS) > -_TOUCHED)
        places = np.count_nonzero(np.diff(self.track.along_m[waits], prepend=-math.inf) > self.margin_m)
        return {"stops": _tally(stops.tolist()) | {"places": int(places)}, "goes": _tally(goes.tolist())}

    def _pushes(self, actor: Actor, most_cars: int, frames: np.ndarray, speed_mps: float) -> np.ndarray:
        """The throttle less the brake."""
        pedals = [np.zeros((0, 2))]
        for first in range(0, len(frames), most_cars):
            seen = self.observe(cars := [Car([Step(frame, 0, 0, 0, 0)]) for frame in frames[first : first + most_cars]])
            seen[driving.MEASUREMENTS][:] = speed_mps
            pedals.append(
                actor.act(seen, np.arange(len(cars)))[:, list(map(self._actions.names.index, ("throttle", "brake")))]
            )
        return np.concatenate(pedals) @ [1, -1]


def _tally(passed: Sequence[bool]) -> dict[str, int]:
    return {"passed": int(sum(passed)), "trials": len(passed)}
