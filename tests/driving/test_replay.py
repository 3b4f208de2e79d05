"""Log replay and view synthesis, on a drive whose pictures the simulator renders from known poses."""

import json
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest

import coach_ext
from coach_ext import Camera, ViewAugmentation, load_policy, write_dataset
from coach_ext.core.driving_spaces import ACTION_SPACE, ALL_COMMANDS_SPACE, COMMAND_SPACE
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.dataset import Store
from coach_ext.data.track import read_track, with_hindsight
from coach_ext.filters.views import moved, synthesise
from coach_ext.graph.checkpoints import Progress
from coach_ext.graph.run_folder import CURVE_NAME
from tests.data.recordings import tub_v2
from tests.support import coach, last_state, refusal, train

CAMERA = Camera(fov_deg=90, forward_m=1, up_m=1.5, pitch_deg=-10, height=48, width=64)
RADIUS_M, BEND_M, TURNING_M = 40.0, 0.5, 4.0


def picture_at(place, yaw, camera=CAMERA):
    """Ground with a white line along a circle round (0, RADIUS_M), by tracing each pixel's ray. Places are x + iy."""
    focal = camera.width / 2 / np.tan(np.radians(camera.fov_deg / 2))
    down, right = (
        np.indices((camera.height, camera.width)) + 0.5 - np.reshape([camera.height, camera.width], (2, 1, 1)) / 2
    ) / focal
    pitch = np.radians(-camera.pitch_deg)
    ahead, fall = np.cos(pitch) - down * np.sin(pitch), np.sin(pitch) + down * np.cos(pitch)
    ground = place + np.exp(1j * yaw) * (camera.forward_m + (ahead + 1j * right) * camera.up_m / np.maximum(fall, 1e-3))
    line = np.clip(1.5 - np.abs(np.abs(ground - 1j * RADIUS_M) - RADIUS_M) / 0.25, 0, 1) * (fall > 0.1)
    return np.dstack([np.uint8(255 * line)] * 3)


def drive(name="drive", frames=120, throttle=0.5, **without):
    """Along the line, at 5 m/s and 10 frames a second."""
    yaws = np.arange(frames) * BEND_M / RADIUS_M
    places = 1j * RADIUS_M * (1 - np.exp(1j * yaws))
    episode = {
        "forward_camera": [picture_at(*pose) for pose in zip(places, yaws, strict=True)],
        "measurements": np.full(frames, 5.0),
        "action": [[TURNING_M / RADIUS_M, throttle, 0]] * frames,
        "pose": np.column_stack([places.real, places.imag, yaws]),
    }
    with write_dataset(name, camera=CAMERA) as writer:
        writer.add_episode({key: values for key, values in episode.items() if key not in without})
    return name


class LineFollower:
    """Pure pursuit of the line's point in row 30, which is 4.9 m ahead of the car's centre."""

    cameras = {"forward_camera": CAMERA}  # noqa: RUF012

    def act(self, observation):
        row = observation["forward_camera"][30, :, 0].astype(float)
        right_m = (row @ (np.arange(64) - 31.5)) / max(row.sum(), 1) / 32 * 4.0
        return TURNING_M * 2 * right_m / 4.9**2, 0.5, 0


def test_a_synthesised_view_is_what_the_moved_camera_sees():
    view = CAMERA.space.view
    made = synthesise([(picture_at(0, 0), view)], moved(view, 0.5, 0.6, 0.1), (48, 64))
    errors = [
        np.abs(found[24:40].astype(int) - picture_at(0.5 + 0.6j, 0.1)[24:40]).mean()
        for found in (made, picture_at(0, 0))
    ]
    assert (errors[0] < 3, errors[1] > 30) == (True, True)


@pytest.mark.parametrize(("without", "path"), [({}, "recorded"), ({"pose": None}, "integrated")])
def test_a_driver_that_follows_the_line_recovers_and_steering_straight_does_not(without, path):
    found = coach_ext.replay(LineFollower, drive(**without), vehicle="fps=10,turning_radius=4" if without else None)
    assert (found["path"], found["interventions"], any("integrated" in note for note in found["notes"])) == (
        path,
        0,
        bool(without),
    )
    assert found["distance_m"] == pytest.approx(119 * BEND_M, abs=0.01)
    assert found["recoveries"]["turns"] == {"passed": 6, "trials": 6}
    # A tangent is 1 m from the circle after the root of 2 x 40 x 1, which is 9 m.
    straight = found["steering_straight"]
    assert (straight["interventions"], straight["recoveries"]["turns"]["passed"]) == (6, 0)


@pytest.mark.parametrize(
    ("recorded", "pressed", "goes"), [(0.9, 0.3, 20), (0.9, 0.2, 0), (0.3, 0.2, 20), (0.3, 0.12, 0), (0, 0.05, 0)]
)
def test_a_go_needs_less_throttle_where_the_recorded_car_cruises_on_little(recorded, pressed, goes):
    class Presser(LineFollower):
        def act(self, observation):
            return 0, pressed, 0

    assert coach_ext.replay(Presser, drive(frames=20, throttle=recorded))["goes"] == {"passed": goes, "trials": 20}


def test_the_command_prints_json_and_writes_a_video():
    found = json.loads(coach("replay", "pretrained", drive(frames=20), "--json", "-o", "drive.mp4").output)
    assert (found["frames"], imageio_ffmpeg.count_frames_and_secs("drive.mp4")[0]) == (20, 19)
    assert "traffic does not react" in coach("replay", "pretrained", "drive").output


