"""Show a driver live in a window, or an episode of a benchmark again. With -o, write a video instead."""

import argparse

from coach_ext.api.watching import WatchOptions, watch
from coach_ext.cli.parser import Parser, options_in, path


def add_arguments(parser: Parser) -> None:
    parser.add_argument("policy", help="Any driver that `coach benchmark` takes, or a benchmark's folder.")
    parser.add_argument("-o", "--output", type=path, metavar="VIDEO", help="An .mp4 or .gif file, of one episode.")
    parser.add_options(WatchOptions)


def run(arguments: argparse.Namespace) -> None:
    watch(arguments.policy, arguments.output, **options_in(arguments, WatchOptions))
