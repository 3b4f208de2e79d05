import re
from pathlib import Path

import numpy as np
import pytest

import coach_ext
from coach_ext import Camera, InputError, convert, load_preset
from coach_ext.core.driving_spaces import camera_space, corl2017_image_space
from coach_ext.data.manifest import Manifest
from coach_ext.graph.manager import plan_of
from tests.data import recordings
from tests.data.test_arrays import SHORT
from tests.support import TINY_PRESET, coach, refusal, train, write_corl_file

TEXT = "fov=90,forward=1.3,up=1.3,pitch=0"
CAMERA = Camera(fov_deg=90, forward_m=1.3, up_m=1.3, pitch_deg=0, height=45, width=80)


def write_log(size=(45, 80)):
    lines = ["image,left_image,steer,throttle,brake,speed,command,x,y,yaw"]
    for index in range(16):
        recordings.write_picture(Path("drive", f"{index}.png"), 10 * index, size)
        lines.append(f"{index}.png,{index}.png,{index / 20},0.5,0,4,{index % 4},{index},2,0.5")
    Path("drive", "log.csv").write_text("\n".join(lines) + "\n")
    return "drive"


def fields(path="out"):
    return Manifest.read(Path(path)).fields


def test_each_camera_is_declared_and_another_does_not_resume():
    left = "left_camera: FOV=60, up=1.3, right=-0.25, yaw=-45"
    coach("convert", write_log(), "-o", "out", "--camera", TEXT, "--camera", left)
    assert fields()["forward_camera"] == CAMERA.space
    view = fields()["left_camera"].view
    assert (view.field_of_view_deg, view.forward_m, view.right_m, view.pitch_deg, view.yaw_deg) == (
        60,
        0,
        -0.25,
        0,
        -45,
    )
    same = {"left_camera": left.partition(":")[2], "forward_camera": CAMERA}
    assert convert("drive", Path("out"), camera=same) == {
        "folder": "out", "frames": 16, "episodes": 1, "fields": list(fields()), "skipped": [],
    }  # fmt: skip
    for flags in ([], ["--camera", TEXT]):
        assert "camera.left_camera was" in refusal("convert", "drive", "-o", "out", *flags)


@pytest.mark.parametrize(
    ("size", "space"),
    [((88, 200), corl2017_image_space()), ((79, 160), corl2017_image_space()), ((60, 80), camera_space())],
)
def test_corl2017_is_cropped_unless_the_frames_are_whole(size, space):
    convert(write_log(size), "out", camera="corl2017")
    assert (fields()["forward_camera"].shape[:2], fields()["forward_camera"].view) == (size, space.view)


def test_a_declaration_overrides_what_a_format_assumes(tmp_path):
    recordings.coiltraine(tmp_path / "episodes")
    convert("episodes", "out", camera="corl2017")
    assert fields()["forward_camera"] == corl2017_image_space()
    convert(write_corl_file(tmp_path / "own.h5"), "own", camera=TEXT)
    assert fields("own")["forward_camera"].view.up_m == 1.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"camera": "corl2017"}, "are 45x80, and those of corl2017"),
        ({"camera": "corl"}, "not NAME=NUMBER"),
        ({"camera": "fov=90,up=1,3"}, "not NAME=NUMBER"),
        ({"camera": ""}, "lacks fov and up"),
        ({"camera": "fov=90,up=1,pich=0"}, "Did you mean 'pitch'"),
        ({"camera": "fov=90,up=1,fov_deg=80"}, "twice"),
        ({"camera": "fov=190,up=1"}, "from 5 to 170 degrees"),
        ({"camera": "fov=nan,up=1"}, "from 5 to 170 degrees"),
        ({"camera": "fov=90,up=0"}, "from 0.1 to 200 m"),
        ({"camera": [TEXT, TEXT]}, "declared twice"),
        ({"camera": f"rear:{TEXT}"}, "one of: forward_camera:, left_camera:"),
        ({"camera": 90}, "expected text or Camera"),
        ({"camera": Camera(height=100, width=100)}, "come from the pictures"),
        ({"camera": Camera(kind="depth")}, "that camera gives"),
        ({"camera": TEXT, "to": "minari"}, "--to takes no flag"),
        ({"to": "zarr"}, "Choose from: minari, lerobot"),
        ({"speed_unit": "kmh"}, "Did you mean 'km/h'"),
        ({"full_lock": "25"}, "--full-lock: expected a number"),
        ({"columns": "steer"}, "is not a list"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_is_written(options, message):
    with pytest.raises(InputError, match=message):
        convert(write_log(), "out", **options)
    assert not Path("out").exists()


@pytest.mark.parametrize("preset", ["Driving_BC", "Dataset_BC", TINY_PRESET])
def test_a_declared_recording_trains_a_policy_that_drives_in_the_town(tmp_path, preset):
    convert(write_log(), "out", camera={"forward_camera": TEXT, "left_camera": TEXT + ",yaw=-45"})
    run, outcome = train(tmp_path / "runs", "out", SHORT, preset=preset)
    assert ("takes the dataset's camera" in outcome.output) == (preset == TINY_PRESET)
    pipelines = coach_ext.load_policy(run).saved_policy.spec.pipelines
    assert (pipelines["forward_camera"].raw, "pose" in pipelines) == (CAMERA.space, False)
    Path("suite.py").write_text(f"import runpy\nsuite = runpy.run_path({TINY_PRESET!r})['suite']")
    coach("benchmark", run, "--suite", "suite.py", "-o", "scores")


def planned(cameras=None):
    graph = load_preset("CARLA_CIL_Lite")
    graph.agent_params.memory.load_memory_from_file_path = "out"
    graph.env_params.cameras = cameras or graph.env_params.cameras
    plan = plan_of(graph)
    assert graph.env_params.cameras == (cameras or ("forward_camera",))
    return plan


@pytest.mark.parametrize(("size", "filters"), [((45, 80), ["rescale"]), ((600, 800), ["cropping", "rescale"])])
def test_the_town_takes_the_camera_and_keeps_a_crop_only_for_frames_of_its_size(size, filters, capsys):
    convert(write_log(size), "out", camera=TEXT)
    pipeline = planned().pipelines["forward_camera"]
    assert (pipeline.raw, list(pipeline.filters)) == (fields()["forward_camera"], filters)
    assert ("crop is for frames of 600x800x3" in capsys.readouterr().out) == (size == (45, 80))


def test_whole_frames_of_the_benchmarks_camera_are_cropped_as_the_preset_says():
    convert(write_log((120, 160)), "out", camera="corl2017")
    plan = planned()
    assert plan.pipelines["forward_camera"].raw == camera_space()
    assert np.allclose(plan.pipelines["forward_camera"].stored.view.locate(corl2017_image_space().view), [0, 1, 0, 1])


def test_a_preset_with_its_own_camera_is_told_what_to_write():
    convert(write_log((600, 800)), "out", camera=TEXT)
    with pytest.raises(InputError, match="from another camera") as caught:
        planned({"forward_camera": Camera(fov_deg=60)})
    advice = eval(re.search(r"cameras = (\{.*\})", str(caught.value))[1], {"coach": coach_ext})
    assert planned(advice).pipelines["forward_camera"].raw == fields()["forward_camera"]
