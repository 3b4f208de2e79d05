"""A disk that is full, closed, damaged or shared gives one clear message, and costs nothing that was finished."""

import errno
import itertools
import os
import shlex
import shutil
import zipfile
from pathlib import Path

import pytest

from coach_ext import load_policy, open_dataset
from coach_ext.core.files import output_folder
from tests import toy_tasks as toy
from tests.support import TINY_PRESET, coach, refusal, tiny_preset_with, train, write_corl_file


def fill_disk_after(writes, patch):
    calls, fsync = itertools.count(), os.fsync

    def fail_later(descriptor):
        if next(calls) >= writes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    patch.setattr(os, "fsync", fail_later)


def test_a_full_disk_in_training_leaves_the_last_checkpoint(monkeypatch):
    words = ["-p", toy.preset_file("preset(tabular())"), "-cp", "steps_between_evaluation_periods=TrainingSteps(50)"]
    with monkeypatch.context() as patch:
        fill_disk_after(8, patch)
        outcome = coach(*words, status=1)
    (line,) = outcome.errors.splitlines()
    assert "the disk is full" in line
    assert not list(Path().rglob("*.partial"))
    assert "at training step 100" in coach(*shlex.split(outcome.output.splitlines()[-1])[1:]).output


def test_a_full_disk_in_a_conversion_leaves_what_was_converted(monkeypatch):
    for number in range(4):
        write_corl_file(Path(f"recording/data_{number:05}.h5"))
    with monkeypatch.context() as patch:
        patch.setattr("coach_ext.data.writer._COMMIT_SECONDS", 0)
        fill_disk_after(12, patch)
        assert "the disk is full" in coach("convert", "recording", "-o", "data", status=1).errors
    assert "unfinished" in refusal("inspect", "data")
    coach("convert", "recording", "-o", "data")
    assert len(open_dataset("data")) == 32


def test_a_folder_that_cannot_be_written_is_refused_before_any_work(dataset, run):
    closed = "/proc/closed"  # Also to root, whom permissions do not stop.
    assert "Choose another with -ep" in refusal("-p", "FrozenLake_TabularQ", "-ep", closed)
    assert "Choose another with -ep" in refusal("sweep", "-p", "CartPole_NES", "-ep", closed)
    for words in (("collect", "-p", TINY_PRESET), ("benchmark", "forward", "--suite", TINY_PRESET)):
        assert f"Cannot write to {closed}" in refusal(*words, "-o", closed)
    assert f"Cannot write to {closed}" in refusal("report", run, "-o", f"{closed}/page.html")
    assert f"Cannot write to {closed}" in refusal("export", run, "-o", f"{closed}/driver.onnx")


@pytest.mark.parametrize("damage", ["cut", "flipped", "newer"])
def test_a_damaged_checkpoint_is_named_and_the_other_still_serves(run, dataset, damage):
    last = Path(shutil.copytree(run, "run"), "checkpoint", "last.ckpt")
    content = bytearray(last.read_bytes())
    if damage == "newer":
        with zipfile.ZipFile(run / "checkpoint/last.ckpt") as old, zipfile.ZipFile(last, "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name).replace(b'"format_version": 4', b'"format_version": 99'))
    else:
        content[-2000] ^= 1
        last.write_bytes(content[: len(content) // 2] if damage == "cut" else content)
    message = refusal("-p", TINY_PRESET, "--dataset", dataset, "-crd", "run")
    assert f"{last} is {'a checkpoint of format version 99' if damage == 'newer' else 'damaged'}" in message
    assert not Path("experiments").exists()
    load_policy("run")


def test_a_damaged_shard_is_named_before_training(dataset):
    shard = Path(shutil.copytree(dataset, "data"), "shard_00000", "forward_camera.npy")
    os.truncate(shard, 5000)
    assert f"{shard} is damaged" in refusal("-p", TINY_PRESET, "--dataset", "data")


def test_a_folder_that_another_command_holds_or_that_has_other_files_is_left_alone():
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("kept")
    write_corl_file(Path("recording/data_00000.h5"))
    commands = (
        ("collect", "-p", TINY_PRESET),
        ("benchmark", "forward", "--suite", TINY_PRESET),
        ("convert", "recording"),
    )
    for words in commands:
        with output_folder(Path("busy"), "anything"):
            assert "Another command is writing" in refusal(*words, "-o", "busy")
        assert "already holds other files" in refusal(*words, "-o", "mine")
    assert [path.read_text() for path in Path("mine").iterdir()] == ["kept"]


def test_odd_names_and_paths_stay_text_from_recording_to_report(tmp_path):
    (home := tmp_path / "l'été à Zürich; $(x)").mkdir()
    name = "=1+1<script>alert(1)"
    preset = tiny_preset_with(home, f"suite.name = suite.tasks[0].name = {name!r}")
    coach("collect", "-p", preset, "-o", home / "données 1")
    run, _ = train(home / "runs", home / "données 1", "", "-e", name, "-dm", preset=preset)
    coach("benchmark", run, "--suite", preset, "-o", home / "résultats")
    coach("report", run, home / "résultats", "-o", home / "a page.html")
    page = (home / "a page.html").read_text()
    assert ("<script>" in page, "=1+1&lt;script&gt;" in page) == (False, True)
    assert list(run.glob("videos/*.mp4"))
    tables = list(home.rglob("*.csv"))
    assert len(tables) == 3
    assert not any("=1+1" in path.read_text() for path in tables)
