"""Acting: filters, a network, and the limits of the controls."""

import functools
from collections import Counter, deque
from collections.abc import Callable, Mapping

import numpy as np

from coach_ext.core.driving_spaces import ACTION, MEASUREMENTS, PREDICTED_SPEED, SPEED
from coach_ext.core.machine import core_count
from coach_ext.core.spaces import EPISODE_START, Batch, Space
from coach_ext.policy.contract import Contract

NetworkFunction = Callable[[Batch], Batch]


class OnnxNetwork:
    def __init__(self, model: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = core_count()
        # Spinning threads would take the cores from the simulator, which runs between two calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._names = [item.name for item in self._session.get_inputs()]
        self.output_names = [item.name for item in self._session.get_outputs()]

    def __call__(self, batch: Batch) -> Batch:
        outputs = self._session.run(None, {name: batch[name] for name in self._names})
        return dict(zip(self.output_names, outputs, strict=True))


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


def controls(contract: Contract, inputs: Batch, outputs: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The network's outputs as the environment gets them, and for each row whether the anti-stall rule changed it."""
    space = contract.actions
    limited = outputs[ACTION].clip(space.low, space.high) if space.low else outputs[ACTION]
    actions = contract.pedals.apply(limited.astype(space.dtype), space)
    if not contract.anti_stall:
        return actions, np.zeros(len(actions), bool)
    speeds = inputs[MEASUREMENTS][:, contract.pipelines[MEASUREMENTS].output.names.index(SPEED)]
    return contract.anti_stall.apply(actions, space, speeds, outputs[PREDICTED_SPEED])


class PolicyActor:
    def __init__(self, contract: Contract, network: NetworkFunction) -> None:
        self._contract, self._network = contract, network
        self._reader = functools.lru_cache(32)(lambda name, source: contract.pipelines[name].reader(source))
        self._usual_readers = {
            name: item.reader(item.raw if contract.task else item.entry) for name, item in contract.pipelines.items()
        }
        self._histories = {name: _History(pipeline.lags) for name, pipeline in contract.pipelines.items()}
        self._anti_stall_steps: Counter[int] = Counter()

    def anti_stall_steps(self, slot: int) -> int | None:
        """How often the rule has fired in the slot's episode. None if the policy does not have it."""
        return self._anti_stall_steps[slot] if self._contract.anti_stall else None

    def act(self, observations: Batch, slots: np.ndarray, sources: Mapping[str, Space] | None = None) -> np.ndarray:
        """`sources` are the observations' spaces. By default a task's are raw, and a backend's are the entries."""
        starts, inputs = observations[EPISODE_START], {}
        for name in self._contract.pipelines:
            read = self._reader(name, sources[name]) if sources else self._usual_readers[name]
            inputs[name] = self._histories[name].stacked(read(observations[name]), slots, starts)
        actions, fired = controls(self._contract, inputs, self._network(inputs))
        for slot in slots[starts].tolist():
            del self._anti_stall_steps[slot]
        self._anti_stall_steps.update(slots[fired].tolist())
        return actions
