"""The parser, and the arguments that several commands share."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, get_args

from coach_ext.api import options
from coach_ext.api.options import BackendOptions
from coach_ext.core import trust
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.origins import declared_at
from coach_ext.data.manifest import is_dataset
from coach_ext.graph.manager import BasicRLGraphManager
from coach_ext.parameters.driving import Backend
from coach_ext.parameters.tasks import EnvironmentParameters
from coach_ext.workers.pool import Cluster

COMMANDS = {
    "check": "validate a preset, and print its filters, shapes and size",
    "convert": "turn a recording into a dataset",
    "collect": "record the expert or a policy into a dataset",
    "inspect": "show what is in a dataset, and what looks wrong",
    "benchmark": "run CoRL2017, NoCrash, the Leaderboard's routes or your own suite",
    "watch": "see a driver live, or an episode of a benchmark again",
    "replay": "let a driver steer through the pictures of a recording",
    "sweep": "tune a preset's fields on Ray",
    "export": "write a policy as ONNX, Keras or TensorFlow Lite files",
    "compare": "compare experiments over their seeds",
    "report": "make one HTML page of runs and benchmarks",
    "serve": "serve the built-in simulator to CARLA 0.8 clients",
    "doctor": "check the set-up, and try a backend",
}
DRIVERS = (
    "pretrained, a run folder, a .ckpt or .onnx file, file.py:Class, a Leaderboard agent's file, expert, "
    "cautious_expert, blind_expert or forward"
)


class Parser(argparse.ArgumentParser):
    def __init__(self, name: str, description: str | None) -> None:
        super().__init__(
            name, description=description, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
        )
        self.add_argument("--nocolor", action="store_true", help="print without colour")
        self.add_argument(trust.FLAG, action="store_true", help="run code that someone else's policy or sweep names")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def parse(self, words: list[str]) -> argparse.Namespace:
        # Looked for first: argparse would read an unknown `-lvx` as `-l -v -x`, or blame a missing argument.
        for word in words[: words.index("--") if "--" in words else None]:
            flag = word.partition("=")[0]
            if flag.startswith("-") and flag[1:2] not in "0123456789." and flag not in self._option_string_actions:
                raise InputError(unknown_name("option", flag, self._option_string_actions))
        actions = [self._option_string_actions.get(word.partition("=")[0]) for word in words]
        given = {action.dest: action.option_strings[0] for action in actions if action}
        return self.parse_args(words, argparse.Namespace(words=words, given_flags=given))


def path(text: str) -> Path:
    return Path(text).expanduser()


def whole_number(least: int, most: float = math.inf) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.replace("_", "").isdecimal() or not least <= int(text) <= most:
            bounds = f"{least} or more" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, {bounds}")
        return int(text)

    return parse


port_number = whole_number(1, 65533)


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def add_seed(parser: Parser, default: int | None = 0) -> None:
    restored = ", or the restored run's" if default is None else ""
    parser.add_argument(
        "--seed", type=whole_number(0, 2**32 - 1), default=default, help=f"random seed (default: 0{restored})"
    )


def add_resume(parser: Parser) -> None:
    parser.add_argument(
        "--resume", action="store_true", help="go on with a driver of your own, on your word that it has not changed"
    )


def add_experiment(parser: Parser) -> None:
    add = parser.add_argument
    add("-e", "--experiment_name", metavar="NAME", help="default: after the preset")
    add("-ep", "--experiment_path", type=path, default="experiments", metavar="FOLDER", help="default: experiments")


def add_backend(parser: Parser, *, workers: bool = True) -> None:
    add = parser.add_argument_group("simulator and workers" if workers else "simulator").add_argument
    add("--backend", choices=get_args(Backend), help="default: the preset's, or builtin")
    add("--host", help="a running server (default: start one from $CARLA_ROOT if that is set, or else 127.0.0.1)")
    add("--port", type=lambda text: list(map(port_number, comma_list(text))), help="its port (2000), or a comma list")
    add(
        "--timeout", dest="server_timeout_s", type=float, metavar="SECONDS", help="how long a server may be silent (20)"
    )
    meaning = "on a real CARLA, start N servers from $CARLA_ROOT"
    if workers:
        meaning += "; otherwise, work on N Ray workers"
    add("-n", "--num_workers", type=whole_number(1), metavar="N", help=meaning)
    if workers:
        add(
            "--address", metavar="HOST:PORT", help="work on this Ray cluster; `auto` finds the one that this node is in"
        )


def backend_options(arguments: argparse.Namespace) -> BackendOptions:
    return BackendOptions(
        arguments.backend, arguments.host, arguments.port, arguments.server_timeout_s, arguments.num_workers,
        getattr(arguments, "address", None),
    )  # fmt: skip


def cluster_of(arguments: argparse.Namespace, environment: EnvironmentParameters | None) -> Cluster | None:
    return backend_options(arguments).cluster(environment)


def add_suite(parser: Parser, towns: str) -> None:
    add = parser.add_argument
    add(
        "--suite", "-p", help="CoRL2017 (default), NoCrash, Longest6, Town05Long, a Leaderboard route file, or a preset"
    )
    add("--town", help=f"default: the suite's own, or {towns}")
    add("--tasks", type=comma_list, help="comma list (default: all)")
    add("--weathers", type=lambda text: list(map(whole_number(0), comma_list(text))), help="comma list of ids")
    add("--routes", type=comma_list, help="comma list of the ids of Leaderboard routes (default: all)")
    add("--scenarios", type=path, metavar="FILE", help="the scenarios of a route file of Leaderboard 1.0, as JSON")
    add("--rules", choices=["1.0", "2.0", "2.1"], help="the Leaderboard's version (default: the suite's own)")
    add("--agent-config", metavar="PATH", help="what a Leaderboard agent's setup is given")


def suite_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of `add_suite` but the suite itself, as keywords."""
    return {name: getattr(arguments, name) for name in (*vars(options.SuiteOptions()), "agent_config")}


