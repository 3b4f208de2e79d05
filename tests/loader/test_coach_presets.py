import json
import os

import numpy as np
import pytest

from coach_ext import load_policy, load_preset, open_dataset
from coach_ext.graph.manager import plan_of
from tests.support import coach, refusal, shared, write_corl_file

# Our own preset, in the spellings of Coach 1.0.1.
RELEASE_SPELLINGS = """
import os
from carla.driving_benchmark.experiment_suites import CoRL2017
from rl_coach.agents.cil_agent import CILAgentParameters
from rl_coach.architectures.embedder_parameters import InputEmbedderParameters
from rl_coach.architectures.head_parameters import RegressionHeadParameters
from rl_coach.architectures.layers import BatchnormActivationDropout, Conv2d, Dense
from rl_coach.core_types import PickledReplayBuffer
from rl_coach.environments.carla_environment import CarlaEnvironmentParameters
from rl_coach.graph_managers.basic_rl_graph_manager import BasicRLGraphManager
from rl_coach.logger import screen
from rl_coach.utilities.carla_dataset_to_replay_buffer import create_dataset

agent = CILAgentParameters()
main = agent.network_wrappers["main"]
main.input_embedders_parameters = {"CameraRGB": InputEmbedderParameters(scheme=[Conv2d(2, 9, 9)])}
after = BatchnormActivationDropout(activation_function="tanh", dropout_rate=0.5)
main.heads_parameters = [RegressionHeadParameters(scheme=[Dense(5), after], num_output_head_copies=4)]
agent.memory.load_memory_from_file_path = buffer = PickledReplayBuffer("./buffer.p")
if not os.path.exists(buffer):
    create_dataset(None, buffer.filepath) if screen.ask_yes_no("Shall it download?") else screen.error("No", crash=True)
town = CarlaEnvironmentParameters(level="town2")
town.cameras, town.experiment_suite = ["CameraRGB"], CoRL2017("Town02")
town.separate_actions_for_throttle_and_brake = True
graph_manager = BasicRLGraphManager(agent_params=agent, env_params=town)
"""


DQN_SPELLINGS = """
from rl_coach.agents.ddqn_agent import DDQNAgentParameters
from rl_coach.base_parameters import MiddlewareScheme, PresetValidationParameters
from rl_coach.environments.environment import SingleLevelSelection
from rl_coach.environments.gym_environment import GymVectorEnvironment, atari_schedule
from rl_coach.graph_managers.basic_rl_graph_manager import BasicRLGraphManager
from rl_coach.memories.memory import MemoryGranularity

agent = DDQNAgentParameters()
agent.memory.max_size = (MemoryGranularity.Transitions, 77)
agent.network_wrappers["main"].replace_mse_with_huber_loss = False
agent.network_wrappers["main"].middleware_parameters.scheme = MiddlewareScheme.Empty
atari_schedule.heatup_steps.num_steps -= 49_990
levels = GymVectorEnvironment(level=SingleLevelSelection({"pole": "CartPole-v0"}))
target = PresetValidationParameters(test=True)
graph_manager = BasicRLGraphManager(agent, levels, atari_schedule, preset_validation_params=target)
"""


def released(name):
    if not (folder := os.environ.get("COACH_PRESETS")):
        pytest.skip("set COACH_PRESETS to the rl_coach/presets folder of rl-coach-slim 1.0.1")
    return f"{folder}/{name}.py"


def test_the_spellings_of_dqn(tmp_path):
    (tmp_path / "old.py").write_text(DQN_SPELLINGS)
    assert "Give one with -lvl: pole" in refusal("check", "old.py")
    plan = plan_of(load_preset("old.py", "env_params.level='pole'"))
    assert (plan.agent.memory.max_size, plan.agent.algorithm.double_q, plan.schedule.heatup_steps.num_steps) == (
        77,
        True,
        10,
    )
    assert (plan.layout.heads["Q head"].head.loss, plan.layout.middleware.stages) == ("l2", [])
    coach(
        "-p",
        "old.py",
        "-lvl",
        "pole",
        "-onnx",
        "-cp",
        "improve_steps=TrainingSteps(2); evaluation_steps=EnvironmentSteps(5)",
    )


