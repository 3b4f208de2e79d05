"""A privileged planner on `Objects` is cloned from the expert, and then teaches a camera student.

pip install torch && python examples/planner_on_objects.py bench2drive220.xml
"""

import itertools
import sys

import gymnasium
import numpy as np
import torch
import transformer_on_waypoints
from torch import nn

import coach_ext as coach

ROUTE_POINTS = 20
SENSORS = {"objects": coach.Objects(count=24, range_m=80, route_points=ROUTE_POINTS, route_spacing_m=2)}
KINDS = len(coach.Objects.KINDS)
#: Each column after the kind is divided by its usual size.
SCALES = torch.tensor([20, 10, 2, 4, 2, 8, 8])
#: The wanted speed is classified, so that the planner does not settle between driving and standing.
SPEEDS_MPS = torch.tensor([0, 1.5, 3, 4.5, 6, 8, 10, 13, 16, 20, 25])
CARS = 80
BATCH_SIZE = 192
#: The expert begins with all the cars, and hands most of them over within this share of the steps.
HANDOVER_SHARE = 0.25
EXPERTS_CARS = 24
#: It takes over for so many steps where the planner stands for no reason, so that the episode goes on.
TAKEOVER_STEPS = 40


def mlp(*sizes):
    layers = [layer for pair in itertools.pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def described(route, things):
    """Return the features of each thing: its own row, and how it lies and moves beside the route's nearest point."""
    nearest = torch.cdist(things[..., 1:3], route[..., 1:3]).argmin(2)
    point = route.gather(1, nearest[..., None].expand(-1, -1, route.shape[2]))
    turn = torch.polar(torch.ones_like(point[..., 3]), -point[..., 3])
    offset = torch.view_as_real(turn * torch.complex(*(things - point)[..., 1:3].unbind(2)))
    velocity = torch.view_as_real(turn * torch.complex(things[..., 6], things[..., 7]))
    heading = things[..., 3:4] - point[..., 3:4]
    kinds = nn.functional.one_hot(things[..., 0].long(), KINDS)
    beside = [(offset / 3).tanh(), offset / 20, velocity / 8, heading.cos(), heading.sin(), nearest[..., None] / 8]
    return torch.cat([kinds, things[..., 1:] / SCALES, *beside], 2)


class Network(nn.Module):
    """It sums the things up twice, each time in the light of what it knows so far."""

    def __init__(self, width=64, context=256):
        super().__init__()
        self.route_embedder = mlp(ROUTE_POINTS * 7 + 1, context, context)
        self.thing_embedder = nn.Linear(KINDS + 16, width)
        self.questions = nn.ModuleList(nn.Linear(context, width) for _ in range(2))
        self.answers = nn.ModuleList(mlp(width, width, width) for _ in range(2))
        self.updates = nn.ModuleList(mlp(context + width, context, context) for _ in range(2))
        self.head = mlp(context, context, 20 + len(SPEEDS_MPS))

    def forward(self, objects, speeds_mps):
        """Return the path, (batch, 10, 2) in metres, and the logits of the wanted speed."""
        route = objects[:, :ROUTE_POINTS]
        things = objects[:, ROUTE_POINTS:]
        context = self.route_embedder(torch.cat([(route[..., 1:] / SCALES).flatten(1), speeds_mps / 4], 1))
        tokens = self.thing_embedder(described(route, things))
        is_there = things[..., :1] > 0
        for question, answer, update in zip(self.questions, self.answers, self.updates, strict=True):
            tokens = tokens + answer((tokens + question(context)[:, None]).relu())
            context = context + update(torch.cat([context, (tokens * is_there).max(1).values], 1))
        outputs = self.head(context)
        return route[:, :10, 1:3] + outputs[:, :20].view(-1, 10, 2), outputs[:, 20:]


class Planner:
    """The network as a driver. Since it also returns its plan, a student can learn that."""

    sensors = SENSORS

    def __init__(self, network):
        self.network = network
        self.follower = coach.PathFollower(most_throttle=1.0, throttle_gain=0.3, stopping_speed_mps=0.5)

    @torch.no_grad()
    def act_batch(self, observations):
        speeds_mps = observations["measurements"]
        path, logits = self.network(torch.as_tensor(observations["objects"]), torch.as_tensor(speeds_mps))
        chances = logits.softmax(1)
        wanted_mps = torch.where(chances[:, 0] > 0.5, 0, chances @ SPEEDS_MPS)
        return {"action": self.follower.follow(path, wanted_mps, speeds_mps), "path": path, "wanted_speed": wanted_mps}


def weights_of(observations, infos, own):
    """Return each car's weight. Most frames show nothing new, so those count most that have a detour or a mistake."""
    has_detour = np.abs(infos["route_ahead"] - observations["objects"][:, :10, 1:3]).max((1, 2)) > 0.3
    is_wrong = np.abs(own["wanted_speed"].numpy() - infos["target_speed"][:, 0]) > 1.5
    is_moving = observations["measurements"][:, 0] > 0.1
    return np.where(has_detour, 5, 1) * np.where(is_wrong, 3, 1) * np.where(is_moving | is_wrong, 1, 0.4)


def loss_of(network, objects, speeds_mps, paths, target_mps):
    path, logits = network(objects, speeds_mps)
    passed = ((target_mps - SPEEDS_MPS[:-1]) / SPEEDS_MPS.diff()).clamp(0, 1)
    shares = nn.functional.pad(passed, (1, 0), value=1) - nn.functional.pad(passed, (0, 1))
    return nn.functional.cross_entropy(logits, shares) + 4 * nn.functional.smooth_l1_loss(path, paths, beta=0.5)


def train(steps, seed=0, towns=transformer_on_waypoints.TOWNS):
    """Return a planner that is trained by DAgger. In each step every car moves, and the network learns one batch."""
    torch.manual_seed(seed)
    planner = Planner(Network())
    optimiser = torch.optim.AdamW(planner.network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=0.002, total_steps=steps, pct_start=0.05)
    episodes = {"towns": towns, "scenarios_per_km": 12, "bubble_share": 1, "max_episode_steps": 700}
    cars = gymnasium.make_vec("coach_ext/Town-v0", CARS, sensors=SENSORS, **episodes)
    observations, infos = cars.reset(seed=seed)
    dataset = transformer_on_waypoints.Dataset(capacity=steps * CARS)
    helped_until = np.zeros(CARS)
    for step in range(steps):
        own = planner.act_batch(observations)
        frames = (observations["objects"], observations["measurements"], infos["route_ahead"], infos["target_speed"])
        dataset.add(weights_of(observations, infos, own), *frames)
        expert_drives = np.arange(CARS) < max(CARS * (1 - step / steps / HANDOVER_SHARE), EXPERTS_CARS)
        helped_until[(own["wanted_speed"].numpy() == 0) & (infos["target_speed"][:, 0] > 3)] = step + TAKEOVER_STEPS
        expert_drives |= step < helped_until
        actions = np.where(expert_drives[:, None], infos["expert_action"], own["action"])
        observations, _, _, _, infos = cars.step(actions)

        loss = loss_of(planner.network, *dataset.sample(BATCH_SIZE))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 1000 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    return planner


if __name__ == "__main__":
    teacher = train(steps=20_000)
    coach.benchmark(teacher, sys.argv[1], "planner_on_objects")
    coach.benchmark(transformer_on_waypoints.train(steps=12_000, expert=teacher), sys.argv[1], "student_of_planner")
