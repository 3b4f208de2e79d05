"""Scores a driver in closed loop on the pictures of a recording."""

import os
from collections.abc import Iterator
from typing import Annotated, Any, Unpack

import cv2
import numpy as np

from coach_ext.benchmarks.drivers.finding import SCRIPTED, saved_or_outside
from coach_ext.core import console, video
from coach_ext.core.driving_spaces import ACTION_SPACE, ALL_COMMAND_NAMES, CAMERA, COMMAND
from coach_ext.core.errors import InputError
from coach_ext.core.options import Option, takes_options
from coach_ext.core.paths import PathArgument, as_path
from coach_ext.core.spaces import Space
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.cameras import declared_cameras, with_cameras
from coach_ext.data.dataset import Store
from coach_ext.data.declarations import Declarations
from coach_ext.data.opening import open_any
from coach_ext.data.sampling import validation_mask
from coach_ext.data.track import declared_vehicle
from coach_ext.driving.log_replay import MOST_CARS, Car, LogReplay
from coach_ext.environments.loop import Actor, ActorSpec
from coach_ext.policy.history import History
from coach_ext.policy.saved import SavedPolicy

_LIMITS = "This is replay of a recording, not a simulator: the ground is taken to be flat, and traffic does not react."
#: The bar across the top of a video's frame shows the car's offset. It turns red for some frames at an intervention.
_GAUGE_HEIGHT = 26
_GAUGE_HALF_WIDTH = 100
_ALARM_FRAMES = 5


class ReplayOptions(Declarations, total=False):
    held_out: Annotated[
        float | None,
        Option(
            "Drive only the frames that training with this `validation_share` holds out. The default is all that the "
            "policy has not learnt from.",
            metavar="SHARE",
            parse=float,
        ),
    ]
    all_frames: Annotated[bool, Option("Drive the frames that the policy has learnt from too.", False)]


@takes_options(ReplayOptions)
def replay(
    driver: object, recording: PathArgument, output: PathArgument | None = None, **options: Unpack[ReplayOptions]
) -> dict[str, Any]:
    """Let a driver steer through a recording's pictures, as `coach replay` does. For example::

        coach.replay("pretrained", "my_drive", camera="fov=90,forward=1.3,up=1.3")["metres_between_interventions"]

    Args:
        driver: "pretrained", a run folder, a .ckpt or .onnx file, "file.py:Class", or a class or object with `act`.
        recording: A dataset, or a recording in any format of `convert`.
        output: An .mp4 or .gif file for a video of the drive. None writes none.

    Returns:
        The "frames" and "distance_m" that were driven; the "interventions", "metres_between_interventions" and
        "mean_offset_m"; the "recoveries" on "straights" and in "turns", and any "stops" and "goes", each with "passed"
        and "trials"; the same figures for "steering_straight"; the "margin_m"; whether the "path" is "recorded" or
        "integrated"; and "notes" on what was assumed.
    """
    path = video.new_video_path(output) if output else None
    given_vehicle = Vehicle.parse(options["vehicle"])
    held_out = options["held_out"]
    if held_out is not None and not 0 < held_out < 1:
        raise InputError(f"--held-out is {held_out!r}. Give the preset's validation_share, such as 0.2.")
    if held_out and options["all_frames"]:
        raise InputError("--held-out and --all-frames choose different frames. Leave one of them out.")
    cameras = declared_cameras(options["camera"])
    spec, actions, history = _driver(driver)
    store = open_any(as_path(recording, "recording"))
    store.fields = with_cameras(store.fields, cameras)
    frames, frame_notes = _chosen_frames(store, history, held_out, options["all_frames"])
    vehicle = declared_vehicle(store) | given_vehicle
    log = LogReplay(store, vehicle, spec.pipelines, actions, frames, history.recorded_sizes, spec.command_timing)
    history.require_rate(spec.name, log.track.fps, str(recording))
    actor = spec.make(None, np.random.default_rng(0))
    most_cars = min(spec.most_slots, MOST_CARS)
    if path:
        video_fps = min(max(log.track.fps, 5), 30)
        video.write_frames(path, _film(log, actor, actions), (video.WIDTH, video.HEIGHT), video_fps)
    return {
        "frames": int(frames.sum()),
        "path": "recorded" if log.track.has_poses else "integrated",
        "margin_m": log.margin_m,
        **log.interventions(actor, most_cars),
        "recoveries": log.recoveries(actor, most_cars),
        **log.pedals(actor, most_cars),
        "steering_straight": {**log.interventions(None), "recoveries": log.recoveries(None)},
        "notes": [*frame_notes, *log.notes, _LIMITS],
    }


