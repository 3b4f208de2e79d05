"""The one imitation learner, for drivers, tasks and teams. Its heads say what it learns from, and by which loss."""

import functools
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from coach_ext.agents.base import Agent, Inputs, Plan
from coach_ext.agents.imitation.dagger import Rounds
from coach_ext.agents.imitation.data_parallel import DataParallel
from coach_ext.agents.imitation.demonstrations import (
    ALL,
    Demonstrations,
    Drives,
    ValidationError,
    WeightedDataset,
    predictor,
    top_speed_mps,
)
from coach_ext.agents.imitation.diagnosis import DIAGNOSIS_NAME, diagnose
from coach_ext.agents.imitation.history import history_of
from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.signals import CONSTANT_ERROR, INTERVENTIONS, VALIDATION_ERROR, Row
from coach_ext.data.dataset import Store
from coach_ext.data.opening import open_any
from coach_ext.data.track import HINDSIGHT_LABELS, declared_vehicle, path_reaches, read_track, with_hindsight
from coach_ext.domains.default_dataset import default_dataset
from coach_ext.driving.log_replay import LogReplay
from coach_ext.driving.world import RANDOMISED_SUFFIX
from coach_ext.networks.heads.base import Tensors
from coach_ext.networks.learner import Learner
from coach_ext.networks.network import Network
from coach_ext.parameters.agent import AgentParameters, DatasetParameters, ImitationParameters
from coach_ext.policy.runtime import OnnxNetwork, PolicyActor
from coach_ext.policy.saved import SavedPolicy, read_policy
from coach_ext.workers.pool import Cluster, open_pool

#: An action that never changes cannot be predicted better than by a constant, so an error below this is no fault.
_NO_ERROR = 0.005


