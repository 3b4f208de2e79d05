"""A car's action does not depend on the other cars in its batch."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from coach_ext.policy.batches import is_independent_of_batch, with_exact_sums
from coach_ext.policy.runtime import OnnxNetwork
from coach_ext.policy.saved import read_policy

ROWS = 24
#: Rows of this width lie at every alignment.
WIDTH = 27


def model_of(operator, constant=None, **attributes):
    constants = [] if constant is None else [numpy_helper.from_array(constant, "constant")]
    node = helper.make_node(operator, ["x", *(each.name for each in constants)], ["y"], **attributes)
    rows = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, WIDTH])
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "one operator", [rows], [result], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def assert_alike_in_any_batch(network, inputs):
    together = network(inputs)
    for size in (1, 3, 8):
        parts = [
            network({name: rows[first : first + size].copy() for name, rows in inputs.items()})
            for first in range(0, ROWS, size)
        ]
        for name, expected in together.items():
            np.testing.assert_array_equal(np.concatenate([part[name] for part in parts]), expected)


@pytest.mark.parametrize(
    "model",
    [
        *map(model_of, ["Reciprocal", "Sqrt", "Exp", "Erf", "Tanh", "Sigmoid", "Softmax"]),
        model_of("ReduceMean", axes=[1]),
        model_of("ReduceSum", np.array([1])),
        model_of("MatMul", np.random.default_rng(0).normal(size=(WIDTH, 5)).astype(np.float32)),
    ],
    ids=range(10),
)
def test_an_operator_that_counts_as_independent_gives_a_row_the_same_bits_in_any_batch(model):
    assert is_independent_of_batch(model)
    rows = np.random.default_rng(0).uniform(0.01, 3, (ROWS, WIDTH)).astype(np.float32)
    assert_alike_in_any_batch(OnnxNetwork(with_exact_sums(model)), {"x": rows})


def test_exact_sums_are_the_same_sums():
    rows = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype(np.float32)
    (means,) = OnnxNetwork(with_exact_sums(model_of("ReduceMean", axes=[1])))({"x": rows}).values()
    assert means.dtype == np.float32
    np.testing.assert_array_equal(means[:, 0], rows.astype(float).mean(axis=1).astype(np.float32))


def test_an_operator_that_treats_the_last_numbers_otherwise_does_not_count_as_independent():
    assert not is_independent_of_batch(model_of("Elu"))


def test_the_shipped_driver_gives_a_car_the_same_bits_in_any_batch():
    policy = read_policy(Path("pretrained"))
    assert is_independent_of_batch(policy.model)
    network = policy.network()
    random = np.random.default_rng(0)
    inputs = {
        "forward_camera": random.integers(
            256, size=(ROWS, *network.input_shapes["forward_camera"][1:]), dtype=np.uint8
        ),
        "high_level_command": random.integers(4, size=ROWS, dtype=np.uint8),
    }
    assert_alike_in_any_batch(network, inputs)
