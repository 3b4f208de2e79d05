"""Writes a policy as a standalone ONNX or TensorFlow Lite file, and checks that against the network in another form."""

import functools
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.files import make_parent, new_output
from coach_ext.core.own_classes import StoredIn
from coach_ext.core.paths import PathArgument, as_path
from coach_ext.core.plain import from_json
from coach_ext.core.spaces import Batch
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


def stored_network(checkpoint: Checkpoint, spec: PolicySpec, source: StoredIn) -> Network | None:
    """With its weights. None for a table."""
    if not checkpoint.network:
        return None
    parts = ("class", "input_embedders_parameters", "middleware_parameters", "heads_parameters")
    seen = {name: pipeline.output for name, pipeline in spec.pipelines.items()}
    task = replace(spec.task or Task({}, spec.actions), observations=seen)
    with reading(source.file, USE_ANOTHER):
        parameters = from_json({name: checkpoint.network[name] for name in parts}, NetworkParameters, source)
        layout = lay_out(parameters, task, checkpoint.spaces, checkpoint.command)
        weights = sum(stage.trainable_weights for stack in layout.stacks().values() for stage in stack.stages)
        fits = weights <= sum(values.size for values in checkpoint.state.values())
        require(fits, "its network is larger than its weights")  # Known before the network takes any memory.
        loaded = (network := Network(layout)).load_blocks(checkpoint.state)
        require(len(loaded) == len(network.blocks), "its weights do not fit its network")
    return network


def _keras_file(network: Network) -> tuple[bytes, NetworkFunction] | None:
    """Its content, and the model that is loaded from it. None for a network that Keras cannot save."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            network.as_model().save(saved := Path(folder, "model.keras"))
            model, content = keras.saving.load_model(saved), saved.read_bytes()
    except Exception as error:
        if not network.layout.has_users_parts:
            raise
        console.warn(f"No Keras file is written, as Keras cannot save the preset's own parts ({type(error).__name__}).")
        return None

    def call(batch: Batch) -> Batch:
        return {name: np.asarray(values) for name, values in model({name: batch[name] for name in model.input}).items()}

    return content, call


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
    (_write_agent if to else _write)(as_path(policy, "policy"), target := as_path(output, "output"), force)
    return target


def _write_agent(source: Path, folder: Path, overwrite: bool) -> None:
    from coach_ext.benchmarks.leaderboard import agent_export as agent

    if folder.is_file():
        raise InputError(f"{folder} is a file, and an agent is a folder. Choose another path with -o.")
    for name in (agent.AGENT_NAME, agent.SETTINGS_NAME):
        _refuse_to_replace(folder / name, overwrite)
    settings = agent.agent_settings(str(source), policy := read_policy(source))
    _write(source, folder / agent.MODEL_NAME, overwrite, with_keras=False)
    agent.write_agent(folder, settings, policy.digest)
    console.say(f"Give the evaluator --agent {folder / agent.AGENT_NAME} --track SENSORS.")


def _refuse_to_replace(path: Path, overwrite: bool) -> None:
    if path.is_dir() or (path.exists() and not overwrite):
        raise InputError(f"{path} exists. Choose another name with -o, or replace a file with --force.")


def _write(source: Path, target: Path, overwrite: bool, with_keras: bool = True) -> None:
    if target.suffix not in (".onnx", ".tflite"):
        raise InputError(
            f"{target} does not end in .onnx or .tflite. Name such a file; a Keras file is put beside an ONNX one."
        )
    is_onnx, keras_path = target.suffix == ".onnx", target.with_suffix(".keras")
    for path in (target, keras_path) if is_onnx and with_keras else (target,):
        _refuse_to_replace(path, overwrite)
    from coach_ext.policy import standalone, tflite  # They load ONNX.

    file = find_checkpoint(source)
    if file.suffix == ".onnx":
        raise InputError(f"{source} is an export already. Give the run folder or the checkpoint that it came from.")
    make_parent(target)
    policy, checkpoint = read_policy(source), read_checkpoint(file)
    spec, model, spaces = policy.spec, standalone.standalone_model(policy), standalone.input_spaces(policy.spec)
    rebuilt = stored_network(checkpoint, spec, stored_in(file, source)) if with_keras else None
    content, network = (rebuilt and is_onnx and _keras_file(rebuilt)) or (None, policy.network())
    exported: NetworkFunction
    if is_onnx:
        exported = OnnxNetwork(model)
    elif rebuilt:
        model = tflite.tflite_model(policy, rebuilt.act)
        exported = functools.partial(tflite.run_tflite, model)
    else:
        raise InputError(f"{source} has no network for TensorFlow Lite to hold. Export it to ONNX.")
    with reading(file, USE_ANOTHER):
        agreement = ExportCheck(spec, network).run(exported, spaces)
    with new_output(target) as partial:
        partial.write_bytes(model)
        if content:
            with new_output(keras_path) as keras_file:
                keras_file.write_bytes(content)
    rows = [
        (name, "x".join(map(str, ("batch" if is_onnx else 1, *space.shape))), space.dtype)
        for name, space in spaces.items()
    ]
    console.table(f"Inputs of {target}", ["name", "shape", "type"], rows)
    console.say(" ".join(_remarks(spec, agreement, keras_path if content else file)))


def _remarks(spec: PolicySpec, agreement: Agreement, reference: Path) -> Iterator[str]:
    """Yield what the user of an export must know, as sentences."""
    history = spec.history
    yield f"Its output is {ACTION}: {spec.actions}."
    if spec.top_speed_mps:
        yield f"It has learnt from speeds up to {spec.top_speed_mps} m/s."
    if history.depends_on_rate and history.frames_per_second:
        yield f"Call it {history.frames_per_second:.3g} times a second."
    for name, (height, width) in history.recorded_sizes.items():
        if name in spec.inputs:
            yield f"Its {name} was resized from {height}x{width} by area averaging, so resize live frames likewise."
    if spec.state_ends[-1]:
        yield f"Begin an episode with a {STATE_INPUT} of zeros, and then give it the last {STATE_OUTPUT}."
    agreeing = agreement.rows - agreement.rows_at_a_threshold
    yield f"It is within {agreement.largest_error:.1g} of {reference} in {agreeing} of {agreement.rows} tries."
    if agreement.rows_at_a_threshold:
        yield "The others lie right at a threshold of the policy."
