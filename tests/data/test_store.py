import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coach_ext import InputError, open_dataset
from coach_ext.core.spaces import Space
from coach_ext.data import writer as writer_module
from coach_ext.data.dataset import Store
from coach_ext.data.manifest import EpisodeEntry
from coach_ext.data.sampling import BalancedSampler, validation_mask
from coach_ext.data.shards import Shards
from coach_ext.data.writer import writing_dataset
from tests.support import TINY_PRESET, refusal

FIELDS = {"picture": Space("image", (2, 2, 1), "uint8"), "value": Space("vector", (1,), "float32", names=("value",))}


def add(writer, name, values):
    values = np.array(values)
    with writer.part(name):
        writer.begin_episode(name)
        writer.append(
            {"picture": np.broadcast_to(values[:, None, None, None], (len(values), 2, 2, 1)), "value": values[:, None]}
        )


@given(st.lists(st.lists(st.integers(0, 255), min_size=1, max_size=9), min_size=1, max_size=6), st.integers(1, 99))
def test_round_trip_across_shards(tmp_path_factory, episodes, shard_bytes):
    folder = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer_module, "SHARD_BYTES", shard_bytes)
        with writing_dataset(folder, FIELDS, {}) as writer:
            for number, values in enumerate(episodes):
                add(writer, str(number), values)
    wanted = [value for values in episodes for value in values]
    frames = open_dataset(folder)
    assert [frame["picture"][1, 1, 0] for frame in frames] == [frame["value"][0] for frame in frames[:]] == wanted
    assert frames[-1]["value"] == wanted[-1]
    assert (
        np.concatenate([np.load(path) for path in sorted(folder.glob("shard_*/value.npy"))]).ravel().tolist() == wanted
    )


def test_an_interrupted_part_is_dropped_and_the_rest_resumes(tmp_path):
    with pytest.raises(KeyboardInterrupt), writing_dataset(tmp_path, FIELDS, {}) as writer:
        add(writer, "first", [1, 2])
        with writer.part("second"):
            writer.begin_episode("second")
            writer.append({"picture": np.zeros((1, 2, 2, 1)), "value": np.zeros((1, 1))})
            raise KeyboardInterrupt
    with pytest.raises(InputError, match="unfinished"):
        open_dataset(tmp_path)
    with (tmp_path / "shard_00000" / "value.npy").open("ab") as file:
        file.write(b"left by a killed process")
    with writing_dataset(tmp_path, FIELDS, {}) as writer:
        assert list(writer.manifest.parts) == ["first"]
        add(writer, "second", [3])
    assert [frame["value"][0] for frame in open_dataset(tmp_path)] == [1, 2, 3]


@pytest.mark.parametrize("victim", ["shard_00000/picture.npy", "manifest.json"])
def test_damage_is_named(tmp_path, victim):
    with writing_dataset(tmp_path, FIELDS, {}) as writer:
        add(writer, "only", [1, 2])
    assert json.loads((tmp_path / "manifest.json").read_text())["format_version"] == 4
    (tmp_path / victim).write_bytes((tmp_path / victim).read_bytes()[:-3])
    with pytest.raises(InputError, match=f"{victim} is damaged"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    "damage", [{"source": None}, {"fields": []}, {"fields": {"forward_camera": 3}}, {"fields": {"forward_camera": {}}}]
)
def test_damage_to_an_old_manifest_is_named(tmp_path, damage):
    with writing_dataset(tmp_path, FIELDS, {"format": "COiLTRAiNE episodes"}) as writer:
        add(writer, "only", [1, 2])
    path = tmp_path / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 1} | damage))
    with pytest.raises(InputError, match=r"manifest\.json is damaged.*make the dataset again"):
        open_dataset(tmp_path)


def test_validation_takes_whole_episodes_and_the_recordings_own_split_first():
    mask = validation_mask([EpisodeEntry(5, "")] * 20, 0.25).reshape(20, 5)
    assert mask.all(axis=1).sum() == mask.any(axis=1).sum() == 5
    assert not validation_mask([EpisodeEntry(5, "")] * 20, 0).any()
    assert validation_mask([EpisodeEntry(2, "", "train"), EpisodeEntry(1, "", "validation")], 0).tolist() == [0, 0, 1]


def test_batches_are_balanced_weighted_and_repeatable():
    weights = np.where(np.arange(1000) < 495, 0.1, 1)
    sampler = BalancedSampler([np.arange(990), np.arange(990, 1000)], weights, [2000, 2000], seed=1)
    batch = sampler.indices(7)
    assert (batch >= 990).sum() == 2000
    assert (batch < 495).sum() / 2000 == pytest.approx(1 / 11, abs=0.02)
    assert batch.tolist() == sampler.indices(7).tolist() != sampler.indices(8).tolist()


def test_a_long_recording_is_validated_on_contiguous_blocks():
    mask = validation_mask([EpisodeEntry(997, ""), EpisodeEntry(3, "")], 0.2)
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    assert edges.tolist() == [[100, 150], [350, 400], [600, 650], [850, 900]]


def test_a_flipped_bit_is_found_at_first_use_and_each_file_is_read_for_that_once(tmp_path, dataset, monkeypatch):
    folder = shutil.copytree(dataset, tmp_path / "copy")
    verified, verify = [], Shards.verify
    monkeypatch.setattr(Shards, "verify", lambda *arguments: verified.append(arguments[1:]) or verify(*arguments))
    for _ in range(2):
        Store(folder).take("forward_camera", np.arange(3))
    assert verified == [(0, "forward_camera")]

    path = folder / "shard_00000/forward_camera.npy"
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)
    assert "forward_camera.npy is damaged" in refusal("-p", TINY_PRESET, "--dataset", folder)
    with pytest.raises(InputError, match="checksum"):
        open_dataset(folder)[0]
