"""Record the expert, or a policy, as the preset's cameras and filters see it. The same command again resumes."""

import argparse

from coach_ext.api.collecting import collect
from coach_ext.cli.arguments import (
    DRIVERS,
    Parser,
    add_preset_changes,
    add_resume,
    add_seed,
    backend_options,
    path,
    whole_number,
)


def add_arguments(parser: Parser) -> None:
    parser.add_argument("-p", "--preset", required=True, help="a shipped preset's name, or file.py[:variable]")
    parser.add_argument("-o", "--output", type=path, required=True, help="the dataset's folder")
    parser.add_argument("--frames", type=whole_number(1), help="default: as many as the preset's default dataset has")
    parser.add_argument(
        "--policy",
        default="expert",
        help=f"who is recorded: {DRIVERS}; outside the town, a saved policy, expert or random",
    )
    parser.add_argument(
        "--compress", action="store_true", help="store pictures as the preset's memory.compression says, or else as PNG"
    )
    add_resume(parser)
    add_preset_changes(parser)
    add_seed(parser)


def run(arguments: argparse.Namespace) -> None:
    chosen = {name: getattr(arguments, name) for name in ("frames", "policy", "level", "seed", "compress", "resume")}
    options = vars(backend_options(arguments))
    collect(arguments.preset, arguments.output, overrides=arguments.custom_parameter, **chosen, **options)
