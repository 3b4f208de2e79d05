"""Writes a policy as a standalone ONNX or TensorFlow Lite file, and checks that against the network in another form."""

import functools
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coach_ext.core import console
from coach_ext.core.cars import CarName
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.files import make_parent, new_output
from coach_ext.core.own_classes import StoredIn
from coach_ext.core.paths import PathArgument, as_path
from coach_ext.core.plain import from_json
from coach_ext.core.spaces import Batch, Space
from coach_ext.core.stored import reading, require
from coach_ext.data.task import Task
from coach_ext.graph.checkpoints import Checkpoint, read_checkpoint
from coach_ext.graph.export_check import Agreement, ExportCheck
from coach_ext.networks.framework import keras
from coach_ext.networks.layout import STATE_INPUT, STATE_OUTPUT, lay_out
from coach_ext.networks.network import Network
from coach_ext.networks.parameters import NetworkParameters
from coach_ext.policy.foreign import stored_in
from coach_ext.policy.runtime import NetworkFunction, OnnxNetwork
from coach_ext.policy.saved import USE_ANOTHER, find_checkpoint, read_policy
from coach_ext.policy.spec import PolicySpec

#: The keys of a network's stored parameters that describe its layers. The others say how it was trained.
_ARCHITECTURE_KEYS = ("class", "input_embedders_parameters", "middleware_parameters", "heads_parameters")


def stored_network(checkpoint: Checkpoint, spec: PolicySpec, source: StoredIn) -> Network | None:
    """Rebuild a checkpoint's network, with its weights. Returns None for an agent without one, such as a table."""
    if not checkpoint.network:
        return None
    filtered_spaces = {name: pipeline.output for name, pipeline in spec.pipelines.items()}
    task = replace(spec.task or Task({}, spec.actions), observations=filtered_spaces)
    with reading(source.file, USE_ANOTHER):
        architecture = {key: checkpoint.network[key] for key in _ARCHITECTURE_KEYS}
        parameters = from_json(architecture, NetworkParameters, source)
        layout = lay_out(parameters, task, checkpoint.spaces, checkpoint.command)

        # The sizes are compared before the network takes any memory.
        needed_weights = sum(stage.trainable_weights for stack in layout.stacks().values() for stage in stack.stages)
        stored_weights = sum(values.size for values in checkpoint.state.values())
        require(needed_weights <= stored_weights, "its network is larger than its weights")

        network = Network(layout)
        loaded_blocks = network.load_blocks(checkpoint.state)
        require(len(loaded_blocks) == len(network.blocks), "its weights do not fit its network")
    return network


class _KerasFile(NamedTuple):
    content: bytes
    #: It runs the model that Keras loads from `content`.
    network: NetworkFunction


