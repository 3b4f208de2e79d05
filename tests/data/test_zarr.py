"""Diffusion Policy's replay buffers, and PushT."""

import json
import math
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import coach_ext
from coach_ext.core.spaces import Space
from tests import toy_tasks as toy
from tests.data.recordings import inspect
from tests.faults.damage import damaged, edit_json
from tests.faults.test_damage import command
from tests.support import coach, refusal, shared

ARRAYS = {
    "data/state": np.arange(50, dtype=np.float32).reshape(10, 5),
    "data/action": np.arange(1, 21, dtype=np.float32).reshape(10, 2),
    "data/img": np.arange(10 * 12, dtype=np.float32).reshape(10, 2, 2, 3),
    "meta/episode_ends": np.array([3, 10]),
}


def buffer(**changes):
    group = zarr.open_group("replay.zarr", mode="w", zarr_format=2)
    for name, values in (ARRAYS | changes).items():
        group.create_array(name, data=values, chunks=(4, *values.shape[1:]))
    return Path("replay.zarr")


@pytest.mark.parametrize("packed", [None, "zip", "gztar"])
def test_its_values_and_episodes_are_kept(packed):
    folder = buffer()
    coach("convert", shutil.make_archive("replay.zarr", packed, folder) if packed else folder, "-o", "out")
    frames = coach_ext.open_dataset("out")
    for name, key in {"observation": "data/state", "action": "data/action", "img": "data/img"}.items():
        assert np.array_equal([frame[name] for frame in frames], ARRAYS[key])
    assert frames[0]["img"].dtype == np.uint8
    assert [item["frames"] for item in json.loads(Path("out/manifest.json").read_text())["episodes"]] == [3, 7]


def test_what_cannot_be_right_is_refused():
    assert "has 10 frames, and the episodes end at 11" in refusal(
        "inspect", buffer(**{"meta/episode_ends": np.array([11])})
    )
    assert "not rising" in refusal("inspect", buffer(**{"meta/episode_ends": np.array([12, 10])}))
    (buffer() / "data/action/1.0").unlink()
    assert "1 of the chunks of action are absent" in refusal("inspect", "replay.zarr")
    edit_json(buffer() / "data/state/.zarray", lambda facts: facts.update(filters=[{"id": "pickle"}]))
    assert "has the codec 'pickle'" in refusal("inspect", "replay.zarr")


def test_a_damaged_chunk_costs_only_its_episodes():
    (buffer() / "data/state/2.0").write_bytes(b"?" * 40)
    found = inspect("replay.zarr")
    assert (found["frames"], [item["file"] for item in found["skipped"]]) == (3, ["episode 1"])


def test_mutated_files_give_a_message_or_a_dataset():
    paths = sorted(path for path in buffer().rglob("*") if path.is_file() and path.name not in (".zattrs", ".zgroup"))
    refused = 0
    for trial in range(60):
        content = (path := (dice := random.Random(trial)).choice(paths)).read_bytes()
        path.write_bytes(damaged(content, dice))
        try:
            command("convert", "replay.zarr", "-o", f"out_{trial}")
        except coach_ext.InputError:
            refused += 1
        path.write_bytes(content)
    assert 10 < refused < 60


def test_the_pose_filter():
    pose, space = coach_ext.ObservationPoseFilter([2, 3, 4], [[0, 1]]), Space("vector", (5,), "float64")
    found = pose.apply(np.array([[10, 23, 9, 20, math.pi / 2]]), space)
    np.testing.assert_allclose(found, [[10, 23, 9, 20, 1, 0, 3, -1]], atol=1e-6)
    assert pose.output_space(space).shape == (8,)
    with pytest.raises(coach_ext.InputError, match="are not 3 columns"):
        pose.output_space(Space("vector", (4,), "float64"))


@pytest.mark.parametrize(("score", "expected"), [("sum", 5), ("highest", 1)])
def test_an_episode_may_score_its_highest_reward(score, expected):
    graph = toy.preset(coach_ext.RandomAgentParameters(), "Endless", steps=1)
    graph.env_params.max_episode_steps, graph.env_params.episode_score = 5, score
    assert graph.improve()["best_evaluation_reward"] == expected


@pytest.mark.slow
def test_the_real_demonstrations_train_and_export():
    source = shared("pusht/pusht_human.zarr.tar.gz")
    assert [(found := inspect(source))["episodes"], found["frames"]] == [206, 25_650]
    changes = (
        "improve_steps=TrainingSteps(2); evaluation_steps=EnvironmentEpisodes(1); env_params.max_episode_steps=10; "
    )
    changes += "preset_validation_params.min_reward_threshold=None"
    output = coach("-p", "PushT_Flow", "--dataset", source, "-cp", changes, "-onnx").output
    assert re.search(r"in (\d+) of \1 tries", output)
