"""The interface of a head.

A head and its parameters are one class, so that a new kind of head is one file, in a preset or in the package. That is
why `networks` lies below `parameters`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import ClassVar, Literal

from coach_ext.core.annotations import Few, NonNegative, Positive
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.internal import internal
from coach_ext.core.spaces import Space
from coach_ext.data.sampling import Target
from coach_ext.filters.action import ActionFilter
from coach_ext.networks.framework import Tensor, ops, tf
from coach_ext.networks.layers import Block

Loss = Literal["l2", "l1", "huber"]
Tensors = dict[str, Tensor]
Spaces = Mapping[str, Space]
MIDDLEWARE = "middleware"


class Head(Block):
    """The layers that end a network, what they learn from, and what they predict. A preset may define its own.

    A head is its scheme and then a linear layer. This one learns the mean of the next eight actions::

        class Foresight(coach.Head):
            def targets(self):
                return {"actions": coach.Target("action", range(8))}

            def losses(self, outputs, targets, spaces):
                errors = outputs - coach.ops.mean(targets["actions"], axis=1)
                return coach.ops.sum(self.penalty(errors), axis=1)

    Its methods compute with `coach_ext.ops`, which is `keras.ops`. In each, `spaces` has the space of every filtered
    observation, of every label and of "action". In a team, that is one agent's action.

    Args:
        scheme: The layers before the linear one. None is the head's default, which for most is none.
        activation_function: That of the scheme's layers that state none. So are the next two.
        batchnorm: Whether batch normalisation follows each layer.
        dropout_rate: The share of each layer's values that are dropped in training.
        loss: What `penalty` computes: "l2", "l1" or "huber".
        huber_delta: The error at which the Huber loss turns from quadratic to linear.
        loss_weight: The factor on this head's loss.
        rescale_gradient_from_head_by_factor: Scales the gradient that this head sends into the layers below it.
        num_output_head_copies: 1, or the number of commands. Each copy is then a branch, which learns from the frames
            of its own command and answers to that command.
    """

    #: Whether it has a say in the action. An auxiliary head has none: it predicts no action, and a team shares one.
    acts: ClassVar[bool] = True
    #: The widths of the dense layers of the default scheme.
    default_units: ClassVar[tuple[int, ...]] = ()
    #: The name of its weights in checkpoints, if that is not the class's.
    default_block_name: ClassVar[str] = ""
    #: The name under which it is `frozen`.
    block_group: ClassVar[str] = "heads"

    _: KW_ONLY
    loss: Loss = "l2"
    huber_delta: Positive = 0.1
    loss_weight: NonNegative = 1.0
    rescale_gradient_from_head_by_factor: NonNegative = 1.0
    num_output_head_copies: Few = 1

    def targets(self) -> dict[str, Target]:
        """Return what it learns from, under the names that `losses` gets. The default is the drawn frame's "action"."""
        return {ACTION: Target(ACTION)}

    def sources(self) -> Sequence[str]:
        """Return the blocks whose outputs it takes, joined: "middleware", or observations for their embedders."""
        return [MIDDLEWARE]

    def input_size(self, features: int, spaces: Spaces) -> int:
        """Return how many numbers its layers take: the `features`, with any noise, unless `forward` adds some."""
        return features

    def noise_size(self, spaces: Spaces) -> int:
        """Return how many standard normal numbers are appended to its features, for a head that draws samples.

        In acting they depend only on the episode's step, so a saved policy repeats itself.
        """
        return 0

    def output_size(self, spaces: Spaces) -> int:
        """Return the width of its linear layer, by default the action's. Raise `self.error` if `spaces` do not suit."""
        actions = spaces[ACTION]
        logit_count = sum(actions.choice_counts)  # It is 0 for continuous actions.
        return logit_count or actions.shape[0]

    def activate(self, outputs: Tensor) -> Tensor:
        """Turn the linear layer's (rows, outputs) into a tensor of that shape."""
        return outputs

    def forward(
        self, layers: Callable[[Tensor], Tensor], features: Tensor, targets: Tensors | None, spaces: Spaces
    ) -> Tensor:
        """Return the outputs for (rows, features). It may call `layers` repeatedly. In acting, `targets` is None."""
        return layers(features)

    def losses(self, outputs: Tensor, targets: Tensors, spaces: Spaces) -> Tensor:
        """Return the loss of each row, (rows,), without `loss_weight`. The default sums `penalty` over the action.

        `targets` has a tensor for each of `targets()`. For one at other steps than 0 it also has `<name>_mask`, which
        is 1 where the step lies inside the episode and 0 elsewhere.
        """
        errors = outputs - ops.cast(targets[ACTION], "float32")
        return ops.sum(self.penalty(errors), axis=1)

    def predict(self, outputs: Tensor, spaces: Spaces) -> Tensors:
        """Return what the saved policy computes, by name, with a row each.

        Unless an action filter makes it, give "action".
        """
        return {ACTION: outputs} if self.acts else {}

    def action_filters(self) -> Sequence[ActionFilter]:
        """Return the filters that turn its predictions into an action. They come before the agent's."""
        return ()

    def penalty(self, errors: Tensor) -> Tensor:
        """Return the loss of each error, in the same shape. The default is the one that `loss` names."""
        if self.loss == "huber":
            quadratic = tf.minimum(tf.abs(errors), self.huber_delta)
            return quadratic * (tf.abs(errors) - quadratic / 2)
        return tf.abs(errors) if self.loss == "l1" else tf.square(errors)

    @property
    def block_name(self) -> str:
        """The name of the head's block, and of its loss."""
        return self.default_block_name or type(self).__name__

    @internal
    def built_parts(self) -> list["Head"]:
        """Return the heads that are built for this declaration, which for most is only itself."""
        return [self]

    def unused_fields(self) -> dict[str, str]:
        if self.loss == "huber":
            return {}
        return {"huber_delta": f"the loss is {self.loss!r}. Set loss='huber', or leave this out."}


def largest(outputs: Tensor) -> Tensor:
    """Return the index of each row's largest number, (rows,). Keras's argmax uses bit operations that ONNX lacks."""
    _, indices = ops.top_k(outputs, 1)
    return ops.squeeze(indices, 1)
