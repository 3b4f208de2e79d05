"""Run a driving benchmark. The same command again resumes."""

import argparse

from coach_ext.api.benchmarking import benchmark
from coach_ext.cli.arguments import (
    DRIVERS,
    Parser,
    add_backend,
    add_resume,
    add_seed,
    add_suite,
    backend_options,
    path,
    suite_options,
)


def add_arguments(parser: Parser) -> None:
    parser.add_argument("policy", help=DRIVERS)
    add_suite(parser, "both Town01 and Town02, each in a folder of its own")
    parser.add_argument("-o", "--output", type=path, required=True, help="the folder for the results")
    add_resume(parser)
    add_backend(parser)
    add_seed(parser)


def run(arguments: argparse.Namespace) -> None:
    chosen = suite_options(arguments) | {"seed": arguments.seed, "resume": arguments.resume}
    suite = arguments.suite or "CoRL2017"
    benchmark(arguments.policy, suite, arguments.output, **chosen, **vars(backend_options(arguments)))
