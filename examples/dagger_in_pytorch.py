"""DAgger in PyTorch, on the vector environment. It trains in Town01, and is then scored in Town02.

pip install torch && python examples/dagger_in_pytorch.py
"""

import gymnasium
import numpy as np
import torch
from torch import nn

import coach_ext as coach

CAMERAS = {"forward_camera": coach.Camera(height=40, width=96, fov_deg=110, pitch_deg=-15)}
CARS, BATCH = 16, 64


class Network(nn.Module):
    """Steering and one pedal, which brakes below 0, with a branch for each command."""

    def __init__(self):
        super().__init__()
        layers = []
        for before, after in ((3, 16), (16, 32), (32, 48), (48, 64)):
            layers += [nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        self.eyes = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 3 * 6, 128), nn.ReLU())
        self.speed = nn.Linear(1, 128)
        self.branches = nn.Sequential(nn.ReLU(), nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 4 * 2))

    def forward(self, pictures, speeds, commands):
        features = self.eyes(pictures.permute(0, 3, 1, 2) / 128 - 1) + self.speed(speeds / 4)
        return self.branches(features).view(-1, 4, 2)[torch.arange(len(commands)), commands]


def inputs(observations):
    return [torch.as_tensor(observations[name]) for name in ("forward_camera", "measurements", "high_level_command")]


class Driver:
    cameras = CAMERAS

    def __init__(self, network):
        self.network = network

    @torch.no_grad()
    def act_batch(self, observations):
        steer, pedal = self.network.eval()(*inputs(observations)).numpy().T
        return np.column_stack([steer, pedal, -pedal]).clip([-1, 0, 0], 1)


def recoloured(pictures):
    """Other weathers and other towns have other colours."""
    shape = (len(pictures), 1, 1)
    gain = torch.empty(*shape, 1).uniform_(0.6, 1.4) * torch.empty(*shape, 3).uniform_(0.85, 1.15)
    return pictures * gain + torch.empty(*shape, 1).uniform_(-30, 30)


def train(steps, seed=0):
    torch.manual_seed(seed)
    random, driver = np.random.default_rng(seed), Driver(network := Network())
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.003, total_steps=steps, pct_start=0.1)
    cars = gymnasium.make_vec(
        "coach_ext/Town-v0", CARS, town="Town01", weather=[1, 3, 6, 8], cameras=CAMERAS, scenery_layouts=4
    )
    (observations, infos), data = cars.reset(seed=seed), []
    for step in range(steps):
        # CoRL2017 fails nobody for a red light, and this camera is too coarse to see one. So stops are not learnt.
        steer, throttle, brake = infos["expert_action"].T
        is_free = np.isin(infos["light_state"], (0, 3)) | (infos["light_distance"][:, 0] > 20)
        labels = np.column_stack([steer, throttle - brake]), np.column_stack([np.ones(CARS, "f4"), 0.3 * is_free])
        fresh = [*inputs(observations), *(torch.as_tensor(values, dtype=torch.float32) for values in labels)]
        data = data or [column.new_zeros(steps * CARS, *column.shape[1:]) for column in fresh]
        for column, values in zip(data, fresh, strict=True):
            column[step * CARS : (step + 1) * CARS] = values

        # The expert drives ever fewer of the cars. A quarter of them are pushed off their line for a second at a time.
        if step % 10 == 0:
            push = random.normal(0, 0.2, CARS) * (random.random(CARS) < 0.25)
        is_experts = np.arange(CARS) < CARS * (1 - 5 * step / steps)
        actions = np.where(is_experts[:, None], infos["expert_action"], driver.act_batch(observations))
        actions[:, 0] += push
        observations, _, _, _, infos = cars.step(actions)

        # Most frames show a straight road, so half of a batch is those of a larger draw that steer most.
        drawn = torch.randint((step + 1) * CARS, (3 * BATCH,))
        rows = torch.cat([drawn[: BATCH // 2], drawn[data[3][drawn, 0].abs().topk(BATCH // 2).indices]])
        pictures, speeds, commands, wanted, weights = (column[rows] for column in data)
        loss = (weights * (network.train()(recoloured(pictures), speeds, commands) - wanted).abs()).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 1000 == 0:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
    return driver


if __name__ == "__main__":
    coach.benchmark(train(steps=8000), coach.CoRL2017("Town02", tasks=["navigation"]), "dagger_in_pytorch")
