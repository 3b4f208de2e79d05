"""Records a driver, or a task's expert, into a dataset."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from coach_ext.api.options import BackendOptions, changed_preset, whole
from coach_ext.core import console
from coach_ext.core.paths import PathArgument, as_path
from coach_ext.data.compression import Compression
from coach_ext.data.dataset import open_dataset
from coach_ext.domains.recorder import record
from coach_ext.graph.manager import BasicRLGraphManager, plan_of
from coach_ext.workers.pool import open_pool


def collect(
    preset: PathArgument | BasicRLGraphManager,
    output: PathArgument,
    *,
    frames: int | None = None,
    policy: Any = "expert",
    overrides: str | Sequence[str] = (),
    level: str | None = None,
    seed: int = 0,
    backend: str | None = None,
    host: str | None = None,
    port: int | Sequence[int] | None = None,
    timeout: float | None = None,
    workers: int | None = None,
    address: str | None = None,
    compress: bool = False,
    resume: bool = False,
) -> Sequence[dict[str, Any]]:
    """Record a dataset, as `coach collect` does, and return it as `open_dataset` does. The same call again resumes.

    Args:
        preset: A graph manager, a shipped preset's name, or a file. Its cameras and filters decide what is stored.
        output: The dataset's folder.
        frames: How many frames it is to hold. None is as many as the preset's default dataset has.
        policy: Who is recorded. In the town it is any driver that `benchmark` takes, except a
            Leaderboard agent. Elsewhere it is "expert",
            "random" or a saved policy's path.
        overrides: Changes to the preset, as -cp takes them.
        level: The town or the task, as -lvl takes it.
        seed: It decides the episodes and the noise.
        backend: The simulator: "builtin", "carla08" or "carla09".
        host: The address of a running CARLA server.
        port: Its port, or a list with one for each server.
        timeout: How many seconds a server may be silent.
        workers: How many Ray workers to use, or on a real CARLA how many servers to start.
        address: The HOST:PORT of a running Ray cluster.
        compress: Store the pictures as the preset's `memory.compression` says, or else as PNG, and not as NumPy arrays.
        resume: Continue a recording of a driver of your own, on your word that its code and weights have not changed.
    """
    whole("frames", frames, 1, 2**63)
    whole("seed", seed, 0)
    options, folder = BackendOptions(backend, host, port, timeout, workers, address), as_path(output, "output")
    plan = plan_of(graph := changed_preset(preset, overrides, level, options))
    domain, settings = plan.acting_domain, plan.agent.demonstration_settings
    job = domain.default_job(plan.pipelines, settings)
    job = replace(job, compression=(plan.agent.dataset_compression or Compression()) if compress else None)
    expert = domain.expert(settings.expert if policy == "expert" else policy)
    if cluster := options.cluster(graph.env_params):
        domain.check_workers()
    with open_pool(cluster) as pool:
        job = replace(job, frames=int(frames or job.frames), seed=int(seed or 0))
        manifest = record(domain, job, expert, folder, pool, resume=resume)
    source = manifest.source
    place = f"{source['town']} ({source['label']})" if "town" in source else source["simulator"]
    console.say(f"{folder} holds {manifest.size_in_words} of {place}.")
    return open_dataset(folder)
