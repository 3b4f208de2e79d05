"""Acting: observation filters, a network and action filters, with a state for each slot."""

import functools
import itertools
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.machine import core_count
from coach_ext.core.spaces import EPISODE_START, Batch, Space
from coach_ext.filters.pipeline import Pipeline
from coach_ext.networks.layout import STATE_INPUT, STATE_OUTPUT
from coach_ext.policy.spec import PolicySpec

NetworkFunction = Callable[[Batch], Batch]


class OnnxNetwork:
    def __init__(self, model: bytes) -> None:
        """`model` is our own, or has passed `require_self_contained`."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Its errors are raised too.
        # Bytes that also read as the runtime's own format would escape the check.
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.intra_op_num_threads = core_count()
        # Spinning threads would take the cores from the simulator, which runs between two calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            model, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
        self.input_shapes = {item.name: item.shape for item in self._session.get_inputs()}
        self.metadata = self._session.get_modelmeta().custom_metadata_map
        self.output_names = [item.name for item in self._session.get_outputs()]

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
                inputs[name] = np.stack(np.split(batch[name], len(pipeline.lags), axis=-1), axis=1)
            if pipeline.raw.kind == "category":
                inputs[name] = inputs[name].astype(np.int64)
        return super().__call__(inputs)


class _History:
    """Each slot's latest frames of one observation."""

    def __init__(self, lags: tuple[int, ...]) -> None:
        self._lags = lags
        self._frames: dict[int, deque[np.ndarray]] = {}

    def stacked(self, frames: np.ndarray, slots: np.ndarray, starts: np.ndarray) -> np.ndarray:
        if len(self._lags) == 1:
            return frames
        stacks = []
        for frame, slot, start in zip(frames, slots.tolist(), starts, strict=True):
            if start:
                self._frames[slot] = deque(maxlen=self._lags[0] + 1)
            kept = self._frames[slot]
            kept.append(frame.copy())
            stacks.append(np.concatenate([kept[max(len(kept) - 1 - lag, 0)] for lag in self._lags], axis=-1))
        return np.stack(stacks)


def decide(
    spec: PolicySpec, network: NetworkFunction, inputs: Batch, state: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """From filtered observations and the policy's state: the action before and after each filter, and the next state.

    Acting runs this on arrays, and exporting on traced ones.
    """
    own, *states = (state[:, start:end] for start, end in itertools.pairwise([0, *spec.state_ends]))
    values: dict[str, Any] = inputs | network(inputs | {STATE_INPUT: own})
    actions: list[Any] = [values.get(ACTION)]
    for index, step in enumerate(spec.chain):
        values[ACTION], states[index] = step.apply(values, states[index], spec.spaces)
        actions.append(values[ACTION])
    kept = [part for part in (values.get(STATE_OUTPUT, own), *states) if part.shape[1]]
    return actions, np.concatenate(kept, axis=1) if kept else state


class PolicyActor:
    def __init__(self, spec: PolicySpec, network: NetworkFunction) -> None:
        self._spec, self._network = spec, network
        self._reader = functools.lru_cache(32)(lambda name, source: spec.pipelines[name].reader(source))
        self._usual_readers = {
            name: item.reader(item.stored if spec.takes_stored_observations else item.raw)
            for name, item in spec.pipelines.items()
        }
        self._histories = {name: _History(pipeline.lags) for name, pipeline in spec.pipelines.items()}
        self._states = np.zeros((0, spec.state_ends[-1]), np.float32)
        self._anti_stall_steps: Counter[int] = Counter()
        #: Whether it must see every step, even one whose action is thrown away.
        self.has_memory = bool(spec.state_ends[-1] or any(len(item.lags) > 1 for item in spec.pipelines.values()))

    def anti_stall_steps(self, slot: int) -> int | None:
        """How often the rule has fired in the slot's episode. None if the policy does not have it."""
        return self._anti_stall_steps[slot] if self._spec.anti_stall else None

    def act(self, observations: Batch, slots: np.ndarray, sources: Mapping[str, Space] | None = None) -> np.ndarray:
        """`sources` are the observations' spaces. By default a task's are raw, and a backend's are the entries."""
        starts, inputs = observations[EPISODE_START], {}
        for name in self._spec.pipelines:
            read = self._reader(name, sources[name]) if sources else self._usual_readers[name]
            inputs[name] = self._histories[name].stacked(read(observations[name]), slots, starts)
        if (missing := int(slots.max()) + 1 - len(self._states)) > 0:
            self._states = np.pad(self._states, [(0, missing), (0, 0)])
        self._states[slots[starts]] = 0
        actions, self._states[slots] = decide(self._spec, self._network, inputs, self._states[slots])
        if self._spec.anti_stall:  # It is the last filter.
            for slot in slots[starts].tolist():
                del self._anti_stall_steps[slot]
            self._anti_stall_steps.update(slots[(actions[-1] != actions[-2]).any(axis=1)].tolist())
        return actions[-1]
