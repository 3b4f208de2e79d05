"""Scores a driver in closed loop on the pictures of a recording."""

import os
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from coach_ext.benchmarks.drivers.finding import SCRIPTED, saved_or_outside
from coach_ext.core import console, video
from coach_ext.core.driving_spaces import ACTION_SPACE, ALL_COMMAND_NAMES, CAMERA, COMMAND
from coach_ext.core.errors import InputError
from coach_ext.core.paths import PathArgument, as_path
from coach_ext.core.spaces import Space
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.cameras import CameraOption, declared_cameras, with_cameras
from coach_ext.data.dataset import Store
from coach_ext.data.opening import open_any
from coach_ext.data.sampling import validation_mask
from coach_ext.data.track import declared_vehicle
from coach_ext.driving.log_replay import MOST_CARS, Car, LogReplay
from coach_ext.environments.loop import Actor, ActorSpec
from coach_ext.policy.history import History
from coach_ext.policy.saved import SavedPolicy

_LIMITS = "This is replay of a recording, not a simulator: the ground is taken to be flat, and traffic does not react."
_GAUGE_HEIGHT, _ALARM_FRAMES = 26, 5


def replay(
    driver: Any,
    recording: PathArgument,
    output: PathArgument | None = None,
    *,
    camera: CameraOption = None,
    vehicle: str | None = None,
    held_out: float | None = None,
    all_frames: bool = False,
) -> dict[str, Any]:
    """Let a driver steer through a recording's pictures, as `coach replay` does. For example::

        coach.replay("pretrained", "my_drive", camera="fov=90,forward=1.3,up=1.3")["metres_between_interventions"]

    Args:
        driver: "pretrained", a run folder, a .ckpt or .onnx file, "file.py:Class", or a class or object with `act`.
        recording: A dataset, or a recording in any format of `convert`.
        output: An .mp4 or .gif file for a video of the drive. None writes none.
        camera: The recording's cameras, as `convert` takes them, if it does not declare them.
        vehicle: Its vehicle, as `convert` takes it. What is left out is as the recording declares it.
        held_out: Drive only the frames that training with this `validation_share` holds out. None drives all that the
            policy has not learnt from.
        all_frames: Drive the frames that the policy has learnt from too.

    Returns:
        The "frames" and "distance_m" that were driven; the "interventions", "metres_between_interventions" and
        "mean_offset_m"; the "recoveries" on "straights" and in "turns", and any "stops" and "goes", each with "passed"
        and "trials"; the same figures for "steering_straight"; the "margin_m"; whether the "path" is "recorded" or
        "integrated"; and "notes" on what was assumed.
    """
    path, given = video.new_video_path(output) if output else None, Vehicle.parse(vehicle)
    if held_out is not None and not (isinstance(held_out, float) and 0 < held_out < 1):
        raise InputError(f"--held-out is {held_out!r}. Give the preset's validation_share, such as 0.2.")
    if held_out and all_frames:
        raise InputError("--held-out and --all-frames choose different frames. Leave one of them out.")
    cameras = declared_cameras(camera)
    spec, actions, history = _driver(driver)
    store = open_any(as_path(recording, "recording"))
    store.fields = with_cameras(store.fields, cameras)
    frames, frame_notes = _chosen_frames(store, history, held_out, all_frames)
    log = LogReplay(store, declared_vehicle(store) | given, spec.pipelines, actions, frames, history.recorded_sizes)
    history.require_rate(spec.name, log.track.fps, str(recording))
    actor, most_cars = spec.make(None, np.random.default_rng(0)), min(spec.most_slots, MOST_CARS)
    if path:
        video.write_frames(
            path, _film(log, actor, actions), (video.WIDTH, video.HEIGHT), min(max(log.track.fps, 5), 30)
        )
    return {
        "frames": int(frames.sum()),
        "path": "recorded" if log.track.has_poses else "integrated",
        "margin_m": log.margin_m,
        **log.interventions(actor, most_cars),
        "recoveries": log.recoveries(actor, most_cars),
        **log.pedals(actor, most_cars),
        "steering_straight": log.interventions(None) | {"recoveries": log.recoveries(None)},
        "notes": [*frame_notes, *log.track.notes, _LIMITS],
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


def _driver(driver: Any) -> tuple[ActorSpec, Space, History]:
    if isinstance(driver, str) and driver in SCRIPTED:
        raise InputError(f"{driver} drives by a simulator's state, which a recording lacks. Give a policy.")
    if not isinstance(found := saved_or_outside(driver), SavedPolicy):
        return found, ACTION_SPACE, History()
    if found.spec.task:
        raise InputError(f"{found.file} is not a driver. Train one on the recording with `coach -p Driving_BC`.")
    return ActorSpec.of(os.fspath(found.file or ""), found), found.spec.actions, found.spec.history


def _film(log: LogReplay, actor: Actor, actions: Space) -> Iterator[np.ndarray]:
    view = next(iter(log.cameras.values()), None) or log.store.fields[CAMERA].view
    assert view
    size = round(video.WIDTH * (view.bottom - view.top) / (view.right - view.left)), video.WIDTH
    count, alarm, middle = 0, 0, video.WIDTH * 3 // 4
    for car, action in log.drive(actor, [Car(steps) for steps in log.stretches], 1):
        frame_number, intervened = car.steps[car.index].frame, car.is_fresh and car.index > 0
        count, alarm = count + intervened, _ALARM_FRAMES if intervened else alarm - 1
        command = ALL_COMMAND_NAMES[log.store.column(COMMAND)[frame_number]] if COMMAND in log.store.fields else ""
        controls = dict(zip(actions.names, action.tolist(), strict=True))
        shot = video.Shot(log.picture(car, view, size), command, log.track.speeds_mps[frame_number], controls)
        frame = video.annotate(shot, f"Replay of a recording, frame {frame_number}, interventions: {count}")
        frame[:_GAUGE_HEIGHT] = (190, 40, 30) if alarm > 0 else frame[:_GAUGE_HEIGHT] // 4
        video.draw_text(frame, "INTERVENTION" if alarm > 0 else f"{abs(car.offset_m):.2f} m off the path", 8, 18, 0.5)
        for mark in (-100, 0, 100):
            cv2.line(frame, (middle + mark, 6), (middle + mark, 20), (200, 200, 200))
        cv2.circle(frame, (middle + round(100 * car.offset_m / log.margin_m), 13), 6, (110, 170, 255), -1, cv2.LINE_AA)
        yield frame


def print_replay(found: dict[str, Any]) -> None:
    def share(tally: dict[str, int]) -> str:
        return f"{tally['passed']} of {tally['trials']}"

    def metres(length_m: float) -> str:
        return f"{length_m:.{int(length_m < 10)}f}"  # A model car goes only a few.

    rows = [
        [
            name, scores["interventions"],
            ("" if scores["interventions"] else "> ") + metres(scores["metres_between_interventions"]),
            f"{scores['mean_offset_m']:.2f}", *map(share, scores["recoveries"].values()),
        ]
        for name, scores in (("the policy", found), ("steering straight", found["steering_straight"]))
    ]  # fmt: skip
    header = ["driver", "interventions", "m between them", "mean offset, m", "recoveries on straights", "in turns"]
    console.table(f"Replay of {found['frames']:,} frames, over {found['distance_m']:,.0f} m", header, rows)
    console.say(f"An intervention puts the car back when it is {found['margin_m']:.2g} m off the recorded path.")
    if stops := found.get("stops"):
        places = "one place" if stops["places"] == 1 else f"{stops['places']} places"
        sentences = []
        if stops["trials"]:
            sentences.append(f"It stops in {share(stops)} frames of waiting, which show {places}.")
        sentences.append(f"It goes in {share(found['goes'])} frames of cruising.")
        console.say(" ".join(sentences))
    for note in found["notes"]:
        console.say(note)
