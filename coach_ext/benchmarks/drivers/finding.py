"""Finds the driver that a user has named, and says whether a saved policy can drive in a town."""

import dataclasses
import functools
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from coach_ext.benchmarks.backends import BackendChoice, backends_that
from coach_ext.benchmarks.drivers.leaderboard_agent import ENTRY_POINT, AgentActor, agent_driver
from coach_ext.benchmarks.drivers.outside import file_driver, object_driver
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION_SPACE
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.paths import PathArgument
from coach_ext.core.spaces import Batch
from coach_ext.driving.world import RANDOMISED_SUFFIX, STEP_SECONDS, Identity
from coach_ext.environments.loop import Actor, ActorSpec, Step
from coach_ext.policy.runtime import PolicyActor
from coach_ext.policy.saved import SHIPPED, Policy, SavedPolicy, read_policy

if TYPE_CHECKING:
    from coach_ext.benchmarks.environment import DrivingEnvironment

SCRIPTED = ("expert", "cautious_expert", "blind_expert", "forward")
_ONE_PEDAL = ("steer", "throttle")


def _scripted(name: str, environment: "DrivingEnvironment", random: np.random.Generator) -> Actor:
    from coach_ext.driving.experts.drivers import Expert, ForwardDriver  # They load kernels.

    return ForwardDriver() if name == "forward" else Expert(environment, name)


def finished_in(step: Step[EpisodeRecord], actor: Actor) -> list[EpisodeRecord]:
    """Return the records of the episodes that a step has ended, with what only the driver knows of them."""
    for slot, record in step.finished.items():
        if isinstance(actor, AgentActor):
            actor.finish(slot)
        elif isinstance(actor, PolicyActor):
            record.anti_stall_steps = actor.anti_stall_steps(slot)
    return list(step.finished.values())


def is_foreign(data_origin: str, identity: Identity) -> bool:
    """Say whether a policy knows only the pictures of another simulator or of the real world."""
    return data_origin not in ("", identity.simulator) and not data_origin.endswith(RANDOMISED_SUFFIX)


def warn_if_foreign(data_origin: str, identity: Identity) -> None:
    learnt_in = data_origin.removesuffix(RANDOMISED_SUFFIX)
    if is_foreign(data_origin, identity):
        console.warn(
            f"This policy's pictures come from {data_origin}, and it drives in {identity.simulator}, which looks "
            "different. Expect it to drive badly; record its data on the backend that it is to drive on."
        )
    elif learnt_in not in ("", identity.simulator):
        console.say(
            f"Note: this policy learnt from {learnt_in} with domain randomisation, "
            f"and has seen no picture of {identity.simulator}."
        )


def check_drivable(name: str, policy: SavedPolicy, backend: BackendChoice, *, allows_one_pedal: bool = False) -> None:
    """Raise InputError unless a policy has the cameras, the controls and the rate of a car in a town."""
    if policy.spec.task:
        raise InputError(
            f"{name} is not a driver. Evaluate it with its own preset: coach -p PRESET -crd RUN --evaluate"
        )
    spaces = [pipeline.raw for pipeline in policy.spec.pipelines.values()]
    views = [space.view for space in spaces if space.kind == "image" and not space.is_from_above]
    if not all(view and view.up_m for view in views):
        raise InputError(
            f"{name} learnt from another vehicle's camera, whose mounting is unknown, so it cannot drive in a town. "
            "Declare it with `coach convert --camera` and train again, or use `coach export` for its own vehicle."
        )
    controls = policy.spec.actions.names
    if controls != ACTION_SPACE.names and not (allows_one_pedal and controls == _ONE_PEDAL):
        raise InputError(
            f"{name} gives {policy.spec.actions}, and a car in a town takes {ACTION_SPACE}. "
            "Wrap it in a class that adds the rest, and give that as file.py:Class."
        )
    policy.spec.history.require_rate(name, 1 / STEP_SECONDS, "the town")
    if not backend.can.crops_views and not all(view and view.is_centred for view in views):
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
    driver = ActorSpec.of(name, policy)
    if policy.spec.actions.names == _ONE_PEDAL:
        return dataclasses.replace(driver, make=lambda *_: _OnePedal(policy.actor()))
    return driver


def saved_or_outside(driver: object) -> SavedPolicy | ActorSpec:
    """Return the driver that is shipped, a saved policy or its path, "file.py:Class", a class or an object."""
    if isinstance(driver, Policy):
        return driver.saved_policy
    if not isinstance(driver, str | os.PathLike):
        return object_driver(driver)
    name = os.fspath(driver)
    in_file = re.fullmatch(r"(?P<file>.+\.py)(?::(?P<class>\w*))?", name)
    if in_file:
        return file_driver(name, Path(in_file["file"]).expanduser(), in_file["class"] or "")
    path = Path(name).expanduser()
    if not path.exists() and name.isidentifier() and name not in SHIPPED:
        others = "A run folder, a .ckpt or .onnx file, or file.py:Class also serves."
        raise InputError(f"{unknown_name('driver', name, (*SHIPPED, *SCRIPTED))} {others}")
    return read_policy(path)


def is_leaderboard_agent(name: str) -> bool:
    if not name.endswith(".py"):
        return False
    file = Path(name).expanduser()
    return file.is_file() and ENTRY_POINT.encode() in file.read_bytes()


def find_driver(driver: object, backend: BackendChoice, agent_config: PathArgument | None = None) -> ActorSpec:
    """Return the driver that is a script's name, a Leaderboard agent's file, or what `saved_or_outside` takes."""
    name = os.fspath(driver) if isinstance(driver, str | os.PathLike) else ""
    if is_leaderboard_agent(name):
        if not backend.can.changes_rate:
            remedy = f"Use the backend {backends_that('changes_rate')}."
            raise InputError(f"{name} acts 20 times a second, and {backend.kind.title} runs at 10. {remedy}")
        return agent_driver(name, Path(name).expanduser(), os.fspath(agent_config or ""))
    if agent_config is not None:
        raise InputError(
            f"--agent-config is for a Leaderboard agent's file, which defines {ENTRY_POINT}. Leave it out."
        )
    if name in SCRIPTED:
        make = functools.partial(_scripted, name)
        return ActorSpec(name, name, make, acts_alike_anywhere=lambda: True, reads_world=name != "forward")
    found = saved_or_outside(driver)
    return _saved_driver(name or str(found.file), found, backend) if isinstance(found, SavedPolicy) else found
