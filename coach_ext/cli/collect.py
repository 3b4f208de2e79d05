"""Record the expert, or a policy, as the preset's cameras and filters see it. The same command again resumes."""

import argparse
from dataclasses import replace

from coach_ext.cli.arguments import Parser, add_preset_changes, add_seed, changed_preset, cluster_of, path, whole_number
from coach_ext.core import console
from coach_ext.domains.recorder import record
from coach_ext.graph.manager import plan_of
from coach_ext.workers.pool import open_pool


def add_arguments(parser: Parser) -> None:
    parser.add_argument("-p", "--preset", required=True, help="a shipped preset's name, or file.py[:variable]")
    parser.add_argument("-o", "--output", type=path, required=True, help="the dataset's folder")
    parser.add_argument("--frames", type=whole_number(1), help="default: as many as the preset's default dataset has")
    parser.add_argument(
        "--policy",
        default="expert",
        help="a run folder or a checkpoint to record instead of the expert; outside the town also random",
    )
    add_preset_changes(parser)
    add_seed(parser)


def run(arguments: argparse.Namespace) -> None:
    plan = plan_of(graph := changed_preset(arguments))
    domain, settings = plan.domain, plan.agent._demonstrations
    job = domain.default_job(plan.pipelines, settings)
    expert = domain.expert(settings.expert if arguments.policy == "expert" else arguments.policy)
    if cluster := cluster_of(arguments, graph.env_params):
        domain.check_workers()
    with open_pool(cluster) as pool:
        job = replace(job, frames=arguments.frames or job.frames, seed=arguments.seed)
        manifest = record(domain, job, expert, arguments.output, pool)
    source = manifest.source
    place = f"{source['town']} ({source['label']})" if "town" in source else source["simulator"]
    frames, episodes = sum(manifest.shard_frames), len(manifest.episodes)
    console.say(f"{arguments.output} holds {frames:,} frames in {episodes:,} episodes of {place}.")
