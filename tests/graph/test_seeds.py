"""Several seeds of one preset, what a run returns, and where it is logged."""

import dataclasses
import json
import re
import runpy
import sys
from pathlib import Path

import pytest

import coach_ext
from coach_ext.benchmarks.folder import read_benchmark
from coach_ext.graph import training
from coach_ext.graph.run_folder import result_in
from coach_ext.graph.trainer import Trainer
from tests import toy_tasks as toy
from tests.support import ROOT, TINY_PRESET, coach, refusal


def tabular(*flags, status=0):
    overrides = "preset_validation_params.min_reward_threshold=0"
    return coach("-p", toy.preset_file("preset(tabular(), steps=5)"), "-cp", overrides, *flags, status=status)


def statuses():
    return {result["seed"]: result["status"] for result in map(result_in, Path("experiments").glob("*/*"))}


def test_each_seed_gets_a_run_and_the_same_final_test(monkeypatch):
    seeds, evaluate = [], training.evaluate
    monkeypatch.setattr(training, "evaluate", lambda *given, **more: seeds.append(given[3]) or evaluate(*given, **more))
    output = tabular("--seeds", "3,0,7").output
    assert statuses() == dict.fromkeys([0, 3, 7], "finished")
    assert seeds == [training.fresh_seed(0)] * 3
    assert "toy (3 seeds)" in output and "final test" in output
    assert re.search(r"test reward +run folder\n.*\n +3 +[\d.-]+ +experiments", output)


@pytest.mark.parametrize(
    ("error", "status", "expected", "advice"),
    [
        (coach_ext.RunError("It diverged."), 1, {0: "finished", 1: "failed", 2: "finished"}, ["--seeds 1"]),
        (KeyboardInterrupt(), 130, {0: "finished", 1: "interrupted"}, ["--seed 1 -crd", "--seeds 2"]),
    ],
)
def test_a_seed_that_ends_badly_loses_no_other(monkeypatch, error, status, expected, advice):
    follow = Trainer.follow_schedule

    def follow_unless_seed_1(trainer):
        if trainer._progress.seed == 1:
            raise error
        follow(trainer)

    monkeypatch.setattr(Trainer, "follow_schedule", follow_unless_seed_1)
    outcome = tabular("--seeds=0,1,2", status=status)
    assert statuses() == expected
    assert all(text in outcome.output + outcome.errors for text in advice)


@pytest.mark.parametrize("flags", ["0,1 --seed 0", "0,1 -crd run", "0,1 --evaluate", "0,1 --play", "0,0", ",", "a"])
def test_senseless_seeds_are_refused(flags):
    assert "--seeds" in refusal("-p", "CartPole_BC", "--seeds", *flags.split())


def test_improve_returns_the_test_suite_played_in_the_worlds_of_seed_0(dataset):
    graph = coach_ext.load_preset(TINY_PRESET)
    graph.agent_params.memory.load_memory_from_file_path = dataset
    graph.env_params.test_suite = dataclasses.replace(graph.env_params.experiment_suite, weathers=[3])
    result = graph.improve(seed=5)
    folder, tested = Path(result["run_folder"]), result["test_suite"]
    stored = read_benchmark(folder / "benchmark")
    assert (result["seed"], stored.index["seed"], tested["episodes"]) == (5, 0, stored.rows())
    assert (tested["name"], tested["town"], tested["backend_label"]) == ("Short", "Town02", result["backend_label"])
    assert (tested["success"], tested["driving_score"]) == (0, stored.episodes[0].score.driving_score)
    assert tested == result_in(folder)["test_suite"]
    assert coach_ext.export(str(folder), "driver.onnx").is_file()


def test_the_example_compares_two_methods(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["compare_methods.py", "2"])
    runpy.run_path(str(ROOT / "examples" / "compare_methods.py"))
    assert capsys.readouterr().out.count("over 3 seeds") == 2
    settings = r"& agent\\_params.demonstration\\_noise & .*\n.*\nclean & .+ & 0.0 & .*\nnoisy & .+ & 0.3 & "
    assert re.search(settings, Path("table.tex").read_text())


def test_runs_in_an_environment_whose_code_has_changed_are_not_seeds_of_one_method():
    file = toy.preset_file("preset(tabular(), steps=2)")
    for seed in (0, 1):
        Path("mine.py").write_text(f"from tests.toy_tasks import Cue\nclass Mine(Cue):\n    bonus = {seed}")
        coach("-p", file, "--seed", seed, "-cp", "env_params.level='mine.py:Mine'")
    found = coach_ext.compare("experiments/toy")
    assert [record["seeds"] for record in found] == [1, 1]
    assert {record["setting"] for record in found.settings} == {"own environment"}


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    """Offline, and without its error reports, so that nothing leaves the machine."""
    folders = {f"WANDB_{name}_DIR": str(tmp_path / "home") for name in ("CONFIG", "CACHE", "DATA")}
    for name, value in ({"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"} | folders).items():
        monkeypatch.setenv(name, value)
    yield (module := pytest.importorskip("wandb"))
    module.teardown()


def test_wandb_gets_the_settings_the_curve_and_the_results(wandb, monkeypatch):
    seen, finish = {}, wandb.Run.finish

    def read_and_finish(run, **options):
        seen.update(config=dict(run.config), summary=dict(run.summary), group=run.group, **options)
        finish(run, **options)

    monkeypatch.setattr(wandb.Run, "finish", read_and_finish)
    tabular()
    assert not seen and not list(Path().rglob("wandb"))
    tabular("--wandb", "--seed", "4")
    folder, result = toy.last_run()
    assert (seen["group"], seen["exit_code"], seen["config"]["seed"]) == ("toy", 0, 4)
    assert seen["config"]["agent_params"]["class"] == "TabularQAgentParameters"
    assert seen["summary"]["test_reward"] == result["test_reward"]
    assert seen["summary"]["Evaluation Reward"] == result["last_evaluation_reward"]
    assert list(folder.glob("wandb/offline-run-*/*.wandb"))


def test_wandb_reports_no_errors_unless_it_is_asked_to(wandb, monkeypatch):
    seen = []
    monkeypatch.setattr(wandb, "init", lambda **_: seen.append(wandb.env.error_reporting_enabled()) or 1 / 0)
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    tabular("--wandb", status=2)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "true")
    tabular("--wandb", status=2)
    assert seen == [False, True]


def test_a_fault_of_wandb_costs_no_training(wandb, monkeypatch):
    monkeypatch.setattr(wandb.Run, "log", lambda *_: 1 / 0)
    assert tabular("--wandb").errors.count("Logging to Weights & Biases failed") == 1
    monkeypatch.setattr(wandb, "init", lambda **_: json.loads(""))
    assert "wandb login" in tabular("--wandb", status=2).errors


def test_wandb_needs_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert "`wandb` extra" in tabular("--wandb", status=2).errors
    assert not Path("experiments").exists()
