"""Show what is in a dataset or a recording, and what looks wrong with it."""

import argparse
import contextlib
import json
import math
import sys

from coach_ext.cli.parser import Parser, path, whole_number
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.data.dataset import Store
from coach_ext.data.opening import open_any
from coach_ext.data.summary import Statistics, Summary, summarise

_UNICODE_BARS = " ▁▂▃▄▅▆▇█"
_ASCII_BARS = " .:-=+*#@"
_MOST_ROWS = 20
_LONGEST_SPACE_TEXT = 100
#: By the flag that names an output, the kinds of file that it writes.
_SUFFIXES = {"sheet": (".png", ".jpg"), "video": (".mp4", ".gif")}


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("dataset", type=path, help="A dataset, or a recording to convert first.")
    add("--json", action="store_true", help="Print JSON instead of tables.")
    add("--verify", action="store_true", help="Read all of it, and compare it with its checksums.")
    add("--sheet", type=path, metavar="FILE.png", help="Write a contact sheet of frames from all over it.")
    add("--video", type=path, metavar="FILE.mp4", help="Write a video of one episode.")
    add("--episode", type=whole_number(0), metavar="N", help="Which one, from 0. The default is the longest.")
    add("--force", action="store_true", help="Replace those files if they exist.")


def _histogram(counts: list[int]) -> str:
    """Return a histogram as one line of bars. Only a count of 0 is blank."""
    encoding = sys.stdout.encoding or "utf-8"
    bars = _UNICODE_BARS if "utf" in encoding.lower() else _ASCII_BARS
    heights = [math.ceil(count / max(counts) * (len(bars) - 1)) for count in counts]
    return "|" + "".join(bars[height] for height in heights) + "|"


def _print_summary(store: Store, summary: Summary) -> None:
    frames = summary["frames"]
    console.say(
        f"{frames:,} frames in {console.counted(summary['episodes'], 'episode')}; "
        f"{summary['validation_frames']:,} frames are marked for validation."
    )
    console.say("Source: " + ", ".join(f"{name} {value}" for name, value in summary["source"].items()))
    fields = [(name, str(space)[:_LONGEST_SPACE_TEXT]) for name, space in store.fields.items()]
    console.table("Fields", ["name", "space"], fields)
    for name, quality in summary["compressed"].items():
        how = f"as JPEG of quality {quality}" if quality else "without loss"
        console.say(f"{name} is compressed {how}.")
    for field, counts in summary["categories"].items():
        rows = [(name, f"{count:,}", f"{count / frames:.1%}") for name, count in counts.items()]
        console.table(field, ["value", "frames", "share"], rows[:_MOST_ROWS])
    _print_statistics(summary["statistics"])
    _print_skipped(summary["skipped"])
    for warning in summary["warnings"]:
        console.say(f"Warning: {warning}")


def _print_statistics(statistics: dict[str, Statistics]) -> None:
    rows = []
    for name, figures in statistics.items():
        numbers = [f"{number:.3f}" for number in (figures["min"], figures["mean"], figures["max"])]
        rows.append([name, *numbers, _histogram(figures["histogram"])])
    console.table("Values", ["name", "least", "mean", "most", "histogram, from least to most"], rows)


def _print_skipped(skipped: list[dict[str, str]]) -> None:
    hint = " --json lists all." if len(skipped) > _MOST_ROWS else ""
    console.say(f"Skipped, whole or in part: {len(skipped):,}.{hint}")
    for entry in skipped[:_MOST_ROWS]:
        console.say(f"  {entry['file']}: {entry['reason']}")


def _check_outputs(arguments: argparse.Namespace) -> None:
    if arguments.episode is not None and not arguments.video:
        raise InputError("--episode chooses what --video shows. Add --video FILE.mp4.")
    for flag, suffixes in _SUFFIXES.items():
        file = getattr(arguments, flag)
        if not file:
            continue
        if file.suffix not in suffixes:
            raise InputError(f"--{flag} writes {' or '.join(suffixes)} files. End {file} so.")
        if file.is_dir() or (file.exists() and not arguments.force):
            raise InputError(f"{file} exists. Choose another name, or replace a file with --force.")


def _verify(store: Store) -> None:
    verified = store.verify(again=True)
    shards = len(store.manifest.shard_frames)
    if verified == shards:
        console.say(f"Verified: every shard matches its checksums ({shards:,} of {shards:,}).")
    else:
        console.say(
            f"{store.folder} has no checksums for {shards - verified:,} of its {shards:,} shards. The headers, "
            "lengths, categories and actions are sound, but other damage to those shards cannot be seen."
        )


def _longest_episode(store: Store) -> int:
    lengths = [episode.frames for episode in store.manifest.episodes]
    return lengths.index(max(lengths))


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.data import pictures

    _check_outputs(arguments)
    # With --json, nothing but the JSON may reach standard output.
    with contextlib.redirect_stdout(sys.stderr if arguments.json else sys.stdout):
        store = open_any(arguments.dataset)
        if arguments.verify:
            _verify(store)
        if arguments.video:
            episode = _longest_episode(store) if arguments.episode is None else arguments.episode
            pictures.write_episode_video(store, episode, arguments.video)
            console.say(f"Video of episode {episode}: {arguments.video}")
        if arguments.sheet:
            pictures.write_contact_sheet(store, arguments.sheet)
            console.say(f"Contact sheet: {arguments.sheet}")
    summary = summarise(store)
    if arguments.json:
        print(json.dumps(summary, indent=2))
    else:
        _print_summary(store, summary)
