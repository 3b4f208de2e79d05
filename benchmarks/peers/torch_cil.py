"""A CIL network's training step in PyTorch, channels last, on a batch that is already in memory."""

import json
import math
import sys
import time
from typing import NamedTuple, TypedDict

import torch
from torch import nn

_BRANCHES = 4
_CONTROLS = 3
_LEARNING_RATE = 1e-4


class _ConvolutionKeys(TypedDict, total=False):
    kernel: int
    stride: int


class Stage(_ConvolutionKeys):
    """A convolution if it has a kernel, and otherwise a dense layer."""

    #: The shape of its output, with the channels last.
    shape: list[int]
    batchnorm: bool
    relu: bool


class Stack(TypedDict):
    input: list[int]
    stages: list[Stage]


class Batch(NamedTuple):
    #: It is (batch, height, width, 3) of bytes.
    images: torch.Tensor
    #: It is (batch, 1).
    speeds: torch.Tensor
    #: It is (batch, controls).
    actions: torch.Tensor


def stage_layers(stage: Stage, input_shape: list[int]) -> list[nn.Module]:
    """Return a stage's convolution or dense layer, with any batch norm and activation after it."""
    size = stage["shape"][-1]
    has_bias = not stage["batchnorm"]
    is_convolution = "kernel" in stage
    if is_convolution:
        layers = [nn.Conv2d(input_shape[-1], size, stage["kernel"], stage["stride"], bias=has_bias)]
    else:
        layers = [nn.Flatten(), nn.Linear(math.prod(input_shape), size, bias=has_bias)]
    if stage["batchnorm"]:
        layers.append(nn.BatchNorm2d(size) if is_convolution else nn.BatchNorm1d(size))
    if stage["relu"]:
        layers.append(nn.ReLU(inplace=True))
    return layers


def block(stack: Stack) -> nn.Sequential:
    layers = []
    shape = stack["input"]
    for stage in stack["stages"]:
        layers += stage_layers(stage, shape)
        shape = stage["shape"]
    return nn.Sequential(*layers)


def random_batch(size: int, image_shape: list[int]) -> Batch:
    return Batch(
        images=torch.randint(256, (size, *image_shape), dtype=torch.uint8),
        speeds=torch.rand(size, 1),
        actions=torch.rand(size, _CONTROLS),
    )


def loss_of(blocks: nn.ModuleDict, batch: Batch) -> torch.Tensor:
    """Return the loss of the controls plus that of the speed head. Each branch gets an equal part of the batch."""
    image_features = blocks["forward_camera"](batch.images.permute(0, 3, 1, 2) / 255)
    speed_features = blocks["measurements"](batch.speeds)
    features = blocks["middleware"](torch.cat([image_features, speed_features], 1))
    by_branch = [blocks[f"branch {index}"](rows) for index, rows in enumerate(features.chunk(_BRANCHES))]
    control_loss = nn.functional.huber_loss(torch.cat(by_branch), batch.actions)
    speed_loss = (blocks["speed head 0"](image_features) - batch.speeds).abs().mean()
    return control_loss + speed_loss


def main() -> None:
    job = json.loads(sys.argv[1])
    blocks = nn.ModuleDict({name: block(stack) for name, stack in job["stacks"].items()})
    blocks.to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(blocks.parameters(), _LEARNING_RATE, fused=True)
    batch = random_batch(job["batch"], job["stacks"]["forward_camera"]["input"])
    precision = torch.autocast("cpu", torch.bfloat16, enabled=job.get("bfloat16", False))
    for _ in sys.stdin:
        began = time.perf_counter()
        for _ in range(job["steps"]):
            optimiser.zero_grad()
            with precision:
                loss = loss_of(blocks, batch)
            loss.backward()
            optimiser.step()
        samples_per_s = job["steps"] * job["batch"] / (time.perf_counter() - began)
        print(samples_per_s, flush=True)


if __name__ == "__main__":
    main()
