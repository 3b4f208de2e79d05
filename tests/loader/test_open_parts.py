"""A preset's own heads, layers, action filters and agents, on the interfaces that ours use."""

from pathlib import Path

import numpy as np
import pytest

import coach_ext as coach
from coach_ext import ops
from coach_ext.core.spaces import Space
from coach_ext.graph.manager import plan_of
from coach_ext.graph.run_folder import CURVE_NAME
from coach_ext.networks.framework import keras
from coach_ext.policy.onnx_graph import Graph, Traced
from coach_ext.policy.runtime import OnnxNetwork
from coach_ext.policy.saved import read_policy
from tests import toy_tasks as toy
from tests.graph.test_training import column
from tests.support import ROOT, TINY_PRESET, csv_rows, refusal, tiny_preset_with
from tests.support import coach as command

EXAMPLE = ROOT / "examples" / "steering_bins.py"


def driver(dataset, *heads, steps=6):
    graph = coach.load_preset(TINY_PRESET, f"improve_steps=TrainingSteps({steps})")
    graph.agent_params.memory.load_memory_from_file_path = dataset
    if heads:
        graph.agent_params.network_wrappers["main"].heads_parameters = list(heads)
    return graph


def test_the_example_is_short_and_trains_drives_and_exports():
    assert len(EXAMPLE.read_text().splitlines()) <= 80
    short = (
        "improve_steps=TrainingSteps(40); evaluation_steps=EnvironmentEpisodes(1); vis_params.dump_mp4=False;"
        "env_params.recording.frames=640; env_params.recording.scenery_layouts=1;"
        "env_params.experiment_suite.time_limit_speed_mps=1e6; env_params.experiment_suite.extra_time_s=2"
    )
    command("-p", EXAMPLE, "-cp", short, "-onnx")
    run, result = toy.last_run()
    losses = [loss for _, loss in column(run, "Loss/SteeringBins/Mean")]
    assert losses[-1] < 0.7 * losses[0]
    assert result["best_evaluation_reward"] > 0
    assert (run / "model.onnx").exists()
    assert (run / "model.keras").exists()


class Chunk(coach.Head):
    """Predicts four actions, and has them carried out in turn."""

    def targets(self):
        return {"chunk": coach.Target("action", range(4))}

    def output_size(self, spaces):
        return 4 * spaces["action"].shape[0]

    def losses(self, outputs, targets, spaces):
        errors = ops.reshape(outputs, (-1, *targets["chunk"].shape[1:])) - targets["chunk"]
        return ops.sum(ops.sum(self.penalty(errors), axis=2) * targets["chunk_mask"], axis=1)

    def predict(self, outputs, spaces):
        return {"chunk": outputs}

    def action_filters(self):
        return [Queue()]


class Queue(coach.ActionFilter):
    def state_size(self, spaces):
        return 1 + 3 * spaces["action"].shape[0]

    def apply(self, values, state, spaces):
        size, left = spaces["action"].shape[0], state[:, :1]
        waiting = np.where(left > 0, np.concatenate([state[:, 1:], state[:, -size:]], axis=1), values["chunk"])
        return waiting[:, :size], np.concatenate([np.where(left > 0, left - 1, 3), waiting[:, size:]], axis=1)


def test_windows_are_masked_at_an_episodes_ends_and_masked_steps_teach_nothing(dataset):
    agent = toy.agent_of(driver(dataset, Chunk()))
    end, actions = agent.data.store.manifest.episodes[0].frames, agent.data.actions
    batch = agent.data.read(np.array([0, end - 2]))
    assert batch["action@[0, 1, 2, 3]_mask"].tolist() == [[1, 1, 1, 1], [1, 1, 0, 0]]
    np.testing.assert_array_equal(batch["action@[0, 1, 2, 3]"], actions[[[0, 1, 2, 3], [end - 2, *[end - 1] * 3]]])
    for weight in agent.model.network.blocks["Chunk"].weights:
        weight.assign(0 * weight)
    expected = (np.square(actions[:4]).sum() + np.square(actions[end - 2 : end]).sum()) / 2
    assert float(agent.model.loss(batch)["Chunk"]) == pytest.approx(expected, rel=1e-5)


