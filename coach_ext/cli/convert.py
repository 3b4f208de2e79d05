"""Turn a recording into a dataset. The format is recognised, and the same command again resumes."""

import argparse
import math

from coach_ext.cli.arguments import Parser, comma_list, path
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.data.importers.log_table import ROLES
from coach_ext.data.importers.recording import METRES_PER_SECOND, Options


def _columns(text: str) -> dict[str, str]:
    pairs = [[word.strip() for word in item.split("=", 1)] for item in comma_list(text)]
    if not pairs or any(len(pair) < 2 or not all(pair) for pair in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as image=frame,steer=3")
    return dict(map(tuple, pairs))  # type: ignore[arg-type]


def _full_lock(text: str) -> float:
    try:
        if 0 < abs(float(text)) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number other than 0")


def add_arguments(parser: Parser) -> None:
    parser.epilog = (
        "formats: CoRL2017 HDF5, COiLTRAiNE episodes, Udacity's and other driving logs, Donkeycar tubs,\n"
        "Coach's pickles and CSV, Minari, RLlib JSON"
    )
    add = parser.add_argument
    add("source", type=path, help="a folder, a file, or a tar or zip archive")
    add("-o", "--output", type=path, required=True, help="the dataset's folder")
    add("--speed-unit", choices=METRES_PER_SECOND, help="the recording's unit (default: the format's usual one)")
    add(
        "--columns",
        type=_columns,
        metavar="ROLE=COLUMN,...",
        help=f"a log's columns, by header or number: {', '.join(ROLES)}",
    )
    add(
        "--full-lock", type=_full_lock, metavar="VALUE", help="a log's steering value at a full right turn (default: 1)"
    )
    add("--to", choices=["minari"], help="write this format instead; the source may then be a dataset")


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.data.convert import convert, report
    from coach_ext.data.minari_export import export_minari
    from coach_ext.data.opening import open_any

    options = Options(arguments.speed_unit, arguments.columns, arguments.full_lock)
    if not arguments.to:
        report(arguments.output, convert(arguments.source, arguments.output, options))
        return
    if options != Options():
        raise InputError("--to takes no flag that describes a recording. Convert it first, and export the dataset.")
    store = open_any(arguments.source)
    export_minari(store, arguments.output)
    console.say(
        f"{arguments.output} holds {len(store):,} steps. Open it with minari.MinariDataset, on its folder data."
    )
