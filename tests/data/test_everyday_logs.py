"""Logs and tubs as people's own scripts write them."""

import datetime
import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from coach_ext import open_dataset
from coach_ext.core.driving_spaces import CHANGE_LEFT
from coach_ext.data.dataset import Store
from tests.data.recordings import inspect, tub_v1, tub_v2, udacity, write_picture
from tests.support import coach, refusal


def log(text, pictures=None, encoding="utf-8"):
    """Each picture's shade is its place among `pictures`, which by default are 0.png to 5.png."""
    for shade, name in enumerate(pictures or [f"{index}.png" for index in range(6)]):
        write_picture(Path("drive", name), shade)
    Path("drive", "log.txt").write_bytes(text.encode(encoding))
    return "drive"


def rows(pattern, count=6):
    return "".join(
        pattern.format(i=index, steer=index / 10 - 0.2, wide=index * 7.5 - 15) + "\n" for index in range(count)
    )


def found(*names):
    return [
        [value for name in names for value in np.ravel(frame[name].mean() if "camera" in name else frame[name])]
        for frame in open_dataset("out")
    ]


def lengths():
    return [episode.frames for episode in Store(Path("out")).manifest.episodes]


def follow_the_advice(source):
    return coach(*shlex.split(refusal("convert", source, "-o", "out").strip().splitlines()[-1])[1:])


STEERING = [[index, index / 10 - 0.2] for index in range(6)]


@pytest.mark.parametrize(
    "text",
    [
        "img_name,SteeringWheelAngle\n" + rows("{i}.png,{steer}"),
        "frame,Bild,user/angle,steer_noise\n" + rows("{i},{i}.png,{steer},0.9"),
        "angle;steering;rgb;depth\n" + rows("0.9;{steer};{i}.png;5.png"),
        rows("{i}.png {steer}"),
        rows("{i},{i}.png,{steer}"),
        rows("{i}.png {steer:.6f},2001-01-01 10:00:0{i}:37"),
        "image angle,time\n" + rows("{i}.png {steer:.6f},{i}"),
    ],
)
def test_columns_are_recognised(text):
    coach("convert", log(text), "-o", "out")
    np.testing.assert_allclose(found("forward_camera", "action"), STEERING, atol=1e-6)


def test_other_names_for_pedals_and_speed():
    coach(
        "convert",
        log("photo,steer_cmd,gas_pedal,BrakePedal,vehicle_speed_kph,speed_limit\n0.png,0.1,0.2,0.3,36,50\n"),
        "-o",
        "out",
    )
    np.testing.assert_allclose(found("action", "measurements"), [[0.1, 0.2, 0.3, 10]], atol=1e-6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (rows("{i}.png {wide}"), [[(index * 7.5 - 15) / 23] for index in range(6)]),
        (rows("{i}.png,0.5,{steer},1,2,3,4"), [[steer] for _, steer in STEERING]),
        ("Bild;Lenkung;gas\n" + rows("{i}.png;{wide};50"), [[(index * 7.5 - 15) / 23, 0.5] for index in range(6)]),
    ],
)
def test_one_refusal_gives_the_command_that_works(text, expected):
    Path(log(text)).rename("my drive's")
    follow_the_advice("my drive's")
    np.testing.assert_allclose(found("action"), expected, atol=1e-6)


def interleaved(names, header="index,timestamp,frame_id,filename,angle", without=()):
    """Frame i has the shades 3 i, 3 i + 1 and 3 i + 2, in the order of `names`."""
    lines = [
        f"7,{100 + index},{names[index % 3]},{index}.png,{index // 3 / 10}"
        for index in range(12)
        if index not in without
    ]
    return log("\n".join([header, *lines, ""]), [f"{index}.png" for index in range(12)])


@pytest.mark.parametrize("column", ["frame_id", "Quelle"])
def test_cameras_that_take_turns_become_one_frame(column):
    coach(
        "convert",
        interleaved(["left_camera", "right_camera", "center_camera"], f"n,t,{column},filename,angle"),
        "-o",
        "out",
    )
    expected = [[3 * index + 2, 3 * index, 3 * index + 1, index / 10] for index in range(4)]
    np.testing.assert_allclose(found("forward_camera", "left_camera", "right_camera", "action"), expected, atol=1e-6)


def test_a_lost_picture_does_not_shift_the_others():
    coach("convert", interleaved(["left", "rear", "front"], without=[3]), "-o", "out")
    assert (found("forward_camera", "left_camera"), len(inspect()["skipped"])) == ([[2, 0], [8, 6], [11, 9]], 1)


