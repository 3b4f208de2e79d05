"""Compare experiments over their seeds. The others are measured against the first."""

import argparse
import json

from coach_ext.cli.parser import Parser, path
from coach_ext.core import console


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "experiments",
        nargs="+",
        type=path,
        metavar="DIR",
        help="An experiment, a run, a benchmark or a folder of such.",
    )
    add("-o", "--output", type=path, metavar="FILE", help="Also write table.csv, table.md or table.tex.")
    add("--json", action="store_true", help="Print the scores, settings and notes as JSON.")


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.report.compare import compare, print_comparison

    found = compare(arguments.experiments, output=arguments.output)
    if arguments.json:
        console.say(json.dumps({"scores": found, "settings": found.settings, "notes": found.notes}, indent=1))
    else:
        print_comparison(found)
    if arguments.output:
        tell = console.note if arguments.json else console.say
        tell(f"Table: {arguments.output}")
