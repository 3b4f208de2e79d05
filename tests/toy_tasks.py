"""Tasks that are learnt in moments, and presets for them."""

import contextlib
import json
import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces

import coach_ext as coach
from coach_ext.agents.registry import agent_class
from coach_ext.graph.manager import plan_of

OBSERVATIONS = {
    "box": (spaces.Box(0, 1, (2,)), lambda cue: np.float32([cue / 2, 1])),
    "discrete": (spaces.Discrete(3), lambda cue: cue),
    "shifted": (spaces.Discrete(3, start=-1), lambda cue: cue - 1),
    "multi_discrete": (spaces.MultiDiscrete([2, 3]), lambda cue: np.array([1, cue])),
    "multi_binary": (spaces.MultiBinary(3), lambda cue: np.eye(3, dtype=np.int8)[cue]),
    "goal": (
        spaces.Dict({"observation": spaces.Discrete(1), "desired_goal": spaces.Discrete(3)}),
        lambda cue: {"observation": 0, "desired_goal": cue},
    ),
    "dict": (
        spaces.Dict({"the cue": spaces.Discrete(3), "Rest": spaces.Tuple([spaces.Box(0, 1, (2, 2))])}),
        lambda cue: {"the cue": cue, "Rest": (np.ones((2, 2), np.float32),)},
    ),
}


