"""A layout as Keras models: what it predicts, and each head's loss."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from coach_ext.core.declared import is_users
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.spaces import Batch
from coach_ext.data.sampling import MASK, Target
from coach_ext.data.task import ACTING
from coach_ext.networks.buffers import NOISE_PERIOD, Noise, Normaliser
from coach_ext.networks.framework import Model, Tensor, Variable, has_fast_bfloat16, has_gpu, keras, ops, tf
from coach_ext.networks.heads.base import MIDDLEWARE, Tensors
from coach_ext.networks.layers import FAST_LAYERS, explaining
from coach_ext.networks.layout import STATE_INPUT, STATE_OUTPUT, HeadLayout, Layout
from coach_ext.networks.resnet import assign_resnet
from coach_ext.networks.trunk import Trunk

_INPUTS, _WEIGHTS, _STEPS = "inputs:", "weights:", "steps:"


@contextlib.contextmanager
def _building(dtype_policy: str, fast_layers: bool) -> Iterator[None]:
    before, token = keras.config.dtype_policy(), FAST_LAYERS.set(fast_layers)
    keras.config.set_dtype_policy(dtype_policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
        FAST_LAYERS.reset(token)


def rescale_gradient(values: Tensor, factor: float) -> Tensor:
    """The same values, whose gradient is multiplied by `factor` on the way back."""
    return values if factor == 1 else factor * values + tf.stop_gradient((1 - factor) * values)


class Network:
    """One Keras model per block, so that each branch can be sent only the rows that are its own.

    The methods take tensors, or Keras's symbolic ones.
    """

    def __init__(
        self, layout: Layout, mixed_precision: bool = False, *, learns: bool = False, bfloat16: bool | None = False
    ) -> None:
        """One that `learns` has faster layers, which a Keras file could not name. `bfloat16` is the preset's field."""
        self.layout, self.blocks, self._trunks = layout, dict[str, Model](), dict[str, Trunk]()
        has_trunks = learns and not (layout.is_light or mixed_precision or has_gpu())
        with _building("mixed_float16" if mixed_precision else "float32", learns and not layout.is_light):
            for name, stack in layout.stacks().items():
                if has_trunks and name in layout.embedders and stack.trunk:
                    # A user's layer may mix in float32 constants, or call an operation that has no such kernel.
                    is_faster = has_fast_bfloat16() and not any(
                        is_users(leaf) for layer in stack.trunk for leaf in layer.leaf_layers()
                    )
                    self._trunks[name] = Trunk(stack, is_faster if bfloat16 is None else bfloat16)
                self.blocks[name] = self._trunks[name].block if name in self._trunks else stack.build()
        shapes = {(name, ""): layout.spaces[name].shape for name in sorted(layout.normalised)}
        shapes |= {(name, key): shape for name, item in layout.heads.items() for key, shape in item.normalised.items()}
        #: By embedder and "", or by head and target.
        self._normalisers = {key: Normaliser(shape) for key, shape in shapes.items()}
        for (name, key), normaliser in self._normalisers.items():
            self.blocks[f"{name} {key or 'input'} statistics"] = normaliser.block
        if layout.has_noise:
            self._noise = Noise()
            self.blocks["noise"] = self._noise.block
        for name in layout.frozen:
            self.blocks[name].trainable = False  # Which also stops its batch norm from learning statistics.
        self.trainable_variables = [variable for model in self.blocks.values() for variable in model.trainable_weights]

    def weights(self) -> dict[str, Variable]:
        """With batch-norm statistics, as "<block>/<index>"."""
        return {
            f"{name}/{index}": variable
            for name, model in self.blocks.items()
            for index, variable in enumerate(model.weights)
        }

    def random_states(self) -> list[Variable]:
        """Those of the dropout layers."""
        weights = set(map(id, self.weights().values()))
        return [
            variable for model in self.blocks.values() for variable in model.variables if id(variable) not in weights
        ]

    def load_blocks(self, weights: Mapping[str, Any]) -> list[str]:
        """Take each block that `weights` holds in the same shapes, and return their names."""
        own, loaded = self.weights(), []
        for block in self.blocks:
            ours, theirs = (
                {name: tuple(value.shape) for name, value in group.items() if name.rpartition("/")[0] == block}
                for group in (own, weights)
            )
            if ours == theirs:
                loaded.append(block)
                for name in ours:
                    own[name].assign(weights[name])
        return loaded

    def load_resnet(self, block: str, tensors: Mapping[str, np.ndarray]) -> None:
        (model,) = (layer for layer in self.blocks[block].layers if isinstance(layer, keras.Model))
        assign_resnet(model, self.layout.pretrained()[block].depth, tensors)

    @property
    def normalised_fields(self) -> set[str]:
        """The keys of the batch that `fit_statistics` takes."""
        targets = [self.layout.heads[name].head.targets()[key] for name, key in self._normalisers if key]
        origins = {target.relative_to[0] for target in targets if target.relative_to}
        return {*self.layout.normalised, *origins, *(target.batch_key for target in targets)}

    def fit_statistics(self, batch: Batch) -> None:
        for (name, key), normaliser in self._normalisers.items():
            normaliser.fit(_target(batch, self.layout.heads[name], key) if key else batch[name])

    def _targets(self, batch: Tensors, name: str) -> Tensors:
        """As a head gets them."""
        item, found = self.layout.heads[name], {}
        for key, target in item.head.targets().items():
            values, normaliser = _target(batch, item, key), self._normalisers.get((name, key))
            found[key] = normaliser.apply(values) if normaliser else values
            if target.steps != 0:
                found[key + MASK] = batch[target.batch_key + MASK]
        return found

    def _restored(self, values: Tensor, batch: Tensors, name: str, key: str) -> Tensor:
        """A head's prediction, in the units of the field if it has a target's name."""
        target, normaliser = self.layout.heads[name].head.targets().get(key), self._normalisers.get((name, key))
        values = normaliser.undo(values) if normaliser else values
        return values + _origin(batch, target) if target and target.relative_to else values

    def _joined(self, features: Tensors, item: HeadLayout) -> Tensor:
        parts = [features[source] for source in item.sources]
        if (size := item.noise_size) and _STEPS in features:
            parts.append(Noise.of_steps(features[_STEPS], size))
        elif size:
            parts.append(self._noise.fresh(tf.shape(parts[0])[0], size))
        return ops.concatenate(parts, axis=1)

    def _embedded(self, name: str, values: Tensor, training: bool) -> Tensor:
        space = self.layout.spaces[name]
        if training and name in self._trunks:
            return self._trunks[name].train(values, self.layout.scales[name])
        if normaliser := self._normalisers.get((name, "")):
            values = normaliser.apply(values)
        if space.kind == "category":
            values = ops.one_hot(ops.cast(values, "int64"), len(space.names))
        elif not space.shape:
            values = ops.expand_dims(values, 1)
        return self.blocks[name](ops.cast(values, "float32") * (1 / self.layout.scales[name]), training=training)

    def _recur(self, shared: Tensor, state: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        ends = list(itertools.accumulate(layer.state_size for layer in self.layout.middleware.recurrent))
        states = [state[:, start:end] for start, end in itertools.pairwise([0, *ends])]
        features, *states = self.blocks[MIDDLEWARE]([shared, *states], training=training)
        return features, ops.concatenate(states, axis=1)

    def _recur_in_window(self, shared: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """`states` are those built from the last 1, 2, ... frames. Each takes this frame, and the longest one acts."""
        steps, size = self.layout.window_steps, self.layout.recurrent_size
        states = ops.concatenate([0 * states[:, :size], states[:, : steps * size]], axis=1)
        copies = ops.reshape(ops.concatenate([shared] * (steps + 1), axis=1), (-1, shared.shape[1]))
        features, states = self._recur(copies, ops.reshape(states, (-1, size)), training=False)
        features = ops.reshape(features, (-1, steps + 1, features.shape[1]))[:, steps]
        return features, ops.reshape(states, (-1, (steps + 1) * size))[:, : steps * size]

    def _state_after_past(self, batch: Tensors, training: bool) -> Tensor:
        """It begins at 0, and stays so up to the episode's first frame."""
        past, parts = self.layout.past, []
        mask = batch[next(iter(past.values())).batch_key + MASK]
        for name, target in past.items():
            frames = self._embedded(
                name, tf.reshape(batch[target.batch_key], (-1, *self.layout.spaces[name].shape)), training
            )
            parts.append(tf.reshape(frames, (-1, mask.shape[1], frames.shape[1])))
        state = tf.zeros((tf.shape(mask)[0], self.layout.recurrent_size))
        for step, shared in enumerate(tf.unstack(tf.concat(parts, axis=2), axis=1)):
            state = self._recur(shared, state, training)[1] * mask[:, step, None]
        return state

    def features(self, batch: Tensors, training: bool) -> Tensors:
        """The output of each embedder and of the middleware, by name, and the next state if there is one."""
        found = {name: self._embedded(name, batch[name], training) for name in self.layout.embedders}
        shared = ops.concatenate([found[name] for name in self.layout.shared], axis=1)
        if self.layout.has_noise and not training:
            found[_STEPS] = batch[STATE_INPUT][:, -1] if STATE_INPUT in batch else 0 * shared[:, 0]
        if not self.layout.recurrent_size:
            return found | {MIDDLEWARE: self.blocks[MIDDLEWARE](shared, training=training)}
        state = batch[STATE_INPUT] if STATE_INPUT in batch else self._state_after_past(batch, training)
        if STATE_INPUT in batch and self.layout.window_steps:
            found[MIDDLEWARE], found[STATE_OUTPUT] = self._recur_in_window(shared, state)
        else:
            found[MIDDLEWARE], found[STATE_OUTPUT] = self._recur(shared, state, training)
        return found

    def _forward(self, item: HeadLayout, block: str, inputs: Tensor, targets: Tensors | None, training: bool) -> Tensor:
        head = item.branches[block][0]
        inputs = rescale_gradient(inputs, head.rescale_gradient_from_head_by_factor if training else 1)
        with explaining(head, "its `forward` fails"):
            return head.forward(functools.partial(self.blocks[block], training=training), inputs, targets, item.spaces)

    def head_outputs(self, batch: Tensors, training: bool) -> Tensors:
        """By block, for an agent that has a loss of its own."""
        features = self.features(batch, training)
        return {
            block: self._forward(item, block, self._joined(features, item), None, training)
            for item in self.layout.heads.values()
            for block in item.branches
        }

    def losses(self, batch: Tensors) -> Tensors:
        """By head, its weighted mean loss. A branch sees only its command's rows, and a team's agent only its turns."""
        features, found = self.features(batch, training=True), {}
        for name, item in self.layout.heads.items():
            joined, parts = self._joined(features, item), []
            whole = {**self._targets(batch, name), _INPUTS: joined, _WEIGHTS: tf.ones(tf.shape(joined)[:1])}
            if item.agent:
                whole[_WEIGHTS] = tf.cast(batch[ACTING][:, item.agent[0]], tf.float32)
            split = {key: [values] for key, values in whole.items()}
            if (count := len(item.branches)) > 1:
                commands = tf.cast(batch[str(self.layout.command)], tf.int32)
                split = {key: tf.dynamic_partition(values, commands, count) for key, values in whole.items()}
            for index, (block, (head, _)) in enumerate(item.branches.items()):
                targets = {key: values[index] for key, values in split.items()}
                inputs, weights = targets.pop(_INPUTS), targets.pop(_WEIGHTS)
                outputs = self._forward(item, block, inputs, targets, training=True)
                shapes = ", ".join(f"{key} {values.shape}" for key, values in {"outputs": outputs, **targets}.items())
                with explaining(head, f"its `losses` fails on {shapes}"):
                    losses = tf.convert_to_tensor(head.losses(outputs, targets, item.spaces))
                if not losses.shape.is_compatible_with(weights.shape):
                    raise head.error("", f"its losses have the shape {losses.shape}. Return one for each row.")
                parts.append(head.loss_weight * tf.reduce_sum(losses * weights))
            found[name] = tf.add_n(parts) / tf.cast(tf.shape(joined)[0], tf.float32)
        return found

    def act(self, batch: Tensors) -> Tensors:
        """What a saved policy computes: the predictions by name, and the next state if there is one."""
        features, found, team = self.features(batch, training=False), dict[str, Tensor](), defaultdict(list)
        for head_name, item in self.layout.heads.items():
            predictions = []
            for block, (head, _) in item.branches.items():
                outputs = self._forward(item, block, self._joined(features, item), None, training=False)
                with explaining(head, f"its `predict` fails on outputs of {outputs.shape}"):
                    predictions.append(dict(head.predict(outputs, item.spaces)))
            for name in predictions[0]:
                values = _of_command([branch[name] for branch in predictions], batch.get(str(self.layout.command)))
                values = self._restored(values, batch, head_name, name)
                if item.agent:
                    team[name].append(values if len(values.shape) > 1 else ops.expand_dims(values, 1))
                elif name in found and item.head.acts:
                    raise item.head.error(
                        "", f"another head predicts {name!r} too. Rename one's, and add an action filter."
                    )
                else:
                    found.setdefault(name, values)
        found |= {name: ops.concatenate(parts, axis=-1) for name, parts in team.items()}
        state = [features[STATE_OUTPUT]] if self.layout.recurrent_size else []
        if self.layout.has_noise:
            steps = ops.expand_dims(features[_STEPS], 1) + 1
            state.append(steps * ops.cast(steps < NOISE_PERIOD, "float32"))
        return found | ({STATE_OUTPUT: ops.concatenate(state, axis=1)} if state else {})

    def as_model(self) -> Model:
        """`act` as one model of Keras's own layers, which loads without coach-ext."""
        spaces = self.layout.acting_inputs
        values = {name: keras.Input(space.shape, dtype=space.dtype, name=name) for name, space in spaces.items()}
        return keras.Model(values, self.act(values))


def _origin(batch: Tensors, target: Target) -> Tensor:
    """What a relative target is counted from, in a shape that can be added to it."""
    assert target.relative_to
    name, columns = target.relative_to
    origin = ops.cast(batch[name], "float32")
    origin = origin if columns is None else ops.take(origin, np.array(columns) % origin.shape[1], axis=1)
    return ops.expand_dims(origin, 1) if np.ndim(target.steps) else origin


def _target(batch: Tensors, item: HeadLayout, key: str) -> Tensor:
    """Before it is normalised."""
    target = item.head.targets()[key]
    values = batch[target.batch_key]
    if item.agent and target.field == ACTION:
        columns = item.agent[1]
        values = values[..., columns if item.spaces[ACTION].shape else columns.start]
    return ops.cast(values, "float32") - _origin(batch, target) if target.relative_to else values


def _of_command(branches: list[Tensor], commands: Tensor) -> Tensor:
    """Each row from its command's branch."""
    if len(branches) == 1:
        return branches[0]
    chosen = ops.cast(ops.one_hot(ops.cast(commands, "int64"), len(branches)), branches[0].dtype)
    return ops.sum(
        ops.stack(branches, axis=1) * ops.reshape(chosen, (-1, len(branches), *[1] * len(branches[0].shape[1:]))),
        axis=1,
    )