def add_preset_changes(parser: Parser) -> None:
    parser.add_argument(
        "-cp", "--custom_parameter", action="append", default=[], metavar="'PATH=VALUE; ...'",
        help="change preset fields, e.g. \"improve_steps=TrainingSteps(4)\"",
    )  # fmt: skip
    parser.add_argument(
        "-lvl",
        "--level",
        help="Town01 to Town07, Town10HD or an OpenDRIVE file; a Gymnasium id, module:Class, or a game",
    )
    add_backend(parser)


def changed_preset(arguments: argparse.Namespace) -> BasicRLGraphManager:
    """The preset, with the changes of `add_preset_changes` applied."""
    changes = (arguments.custom_parameter, arguments.level, backend_options(arguments))
    return options.changed_preset(arguments.preset, *changes)


def add_declarations(parser: Parser) -> None:
    add = parser.add_argument_group("what a recording does not say itself").add_argument
    add(
        "--camera",
        action="append",
        metavar="[NAME:]CAMERA",
        help='its camera: "fov=90,forward=1.3,up=1.3,pitch=0" (also right and yaw; degrees and metres), or corl2017. '
        "Repeat it for others, as in left_camera:fov=90,up=1.3,yaw=-45",
    )
    add(
        "--vehicle",
        help='any of "fps=20,turning_radius=0.7,speed=1.5,bonnet=0.1": frames a second, metres at full lock, m/s where '
        "no speed is recorded, and the share of the picture's rows that show the vehicle",
    )  # fmt: skip


def add_sources(parser: Parser) -> None:
    add_declarations(parser)
    add = parser.add_argument
    add("--dataset", type=path, help="train on this dataset, or on a recording in any format of `coach convert`")
    add("--expert", type=path, metavar="RUN", help="outside the town, clone this run folder or checkpoint")
    add(
        "--initial-policy",
        type=path,
        metavar="RUN",
        help="fine-tune or refine this run folder or checkpoint, or pretrained",
    )


def apply_sources(arguments: argparse.Namespace, graph: BasicRLGraphManager) -> None:
    agent: Any = graph.agent_params
    if arguments.dataset:
        if not agent.dataset_parameters:
            raise InputError(
                f"{arguments.preset} clones nothing, so --dataset has no use. Try CartPole_BC or Dataset_BC."
            )
        agent.dataset_parameters.load_memory_from_file_path = arguments.dataset
    if arguments.camera or arguments.vehicle:
        if not arguments.dataset or is_dataset(arguments.dataset):
            raise InputError(
                "--camera and --vehicle describe a recording that is not converted yet. Give one with --dataset."
            )
        from coach_ext.data.convert import open_converted

        agent.dataset_parameters.load_memory_from_file_path = open_converted(
            arguments.dataset, arguments.camera, arguments.vehicle
        ).folder
    if arguments.expert:
        if "expert" not in agent.field_names():
            raise InputError(
                f"{arguments.preset} takes no saved policy as its expert. Leave --expert out, or try CartPole_BC."
            )
        if arguments.dataset and not agent.round_parameters:
            raise InputError("With --dataset, only DAgger has anything to ask --expert. Leave one of them out.")
        with declared_at("--expert"):
            agent.expert = arguments.expert
    if arguments.initial_policy:
        if not agent.main_network:
            raise InputError(f"{arguments.preset} has no network, so --initial-policy has no use. Leave it out.")
        with declared_at("--initial-policy"):
            agent.main_network.initial_policy = arguments.initial_policy
