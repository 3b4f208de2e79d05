"""What a run asks of an algorithm, and the plan that an algorithm is given."""

import abc
import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

import numpy as np

from coach_ext.core.declared import IneffectiveSetting
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.internal import internal
from coach_ext.core.signals import Row
from coach_ext.core.spaces import Batch
from coach_ext.data.dataset import Store
from coach_ext.data.replay_buffer import ReplayBuffer
from coach_ext.domains.acting import ActingDomain, AnyActingDomain
from coach_ext.domains.base import Domain
from coach_ext.environments.loop import ActorSpec
from coach_ext.filters.pipeline import Pipeline
from coach_ext.networks import framework
from coach_ext.networks.layout import Layout
from coach_ext.networks.learner import Learner, LossFunction
from coach_ext.parameters.agent import AgentParameters
from coach_ext.parameters.evolution import EpisodeSummary
from coach_ext.parameters.schedule import PresetValidationParameters, ScheduleParameters
from coach_ext.parameters.visualization import VisualizationParameters
from coach_ext.policy.saved import SavedPolicy
from coach_ext.policy.spec import PolicySpec
from coach_ext.workers.local import while_workers_start
from coach_ext.workers.pool import Cluster

#: An agent that plays on its own reports by these signals how much it has played.
STEPS_PLAYED = "steps played:"
EPISODES_PLAYED = "episodes played:"


@dataclass(frozen=True)
class Plan:
    """All that follows from a preset that has been checked as a whole. No TensorFlow is needed."""

    #: The preset's name or path, as the user would give it to -p.
    preset: str
    agent: AgentParameters
    domain: Domain
    schedule: ScheduleParameters
    visualization: VisualizationParameters
    target: PresetValidationParameters
    #: Every observation has a pipeline, whether the policy takes it or not.
    pipelines: dict[str, Pipeline]
    #: It is None for an agent without a network.
    network_layout: Layout | None
    spec: PolicySpec
    #: Whether the run learns from a default dataset that it records, or has recorded, for itself.
    records: bool = False
    without_effect: Sequence[IneffectiveSetting] = ()

    @property
    def acting_domain(self) -> AnyActingDomain:
        """The domain, for work that needs an environment. Raises InputError if the preset has none."""
        if not isinstance(self.domain, ActingDomain):
            raise InputError("This preset has no environment to act in. Use one that has, such as CARLA_CIL_Lite.")
        return self.domain

    @property
    def reach_steps(self) -> int:
        """How many steps before or after its own frame a row of a batch reaches, by its stacks and its targets."""
        stack_reaches = [pipeline.lags[0] for pipeline in self.batch_pipelines.values()]
        targets = self.network_layout.targets if self.network_layout else ()
        target_reaches = [int(np.abs(target.steps).max(initial=0)) for target in targets]
        return max(stack_reaches) + max(target_reaches, default=0)

    @property
    def layout(self) -> Layout:
        """The network's layout, for an agent that is known to have a network."""
        assert self.network_layout
        return self.network_layout

    @property
    def batch_pipelines(self) -> dict[str, Pipeline]:
        """The pipelines of a training batch: those of the policy's inputs, the heads' targets and the action."""
        pipelines = dict(self.spec.pipelines)
        if self.network_layout:
            for target in self.network_layout.targets:
                name = target.field
                pipelines[name] = self.pipelines.get(name) or Pipeline(self.network_layout.spaces[name], {})
        pipelines[ACTION] = Pipeline(self.spec.actions, {})
        return pipelines


@dataclass(frozen=True)
class Inputs:
    """What a run learns from beside its own episodes."""

    #: The main dataset comes first.
    datasets: Sequence[Store] = ()
    #: The expert labels the frames that the agent plays while it trains.
    expert: ActorSpec | None = None


