"""The network: an embedder per observation, their outputs joined in the middleware, and heads on top."""

import copy
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, field, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

from coach_ext.core.annotations import NonNegative, Positive, Rate, Size
from coach_ext.core.declared import Declared
from coach_ext.core.experiment import Experiment
from coach_ext.core.internal import internal
from coach_ext.core.schedules import Schedule
from coach_ext.data.transitions import OBSERVATION
from coach_ext.networks.heads.base import Head
from coach_ext.networks.heads.regression import RegressionHeadParameters
from coach_ext.networks.layers import Block, Dense, Stack


class Tokens(NamedTuple):
    """How an embedder's flat output divides."""

    token_count: int
    channels: int


class InputEmbedderParameters(Block):
    """The layers that one observation passes through. A category, such as the command, enters one-hot.

    One embedder that is given to several observations, such as three cameras, has one set of weights for them all.

    Args:
        scheme: The layers. None is DQN's three convolutions for an image of 36x36 or more, and else Dense(256).
        activation_function: That of the layers that state none. So are the next two.
        batchnorm: Whether batch normalisation follows each layer.
        dropout_rate: The share of each layer's values that are dropped in training.
        input_rescaling: What the observation is divided by. None is 255 for uint8 images, and otherwise 1.
        normalised: Whether each number of a vector enters less its mean in the dataset, and divided by its deviation.
        keep_tokens: Whether a transformer middleware gets a token for each cell of the last picture, or for each row of
            a table such as `Objects`. Dense layers then work on each token alone.
        weights_of: The name of another observation, whose embedder's weights this one shares. It is set for you where
            one embedder is given to several observations.
    """

    _: KW_ONLY
    input_rescaling: Positive | None = None
    normalised: bool = False
    keep_tokens: bool = False
    weights_of: str | None = None

    @property
    def has_tokens(self) -> bool:
        return self.keep_tokens

    def check(self) -> None:
        if self.normalised and self.input_rescaling:
            raise self.error("input_rescaling", "`normalised` sets the scale. Leave one of them out.")


class FCMiddlewareParameters(Block):
    """The layers between the joined embeddings and the heads.

    Args:
        scheme: The layers, of which some may be recurrent. None is Dense(512).
        activation_function: That of the layers that state none. So are the next two.
        batchnorm: Whether batch normalisation follows each layer.
        dropout_rate: The share of each layer's values that are dropped in training.
    """

    takes_tokens: ClassVar[bool] = False

    @internal
    def joining_stack(self, sources: Sequence[Tokens]) -> Stack:
        """Return its layers, on the outputs of these embedders side by side."""
        return self.layer_stack((sum(math.prod(source) for source in sources),), default=[Dense(512)])


class NetworkParameters(Declared):
    """A network and its Adam optimiser.

    Args:
        input_embedders_parameters: An embedder for each observation that the network takes, by its name. One under
            "observation" stands for every observation that has none of its own.
        middleware_parameters: The layers on the embedders' outputs, which are joined in the order of their names.
        heads_parameters: The heads. Several of one kind that give the action are the branches of the commands.
        batch_size: The frames or transitions in one training step.
        learning_rate: A number, or a schedule that counts training steps.
        adam_optimizer_beta1: The decay of Adam's mean of the gradients.
        adam_optimizer_beta2: The decay of Adam's mean of their squares.
        optimizer_epsilon: What Adam adds to the root of that mean.
        clip_gradients: The longest that a step's gradient may be, over all weights. None sets no limit.
        weight_decay: After each step, the kernels shrink by this times the learning rate, as in AdamW. Biases and
            the scales of normalisation do not.
        weight_averaging: Above 0, the policy that acts and is saved is a running mean of the weights, of which each
            step keeps this share. After t steps it keeps at most t / (t + 10).
        initial_policy: A run folder or checkpoint to fine-tune, or a preset, which is trained first. Each block that
            has its name and shapes starts from its weights.
        frozen: The blocks that are not trained: an observation's name, "middleware", "branches" (the regression
            heads), "speed heads", or "heads" (all others).
        mixed_precision: Compute in float16, which is faster on a GPU only. Weights and saved policies stay float32.
        bfloat16: Whether a processor trains the convolutions in bfloat16. None does so where that is faster,
            if the convolutions include no layer of your own. Weights and saved policies stay float32.
    """

    _: KW_ONLY
    input_embedders_parameters: dict[str, InputEmbedderParameters] = field(
        default_factory=lambda: {"forward_camera": InputEmbedderParameters(), "measurements": InputEmbedderParameters()}
    )
    middleware_parameters: FCMiddlewareParameters = field(default_factory=FCMiddlewareParameters)
    heads_parameters: Sequence[Head] = field(
        default_factory=lambda: [RegressionHeadParameters(num_output_head_copies=4)]
    )
    batch_size: Size = 32
    learning_rate: Positive | Schedule = 0.00025
    adam_optimizer_beta1: Rate = 0.9
    adam_optimizer_beta2: Rate = 0.99
    optimizer_epsilon: Positive = 0.0001
    clip_gradients: Positive | None = None
    initial_policy: str | Path | Experiment | None = None
    frozen: Sequence[str] = ()
    mixed_precision: bool = False
    bfloat16: bool | None = None
    weight_decay: NonNegative = 0.0
    weight_averaging: Rate = 0.0

    @internal
    def built_heads(self) -> list[Head]:
        """Return the heads that are built. A subclass that has other fields to spell them overrides this."""
        return list(self.heads_parameters)

    @internal
    def built_embedders(self) -> dict[str, InputEmbedderParameters]:
        """Return the embedders by observation. One that occurs again names its first observation in `weights_of`."""
        built = {}
        first_names: dict[int, str] = {}
        for name, embedder in sorted(self.input_embedders_parameters.items()):
            first = first_names.setdefault(id(embedder), name) if name != OBSERVATION else name
            built[name] = embedder
            if first != name and not embedder.weights_of:
                built[name] = copy.copy(embedder)
                # An assignment would also record where the field was set, in origins that the copy shares.
                vars(built[name])["weights_of"] = first
        return {name: built[name] for name in self.input_embedders_parameters}

    @internal
    def in_own_fields(self) -> "NetworkParameters":
        """Return the same network in this class's own fields, whatever a subclass has added to spell it."""
        fields = {name: getattr(self, name) for name in NetworkParameters.field_names()}
        fields["input_embedders_parameters"] = self.built_embedders()
        if isinstance(self.initial_policy, Experiment):
            fields["initial_policy"] = "a preset"
        return replace(NetworkParameters(**fields), heads_parameters=self.built_heads())

    def check(self) -> None:
        if not self.input_embedders_parameters:
            raise self.error("input_embedders_parameters", "the network has no input. Add an embedder.")
        if self.bfloat16 and self.mixed_precision:
            raise self.error("bfloat16", "it is for a processor, and mixed_precision is for a GPU. Set one of them.")


def task_network(*heads: Head) -> dict[str, NetworkParameters]:
    """Return the default `network_wrappers` of an agent that does not drive."""
    embedders = {"observation": InputEmbedderParameters()}
    return {"main": NetworkParameters(input_embedders_parameters=embedders, heads_parameters=list(heads))}
