"""A network's blocks, shapes and size, worked out without TensorFlow so that a misfit is reported before any work."""

import itertools
import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from coach_ext.core.declared import is_users
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import unknown_name
from coach_ext.core.spaces import Space
from coach_ext.data.sampling import Target
from coach_ext.data.task import ACTING, Task
from coach_ext.data.transitions import OBSERVATION, field_name
from coach_ext.networks.heads.base import MIDDLEWARE, Head
from coach_ext.networks.heads.regression import SpeedHeadParameters
from coach_ext.networks.layers import Conv2d, Dense, Stack, Stage, explaining
from coach_ext.networks.parameters import NetworkParameters
from coach_ext.networks.resnet import ResNet

#: The input and the output of an ONNX graph that keeps a state: (rows, numbers) of float32, 0 at an episode's start.
STATE_INPUT, STATE_OUTPUT = "policy_state", "next_policy_state"
#: An ONNX file holds at most 2 GB.
_MOST_WEIGHTS = 500_000_000
#: That the default convolutions fit.
_SMALLEST_PICTURE_SIDE = 36


@dataclass(frozen=True)
class HeadLayout:
    """One head, or the branches that stand for it."""

    #: By block: one, or one for each command.
    branches: dict[str, tuple[Head, Stack]]
    spaces: dict[str, Space]
    sources: list[str]
    #: In a team, the index of the agent whose head it is, and that agent's part of the action.
    agent: tuple[int, slice] | None = None

    @property
    def head(self) -> Head:
        return next(iter(self.branches.values()))[0]

    @property
    def noise_size(self) -> int:
        return self.head.noise_size(self.spaces)

    @property
    def normalised(self) -> dict[str, tuple[int, ...]]:
        """By the name of each such target, the shape of a row. Categories and pictures are left as they are."""
        return {
            name: (*np.shape(target.steps), *self.spaces[target.field].shape)
            for name, target in self.head.targets().items()
            if target.normalised and self.spaces[target.field].kind == "vector"
        }


@dataclass(frozen=True)
class Layout:
    #: Of all that a head may ask for: the filtered observations, the labels and the action.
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
    #: Keys of `stacks`.
    frozen: frozenset[str] = frozenset()
    #: The embedders whose input is normalised.
    normalised: frozenset[str] = frozenset()

    @property
    def inputs(self) -> dict[str, Space]:
        """Those of the embedders."""
        return {name: self.spaces[name] for name in self.embedders}

    @property
    def is_branched(self) -> bool:
        return any(len(item.branches) > 1 for item in self.heads.values())

    @property
    def recurrent_size(self) -> int:
        return sum(layer.state_size for layer in self.middleware.recurrent)

    @property
    def past_steps(self) -> int:
        return max((layer.past_steps for layer in self.middleware.recurrent), default=0)

    @property
    def window_steps(self) -> int:
        """How many earlier frames an acting policy's state is built from. It is 0 if the state is carried on."""
        return 0 if any(layer.whole_episode for layer in self.middleware.recurrent) else self.past_steps

    @property
    def has_noise(self) -> bool:
        return any(item.noise_size for item in self.heads.values())

    @property
    def state_size(self) -> int:
        """The recurrent layers' numbers for each step of the window, and then the count that chooses the noise."""
        return self.recurrent_size * max(self.window_steps, 1) + self.has_noise

    @property
    def acting_inputs(self) -> dict[str, Space]:
        """All that the saved network takes."""
        command = {self.command: self.spaces[self.command]} if self.command and self.is_branched else {}
        state = {STATE_INPUT: Space("vector", (self.state_size,), "float32")} if self.state_size else {}
        return self.inputs | command | state

    @property
    def past(self) -> dict[str, Target]:
        """By input, the frames from which a recurrent network builds its state in training."""
        return {name: Target(name, range(-self.past_steps, 0)) for name in self.shared if self.past_steps}

    @property
    def targets(self) -> list[Target]:
        """What a training batch holds beside the inputs."""
        targets = [target for item in self.heads.values() for target in item.head.targets().values()]
        targets += self.past.values()
        if any(item.agent for item in self.heads.values()):
            targets.append(Target(ACTING))
        return targets

    @property
    def has_users_parts(self) -> bool:
        layers = (layer for stack in self.stacks().values() for layer in stack.layers)
        return any(
            map(is_users, [*layers, *(head for item in self.heads.values() for head, _ in item.branches.values())])
        )

    def stacks(self) -> dict[str, Stack]:
        """In the order in which checkpoints hold the optimiser's state."""
        heads = {name: stack for item in self.heads.values() for name, (_, stack) in item.branches.items()}
        return self.embedders | {MIDDLEWARE: self.middleware} | heads

    @property
    def row_bytes(self) -> int:
        """The least memory that one row of a training batch takes: its inputs, and each layer's output."""
        shapes = [
            shape
            for stack in self.embedders.values()
            for shape in (stack.input_shape, *(item.shape for item in stack.stages))
        ]
        steps = 1 + self.past_steps
        return 4 * steps * sum(map(math.prod, [*shapes, *(stage.shape for stage in self.middleware.stages)]))

    def acting_blocks(self) -> list[str]:
        """Those that have a say in the action."""
        idle = [name for item in self.heads.values() if not item.head.acts for name in item.branches]
        return [name for name in self.stacks() if name not in idle]

    @property
    def is_light(self) -> bool:
        """Whether XLA suits it: its layers are dense, and no branch takes a changing number of rows."""
        layers = [layer for stack in self.stacks().values() for layer in stack.layers]
        return not self.is_branched and all(layer.is_light for layer in layers)

    @property
    def trainable_weights(self) -> int:
        return sum(
            stage.trainable_weights
            for name, stack in self.stacks().items()
            if name not in self.frozen
            for stage in stack.stages
        )

    def pretrained(self) -> dict[str, ResNet]:
        """By block."""
        return {
            name: stage.layer
            for name, stack in self.embedders.items()
            for stage in stack.stages
            if isinstance(stage.layer, ResNet) and stage.layer.weights
        }


