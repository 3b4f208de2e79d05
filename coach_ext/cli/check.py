"""Validate a preset, and print its filters, shapes and size. No dataset is needed."""

import argparse

from coach_ext.agents.registry import agent_class
from coach_ext.cli.arguments import Parser, add_preset_changes, changed_preset, cluster_of
from coach_ext.core import console
from coach_ext.graph.manager import plan_of
from coach_ext.graph.plan import describe


def add_arguments(parser: Parser) -> None:
    parser.add_argument("preset", help="a shipped preset's name, or file.py[:variable]")
    add_preset_changes(parser)


def run(arguments: argparse.Namespace) -> None:
    plan = plan_of(graph := changed_preset(arguments))
    if cluster := cluster_of(arguments, graph.env_params):
        agent_class(plan.agent).check_workers(plan, cluster)
    describe(plan)
    console.say(f"{arguments.preset} is valid.")
