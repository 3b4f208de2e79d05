"""The example in the docs, whose preset defines a filter, a head and an agent."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from coach_ext import load_policy
from coach_ext.graph.run_folder import CURVE_NAME
from coach_ext.policy.runtime import OnnxNetwork
from tests import toy_tasks as toy
from tests.support import ROOT, coach, csv_rows, refusal, tiny_preset_with, train

EXAMPLE = ROOT / "docs" / "own_parts.py"


def test_it_learns_and_its_policy_opens_wherever_the_file_can_be_imported():
    coach("-p", EXAMPLE, "-cp", "agent_params.epsilon=0.02; stop_at_reward=100")
    run, result = toy.last_run()
    assert result["best_evaluation_reward"] >= 100
    states = [[0, 0, 0.1, 1], [0, 0, -0.1, -1]]
    assert [load_policy(run).act(state) for state in states] == [1, 0]
    coach("export", run, "-o", "own.onnx")
    assert OnnxNetwork(Path("own.onnx").read_bytes())({"observation": np.float32(states)})["action"].tolist() == [1, 0]

    program = (
        f"import coach_ext, sys; print(coach_ext.load_policy({str(run)!r}).act({states[0]}), 'keras' in sys.modules)"
    )
    outcome = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "uses own_parts:Squash" in outcome.stderr
    shutil.copy(EXAMPLE, ".")
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 False\n"


def test_its_fields_are_checked_like_any_other():
    assert "ExpectedSarsa.epsilon: expected a number" in refusal("check", EXAMPLE, "-cp", "agent_params.epsilon='x'")


def test_a_drivers_own_head_shapes_its_controls_and_its_loss_and_is_exported(tmp_path, dataset):
    preset = tiny_preset_with(
        Path(),
        "class Timid(coach.RegressionHeadParameters):",
        "    def activate(self, outputs):",
        "        from keras import ops",
        "        return 0.25 + 0.01 * ops.tanh(outputs)",
        "    def penalty(self, errors):",
        "        return 7 + 0 * errors",
        "network.heads_parameters = [Timid(scheme=[], num_output_head_copies=4)]",
    )
    run, _ = train(tmp_path / "runs", dataset, "evaluation_steps=EnvironmentEpisodes(0)", "-onnx", preset=preset)
    frame = {"forward_camera": np.zeros((11, 25, 3), np.uint8), "measurements": [1], "high_level_command": 0}
    assert load_policy(run).act(frame)[:2] == pytest.approx(0.25, abs=0.01)
    assert float(csv_rows(run / CURVE_NAME)[0]["Loss/Mean"]) == 3 * 7
    assert (run / "model.onnx").exists()
