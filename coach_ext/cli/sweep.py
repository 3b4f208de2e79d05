"""Tune a preset's fields on Ray. Each trial is an ordinary run folder.

  coach sweep -p CartPole_NES --space "agent_params.sigma=LogUniform(0.01, 1); seed=Grid(0, 1)" --num-samples 3

A space is lines of -cp. A value may also be Grid(...), Choice(...), Uniform(low, high), LogUniform(low, high),
RandInt(low, high), or arithmetic on other fields.
"""

import argparse
import contextlib
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from coach_ext.cli.arguments import (
    changed_preset,
)
from coach_ext.cli.sources import apply_sources
from coach_ext.cli.sweep_flags import add_arguments, resumed_arguments, scheduling_of, sweep_cluster
from coach_ext.core import console
from coach_ext.core.errors import InputError, RunError
from coach_ext.workers.cluster import import_ray

if TYPE_CHECKING:
    from coach_ext.graph.manager import BasicRLGraphManager
    from coach_ext.sweep.folder import Sweep, Trial

__all__ = ["add_arguments", "run"]

#: The flags of a training run that a sweep shares, by their field.
_RUN_FLAGS = {
    "dataset": "--dataset",
    "expert": "--expert",
    "initial_policy": "--initial-policy",
    "level": "-lvl",
    "backend": "--backend",
    "host": "--host",
    "port": "--port",
    "server_timeout_s": "--timeout",
}


def _graph(arguments: argparse.Namespace, overrides: str = "") -> "BasicRLGraphManager":
    changes = {"custom_parameter": [*arguments.custom_parameter, overrides], "num_workers": None}
    apply_sources(arguments, graph := changed_preset(argparse.Namespace(**vars(arguments) | changes)))
    return graph


def _new_trials(arguments: argparse.Namespace) -> list["Trial"]:
    from coach_ext.sweep.folder import named_trials
    from coach_ext.sweep.space import Space

    if not arguments.preset:
        raise InputError("No preset is given. Use -p NAME, or resume a sweep with --restore.")
    text = "\n".join(arguments.space) or _graph(arguments).search_space
    if not text.strip() and arguments.num_samples == 1:
        raise InputError(f'{arguments.preset} has no search_space. Give one, such as --space "seed=Grid(0, 1, 2)".')
    points = Space(text).points(lambda: _graph(arguments), arguments.num_samples, arguments.seed)
    return named_trials(list(points), arguments.trial_name_template)


def _command(arguments: argparse.Namespace, trial: "Trial") -> str:
    words = ["coach", "-p", arguments.preset, "--seed", str(trial.seed)]
    for name, flag in _RUN_FLAGS.items():
        if (value := getattr(arguments, name)) is not None:
            words += [flag, ",".join(map(str, value)) if isinstance(value, list) else str(value)]
    changes = [text for text in (*arguments.custom_parameter, trial.overrides) if text]
    return " ".join([shlex.join(words), *(f"-cp {_quoted(text)}" for text in changes)])


def _quoted(text: str) -> str:
    """Paths have single quotes in them, which shlex would make hard to read."""
    return shlex.quote(text) if set(text) & set('"$`\\!') else f'"{text}"'


def run(arguments: argparse.Namespace) -> None:
    import_ray("`coach sweep`")
    from coach_ext.sweep.folder import Sweep

    if not arguments.restore:
        _sweep(arguments, None)
        return
    sweep = Sweep.read(arguments.restore.resolve())
    # The stored flags may have paths from there.
    with contextlib.chdir(sweep.working_folder if Path(sweep.working_folder).is_dir() else "."):
        _sweep(resumed_arguments(arguments, sweep), sweep)


def _sweep(arguments: argparse.Namespace, sweep: "Sweep | None") -> None:
    from coach_ext.graph.run_folder import create_run_folder
    from coach_ext.sweep.folder import Sweep
    from coach_ext.sweep.sweeping import prepared, ranked, ranking, run_sweep
    from coach_ext.sweep.trial import Keeping

    cluster, scheduling = sweep_cluster(arguments), scheduling_of(arguments)
    keeping = Keeping(
        arguments.checkpoint_frequency, arguments.checkpoint_at_end, arguments.checkpoint_replay_pool,
        arguments.video_save_frequency,
    )  # fmt: skip
    trials = sweep.trials if sweep else _new_trials(arguments)
    graphs = prepared(trials, lambda overrides: _graph(arguments, overrides), arguments.preset, keeping)
    if not sweep:
        folder = create_run_folder(arguments.experiment_path, arguments.experiment_name or f"{graphs[0].name}_sweep")
        sweep = Sweep(folder, arguments.words, str(Path.cwd()), trials)
    resume = f"coach sweep --restore {shlex.quote(str(sweep.folder))}"
    console.say(f"Sweeping {len(trials)} trials in {sweep.folder}. If it is stopped, resume with:\n  {resume}")
    report = run_sweep(sweep, graphs, arguments.preset, cluster, scheduling, keeping, arguments.upload_dir)
    console.table(*ranking(sweep))
    if report:
        console.say(f"Report: {report}")
    if (best := ranked(sweep)[0]).status == "failed":
        raise RunError(f"Every trial failed. Mend the cause above, and run: {resume}")
    console.say(f"The best trial is {sweep.folder / best.name}. To train it again:\n  {_command(arguments, best)}")
