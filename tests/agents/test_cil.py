import functools
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import huber

import coach_ext as coach
from coach_ext import Conv2d, Dense
from coach_ext.core import driving_spaces as driving
from coach_ext.core.spaces import Space
from coach_ext.data.task import Task
from coach_ext.networks.framework import tf
from coach_ext.networks.layout import lay_out
from coach_ext.networks.learner import Learner
from coach_ext.networks.network import Network
from coach_ext.policy.runtime import OnnxNetwork
from tests.support import ROOT

SPACES = {
    "forward_camera": Space("image", (6, 6, 3), "uint8"),
    "measurements": driving.MEASUREMENT_SPACE,
    "high_level_command": driving.COMMAND_SPACE,
    "action": driving.ACTION_SPACE,
}


class Driver(Learner):
    def predict(self, data):
        return self.outputs(data)["action"]


def make(camera=None, head=None, speed_head=None, **network):
    heads = [coach.RegressionHeadParameters(**{"scheme": [Dense(16)], "num_output_head_copies": 4} | (head or {}))]
    heads += [coach.SpeedHeadParameters(scheme=[Dense(4)], **speed_head)] if speed_head is not None else []
    defaults = {
        "input_embedders_parameters": {
            "forward_camera": coach.InputEmbedderParameters(
                **{"scheme": [Conv2d(4, 3, 2), Dense(16)]} | (camera or {})
            ),
            "measurements": coach.InputEmbedderParameters(scheme=[Dense(4)]),
        },
        "middleware_parameters": coach.FCMiddlewareParameters(scheme=[Dense(16)]),
        "heads_parameters": heads,
        "learning_rate": 0.005,
        "bfloat16": False,  # The tests compare to more digits than it has.
    }
    parameters = coach.NetworkParameters(**defaults | network)
    parameters.validate()
    task = Task({name: space for name, space in SPACES.items() if name != "action"}, driving.ACTION_SPACE)
    return Driver(parameters, lay_out(parameters, task, {}, "high_level_command"), 0, Network.losses, mirrored=True)


def batch(seed=0, commands=(0, 1, 2, 3)):
    """The command decides the steering, and the brightness the throttle."""
    random = np.random.default_rng(seed)
    command, light = np.resize(commands, 32).astype(np.uint8), random.random(32)
    return {
        "forward_camera": np.broadcast_to((255 * light).astype(np.uint8)[:, None, None, None], (32, 6, 6, 3)).copy(),
        "measurements": random.random((32, 1), np.float32),
        "high_level_command": command,
        "action": np.column_stack([np.array([0, -0.6, 0.6, 0.2])[command], light, 0 * light]).astype(np.float32),
    }


def loss(learner, data=None):
    return float(sum(learner.loss({name: tf.constant(value) for name, value in (data or batch()).items()}).values()))


def gradient(learner, model, data=None):
    with tf.GradientTape() as tape:
        value = sum(learner.loss({name: tf.constant(value) for name, value in (data or batch()).items()}).values())
    return float(tf.linalg.global_norm(tape.gradient(value, model.trainable_variables)))


def test_a_tiny_network_learns_to_follow_commands():
    learner, fresh = make(), batch(1000)
    assert np.abs(learner.predict(fresh) - fresh["action"]).max() > 0.4
    for step in range(300):
        learner.train(batch(step))
    np.testing.assert_allclose(learner.predict(fresh), fresh["action"], atol=0.08)
    np.testing.assert_allclose(OnnxNetwork(learner.export())(fresh)["action"], learner.predict(fresh), atol=1e-5)


def test_gradient_flows_through_the_active_branch_only():
    learner = make(head={"dropout_rate": 0.5})
    norms = [gradient(learner, learner.network.blocks[f"branch {index}"], batch(commands=[1])) for index in range(4)]
    assert [norm > 0 for norm in norms] == [False, True, False, False]


def test_one_head_answers_every_command_unless_the_command_is_an_input():
    data, other = batch(commands=[1]), batch(commands=[2])
    blind = make(head={"num_output_head_copies": 1})
    np.testing.assert_array_equal(blind.predict(data), blind.predict(other))
    told = make(
        head={"num_output_head_copies": 1},
        input_embedders_parameters={"high_level_command": coach.InputEmbedderParameters()},
    )
    assert not np.allclose(told.predict(data), told.predict(other))


