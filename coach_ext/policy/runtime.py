"""Acting: observation filters, a network and action filters, with a state for each slot."""

import dataclasses
import functools
import itertools
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from coach_ext.core.cars import CAR
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.machine import core_count
from coach_ext.core.spaces import EPISODE_START, Batch, Space
from coach_ext.filters.pipeline import Pipeline
from coach_ext.networks.layout import STATE_INPUT, STATE_OUTPUT
from coach_ext.policy.spec import PolicySpec

#: A network as a function from its inputs by name to its outputs by name.
NetworkFunction = Callable[[Batch], Batch]

_LOG_FATAL_ERRORS_ONLY = 4
_MOST_CACHED_READERS = 32


class OnnxNetwork:
    """A `NetworkFunction` that runs an ONNX model on the CPU. Inputs that the model does not take are ignored."""

    def __init__(self, model: bytes) -> None:
        """`model` must be our own, or have passed `require_self_contained`."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = _LOG_FATAL_ERRORS_ONLY  # The other errors are raised anyway.
        # Bytes that also read as the runtime's own format would escape the check.
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.intra_op_num_threads = core_count()
        # Spinning threads would take the cores from the simulator, which runs between two calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            model, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
        self.input_shapes = {value.name: value.shape for value in self._session.get_inputs()}
        self.metadata = self._session.get_modelmeta().custom_metadata_map
        self.output_names = [value.name for value in self._session.get_outputs()]

    def __call__(self, batch: Batch) -> Batch:
        outputs = self._session.run(None, {name: batch[name] for name in self.input_shapes})
        return dict(zip(self.output_names, outputs, strict=True))


class ExportedNetwork(OnnxNetwork):
    """A graph of `coach export`. It takes categories as int64, and a stack's frames on an axis of their own."""

    def __init__(self, model: bytes, pipelines: Mapping[str, Pipeline]) -> None:
        super().__init__(model)
        self._pipelines = pipelines

    def __call__(self, batch: Batch) -> Batch:
        inputs = dict(batch)
        for name, pipeline in self._pipelines.items():
            if len(pipeline.lags) > 1:
                frames = np.split(batch[name], len(pipeline.lags), axis=-1)
                inputs[name] = np.stack(frames, axis=1)
            if pipeline.raw.kind == "category":
                inputs[name] = inputs[name].astype(np.int64)
        return super().__call__(inputs)


