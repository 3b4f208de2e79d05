"""The units in which a network works: normalised inputs, and targets that are relative or normalised."""

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.spaces import Batch
from coach_ext.data.sampling import MASK, Target
from coach_ext.networks.buffers import Normaliser
from coach_ext.networks.framework import KerasLayer, Tensor, ops
from coach_ext.networks.head_layout import HeadLayout
from coach_ext.networks.heads.base import Tensors
from coach_ext.networks.layout import Layout


class Normalisation:
    """Converts a batch's fields into the units of a network, and its predictions back into those of the fields."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._of_inputs = {name: Normaliser(layout.spaces[name].shape) for name in sorted(layout.normalised)}
        #: The keys are a head's name, and the name of one of its targets.
        self._of_targets: dict[tuple[str, str], Normaliser] = {}
        for head_name, head_layout in layout.heads.items():
            for target_name, shape in head_layout.normalised.items():
                self._of_targets[head_name, target_name] = Normaliser(shape)

    def blocks(self) -> dict[str, KerasLayer]:
        """Return the layers that hold the statistics, under their names in checkpoints."""
        blocks = {f"{name} input statistics": normaliser.block for name, normaliser in self._of_inputs.items()}
        for (head_name, target_name), normaliser in self._of_targets.items():
            blocks[f"{head_name} {target_name} statistics"] = normaliser.block
        return blocks

    def needed_fields(self) -> set[str]:
        """Return the keys of the batch that `fit` takes."""
        targets = [self._targets_of(head_name)[target_name] for head_name, target_name in self._of_targets]
        origins = {target.relative_to[0] for target in targets if target.relative_to}
        return {*self._layout.normalised, *origins, *(target.batch_key for target in targets)}

    def fit(self, batch: Batch) -> None:
        """Take every mean and deviation from this sample of the dataset."""
        for name, normaliser in self._of_inputs.items():
            normaliser.fit(batch[name])
        for (head_name, target_name), normaliser in self._of_targets.items():
            target = self._targets_of(head_name)[target_name]
            normaliser.fit(_unnormalised(batch, target, self._layout.heads[head_name]))

    def embedder_input(self, name: str, values: Tensor) -> Tensor:
        """Return an observation's values, normalised if its embedder asks for that."""
        normaliser = self._of_inputs.get(name)
        return normaliser.apply(values) if normaliser else values

    def head_targets(self, batch: Tensors, head_name: str) -> Tensors:
        """Return the targets and their masks, as the head's `losses` gets them."""
        targets = {}
        for name, target in self._targets_of(head_name).items():
            values = _unnormalised(batch, target, self._layout.heads[head_name])
            normaliser = self._of_targets.get((head_name, name))
            targets[name] = normaliser.apply(values) if normaliser else values
            if target.steps != 0:
                targets[name + MASK] = batch[target.batch_key + MASK]
        return targets

    def in_field_units(self, prediction: Tensor, batch: Tensors, head_name: str, name: str) -> Tensor:
        """Undo what `head_targets` does, for a prediction that has a target's name. Any other is left as it is."""
        target = self._targets_of(head_name).get(name)
        normaliser = self._of_targets.get((head_name, name))
        if normaliser:
            prediction = normaliser.undo(prediction)
        if target and target.relative_to:
            prediction = prediction + _origin(batch, target)
        return prediction

    def _targets_of(self, head_name: str) -> dict[str, Target]:
        return self._layout.heads[head_name].head.targets()


def _unnormalised(batch: Tensors, target: Target, head_layout: HeadLayout) -> Tensor:
    """Return a target's values before normalising: in a team only the agent's action, and less any origin."""
    values = batch[target.batch_key]
    if head_layout.agent and target.field == ACTION:
        columns = head_layout.agent.columns
        is_scalar = not head_layout.spaces[ACTION].shape
        values = values[..., columns.start] if is_scalar else values[..., columns]
    if target.relative_to:
        values = ops.cast(values, "float32") - _origin(batch, target)
    return values


def _origin(batch: Tensors, target: Target) -> Tensor:
    """Return what a relative target is counted from, in a shape that can be added to it."""
    assert target.relative_to
    name, columns = target.relative_to
    origin = ops.cast(batch[name], "float32")
    if columns is not None:
        from_start = np.array(columns) % origin.shape[1]
        origin = ops.take(origin, from_start, axis=1)
    has_step_axis = np.ndim(target.steps) > 0
    return ops.expand_dims(origin, 1) if has_step_axis else origin
