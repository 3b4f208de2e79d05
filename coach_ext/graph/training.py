"""A training run from start to end: its agent and first weights, the schedule, and what follows it."""

import contextlib
from typing import Any

from coach_ext.agents.agent import Agent
from coach_ext.agents.diagnosis import diagnose
from coach_ext.agents.drives import Drives
from coach_ext.agents.imitation import Imitation
from coach_ext.core import console
from coach_ext.graph.agents import check_cluster, make_agent
from coach_ext.graph.checkpoints import Progress
from coach_ext.graph.dagger import Rounds
from coach_ext.graph.export import export
from coach_ext.graph.plan import Plan
from coach_ext.graph.recording import recorder_of
from coach_ext.graph.run import Run, RunOptions, open_run
from coach_ext.graph.run_folder import DIAGNOSIS_NAME, EXPORT_NAME
from coach_ext.graph.start import find_start, load_start
from coach_ext.graph.testing import test_best_policy
from coach_ext.graph.trainer import Trainer
from coach_ext.parameters.agent import RoundParameters
from coach_ext.policy.saved import read_policy


def train(plan: Plan, options: RunOptions) -> dict[str, Any]:
    if options.cluster:
        check_cluster(plan, options.cluster)
    with contextlib.ExitStack() as held:
        return _train(plan, options, held)


def _train(plan: Plan, options: RunOptions, held: contextlib.ExitStack) -> dict[str, Any]:
    start = find_start(plan, options.restore)
    progress = start.restored.progress if start.restored else Progress(0)
    progress.seed = progress.seed if options.seed is None else options.seed
    if recorder := recorder_of(plan) if isinstance(plan.agent, RoundParameters) else None:
        recorder.prepare()
    agent = make_agent(plan, options, progress.seed, held)
    load_start(start, agent, plan)
    data = agent.data if isinstance(agent, Imitation) else None
    with open_run(plan, options, progress, agent.contract.data_origin, agent.signals) as run:
        rounds = None
        if recorder and isinstance(plan.agent, RoundParameters) and isinstance(agent, Imitation):
            rounds = Rounds(run, plan.agent, agent, recorder)
        opening = _opening(run, agent)
        trainer = Trainer(run, agent, rounds, options)
        if start.restored and start.path:
            trainer.carry_over(start.restored, start.path)
        console.say(opening)
        trainer.follow_schedule()
        if isinstance(data, Drives) and (diagnosis := diagnose(data, read_policy(run.folder))):
            diagnosis.write(run.folder / DIAGNOSIS_NAME)
        if options.export:
            export(run.folder, run.folder / EXPORT_NAME)
        test_best_policy(run)
        return run.finish()


def _opening(run: Run, agent: Agent) -> str:
    layout, source = run.plan.network_layout, run.label
    if isinstance(agent, Imitation):
        source = (
            f"{agent.data.training_frames:,} frames of {', '.join(str(part.store.folder) for part in agent.data.parts)}"
        )
    return f"Training {f'{layout.trainable_weights:,} weights ' if layout else ''}on {source}, in {run.folder}."
