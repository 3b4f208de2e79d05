"""The weights that a run begins with: a checkpoint's, a saved policy's, pretrained ones, or none."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from coach_ext.agents.agent import Agent
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.graph.checkpoints import Checkpoint, read_checkpoint
from coach_ext.graph.plan import Plan
from coach_ext.graph.prerequisites import trained_run
from coach_ext.networks.pretrained import read_pretrained
from coach_ext.parameters.experiment import Experiment
from coach_ext.policy.saved import LAST_NAME, find_checkpoint, read_policy

if TYPE_CHECKING:
    from coach_ext.networks.learner import Learner


@dataclass(frozen=True)
class Start:
    #: The file of `restored` or of `initial`.
    path: Path | None = None
    restored: Checkpoint | None = None
    initial: Checkpoint | None = None
    pretrained: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)


def find_start(plan: Plan, restore: Path | None) -> Start:
    """Reads all that is needed, so that a missing file is reported before any work."""
    if restore:
        path = find_checkpoint(restore, LAST_NAME)
        return Start(path, restored=read_checkpoint(path))
    if not (network := plan.network):
        return Start()
    pretrained = {name: read_pretrained(layer) for name, layer in plan.layout.pretrained().items()}
    if not network.initial_policy:
        return Start(pretrained=pretrained)
    named = network.initial_policy
    source = trained_run(named, plan.setting, "initial policy") if isinstance(named, Experiment) else Path(named)
    try:
        path = find_checkpoint(source.expanduser())
        return Start(path, initial=read_checkpoint(path), pretrained=pretrained)
    except InputError as error:
        raise network.error("initial_policy", str(error)) from None


def load_start(start: Start, agent: Agent, plan: Plan) -> None:
    if start.restored:
        try:
            agent.restore(start.restored.state)
        except InputError as error:
            raise InputError(f"{start.path} cannot be restored: {error}.") from None
    if not (parameters := plan.network):
        return
    network = cast("Learner", agent.model).network
    for block, tensors in start.pretrained.items():
        network.load_resnet(block, tensors)
    if start.initial:
        loaded = network.load_blocks(start.initial.state)
        fresh = [name for name in plan.layout.stacks() if name not in loaded]
        if stuck := sorted(plan.layout.frozen.intersection(fresh) - start.pretrained.keys()):
            raise parameters.error("frozen", f"{start.path} has no {stuck[0]!r} of this shape. Match it, or train it.")
        if not any(network.blocks[name].weights for name in loaded):
            raise parameters.error("initial_policy", f"no block of {start.path} fits this network. Use its own preset.")
        if not agent.contract.data_spaces and start.path:  # Evolution has no data of its own.
            origin = read_policy(start.path).contract
            agent.contract = replace(agent.contract, data_spaces=origin.data_spaces, data_origin=origin.data_origin)
        console.say(f"Fine-tuning {start.path}." + (f" Not taken from it: {', '.join(fresh)}." if fresh else ""))
