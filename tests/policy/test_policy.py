import subprocess
import sys
import warnings

import cv2
import numpy as np
import pytest

from coach_ext import InputError, load_policy, open_dataset
from coach_ext.policy.saved import read_policy


def test_a_frame_is_recognised_at_every_stage(run, dataset):
    policy, frame = load_policy(run), open_dataset(dataset)[5]
    cropped = cv2.resize(frame["forward_camera"], (800, 396), interpolation=cv2.INTER_NEAREST)
    whole = np.zeros((600, 800, 3), np.uint8)
    whole[115:510] = cropped[:395]
    action = policy.act(frame)
    assert action.shape == (3,)
    for image in (whole, whole[::2, ::2], cropped[:395], cv2.resize(cropped, (200, 88))):
        np.testing.assert_allclose(policy.act(frame | {"forward_camera": image}), action, atol=0.02)


def test_commands_choose_the_branch_by_index_or_name(run, dataset):
    policy, frame = load_policy(run), open_dataset(dataset)[5]
    actions = [tuple(policy.act(frame | {"high_level_command": command})) for command in (0, 1, 2, 3, "left")]
    assert len(set(actions)) == 4
    assert actions[4] == actions[1]


@pytest.mark.parametrize(
    "change",
    [{"forward_camera": np.zeros((50, 50, 3), np.uint8)}, {"high_level_command": 5}, {"measurements": [np.nan]}],
)
def test_an_observation_that_does_not_fit_is_refused(run, dataset, change):
    with pytest.raises(InputError, match=next(iter(change))):
        load_policy(run).act(open_dataset(dataset)[0] | change)


def test_an_action_does_not_depend_on_its_batch(run, dataset):
    frames, actor = open_dataset(dataset)[::10], read_policy(run).actor()
    batch = {
        name: np.array([frame[name] for frame in frames], np.uint8 if "command" in name else None) for name in frames[0]
    }
    batch["episode_start"], slots = np.ones(len(frames), bool), np.arange(len(frames))
    together = actor.act(batch, slots)
    for size in (1, 2, 7):
        np.testing.assert_array_equal(
            actor.act({name: values[-size:] for name, values in batch.items()}, slots[:size]), together[-size:]
        )


def test_acting_imports_no_tensorflow(run, dataset):
    program = (
        "import sys, coach_ext as c; c.load_preset('CARLA_CIL');"
        "c.load_policy(sys.argv[1]).act(c.open_dataset(sys.argv[2])[0]);"
        "sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, run, dataset]).returncode == 0


def test_what_is_no_policy_is_refused(run, tmp_path):
    (tmp_path / "cut.ckpt").write_bytes((run / "checkpoint" / "best.ckpt").read_bytes()[:-50])
    with pytest.raises(InputError, match="damaged"):
        load_policy("cut.ckpt")
    with pytest.raises(InputError, match="The latest run in it"):
        load_policy(run.parent)


def test_a_speed_far_above_the_training_datas_is_warned_of_once(run, dataset):
    frames, policy = open_dataset(dataset), load_policy(run)
    top_mps = round(max(float(frame["measurements"][0]) for frame in frames), 1)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for factor in (1.2, 3.6, 3.6):
            policy.act(frames[0] | {"measurements": [factor * top_mps]})
    assert [str(item.message) for item in seen] == [
        f"The policy was given a speed of {3.6 * top_mps:.3g} m/s, far above the {top_mps:g} m/s of its training data. "
        "Is it in km/h?"
    ]


def test_a_batch_is_its_rows(run, dataset):
    frames, policy = [open_dataset(dataset)[index] for index in (0, 100, 300)], load_policy(run)
    batch = {name: np.stack([frame[name] for frame in frames]) for name in frames[0]}
    np.testing.assert_allclose(policy.act_batch(batch), [policy.act(frame) for frame in frames], atol=1e-6)
    with pytest.raises(InputError, match="one row for each car"):
        policy.act_batch(batch | {"measurements": [1.0]})
