"""Validate a preset, and print its filters, shapes and size. With --dataset, check that it fits too."""

import argparse

from coach_ext.agents.registry import agent_class
from coach_ext.api.choosing import changed_preset, cluster_of
from coach_ext.api.options import PresetChanges
from coach_ext.cli.parser import Parser
from coach_ext.cli.run_flags import PRESET_HELP, add_source_flags, apply_sources, preset_changes
from coach_ext.core import console
from coach_ext.data.declarations import Declarations
from coach_ext.graph.manager import plan_of
from coach_ext.graph.plan import describe


def add_arguments(parser: Parser) -> None:
    parser.add_argument("preset", help=PRESET_HELP)
    add_source_flags(parser)
    parser.add_options(PresetChanges)
    parser.add_options(Declarations, "what a recording does not say itself")


def run(arguments: argparse.Namespace) -> None:
    changes = preset_changes(arguments)
    graph = changed_preset(arguments.preset, changes)
    apply_sources(arguments, graph)
    plan = plan_of(graph)
    if arguments.dataset:
        agent_class(plan.agent).check_dataset(plan)
    cluster = cluster_of(changes, graph.env_params)
    if cluster:
        agent_class(plan.agent).check_workers(plan, cluster)
    describe(plan)
    console.say(f"{arguments.preset} is valid{f' for {arguments.dataset}' if arguments.dataset else ''}.")