def test_a_branched_head_with_a_stateful_filter_acts_alike_in_slots_and_in_onnx(dataset):
    run = Path(driver(dataset, Chunk(num_output_head_copies=4)).improve()["run_folder"])
    frames, policy, saved = coach.open_dataset(dataset)[:120:20], coach.load_policy(run), read_policy(run)
    batch = {
        name: np.array([frame[name] for frame in frames], item.stored.dtype)
        for name, item in saved.spec.pipelines.items()
    }
    chunks = OnnxNetwork(saved.model)(batch)["chunk"].reshape(6, 4, 3)
    steering = [policy.act(frame)[0] for frame in frames]
    np.testing.assert_allclose(steering, np.clip([*chunks[0, :, 0], *chunks[4, :2, 0]], -1, 1), atol=1e-6)

    actor = saved.actor()  # Slot 5 begins anew in its second step, and slot 0 goes on.
    actor.act(
        {name: values[:2] for name, values in batch.items()} | {"episode_start": np.ones(2, bool)}, np.array([0, 5])
    )
    found = actor.act(
        {name: values[2:4] for name, values in batch.items()} | {"episode_start": np.array([False, True])},
        np.array([0, 5]),
    )
    np.testing.assert_allclose(found[:, 0], np.clip([chunks[0, 1, 0], chunks[3, 0, 0]], -1, 1), atol=1e-6)

    assert "policy_state" in command("export", run, "-o", "chunks.onnx").output
    exported, state = OnnxNetwork(Path("chunks.onnx").read_bytes()), np.zeros((1, 10), np.float32)
    policy.reset()
    for shade in range(0, 240, 40):
        frame = {
            "forward_camera": np.full((600, 800, 3), shade, np.uint8),
            "measurements": np.float32([1]),
            "high_level_command": np.int64(1),
        }
        outputs = exported({name: value[None] for name, value in frame.items()} | {"policy_state": state})
        state = outputs["next_policy_state"]
        np.testing.assert_allclose(outputs["action"][0], policy.act(frame), atol=1e-4)


class GRU(coach.RecurrentLayer):
    def build(self, values, state):
        output, _ = keras.layers.GRUCell(self.state_size)(values, [state])
        return output, output


class Previous(coach.PolicyHeadParameters):
    """Learns the expert's action of the step before, which no single frame shows."""

    def targets(self):
        return {"action": coach.Target("action", -1)}


def test_a_recurrent_layer_remembers_until_the_episode_ends_also_in_onnx():
    agent = toy.cloning()
    network = agent.network_wrappers["main"]
    network.middleware_parameters.scheme, network.heads_parameters = [GRU(state_size=16, past_steps=4)], [Previous()]
    run = toy.preset(agent, steps=300).improve()["run_folder"]
    command("export", run, "-o", "memory.onnx")
    policy, exported = coach.load_policy(run), OnnxNetwork(Path("memory.onnx").read_bytes())
    for cues in ([2, 0, 1, 1, 2], [0, 2, 2, 1, 0]):
        policy.reset()
        state, found = np.zeros((1, 4 * 16), np.float32), []
        for cue in cues:
            outputs = exported({"observation": np.float32([[cue / 2, 1]]), "policy_state": state})
            state = outputs["next_policy_state"]
            found.append((policy.act([cue / 2, 1]), outputs["action"][0]))
        assert found == [(cue, cue) for cue in [cues[0], *cues[:-1]]]


class Pool(coach.Layer):
    def build(self, values):
        return keras.layers.SeparableConv2D(2, 3)(keras.layers.MaxPooling2D(2)(values))


class Reward(coach.Head):
    acts = False

    def targets(self):
        return {"reward": coach.Target("reward")}

    def output_size(self, spaces):
        return 1

    def losses(self, outputs, targets, spaces):
        return self.penalty(outputs[:, 0] - targets["reward"])


