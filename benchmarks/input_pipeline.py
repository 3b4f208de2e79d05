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
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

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


def repeat(source: Store, folder: Path, frames: int) -> None:
    batch = {name: source.take(name, np.arange(len(source))) for name in source.fields}
    with writing_dataset(folder, source.fields, source.manifest.source, Compression(85)) as writer:
        for number in range(frames // len(source)):
            with writer.part(str(number)):
                writer.begin_episode(str(number))
                writer.append(batch)
    for path in folder.glob("*/*"):  # So that every frame is read from the disk, as in a first epoch.
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def private_bytes() -> int:
    return int(re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def measure(folder: Path) -> str:
    plan = plan_of(load_preset("CARLA_CIL", f"agent_params.memory.load_memory_from_file_path={str(folder)!r}"))
    with contextlib.ExitStack() as held:
        agent = agent_class(plan.agent)(plan, 0, held)
        assert isinstance(agent, ImitationAgent) and plan.agent.main_network
        data, numbers, size = agent.data, itertools.count(1000), plan.agent.main_network.batch_size
        agent.train(0)
        rates, peak = [], 0
        for step, count in ((lambda: data.batch(next(numbers)), 300), (lambda: agent.train(0), 20)):
            began = time.perf_counter()
            for _ in range(count):
                step()
                peak = max(peak, private_bytes())
            rates.append(count * size / (time.perf_counter() - began))
    return (
        f"| {len(data.store):,} | {rates[0]:.0f} | {rates[1]:.0f} | {rates[0] / rates[1]:.1f} | {peak / 2**30:.2f} GB |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=660_000)
    parser.add_argument("--folder", type=Path, help="on a disk with room (default: the temporary one)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        plan, recorded = (
            plan_of(load_preset("CARLA_CIL", "env_params.recording.scenery_layouts=1")),
            Path(scratch, "recorded"),
        )
        record(
            plan.acting_domain,
            RecordingJob(plan.pipelines, _RECORDED_FRAMES, 0),
            plan.acting_domain.expert(None),
            recorded,
        )
        print("| Frames | Pipeline, frames/s | Training | Ratio | Private memory |\n|---|---|---|---|---|")
        for frames in (20_000, arguments.frames):
            repeat(Store(recorded), folder := Path(scratch, str(frames)), frames)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                print(fresh.submit(measure, folder).result(), flush=True)
