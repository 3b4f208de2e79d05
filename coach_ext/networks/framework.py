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
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

from coach_ext.core.machine import core_count

_STANDARD_ERROR = 2
#: A `Trunk` trains on so many parts of a batch side by side. Each has its own batch statistics, so the number is the
#: same on any machine.
PARALLEL_PARTS = 2


@contextlib.contextmanager
def native_output_held_back() -> Iterator[None]:
    """Catch what native code writes to standard error, and show it only if the block fails."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held:
        original = os.dup(_STANDARD_ERROR)
        os.dup2(held.fileno(), _STANDARD_ERROR)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, _STANDARD_ERROR)
            os.close(original)


@dataclass
class _Tuning:
    """An agent's hints about its work. TensorFlow reads such settings once, so they hold from a process's first run."""

    #: The cores share each operation, which makes MBPO's step 1.5 times as fast.
    large_matrices: bool = False
    #: XLA multiplies in the calling thread. Its YNNPACK kernels would spend a third of DQN's step on turning weights
    #: round and changing threads.
    small_matrices: bool = False


TUNING = _Tuning()


def _limit_threads(threads: ModuleType) -> None:
    """Keep TensorFlow to this process's cores, which it cannot count in a container. A user's own choice holds."""
    cores = core_count()
    # A core is better used by an operation of its own than by a share of one, for as long as there are enough of those.
    shares_operations = TUNING.large_matrices or cores > PARALLEL_PARTS
    if "TF_NUM_INTRAOP_THREADS" not in os.environ and not threads.get_intra_op_parallelism_threads():
        threads.set_intra_op_parallelism_threads(cores if shares_operations else 1)
    if "TF_NUM_INTEROP_THREADS" not in os.environ and not threads.get_inter_op_parallelism_threads():
        threads.set_inter_op_parallelism_threads(cores)


@functools.cache
def start() -> None:
    """Import TensorFlow and Keras, and configure them. Only the first call does anything."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Off by default on AMD processors, where it makes convolutional training 1.6 times as fast.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with native_output_held_back():
        import keras  # noqa: F401
        import tensorflow

        with contextlib.suppress(RuntimeError):  # Too late if the user's program has already started TensorFlow.
            _limit_threads(tensorflow.config.threading)
        for gpu in tensorflow.config.list_physical_devices("GPU"):
            with contextlib.suppress(RuntimeError):
                tensorflow.config.experimental.set_memory_growth(gpu, True)
    tensorflow.get_logger().setLevel(logging.ERROR)


@dataclass(frozen=True)
class _LazyModule:
    """A stand-in for a module, which starts TensorFlow when one of the module's names is first asked for."""

    _path: str

    def __getattr__(self, name: str) -> object:
        # Copying and pickling look for names with underscores, and must not start TensorFlow.
        if name.startswith("_") and name not in ("__version__", "__internal__"):
            raise AttributeError(name)
        start()
        return getattr(importlib.import_module(self._path), name)


if TYPE_CHECKING:
    import keras
    import tensorflow as tf
    from keras import ops as ops

    #: While a Keras model is being built, one of Keras's symbolic tensors takes its place.
    Tensor: TypeAlias = tf.Tensor
    Variable: TypeAlias = keras.Variable
    Model: TypeAlias = keras.Model
    KerasLayer: TypeAlias = keras.Layer
    KerasOptimiser: TypeAlias = keras.Optimizer
    Strategy: TypeAlias = tf.distribute.Strategy
    ConcreteFunction: TypeAlias = tf.types.experimental.ConcreteFunction
else:
    tf = _LazyModule("tensorflow")
    keras = _LazyModule("keras")
    ops = _LazyModule("keras.ops")

    # Annotations are evaluated when a module is imported, so the real classes would load TensorFlow then.
    Tensor = Variable = Model = KerasLayer = KerasOptimiser = Strategy = ConcreteFunction = object


def training_devices() -> list[str]:
    """Return every GPU's name, or else every logical processor's. There is one unless the program asked for more."""
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return [device.name for device in devices]


def has_gpu() -> bool:
    return bool(tf.config.list_logical_devices("GPU"))


def has_fast_bfloat16() -> bool:
    """Say whether bfloat16 beats float32. It does through oneDNN, on AMD's Zen 4 and later and on Intel's with AMX."""
    from llvmlite.binding import get_host_cpu_features

    features = get_host_cpu_features()
    # Intel's AVX-512 instructions for bfloat16 train at 0.7 of float32's speed. Only AMD's processors have SSE4a.
    has_amd_bfloat16 = features.get("avx512bf16") and features.get("sse4a")
    uses_one_dnn = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    return uses_one_dnn and bool(features.get("amx-bf16") or has_amd_bfloat16)
