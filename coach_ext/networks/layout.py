"""A network's blocks, shapes and size, worked out without TensorFlow so that a misfit is reported before any work."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from coach_ext.core.declared import is_users
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import unknown_name
from coach_ext.core.spaces import Space
from coach_ext.data.sampling import Target
from coach_ext.data.task import ACTING, Task
from coach_ext.data.transitions import OBSERVATION
from coach_ext.networks.head_layout import Backbone, HeadLayout, lay_out_heads
from coach_ext.networks.heads.base import MIDDLEWARE
from coach_ext.networks.layers import Conv2d, Dense, Layer, Shape, Stack
from coach_ext.networks.parameters import InputEmbedderParameters, NetworkParameters, Tokens
from coach_ext.networks.resnet import ResNet

#: The input and the output of an ONNX graph that keeps a state: (rows, numbers) of float32, 0 at an episode's start.
STATE_INPUT = "policy_state"
STATE_OUTPUT = "next_policy_state"
#: An export joins the network's nodes and the filters' in one graph, so both have this version of ONNX's operators.
ONNX_OPSET = 17
#: An ONNX file holds at most 2 GB.
_MOST_WEIGHTS = 500_000_000
#: The default convolutions do not fit a smaller picture.
_SMALLEST_PICTURE_SIDE = 36
_FLOAT32_BYTES = 4


@dataclass(frozen=True)
class Layout:
    """A network's blocks with every shape worked out. `lay_out` makes one, and `Network` builds it."""

    #: The spaces of all that a head may ask for: the filtered observations, the labels and the action.
    spaces: dict[str, Space]
    #: What each embedder's input is divided by.
    scales: dict[str, float]
    embedders: dict[str, Stack]
    middleware: Stack
    #: The embedders that feed the middleware.
    shared: list[str]
    #: The observation that picks a branch, if there is one that could.
    command: str | None
    heads: dict[str, HeadLayout] = field(default_factory=dict)
    #: The blocks that are not trained, as keys of `stacks`.
    frozen: frozenset[str] = frozenset()
    #: The embedders whose input is normalised.
    normalised: frozenset[str] = frozenset()
    #: By each embedder that has no weights of its own, the one whose weights it uses.
    owners: dict[str, str] = field(default_factory=dict)

    def block_of(self, embedder: str) -> str:
        """Return the name of the block that holds an embedder's weights."""
        return self.owners.get(embedder, embedder)

    @property
    def inputs(self) -> dict[str, Space]:
        """The space of each embedder's observation."""
        return {name: self.spaces[name] for name in self.embedders}

    @property
    def is_branched(self) -> bool:
        return any(len(head_layout.branches) > 1 for head_layout in self.heads.values())

    @property
    def recurrent_size(self) -> int:
        """How many numbers the recurrent layers keep together."""
        return sum(layer.state_size for layer in self.middleware.recurrent)

    @property
    def past_steps(self) -> int:
        """How many earlier frames the state is built from in training. It is 0 without recurrent layers."""
        return max((layer.past_steps for layer in self.middleware.recurrent), default=0)

    @property
    def window_steps(self) -> int:
        """How many earlier frames an acting policy's state is built from. It is 0 if the state is carried on."""
        return 0 if any(layer.whole_episode for layer in self.middleware.recurrent) else self.past_steps

    @property
    def has_noise(self) -> bool:
        return any(head_layout.noise_size for head_layout in self.heads.values())

    @property
    def state_size(self) -> int:
        """The width of an acting network's state.

        It holds the recurrent layers' numbers for each step of the window, and then the count that chooses the noise.
        """
        recurrent_numbers = self.recurrent_size * max(self.window_steps, 1)
        return recurrent_numbers + 1 if self.has_noise else recurrent_numbers

    @property
    def acting_inputs(self) -> dict[str, Space]:
        """The spaces of all that the saved network takes."""
        inputs = dict(self.inputs)
        if self.command and self.is_branched:
            inputs[self.command] = self.spaces[self.command]
        if self.state_size:
            inputs[STATE_INPUT] = Space("vector", (self.state_size,), "float32")
        return inputs

    @property
    def past(self) -> dict[str, Target]:
        """The frames from which a recurrent network builds its state in training, by input."""
        if not self.past_steps:
            return {}
        return {name: Target(name, range(-self.past_steps, 0)) for name in self.shared}

    @property
    def targets(self) -> list[Target]:
        """What a training batch holds beside the inputs."""
        targets: list[Target] = []
        for head_layout in self.heads.values():
            targets += head_layout.head.targets().values()
        targets += self.past.values()
        if any(head_layout.agent for head_layout in self.heads.values()):
            targets.append(Target(ACTING))
        return targets

    @property
    def has_users_parts(self) -> bool:
        """Whether the class of any layer or head is a user's own."""
        heads = [branch.head for head_layout in self.heads.values() for branch in head_layout.branches.values()]
        return any(is_users(part) for part in [*self._layers(), *heads])

    def stacks(self) -> dict[str, Stack]:
        """Return every block's stack by name, in the order in which checkpoints hold the optimiser's state."""
        stacks = {name: stack for name, stack in self.embedders.items() if name not in self.owners}
        stacks[MIDDLEWARE] = self.middleware
        for head_layout in self.heads.values():
            for block, branch in head_layout.branches.items():
                stacks[block] = branch.stack
        return stacks

    def _layers(self) -> list[Layer]:
        return [layer for stack in self.stacks().values() for layer in stack.layers]

    @property
    def row_bytes(self) -> int:
        """The least memory that one row of a training batch takes: its inputs, and each layer's output."""
        shapes = [stack.input_shape for stack in self.embedders.values()]
        for stack in (*self.embedders.values(), self.middleware):
            shapes += [stage.shape for stage in stack.stages]
        numbers_per_frame = sum(math.prod(shape) for shape in shapes)
        frames = 1 + self.past_steps
        return _FLOAT32_BYTES * frames * numbers_per_frame

    def acting_blocks(self) -> list[str]:
        """Return the names of all blocks but those of the heads that have no say in the action."""
        idle: list[str] = []
        for head_layout in self.heads.values():
            if not head_layout.head.acts:
                idle += head_layout.branches
        return [name for name in self.stacks() if name not in idle]

    @property
    def is_light(self) -> bool:
        """Whether XLA suits the network: its layers are dense, and no branch takes a changing number of rows."""
        return not self.is_branched and all(layer.is_light for layer in self._layers())

    @property
    def trainable_weights(self) -> int:
        """The number of weights in the blocks that are not frozen."""
        return sum(stack.trainable_weights for name, stack in self.stacks().items() if name not in self.frozen)

    def pretrained(self) -> dict[str, ResNet]:
        """Return the ResNets that start from pretrained weights, by the names of their embedders."""
        return {
            name: stage.layer
            for name, stack in self.embedders.items()
            for stage in stack.stages
            if isinstance(stage.layer, ResNet) and stage.layer.weights and name not in self.owners
        }


