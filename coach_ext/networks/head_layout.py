"""The heads' part of a layout: which blocks each head has, what they are called, and what they take."""

import operator
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coach_ext.core.declared import is_users
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import unknown_name
from coach_ext.core.spaces import Space
from coach_ext.data.sampling import Target
from coach_ext.data.task import Task
from coach_ext.data.transitions import field_name
from coach_ext.networks.heads.base import MIDDLEWARE, Head
from coach_ext.networks.heads.regression import SpeedHeadParameters
from coach_ext.networks.layers import Dense, Stack, Stage, explaining
from coach_ext.networks.parameters import NetworkParameters


class Branch(NamedTuple):
    """One block of a head: its declaration, and its layers up to and including the linear one."""

    head: Head
    stack: Stack


class TeamMember(NamedTuple):
    """An agent's place in its team."""

    #: The agent's index among the team's agents.
    position: int
    #: The agent's part of the team's action.
    columns: slice


@dataclass(frozen=True)
class HeadLayout:
    """One head, or the branches that stand for it."""

    #: The branches by the names of their blocks. There is one, or one for each command.
    branches: dict[str, Branch]
    #: The spaces that the head's methods get. In a team, the action is that of the head's agent.
    spaces: dict[str, Space]
    #: The blocks whose outputs the head takes, joined in this order.
    sources: list[str]
    #: In a team, the agent whose head it is.
    agent: TeamMember | None = None

    @property
    def head(self) -> Head:
        """The first branch's declaration, which speaks for all the branches."""
        return next(iter(self.branches.values())).head

    @property
    def noise_size(self) -> int:
        return self.head.noise_size(self.spaces)

    @property
    def normalised(self) -> dict[str, tuple[int, ...]]:
        """The shape of a row of each normalised target, by name. Categories and pictures are left as they are."""
        return {
            name: (*np.shape(target.steps), *self.spaces[target.field].shape)
            for name, target in self.head.targets().items()
            if target.normalised and self.spaces[target.field].kind == "vector"
        }


@dataclass(frozen=True)
class Backbone:
    """The part of a network that lies below the heads. The fields are those of `Layout`."""

    spaces: dict[str, Space]
    embedders: dict[str, Stack]
    middleware: Stack
    command: str | None

    @property
    def blocks(self) -> dict[str, Stack]:
        return self.embedders | {MIDDLEWARE: self.middleware}

    @property
    def inputs(self) -> dict[str, Space]:
        return {name: self.spaces[name] for name in self.embedders}


def lay_out_heads(network: NetworkParameters, backbone: Backbone, task: Task) -> dict[str, HeadLayout]:
    """Return the layout of each head, by name. In a team, each agent has its own of a head that acts."""
    groups = _grouped(network)
    _check_acting_heads(network, groups)
    layouts: dict[str, HeadLayout] = {}
    for name, heads in groups.items():
        _check_branch_count(heads, backbone)
        _check_names(heads[0], backbone)
        if task.agents and heads[0].acts:
            layouts.update(_team_layouts(name, heads, backbone, task))
        else:
            layouts[name] = _head_layout(name, heads, backbone, task.actions, own_observations=[], agent=None)
    return layouts


def _grouped(network: NetworkParameters) -> dict[str, list[Head]]:
    """Return each head's branches, by name. The heads of one kind that give the action are the branches of one."""
    groups: dict[str, list[Head]] = {}
    # Speed heads come last, as they do in stored checkpoints.
    for declared in sorted(network.built_heads(), key=lambda head: head.block_group == SpeedHeadParameters.block_group):
        for head in declared.built_parts():
            name = head.block_name if head.acts else _unused_name(head.block_name, groups)
            groups.setdefault(name, []).extend([head] * head.num_output_head_copies)
    return groups


def _unused_name(stem: str, taken: Container[str]) -> str:
    """Return the first of "stem", "stem 1", "stem 2" and so on that is not taken."""
    name = stem
    number = 0
    while name in taken:
        number += 1
        name = f"{stem} {number}"
    return name


def _check_acting_heads(network: NetworkParameters, groups: dict[str, list[Head]]) -> None:
    """Refuse a network in which no head gives the action, or several do."""
    acting = [heads[0] for heads in groups.values() if heads[0].acts]
    if not acting:
        raise network.error("heads_parameters", "no head gives the action. Add one.")
    if len(acting) > 1 and not any(map(is_users, acting)):  # A user's heads may each predict a part.
        kinds = " and ".join(type(head).__name__ for head in acting)
        raise network.error("heads_parameters", f"{kinds} would each give the action. Keep one.")


