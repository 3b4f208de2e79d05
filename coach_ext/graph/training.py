"""A training run from start to end: its first weights, its agent, the schedule, and the tests that follow."""

import contextlib
import json
import signal
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.agents.base import Agent, Plan
from coach_ext.agents.registry import agent_class
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core import console, interrupts, trust
from coach_ext.core.declared import is_users
from coach_ext.core.errors import InputError
from coach_ext.core.experiment import Experiment, own_parts
from coach_ext.core.provenance import Provenance
from coach_ext.core.schedules import EnvironmentEpisodes, RunPhase
from coach_ext.core.signals import EVALUATION_REWARD, FITNESS
from coach_ext.core.stored import reading
from coach_ext.environments.loop import ActorSpec
from coach_ext.graph.checkpoints import Checkpoint, Progress, read_checkpoint
from coach_ext.graph.continuing import Continuation, stored_provenance
from coach_ext.graph.export import export
from coach_ext.graph.plan import check_training
from coach_ext.graph.provenance import (
    WITHOUT_EFFECT,
    input_digests,
    run_parameters,
    settings_provenance,
    starting_policies,
)
from coach_ext.graph.run import Run, RunOptions, evaluate, fresh_seed, open_run
from coach_ext.graph.run_folder import EXPORT_NAME, SUITE_METRICS, TEST_FOLDER, continued_run, result_in, run_of
from coach_ext.graph.trainer import Trainer
from coach_ext.networks.learner import Learner
from coach_ext.networks.network import Network
from coach_ext.networks.parameters import NetworkParameters
from coach_ext.networks.resnet import read_pretrained
from coach_ext.policy.history import History, Places
from coach_ext.policy.saved import (
    LAST_NAME,
    USE_ANOTHER,
    SavedPolicy,
    find_checkpoint,
    read_history,
    read_policy,
    trained_checkpoint,
)

#: Every run is tested in the worlds of this seed, so that runs differ in their policies alone.
TEST_SEED = 0


@dataclass(frozen=True)
class Start:
    """What a run starts from. It is empty for a run that starts from random weights."""

    #: The file of `restored` or of `initial`.
    path: Path | None = None
    #: The checkpoint that the run continues.
    restored: Checkpoint | None = None
    #: The checkpoint whose weights a new run fine-tunes.
    initial: Checkpoint | None = None
    #: The tensors of each pretrained ResNet, by the name of its block.
    pretrained: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)


def train(plan: Plan, options: RunOptions) -> dict[str, Any]:
    """Train a plan in a run folder, and test its best policy. Returns what `BasicRLGraphManager.improve` does."""
    agent_type = agent_class(plan.agent)
    check_training(plan)
    if options.cluster:
        agent_type.check_workers(plan, options.cluster)
    if options.restore:
        options = replace(options, restore=continued_run(options.restore))
    start = find_start(plan, options.restore)
    parameters = run_parameters(plan)
    continuation = _continuation(start, parameters[WITHOUT_EFFECT], options.allows_changes)
    progress = start.restored.progress if start.restored else Progress(seed=0)
    if options.seed is not None:
        progress.seed = options.seed
    settings = settings_provenance(parameters, progress.seed)
    if continuation:  # Before any dataset is recorded for settings that would be refused.
        continuation.require_same(settings)

    with interrupts.handled(signal.SIGINT), contextlib.ExitStack() as held:
        agent = agent_type(plan, progress.seed, held, options.cluster)
        digests = input_digests(plan, agent.learning_sources)
        if continuation:
            continuation.require_same(Provenance(digests))
            continuation.require_whole(agent, options.saves_replay)
        changes = continuation.accepted if continuation else []
        load_start(start, agent, plan)
        agent.spec = replace(agent.spec, history=_history(start, agent, plan))
        sources = _sources(plan, start, agent, digests, changes)

        run = held.enter_context(open_run(plan, options, progress, agent.spec.data_origin))
        run.sources = sources
        _trust_own_parts(plan)
        trainer = Trainer(run, agent, options, settings | digests)
        held.enter_context(trainer.saving_if_stopped())
        _announce(run, agent, start)
        restored_path = start.path if start.restored else None
        trainer.begin(start.restored, restored_path, is_changed=bool(changes))
        trainer.follow_schedule()

        if options.export:
            export(run.folder, run.folder / EXPORT_NAME)
        if options.scores_afresh and run.ranking in (FITNESS, EVALUATION_REWARD):
            run.verdict["fresh_score"] = _fresh_score(run, agent)
        _test_best_policy(run)
        return run.finish()


