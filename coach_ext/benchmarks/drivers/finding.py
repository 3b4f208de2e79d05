"""Who drives: a saved policy, one of the scripted drivers, or the user's own."""

import dataclasses
import functools
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.drivers.leaderboard_agent import ENTRY_POINT, AgentActor, agent_driver
from coach_ext.benchmarks.drivers.outside import file_driver, object_driver
from coach_ext.benchmarks.episode import EpisodeResult
from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION_SPACE
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.spaces import Batch
from coach_ext.driving.world import RANDOMISED_SUFFIX, STEP_SECONDS, Identity
from coach_ext.environments.loop import Actor, ActorSpec, Step
from coach_ext.policy.runtime import PolicyActor
from coach_ext.policy.saved import PRETRAINED, Policy, SavedPolicy, read_policy

if TYPE_CHECKING:
    from coach_ext.benchmarks.environment import DrivingEnvironment

SCRIPTED = ("expert", "cautious_expert", "blind_expert", "forward")
_ONE_PEDAL = ("steer", "throttle")


def _scripted(name: str, environment: "DrivingEnvironment", random: np.random.Generator) -> Actor:
    from coach_ext.driving.experts.pilots import Expert, ForwardDriver

    return ForwardDriver() if name == "forward" else Expert(environment, name)


def finished_in(step: Step[EpisodeResult], actor: Actor) -> list[EpisodeResult]:
    """The step's results, with what only the driver knows."""
    for slot in step.finished if isinstance(actor, AgentActor) else ():
        cast(AgentActor, actor).finish(slot)
    if not isinstance(actor, PolicyActor):
        return list(step.finished.values())
    return [
        dataclasses.replace(result, anti_stall_steps=actor.anti_stall_steps(slot))
        for slot, result in step.finished.items()
    ]


def is_foreign(data_origin: str, identity: Identity) -> bool:
    """Say whether a policy knows only the pictures of another simulator or of the real world."""
    return data_origin not in ("", identity.simulator) and not data_origin.endswith(RANDOMISED_SUFFIX)


def warn_if_foreign(data_origin: str, identity: Identity) -> None:
    if data_origin.endswith(RANDOMISED_SUFFIX):
        if data_origin != identity.simulator + RANDOMISED_SUFFIX:
            console.say(
                f"Note: this policy learnt from {data_origin}, and has seen no picture of {identity.simulator}."
            )
    elif is_foreign(data_origin, identity):
        console.warn(
            f"This policy's pictures come from {data_origin}, and it drives in {identity.simulator}, which looks "
            "different. Expect it to drive badly; record its data on the backend that it is to drive on."
        )


def check_drivable(name: str, policy: SavedPolicy, backend: BackendChoice, *, allows_one_pedal: bool = False) -> None:
    """A policy cloned from a recording alone may have other cameras or controls than a car in a town."""
    if policy.spec.task:
        raise InputError(
            f"{name} is not a driver. Evaluate it with its own preset: coach -p PRESET -crd RUN --evaluate"
        )
    views = [item.raw.view for item in policy.spec.pipelines.values() if item.raw.kind == "image"]
    if not all(view and view.up_m for view in views):
        raise InputError(
            f"{name} learnt from another vehicle's camera, whose mounting is unknown, so it cannot drive in a town. "
            "Declare it with `coach convert --camera` and train again, or use `coach export` for its own vehicle."
        )
    if policy.spec.actions.names not in (ACTION_SPACE.names, *[_ONE_PEDAL] * allows_one_pedal):
        raise InputError(
            f"{name} gives {policy.spec.actions}, and a car in a town takes {ACTION_SPACE}. "
            "Wrap it in a class that adds the rest, and give that as file.py:Class."
        )
    policy.spec.history.require_rate(name, 1 / STEP_SECONDS, "the town")
    if backend.name != "builtin" and not all(view and view.is_centred for view in views):
        raise InputError(f"{name} takes cropped pictures, which a server cannot send. Train it with an environment.")


@dataclasses.dataclass(frozen=True)
class _OnePedal:
    """A recording without a brake, such as a Donkeycar's, slows down by a throttle below 0."""

    actor: Actor

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        steer, throttle = self.actor.act(observations, slots).T
        return np.column_stack([steer, throttle.clip(0), (-throttle).clip(0)])


def _saved_driver(name: str, policy: SavedPolicy, backend: BackendChoice) -> ActorSpec:
    check_drivable(name, policy, backend, allows_one_pedal=True)
    if policy.spec.actions.names == _ONE_PEDAL:
        return dataclasses.replace(ActorSpec.of(name, policy), make=lambda *_: _OnePedal(policy.actor()))
    return ActorSpec.of(name, policy)


def saved_or_outside(driver: Any) -> SavedPolicy | ActorSpec:
    """From "pretrained", a saved policy or its path, "file.py:Class", a class, or an object."""
    if isinstance(driver, Policy):
        return driver.saved_policy
    if not isinstance(driver, str | os.PathLike):
        return object_driver(driver)
    if in_file := re.fullmatch(r"(.+\.py)(?::(\w*))?", name := os.fspath(driver)):
        return file_driver(name, Path(in_file[1]).expanduser(), in_file[2] or "")
    path = Path(name).expanduser()
    if not path.exists() and name.isidentifier() and name != PRETRAINED:
        others = "A run folder, a .ckpt or .onnx file, or file.py:Class also serves."
        raise InputError(f"{unknown_name('driver', name, (PRETRAINED, *SCRIPTED))} {others}")
    return read_policy(path)


def find_driver(driver: Any, backend: BackendChoice, agent_config: Any = None) -> ActorSpec:
    """From a scripted driver's name, a Leaderboard agent's file, or what `saved_or_outside` takes."""
    name = os.fspath(driver) if isinstance(driver, str | os.PathLike) else ""
    if (
        name.endswith(".py")
        and (file := Path(name).expanduser()).is_file()
        and ENTRY_POINT.encode() in file.read_bytes()
    ):
        if backend.name == "carla08":
            raise InputError(
                f"{name} acts 20 times a second, and CARLA 0.8 runs at 10. Use the backend builtin or carla09."
            )
        return agent_driver(name, file, agent_config)
    if agent_config is not None:
        raise InputError(
            f"--agent-config is for a Leaderboard agent's file, which defines {ENTRY_POINT}. Leave it out."
        )
    if name in SCRIPTED:
        return ActorSpec(name, name, functools.partial(_scripted, name))
    found = saved_or_outside(driver)
    return _saved_driver(name or str(found.file), found, backend) if isinstance(found, SavedPolicy) else found
