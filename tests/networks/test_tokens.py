"""Embedders that share their weights or keep their tokens, the transformer, and what a policy predicts."""

import dataclasses

import numpy as np
import onnxruntime
import pytest

import coach_ext
from coach_ext import Conv2d, Dense, InputEmbedderParameters, InputError, NetworkParameters
from coach_ext.core.spaces import Space
from coach_ext.data.task import Task
from coach_ext.networks.layout import lay_out
from coach_ext.networks.network import Network
from coach_ext.policy.tflite import run_tflite
from tests.support import coach, refusal, train

PICTURE = Space("image", (8, 8, 3), "uint8")
OBSERVATIONS = {"left": PICTURE, "right": PICTURE, "table": Space("vector", (5, 4), "float32")}
TASK = Task(OBSERVATIONS, Space("vector", (1,), "float32"))
PRESET = """
import coach_ext as coach

cameras = {name: coach.Camera(height=16, width=24, yaw_deg=yaw) for name, yaw in (("left", -50), ("right", 50))}
backbone = coach.InputEmbedderParameters(scheme=[coach.Conv2d(4, 4, 4)], batchnorm=True, keep_tokens=True)
network = coach.NetworkParameters(
    input_embedders_parameters={
        **dict.fromkeys(cameras, backbone),
        "target_point": coach.InputEmbedderParameters(scheme=[coach.Dense(8)], normalised=True),
        "measurements": coach.InputEmbedderParameters(scheme=[]),
    },
    middleware_parameters=coach.TransformerMiddlewareParameters(width=8, heads=2, depth=1, scheme=[coach.Dense(8)]),
    heads_parameters=[
        coach.PathHeadParameters(scheme=[]),
        coach.AuxiliaryHeadParameters("light_state", scheme=[]),
        coach.AuxiliaryHeadParameters("depth", scheme=[]),
    ],
    batch_size=8,
)
cameras["depth"] = coach.Camera(height=8, width=12, kind="depth")
graph_manager = coach.BasicRLGraphManager(
    coach.BCAgentParameters(network_wrappers={"main": network}),
    coach.CarlaEnvironmentParameters(cameras=cameras, target_point=True),
    coach.ScheduleParameters(improve_steps=coach.TrainingSteps(3), evaluation_steps=coach.EnvironmentEpisodes(0)),
)
"""


def laid_out(embedders, middleware=None):
    network = NetworkParameters(
        input_embedders_parameters=embedders,
        middleware_parameters=middleware or coach_ext.FCMiddlewareParameters(scheme=[]),
        heads_parameters=[coach_ext.RegressionHeadParameters(scheme=[])],
    )
    return lay_out(network, TASK, {}, None)


def test_one_embedder_for_two_observations_has_one_set_of_weights():
    embedder = InputEmbedderParameters(scheme=[Conv2d(4, 3), Dense(6)])
    picture = np.random.default_rng(0).integers(256, size=(1, 8, 8, 3), dtype=np.uint8)
    others = {
        "same": embedder,
        "named": InputEmbedderParameters(weights_of="left"),
        "equal": dataclasses.replace(embedder),
    }
    for how, other in others.items():
        layout = laid_out({"left": embedder, "right": other})
        network = Network(layout)
        features = network.features({"left": picture, "right": picture}, training=False)
        assert np.array_equal(features["left"], features["right"]) == (how != "equal")
        assert layout.trainable_weights == sum(np.prod(weight.shape) for weight in network.trainable_variables)


@pytest.mark.parametrize(
    ("embedders", "words"),
    [
        (dict.fromkeys(("left", "table"), InputEmbedderParameters(scheme=[Dense(2)])), "cannot share"),
        ({"left": InputEmbedderParameters(weights_of="left")}, "weights of its own"),
        ({"left": InputEmbedderParameters(keep_tokens=True)}, "TransformerMiddlewareParameters"),
    ],
)
def test_what_cannot_be_shared_or_fused_is_refused(embedders, words):
    with pytest.raises(InputError, match=words):
        laid_out(embedders)


def test_the_transformer_knows_its_size_and_lets_tokens_inform_each_other():
    embedders = {
        "left": InputEmbedderParameters(scheme=[Conv2d(4, 4, 4)], keep_tokens=True),
        "right": InputEmbedderParameters(scheme=[Dense(3)]),
        "table": InputEmbedderParameters(scheme=[Dense(6)], keep_tokens=True),
    }
    layout = laid_out(embedders, coach_ext.TransformerMiddlewareParameters(width=8, heads=2, scheme=[]))
    assert "10 tokens" in str(layout.middleware.layers[0])
    network = Network(layout)
    assert layout.trainable_weights == sum(np.prod(weight.shape) for weight in network.trainable_variables)
    batch = {name: np.ones((2, *space.shape), space.dtype) for name, space in OBSERVATIONS.items()}
    batch["table"][1, 2] = 5
    of_left_picture = np.asarray(network.features(batch, training=False)["middleware"])[:, :8]
    assert np.abs(of_left_picture[0] - of_left_picture[1]).max() > 1e-3


def test_such_a_policy_trains_and_predicts_the_same_in_every_export(tmp_path):
    (tmp_path / "fused.py").write_text(PRESET)
    assert "left, right" in coach("check", "fused.py").output
    frame = coach_ext.collect("fused.py", "data", frames=200)[50]
    run, _ = train(tmp_path / "runs", "data", preset="fused.py")
    separate = "agent_params.network_wrappers['main'].input_embedders_parameters['right']=dataclasses.replace(backbone)"
    (tmp_path / "apart.py").write_text(f"{PRESET}\nimport dataclasses\ngraph_manager.{separate}\n")
    assert "weights_of" in refusal("-p", "apart.py", "--dataset", "data", "-crd", run)
    policy = coach_ext.load_policy(run)
    predicted = policy.predict(frame)
    assert {name: values.shape for name, values in predicted.items()} == {
        "action": (3,),
        "path": (10, 2),
        "wanted_speed": (1,),
        "predicted_light_state": (4,),
        "predicted_depth": (2, 3, 1),
    }
    np.testing.assert_array_equal(predicted["action"], policy.act(frame))

    assert "wanted_speed" in coach("export", run, "-o", "policy.onnx").text
    coach("export", run, "-o", "policy.tflite")
    session = onnxruntime.InferenceSession("policy.onnx")
    assert session.get_outputs()[0].name == "action"
    inputs = {item.name: frame[item.name][None] for item in session.get_inputs()}
    of_tflite = run_tflite((tmp_path / "policy.tflite").read_bytes(), inputs)
    of_onnx = coach_ext.load_policy("policy.onnx").predict(frame)
    for name, values in predicted.items():
        np.testing.assert_allclose(of_onnx[name], values, atol=1e-3)
        np.testing.assert_allclose(of_tflite[name][0], values, atol=1e-3)
