"""The one imitation learner, for drivers, tasks and teams. Its heads say what it learns from, and by which loss."""

import functools
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from coach_ext.agents.base import Agent, Inputs, Plan
from coach_ext.agents.imitation import closing_report
from coach_ext.agents.imitation.dagger import Rounds
from coach_ext.agents.imitation.data_parallel import DataParallel
from coach_ext.agents.imitation.demonstrations import ALL, Demonstrations, ValidationError, WeightedDataset, predictor
from coach_ext.agents.imitation.diagnosis import DIAGNOSIS_NAME, diagnose
from coach_ext.agents.imitation.drives import Drives, top_speed_mps
from coach_ext.agents.imitation.history import history_of
from coach_ext.core import console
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
from coach_ext.parameters.agent import AgentParameters, CloningParameters, DatasetParameters, ImitationParameters
from coach_ext.policy.history import Places
from coach_ext.policy.runtime import OnnxNetwork, PolicyActor
from coach_ext.policy.saved import SavedPolicy, read_policy
from coach_ext.policy.spec import PolicySpec
from coach_ext.workers.pool import Cluster, open_pool

_METRES_PER_KM = 1000
_GIVE_A_DATASET = "Give --dataset a dataset, or the folder or archive of a recording."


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

    parameters: CloningParameters
    model: Learner
    data: Demonstrations

    # `parameters` is left untyped, so that an override may annotate it with its own class.
    @classmethod
    def loss(cls, parameters: Any, network: Network, batch: Tensors) -> Tensors:
        """Return the parts of a `batch`'s loss, by the names under which they are logged: by default, each head's."""
        return network.losses(batch)

    @classmethod
    def check(cls, plan: Plan) -> None:
        parameters = cast(CloningParameters, plan.agent)
        for head_layout in plan.layout.heads.values():
            head = head_layout.head
            if not head.targets():
                raise head.error("", "it learns from rewards, and this agent has none. Use PolicyHeadParameters.")
        sees_colour = any(plan.pipelines[name].frame.is_colour_image for name in plan.layout.inputs)
        if parameters.augmentation and not sees_colour:
            raise parameters.error("augmentation", "the network takes no colour image for it to change. Use None.")
        _demonstrations_class(parameters).check(plan)

    @classmethod
    def check_workers(cls, plan: Plan, cluster: Cluster) -> None:
        workers = cluster.cpus
        if not workers:
            raise InputError("Cloning on a cluster divides each batch among its workers. Say how many with -n.")
        parameters = cast(CloningParameters, plan.agent)
        network = parameters.main_network
        command = plan.layout.command
        class_names = plan.layout.spaces[command].names if command else (ALL,)

        # Each worker needs a row of every class.
        smallest_batch = workers * len(class_names)
        if network.batch_size < smallest_batch:
            raise network.error("batch_size", f"it is too small for {workers} workers. Use {smallest_batch} or more.")
        class_rows = _demonstrations_class(parameters).class_rows(parameters, class_names)
        if min(class_rows) < workers:
            raise network.error("batch_size", f"a class has fewer rows than the {workers} workers. Raise it.")
        if network.mixed_precision:
            raise network.error(
                "mixed_precision", "workers compute in float32. Leave it out, or use one machine's GPUs."
            )

    @classmethod
    def find_learning_sources(cls, plan: Plan) -> Inputs:
        # The expert is found first, so that a missing one is reported before any recording.
        expert = None
        if plan.agent.round_parameters:
            expert = plan.acting_domain.expert(plan.agent.demonstration_settings.expert)
        memory = cast(DatasetParameters, plan.agent.dataset_parameters)
        try:
            mixed = [open_any(Path(path).expanduser()) for path in memory.mixed_datasets]
        except InputError as error:
            raise memory.error("mixed_datasets", str(error)) from None
        datasets = [find_dataset(plan), *mixed]
        for store in datasets:
            if plan.spec.has_follower and store.manifest.has_borrowed_path:
                raise InputError(
                    f"The teacher of {store.folder} gave no path, so a path head would learn the scripted expert's "
                    'instead. Use a head that learns the controls, or record a teacher that also returns "path" and '
                    '"wanted_speed".'
                )
        return Inputs(datasets, expert)

    @classmethod
    def check_dataset(cls, plan: Plan) -> None:
        stores = cls.find_learning_sources(plan).datasets
        data = _demonstrations_class(cast(CloningParameters, plan.agent))(plan, _weighted_datasets(plan, stores), 0)
        history_of(plan, stores, data.held_out[: len(stores[0])])
        console.say(f"{stores[0].folder} has {stores[0].manifest.size_in_words}.")

    def build(self) -> None:
        self._rounds = self._new_rounds()
        self._recorded_parts = _weighted_datasets(self.plan, self.learning_sources.datasets)
        self._set_data(rounds=[])
        for store in self.learning_sources.datasets:
            store.verify()
        self.spec = self._spec_with_data_facts()
        self._build_learner()
        #: The errors of the latest validation, by class.
        self._errors: dict[str, ValidationError] = {}
        self._log_replay = self._held_out_log_replay()
        self.evaluates_first = bool(self._log_replay and self.parameters.main_network.initial_policy)

    def _new_rounds(self) -> Rounds | None:
        """Return DAgger's rounds, or None for plain cloning."""
        round_parameters = self.parameters.round_parameters
        expert = self.learning_sources.expert
        if not (round_parameters and expert):
            return None
        return Rounds(self.plan, round_parameters, expert, self.seed)

    def _set_data(self, rounds: list[WeightedDataset]) -> None:
        """Draw batches from the recorded datasets together with these rounds of DAgger."""
        demonstrations_class = _demonstrations_class(self.parameters)
        self.data = demonstrations_class(self.plan, self._recorded_parts + rounds, self.seed)
        self.labelled_steps = sum(len(part.store) for part in rounds)

    def _spec_with_data_facts(self) -> PolicySpec:
        """Return the policy's spec, completed with what a saved policy remembers of its training data."""
        stores = self.learning_sources.datasets
        main = stores[0]
        origin = main.manifest.source.get("simulator", "")
        if main.manifest.source.get("variety"):
            origin += RANDOMISED_SUFFIX
        history = history_of(self.plan, stores, self.data.held_out[: len(main)])
        teacher = self.learning_sources.expert
        if teacher:  # What it has learnt of a suite's routes reaches the student through the rounds.
            history = replace(history, places=history.places | Places(routes=teacher.places.routes))
        return replace(
            self.plan.spec,
            data_spaces=main.fields,
            data_origin=origin,
            top_speed_mps=top_speed_mps(self.data),
            history=history,
        )

    def _build_learner(self) -> None:
        """Make `model`, and on a cluster the workers that find its gradients."""
        loss = functools.partial(type(self).loss, self.parameters)
        make_learner = functools.partial(Learner, self.parameters.main_network, self.plan.layout, self.seed, loss)
        pool = self._held.enter_context(open_pool(self._cluster))
        self.model = make_learner(mirrored=not pool)

        normalised_fields = self.model.network.normalised_fields
        if normalised_fields:  # A checkpoint or an initial policy is loaded later, and brings its own statistics.
            self.model.network.fit_statistics(self.data.sample(normalised_fields))

        self._workers: DataParallel | None = None
        if pool and self._cluster and self._cluster.cpus:
            self._workers = DataParallel(self.model, make_learner, pool, self._cluster.cpus, self.seed)

    def _held_out_log_replay(self) -> LogReplay | None:
        """Return a log replay of the held-out frames, if the preset asks for one and the recording allows it."""
        is_wanted = getattr(self.parameters, "replay_validation", False)  # Only the driving agents have the field.
        if not is_wanted or not self.data.held_out.any():
            return None
        store = self.data.store
        held_out = self.data.held_out[: len(store)]
        try:
            return LogReplay(store, declared_vehicle(store), self.spec.pipelines, self.spec.actions, held_out)
        except InputError as error:
            console.say(
                f"Note: the held-out frames cannot be replayed, so the validation error ranks the policies. {error}"
            )
            return None

    def lacking_in(self, run: Path, steps: int) -> str | None:
        return self._rounds.lacking_in(run, steps) if self._rounds else None

    def begin(self, folder: Path, earlier_run: Path | None) -> None:
        if self._rounds:
            self._rounds.begin(folder, earlier_run, self.model.steps)
            self._set_data(self._rounds.datasets())

    def between_steps(self, save: Callable[[], SavedPolicy]) -> None:
        if self._rounds and self._rounds.is_due(self.model.steps):
            # Saved first, so that an interrupted round resumes with the policy that began it.
            policy = save()
            self._rounds.play(policy, self.model.steps)
            self._set_data(self._rounds.datasets())

    def train(self, environment_steps: int) -> Row:
        batch = self.data.batch(self.model.steps)
        if self._workers:
            return self._workers.train(batch)
        return self.model.train(batch)

    def validate(self) -> Row:
        """Return the policy's and a constant's errors on held-out frames, and any interventions in log replay."""
        self._errors = self.data.validate(predictor(self.spec, self.plan.layout, self.model.outputs))
        row = Row()
        if self._errors:
            row |= _error_signals(VALIDATION_ERROR, {name: error.policy for name, error in self._errors.items()})
            row |= _error_signals(CONSTANT_ERROR, {name: error.constant for name, error in self._errors.items()})
        if self._log_replay:
            score = self._log_replay.interventions(PolicyActor(self.spec, self.model.outputs))
            row[INTERVENTIONS] = _METRES_PER_KM * score["interventions"] / score["distance_m"]
        return row

    def finish(self, folder: Path) -> None:
        if not self._errors:  # A resumed run may have had nothing left to do, and so not have validated.
            self.validate()
        if not self._errors:  # No frame is held out.
            return
        actions = self.spec.actions
        closing_report.print_errors(self._errors, actions)

        best = read_policy(folder)
        predict = predictor(best.spec, self.plan.layout, OnnxNetwork(best.model))
        closing_report.warn_unless_better_than_constant(self.data.validate(predict), actions)
        if self._log_replay:
            closing_report.print_interventions(self._log_replay, best)
        if "steer" in actions.names:
            diagnose(self.data, best.spec, predict).write(folder / DIAGNOSIS_NAME)

    def describe_learning_sources(self) -> str:
        folders = ", ".join(str(part.store.folder) for part in self.data.parts)
        return f"{self.data.training_frames:,} frames of {folders}"


