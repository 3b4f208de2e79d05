"""Run a driving benchmark. The same command again resumes."""

import argparse

from coach_ext.api.benchmarking import benchmark
from coach_ext.api.options import BenchmarkOptions
from coach_ext.cli.parser import Parser, options_in, path


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "policy",
        help="A run folder, a .ckpt or .onnx file, file.py:Class, a Leaderboard agent's file, pretrained, "
        "pretrained_leaderboard, expert, cautious_expert, blind_expert or forward.",
    )
    add(
        "--suite",
        "-p",
        default="CoRL2017",
        help="CoRL2017, which is the default, NoCrash, Longest6, Town05Long, a Leaderboard route file, or a preset.",
    )
    add("-o", "--output", type=path, required=True, help="The folder for the results.")
    parser.add_options(BenchmarkOptions)


def run(arguments: argparse.Namespace) -> None:
    benchmark(arguments.policy, arguments.suite, arguments.output, **options_in(arguments, BenchmarkOptions))
