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
from coach_ext.benchmarks.folder import BenchmarkResult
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
from coach_ext.graph.run_folder import EXPORT_NAME, SUITE_METRICS, TEST_FOLDER, continued_run, result_in
from coach_ext.graph.trainer import Trainer
from coach_ext.networks.resnet import read_pretrained
from coach_ext.policy.history import History, Places
from coach_ext.policy.saved import (
    LAST_NAME,
    USE_ANOTHER,
    find_checkpoint,
    read_history,
    read_policy,
    trained_checkpoint,
)

#: Every run is tested in the worlds of this seed, so that runs differ in their policies alone.
TEST_SEED = 0


@dataclass(frozen=True)
class Start:
    #: The file of `restored` or of `initial`.
    path: Path | None = None
    restored: Checkpoint | None = None
    initial: Checkpoint | None = None
    pretrained: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)


def find_start(plan: Plan, restore: Path | None) -> Start:
    """Reads all that is needed, so that a missing file is reported before any work."""
    if restore:
        path = find_checkpoint(restore, LAST_NAME)
        return Start(path, restored=read_checkpoint(path))
    if not (network := plan.agent.main_network):
        return Start()
    pretrained = {name: read_pretrained(layer) for name, layer in plan.layout.pretrained().items()}
    if not network.initial_policy:
        return Start(pretrained=pretrained)
    named = network.initial_policy
    source = (
        named.trained_run(plan.domain.environment, "initial policy", plan.domain.level)
        if isinstance(named, Experiment)
        else Path(named)
    )
    try:
        path = trained_checkpoint(source.expanduser())
        return Start(path, initial=read_checkpoint(path), pretrained=pretrained)
    except InputError as error:
        raise network.error("initial_policy", str(error)) from None


def load_start(start: Start, agent: Agent, plan: Plan) -> None:
    if start.restored:
        with reading(start.path, USE_ANOTHER):
            try:
                agent.restore(start.restored.state)
            except InputError as error:
                raise InputError(f"{start.path} cannot be restored: {error}.") from None
    if not (parameters := plan.agent.main_network):
        return
    for block, tensors in start.pretrained.items():
        agent.model.network.load_resnet(block, tensors)
    if start.initial:
        loaded = (network := agent.model.network).load_blocks(start.initial.state)
        fresh = [name for name in plan.layout.stacks() if name not in loaded]
        if stuck := sorted(plan.layout.frozen.intersection(fresh) - start.pretrained.keys()):
            raise parameters.error("frozen", f"{start.path} has no {stuck[0]!r} of this shape. Match it, or train it.")
        if not any(network.blocks[name].weights for name in loaded):
            raise parameters.error("initial_policy", f"no block of {start.path} fits this network. Use its own preset.")
        if not agent.spec.data_spaces and start.path:  # Evolution has no data of its own.
            origin = read_policy(start.path).spec
            agent.spec = replace(
                agent.spec,
                data_spaces=origin.data_spaces,
                data_origin=origin.data_origin,
                top_speed_mps=origin.top_speed_mps,
            )
        console.say(f"Fine-tuning {start.path}." + (f" Not taken from it: {', '.join(fresh)}." if fresh else ""))


def _history(start: Start, agent: Agent, plan: Plan) -> History:
    """Return all that the run's policies have learnt from: its data, its first weights, and its own episodes."""
    history = agent.spec.history
    if not agent.learning_sources.datasets:
        history = History(Places())
    if start.path:
        earlier = read_history(start.path)
        history = history.after(earlier) if agent.learning_sources.datasets else earlier
    history = plan.domain.with_own_history(history, plan.agent, plan.schedule)
    return History() if history == History(Places()) else history


def _sources(plan: Plan, start: Start, agent: Agent, digests: dict[str, Any], changed: list[str]) -> dict[str, Any]:
    """Return what result.json says of the run's data, code and first weights."""
    data = [
        {"folder": str(store.folder), "frames": len(store), "sha256": store.digest}
        for store in agent.learning_sources.datasets
    ]
    if start.restored and start.path:  # The policies that it began from may be gone by now.
        earlier = result_in(start.path.resolve().parents[1])
        policies, changed = earlier.get("policies", {}), [*earlier.get("changes", []), *changed]
    else:
        policies = starting_policies(plan)
    code = {name: digests.get(name) for name in ("code_sha256", "environment_sha256")}
    return {"data": data, "policies": policies, "changes": changed} | code


def _trust_own_parts(plan: Plan) -> None:
    """The user has run these files by training with them, so the run's policies may import them later."""
    for _, part in own_parts([plan.agent, list(plan.spec.action_filters)]):
        if is_users(part):
            trust.remember_file_as_own(part.defining_file)


