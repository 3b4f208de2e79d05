"""Chunks, mixtures, flow matching, paths and auxiliary labels: their arithmetic, and what they can learn."""

import contextlib
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import coach_ext as coach
from coach_ext.agents.imitation.agent import ImitationAgent
from coach_ext.benchmarks.events import RED_LIGHT
from coach_ext.benchmarks.suite_plan import suite_town
from coach_ext.core.driving_spaces import ACTION_SPACE, LABELS, MEASUREMENT_SPACE, camera_space
from coach_ext.core.spaces import Space
from coach_ext.driving.experts.drivers import EXPERT_ACTION, Expert
from coach_ext.graph.manager import plan_of
from coach_ext.networks.framework import tf
from coach_ext.networks.heads.chunks import ChunkQueue
from coach_ext.policy.runtime import OnnxNetwork
from coach_ext.policy.saved import read_policy
from tests import toy_tasks as toy
from tests.support import TINY_PRESET, drive, last_state, refusal, suite_episodes, train

ONE = {"action": Space("vector", (1,), "float32")}
TOWN = LABELS | {"action": ACTION_SPACE, "measurements": MEASUREMENT_SPACE}
HEADS = "agent_params.network_wrappers['main'].heads_parameters"


def tensors(**arrays):
    return {name: tf.constant(values, tf.float32) for name, values in arrays.items()}


def queued(queue, steps):
    """The chunk of step t is 10 t, 10 t + 1, and so on."""
    state, actions = np.zeros((1, queue.state_size(ONE)), np.float32), []
    for step in range(steps):
        chunk = 10 * step + np.arange(queue.chunk_size, dtype=np.float32).reshape(1, -1, 1)
        action, state = queue.apply({"action_chunk": chunk}, state, ONE)
        actions.append(action.item())
    return actions


def test_a_chunk_is_carried_out_for_its_executed_steps():
    assert queued(ChunkQueue(4, 3, None), 7) == [0, 1, 2, 30, 31, 32, 60]


def test_overlapping_chunks_are_averaged_with_the_oldest_weighing_most():
    expected = [0, (1 + 10 / 2) / 1.5, (2 + 11 / 2 + 20 / 4) / 1.75, (12 + 21 / 2 + 30 / 4) / 1.75]
    assert queued(ChunkQueue(3, 1, math.log(2)), 4) == pytest.approx(expected)
    assert queued(ChunkQueue(3, 2, 0.0), 5) == [0, 1, (2 + 20) / 2, 21, (22 + 40) / 2]


def test_a_chunks_loss_is_weighted_by_action_and_leaves_out_steps_past_the_episode():
    head = coach.ChunkHeadParameters(chunk_size=3, action_weights={"brake": 0.5})
    targets = tensors(action_chunk=[[[1, 0, 2], [3, 0, 0], [9, 9, 9]]], action_chunk_mask=[[1, 1, 0]])
    assert head.losses(tf.zeros((1, 9)), targets, TOWN).numpy() == pytest.approx([(1 + 4 / 2 + 9) / 2])


def test_a_mixtures_loss_is_its_likelihood_and_it_acts_by_its_heaviest_mean():
    head = coach.MixtureHeadParameters(components=2, least_deviation=0.1)
    outputs, deviations = tf.constant([[0, math.log(3), -1, 0, 2, 1]]), np.log1p(np.exp([0, 1])) + 0.1
    likelihood = stats.norm.pdf(0.5, [-1, 2], deviations) @ [0.25, 0.75]
    loss = head.losses(outputs, tensors(action_chunk=[[[0.5]]], action_chunk_mask=[[1]]), ONE)
    assert loss.numpy() == pytest.approx([-math.log(likelihood)], rel=1e-5)
    assert head.predict(outputs, ONE)["action_chunk"].numpy().tolist() == [[[2]]]


def test_flow_matching_regresses_the_velocity_and_acts_by_euler_steps():
    head, features = (
        coach.FlowHeadParameters(integration_steps=4),
        tf.constant([[7, 2, stats.norm.ppf(0.25)]], tf.float32),
    )

    def layers(inputs):  # The velocity is the point.
        return inputs[:, 1:2]

    targets = tensors(action_chunk=[[[6]]], action_chunk_mask=[[1]])
    loss = head.losses(head.forward(layers, features, targets, ONE), targets, ONE)
    assert loss.numpy() == pytest.approx([((0.25 * 6 + 0.75 * 2) - (6 - 2)) ** 2], rel=1e-5)
    assert head.forward(layers, features, None, ONE).numpy().item() == pytest.approx(2 * 1.25**4)


