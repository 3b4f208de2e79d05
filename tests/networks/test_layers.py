"""Padding, layer norm, residual blocks, attention pooling, the recurrent core, weight decay and averaged weights."""

import re

import numpy as np
import pytest

import coach_ext as coach
from coach_ext import AttentionPooling, Conv2d, Dense, InputError, LayerNorm, LocalContrast, Residual, ops
from coach_ext.networks.framework import keras, tf
from coach_ext.networks.optimiser import Optimiser
from coach_ext.policy.runtime import OnnxNetwork
from tests import toy_tasks as toy
from tests.support import TINY_PRESET, refusal, train

NETWORK = "agent_params.network_wrappers['main']"
SCHEME = f"{NETWORK}.input_embedders_parameters['forward_camera'].scheme"


def stack(shape, *layers, **settings):
    return coach.InputEmbedderParameters(scheme=layers, **settings).layer_stack(shape, [])


@pytest.mark.parametrize(
    ("shape", "layer", "expected"),
    [
        ((5, 2, 3), Conv2d(4, 3, 2, padding="same"), (3, 1, 4)),
        ((5, 2, 3), Residual([Conv2d(8, 3, padding="same"), Conv2d(3, 1)]), (5, 2, 3)),
        ((5, 2, 3), AttentionPooling(2), (10,)),
        ((6,), Residual([LayerNorm(), Dense(9), Dense(6)]), (6,)),
        ((6,), coach.GRU(state_size=5), (5,)),
    ],
)
def test_a_layer_knows_its_shape_and_its_weights(shape, layer, expected):
    (stage,) = (laid_out := stack(shape, layer, batchnorm=True)).stages
    model = laid_out.build(flat=False)
    assert stage.shape == model.outputs[0].shape[1:] == expected
    assert stage.trainable_weights == sum(np.prod(weight.shape) for weight in model.trainable_weights)


def test_a_residual_block_adds_its_layers_output():
    model = stack((2,), Residual([LayerNorm()])).build()
    np.testing.assert_allclose(model(np.float32([[3, 7]])), [[3 - 1, 7 + 1]], atol=1e-4)


def test_attention_gives_the_features_and_the_place_that_it_looks_at():
    model, picture = stack((3, 5, 2), AttentionPooling(1)).build(), np.zeros((1, 3, 5, 2), np.float32)
    model.set_weights([np.float32([[50], [0]])])
    picture[0, 2, 1] = 1, 7
    np.testing.assert_allclose(model(picture), [[1, 7, 1, -0.5]], atol=1e-5)


@pytest.mark.parametrize(
    ("core", "least", "most"), [(Dense(16), 0, 0.75), (coach.GRU(state_size=16, past_steps=4), 1, 1)]
)
def test_only_the_recurrent_core_recalls_a_cue(core, least, most):
    with coach.write_dataset("recalled") as writer:
        for cue in [0, 1] * 20:
            seen = np.float32([[cue, 1 - cue, 0], *([0, 0, step / 5] for step in range(1, 5))])
            writer.add_episode({"observation": seen, "action": np.array([0, 0, 0, 0, cue])})
    agent = toy.cloning(None)
    agent.memory.load_memory_from_file_path = "recalled"
    agent.network_wrappers["main"].middleware_parameters.scheme = [core]
    result = toy.preset(agent, "Recall", steps=300).improve()
    assert least <= result["best_evaluation_reward"] <= most
    assert coach.export(result["run_folder"], "policy.onnx").with_suffix(".keras").exists()


class Sum(coach.RecurrentLayer):
    def build(self, values, state):
        return (total := values + state), total


@pytest.mark.parametrize(
    ("settings", "sums"),
    [
        ({"past_steps": 1}, [1, 3, 6, 12, 24]),
        ({"past_steps": 2}, [1, 3, 7, 14, 28]),
        ({"past_steps": 2, "whole_episode": True}, [1, 3, 7, 15, 31]),
    ],
)
def test_a_policy_acts_on_the_window_that_it_is_trained_on(settings, sums):
    network = (agent := toy.cloning(toy.pass_on_either_side)).network_wrappers["main"]
    network.input_embedders_parameters["observation"].scheme = []
    network.middleware_parameters.scheme = [Sum(state_size=1, **settings)]
    network.heads_parameters = [coach.PolicyHeadParameters()]
    model = toy.agent_of(toy.preset(agent, "Fork")).model
    model.network.blocks["policy head"].set_weights([np.float32([[1]]), np.float32([0])])
    for act in (model.outputs, OnnxNetwork(model.export())):
        state, found = np.zeros((2, model.network.layout.state_size), np.float32), []
        for step in range(5):
            outputs = act({"observation": np.float32([[1], [-3]]) * 2**step, "policy_state": state})
            state = outputs["next_policy_state"]
            found.append(outputs["action"][:, 0])
        np.testing.assert_allclose(found, np.outer(sums, [1, -3]))


