"""Train a preset and evaluate it. `coach -p CARLA_Quick` is the quick start."""

import argparse
import os
import shlex

from coach_ext.cli.arguments import (
    COMMANDS,
    Parser,
    add_experiment,
    add_preset_changes,
    add_seed,
    add_sources,
    apply_sources,
    changed_preset,
    cluster_of,
    comma_list,
    path,
    whole_number,
)
from coach_ext.core import console
from coach_ext.core.errors import InputError, RunError
from coach_ext.core.origins import declared_at
from coach_ext.core.schedules import EnvironmentEpisodes
from coach_ext.core.version import VERSION
from coach_ext.graph.manager import BasicRLGraphManager, plan_of
from coach_ext.graph.run import RunOptions, evaluate_only
from coach_ext.loader.presets import shipped_presets, summary_line

_RESTORE_FLAGS = ("-crd", "--checkpoint_restore_dir", "-crf", "--checkpoint_restore_file")
_SWITCHES = {"dump_mp4": "-dm", "dump_gifs": "-dg", "tensorboard": "-tb"}


def add_arguments(parser: Parser) -> None:
    parser.epilog = "other commands:\n" + "\n".join(f"  coach {name:<10} {text}" for name, text in COMMANDS.items())
    add = parser.add_argument
    add("-p", "--preset", help="a shipped preset's name, or file.py[:variable]")
    add("-l", "--list", action="store_true", help="list the shipped presets")
    add("--version", action="version", version=f"coach-ext {VERSION}")
    add_sources(parser)
    add_preset_changes(parser)
    add_experiment(parser)
    restore = parser.add_mutually_exclusive_group()
    restore.add_argument(*_RESTORE_FLAGS[:2], dest="restore", type=path, metavar="RUN", help="continue this run")
    restore.add_argument(
        *_RESTORE_FLAGS[2:], dest="restore", type=path, metavar="FILE", help="continue from this checkpoint"
    )
    add("--allow-changes", action="store_true", help="continue although more than the run's length has changed")
    add(
        "-s", "--checkpoint_save_secs", type=whole_number(1), metavar="SECONDS", help="how often to save (default: 100)"
    )
    add(
        "--evaluate",
        nargs="?",
        const=0,
        type=whole_number(0),
        metavar="STEPS",
        help="only evaluate what -crd or -crf gives",
    )
    add_seed(parser, default=None)
    add("--seeds", type=_seed_list, metavar="0,1,2", help="one run for each seed, and then their comparison")
    for (name, flag), what in zip(_SWITCHES.items(), ("MP4 videos", "GIFs", "TensorBoard logs"), strict=True):
        add(flag, f"--{name}", action="store_true", help=f"write {what}")
    add("--wandb", action="store_true", help="log the settings, the curve and the results to Weights & Biases")
    add("-r", "--render", action="store_true", help="show a Gymnasium or PettingZoo environment in its window")
    add("-v", "--verbosity", choices=("low", "high"), help="high prints the action and the reward of its every step")
    add(
        "-asc", "--apply_stop_condition", action="store_true", help="stop when the preset's reward threshold is reached"
    )
    add("-onnx", "--export_onnx_graph", action="store_true", help="also export the best policy into the run folder")
    add("--print_networks_summary", action="store_true", help="print the filters and the network first")
    add("-c", "--use_cpu", action="store_true", help="use no GPU")
    add = parser.add_argument_group("recording yourself").add_argument
    add(
        "--play",
        action="store_true",
        help="drive or play in the preset's environment, or -lvl's Gymnasium id, by keyboard",
    )
    add("-o", "--output", type=path, metavar="DATASET", help="default: datasets/<name>_play")
    add("--fps", type=whole_number(1), help="steps a second (default: real time)")


def _seed_list(text: str) -> list[int]:
    seeds = list(map(whole_number(0, 2**32 - 1), comma_list(text)))
    if not seeds or len(set(seeds)) < len(seeds):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of different seeds, such as 0,1,2")
    return seeds


