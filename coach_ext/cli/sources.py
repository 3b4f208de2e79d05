"""The flags that say what a preset learns from."""

import argparse
from typing import TYPE_CHECKING

from coach_ext.cli.arguments import Parser, path
from coach_ext.core.errors import InputError
from coach_ext.core.origins import declared_at
from coach_ext.parameters.agent import CILAgentParameters, NetworkAgentParameters, RoundParameters
from coach_ext.parameters.cloning import BCAgentParameters

if TYPE_CHECKING:
    from coach_ext.graph.manager import BasicRLGraphManager


def add_sources(parser: Parser) -> None:
    add = parser.add_argument
    add("--dataset", type=path, help="train on this dataset, or on a recording in any format of `coach convert`")
    add("--expert", type=path, metavar="RUN", help="outside the town, clone this run folder or checkpoint")
    add("--initial-policy", type=path, metavar="RUN", help="fine-tune or refine this run folder or checkpoint")


def apply_sources(arguments: argparse.Namespace, graph: "BasicRLGraphManager") -> None:
    agent = graph.agent_params
    if arguments.dataset:
        if not isinstance(agent, CILAgentParameters | BCAgentParameters):
            raise InputError(
                f"{arguments.preset} clones nothing, so --dataset has no use. Try CartPole_BC or Dataset_BC."
            )
        agent.memory.load_memory_from_file_path = arguments.dataset
    if arguments.expert:
        if not isinstance(agent, BCAgentParameters):
            raise InputError(
                f"{arguments.preset} takes no saved policy as its expert. Leave --expert out, or try CartPole_BC."
            )
        if arguments.dataset and not isinstance(agent, RoundParameters):
            raise InputError("With --dataset, only DAgger has anything to ask --expert. Leave one of them out.")
        with declared_at("--expert"):
            agent.expert = arguments.expert
    if arguments.initial_policy:
        if not isinstance(agent, NetworkAgentParameters):
            raise InputError(f"{arguments.preset} has no network, so --initial-policy has no use. Leave it out.")
        with declared_at("--initial-policy"):
            agent.network_wrappers["main"].initial_policy = arguments.initial_policy
