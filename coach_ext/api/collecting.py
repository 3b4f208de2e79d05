"""Records a teacher's labels into a dataset: in the town, or in a task."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, NamedTuple, Unpack

from coach_ext.api.choosing import changed_preset, chosen_suites, cluster_of
from coach_ext.api.options import PresetChanges, ResumeOption, SeedOption, SuiteOptions
from coach_ext.api.recorded_sensors import chosen_pipelines
from coach_ext.benchmarks import folder as files
from coach_ext.benchmarks.drivers.finding import SCRIPTED, find_driver
from coach_ext.benchmarks.own_scenarios import load_scenario_types, load_stored_types
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.core import console
from coach_ext.core.annotations import PositiveCount
from coach_ext.core.driving_spaces import ALL_COMMANDS_SPACE, COMMAND, TARGET_POINT
from coach_ext.core.errors import InputError
from coach_ext.core.options import Option, takes_options, whole_number
from coach_ext.core.paths import PathArgument, as_path
from coach_ext.data.compression import Compression
from coach_ext.data.frames import Frames, open_dataset
from coach_ext.domains.acting import AnyActingDomain, RecordingJob
from coach_ext.domains.recorder import record
from coach_ext.domains.town.domain import TownDomain
from coach_ext.domains.town.listed_routes import ListedRoutes
from coach_ext.environments.loop import ActorSpec
from coach_ext.filters.pipeline import Pipeline, is_privileged
from coach_ext.graph.manager import BasicRLGraphManager, plan_of
from coach_ext.graph.run_folder import TEST_FOLDER
from coach_ext.parameters.agent import BCAgentParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters, RecordingParameters, Suite
from coach_ext.workers.pool import open_pool

#: These choose a part of a suite, or say how it is driven.
_OF_SUITE = ("town", "tasks", "weathers", "routes", "scenarios", "rules")
_OF_TOWN = ("suite", "failures", "sensors", "agent_config", *_OF_SUITE)


class CollectOptions(PresetChanges, SuiteOptions, SeedOption, ResumeOption, total=False):
    frames: Annotated[
        PositiveCount | None,
        Option(
            "How many frames it is to hold. The default is as many as the preset records, or each route of a suite "
            "once, or each failure five times.",
            parse=whole_number,
        ),
    ]
    expert: Annotated[
        object,
        Option(
            "The teacher, whose actions are stored. In the town it is any driver that `benchmark` takes. Elsewhere it "
            "is random or a saved policy's path. The default is the preset's."
        ),
    ]
    policy: Annotated[
        object,
        Option(
            "A student, who drives while the teacher labels. It is named as the teacher is. Without --expert, a "
            "scripted driver, and in a task any policy, is itself the teacher."
        ),
    ]
    suite: Annotated[
        str | os.PathLike | Suite | None,
        Option("Record on these routes, which are named as for `benchmark`. Later scores on them say so."),
    ]
    failures: Annotated[
        str | os.PathLike | None,
        Option("Record round each failure of this benchmark, in other traffic each time.", metavar="BENCHMARK_DIR"),
    ]
    sensors: Annotated[
        object,
        Option(
            "Without a preset, a driver whose sensors are stored, or in Python a dict of them. The default is those of "
            "the student, or else of the failed driver, or else of the teacher, or else the CoRL2017 camera.",
            metavar="DRIVER",
        ),
    ]
    compress: Annotated[
        bool,
        Option(
            "Store the pictures as the preset's `memory.compression` says, or else as PNG, and not as arrays.", False
        ),
    ]


class _Recording(NamedTuple):
    """Where a dataset is recorded, what of, and by whom."""

    domain: AnyActingDomain
    job: RecordingJob
    expert: ActorSpec


def _refuse(options: Mapping[str, object], names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if options.get(name) is not None:
            raise InputError(f"--{name.replace('_', '-')} has no use {reason}. Leave it out.")


def _is_scripted(driver: object) -> bool:
    return isinstance(driver, str) and driver in SCRIPTED


def _in_task(graph: BasicRLGraphManager, options: CollectOptions) -> _Recording:
    _refuse(options, (*_OF_TOWN, "scenario_types"), "outside the town")
    plan = plan_of(graph)
    domain = plan.acting_domain
    settings = plan.agent.demonstration_settings
    job = domain.default_job(plan.pipelines, settings)
    teacher = options["expert"] or options["policy"]
    expert = domain.expert(settings.expert if teacher in (None, "expert") else teacher)
    if options["expert"] and options["policy"]:
        job = replace(job, student=domain.expert(options["policy"]), expert_share=0.0)
    return _Recording(domain, job, expert)


def _failed_benchmark(folder: PathArgument) -> list[BenchmarkResult]:
    path = as_path(folder, "failures")
    found = files.benchmarks_in(path) or files.benchmarks_in(path / TEST_FOLDER)
    if not found:
        raise InputError(f"{path} holds no benchmark of our runner. Give a folder that `coach benchmark` has written.")
    results = [files.read_benchmark(each) for each in found]
    for result in results:
        load_stored_types(result.index.get("scenario_types", {}))
    return results


def _listed_routes(domain: TownDomain, failed: list[BenchmarkResult], options: CollectOptions) -> ListedRoutes | None:
    if options["suite"] is None:
        _refuse(options, _OF_SUITE, "beside --failures" if failed else "without --suite (-lvl names a town)")
        if options["scenario_types"] and not failed and not domain.environment.recording.scenarios_per_km:
            raise InputError(
                "--scenario-types has no use, as this preset records no scenarios. "
                'Add -cp "env_params.recording.scenarios_per_km=8".'
            )
    if options["suite"] is None and not failed:
        return None
    _refuse(options, ("level",), "where the routes name their towns")
    if failed:
        _refuse(options, ("suite",), "beside --failures")
        return ListedRoutes.of_failures(failed, domain.backend)
    assert options["suite"] is not None
    suites = chosen_suites(options["suite"], options)
    for suite in suites:
        suite_plan(suite).check(domain.backend)
    return ListedRoutes.of_suite(suites)


def _domain_of_sensors(graph: BasicRLGraphManager, pipelines: Mapping[str, Pipeline]) -> TownDomain:
    """Return the town of a recording without a preset. Its routes change lanes only if something announces that."""
    environment = graph.env_params
    assert isinstance(environment, CarlaEnvironmentParameters)
    environment.target_point = TARGET_POINT in pipelines or is_privileged(pipelines)
    environment.lane_change_commands = pipelines[COMMAND].raw == ALL_COMMANDS_SPACE
    return TownDomain(environment, graph.vis_params)


def _in_town(graph: BasicRLGraphManager, has_preset: bool, options: CollectOptions) -> _Recording:
    environment = graph.env_params
    assert isinstance(environment, CarlaEnvironmentParameters)
    teacher = options["expert"]
    policy = options["policy"]
    if teacher is None and _is_scripted(policy):
        teacher, policy = policy, None
    backend = TownDomain(environment, graph.vis_params).backend
    student = None if policy is None else find_driver(policy, backend, options["agent_config"])
    config = None if student and student.step_s else options["agent_config"]
    named = None if teacher is None else find_driver(teacher, backend, config)
    if teacher is not None:
        environment.recording.expert = teacher
    failed = _failed_benchmark(options["failures"]) if options["failures"] else []

    if has_preset:
        _refuse(options, ("sensors",), "beside a preset, which has its own")
        plan = plan_of(graph)
        assert isinstance(plan.domain, TownDomain)
        domain, pipelines = plan.domain, plan.pipelines
    else:
        pipelines = chosen_pipelines(options["sensors"], backend, student, failed, named)
        domain = _domain_of_sensors(graph, pipelines)
    job = RecordingJob(
        pipelines, environment.recording.frames, 0, expert_share=0.0 if student else 1.0, student=student
    )
    listed = _listed_routes(domain, failed, options)
    if listed:
        domain = domain.on_routes(listed)
        job = replace(job, frames=None)
    expert = domain.expert(None) if named is None or _is_scripted(teacher) else named
    return _Recording(domain, job, expert)


def _without_preset(options: CollectOptions) -> BasicRLGraphManager:
    """Return what stands in for a preset, so that the same overrides apply. Given routes are driven without noise."""
    recording = RecordingParameters()
    if options["suite"] or options["failures"]:
        recording = RecordingParameters(steering_noise_share=0.0, pedal_noise_share=0.0, straight_on_share=0.0)
    return BasicRLGraphManager(BCAgentParameters(), CarlaEnvironmentParameters(recording=recording))


@takes_options(CollectOptions)
def collect(
    preset: PathArgument | BasicRLGraphManager | None = None,
    output: PathArgument | None = None,
    **options: Unpack[CollectOptions],
) -> Frames:
    """Record a dataset, as `coach collect` does, and return it as `open_dataset` does. The same call again resumes.

    Args:
        preset: A graph manager, a shipped preset's name, or a file. Its sensors and filters decide what is stored.
            Without one, it records in the town, and `overrides` can set "env_params.recording".
        output: The dataset's folder.
    """
    if output is None:
        raise InputError("There is no `output`. Give the dataset's folder.")
    folder = as_path(output, "output")
    load_scenario_types(options["scenario_types"])
    graph = changed_preset(_without_preset(options) if preset is None else preset, options)
    if isinstance(graph.env_params, CarlaEnvironmentParameters):
        domain, job, expert = _in_town(graph, preset is not None, options)
    else:
        domain, job, expert = _in_task(graph, options)
    compression = graph.agent_params.dataset_compression or Compression()
    job = replace(
        job,
        frames=options["frames"] or job.frames,
        seed=int(options["seed"] or 0),
        compression=compression if options["compress"] else None,
    )
    cluster = cluster_of(options, graph.env_params)
    if cluster:
        domain.check_workers()
    with open_pool(cluster) as pool:
        manifest = record(domain, job, expert, folder, pool, resume=options["resume"])
    source = manifest.source
    place = f"{source.get('suite', source['town'])} ({source['label']})" if "town" in source else source["simulator"]
    console.say(f"{folder} holds {manifest.size_in_words} of {place}.")
    if "suite" in source:
        console.say("A policy that learns from it has that said beside its scores on these routes.")
    return open_dataset(folder)
