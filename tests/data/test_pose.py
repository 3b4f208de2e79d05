import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

from coach_ext import convert, open_dataset
from coach_ext.core.driving_spaces import POSE_SPACE
from coach_ext.data.manifest import Manifest
from tests.data import recordings
from tests.data.test_arrays import SHORT
from tests.support import coach, refusal, shared, train


def converted(header, *rows, flags=(), out="out", run=coach):
    recordings.write_picture(Path("a.png"), 9)
    Path("log.csv").write_text("".join([f"image,steer,{header}\n", *(f"a.png,0.5,{row}\n" for row in rows)]))
    return run("convert", "log.csv", "-o", out, *flags)


def poses(path="out"):
    return [frame.get("pose") for frame in open_dataset(path)]


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("x,y,yaw", "3,-4,1.5707963", ""),
        ("x,y,yaw", "3,-4,90", ""),
        ("Heading (°),Pos Y (cm),Pos X (cm)", "90,-400,300", ""),
        ("location.x,location.y,rotation.yaw", "3,-4,90", ""),
        ("ego_x_m,ego_y_m,yaw_rad", "3,-4,1.5707963", ""),
        ("posX,posY,yawDeg", "3,-4,90", ""),
        ("east,north,psi", "3,-4,90", "x=east,y=4,yaw_deg=psi"),
        ("x,y,psi", "3,-4,1.5707963", "yaw=psi"),
    ],
)
def test_a_pose_arrives_in_metres_and_radians(header, row, columns):
    assert "left out" not in converted(header, row, flags=["--columns", columns] * bool(columns)).output
    np.testing.assert_allclose(poses(), [[3, -4, math.pi / 2]], rtol=1e-6)
    assert Manifest.read(Path("out")).fields["pose"] == POSE_SPACE


def test_a_small_angle_is_in_the_headers_unit_or_else_said_to_be_radians():
    assert "yaw in radians (if not" in converted("x,y,yaw", "0,0,2").output
    converted("x,y,yaw_deg", "0,0,2", out="degrees")
    np.testing.assert_allclose([poses()[0][2], poses("degrees")[0][2]], [2, math.radians(2)], rtol=1e-6)


@pytest.mark.parametrize(
    ("header", "rows", "left_out"),
    [
        ("gear,yaw_rate,empty", ["1,2,"], "gear, yaw_rate"),
        ("x,y", ["1,2"], "x, y"),
        ("x,pos_x,y,yaw", ["1,2,3,4"], "x, pos_x, y, yaw"),
        ("x,y,yaw", ["1,2,3", "1,,3", "lost,2,3"], "x, y, yaw"),
    ],
)
def test_columns_that_are_left_out_are_named_and_cost_no_frame(header, rows, left_out):
    assert re.findall("these columns are left out: (.*?)[.;]", converted(header, *rows).output) == [left_out]
    assert poses() == [None] * len(rows)


def test_a_row_of_units_does_not_cost_the_pose():
    recordings.write_picture(Path("a.png"), 9)
    Path("log.csv").write_text("image,steer,x,y,yaw\n,,m,m,rad\na.png,0,1,2,3\n")
    convert("log.csv", "out")
    np.testing.assert_array_equal(poses(), [[1, 2, 3]])


def test_a_named_pose_must_be_whole():
    outcome = converted("x,y,yaw", "1,2,3", "1,,3", flags=["--columns", "x=x,y=y,yaw=yaw"])
    assert "line 3: it has no pose" in outcome.errors
    np.testing.assert_array_equal(poses(), [[1, 2, 3]])
    assert "needs x, y and yaw" in converted("a,b", "1,2", flags=["--columns", "x=a,y=b"], out="other", run=refusal)


def test_a_dataset_without_the_pose_mixes_with_one_that_has_it(tmp_path):
    converted("x,y,yaw", *[f"{index},2,3" for index in range(6)], out="old", flags=["--columns", "x=none"])
    assert poses("old") == [None] * 6
    assert "pose" in convert("log.csv", "new")["fields"]
    train(tmp_path / "runs", "new", f"{SHORT}; agent_params.memory.mixed_datasets={{'old': 1}}", preset="Driving_BC")


def test_coiltraine_has_a_pose_only_if_its_records_do(tmp_path):
    recordings.coiltraine(tmp_path / "episodes")
    assert "pose" not in convert("episodes", "plain")["fields"]
    for path in tmp_path.glob("episodes/*/*.json"):
        record = json.loads(path.read_text())
        record["playerMeasurements"]["transform"] = {"location": {"y": 7.5}, "rotation": {"yaw": -90}}
        path.write_text(json.dumps(record))
    convert("episodes", "out")
    np.testing.assert_allclose(poses(), [[0, 7.5, -math.pi / 2]] * recordings.FRAMES, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "first"),
    [("real_carla/town10_0", [-29.7478, -61.3025, 0.010154]), ("frames/episode_00000", [46.15, 326.9701, 3.14159])],
)
def test_real_poses(name, first):
    convert(shared(name), "out")
    np.testing.assert_allclose(open_dataset("out")[0]["pose"], first, atol=1e-4)
