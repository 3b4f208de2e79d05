import json

import numpy as np
import pytest

from coach_ext import load_policy, open_dataset
from coach_ext.data.writer import DatasetWriter
from coach_ext.networks.learner import Learner
from coach_ext.simulator.backend import Simulator
from tests.graph.test_training import NO_EVALUATION, result, same_weights
from tests.support import DAGGER_LINES, tiny_preset_with, train


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    return tiny_preset_with(tmp_path_factory.mktemp("dagger"), *DAGGER_LINES)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, dataset, preset):
    return train(tmp_path_factory.mktemp("runs"), dataset, NO_EVALUATION, preset=preset)[0]


def test_rounds_are_datasets_that_change_the_training(unbroken, run):
    assert [path.name for path in sorted(unbroken.glob("rounds/*"))] == ["step_0000002", "step_0000004"]
    assert result(unbroken)["environment_steps"] == 120
    assert not same_weights(unbroken, run)


@pytest.mark.parametrize("expert_share", [0, 1])
def test_the_policy_drives_and_the_expert_labels(tmp_path, dataset, preset, monkeypatch, expert_share):
    sent, original = [], Simulator.step
    monkeypatch.setattr(
        Simulator, "step", lambda self, slots, controls: sent.append(controls) or original(self, slots, controls)
    )
    overrides = f"improve_steps=TrainingSteps(3); agent_params.expert_share=ConstantSchedule({expert_share})"
    folder, _ = train(tmp_path, dataset, NO_EVALUATION + overrides, preset=preset)
    frames, applied = open_dataset(folder / "rounds" / "step_0000002"), np.stack(sent, axis=1).reshape(-1, 3)
    labels, own = (np.array([frame[name] for frame in frames]) for name in ("action", "pupil_action"))
    np.testing.assert_allclose(applied, labels if expert_share else own)
    assert np.abs(labels - own).mean() > 0.1
    assert np.abs(load_policy(folder).act(frames[0]) - own[0]).max() < 0.2


def test_frames_that_the_policy_got_wrong_can_count_more(tmp_path, dataset, preset, unbroken):
    weighted, _ = train(tmp_path, dataset, NO_EVALUATION + "agent_params.error_weight=50", preset=preset)
    assert not same_weights(weighted, unbroken)


@pytest.mark.slow
def test_a_run_interrupted_within_a_round_or_after_one_resumes_exactly(
    tmp_path, dataset, preset, unbroken, monkeypatch
):
    calls, append, update = iter(range(1000)), DatasetWriter.append, Learner.train

    def appending(self, batch):
        if next(calls) == 3:
            raise KeyboardInterrupt
        append(self, batch)

    def updating(self, batch):
        signals = update(self, batch)
        if self.steps == 3:
            raise KeyboardInterrupt
        return signals

    monkeypatch.setattr(DatasetWriter, "append", appending)
    monkeypatch.setattr(Learner, "train", updating)
    first, _ = train(tmp_path, dataset, NO_EVALUATION, preset=preset, status=130)
    second, _ = train(tmp_path, dataset, NO_EVALUATION, "-crd", first, preset=preset, status=130)
    third, outcome = train(tmp_path, dataset, NO_EVALUATION, "-crd", second, preset=preset)
    assert same_weights(third, unbroken)
    assert ("Round 1" in outcome.output, "Round 2" in outcome.output) == (False, True)
    assert json.loads((first / "rounds" / "step_0000002" / "manifest.json").read_text())["shard_frames"] == [30]
    assert next(calls) == 2 * 6 + 1  # No episode was driven twice, but for the one that was cut off.
