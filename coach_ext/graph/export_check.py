"""Checks an exported graph against the policy that it was made from, for every command and state."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from coach_ext.core.driving_spaces import ACTION, COMMAND
from coach_ext.core.errors import RunError
from coach_ext.core.spaces import Batch, Space
from coach_ext.filters.observation import resize
from coach_ext.filters.pipeline import Pipeline
from coach_ext.networks.layout import STATE_INPUT, STATE_OUTPUT
from coach_ext.policy.runtime import NetworkFunction, decide
from coach_ext.policy.spec import PolicySpec

#: How far an exported action or state may lie from the policy's.
TOLERANCE = 0.01
#: The rows of the one batch that is tried with each command and state.
_ROWS = 12
#: A category that picks no branch may have thousands of values, of which so many are tried.
_MOST_VALUES = 16
_FASTEST_MPS = 8.0
#: A state may count the steps of an episode.
_LONGEST_COUNT = 5000
#: Pictures are noise of this height and width, enlarged. Fine noise would average to the same grey under any crop.
_NOISE_SIZE = (9, 12)
#: A row that differs is tried so often with its numbers moved a little, as rounding might move them.
_NUDGE_COUNT = 16
#: A nudge moves a number by about this share.
_NUDGE_SHARE = 1e-3


def _trial_input(space: Space, random: np.random.Generator) -> np.ndarray:
    """Return `_ROWS` random values of a space."""
    shape = (_ROWS, *space.shape)
    if space.kind == "category":
        return random.integers(len(space.names), size=shape)
    if space.kind == "vector":
        values = random.uniform(0, _FASTEST_MPS, shape)
        values[::3] /= 100  # Some rules apply only to a car that stands.
        return values.astype(space.dtype)
    *stack, height, width, channels = space.shape
    frames = _ROWS * math.prod(stack)
    noise = random.integers(256, size=(frames, *_NOISE_SIZE, channels)).astype(space.dtype)
    return resize(noise, height, width, space).reshape(shape)


def _trial_states(spec: PolicySpec, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield batches of states: an episode's first, small numbers, counts, and each at which a filter changes."""
    state_size = spec.state_size
    shape = (_ROWS, state_size)
    yield np.zeros(shape, np.float32)
    if not state_size:
        return
    yield random.uniform(0, _FASTEST_MPS, shape).astype(np.float32)

    counts = np.rint(np.geomspace(1, _LONGEST_COUNT, _ROWS))
    state = np.zeros(shape, np.float32)
    state[:, spec.network_state_size :] = counts[:, None]
    yield state

    filter_columns = itertools.pairwise(spec.state_ends)
    for action_filter, (first, end) in zip(spec.chain, filter_columns, strict=True):
        for value in action_filter._trial_states():
            state = np.zeros(shape, np.float32)
            state[:, first:end] = value
            yield state


def _trials(spec: PolicySpec, spaces: dict[str, Space], random: np.random.Generator) -> Iterator[Batch]:
    """Yield batches of the graph's inputs. Each state is tried with each value of each category."""
    category_sizes = {name: len(space.names) for name, space in spaces.items() if space.kind == "category"}
    values_to_try = min(max(category_sizes.values(), default=1), _MOST_VALUES)
    observations = {name: _trial_input(space, random) for name, space in spaces.items() if name != STATE_INPUT}
    for state, index in itertools.product(_trial_states(spec, random), range(values_to_try)):
        batch = dict(observations)
        for name, size in category_sizes.items():
            batch[name] = np.full_like(observations[name], index % size)
        if STATE_INPUT in spaces:
            batch[STATE_INPUT] = state
        yield batch


def _filtered(pipeline: Pipeline, values: np.ndarray) -> np.ndarray:
    """Apply a pipeline to an input of the graph. That is [row, ...], or [row, frame, ...] if frames are stacked."""
    read = pipeline.reader(pipeline.raw)
    if len(pipeline.lags) == 1:
        return read(values.astype(pipeline.raw.dtype))
    return np.concatenate([read(frames) for frames in values.swapaxes(0, 1)], axis=-1)


