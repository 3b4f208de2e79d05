"""Target points in the replay of a recording."""

import numpy as np
import pytest

import coach_ext
from coach_ext import write_dataset
from coach_ext.core.driving_spaces import FOLLOW, RIGHT, STRAIGHT
from coach_ext.core.errors import InputError
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.dataset import Store
from coach_ext.data.track import read_track
from coach_ext.driving.hindsight_plan import target_places
from tests.driving.test_replay import CAMERA, RADIUS_M, TURNING_M, drive

#: A frame for each metre: 100 m east, a quarter circle of 16 m to the right, and 100 m south.
YAWS = np.clip((np.arange(216) - 100) / 16, 0, 1) * np.pi / 2
PLACES = np.cumsum(np.exp(1j * YAWS)) - 1


def corner(folder, episodes=1, **fields):
    """Return the target places of such a drive, which is commanded through a junction before the turn."""
    commands = np.full(len(YAWS), FOLLOW)
    commands[10:56] = STRAIGHT
    commands[75:117] = RIGHT
    episode = {
        "forward_camera": np.zeros((len(YAWS), *CAMERA.space.shape), np.uint8),
        "measurements": np.full(len(YAWS), 10.0),
        "action": np.zeros((len(YAWS), 3)),
        "pose": np.column_stack([PLACES.real, PLACES.imag, YAWS]),
        "high_level_command": commands,
    }
    with write_dataset(folder, camera=CAMERA) as writer:
        for _ in range(episodes):
            writer.add_episode(episode | fields)
    store = Store(folder)
    return target_places(store, read_track(store, Vehicle(fps=10, turning_radius=4)), gap_m=60)


def test_target_points_lie_where_manoeuvres_begin_and_end(tmp_path):
    targets = corner(tmp_path / "drive", episodes=2)
    expected_frames = {0: 35, 27: 35, 28: 55, 48: 100, 92: 100, 93: 116, 109: 176}
    assert targets[list(expected_frames)] == pytest.approx(PLACES[list(expected_frames.values())], abs=0.01)
    assert targets[215] == pytest.approx(PLACES[215] + 21j, abs=0.01)
    assert targets[216:] == pytest.approx(targets[:216], abs=0.01)


def test_recorded_target_points_are_kept(tmp_path):
    targets = corner(tmp_path / "drive", target_point=np.tile([30.0, 2.0], (len(YAWS), 1)))
    assert targets[[0, 200]] == pytest.approx([30 + 2j, PLACES[200] + 30j - 2], abs=0.01)


def test_target_points_of_another_kind_are_refused(tmp_path):
    with pytest.raises(InputError, match="cannot move with the car"):
        corner(tmp_path / "drive", target_point=np.zeros((len(YAWS), 3)))


class Homing:
    """It drives the arc through its target point, and does not look at its picture."""

    cameras = {"forward_camera": CAMERA}  # noqa: RUF012
    target_point = True

    def __init__(self, steers=True):
        self.steers = steers
        self.targets = []

    def act(self, observation):
        ahead_m, right_m = observation["target_point"]
        self.targets.append(ahead_m + 1j * right_m)
        curvature = 2 * right_m / (ahead_m**2 + right_m**2) if self.steers else 0
        return TURNING_M * curvature, 0.5, 0


def test_a_driver_sees_the_target_point_from_where_it_has_steered_to():
    recording = drive(frames=200)
    straight = Homing(steers=False)
    coach_ext.replay(straight, recording)
    first_target = 1j * RADIUS_M * (1 - np.exp(50j / RADIUS_M))
    # It leaves the bend, so the point comes nearer along its own axis only.
    assert straight.targets[0] == pytest.approx(first_target, abs=0.05)
    assert straight.targets[10] == pytest.approx(first_target - 5, abs=0.1)

    found = coach_ext.replay(Homing(), recording)
    assert found["interventions"] < found["steering_straight"]["interventions"] / 4
    assert any("no target points" in note for note in found["notes"])
