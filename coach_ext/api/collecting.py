"""Records a driver, or a task's expert, into a dataset."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Unpack

from coach_ext.api.choosing import changed_preset, cluster_of
from coach_ext.api.options import PresetChanges, ResumeOption, ScenarioTypesOption, SeedOption
from coach_ext.benchmarks.own_scenarios import load_scenario_types
from coach_ext.core import console
from coach_ext.core.annotations import PositiveCount
from coach_ext.core.errors import InputError
from coach_ext.core.options import Option, takes_options, whole_number
from coach_ext.core.paths import PathArgument, as_path
from coach_ext.data.compression import Compression
from coach_ext.data.dataset import open_dataset
from coach_ext.domains.recorder import record
from coach_ext.graph.manager import BasicRLGraphManager, plan_of
from coach_ext.parameters.driving import CarlaEnvironmentParameters
from coach_ext.workers.pool import open_pool


class CollectOptions(PresetChanges, SeedOption, ResumeOption, ScenarioTypesOption, total=False):
    frames: Annotated[
        PositiveCount | None,
        Option("How many frames it is to hold. The default is as many as the preset records.", parse=whole_number),
    ]
    policy: Annotated[
        object,
        Option(
            "Who is recorded. In the town it is any driver that `benchmark` takes, except a Leaderboard agent. "
            "Elsewhere it is expert, random or a saved policy's path.",
            default="expert",
        ),
    ]
    compress: Annotated[
        bool,
        Option(
            "Store the pictures as the preset's `memory.compression` says, or else as PNG, and not as arrays.", False
        ),
    ]


def _require_scenarios(graph: BasicRLGraphManager) -> None:
    environment = graph.env_params
    if not isinstance(environment, CarlaEnvironmentParameters) or not environment.recording.scenarios_per_km:
        raise InputError(
            "--scenario-types has no use, as this preset records no scenarios. "
            'Add -cp "env_params.recording.scenarios_per_km=8".'
        )


@takes_options(CollectOptions)
def collect(
    preset: PathArgument | BasicRLGraphManager, output: PathArgument, **options: Unpack[CollectOptions]
) -> Sequence[dict[str, Any]]:
    """Record a dataset, as `coach collect` does, and return it as `open_dataset` does. The same call again resumes.

    Args:
        preset: A graph manager, a shipped preset's name, or a file. Its cameras and filters decide what is stored.
        output: The dataset's folder.
    """
    folder = as_path(output, "output")
    load_scenario_types(options["scenario_types"])
    graph = changed_preset(preset, options)
    if options["scenario_types"]:
        _require_scenarios(graph)
    plan = plan_of(graph)
    domain = plan.acting_domain
    settings = plan.agent.demonstration_settings
    default_job = domain.default_job(plan.pipelines, settings)
    compression = plan.agent.dataset_compression or Compression()
    job = replace(
        default_job,
        frames=int(options["frames"] or default_job.frames),
        seed=int(options["seed"] or 0),
        compression=compression if options["compress"] else None,
    )
    expert = domain.expert(settings.expert if options["policy"] == "expert" else options["policy"])
    cluster = cluster_of(options, graph.env_params)
    if cluster:
        domain.check_workers()
    with open_pool(cluster) as pool:
        manifest = record(domain, job, expert, folder, pool, resume=options["resume"])
    source = manifest.source
    place = f"{source['town']} ({source['label']})" if "town" in source else source["simulator"]
    console.say(f"{folder} holds {manifest.size_in_words} of {place}.")
    return open_dataset(folder)
