"""Write a policy that takes whole camera frames: as ONNX and Keras, as TensorFlow Lite, or as a Leaderboard agent."""

import argparse

from coach_ext.cli.parser import Parser, path


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "policy", type=path, help="A run folder, a checkpoint, or a shipped driver, such as `pretrained`."
    )
    parser.add_argument(
        "-o",
        "--output",
        type=path,
        required=True,
        metavar="FILE",
        help="An .onnx or .tflite file, or a folder for --to.",
    )
    parser.add_argument("--to", choices=["leaderboard"], help="Write an agent for the CARLA Leaderboard's evaluator.")
    parser.add_argument("--force", action="store_true", help="Replace files that exist.")


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.graph.export import export

    export(arguments.policy, arguments.output, force=arguments.force, to=arguments.to)
