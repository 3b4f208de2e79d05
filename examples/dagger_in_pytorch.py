"""DAgger in PyTorch, on the vector environment. It trains in Town01, and is then scored in Town02.

pip install torch && python examples/dagger_in_pytorch.py
"""

from typing import NamedTuple

import gymnasium
import numpy as np
import torch
from torch import nn

import coach_ext as coach

CAMERAS = {"forward_camera": coach.Camera(height=40, width=96, fov_deg=110, pitch_deg=-15)}
CARS = 16
BATCH_SIZE = 64
#: They are follow, left, right and straight.
COMMANDS = 4
#: The network gives the steering, and one pedal that brakes below 0.
CONTROLS = 2

# These are two of the values of the label "light_state".
GREEN_LIGHT = 0
NO_LIGHT = 3
#: A light that is further off than this does not yet slow the expert.
FAR_LIGHT_M = 20
#: The pedal's weight in the loss, where the steering's is 1.
PEDAL_WEIGHT = 0.3

#: The expert begins with all the cars, and has handed over the last after 1 / HANDOVER_RATE of the steps.
HANDOVER_RATE = 5
# A share of the cars is pushed off its line for a second at a time, so that the data shows recoveries.
PUSHED_SHARE = 0.25
PUSH_STEPS = 10
PUSH_DEVIATION = 0.2


class Network(nn.Module):
    """A small convolutional network, with a branch for each command."""

    def __init__(self):
        super().__init__()
        layers = []
        for in_channels, out_channels in ((3, 16), (16, 32), (32, 48), (48, 64)):
            layers.append(nn.Conv2d(in_channels, out_channels, kernel_size=3, stride=2, padding=1, bias=False))
            layers += [nn.BatchNorm2d(out_channels), nn.ReLU()]
        # Four halvings leave 3 by 6 of the camera's 40 by 96 pixels.
        self.picture_embedder = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 3 * 6, 128), nn.ReLU())
        self.speed_embedder = nn.Linear(1, 128)
        self.branches = nn.Sequential(nn.ReLU(), nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, COMMANDS * CONTROLS))

    def forward(self, pictures, speeds_mps, commands):
        """Return (batch, CONTROLS) from each frame's own branch. Pictures are (batch, height, width, 3), up to 255."""
        scaled_pictures = pictures.permute(0, 3, 1, 2) / 128 - 1
        scaled_speeds = speeds_mps / 4
        features = self.picture_embedder(scaled_pictures) + self.speed_embedder(scaled_speeds)
        all_branches = self.branches(features).view(-1, COMMANDS, CONTROLS)
        return all_branches[torch.arange(len(commands)), commands]


def network_inputs(observations):
    """Return the pictures, the speeds and the commands as tensors."""
    return [torch.as_tensor(observations[name]) for name in ("forward_camera", "measurements", "high_level_command")]


class Driver:
    """The network as a driver that `coach.benchmark` can score."""

    cameras = CAMERAS

    def __init__(self, network):
        self.network = network

    @torch.no_grad()
    def act_batch(self, observations):
        """Return (cars, 3) of steering, throttle and brake."""
        self.network.eval()
        steer, pedal = self.network(*network_inputs(observations)).numpy().T
        return np.column_stack([steer, pedal, -pedal]).clip([-1, 0, 0], 1)


class Frames(NamedTuple):
    """Observations with the expert's labels. Each tensor has one row for each frame."""

    pictures: torch.Tensor
    speeds_mps: torch.Tensor
    commands: torch.Tensor
    #: Both are (frames, CONTROLS).
    expert_controls: torch.Tensor
    loss_weights: torch.Tensor


