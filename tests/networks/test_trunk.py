"""Convolutions that are trained in two halves, and in bfloat16."""

import numpy as np
import onnx
import pytest

import coach_ext as coach
from coach_ext.graph.manager import plan_of
from coach_ext.networks.framework import has_fast_bfloat16, tf
from coach_ext.networks.network import Network
from coach_ext.networks.trunk import Trunk
from coach_ext.policy.saved import read_policy
from tests.support import TINY_PRESET, last_state, refusal, train

NETWORK = "agent_params.network_wrappers['main']"
CAMERA = f"{NETWORK}.input_embedders_parameters['forward_camera']"
TWO_CONVOLUTIONS = f"{CAMERA}.scheme=[Conv2d(32, 3, 1), Conv2d(64, 3, 1), Dense(8)]"
PICTURES = np.random.default_rng(0).integers(256, size=(9, 11, 25, 3), dtype=np.uint8)


def layout(*changes):
    return plan_of(coach.load_preset(TINY_PRESET, [TWO_CONVOLUTIONS, *changes])).layout


def operations(trunk):
    graph = tf.function(lambda: trunk.train(tf.constant(PICTURES), 255)).get_concrete_function().graph
    return [(item.type, item.outputs[0].dtype.name) for item in graph.get_operations() if item.outputs]


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-5), (True, 0.03)])
def test_the_halves_give_the_whole_batchs_outputs_and_gradients(bfloat16, tolerance):
    trunk, found = Trunk(layout().stacks()["forward_camera"], bfloat16), []
    for forward in (lambda: trunk.block(PICTURES / 255), lambda: trunk.train(tf.constant(PICTURES), 255)):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((outputs := forward()) * np.arange(9, dtype=np.float32)[:, None])
        found.append([outputs, *tape.gradient(loss, trunk.block.trainable_weights)])
    np.testing.assert_allclose(found[1][0], found[0][0], atol=tolerance)
    for whole, halves in zip(*found, strict=True):
        assert np.linalg.norm(halves - whole) <= 10 * tolerance * np.linalg.norm(whole)
    kind = "bfloat16" if bfloat16 else "float32"
    assert [dtype for name, dtype in operations(trunk) if name == "Conv2D"] == [kind] * 4
    assert trunk.block(PICTURES / 255).dtype == tf.float32


@pytest.mark.parametrize(
    ("features", "one_dnn", "expected"),
    [
        (["avx512bf16", "sse4a"], "1", True),
        (["avx512bf16", "amx-bf16"], "1", True),
        (["avx512bf16"], "1", False),
        (["sse4a"], "1", False),
        (["avx512bf16", "sse4a"], "0", False),
    ],
)
def test_it_is_chosen_only_where_it_is_faster_and_can_be_turned_off(monkeypatch, features, one_dnn, expected):
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", lambda: dict.fromkeys(features, True))
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", one_dnn)
    assert has_fast_bfloat16() == expected
    for asked, used in ((None, expected), (False, False)):
        trunk = Network(layout(), learns=True, bfloat16=asked)._trunks["forward_camera"]
        assert (("Conv2D", "bfloat16") in operations(trunk)) == used


@pytest.mark.slow
def test_a_run_in_bfloat16_resumes_exactly_and_saves_float32(dataset, tmp_path):
    changes = f"{TWO_CONVOLUTIONS}; {CAMERA}.batchnorm=True; {NETWORK}.bfloat16=True"
    whole, _ = train(tmp_path / "whole", dataset, changes)
    begun, _ = train(tmp_path / "begun", dataset, changes + "; improve_steps=TrainingSteps(3)")
    resumed, _ = train(tmp_path / "resumed", dataset, changes, "-crd", begun)
    expected, found = last_state(whole), last_state(resumed)
    assert all(np.array_equal(expected[name], found[name]) for name in expected)
    assert {values.dtype.name for values in found.values() if values.dtype.kind not in "iu"} == {"float32"}
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(read_policy(whole).model)).graph
    kinds = {item.data_type for item in graph.initializer} | {
        item.type.tensor_type.elem_type for item in graph.value_info
    }
    assert kinds & {onnx.TensorProto.FLOAT, onnx.TensorProto.BFLOAT16} == {onnx.TensorProto.FLOAT}


def test_it_excludes_mixed_precision():
    changes = f"{NETWORK}.bfloat16=True; {NETWORK}.mixed_precision=True"
    assert "Set one of them" in refusal("-p", TINY_PRESET, "-cp", changes)
