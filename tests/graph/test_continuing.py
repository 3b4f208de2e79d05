"""A run is continued only as it was begun, and stands for a policy only once it has one."""

import json
import shutil
from pathlib import Path

import pytest

from coach_ext import InputError, RunError, load_policy
from coach_ext.graph.run_folder import result_in
from tests import toy_tasks as toy
from tests.support import TINY_PRESET, coach, refusal, train

LONGER = "improve_steps=TrainingSteps(7)"
NETWORK = "agent_params.network_wrappers['main']"
CROP = "agent_params.input_filter.observation_filters['forward_camera']['crop']"


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["-cp", f"{NETWORK}.learning_rate=0.5"], "learning_rate was 0.01 and is now 0.5"),
        (["-cp", f"{CROP}.crop_low=(200, 0, 0)"], "crop_low"),
        (["-cp", "agent_params.memory.validation_share=0.3"], "validation_share"),
        (["--seed", 3], "seed was 0 and is now 3"),
        (["--initial-policy", "pretrained"], "initial_policy was none"),
    ],
)
def test_another_setting_is_refused_and_nothing_is_written(run, dataset, words, named):
    assert named in refusal("-p", TINY_PRESET, "--dataset", dataset, "-crd", run, "-cp", LONGER, *words)
    assert list(Path().iterdir()) == []


def test_other_data_is_refused_and_moved_data_is_not(tmp_path, run, dataset):
    coach("collect", "-p", TINY_PRESET, "-o", "other", "--seed", 1)
    assert "trained differently (data)" in refusal("-p", TINY_PRESET, "--dataset", "other", "-crd", run, "-cp", LONGER)
    continued, _ = train(tmp_path / "runs", shutil.copytree(dataset, "moved"), LONGER, "-crd", run)
    assert result_in(continued)["changes"] == []


def test_a_change_that_is_allowed_is_stored_and_the_best_policy_is_chosen_anew(tmp_path, run, dataset):
    continued, _ = train(tmp_path, dataset, f"{LONGER}; {NETWORK}.learning_rate=0.5", "-crd", run, "--allow-changes")
    result = result_in(continued)
    assert "learning_rate was 0.01" in result["changes"][0]
    assert result["best_training_steps"] == 7


@pytest.mark.parametrize(("agent", "lost"), [("dagger()", "rounds"), ("dqn()", "checkpoint/replay")])
def test_a_run_that_has_lost_what_it_learnt_from_is_refused(agent, lost):
    file = toy.preset_file(f"preset({agent}, steps=60)")
    coach("-p", file)
    run, _ = toy.last_run()
    shutil.rmtree(run / lost)
    assert "its folder lacks" in refusal("-p", file, "-crd", run, "-cp", "improve_steps=TrainingSteps(61)")


def test_an_unfinished_run_says_so_and_is_refused_without_an_evaluated_policy(run, capsys):
    folder = Path(shutil.copytree(run, "cut"))
    (folder / "result.json").write_text(json.dumps(json.loads((run / "result.json").read_text()) | {"status": "died"}))
    load_policy(folder)
    assert "is unfinished" in capsys.readouterr().err
    (folder / "checkpoint/best.ckpt").unlink()
    with pytest.raises(InputError, match="none of its policies has been evaluated"):
        load_policy(folder)
    load_policy(folder / "checkpoint/last.ckpt")


def test_a_teacher_that_missed_its_threshold_is_not_cloned():
    teacher = toy.preset(toy.tabular(), steps=1)
    teacher.preset_validation_params.min_reward_threshold = 6
    with pytest.raises(RunError, match="missed its reward threshold"):
        toy.preset(toy.cloning(teacher), steps=1).improve()
    assert not Path("demonstrations").exists()
