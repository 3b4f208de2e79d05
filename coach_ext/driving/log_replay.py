"""Closed-loop steering on recorded pictures, as in NVIDIA's simulator (Bojarski et al., 2016).

A virtual car keeps level with the recorded one, at its speed. Its steering moves it off the recorded path, and its
pictures are synthesised from the latest recorded frame. When it strays by more than a margin, an intervention puts it
back on the path.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.core.command_timing import SPARSE_M, CommandTiming
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import EPISODE_START, Batch, Space, View
from coach_ext.core.vehicle import Vehicle, margin_m
from coach_ext.data.dataset import Store
from coach_ext.data.track import UNDECLARED_VEHICLE, bonnet_from, named_column, read_track
from coach_ext.driving.hindsight_plan import has_target_points, target_places
from coach_ext.environments.loop import Actor
from coach_ext.filters.observation import resize
from coach_ext.filters.pipeline import Pipeline, adapter
from coach_ext.filters.reprojection import UNDECLARED_CAMERA
from coach_ext.filters.views import clear_rows, moved, synthesise, without_bonnet

#: At most so many cars are driven side by side.
MOST_CARS = 16
#: A picture is synthesised at up to so many times its size.
_MOST_OVERSAMPLING = 4
#: However askew a car is, its way is at most twice as long as the path's.
_LEAST_COSINE = 0.5

# Lengths are in margins, so that they suit a model car too.
_SHORTEST_STEP = 0.05
_LONGEST_STEP = 1.25
#: A way between two frames that takes so many steps is a car that was put elsewhere.
_LEAP_STEPS = 25
#: A recovery begins so far off the path, and turned away from it.
_START_OFFSET = 0.6
_START_TURN = math.radians(6)
#: A recovery must stay within the first of these offsets, and end within the second.
_LOST_OFFSET = 1.5
_RECOVERED_OFFSET = 0.75
_RECOVERY_LENGTH = 25
_RECOVERY_SPACING = 12
#: A recovery during which the recorded car's heading changes by more than this is one in a turn.
_LEAST_TURN = math.radians(20)

#: A frame counts as a stop or a go only if so many round it agree.
_STEADY_FRAMES = 9
#: The recorded car waits below the first of these speeds, and cruises above the second.
_WAITING_MPS = 0.1
_CRUISING_MPS = 4.0
#: A rolling driver is told that it has this speed.
_ROLLING_MPS = 6.0
#: A pedal is touched from the first of these values on, and the second is enough throttle to move off.
_TOUCHED = 0.1
_MOVING_OFF = 0.25

_MADE_UP_TARGETS = "The recording has no target points, so they are placed on its path, which tells where the car went."


class Step(NamedTuple):
    """A place on the recorded path, and the way to the next."""

    #: The latest recorded frame.
    frame: int
    #: The recorded car's way since that frame: ahead + i right in metres, and its turn to the right in radians.
    travelled: complex = 0
    turned: float = 0
    #: The way to the next place: its length, and its turn to the right in radians.
    length_m: float = 0
    turn: float = 0


class InterventionScore(TypedDict):
    """How well a driver kept to the path. Without an intervention, the metres between them are the whole distance."""

    distance_m: float
    interventions: int
    metres_between_interventions: float
    mean_offset_m: float


@dataclass
class Car:
    """A virtual car on its way along some steps of the recorded path."""

    steps: Sequence[Step]
    #: How far it is to the right of the path, in metres, and how far it is turned to the right of it, in radians.
    offset_m: float = 0.0
    heading: float = 0.0
    #: A recovering car may stray further, and its first intervention ends its drive.
    is_recovering: bool = False
    #: Its place in `steps`.
    index: int = 0
    #: Whether its driver starts afresh, as at the beginning and after an intervention.
    is_fresh: bool = True
    interventions: int = 0
    #: Its distance from the path after each step.
    offsets_m: list[float] = field(default_factory=list)

    def advance(self, curvature: float, margin_m: float) -> None:
        """Drive one step with this curvature to the right, in 1/m, and intervene if the car has strayed too far."""
        step = self.steps[self.index]
        # On the inside of a bend, it keeps level with the recorded car over a shorter way.
        length_m = (step.length_m - self.offset_m * step.turn) / max(math.cos(self.heading), _LEAST_COSINE)
        turn = curvature * length_m - step.turn
        self.offset_m += length_m * math.sin(self.heading + turn / 2)
        self.heading += turn
        self.index += 1
        self.is_fresh = False
        self.offsets_m.append(abs(self.offset_m))
        limit_m = margin_m * _LOST_OFFSET if self.is_recovering else margin_m
        if abs(self.offset_m) > limit_m:
            self.interventions += 1
            self.offset_m = 0.0
            self.heading = 0.0
            self.is_fresh = True

    @property
    def pose(self) -> tuple[complex, float]:
        """Its place, as ahead + i right in metres, and its turn to the right, from the car in the latest frame."""
        step = self.steps[self.index]
        return step.travelled + 1j * self.offset_m * np.exp(1j * step.turned), step.turned + self.heading

    @property
    def is_done(self) -> bool:
        return self.index == len(self.steps) or (self.is_recovering and self.interventions > 0)


def _is_declared(space: Space) -> bool:
    """Say whether this is the colour picture of a camera whose place on the car is known."""
    return space.is_colour_image and bool(space.view and space.view.up_m)


class LogReplay:
    """Drives cars through the pictures of one recording, and scores their steering and their pedals."""

    def __init__(
        self,
        store: Store,
        vehicle: Vehicle,
        pipelines: Mapping[str, Pipeline],
        actions: Space,
        frames: np.ndarray,
        recorded_sizes: Mapping[str, Sequence[int]] = {},
        timing: CommandTiming | None = None,
    ) -> None:
        """Raises InputError if the recording cannot be replayed to this driver.

        The driver takes each pipeline's stored observation, and `recorded_sizes` are the heights and widths that its
        training data had before it was resized. `frames` says for each frame of the store whether it is driven.
        `timing` is the one that the driver has learnt, if that is known.
        """
        self.store = store
        self._pipelines = pipelines
        self._actions = actions
        self._is_driven = frames
        self._recorded_sizes = recorded_sizes
        self._recorded_cameras = {name: space for name, space in store.fields.items() if _is_declared(space)}
        if not self._recorded_cameras:
            raise InputError(f"The camera of {store.folder} is unknown. {UNDECLARED_CAMERA}")
        self._recorded_views = {name: space.view for name, space in self._recorded_cameras.items() if space.view}
        self.track = read_track(store, vehicle)
        self._bonnet_from = bonnet_from(store, vehicle)
        if not self.track.turning_radius_m:
            raise InputError(f"{store.folder} does not say the vehicle's turning_radius. {UNDECLARED_VEHICLE}")
        self._turning_radius_m = self.track.turning_radius_m
        self.margin_m = margin_m(self._turning_radius_m)
        self._recorded_pictures = functools.lru_cache(4 * MOST_CARS)(self._read_pictures)
        #: The view of each picture that the driver takes.
        self.cameras = {name: self._view_of(name) for name in pipelines if pipelines[name].raw.kind == "image"}
        self._check_driver()
        #: What was estimated or assumed, as sentences.
        self.notes = list(self.track.notes)
        #: If the driver takes it, each frame's target point from the recorded car, as ahead + i right in metres.
        self._targets = np.zeros(0, complex)
        if driving.TARGET_POINT in pipelines:
            places = target_places(store, self.track, timing.plan_gap_m if timing else SPARSE_M)
            self._targets = (places - self.track.places) * np.exp(-1j * self.track.yaws)
            if not has_target_points(store):
                self.notes.append(_MADE_UP_TARGETS)
        #: The steps of each unbroken run of driven frames in which the car moves.
        self.stretches = self._find_stretches()
        if not self.stretches:
            raise InputError(
                f"The vehicle of {store.folder} does not move in these frames. Give a recording of a drive."
            )

    def _view_of(self, name: str) -> View:
        """Return the view in which the driver takes this picture."""
        raw = self._pipelines[name].raw
        stored_view = self._pipelines[name].stored.view
        if _is_declared(raw) and stored_view:
            return stored_view
        # A policy that learnt from an undeclared camera is taken to have the recording's, if the size is the same.
        recorded = self._recorded_cameras.get(name)
        known_sizes = (raw.shape[:2], tuple(self._recorded_sizes.get(name, ())))
        is_same_camera = recorded is not None and recorded.shape[:2] in known_sizes and raw.is_colour_image
        if not (is_same_camera and raw.view and stored_view):
            raise InputError(
                f"The policy takes {name} as {raw}, which cannot be made from this recording. Log replay needs colour "
                "pictures from a declared camera, or the recording that the policy learnt from."
            )
        crop = raw.view.locate(stored_view)
        assert crop
        return self._recorded_views[name].part(*crop)

    def _check_driver(self) -> None:
        """Refuse a driver that does not steer, or that takes an observation which cannot be made."""
        if "steer" not in self._actions.names:
            raise InputError(
                f"The policy gives {self._actions}, and replay needs an action called steer. Give a driver."
            )
        available = {*self.cameras, driving.MEASUREMENTS, driving.COMMAND}
        target_point = self._pipelines.get(driving.TARGET_POINT)
        if target_point and target_point.stored.shape == driving.TARGET_POINT_SPACE.shape:
            available.add(driving.TARGET_POINT)
        unavailable = self._pipelines.keys() - available
        if unavailable:
            name = next(iter(unavailable))
            raise InputError(f"The policy takes {name}, which replay cannot make for a car beside the path.")

    def _find_stretches(self) -> list[list[Step]]:
        # A stretch ends with its episode, or where driven frames meet others.
        changes = np.flatnonzero(np.diff(self._is_driven)) + 1
        cuts = np.union1d(self.track.starts, changes)
        stretches = [self._steps(start, end) for start, end in itertools.pairwise(cuts) if self._is_driven[start]]
        return [steps for steps in stretches if steps]

    def _steps(self, start: int, end: int) -> list[Step]:
        """Return the path of these frames as steps. Very short ways are joined, and long ones are divided."""
        track = self.track
        steps = []
        frame = start
        for later in range(start + 1, end):
            # The way is ahead + i right, as the car at `frame` sees it.
            way = (track.places[later] - track.places[frame]) * np.exp(-1j * track.yaws[frame])
            if abs(way) >= _SHORTEST_STEP * self.margin_m:
                turn = track.yaws[later] - track.yaws[frame]
                steps += self._divided(frame, way, turn)
                frame = later
        return steps

    def _divided(self, frame: int, way: complex, turn: float) -> list[Step]:
        """Return the way from a frame as equal steps that are short enough, or as none if it is a leap."""
        count = math.ceil(abs(way) / _LONGEST_STEP / self.margin_m)
        if count >= _LEAP_STEPS:
            return []
        return [
            Step(frame, travelled=share * way, turned=share * turn, length_m=abs(way) / count, turn=turn / count)
            for share in np.arange(count) / count
        ]

    def _read_pictures(self, frame: int) -> dict[str, np.ndarray]:
        return {name: self.store.take(name, np.array([frame]))[0] for name in self._recorded_cameras}

    def picture(self, car: Car, view: View, size: Sequence[int]) -> np.ndarray:
        """Return what the car's camera with this view sees, as (height, width, 3). `size` begins with those two."""
        height, width = size[:2]
        step = car.steps[car.index]
        recorded = self._recorded_pictures(step.frame)
        sources = []
        for name, recorded_view in self._recorded_views.items():
            bonnet_edge = self._bonnet_from if name == driving.CAMERA else math.inf
            sources.append(without_bonnet(recorded[name], recorded_view, bonnet_edge))

        # It is made about as fine as the recording, and then shrunk, as a real frame would be.
        oversampling = _oversampling(sources, view, width)
        fine_size = np.multiply((height, width), oversampling).tolist()
        place, turn = car.pose
        moved_view = moved(view, place.real, place.imag, turn)
        picture = synthesise(sources, moved_view, fine_size)
        if self._bonnet_from < math.inf and self._recorded_views.get(driving.CAMERA, view).locate(view):
            self._paste_bonnet(picture, view, recorded[driving.CAMERA])
        first_camera = next(iter(self._recorded_cameras.values()))
        return resize(picture[None], height, width, first_camera)[0]

    def _paste_bonnet(self, picture: np.ndarray, view: View, forward_picture: np.ndarray) -> None:
        """Copy the recorded bonnet into a synthesised picture as it is, since the bonnet moves with the car."""
        first_row = clear_rows(view, len(picture), self._bonnet_from)
        to_view = adapter(self._recorded_cameras[driving.CAMERA], Space("image", picture.shape, "uint8", view=view))
        unmoved = to_view(forward_picture[None])[0]
        picture[first_row:] = unmoved[first_row:]

    def _commands(self, frames: np.ndarray) -> np.ndarray:
        """Return the recorded commands. Where there is none, or the driver lacks it, the command is 0: follow."""
        if driving.COMMAND not in self.store.fields:
            return np.zeros(len(frames), np.uint8)
        commands = self.store.take(driving.COMMAND, frames)
        pipeline = self._pipelines.get(driving.COMMAND)
        known_names = pipeline.raw.names if pipeline else driving.COMMAND_NAMES
        is_known = commands < len(known_names)  # A driver may have no commands to change lanes.
        return commands * is_known

    def _target_point(self, car: Car) -> tuple[float, float]:
        place, turn = car.pose
        target = (self._targets[car.steps[car.index].frame] - place) * np.exp(-1j * turn)
        return target.real, target.imag

    def observe(self, cars: Sequence[Car]) -> Batch:
        """Return the driver's observations, with a row for each car."""
        frames = np.array([car.steps[car.index].frame for car in cars])
        commands = self._commands(frames)
        observations = {}
        for name, view in self.cameras.items():
            shape = self._pipelines[name].stored.shape
            observations[name] = np.stack([self.picture(car, view, shape) for car in cars])
        observations[driving.MEASUREMENTS] = self.track.speeds_mps[frames, None].astype(np.float32)
        observations[driving.COMMAND] = commands
        if driving.TARGET_POINT in self._pipelines:
            observations[driving.TARGET_POINT] = np.array([self._target_point(car) for car in cars], np.float32)
        observations[EPISODE_START] = np.array([car.is_fresh for car in cars])
        return observations

    def drive(
        self, actor: Actor | None, cars: Sequence[Car], most_cars: int = MOST_CARS
    ) -> Iterator[tuple[Car, np.ndarray]]:
        """Drive the cars to their ends, yielding each with its action before it moves. With no actor, none steers."""
        steer_column = self._actions.names.index("steer")
        waiting = iter(cars)
        car_by_slot: dict[int, Car] = {}
        while True:
            free_slots = [slot for slot in range(most_cars) if slot not in car_by_slot]
            # The slots come first, so that zip takes no waiting car for which there is no slot.
            car_by_slot.update(zip(free_slots, waiting, strict=False))
            if not car_by_slot:
                return
            under_way = list(car_by_slot.values())
            actions = np.zeros((len(under_way), *self._actions.shape))
            if actor:
                actions = actor.act(self.observe(under_way), np.array(list(car_by_slot)))
            for car, action in zip(under_way, actions, strict=True):
                yield car, action
                curvature = float(action[steer_column]) / self._turning_radius_m
                car.advance(curvature, self.margin_m)
            car_by_slot = {slot: car for slot, car in car_by_slot.items() if not car.is_done}

    def _drive_to_end(self, actor: Actor | None, cars: list[Car], most_cars: int) -> None:
        for _ in self.drive(actor, cars, most_cars):
            pass

    def interventions(self, actor: Actor | None, most_cars: int = MOST_CARS) -> InterventionScore:
        """Drive once through each stretch, and return how well the actor kept to the path."""
        cars = [Car(steps) for steps in self.stretches]
        self._drive_to_end(actor, cars, most_cars)
        count = sum(car.interventions for car in cars)
        lengths_m = [step.length_m for car in cars for step in car.steps]
        offsets_m = [offset for car in cars for offset in car.offsets_m]
        return {
            "distance_m": float(sum(lengths_m)),
            "interventions": count,
            "metres_between_interventions": float(sum(lengths_m) / max(count, 1)),
            "mean_offset_m": float(np.average(offsets_m, weights=lengths_m)),
        }

    def _recovering_cars(self, stretch: Sequence[Step]) -> Iterator[Car]:
        """Yield a car to the left and one to the right of the path, at regular distances along a stretch."""
        length_m = _RECOVERY_LENGTH * self.margin_m
        along_m = np.cumsum([0, *(step.length_m for step in stretch)])
        for start_m in np.arange(0, along_m[-1] - length_m, _RECOVERY_SPACING * self.margin_m):
            first, end = np.searchsorted(along_m, [start_m, start_m + length_m])
            for side in (-1, 1):
                offset_m = side * _START_OFFSET * self.margin_m
                yield Car(stretch[first:end], offset_m, heading=side * _START_TURN, is_recovering=True)

    def recoveries(self, actor: Actor | None, most_cars: int = MOST_CARS) -> dict[str, dict[str, int]]:
        """Return how often the actor comes back from beside the path, on "straights" and in "turns"."""
        cars = [car for stretch in self.stretches for car in self._recovering_cars(stretch)]
        self._drive_to_end(actor, cars, most_cars)
        outcomes: dict[str, list[bool]] = {"straights": [], "turns": []}
        for car in cars:
            recorded_headings = np.cumsum([0, *(step.turn for step in car.steps)])
            kind = "turns" if np.ptp(recorded_headings) > _LEAST_TURN else "straights"
            has_recovered = not car.interventions and abs(car.offset_m) <= _RECOVERED_OFFSET * self.margin_m
            outcomes[kind].append(has_recovered)
        return {kind: _tally(passed) for kind, passed in outcomes.items()}

    def pedals(self, actor: Actor, most_cars: int = MOST_CARS) -> dict[str, dict[str, int]]:
        """Return how often the actor "stops" where the recorded car waited, and "goes" where that cruised.

        Each frame is shown by itself, once to a standing and once to a rolling driver. The result is empty unless the
        recording has a brake, and the actor has both pedals.
        """
        brakes = named_column(self.store, driving.ACTION, "brake")
        if brakes is None or not {"throttle", "brake"} <= set(self._actions.names):
            return {}
        waits, cruises = self._waits_and_cruises(brakes)
        moving_off = self._moving_off_throttle(cruises)

        stays_standing = self._pushes(actor, most_cars, waits, speed_mps=0) < moving_off
        lifts_off = self._pushes(actor, most_cars, waits, speed_mps=_ROLLING_MPS) < _TOUCHED
        moves_off = self._pushes(actor, most_cars, cruises, speed_mps=0) >= moving_off
        rolls_on = self._pushes(actor, most_cars, cruises, speed_mps=_ROLLING_MPS) > -_TOUCHED
        stops = _tally((stays_standing | lifts_off).tolist())
        goes = _tally((moves_off & rolls_on).tolist())

        # Frames of waiting within a margin of each other show one place.
        gaps_m = np.diff(self.track.along_m[waits], prepend=-math.inf)
        stops["places"] = int(np.count_nonzero(gaps_m > self.margin_m))
        return {"stops": stops, "goes": goes}

    def _waits_and_cruises(self, brakes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the driven frames in which the recorded car stands braked, and those in which it cruises unbraked."""
        speeds = self.track.speeds_mps
        # For each frame, this counts the braking frames among the `_STEADY_FRAMES` round it.
        braking = np.convolve(brakes > _TOUCHED, np.ones(_STEADY_FRAMES))[_STEADY_FRAMES // 2 :][: len(brakes)]
        is_waiting = (np.abs(speeds) < _WAITING_MPS) & (braking == _STEADY_FRAMES)
        is_cruising = (speeds > _CRUISING_MPS) & (braking == 0)
        return np.flatnonzero(self._is_driven & is_waiting), np.flatnonzero(self._is_driven & is_cruising)

    def _moving_off_throttle(self, cruises: np.ndarray) -> float:
        """Return the throttle that counts as moving off, given the frames in which the recorded car cruises."""
        throttles = named_column(self.store, driving.ACTION, "throttle")
        if throttles is None or not len(cruises):
            return _MOVING_OFF
        # Some cars cruise on less throttle than CARLA's needs to move off, and so does a faithful clone of them.
        return float(np.clip(throttles[cruises].mean() / 2, _TOUCHED, _MOVING_OFF))

    def _pushes(self, actor: Actor, most_cars: int, frames: np.ndarray, speed_mps: float) -> np.ndarray:
        """Return the actor's throttle less its brake in each of these frames, if it is told that it has this speed."""
        pedal_columns = [self._actions.names.index("throttle"), self._actions.names.index("brake")]
        pedals = [np.zeros((0, 2))]
        for first in range(0, len(frames), most_cars):
            cars = [Car([Step(frame)]) for frame in frames[first : first + most_cars]]
            observations = self.observe(cars)
            observations[driving.MEASUREMENTS][:] = speed_mps
            pedals.append(actor.act(observations, np.arange(len(cars)))[:, pedal_columns])
        throttles, brakes = np.concatenate(pedals).T
        return throttles - brakes


def _oversampling(sources: Sequence[tuple[np.ndarray, View]], view: View, width: int) -> int:
    """Return by what whole factor a picture of this view and width must grow to be as fine as the finest source."""
    pixels_per_unit = max(picture.shape[1] / (source.right - source.left) for picture, source in sources)
    factor = round(pixels_per_unit * (view.right - view.left) / width)
    return min(max(factor, 1), _MOST_OVERSAMPLING)


def _tally(passed: Sequence[bool]) -> dict[str, int]:
    return {"passed": int(sum(passed)), "trials": len(passed)}
