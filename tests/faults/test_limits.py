"""What is past a limit is refused at once. Each command runs under a cap on memory and time."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest

from coach_ext.agents.imitation.demonstrations import Demonstrations
from coach_ext.core.errors import InputError
from coach_ext.graph.checkpoints import read_checkpoint
from tests.support import ROOT, TINY_PRESET, coach, refusal, train, write_corl_file

NETWORK = "agent_params.network_wrappers['main']"


def capped(*words, status=2, before="", **variables):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**26, 2**26))

    program = f"import sys\n{before}\nfrom coach_ext.cli.main import main\nsys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, words)], capture_output=True, text=True, timeout=300,
        preexec_fn=cap if status else None, env=os.environ | {"PYTHONPATH": str(ROOT)} | variables,
    )  # fmt: skip
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("preset", "change", "message"),
    [
        ("CARLA_CIL_Lite", f"{NETWORK}.batch_size=400000000", "65,536"),
        ("CARLA_CIL_Lite", f"{NETWORK}.middleware_parameters.scheme=[Dense(2000000000)]", "65,536"),
        ("CARLA_CIL_Lite", f"{NETWORK}.middleware_parameters.scheme=[Dense(65536), Dense(65536)]", "500,000,000"),
        ("CARLA_CIL_Lite", "env_params.camera_width=1000000", "4096"),
        ("CartPole_DQN", "env_params.num_envs=1000000000", "1,024"),
        ("CartPole_DQN", "agent_params.memory.max_size=10000000000000", "100,000,000"),
        ("CartPole_NES", "agent_params.population_size=1000000000", "65,536"),
    ],
)
def test_a_size_past_its_limit(preset, change, message):
    assert message in capped("check", preset, "-cp", change)


def test_a_batch_that_this_machine_cannot_hold(monkeypatch):
    monkeypatch.setattr("coach_ext.core.machine.memory_bytes", lambda: 8 * 10**9)
    assert "this machine has 8.0 GB" in refusal("check", "CARLA_CIL", "-cp", f"{NETWORK}.batch_size=65536")


@pytest.mark.parametrize(("frames", "message"), [(10**10, "the limit is 5,000,000"), (10**6, "does not hold")])
def test_an_hdf5_file_that_declares_frames_that_it_lacks(frames, message):
    with h5py.File("data_00000.h5", "w") as file:
        file.create_dataset("rgb", (frames, 88, 200, 3), "u1", chunks=True)
        file.create_dataset("targets", (frames, 28), "f4", chunks=True)
    assert message in capped("convert", "data_00000.h5", "-o", "out")


def test_a_recording_that_cannot_fit_writes_nothing():
    assert "of disk" in capped("collect", "-p", TINY_PRESET, "--frames", 10**12, "-o", "out")
    assert not Path("out").exists()


def test_recording_and_converting_say_what_disk_they_need(monkeypatch):
    output = coach("collect", "-p", TINY_PRESET, "--frames", 100, "-o", "recorded").output
    stored = sum(np.load(path).nbytes for path in Path("recorded").glob("shard_*/*.npy"))
    assert f"needs {stored / 1000:.1f} kB of disk" in output
    for number in range(4):
        write_corl_file(Path(f"recording/data_{number:05}.h5"), frames=10)
    assert "needs about 2.1 MB of disk" in coach("convert", "recording", "-o", "converted").output
    monkeypatch.setattr(shutil, "disk_usage", lambda path: mock.Mock(total=10**9, free=10**6))
    assert "1.0 MB is free" in refusal("convert", "recording", "-o", "too large")


@pytest.mark.slow
def test_the_simulator_runs_where_no_cache_can_be_written():
    closed = "import numba.core.caching as caching\ncaching.CacheImpl._locator_classes.clear()"
    errors = capped("benchmark", "forward", "--suite", TINY_PRESET, "-o", "out", status=0, before=closed)
    assert errors.count("NUMBA_CACHE_DIR") == 1


def test_a_dataset_that_vanishes_in_mid_run_costs_no_training(dataset, monkeypatch, tmp_path):
    batch = Demonstrations.batch

    def vanishing(self, number):
        if number == 4:
            raise InputError("the dataset is gone")
        return batch(self, number)

    monkeypatch.setattr(Demonstrations, "batch", vanishing)
    run, outcome = train(tmp_path, dataset, status=2)
    assert "To resume" in outcome.output
    assert read_checkpoint(run / "checkpoint/last.ckpt").progress.training_steps == 4