def find_start(plan: Plan, restore: Path | None) -> Start:
    """Read all that a run starts from, so that a missing file is reported before any work.

    An initial policy that is given as a preset is trained here, unless a run of it is kept.
    """
    if restore:
        path = find_checkpoint(restore, LAST_NAME)
        return Start(path, restored=read_checkpoint(path))
    network = plan.agent.main_network
    if not network:
        return Start()
    pretrained = {name: read_pretrained(layer) for name, layer in plan.layout.pretrained().items()}
    if not network.initial_policy:
        return Start(pretrained=pretrained)

    if isinstance(network.initial_policy, Experiment):
        source = network.initial_policy.trained_run(plan.domain.environment, "initial policy", plan.domain.level)
    else:
        source = Path(network.initial_policy)
    try:
        path = trained_checkpoint(source.expanduser())
        return Start(path, initial=read_checkpoint(path), pretrained=pretrained)
    except InputError as error:
        raise network.error("initial_policy", str(error)) from None


def load_start(start: Start, agent: Agent, plan: Plan) -> None:
    """Give an agent the state or the weights that its run starts from."""
    if start.restored:
        with reading(start.path, USE_ANOTHER):
            try:
                agent.restore(start.restored.state)
            except InputError as error:
                raise InputError(f"{start.path} cannot be restored: {error}.") from None
    parameters = plan.agent.main_network
    if not parameters:
        return
    for block, tensors in start.pretrained.items():
        _network_of(agent, parameters).load_resnet(block, tensors)
    if start.initial:
        _load_initial_policy(start, agent, plan, parameters)


def _network_of(agent: Agent, parameters: NetworkParameters) -> Network:
    if not isinstance(agent.model, Learner):
        reason = f"{type(agent).__name__} has a model of its own, which takes no initial or pretrained weights."
        raise parameters.error("", f"{reason} Load them in the agent.")
    return agent.model.network


def _load_initial_policy(start: Start, agent: Agent, plan: Plan, parameters: NetworkParameters) -> None:
    """Copy each block of the initial policy that fits the agent's network. The others keep their first weights."""
    assert start.initial and start.path
    network = _network_of(agent, parameters)
    loaded = network.load_blocks(start.initial.state)
    not_loaded = [name for name in plan.layout.stacks() if name not in loaded]
    frozen_at_random = [name for name in not_loaded if name in plan.layout.frozen and name not in start.pretrained]
    if frozen_at_random:
        block = min(frozen_at_random)
        raise parameters.error("frozen", f"{start.path} has no {block!r} of this shape. Match it, or train it.")
    if not any(network.blocks[name].weights for name in loaded):
        raise parameters.error("initial_policy", f"no block of {start.path} fits this network. Use its own preset.")

    if not agent.spec.data_spaces:  # Evolution has no data of its own.
        initial_spec = read_policy(start.path).spec
        agent.spec = replace(
            agent.spec,
            data_spaces=initial_spec.data_spaces,
            data_origin=initial_spec.data_origin,
            top_speed_mps=initial_spec.top_speed_mps,
        )
    message = f"Fine-tuning {start.path}."
    if not_loaded:
        message += f" Not taken from it: {', '.join(not_loaded)}."
    console.say(message)


def _continuation(start: Start, without_effect: list[str], allows_changes: bool) -> Continuation | None:
    """Return the checks on a run that continues another, or None for a new run."""
    if not start.restored or not start.path:
        return None
    stored = stored_provenance(start.restored, start.path)
    return Continuation(start.path, start.restored, stored, without_effect, allows_changes)


def _history(start: Start, agent: Agent, plan: Plan) -> History:
    """Return all that the run's policies have learnt from: its data, its first weights, and its own episodes."""
    has_data = bool(agent.learning_sources.datasets)
    nothing_yet = History(Places())
    history = agent.spec.history if has_data else nothing_yet
    if start.path:
        earlier = read_history(start.path)
        history = history.after(earlier) if has_data else earlier
    history = plan.domain.with_own_history(history, plan.agent, plan.schedule)
    if history == nothing_yet:  # It has learnt from no dataset and in no town, so nothing is known.
        return History()
    return history


def _sources(
    plan: Plan, start: Start, agent: Agent, digests: dict[str, object], changes: list[str]
) -> dict[str, object]:
    """Return what result.json says of the run's data, code and first weights, and of the changes it went on with."""
    data = [
        {"folder": str(store.folder), "frames": len(store), "sha256": store.digest}
        for store in agent.learning_sources.datasets
    ]
    if start.restored and start.path:  # The policies that it began from may be gone.
        earlier_result = result_in(run_of(start.path))
        policies = earlier_result.get("policies", {})
        changes = [*earlier_result.get("changes", []), *changes]
    else:
        policies = starting_policies(plan)
    return {
        "data": data,
        "policies": policies,
        "changes": changes,
        "code_sha256": digests.get("code_sha256"),
        "environment_sha256": digests.get("environment_sha256"),
    }


