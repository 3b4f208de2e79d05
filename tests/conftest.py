import atexit
import os
import shutil
import subprocess
import sys
import tempfile

import pytest
from hypothesis import settings

from tests.support import ROOT, TINY_PRESET, coach, train

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# A sum's rounding depends on the threads that share it, and tests compare runs in different processes to the bit.
os.environ["TF_NUM_INTRAOP_THREADS"] = "1"
# So does a product's on the kernels that XLA uses, which a process's first DQN would otherwise change.
os.environ["XLA_FLAGS"] = ""
# Tests leave nothing in the user's home folder.
os.environ["COACH_EXT_STATE"] = tempfile.mkdtemp()
os.environ["COACH_EXT_CACHE"] = f"{os.environ['COACH_EXT_STATE']}/cache"
atexit.register(shutil.rmtree, os.environ["COACH_EXT_STATE"], ignore_errors=True)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CARLA_ROOT", raising=False)


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "tiny"
    coach("collect", "-p", TINY_PRESET, "-o", folder)
    return folder


@pytest.fixture(scope="session")
def run(tmp_path_factory, dataset):
    """Six steps of the tiny preset, evaluated after three and six, with every output switched on."""
    overrides = "steps_between_evaluation_periods=TrainingSteps(3)"
    return train(tmp_path_factory.mktemp("runs"), dataset, overrides, "-dm", "-dg", "-tb", "--print_networks_summary")[
        0
    ]


@pytest.fixture(scope="module")
def two_nodes():
    """The cluster's process, with its `address`."""
    command = [sys.executable, "-m", "tests.two_nodes"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.address = process.stdout.readline().strip()
        yield process
