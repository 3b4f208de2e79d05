"""Let a driver steer through the pictures of a recording, in closed loop, and count how often it leaves the path."""

import argparse
import contextlib
import json
import sys

from coach_ext.api.replaying import print_replay, replay
from coach_ext.cli.arguments import Parser, add_declarations, path
from coach_ext.core import console


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("policy", help="pretrained, a run folder, a .ckpt or .onnx file, or file.py:Class")
    add("recording", type=path, help="a dataset, or a recording in any format of `coach convert`")
    add("-o", "--output", type=path, metavar="VIDEO", help="an .mp4 or .gif file of the drive")
    add("--held-out", type=float, metavar="SHARE", help="drive only what this validation_share holds out of training")
    add("--all-frames", action="store_true", help="also drive the frames that the policy was trained on")
    add("--json", action="store_true", help="print the figures as JSON")
    add_declarations(parser)


def run(arguments: argparse.Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("camera", "vehicle", "held_out", "all_frames")}
    with contextlib.redirect_stdout(sys.stderr if arguments.json else sys.stdout):
        found = replay(arguments.policy, arguments.recording, arguments.output, **options)
        if not arguments.json:
            print_replay(found)
        if arguments.output:
            console.say(f"Video: {arguments.output}")
    if arguments.json:
        print(json.dumps(found, indent=1))
