"""Checks an exported graph against the policy that it was made from, for every command and state."""

import itertools
import math
from collections.abc import Callable, Iterator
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

TOLERANCE = 0.01
#: Of one batch, which is tried with each command.
_ROWS = 12
#: A category that picks no branch may have thousands of values, of which so many are tried.
_MOST_VALUES = 16
_FASTEST_MPS = 8.0
#: A state may count the steps of an episode.
_LONGEST_COUNT = 5000
#: A row that differs is tried so often with its numbers moved by about this share, as rounding might move them.
_NUDGES, _NUDGE = 16, 1e-3


def _trial_input(space: Space, random: np.random.Generator) -> np.ndarray:
    shape = (_ROWS, *space.shape)
    if space.kind == "category":
        return random.integers(len(space.names), size=shape)
    if space.kind == "vector":
        values = random.uniform(0, _FASTEST_MPS, shape)
        values[::3] /= 100  # Some rules apply only to a car that stands.
        return values.astype(space.dtype)
    # Coarse, since fine noise would average to the same grey under any crop.
    *stack, height, width, channels = space.shape
    coarse = random.integers(256, size=(_ROWS * math.prod(stack), 9, 12, channels)).astype(space.dtype)
    return resize(coarse, height, width, space).reshape(shape)


def _trial_states(spec: PolicySpec, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield batches of states: an episode's first, small numbers, counts, and each at which a filter changes."""
    shape = (_ROWS, spec.state_ends[-1])
    yield np.zeros(shape, np.float32)
    if not spec.state_ends[-1]:
        return
    yield random.uniform(0, _FASTEST_MPS, shape).astype(np.float32)
    filter_columns = list(itertools.pairwise(spec.state_ends))
    counts = np.zeros(shape, np.float32)
    counts[:, spec.network_state_size :] = np.rint(np.geomspace(1, _LONGEST_COUNT, _ROWS))[:, None]
    yield counts
    for step, (first, end) in zip(spec.chain, filter_columns, strict=True):
        for value in step._trial_states():
            state = np.zeros(shape, np.float32)
            state[:, first:end] = value
            yield state


def _trials(spec: PolicySpec, spaces: dict[str, Space], random: np.random.Generator) -> Iterator[Batch]:
    """Yield batches of the graph's inputs. Each state is tried with each value of each category."""
    categories = {name: space for name, space in spaces.items() if space.kind == "category"}
    count = min(max((len(space.names) for space in categories.values()), default=1), _MOST_VALUES)
    seen = {name: _trial_input(space, random) for name, space in spaces.items() if name != STATE_INPUT}
    for state, index in itertools.product(_trial_states(spec, random), range(count)):
        chosen = {name: np.full_like(seen[name], index % len(space.names)) for name, space in categories.items()}
        yield seen | chosen | ({STATE_INPUT: state} if STATE_INPUT in spaces else {})


def _filtered(pipeline: Pipeline, values: np.ndarray) -> np.ndarray:
    read = pipeline.reader(pipeline.raw)
    if len(pipeline.lags) == 1:
        return read(values.astype(pipeline.raw.dtype))
    return np.concatenate([read(frames) for frames in values.swapaxes(0, 1)], axis=-1)


def _nudged(batch: Batch, random: np.random.Generator) -> Batch:
    """Move real numbers by a hair, and pictures by a grey level."""
    nudged = dict(batch)
    for name, values in batch.items():
        if values.dtype.kind == "f" and name != STATE_OUTPUT:
            change = _NUDGE * (1 + np.abs(values)) * random.uniform(-1, 1, values.shape)
            nudged[name] = (values + change).astype(values.dtype)
        elif values.dtype == np.uint8 and values.ndim == 4:
            nudged[name] = (values + random.integers(-1, 2, values.shape)).clip(0, 255).astype(np.uint8)
    return nudged


@dataclass(frozen=True)
class Agreement:
    """How near an export is to its policy."""

    rows: int
    #: Among the rows that do not lie at a threshold.
    largest_error: float
    rows_at_a_threshold: int


@dataclass(frozen=True)
class ExportCheck:
    spec: PolicySpec
    #: The network that the export must agree with.
    network: NetworkFunction

    def _errors(self, found: Batch, inputs: Batch, state: np.ndarray, network: NetworkFunction) -> np.ndarray:
        """Return each row's largest difference from the policy, in the action and in the next state."""
        actions, next_state = decide(self.spec, network, inputs, state)
        differences = [self.spec.actions.errors(found[ACTION], actions[-1])]
        if STATE_OUTPUT in found:
            differences.append(np.abs(found[STATE_OUTPUT] - next_state))
        return np.nan_to_num(np.hstack(differences), nan=np.inf).max(axis=1)

    def _is_at_threshold(self, found: Batch, inputs: Batch, state: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Say for each row whether a nudge makes the policy itself jump to what the export gives."""
        random = np.random.default_rng(0)

        def nudged_network(batch: Batch) -> Batch:
            return _nudged(self.network(batch), random)

        nudged = [self._errors(found, _nudged(inputs, random), state, nudged_network) for _ in range(_NUDGES)]
        return np.asarray((errors > TOLERANCE) & (np.min(nudged, axis=0) <= TOLERANCE))

    def run(self, exported: Callable[[Batch], Batch], spaces: dict[str, Space]) -> Agreement:
        """Try the exported graph, whose inputs have these spaces. Raises RunError if it differs."""
        rows, excused, largest = 0, 0, 0.0
        for raw in _trials(self.spec, spaces, np.random.default_rng(0)):
            inputs = {name: _filtered(pipeline, raw[name]) for name, pipeline in self.spec.inputs.items()}
            inputs.setdefault(COMMAND, np.zeros(_ROWS, np.uint8))  # An older network takes it even if it ignores it.
            state = raw.get(STATE_INPUT, np.zeros((_ROWS, 0), np.float32))
            found = exported(raw)
            errors = self._errors(found, inputs, state, self.network)
            if errors.max() > TOLERANCE:
                is_excused = self._is_at_threshold(found, inputs, state, errors)
                excused += int(is_excused.sum())
                errors[is_excused] = 0
            if errors.max() > TOLERANCE:
                command = f" under {spaces[COMMAND].names[raw[COMMAND][0]]!r}" if COMMAND in spaces else ""
                raise RunError(
                    f"The exported graph differs from the network by {errors.max():.3g}{command}, so nothing was "
                    "written. Use `coach_ext.load_policy`, and report this with the preset."
                )
            rows += _ROWS
            largest = max(largest, float(errors.max()))
        return Agreement(rows, largest, excused)