@pytest.mark.parametrize(
    ("head", "least", "most"),
    [(coach.ChunkHeadParameters, 0, 1), (coach.MixtureHeadParameters, 9.5, 10), (coach.FlowHeadParameters, 9, 10)],
)
def test_with_two_right_answers_only_regression_fails(head, least, most):
    agent = toy.cloning(toy.pass_on_either_side, demonstration_frames=2000)
    network = agent.network_wrappers["main"]
    network.heads_parameters, network.batch_size = [head(scheme=[coach.Dense(32)] * 2, relative_to="observation")], 256
    network.learning_rate = coach.CosineSchedule(0.01, 0.0001, 600)
    result = toy.preset(agent, "Fork", steps=600).improve()
    assert least <= result["best_evaluation_reward"] <= most
    coach.export(result["run_folder"], "policy.onnx")
    policies = [coach.load_policy(path) for path in (result["run_folder"], "policy.onnx")]
    saved, exported = ([policy.act([post]) for post in np.linspace(-0.8, 0.8, 20)] for policy in policies)
    np.testing.assert_allclose(exported, saved, atol=1e-4)


def test_statistics_are_those_of_the_training_frames_and_are_undone_in_acting():
    agent = toy.cloning(lambda post: post / 2 + 1)
    network = agent.network_wrappers["main"]
    network.heads_parameters = [coach.ChunkHeadParameters(scheme=[], relative_to="observation")]
    network.input_embedders_parameters["observation"].normalised = True
    built = toy.agent_of(toy.preset(agent, "Fork"))
    posts, state = built.data.read(np.flatnonzero(~built.data.held_out))["observation"], built.state()
    names = [
        f"{block} statistics/{index}" for block in ("observation input", "chunk head action_chunk") for index in (0, 1)
    ]
    mean, deviation = 1 - posts.mean() / 2, posts.std() / 2
    assert [state[name].item() for name in names] == pytest.approx([posts.mean(), posts.std(), mean, deviation], 1e-4)
    built.restore(state | {"chunk head/0": 0 * state["chunk head/0"], "chunk head/1": np.float32([2])})
    outputs = OnnxNetwork(built.model.export())({"observation": np.float32([[0.25]])})
    assert outputs["action_chunk"].item() == pytest.approx(0.25 + mean + 2 * deviation, rel=1e-4)


@pytest.mark.slow
def test_a_flow_heads_run_resumes_exactly():
    def graph(steps):
        network = (agent := toy.cloning(toy.pass_on_either_side)).network_wrappers["main"]
        network.heads_parameters = [coach.FlowHeadParameters(scheme=[], chunk_size=3, integration_steps=2)]
        network.weight_averaging, network.weight_decay = 0.9, 0.1
        return toy.preset(agent, "Fork", steps=steps)

    whole = last_state(graph(6).improve())
    resumed = last_state(graph(6).improve(restore=graph(3).improve()["run_folder"]))
    assert all(np.array_equal(whole[name], resumed[name]) for name in whole)


def test_a_team_learns_chunks():
    agent = toy.cloning(toy.add_the_cues)
    agent.network_wrappers["main"].heads_parameters = [coach.ChunkHeadParameters(chunk_size=2, executed_steps=1)]
    assert toy.preset(agent, "Relay", continuous=True).improve()["best_evaluation_reward"] > 1.4  # The expert has 1.5.


def test_a_wanted_speed_is_shared_between_two_classes_and_a_likely_stop_is_a_stop():
    head, chances = (
        coach.PathHeadParameters(speeds_mps=[0, 2, 6], speed_weight=2),
        np.float32([[0.2, 0.3, 0.5], [0.6, 0, 0.4]]),
    )
    outputs = tf.constant(np.hstack([np.log(chances + 1e-9), np.ones((2, 20), np.float32)]))
    losses = head.losses(outputs, tensors(path=np.full((2, 10, 2), 3), target_speed=[[3], [9]]), TOWN)
    expected = [2 - 2 * (0.75 * math.log(0.3) + 0.25 * math.log(0.5)), 2 - 2 * math.log(0.4)]
    assert losses.numpy() == pytest.approx(expected, rel=1e-5)
    assert head.predict(outputs, TOWN)["wanted_speed"].numpy()[:, 0] == pytest.approx([3.6, 0], abs=1e-5)
    head.stop_threshold = 0.9
    assert head.predict(outputs, TOWN)["wanted_speed"].numpy()[:, 0] == pytest.approx([3.6, 2.4], abs=1e-5)


def test_near_points_and_the_side_weigh_most_in_a_paths_loss():
    head, errors = coach.PathHeadParameters(halving_m=2, ahead_weight=0.5, speed_weight=0), np.zeros((3, 10, 2))
    errors[0, 0, 1] = errors[1, 0, 0] = errors[2, 2, 1] = 1
    losses = head.losses(tf.zeros((3, 26)), tensors(path=errors, target_speed=[[0]] * 3), TOWN)
    assert losses.numpy() == pytest.approx(np.array([1, 0.5, 0.25]) / (1.5 * (2 - 0.5**9)), rel=1e-5)


@pytest.mark.parametrize(("obstacle_m", "creeping_steps"), [(17, [*range(20, 50), *range(71, 80)]), (3, [])])
def test_a_car_that_has_stood_too_long_creeps_unless_something_is_in_its_way(obstacle_m, creeping_steps):
    follower, state, moves = coach.PathFollower(creep_after_s=2), np.zeros((1, 1), np.float32), []
    values = {"path": np.ones((1, 10, 2)), "wanted_speed": np.zeros((1, 1)), "measurements": np.zeros((1, 1))}
    for _ in range(80):
        action, state = follower.apply(
            values | {"predicted_obstacle_distance": np.full((1, 1), obstacle_m)}, state, TOWN
        )
        moves.append(action[0, 1] > 0 == action[0, 2])
    assert np.flatnonzero(moves).tolist() == creeping_steps