def test_an_embedders_own_layer_is_measured_and_exported(dataset):
    graph = driver(dataset)
    graph.agent_params.network_wrappers["main"].input_embedders_parameters["forward_camera"].scheme = [Pool()]
    assert plan_of(graph).layout.embedders["forward_camera"].stages[0][1:] == ((3, 10, 2), 27 + 6 + 2)
    command("export", graph.improve()["run_folder"], "-o", "pooled.onnx")


def test_a_team_shares_an_auxiliary_head_and_each_loss_is_logged():
    agent = toy.cloning(toy.add_the_cues)
    agent.network_wrappers["main"].heads_parameters += (Reward(),)
    row = csv_rows(Path(toy.preset(agent, "Relay", steps=4).improve()["run_folder"], CURVE_NAME))[0]
    parts = [float(row[f"Loss/{name}/Mean"]) for name in ("policy head early", "policy head late", "Reward")]
    assert (min(parts) > 0, sum(parts)) == (True, pytest.approx(float(row["Loss/Mean"]), rel=1e-4))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["def output_size(self, spaces): return 5"], "its `losses` fails on outputs (13, 5), action (13, 3)"),
        (["def output_size(self, spaces): return 1"], "it gives an action of the shape (1,)"),
        (["def losses(self, outputs, targets, spaces): return outputs"], "its losses have the shape (13, 3)"),
        (["def predict(self, outputs, spaces): return {'path': outputs}"], "it gives no action"),
        (["def predict(self, outputs, spaces): return {'action': outputs[:, 7]}"], "its `predict` fails"),
        (["def targets(self): return {'a': coach.Target('acton')}"], "Did you mean 'action'"),
        (["def sources(self): return ['forward_camra']"], "Did you mean 'forward_camera'"),
    ],
)
def test_check_finds_a_head_that_does_not_fit(lines, message):
    preset = tiny_preset_with(
        Path(),
        "class Odd(coach.Head):",
        *(f"    {line}" for line in lines),
        "network.heads_parameters = [Odd(num_output_head_copies=4)]",
    )
    (line,) = refusal("check", preset).splitlines()
    assert ("changed.py, line" in line, message in line) == (True, True), line


def test_an_action_filter_that_onnx_cannot_hold_acts_and_is_refused_by_name_at_export(dataset):
    class Sorted(coach.ActionFilter):
        def apply(self, values, state, spaces):
            return np.sort(values["action"], axis=1) * [0, 1, 0], state

    (graph := driver(dataset)).agent_params.action_filters = [Sorted()]
    run = graph.improve()["run_folder"]
    assert coach.load_policy(run).act(coach.open_dataset(dataset)[0])[0] == 0
    assert "(Sorted): it uses numpy.sort" in refusal("export", run, "-o", "sorted.onnx")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.clip(2 * x[:, ::-1] - 1, -0.5, [0, 1, 2]),
        lambda x: np.stack([x[:, 0], np.arctan(x[..., -1])], axis=-1),
        lambda x: x.reshape(len(x), 3, 1).mean(axis=(1, 2))[:, None] + x.sum(axis=1, keepdims=True),
        lambda x: np.where((x > 0.5) & ~(x > 0.9), x**2, x.max(axis=1)[:, None])[:, [2, 0]],
        lambda x: (x.argmax(axis=1)[:, None] == np.arange(3)) @ np.float32([[1], [2], [4]]),
    ],
)
def test_traced_numpy_gives_what_numpy_does(function):
    graph, values = Graph(), np.random.default_rng(0).random((5, 3), np.float32)
    traced = function(Traced(graph, "x", values[:1]))
    graph.cast(traced.name, "float32", "y")
    model = graph.model({"x": Space("vector", (3,), "float32")}, {"y": Space("vector", traced.shape[1:], "float32")})
    np.testing.assert_allclose(OnnxNetwork(model.SerializeToString())({"x": values})["y"], function(values), atol=1e-6)


class FittedParameters(coach.NetworkAgentParameters):
    pass


