"""Let a driver steer through the pictures of a recording, in closed loop, and count how often it leaves the path."""

import argparse
import contextlib
import json
import sys

from coach_ext.api.replaying import ReplayOptions, print_replay, replay
from coach_ext.cli.parser import Parser, options_in, path
from coach_ext.core import console


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("policy", help="A run folder, a .ckpt or .onnx file, file.py:Class, or a shipped driver, such as `pretrained`.")
    add("recording", type=path, help="A dataset, or a recording in any format of `coach convert`.")
    add("-o", "--output", type=path, metavar="VIDEO", help="An .mp4 or .gif file of the drive.")
    add("--json", action="store_true", help="Print the figures as JSON.")
    parser.add_options(ReplayOptions)


def run(arguments: argparse.Namespace) -> None:
    options = options_in(arguments, ReplayOptions)
    with contextlib.redirect_stdout(sys.stderr if arguments.json else sys.stdout):
        found = replay(arguments.policy, arguments.recording, arguments.output, **options)
        if not arguments.json:
            print_replay(found)
        if arguments.output:
            console.say(f"Video: {arguments.output}")
    if arguments.json:
        print(json.dumps(found, indent=1))
