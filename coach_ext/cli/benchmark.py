"""Run a driving benchmark. The same command again resumes."""

import argparse
from pathlib import Path

from coach_ext.cli.arguments import (
    Parser,
    add_backend,
    add_seed,
    apply_backend,
    cluster_of,
    comma_list,
    path,
    whole_number,
)
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.core.origins import declared_at
from coach_ext.driving.backends.choice import BackendChoice
from coach_ext.driving.benchmark.tables import benchmark_tables
from coach_ext.driving.drivers.finding import find_driver
from coach_ext.driving.roads.town import BUILT_IN_TOWNS
from coach_ext.driving.suites import check_suite
from coach_ext.loader.coach_spellings import town_name
from coach_ext.loader.presets import load_suite
from coach_ext.parameters.driving import CarlaEnvironmentParameters, DrivingSuite
from coach_ext.workers.pool import open_pool


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("policy", help="a run folder, a checkpoint, or one of: expert, blind_expert, forward")
    add("--suite", "-p", default="CoRL2017", help="CoRL2017 (default), NoCrash, or a preset that declares a suite")
    add("--town", help="default: the suite's own, or both Town01 and Town02, each in a folder of its own")
    add("--tasks", type=comma_list, help="comma list (default: all)")
    add(
        "--weathers",
        type=lambda text: list(map(whole_number(0), comma_list(text))),
        help="comma list of ids (default: all)",
    )
    add("-o", "--output", type=path, required=True, help="the folder for the results")
    add_backend(parser)
    add_seed(parser)


def _suites(arguments: argparse.Namespace) -> dict[Path, DrivingSuite]:
    """By output folder."""
    from coach_ext.parameters.driving import OFFICIAL_SUITES

    official, town = OFFICIAL_SUITES.get(arguments.suite), arguments.town and town_name(arguments.town)
    if official and not town:
        suites = {arguments.output / name: official(name) for name in BUILT_IN_TOWNS}
    else:
        suites = {arguments.output: official(town) if official else load_suite(arguments.suite)}
    changes = {
        "--town": ("town", town),
        "--tasks": ("only_tasks", arguments.tasks),
        "--weathers": ("only_weathers", arguments.weathers),
    }
    for suite in suites.values():
        for flag, (field, value) in changes.items():
            if value is not None:
                with declared_at(flag):
                    setattr(suite, field, value)
    return suites


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.driving.benchmark.runner import run_benchmark

    environment = CarlaEnvironmentParameters()
    apply_backend(arguments, environment)
    backend, suites = BackendChoice.of(environment), _suites(arguments)
    if backend.has_one_town and len(suites) > 1:
        raise InputError("A running CARLA 0.8 server has one town. Say which with --town.")
    for suite in suites.values():
        suite.validate()
        check_suite(suite, backend)
    driver = find_driver(arguments.policy, backend)
    if cluster := cluster_of(arguments, environment):
        backend.check_for_workers()
    with open_pool(cluster) as pool:
        results = [
            run_benchmark(folder, suite, driver, backend, arguments.seed, pool) for folder, suite in suites.items()
        ]
    for table in benchmark_tables(results):
        console.table(*table)
    console.say(f"Results: {arguments.output}")
