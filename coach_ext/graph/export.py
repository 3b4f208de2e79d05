"""Writes a policy as a standalone ONNX file and as a Keras file, and checks the one against the other."""

import tempfile
from pathlib import Path

import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION, COMMAND
from coach_ext.core.errors import InputError, RunError
from coach_ext.core.files import make_parent, replacing
from coach_ext.core.spaces import Batch
from coach_ext.filters.observation import resize
from coach_ext.filters.pipeline import Pipeline
from coach_ext.graph.checkpoints import Checkpoint, read_checkpoint
from coach_ext.networks.layout import lay_out
from coach_ext.policy.contract import Contract
from coach_ext.policy.runtime import OnnxNetwork, controls
from coach_ext.policy.saved import find_checkpoint, read_policy
from coach_ext.policy.standalone import input_type, standalone_model

_TOLERANCE = 0.01
_TRIAL_FRAMES = 8
_FASTEST_TRIAL_MPS = 8.0


def _trial_input(pipeline: Pipeline, random: np.random.Generator) -> np.ndarray:
    (shape, dtype), space = input_type(pipeline), pipeline.raw
    if space.kind == "category":
        return np.arange(_TRIAL_FRAMES) % len(space.names)
    if space.kind == "vector":
        return random.uniform(0, _FASTEST_TRIAL_MPS, (_TRIAL_FRAMES, *shape)).astype(dtype)
    # Coarse, since fine noise would average to the same grey under any crop.
    coarse = random.integers(256, size=(_TRIAL_FRAMES * len(pipeline.lags), 9, 12, space.shape[2])).astype(dtype)
    return resize(coarse, space.shape[0], space.shape[1], space).reshape(_TRIAL_FRAMES, *shape)


def _filtered(pipeline: Pipeline, values: np.ndarray) -> np.ndarray:
    read = pipeline.reader(pipeline.raw)
    if len(pipeline.lags) == 1:
        return read(values.astype(pipeline.raw.dtype))
    return np.concatenate([read(frames) for frames in values.swapaxes(0, 1)], axis=-1)


def _largest_difference(contract: Contract, found: np.ndarray, inputs: Batch, outputs: Batch) -> float:
    """The pedal rules have thresholds, so an output within a hair of one may fall on either side."""
    if contract.task:
        return float(contract.actions.errors(controls(contract, inputs, outputs)[0], found).max())
    nudge = _TOLERANCE / 10 * np.array([name == "brake" for name in contract.actions.names])
    nudged = [
        {name: values + sign * (nudge if name == ACTION else nudge.max()) for name, values in outputs.items()}
        for sign in (0, -1, 1)
    ]
    differences = [np.abs(controls(contract, inputs, variant)[0] - found).max(axis=1) for variant in nudged]
    return float(np.min(differences, axis=0).max())


def _keras_file(checkpoint: Checkpoint, contract: Contract, inputs: Batch) -> tuple[bytes, Batch]:
    """Its content, and what the model that is loaded from it makes of the inputs."""
    from coach_ext.networks.framework import keras
    from coach_ext.networks.network import Network

    assert checkpoint.network
    layout = lay_out(checkpoint.network, checkpoint.spaces, contract.task or contract.actions)
    network = Network(layout)
    network.load_blocks(checkpoint.state)
    command = {} if contract.task else {COMMAND: contract.pipelines[COMMAND].output}
    with tempfile.TemporaryDirectory() as folder:
        network.as_model(layout.inputs | command, next(iter(command), None)).save(saved := Path(folder, "model.keras"))
        reloaded, content = keras.saving.load_model(saved), saved.read_bytes()
    outputs = reloaded({name: inputs[name] for name in reloaded.input}, training=False)
    return content, {name: np.asarray(values) for name, values in outputs.items()}


def export(source: Path, target: Path, *, overwrite: bool = False) -> None:
    """Write the best policy of a run folder, or a checkpoint, to `target` and to the .keras file beside it."""
    keras_path = target.with_suffix(".keras")
    if target.suffix != ".onnx":
        raise InputError(f"{target} does not end in .onnx. Name an ONNX file; the Keras file is put beside it.")
    for path in (target, keras_path):
        if path.is_dir() or (path.exists() and not overwrite):
            raise InputError(f"{path} exists. Choose another name with -o, or replace a file with --force.")
    file = find_checkpoint(source)
    make_parent(target)
    policy, checkpoint, random = read_policy(file), read_checkpoint(file), np.random.default_rng(0)
    contract, model = policy.contract, standalone_model(policy)
    raw = {name: _trial_input(pipeline, random) for name, pipeline in contract.pipelines.items()}
    inputs = {name: _filtered(pipeline, raw[name]) for name, pipeline in contract.pipelines.items()}
    # A table has no Keras form, so it is held to the saved policy.
    content, outputs = (
        _keras_file(checkpoint, contract, inputs) if checkpoint.network else (None, OnnxNetwork(policy.model)(inputs))
    )
    difference = _largest_difference(contract, OnnxNetwork(model)(raw)[ACTION], inputs, outputs)
    if not difference <= _TOLERANCE:
        raise RunError(
            f"The ONNX graph differs from the Keras model by {difference:.3g}, so nothing was written. "
            "Use `coach_ext.load_policy`, and report this with the preset."
        )
    with replacing(target) as onnx_file:
        onnx_file.write_bytes(model)
        if content:
            with replacing(keras_path) as keras_file:
                keras_file.write_bytes(content)
    rows = [
        (name, "x".join(map(str, ("batch", *input_type(pipeline)[0]))), input_type(pipeline)[1])
        for name, pipeline in contract.inputs.items()
    ]
    console.table(f"Inputs of {target}", ["name", "shape", "type"], rows)
    console.say(
        f"Its output is {ACTION}: {contract.actions}. "
        f"It is within {difference:.1g} of {keras_path if content else file}."
    )