class Cue(gymnasium.Env):
    """Five steps, each worth 1 if the action repeats the cue. A continuous action earns less the further it is off."""

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, kind="box", continuous=False, render_mode=None):
        self.observation_space, self._show = OBSERVATIONS[kind]
        self.action_space = spaces.Box(0, 2, (1,)) if continuous else spaces.Discrete(3)
        self.render_mode = render_mode

    def _next(self):
        self._cue = int(self.np_random.integers(3))
        if self.render_mode == "human":
            print("shown")
        return self._show(self._cue)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._next(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self._steps, reward = self._steps + 1, max(1 - abs(np.sum(action) - self._cue), 0)
        return self._next(), reward, self._steps == 5, False, {"cue": self._cue}

    def render(self):
        return np.full((20, 30, 3), 100 * self._cue, np.uint8)


class Mortal(Cue):
    """Kills the first process that resets it for the `last_reset`th time, and leaves the file `grave`."""

    def __init__(self, grave, last_reset):
        super().__init__()
        self._grave, self._resets_left = Path(grave), last_reset

    def reset(self, **keywords):
        self._resets_left -= 1
        if not self._resets_left and "ray" in Path("/proc/self/cmdline").read_text()[:5]:
            with contextlib.suppress(FileExistsError):
                self._grave.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        return super().reset(**keywords)


class Endless(gymnasium.Env):
    """Each step is worth 1, and nothing ever ends it."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


class Relay(pettingzoo.ParallelEnv):
    """Each agent must answer its own cue plus the other's, which only the state shows. "early" leaves after a step."""

    metadata = {"render_modes": []}  # noqa: RUF012
    possible_agents = ("early", "late")

    def __init__(self, continuous=False, with_state=True):
        self._actions = spaces.Box(0, 2, (1,)) if continuous else spaces.Discrete(3)
        self._with_state = with_state

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return self._actions

    def state(self):
        return self._cues if self._with_state else super().state()

    def _next(self):
        self._cues = self._random.integers(2, size=2).astype(np.float32)
        return {"early": self._cues[:1], "late": self._cues[1:]}

    def reset(self, seed=None, options=None):
        self._random, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        return self._next(), {}

    def step(self, actions):
        assert list(actions) == self.agents
        rewards = {agent: max(1 - abs(np.sum(action) - self._cues.sum()), 0) for agent, action in actions.items()}
        left, self.agents = self.agents[0], self.agents[1:]
        return self._next(), rewards, {agent: agent == left for agent in actions}, dict.fromkeys(actions, False), {}


def repeat_the_cue(observation):
    return round(2 * observation[0])


def add_the_cues(observation):
    return {agent: observation["state"].sum() for agent in observation if agent != "state"}


def _network(*heads, **fields):
    embedders = {"observation": coach.InputEmbedderParameters(scheme=[coach.Dense(16)], activation_function="elu")}
    middleware = coach.FCMiddlewareParameters(scheme=[coach.Dense(16)], activation_function="elu")
    return {
        "main": coach.NetworkParameters(
            input_embedders_parameters=embedders,
            middleware_parameters=middleware,
            heads_parameters=heads,
            **{"learning_rate": 0.01} | fields,
        )
    }


def custom():
    return Bandit(network_wrappers=_network(coach.QHeadParameters()))


def dqn(head=None, double=False, memory=None):
    agent = coach.DQNAgentParameters(network_wrappers=_network(head or coach.QHeadParameters()))
    agent.algorithm.discount, agent.algorithm.double_q = 0.5, double
    agent.algorithm.num_steps_between_copying_online_weights_to_target = coach.TrainingSteps(20)
    agent.memory = memory or coach.ExperienceReplayParameters(max_size=500)
    return agent


class Bandit(coach.CustomAgentParameters):
    def loss(self, network, target, batch):
        from keras import ops

        return ops.square(
            ops.take_along_axis(network(batch.observations)["q"], batch.actions[:, None], 1)[:, 0] - batch.rewards
        )


def actor_critic():
    agent = coach.ActorCriticAgentParameters(
        network_wrappers=_network(coach.PolicyHeadParameters(), coach.VHeadParameters())
    )
    agent.algorithm.discount, agent.algorithm.num_consecutive_playing_steps = 0.1, coach.EnvironmentSteps(32)
    agent.algorithm.beta_entropy = 0.1
    return agent


def soft(kind=coach.SACAgentParameters, **fields):
    network = _network(coach.SACPolicyHeadParameters(), batch_size=64)
    agent = kind(network_wrappers=network, critic_units=(32, 32), **fields)
    agent.algorithm.discount, agent.algorithm.initial_temperature, agent.algorithm.target_entropy = 0.1, 0.1, -2
    agent.algorithm.num_consecutive_training_steps, agent.algorithm.num_consecutive_playing_steps = (
        10,
        coach.EnvironmentSteps(4),
    )
    return agent


def adversarial(**fields):
    agent = soft(coach.GAILAgentParameters, expert=lambda seen: 2 * seen[:1], demonstration_frames=30, **fields)
    agent.demonstrations.default_dataset_path = "demonstrations"
    return agent


def model_based(**fields):
    dynamics = coach.DynamicsParameters(ensemble_size=3, elites=2, units=(32, 32), learning_rate=0.01, batch_size=32)
    fields = {"rollouts_per_fit": 500, "steps_between_fits": coach.EnvironmentSteps(60), "retained_fits": 1} | fields
    return soft(coach.MBPOAgentParameters, dynamics=dynamics, **fields)


def evolution(**fields):
    network = _network(coach.PolicyHeadParameters(), learning_rate=0.1)
    return coach.NESAgentParameters(network_wrappers=network, **{"population_size": 16, "sigma": 0.3} | fields)


def tabular():
    agent = coach.TabularQAgentParameters()
    agent.algorithm.discount, agent.algorithm.num_consecutive_playing_steps = 0.1, coach.EnvironmentSteps(8)
    return agent


def cloning(expert=repeat_the_cue, kind=coach.BCAgentParameters, **fields):
    head = coach.PolicyHeadParameters(scheme=[coach.Dense(16)], activation_function="elu")
    agent = kind(network_wrappers=_network(head), expert=expert, **{"demonstration_frames": 200} | fields)
    agent.memory.default_dataset_path = "demonstrations"
    return agent


def dagger(expert=repeat_the_cue):
    """One demonstrated frame shows one cue, so the rest must come from the rounds."""
    rounds = {"steps_between_rounds": coach.TrainingSteps(50), "frames_per_round": 50}
    return cloning(expert, coach.BCDAggerAgentParameters, demonstration_frames=1, **rounds)


def preset(agent, level="Cue", steps=200, **keywords):
    kind = coach.PettingZooEnvironmentParameters if level == "Relay" else coach.GymEnvironmentParameters
    schedule = coach.ScheduleParameters(
        improve_steps=coach.TrainingSteps(steps),
        steps_between_evaluation_periods=coach.TrainingSteps(steps),
        evaluation_steps=coach.EnvironmentEpisodes(20),
    )
    environment = kind(f"{__name__}:{level}", additional_simulator_parameters=keywords)
    environment.num_envs = 1 if isinstance(agent, coach.NESAgentParameters) else 2
    return coach.BasicRLGraphManager(agent, environment, schedule)


def preset_file(expression):
    """In the present folder, for the command line."""
    Path("toy.py").write_text(f"from tests.toy_tasks import *\ngraph_manager = {expression}\n")
    return "toy.py"


def last_run():
    """The folder and the result."""
    path = max(Path("experiments").glob("*/*/result.json"), key=lambda found: found.stat().st_mtime_ns)
    return path.parent, json.loads(path.read_text())


def agent_of(graph):
    return agent_class(graph.agent_params)(plan_of(graph), 0, contextlib.ExitStack())


class Fork(gymnasium.Env):
    """A post stands ahead, a little to one side. Passing it 0.5 to 1.5 away, on either side, is worth 1."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._next(), {}

    def _next(self):
        self._post = self.np_random.uniform(-0.8, 0.8, 1).astype(np.float32)
        return self._post

    def step(self, action):
        self._steps, reward = self._steps + 1, float(0.5 < abs(action[0] - self._post[0]) < 1.5)
        return self._next(), reward, self._steps == 10, False, {}


def pass_on_either_side(post):
    """The side is as good as random: it follows a far decimal place."""
    return post + (1 if int(post[0] * 1e6) % 2 else -1)


class Recall(gymnasium.Env):
    """Only the first of five frames shows the cue. Repeating it in the last is worth 1."""

    observation_space, action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps, self.cue = 0, int(self.np_random.integers(2))
        return np.float32([self.cue, 1 - self.cue, 0]), {}

    def step(self, action):
        self._steps += 1
        return (
            np.float32([0, 0, self._steps / 5]),
            float(self._steps == 5 and action == self.cue),
            self._steps == 5,
            False,
            {},
        )
