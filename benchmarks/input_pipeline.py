"""The input pipeline's rate beside CARLA_CIL's network, and training's private memory, by the size of the dataset.

The datasets repeat a short recording. The larger has as many frames as the CoRL2017 one, and takes about 4 GB as JPEG.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coach_ext import load_preset
from coach_ext.agents.imitation.agent import ImitationAgent
from coach_ext.agents.registry import agent_class
from coach_ext.data.compression import Compression
from coach_ext.data.dataset import Store
from coach_ext.data.writer import writing_dataset
from coach_ext.domains.acting import RecordingJob
from coach_ext.domains.recorder import record
from coach_ext.graph.manager import plan_of

_RECORDED_FRAMES = 2000
_SMALL_DATASET_FRAMES = 20_000
_JPEG_QUALITY = 85
_TIMED_BATCHES = 300
_TIMED_TRAINING_STEPS = 20
#: The timed batches begin at this number, far from those that training reads.
_FIRST_TIMED_BATCH = 1000


class Timing(NamedTuple):
    frames_per_s: float
    peak_private_bytes: int


def record_briefly(folder: Path) -> None:
    """Record the expert as CARLA_CIL does, but for few frames and in one layout of the scenery."""
    plan = plan_of(load_preset("CARLA_CIL", "env_params.recording.scenery_layouts=1"))
    domain = plan.acting_domain
    record(domain, RecordingJob(plan.pipelines, _RECORDED_FRAMES, seed=0), domain.expert(None), folder)


def repeat(source: Store, folder: Path, frames: int) -> None:
    """Write a dataset of as many whole copies of `source` as fit into `frames`."""
    all_frames = {name: source.take(name, np.arange(len(source))) for name in source.fields}
    with writing_dataset(folder, source.fields, source.manifest.source, Compression(_JPEG_QUALITY)) as writer:
        for number in range(frames // len(source)):
            with writer.part(str(number)):
                writer.begin_episode(str(number))
                writer.append(all_frames)


def drop_from_cache(dataset: Path) -> None:
    """Make the system forget a dataset's files, so that every frame is read from the disk, as in a first epoch."""
    for path in dataset.glob("*/*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def private_bytes() -> int:
    """Return the memory of this process that no file backs."""
    status = Path("/proc/self/status").read_text()
    kilobytes = int(re.findall(r"RssAnon:\s+(\d+)", status)[0])
    return kilobytes * 1024


def time_steps(step: Callable[[], object], count: int, batch_size: int) -> Timing:
    """Time `count` calls of `step`, each of which handles one batch."""
    peak_bytes = 0
    began = time.perf_counter()
    for _ in range(count):
        step()
        peak_bytes = max(peak_bytes, private_bytes())
    return Timing(count * batch_size / (time.perf_counter() - began), peak_bytes)


def measure(dataset: Path) -> str:
    """Return the table's row for a dataset. Call it in a fresh process, since it measures all of a process's memory."""
    plan = plan_of(load_preset("CARLA_CIL", f"agent_params.memory.load_memory_from_file_path={str(dataset)!r}"))
    with contextlib.ExitStack() as resources:
        agent = agent_class(plan.agent)(plan, 0, resources)
        assert isinstance(agent, ImitationAgent)
        assert plan.agent.main_network
        batch_size = plan.agent.main_network.batch_size
        agent.train(0)  # The first step compiles.
        batch_numbers = itertools.count(_FIRST_TIMED_BATCH)
        pipeline = time_steps(lambda: agent.data.batch(next(batch_numbers)), _TIMED_BATCHES, batch_size)
        training = time_steps(lambda: agent.train(0), _TIMED_TRAINING_STEPS, batch_size)
    ratio = pipeline.frames_per_s / training.frames_per_s
    peak_gigabytes = max(pipeline.peak_private_bytes, training.peak_private_bytes) / 2**30
    return (
        f"| {len(agent.data.store):,} | {pipeline.frames_per_s:.0f} | {training.frames_per_s:.0f} "
        f"| {ratio:.1f} | {peak_gigabytes:.2f} GB |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=660_000)
    parser.add_argument("--folder", type=Path, help="on a disk with room (default: the temporary one)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        recording = Path(scratch, "recorded")
        record_briefly(recording)
        print("| Frames | Pipeline, frames/s | Training | Ratio | Private memory |\n|---|---|---|---|---|")
        for frames in (_SMALL_DATASET_FRAMES, arguments.frames):
            dataset = Path(scratch, str(frames))
            repeat(Store(recording), dataset, frames)
            drop_from_cache(dataset)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
                print(fresh_process.submit(measure, dataset).result(), flush=True)


if __name__ == "__main__":
    main()