def _trust_own_parts(plan: Plan) -> None:
    """Let the run's policies import the user's files later, since the user runs those files by training with them."""
    for _, part in own_parts([plan.agent, list(plan.spec.action_filters)]):
        if is_users(part):
            trust.remember_file_as_own(part.defining_file)


def _announce(run: Run, agent: Agent, start: Start) -> None:
    if start.restored:
        console.say(f"Restored {start.path}, at training step {run.progress.training_steps:,}.")
    layout = run.plan.network_layout
    size = f"{layout.trainable_weights:,} weights " if layout else ""
    console.say(f"Training {size}on {agent.describe_learning_sources() or run.label}, in {run.folder}.")


def _fresh_score(run: Run, agent: Agent) -> float:
    """Score the best policy as its evaluations did, on episodes that are the same for every run and are no test's."""
    plan = run.plan
    seed = fresh_seed(TEST_SEED, "sweep")
    evaluation = evaluate(plan, read_policy(run.folder), plan.schedule.evaluation_steps, seed, run.folder, run.label)
    fitness = agent.fitness([plan.acting_domain.summary(result) for result in evaluation.results])
    return evaluation.reward if fitness is None else float(fitness)


def _test_best_policy(run: Run) -> None:
    """Put the best policy to the domain's final test and the reward threshold. Neither had a say in choosing it."""
    plan = run.plan
    policy = read_policy(run.folder)
    if plan.visualization.films and plan.schedule.evaluation_steps.num_steps and not run.video:
        _film_best_policy(run, policy)
    actor = ActorSpec.of(str(run.folder), policy)
    test_results = plan.domain.final_test(actor, run.folder / TEST_FOLDER, TEST_SEED)
    if test_results:
        run.verdict["test_suite"] = _suite_results(test_results)
    if plan.target.min_reward_threshold is not None:
        _judge(run, plan.target.min_reward_threshold)
    elif run.evaluation and not test_results:
        run.evaluation.print_table()


def _film_best_policy(run: Run, policy: SavedPolicy) -> None:
    """Make up for the video that the best policy lacks, unless the video rules pass no evaluation's episode at all."""
    length = run.plan.schedule.evaluation_steps
    evaluation = run.best_evaluation or evaluate(run.plan, policy, length, run.progress.seed, run.folder)
    results = run.videos.best_first(evaluation.results)
    step = run.progress.best_training_steps or 0
    if run.videos.of_policies:  # The video rules passed only other policies' episodes.
        run.videos.write(RunPhase.TEST, results[0], step)
    elif not run.best_evaluation:  # It was evaluated before the run was resumed.
        run.videos.offer(RunPhase.TEST, results, step)


def _suite_results(results: list[BenchmarkResult]) -> dict[str, object]:
    """Return the "test_suite" of result.json, from the final test's result in each town."""
    records = [record for result in results for record in result.rows()]
    episodes = json.loads(json.dumps(records))  # The caller gets them as result.json gives them back.
    means = {}
    for name, scale in SUITE_METRICS.items():
        means[name] = scale * float(np.mean([episode[name] for episode in episodes]))
    return {
        "name": results[0].suite,
        "town": ", ".join(result.town for result in results),
        "backend_label": results[0].backend_label,
        "seed": TEST_SEED,
        **means,
        "episodes": episodes,
    }


def _judge(run: Run, threshold: float) -> None:
    """Play the best policy on fresh episodes, and put in the run's verdict whether it meets the preset's target."""
    target = run.plan.target
    length = EnvironmentEpisodes(target.test_episodes)
    seed = fresh_seed(TEST_SEED)
    evaluation = evaluate(run.plan, read_policy(run.folder), length, seed, run.folder, run.label, explores=False)
    console.say(f"The best policy, from step {run.progress.best_training_steps:,}, on fresh episodes: {evaluation}.")

    episodes_allowed = target.max_episodes_to_achieve_reward
    episodes_needed = run.progress.episodes_to_threshold
    is_in_time = episodes_allowed is None or (episodes_needed is not None and episodes_needed <= episodes_allowed)
    has_passed = evaluation.reward >= threshold and is_in_time
    goal = f"the preset's threshold of {threshold:g}"
    if episodes_allowed:
        goal += f" within {episodes_allowed:,} episodes"
    if has_passed:
        console.say(f"That meets {goal}.")
    else:
        console.warn(f"That misses {goal}. Train for longer, or with another --seed.")
    run.verdict |= {
        "test_reward": evaluation.reward,
        "test_seed": TEST_SEED,
        "reward_threshold": threshold,
        "episodes_to_threshold": episodes_needed,
        "passed": has_passed,
    }