def test_cameras_without_telling_names_are_asked_about():
    source = interleaved(["0", "1", "2"], "n,t,camera,filename,angle")
    assert "column camera names several cameras" in refusal("convert", source, "-o", "out")
    follow_the_advice(source)
    assert found("forward_camera") == [[0], [3], [6], [9]]


def test_cameras_may_be_named_only_in_the_paths_but_a_label_is_no_camera():
    names = [f"{side}_{index}.png" for index in range(3) for side in ("center", "left")]
    coach("convert", log("".join(f"{name},0\n" for name in names), names), "-o", "out")
    assert found("forward_camera", "left_camera") == [[0, 1], [2, 3], [4, 5]]
    turns = ["left", "left", "center", "center", "right", "right"]
    coach(
        "convert",
        log("image,steer,turn\n" + "".join(f"{index}.png,0,{turn}\n" for index, turn in enumerate(turns))),
        "-o",
        "other",
    )
    assert inspect("other")["frames"] == 6


def _moment(index):
    return datetime.datetime(2001, 3, 4, 10) + datetime.timedelta(seconds=index / 10, days=2 * (index >= 4))


@pytest.mark.parametrize(
    ("header", "stamp"),
    [
        ("timestamp", lambda index: _moment(index).isoformat()),
        ("Zeit", lambda index: str(_moment(index))),
        ("time", lambda index: f"{_moment(index):%d/%m/%Y %H:%M:%S.%f}"),
        ("stamp", lambda index: round((_moment(index).timestamp() + 6e8) * 1e9)),
        ("time_s", lambda index: index % 4 / 10),
        ("t", lambda index: 50 * index + 9000 * (index >= 4)),
    ],
)
def test_an_episode_ends_where_time_jumps(header, stamp):
    coach(
        "convert",
        log(f"{header},image,steer\n" + "".join(f"{stamp(index)},{index}.png,0\n" for index in range(6))),
        "-o",
        "out",
    )
    assert lengths() == [4, 2]


def test_time_in_the_pictures_names_gives_episodes_and_the_rate():
    names = [f"center_{_moment(index):%Y_%m_%d_%H_%M_%S}_{100 * index:03}.png" for index in range(6)]
    coach("convert", log("".join(f"{name},,,0,1,0,5\n" for name in names), names), "-o", "out")
    assert (lengths(), Store(Path("out")).manifest.source["vehicle"]) == ([4, 2], "fps=10")


@pytest.mark.parametrize("column", ["0.15 0.25 0.35 0.45 0.55 0.65", "0.1 0.25 0 0.125 0.5 0", "0. 1. 0. 0. 1. 0."])
def test_a_last_number_without_a_line_end_is_kept_if_it_looks_like_those_above(column):
    *_, last = column.split()
    coach("convert", log("\n".join(f"{index}.png,{cell}" for index, cell in enumerate(column.split()))), "-o", "out")
    assert found("forward_camera", "action")[-1] == pytest.approx([5, float(last)])


@pytest.mark.parametrize("written", ["center/", "", "/home/pi/center/"])
def test_pictures_in_a_deeper_folder_are_found(written):
    source = log(rows(written + "{i}.png,{steer}"), [f"data/images/center/{index}.png" for index in range(6)])
    if written:
        write_picture(Path("drive/data/images/left/0.png"), 99)
    coach("convert", source, "-o", "out")
    np.testing.assert_allclose(found("forward_camera", "action"), STEERING, atol=1e-6)


@pytest.mark.parametrize("folder", ["Desktop", "left_turns", "feedback"])
def test_the_only_pictures_are_the_forward_cameras_whatever_their_folder_is_called(folder):
    coach("convert", log(rows(f"C:/{folder}/{{i}}.png,{{steer}}")), "-o", "out")
    np.testing.assert_allclose(found("forward_camera", "action"), STEERING, atol=1e-6)


def test_two_deeper_folders_that_fit_are_named():
    assert "could be in" in refusal("convert", log("0.png,0\n", ["a/x/0.png", "a/y/0.png"]), "-o", "out")


