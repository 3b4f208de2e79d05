"""A layout as Keras models: what it predicts, and each head's loss."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from coach_ext.core.declared import is_users
from coach_ext.core.spaces import Batch
from coach_ext.data.sampling import MASK
from coach_ext.data.task import ACTING
from coach_ext.networks.buffers import NOISE_PERIOD, Noise
from coach_ext.networks.framework import Model, Tensor, Variable, has_fast_bfloat16, has_gpu, keras, ops, tf
from coach_ext.networks.head_layout import HeadLayout
from coach_ext.networks.heads.base import MIDDLEWARE, Tensors
from coach_ext.networks.layers import FAST_LAYERS, Shape, Stack, explaining
from coach_ext.networks.layout import STATE_INPUT, STATE_OUTPUT, Layout
from coach_ext.networks.normalisation import Normalisation
from coach_ext.networks.recurrence import RecurrentMiddleware
from coach_ext.networks.resnet import assign_resnet
from coach_ext.networks.trunk import Trunk

#: Beside a head's targets: its inputs, and each row's weight in the loss. The colons keep them apart from any target.
_INPUTS = "inputs:"
_ROW_WEIGHTS = "weights:"
#: Beside the blocks' outputs, in acting: the count of steps that chooses each row's noise.
_NOISE_STEPS = "steps:"


@contextlib.contextmanager
def _building(dtype_policy: str, fast_layers: bool) -> Iterator[None]:
    """Give these settings to the layers that are built inside the `with` block."""
    outer_policy = keras.config.dtype_policy()
    token = FAST_LAYERS.set(fast_layers)
    keras.config.set_dtype_policy(dtype_policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(outer_policy)
        FAST_LAYERS.reset(token)


def rescale_gradient(values: Tensor, factor: float) -> Tensor:
    """Return the same values, whose gradient is multiplied by `factor` on the way back."""
    if factor == 1:
        return values
    return factor * values + tf.stop_gradient((1 - factor) * values)


class Network:
    """One Keras model per block, so that each branch can be sent only the rows that are its own.

    The methods take tensors, or Keras's symbolic ones.
    """

    def __init__(
        self, layout: Layout, mixed_precision: bool = False, *, learns: bool = False, bfloat16: bool | None = False
    ) -> None:
        """Build every block with new weights.

        A network that `learns` has faster layers, which a Keras file could not name. `mixed_precision` and `bfloat16`
        are the fields of `NetworkParameters`.
        """
        self.layout = layout
        self.blocks: dict[str, Model] = {}
        self._trunks: dict[str, Trunk] = {}
        has_trunks = learns and not (layout.is_light or mixed_precision or has_gpu())
        dtype_policy = "mixed_float16" if mixed_precision else "float32"
        with _building(dtype_policy, fast_layers=learns and not layout.is_light):
            for name, stack in layout.stacks().items():
                if has_trunks and name in layout.embedders and stack.trunk:
                    self._trunks[name] = Trunk(stack, _suits_bfloat16(stack) if bfloat16 is None else bfloat16)
                    self.blocks[name] = self._trunks[name].block
                else:
                    self.blocks[name] = stack.build()
        self._recurrent = RecurrentMiddleware(layout, self.blocks[MIDDLEWARE])
        self._normalisation = Normalisation(layout)
        self.blocks |= self._normalisation.blocks()
        if layout.has_noise:
            self._noise = Noise()
            self.blocks["noise"] = self._noise.block
        for name in layout.frozen:
            self.blocks[name].trainable = False  # This also stops its batch norm from learning statistics.
        self.trainable_variables = [variable for model in self.blocks.values() for variable in model.trainable_weights]

    def weights(self) -> dict[str, Variable]:
        """Return every weight, batch norm's statistics included, under the name "<block>/<index>"."""
        return {
            f"{name}/{index}": variable
            for name, model in self.blocks.items()
            for index, variable in enumerate(model.weights)
        }

    def random_states(self) -> list[Variable]:
        """Return the states of the generators of dropout and noise, which are the variables that are no weights."""
        weight_ids = {id(weight) for weight in self.weights().values()}
        variables = [variable for model in self.blocks.values() for variable in model.variables]
        return [variable for variable in variables if id(variable) not in weight_ids]

    def load_blocks(self, weights: Mapping[str, np.ndarray]) -> list[str]:
        """Take each block that `weights` holds in the same shapes, and return their names."""
        variables = self.weights()
        loaded = []
        for block in self.blocks:
            shapes = _shapes_in_block(variables, block)
            if shapes == _shapes_in_block(weights, block):
                loaded.append(block)
                for name in shapes:
                    variables[name].assign(weights[name])
        return loaded

    def load_resnet(self, block: str, tensors: Mapping[str, np.ndarray]) -> None:
        """Give the ResNet in this embedder its pretrained weights, which have timm's names."""
        (resnet,) = (layer for layer in self.blocks[block].layers if isinstance(layer, keras.Model))
        assign_resnet(resnet, self.layout.pretrained()[block].depth, tensors)

    @property
    def normalised_fields(self) -> set[str]:
        """The keys of the batch that `fit_statistics` takes."""
        return self._normalisation.needed_fields()

    def fit_statistics(self, batch: Batch) -> None:
        """Take the means and deviations of the normalised inputs and targets from this sample of the dataset."""
        self._normalisation.fit(batch)

    def features(self, batch: Tensors, training: bool) -> Tensors:
        """Return the output of each embedder and of the middleware, by name, and the next state if there is one.

        A recurrent network takes its state from the batch, or else builds it from the batch's past frames.
        """
        features = {name: self._embed(name, batch[name], training) for name in self.layout.embedders}
        embedding = ops.concatenate([features[name] for name in self.layout.shared], axis=1)
        has_state = STATE_INPUT in batch
        if self.layout.has_noise and not training:
            # The count is the state's last number. Without a state, every row is at step 0.
            features[_NOISE_STEPS] = batch[STATE_INPUT][:, -1] if has_state else 0 * embedding[:, 0]
        if not self.layout.recurrent_size:
            return features | {MIDDLEWARE: self.blocks[MIDDLEWARE](embedding, training=training)}
        state = batch[STATE_INPUT] if has_state else self._state_after_past(batch, training)
        if has_state and self.layout.window_steps:
            output, next_state = self._recurrent.step_in_window(embedding, state)
        else:
            output, next_state = self._recurrent.step(embedding, state, training)
        return features | {MIDDLEWARE: output, STATE_OUTPUT: next_state}

    def _embed(self, name: str, values: Tensor, training: bool) -> Tensor:
        """Return an embedder's (rows, features), for a batch of its filtered observation."""
        space = self.layout.spaces[name]
        scale = self.layout.scales[name]
        block = self.layout.block_of(name)
        if training and block in self._trunks:
            return self._trunks[block].train(values, scale)
        values = self._normalisation.embedder_input(name, values)
        if space.kind == "category":
            values = ops.one_hot(ops.cast(values, "int64"), len(space.names))
        elif not space.shape:
            values = ops.expand_dims(values, 1)
        return self.blocks[block](ops.cast(values, "float32") * (1 / scale), training=training)

    def _state_after_past(self, batch: Tensors, training: bool) -> Tensor:
        """Return the recurrent state that the batch's past frames lead to."""
        past = self.layout.past
        any_input = next(iter(past.values()))  # All inputs have the same steps, and so the same mask.
        mask = batch[any_input.batch_key + MASK]
        steps = mask.shape[1]
        embeddings = []
        for name, target in past.items():
            # Each step gets a row of its own, so that one call embeds them all.
            frames = tf.reshape(batch[target.batch_key], (-1, *self.layout.spaces[name].shape))
            embedded = self._embed(name, frames, training)
            embeddings.append(tf.reshape(embedded, (-1, steps, embedded.shape[1])))
        return self._recurrent.state_after(tf.concat(embeddings, axis=2), mask, training)

    def _head_inputs(self, features: Tensors, head_layout: HeadLayout) -> Tensor:
        """Return the outputs of a head's sources, and then any noise that it takes, as one (rows, numbers)."""
        parts = [features[source] for source in head_layout.sources]
        noise_size = head_layout.noise_size
        if noise_size and _NOISE_STEPS in features:
            parts.append(Noise.of_steps(features[_NOISE_STEPS], noise_size))
        elif noise_size:
            rows = tf.shape(parts[0])[0]
            parts.append(self._noise.fresh(rows, noise_size))
        return ops.concatenate(parts, axis=1)

    def _forward(
        self, head_layout: HeadLayout, block: str, inputs: Tensor, targets: Tensors | None, training: bool
    ) -> Tensor:
        """Return the outputs of one branch of a head."""
        head = head_layout.branches[block].head
        if training:
            inputs = rescale_gradient(inputs, head.rescale_gradient_from_head_by_factor)
        layers = functools.partial(self.blocks[block], training=training)
        with explaining(head, "its `forward` fails"):
            return head.forward(layers, inputs, targets, head_layout.spaces)

    def head_outputs(self, batch: Tensors, training: bool) -> Tensors:
        """Return the outputs of every head's blocks, by block, for an agent that has a loss of its own."""
        features = self.features(batch, training)
        outputs = {}
        for head_layout in self.layout.heads.values():
            for block in head_layout.branches:
                inputs = self._head_inputs(features, head_layout)
                outputs[block] = self._forward(head_layout, block, inputs, targets=None, training=training)
        return outputs

    def losses(self, batch: Tensors) -> Tensors:
        """Return each head's weighted mean loss, by name."""
        features = self.features(batch, training=True)
        return {name: self._head_loss(name, features, batch) for name in self.layout.heads}

    def _head_loss(self, name: str, features: Tensors, batch: Tensors) -> Tensor:
        """Return a mean over all rows. A branch sees only its command's rows, and a team's agent only its turns."""
        head_layout = self.layout.heads[name]
        inputs = self._head_inputs(features, head_layout)
        rows = self._normalisation.head_targets(batch, name)
        rows[_INPUTS] = inputs
        rows[_ROW_WEIGHTS] = tf.ones(tf.shape(inputs)[:1])
        if head_layout.agent:
            rows[_ROW_WEIGHTS] = tf.cast(batch[ACTING][:, head_layout.agent.position], tf.float32)
        rows_by_branch = self._split_by_command(rows, batch, len(head_layout.branches))
        totals = [
            self._branch_loss(head_layout, block, branch_rows)
            for block, branch_rows in zip(head_layout.branches, rows_by_branch, strict=True)
        ]
        return tf.add_n(totals) / tf.cast(tf.shape(inputs)[0], tf.float32)

    def _split_by_command(self, rows: Tensors, batch: Tensors, branch_count: int) -> list[Tensors]:
        """Return each branch's share of `rows`, by the batch's commands. A single branch gets them all."""
        if branch_count == 1:
            return [rows]
        commands = tf.cast(batch[str(self.layout.command)], tf.int32)
        partitions = {key: tf.dynamic_partition(values, commands, branch_count) for key, values in rows.items()}
        return [{key: parts[branch] for key, parts in partitions.items()} for branch in range(branch_count)]

    def _branch_loss(self, head_layout: HeadLayout, block: str, rows: Tensors) -> Tensor:
        """Return the weighted sum of a branch's losses. `rows` has its inputs, its rows' weights and its targets."""
        head = head_layout.branches[block].head
        targets = dict(rows)
        inputs = targets.pop(_INPUTS)
        row_weights = targets.pop(_ROW_WEIGHTS)
        outputs = self._forward(head_layout, block, inputs, targets, training=True)
        shapes = ", ".join(f"{key} {values.shape}" for key, values in {"outputs": outputs, **targets}.items())
        with explaining(head, f"its `losses` fails on {shapes}"):
            losses = tf.convert_to_tensor(head.losses(outputs, targets, head_layout.spaces))
        if not losses.shape.is_compatible_with(row_weights.shape):
            raise head.error("", f"its losses have the shape {losses.shape}. Return one for each row.")
        return head.loss_weight * tf.reduce_sum(losses * row_weights)

    def act(self, batch: Tensors) -> Tensors:
        """Return what a saved policy computes: the predictions by name, and the next state if there is one."""
        features = self.features(batch, training=False)
        outputs: Tensors = {}
        team_parts = defaultdict(list)
        for head_name, head_layout in self.layout.heads.items():
            for name, values in self._predictions(head_name, features, batch):
                if head_layout.agent:
                    team_parts[name].append(values if len(values.shape) > 1 else ops.expand_dims(values, 1))
                elif name not in outputs:
                    outputs[name] = values
                elif head_layout.head.acts:  # An auxiliary head gives way to an earlier head instead.
                    raise head_layout.head.error(
                        "", f"another head predicts {name!r} too. Rename one's, and add an action filter."
                    )
        for name, parts in team_parts.items():
            outputs[name] = ops.concatenate(parts, axis=-1)
        if self.layout.state_size:
            outputs[STATE_OUTPUT] = self._next_state(features)
        return outputs

    def _predictions(self, head_name: str, features: Tensors, batch: Tensors) -> Iterator[tuple[str, Tensor]]:
        """Yield a head's predictions with their names, in the fields' units, each row from its command's branch."""
        head_layout = self.layout.heads[head_name]
        by_branch = []
        for block, branch in head_layout.branches.items():
            inputs = self._head_inputs(features, head_layout)
            outputs = self._forward(head_layout, block, inputs, targets=None, training=False)
            with explaining(branch.head, f"its `predict` fails on outputs of {outputs.shape}"):
                by_branch.append(dict(branch.head.predict(outputs, head_layout.spaces)))
        commands = batch.get(str(self.layout.command))
        for name in by_branch[0]:
            values = _select_by_command([predictions[name] for predictions in by_branch], commands)
            yield name, self._normalisation.in_field_units(values, batch, head_name, name)

    def _next_state(self, features: Tensors) -> Tensor:
        """Return the recurrent layers' next state, and then the noise's next count, which wraps round to 0."""
        parts = []
        if self.layout.recurrent_size:
            parts.append(features[STATE_OUTPUT])
        if self.layout.has_noise:
            steps = ops.expand_dims(features[_NOISE_STEPS], 1) + 1
            parts.append(steps * ops.cast(steps < NOISE_PERIOD, "float32"))
        return ops.concatenate(parts, axis=1)

    def as_model(self) -> Model:
        """Return `act` as one model of Keras's own layers, which loads without coach-ext."""
        spaces = self.layout.acting_inputs
        inputs = {name: keras.Input(space.shape, dtype=space.dtype, name=name) for name, space in spaces.items()}
        return keras.Model(inputs, self.act(inputs))