class Model(Protocol):
    """What an agent learns and a run saves. It is usually a `Learner`, but may be a table or anything else."""

    @property
    def steps(self) -> int:
        """How many training steps it has taken."""

    def outputs(self, batch: Batch) -> Batch:
        """Return the predictions for a batch of filtered observations, as the saved policy's network gives them."""

    def export(self) -> bytes:
        """Return an ONNX model that computes `outputs`."""

    def state(self) -> dict[str, np.ndarray]:
        """Return the arrays that a checkpoint keeps."""

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Take over what `state` returned. Raises InputError if another kind of model gave it."""


class Agent(abc.ABC):
    """An algorithm. The schedule plays, adds each step to `replay` if there is one, and calls `train`.

    A preset defines one with the class of its parameters, which registers it for them::

        class FittedParameters(coach.NetworkAgentParameters):
            replay_size: int = 10_000

        class Fitted(coach.Agent, parameters=FittedParameters):
            def build(self):
                self.model = self.new_learner(self.loss)
                self.replay = self.new_replay(self.parameters.replay_size)

            def loss(self, network, batch): ...

            def train(self, environment_steps):
                rows = self.replay.draw(np.random.default_rng([self.seed, self.model.steps]), 64)
                return self.model.train(self.replay.transitions(rows))

    Attributes:
        parameters: The preset's `agent_params`.
        plan: The checked preset. It has the `schedule`, and in `spec.actions` the space of the action.
        seed: The run's seed. Draw from it and the step alone, and a resumed run ends as an unbroken one does.
        model: What is learnt and saved. `build` sets it to a `new_learner`, or to any object with `steps`,
            `outputs(batch)`, `export()` as ONNX bytes, `state()` and `restore(state)`.
        replay: The replay buffer in which the schedule keeps the steps that are played, or None.
    """

    # A subclass annotates these three again, with its own classes.
    parameters: AgentParameters
    model: Model
    replay: ReplayBuffer | None = None
    #: Whether the policy that it starts with is evaluated, so that the best is never worse than that.
    evaluates_first = False
    #: Whether `train` plays, and reports STEPS_PLAYED.
    plays_itself: ClassVar[bool] = False

    def __init_subclass__(cls, parameters: type[AgentParameters] | None = None) -> None:
        if parameters:
            parameters.registered_agent = cls

    def __init__(self, plan: Plan, seed: int, held: contextlib.ExitStack, cluster: Cluster | None = None) -> None:
        """Open what the agent learns from, and build it. What it opens stays open while `held` does."""
        self.plan = plan
        self.seed = seed
        self.spec = plan.spec
        self._held = held
        self._cluster = cluster
        self.parameters = plan.agent
        self.labelled_steps = 0
        with while_workers_start(framework.start):  # Workers start here if a dataset has to be recorded.
            self.learning_sources = self.find_learning_sources(plan)
        self.build()

    @classmethod
    def check(cls, plan: Plan) -> None:
        """Raise `plan.agent.error(...)` if it cannot train in this plan. `coach check` calls it, so keep it quick."""

    @abc.abstractmethod
    def build(self) -> None:
        """Make `model`, and any `replay`."""

    @abc.abstractmethod
    def train(self, environment_steps: int) -> Row:
        """Take one training step, or several, after so many steps of play. Return numbers to log, by name."""

    def new_learner(self, loss: LossFunction | None) -> Learner:
        """Return the preset's network with its optimiser.

        `loss(network, batch)` gives one number, or named parts of one. In it,
        `network.head_outputs(batch, training=True)` has each head's outputs under its block's name.

        The learner's `train(batch)` takes a step and returns the signals, and its `steps` counts the steps.
        """
        network = self.parameters.main_network
        assert network
        return Learner(network, self.plan.layout, self.seed, loss)

    def new_replay(self, size: int) -> ReplayBuffer:
        """Return a replay buffer of the latest `size` steps.

        Its `draw(random, count)` gives rows, and `transitions(rows)` gives their batch. That batch has each
        observation, also as "next:<name>", and "action", "reward" and "terminated".
        """
        return ReplayBuffer(self.spec.pipelines, self.spec.actions, size, self.spec.takes_stored_observations)

    def playing_outputs(self, batch: Batch, random: np.random.Generator) -> Batch:
        """Return the predictions for these filtered observations in training, before the preset's exploration."""
        return dict(self.model.outputs(batch))

    def fitness(self, episodes: Sequence[EpisodeSummary]) -> float | None:
        """Return the score of an evaluation's episodes, which picks the best policy. None is their mean reward."""
        return None

    def validate(self) -> Row:
        """Return numbers to log at each evaluation. With no episodes to play, the least "Validation Error" is best."""
        return {}

    def begin(self, folder: Path, earlier_run: Path | None) -> None:
        """Prepare for training in the run's `folder`. The run continues `earlier_run`, if that is given."""

    def between_steps(self, save: Callable[[], SavedPolicy]) -> None:
        """Do what is due before each training step. `save()` writes a checkpoint, and returns the present policy."""

    def finish(self, folder: Path) -> None:
        """Do what is due when training has ended. The run's `folder` then holds the best policy."""

    def state(self) -> dict[str, np.ndarray]:
        """Return the arrays that a checkpoint keeps."""
        return dict(self.model.state())

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Take over what `state` returned."""
        self.model.restore(state)

    @classmethod
    @internal
    def check_workers(cls, plan: Plan, cluster: Cluster) -> None:
        """Raise InputError if the agent cannot train on the workers of this cluster. Most agents cannot."""
        raise InputError(
            f"{type(plan.agent).__name__} trains in one process. Leave -n and --address out: "
            "env_params.num_envs plays several copies, and `coach sweep` trains several runs."
        )

    @classmethod
    @internal
    def check_dataset(cls, plan: Plan) -> None:
        """Raise InputError if the dataset that the plan names cannot be learnt from, without training on it."""
        cls.find_learning_sources(plan)

    @classmethod
    @internal
    def find_learning_sources(cls, plan: Plan) -> Inputs:
        """Open what the agent learns from. A default dataset or a teacher is made first, if none fits."""
        return Inputs()

    @internal
    def lacking_in(self, run: Path, steps: int) -> str | None:
        """Name what the agent had learnt from after so many steps that is missing from the run's folder, if any."""
        return None

    @internal
    def describe_learning_sources(self) -> str | None:
        """Name what the agent learns from, for the opening message. None stands for the environment."""
        return None
