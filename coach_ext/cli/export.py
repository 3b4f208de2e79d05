"""Write a policy as one file that takes whole camera frames: ONNX, with a Keras file beside it, or TensorFlow Lite."""

import argparse

from coach_ext.cli.arguments import Parser, path


def add_arguments(parser: Parser) -> None:
    parser.add_argument("policy", type=path, help="a run folder, a checkpoint, or pretrained")
    parser.add_argument("-o", "--output", type=path, required=True, metavar="FILE", help="an .onnx or .tflite file")
    parser.add_argument("--force", action="store_true", help="replace files that exist")


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.graph.export import export

    export(arguments.policy, arguments.output, force=arguments.force)
