"""Tune a preset's fields on Ray. Each trial is an ordinary run folder.

  coach sweep -p CartPole_NES --space "agent_params.sigma=LogUniform(0.01, 1); seed=Grid(0, 1)" --num-samples 3

A space is lines of -cp. A value may also be Grid(...), Choice(...), Uniform(low, high), LogUniform(low, high),
RandInt(low, high), or arithmetic on other fields.
"""

import argparse
import contextlib
import json
import math
import shlex
from dataclasses import replace
from pathlib import Path

from coach_ext.cli.arguments import (
    Parser,
    add_experiment,
    add_preset_changes,
    add_seed,
    add_sources,
    apply_sources,
    changed_preset,
    path,
    whole_number,
)
from coach_ext.core import console, trust
from coach_ext.core.errors import InputError, RunError
from coach_ext.graph.manager import BasicRLGraphManager
from coach_ext.graph.run_folder import create_run_folder
from coach_ext.sweep.folder import Sweep, Trial, named_trials, repeats_settings
from coach_ext.sweep.space import SearchSpace
from coach_ext.sweep.tuning import Keeping, Scheduling
from coach_ext.workers.pool import Cluster, import_ray

#: What made the trials, and so cannot change when they are resumed.
_FIXED = (
    "preset", "space", "num_samples", "seed", "custom_parameter", "level", "trial_name_template", "experiment_name",
    "experiment_path",
)  # fmt: skip


#: The flags of a training run that a sweep shares, by their field.
_RUN_FLAGS = {
    "dataset": "--dataset",
    "vehicle": "--vehicle",
    "expert": "--expert",
    "initial_policy": "--initial-policy",
    "level": "-lvl",
    "backend": "--backend",
    "host": "--host",
    "port": "--port",
    "server_timeout_s": "--timeout",
}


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


def scheduling_of(arguments: argparse.Namespace) -> Scheduling:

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


def resumed_arguments(arguments: argparse.Namespace, sweep: Sweep) -> argparse.Namespace:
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


def _graph(arguments: argparse.Namespace, overrides: str = "") -> BasicRLGraphManager:
    changes = {"custom_parameter": [*arguments.custom_parameter, overrides], "num_workers": None}
    apply_sources(arguments, graph := changed_preset(argparse.Namespace(**vars(arguments) | changes)))
    return graph


def _new_trials(arguments: argparse.Namespace) -> list[Trial]:

    if not arguments.preset:
        raise InputError("No preset is given. Use -p NAME, or resume a sweep with --restore.")
    text = "\n".join(arguments.space) or _graph(arguments).search_space
    if not text.strip() and arguments.num_samples == 1:
        raise InputError(f'{arguments.preset} has no search_space. Give one, such as --space "seed=Grid(0, 1, 2)".')
    points = SearchSpace(text).points(lambda: _graph(arguments), arguments.num_samples, arguments.seed)
    return named_trials(list(points), arguments.trial_name_template)


def _command(arguments: argparse.Namespace, trial: Trial) -> str:
    words = ["coach", "-p", arguments.preset, "--seed", str(trial.seed)]
    for name, flag in _RUN_FLAGS.items():
        if (value := getattr(arguments, name)) is not None:
            words += [flag, ",".join(map(str, value)) if isinstance(value, list) else str(value)]
    words += [word for camera in arguments.camera or () for word in ("--camera", camera)]
    changes = [text for text in (*arguments.custom_parameter, trial.overrides) if text]
    return " ".join([shlex.join(words), *(f"-cp {_quoted(text)}" for text in changes)])


def _quoted(text: str) -> str:
    """Paths have single quotes in them, which shlex would make hard to read."""
    return shlex.quote(text) if set(text) & set('"$`\\!') else f'"{text}"'


def run(arguments: argparse.Namespace) -> None:
    import_ray("`coach sweep`")

    if not arguments.restore:
        _sweep(arguments, None)
        return
    sweep = Sweep.read(arguments.restore.resolve())
    if not trust.is_trusted(sweep.command):
        raise InputError(
            f"{arguments.restore} was not begun by you on this machine, and resuming it runs the code that its flags "
            f"name: `coach sweep {shlex.join(sweep.words)}`, in {sweep.working_folder}. Read that preset, and the "
            f"trials' overrides in its sweep.json. If you trust them, add {trust.FLAG}."
        )
    # The stored flags may have paths from there.
    with contextlib.chdir(sweep.working_folder if Path(sweep.working_folder).is_dir() else "."):
        _sweep(resumed_arguments(arguments, sweep), sweep)


def _sweep(arguments: argparse.Namespace, sweep: Sweep | None) -> None:
    from coach_ext.sweep.sweeping import prepared, ranked, ranking, run_sweep

    cluster, scheduling = sweep_cluster(arguments), scheduling_of(arguments)
    keeping = Keeping(
        arguments.checkpoint_frequency, arguments.checkpoint_at_end, arguments.checkpoint_replay_pool,
        arguments.video_save_frequency,
    )  # fmt: skip
    trials = sweep.trials if sweep else _new_trials(arguments)
    if scheduling.grace_period and repeats_settings(trials):
        # Stopping a setting's unlucky seeds would leave only its lucky ones to be averaged.
        if "grace_period" in arguments.given_flags:
            raise InputError(
                "Trials that differ only in their seeds are never stopped early. Leave --grace-period out."
            )
        scheduling = replace(scheduling, grace_period=None)
    graphs = prepared(trials, lambda overrides: _graph(arguments, overrides), arguments.preset, keeping)
    if not sweep:
        folder = create_run_folder(arguments.experiment_path, arguments.experiment_name or f"{graphs[0].name}_sweep")
        sweep = Sweep(folder, arguments.words, str(Path.cwd()), trials)
        trust.remember_as_own(sweep.command)
    resume = f"coach sweep --restore {shlex.quote(str(sweep.folder))}"
    console.say(f"Sweeping {len(trials)} trials in {sweep.folder}. If it is stopped, resume with:\n  {resume}")
    report = run_sweep(sweep, graphs, arguments.preset, cluster, scheduling, keeping, arguments.upload_dir)
    console.table(*ranking(sweep))
    if report:
        console.say(f"Report: {report}")
    if (best := ranked(sweep)[0]).status == "failed":
        raise RunError(f"Every trial failed. Mend the cause above, and run: {resume}")
    console.say(f"The best trial is {sweep.folder / best.name}. To train it again:\n  {_command(arguments, best)}")
