"""Record a teacher's labels, with a preset's or a driver's sensors. The same command again resumes."""

import argparse

from coach_ext.api.collecting import CollectOptions, collect
from coach_ext.cli.parser import Parser, options_in, path
from coach_ext.cli.run_flags import PRESET_HELP


def add_arguments(parser: Parser) -> None:
    parser.add_argument("-p", "--preset", help=f"{PRESET_HELP} Without one, --sensors says what is stored.")
    parser.add_argument("-o", "--output", type=path, required=True, help="The dataset's folder.")
    parser.add_options(CollectOptions)


def run(arguments: argparse.Namespace) -> None:
    collect(arguments.preset, arguments.output, **options_in(arguments, CollectOptions))
