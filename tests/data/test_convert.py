import json
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from coach_ext import open_dataset
from coach_ext.data.formats.carla import corl2017
from tests.support import ROOT, coach, refusal, shared, write_corl_file


@pytest.fixture
def recording(tmp_path):
    folder = tmp_path / "Agent Humain é"
    write_corl_file(folder / "SeqTrain" / "data_00001.h5", 8)
    write_corl_file(folder / "SeqTrain" / "data_00002.h5", 230, shade=10, key="images_center")
    write_corl_file(folder / "SeqVal" / "data_00001.h5", 4, shade=50)
    (folder / "SeqTrain" / "._data_00001.h5").write_bytes(b"macOS")
    return folder


def archive_of(folder):
    with tarfile.open(path := folder.with_name("all.tar.gz"), "w:gz") as archive:
        archive.add(folder, "AgentHuman")
    return path


def inspect(path="out"):
    return json.loads(coach("inspect", path, "--json").output)


@pytest.mark.parametrize("pack", [lambda folder: folder, archive_of])
def test_values_arrive_in_si_units(recording, pack):
    assert "km/h" in coach("convert", pack(recording), "-o", "out").output
    summary, frames = inspect(), open_dataset("out")
    assert (summary["frames"], summary["episodes"], summary["validation_frames"], summary["skipped"]) == (242, 3, 4, [])
    assert summary["commands"] == {"follow": 61, "left": 61, "right": 60, "straight": 60}
    frame = frames[8 + 211]
    assert (frame["forward_camera"] == 221).all()
    assert frame["high_level_command"] == 3
    np.testing.assert_allclose([*frame["measurements"], *frame["action"]], [211, 2.11, 0.5, 0], rtol=1e-6)
    assert "242 frames" in coach("inspect", "out").output


@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "tar.bz2", "zip"])
def test_an_archive_converts_on_a_disk_that_has_just_room_for_it(suffix, monkeypatch):
    random = np.random.default_rng(0)
    for number in range(6):
        with h5py.File(write_corl_file(Path(f"AgentHuman/SeqTrain/data_{number:05}.h5"), 24), "r+") as file:
            file["rgb"][:] = random.integers(64, size=file["rgb"].shape)
    kind = {"tar.gz": "gztar", "tar.bz2": "bztar"}.get(suffix, suffix)
    archive = shutil.make_archive("all", kind, base_dir="AgentHuman")
    size_mb = 6 * 24 * 88 * 200 * 3 / 1e6
    usage = shutil.disk_usage(".")._replace(free=1.2e6 * size_mb)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    announced = re.findall(r"needs about (.*) MB", coach("convert", archive, "-o", "out").output)
    assert float(announced[-1]) == pytest.approx(size_mb, rel=0.15)
    assert len(open_dataset("out")) == 6 * 24


def test_a_real_row():
    row = np.loadtxt(shared("corl2017/targets_row.csv"), delimiter=",")
    with h5py.File("real.h5", "w") as file:
        file["rgb"], file["targets"] = np.zeros((1, 88, 200, 3), np.uint8), row[None]
    coach("convert", "real.h5", "-o", "out")
    (frame,) = open_dataset("out")
    np.testing.assert_allclose([*frame["measurements"], *frame["action"]], [7.0633, -0.20544, 0.64568, 0], atol=1e-4)


def test_damaged_files_are_skipped_named_and_counted(recording):
    cut = write_corl_file(recording / "cut.h5")
    cut.write_bytes(cut.read_bytes()[:5000])
    (recording / "empty.h5").touch()
    with h5py.File(recording / "other.h5", "w") as file:
        file["weights"] = [1]
    assert "About 50% of" in refusal("convert", recording, "-o", "out")
    assert "unfinished" in refusal("inspect", "out")
    outcome = coach("convert", recording, "-o", "out", "--allow-skips")
    assert "cut.h5" in outcome.errors
    assert "in part: 3" in outcome.output
    assert [entry["file"] for entry in inspect()["skipped"]] == ["cut.h5", "empty.h5", "other.h5"]
    assert inspect()["frames"] == 242


def test_an_unknown_command_is_never_guessed(tmp_path):
    coach("convert", write_corl_file(tmp_path / "odd.h5", 6, codes=[0, 3, 7, 2.5, np.nan, 5]), "-o", "out")
    assert [frame["high_level_command"] for frame in open_dataset("out")] == [0, 1, 3]
    assert inspect()["episodes"] == 2
    assert (
        "3 of 6 frames left out: unknown command code 2.5, unknown command code 7" in inspect()["skipped"][0]["reason"]
    )


def test_conversion_resumes_without_reading_anything_twice(recording, monkeypatch):
    names, original = [], corl2017.convert_file

    def interrupted_once(name, *arguments):
        names.append(name)
        original(name, *arguments)
        if len(names) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(corl2017, "convert_file", interrupted_once)
    coach("convert", recording, "-o", "out", status=130)
    coach("convert", recording, "-o", "out")
    assert names.count("SeqTrain/data_00001.h5") == 1
    assert [frame["forward_camera"][0, 0, 0] for frame in open_dataset("out")] == [
        *range(8),
        *range(10, 240),
        *range(50, 54),
    ]


def test_a_file_that_changed_but_kept_its_size_is_not_resumed(recording):
    coach("convert", recording, "-o", "out")
    write_corl_file(recording / "SeqTrain" / "data_00001.h5", 8, shade=99)
    assert "data_00001.h5" in refusal("convert", recording, "-o", "out")
    assert open_dataset("out")[0]["forward_camera"].max() == 0


def test_a_cut_off_archive_keeps_what_it_has_and_is_completed_later(recording):
    archive = archive_of(recording)
    whole = archive.read_bytes()
    archive.write_bytes(whole[: len(whole) // 2])
    assert "is not whole" in refusal("convert", archive, "-o", "out")
    assert "unfinished" in refusal("inspect", "out")
    assert "cut off" in coach("convert", archive, "-o", "out", "--allow-skips").errors
    assert inspect()["frames"] == 8
    archive.write_bytes(whole)
    coach("convert", archive, "-o", "out")
    assert (inspect()["frames"], inspect()["skipped"]) == (242, [])


def test_refusals(recording, tmp_path):
    assert "does not exist" in refusal("convert", "absent", "-o", "out")
    (tmp_path / "junk.tar.gz").write_bytes(b"<html>")
    assert "not a readable tar or zip" in refusal("convert", "junk.tar.gz", "-o", "out")
    (tmp_path / "bad.h5").touch()
    assert "no usable frame" in refusal("convert", "bad.h5", "-o", "out")
    coach("convert", recording, "-o", "out")
    assert "made differently" in refusal("convert", recording / "SeqVal", "-o", "out")
    assert inspect()["frames"] == 242


def test_the_script_takes_coachs_flags(recording):
    subprocess.run(
        [sys.executable, ROOT / "datasets" / "convert_carla.py", "-d", recording, "-o", "buffer.p"], check=True
    )
    assert len(open_dataset("buffer.p")) == 242
