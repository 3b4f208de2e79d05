"""Finds the dataset that a preset records for itself, and records it if no stored one fits."""

from dataclasses import replace
from pathlib import Path

from coach_ext.core import console
from coach_ext.core.provenance import Difference, Provenance, in_words
from coach_ext.data.manifest import Manifest, read_if_there
from coach_ext.domains.acting import AnyActingDomain
from coach_ext.domains.recorder import planned_manifest, record
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.agent import AgentParameters


def _misfits(stored: Manifest | None, wanted: Provenance) -> list[Difference]:
    """List what keeps a stored dataset from being, or from becoming, the wanted one."""
    if not stored or not stored.parts:
        return []
    frames = sum(stored.shard_frames)
    if not stored.complete:
        frames = max(frames, wanted.facts["frames"])
    return wanted.differences(stored.provenance | {"frames": frames})


def default_dataset(
    domain: AnyActingDomain, pipelines: dict[str, Pipeline], agent: AgentParameters, path: Path
) -> Path:
    """Return the folder of a finished dataset that is just as the preset would record it, or is the user's own.

    The first recording takes the plain name. One with other settings is put beside it, under its provenance's digest.
    """
    if domain.holds_own_data(path):
        return path
    recorder, first_folder = domain.default_recorder(path)
    settings = agent.demonstration_settings
    expert = recorder.expert(settings.expert)
    job = replace(recorder.default_job(pipelines, settings), compression=agent.dataset_compression)
    wanted = planned_manifest(recorder, job, expert).provenance | {"frames": job.frames}

    misfits = _misfits(read_if_there(first_folder), wanted)
    beside = first_folder.parent / f"{first_folder.name}-{wanted.digest}"
    folder = beside if misfits or beside.exists() else first_folder
    stored = read_if_there(folder)
    if stored and stored.parts and _misfits(stored, wanted):
        remedy = "Move it away or delete it, and it is recorded again."
        wanted.require(stored.provenance | {"frames": sum(stored.shard_frames)}, f"{folder} holds a dataset", remedy)
    if stored and stored.complete:
        return folder

    if misfits:
        reason = f"{first_folder} was recorded with other settings ({in_words(misfits)})"
    else:
        reason = f"There is no {'finished dataset' if stored else 'dataset'} at {folder}"
    console.say(
        f"{reason}, so {expert.name} records {job.frames or 0:,} frames in {recorder}, into {folder}. "
        "To train on your own, give --dataset."
    )
    # The expert's digest covers all that it uses, or else it is another in each process.
    record(recorder, job, expert, folder, resume=True)
    return folder
