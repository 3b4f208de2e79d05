"""The options that several functions share with each other and with their commands."""

import os
from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

from coach_ext.core.annotations import PositiveCount, Range
from coach_ext.core.options import Option, comma_list, whole_number, whole_numbers
from coach_ext.parameters.driving import Backend

Seed = Annotated[int, Range("from 0 to 4,294,967,295", 0, 2**32 - 1)]
_Path = str | os.PathLike


class SeedOption(TypedDict, total=False):
    seed: Annotated[
        Seed | None, Option("It decides the traffic and all else that is random. The default is 0.", parse=whole_number)
    ]


class ResumeOption(TypedDict, total=False):
    resume: Annotated[
        bool,
        Option("Go on with a driver of your own, on your word that its code and weights have not changed.", False),
    ]


class ServerOptions(TypedDict, total=False):
    backend: Annotated[
        Backend | None,
        Option("The simulator: builtin, carla08 or carla09. The default is a preset's own, or else builtin."),
    ]
    host: Annotated[
        str | None,
        Option(
            "The address of a running CARLA server. By default one is started from $CARLA_ROOT if that is set, "
            "and is otherwise expected at 127.0.0.1."
        ),
    ]
    port: Annotated[
        int | Sequence[int] | None,
        Option(
            "Its port, or a list with one for each server. The default is 2000.",
            metavar="PORT,...",
            parse=whole_numbers,
        ),
    ]
    timeout: Annotated[
        float | None,
        Option("How many seconds a server may be silent. The default is 20.", metavar="SECONDS", parse=float),
    ]


class WorkersOption(TypedDict, total=False):
    workers: Annotated[
        PositiveCount | None,
        Option(
            "How many Ray workers to use, or on a real CARLA how many servers to start.",
            flags=("-n", "--num_workers"),
            metavar="N",
            parse=whole_number,
        ),
    ]


class BackendOptions(ServerOptions, WorkersOption, total=False):
    address: Annotated[
        str | None,
        Option(
            "The HOST:PORT of a running Ray cluster. `auto` finds the one that this node is in.", metavar="HOST:PORT"
        ),
    ]


class PresetChanges(BackendOptions, total=False):
    overrides: Annotated[
        str | Sequence[str],
        Option(
            'Changes to the fields of the preset, such as "improve_steps=TrainingSteps(4)".',
            default=(),
            flags=("-cp", "--custom_parameter"),
            metavar="'PATH=VALUE; ...'",
            repeats=True,
        ),
    ]
    level: Annotated[
        _Path | None,
        Option(
            "One of CARLA's twelve towns, or an OpenDRIVE file. Elsewhere, a Gymnasium id, module:Class or a game.",
            flags=("-lvl", "--level"),
        ),
    ]


class ScenarioTypesOption(TypedDict, total=False):
    scenario_types: Annotated[
        _Path | None, Option("A Python file that defines subclasses of `Scenario` of your own.", metavar="FILE")
    ]


class SuiteOptions(ScenarioTypesOption, total=False):
    town: Annotated[
        _Path | None,
        Option(
            "Where the suite is run. The default is its own town, and CoRL2017 and NoCrash have two. "
            "Of the Leaderboard's routes, it picks that town's."
        ),
    ]
    tasks: Annotated[
        Sequence[str] | None,
        Option("A list of the tasks' names. The default is all.", metavar="NAME,...", parse=comma_list),
    ]
    weathers: Annotated[
        Sequence[int] | None,
        Option("A list of the weathers' ids. The default is all.", metavar="ID,...", parse=whole_numbers),
    ]
    routes: Annotated[
        Sequence[int | str] | None,
        Option(
            "A list of the ids of the Leaderboard's routes. The default is all.", metavar="ID,...", parse=comma_list
        ),
    ]
    scenarios: Annotated[
        _Path | None, Option("For a route file of Leaderboard 1.0, its JSON file of scenarios.", metavar="FILE")
    ]
    rules: Annotated[
        Literal["1.0", "2.0", "2.1", "bench2drive"] | None,
        Option("The Leaderboard's version 1.0, 2.0 or 2.1, or bench2drive. The default is the suite's own."),
    ]
    agent_config: Annotated[_Path | None, Option("What a Leaderboard agent's `setup` is given.", metavar="PATH")]


class BenchmarkOptions(SuiteOptions, SeedOption, ResumeOption, BackendOptions, total=False):
    evaluator: Annotated[
        _Path | None,
        Option(
            "Let the official evaluator in this folder, which holds leaderboard/ and scenario_runner/, judge the "
            "routes of a file. Workers are then servers, and the timeout is 300 s by default.",
            metavar="DIR",
        ),
    ]
    evaluator_python: Annotated[
        _Path | None,
        Option("The Python that has the evaluator's and the agent's packages. The default is ours.", metavar="PATH"),
    ]
