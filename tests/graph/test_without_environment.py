import numpy as np
import onnxruntime
import pytest

from coach_ext import load_policy
from coach_ext.graph.run_folder import CURVE_NAME
from tests.data import recordings
from tests.graph.test_training import result
from tests.support import TINY_PRESET, coach, csv_rows, refusal, train

SHORT = (
    "improve_steps=TrainingSteps(6); steps_between_evaluation_periods=TrainingSteps(2);"
    "agent_params.network_wrappers['main'].batch_size=8; agent_params.memory.validation_share=0.5"
)


@pytest.fixture
def tub(tmp_path):
    folder = tmp_path / "my tub"
    recordings.tub_v2(folder)
    return folder


def test_driving_bc_clones_a_recording_and_keeps_the_best_by_validation_error(tmp_path, tub):
    run, outcome = train(tmp_path / "runs", tub, SHORT, "-onnx", preset="Driving_BC")
    errors = [float(row["Validation Error"]) for row in csv_rows(run / CURVE_NAME) if row["Validation Error"]]
    assert len(set(errors)) == 3
    assert result(run)["best_validation_error"] == pytest.approx(min(errors), rel=1e-4)
    assert (result(run)["backend"], outcome.output.count("as Donkeycar tub")) == (None, 1)
    image = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)
    action = load_policy(run).act({"forward_camera": image})
    exported = onnxruntime.InferenceSession(run / "model.onnx").run(None, {"forward_camera": image[None]})[0]
    np.testing.assert_allclose(exported, [action], atol=0.01)
    assert action.shape == (2,)
    assert "cannot drive in a town" in refusal("benchmark", run, "-o", "scores")
    coach("report", run)
    assert "held-out frames only" in (tmp_path / "report.html").read_text()


def test_a_recording_is_converted_once_until_it_changes(tmp_path, tub):
    def converts():
        return "Reading" in coach("inspect", tub).output

    assert (converts(), converts()) == (True, False)
    recordings.tub_v2(tub, deleted=[1])
    assert (converts(), recordings.inspect(tub)["frames"]) == (True, 7)


def test_what_needs_an_environment_is_refused(tmp_path, tub):
    for words, message in (
        (["-p", "Driving_BC"], "Give --dataset"),
        (["-p", "Driving_BC", "--dataset", "lost"], "lost does not exist"),
        (["-p", "Driving_BC", "--dataset", recordings.rllib(tmp_path / "steps")], "not a recording of driving"),
        (["-p", "Driving_BC", "--dataset", tub, "-dm"], "Switch the videos off"),
        (["-p", "Driving_BC", "--dataset", tub, "--backend", "builtin"], "--backend has no use"),
        (["-p", "Driving_BC", "-cp", "evaluation_steps=EnvironmentEpisodes(1)"], "needs an environment"),
        (["collect", "-p", "Driving_BC", "-o", "out"], "no environment to act in"),
        (["-p", TINY_PRESET, "--dataset", tub], "from another camera"),
    ):
        assert message in refusal(*words)