@pytest.mark.parametrize(
    ("word", "encoding"), [("поворот", "cp1251"), ("поворот", "utf-16"), ("поворот", "utf-8"), ("左转弯道", "gb2312")]
)
def test_paths_in_other_scripts(word, encoding):
    names = [f"{word}_{index}.png" for index in range(6)]
    coach("convert", log("image,steer\n" + rows(word + "_{i}.png,{steer}"), names, encoding), "-o", "out")
    np.testing.assert_allclose(found("forward_camera", "action"), STEERING, atol=1e-6)


def edit_tub(change):
    for path in sorted(Path("tub").glob("catalog_*")):
        path.write_text("".join(json.dumps(change(json.loads(line))) + "\n" for line in path.read_text().splitlines()))


def renamed(**keys):
    return lambda record: {keys.get(key.removeprefix("user/"), key): value for key, value in record.items()}


def test_a_tub_with_other_keys():
    tub_v2(Path("tub"))
    edit_tub(lambda record: renamed(angle="steering", throttle="throttle")(record) | {"user/mode": "local"})
    assert "steer is steering" in coach("convert", "tub", "-o", "out").output
    np.testing.assert_allclose(found("action")[:2], [[-0.4, 0.5], [-0.3, 0.5]], atol=1e-6)


def test_a_tub_whose_steering_has_an_unknown_key_is_asked_about():
    tub_v2(Path("tub"))
    edit_tub(renamed(angle="servo"))
    follow_the_advice("tub")
    np.testing.assert_allclose(found("action")[:2], [[-0.4, 0.5], [-0.3, 0.5]], atol=1e-6)


def test_a_tubs_pause_ends_an_episode():
    tub_v2(Path("tub"))
    edit_tub(
        lambda record: (
            record | {"_timestamp_ms": 1_600_000_000_000 + 50 * record["_index"] + 4000 * (record["_index"] > 2)}
        )
    )
    coach("convert", "tub", "-o", "out")
    assert (lengths(), Store(Path("out")).manifest.source["vehicle"]) == ([3, 5], "fps=20")


def test_a_tub_with_two_picture_sizes_says_how_to_keep_both():
    tub_v1(Path("tub"))
    for index in range(3):
        write_picture(Path(f"tub/{index + 7}_cam-image_array_.jpg"), 20 * index, (32, 24))
    assert "give --resize 12x16" in coach("convert", "tub", "-o", "some").errors
    coach("convert", "tub", "-o", "out", "--resize", "12x16")
    assert found("forward_camera") == [[20 * index] for index in range(8)]


@pytest.mark.parametrize("header", ["SteeringAngle", "steer_cmd"])
def test_a_plain_angle_gives_way_to_any_spelling_of_the_steering(header):
    coach("convert", log(f"image,angle,{header}\n" + rows("{i}.png,0.9,{steer}")), "-o", "out")
    np.testing.assert_allclose(found("forward_camera", "action"), STEERING, atol=1e-6)


@pytest.mark.parametrize(("header", "mps"), [("SpeedKmh", 10), ("speedMPH", 16.093), ("velocityMps", 36)])
def test_a_unit_needs_no_underscore(header, mps):
    coach("convert", log(f"image,steer,{header}\n" + rows("{i}.png,0,36")), "-o", "out")
    np.testing.assert_allclose(found("measurements"), [[mps]] * 6, atol=1e-3)


@pytest.mark.parametrize(
    "cells", ["4 4 4 5 1 2", "LANEFOLLOW RoadOption.LANEFOLLOW lane_follow CHANGELANELEFT turn_left RoadOption.RIGHT"]
)
def test_the_commands_of_carla_09(cells):
    text = "".join(f"{index}.png,0,{cell}\n" for index, cell in enumerate(cells.split()))
    coach("convert", log("image,steer,command\n" + text), "-o", "out")
    assert found("high_level_command") == [[0], [0], [0], [CHANGE_LEFT], [1], [2]]


@pytest.mark.parametrize(
    ("values", "flags", "expected"),
    [
        ([90, 90, 80, 70, 100, 110], (), [0, 0, -0.5, -1, 0.5, 1]),
        ([1500, 1000, 1500, 2000, 1750, 1500], (), [0, -1, 0, 1, 0.5, 0]),
        ([0, 90, 90, 90, 135, 180], (), [-1, 0, 0, 0, 0.5, 1]),
        ([90, 90, 80, 70, 100, 110], ("--full-lock", 110), [0, 0, -0.5, -1, 0.5, 1]),
        ([0.5, 0.5, 0.25, 0.5, 1, 0.5] * 10, (), [0, 0, -0.5, 0, 1, 0] * 10),
    ],
)
def test_steering_of_one_sign_is_asked_for_its_centre(values, flags, expected):
    source = log("".join(f"{index % 6}.png {value}\n" for index, value in enumerate(values)))
    advice = refusal("convert", source, "-o", "out", *flags).strip().splitlines()[-1]
    assert "--steering-centre" in advice
    coach(*shlex.split(advice)[1:])
    np.testing.assert_allclose(np.ravel(found("action")), expected, atol=1e-6)


