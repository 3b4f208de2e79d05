"""Turn a recording into a dataset. The format is recognised, and the same command again resumes."""

import argparse

from coach_ext.cli.parser import Parser, options_in, path
from coach_ext.data.conversion import ConvertOptions, convert


def add_arguments(parser: Parser) -> None:
    parser.epilog = (
        "formats: CoRL2017 HDF5, COiLTRAiNE episodes, Udacity's and other driving logs, Donkeycar tubs,\n"
        "a JSON record for each picture, JetRacer, carla_garage, PDM-Lite, Bench2Drive, LeRobot, robomimic,\n"
        "Diffusion Policy's Zarr, Minari, d3rlpy's dumps, imitation's Arrow, Parquet, npz and pickles,\n"
        "plain arrays in npz or HDF5, RLlib's JSON and Parquet, Coach's pickles and CSV"
    )
    parser.add_argument("source", type=path, help="A folder, a file, or a tar or zip archive.")
    parser.add_argument("-o", "--output", type=path, required=True, help="The dataset's folder.")
    parser.add_options(ConvertOptions)


def run(arguments: argparse.Namespace) -> None:
    convert(arguments.source, arguments.output, **options_in(arguments, ConvertOptions))
