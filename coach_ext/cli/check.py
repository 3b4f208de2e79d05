"""Validate a preset, and print its filters, shapes and size. No dataset is needed."""

import argparse

from coach_ext.agents.registry import agent_class
from coach_ext.api.choosing import changed_preset, cluster_of
from coach_ext.api.options import PresetChanges
from coach_ext.cli.parser import Parser
from coach_ext.cli.run_flags import PRESET_HELP, preset_changes
from coach_ext.core import console
from coach_ext.graph.manager import plan_of
from coach_ext.graph.plan import describe


def add_arguments(parser: Parser) -> None:
    parser.add_argument("preset", help=PRESET_HELP)
    parser.add_options(PresetChanges)


def run(arguments: argparse.Namespace) -> None:
    changes = preset_changes(arguments)
    graph = changed_preset(arguments.preset, changes)
    plan = plan_of(graph)
    cluster = cluster_of(changes, graph.env_params)
    if cluster:
        agent_class(plan.agent).check_workers(plan, cluster)
    describe(plan)
    console.say(f"{arguments.preset} is valid.")
