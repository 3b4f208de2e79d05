"""Train a preset and evaluate it. `coach -p CARLA_Quick` is the quick start."""

import argparse
import os
import shlex

from coach_ext.api.choosing import changed_preset, cluster_of
from coach_ext.cli.commands import COMMANDS
from coach_ext.cli.parser import Parser, path, whole_number
from coach_ext.cli.run_flags import add_run_flags, apply_sources, preset_changes
from coach_ext.core import console
from coach_ext.core.errors import InputError, RunError
from coach_ext.core.options import comma_list
from coach_ext.core.origins import declared_at
from coach_ext.core.schedules import EnvironmentEpisodes
from coach_ext.core.version import VERSION
from coach_ext.graph.manager import BasicRLGraphManager, plan_of
from coach_ext.graph.run import RunOptions, evaluate_only
from coach_ext.loader.presets import shipped_presets, summary_line

_RESTORE_FOLDER = ("-crd", "--checkpoint_restore_dir")
_RESTORE_FILE = ("-crf", "--checkpoint_restore_file")
#: These flags set the fields of the same names in a preset's `vis_params`.
_VISUALIZATION = ("dump_mp4", "dump_gifs", "tensorboard", "print_networks_summary", "render", "verbosity", "wandb")
_seed = whole_number(0, 2**32 - 1)


def add_arguments(parser: Parser) -> None:
    parser.epilog = "other commands:\n" + "\n".join(f"  coach {name:<10} {text}" for name, text in COMMANDS.items())
    add_run_flags(parser)
    add = parser.add_argument
    add("-l", "--list", action="store_true", help="List the shipped presets.")
    add("--version", action="version", version=f"coach-ext {VERSION}")
    restore = parser.add_mutually_exclusive_group()
    restore.add_argument(*_RESTORE_FOLDER, dest="restore", type=path, metavar="RUN", help="Continue this run.")
    restore.add_argument(
        *_RESTORE_FILE, dest="restore", type=path, metavar="FILE", help="Continue from this checkpoint."
    )
    add("--allow-changes", action="store_true", help="Continue although more than the run's length has changed.")
    add(
        "-s",
        "--checkpoint_save_secs",
        type=whole_number(1),
        metavar="SECONDS",
        help="How often to save. The default is 100.",
    )
    add(
        "--evaluate",
        nargs="?",
        const=0,
        type=whole_number(0),
        metavar="STEPS",
        help="Only evaluate what -crd or -crf gives.",
    )
    add("--seed", type=_seed, help="The random seed. The default is 0, or the restored run's.")
    add("--seeds", type=_seed_list, metavar="0,1,2", help="Make one run for each seed, and then compare them.")
    add("-dm", "--dump_mp4", action="store_true", help="Write MP4 videos.")
    add("-dg", "--dump_gifs", action="store_true", help="Write GIFs.")
    add("-tb", "--tensorboard", action="store_true", help="Write TensorBoard logs.")
    add("--wandb", action="store_true", help="Log the settings, the curve and the results to Weights & Biases.")
    add("-r", "--render", action="store_true", help="Show a Gymnasium or PettingZoo environment in its window.")
    add("-v", "--verbosity", choices=("low", "high"), help="High prints each step's action and reward in a task.")
    add("-asc", "--apply_stop_condition", action="store_true", help="Stop at the preset's reward threshold.")
    add("-onnx", "--export_onnx_graph", action="store_true", help="Also export the best policy into the run folder.")
    add("--print_networks_summary", action="store_true", help="Print the filters and the network first.")
    add("-c", "--use_cpu", action="store_true", help="Use no GPU.")
    add = parser.add_argument_group("recording yourself").add_argument
    add("--play", action="store_true", help="Play by keyboard in the preset's environment, or in -lvl's Gymnasium id.")
    add("-o", "--output", type=path, metavar="DATASET", help="The default is datasets/<name>_play.")
    add("--fps", type=whole_number(1), help="The steps in a second. The default is real time.")


def _seed_list(text: str) -> list[int]:
    seeds = [_seed(item) for item in comma_list(text)]
    if not seeds or len(set(seeds)) < len(seeds):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of different seeds, such as 0,1,2")
    return seeds


def _command_without(flags: tuple[str, ...], words: list[str]) -> str:
    """Return the command line without these flags and their values."""
    kept = [
        word
        for previous, word in zip(["", *words], words, strict=False)
        if previous not in flags and word.partition("=")[0] not in flags
    ]
    return shlex.join(["coach", *kept])