def _suits_bfloat16(stack: Stack) -> bool:
    """Say whether an embedder's convolutions train faster in bfloat16, and are sure to work in it."""
    # A user's layer may mix in float32 constants, or call an operation that has no such kernel.
    has_users_layer = any(is_users(leaf) for layer in stack.trunk for leaf in layer.leaf_layers())
    return has_fast_bfloat16() and not has_users_layer


def _shapes_in_block(weights: Mapping[str, Variable | np.ndarray], block: str) -> dict[str, Shape]:
    """Return the shapes of those weights whose names are "<block>/<index>"."""
    return {name: tuple(weight.shape) for name, weight in weights.items() if name.rpartition("/")[0] == block}


def _select_by_command(branches: list[Tensor], commands: Tensor) -> Tensor:
    """Return (rows, *shape), with each row from its command's branch. Every branch has a value for every row."""
    if len(branches) == 1:
        return branches[0]
    is_chosen = ops.cast(ops.one_hot(ops.cast(commands, "int64"), len(branches)), branches[0].dtype)
    stacked = ops.stack(branches, axis=1)
    broadcast_axes = [1] * len(branches[0].shape[1:])
    mask = ops.reshape(is_chosen, (-1, len(branches), *broadcast_axes))
    return ops.sum(stacked * mask, axis=1)
