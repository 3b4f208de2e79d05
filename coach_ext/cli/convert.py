"""Turn a recording into a dataset. The same command again resumes."""

import argparse

from coach_ext.cli.arguments import Parser, path
from coach_ext.core import console


def add_arguments(parser: Parser) -> None:
    parser.add_argument("source", type=path, help="a folder, a file or a tar archive in the CoRL2017 HDF5 layout")
    parser.add_argument("-o", "--output", type=path, required=True, help="the dataset's folder")


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.data.convert import convert

    manifest = convert(arguments.source, arguments.output)
    for entry in manifest.skipped:
        console.warn(f"skipped {entry.file}: {entry.reason}")
    console.say(
        f"{arguments.output} holds {sum(manifest.shard_frames):,} frames in {len(manifest.episodes):,} episodes. "
        f"Files skipped, whole or in part: {len(manifest.skipped)}."
    )
