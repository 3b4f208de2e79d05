"""A file that cannot be read is reported with its true cause, and no error cites a library's file."""

import functools
import gzip
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from coach_ext import Camera
from tests.data import todays_recordings as made
from tests.support import coach, refusal

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n"


def assert_names_lfs(message: str) -> None:
    assert "Git LFS pointer" in message
    assert "git lfs pull" in message
    assert "damaged" not in message


@pytest.mark.parametrize("suffix", ["parquet", "h5", "npz", "pkl", "zip", "tar.gz", "csv"])
def test_a_pointer_in_place_of_a_recording(suffix):
    Path(f"file.{suffix}").write_text(POINTER)
    assert_names_lfs(refusal("convert", f"file.{suffix}", "-o", "out"))


@pytest.mark.parametrize("suffix", ["ckpt", "onnx"])
def test_a_pointer_in_place_of_a_policy(suffix):
    Path(f"file.{suffix}").write_text(POINTER)
    assert_names_lfs(refusal("benchmark", f"file.{suffix}", "-o", "out"))


@pytest.mark.parametrize(
    ("write", "pattern"),
    [
        (made.lerobot, "data/*/*"),
        (made.lerobot, "videos/*/*/*"),
        (made.lerobot, "meta/episodes/*/*"),
        (made.carla_garage, "*/rgb/*"),
        (made.carla_garage, "*/results*"),
        (made.bench2drive, "*/anno/*"),
        (made.jetracer, "*/*"),
    ],
)
def test_pointers_inside_a_recording(write, pattern):
    write(Path("data"))
    for path in Path("data").glob(pattern):
        path.write_text(POINTER)
    assert_names_lfs(refusal("convert", "data", "-o", "out"))


@pytest.mark.parametrize("write", [made.robomimic, made.plain_npz, made.rllib_parquet])
def test_a_pointer_beside_a_sound_file_is_skipped_and_named(write):
    write(Path("data")).with_stem("other").write_text(POINTER)
    assert_names_lfs(coach("convert", "data", "-o", "out", "--allow-skips").errors)


def test_a_sound_file_of_another_kind_is_named_for_what_it_is():
    with Path("array.npz").open("wb") as file:
        np.save(file, np.zeros(3))
    assert "its format is npy" in refusal("convert", "array.npz", "-o", "out")
    picture = made.carla_garage(Path("data")).parents[1] / "rgb/0001.jpg"
    Image.new("RGB", (32, 8)).save(picture, "TIFF")
    assert "its format is TIFF" in coach("convert", "data", "-o", "out").errors


def test_a_compression_that_is_lacking_is_not_called_damage():
    with h5py.File(made.robomimic(Path("data")), "a") as file:
        for demo in file["data"].values():
            demo["obs"].create_dataset("extra", (4, 2), "f4", compression=32015, allow_unknown_filter=True)
    assert "filter 32015" in refusal("convert", "data", "-o", "out")
    with zipfile.ZipFile("packed.zip", "w") as archive:
        archive.writestr("steps.npz", b"content")
        archive.infolist()[0].compress_type = 9
    assert "method 9" in refusal("convert", "packed.zip", "-o", "out")


def test_a_sound_file_that_holds_no_recording_is_not_called_damaged():
    h5py.File("bare.h5", "w").close()
    assert "holds no arrays" in refusal("convert", "bare.h5", "-o", "out")
    Path("single.tar.gz").write_bytes(gzip.compress(b"text" * 900))
    assert "one compressed file" in refusal("convert", "single.tar.gz", "-o", "out")


def test_an_archive_is_read_by_its_content():
    made.robomimic(Path("data"))
    Path(shutil.make_archive("packed", "gztar", "data")).rename("packed.zip")
    assert "8 frames" in coach("convert", "packed.zip", "-o", "out").output


def test_an_error_in_a_map_cites_no_python_file():
    Path("bare.xodr").write_text("<OpenDRIVE></OpenDRIVE>")
    waypoints = '<waypoint x="10" y="1" z="0"/><waypoint x="90" y="1" z="0"/>'
    Path("routes.xml").write_text(f'<routes><route id="0" town="bare.xodr">{waypoints}</route></routes>')
    message = refusal("benchmark", "expert", "--suite", "routes.xml", "-o", "out")
    assert "bare.xodr has no driving lanes" in message
    assert ".py" not in message


def test_what_a_library_declares_for_the_user_is_blamed_on_the_users_line():
    camera = functools.singledispatch(Camera.of_space)(Camera().space)
    assert str(camera.error("", "wrong")).startswith(__file__)
