"""The flags of `coach sweep`, and what they ask of Ray."""

import argparse
import contextlib
import json
import math
from typing import TYPE_CHECKING

from coach_ext.cli.arguments import (
    Parser,
    add_experiment,
    add_preset_changes,
    add_seed,
    path,
    whole_number,
)
from coach_ext.cli.sources import add_sources
from coach_ext.core.errors import InputError
from coach_ext.workers.cluster import Cluster

if TYPE_CHECKING:
    from coach_ext.sweep.folder import Sweep
    from coach_ext.sweep.tuning import Scheduling

#: What made the trials, and so cannot change when they are resumed.
_FIXED = (
    "preset", "space", "num_samples", "seed", "custom_parameter", "level", "trial_name_template", "experiment_name",
    "experiment_path",
)  # fmt: skip


def _amount(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf and (float(text) < 1 or float(text).is_integer()):
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is neither a whole number nor a fraction below 1")


def _resources(text: str) -> dict[str, float]:
    with contextlib.suppress(ValueError, AttributeError):
        named = {name: _amount(str(amount)) for name, amount in json.loads(text).items()}
        return {name.upper() if name.upper() in ("CPU", "GPU") else name: amount for name, amount in named.items()}
    raise argparse.ArgumentTypeError(f"""{text!r} is not JSON of the form '{{"licence": 1}}'""")


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false", "yes", "no", "1", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "yes", "1")


def add_arguments(parser: Parser) -> None:
    add, count = parser.add_argument, whole_number(0)
    add("-p", "--preset", help="a shipped preset's name, or file.py[:variable]")
    add("--space", action="append", default=[], metavar="'PATH=VALUE; ...'", help="default: the preset's search_space")
    add("--num-samples", type=whole_number(1), default=1, metavar="N", help="go through the grid N times (default: 1)")
    add(
        "--grace-period",
        type=whole_number(1),
        default=2,
        metavar="N",
        help="evaluations before ASHA may stop a trial (2)",
    )
    add("--no-early-stopping", action="store_true", help="let every trial run to its end")
    add("--max-failures", type=count, default=3, metavar="N", help="how often a trial that dies is resumed (3)")
    add(
        "--restore", type=path, metavar="SWEEP", help="resume this sweep's folder, with its own flags and any given now"
    )
    add_sources(parser)
    add_preset_changes(parser)
    add_experiment(parser)
    add_seed(parser)
    add = parser.add_argument_group("the Ray that is started here").add_argument
    add("--cpus", type=whole_number(1), metavar="N", help="the same as -n (default: every core)")
    add("--gpus", type=count, metavar="N", help="default: every GPU")
    add("--resources", type=_resources, default={}, metavar="JSON", help="further ones, by name")
    add("--temp-dir", type=path, metavar="FOLDER", help="for Ray's logs and sockets; its path must be short")
    add = parser.add_argument_group("each trial").add_argument
    add("--trial-cpus", type=_amount, metavar="N", help="default: 1")
    add("--trial-gpus", type=_amount, metavar="N", help="default: 0")
    add(
        "--resources-per-trial", type=_resources, default={}, metavar="JSON", help="those two, or further ones, by name"
    )
    add("--trial-extra-cpus", type=count, default=0, metavar="N", help="also reserve these; evolution plays on them")
    add("--trial-extra-gpus", type=_amount, default=0, metavar="N", help="also reserve these")
    add(
        "--trial-name-template",
        default="trial_{number:03}",
        metavar="TEXT",
        help="may hold {seed} and the space's fields",
    )
    add("--checkpoint-frequency", type=count, default=0, metavar="N", help="keep every Nth evaluation's checkpoint")
    for flag, what in (("at-end", "keep the last checkpoint beside the best"), ("replay-pool", "save the replay")):
        add(
            f"--checkpoint-{flag}",
            type=_truth,
            nargs="?",
            const=True,
            default=True,
            metavar="BOOL",
            help=f"{what} (true)",
        )
    add("--video-save-frequency", type=count, default=0, metavar="N", help="film every Nth evaluation's best episode")
    add("--upload-dir", metavar="FOLDER", help="copy each trial here when it ends; a path or a URI")


def sweep_cluster(arguments: argparse.Namespace) -> Cluster:
    cpus = arguments.cpus or arguments.num_workers
    if arguments.address and (cpus or arguments.gpus is not None or arguments.resources or arguments.temp_dir):
        raise InputError(
            "A running cluster has its own resources. Leave -n, --cpus, --gpus, --resources and --temp-dir out."
        )
    if arguments.resources.keys() & {"CPU", "GPU"}:
        raise InputError("--resources is for further ones. Give these two with --cpus and --gpus.")
    return Cluster(arguments.address, cpus, arguments.gpus, arguments.resources, arguments.temp_dir)


def scheduling_of(arguments: argparse.Namespace) -> "Scheduling":
    from coach_ext.sweep.tuning import Scheduling

    flags = {"CPU": arguments.trial_cpus, "GPU": arguments.trial_gpus}
    own = (
        {"CPU": 1.0}
        | arguments.resources_per_trial
        | {name: given for name, given in flags.items() if given is not None}
    )
    if not own["CPU"]:
        raise InputError("A trial needs some of a CPU. Use --trial-cpus 1, or a fraction.")
    grace_period = None if arguments.no_early_stopping else arguments.grace_period
    return Scheduling(own, arguments.trial_extra_cpus, arguments.trial_extra_gpus, grace_period, arguments.max_failures)


def resumed_arguments(arguments: argparse.Namespace, sweep: "Sweep") -> argparse.Namespace:
    add_arguments(parser := Parser("coach sweep", None))
    earlier, now = parser.parse(sweep.words), parser.parse([*sweep.words, *arguments.words])
    if any(getattr(earlier, name) != getattr(now, name) for name in _FIXED):
        raise InputError(
            "A resumed sweep keeps its preset, its space and its names. Give only --restore and resources."
        )
    if arguments.address:
        now.cpus, now.num_workers, now.gpus, now.resources, now.temp_dir = _local_flags(arguments)
    elif any(_local_flags(arguments)):
        now.address = None
    now.cpus = arguments.cpus or arguments.num_workers or now.cpus
    return now


def _local_flags(arguments: argparse.Namespace) -> tuple[object, ...]:
    return arguments.cpus, arguments.num_workers, arguments.gpus, arguments.resources, arguments.temp_dir
