"""Whenever a command is killed, what it leaves is whole or refused, and the same command goes on from there."""

import importlib
import itertools
import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from coach_ext import InputError, load_policy, open_dataset
from coach_ext.graph import trainer
from coach_ext.graph.checkpoints import read_checkpoint
from coach_ext.graph.run_folder import CURVE_NAME, result_in
from tests import toy_tasks as toy
from tests.support import ROOT, TINY_PRESET, coach, csv_rows, last_state, write_corl_file

NEVER = 1000


@pytest.fixture(scope="module")
def zygote():
    command = [sys.executable, "-m", "tests.faults.doomed", "tensorflow"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


@pytest.fixture
def doomed(zygote, tmp_path):
    def run(words, write, signal_number=signal.SIGKILL):
        print(
            json.dumps([str(tmp_path), list(map(str, words)), signal_number, np.array(write).tolist()]),
            file=zygote.stdin,
            flush=True,
        )
        return int(zygote.stdout.readline())

    return run


def frames_of(folder):
    return sorted(b"".join(np.asarray(value).tobytes() for value in frame.values()) for frame in open_dataset(folder))


@pytest.mark.slow
@pytest.mark.parametrize("command", ["convert", "collect", "collect in the town"])
def test_a_killed_dataset_is_refused_until_the_same_command_has_finished_it(doomed, command):
    for number in range(12):
        write_corl_file(Path(f"recording/data_{number:05}.h5"), frames=3, shade=10 * number)
    words = {
        "convert": ["convert", "recording"],
        "collect": ["collect", "-p", toy.preset_file("preset(cloning())"), "--frames", 60],
        "collect in the town": ["collect", "-p", TINY_PRESET, "--frames", 120],
    }[command]
    coach(*words, "-o", "unbroken")
    whole, kills = frames_of("unbroken"), 0
    for write in np.random.default_rng(0).integers(2, 18, size=2 if "town" in command else 8):
        if doomed([*words, "-o", "killed"], write) == -signal.SIGKILL:
            kills += 1
            try:
                assert frames_of("killed") == whole
            except InputError as error:
                assert "unfinished" in str(error) or "not a dataset" in str(error)
    coach(*words, "-o", "killed")
    assert kills >= 2
    assert frames_of("killed") == whole


def latest_run():
    found = sorted(Path("experiments").glob("*/*/checkpoint/last.ckpt"), key=lambda path: path.stat().st_mtime_ns)
    return found[-1].parents[1] if found else None


def kill_again_and_again(doomed, words, writes):
    """Each attempt goes on from the one before. Returns the last run, which is left to finish."""
    for write in writes:
        assert doomed([*words, *["-crd", latest_run()] * bool(latest_run())], write) == -signal.SIGKILL
        assert Path("errors.txt").read_text() == ""  # Nor any of TensorFlow's noise.
        for path in Path("experiments").rglob("*.ckpt"):
            load_policy(path)
            read_checkpoint(path)
        for path in Path("experiments").rglob("result.json"):
            assert result_in(path.parent)["status"] == "died"
    assert read_checkpoint(latest_run() / "checkpoint/last.ckpt").progress.training_steps
    assert "Warning" not in coach(*words, "-crd", latest_run()).errors
    return latest_run()


@pytest.mark.slow
def test_killed_cloning_ends_with_the_weights_of_an_unbroken_run(doomed):
    preset = toy.preset_file("preset(cloning(), steps=40)")
    words = ["-p", preset, "-cp", "steps_between_evaluation_periods=TrainingSteps(4)"]
    coach(*words, "-ep", "unbroken")
    resumed = kill_again_and_again(doomed, words, np.random.default_rng(1).integers(12, 40, size=3))
    np.testing.assert_equal(last_state(resumed), last_state(next(Path("unbroken").glob("*/*"))))


@pytest.mark.slow
def test_a_killed_teacher_keeps_its_counters_optimiser_and_replay(doomed):
    words = [
        "-p",
        toy.preset_file("preset(dqn(), steps=40)"),
        "-cp",
        "steps_between_evaluation_periods=TrainingSteps(4)",
    ]
    resumed = kill_again_and_again(doomed, words, np.random.default_rng(2).integers(14, 40, size=2))
    checkpoint = read_checkpoint(resumed / "checkpoint/last.ckpt")
    assert (checkpoint.progress.training_steps, checkpoint.progress.environment_steps) == (40, 160)
    assert checkpoint.state["optimiser/1"] == 40  # Adam's own count.
    rows = [int(piece.stem[13:]) - int(piece.stem[:12]) for piece in (resumed / "checkpoint/replay").glob("*.npz")]
    assert sum(rows) == checkpoint.progress.replay_rows > 160


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_request_to_stop_saves_and_prints_a_command_that_resumes(doomed, signal_number):
    words = ["-p", toy.preset_file("preset(tabular())"), "-cp", "steps_between_evaluation_periods=TrainingSteps(50)"]
    assert doomed([*words, "-e", "l'été 1"], 20, signal_number) == 130
    assert toy.last_run()[1]["status"] == "interrupted"
    assert "Restored" in coach(*shlex.split(Path("output.txt").read_text().splitlines()[-1])[1:]).output
    assert toy.last_run()[1]["training_steps"] == 200


def test_a_run_that_died_between_ranking_its_policy_and_copying_it_keeps_it_as_its_best(monkeypatch):
    words = ["-p", toy.preset_file("preset(tabular())"), "-cp", "steps_between_evaluation_periods=TrainingSteps(200)"]
    coach(*words)
    (latest_run() / "checkpoint/best.ckpt").unlink()
    # Stopped at once, since a further evaluation would write a best policy anyway.
    monkeypatch.setattr("coach_ext.graph.trainer.Trainer.follow_schedule", mock.Mock(side_effect=KeyboardInterrupt))
    coach(*words, "-crd", latest_run(), "-ep", "resumed", status=130)
    (best,) = Path("resumed").rglob("best.ckpt")
    assert read_checkpoint(best).progress.best_training_steps == 200


def outcome(run):
    """The evaluations, the best policy and the last weights."""
    columns = ("Training Iter", "Evaluation Reward", "Validation Error")
    evaluations = [[row[name] for name in columns] for row in csv_rows(run / CURVE_NAME) if row["Evaluation Reward"]]
    best = read_checkpoint(run / "checkpoint/best.ckpt")
    return evaluations, best.progress.training_steps, best.state, last_state(run)


def interrupt_at(doomed, signal_number, chosen):
    """`chosen` gives pairs from the unbroken run's boundaries: where a run is cut, and where its resumption is."""
    changes = (
        "steps_between_evaluation_periods=TrainingSteps(1); agent_params.network_wrappers['main'].learning_rate=0.15"
    )
    words, numbers = (
        ["-p", toy.preset_file("preset(cloning(), steps=3, continuous=True)"), "-cp", changes],
        itertools.count(),
    )
    stopped = 130 if signal_number == signal.SIGTERM else -signal.SIGKILL

    def attempt(earlier, boundary, statuses):
        """The folder that a user would resume: the newest, unless nothing at all has been saved."""
        folder = Path(str(next(numbers)))
        status = doomed([*words, "-ep", folder, *["-crd", earlier] * bool(earlier)], [boundary], signal_number)
        assert status in statuses, Path("errors.txt").read_text()
        run = next(folder.glob("*/*"), None)
        return run if run and (earlier or (run / "checkpoint/last.ckpt").exists()) else earlier

    expected, boundaries = outcome(attempt(None, NEVER, [0])), Path("boundaries.txt").read_text().splitlines()
    assert expected[1] < len(expected[0]) == 3, "the best policy should not be the last"
    for first, second in chosen(boundaries):
        once = attempt(None, first, [stopped])
        for run in (once, attempt(once, second, [stopped, 0])):
            if not run or result_in(run)["status"] != "finished":
                run = attempt(run, NEVER, [0])
            np.testing.assert_equal(outcome(run), expected, f"{boundaries[first]} ({first}), then {second}")


@pytest.mark.slow
def test_a_run_that_is_cut_in_an_evaluation_and_as_it_resumes_ends_as_an_unbroken_one(doomed):
    interrupt_at(doomed, signal.SIGTERM, lambda names: [(names.index("before evaluate"), names.index("before begin"))])


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_cut_at_any_boundary_once_or_twice_ends_as_an_unbroken_one(doomed, signal_number):
    random = np.random.default_rng(signal_number)
    interrupt_at(doomed, signal_number, lambda names: enumerate(random.integers(16, size=len(names)).tolist()))


def test_a_run_saves_within_two_minutes_without_being_asked(monkeypatch):
    clock, saved_at = [0.0], []
    monkeypatch.setattr(trainer, "time", mock.Mock(monotonic=lambda: clock[0]))
    train_once, save = trainer.Trainer._train_once, trainer.write_checkpoint
    monkeypatch.setattr(trainer.Trainer, "_train_once", lambda self: (clock.append(clock.pop() + 7), train_once(self)))
    monkeypatch.setattr(trainer, "write_checkpoint", lambda *given: (saved_at.append(clock[0]), save(*given)))
    coach("-p", toy.preset_file("preset(tabular(), steps=60)"))
    assert sorted(set(saved_at)) == [105, 210, 315, 420]


def test_the_result_file_of_a_killed_run_stops_saying_that_it_runs(doomed):
    assert doomed(["-p", toy.preset_file("preset(tabular())")], [6]) == -signal.SIGKILL
    for _ in range(500):  # Another process corrects it.
        if toy.last_run()[1]["status"] != "running":
            break
        time.sleep(0.01)
    assert toy.last_run()[1]["status"] == "died"


def test_a_signal_waits_for_the_end_of_an_import(monkeypatch):
    Path("native.py").write_text("import signal\nsignal.raise_signal(signal.SIGTERM)\nis_whole = True\n")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(
        trainer.Trainer, "_train_once", lambda self: (importlib.import_module("native"), time.sleep(0.2))
    )
    assert "To resume" in coach("-p", toy.preset_file("preset(tabular())"), status=130).output
    assert sys.modules.pop("native").is_whole
