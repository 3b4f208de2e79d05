"""The flags of `coach sweep`, and the cluster and the scheduling that they describe."""

import argparse
import contextlib
import json
import math
from pathlib import Path

from coach_ext.cli.parser import Parser, path, whole_number
from coach_ext.cli.run_flags import add_run_flags
from coach_ext.core.errors import InputError
from coach_ext.sweep.folder import Sweep
from coach_ext.sweep.tuning import Scheduling
from coach_ext.workers.pool import Cluster

#: The fields of the flags that made the trials, and so cannot change when those are resumed.
_FIXED = (
    "preset",
    "space",
    "num_samples",
    "seed",
    "overrides",
    "level",
    "trial_name_template",
    "experiment_name",
    "experiment_path",
)
#: The fields of the flags that describe a Ray which is started here.
_LOCAL = ("cpus", "workers", "gpus", "resources", "temp_dir")
_count = whole_number(0)
_positive_count = whole_number(1)


def _amount(text: str) -> float:
    """Parse an amount of a resource, which Ray takes whole, or as a fraction of one."""
    with contextlib.suppress(ValueError):
        amount = float(text)
        if 0 <= amount < math.inf and (amount < 1 or amount.is_integer()):
            return amount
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


def add_sweep_flags(parser: Parser) -> None:
    add_run_flags(parser)
    add = parser.add_argument
    add("--space", action="append", default=[], metavar="'PATH=VALUE; ...'", help="The default is the preset's.")
    add("--num-samples", type=_positive_count, default=1, metavar="N", help="Go through the grid N times.")
    add(
        "--grace-period",
        type=_positive_count,
        default=2,
        metavar="N",
        help="ASHA may stop a trial after N evaluations. The default is 2.",
    )
    add("--no-early-stopping", action="store_true", help="Let every trial run to its end.")
    add("--max-failures", type=_count, default=3, metavar="N", help="How often a trial is resumed. The default is 3.")
    add("--restore", type=path, metavar="SWEEP", help="Resume this folder, with its own flags and any given now.")
    add("--seed", type=whole_number(0, 2**32 - 1), default=0, help="The random seed. The default is 0.")

    add = parser.add_argument_group("the Ray that is started here").add_argument
    add("--cpus", type=_positive_count, metavar="N", help="The same as -n. The default is every core.")
    add("--gpus", type=_count, metavar="N", help="The default is every GPU.")
    add("--resources", type=_resources, default={}, metavar="JSON", help="Further ones, by name.")
    add("--temp-dir", type=path, metavar="FOLDER", help="It takes Ray's logs and sockets. Its path must be short.")

    add = parser.add_argument_group("each trial").add_argument
    add("--trial-cpus", type=_amount, metavar="N", help="The default is 1.")
    add("--trial-gpus", type=_amount, metavar="N", help="The default is 0.")
    add("--resources-per-trial", type=_resources, default={}, metavar="JSON", help="Those two, or others, by name.")
    add("--trial-extra-cpus", type=_count, default=0, metavar="N", help="Also reserve these. Evolution plays on them.")
    add("--trial-extra-gpus", type=_amount, default=0, metavar="N", help="Also reserve these.")
    add(
        "--trial-name-template",
        default="trial_{number:03}",
        metavar="TEXT",
        help="It may hold {seed} and the space's fields.",
    )
    add("--checkpoint-frequency", type=_count, default=0, metavar="N", help="Keep every Nth evaluation's checkpoint.")
    switches = {
        "--checkpoint-at-end": "Keep the last checkpoint beside the best.",
        "--checkpoint-replay-pool": "Save the replay buffer.",
    }
    for flag, meaning in switches.items():
        add(
            flag,
            type=_truth,
            nargs="?",
            const=True,
            default=True,
            metavar="BOOL",
            help=f"{meaning} The default is true.",
        )
    add("--video-save-frequency", type=_count, default=0, metavar="N", help="Film every Nth evaluation's best episode.")
    add("--upload-dir", metavar="FOLDER", help="Copy each trial to this path or URI when it ends.")


def sweep_cluster(arguments: argparse.Namespace) -> Cluster:
    cpus = arguments.cpus or arguments.workers
    if arguments.address and (cpus or arguments.gpus is not None or arguments.resources or arguments.temp_dir):
        raise InputError(
            "A running cluster has its own resources. Leave -n, --cpus, --gpus, --resources and --temp-dir out."
        )
    if arguments.resources.keys() & {"CPU", "GPU"}:
        raise InputError("--resources is for further ones. Give these two with --cpus and --gpus.")
    return Cluster(arguments.address, cpus, arguments.gpus, arguments.resources, arguments.temp_dir)


def scheduling_of(arguments: argparse.Namespace) -> Scheduling:
    resources = {"CPU": 1.0} | arguments.resources_per_trial
    if arguments.trial_cpus is not None:
        resources["CPU"] = arguments.trial_cpus
    if arguments.trial_gpus is not None:
        resources["GPU"] = arguments.trial_gpus
    if not resources["CPU"]:
        raise InputError("A trial needs some of a CPU. Use --trial-cpus 1, or a fraction.")
    grace_period = None if arguments.no_early_stopping else arguments.grace_period
    return Scheduling(
        resources, arguments.trial_extra_cpus, arguments.trial_extra_gpus, grace_period, arguments.max_failures
    )


def resumed_arguments(arguments: argparse.Namespace, sweep: Sweep) -> argparse.Namespace:
    """Return a stored sweep's flags together with those that are given now, which decide where it runs."""
    parser = Parser("coach sweep", None)
    add_sweep_flags(parser)
    stored = parser.parse(sweep.words)
    joined = parser.parse([*sweep.words, *arguments.words])
    if any(getattr(stored, name) != getattr(joined, name) for name in _FIXED):
        raise InputError(
            "A resumed sweep keeps its preset, its space and its names. Give only --restore and resources."
        )
    if arguments.address:
        for name in _LOCAL:
            setattr(joined, name, getattr(arguments, name))
    elif any(name in arguments.given_flags for name in _LOCAL):
        joined.address = None
    joined.cpus = arguments.cpus or arguments.workers or joined.cpus
    # The sweep goes on in the folder that it began in, and these are meant from the present one.
    if arguments.temp_dir:
        joined.temp_dir = arguments.temp_dir.absolute()
    if arguments.upload_dir and "://" not in arguments.upload_dir:
        joined.upload_dir = str(Path(arguments.upload_dir).expanduser().absolute())
    return joined