def lay_out(network: NetworkParameters, task: Task, labels: Mapping[str, Space], command: str | None) -> Layout:
    """`task` has the observations after filtering. `labels` are the further fields that a head may learn from."""
    declared, embedders, scales = dict(network.input_embedders_parameters), {}, {}
    if OBSERVATION in declared:
        declared = dict.fromkeys(task.observations.keys() - {ACTING}, declared.pop(OBSERVATION)) | declared
    for name, embedder in sorted(declared.items()):
        if not (space := task.observations.get(name)):
            raise embedder.error("", unknown_name("observation", name, task.observations))
        if embedder.normalised and space.kind != "vector":
            raise embedder.error("normalised", f"it is for numbers, and {name} is [{space}]. Leave it out.")
        image = space.kind == "image"
        convolves = image and min(space.shape[:2]) >= _SMALLEST_PICTURE_SIDE
        shape = (len(space.names),) if space.kind == "category" else space.shape or (1,)
        embedders[name] = embedder.layer_stack(
            shape, [Conv2d(32, 8, 4), Conv2d(64, 4, 2), Conv2d(64, 3, 1)] if convolves else [Dense(256)]
        )
        scales[name] = embedder.input_rescaling or (255.0 if image and space.dtype == "uint8" else 1.0)
    own = {name for agent in task.agents for name in task.own_observations(agent, embedders)}
    if not (shared := [name for name in embedders if name not in own]):
        raise network.error("input_embedders_parameters", "nothing feeds the shared encoder. Add one for 'state'.")
    middleware = network.middleware_parameters.layer_stack(
        (sum(embedders[name].size for name in shared),), [Dense(512)]
    )
    layout = Layout(
        {**labels, **task.observations, ACTION: task.actions}, scales, embedders, middleware, shared, command
    )
    for name, heads in _grouped(network).items():
        layout.heads.update(_head_layouts(name, heads, layout, task))
    for name, stack in layout.stacks().items():
        for layer in stack.recurrent if name != MIDDLEWARE else ():
            raise layer.error("", "only the middleware keeps a state. Move it there.")
    weights = {name: sum(stage.trainable_weights for stage in stack.stages) for name, stack in layout.stacks().items()}
    if (total := sum(weights.values())) > _MOST_WEIGHTS:
        advice = f"Most are in {max(weights, key=weights.__getitem__)!r}. Use narrower layers, or smaller pictures."
        raise network.error("", f"it has {total:,} weights, and the limit is {_MOST_WEIGHTS:,}. {advice}")
    normalised = frozenset(name for name, embedder in declared.items() if embedder.normalised)
    layout = replace(layout, frozen=_frozen_blocks(network, layout), normalised=normalised)
    if not layout.trainable_weights:
        raise network.error("frozen", "nothing is left to train. Leave a block out.")
    return layout