def _error_signals(signal: str, errors_by_class: dict[str, np.ndarray]) -> Row:
    """Return each class's mean error over the actions as "<signal>/<class>", and the mean of those as `signal`."""
    class_means = {f"{signal}/{name}": float(errors.mean()) for name, errors in errors_by_class.items()}
    overall = {signal: float(np.mean(list(class_means.values())))}
    if ALL in errors_by_class:  # The only class would repeat the overall mean.
        return overall
    return overall | class_means


def _demonstrations_class(parameters: AgentParameters) -> type[Demonstrations]:
    return Drives if parameters.learns_driving else Demonstrations


def _weighted_datasets(plan: Plan, stores: Sequence[Store]) -> list[WeightedDataset]:
    """Return the main dataset, whose weight is 1, and then the mixed ones."""
    weights = [1.0, *cast(CloningParameters, plan.agent).memory.mixed_datasets.values()]
    return [_with_hindsight_labels(plan, WeightedDataset(*pair)) for pair in zip(stores, weights, strict=True)]


def _with_hindsight_labels(plan: Plan, part: WeightedDataset) -> WeightedDataset:
    """Return the dataset with the path and the wanted speed added, if a head learns them and it lacks them."""
    lacking_fields = plan.batch_pipelines.keys() - part.store.fields.keys()
    if lacking_fields.isdisjoint(HINDSIGHT_LABELS):
        return part
    track = read_track(part.store, declared_vehicle(part.store))
    opening = f"The path and the wanted speed are those that {part.store.folder} went on to drive."
    console.say(" ".join([opening, *track.notes]))
    return replace(part, store=with_hindsight(part.store, track), label_reach=path_reaches(track))