def lay_out(network: NetworkParameters, task: Task, labels: Mapping[str, Space], command: str | None) -> Layout:
    """Work out a network's shapes. Raises InputError, at the preset's line, for a part that does not fit.

    Args:
        network: What the preset declares.
        task: The actions, and the observations after filtering.
        labels: The further fields that a head may learn from.
        command: The observation that picks a branch, if there is one that could.
    """
    declared = _declared_embedders(network, task)
    embedders = {}
    scales = {}
    owners = {name: _owner(name, declared, task) for name, embedder in declared.items() if embedder.weights_of}
    for name in sorted(declared):
        embedder = declared[owners.get(name, name)]
        space = _embedded_space(name, embedder, task)
        embedders[name] = embedder.layer_stack(_embedder_input_shape(space), _default_scheme(space))
        scales[name] = embedder.input_rescaling or _default_scale(space)

    shared = _shared_embedders(network, embedders, task)
    tokens = [_tokens(declared[owners.get(name, name)], embedders[name], network) for name in shared]
    middleware = network.middleware_parameters.joining_stack(tokens)

    spaces = {**labels, **task.observations, ACTION: task.actions}
    layout = Layout(
        spaces=spaces,
        scales=scales,
        embedders=embedders,
        middleware=middleware,
        shared=shared,
        command=command,
        heads=lay_out_heads(network, Backbone(spaces, embedders, middleware, command), task),
        normalised=frozenset(name for name in declared if declared[owners.get(name, name)].normalised),
        owners=owners,
    )
    _check_recurrent_layers(layout)
    _check_weight_count(network, layout)
    layout = replace(layout, frozen=_frozen_blocks(network, layout))
    if not layout.trainable_weights:
        raise network.error("frozen", "nothing is left to train. Leave a block out.")
    return layout


def _declared_embedders(network: NetworkParameters, task: Task) -> dict[str, InputEmbedderParameters]:
    """Return the embedders by observation. The one under "observation" serves each that has none of its own."""
    declared = network.built_embedders()
    if OBSERVATION not in declared:
        return declared
    fallback = declared.pop(OBSERVATION)
    return dict.fromkeys(task.observations.keys() - {ACTING}, fallback) | declared


