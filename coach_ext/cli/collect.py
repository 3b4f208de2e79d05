"""Record the expert, or a policy, as the preset's cameras and filters see it. The same command again resumes."""

import argparse

from coach_ext.cli.arguments import Parser, add_preset_changes, add_seed, changed_preset, path, whole_number
from coach_ext.core import console


def add_arguments(parser: Parser) -> None:
    parser.add_argument("-p", "--preset", required=True, help="a shipped preset's name, or file.py[:variable]")
    parser.add_argument("-o", "--output", type=path, required=True, help="the dataset's folder")
    parser.add_argument("--frames", type=whole_number(1), help="default: the preset's env_params.recording.frames")
    parser.add_argument(
        "--policy", default="expert", help="a run folder or a checkpoint to record instead of the expert"
    )
    add_preset_changes(parser)
    add_seed(parser)


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.driving.drivers import find_driver
    from coach_ext.driving.recorder import record
    from coach_ext.graph.manager import plan_of

    plan = plan_of(changed_preset(arguments))
    driver = find_driver(arguments.policy, plan.driving.backend)
    conditions = plan.driving.environment.recording
    conditions.frames = arguments.frames or conditions.frames
    manifest = record(
        arguments.output, plan.driving.town, plan.pipelines, conditions, driver, plan.driving.backend, arguments.seed
    )
    console.say(
        f"{arguments.output} holds {sum(manifest.shard_frames):,} frames in {len(manifest.episodes):,} episodes "
        f"of {plan.driving.town.name} ({manifest.source['label']})."
    )
