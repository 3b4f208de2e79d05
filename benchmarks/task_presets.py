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
from typing import Any

import numpy as np

from coach_ext import BCAgentParameters, load_preset
from coach_ext.domains.gym import GymDomain
from coach_ext.environments.exploration import RandomActor
from coach_ext.environments.loop import Actor, play, results
from coach_ext.environments.vector import ScriptedActor
from coach_ext.graph.manager import plan_of
from coach_ext.graph.run import fresh_seed

_SEEDS = {
    "CartPole_DQN": 5,
    "CartPole_ActorCritic": 5,
    "CartPole_BC": 5,
    "CartPole_DAgger": 5,
    "FrozenLake_TabularQ": 5,
    "Spread_BC": 1,
    "Atari_BC": 1,
}


def trained(preset: str, seed: int) -> tuple[dict[str, Any], float]:
    """The result, and the seconds of the whole command, with any teacher and recording."""
    with tempfile.TemporaryDirectory() as folder:
        began, command = time.monotonic(), [sys.executable, "-m", "coach_ext", "-p", preset, "--seed", str(seed)]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        seconds = time.monotonic() - began
        return json.loads(next(Path(folder).glob("experiments/*/*/result.json")).read_text()), seconds


def scripted_rewards(preset: str) -> list[float]:
    """The scripted expert's and a random agent's, in the episodes that test seed 0's policy."""
    plan = plan_of(load_preset(preset))
    assert isinstance(plan.domain, GymDomain) and isinstance(plan.agent, BCAgentParameters)
    assert callable(plan.agent.expert)
    episodes = list(itertools.islice(plan.acting_domain.evaluation_episodes(fresh_seed(0)), plan.target.test_episodes))
    with plan.acting_domain.open({}, None, 1, Path()) as copies:
        actors: list[Actor] = [
            ScriptedActor(copies, plan.agent.expert),
            RandomActor(copies.task.actions, np.random.default_rng(0)),
        ]
        return [statistics.mean(item.reward for item in results(play(copies, actor, episodes))) for actor in actors]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(_SEEDS))
    print("| Preset | Threshold | Reward on fresh episodes, by seed | Longest run |\n|---|---|---|---|")
    for name in parser.parse_args().presets:
        runs, times = zip(*(trained(name, seed) for seed in range(_SEEDS.get(name, 1))), strict=True)
        rewards = ", ".join(f"{result['test_reward']:.3g}" for result in runs)
        if callable(getattr(load_preset(name).agent_params, "expert", None)):
            expert, chance = scripted_rewards(name)
            share = (runs[0]["test_reward"] - chance) / (expert - chance)
            rewards += f": {share:.0%} of the way from a random agent ({chance:.3g}) to its expert ({expert:.3g})"
        print(f"| `{name}` | {runs[0]['reward_threshold']} | {rewards} | {max(times):.0f} s |", flush=True)