def train(plan: Plan, options: RunOptions) -> dict[str, Any]:
    kind = agent_class(plan.agent)
    check_training(plan)
    if options.cluster:
        kind.check_workers(plan, options.cluster)
    options = replace(options, restore=options.restore and continued_run(options.restore))
    start = find_start(plan, options.restore)
    progress = start.restored.progress if start.restored else Progress(0)
    parameters, continuation = run_parameters(plan), None
    if start.restored and start.path:
        stored = stored_provenance(start.restored, start.path)
        continuation = Continuation(
            start.path, start.restored, stored, parameters[WITHOUT_EFFECT], options.allows_changes
        )
    progress.seed = progress.seed if options.seed is None else options.seed
    settings = settings_provenance(parameters, progress.seed)
    if continuation:  # Before any dataset is recorded for settings that would be refused.
        continuation.require_same(settings)
    with interrupts.handled(signal.SIGINT), contextlib.ExitStack() as held:
        agent = kind(plan, progress.seed, held, options.cluster)
        digests = input_digests(plan, agent.learning_sources)
        if continuation:
            continuation.require_same(Provenance(digests))
            continuation.require_whole(agent, options.saves_replay)
        changed = continuation.accepted if continuation else []
        load_start(start, agent, plan)
        agent.spec = replace(agent.spec, history=_history(start, agent, plan))
        sources = _sources(plan, start, agent, digests, changed)
        run = held.enter_context(open_run(plan, options, progress, agent.spec.data_origin))
        run.sources = sources
        _trust_own_parts(plan)
        trainer = Trainer(run, agent, options, settings | digests)
        held.enter_context(trainer.saving_if_stopped())
        if start.restored:
            console.say(f"Restored {start.path}, at training step {progress.training_steps:,}.")
        size = f"{plan.layout.trainable_weights:,} weights " if plan.network_layout else ""
        console.say(f"Training {size}on {agent.describe_learning_sources() or run.label}, in {run.folder}.")
        trainer.begin(start.restored, start.path if start.restored else None, is_changed=bool(changed))
        trainer.follow_schedule()
        if options.export:
            export(run.folder, run.folder / EXPORT_NAME)
        if options.scores_afresh and run.ranking in (FITNESS, EVALUATION_REWARD):
            run.verdict["fresh_score"] = _fresh_score(run, agent)
        _test_best_policy(run)
        return run.finish()


def _fresh_score(run: Run, agent: Agent) -> float:
    """Score the best policy as its evaluations did, on episodes that are the same for every run and are no test's."""
    plan, seed = run.plan, fresh_seed(TEST_SEED, "sweep")
    found = evaluate(plan, read_policy(run.folder), plan.schedule.evaluation_steps, seed, run.folder, run.label)
    fitness = agent.fitness([plan.acting_domain.summary(result) for result in found.results])
    return found.reward if fitness is None else float(fitness)


def _test_best_policy(run: Run) -> None:
    """In the domain's final test, and against the reward threshold. Neither has a say in which policy is best."""
    plan, policy, seed = run.plan, read_policy(run.folder), run.progress.seed
    if plan.visualization.films and plan.schedule.evaluation_steps.num_steps and not run.video:
        found = run.best_evaluation or evaluate(plan, policy, plan.schedule.evaluation_steps, seed, run.folder)
        results, step = run.videos.best_first(found.results), run.progress.best_training_steps or 0
        if run.videos.of_policies:  # The video rules passed only other policies' episodes.
            run.videos.write(RunPhase.TEST, results[0], step)
        elif not run.best_evaluation:  # It was evaluated before the run was resumed.
            run.videos.offer(RunPhase.TEST, results, step)
    tested = plan.domain.final_test(ActorSpec.of(str(run.folder), policy), run.folder / TEST_FOLDER, TEST_SEED)
    if tested:
        run.verdict["test_suite"] = _suite_results(tested)
    if plan.target.min_reward_threshold is not None:
        _judge(run, plan.target.min_reward_threshold)
    elif run.evaluation and not tested:
        run.evaluation.print_table()


def _suite_results(results: list[BenchmarkResult]) -> dict[str, Any]:
    # As result.json gives them back.
    episodes, tested = json.loads(json.dumps([item for result in results for item in result.records()])), results[0]
    means = {name: scale * float(np.mean([item[name] for item in episodes])) for name, scale in SUITE_METRICS.items()}
    facts = {
        "name": tested.suite,
        "town": ", ".join(result.town for result in results),
        "backend_label": tested.backend_label,
        "seed": TEST_SEED,
    }
    return facts | means | {"episodes": episodes}


def _judge(run: Run, threshold: float) -> None:
    target, progress = run.plan.target, run.progress
    length, seed = EnvironmentEpisodes(target.test_episodes), fresh_seed(TEST_SEED)
    found = evaluate(run.plan, read_policy(run.folder), length, seed, run.folder, run.label, explores=False)
    console.say(f"The best policy, from step {progress.best_training_steps:,}, on fresh episodes: {found}.")
    most, needed = target.max_episodes_to_achieve_reward, progress.episodes_to_threshold
    in_time = most is None or (needed is not None and needed <= most)
    goal = f"the preset's threshold of {threshold:g}" + (f" within {most:,} episodes" if most else "")
    if passed := found.reward >= threshold and in_time:
        console.say(f"That meets {goal}.")
    else:
        console.warn(f"That misses {goal}. Train for longer, or with another --seed.")
    run.verdict |= {
        "test_reward": found.reward,
        "test_seed": TEST_SEED,
        "reward_threshold": threshold,
        "episodes_to_threshold": needed,
        "passed": passed,
    }
