"""A head that learns a recorded label, so that the layers below it must learn to see that."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY

from coach_ext.core.annotations import Few
from coach_ext.core.driving_spaces import SEMANTIC_CLASSES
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
    def _prediction(self) -> str:
        return f"predicted_{self.label}"

    def targets(self) -> dict[str, Target]:
        return {self._prediction: Target(self.label, normalised=True)}

    def sources(self) -> Sequence[str]:
        return [self.source]

    def _cells(self, side: int) -> slice:
        return slice(min(self.cell_pixels, side) // 2, side, self.cell_pixels)

    def output_size(self, spaces: Spaces) -> int:
        space = spaces[self.label]
        if _classes(space) and self.loss != Head.loss:
            raise self.error("loss", f"{self.label} is learnt by cross-entropy. Leave it out.")
        if space.kind != "image":
            if self.cell_pixels != AuxiliaryHeadParameters.cell_pixels:
                raise self.error("cell_pixels", f"{self.label} is no picture. Leave it out.")
            return _classes(space) or math.prod(space.shape)
        cells = math.prod(len(range(side)[self._cells(side)]) for side in space.shape[:2])
        return cells * space.shape[2] * (_classes(space) or 1)

    def losses(self, outputs: Tensor, targets: Tensors, spaces: Spaces) -> Tensor:
        space, wanted = spaces[self.label], targets[self._prediction]
        if space.kind == "image":
            wanted = wanted[:, self._cells(space.shape[0]), self._cells(space.shape[1])]
        wanted = ops.reshape(wanted, (-1, outputs.shape[1] // (_classes(space) or 1)))
        if classes := _classes(space):
            logits = ops.reshape(outputs, (-1, wanted.shape[1], classes))
            # A class that has no output, as a later CARLA's may be, adds nothing.
            return -ops.mean(ops.sum(ops.log_softmax(logits) * tf.one_hot(tf.cast(wanted, tf.int32), classes), 2), 1)
        wanted = ops.cast(wanted, "float32")
        if space.kind == "image" and space.names == ("depth",):
            wanted = ops.log1p(ops.minimum(wanted, _FARTHEST_M))
        elif space.kind == "image" and space.dtype == "uint8":
            wanted = wanted / 255
        return ops.mean(self.penalty(outputs - wanted), axis=1)

    def predict(self, outputs: Tensor, spaces: Spaces) -> Tensors:
        if (space := spaces[self.label]).kind == "image":
            return {}
        return {self._prediction: ops.softmax(outputs) if _classes(space) else ops.reshape(outputs, (-1, *space.shape))}


def _classes(space: Space) -> int:
    """0 for what is regressed."""
    if space.kind == "category":
        return len(space.names)
    return SEMANTIC_CLASSES if space.kind == "image" and space.names == ("label",) else 0