class _History:
    """Each slot's latest frames of one observation. `lags` says how old each frame of a stack is, the oldest first."""

    def __init__(self, lags: tuple[int, ...]) -> None:
        self._lags = lags
        self._frames: dict[int, deque[np.ndarray]] = {}

    def stacked(self, frames: np.ndarray, slots: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Remember a new frame for each slot, and return the slots' stacks, which are joined along the last axis.

        Where a lag reaches back before the episode's start, the episode's first frame stands in.
        """
        if len(self._lags) == 1:
            return frames
        stacks = []
        for frame, slot, is_start in zip(frames, slots.tolist(), starts, strict=True):
            if is_start:
                self._frames[slot] = deque(maxlen=self._lags[0] + 1)
            recent = self._frames[slot]
            recent.append(frame.copy())
            newest = len(recent) - 1
            lagged = [recent[max(newest - lag, 0)] for lag in self._lags]
            stacks.append(np.concatenate(lagged, axis=-1))
        return np.stack(stacks)


class Decision(NamedTuple):
    #: The first is the network's, or None if it gives none. One follows for each action filter, so the last is the
    #: policy's.
    actions: list[np.ndarray]
    next_state: np.ndarray
    #: What the heads predict beside the action, by name.
    predictions: Batch


def decide(spec: PolicySpec, network: NetworkFunction, inputs: Batch, state: np.ndarray) -> Decision:
    """Run the network and the action filters on filtered observations, and on a state of (batch, state size).

    Acting runs this on arrays, and exporting on traced ones.
    """
    state_parts = [state[:, start:end] for start, end in itertools.pairwise([0, *spec.state_ends])]
    network_state, *filter_states = state_parts
    outputs = network(inputs | {STATE_INPUT: network_state})
    values = inputs | outputs
    actions: list[Any] = [values.get(ACTION)]
    for index, action_filter in enumerate(spec.chain):
        values[ACTION], filter_states[index] = action_filter.apply(values, filter_states[index], spec.spaces)
        actions.append(values[ACTION])
    next_parts = [values.get(STATE_OUTPUT, network_state), *filter_states]
    filled_parts = [part for part in next_parts if part.shape[1]]
    next_state = np.concatenate(filled_parts, axis=1) if filled_parts else state
    predictions = {name: output for name, output in outputs.items() if name not in (ACTION, STATE_OUTPUT)}
    return Decision(actions, next_state, predictions)


class PolicyActor:
    """Implements `Actor` for a policy. It keeps each slot's stacked frames and state from one step to the next."""

    def __init__(self, spec: PolicySpec, network: NetworkFunction) -> None:
        self._spec = spec
        self._network = network
        self._reader = functools.lru_cache(_MOST_CACHED_READERS)(
            lambda name, source: spec.pipelines[name].reader(source)
        )
        self._usual_readers = {
            name: pipeline.reader(pipeline.stored if spec.takes_stored_observations else pipeline.raw)
            for name, pipeline in spec.pipelines.items()
        }
        self._histories = {name: _History(pipeline.lags) for name, pipeline in spec.pipelines.items()}
        self._states = np.zeros((0, spec.state_size), np.float32)
        self._anti_stall_steps: Counter[int] = Counter()
        stacks_frames = any(len(pipeline.lags) > 1 for pipeline in spec.pipelines.values())
        #: Whether it must see every step, even one whose action is thrown away.
        self.has_memory = bool(spec.state_size or stacks_frames)
        #: What its heads have predicted beside the action in the last step.
        self.predictions: Batch = {}

    def anti_stall_steps(self, slot: int) -> int | None:
        """Return how often the anti-stall rule has fired in the slot's episode, or None if the policy has none."""
        return self._anti_stall_steps[slot] if self._spec.anti_stall else None

    def act(self, observations: Batch, slots: np.ndarray, sources: Mapping[str, Space] | None = None) -> np.ndarray:
        """Return an action for each row. `slots` says which episode each row is from.

        `sources` are the observations' spaces. By default a task gives raw observations, and a backend stored ones.
        """
        starts = observations[EPISODE_START]
        if CAR in observations and observations[CAR][0] != self._spec.driven_car:  # One batch has one protocol.
            self._spec = dataclasses.replace(self._spec, driven_car=observations[CAR].item(0))
        inputs = {}
        for name in self._spec.pipelines:
            read = self._reader(name, sources[name]) if sources else self._usual_readers[name]
            frames = read(observations[name])
            inputs[name] = self._histories[name].stacked(frames, slots, starts)
        self._make_room_for(slots)
        self._states[slots[starts]] = 0
        actions, self._states[slots], self.predictions = decide(self._spec, self._network, inputs, self._states[slots])
        if self._spec.anti_stall:
            self._count_anti_stall(actions, slots, starts)
        return actions[-1]

    def _make_room_for(self, slots: np.ndarray) -> None:
        """Add rows of zeros to the states, until each of these slots has one."""
        missing_rows = int(slots.max()) + 1 - len(self._states)
        if missing_rows > 0:
            self._states = np.pad(self._states, [(0, missing_rows), (0, 0)])

    def _count_anti_stall(self, actions: list[np.ndarray], slots: np.ndarray, starts: np.ndarray) -> None:
        """Count a step for each slot whose action the anti-stall rule, which is the last filter, has changed."""
        for slot in slots[starts].tolist():
            del self._anti_stall_steps[slot]
        has_fired = (actions[-1] != actions[-2]).any(axis=1)
        self._anti_stall_steps.update(slots[has_fired].tolist())