class Fitted(coach.Agent, parameters=FittedParameters):
    """Repeats what it played, and ranks its policies by how short their episodes are."""

    def build(self):
        self.model, self.replay, self.calls = self.new_learner(self.loss), self.new_replay(50), []

    def loss(self, network, batch):
        return ops.mean(ops.square(network.head_outputs(batch, training=True)["policy head"] - batch["action"]))

    def train(self, environment_steps):
        rows = np.arange(self.replay.count)
        batch = self.replay.transitions(rows[self.replay.is_transition(rows)])
        return self.model.train({name: values[-2:] for name, values in batch.items()}) | {
            "Earned": batch["reward"].sum()
        }

    def fitness(self, episodes):
        return -episodes[0].length

    def finish(self, folder):
        (folder / "mine.txt").write_text("done")


def test_an_own_agent_learns_from_its_play_in_the_town():
    graph = coach.load_preset(TINY_PRESET, "heatup_steps=EnvironmentSteps(30); improve_steps=TrainingSteps(2)")
    network = graph.agent_params.network_wrappers["main"]
    network.heads_parameters = [coach.PolicyHeadParameters()]
    graph.agent_params = FittedParameters(
        network_wrappers={"main": network}, input_filter=graph.agent_params.input_filter
    )
    run = Path((result := graph.improve())["run_folder"])
    assert (result["best_score"] < -1, (run / "mine.txt").read_text()) == (True, "done")
    assert 0 < column(run, "Earned/Mean")[0][1] < 0.1


def test_an_imitation_agents_own_loss(dataset):
    class DecayParameters(coach.CILAgentParameters):
        decay: float = 0.5

    class Decay(coach.ImitationAgent, parameters=DecayParameters):
        @classmethod
        def loss(cls, parameters, network, batch):
            return network.losses(batch) | {"decay": parameters.decay * ops.sum(network.trainable_variables[0] ** 2)}

    graph = driver(dataset)
    graph.agent_params = DecayParameters(
        **{name: getattr(graph.agent_params, name) for name in graph.agent_params.field_names()}
    )
    agent = toy.agent_of(graph)
    expected = 0.5 * np.square(agent.model.network.trainable_variables[0].numpy()).sum()
    assert (type(agent), agent.train(0)["Loss/decay"]) == (Decay, pytest.approx(expected, rel=1e-5))


@pytest.mark.parametrize("agent", ["NESAgentParameters(population_size=2, max_episode_steps=2)", "BCAgentParameters()"])
def test_an_agents_defaults_train_in_the_town(agent):
    lines = f"graph_manager.agent_params = coach.{agent}", "graph_manager.env_params.recording.frames = 40"
    preset = tiny_preset_with(Path(), *lines)
    assert "88x200x3" in command("check", preset).output
    data = (
        ["--dataset", "data"] * ("BC" in agent)
        and command("collect", "-p", preset, "-o", "data")
        and ["--dataset", "data"]
    )
    command("-p", preset, *data, "-cp", "improve_steps=TrainingSteps(1)")
    command("benchmark", toy.last_run()[0], "--suite", TINY_PRESET, "-o", "scores")


def test_a_reduction_over_the_whole_batch_is_not_exported_as_another():
    with pytest.raises(TypeError, match="without an axis"):
        np.mean(Traced(Graph(), "x", np.zeros((1, 3), np.float32)))


def test_cil_follows_a_tasks_own_command():
    agent = coach.CILAgentParameters(network_wrappers=toy.cloning().network_wrappers)
    network = agent.network_wrappers["main"]
    network.heads_parameters, network.batch_size = (
        [coach.RegressionHeadParameters(scheme=[], num_output_head_copies=3)],
        30,
    )
    network.input_embedders_parameters = {"Rest.0": coach.InputEmbedderParameters(scheme=[])}
    agent.memory.state_key_with_the_class_index, agent.memory.num_classes = "the_cue", 3
    file = toy.preset_file("preset(cloning(lambda seen: [seen['the cue']]), kind='dict', continuous=True)")
    command("collect", "-p", file, "-o", "data")
    agent.memory.load_memory_from_file_path = "data"
    result = toy.preset(agent, kind="dict", continuous=True).improve()
    assert result["best_evaluation_reward"] > 4.8
    command("export", result["run_folder"], "-o", "branches.onnx")
