"""A CIL network's training step in PyTorch, channels last, on a batch that is already in memory."""

import json
import sys
import time
from typing import Any

import torch
from torch import nn


def block(stack: dict[str, Any]) -> Any:
    layers, shape = [], stack["input"]
    for stage in stack["stages"]:
        size, bias = stage["shape"][-1], not stage["batchnorm"]
        if "kernel" in stage:
            layers.append(nn.Conv2d(shape[-1], size, stage["kernel"], stage["stride"], bias=bias))
        else:
            layers += [nn.Flatten(), nn.Linear(torch.Size(shape).numel(), size, bias=bias)]
        layers += [(nn.BatchNorm2d if "kernel" in stage else nn.BatchNorm1d)(size)] * stage["batchnorm"]
        layers += [nn.ReLU(inplace=True)] * stage["relu"]
        shape = stage["shape"]
    return nn.Sequential(*layers)


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    blocks = nn.ModuleDict({name: block(stack) for name, stack in job["stacks"].items()})
    blocks.to(memory_format=torch.channels_last)
    optimiser, size = torch.optim.Adam(blocks.parameters(), 1e-4, fused=True), job["batch"]
    images = torch.randint(256, (size, *job["stacks"]["forward_camera"]["input"]), dtype=torch.uint8)
    speeds, actions = torch.rand(size, 1), torch.rand(size, 3)

    @torch.autocast("cpu", torch.bfloat16, enabled=job.get("bfloat16", False))
    def loss() -> Any:
        seen = blocks["forward_camera"](images.permute(0, 3, 1, 2) / 255)
        features = blocks["middleware"](torch.cat([seen, blocks["measurements"](speeds)], 1))
        predicted = torch.cat([blocks[f"branch {index}"](rows) for index, rows in enumerate(features.chunk(4))])
        return nn.functional.huber_loss(predicted, actions) + (blocks["speed head 0"](seen) - speeds).abs().mean()

    def step() -> None:
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()

    for _ in sys.stdin:
        began = time.perf_counter()
        for _ in range(job["steps"]):
            step()
        print(job["steps"] * size / (time.perf_counter() - began), flush=True)