@pytest.mark.parametrize(
    ("name", "penalty"), [("l2", np.square), ("l1", np.abs), ("huber", functools.partial(huber, 0.1))]
)
def test_the_loss_is_weighted_by_head_and_by_action(name, penalty):
    learner = make(head={"loss": name, "loss_weight": 3, "action_weights": {"brake": 0, "steer": 2}})
    errors = penalty(learner.predict(batch()) - batch()["action"])
    assert loss(learner) == pytest.approx(3 * (errors @ [2, 1, 0]).mean(), rel=1e-4)


def test_gradient_rescaling_reaches_the_trunk_but_not_the_head():
    plain, scaled = make(), make(head={"rescale_gradient_from_head_by_factor": 0.25})
    assert loss(scaled) == pytest.approx(loss(plain))
    assert gradient(scaled, scaled.network.blocks["middleware"]) == pytest.approx(
        gradient(plain, plain.network.blocks["middleware"]) / 4, rel=1e-4
    )
    assert gradient(scaled, scaled.network.blocks["branch 0"]) == pytest.approx(
        gradient(plain, plain.network.blocks["branch 0"]), rel=1e-4
    )


@pytest.mark.parametrize(
    ("embedder", "other"), [("forward_camera", "measurements"), ("measurements", "forward_camera")]
)
def test_the_speed_head_trains_its_own_embedder_only(embedder, other):
    learner = make(head={"loss_weight": 0}, speed_head={"embedder": embedder})
    network = learner.network
    assert gradient(learner, network.blocks[embedder]) > 0
    assert gradient(learner, network.blocks[other]) == gradient(learner, network.blocks["middleware"]) == 0


def test_the_speed_heads_scale_and_weight():
    learner = make(head={"loss_weight": 0}, speed_head={"speed_scale_mps": 0.5, "loss_weight": 2})
    predicted = learner.network.blocks["speed head 0"](
        learner.network.features(batch(), False)["forward_camera"]
    ).numpy()
    expected = 2 * np.mean((predicted - batch()["measurements"] / 0.5) ** 2)
    signals = learner.train(batch())
    assert [signals[name] for name in ("Loss", "Loss/speed head", "Loss/branch")] == pytest.approx(
        [expected, expected, 0], rel=1e-4
    )


@pytest.mark.parametrize(
    "camera",
    [
        {"dropout_rate": 0.5},
        {"scheme": [Dense(8, dropout_rate=0.5)]},
        {"scheme": [Dense(8), coach.BatchnormActivationDropout(dropout_rate=0.5)]},
    ],
)
def test_dropout_acts_in_training_only(camera):
    learner = make(camera)
    assert loss(learner) != loss(learner)
    np.testing.assert_array_equal(learner.predict(batch()), learner.predict(batch()))


@pytest.mark.parametrize("camera", [{"batchnorm": True}, {"scheme": [Conv2d(4, 3, 2, batchnorm=True)]}])
def test_batch_norm_learns_statistics_and_acts_on_them(camera):
    learner = make(camera)
    before = learner.predict(batch())
    loss(learner)  # A pass in training mode, which changes no weight.
    after = learner.predict(batch())
    assert not np.allclose(before, after)
    np.testing.assert_allclose(
        learner.predict({name: value[:1] for name, value in batch().items()}), after[:1], atol=1e-6
    )


@pytest.mark.parametrize(("activation", "expected"), [("relu", lambda x: np.maximum(x, 0)), ("tanh", np.tanh)])
def test_activations(activation, expected):
    def embedding(name):
        return make({"scheme": [Dense(8)], "activation_function": name}).network.features(batch(), False)[
            "forward_camera"
        ]

    np.testing.assert_allclose(embedding(activation), expected(embedding("none").numpy()), atol=1e-6)


@pytest.mark.parametrize(("rescaling", "divisor"), [(None, 255), (2, 2)])
def test_input_rescaling(rescaling, divisor):
    embedding = make({"scheme": [], "input_rescaling": rescaling}).network.features(batch(), False)["forward_camera"]
    np.testing.assert_allclose(embedding, batch()["forward_camera"].reshape(32, -1) / divisor, rtol=1e-6)


def trained(**network):
    learner = make(**network)
    rates = [learner.train(batch(step))["Learning Rate"] for step in range(3)]
    return rates, learner.predict(batch())


@pytest.mark.parametrize(
    "option",
    [{"learning_rate": 0.05}, {"adam_optimizer_beta1": 0.1}, {"adam_optimizer_beta2": 0.1}, {"optimizer_epsilon": 1.0}],
)
def test_optimiser_options(option):
    assert not np.allclose(trained(**option)[1], trained()[1], atol=1e-5)