@pytest.mark.parametrize(
    "name", ["CartPole_DQN", "CartPole_Dueling_DDQN", "Atari_DQN", "Atari_DDQN_with_PER", "Atari_Dueling_DDQN"]
)
def test_coachs_dqn_presets_run_unchanged(name):
    shorter = (
        "heatup_steps=EnvironmentSteps(9); improve_steps=TrainingSteps(2); evaluation_steps=EnvironmentEpisodes(1)"
    )
    level = ["-lvl", "pong"] * name.startswith("Atari")
    assert "Step 2 " in coach("-p", released(name), *level, "-cp", f"{shorter}; env_params.max_episode_steps=9").output


def test_a_preset_for_another_agent_gets_the_list_of_ours():
    assert "DQN (double, dueling)" in refusal("-p", released("CartPole_ClippedPPO"))


def test_the_spellings_of_the_last_release(tmp_path):
    (tmp_path / "old.py").write_text(RELEASE_SPELLINGS)
    plan = plan_of(load_preset("old.py"))
    assert (list(plan.layout.inputs), plan.domain.town.name) == (["forward_camera"], "Town02")
    assert [str(stage.layer) for stage in plan.layout.stacks()["branch 3"].stages] == [
        "dense 5",
        "tanh, dropout 0.5",
        "dense 3",
    ]
    assert "coach convert RECORDING -o buffer.p" in refusal("-p", "old.py")
    assert "Use True" in refusal("check", "old.py", "-cp", "env_params.separate_actions_for_throttle_and_brake=False")


def test_the_2018_preset_means_what_it_says():
    path = shared("coach/CARLA_CIL_2018.py")
    plan = plan_of(load_preset(path, "agent_params.network_wrappers['main'].loss_weights=[1, 2, 3, 4]"))
    stages = plan.layout.embedders["forward_camera"].stages
    assert [stage.layer.dropout_rate for stage in stages] == [0] * 8 + [0.3] * 2
    assert all(stage.layer.batchnorm for stage in stages)
    assert stages[-1].shape == (512,)
    assert [head.loss_weight for head, _ in plan.layout.heads["branch"].branches.values()] == [1, 2, 3, 4]
    assert list(plan.layout.heads) == ["branch"]
    outcome = coach("check", path)
    assert "allow_braking is False" in outcome.errors
    assert "`quality`" in outcome.output


@pytest.mark.parametrize("release", ["2018", "1.0.1"])
def test_coachs_own_preset_trains_and_evaluates_unchanged(tmp_path, release):
    path = shared("coach/CARLA_CIL_2018.py") if release == "2018" else released("CARLA_CIL")
    coach("convert", write_corl_file(tmp_path / "data.h5"), "-o", "datasets/carla_train_set_replay_buffer.p")
    shorter = (
        "improve_steps=TrainingSteps(1); evaluation_steps=EnvironmentEpisodes(1);"
        "agent_params.network_wrappers['main'].batch_size=8;"
        "env_params.experiment_suite.time_limit_speed_mps=1e6; env_params.experiment_suite.extra_time_s=1"
    )
    coach("-p", path, "-cp", shorter, "-e", "old", "-onnx")
    (run,) = tmp_path.glob("experiments/old/*")
    assert json.loads((run / "result.json").read_text())["best_evaluation_reward"] is not None
    assert np.isfinite(load_policy(run).act(open_dataset("datasets/carla_train_set_replay_buffer.p")[0])).all()
    assert bool(list(run.glob("videos/*.mp4"))) == (release == "2018")


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ("environments.doom_environment", "Doom environment is not supported. `coach -p Dataset_BC"),
        ("exploration_policies.ou_process", "does not have Coach's rl_coach.exploration_policies.ou_process"),
        ("environments.gym_enviroment", "Did you mean 'rl_coach.environments.gym_environment'"),
    ],
)
def test_a_module_that_we_lack_is_not_taken_for_a_slip(tmp_path, module, message):
    (tmp_path / "preset.py").write_text(f"import rl_coach.{module}")
    assert message in refusal("check", "preset.py")
