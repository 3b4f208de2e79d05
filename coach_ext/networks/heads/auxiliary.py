"""A head that learns a recorded label, so that the layers below it must learn to see that."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY

from coach_ext.core.annotations import Few
from coach_ext.core.driving_spaces import label_count
from coach_ext.core.spaces import Space
from coach_ext.data.sampling import Target
from coach_ext.networks.framework import Tensor, ops, tf
from coach_ext.networks.heads.base import MIDDLEWARE, Head, Spaces, Tensors

#: Farther is sky, whose depth would swamp that of the street.
_FARTHEST_M = 100.0


class AuxiliaryHeadParameters(Head):
    """Learns a label of the dataset, or a camera that the policy does not take. It has the fields of `Head`, and these.

    A category, such as "light_state", is learnt by cross-entropy. Numbers, such as "obstacle_distance", are learnt in
    units of their deviation in the dataset. The saved policy gives either as "predicted_<label>": the probabilities, or
    the numbers. Of a picture, the head learns one pixel in each cell: the class in a segmentation, log(1 + metres) of
    a depth, or else the value, with bytes divided by 255. The loss is a mean over the numbers or the cells.

    Args:
        label: The field's name.
        source: The block whose output it takes: "middleware", or an observation's name for its embedder.
        cell_pixels: The side of a cell, for a picture.
    """

    acts = False

    label: str
    _: KW_ONLY
    source: str = MIDDLEWARE
    cell_pixels: Few = 4

    @property
    def block_name(self) -> str:
        return f"{self.label} head"

    @property
    def _prediction_name(self) -> str:
        return f"predicted_{self.label}"

    def targets(self) -> dict[str, Target]:
        return {self._prediction_name: Target(self.label, normalised=True)}

    def sources(self) -> Sequence[str]:
        return [self.source]

    def _cell_centres(self, side: int) -> slice:
        """Return the middle pixel of each cell, along a picture's side of so many pixels."""
        first = min(self.cell_pixels, side) // 2
        return slice(first, side, self.cell_pixels)

    def _cell_count(self, side: int) -> int:
        return len(range(side)[self._cell_centres(side)])

    def output_size(self, spaces: Spaces) -> int:
        space = spaces[self.label]
        classes = _class_count(space)
        if classes and self.loss != Head.loss:
            raise self.error("loss", f"{self.label} is learnt by cross-entropy. Leave it out.")
        if space.kind != "image":
            if self.cell_pixels != AuxiliaryHeadParameters.cell_pixels:
                raise self.error("cell_pixels", f"{self.label} is no picture. Leave it out.")
            return classes or math.prod(space.shape)
        height, width, channels = space.shape
        learnt_values = self._cell_count(height) * self._cell_count(width) * channels
        return learnt_values * classes if classes else learnt_values

    def losses(self, outputs: Tensor, targets: Tensors, spaces: Spaces) -> Tensor:
        space = spaces[self.label]
        wanted = targets[self._prediction_name]
        if space.kind == "image":
            wanted = wanted[:, self._cell_centres(space.shape[0]), self._cell_centres(space.shape[1])]
        classes = _class_count(space)
        if classes:
            return _mean_cross_entropy(outputs, wanted, classes)
        wanted = ops.cast(ops.reshape(wanted, (-1, outputs.shape[1])), "float32")
        if space.kind == "image" and space.names == ("depth",):
            wanted = ops.log1p(ops.minimum(wanted, _FARTHEST_M))
        elif space.kind == "image" and space.dtype == "uint8":
            wanted = wanted / 255
        return ops.mean(self.penalty(outputs - wanted), axis=1)

    def _picture(self, outputs: Tensor, space: Space) -> Tensor:
        """Return (rows, cells down, cells across, channels) in the field's units, or each class's probability."""
        classes = _class_count(space)
        height, width, channels = space.shape
        cells = ops.reshape(outputs, (-1, self._cell_count(height), self._cell_count(width), classes or channels))
        if classes:
            return ops.softmax(cells)
        if space.names == ("depth",):
            return ops.exp(ops.clip(cells, 0, math.log1p(_FARTHEST_M))) - 1
        return 255 * cells if space.dtype == "uint8" else cells

    def predict(self, outputs: Tensor, spaces: Spaces) -> Tensors:
        space = spaces[self.label]
        if space.kind == "image":
            return {self._prediction_name: self._picture(outputs, space)}
        if _class_count(space):
            return {self._prediction_name: ops.softmax(outputs)}
        return {self._prediction_name: ops.reshape(outputs, (-1, *space.shape))}


def _class_count(space: Space) -> int:
    """Return how many classes a category or a segmentation has, and 0 for a field that is regressed."""
    if space.kind == "category":
        return len(space.names)
    return label_count(space)


def _mean_cross_entropy(outputs: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Return (rows,): the mean over each row's labels, of which each has `classes` logits in `outputs`."""
    labels_per_row = outputs.shape[1] // classes
    labels = ops.reshape(labels, (-1, labels_per_row))
    log_probabilities = ops.log_softmax(ops.reshape(outputs, (-1, labels_per_row, classes)))
    # A class that has no output, as a later CARLA's may be, adds nothing.
    is_label = tf.one_hot(tf.cast(labels, tf.int32), classes)
    log_likelihoods = ops.sum(log_probabilities * is_label, axis=2)
    return -ops.mean(log_likelihoods, axis=1)
