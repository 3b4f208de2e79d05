"""The meaning of an array is certain, or is asked for."""

import numpy as np
import pytest

from coach_ext import InputError, convert, write_dataset
from tests.data.converted import column, follow_advice, lengths, stored, terminal_frames
from tests.data.test_zarr import buffer
from tests.support import refusal

RANDOM = np.random.default_rng(0)
STATES = RANDOM.random((12, 3))
NEXT_STATES = np.roll(STATES, -1, axis=0)
ACTIONS = RANDOM.random((12, 2))
FRAME = np.arange(12)
#: Of episodes of 3, 4 and 5 frames.
IS_LAST = np.isin(FRAME, [2, 6, 11])
EPISODE = np.repeat([0, 1, 2], [3, 4, 5])
STEP = FRAME - np.array([0, 3, 7])[EPISODE]


def saved(**arrays):
    np.savez("steps.npz", **arrays)
    return "steps.npz"


@pytest.mark.parametrize("leak", ["sp", "s_prime", "qpos2", "successor", "next_qpos"])
def test_several_possible_inputs_are_asked_about(leak):
    source = saved(**{leak: NEXT_STATES}, qpos=STATES, qvel=-STATES, actions=ACTIONS)
    assert follow_advice(source) == "observation=qpos+qvel"
    assert list(stored().fields) == ["qpos", "qvel", "action"]
    np.testing.assert_array_equal(column("qvel"), -STATES)


def test_one_command_answers_all_doubts():
    source = saved(state=STATES, sp=NEXT_STATES, u=ACTIONS, last=IS_LAST)
    assert follow_advice(source) == "action=u,observation=state,episode_ends=last"
    assert lengths() == [3, 4, 5]
    np.testing.assert_array_equal(column("action"), ACTIONS)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("observation=nothing", "it has no array nothing"),
        ("steer=state", "has no role steer"),
        ("action=state+actions", "Give one name"),
        ("action=state,observation=state", "a policy may not see it"),
        ("first_axis=time", "is not known"),
        ("first_axis=steps,episode=nothing", "it has no array nothing"),
    ],
)
def test_columns_that_cannot_work_are_refused(columns, message):
    assert message in refusal("convert", saved(state=STATES, actions=ACTIONS), "-o", "out", "--columns", columns)


@pytest.mark.parametrize(
    "mark",
    [
        {"episode_terminals": IS_LAST},
        {"not_done": ~IS_LAST},
        {"ep_ends": [2, 6, 11]},
        {"episode_start_indices": [0, 3, 7]},
        {"step_index": STEP},
        {"episode_id": np.array(["a", "b", "c"])[EPISODE]},
    ],
)
def test_certain_marks_need_no_flag(mark):
    convert(saved(obs=STATES, actions=ACTIONS, **mark), "out")
    assert lengths() == [3, 4, 5]


@pytest.mark.parametrize("values", [IS_LAST, STEP == 0, 0.99 * ~IS_LAST, STEP / 10, EPISODE, [3, 4, 5], [3, 7, 12]])
@pytest.mark.parametrize("known", [{}, {"terminals": FRAME == 2}])
def test_an_unknown_array_that_looks_like_a_mark_is_asked_about(values, known):
    assert follow_advice(saved(obs=STATES, actions=ACTIONS, x=values, **known)).endswith("=x")
    assert lengths() == [3, 4, 5]


def test_the_user_may_deny_a_mark():
    convert(saved(obs=STATES, actions=ACTIONS, bump=IS_LAST), "out", columns="episode=none")
    assert lengths() == [12]


def test_ordinary_arrays_are_not_taken_for_marks():
    convert(saved(obs=STATES, actions=ACTIONS, time=FRAME / 10, closed=FRAME // 4 == 1, cost=STATES[:, 0]), "out")
    assert lengths() == [12]


def test_lengths_that_do_not_add_up_are_refused():
    source = saved(obs=STATES, actions=ACTIONS, episode_lengths=[3, 4])
    assert "episode_lengths does not fit" in refusal("convert", source, "-o", "out")


def test_a_time_limit_among_the_dones_is_no_termination():
    convert(saved(obs=STATES, actions=ACTIONS, dones=IS_LAST, truncated=FRAME == 6), "out")
    assert lengths() == [3, 4, 5]
    assert terminal_frames() == [2, 11]


def test_axes_in_doubt_are_asked_about():
    source = saved(obs=STATES.reshape(2, 6, 3), actions=ACTIONS.reshape(2, 6, 2))
    assert follow_advice(source) == "first_axis=episodes"
    assert lengths() == [6, 6]


@pytest.mark.parametrize("name", ["episode_lengths", "dones", "mask"])
def test_padding_is_dropped(name):
    is_valid = np.arange(6) < np.array([[4], [6]])
    marks = {"episode_lengths": [4, 6], "dones": np.arange(6) >= np.array([[3], [5]]), "mask": is_valid}
    source = saved(obs=STATES.reshape(2, 6, 3), actions=ACTIONS.reshape(2, 6, 2), **{name: marks[name]})
    if name == "mask":
        assert follow_advice(source) == "first_axis=episodes,valid=mask"
    else:
        convert(source, "out")
    np.testing.assert_array_equal(column("observation"), STATES[is_valid.ravel()])


def test_a_drive_with_our_own_names_needs_no_flag():
    pictures = np.zeros((12, 8, 8, 3), np.uint8)
    convert(saved(forward_camera=pictures, measurements=STATES[:, :1], pose=STATES, action=STATES), "out")
    assert list(stored().fields) == ["forward_camera", "measurements", "action", "pose"]
    assert list(stored().manifest.labels) == ["pose"]


def test_a_policy_sees_only_the_state_and_the_cameras_of_a_zarr():
    convert(buffer(**{"data/sp": STATES[:10]}), "out")
    assert list(stored().fields) == ["observation", "img", "action", "sp"]
    assert list(stored().manifest.labels) == ["sp"]


def test_a_zarr_without_a_state_is_asked_about():
    source = buffer(**{"data/sp": STATES[:10]})
    (source / "data/state").rename(source / "data/robot_eef_pose")
    assert follow_advice(source) == "observation=img+robot_eef_pose"
    assert list(stored().manifest.labels) == ["sp"]


@pytest.mark.parametrize("leak", ["next_state", "sp", "state2"])
def test_write_dataset_refuses_what_may_leak(leak):
    with write_dataset("out") as writer:
        with pytest.raises(InputError, match=f'{leak} may not be known.*"observation": {{"state": ...}}'):
            writer.add_episode({"state": STATES, leak: NEXT_STATES, "action": ACTIONS})
        writer.add_episode({"observation": {"state": STATES}, leak: NEXT_STATES, "action": ACTIONS})
    assert list(stored().manifest.labels) == [leak]


def test_write_dataset_takes_the_usual_names_of_inputs():
    with write_dataset("out") as writer:
        writer.add_episode({"qpos": STATES, "left_arm_vel": -STATES, "action": ACTIONS})
    assert not stored().manifest.labels
