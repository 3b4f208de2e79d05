"""Make one self-contained HTML page of runs, benchmarks and logs of the official runner."""

import argparse

from coach_ext.cli.parser import Parser, path, whole_number
from coach_ext.core import console


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        type=path,
        metavar="DIR",
        help="A folder, a summary.csv, a metrics.json or the Leaderboard's results.",
    )
    parser.add_argument("-o", "--output", type=path, default="report.html", help="The default is report.html.")
    parser.add_argument(
        "--videos",
        type=whole_number(0),
        default=4,
        help="How many clips each town gets. The default is 4. Unless it is 0, each kind of incident gets one.",
    )


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.report.page import write_report

    write_report(arguments.sources, arguments.output, videos=arguments.videos)
    console.say(f"Report: {arguments.output}")