def test_a_learning_rate_schedule_is_followed():
    rates, actions = trained(learning_rate=coach.LinearSchedule(0.005, 0, 1))
    once = make()
    once.train(batch(0))
    assert rates == [0.005, 0, 0]
    np.testing.assert_allclose(actions, once.predict(batch()), atol=1e-6)


def test_the_layout_counts_what_keras_builds():
    scheme = [
        Conv2d(4, 3, 1, batchnorm=True),
        Conv2d(5, 2, 2),
        coach.BatchnormActivationDropout(True, "tanh"),
        Dense(7),
    ]
    network = make({"scheme": scheme}, speed_head={}).network
    assert network.layout.trainable_weights == sum(np.prod(variable.shape) for variable in network.trainable_variables)
    assert [str(stage.layer) for stage in network.layout.embedders["forward_camera"].stages[1:3]] == [
        "conv 5 2x2/2",
        "batch norm, tanh",
    ]
    assert network.blocks["forward_camera"].output_shape == (None, 7)


def test_the_huber_delta():
    wide, squared = make(head={"loss": "huber", "huber_delta": 100}), make(head={"loss": "l2"})
    assert loss(wide) == pytest.approx(loss(squared) / 2, rel=1e-4)
    with pytest.raises(coach.InputError, match="Set loss='huber'"):
        make(head={"huber_delta": 1})


def test_the_cosine_schedule():
    schedule = coach.CosineSchedule(1, 0.2, 1000, warm_up_steps=3)
    values = [schedule.value(step) for step in (0, 1, 3, 500, 1000, 5000)]
    assert values == pytest.approx([0.25, 0.5, 1, 0.6, 0.2, 0.2], abs=1e-3)


def test_mixed_precision_computes_in_float16_and_exports_float32():
    mixed, plain = make(mixed_precision=True), make()
    assert {layer.compute_dtype for layer in mixed.network.blocks["middleware"].layers if layer.weights} == {"float16"}
    assert {layer.compute_dtype for layer in plain.network.blocks["middleware"].layers} == {"float32"}
    before = mixed.predict(batch())
    for step in range(20):
        signals = [learner.train(batch(step)) for learner in (mixed, plain)]
    assert signals[0] == pytest.approx(signals[1], rel=0.1)
    assert mixed.steps == 20
    assert np.abs(mixed.predict(batch()) - before).max() > 0.2
    np.testing.assert_allclose(OnnxNetwork(mixed.export())(batch())["action"], mixed.predict(batch()), atol=1e-5)


MIRRORED = """
import sys
import numpy as np
from coach_ext.networks.framework import tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 3
)
from tests.agents.test_cil import OnnxNetwork, batch, make
first, second = make(clip_gradients=0.05), make(clip_gradients=0.05)
assert len(first.network.trainable_variables[0].value.values) == 3
first.train(batch(0))
second.restore(first.state())
signals = [second.train(batch(step)) for step in (1, 2)][-1]
actions = OnnxNetwork(second.export())(batch())["action"]
moments = {name.replace("/", " "): value for name, value in second.state().items() if name.startswith("optimiser")}

mixed, spoilt = make(mixed_precision=True), batch(0)
before = mixed.predict(batch())
spoilt["measurements"][1] = 1e30  # The second replica's first row.
mixed.train(spoilt)
np.testing.assert_array_equal(mixed.predict(batch()), before)
np.savez(sys.argv[1], actions=actions, signals=list(signals.values()), **moments)
"""


@pytest.mark.slow
def test_three_mirrored_devices_train_clip_and_skip_an_overflow_as_one_does(tmp_path):
    subprocess.run([sys.executable, "-c", MIRRORED, tmp_path / "found.npz"], cwd=ROOT, check=True)
    found, learner = np.load(tmp_path / "found.npz"), make(clip_gradients=0.05)
    signals = [learner.train(batch(step)) for step in range(3)][-1]
    np.testing.assert_allclose(found["signals"], list(signals.values()), rtol=1e-3)
    np.testing.assert_allclose(found["actions"], learner.predict(batch()), atol=1e-4)
    for name, moment in learner.state().items():  # Adam's steps hide the size of a gradient, and its moments do not.
        if name.startswith("optimiser") and np.ndim(moment):
            np.testing.assert_allclose(found[name.replace("/", " ")], moment, rtol=0.02, atol=1e-6)
