"""Turn a recording into a dataset. The format is recognised, and the same command again resumes."""

import argparse

from coach_ext.cli.arguments import Parser, add_declarations, path
from coach_ext.data.formats.common.recording import METRES_PER_SECOND
from coach_ext.data.formats.driving_logs.log_columns import ROLES


def add_arguments(parser: Parser) -> None:
    parser.epilog = (
        "formats: CoRL2017 HDF5, COiLTRAiNE episodes, Udacity's and other driving logs, Donkeycar tubs,\n"
        "JetRacer, carla_garage, PDM-Lite, Bench2Drive, LeRobot, robomimic, Diffusion Policy's Zarr, Minari,\n"
        "imitation's npz, plain arrays in npz or HDF5, RLlib's JSON and Parquet, Coach's pickles and CSV"
    )
    add = parser.add_argument
    add("source", type=path, help="a folder, a file, or a tar or zip archive")
    add("-o", "--output", type=path, required=True, help="the dataset's folder")
    add_declarations(parser)
    add("--speed-unit", choices=METRES_PER_SECOND, help="the recording's unit (default: the format's usual one)")
    add(
        "--columns",
        metavar="ROLE=COLUMN,...",
        help=f"a log's columns, by header or number: {', '.join(ROLES)}",
    )
    add("--full-lock", type=float, metavar="VALUE", help="a log's steering value at a full right turn (default: 1)")
    add("--full-pedal", type=float, metavar="VALUE", help="a log's value of a fully pressed pedal (default: 1)")
    add(
        "--action-range",
        metavar="LOW..HIGH",
        help="the bounds for RLlib's normalised actions, as in --action-range=-2..2",
    )
    add("--resize", metavar="SIZE", help="shrink pictures to a longest side, such as 256, or resize them to 88x200")
    add("--compress", action="store_true", help="keep pictures as JPEG or PNG files, without loss, and not as arrays")
    add("--allow-skips", action="store_true", help="finish even if the archive is cut off, or over 5%% is unreadable")
    add("--to", choices=["minari", "lerobot"], help="write this format instead; the source may then be a dataset")


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.data.conversion import convert

    described = ("camera", "vehicle", "speed_unit", "columns", "full_lock", "full_pedal", "action_range")
    options = {name: getattr(arguments, name) for name in (*described, "resize", "compress", "allow_skips", "to")}
    convert(arguments.source, arguments.output, **options)