def _keras_file(network: Network) -> _KerasFile | None:
    """Save a network as a .keras file, and load it again. Returns None if Keras cannot save the user's parts."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.keras")
            network.as_model().save(path)
            model = keras.saving.load_model(path)
            content = path.read_bytes()
    except Exception as error:
        if not network.layout.has_users_parts:
            raise
        console.warn(f"No Keras file is written, as Keras cannot save the preset's own parts ({type(error).__name__}).")
        return None

    def call(batch: Batch) -> Batch:
        outputs = model({name: batch[name] for name in model.input})
        return {name: np.asarray(values) for name, values in outputs.items()}

    return _KerasFile(content, call)


def export(policy: PathArgument, output: PathArgument, *, force: bool = False, to: str | None = None) -> Path:
    """Write a policy as one file that takes whole camera frames, as `coach export` does. Returns its path.

    Args:
        policy: A run folder, whose best policy is taken, a checkpoint, or "pretrained".
        output: The file. It ends in .onnx, and a .keras file is then put beside it, or in .tflite.
        force: Whether files that exist are replaced.
        to: With "leaderboard", `output` is a folder, which gets an agent for the CARLA Leaderboard's evaluator.
    """
    if not isinstance(force, bool):
        raise InputError(f"`force` is {force!r:.60}. Give True or False.")
    if to not in (None, "leaderboard"):
        raise InputError(f"`to` is {to!r:.60}. Give 'leaderboard', or None for a file.")
    source = as_path(policy, "policy")
    target = as_path(output, "output")
    if to:
        _write_leaderboard_agent(source, target, force)
    else:
        _write_model(source, target, force)
    return target


def _write_leaderboard_agent(source: Path, folder: Path, overwrite: bool) -> None:
    from coach_ext.benchmarks.drivers import agent_export as agent

    if folder.is_file():
        raise InputError(f"{folder} is a file, and an agent is a folder. Choose another path with -o.")
    for name in (agent.AGENT_NAME, agent.SETTINGS_NAME):
        _refuse_to_replace(folder / name, overwrite)
    policy = read_policy(source)
    settings = agent.agent_settings(str(source), policy)
    _write_model(source, folder / agent.MODEL_NAME, overwrite, with_keras=False, car="mkz")
    agent.write_agent(folder, settings, policy.digest)
    console.say(f"Give the evaluator --agent {folder / agent.AGENT_NAME} --track SENSORS.")


def _refuse_to_replace(path: Path, overwrite: bool) -> None:
    if path.is_dir() or (path.exists() and not overwrite):
        raise InputError(f"{path} exists. Choose another name with -o, or replace a file with --force.")


def _check_target(target: Path, overwrite: bool, with_keras: bool) -> None:
    """Raise InputError if `target` is in no known format, or if an export to it would replace what it may not."""
    if target.suffix not in (".onnx", ".tflite"):
        raise InputError(
            f"{target} does not end in .onnx or .tflite. Name such a file; a Keras file is put beside an ONNX one."
        )
    _refuse_to_replace(target, overwrite)
    if target.suffix == ".onnx" and with_keras:
        _refuse_to_replace(target.with_suffix(".keras"), overwrite)


def _write_model(
    source: Path, target: Path, overwrite: bool, with_keras: bool = True, car: CarName | None = None
) -> None:
    """Export the policy at `source` in the format of `target`'s suffix. Nothing is written unless its check passes.

    An ONNX file is checked against the Keras file that goes with it, if any. Otherwise the saved policy serves.
    A follower is tuned for `car`, or else for the one that the policy has learnt in.
    """
    _check_target(target, overwrite, with_keras)
    from coach_ext.policy import standalone, tflite  # They load ONNX.

    checkpoint_path = find_checkpoint(source)
    if checkpoint_path.suffix == ".onnx":
        raise InputError(f"{source} is an export already. Give the run folder or the checkpoint that it came from.")
    make_parent(target)
    policy = read_policy(source)
    policy = replace(policy, spec=replace(policy.spec, driven_car=car))
    checkpoint = read_checkpoint(checkpoint_path)
    model = standalone.standalone_model(policy)
    spaces = standalone.input_spaces(policy.spec)

    is_onnx = target.suffix == ".onnx"
    network = stored_network(checkpoint, policy.spec, stored_in(checkpoint_path, source)) if with_keras else None
    keras_file = _keras_file(network) if network and is_onnx else None
    reference = keras_file.network if keras_file else policy.network()
    exported: NetworkFunction
    if is_onnx:
        exported = OnnxNetwork(model)
    elif network:
        model = tflite.tflite_model(policy, network.act)
        exported = functools.partial(tflite.run_tflite, model)
    else:
        raise InputError(f"{source} has no network for TensorFlow Lite to hold. Export it to ONNX.")
    with reading(checkpoint_path, USE_ANOTHER):
        agreement = ExportCheck(policy.spec, reference).run(exported, spaces)

    keras_path = target.with_suffix(".keras")
    with new_output(target) as partial_model:
        partial_model.write_bytes(model)
        if keras_file:
            with new_output(keras_path) as partial_keras:
                partial_keras.write_bytes(keras_file.content)

    _print_inputs(target, spaces, batch_size="batch" if is_onnx else "1")
    reference_path = keras_path if keras_file else checkpoint_path
    predicted = [name for name in policy.network().output_names if name not in (ACTION, STATE_OUTPUT, *spaces)]
    console.say(" ".join(_remarks(policy.spec, predicted, agreement, reference_path)))


def _print_inputs(target: Path, spaces: dict[str, Space], batch_size: str) -> None:
    rows = []
    for name, space in spaces.items():
        shape = "x".join(str(size) for size in (batch_size, *space.shape))
        rows.append((name, shape, space.dtype))
    console.table(f"Inputs of {target}", ["name", "shape", "type"], rows)


def _remarks(spec: PolicySpec, predicted: list[str], agreement: Agreement, reference: Path) -> Iterator[str]:
    """Yield what the user of an export must know, as sentences. `reference` is the file it was checked against."""
    history = spec.history
    yield f"Its output is {ACTION}: {spec.actions}."
    if predicted:
        yield f"It also gives {', '.join(predicted)}."
    if spec.top_speed_mps:
        yield f"It has learnt from speeds up to {spec.top_speed_mps} m/s."
    if history.depends_on_rate and history.frames_per_second:
        yield f"Call it {history.frames_per_second:.3g} times a second."
    for name, (height, width) in history.recorded_sizes.items():
        if name in spec.inputs:
            yield f"Its {name} was resized from {height}x{width} by area averaging, so resize live frames likewise."
    if spec.state_size:
        yield f"Begin an episode with a {STATE_INPUT} of zeros, and then give it the last {STATE_OUTPUT}."
    agreeing = agreement.rows - agreement.rows_at_a_threshold
    yield f"It is within {agreement.largest_error:.1g} of {reference} in {agreeing} of {agreement.rows} tries."
    if agreement.rows_at_a_threshold:
        yield "The others lie right at a threshold of the policy."
