"""Imports TensorFlow and Keras, configured and without their start-up noise. Import them from here only."""

import contextlib
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from coach_ext.core.spaces import Batch

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Off by default on AMD processors, where it makes convolutional training 1.6 times as fast.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ["KERAS_BACKEND"] = "tensorflow"


@contextlib.contextmanager
def native_output_held_back() -> Iterator[None]:
    """Catch what native code writes to standard error, and show it only if the block fails."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held:
        original = os.dup(2)
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)


with native_output_held_back():
    import keras
    import tensorflow as tf

    for _gpu in tf.config.list_physical_devices("GPU"):
        with contextlib.suppress(RuntimeError):  # Too late if the user's program has already started TensorFlow.
            tf.config.experimental.set_memory_growth(_gpu, True)
tf.get_logger().setLevel(logging.ERROR)


def training_devices() -> list[str]:
    """Every GPU; or else every logical processor, of which there is one unless the program has asked for more."""
    return [device.name for device in tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")]


def compiled(
    function: Callable[[dict[str, Any]], Any], *, fused: bool, reduce_retracing: bool = False
) -> Callable[[Batch], Any]:
    """A function of named tensors as one of named arrays.

    `fused` is XLA, which saves the overhead of small operations, but makes a processor's convolutions slow.
    """
    if reduce_retracing and not fused:
        return tf.function(function, autograph=False, reduce_retracing=True)
    traces: dict[tuple[Any, ...], Any] = {}

    def run(trace: Any, batch: Batch) -> Any:
        # Past tf.function's matching of arguments, which takes a millisecond.
        outputs = trace.inference_fn.call_flat(*map(tf.constant, batch.values()), *trace.captured_inputs)
        return tf.nest.pack_sequence_as(trace.structured_outputs, outputs)

    def call(batch: Batch) -> Any:
        key = tuple((name, values.shape, values.dtype) for name, values in batch.items())
        if key in traces:
            return run(traces[key], batch)
        flat = tf.function(
            lambda *parts: function(dict(zip(batch, parts, strict=True))), autograph=False, jit_compile=fused
        )
        with native_output_held_back():  # XLA announces itself.
            traces[key] = flat.get_concrete_function(*map(tf.constant, batch.values()))
            return run(traces[key], batch)

    return call


__all__ = ["compiled", "keras", "native_output_held_back", "tf", "training_devices"]