class ImitationAgent(Agent, parameters=ImitationParameters):
    """Behaviour cloning, and the base of an agent that learns from a dataset.

    Subclass it, for a subclass of `BCAgentParameters` or `CILAgentParameters`, to change its loss or its steps::

        class DecayParameters(coach.CILAgentParameters):
            decay: float = 0.0001

        class Decay(coach.ImitationAgent, parameters=DecayParameters):
            @classmethod
            def loss(cls, parameters, network, batch):
                squares = sum(coach.ops.sum(weight**2) for weight in network.trainable_variables)
                return network.losses(batch) | {"decay": parameters.decay * squares}

    Attributes:
        data: The dataset. `data.batch(number)` depends only on the seed and the number.
    """

    model: Learner

    @classmethod
    def loss(cls, parameters: Any, network: Network, batch: Tensors) -> Tensors:
        """The parts of the loss of a `batch`, by the names under which they are logged. By default, each head's."""
        return network.losses(batch)

    @classmethod
    def check(cls, plan: Plan) -> None:
        agent, layout = cast(Any, plan.agent), plan.layout
        for item in layout.heads.values():
            if not item.head.targets():
                raise item.head.error("", "it learns from rewards, and this agent has none. Use PolicyHeadParameters.")
        if agent.augmentation and not any(plan.pipelines[name].frame.is_colour_image for name in layout.inputs):
            raise agent.error("augmentation", "the network takes no colour image for it to change. Use None.")
        _demonstrations(agent).check(plan)

    @classmethod
    def check_workers(cls, plan: Plan, cluster: Cluster) -> None:
        if not cluster.cpus:
            raise InputError("Cloning on a cluster divides each batch among its workers. Say how many with -n.")
        network, command = cast(Any, plan.agent).main_network, plan.layout.command
        names = plan.layout.spaces[command].names if command else (ALL,)
        if network.batch_size < (least := cluster.cpus * len(names)):
            raise network.error("batch_size", f"it is too small for {cluster.cpus} workers. Use {least} or more.")
        if min(_demonstrations(plan.agent).class_rows(plan.agent, names)) < cluster.cpus:
            raise network.error("batch_size", f"a class has fewer rows than the {cluster.cpus} workers. Raise it.")
        if network.mixed_precision:
            raise network.error(
                "mixed_precision", "workers compute in float32. Leave it out, or use one machine's GPUs."
            )

    @classmethod
    def find_learning_sources(cls, plan: Plan) -> Inputs:
        # The expert is found first, so that a missing one is reported before any recording.
        expert = (
            plan.acting_domain.expert(plan.agent.demonstration_settings.expert) if plan.agent.round_parameters else None
        )
        memory = cast(DatasetParameters, plan.agent.dataset_parameters)
        try:
            mixed = [open_any(Path(path).expanduser()) for path in memory.mixed_datasets]
        except InputError as error:
            raise memory.error("mixed_datasets", str(error)) from None
        return Inputs([find_dataset(plan), *mixed], expert)

    def _with_labels(self, part: WeightedDataset) -> WeightedDataset:
        """Return a dataset with the path and the wanted speed, if a head learns them and it lacks them."""
        if not HINDSIGHT_LABELS.keys() & self.plan.batch_pipelines.keys() - part.store.fields.keys():
            return part
        track = read_track(part.store, declared_vehicle(part.store))
        opening = f"The path and the wanted speed are those that {part.store.folder} went on to drive."
        console.say(" ".join([opening, *track.notes]))
        return replace(part, store=with_hindsight(part.store, track), label_reach=path_reaches(track))

    def build(self) -> None:
        plan, stores, expert = self.plan, self.learning_sources.datasets, self.learning_sources.expert
        self._rounds = Rounds(plan, self.parameters, expert, self.seed) if expert else None
        weights = [1.0, *self.parameters.memory.mixed_datasets.values()]
        self._parts = [self._with_labels(WeightedDataset(*pair)) for pair in zip(stores, weights, strict=True)]
        self._join([])
        for store in stores:
            store.verify()
        main, source = stores[0], stores[0].manifest.source
        self.spec = replace(
            plan.spec,
            data_spaces=main.fields,
            data_origin=source.get("simulator", "") + (RANDOMISED_SUFFIX if source.get("variety") else ""),
            top_speed_mps=top_speed_mps(self.data),
            history=history_of(plan, stores, self.data.held_out[: len(main)]),
        )
        loss = functools.partial(type(self).loss, self.parameters)
        make_learner = functools.partial(Learner, self.parameters.main_network, plan.layout, self.seed, loss)
        pool, workers = self._held.enter_context(open_pool(self._cluster)), self._cluster and self._cluster.cpus
        self.model = make_learner(mirrored=not pool)
        if keys := self.model.network.normalised_fields:  # A checkpoint or an initial policy then brings its own.
            self.model.network.fit_statistics(self.data.sample(keys))
        self._workers = pool and workers and DataParallel(self.model, make_learner, pool, workers, self.seed)
        self._errors: dict[str, ValidationError] = {}
        self._log_replay = self._held_out_replay() if getattr(self.parameters, "replay_validation", False) else None
        self.evaluates_first = bool(self._log_replay and self.parameters.main_network.initial_policy)

    def _held_out_replay(self) -> LogReplay | None:
        store = self.data.store
        if not self.data.held_out.any():
            return None
        try:
            return LogReplay(
                store, declared_vehicle(store), self.spec.pipelines, self.spec.actions, self.data.held_out[: len(store)]
            )
        except InputError as error:
            console.say(
                f"Note: the held-out frames cannot be replayed, so the validation error ranks the policies. {error}"
            )
            return None

    def _join(self, rounds: list[WeightedDataset]) -> None:
        self.data = _demonstrations(self.parameters)(self.plan, self._parts + rounds, self.seed)
        self.labelled_steps = sum(len(part.store) for part in rounds)

    def lacking_in(self, run: Path, steps: int) -> str | None:
        return self._rounds.lacking_in(run, steps) if self._rounds else None

    def begin(self, folder: Path, earlier_run: Path | None) -> None:
        if self._rounds:
            self._rounds.begin(folder, earlier_run, self.model.steps)
            self._join(self._rounds.datasets())

    def between_steps(self, save: Callable[[], SavedPolicy]) -> None:
        if self._rounds and self._rounds.is_due(self.model.steps):
            # Saved first, so that an interrupted round resumes with the policy that began it.
            self._rounds.play(save(), self.model.steps)
            self._join(self._rounds.datasets())

    def train(self, environment_steps: int) -> Row:
        return (self._workers or self.model).train(self.data.batch(self.model.steps))

    def validate(self) -> Row:
        """Each class's mean over the actions, and the mean of those."""
        self._errors, row = self.data.validate(predictor(self.spec, self.plan.layout, self.model.outputs)), Row()
        for signal, guess in ((VALIDATION_ERROR, "policy"), (CONSTANT_ERROR, "constant")) if self._errors else ():
            means = {f"{signal}/{name}": float(getattr(error, guess).mean()) for name, error in self._errors.items()}
            row |= {signal: float(np.mean(list(means.values())))} | ({} if ALL in self._errors else means)
        if self._log_replay:
            found = self._log_replay.interventions(PolicyActor(self.spec, self.model.outputs))
            row[INTERVENTIONS] = 1000 * found["interventions"] / found["distance_m"]
        return row

    def finish(self, folder: Path) -> None:
        if not (self._errors or self.validate()) or not self._errors:  # A resumed run may have had nothing left to do.
            return
        actions, rows = self.spec.actions, []
        for name, error in self._errors.items():
            pairs = zip(error.policy, error.constant, strict=True)
            rows.append([name, error.frames, *(f"{own:.3f} / {constant:.3f}" for own, constant in pairs)])
        measure = "Share of wrong actions" if actions.is_discrete else "Mean absolute error"
        names = (
            actions.names or [f"action[{index}]" for index in range(actions.shape[0])] if actions.shape else [ACTION]
        )
        header = ["" if ALL in self._errors else "command", "frames", *names]
        console.table(f"{measure} on held-out frames: last policy / constant predictor", header, rows)
        policy = read_policy(folder)
        predict = predictor(policy.spec, self.plan.layout, OnnxNetwork(policy.model))
        self._compare_with_constant(list(self.data.validate(predict).values()), names)
        if self._log_replay:
            own, straight = (self._log_replay.interventions(actor) for actor in (policy.actor(), None))
            console.say(
                f"In replay of {own['distance_m']:,.0f} held-out metres, the best policy needs {own['interventions']} "
                f"interventions, and steering straight needs {straight['interventions']}."
            )
        if "steer" in actions.names:
            diagnose(self.data, policy.spec, predict).write(folder / DIAGNOSIS_NAME)

    def _compare_with_constant(self, errors: list[ValidationError], names: Sequence[str]) -> None:
        owns, constants = (
            np.mean([getattr(error, guess) for error in errors], axis=0) for guess in ("policy", "constant")
        )
        pairs = zip(names, owns, constants, strict=True)
        worse = [
            f"{name} ({own:.3f} against {other:.3f})" for name, own, other in pairs if own >= max(other, _NO_ERROR)
        ]
        if not worse:
            return
        sentences = [
            f"On held-out frames, the best policy's error is no less than a constant's for {', '.join(worse)}.",
            "Train for longer, record more, or add an input that the demonstrator used and the network lacks.",
        ]
        if any(item.startswith("steer ") for item in worse):
            sentences.append("Jerky steering is hard to predict frame by frame, so judge that by `coach replay`.")
        console.warn(" ".join(sentences))

    def describe_learning_sources(self) -> str:
        return (
            f"{self.data.training_frames:,} frames of {', '.join(str(part.store.folder) for part in self.data.parts)}"
        )


def _demonstrations(agent: AgentParameters) -> type[Demonstrations]:
    return Drives if agent.learns_driving else Demonstrations


def find_dataset(plan: Plan) -> Store:
    """The default one is recorded if it is absent."""
    memory = cast(DatasetParameters, plan.agent.dataset_parameters)
    named, default = memory.load_memory_from_file_path, memory.default_dataset_path
    if named is None and default is not None:
        return Store(default_dataset(plan.acting_domain, plan.pipelines, plan.agent, Path(default).expanduser()))

    path = Path(named or "DATASET").expanduser()
    if named and path.exists():
        return open_any(path)
    if not plan.domain.environment:
        cause = f"{path} does not exist" if named else "This preset has no recording of its own"
        raise InputError(f"{cause}. Give --dataset a dataset, or the folder or archive of a recording.")
    target = shlex.quote(str(path))
    raise InputError(
        f"{f'{path} does not exist' if named else 'The preset names no dataset'}. "
        "Convert a recording, or record the expert:\n"
        f"  coach convert RECORDING -o {target}\n"
        f"  coach collect -p {shlex.quote(plan.preset)} -o {target} --frames 50000"
        + ("" if named else "\nThen train with --dataset DATASET.")
    )
