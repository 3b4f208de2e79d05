"""Datasets whose pictures are JPEG or PNG files."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import coach_ext
from coach_ext import InputError, open_dataset
from coach_ext.core.spaces import Space
from coach_ext.data import writer as writer_module
from coach_ext.data.compression import Compression
from coach_ext.data.dataset import Store
from coach_ext.data.writer import writing_dataset
from tests.data import recordings
from tests.support import DAGGER_LINES, TINY_PRESET, coach, last_state, refusal, tiny_preset_with, train

FIELDS = {
    "colour": Space("image", (6, 10, 3), "uint8"),
    "grey": Space("image", (6, 10, 1), "uint8"),
    "depth": Space("image", (6, 10, 1), "float32"),
    "action": Space("vector", (1,), "float32"),
}
JPEG = "agent_params.memory.compression='jpeg'"


def noise(part, frames=40):
    random = np.random.default_rng(part)
    return {
        name: random.integers(256, size=(frames, *space.shape)).astype(space.dtype) for name, space in FIELDS.items()
    }


def add(writer, part, fails=False):
    with writer.part(str(part)):
        writer.begin_episode(str(part))
        writer.append(noise(part))
        if fails:
            raise KeyboardInterrupt


def column(folder, name):
    return np.array([frame[name] for frame in open_dataset(folder)])


def manifest(folder):
    return json.loads(Path(folder, "manifest.json").read_text())


def files(folder, name="forward_camera"):
    """As docs/reference/formats.md says to read them."""
    content = Path(folder, "shard_00000", f"{name}.pictures").read_bytes()
    ends = np.load(Path(folder, "shard_00000", f"{name}.ends")).tolist()
    return [content[start:end] for start, end in zip([0, *ends], ends, strict=False)]


@pytest.mark.parametrize("quality", [None, 85])
def test_only_colour_is_ever_lossy_across_shards_and_an_interruption(monkeypatch, quality):
    monkeypatch.setattr(writer_module, "SHARD_BYTES", 30_000)
    with pytest.raises(KeyboardInterrupt), writing_dataset(Path("out"), FIELDS, {}, Compression(quality)) as writer:
        add(writer, 0)
        add(writer, 9, fails=True)
    with writing_dataset(Path("out"), FIELDS, {}, Compression(quality)) as writer:
        for part in (1, 2, 3):
            add(writer, part)
    assert (manifest("out")["format_version"], manifest("out")["compressed"]) == (4, {"colour": quality, "grey": None})
    assert Store(Path("out")).verify() == len(manifest("out")["shard_frames"]) > 1
    for name in FIELDS:
        written = np.concatenate([noise(part)[name] for part in range(4)])
        error = np.abs(column("out", name).astype(float) - written).mean()
        assert 0 < error < 20 if quality and name == "colour" else error == 0


@pytest.mark.parametrize("make", [recordings.udacity, recordings.tub_v2, recordings.coiltraine])
def test_a_recording_has_the_same_frames_with_and_without_compression(make):
    make(Path("source"))
    coach("convert", "source", "-o", "plain")
    coach("convert", "source", "-o", "small", "--compress")
    assert manifest("plain")["compressed"] == {}
    assert np.array_equal(np.load("plain/shard_00000/forward_camera.npy"), column("small", "forward_camera"))


def test_a_recordings_own_files_are_kept_and_automatic_conversions_compress():
    recordings.tub_v2(Path("tub"))
    paths = sorted(Path("tub/images").iterdir())
    for index, path in enumerate(paths):
        Image.fromarray(np.random.default_rng(index).integers(256, size=(48, 64, 3), dtype=np.uint8)).save(path)
    assert recordings.inspect("tub")["compressed"] == {"forward_camera": None}
    (folder,) = Path("datasets/converted").iterdir()
    assert files(folder) == [path.read_bytes() for path in paths]
    assert np.array_equal(column(folder, "forward_camera"), [np.array(Image.open(path)) for path in paths])


def test_collect_writes_arrays_unless_it_is_asked_to_compress(dataset):
    coach("collect", "-p", TINY_PRESET, "-o", "unasked", "-cp", JPEG, "--frames", 40)
    assert np.load("unasked/shard_00000/forward_camera.npy").shape == (40, 11, 25, 3)
    coach_ext.collect(TINY_PRESET, "png", compress=True)
    coach("collect", "-p", TINY_PRESET, "-o", "jpeg", "-cp", JPEG, "--compress")
    assert [files(name)[0][:3] for name in ("png", "jpeg")] == [b"\x89PN", b"\xff\xd8\xff"]
    exact = column(dataset, "forward_camera")
    assert np.array_equal(column("png", "forward_camera"), exact)
    assert np.abs(column("jpeg", "forward_camera").astype(float) - exact).mean() < 5
    assert np.array_equal(column("jpeg", "action"), column(dataset, "action"))
    assert "JPEG of quality 85" in coach("inspect", "jpeg", "--verify", "--sheet", "sheet.png").output


def test_lossless_pictures_train_the_same_weights(dataset, tmp_path):
    coach("collect", "-p", TINY_PRESET, "-o", "png", "--compress")
    plain, small = (last_state(train(tmp_path / "runs", folder)[0]) for folder in (dataset, "png"))
    assert all(np.array_equal(plain[name], small[name]) for name in plain)


def test_the_default_dataset_and_the_rounds_follow_the_preset(tmp_path):
    changes = f"{JPEG}; agent_params.memory.jpeg_quality=70; agent_params.memory.default_dataset_path='own'"
    coach("-p", tiny_preset_with(tmp_path, *DAGGER_LINES), "-cp", changes + "; improve_steps=TrainingSteps(3)")
    (played,) = tmp_path.glob("experiments/*/*/rounds/step_*")
    assert manifest("own")["compressed"] == manifest(played)["compressed"] == {"forward_camera": 70}


def test_a_dataset_stays_as_it_was_begun():
    coach("collect", "-p", TINY_PRESET, "-o", "out", "--frames", 40)
    assert "compression" in refusal("collect", "-p", TINY_PRESET, "-o", "out", "--frames", 80, "--compress")
    assert len(np.load("out/shard_00000/forward_camera.npy")) == 40


def test_a_damaged_picture_is_named():
    with writing_dataset(Path("out"), FIELDS, {}, Compression()) as writer:
        add(writer, 0)
    path, first = Path("out/shard_00000/grey.pictures"), len(files("out", "grey")[0])
    path.write_bytes((content := path.read_bytes())[:first] + b"?" + content[first + 1 :])
    assert "grey.pictures" in refusal("inspect", "out", "--verify")
    Path("out/shard_00000/checksums.json").unlink()
    assert np.array_equal(open_dataset("out")[0]["grey"], noise(0)["grey"][0])
    with pytest.raises(InputError, match=r"grey\.pictures.*picture 1"):
        open_dataset("out")[1]
    path.write_bytes(content[:-1])
    assert "shorter than grey.ends says" in refusal("inspect", "out")
