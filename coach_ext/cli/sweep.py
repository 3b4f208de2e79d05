"""Tune a preset's fields on Ray. Each trial is an ordinary run folder.

  coach sweep -p CartPole_NES --space "agent_params.sigma=LogUniform(0.01, 1); seed=Grid(0, 1)" --num-samples 3

A space is lines of -cp. A value may also be Grid(...), Choice(...), Uniform(low, high), LogUniform(low, high),
RandInt(low, high), or arithmetic on other fields.
"""

import argparse
import contextlib
import shlex
from dataclasses import replace
from pathlib import Path

from coach_ext.api.choosing import changed_preset
from coach_ext.cli.parser import Parser
from coach_ext.cli.run_flags import apply_sources, preset_changes
from coach_ext.cli.sweep_flags import add_sweep_flags, resumed_arguments, scheduling_of, sweep_cluster
from coach_ext.core import console, trust
from coach_ext.core.errors import InputError, RunError
from coach_ext.graph.manager import BasicRLGraphManager
from coach_ext.graph.run_folder import create_run_folder
from coach_ext.sweep.folder import Sweep, Trial, named_trials, repeats_settings
from coach_ext.sweep.space import SearchSpace
from coach_ext.sweep.tuning import Keeping
from coach_ext.workers.pool import import_ray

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
    "timeout": "--timeout",
}


def add_arguments(parser: Parser) -> None:
    add_sweep_flags(parser)


def _graph(arguments: argparse.Namespace, overrides: str = "") -> BasicRLGraphManager:
    """Return the preset of the trial that has these overrides."""
    changes = preset_changes(arguments)
    changes["overrides"] = [*changes["overrides"], overrides]
    changes["workers"] = None  # Here -n gives the cores of the whole sweep.
    graph = changed_preset(arguments.preset, changes)
    apply_sources(arguments, graph)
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
    """Return the command that trains a trial again, outside a sweep."""
    words = ["coach", "-p", arguments.preset, "--seed", str(trial.seed)]
    for name, flag in _RUN_FLAGS.items():
        value = getattr(arguments, name)
        if value is not None:
            words += [flag, ",".join(map(str, value)) if isinstance(value, list) else str(value)]
    for camera in arguments.camera or []:
        words += ["--camera", camera]
    changes = [text for text in (*preset_changes(arguments)["overrides"], trial.overrides) if text]
    return " ".join([shlex.join(words), *(f"-cp {_quoted(text)}" for text in changes)])


def _quoted(text: str) -> str:
    """Quote overrides for a shell. They often hold single quotes, which shlex would make hard to read."""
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
    resumed = resumed_arguments(arguments, sweep)
    # The stored flags may have paths from there.
    with contextlib.chdir(sweep.working_folder if Path(sweep.working_folder).is_dir() else "."):
        _sweep(resumed, sweep)


def _sweep(arguments: argparse.Namespace, sweep: Sweep | None) -> None:
    from coach_ext.sweep.sweeping import prepared, ranked, ranking, run_sweep

    cluster = sweep_cluster(arguments)
    scheduling = scheduling_of(arguments)
    keeping = Keeping(
        arguments.checkpoint_frequency,
        arguments.checkpoint_at_end,
        arguments.checkpoint_replay_pool,
        arguments.video_save_frequency,
    )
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
    best = ranked(sweep)[0]
    if best.status == "failed":
        raise RunError(f"Every trial failed. Mend the cause above, and run: {resume}")
    console.say(f"The best trial is {sweep.folder / best.name}. To train it again:\n  {_command(arguments, best)}")
