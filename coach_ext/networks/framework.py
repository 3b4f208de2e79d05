"""TensorFlow and Keras, imported at their first use, configured and without their start-up noise.

Take them from here only. A module that does so can be imported, and its checks run, in a tenth of the time.
"""

import contextlib
import functools
import importlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from coach_ext.core.machine import core_count

Tensor = Any
Variable = Any
Model = Any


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


@dataclass
class _Tuning:
    """What an agent says of its work. TensorFlow reads such settings once, so they hold from a process's first run."""

    #: The cores share each operation, which makes MBPO's step 1.5 times as fast.
    large_matrices: bool = False
    #: XLA multiplies in the calling thread. Its YNNPACK kernels would spend a third of DQN's step on turning weights
    #: round and changing threads.
    small_matrices: bool = False


TUNING = _Tuning()


@functools.cache
def _start() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Off by default on AMD processors, where it makes convolutional training 1.6 times as fast.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with native_output_held_back():
        import keras  # noqa: F401
        import tensorflow

        # Two cores are better used by an operation each than by sharing one. See `Trunk`.
        if core_count() == 2 and not TUNING.large_matrices and "TF_NUM_INTRAOP_THREADS" not in os.environ:
            with contextlib.suppress(RuntimeError):  # Too late if the user's program has already started TensorFlow.
                threads = tensorflow.config.threading
                threads.set_intra_op_parallelism_threads(threads.get_intra_op_parallelism_threads() or 1)
        for gpu in tensorflow.config.list_physical_devices("GPU"):
            with contextlib.suppress(RuntimeError):
                tensorflow.config.experimental.set_memory_growth(gpu, True)
    tensorflow.get_logger().setLevel(logging.ERROR)


@dataclass(frozen=True)
class _LazyModule:
    _path: str

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name not in ("__version__", "__internal__"):  # Copying and pickling look for such.
            raise AttributeError(name)
        _start()
        return getattr(importlib.import_module(self._path), name)


tf: Any = _LazyModule("tensorflow")
keras: Any = _LazyModule("keras")
ops: Any = _LazyModule("keras.ops")


def training_devices() -> list[str]:
    """Every GPU; or else every logical processor, of which there is one unless the program has asked for more."""
    return [device.name for device in tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")]


def has_gpu() -> bool:
    return bool(tf.config.list_logical_devices("GPU"))


def has_fast_bfloat16() -> bool:
    """Whether it is faster than float32: on AMD's Zen 4 and later, and on Intel's with AMX, through oneDNN."""
    from llvmlite.binding import get_host_cpu_features

    has = get_host_cpu_features().get
    # Intel's AVX-512 instructions for bfloat16 train at 0.7 of float32's speed. Only AMD's processors have SSE4a.
    is_fast = has("amx-bf16") or (has("avx512bf16") and has("sse4a"))
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0" and bool(is_fast)
