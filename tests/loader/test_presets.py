import importlib.util
import sys
from pathlib import Path

import pytest

from coach_ext import InputError, LinearSchedule, TrainingSteps, load_preset
from coach_ext.graph.manager import plan_of
from coach_ext.loader.coach_spellings import Screen
from coach_ext.loader.presets import shipped_presets
from tests.support import TINY_PRESET, coach, refusal

SOURCE = Path(TINY_PRESET).read_text()


@pytest.mark.parametrize("name", shipped_presets())
def test_every_shipped_preset_is_listed_and_valid_without_a_dataset(name, tmp_path):
    assert name in coach("-l").output
    if name == "Mario_NES" and not importlib.util.find_spec("gym_super_mario_bros"):
        assert "pip install gym-super-mario-bros" in refusal("check", name)
    else:
        assert "Actions: " in coach("check", name).output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("agent = ", "network.bach_size = 8; agent = ", "Did you mean 'batch_size'"),
        ("suite = ", "agent.network_wrappers['mian']; suite = ", "Did you mean 'main'"),
        ("agent = ", "netwrok; agent = ", "Did you mean 'network'"),
        ("agent = ", "from coach_ext import Dens; agent = ", "Did you mean 'Dense'"),
        ("agent = ", "coach.Conv2D; agent = ", "Did you mean 'Conv2d'"),
        ("agent = ", "from rl_coach.agents.ppo_agent import PPO; agent = ", "Its agents are"),
        ("batch_size=8", "bach_size=8", "Did you mean 'batch_size'"),
        ("batch_size=8", "batch_size=8 8", "syntax"),
        ("batch_size=8", "batch_size=10", "10 does not divide among 4 classes. Use 8 or 12"),
        ("Conv2d(4, 3, 2)", "Conv2d(4, 12, 2)", "12x12 kernel does not fit the 11x25 image"),
        ("coach.Dense(4)", "coach.Conv2d(4, 1)", "needs an image"),
        ('"measurements"', '"measurement"', "Did you mean 'measurements'"),
        ("(510, -1, -1)", "(700, -1, -1)", "does not fit an image of 600x800x3"),
        ("(11, 25, 3)", "(11, 25, 1)", "End the shape with 3"),
        ("num_output_head_copies=4", "num_output_head_copies=3", "3 regression heads"),
        ("num_output_head_copies=4", "action_weights={'stear': 1}", "Did you mean 'steer'"),
        ("suite = ", "agent.memory.num_classes = 2; suite = ", "Use 4"),
        (
            "suite = ",
            "agent.memory.state_key_with_the_class_index = 'highlevel_command'; suite = ",
            "'high_level_command'",
        ),
        ("(62, 59)", "(62, 590)", "start spots 0 to 82"),
        ("improve_steps=coach.TrainingSteps(6)", "improve_steps=coach.EnvironmentSteps(6)", "does not play"),
    ],
)
def test_a_mistake_is_reported_with_its_line_before_any_work(tmp_path, old, new, message):
    assert old in SOURCE
    (tmp_path / "mine.py").write_text(SOURCE.replace(old, new, 1))
    errors = refusal("-p", "mine.py")
    assert message in errors
    assert f"mine.py, line {SOURCE[: SOURCE.index(old)].count(chr(10)) + 1}:" in errors
    assert [path.name for path in tmp_path.iterdir()] == ["mine.py"]


def test_finding_presets(tmp_path):
    assert "Did you mean 'CARLA_CIL_Lite'" in refusal("-p", "carla_cil_light")
    (tmp_path / "mine.py").write_bytes(
        SOURCE.replace("graph_manager", "graph").replace("\n", "\r\n").encode("utf-8-sig")
    )
    assert "mine.py:graph" in refusal("check", "mine.py")
    assert load_preset("mine.py:graph").name == "mine"
    assert "rl_coach" not in sys.modules


def test_overrides():
    graph = load_preset(
        TINY_PRESET,
        " improve_steps=TrainingSteps(4); agent_params.network_wrappers['main'].heads_parameters[0].loss='l1';"
        "agent_params.exploration.noise_schedule=LinearSchedule(1, 0, decay_steps=5); env_params.level='a;b=c';",
    )
    assert graph.schedule_params.improve_steps == TrainingSteps(4)
    assert graph.agent_params.network_wrappers["main"].heads_parameters[0].loss == "l1"
    assert graph.agent_params.exploration.noise_schedule == LinearSchedule(1, 0, 5)
    assert graph.env_params.level == "a;b=c"


@pytest.mark.parametrize(
    "text",
    [
        "improve_steps=open('ran', 'w')",
        "improve_steps=TrainingSteps(open('ran', 'w'))",
        "agent_params.network_wrappers[open('ran', 'w')].batch_size=4",
        "open('ran', 'w').x=1",
        "open('ran', 'w')",
        "agent_params.__class__.x=1",
        "env_params.level=Town02",
        "improve_steps=",
    ],
)
def test_overrides_are_never_executed(tmp_path, text):
    with pytest.raises(InputError, match="-cp"):
        load_preset(TINY_PRESET, text)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("improve_step=TrainingSteps(1)", "Did you mean 'improve_steps'"),
        ("agent_params.network_wrappers['mian'].batch_size=4", "Did you mean 'main'"),
        ("agent_params.network_wrappers['main'].batch_size=5", "does not divide"),
        ("improve_steps=5", "expected TrainingSteps"),
    ],
)
def test_a_wrong_override_is_blamed_on_itself(text, message):
    errors = refusal("check", TINY_PRESET, "-cp", text)
    assert errors.startswith(f"Error: -cp {text.partition('=')[0]}")
    assert message in errors


def test_an_override_can_leave_huber_and_switch_the_anti_stall_rule_on():
    head = "agent_params.network_wrappers['main'].heads_parameters[0]"
    for change in ("", f"{head}.huber_delta=None"):
        plan = plan_of(
            load_preset(
                "CARLA_CIL_Lite", [f"{head}.loss='l1'; agent_params.anti_stall=AntiStall(throttle=0.4)", change]
            )
        )
        assert (plan.layout.heads["branch"].head.loss, plan.spec.anti_stall.throttle) == ("l1", 0.4)
    assert "Set loss='huber'" in refusal("check", "CARLA_CIL_Lite", "-cp", f"{head}.loss='l1'; {head}.huber_delta=0.5")
    plan_of(load_preset("CartPole_BC", "preset_validation_params.min_reward_threshold=None"))


def test_a_question_gets_the_same_answer_however_it_is_worded():
    assert [Screen().ask_yes_no(*words) for words in (["Fetch it?"], ["Shall it download?", False])] == [True, False]