def _chosen_frames(
    store: Store, history: History, share: float | None, all_frames: bool
) -> tuple[np.ndarray, list[str]]:
    """Return whether each frame is driven, and sentences on what the policy has to do with those frames."""
    every = np.ones(len(store), bool)
    asked = validation_mask(store.manifest.episodes, share) if share else every
    unseen = history.unseen_frames(store)
    if unseen is None:
        return asked, []
    if all_frames:
        return every, [f"The policy was trained on {np.mean(~unseen):.0%} of these frames, which flatters it."]
    if not (asked & unseen).any():
        raise InputError(
            f"The policy was trained on all these frames of {store.folder}. "
            "Give another recording, or add --all-frames."
        )
    return asked & unseen, [
        "These are the frames that its training held out. They may have chosen its checkpoint, so only another "
        "recording is a fresh test."
    ]


def _driver(driver: object) -> tuple[ActorSpec, Space, History]:
    """Return a driver, the space of its actions, and what is known of its training."""
    if isinstance(driver, str) and driver in SCRIPTED:
        raise InputError(f"{driver} drives by a simulator's state, which a recording lacks. Give a policy.")
    found = saved_or_outside(driver)
    if not isinstance(found, SavedPolicy):
        return found, ACTION_SPACE, History()
    if found.spec.task:
        raise InputError(f"{found.file} is not a driver. Train one on the recording with `coach -p Driving_BC`.")
    return ActorSpec.of(os.fspath(found.file or ""), found), found.spec.actions, found.spec.history


def _draw_gauge(frame: np.ndarray, offset_m: float, margin_m: float, is_alarm: bool) -> None:
    if is_alarm:
        frame[:_GAUGE_HEIGHT] = (190, 40, 30)
    else:
        frame[:_GAUGE_HEIGHT] //= 4
    video.draw_text(frame, "INTERVENTION" if is_alarm else f"{abs(offset_m):.2f} m off the path", 8, 18, 0.5)
    middle = video.WIDTH * 3 // 4
    for x in (middle - _GAUGE_HALF_WIDTH, middle, middle + _GAUGE_HALF_WIDTH):
        cv2.line(frame, (x, 6), (x, 20), (200, 200, 200))
    car_x = middle + round(_GAUGE_HALF_WIDTH * offset_m / margin_m)
    cv2.circle(frame, (car_x, _GAUGE_HEIGHT // 2), 6, (110, 170, 255), -1, cv2.LINE_AA)


def _film(log: LogReplay, actor: Actor, actions: Space) -> Iterator[np.ndarray]:
    """Yield a frame for each step of a drive through the whole recording."""
    view = next(iter(log.cameras.values()), None) or log.store.fields[CAMERA].view
    assert view
    height = round(video.WIDTH * (view.bottom - view.top) / (view.right - view.left))
    interventions = 0
    alarm_frames_left = 0
    for car, action in log.drive(actor, [Car(steps) for steps in log.stretches], 1):
        alarm_frames_left -= 1
        if car.is_fresh and car.index > 0:
            interventions += 1
            alarm_frames_left = _ALARM_FRAMES
        number = car.steps[car.index].frame
        command = ALL_COMMAND_NAMES[log.store.column(COMMAND)[number]] if COMMAND in log.store.fields else ""
        controls = dict(zip(actions.names, action.tolist(), strict=True))
        shot = video.Shot(
            log.picture(car, view, (height, video.WIDTH)), command, log.track.speeds_mps[number], controls
        )
        frame = video.annotate(shot, f"Replay of a recording, frame {number}, interventions: {interventions}")
        _draw_gauge(frame, car.offset_m, log.margin_m, is_alarm=alarm_frames_left > 0)
        yield frame


def _share(tally: dict[str, int]) -> str:
    return f"{tally['passed']} of {tally['trials']}"


def _table_row(name: str, scores: dict[str, Any]) -> list[object]:
    between_m = scores["metres_between_interventions"]
    between = f"{between_m:.1f}" if between_m < 10 else f"{between_m:.0f}"  # A model car goes only a few metres.
    if not scores["interventions"]:
        between = f"> {between}"
    recoveries = [_share(tally) for tally in scores["recoveries"].values()]
    return [name, scores["interventions"], between, f"{scores['mean_offset_m']:.2f}", *recoveries]


def print_replay(found: dict[str, Any]) -> None:
    """Print what `replay` has returned."""
    rows = [_table_row("the policy", found), _table_row("steering straight", found["steering_straight"])]
    header = ["driver", "interventions", "m between them", "mean offset, m", "recoveries on straights", "in turns"]
    console.table(f"Replay of {found['frames']:,} frames, over {found['distance_m']:,.0f} m", header, rows)
    console.say(f"An intervention puts the car back when it is {found['margin_m']:.2g} m off the recorded path.")
    stops = found.get("stops")
    if stops:
        places = "one place" if stops["places"] == 1 else f"{stops['places']} places"
        sentences = []
        if stops["trials"]:
            sentences.append(f"It stops in {_share(stops)} frames of waiting, which show {places}.")
        sentences.append(f"It goes in {_share(found['goes'])} frames of cruising.")
        console.say(" ".join(sentences))
    for note in found["notes"]:
        console.say(note)
