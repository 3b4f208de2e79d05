"""The kernel's gradient as a matrix product, and the threads that train."""

from types import SimpleNamespace

import numpy as np
import pytest

from coach_ext.networks import framework
from coach_ext.networks.fast_convolution import fast_convolution
from coach_ext.networks.framework import tf


def outputs_and_gradients(convolve, pictures, kernel):
    with tf.GradientTape() as tape:
        tape.watch([pictures, kernel])
        outputs = tf.cast(convolve(pictures, kernel), tf.float32)
        loss = tf.reduce_sum(outputs * np.random.default_rng(1).normal(size=outputs.shape).astype(np.float32))
    return [tf.cast(values, tf.float32).numpy() for values in (outputs, *tape.gradient(loss, [pictures, kernel]))]


@pytest.mark.parametrize(
    ("height", "width", "channels", "side", "stride", "padding", "is_product"),
    [
        (8, 12, 3, 4, 4, "valid", True),
        (9, 12, 3, 4, 4, "valid", True),
        (9, 12, 3, 4, 4, "same", True),
        (8, 13, 3, 4, 4, "valid", False),
        (6, 7, 16, 3, 1, "same", True),
        (6, 7, 16, 3, 2, "same", True),
        (6, 7, 16, 3, 2, "valid", True),
        (6, 7, 16, 2, 1, "same", True),
        (6, 7, 16, 1, 2, "same", True),
        (80, 80, 16, 3, 1, "same", False),
    ],
)
def test_the_gradients_are_tensorflows_own(height, width, channels, side, stride, padding, is_product):
    random = np.random.default_rng(0)
    pictures = tf.cast(random.normal(size=(3, height, width, channels)), tf.bfloat16)
    kernel = tf.cast(random.normal(size=(side, side, channels, 5)), tf.bfloat16)
    convolve = fast_convolution(5, side, stride, padding).convolution_op

    def exactly(pictures, kernel):
        return tf.nn.conv2d(tf.cast(pictures, tf.float32), tf.cast(kernel, tf.float32), stride, padding.upper())

    found = outputs_and_gradients(convolve, pictures, kernel)
    for values, expected in zip(found, outputs_and_gradients(exactly, pictures, kernel), strict=True):
        assert np.linalg.norm(values - expected) < 0.02 * np.linalg.norm(expected)
    graph = tf.function(lambda: tf.gradients(convolve(pictures, kernel), kernel), autograph=False)
    kinds = {operation.type for operation in graph.get_concrete_function().graph.get_operations()}
    assert ("IdentityN" in kinds) == is_product  # That is how a graph holds a gradient of our own.


@pytest.mark.parametrize(
    ("cores", "users_count", "expected"),
    [(1, 0, [1, 1]), (2, 0, [1, 2]), (3, 0, [3, 3]), (16, 0, [16, 16]), (16, 5, [])],
)
def test_tensorflow_gets_the_cores_of_this_process_unless_the_user_has_chosen(
    monkeypatch, cores, users_count, expected
):
    monkeypatch.setattr(framework, "core_count", lambda: cores)
    monkeypatch.setattr(framework.TUNING, "large_matrices", False)
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS", raising=False)
    monkeypatch.delenv("TF_NUM_INTEROP_THREADS", raising=False)
    counts = []
    threads = SimpleNamespace(
        get_intra_op_parallelism_threads=lambda: users_count,
        get_inter_op_parallelism_threads=lambda: users_count,
        set_intra_op_parallelism_threads=counts.append,
        set_inter_op_parallelism_threads=counts.append,
    )
    framework._limit_threads(threads)
    assert counts == expected
