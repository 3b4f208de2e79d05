"""Whether the presets outside the town reach the rewards that they declare: each from nothing, with several seeds."""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coach_ext import BCAgentParameters, load_preset
from coach_ext.domains.gym import GymDomain
from coach_ext.environments.exploration import RandomActor
from coach_ext.environments.loop import Actor, play, results
from coach_ext.environments.vector import ScriptedActor
from coach_ext.graph.manager import plan_of
from coach_ext.graph.run import fresh_seed

#: By preset, how many seeds are trained. Any other preset gets one.
_SEEDS = {
    "CartPole_DQN": 5,
    "CartPole_ActorCritic": 5,
    "CartPole_BC": 5,
    "CartPole_DAgger": 5,
    "FrozenLake_TabularQ": 5,
    "Spread_BC": 1,
    "Atari_BC": 1,
}


class Training(NamedTuple):
    test_reward: float
    reward_threshold: float | None
    #: The time of the whole command, with any teacher and recording.
    seconds: float


class ReferenceRewards(NamedTuple):
    """The mean rewards between which a clone's lies."""

    expert: float
    random_agent: float


def train(preset: str, seed: int) -> Training:
    """Train a preset in an empty folder, so that it finds no teacher and no recording of an earlier run."""
    command = [sys.executable, "-m", "coach_ext", "-p", preset, "--seed", str(seed)]
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        seconds = time.monotonic() - began
        result_path = next(Path(folder).glob("experiments/*/*/result.json"))
        result = json.loads(result_path.read_text())
    return Training(result["test_reward"], result["reward_threshold"], seconds)


def has_scripted_expert(preset: str) -> bool:
    return callable(getattr(load_preset(preset).agent_params, "expert", None))


def reference_rewards(preset: str) -> ReferenceRewards:
    """Return what a preset's scripted expert and a random agent get in the episodes that test seed 0's policy."""
    plan = plan_of(load_preset(preset))
    assert isinstance(plan.domain, GymDomain)
    assert isinstance(plan.agent, BCAgentParameters)
    assert callable(plan.agent.expert)
    fresh_episodes = plan.acting_domain.evaluation_episodes(fresh_seed(0))
    episodes = list(itertools.islice(fresh_episodes, plan.target.test_episodes))
    with plan.acting_domain.open(pipelines={}, phase=None, wanted_slots=1, log_folder=Path()) as environment:

        def mean_reward(actor: Actor) -> float:
            return statistics.mean(result.reward for result in results(play(environment, actor, episodes)))

        expert = ScriptedActor(environment, plan.agent.expert)
        random_agent = RandomActor(environment.task.actions, np.random.default_rng(0))
        return ReferenceRewards(mean_reward(expert), mean_reward(random_agent))


def share_of_expert(reward: float, references: ReferenceRewards) -> str:
    """Return in words where a reward lies between a random agent's and the expert's."""
    share = (reward - references.random_agent) / (references.expert - references.random_agent)
    return (
        f"{share:.0%} of the way from a random agent ({references.random_agent:.3g}) "
        f"to its expert ({references.expert:.3g})"
    )


def table_row(preset: str) -> str:
    """Train a preset with each of its seeds, and return its row."""
    runs = [train(preset, seed) for seed in range(_SEEDS.get(preset, 1))]
    rewards = ", ".join(f"{run.test_reward:.3g}" for run in runs)
    if has_scripted_expert(preset):
        rewards += f": {share_of_expert(runs[0].test_reward, reference_rewards(preset))}"
    longest_s = max(run.seconds for run in runs)
    return f"| `{preset}` | {runs[0].reward_threshold} | {rewards} | {longest_s:.0f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(_SEEDS))
    print("| Preset | Threshold | Reward on fresh episodes, by seed | Longest run |\n|---|---|---|---|")
    for preset in parser.parse_args().presets:
        print(table_row(preset), flush=True)


if __name__ == "__main__":
    main()
