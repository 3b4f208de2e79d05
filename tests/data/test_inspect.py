import cv2
import imageio_ffmpeg
import numpy as np
import pytest

from tests.data import recordings
from tests.data.recordings import inspect, write_picture
from tests.support import coach, refusal


@pytest.mark.parametrize(
    ("steer", "speed", "commands", "warning"),
    [
        ([0.2] * 4, [5] * 4, "0123", None),
        ([0.2] * 4, [5] * 4, "0113", "No frame has the command right"),
        ([0.2] * 4, [5] * 4, "0000", "usual for a tub or a log"),
        ([0.2] * 4, [0, 0, 0.1, 5], "0123", "standing still in 75%"),
        ([0, 0, 0, 0.2], [5] * 4, "0123", "steering is zero in 75%"),
        ([0.2] * 4, [5, 5, 5, 80], "0123", "80 m/s (288 km/h) is implausible"),
    ],
)
def test_warnings(tmp_path, steer, speed, commands, warning):
    write_picture(tmp_path / "a.png", 0)
    rows = "".join(f"a.png,{row[0]},{row[1]},{row[2]}\n" for row in zip(steer, speed, commands, strict=True))
    (tmp_path / "log.csv").write_text("image,steer,speed,command\n" + rows)
    assert [warning in text for text in inspect("log.csv")["warnings"]] == [True] * bool(warning)
    assert ("Warning" in coach("inspect", "log.csv").output) == bool(warning)


def test_histograms_a_contact_sheet_and_a_video(tmp_path):
    recordings.coiltraine(tmp_path / "data")
    output = coach("inspect", "data", "--sheet", "sheet.png", "--video", "a/b.mp4", "--episode", 1).output
    assert all(text in output for text in ("forward_speed (m/s)", "|█  █  █  █  █  █  █ █|"))
    assert np.flatnonzero(inspect("data")["statistics"]["forward_speed"]["histogram"]).tolist() == [
        0,
        3,
        6,
        9,
        12,
        15,
        18,
        20,
    ]
    assert cv2.imread("sheet.png")[100::310, 240::486, 0].ravel().tolist() == [20 * index for index in range(8)]
    _, *frames = imageio_ffmpeg.read_frames("a/b.mp4")
    assert [frame[3 * 480 * 50] for frame in frames] == pytest.approx([80, 100, 120, 140], abs=4)
    assert "--force" in refusal("inspect", "data", "--sheet", "sheet.png")
    assert "episodes 0 to 1" in refusal("inspect", "data", "--video", "c.mp4", "--episode", 2)
    assert "has no pictures" in refusal("inspect", recordings.rllib(tmp_path / "steps"), "--sheet", "c.png")