def _grouped(network: NetworkParameters) -> dict[str, list[Head]]:
    """By name, each head's branches. The heads of one kind that give the action are the branches of one."""
    groups: dict[str, list[Head]] = {}
    # Speed heads come last, as they do in stored checkpoints.
    for declared in sorted(network.built_heads(), key=lambda head: head.block_group == SpeedHeadParameters.block_group):
        for head in declared.built_parts():
            kind = head.block_name
            names = itertools.chain([kind], (f"{kind} {number}" for number in itertools.count(1)))
            name = kind if head.acts else next(name for name in names if name not in groups)
            groups.setdefault(name, []).extend([head] * head.num_output_head_copies)
    acting = [heads[0] for heads in groups.values() if heads[0].acts]
    if not acting:
        raise network.error("heads_parameters", "no head gives the action. Add one.")
    if len(acting) > 1 and not any(map(is_users, acting)):  # A user's heads may each predict a part.
        kinds = " and ".join(type(head).__name__ for head in acting)
        raise network.error("heads_parameters", f"{kinds} would each give the action. Keep one.")
    return groups


def _head_layouts(name: str, heads: list[Head], layout: Layout, task: Task) -> Iterator[tuple[str, HeadLayout]]:
    """One, or for a team one for each agent."""
    head, blocks = heads[0], layout.embedders | {MIDDLEWARE: layout.middleware}
    commands = len(layout.spaces[layout.command].names) if layout.command else 1
    if len(heads) not in (1, commands):
        remedy = f"Declare {commands}, one per command, or 1 for them all." if layout.command else "Keep one."
        kind = "regression heads" if head.block_group == "branches" else "of this head"
        raise head.error("num_output_head_copies", f"there are {len(heads)} {kind}. {remedy}")
    for target in head.targets().values():
        if target.field not in layout.spaces:
            raise head.error("", f"it learns from an {unknown_name('field', target.field, layout.spaces)}")
    for source in set(head.sources()) - blocks.keys():
        named_by = next((name for name in head.field_names() if vars(head)[name] == source), "")
        raise head.error(named_by, unknown_name("embedder", source, blocks))
    members: dict[str, Any] = {name: (task.actions, [], None)}
    if task.agents and head.acts:
        members = {
            f"{name} {field_name(agent)}": (
                actions,
                task.own_observations(agent, layout.embedders),
                (index, task.columns[agent]),
            )
            for index, (agent, actions) in enumerate(task.agents.items())
        }
    for member, (actions, own, agent) in members.items():
        spaces, sources = layout.spaces | {ACTION: actions}, [*head.sources(), *own]
        # Checkpoints number the blocks of a driver's heads even where there is one.
        numbered = len(heads) > 1 or (head.block_group != Head.block_group and member == head.default_block_name)
        features = sum(blocks[source].size for source in sources)
        for target in head.targets().values():
            _check_origin(head, target, spaces, layout.inputs)
        branches = {}
        for index, item in enumerate(heads):
            block = f"{member} {index}" if numbered else member
            branches[block] = (item, _head_stack(item, features, spaces))
        yield member, HeadLayout(branches, spaces, sources, agent)


def _check_origin(head: Head, target: Target, spaces: dict[str, Space], inputs: dict[str, Space]) -> None:
    if not target.relative_to:
        return
    name, columns = target.relative_to
    field = "relative_to" if "relative_to" in head.field_names() else ""
    if name not in inputs:
        raise head.error(field, unknown_name("input of the network", name, inputs))
    origin, own = inputs[name], spaces[target.field]
    if any(space.kind != "vector" or len(space.shape) != 1 for space in (origin, own)):
        raise head.error(field, f"[{own}] cannot be an offset from [{origin}]. Use two vectors.")
    chosen = range(origin.shape[0]) if columns is None else columns
    if len(chosen) != own.shape[0] or not all(-origin.shape[0] <= column < origin.shape[0] for column in chosen):
        raise head.error(
            field, f"{name} has {origin.shape[0]} columns. Choose the {own.shape[0]} that match the {target.field}."
        )


def _head_stack(head: Head, features: int, spaces: dict[str, Space]) -> Stack:
    with explaining(head, "its size cannot be worked out"):
        outputs = operator.index(head.output_size(spaces))
        inputs = operator.index(head.input_size(features + operator.index(head.noise_size(spaces)), spaces))
    hidden = head.layer_stack((inputs,), [Dense(units) for units in head.default_units])
    linear = Stage(Dense(outputs), (outputs,), (hidden.size + 1) * outputs)
    return Stack(hidden.input_shape, [*hidden.stages, linear], head.activate)


def _frozen_blocks(network: NetworkParameters, layout: Layout) -> frozenset[str]:
    groups = {name: [name] for name in (*layout.embedders, MIDDLEWARE)}
    for item in layout.heads.values():
        groups.setdefault(item.head.block_group, []).extend(item.branches)
    for name in network.frozen:
        if name not in groups:
            raise network.error("frozen", unknown_name("block", name, groups))
        if not network.initial_policy and name not in layout.pretrained():
            raise network.error("frozen", f"{name!r} would keep its random weights. Set initial_policy.")
    return frozenset(block for name in network.frozen for block in groups[name])
