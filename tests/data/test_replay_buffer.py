import numpy as np
import pytest

from coach_ext import InputError, ObservationStackingFilter
from coach_ext.core.spaces import Space
from coach_ext.data.replay_buffer import DISCOUNT, Experience, Priorities, ReplayBuffer
from coach_ext.data.transitions import category
from coach_ext.filters.pipeline import Pipeline

PIPELINES = {"x": Pipeline(Space("vector", (1,), "float32"), {"stack": ObservationStackingFilter(3)})}


def play(replay, steps):
    """In step t, slot s sees 1000 s + 10 (t // 4) + t % 4, and earns that much. Only slot 0's episodes terminate."""
    for step in steps:
        seen = np.float32([[0], [1000]]) + 10 * (step // 4) + step % 4
        before = {"x": seen, "episode_start": np.full(2, step % 4 == 0)}
        ended = np.array([step % 4 == 3, False])
        replay.add(Experience(np.arange(2), before, np.arange(2), seen[:, 0], ended, {"x": seen + 1}))
    return replay


def ring(capacity):
    return ReplayBuffer(PIPELINES, category(2), capacity)


def everything(replay):
    rows = np.arange(replay.oldest, replay.count)
    return replay.transitions(rows[replay.is_transition(rows)])


def test_stacks_keep_to_their_episode_and_end_with_its_last_observation():
    batch = everything(play(ring(100), range(5)))
    assert batch["x"][::2].tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3], [10, 10, 10]]
    assert batch["next:x"][1::2][3:].tolist() == [[1002, 1003, 1004], [1010, 1010, 1011]]
    assert batch["terminated"].tolist() == [False] * 6 + [True] + [False] * 3


@pytest.mark.parametrize("prioritised", [False, True])
def test_a_full_ring_gives_only_whole_transitions(prioritised):
    replay, random = ring(13), np.random.default_rng(0)
    priorities = Priorities(replay)
    for step in range(30):
        play(replay, [step])
        rows = priorities.draw(random, 200)[0] if prioritised else replay.draw(random, 200)
        batch = replay.transitions(rows)
        assert (batch["x"][:, -1] == batch["reward"]).all()
        assert (batch["next:x"][:, -1] == batch["reward"] + 1).all()
        assert set(batch["reward"]) == set(everything(replay)["reward"])


def test_draws_are_in_proportion_to_priority():
    priorities, random = Priorities(play(ring(50), range(2))), np.random.default_rng(0)
    priorities.draw(random, 1)
    priorities.set(np.arange(2, 6), np.float32([1, 2, 3, 4]))
    assert np.bincount(priorities.draw(random, 20_000)[0]) / 20_000 == pytest.approx(
        [0, 0, 0.1, 0.2, 0.3, 0.4], abs=0.01
    )


def test_each_row_is_written_once_and_restored(tmp_path):
    replay, folder = ring(25), tmp_path / "first"
    for first in range(0, 16, 4):
        before = {path: path.stat().st_ino for path in folder.glob("*")}
        play(replay, range(first, first + 4)).save(folder)
        assert all(path.stat().st_ino == node for path, node in before.items())
        replay.prune(folder)
    pieces = sorted(folder.glob("*"))
    assert [len(np.load(path)["arr_0"]) for path in pieces] == [10, 10, 10]
    (restored := ring(25)).restore(folder, replay.count, tmp_path / "second")
    np.testing.assert_equal(everything(restored), everything(replay))
    assert len(list((tmp_path / "second").iterdir())) == 3

    pieces[1].write_bytes(pieces[1].read_bytes()[:300])
    with pytest.raises(InputError, match="is damaged"):
        ring(25).restore(folder, replay.count, tmp_path / "third")
    pieces[1].unlink()
    assert "replay" in ring(25).lacking_in(folder, replay.count)


def test_a_return_ends_with_its_steps_its_episode_or_the_latest_row():
    replay = play(ring(100), range(6))
    rows = np.arange(replay.oldest, replay.count)
    batch = replay.returns(rows[replay.is_transition(rows)], 3, 0.5)
    assert batch["reward"][::2].tolist() == [0 + 1 / 2 + 2 / 4, 1 + 2 / 2 + 3 / 4, 2 + 3 / 2, 3, 10 + 11 / 2, 11]
    assert batch[DISCOUNT][::2].tolist() == batch[DISCOUNT][1::2].tolist() == [1 / 8, 1 / 8, 1 / 4, 1 / 2, 1 / 4, 1 / 2]
    assert batch["terminated"][::2].tolist() == [False, True, True, True, False, False]
    # Slot 1's episode is only cut off, so its last observation still has a value.
    assert batch["next:x"][1::2, -1].tolist() == [1003, 1004, 1004, 1004, 1012, 1012]
    assert not batch["terminated"][1::2].any()