def _check_branch_count(heads: list[Head], backbone: Backbone) -> None:
    """Refuse a head that has neither one branch nor one for each command."""
    commands = len(backbone.spaces[backbone.command].names) if backbone.command else 1
    if len(heads) not in (1, commands):
        remedy = f"Declare {commands}, one per command, or 1 for them all." if backbone.command else "Keep one."
        kind = "regression heads" if heads[0].block_group == "branches" else "of this head"
        raise heads[0].error("num_output_head_copies", f"there are {len(heads)} {kind}. {remedy}")


def _check_names(head: Head, backbone: Backbone) -> None:
    """Refuse a head that learns from an unknown field, or takes the output of an unknown block."""
    for target in head.targets().values():
        if target.field not in backbone.spaces:
            raise head.error("", f"it learns from an {unknown_name('field', target.field, backbone.spaces)}")
    for source in set(head.sources()) - backbone.blocks.keys():
        # The error points at the line of the field that names the source, if a field does.
        naming_fields = (name for name in head.field_names() if vars(head)[name] == source)
        raise head.error(next(naming_fields, ""), unknown_name("embedder", source, backbone.blocks))


def _team_layouts(name: str, heads: list[Head], backbone: Backbone, task: Task) -> Iterator[tuple[str, HeadLayout]]:
    """Yield the name and the layout of each agent's copy of a head, which also takes that agent's observations."""
    for position, (agent, actions) in enumerate(task.agents.items()):
        copy_name = f"{name} {field_name(agent)}"
        own_observations = task.own_observations(agent, backbone.embedders)
        member = TeamMember(position, task.columns[agent])
        yield copy_name, _head_layout(copy_name, heads, backbone, actions, own_observations, member)


def _head_layout(
    name: str,
    heads: list[Head],
    backbone: Backbone,
    actions: Space,
    own_observations: list[str],
    agent: TeamMember | None,
) -> HeadLayout:
    """Return the layout of one head, whose branches are `heads`."""
    first = heads[0]
    spaces = backbone.spaces | {ACTION: actions}
    sources = [*first.sources(), *own_observations]
    features = sum(backbone.blocks[source].size for source in sources)
    for target in first.targets().values():
        _check_origin(first, target, spaces, backbone.inputs)
    # Checkpoints number the blocks of a driver's heads even where there is one.
    is_drivers_head = first.block_group != Head.block_group and name == first.default_block_name
    is_numbered = len(heads) > 1 or is_drivers_head
    branches = {}
    for index, head in enumerate(heads):
        block = f"{name} {index}" if is_numbered else name
        branches[block] = Branch(head, _head_stack(head, features, spaces))
    return HeadLayout(branches, spaces, sources, agent)


def _check_origin(head: Head, target: Target, spaces: dict[str, Space], inputs: dict[str, Space]) -> None:
    """Refuse a relative target that cannot be an offset from the columns that it names."""
    if not target.relative_to:
        return
    name, columns = target.relative_to
    blamed_field = "relative_to" if "relative_to" in head.field_names() else ""
    if name not in inputs:
        raise head.error(blamed_field, unknown_name("input of the network", name, inputs))
    origin = inputs[name]
    learnt = spaces[target.field]
    if any(space.kind != "vector" or len(space.shape) != 1 for space in (origin, learnt)):
        raise head.error(blamed_field, f"[{learnt}] cannot be an offset from [{origin}]. Use two vectors.")
    available = origin.shape[0]
    needed = learnt.shape[0]
    chosen = range(available) if columns is None else columns
    if len(chosen) != needed or not all(-available <= column < available for column in chosen):
        raise head.error(
            blamed_field, f"{name} has {available} columns. Choose the {needed} that match the {target.field}."
        )


def _head_stack(head: Head, features: int, spaces: dict[str, Space]) -> Stack:
    """Return a head's scheme and its linear layer, measured on so many features."""
    with explaining(head, "its size cannot be worked out"):
        # `operator.index` refuses a size from a user's head that is no whole number.
        outputs = operator.index(head.output_size(spaces))
        noise_size = operator.index(head.noise_size(spaces))
        inputs = operator.index(head.input_size(features + noise_size, spaces))
    hidden = head.layer_stack((inputs,), default=[Dense(units) for units in head.default_units])
    linear = Stage(Dense(outputs), shape=(outputs,), trainable_weights=(hidden.size + 1) * outputs)
    return Stack(hidden.input_shape, [*hidden.stages, linear], head.activate)
