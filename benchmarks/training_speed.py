"""Training speed beside Coach, PyTorch and Stable-Baselines3. They take turns, and each ratio is the turns' median.

coach-ext's rates include sampling and augmentation. The peers' CIL steps get a batch that is already in memory.
"""

import argparse
import contextlib
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_features
from turns import Rate, compare, peer, timed

from coach_ext import Conv2d, SACAgentParameters, load_preset
from coach_ext.agents.imitation.agent import ImitationAgent
from coach_ext.agents.registry import agent_class
from coach_ext.domains.gym import GymDomain
from coach_ext.environments.loop import play
from coach_ext.graph.manager import plan_of
from coach_ext.networks.framework import has_fast_bfloat16
from coach_ext.networks.layers import Stack
from coach_ext.policy.runtime import PolicyActor

_TURNS, _CLONING_TURNS = 3, 7


def described(stack: Stack) -> dict[str, Any]:
    stages = [
        {"shape": stage.shape, "batchnorm": "batch norm" in str(stage.layer), "relu": "relu" in str(stage.layer)}
        | (
            {"kernel": stage.layer.kernel_size, "stride": stage.layer.strides}
            if isinstance(stage.layer, Conv2d)
            else {}
        )
        for stage in stack.stages
    ]
    return {"input": stack.input_shape, "stages": stages}


def operations_per_sample(stacks: dict[str, Stack]) -> float:
    """Forwards, and twice that backwards. A sample passes through one branch, and no gradient reaches the picture."""
    used = [stack for name, stack in stacks.items() if not name.startswith("branch") or name == "branch 0"]
    products = [stage.trainable_weights * math.prod(stage.shape[:-1]) for stack in used for stage in stack.stages]
    return 6 * sum(products) - 2 * products[0]


def matrix_product_rate() -> float:
    matrix = np.ones((2048, 2048), np.float32)
    return max(timed(lambda: matrix @ matrix, 2, 2 * 2048**3)() for _ in range(_TURNS))


def cloning(preset: str, batch: int, steps: int, peers: dict[str, tuple[Path, str]], folder: Path) -> None:
    changes = f"agent_params.network_wrappers['main'].batch_size={batch}; env_params.recording.frames=2000; "
    changes += (
        f"env_params.recording.scenery_layouts=1; agent_params.memory.default_dataset_path={str(folder / preset)!r}"
    )
    with contextlib.ExitStack() as held:

        def ours(further: str) -> Rate:
            agent = ImitationAgent(plan_of(load_preset(preset, [changes, further])), 0, held)
            return timed(lambda: agent.train(0), steps, batch)

        stacks = plan_of(load_preset(preset)).layout.stacks()
        job = {"batch": batch, "steps": steps, "stacks": {name: described(stack) for name, stack in stacks.items()}}
        rates = {"coach-ext": ours(""), "coach-ext without augmentation": ours("agent_params.augmentation=None")}
        rates |= {name: held.enter_context(peer(*where, job)) for name, where in peers.items()}
        if get_host_cpu_features().get("avx512bf16"):
            other = "float32" if has_fast_bfloat16() else "bfloat16"
            rates[f"coach-ext in {other}"] = ours(
                f"agent_params.network_wrappers['main'].bfloat16={other != 'float32'}"
            )
            rates["PyTorch in bfloat16"] = held.enter_context(peer(*peers["PyTorch"], job | {"bfloat16": True}))
        operations = compare(
            f"{preset} at a batch of {batch}, samples/s", rates, _CLONING_TURNS
        ) * operations_per_sample(stacks)
    limit = matrix_product_rate()
    print(f"  That is {operations / 1e9:.0f} GFLOP/s, {operations / limit:.0%} of a matrix product's {limit / 1e9:.0f}")


def soft_actor_critic(environment: Path, steps: int = 500) -> None:
    plan, random = plan_of(load_preset("Pendulum_SAC")), np.random.default_rng(0)
    assert plan.agent.main_network and isinstance(plan.agent, SACAgentParameters) and isinstance(plan.domain, GymDomain)
    job = {"batch": plan.agent.main_network.batch_size, "steps": steps, "units": plan.agent.critic_units}
    with contextlib.ExitStack() as held:
        agent = agent_class(plan.agent)(plan, 0, held)
        # One copy, as the peer has, where the preset's five would share each call of the actor.
        copies = held.enter_context(plan.acting_domain.open({}, None, 1, Path()))
        actor = PolicyActor(agent.spec, lambda batch: agent.playing_outputs(batch, random))
        playing = play(copies, actor, plan.acting_domain.random_episodes(0, "speed"))

        def step() -> None:
            assert agent.replay
            agent.replay.add(copies.experience(next(playing)))
            agent.train(0)

        theirs = held.enter_context(peer(environment / "bin/python", "stable_baselines_sac.py", job))
        compare("Pendulum_SAC, updates/s with play", {"coach-ext": timed(step, steps), "Stable-Baselines3": theirs})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coach", type=Path, required=True, help="a virtual environment with rl-coach-slim 1.0.1")
    parser.add_argument("--torch", type=Path, required=True, help="one with torch and stable-baselines3")
    parser.add_argument("--only", choices=("full", "lite", "sac"))
    arguments = parser.parse_args()
    torch, coach = (
        {"PyTorch": (arguments.torch / "bin/python", "torch_cil.py")},
        {"Coach": (arguments.coach / "bin/python", "coach_cil.py")},
    )
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only in (None, "full"):
            cloning("CARLA_CIL", 120, 2, torch | coach, Path(scratch))
            cloning("CARLA_CIL", 16, 10, torch | coach, Path(scratch))
        if arguments.only in (None, "lite"):
            cloning("CARLA_CIL_Lite", 64, 60, torch, Path(scratch))
    if arguments.only in (None, "sac"):
        soft_actor_critic(arguments.torch)
