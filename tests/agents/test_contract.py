"""What every agent must do: build, learn a tiny task, save, load, and act the same."""

from pathlib import Path

import numpy as np
import pytest

import coach_ext as coach
from coach_ext.core.spaces import EPISODE_START
from coach_ext.graph import trainer
from coach_ext.graph.checkpoints import read_checkpoint
from coach_ext.graph.manager import plan_of
from coach_ext.graph.run_folder import CURVE_NAME
from coach_ext.parameters.agent import AgentParameters
from coach_ext.policy.runtime import PolicyActor
from tests import toy_tasks as toy
from tests.support import DAGGER_LINES, csv_rows, tiny_preset_with


def driver(*lines):
    graph = coach.load_preset(tiny_preset_with(Path(), *lines))
    graph.schedule_params = coach.ScheduleParameters(
        improve_steps=coach.TrainingSteps(150),
        steps_between_evaluation_periods=coach.TrainingSteps(150),
        evaluation_steps=coach.EnvironmentEpisodes(0),
    )
    graph.agent_params.network_wrappers["main"].learning_rate = 0.005
    return graph


def rainbow():
    memory = coach.PrioritizedExperienceReplayParameters(max_size=300)
    return toy.dqn(coach.DuelingQHeadParameters(scheme=[coach.Dense(8)]), double=True, memory=memory)


#: A preset, and the range of its reward. Chance earns 5/3 of 5 in Cue. A driver is judged by its loss.
CASES = {
    "DQN": (lambda: toy.preset(toy.dqn()), (5, 5)),
    "double, dueling, prioritised DQN": (lambda: toy.preset(rainbow(), kind="dict"), (5, 5)),
    "actor-critic": (lambda: toy.preset(toy.actor_critic(), kind="multi_binary"), (5, 5)),
    "NES": (lambda: toy.preset(toy.evolution(episodes_per_candidate=3), steps=30, kind="discrete"), (5, 5)),
    "SAC": (lambda: toy.preset(toy.soft(), steps=800, continuous=True), (4.3, 5)),
    "MBPO": (lambda: toy.preset(toy.model_based(), steps=800, continuous=True), (4.3, 5)),
    "GAIL": (
        lambda: toy.preset(toy.adversarial(discriminator_learning_rate=0.01), steps=2500, continuous=True),
        (4, 5),
    ),
    "a preset's own": (lambda: toy.preset(toy.custom()), (5, 5)),
    "tabular Q": (lambda: toy.preset(toy.tabular()), (5, 5)),
    "random": (lambda: toy.preset(coach.RandomAgentParameters(), steps=1), (1, 2.4)),
    "cloning": (lambda: toy.preset(toy.cloning()), (5, 5)),
    "continuous cloning": (lambda: toy.preset(toy.cloning(), continuous=True), (4.7, 5)),
    "team cloning": (lambda: toy.preset(toy.cloning(toy.add_the_cues), "Relay"), (1.5, 1.5)),
    "continuous team": (lambda: toy.preset(toy.cloning(toy.add_the_cues), "Relay", continuous=True), (1.4, 1.5)),
    "DAgger": (lambda: toy.preset(toy.dagger()), (5, 5)),
    "CIL": (driver, None),
    "driving DAgger": (
        lambda: driver(*DAGGER_LINES, "graph_manager.agent_params.steps_between_rounds.num_steps = 80"),
        None,
    ),
}


def test_every_agent_has_a_case():
    public = {kind for name in coach.__all__ if isinstance(kind := getattr(coach, name), type)}
    kinds = {type(make().agent_params) for make, _ in CASES.values()}
    assert kinds - {toy.Bandit} | {toy.Bandit.__base__, coach.NetworkAgentParameters} == {
        kind for kind in public if issubclass(kind, AgentParameters)
    }


def observations(graph, dataset):
    """As a program has them, and as a batch."""
    plan = plan_of(graph)
    if not plan.spec.task:
        frames = coach.open_dataset(dataset)[::40]
        return frames, {
            name: np.array([frame[name] for frame in frames], item.stored.dtype)
            for name, item in plan.spec.pipelines.items()
        }
    with plan.acting_domain.open({}, None, 12, Path()) as copies:
        for slot, episode in zip(range(12), plan.acting_domain.random_episodes(7, "spec"), strict=False):
            copies.begin(slot, episode)
        return list(copies.native.values()), copies.observe(np.arange(12))


@pytest.mark.parametrize("case", CASES)
def test_it_learns_saves_loads_and_acts_the_same(case, dataset, monkeypatch):
    (make, rewards), agents, original = CASES[case], [], trainer.Trainer.__init__
    monkeypatch.setattr(
        trainer.Trainer,
        "__init__",
        lambda self, run, agent, *rest: agents.append(agent) or original(self, run, agent, *rest),
    )
    graph = make()
    if not rewards:
        graph.agent_params.memory.load_memory_from_file_path = dataset
    result = graph.improve()
    if rewards:
        assert rewards[0] <= result["best_evaluation_reward"] <= rewards[1]
    else:
        losses = [float(row["Loss/Mean"] or "nan") for row in csv_rows(Path(result["run_folder"], CURVE_NAME))]
        assert np.nanmean(losses[-10:]) < losses[0] / 2

    (own, batch), policy, task = (
        observations(graph, dataset),
        coach.load_policy(result["run_folder"]),
        agents[0].spec.task,
    )
    batch[EPISODE_START], slots = np.ones(len(own), bool), np.arange(len(own))
    saved = np.array([task.action_row(policy.act(item)) if task else policy.act(item) for item in own])
    np.testing.assert_allclose(saved, PolicyActor(agents[0].spec, agents[0].model.outputs).act(batch, slots), atol=1e-4)

    # With nothing left to train, a resumed run saves what it has loaded.
    folders = result["run_folder"], graph.improve(restore=result["run_folder"])["run_folder"]
    np.testing.assert_equal(*(read_checkpoint(Path(folder, "checkpoint", "last.ckpt")).state for folder in folders))