def test_a_centre_of_0_can_be_confirmed_and_a_servo_may_run_the_other_way():
    source = log("".join(f"{index}.png {value}\n" for index, value in enumerate([90, 45, 0, 180, 90, 135])))
    coach("convert", source, "-o", "out", "--steering-centre", 90, "--full-lock", 0)
    assert np.ravel(found("action")).tolist() == [0, 0.5, 1, -1, 0, -0.5]
    assert "--steering-centre 0 --full-lock 180" in refusal("convert", source, "-o", "b", "--steering-centre", 0)
    assert "value of straight ahead" in refusal("convert", source, "-o", "b", "--full-lock", 0)


def test_a_header_like_udacitys_does_not_decide_the_unit_of_speed():
    source = log("center,steering,speed\n" + rows("{i}.png,{steer},10"))
    assert "--speed-unit mph" in refusal("convert", source, "-o", "out")


@pytest.mark.parametrize("header", ["done", "Terminal", "is_last"])
def test_a_column_may_mark_the_ends_of_episodes(header):
    coach("convert", log(f"image,steer,{header}\n" + "".join(f"{i}.png,0,{i == 3}\n" for i in range(6))), "-o", "out")
    assert lengths() == [4, 2]


def test_logs_whose_columns_differ_keep_what_they_share():
    log("image,steer,speed\n" + rows("{i}.png,{steer},5"))
    Path("drive").rename("first")
    log("image,steer\n" + rows("{i}.png,{steer}"))
    assert "these columns are left out: speed" in coach("convert", ".", "-o", "out").output
    assert lengths() == [6, 6]


@pytest.mark.parametrize("x", ['"1,200.5"', "1 200.5", "1'200.5"])
def test_thousands_may_be_grouped(x):
    coach("convert", log(f"image,steer,x,y,yaw\n0.png,0,{x},0,0\n"), "-o", "out")
    assert found("pose") == [[1200.5, 0, 0]]


@pytest.mark.parametrize(("header", "step"), [("time_s", 0.05), ("timestamp_ms", 50), ("milliseconds", 50)])
def test_a_header_gives_the_unit_of_its_time_stamps(header, step):
    text = "".join(f"{index}.png,0,{index * step:g}\n" for index in range(6))
    coach("convert", log(f"image,steer,{header}\n" + text), "-o", "out")
    assert inspect()["source"]["vehicle"] == "fps=20"


def test_an_infinite_cell_and_a_footer_cost_only_their_rows():
    text = "image,steer\n" + rows("{i}.png,{steer}").replace("5.png,0.3", "5.png,inf") + "Recording stopped,by,me\n"
    coach("convert", log(text), "-o", "out")
    np.testing.assert_allclose(found("forward_camera", "action"), STEERING[:5], atol=1e-6)


@pytest.mark.parametrize(("folder", "encoding"), [("김민수/바탕 화면", "cp949"), ("許功蓋/桌面", "big5")])
def test_a_folder_in_an_encoding_that_is_not_read_does_not_hide_the_pictures(folder, encoding):
    coach("convert", log(rows(f"C:/Users/{folder}/{{i}}.png,{{steer}}"), encoding=encoding), "-o", "out")
    np.testing.assert_allclose(found("forward_camera", "action"), STEERING, atol=1e-6)


def test_leaving_a_column_out_keeps_udacitys_layout(tmp_path):
    coach("convert", udacity(tmp_path), "-o", "out", "--columns", "brake=none")
    assert inspect()["fields"]["action"]["names"] == ["steer", "throttle"]
    assert found("measurements")[0] == pytest.approx([10.12345 * 0.44704])


def test_stamps_that_no_camera_could_give_are_no_frame_rate():
    path = log("image,steer,timestamp_ms\n" + rows("{i}.png,0,160242139380{i}"))
    assert "frame rate is unknown" in coach("convert", path, "-o", "out").output
    assert "vehicle" not in inspect()["source"]
    assert "frame rate is unknown" not in coach("convert", path, "-o", "other", "--vehicle", "fps=20").output
