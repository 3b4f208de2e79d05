"""Show what is in a dataset."""

import argparse
import json

from coach_ext.cli.arguments import Parser, path
from coach_ext.core import console


def add_arguments(parser: Parser) -> None:
    parser.add_argument("dataset", type=path)
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.data.dataset import Store
    from coach_ext.data.summary import summarise

    store = Store(arguments.dataset)
    summary = summarise(store)
    if arguments.json:
        print(json.dumps(summary, indent=2))
        return
    frames = summary["frames"]
    console.say(
        f"{frames:,} frames in {summary['episodes']:,} episodes; "
        f"{summary['validation_frames']:,} frames are marked for validation."
    )
    console.say("Source: " + ", ".join(f"{name} {value}" for name, value in summary["source"].items()))
    console.table("Fields", ["name", "space"], list(store.fields.items()))
    commands = [(name, f"{count:,}", f"{count / frames:.1%}") for name, count in summary["commands"].items()]
    console.table("Commands", ["name", "frames", "share"], commands)
    values = [
        (name, *(f"{value:.3f}" for value in figures.values())) for name, figures in summary["statistics"].items()
    ]
    console.table("Values", ["name", "least", "mean", "most"], values)
    console.say(f"Files skipped, whole or in part: {len(summary['skipped'])}.")
    for entry in summary["skipped"]:
        console.say(f"  {entry['file']}: {entry['reason']}")
