"""An agent's file, as the CARLA Leaderboard takes it, as a driver.

As in the official evaluator, each route gets a new agent, which is set up once. Only then does it know its sensors, so
the first route's agent is made before the backend is opened.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from coach_ext.benchmarks.drivers import stand_ins
from coach_ext.benchmarks.drivers.agent_plan import dense_plans
from coach_ext.benchmarks.drivers.agent_sensors import AgentSensor, agent_sensors
from coach_ext.benchmarks.drivers.hero import Hero
from coach_ext.benchmarks.drivers.users_code import checked_actions, loaded_file, users_code
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.events import AGENT_CRASH, AGENT_SETUP_FAILURE, EventKind
from coach_ext.benchmarks.leaderboard.results_file import FIRST_VERSION
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import EPISODE_START, Batch
from coach_ext.driving.roads.loading import town_of_scene
from coach_ext.driving.roads.route import plan_route, route_through
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Controls
from coach_ext.environments.loop import ActorSpec

if TYPE_CHECKING:
    from coach_ext.benchmarks.environment import DrivingEnvironment

ENTRY_POINT = "get_entry_point"
_STEP_S = 0.05
_STANDING = Controls(steer=0.0, throttle=0.0, brake=1.0)
#: An agent that cannot be set up for any of its first routes is taken to be wrongly configured.
_MOST_FIRST_FAILURES = 3


class _AgentError(Exception):
    """An agent's own code has raised. The message has the traceback."""


class _Agent(NamedTuple):
    instance: Any
    hero: Hero


def _takes_a_host(kind: type) -> bool:
    """Say whether a constructor is as that of 2.x, which takes a host, a port and a level of debugging."""
    parameters = inspect.signature(kind).parameters.values()
    return len(parameters) >= 3 or any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)


@dataclass(frozen=True)
class _AgentFile:
    name: str
    path: Path
    source: bytes
    config: str

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Turn what the agent raises into _AgentError, or into InputError if it wants what only CARLA has."""
        try:
            with users_code(self.name, _AgentError):
                yield
        except _AgentError as error:
            wanted = stand_ins.wanted_by(error.__cause__)
            if not wanted:
                raise
            raise InputError(
                f"{self.name} uses {wanted}, and here an agent has only its sensors and its plan. Let the official "
                f"evaluator run it: coach benchmark {shlex.quote(self.name)} --suite ROUTES.xml --evaluator DIR -o OUT"
            ) from None

    def new_agent(self, town: Town, episode: Episode) -> _Agent:
        """Return an agent that is set up, and has an episode's plan. `town` is the one that the backend has."""
        scene = episode.scene
        town = town_of_scene(scene, town)
        route = (
            route_through(town, scene.route.keypoints) if scene.route else plan_route(town, scene.start, episode.goal)
        )
        stand_ins.install()
        plans = dense_plans(town, route)
        hero = Hero(scene.start.x, scene.start.y, town.places.item(route.town_points[0], 2), scene.start.yaw)
        stand_ins.CarlaDataProvider.hero = hero
        with self.running():
            module = loaded_file(self.path, self.source).module
            kind = getattr(module, getattr(module, ENTRY_POINT)())
            return _Agent(self._set_up(kind, plans, episode.protocol.name), hero)

    def _set_up(self, kind: Any, plans: Sequence[object], protocol: str) -> Any:
        if kind.__init__ is stand_ins.AutonomousAgent.__init__:  # Ours takes the arguments of either version.
            is_first_version = protocol == FIRST_VERSION
        else:
            is_first_version = not _takes_a_host(kind)
        if not is_first_version:
            agent = kind("127.0.0.1", 2000, 0)
            try:
                agent.set_global_plan(*plans)
            except AttributeError:  # An agent of 1.0 may need its `setup` before its plan.
                agent.setup(self.config)
                agent.set_global_plan(*plans)
            else:
                agent.setup(self.config)
            return agent
        agent = kind(self.config)  # This calls `setup`.
        agent.set_global_plan(*plans)
        return agent