def test_the_follower_drives_as_the_expert_does_when_it_is_given_the_labels():
    differences = []

    class Told(Expert):
        def act(self, observations, slots):
            labels = self.labels(slots)
            values = observations | {"path": labels["route_ahead"], "wanted_speed": labels["target_speed"]}
            actions = coach.PathFollower().apply(values, None, TOWN)[0]
            differences.append(np.abs(actions - labels[EXPERT_ACTION]))
            return actions

    suite = coach.NoCrash("Town01", tasks=["regular"], weathers=[1])
    results = drive(suite_town(suite), suite_episodes(suite, 0)[:8], Told)
    assert [(result.outcome, result.count(RED_LIGHT)) for result in results] == [("arrived", 0)] * 8
    assert (np.concatenate(differences).mean(axis=0) < 0.02).all()


@pytest.mark.parametrize(
    ("label", "wanted", "outputs", "expected"),
    [
        ("light_state", [2], np.log([[0.1, 0.2, 0.3, 0.4]]), -math.log(0.3)),
        ("pose", [[1, 2, 3]], [[0, 0, 0]], 14 / 3),
        ("depth", np.arange(8).reshape(1, 2, 4, 1) * 20, [[0, 0]], math.log(101) ** 2),
        ("segmentation", np.arange(8).reshape(1, 2, 4, 1), np.eye(26)[[5]] * math.log(12), math.log(2 * 13) / 2),
    ],
)
def test_an_auxiliary_heads_loss(label, wanted, outputs, expected):
    spaces = TOWN | {name: replace(camera_space(name), shape=(2, 4, 1)) for name in ("depth", "segmentation")}
    head = coach.AuxiliaryHeadParameters(label, **{"cell_pixels": 2} if label not in LABELS else {})
    assert head.output_size(spaces) == np.shape(outputs)[1]
    loss = head.losses(tf.constant(outputs, tf.float32), tensors(**{f"predicted_{label}": wanted}), spaces)
    assert loss.numpy() == pytest.approx([expected], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "head",
    [
        "PathHeadParameters(scheme=[], num_output_head_copies=4)",
        "FlowHeadParameters(scheme=[], num_output_head_copies=4, chunk_size=4, executed_steps=2, averaging_decay=0.1)",
    ],
)
def test_a_driver_with_auxiliary_heads_trains_drives_and_exports(dataset, tmp_path, head):
    further = "AuxiliaryHeadParameters('light_state'), AuxiliaryHeadParameters('pose', source='forward_camera')"
    run, _ = train(tmp_path / "runs", dataset, f"{HEADS}=[{head}, {further}]", "-onnx")
    frames, policy = coach.open_dataset(dataset), read_policy(run)
    batch = {name: np.array([frames[0][name]], item.output.dtype) for name, item in policy.spec.pipelines.items()}
    outputs = policy.network()(batch | {"policy_state": np.zeros((1, 1), np.float32)})
    assert outputs["predicted_light_state"].sum() == pytest.approx(1)
    assert outputs["predicted_pose"].shape == (1, 3)
    assert len(list(run.glob("*.keras"))) == 1


def test_a_camera_that_only_an_auxiliary_head_learns_is_no_input():
    changes = "env_params.cameras=['forward_camera', 'segmentation']; env_params.recording.frames=640; "
    changes += f"agent_params.memory.default_dataset_path='own'; {HEADS}=[RegressionHeadParameters(scheme=[]), "
    plan = plan_of(coach.load_preset(TINY_PRESET, changes + "AuxiliaryHeadParameters('segmentation')]"))
    assert "segmentation" not in plan.spec.pipelines
    assert plan.layout.stacks()["segmentation head"].size == 3 * 6 * 13
    agent = ImitationAgent(plan, 0, contextlib.ExitStack())
    losses = [agent.train(0)["Loss/segmentation head"] for _ in range(40)]
    assert losses[-1] < 0.7 * math.log(13)


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ("ChunkHeadParameters(chunk_size=2, executed_steps=3)", "a chunk has only 2 steps"),
        ("ChunkHeadParameters(chunk_size=2, averaging_decay=0.1)", "no two chunks overlap"),
        ("ChunkHeadParameters(relative_to='measurements')", "Choose the 3 that match"),
        ("FlowHeadParameters(relative_to='pose')", "unknown input of the network 'pose'"),
        ("MixtureHeadParameters(loss='l1')", "learnt by its likelihood"),
        ("PathHeadParameters(speeds_mps=[1, 2])", "they must rise from 0"),
        ("RegressionHeadParameters(), AuxiliaryHeadParameters('light')", "light_state"),
        ("RegressionHeadParameters(), AuxiliaryHeadParameters('pose', source='camera')", "forward_camera"),
    ],
)
def test_what_does_not_fit_is_refused(head, message):
    assert message in refusal("check", TINY_PRESET, "-cp", f"{HEADS}=[{head}]")
