"""Training speed beside Coach, PyTorch and Stable-Baselines3. They take turns, and each ratio is the turns' median.

coach-ext's rates include sampling and augmentation. The peers' CIL steps get a batch that is already in memory.
"""

import argparse
import contextlib
import math
import tempfile
from pathlib import Path
from typing import NamedTuple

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
from coach_ext.networks.layers import Stack, Stage
from coach_ext.policy.runtime import PolicyActor

_CLONING_TURNS = 7
_MATRIX_TURNS = 3
_MATRIX_SIZE = 2048
#: A product with a weight is a multiplication and an addition.
_OPERATIONS_PER_PRODUCT = 2
#: Each product is worked out forwards, and backwards for the gradients of the weights and of the inputs.
_PASSES = 3
_MAIN_NETWORK = "agent_params.network_wrappers['main']"


class Peer(NamedTuple):
    python: Path
    #: The name of a file in peers/.
    script: str


def stage_for_peers(stage: Stage) -> dict[str, object]:
    """Return a layer as plain data. Only a convolution has a "kernel" and a "stride"."""
    summary = str(stage.layer)
    plain: dict[str, object] = {"shape": stage.shape, "batchnorm": "batch norm" in summary, "relu": "relu" in summary}
    if isinstance(stage.layer, Conv2d):
        plain["kernel"] = stage.layer.kernel_size
        plain["stride"] = stage.layer.strides
    return plain


def stack_for_peers(stack: Stack) -> dict[str, object]:
    """Return a block of layers as plain data, from which a peer builds the same."""
    return {"input": stack.input_shape, "stages": [stage_for_peers(stage) for stage in stack.stages]}


def operations_per_sample(stacks: dict[str, Stack]) -> float:
    """Return the floating-point operations of training on one sample. The first of the stacks must be the camera's."""
    # A sample passes through only one branch.
    used = [stack for name, stack in stacks.items() if not name.startswith("branch") or name == "branch 0"]
    # A layer uses each weight once at each position of its output.
    products = [stage.trainable_weights * math.prod(stage.shape[:-1]) for stack in used for stage in stack.stages]
    # The first layer has one pass less, as no gradient reaches the picture.
    return _OPERATIONS_PER_PRODUCT * (_PASSES * sum(products) - products[0])


def matrix_product_rate() -> float:
    """Return the operations per second of a large matrix product, which is about the most that the processor can do."""
    matrix = np.ones((_MATRIX_SIZE, _MATRIX_SIZE), np.float32)
    rate = timed(lambda: matrix @ matrix, steps=2, amount_per_step=_OPERATIONS_PER_PRODUCT * _MATRIX_SIZE**3)
    return max(rate() for _ in range(_MATRIX_TURNS))


def print_share_of_limit(operations_per_s: float) -> None:
    limit_per_s = matrix_product_rate()
    print(
        f"  That is {operations_per_s / 1e9:.0f} GFLOP/s, "
        f"{operations_per_s / limit_per_s:.0%} of a matrix product's {limit_per_s / 1e9:.0f}"
    )


def cloning(preset: str, batch_size: int, steps: int, peers: dict[str, Peer], folder: Path) -> None:
    """Print how many samples per second a preset trains on, here and in the peers, among which must be "PyTorch".

    A turn takes `steps` training steps. A short dataset is recorded in `folder`.
    """
    changes = [
        f"{_MAIN_NETWORK}.batch_size={batch_size}",
        "env_params.recording.frames=2000",
        "env_params.recording.scenery_layouts=1",
        f"agent_params.memory.default_dataset_path={str(folder / preset)!r}",
    ]
    stacks = plan_of(load_preset(preset)).layout.stacks()
    plain_stacks = {name: stack_for_peers(stack) for name, stack in stacks.items()}
    job = {"batch": batch_size, "steps": steps, "stacks": plain_stacks}
    with contextlib.ExitStack() as resources:

        def our_rate(*further_changes: str) -> Rate:
            plan = plan_of(load_preset(preset, [*changes, *further_changes]))
            agent = ImitationAgent(plan, 0, resources)
            return timed(lambda: agent.train(0), steps, batch_size)

        def peer_rate(name: str, **further_job: bool) -> Rate:
            return resources.enter_context(peer(peers[name].python, peers[name].script, job | further_job))

        rates = {"coach-ext": our_rate(), "coach-ext without augmentation": our_rate("agent_params.augmentation=None")}
        rates |= {name: peer_rate(name) for name in peers}
        if get_host_cpu_features().get("avx512bf16"):
            # The first rate has the precision that coach-ext chooses here. The other precision is added.
            if has_fast_bfloat16():
                rates["coach-ext in float32"] = our_rate(f"{_MAIN_NETWORK}.bfloat16=False")
            else:
                rates["coach-ext in bfloat16"] = our_rate(f"{_MAIN_NETWORK}.bfloat16=True")
            rates["PyTorch in bfloat16"] = peer_rate("PyTorch", bfloat16=True)
        samples_per_s = compare(f"{preset} at a batch of {batch_size}, samples/s", rates, _CLONING_TURNS)
    print_share_of_limit(samples_per_s * operations_per_sample(stacks))


def soft_actor_critic(peer_environment: Path, steps: int = 500) -> None:
    """Print the updates per second of SAC on Pendulum, each after a step of play, here and in Stable-Baselines3."""
    plan = plan_of(load_preset("Pendulum_SAC"))
    assert isinstance(plan.agent, SACAgentParameters)
    assert isinstance(plan.domain, GymDomain)
    assert plan.agent.main_network
    random = np.random.default_rng(0)
    job = {"batch": plan.agent.main_network.batch_size, "steps": steps, "units": plan.agent.critic_units}
    with contextlib.ExitStack() as resources:
        agent = agent_class(plan.agent)(plan, 0, resources)
        # It plays one copy of the task, as the peer does. The preset's five would share each call of the actor.
        task = resources.enter_context(
            plan.acting_domain.open(pipelines={}, phase=None, wanted_slots=1, log_folder=Path())
        )
        actor = PolicyActor(agent.spec, lambda batch: agent.playing_outputs(batch, random))
        played_steps = play(task, actor, plan.acting_domain.random_episodes(0, "speed"))

        def play_and_update() -> None:
            assert agent.replay
            agent.replay.add(task.experience(next(played_steps)))
            agent.train(0)

        peer_rate = resources.enter_context(peer(peer_environment / "bin/python", "stable_baselines_sac.py", job))
        rates = {"coach-ext": timed(play_and_update, steps), "Stable-Baselines3": peer_rate}
        compare("Pendulum_SAC, updates/s with play", rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coach", type=Path, required=True, help="a virtual environment with rl-coach-slim 1.0.1")
    parser.add_argument("--torch", type=Path, required=True, help="one with torch and stable-baselines3")
    parser.add_argument("--only", choices=("full", "lite", "sac"))
    arguments = parser.parse_args()
    torch = {"PyTorch": Peer(arguments.torch / "bin/python", "torch_cil.py")}
    coach = {"Coach": Peer(arguments.coach / "bin/python", "coach_cil.py")}
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only in (None, "full"):
            cloning("CARLA_CIL", batch_size=120, steps=2, peers=torch | coach, folder=Path(scratch))
            cloning("CARLA_CIL", batch_size=16, steps=10, peers=torch | coach, folder=Path(scratch))
        if arguments.only in (None, "lite"):
            cloning("CARLA_CIL_Lite", batch_size=64, steps=60, peers=torch, folder=Path(scratch))
    if arguments.only in (None, "sac"):
        soft_actor_critic(arguments.torch)


if __name__ == "__main__":
    main()
