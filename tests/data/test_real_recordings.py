"""Other people's recordings, against their own files as read by other means."""

import csv
import io
import json
import tarfile

import cv2
import numpy as np
import pytest

from coach_ext import open_dataset
from tests.data.recordings import inspect
from tests.support import coach, csv_rows, shared


def converted(name):
    coach("convert", shared(name), "-o", "out")
    assert not inspect()["skipped"]
    return open_dataset("out")


def assert_shows(image, content):
    decoded = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    assert np.abs(image.astype(int) - decoded).mean() < 0.5


def test_udacity():
    frames = converted("udacity")
    rows = list(csv.reader(io.StringIO(shared("udacity/driving_log.csv").read_text())))
    assert (len(frames), inspect()["episodes"], inspect()["commands"]["follow"]) == (2000, 1, 2000)
    for frame, row in zip(frames[::37], rows[::37], strict=True):
        assert_shows(frame["forward_camera"], shared(f"udacity/IMG/{row[0].rpartition('/')[2]}").read_bytes())
        wanted = [*map(float, row[3:6]), float(row[6]) * 1609.344 / 3600]
        np.testing.assert_allclose([*frame["action"], *frame["measurements"]], wanted, rtol=1e-6)
    assert "steering is zero in 74%" in inspect()["warnings"][1]


def test_donkeycar():
    frames = converted("donkeycar/tub_v2.tar.gz")
    with tarfile.open(shared("donkeycar/tub_v2.tar.gz")) as archive:
        records = list(map(json.loads, archive.extractfile("tub/catalog_0.catalog")))
        for index in (0, 999):
            content = archive.extractfile(f"tub/images/{records[index]['cam/image_array']}").read()
            assert_shows(frames[index]["forward_camera"], content)
    wanted = [[record["user/angle"], record["user/throttle"]] for record in records]
    np.testing.assert_allclose([frame["action"] for frame in frames], wanted, rtol=1e-6)
    assert "measurements" not in frames[0]


def test_coiltraine():
    (frame,), folder = converted("frames"), shared("frames/episode_00000")
    record = json.loads((folder / "measurements_00000.json").read_text())
    for name, prefix in (("forward_camera", "Central"), ("left_camera", "Left"), ("right_camera", "Right")):
        assert_shows(frame[name], (folder / f"{prefix}RGB_00000.png").read_bytes())
    wanted = [record["steer"], 0.75, 0, record["playerMeasurements"]["forwardSpeed"], 0]
    np.testing.assert_allclose(
        [*frame["action"], *frame["measurements"], frame["high_level_command"]], wanted, rtol=1e-6
    )


def test_coachs_carla_pickle():
    frames = converted("coach/carla_replay_buffer_1.0.1.p")
    assert len(frames) == 8
    for index, frame in enumerate(frames):
        assert ((frame["forward_camera"] == 10 * index).all(), frame["high_level_command"]) == (True, index % 4)
        np.testing.assert_allclose(
            [*frame["measurements"], *frame["action"]], [index, index / 10 - 0.4, 0.5, 0], atol=1e-6
        )


def test_coachs_doom_pickle():
    frames = converted("coach/doom_basic.tar.gz")
    with tarfile.open(shared("coach/doom_basic.tar.gz")) as archive:
        content = archive.extractfile("doom_basic.p").read()
    assert (len(frames), frames[0]["observation"].shape) == (280, (60, 76, 3))
    assert all(frame["observation"][..., -1].tobytes() in content for frame in frames[::20])
    np.testing.assert_array_equal(frames[5]["observation"][..., 1], frames[4]["observation"][..., 2])
    assert sum(frame["terminated"] for frame in frames) == inspect()["episodes"] == 31
    assert {frame["action"] for frame in frames} == {0, 1, 2}


def test_coachs_csv():
    frames = converted("coach/acrobot_dataset.csv")
    rows = [row for row in csv_rows(shared("coach/acrobot_dataset.csv")) if row["action"]]
    assert (len(frames), inspect()["episodes"]) == (len(rows), 30)
    for frame, row in zip(frames[::50], rows[::50], strict=True):
        assert frame["observation"].tolist() == [float(row[f"state_feature_{index}"]) for index in range(6)]
        assert (frame["action"], frame["reward"]) == (int(row["action"]), float(row["reward"]))


def test_rllib():
    frames = converted("rllib/cartpole_large.json")
    batches = list(map(json.loads, shared("rllib/cartpole_large.json").read_text().splitlines()))
    assert (len(frames), inspect()["episodes"]) == (4137, 21)
    for name, key in (("observation", "obs"), ("action", "actions"), ("reward", "rewards"), ("terminated", "dones")):
        wanted = [value for batch in batches for value in batch[key]]
        assert np.array([frame[name] for frame in frames]) == pytest.approx(np.array(wanted))
