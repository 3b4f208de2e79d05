"""Show a driver live in a window, or an episode of a benchmark again. With -o, write a video instead."""

import argparse

from coach_ext.api.watching import watch
from coach_ext.cli.arguments import (
    DRIVERS,
    Parser,
    add_backend,
    add_seed,
    add_suite,
    backend_options,
    path,
    suite_options,
    whole_number,
)
from coach_ext.core.errors import InputError


def add_arguments(parser: Parser) -> None:
    parser.add_argument("policy", help=f"{DRIVERS}; or a benchmark's folder")
    parser.add_argument("-o", "--output", type=path, metavar="VIDEO", help="an .mp4 or .gif file, of one episode")
    parser.add_argument("--episode", type=whole_number(0), metavar="N", help="its number, as the report gives it")
    add_suite(parser, "Town02")
    add_backend(parser, workers=False)
    add_seed(parser, default=None)


def run(arguments: argparse.Namespace) -> None:
    if arguments.num_workers:
        raise InputError("One car is watched at a time, so -n has no use. Leave it out.")
    chosen = {name: getattr(arguments, name) for name in ("episode", "suite", "seed")} | suite_options(arguments)
    server = {name: getattr(backend_options(arguments), name) for name in ("backend", "host", "port", "timeout")}
    watch(arguments.policy, arguments.output, **chosen, **server)
