import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from coach_ext.graph.run_folder import RESULT_FORMAT
from coach_ext.policy.saved import read_policy
from coach_ext.sweep.folder import Sweep, Trial
from coach_ext.sweep.sweeping import ranked
from tests import toy_tasks as toy
from tests.support import ROOT, coach, refusal


def trials_of(folder):
    return json.loads((folder / "sweep.json").read_text())["trials"]


@pytest.mark.slow
def test_six_trials_survive_a_killed_trial_and_then_a_killed_sweep(tmp_path):
    preset = toy.preset_file(f"preset(tabular(), 'Mortal', grave={str(tmp_path / 'grave')!r}, last_reset=100)")
    words = ["--space", "agent_params.learning_rate=Grid(0.1, 0.2, 0.3); seed=Grid(0, 1)", "--cpus", "2"]
    words += ["-cp", "steps_between_evaluation_periods=TrainingSteps(50)", "--no-early-stopping"]
    command = [sys.executable, "-m", "coach_ext", "sweep", "-p", preset, *words]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True, env=environment
    ) as process:
        assert any(line.startswith("[3/6]") for line in process.stdout)
        os.killpg(process.pid, signal.SIGKILL)
    (folder,) = Path("experiments/toy_sweep").iterdir()
    done = {
        trial["name"]: (folder / trial["name"] / "result.json").read_bytes()
        for trial in trials_of(folder)
        if trial["status"] == "finished"
    }
    assert 3 <= len(done) < 6
    assert (tmp_path / "grave").exists()
    assert "keeps its preset" in refusal("sweep", "--restore", folder, "--num-samples", 2)
    time.sleep(2)  # Ray's workers notice that they are orphans.

    coach("sweep", "--restore", folder, "--upload-dir", "copy")
    results = {trial["name"]: (folder / trial["name"] / "result.json").read_bytes() for trial in trials_of(folder)}
    assert done.items() <= results.items()
    assert [(found["status"], found["training_steps"]) for found in map(json.loads, results.values())] == [
        ("finished", 200)
    ] * 6
    assert any("Restored" in log.read_text() for log in folder.glob("*/log.txt"))
    assert trials_of(Path("copy", *folder.parts[-2:])) == trials_of(folder)
    assert len(list(Path("copy").glob("*/*/*/checkpoint/best.ckpt"))) == 6


def test_poor_trials_are_stopped_and_the_printed_command_repeats_the_best():
    preset = toy.preset_file("preset(tabular(), steps=60)")
    output = coach(
        *("sweep", "-p", preset, "--cpus", 1, "--grace-period", 1, "--trial-name-template", "rate {learning_rate}"),
        *(
            "--space",
            "agent_params.learning_rate=Grid(0.5, 1e-9); agent_params.initial_q=-0.5 / agent_params.learning_rate",
        ),
        *("-cp", "steps_between_evaluation_periods=TrainingSteps(20)", "-e", "<b>"),
        *("--checkpoint-frequency", 2, "--checkpoint-at-end=False", "--video-save-frequency", 3),
        *("--resources", '{"seat": 1}', "--resources-per-trial", '{"seat": 1}'),
    ).output
    (folder,) = Path("experiments/<b>").iterdir()
    assert [(trial["name"], trial["status"]) for trial in trials_of(folder)] == [
        ("rate 0.5", "finished"),
        ("rate 1e-09", "stopped"),
    ]
    assert json.loads((folder / "rate 1e-09/result.json").read_text())["status"] == "stopped"
    best = folder / "rate 0.5"
    assert json.loads((best / "result.json").read_text())["fresh_score"] > 0
    assert sorted(path.name for path in (best / "checkpoint").iterdir()) == ["best.ckpt", "step_0000040.ckpt"]
    assert len(list(best.glob("videos/*.mp4"))) == 1
    assert "rate 1e-09" in (folder / "report.html").read_text()

    coach(*shlex.split(output.splitlines()[-1])[1:])
    again = toy.last_run()[0]
    assert read_policy(again).digest == read_policy(best).digest


def test_a_received_sweep_runs_no_code_unless_it_is_trusted():
    Path("theirs").mkdir()
    Path("theirs/preset.py").write_text("open('../ran', 'w').close()")
    Sweep(Path("theirs"), ["-p", "preset.py"], str(Path("theirs").resolve()), [Trial("one", {}, "", 0)]).write()
    assert "add --trust-code" in refusal("sweep", "--restore", "theirs")
    assert not Path("ran").exists()
    assert "graph_manager" in refusal("sweep", "--restore", "theirs", "--trust-code")
    assert Path("ran").exists()


def test_settings_are_ranked_by_their_mean_on_fresh_episodes():
    scores = {("lucky", 0): (9, 5), ("lucky", 1): (8, 0), ("steady", 0): (1, 3), ("steady", 1): (2, 4)}
    trials = [Trial(f"{name}{seed}", {}, f"name='{name}'", seed, "finished") for name, seed in scores]
    for trial, (best, fresh) in zip(trials, scores.values(), strict=True):
        Path(trial.name).mkdir()
        result = {"status": "finished", "backend_label": "toy", "training_steps": 1}
        RESULT_FORMAT.write(Path(trial.name, "result.json"), result | {"best_score": best, "fresh_score": fresh})
    assert [trial.name for trial in ranked(Sweep(Path(), [], ".", trials))] == [
        "steady1",
        "steady0",
        "lucky0",
        "lucky1",
    ]


def test_seeds_are_never_stopped_early(monkeypatch):
    asked = []
    monkeypatch.setattr("coach_ext.sweep.sweeping.run_sweep", lambda *arguments: asked.append(arguments[4]) or 1 / 0)
    words = ("sweep", "-p", toy.preset_file("preset(tabular())"), "--space", "seed=Grid(0, 1, 2)")
    assert "never stopped early" in refusal(*words, "--grace-period", 1)
    with pytest.raises(ZeroDivisionError):
        coach(*words)
    assert asked[0].grace_period is None


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("-p", "CartPole_DQN"), "has no search_space"),
        (("--restore", "."), "has no sweep.json"),
        (("-p", "CartPole_NES", "--resources", "licence"), "is not JSON"),
        (("-p", "CartPole_NES", "--address", "auto", "--cpus", 2), "its own resources"),
        (("-p", "CartPole_NES", "--cpus", 1, "--trial-extra-cpus", 1), "A trial needs 2 CPU, and Ray has 1"),
    ],
)
def test_wrong_flags_are_refused(words, message):
    assert message in refusal("sweep", *words)
