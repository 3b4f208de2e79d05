import numpy as np
import pytest

from coach_ext import ImageAugmentation, InputError, load_preset
from coach_ext.agents.demonstrations import Demonstrations
from coach_ext.data.dataset import Store
from coach_ext.graph.manager import plan_of
from tests.support import TINY_PRESET, coach, write_corl_file


def demonstrations(folder, overrides="", batch_size=400):
    plan = plan_of(
        load_preset(TINY_PRESET, [f"agent_params.network_wrappers['main'].batch_size={batch_size}", overrides])
    )
    return Demonstrations(Store(folder), plan.pipelines, plan.contract.actions, plan.agent, seed=0)


def test_batches_are_balanced_by_command(dataset):
    assert np.bincount(demonstrations(dataset).batch(0)["high_level_command"]).tolist() == [100] * 4


def test_waiting_frames_can_be_thinned(dataset):
    def waiting(weight):
        batch = demonstrations(dataset, f"agent_params.memory.waiting_frame_weight={weight}", 4000).batch(0)
        return ((batch["measurements"][:, 0] == 0) & (batch["action"][:, 1] == 0)).mean()

    assert waiting(1) > 5 * waiting(0.05) > 0


def test_the_validation_share(dataset):
    assert demonstrations(dataset, "agent_params.memory.validation_share=0.5").training_frames == pytest.approx(
        320, abs=30
    )
    assert demonstrations(dataset, "agent_params.memory.validation_share=0").validate(None) == {}


def test_validation_error_stands_beside_the_training_medians(tmp_path):
    write_corl_file(tmp_path / "source" / "SeqTrain" / "a.h5", 12)  # Left: steering 0.01, 0.05, 0.09.
    write_corl_file(tmp_path / "source" / "SeqVal" / "a.h5", 4)  # Left: 0.01.
    coach("convert", "source", "-o", "out")
    left = demonstrations(tmp_path / "out").validate(lambda batch: np.zeros_like(batch["action"]))["left"]
    np.testing.assert_allclose([left.policy, left.constant], [[0.01, 0.5, 0], [0.04, 0, 0]], atol=1e-6)


def test_a_missing_command_is_named(tmp_path):
    coach("convert", write_corl_file(tmp_path / "a.h5", 3), "-o", "out")
    with pytest.raises(InputError, match="'straight'"):
        demonstrations(tmp_path / "out")


def test_steering_balance_draws_more_turning(dataset):
    def turning(balance):
        batch = demonstrations(dataset, f"agent_params.memory.steering_balance={balance}", 4000).batch(0)
        return (np.abs(batch["action"][:, 0]) > 0.05).mean()

    assert turning(1) > 2 * turning(0) > 0


def test_augmentation_changes_training_pictures_only_and_repeats(dataset):
    graph = load_preset(TINY_PRESET)
    graph.agent_params.augmentation = ImageAugmentation(probability=1)
    plan = plan_of(graph)
    changed, plain = (
        Demonstrations(Store(dataset), plan.pipelines, plan.contract.actions, plan.agent, 0),
        demonstrations(dataset, batch_size=8),
    )
    assert [name for name, values in plain.batch(3).items() if not np.array_equal(values, changed.batch(3)[name])] == [
        "forward_camera"
    ]
    np.testing.assert_array_equal(changed.batch(3)["forward_camera"], changed.batch(3)["forward_camera"])
    errors = [data.validate(lambda batch: batch["forward_camera"][:, 0, 0]) for data in (changed, plain)]
    assert [error.policy.tolist() for error in errors[0].values()] == [
        error.policy.tolist() for error in errors[1].values()
    ]