def test_decay_shrinks_only_kernels_and_the_average_follows_its_rule():
    kernel, bias = keras.Variable(np.float32([[8]])), keras.Variable(np.float32([8]))
    parameters = coach.NetworkParameters(learning_rate=0.25, weight_decay=2, weight_averaging=0.1)
    optimiser = Optimiser(parameters, tf.distribute.get_strategy(), [kernel, bias], None)
    for _ in range(3):
        optimiser.descend([np.zeros((1, 1), np.float32), np.zeros(1, np.float32)])
    assert (kernel.numpy().item(), bias.numpy().item()) == (1, 8)
    # The steps keep 0, 1/11, and then no more than 0.1.
    assert optimiser.averages[0].numpy().item() == pytest.approx(0.1 * (4 / 11 + 2 * 10 / 11) + 0.9 * 1)


def test_the_average_acts_and_is_what_a_checkpoint_calls_the_weights():
    network = (agent := toy.cloning(toy.pass_on_either_side)).network_wrappers["main"]
    network.input_embedders_parameters["observation"].scheme = network.middleware_parameters.scheme = []
    network.heads_parameters, network.weight_averaging = [coach.PolicyHeadParameters()], 0.99
    built, biases = toy.agent_of(toy.preset(agent, "Fork")), []
    for _ in range(2):
        built.train(0)
        biases.append(built.state()["unaveraged/1"].item())
    expected, zero = biases[0] / 11 + biases[1] * 10 / 11, {"observation": np.zeros((1, 1), np.float32)}
    found = [act(zero)["action"].item() for act in (built.model.outputs, OnnxNetwork(built.model.export()))]
    assert [*found, built.state()["policy head/1"].item()] == pytest.approx([expected] * 3, rel=1e-5)
    assert biases[1] != pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_driver_with_all_of_them_trains_and_exports(dataset, tmp_path, bfloat16):
    layers = (
        "Conv2d(4, 3, 2, padding='same'), Residual([LayerNorm(), Conv2d(4, 3, padding='same')]), AttentionPooling(2)"
    )
    changes = f"{SCHEME}=[{layers}]; {NETWORK}.middleware_parameters.scheme=[GRU(state_size=4, past_steps=2)]; "
    changes += f"{NETWORK}.weight_averaging=0.9; {NETWORK}.weight_decay=0.1; {NETWORK}.bfloat16={bfloat16}"
    run, outcome = train(tmp_path / "runs", dataset, changes, "-onnx")
    assert re.search(r"in (\d+) of \1 tries", outcome.output)
    assert len(list(run.glob("*.keras"))) == 1


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        (TINY_PRESET, f"{SCHEME}=[Residual([Conv2d(3, 3)])]", "which cannot be added"),
        (TINY_PRESET, f"{SCHEME}=[Dense(4), AttentionPooling()]", "Put it after a convolution"),
        (TINY_PRESET, f"{SCHEME}=[Dense(4), Residual([GRU(state_size=4)])]", "keeps no state"),
        (TINY_PRESET, SCHEME.replace("scheme", "normalised=True"), "it is for numbers"),
        ("CartPole_DQN", f"{NETWORK}.weight_averaging=0.9", "only cloning"),
        ("CartPole_NES", f"{NETWORK}.weight_averaging=0.9", "only cloning"),
        ("CartPole_DQN", f"{NETWORK}.input_embedders_parameters['observation'].normalised=True", "only cloning"),
    ],
)
def test_what_does_not_fit_is_refused(preset, changes, message):
    assert message in refusal("check", preset, "-cp", changes)


def test_local_contrast_is_the_detail_over_its_mean_size_in_the_cells_round_it():
    picture = np.random.default_rng(0).random((8, 12, 3), np.float32)

    def around(values):
        rows, columns = np.mgrid[:8, :12] // 2 * 2
        windows = zip(rows.ravel(), columns.ravel(), strict=True)
        means = [values[max(y - 2, 0) : y + 4, max(x - 2, 0) : x + 4].mean(axis=(0, 1)) for y, x in windows]
        return np.reshape(means, (8, 12, -1))

    detail = picture - around(picture)
    expected = detail / (around(np.abs(detail).mean(axis=2)) + 0.02)
    np.testing.assert_allclose(LocalContrast(2).build(ops.convert_to_tensor(picture[None]))[0], expected, atol=1e-5)
    with pytest.raises(InputError, match="whose sides it divides"):
        LocalContrast(5).measure_on(picture.shape)