class AgentActor:
    """An agent that raises fails its route, and the benchmark goes on."""

    def __init__(
        self,
        file: _AgentFile,
        sensors: dict[str, AgentSensor],
        prepared: dict[int, _Agent | _AgentError],
        environment: "DrivingEnvironment",
    ) -> None:
        """`prepared` has, by an episode's number, what came of setting an agent up for it beforehand."""
        self._file = file
        self._sensors = sensors
        self._prepared = prepared
        self._environment = environment
        self._agents: dict[int, _Agent] = {}

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        actions = []
        for row, slot in enumerate(slots.tolist()):
            if observations[EPISODE_START][row]:
                self._begin(slot)
            readings = {name: observations[name][row] for name in self._sensors}
            actions.append(self._step(slot, readings) if slot in self._agents else _STANDING)
        return np.array(actions, np.float32)

    def _begin(self, slot: int) -> None:
        self.finish(slot)
        episode = self._environment.episode(slot)
        agent = self._prepared.pop(episode.number, None) or _tried(self._file, self._environment.town, episode)
        if isinstance(agent, _AgentError):
            self._fail(slot, AGENT_SETUP_FAILURE, agent)
        else:
            self._agents[slot] = agent

    def _step(self, slot: int, readings: dict[str, np.ndarray]) -> Controls:
        instance, hero = self._agents[slot]
        hero.follow(self._environment.world(slot).ego, _STEP_S)
        stand_ins.CarlaDataProvider.hero = hero
        frame = self._environment.steps(slot) + 1
        data = {sensor.id: (frame, sensor.convert(readings[name])) for name, sensor in self._sensors.items()}
        try:
            with self._file.running():
                control = instance.run_step(data, frame * _STEP_S)
            given = [getattr(control, key, repr(control)) for key in ("steer", "throttle", "brake")]
            steer, throttle, brake = checked_actions(self._file.name, given, (3,), _AgentError)
        except _AgentError as error:
            self._fail(slot, AGENT_CRASH, error)
            return _STANDING
        hand_brake, reverse = (bool(getattr(control, key, False)) for key in ("hand_brake", "reverse"))
        return Controls(steer, throttle, brake, hand_brake, reverse)

    def _fail(self, slot: int, failure: EventKind, error: _AgentError) -> None:
        episode = self._environment.episode(slot)
        console.warn(f"{episode.listing.route_id or f'Episode {episode.number}'} has failed, since {error}")
        self._environment.give_up(slot, failure)

    def finish(self, slot: int) -> None:
        """Destroy the agent of a slot, if it has one. Its route is over, so a failure of that changes no score."""
        if slot not in self._agents:
            return
        try:
            with self._file.running():
                self._agents.pop(slot).instance.destroy()
        except _AgentError as error:
            console.warn(f"After its route, {error}")


def _tried(file: _AgentFile, town: Town, episode: Episode) -> _Agent | _AgentError:
    try:
        return file.new_agent(town, episode)
    except _AgentError as error:
        return error


def _ready(file: _AgentFile, spec: ActorSpec, town: Town, episodes: Sequence[Episode]) -> ActorSpec:
    """Return the spec with the sensors of the first agent that can be set up. That agent then drives its episode."""
    prepared: dict[int, _Agent | _AgentError] = {}
    for episode in episodes[:_MOST_FIRST_FAILURES]:
        agent = _tried(file, town, episode)
        prepared[episode.number] = agent
        if isinstance(agent, _Agent):
            break
    else:
        raise InputError(str(prepared[episodes[0].number]))
    with users_code(file.name, InputError):
        declared = agent.instance.sensors()
    sensors = agent_sensors(file.name, declared)
    return replace(
        spec,
        make=lambda environment, _: AgentActor(file, sensors, prepared, environment),
        pipelines={key: sensor.pipeline for key, sensor in sensors.items()},
    )


def _unready(name: str, *_: object) -> AgentActor:
    raise InputError(f"{name} is an agent of the Leaderboard, which only `benchmark`, `collect` and `watch` can drive.")


def _config_stamps(config: str) -> list[tuple[str, int, int]]:
    """Return the name, size and time of each file that a configuration names. Bench2Drive joins paths with a plus."""
    # The text may be too long for a path, which only `os.path.exists` takes without raising.
    named = [Path(part) for part in dict.fromkeys([config, *config.split("+")]) if os.path.exists(part)]  # noqa: PTH110
    files = []
    for path in named:
        files += sorted(path.rglob("*")) if path.is_dir() else [path]
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]


def agent_digest(path: Path, config: str) -> str:
    """Return the SHA-256 of an agent's file and of what its configuration names, without running any of it."""
    return hashlib.sha256(path.read_bytes() + repr([config, _config_stamps(config)]).encode()).hexdigest()


def agent_driver(name: str, path: Path, config: str) -> ActorSpec:
    file = _AgentFile(name, path.resolve(), path.read_bytes(), os.path.expanduser(config))  # noqa: PTH111  # Any text.
    stand_ins.install()
    try:
        with file.running():
            loaded = loaded_file(file.path, file.source, again=True)
    except _AgentError as error:
        raise InputError(str(error)) from None
    spec = ActorSpec(
        name,
        loaded.digest(repr([file.config, _config_stamps(file.config)])),
        make=functools.partial(_unready, name),
        most_slots=1,
        step_s=_STEP_S,
        is_fully_known=False,
    )
    return replace(spec, prepare=functools.partial(_ready, file, spec))