def test_what_replay_lacks_is_asked_for():
    tub_v2(Path("tub"))
    assert "--camera" in refusal("replay", "pretrained", "tub")
    assert "--vehicle" in refusal("replay", "pretrained", "tub", "--camera", "fov=90,up=0.2")
    assert "simulator's state" in refusal("replay", "expert", "tub")


def test_the_path_and_the_speed_follow_from_where_the_car_went():
    store = Store(Path(drive(pose=None)))
    labelled = with_hindsight(store, read_track(store, Vehicle(fps=10, turning_radius=TURNING_M)))
    angles = np.arange(2, 21, 2) / RADIUS_M
    np.testing.assert_allclose(
        labelled.column("route_ahead")[30], RADIUS_M * np.column_stack([np.sin(angles), 1 - np.cos(angles)]), atol=0.01
    )
    assert labelled.column("target_speed")[30] == 5


def batch_of(rows):
    spaces = {"forward_camera": CAMERA.space, "action": ACTION_SPACE, "high_level_command": COMMAND_SPACE}
    batch = {"forward_camera": picture_at(0, 0), "action": np.float32([0.1, 0.5, 0]), "high_level_command": np.uint8(1)}
    return {
        name: np.repeat(value[None], rows, 0)
        for name, value in (batch | {"route_ahead": np.float32([[4.9, 0.3]])}).items()
    }, spaces


def test_the_label_of_a_moved_view_is_what_the_line_follower_does_there():
    batch, spaces = batch_of(12)
    ViewAugmentation(probability=1, turn_deg=5, look_ahead_m=4.9).move_views(
        batch, spaces, TURNING_M, np.inf, np.random.default_rng(0)
    )
    wanted = [LineFollower().act({"forward_camera": picture})[0] for picture in batch["forward_camera"]]
    np.testing.assert_allclose(batch["action"][:, 0], wanted, atol=0.025)
    np.testing.assert_allclose(batch["route_ahead"][:, 0, 1] * 2 * TURNING_M / 4.9**2, wanted, atol=0.025)
    assert np.ptp(wanted) > 0.4


def test_a_mirrored_view_has_the_opposite_labels():
    batch, spaces = batch_of(1)
    ViewAugmentation(mirror_share=1).mirror_views(batch, spaces, np.random.default_rng(0))
    np.testing.assert_array_equal(batch["forward_camera"][0], picture_at(0, 0)[:, ::-1])
    np.testing.assert_allclose(
        [*batch["action"][0], *batch["route_ahead"][0, 0], *batch["high_level_command"]], [-0.1, 0.5, 0, 4.9, -0.3, 2]
    )


def test_mirroring_swaps_the_changes_of_lane_and_a_chunk_of_one_step():
    batch, spaces = batch_of(2)
    batch |= {"high_level_command": np.uint8([4, 5]), "action@[0]": batch.pop("action")[:, None]}
    spaces["high_level_command"] = ALL_COMMANDS_SPACE
    ViewAugmentation(mirror_share=1).mirror_views(batch, spaces, np.random.default_rng(0))
    assert (batch["high_level_command"].tolist(), batch["action@[0]"][0, 0, 0]) == ([5, 4], pytest.approx(-0.1))


def test_a_paths_statistics_are_those_of_the_moved_views(tmp_path):
    head = "agent_params.network_wrappers['main'].heads_parameters=[PathHeadParameters()]"
    run, _ = train(tmp_path / "runs", drive(frames=300), f"improve_steps=TrainingSteps(1); {head}", preset="Driving_BC")
    (deviation,) = (value for name, value in last_state(run).items() if name.endswith("path statistics/1"))
    # The first point lies 2 m ahead. Four views in five are shifted by up to 1 m, and turned by up to 8 degrees.
    assert deviation[0, 1] == pytest.approx((0.8 * (1 + (2 * np.radians(8)) ** 2) / 3) ** 0.5, rel=0.15)


def test_of_policies_with_equally_many_interventions_the_lower_error_is_the_best():
    progress = Progress(0)
    signals = [{"Interventions per km": 0.0, "Validation Error": error} for error in (0.1, 0.5, 0.05)]
    assert [progress.rank(row, "Interventions per km", None) for row in signals] == [True, False, True]


def test_replay_chooses_the_checkpoint_and_a_policy_that_the_constant_beats_is_warned_of(tmp_path):
    overrides = "improve_steps=TrainingSteps(4); steps_between_evaluation_periods=TrainingSteps(2)"
    run, outcome = train(tmp_path / "runs", drive(frames=300), overrides, preset="Driving_BC")
    assert "constant" in outcome.errors
    assert "Interventions" in (run / CURVE_NAME).read_text()


@pytest.mark.slow
def test_fine_tuning_begins_with_the_shipped_driver_and_takes_the_recordings_camera(tmp_path):
    overrides = "improve_steps=TrainingSteps(1); agent_params.network_wrappers['main'].frozen=['forward_camera']"
    run, _ = train(tmp_path / "runs", drive(frames=300), overrides, preset="CARLA_FineTune")
    view, seen = CAMERA.space.view, {"measurements": [5.0], "high_level_command": 0}
    as_benchmark = synthesise([(picture := picture_at(0.4j, 0), view)], Camera().space.view, (240, 320))
    tuned, shipped = (
        load_policy(run).act(seen | {"forward_camera": picture}),
        load_policy("pretrained").act(seen | {"forward_camera": as_benchmark}),
    )
    assert tuned[0] == pytest.approx(shipped[0], abs=0.02)
