"""A best policy holds only for the conditions and the measure that it was ranked under, and a cache for its code."""

import sys
import types
from pathlib import Path

import pytest

from coach_ext.core.fingerprint import fingerprint
from coach_ext.domains.acting import Evaluation
from coach_ext.domains.gym import GymDomain
from coach_ext.domains.town.domain import TownDomain
from coach_ext.environments.vector import TaskResult
from coach_ext.graph.checkpoints import read_checkpoint
from coach_ext.graph.manager import plan_of
from coach_ext.graph.run import RunOptions
from coach_ext.graph.training import train as train_run
from coach_ext.simulator.facts import IDENTITY
from tests import toy_tasks as toy
from tests.fixtures.test_version_1 import FIXTURES
from tests.graph.test_training import NO_EVALUATION, result
from tests.support import TINY_PRESET, coach, tiny_preset_with, train


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("label", [IDENTITY.label, "CARLA 0.8.4"])
def test_a_best_score_stays_with_its_simulator(tmp_path, run, dataset, monkeypatch, is_old, label):
    monkeypatch.setattr(TownDomain, "identify", lambda *arguments: label)
    monkeypatch.setattr(Evaluation, "reward", -1.0)
    earlier, data, preset = (
        (FIXTURES / "run", FIXTURES / "dataset", FIXTURES / "preset.py") if is_old else (run, dataset, TINY_PRESET)
    )
    resumed, _ = train(tmp_path, data, "improve_steps=TrainingSteps(7)", "-crd", earlier, preset=preset)
    assert result(resumed)["best_score"] == (
        result(earlier)["best_evaluation_reward"] if label == IDENTITY.label else -1
    )


def test_a_best_score_stays_with_its_routes(tmp_path, run, dataset, monkeypatch):
    monkeypatch.setattr(Evaluation, "reward", -1.0)
    changes = "improve_steps=TrainingSteps(7); env_params.experiment_suite.weathers=[3]"
    assert result(train(tmp_path, dataset, changes, "-crd", run, "--allow-changes")[0])["best_score"] == -1


@pytest.mark.parametrize("reward_first", [False, True])
def test_a_validation_error_and_a_reward_are_never_compared(monkeypatch, reward_first):
    monkeypatch.setattr(Evaluation, "reward", 150.0 if reward_first else -150.0)
    file, changes = toy.preset_file("preset(cloning(), steps=2)"), [NO_EVALUATION, ""][:: -1 if reward_first else 1]
    coach("-p", file, "-cp", changes[0])
    coach(
        "-p", file, "-cp", changes[1] + "improve_steps=TrainingSteps(3)", "-crd", toy.last_run()[0], "--allow-changes"
    )
    found = toy.last_run()[1]
    assert (found["best_training_steps"], found["best_score"]) == (
        3,
        -found["best_validation_error"] if reward_first else -150,
    )


CODE = """
import functools
import numpy as np
import helpers

SIGN, TABLE = 1, np.array([1, 2])
def inner(x, scale=2): return [item * scale for item in x]
def make(offset): return lambda x: x + offset
shifted = make(3)
class Chooser:
    def __init__(self): self.gain = 4
    def __call__(self, x): return self.pick(x) * self.gain
    def pick(self, x): return np.argmax(x)
chooser, bound = Chooser(), functools.partial(inner, scale=5)
def expert(x): return chooser(SIGN * TABLE @ inner(x)) + shifted(bound(x)) + helpers.GAIN + (x in {"a", "b"})
"""


def key_of(code, gain=6):
    sys.modules["helpers"] = helpers = types.ModuleType("helpers")
    helpers.GAIN, scope = gain, {"__name__": "__preset__"}
    try:
        exec(code, scope)
        return fingerprint(scope["expert"]), toy.preset(toy.evolution(fitness=scope["expert"]))._provenance().digest
    finally:
        del sys.modules["helpers"]


@pytest.mark.parametrize(
    "edit",
    [("argmax", "argmin"), ("= 1, np", "= -1, np"), ("[1, 2]", "[1, 3]"), ("scale=2", "scale=3"), ("item *", "item +"),
     ("make(3)", "make(4)"), ("gain = 4", "gain = 5"), ("scale=5", "scale=6"), ('"b"', '"c"')],
)  # fmt: skip
def test_any_edit_of_an_expert_or_a_fitness_changes_its_cache_key(edit):
    assert not set(key_of(CODE)) & set(key_of(CODE.replace(*edit)))


def test_a_comment_changes_no_cache_key_and_a_helper_module_does():
    assert key_of(CODE) == key_of(f"# A note.\n{CODE}") != key_of(CODE, gain=7)


def test_the_named_video_is_of_the_best_policy(monkeypatch):
    """The first evaluation has the best episode, and the second the best mean."""
    means, shown = iter([1.0, 2.0]), {}
    monkeypatch.setattr(
        Evaluation,
        "reward",
        property(lambda self: vars(self).get("mean") or vars(self).setdefault("mean", next(means))),
    )
    monkeypatch.setattr(TaskResult, "reward", 5.0)
    monkeypatch.setattr(GymDomain, "video", lambda self, phase, found, label: [found])
    monkeypatch.setattr("coach_ext.graph.run.write_video", lambda path, found: shown.update({path.name: found}))
    graph, evaluations = toy.preset(toy.tabular(), steps=2), []
    graph.schedule_params.steps_between_evaluation_periods.num_steps, graph.vis_params.dump_mp4 = 1, True
    found = train_run(plan_of(graph), RunOptions(Path(), "toy", watcher=lambda run: evaluations.append(run.evaluation)))
    assert (found["best_training_steps"], len(shown)) == (2, 2)
    assert any(shown[Path(found["video"]).name] is episode for episode in evaluations[1].results)


def test_a_schedule_of_the_users_own_is_resumed_and_exported(tmp_path, dataset):
    lines = (
        "class Mine(coach.ConstantSchedule):",
        "    def value(self, step): return 0.125",
        "network.learning_rate = Mine(1)",
    )
    first, _ = train(tmp_path, dataset, NO_EVALUATION, preset=(preset := tiny_preset_with(tmp_path, *lines)))
    second, _ = train(
        tmp_path, dataset, NO_EVALUATION + "improve_steps=TrainingSteps(7)", "-crd", first, "-onnx", preset=preset
    )
    assert read_checkpoint(second / "checkpoint/last.ckpt").curve[-2]["Learning Rate/Mean"] == 0.125
