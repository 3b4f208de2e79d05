"""Turn a recording into a dataset. The format is recognised, and the same command again resumes."""

import argparse

from coach_ext.cli.arguments import Parser, path
from coach_ext.data.importers.log_table import ROLES
from coach_ext.data.importers.recording import METRES_PER_SECOND


def add_arguments(parser: Parser) -> None:
    parser.epilog = (
        "formats: CoRL2017 HDF5, COiLTRAiNE episodes, Udacity's and other driving logs, Donkeycar tubs,\n"
        "Coach's pickles and CSV, Minari, RLlib JSON"
    )
    add = parser.add_argument
    add("source", type=path, help="a folder, a file, or a tar or zip archive")
    add("-o", "--output", type=path, required=True, help="the dataset's folder")
    add(
        "--camera",
        action="append",
        metavar="[NAME:]CAMERA",
        help='the camera, so that a policy can drive in the town: "fov=90,forward=1.3,up=1.3,pitch=0" (also right and '
        "yaw; degrees and metres), or corl2017. Repeat it for others, as in left_camera:fov=90,up=1.3,yaw=-45",
    )
    add("--speed-unit", choices=METRES_PER_SECOND, help="the recording's unit (default: the format's usual one)")
    add(
        "--columns",
        metavar="ROLE=COLUMN,...",
        help=f"a log's columns, by header or number: {', '.join(ROLES)}",
    )
    add("--full-lock", type=float, metavar="VALUE", help="a log's steering value at a full right turn (default: 1)")
    add("--compress", action="store_true", help="keep pictures as JPEG or PNG files, without loss, and not as arrays")
    add("--to", choices=["minari"], help="write this format instead; the source may then be a dataset")


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.data.conversion import convert

    options = {
        name: getattr(arguments, name) for name in ("camera", "speed_unit", "columns", "full_lock", "to", "compress")
    }
    convert(arguments.source, arguments.output, **options)
