"""A network's layers, shapes and size, worked out without TensorFlow so that a misfit is reported before any work."""

import dataclasses
from dataclasses import dataclass

from coach_ext.core.driving_spaces import MEASUREMENTS, SPEED
from coach_ext.core.errors import unknown_name
from coach_ext.core.spaces import Space
from coach_ext.data.task import ACTING, Task
from coach_ext.data.transitions import OBSERVATION, field_name
from coach_ext.networks.stacks import Stack, block_stack, head_stack
from coach_ext.parameters.network import (
    Conv2d,
    Dense,
    DuelingQHeadParameters,
    Head,
    InputEmbedderParameters,
    Layer,
    NetworkParameters,
    PolicyHeadParameters,
    QHeadParameters,
    RegressionHeadParameters,
    ResNet,
    SACPolicyHeadParameters,
    SpeedHeadParameters,
    VHeadParameters,
)

#: The heads of a task's network. In a team, the first is followed by each agent's name.
POLICY_HEAD, Q_HEAD, VALUE_HEAD = "policy head", "Q head", "value head"
_GROUP_NAMES = {"branch": "branches", "speed head": "speed heads"}


@dataclass(frozen=True)
class TaskHead:
    parameters: Head
    stack: Stack
    #: What it chooses from. None for a head that only values the state.
    actions: Space | None
    #: The embedders that feed this head alone, beside the middleware.
    own_embedders: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layout:
    """A driver has branches, and perhaps speed heads. A task's network has `heads`."""

    inputs: dict[str, Space]
    #: What each input is divided by.
    scales: dict[str, float]
    embedders: dict[str, Stack]
    middleware: Stack
    #: The embedders that feed the middleware.
    shared: list[str]
    branches: list[tuple[RegressionHeadParameters, Stack]] = dataclasses.field(default_factory=list)
    speed_heads: list[tuple[SpeedHeadParameters, Stack]] = dataclasses.field(default_factory=list)
    heads: dict[str, TaskHead] = dataclasses.field(default_factory=dict)
    is_team: bool = False
    #: Keys of `stacks`.
    frozen: frozenset[str] = frozenset()

    def stacks(self) -> dict[str, Stack]:
        return {
            **self.embedders,
            "middleware": self.middleware,
            **{f"branch {index}": stack for index, (_, stack) in enumerate(self.branches)},
            **{f"speed head {index}": stack for index, (_, stack) in enumerate(self.speed_heads)},
            **{name: head.stack for name, head in self.heads.items()},
        }

    def acting_blocks(self) -> list[str]:
        """Those that have a say in the action."""
        idle = (VALUE_HEAD, *(f"speed head {index}" for index in range(len(self.speed_heads))))
        return [name for name in self.stacks() if name not in idle]

    @property
    def is_light(self) -> bool:
        """Whether this is a task's network of dense layers, whose time goes on calls rather than on arithmetic."""
        layers = [stage.layer for stack in self.embedders.values() for stage in stack.stages]
        return bool(self.heads) and not any(isinstance(layer, Conv2d | ResNet) for layer in layers)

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


def lay_out(network: NetworkParameters, spaces: dict[str, Space], actions: Space | Task) -> Layout:
    """`spaces` are the observations after filtering. `actions` are a driver's, or else the whole task."""
    declared, embedders, scales = network.input_embedders_parameters, {}, {}
    if isinstance(actions, Task) and OBSERVATION in declared:
        declared = _for_each_part(declared, [name for name in spaces if name in actions.observations])
    for name, embedder in sorted(declared.items()):
        if name not in spaces:
            raise embedder.error("", unknown_name("observation", name, spaces))
        space = spaces[name]
        image = space.kind == "image"
        default: list[Layer] = [Conv2d(32, 8, 4), Conv2d(64, 4, 2), Conv2d(64, 3, 1)] if image else [Dense(256)]
        shape = (len(space.names),) if space.kind == "category" else space.shape or (1,)
        embedders[name] = block_stack(embedder, shape, default)
        scales[name] = embedder.input_rescaling or (255.0 if image and space.dtype == "uint8" else 1.0)
    shared = list(embedders)
    if isinstance(actions, Task):
        own = {name for agent in actions.agents for name in actions.own_observations(agent, embedders)}
        if not (shared := [name for name in embedders if name not in own]):
            raise network.error("input_embedders_parameters", "nothing feeds the shared encoder. Add one for 'state'.")
    middleware = block_stack(
        network.middleware_parameters, (sum(embedders[name].size for name in shared),), [Dense(512)]
    )
    layout = Layout({name: spaces[name] for name in embedders}, scales, embedders, middleware, shared)
    if isinstance(actions, Task):
        layout = dataclasses.replace(layout, heads=_task_heads(network, layout, actions), is_team=bool(actions.agents))
    else:
        layout = _with_driving_heads(network, layout, spaces, actions)
    layout = dataclasses.replace(layout, frozen=_frozen_blocks(network, layout))
    if not layout.trainable_weights:
        raise network.error("frozen", "nothing is left to train. Leave a block out.")
    return layout