def labelled(observations, infos):
    """Return a frame for each car: what it sees, and what the expert would do there."""
    steer, throttle, brake = infos["expert_action"].T
    controls = np.column_stack([steer, throttle - brake])
    # CoRL2017 fails nobody for a red light, and this camera is too coarse to see one. So stops are not learnt.
    may_pass = np.isin(infos["light_state"], (GREEN_LIGHT, NO_LIGHT))
    is_light_far = infos["light_distance"][:, 0] > FAR_LIGHT_M
    pedal_weights = np.where(may_pass | is_light_far, PEDAL_WEIGHT, 0)
    weights = np.column_stack([np.ones(CARS), pedal_weights])
    return Frames(
        *network_inputs(observations),
        expert_controls=torch.as_tensor(controls, dtype=torch.float32),
        loss_weights=torch.as_tensor(weights, dtype=torch.float32),
    )


class Dataset:
    """All frames so far, in tensors that have room for `capacity` frames from the start."""

    def __init__(self, capacity):
        self.capacity = capacity
        self.size = 0
        self.frames = None

    def add(self, frames):
        if self.frames is None:
            self.frames = Frames(*(tensor.new_zeros(self.capacity, *tensor.shape[1:]) for tensor in frames))
        end = self.size + len(frames.commands)
        for stored, new in zip(self.frames, frames, strict=True):
            stored[self.size : end] = new
        self.size = end

    def sample(self):
        """Return a batch. Most frames show a straight road, so half of it is those of a larger draw that steer most."""
        half = BATCH_SIZE // 2
        drawn = torch.randint(self.size, (3 * BATCH_SIZE,))
        steering = self.frames.expert_controls[drawn, 0]
        sharpest = drawn[steering.abs().topk(half).indices]
        rows = torch.cat([drawn[:half], sharpest])
        return Frames(*(tensor[rows] for tensor in self.frames))


def recoloured(pictures):
    """Return the pictures in random colours, since other weathers and other towns have other colours."""
    count = len(pictures)
    gain = torch.empty(count, 1, 1, 1).uniform_(0.6, 1.4)
    channel_gains = torch.empty(count, 1, 1, 3).uniform_(0.85, 1.15)
    offset = torch.empty(count, 1, 1, 1).uniform_(-30, 30)
    return pictures * (gain * channel_gains) + offset


def random_pushes(random):
    """Return (cars,) of what is added to the steering. It is 0 for a car that is not pushed."""
    pushes = random.normal(0, PUSH_DEVIATION, CARS)
    is_pushed = random.random(CARS) < PUSHED_SHARE
    return np.where(is_pushed, pushes, 0)


def learn(network, optimiser, batch):
    """Take one step on the weighted absolute error of a batch, and return that loss."""
    network.train()
    controls = network(recoloured(batch.pictures), batch.speeds_mps, batch.commands)
    loss = (batch.loss_weights * (controls - batch.expert_controls).abs()).mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return loss.item()


def train(steps, seed=0):
    """Return a trained driver. In each step every car adds a frame and moves, and the network learns from one batch."""
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    network = Network()
    driver = Driver(network)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=0.003, total_steps=steps, pct_start=0.1)
    dataset = Dataset(capacity=steps * CARS)
    cars = gymnasium.make_vec(
        "coach_ext/Town-v0", CARS, town="Town01", weather=[1, 3, 6, 8], cameras=CAMERAS, scenery_layouts=4
    )
    observations, infos = cars.reset(seed=seed)
    for step in range(steps):
        dataset.add(labelled(observations, infos))

        expert_share = 1 - HANDOVER_RATE * step / steps
        expert_drives = np.arange(CARS) < CARS * expert_share
        actions = np.where(expert_drives[:, None], infos["expert_action"], driver.act_batch(observations))
        if step % PUSH_STEPS == 0:
            pushes = random_pushes(random)
        actions[:, 0] += pushes
        observations, _, _, _, infos = cars.step(actions)

        loss = learn(network, optimiser, dataset.sample())
        schedule.step()
        if step % 1000 == 0:
            print(f"step {step}: loss {loss:.4f}", flush=True)
    return driver


if __name__ == "__main__":
    coach.benchmark(train(steps=8000), coach.CoRL2017("Town02", tasks=["navigation"]), "dagger_in_pytorch")
