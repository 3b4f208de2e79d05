"""Write a policy as one ONNX file that takes whole camera frames, and as a Keras file beside it."""

import argparse

from coach_ext.cli.arguments import Parser, path


def add_arguments(parser: Parser) -> None:
    parser.add_argument("policy", type=path, help="a run folder or a checkpoint")
    parser.add_argument("-o", "--output", type=path, required=True, metavar="FILE.onnx")
    parser.add_argument("--force", action="store_true", help="replace the two files if they exist")


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.graph.export import export

    export(arguments.policy, arguments.output, force=arguments.force)