def _for_each_part(
    declared: dict[str, InputEmbedderParameters], parts: list[str]
) -> dict[str, InputEmbedderParameters]:
    """Where the observation has parts, its embedder stands for each part that has none of its own."""
    named = {name: embedder for name, embedder in declared.items() if name != OBSERVATION}
    return {name: declared[OBSERVATION] for name in parts if name != ACTING} | named


def _with_driving_heads(network: NetworkParameters, trunk: Layout, spaces: dict[str, Space], actions: Space) -> Layout:
    branches, speed_heads = [], []
    for head in network.heads():
        if isinstance(head, RegressionHeadParameters):
            for name in head.action_weights.keys() - set(actions.names):
                raise head.error("action_weights", unknown_name("action", name, actions.names))
            branches.append((head, head_stack(head, trunk.middleware.size, actions.shape[0])))
            continue
        assert isinstance(head, SpeedHeadParameters)
        if head.embedder not in trunk.embedders:
            raise head.error("embedder", unknown_name("embedder", head.embedder, trunk.embedders))
        if MEASUREMENTS not in spaces or SPEED not in spaces[MEASUREMENTS].names:
            raise head.error("", f"it predicts {SPEED}, which the filtered observations lack. Remove the head.")
        speed_heads.append((head, head_stack(head, trunk.embedders[head.embedder].size, 1)))
    return dataclasses.replace(trunk, branches=branches, speed_heads=speed_heads)


def _task_heads(network: NetworkParameters, trunk: Layout, task: Task) -> dict[str, TaskHead]:
    heads: dict[str, TaskHead] = {}

    def add(name: str, head: Head, actions: Space | None, own: tuple[str, ...] = ()) -> None:
        if name in heads:
            raise network.error("heads_parameters", f"there is more than one {name}. Keep one.")
        inputs = trunk.middleware.size + sum(trunk.embedders[embedder].size for embedder in own)
        outputs = 1 if not actions else len(actions.names) if actions.is_discrete else actions.shape[0]
        outputs *= 2 if isinstance(head, SACPolicyHeadParameters) else 1
        heads[name] = TaskHead(head, head_stack(head, inputs, outputs), actions, own)

    for head in network.heads():
        if isinstance(head, RegressionHeadParameters | SpeedHeadParameters):
            raise head.error("", "it is a driver's head. Outside the town, use PolicyHeadParameters.")
        if isinstance(head, QHeadParameters) and task.actions.kind != "category":
            raise head.error(
                "",
                f"it chooses one of a few actions, and these are [{task.actions}]. Use another level, SAC or NES.",
            )
        if isinstance(head, PolicyHeadParameters):
            if task.actions.is_discrete and head.loss != Head.loss:
                raise head.error("loss", "discrete actions are learnt by cross-entropy. Leave it out.")
            for agent, actions in task.agents.items():
                own = tuple(task.own_observations(agent, trunk.embedders))
                add(f"{POLICY_HEAD} {field_name(agent)}", head, actions, own)
            if not task.agents:
                add(POLICY_HEAD, head, task.actions)
        elif isinstance(head, SACPolicyHeadParameters):
            if task.actions.is_discrete or task.agents or not task.actions.low:
                raise head.error(
                    "",
                    f"it needs one agent's bounded real actions, not [{task.actions}]. Use another level or agent.",
                )
            add(POLICY_HEAD, head, task.actions)
        elif isinstance(head, QHeadParameters):
            add(Q_HEAD, head, task.actions)
        if isinstance(head, VHeadParameters | DuelingQHeadParameters):
            add(VALUE_HEAD, head, None)
    if {POLICY_HEAD, Q_HEAD} <= heads.keys():
        raise network.error("heads_parameters", "a policy head and a Q head would both give the action. Keep one.")
    if not any(head.actions for head in heads.values()):
        raise network.error("heads_parameters", "no head gives the action. Add one.")
    return heads


def _frozen_blocks(network: NetworkParameters, layout: Layout) -> frozenset[str]:
    groups: dict[str, list[str]] = {}
    for name in layout.stacks():
        group = "heads" if name in layout.heads else _GROUP_NAMES.get(name.rpartition(" ")[0], name)
        groups.setdefault(group, []).append(name)
    for name in network.frozen:
        if name not in groups:
            raise network.error("frozen", unknown_name("block", name, groups))
        if not network.initial_policy and name not in layout.pretrained():
            raise network.error("frozen", f"{name!r} would keep its random weights. Set initial_policy.")
    return frozenset(block for name in network.frozen for block in groups[name])
