"""Small things that many tests build."""

import contextlib
import csv
import io
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest

from coach_ext.benchmarks.corl2017.protocols import CORL2017
from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.cli.main import main
from coach_ext.driving.experts.drivers import Expert
from coach_ext.environments.loop import play, results
from coach_ext.graph.checkpoints import read_checkpoint
from coach_ext.simulator.backend import Simulator

ROOT = Path(__file__).parents[1]
TINY_PRESET = str(Path(__file__).with_name("tiny_preset.py"))
#: For `tiny_preset_with`.
DAGGER_LINES = (
    "graph_manager.agent_params = coach.DAggerAgentParameters(",
    "    network_wrappers=agent.network_wrappers, input_filter=agent.input_filter,",
    "    steps_between_rounds=coach.TrainingSteps(2), frames_per_round=60)",
)


def shared(name):
    """A file of other people's data, which is not part of the project."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name}")
    return path


def last_state(run):
    """The last checkpoint's arrays, of a run folder or of what `improve` returned."""
    return read_checkpoint(Path(run["run_folder"] if isinstance(run, dict) else run, "checkpoint", "last.ckpt")).state


def csv_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@dataclass
class Outcome:
    status: int
    output: str
    errors: str

    @property
    def text(self):
        """All that was printed, on one line."""
        return " ".join((self.output + self.errors).split())


def coach(*words, status=0):
    """Run the command in this process, and require its exit status."""
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(io.StringIO()) as errors:
        found = main([str(word) for word in words])
    assert found == status, errors.getvalue()
    return Outcome(found, output.getvalue(), errors.getvalue())


def refusal(*words):
    return coach(*words, status=2).errors


def train(folder, dataset, overrides="", *flags, preset=TINY_PRESET, status=0):
    """The run's folder and what the command printed."""
    before = set(folder.glob("*/*"))
    outcome = coach("-p", preset, "--dataset", dataset, "-ep", folder, "-cp", overrides, *flags, status=status)
    (run,) = set(folder.glob("*/*")) - before
    return run, outcome


def tiny_preset_with(folder, *lines):
    """The path of a copy that ends with these lines."""
    path = folder / "changed.py"
    path.write_text("\n".join([Path(TINY_PRESET).read_text(), *lines]))
    return path


def write_corl_file(path, frames=8, shade=0, codes=None, key="rgb"):
    """Frame i has pixels shade + i, speed 3.6 i km/h, command code 2 + i mod 4, and steering i / 100."""
    path.parent.mkdir(parents=True, exist_ok=True)
    index = np.arange(frames)
    targets = np.zeros((frames, 28), np.float32)
    targets[:, 0], targets[:, 1], targets[:, 5:8], targets[:, 10] = index / 100, 0.5, 9, 3.6 * index
    targets[:, 24] = 2 + index % 4 if codes is None else codes
    with h5py.File(path, "w") as file:
        file[key] = np.broadcast_to(((shade + index) % 256).astype(np.uint8)[:, None, None, None], (frames, 88, 200, 3))
        file["targets"] = targets
    return path


def drive(town, episodes, driver=Expert, slots=64):
    """Results in the order of the episodes' numbers."""
    environment = DrivingEnvironment(town, Simulator(town, {}, slots))
    return sorted(results(play(environment, driver(environment), episodes)), key=lambda record: record.number)


def episode_of(scene, goal, time_limit_s, protocol=CORL2017, **more):
    return Episode(protocol, scene, goal, time_limit_s, **more)


class Constant:
    def __init__(self, *controls):
        self.controls = np.array(controls, np.float32)

    def act(self, observations, slots):
        return np.tile(self.controls, (len(slots), 1))


def suite_episodes(suite, seed=0):
    return suite_plan(suite).episodes(seed)
