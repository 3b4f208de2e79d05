"""Folders with one JSON record for each picture, and JetRacer's points beyond the picture."""

import json
import shlex
import uuid
from pathlib import Path

import numpy as np
import pytest

from coach_ext import open_dataset
from tests.data.recordings import inspect, write_picture
from tests.support import coach, refusal


def write_drive(record_name, picture_name, record_of, numbers=range(6), folder="drive"):
    """Picture n has the shade n."""
    for number in numbers:
        write_picture(Path(folder, picture_name.format(number)), number)
        path = Path(folder, record_name.format(number))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(record_of(number)))


def usual(number):
    controls = {"steer": number / 20 - 0.1, "throttle": 0.5, "brake": number == 2}
    return controls | {"x": number, "y": 0.0, "theta": 0.5, "speed": 2.0, "command": 4}


def pictures_and_steering():
    return np.array([[frame["forward_camera"].mean(), frame["action"][0]] for frame in open_dataset("out")])


@pytest.mark.parametrize(
    ("record_name", "picture_name"),
    [
        ("route_0/measurements/{:04}.json", "route_0/rgb/{:04}.png"),
        ("{}.json", "{}.png"),
        ("labels_{}.json", "images/frame_{:05}.png"),
        ("labels/{}.json", "cameras/front/{}.png"),
    ],
)
def test_each_record_gets_its_own_picture(record_name, picture_name):
    write_drive(record_name, picture_name, usual, range(12))
    coach("convert", "drive", "-o", "out")
    np.testing.assert_allclose(pictures_and_steering(), [[n, n / 20 - 0.1] for n in range(12)], atol=1e-6)
    frame = open_dataset("out")[2]
    assert (frame["action"][2], frame["measurements"][0], frame["high_level_command"]) == (1, 2, 0)
    assert (frame["pose"].tolist(), inspect()["episodes"]) == ([2, 0, 0.5], 1)


def test_a_lost_picture_or_record_shifts_no_other_and_each_folder_is_an_episode():
    for route in ("a", "b"):
        write_drive("measurements/{}.json", "rgb/{}.png", usual, folder=f"drive/{route}")
    Path("drive/a/rgb/2.png").unlink()
    Path("drive/b/measurements/0.json").write_text("{")
    coach("convert", "drive", "-o", "out")
    kept = [0, 1, 3, 4, 5, 1, 2, 3, 4, 5]
    np.testing.assert_allclose(pictures_and_steering(), [[n, n / 20 - 0.1] for n in kept], atol=1e-6)
    assert [entry["file"] for entry in inspect()["skipped"]] == ["a/measurements/2.json", "b/measurements/0.json"]
    assert inspect()["episodes"] == 3


def test_records_may_be_dicts_as_python_prints_them_but_no_code():
    write_drive("measurements/{}.json", "rgb/{}.png", usual)
    for number in range(6):
        Path(f"drive/measurements/{number}.json").write_text(str(usual(number)))
    Path("drive/measurements/5.json").write_text("{'steer': open('ran', 'w')}")
    coach("convert", "drive", "-o", "out")
    np.testing.assert_allclose(pictures_and_steering(), [[n, n / 20 - 0.1] for n in range(5)], atol=1e-6)
    assert not Path("ran").exists()


def test_side_cameras_and_nested_keys():
    for camera in ("rgb", "rgb_left", "rgb_right", "depth"):
        write_drive("measurements/{}.json", f"{camera}/{{}}.png", lambda n: {"control": {"steer": -n / 10}})
    coach("convert", "drive", "-o", "out")
    assert set(inspect()["fields"]) == {"forward_camera", "left_camera", "right_camera", "high_level_command", "action"}
    np.testing.assert_allclose(pictures_and_steering()[:, 1], -np.arange(6) / 10, atol=1e-6)


def test_an_unknown_key_is_asked_about():
    write_drive("{}.json", "{}.png", lambda number: {"frame": number, "wheel": number / 10 - 0.2})
    advice = refusal("convert", "drive", "-o", "out").strip().splitlines()[-1]
    assert "--columns steer=wheel" in advice
    coach(*shlex.split(advice)[1:])
    assert inspect()["frames"] == 6


def test_a_jetracer_point_beyond_the_picture_is_at_its_edge():
    for index, x in enumerate((-1, 112, 226)):
        write_picture(Path(f"drive/apex/{x}_112_{uuid.UUID(int=index << 96, version=1)}.jpg"), 0, (224, 224))
    coach("convert", "drive", "-o", "out")
    assert pictures_and_steering()[:, 1].tolist() == [-1, 0, 1]