def _nudged(batch: Batch, random: np.random.Generator) -> Batch:
    """Return a batch whose real numbers are moved by a hair, and whose pictures by a grey level."""
    nudged = dict(batch)
    for name, values in batch.items():
        is_picture = values.dtype == np.uint8 and values.ndim == 4
        if values.dtype.kind == "f" and name != STATE_OUTPUT:
            change = _NUDGE_SHARE * (1 + np.abs(values)) * random.uniform(-1, 1, values.shape)
            nudged[name] = (values + change).astype(values.dtype)
        elif is_picture:
            grey_levels = random.integers(-1, 2, values.shape)
            nudged[name] = (values + grey_levels).clip(0, 255).astype(np.uint8)
    return nudged


@dataclass(frozen=True)
class Agreement:
    """How near an export is to its policy."""

    rows: int
    #: The largest difference among the rows that do not lie at a threshold.
    largest_error: float
    #: The rows that differ only because the policy itself jumps there.
    rows_at_a_threshold: int


@dataclass(frozen=True)
class ExportCheck:
    """Compares an exported graph, which holds the filters too, with a network under the filters of `spec`."""

    spec: PolicySpec
    #: The network that the export must agree with.
    network: NetworkFunction

    def run(self, exported: NetworkFunction, spaces: dict[str, Space]) -> Agreement:
        """Try the exported graph, whose inputs have these spaces. Raises RunError if it differs."""
        rows = 0
        rows_at_a_threshold = 0
        largest_error = 0.0
        for raw in _trials(self.spec, spaces, np.random.default_rng(0)):
            inputs = {name: _filtered(pipeline, raw[name]) for name, pipeline in self.spec.inputs.items()}
            inputs.setdefault(COMMAND, np.zeros(_ROWS, np.uint8))  # An older network takes it even if it ignores it.
            state = raw.get(STATE_INPUT, np.zeros((_ROWS, 0), np.float32))
            outputs = exported(raw)
            errors = self._errors(outputs, inputs, state, self.network)
            if errors.max() > TOLERANCE:
                is_excused = self._is_at_threshold(outputs, inputs, state, errors)
                rows_at_a_threshold += int(is_excused.sum())
                errors[is_excused] = 0
            if errors.max() > TOLERANCE:
                raise _disagreement(errors.max(), raw, spaces)
            rows += _ROWS
            largest_error = max(largest_error, float(errors.max()))
        return Agreement(rows, largest_error, rows_at_a_threshold)

    def _errors(self, outputs: Batch, inputs: Batch, state: np.ndarray, network: NetworkFunction) -> np.ndarray:
        """Return for each row how far the export's `outputs` lie from the policy's own, at most."""
        actions, next_state, predictions = decide(self.spec, network, inputs, state)
        differences = [self.spec.actions.errors(outputs[ACTION], actions[-1])]
        if STATE_OUTPUT in outputs:
            differences.append(np.abs(outputs[STATE_OUTPUT] - next_state))
        for name in predictions.keys() & outputs.keys():
            wanted = predictions[name].astype(np.float32).reshape(len(state), -1)
            # A prediction has any unit, so a large one is compared by its share.
            differences.append(np.abs(outputs[name].reshape(wanted.shape) - wanted) / (1 + np.abs(wanted)))
        return np.nan_to_num(np.hstack(differences), nan=np.inf).max(axis=1)

    def _is_at_threshold(self, outputs: Batch, inputs: Batch, state: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Say for each row whether it differs, and a nudge makes the policy itself jump to the export's `outputs`."""
        random = np.random.default_rng(0)

        def nudged_network(batch: Batch) -> Batch:
            return _nudged(self.network(batch), random)

        nudged_errors = [
            self._errors(outputs, _nudged(inputs, random), state, nudged_network) for _ in range(_NUDGE_COUNT)
        ]
        agrees_if_nudged = np.min(nudged_errors, axis=0) <= TOLERANCE
        return np.asarray((errors > TOLERANCE) & agrees_if_nudged)


def _disagreement(largest_error: float, raw: Batch, spaces: dict[str, Space]) -> RunError:
    """Return the error for a trial batch that the export gets wrong. All its rows have the same command."""
    under_command = ""
    if COMMAND in spaces:
        command = spaces[COMMAND].names[raw[COMMAND][0]]
        under_command = f" under {command!r}"
    return RunError(
        f"The exported graph differs from the network by {largest_error:.3g}{under_command}, so nothing was "
        "written. Use `coach_ext.load_policy`, and report this with the preset."
    )