def _stop_at_threshold(graph: BasicRLGraphManager) -> None:
    targets = graph.preset_validation_params
    schedule = graph.schedule_params
    if targets.min_reward_threshold is None:
        raise InputError('-asc needs a reward to stop at, and none is declared. Use -cp "stop_at_reward=100".')
    with declared_at("-asc"):
        schedule.stop_at_reward = targets.min_reward_threshold
        if isinstance(schedule.evaluation_steps, EnvironmentEpisodes):  # One lucky episode must not end the run.
            episodes = max(schedule.evaluation_steps.num_steps, targets.test_episodes)
            schedule.evaluation_steps = EnvironmentEpisodes(episodes)


def _graph(arguments: argparse.Namespace) -> BasicRLGraphManager:
    """Return the preset with all that the flags change in it."""
    graph = changed_preset(arguments.preset, preset_changes(arguments))
    apply_sources(arguments, graph)
    if arguments.apply_stop_condition:
        _stop_at_threshold(graph)
    for name in _VISUALIZATION:
        if name in arguments.given_flags:
            with declared_at(f"--{name}"):
                setattr(graph.vis_params, name, getattr(arguments, name))
    return graph


def _check_seeds(arguments: argparse.Namespace) -> None:
    remedies = {
        "seed": "Leave one of them out",
        "evaluate": "Use `coach benchmark`, or --seed, for a trained policy",
        "restore": "Continue one run at a time, without --seeds",
        "play": "Use --seed",
    }
    for name, remedy in remedies.items():
        flag = arguments.given_flags.get(name)
        if flag:
            raise InputError(f"--seeds trains a new run for each seed, so it cannot go with {flag}. {remedy}.")


def _run_seeds(arguments: argparse.Namespace, graph: BasicRLGraphManager, options: RunOptions) -> None:
    from coach_ext.graph.seeds import train_seeds
    from coach_ext.report.compare import print_seeds

    results = train_seeds(lambda: plan_of(graph, arguments.preset), options, arguments.seeds)
    if results:
        print_seeds(results)
    finished = [result["seed"] for result in results]
    failed = ",".join(str(seed) for seed in arguments.seeds if seed not in finished)
    if failed:
        raise RunError(f"not every seed finished. To try the others again: {options.command} --seeds {failed}")


def _check_training_flags(arguments: argparse.Namespace) -> None:
    only_evaluates = arguments.evaluate is not None
    if arguments.output or arguments.fps:
        raise InputError("-o and --fps belong to --play. A run's folder is chosen with -e and -ep.")
    if not arguments.preset:
        raise InputError("No preset is given. Use -p NAME; `coach -l` lists the names.")
    if only_evaluates and not arguments.restore:
        raise InputError("--evaluate needs a trained policy. Add -crd RUN or -crf FILE.")
    if only_evaluates and arguments.export_onnx_graph:
        raise InputError("-onnx exports what a run trains, and --evaluate trains nothing. Use `coach export`.")
    if arguments.allow_changes and (only_evaluates or not arguments.restore):
        raise InputError("--allow-changes is for a run that is continued with -crd or -crf. Leave it out.")


def run(arguments: argparse.Namespace) -> None:
    if arguments.list:
        for name, file in shipped_presets().items():
            console.say(f"{name:<21} {summary_line(file)}")
        return
    if arguments.seeds:
        _check_seeds(arguments)
    if arguments.play:
        from coach_ext.cli import play

        play.run(arguments)
        return
    _check_training_flags(arguments)
    if arguments.use_cpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    graph = _graph(arguments)

    from coach_ext.graph.training import train

    plan = plan_of(graph, arguments.preset)
    options = RunOptions(
        arguments.experiment_path,
        arguments.experiment_name or str(graph.name),
        arguments.seed,
        arguments.restore,
        arguments.checkpoint_save_secs,
        _command_without((*_RESTORE_FOLDER, *_RESTORE_FILE, "--seeds"), arguments.words),
        arguments.export_onnx_graph,
        cluster_of(preset_changes(arguments), graph.env_params),
        allows_changes=arguments.allow_changes,
    )
    if options.cluster and arguments.evaluate is not None:
        raise InputError("--evaluate runs in one process. Leave -n and --address out, or use `coach benchmark`.")
    if arguments.seeds:
        _run_seeds(arguments, graph, options)
    elif arguments.evaluate is None:
        train(plan, options)
    else:
        evaluate_only(plan, options, arguments.evaluate)