def find_dataset(plan: Plan) -> Store:
    """Open the dataset that the preset names, or else its default dataset, which is recorded if it is absent."""
    memory = cast(DatasetParameters, plan.agent.dataset_parameters)
    named = memory.load_memory_from_file_path
    if named is None and memory.default_dataset_path is not None:
        default_path = Path(memory.default_dataset_path).expanduser()
        return Store(default_dataset(plan.acting_domain, plan.pipelines, plan.agent, default_path))
    if not named:
        raise _no_dataset_error(plan)
    path = Path(named).expanduser()
    if not path.exists():
        raise _absent_dataset_error(plan, path)
    return open_any(path)


def _no_dataset_error(plan: Plan) -> InputError:
    if not plan.domain.environment:
        return InputError(f"This preset has no recording of its own. {_GIVE_A_DATASET}")
    remedy = _how_to_make_dataset(plan, "DATASET")
    return InputError(f"The preset names no dataset. {remedy}\nThen train with --dataset DATASET.")


def _absent_dataset_error(plan: Plan, path: Path) -> InputError:
    remedy = _how_to_make_dataset(plan, str(path)) if plan.domain.environment else _GIVE_A_DATASET
    return InputError(f"{path} does not exist. {remedy}")


def _how_to_make_dataset(plan: Plan, folder: str) -> str:
    output = shlex.quote(folder)
    return (
        "Convert a recording, or record the expert:\n"
        f"  coach convert RECORDING -o {output}\n"
        f"  coach collect -p {shlex.quote(plan.preset)} -o {output} --frames 50000"
    )
