"""The flags that a training run and a sweep share, and what they do to a preset."""

import argparse
from typing import Any

from coach_ext.api.options import PresetChanges
from coach_ext.cli.parser import Parser, options_in, path
from coach_ext.core.errors import InputError
from coach_ext.core.origins import declared_at
from coach_ext.data.declarations import Declarations
from coach_ext.data.manifest import is_dataset
from coach_ext.graph.manager import BasicRLGraphManager
from coach_ext.parameters.driving import CarlaEnvironmentParameters

PRESET_HELP = "A shipped preset's name, or file.py[:variable]."


def add_run_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("-p", "--preset", help=PRESET_HELP)
    add("-e", "--experiment_name", metavar="NAME", help="The default is the preset's name.")
    add(
        "-ep",
        "--experiment_path",
        type=path,
        default="experiments",
        metavar="FOLDER",
        help="The default is experiments.",
    )
    add_source_flags(parser)
    parser.add_options(PresetChanges, "changes to the preset")
    parser.add_options(Declarations, "what a recording does not say itself")


def add_source_flags(parser: Parser) -> None:
    """Add the flags that `apply_sources` reads, beside those of `Declarations`."""
    add = parser.add_argument
    add("--dataset", type=path, help="Train on this dataset, or on a recording in any format of `coach convert`.")
    add("--expert", type=path, metavar="RUN", help="The run or checkpoint to imitate. In the town, it is any driver.")
    add(
        "--initial-policy",
        type=path,
        metavar="RUN",
        help="Start from the weights of a run folder, a checkpoint, or a shipped driver such as `pretrained`.",
    )


def preset_changes(arguments: argparse.Namespace) -> PresetChanges:
    changes: PresetChanges = options_in(arguments, PresetChanges)
    return changes


def apply_sources(arguments: argparse.Namespace, graph: BasicRLGraphManager) -> None:
    """Give a preset the dataset, the expert and the initial policy that the flags name."""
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
                "--camera and --vehicle describe a recording that is not converted yet. Give one with --dataset. "
                "For a dataset of your own arrays, give them to `write_dataset`, which with append=True adds a vehicle."
            )
        from coach_ext.data.convert import open_converted

        converted = open_converted(arguments.dataset, arguments.camera, arguments.vehicle)
        agent.dataset_parameters.load_memory_from_file_path = converted.folder
    if arguments.expert:
        environment = graph.env_params
        is_in_town = isinstance(environment, CarlaEnvironmentParameters) and bool(agent.dataset_parameters)
        if "expert" not in agent.field_names() and not is_in_town:
            raise InputError(
                f"{arguments.preset} takes no saved policy as its expert. Leave --expert out, or try CartPole_BC."
            )
        if arguments.dataset and not agent.round_parameters:
            raise InputError("With --dataset, only DAgger has anything to ask --expert. Leave one of them out.")
        with declared_at("--expert"):
            if isinstance(environment, CarlaEnvironmentParameters):
                environment.recording.expert = str(arguments.expert)
            else:
                agent.expert = arguments.expert
    if arguments.initial_policy:
        if not agent.main_network:
            raise InputError(f"{arguments.preset} has no network, so --initial-policy has no use. Leave it out.")
        with declared_at("--initial-policy"):
            agent.main_network.initial_policy = arguments.initial_policy
