"""Recordings whose episodes differ in their fields."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from coach_ext import convert
from tests.data.converted import column, follow_advice, lengths, stored
from tests.data.test_importers import minari_recording
from tests.support import coach, refusal

STATES = np.random.default_rng(0).random((20, 2))
BASE = {"obs/qpos": STATES, "actions": -STATES}
REWARDED = BASE | {"rewards": STATES[:, 0]}
WIDER = BASE | {"obs/qvel": 2 * STATES}


def plain_files(episodes):
    Path("files").mkdir()
    for number, arrays in enumerate(episodes):
        np.savez(f"files/{number}.npz", **arrays)
    return "files"


def robomimic_file(episodes):
    with h5py.File("demos.hdf5", "w") as file:
        for number, arrays in enumerate(episodes):
            file.create_group(f"data/demo_{number}").update(arrays)
    return "demos.hdf5"


both_formats = pytest.mark.parametrize("write", [plain_files, robomimic_file])


@both_formats
@pytest.mark.parametrize(
    ("episodes", "extra"),
    [([REWARDED, REWARDED, BASE, BASE], "reward"), ([REWARDED, BASE], "reward"), ([WIDER, BASE, BASE], "qvel")],
)
def test_a_field_that_not_all_have_is_left_out(write, episodes, extra):
    assert f"only some episodes have, are left out: {extra}" in coach("convert", write(episodes), "-o", "out").output
    np.testing.assert_array_equal(column("action"), np.vstack([-STATES] * len(episodes)))


@both_formats
@pytest.mark.parametrize(("usual", "field"), [(REWARDED, "reward"), (WIDER, "qvel")])
def test_a_single_odd_episode_is_skipped(write, usual, field):
    (skipped,) = convert(write([BASE, usual, usual, usual]), "out")["skipped"]
    assert f"it has no {field}" in skipped["reason"]
    assert len(column(field)) == 60


@both_formats
def test_an_input_that_would_be_lost_is_asked_about(write):
    assert follow_advice(write([WIDER, WIDER, BASE, BASE])) == "observation=qpos"
    assert lengths() == [20] * 4


def test_the_proposed_inputs_are_in_all_files():
    narrow = {"qpos": STATES, "actions": STATES}
    assert follow_advice(plain_files([narrow | {"qvel": -STATES}, narrow])) == "observation=qpos"
    assert lengths() == [20, 20]


def test_files_that_share_no_input_are_refused():
    other = {"obs/qvel": STATES, "actions": STATES}
    assert "They share none" in refusal("convert", plain_files([BASE, other]), "-o", "out")


def test_the_first_file_does_not_settle_shapes_and_types():
    odd = BASE | {"obs/qpos": np.ones((20, 5))}
    whole_numbers = {"obs/qpos": np.ones((20, 2), int), "actions": np.zeros((20, 2), int)}
    convert(plain_files([odd, whole_numbers, BASE, BASE]), "out", allow_skips=True)
    np.testing.assert_array_equal(column("observation"), np.vstack([np.ones((20, 2)), STATES, STATES]))


def test_rllibs_batches_without_rewards():
    batch = {"type": "SampleBatch", "obs": STATES.tolist(), "actions": [1] * 20, "dones": [False] * 19 + [True]}
    batches = [batch | {"rewards": [1] * 20}, batch, batch]
    Path("output.json").write_text("\n".join(map(json.dumps, batches)))
    convert("output.json", "out")
    assert lengths() == [20] * 3


def test_minaris_episode_without_rewards(tmp_path):
    with h5py.File(minari_recording(tmp_path / "theirs"), "a") as file:
        del file["episode_1/rewards"]
    convert("theirs", "out")
    assert "reward" not in stored().fields
    assert column("pair.0").tolist() == list(range(8))
