"""A small transformer in PyTorch predicts waypoints from one camera. It learns by DAgger on routes with scenarios.

pip install torch && python examples/transformer_on_waypoints.py bench2drive220.xml
"""

import sys

import gymnasium
import numpy as np
import torch
from torch import nn

import coach_ext as coach

CAMERAS = {"front": coach.Camera(height=64, width=160, fov_deg=100, forward_m=-0.5, up_m=2.0, pitch_deg=0)}
#: Town05 and Town13 are left for testing.
TOWNS = ["Town01", "Town03", "Town04", "Town06", "Town06", "Town07", "Town10HD", "Town12", "Town12"]
CARS = 16
BATCH_SIZE = 48
#: The network gives 8 waypoints, which set the speed, and 10 points of the path, which it steers by.
WAYPOINTS = 8
PATH_POINTS = 10
#: The follower aims at the near points, and what matters of those is how far aside they are.
PATH_WEIGHTS = torch.outer(0.75 ** torch.arange(PATH_POINTS), torch.tensor([1, 10]))
#: The expert begins with all the cars, and hands most of them over within this share of the steps.
HANDOVER_SHARE = 0.4
EXPERTS_CARS = 6


class Network(nn.Module):
    """The tokens are the picture's cells, and one for the speed, the target point and the command."""

    def __init__(self, width=64):
        super().__init__()
        layers = []
        for in_channels, out_channels, kernel, stride in ((3, 24, 4, 4), (24, 48, 3, 2), (48, width, 3, 2)):
            layers.append(nn.Conv2d(in_channels, out_channels, kernel, stride, padding=kernel % 2, bias=False))
            layers += [nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
        self.backbone = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        self.places = nn.Parameter(0.2 * torch.randn(4 * 10, width))  # The strides leave 4 by 10 cells.
        self.state_embedder = nn.Sequential(nn.Linear(11, 128), nn.ReLU(), nn.Linear(128, width))
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0, batch_first=True, norm_first=True)
        self.transformer = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), enable_nested_tensor=False)
        self.head = nn.Sequential(nn.Linear(3 * width, 256), nn.ReLU(), nn.Linear(256, 2 * (WAYPOINTS + PATH_POINTS)))
        self.light_head = nn.Linear(3 * width, 4)

    def forward(self, pictures, speeds_mps, targets_m, commands):
        """Return the waypoints and the path, each (batch, points, 2) in metres, and the logits of the light ahead."""
        cells = self.backbone(pictures.permute(0, 3, 1, 2) / 64 - 2).flatten(2).transpose(1, 2)
        direction = targets_m / targets_m.norm(dim=1, keepdim=True).clamp(min=4)
        command = nn.functional.one_hot(commands, 6)
        state = self.state_embedder(torch.cat([speeds_mps / 4, (targets_m / 20).tanh(), 2 * direction, command], 1))
        tokens = self.transformer(torch.cat([state[:, None], cells + self.places], 1))
        features = torch.cat([state, tokens[:, 0], tokens.mean(1)], 1)
        strides_m = self.head(features).view(len(state), -1, 2) * torch.tensor([1, 0.4]) + torch.tensor([1.5, 0])
        return strides_m[:, :WAYPOINTS].cumsum(1), strides_m[:, WAYPOINTS:].cumsum(1), self.light_head(features)


def inputs_of(observations):
    return [observations[name] for name in ("front", "measurements", "target_point", "high_level_command")]


class Driver:
    """The network as a driver. What it returns beside its action is drawn in `coach.watch`."""

    cameras = CAMERAS
    target_point = True
    lane_change_commands = True

    def __init__(self, network):
        self.network = network
        self.follower = coach.PathFollower()

    @torch.no_grad()
    def act_batch(self, observations):
        waypoints, path, light = self.network.eval()(*map(torch.as_tensor, inputs_of(observations)))
        action = self.follower.follow_waypoints(waypoints, observations["measurements"], path=path)
        return {"action": action, "waypoints": waypoints, "path": path, "light_state": light.argmax(1)}


class Dataset:
    """All frames so far, in columns that have room for `capacity` frames from the start. They are drawn by weight."""

    def __init__(self, capacity):
        self.size = 0
        self.columns = []
        self.total_weights = np.zeros(capacity)

    def add(self, weights, *batches):
        capacity = len(self.total_weights)
        self.columns = self.columns or [np.empty((capacity, *rows.shape[1:]), rows.dtype) for rows in batches]
        new = slice(self.size, self.size + len(weights))
        for column, rows in zip(self.columns, batches, strict=True):
            column[new] = rows
        self.total_weights[new] = self.total_weights[self.size - 1] + np.cumsum(weights)
        self.size = new.stop

    def sample(self, count):
        totals = self.total_weights[: self.size]
        rows = totals.searchsorted(totals[-1] * torch.rand(count, dtype=float).numpy())
        return [torch.as_tensor(column[rows]) for column in self.columns]


def train(steps, seed=0, expert="cautious_expert", towns=TOWNS):
    """Return a trained driver. In each step every car moves twice, and the network learns from one batch."""
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    driver = Driver(Network())
    optimiser = torch.optim.AdamW(driver.network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=0.003, total_steps=steps, pct_start=0.05)
    augmentation = coach.ImageAugmentation(brightness=0.3, contrast=0.3, saturation=0.3, blur=0, noise=0, masks=0)
    seen = {"cameras": CAMERAS, "target_point": True, "lane_change_commands": True}
    episodes = {"towns": towns, "scenarios_per_km": 8, "bubble_share": 1, "any_weather": True, "max_episode_steps": 500}
    cars = gymnasium.make_vec("coach_ext/Town-v0", CARS, expert=expert, **seen, **episodes)
    observations, infos = cars.reset(seed=seed)
    dataset = Dataset(capacity=steps * CARS)
    for step in range(steps):
        is_waiting = infos["waypoints"][:, -1, 0] < 0.1
        labels = [infos[name] for name in ("waypoints", "route_ahead", "light_state")]
        dataset.add(np.where(is_waiting, 0.4, 1), *inputs_of(observations), *labels)
        expert_drives = np.arange(CARS) < max(CARS * (1 - step / steps / HANDOVER_SHARE), EXPERTS_CARS)
        own_actions = driver.act_batch(observations)["action"]
        for _ in range(2):  # Neighbouring frames are nearly the same, so only every second is kept.
            actions = np.where(expert_drives[:, None], infos["expert_action"], own_actions)
            observations, _, _, _, infos = cars.step(actions)

        pictures, *state, waypoints, path, light = dataset.sample(BATCH_SIZE)
        predicted = driver.network.train()(torch.as_tensor(augmentation(pictures, random)), *state)
        loss = 0.6 * (predicted[0] - waypoints).abs().mean() + (PATH_WEIGHTS * (predicted[1] - path).abs()).mean()
        loss += 0.3 * nn.functional.cross_entropy(predicted[2], light.long())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 1000 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    return driver


if __name__ == "__main__":
    coach.benchmark(train(steps=18_000), sys.argv[1], "transformer_on_waypoints")