def _command_without(flags: tuple[str, ...], words: list[str]) -> str:
    kept = [
        word
        for previous, word in zip(["", *words], words, strict=False)
        if previous not in flags and word.partition("=")[0] not in flags
    ]
    return shlex.join(["coach", *kept])


def _apply_flags(arguments: argparse.Namespace, graph: BasicRLGraphManager) -> None:
    apply_sources(arguments, graph)
    threshold = graph.preset_validation_params.min_reward_threshold
    if arguments.apply_stop_condition:
        if threshold is None:
            raise InputError('-asc needs a reward to stop at, and none is declared. Use -cp "stop_at_reward=100".')
        with declared_at("-asc"):
            schedule, episodes = graph.schedule_params, graph.preset_validation_params.test_episodes
            schedule.stop_at_reward = threshold
            if isinstance(schedule.evaluation_steps, EnvironmentEpisodes):  # One lucky episode must not end the run.
                schedule.evaluation_steps = EnvironmentEpisodes(max(schedule.evaluation_steps.num_steps, episodes))
    for name in (*_SWITCHES, "print_networks_summary", "render", "verbosity", "wandb"):
        if value := getattr(arguments, name):
            with declared_at(f"--{name}"):
                setattr(graph.vis_params, name, value)


def _check_seeds(arguments: argparse.Namespace) -> None:
    remedies = {
        "seed": "Leave one of them out",
        "evaluate": "Use `coach benchmark`, or --seed, for a trained policy",
        "restore": "Continue one run at a time, without --seeds",
        "play": "Use --seed",
    }
    for name, remedy in remedies.items():
        if flag := arguments.given_flags.get(name):
            raise InputError(f"--seeds trains a new run for each seed, so it cannot go with {flag}. {remedy}.")


def _run_seeds(arguments: argparse.Namespace, graph: BasicRLGraphManager, options: RunOptions) -> None:
    from coach_ext.graph.seeds import train_seeds
    from coach_ext.report.compare import print_seeds

    results = train_seeds(lambda: plan_of(graph, arguments.preset), options, arguments.seeds)
    if finished := [result["seed"] for result in results]:
        print_seeds(results)
    if failed := ",".join(str(seed) for seed in arguments.seeds if seed not in finished):
        raise RunError(f"not every seed finished. To try the others again: {options.command} --seeds {failed}")


def run(arguments: argparse.Namespace) -> None:
    if arguments.list:
        for name, file in shipped_presets().items():
            console.say(f"{name:<21} {summary_line(file)}")
        return
    if arguments.seeds:
        _check_seeds(arguments)
    if arguments.play and arguments.wandb:
        raise InputError("--play trains nothing, so --wandb has nothing to log. Leave it out.")
    if not arguments.play and (arguments.output or arguments.fps):
        raise InputError("-o and --fps belong to --play. A run's folder is chosen with -e and -ep.")
    if arguments.play:
        from coach_ext.cli import play

        play.run(arguments)
        return
    if not arguments.preset:
        raise InputError("No preset is given. Use -p NAME; `coach -l` lists the names.")
    if arguments.evaluate is not None and not arguments.restore:
        raise InputError("--evaluate needs a trained policy. Add -crd RUN or -crf FILE.")
    if arguments.evaluate is not None and arguments.export_onnx_graph:
        raise InputError("-onnx exports what a run trains, and --evaluate trains nothing. Use `coach export`.")
    if arguments.allow_changes and (not arguments.restore or arguments.evaluate is not None):
        raise InputError("--allow-changes is for a run that is continued with -crd or -crf. Leave it out.")
    if arguments.use_cpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    graph = changed_preset(arguments)
    _apply_flags(arguments, graph)

    from coach_ext.graph.training import train

    plan = plan_of(graph, arguments.preset)
    options = RunOptions(
        arguments.experiment_path,
        arguments.experiment_name or str(graph.name),
        arguments.seed,
        arguments.restore,
        arguments.checkpoint_save_secs,
        _command_without((*_RESTORE_FLAGS, "--seeds"), arguments.words),
        arguments.export_onnx_graph,
        cluster_of(arguments, graph.env_params),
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
