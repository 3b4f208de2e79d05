"""The files of d3rlpy and of the `imitation` library."""

import json
import os
import pickle
import sys
import types
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from coach_ext import convert
from tests.data.converted import column, follow_advice, lengths, stored, terminal_frames
from tests.support import refusal

RANDOM = np.random.default_rng(0)
#: Of two episodes of four steps. Each has an observation after its last action.
SEEN = RANDOM.random((2, 5, 3))
PICTURES = RANDOM.integers(256, size=(2, 5, 4, 4, 3), dtype=np.uint8)
ACTIONS = RANDOM.integers(3, size=(2, 4))
REWARDS = RANDOM.random((2, 4)).astype(np.float32)
INFOS = [[{}] * 4, [{}, {}, {}, {"TimeLimit.truncated": True}]]


def assert_both_episodes(observation="observation"):
    """The first episode terminates, and the second runs out of time."""
    np.testing.assert_array_equal(column(observation), SEEN[:, :4].reshape(8, 3))
    np.testing.assert_array_equal(column("action"), ACTIONS.ravel())
    np.testing.assert_array_equal(column("reward"), REWARDS.ravel())
    assert lengths() == [4, 4]
    assert terminal_frames() == [3]


def test_a_dump_of_d3rlpy_1():
    with h5py.File("data.h5", "w") as file:
        file["observations"] = SEEN[:, :4].reshape(8, 3)
        file["actions"] = np.int32(ACTIONS.ravel())
        file["rewards"] = REWARDS.ravel()
        file["terminals"] = np.float32(np.arange(8) == 3)
        file["episode_terminals"] = np.float32(np.arange(8) % 4 == 3)
        file["discrete_action"] = True
    convert("data.h5", "out")
    assert_both_episodes()


def d3rlpy_2(path, observations):
    """`observations` are by the ending of their arrays' names."""
    with h5py.File(path, "w") as file:
        file["columns"] = ["observations", "actions", "rewards", "terminated"]
        file["num_episodes"] = 2
        for number in range(2):
            for ending, values in observations.items():
                file[f"observations_{number}{ending}"] = values[number, :4]
            file[f"actions_{number}"] = ACTIONS[number, :, None]
            file[f"rewards_{number}"] = REWARDS[number, :, None]
            file[f"terminated_{number}"] = number == 0


def test_a_dump_of_d3rlpy_2():
    d3rlpy_2("buffer.h5", {"": SEEN})
    convert("buffer.h5", "out")
    assert_both_episodes()


def test_d3rlpys_observations_in_parts():
    d3rlpy_2("buffer.h5", {"_0": SEEN, "_1": PICTURES})
    convert("buffer.h5", "out")
    assert_both_episodes("observation.0")
    np.testing.assert_array_equal(column("observation.1")[7], PICTURES[1, 3])


def test_d3rlpys_dumps_with_other_parts_are_asked_about():
    Path("dumps").mkdir()
    d3rlpy_2("dumps/a.h5", {"_0": SEEN, "_1": PICTURES})
    d3rlpy_2("dumps/b.h5", {"_0": SEEN})
    assert follow_advice("dumps") == "observation=observation.0"
    assert lengths() == [4] * 4


def write_table(name, episodes, **changes):
    columns = {
        "obs": SEEN.tolist(),
        "acts": ACTIONS.tolist(),
        "infos": [list(map(json.dumps, infos)) for infos in INFOS],
        "terminal": [True, True],
        "rews": REWARDS.tolist(),
    }
    table = pa.table(columns | changes).take(episodes)
    path = Path("demos", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(table, path)
        return
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        ({"data-00000-of-00001.arrow": [0, 1], "cache-12ab.arrow": [0]}, None),
        ({"data-00000-of-00002.arrow": [0], "data-00001-of-00002.arrow": [1]}, None),
        ({"train/data-00000-of-00001.arrow": [0], "validation/data-00000-of-00001.arrow": [1]}, "validation"),
        ({"data/train-00000-of-00002-ab.parquet": [0], "data/train-00001-of-00002-cd.parquet": [1]}, None),
        ({"data/train-00000-of-00001.parquet": [0], "data/val-00000-of-00001.parquet": [1]}, "validation"),
    ],
)
def test_imitations_tables(files, splits):
    for name, episodes in files.items():
        write_table(name, episodes)
    assert convert("demos", "out")["skipped"] == []
    assert_both_episodes()
    assert stored().manifest.episodes[1].split == splits


def test_a_table_with_a_dict_of_observations():
    write_table("data.arrow", [0, 1], obs=[{"arm": seen.tolist(), "goal": [1.0] * 5} for seen in SEEN])
    convert("demos", "out")
    assert_both_episodes("arm")


def test_missing_and_cut_shards_are_counted():
    write_table("data-00000-of-00003.arrow", [0, 1])
    whole = Path("demos/data-00000-of-00003.arrow").read_bytes()
    Path("demos/data-00001-of-00003.arrow").write_bytes(whole[:-100])
    cut, missing = convert("demos", "out", allow_skips=True)["skipped"]
    assert "cut off" in cut["reason"]
    assert missing == {"file": "data-00002-of-00003.arrow", "reason": "this shard is missing"}


@pytest.fixture
def make(monkeypatch):
    """Return a function that makes an object which is pickled as one of the library's."""
    for name in ("imitation", "imitation.data", "imitation.data.types"):
        module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)

    def instance(class_name, **members):
        vars(module).setdefault(class_name, type(class_name, (), {"__module__": module.__name__}))
        made = getattr(module, class_name)()
        vars(made).update(members)
        return made

    return instance


def trajectories(make, observations):
    return [
        make("TrajectoryWithRew", obs=seen, acts=actions, infos=np.array(infos), terminal=True, rews=rewards)
        for seen, actions, infos, rewards in zip(observations, ACTIONS, INFOS, REWARDS, strict=True)
    ]


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_imitations_pickled_trajectories(make, protocol):
    Path("rollouts.pkl").write_bytes(pickle.dumps(trajectories(make, SEEN), protocol))
    convert("rollouts.pkl", "out")
    assert_both_episodes()


def test_pickled_dicts_of_observations(make):
    observations = [make("DictObs", _d={"arm": SEEN[number], "top": PICTURES[number]}) for number in range(2)]
    Path("rollouts.pkl").write_bytes(pickle.dumps(trajectories(make, observations)))
    convert("rollouts.pkl", "out")
    assert_both_episodes("arm")


def test_imitations_pickled_transitions(make):
    transitions = make(
        "TransitionsWithRew",
        obs=SEEN[:, :4].reshape(8, 3),
        next_obs=SEEN[:, 1:].reshape(8, 3),
        acts=ACTIONS.ravel(),
        rews=REWARDS.ravel(),
        infos=np.ravel(INFOS),
        dones=np.arange(8) % 4 == 3,
    )
    Path("steps.pkl").write_bytes(pickle.dumps(transitions))
    convert("steps.pkl", "out")
    assert_both_episodes()


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_imitations_pickle_runs_no_code(make):
    Path("rollouts.pkl").write_bytes(pickle.dumps([*trajectories(make, SEEN), MakesFolder()]))
    assert "mkdir" in refusal("convert", "rollouts.pkl", "-o", "out")
    assert not Path("ran").exists()


def test_a_time_limit_in_imitations_npz():
    arrays = {"obs": SEEN.reshape(10, 3), "acts": ACTIONS.ravel(), "rews": REWARDS.ravel(), "infos": np.ravel(INFOS)}
    np.savez_compressed("final.npz", indices=[4], terminal=[True, True], **arrays)
    convert("final.npz", "out")
    assert_both_episodes()
