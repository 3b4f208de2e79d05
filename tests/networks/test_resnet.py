"""`tools/compare_resnet.py` compares with timm itself, which needs PyTorch and a download."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from coach_ext import InputError, ResNet
from coach_ext.graph.checkpoints import read_checkpoint
from coach_ext.networks import resnet
from coach_ext.networks.resnet import assign_resnet, build_resnet, read_pretrained
from tests.support import tiny_preset_with, train

safetensors = pytest.importorskip("safetensors.numpy")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """A made-up ResNet-18, saved as timm saves one."""
    random, tensors = np.random.default_rng(0), {"fc.bias": np.zeros(9), "bn1.num_batches_tracked": np.array(3)}
    for unit in resnet.units(18):
        for name, shape in resnet.tensor_shapes(unit).items():
            if len(shape) > 1:
                tensors[name] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
            else:
                tensors[name] = random.uniform(0.5, 1, shape).astype(np.float32) - 0.7 * name.endswith("mean")
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    safetensors.save_file(tensors, path)
    return path


@pytest.mark.parametrize(("depth", "published"), [(18, 11_689_512), (34, 21_797_672), (50, 25_557_032)])
def test_the_size_is_the_published_one_without_the_classifier(depth, published):
    assert resnet.trainable_weights(depth) == published - 1000 * (resnet.feature_count(depth) + 1)


def test_features_equal_those_of_pytorchs_conventions_in_numpy(weights):
    tensors = read_pretrained(ResNet(18, weights=weights))

    def windows(values, size, stride):
        padded = np.pad(values, [(0, 0), (size // 2,) * 2, (size // 2,) * 2])
        return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]

    def unit(values, convolution, norm, stride=1):
        kernel = tensors[f"{convolution}.weight"]
        values = np.tensordot(kernel, windows(values, kernel.shape[-1], stride), ([1, 2, 3], [0, 3, 4]))
        scale, shift, mean, variance = (
            tensors[f"{norm}.{part}"][:, None, None] for part in ("weight", "bias", "running_mean", "running_var")
        )
        return (values - mean) / np.sqrt(variance + 1e-5) * scale + shift

    image = np.random.default_rng(1).random((44, 50, 3), np.float32)
    values = ((image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    values = windows(unit(values, "conv1", "bn1", 2).clip(0), 3, 2).max(axis=(3, 4))
    for name in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        stride = 2 if f"{name}.downsample.0.weight" in tensors else 1
        inner = unit(unit(values, f"{name}.conv1", f"{name}.bn1", stride).clip(0), f"{name}.conv2", f"{name}.bn2")
        values = (
            inner + (unit(values, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride > 1 else values)
        ).clip(0)
    model = build_resnet(18, image.shape)
    assign_resnet(model, 18, tensors)
    np.testing.assert_allclose(model(image[None])[0], values.mean(axis=(1, 2)), rtol=1e-3, atol=1e-3)
    assert values.std() > 0.5


@pytest.mark.slow
def test_a_preset_starts_from_the_weights_and_can_freeze_them(weights, dataset, tmp_path):
    preset = tiny_preset_with(
        tmp_path,
        f"network.input_embedders_parameters['forward_camera'].scheme = [coach.ResNet(18, weights={str(weights)!r})]",
        "network.frozen = ['forward_camera']",
    )
    overrides = "evaluation_steps=EnvironmentEpisodes(0); agent_params.memory.validation_share=0"
    run, _ = train(tmp_path / "runs", dataset, overrides, "-onnx", preset=preset)
    kernel = read_checkpoint(run / "checkpoint" / "last.ckpt").state["forward_camera/0"]
    np.testing.assert_array_equal(kernel.transpose(3, 2, 0, 1), safetensors.load_file(weights)["conv1.weight"])
    assert (run / "model.onnx").exists()


def test_weights_that_cannot_serve_are_refused(weights, tmp_path, monkeypatch):
    def unreachable(*arguments):
        raise OSError("no route")

    monkeypatch.setattr("coach_ext.networks.resnet._download", unreachable)
    (tmp_path / "model.pth").write_bytes(b"PK" * 50)
    for layer, message in (
        (ResNet(34, weights=weights), "is not timm's ResNet-34"),
        (ResNet(18, weights="model.pth"), "no readable .safetensors file"),
        (ResNet(18, weights="imagnet"), "there is no file imagnet"),
        (ResNet(50, weights="imagenet"), r"resnet50.a1_in1k cannot be downloaded \(no route\)"),
    ):
        with pytest.raises(InputError, match=message):
            read_pretrained(layer)
