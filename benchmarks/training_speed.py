"""Training speed beside Coach, PyTorch and Stable-Baselines3. They take turns, and each ratio is the turns' median.

In cloning, every side trains on a batch that is already in memory. PyTorch runs in each precision that the processor
has, with and without `torch.compile`, which needs a C++ compiler. Its best setting is the one with the lowest ratio.
"""

import argparse
import contextlib
import dataclasses
import itertools
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from llvmlite.binding import get_host_cpu_features
from turns import compare, peer, timed

from coach_ext import Conv2d, Layer, LocalContrast, Residual, SACAgentParameters, load_preset
from coach_ext.agents.imitation.agent import ImitationAgent
from coach_ext.agents.registry import agent_class
from coach_ext.domains.gym import GymDomain
from coach_ext.environments.loop import play
from coach_ext.graph.manager import plan_of
from coach_ext.networks.layers import Shape, Stack, Stage
from coach_ext.networks.layout import Layout
from coach_ext.policy.runtime import PolicyActor

_CLONING_TURNS = 7
_MATRIX_TURNS = 3
_MATRIX_SIZE = 2048
#: A product with a weight is a multiplication and an addition.
_OPERATIONS_PER_PRODUCT = 2
#: Each product is worked out forwards, and backwards for the gradients of the weights and of the inputs.
_PASSES = 3
_MAIN_NETWORK = "agent_params.network_wrappers['main']"


class Work(NamedTuple):
    preset: str
    batch_size: int
    #: The training steps of one turn.
    steps: int
    #: Whether Coach can build the network.
    suits_coach: bool = False


_CLONING = {
    "quick": Work("CARLA_Quick", batch_size=64, steps=100),
    "path": Work("CARLA_Path", batch_size=64, steps=50),
    "cil": Work("CARLA_CIL", batch_size=16, steps=20, suits_coach=True),
    "cil_120": Work("CARLA_CIL", batch_size=120, steps=3, suits_coach=True),
    "lite": Work("CARLA_CIL_Lite", batch_size=64, steps=100),
}


def stages_of(layers: Sequence[Layer], shape: Shape) -> Iterator[Stage]:
    """Measure some layers, of which the first takes an input of this shape."""
    for layer in layers:
        shape, weights = layer.measure_on(shape)
        yield Stage(layer, shape, weights)


def stage_for_peers(stage: Stage) -> dict[str, object]:
    """Return a layer as plain data. Only a convolution has a "kernel" and a "stride"."""
    layer = stage.layer
    plain: dict[str, object] = {"shape": stage.shape}
    if isinstance(layer, Residual):
        return plain | {"residual": [stage_for_peers(inner) for inner in stages_of(layer.scheme, stage.shape)]}
    if isinstance(layer, LocalContrast):
        return plain | {"local_contrast": dataclasses.asdict(layer)}
    plain |= {"batchnorm": "batch norm" in str(layer), "relu": "relu" in str(layer)}
    if isinstance(layer, Conv2d):
        plain |= {"kernel": layer.kernel_size, "stride": layer.strides, "is_padded": layer.padding == "same"}
    return plain


def stack_for_peers(stack: Stack) -> dict[str, object]:
    return {"input": stack.input_shape, "stages": [stage_for_peers(stage) for stage in stack.stages]}


def network_for_peers(layout: Layout) -> dict[str, object]:
    """Return a network as plain data, from which a peer builds the same."""
    heads = [{"source": head.sources[0], "branches": list(head.branches)} for head in layout.heads.values()]
    stacks = {name: stack_for_peers(stack) for name, stack in layout.stacks().items()}
    return {"inputs": layout.shared, "stacks": stacks, "heads": heads}


def operations_per_sample(layout: Layout) -> float:
    """Return the floating-point operations of training on one sample. The first embedder must be the camera's."""
    # A sample passes through only one branch of a head.
    unused = {block for head in layout.heads.values() for block in list(head.branches)[1:]}
    stages = [stage for name, stack in layout.stacks().items() if name not in unused for stage in stack.stages]
    # A layer uses each weight once at each position of its output.
    products = [stage.trainable_weights * math.prod(stage.shape[:-1]) for stage in stages if stage.trainable_weights]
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


def torch_settings() -> dict[str, dict[str, bool]]:
    """Return the ways in which PyTorch can train on this processor, by name."""
    precisions = ["float32", "bfloat16"] if get_host_cpu_features().get("avx512bf16") else ["float32"]
    return {
        f"PyTorch, {precision}, {mode}": {"bfloat16": precision == "bfloat16", "compiled": mode == "compiled"}
        for precision, mode in itertools.product(precisions, ["eager", "compiled"])
    }


def cloning(work: Work, torch_environment: Path, coach_environment: Path | None, folder: Path) -> None:
    """Print how many samples per second a preset trains on, here and in the peers. It records a little in `folder`."""
    changes = [
        f"{_MAIN_NETWORK}.batch_size={work.batch_size}",
        "env_params.recording.frames=12000",
        "env_params.recording.scenery_layouts=1",
        f"agent_params.memory.default_dataset_path={str(folder / work.preset)!r}",
    ]
    plan = plan_of(load_preset(work.preset, changes))
    assert plan.agent.main_network
    job = network_for_peers(plan.layout)
    job |= {"batch": work.batch_size, "steps": work.steps, "weight_decay": plan.agent.main_network.weight_decay}
    with contextlib.ExitStack() as resources:
        agent = ImitationAgent(plan, 0, resources)
        batch = agent.data.batch(0)
        rates = {
            "coach-ext": timed(lambda: agent.model.train(batch), work.steps, work.batch_size),
            "coach-ext with decoding and augmentation": timed(lambda: agent.train(0), work.steps, work.batch_size),
        }
        for name, setting in torch_settings().items():
            torch = peer(torch_environment / "bin/python", "torch_network.py", job | setting)
            rates[name] = resources.enter_context(torch)
        if coach_environment and work.suits_coach:
            rates["Coach"] = resources.enter_context(peer(coach_environment / "bin/python", "coach_cil.py", job))
        samples_per_s = compare(f"{work.preset} at a batch of {work.batch_size}, samples/s", rates, _CLONING_TURNS)
    print_share_of_limit(samples_per_s * operations_per_sample(plan.layout))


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
    parser.add_argument("--coach", type=Path, help="a virtual environment with rl-coach-slim 1.0.1")
    parser.add_argument("--torch", type=Path, required=True, help="one with torch, and for SAC stable-baselines3")
    parser.add_argument("--only", nargs="+", choices=[*_CLONING, "sac"], default=[*_CLONING, "sac"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            if name == "sac":
                soft_actor_critic(arguments.torch)
            else:
                cloning(_CLONING[name], arguments.torch, arguments.coach, Path(scratch))


if __name__ == "__main__":
    main()
