"""Validate a preset, and print its filters, shapes and size. No dataset is needed."""

import argparse

from coach_ext.cli.arguments import Parser, add_preset_changes, changed_preset, cluster_of
from coach_ext.core import console


def add_arguments(parser: Parser) -> None:
    parser.add_argument("preset", help="a shipped preset's name, or file.py[:variable]")
    add_preset_changes(parser)


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.graph.manager import plan_of

    plan = plan_of(graph := changed_preset(arguments))
    if cluster := cluster_of(arguments, graph.env_params):
        from coach_ext.graph.agents import check_cluster

        check_cluster(plan, cluster)
    from coach_ext.graph.plan import describe

    describe(plan)
    console.say(f"{arguments.preset} is valid.")