def _owner(name: str, declared: Mapping[str, InputEmbedderParameters], task: Task) -> str:
    """Return the observation whose weights an embedder shares, after checking that they suit it."""
    embedder = declared[name]
    owner = str(embedder.weights_of)
    owning = [other for other, candidate in declared.items() if not candidate.weights_of]
    if owner not in owning:
        raise embedder.error("weights_of", unknown_name("embedder with weights of its own", owner, owning))
    if replace(embedder, weights_of=None) not in (declared[owner], InputEmbedderParameters()):
        raise embedder.error("weights_of", f"its other fields differ from those of {owner}. Leave them out.")
    spaces = [_embedded_space(each, declared[each], task) for each in (owner, name)]
    if _embedder_input_shape(spaces[0]) != _embedder_input_shape(spaces[1]):
        raise embedder.error(
            "",
            f"it is given to {owner}, which is [{spaces[0]}], and to {name}, which is [{spaces[1]}]. They cannot share "
            "its weights. Give each an embedder of its own, or filter them to one shape.",
        )
    return owner


def _tokens(embedder: InputEmbedderParameters, stack: Stack, network: NetworkParameters) -> Tokens:
    if not embedder.keep_tokens:
        return Tokens(1, stack.size)
    if not network.middleware_parameters.takes_tokens:
        raise embedder.error("keep_tokens", "the middleware takes none. Use TransformerMiddlewareParameters.")
    *positions, channels = stack.output_shape
    return Tokens(math.prod(positions), channels)


def _embedded_space(name: str, embedder: InputEmbedderParameters, task: Task) -> Space:
    """Return the space of an embedder's observation, after checking that it exists and suits the embedder."""
    space = task.observations.get(name)
    if not space:
        raise embedder.error("", unknown_name("observation", name, task.observations))
    if embedder.normalised and space.kind != "vector":
        raise embedder.error("normalised", f"it is for numbers, and {name} is [{space}]. Leave it out.")
    return space


def _embedder_input_shape(space: Space) -> Shape:
    """Return the shape in which an observation enters: a category one-hot, and a scalar as a vector of one."""
    if space.kind == "category":
        return (len(space.names),)
    return space.shape or (1,)


def _default_scheme(space: Space) -> list[Layer]:
    """Return DQN's convolutions for a picture that they fit, and otherwise one dense layer."""
    if space.kind == "image" and min(space.shape[:2]) >= _SMALLEST_PICTURE_SIDE:
        return [Conv2d(32, 8, 4), Conv2d(64, 4, 2), Conv2d(64, 3, 1)]
    return [Dense(256)]


def _default_scale(space: Space) -> float:
    return 255.0 if space.kind == "image" and space.dtype == "uint8" else 1.0


def _shared_embedders(network: NetworkParameters, embedders: dict[str, Stack], task: Task) -> list[str]:
    """Return the embedders that feed the middleware. In a team, those of an agent's own observations do not."""
    agents_own = {name for agent in task.agents for name in task.own_observations(agent, embedders)}
    shared = [name for name in embedders if name not in agents_own]
    if not shared:
        raise network.error("input_embedders_parameters", "nothing feeds the shared encoder. Add one for 'state'.")
    return shared


def _check_recurrent_layers(layout: Layout) -> None:
    for name, stack in layout.stacks().items():
        if name != MIDDLEWARE and stack.recurrent:
            raise stack.recurrent[0].error("", "only the middleware keeps a state. Move it there.")


def _check_weight_count(network: NetworkParameters, layout: Layout) -> None:
    weights = {name: stack.trainable_weights for name, stack in layout.stacks().items()}
    total = sum(weights.values())
    if total > _MOST_WEIGHTS:
        largest_block = max(weights, key=lambda name: weights[name])
        advice = f"Most are in {largest_block!r}. Use narrower layers, or smaller pictures."
        raise network.error("", f"it has {total:,} weights, and the limit is {_MOST_WEIGHTS:,}. {advice}")


def _frozen_blocks(network: NetworkParameters, layout: Layout) -> frozenset[str]:
    """Return the blocks that the preset's `frozen` stands for. One of its names may cover a group of heads."""
    groups = {name: [layout.block_of(name)] for name in (*layout.embedders, MIDDLEWARE)}
    for head_layout in layout.heads.values():
        groups.setdefault(head_layout.head.block_group, []).extend(head_layout.branches)
    for name in network.frozen:
        if name not in groups:
            raise network.error("frozen", unknown_name("block", name, groups))
        if not network.initial_policy and layout.block_of(name) not in layout.pretrained():
            raise network.error("frozen", f"{name!r} would keep its random weights. Set initial_policy.")
    return frozenset(block for name in network.frozen for block in groups[name])
