"""A preset's network in PyTorch, and its training step: channels last, with fused AdamW, on a batch in memory."""

import json
import math
import sys
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

_LEARNING_RATE = 1e-4
#: A layer, a block or the whole job, as `training_speed.py` describes it.
Plain = dict[str, Any]


class Residual(nn.Sequential):
    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values + super().forward(values)


class LocalContrast(nn.Module):
    def __init__(self, cell_pixels: int, least_contrast: float) -> None:
        super().__init__()
        self.side = cell_pixels
        self.least_contrast = least_contrast

    def local_means(self, pictures: torch.Tensor) -> torch.Tensor:
        cells = functional.avg_pool2d(pictures, self.side)
        means = functional.avg_pool2d(cells, 3, stride=1, padding=1, count_include_pad=False)
        return functional.interpolate(means, scale_factor=self.side)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        detail = pictures - self.local_means(pictures)
        contrast = self.local_means(detail.abs()).mean(1, keepdim=True)
        return detail / (contrast + self.least_contrast)


def weighted_layers(stage: Plain, input_shape: list[int]) -> list[nn.Module]:
    """Return a convolution if the stage has a kernel, or else a dense layer, with any batch norm and activation."""
    size = stage["shape"][-1]
    has_bias = not stage["batchnorm"]
    is_convolution = "kernel" in stage
    if is_convolution:
        padding = stage["kernel"] // 2 if stage["is_padded"] else 0
        layers = [nn.Conv2d(input_shape[-1], size, stage["kernel"], stage["stride"], padding, bias=has_bias)]
    else:
        layers = [nn.Flatten(), nn.Linear(math.prod(input_shape), size, bias=has_bias)]
    if stage["batchnorm"]:
        layers.append(nn.BatchNorm2d(size) if is_convolution else nn.BatchNorm1d(size))
    if stage["relu"]:
        layers.append(nn.ReLU(inplace=True))
    return layers


def layers_of(stages: Sequence[Plain], shape: list[int]) -> list[nn.Module]:
    """Return the layers for an input of this shape, which has its channels last."""
    layers: list[nn.Module] = []
    for stage in stages:
        if "residual" in stage:
            layers.append(Residual(*layers_of(stage["residual"], shape)))
        elif "local_contrast" in stage:
            layers.append(LocalContrast(**stage["local_contrast"]))
        else:
            layers += weighted_layers(stage, shape)
        shape = stage["shape"]
    return layers


class Network(nn.Module):
    """Every head has a Huber loss on its outputs, and each of its branches gets an equal part of the batch."""

    def __init__(self, job: Plain) -> None:
        super().__init__()
        self.heads = job["heads"]
        blocks = {name: layers_of(stack["stages"], stack["input"]) for name, stack in job["stacks"].items()}
        self.blocks = nn.ModuleDict({name: nn.Sequential(*layers) for name, layers in blocks.items()})

    def forward(self, inputs: dict[str, torch.Tensor], targets: list[torch.Tensor]) -> torch.Tensor:
        features = {}
        for name, values in inputs.items():
            is_picture = values.dtype == torch.uint8
            features[name] = self.blocks[name](values.permute(0, 3, 1, 2) / 255 if is_picture else values)
        features["middleware"] = self.blocks["middleware"](torch.cat(list(features.values()), 1))
        losses = []
        for head, target in zip(self.heads, targets, strict=True):
            parts = features[head["source"]].tensor_split(len(head["branches"]))
            outputs = [self.blocks[name](rows) for name, rows in zip(head["branches"], parts, strict=True)]
            losses.append(functional.huber_loss(torch.cat(outputs), target))
        return torch.stack(losses).sum()


def random_rows(count: int, shape: list[int]) -> torch.Tensor:
    """Return bytes for a picture's shape, and otherwise floats."""
    return torch.randint(256, (count, *shape), dtype=torch.uint8) if len(shape) == 3 else torch.rand(count, *shape)


def main() -> None:
    job = json.loads(sys.argv[1])
    stacks = job["stacks"]
    inputs = {name: random_rows(job["batch"], stacks[name]["input"]) for name in job["inputs"]}
    targets = [random_rows(job["batch"], stacks[head["branches"][0]]["stages"][-1]["shape"]) for head in job["heads"]]
    network = Network(job).to(memory_format=torch.channels_last)
    loss_of = torch.compile(network) if job["compiled"] else network
    optimiser = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, weight_decay=job["weight_decay"], fused=True)
    precision = torch.autocast("cpu", torch.bfloat16, enabled=job["bfloat16"])
    for _ in sys.stdin:
        began = time.perf_counter()
        for _ in range(job["steps"]):
            optimiser.zero_grad()
            with precision:
                loss = loss_of(inputs, targets)
            loss.backward()
            optimiser.step()
        samples_per_s = job["steps"] * job["batch"] / (time.perf_counter() - began)
        print(samples_per_s, flush=True)


if __name__ == "__main__":
    main()
