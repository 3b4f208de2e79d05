import dataclasses
import math
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from coach_ext import NoCrash
from coach_ext.benchmarks.corl2017.criteria import STALL_S
from coach_ext.benchmarks.corl2017.protocols import CORL2017, NOCRASH
from coach_ext.benchmarks.events import GREEN_LIGHT, RED_LIGHT
from coach_ext.core.cars import CARS
from coach_ext.driving import compiled
from coach_ext.driving.car import MASS_KG
from coach_ext.driving.geometry import overlap
from coach_ext.driving.roads.ground import build_ground, edge_distance_at
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.world import GREEN, PEDESTRIAN, RED, VEHICLE, YELLOW, Pose, Scene
from coach_ext.simulator.backend import Simulator
from tests.support import Constant, drive, episode_of, shared, suite_episodes
from tools.fit_car import logged_traces, replay_misses

TOWN = baked_town("Town02")
SLOT, STILL = np.zeros(1, int), np.zeros((1, 3))
#: On a long street, heading west.
START = TOWN.spots[66]


def simulator_with(scene):
    simulator = Simulator(TOWN, {}, 1)
    simulator.reset(0, scene)
    return simulator


def test_the_car_replays_a_real_log():
    misses = replay_misses(CARS["mustang"].model, logged_traces(shared("benchmark_logs/basic_town01/measurements.csv")))
    assert len(misses) > 700
    assert np.median(np.hypot(*misses.T)) <= 0.5


def test_a_world_depends_on_its_seed_and_controls_but_not_on_its_batch():
    episodes = [
        dataclasses.replace(trial, time_limit_s=30)
        for trial in suite_episodes(NoCrash("Town02", tasks=["dense"]), 0)[:20]
    ]
    together, apart = drive(TOWN, episodes), drive(TOWN, episodes[::-1], slots=3)
    assert all(np.array_equal(first.trace, second.trace) for first, second in zip(together, apart, strict=True))
    places = [
        simulator_with(Scene(START, cars=5, walkers=5, seed=seed)).world(0).others["x"].tolist() for seed in (1, 1, 2)
    ]
    assert places[0] == places[1] != places[2]


@pytest.mark.parametrize(
    ("right_m", "turned", "offroad", "other_lane"),
    [(0, 0, 0, 0), (-2, 0, 0, 0.5), (-4, 0, 0, 1), (0, math.pi, 0, 1), (2.3, 0, 0.5, 0), (4, 0, 1, 0)],
)
def test_lane_fractions(right_m, turned, offroad, other_lane):
    x, y, yaw = TOWN.points[TOWN.nearest_point(START)]
    start = Pose(x - right_m * math.sin(yaw), y + right_m * math.cos(yaw), yaw + turned)
    assert simulator_with(Scene(start)).world(0).footprint.item() == pytest.approx((offroad, other_lane), abs=0.11)


@pytest.mark.parametrize(("cars", "walkers", "kind"), [(1, 0, VEHICLE), (0, 1, PEDESTRIAN)])
def test_a_collision_stops_the_car_and_adds_its_momentum_once(cars, walkers, kind):
    simulator = simulator_with(Scene(START, cars=cars, walkers=walkers))
    ego, (other,), *_ = simulator.world(0)
    speeds = []
    contacts = []
    for _ in range(60):
        other["x"], other["y"], other["yaw"], other["speed"] = START.x - 15, START.y, START.yaw, 0
        simulator.step(SLOT, np.array([[0, 1, 0]]))
        speeds.append(ego["speed"])
        contacts += simulator.world(0).contacts
    assert sum(contact.impulse for contact in contacts) == pytest.approx(MASS_KG * max(speeds), rel=0.06)
    assert {(contact.actor, contact.kind) for contact in contacts} == {(other["id"], kind)}
    assert ego["x"] > START.x - 15 + 2.35
    assert speeds[-1] == 0


def test_no_car_leaves_the_town():
    episodes = [
        episode_of(Scene(spot), Pose(*TOWN.points[0]), 60, number=index) for index, spot in enumerate(TOWN.spots)
    ]
    traces = np.concatenate([result.trace for result in drive(TOWN, episodes, lambda _: Constant(0, 1, 0))])
    places = np.column_stack([traces["pos_x"], traces["pos_y"]])
    beyond_m = np.maximum(TOWN.points[:, :2].min(axis=0) - places, places - TOWN.points[:, :2].max(axis=0))
    assert 10 < beyond_m.max() < 14


def test_outcomes():
    def outcome(*controls, **rules):
        (result,) = drive(TOWN, [episode_of(Scene(START), TOWN.spots[57], **rules)], lambda _: Constant(*controls))
        return result.outcome, len(result.trace), result.reward

    assert outcome(0, 0.6, 0, time_limit_s=60)[::2] == ("arrived", 1)
    assert outcome(0, 0, 0, time_limit_s=30) == ("stalled", 301, 0)
    assert outcome(0, 0.6, 0, time_limit_s=5)[0] == "timed_out"
    ended, stuck = (outcome(-0.04, 0.6, 0, time_limit_s=60, protocol=rules) for rules in (NOCRASH, CORL2017))
    assert ended[0] == stuck[0] == "collided_other"
    assert ended[1] < stuck[1] == 601
    assert 0 < stuck[2] < outcome(0, 0.6, 0, time_limit_s=ended[1] / 10)[2] * 0.7


def test_red_lights_are_counted_and_do_not_fail_an_episode():
    start, goal = TOWN.spots[43], TOWN.spots[47]
    start = Pose(*TOWN.points[TOWN.nearest_point(start)])
    episodes = [episode_of(Scene(start, seed=seed), goal, 60, NOCRASH, number=seed) for seed in range(12)]
    counts = {
        (result.outcome, result.count(RED_LIGHT), result.count(GREEN_LIGHT), result.reward)
        for result in drive(TOWN, episodes, lambda _: Constant(0, 0.6, 0))
    }
    assert counts == {("arrived", 1, 0, 0.9), ("arrived", 0, 1, 1)}


def test_dense_traffic_flows_in_order_for_five_minutes():
    simulator = simulator_with(Scene(Pose(-40, 70, 0), cars=70, walkers=150))  # The ego vehicle is in a field.
    _, others, lights, *_ = simulator.world(0)
    cars, walkers, ground = others[:70], others[70:], build_ground(TOWN)
    standing, longest, crossers, passes, seen = np.zeros(70), 0, set(), [], set()

    def before_lights():
        offsets = (cars["x"][:, None] - TOWN.lights["x"] + 1j * (cars["y"][:, None] - TOWN.lights["y"])) / np.exp(
            1j * TOWN.lights["yaw"]
        )
        return np.where((np.abs(offsets.imag + 2.7) < 1.5) & (np.abs(offsets.real) < 9), offsets.real + 2.35, np.nan)

    for step in range(3000):
        earlier, places = before_lights(), cars[["x", "y"]].copy()
        simulator.step(SLOT, STILL)
        assert np.hypot(cars["x"] - places["x"], cars["y"] - places["y"]).max() < 1  # Nobody had to start elsewhere.
        passes += lights[np.nonzero((earlier < 0) & (before_lights() >= 0))[1]].tolist()
        standing = np.where(cars["speed"] == 0, standing + 0.1, 0)
        longest = max(longest, standing.max())
        assert np.bincount(TOWN.lights["junction"], lights != RED).max() == 1
        seen |= set(lights)
        if step % 5 == 0:
            crossers |= set(
                np.flatnonzero(edge_distance_at(ground, np.column_stack([walkers["x"], walkers["y"]])) < -1)
            )
            assert edge_distance_at(ground, np.column_stack([cars["x"], cars["y"]])).max() < -1.5
            near = np.argwhere(
                np.triu(np.hypot(cars["x"][:, None] - others["x"], cars["y"][:, None] - others["y"]) < 5, 1)
            )
            assert all(overlap(others[first], others[second]) <= 0 for first, second in near)
    assert seen == {GREEN, YELLOW, RED}
    assert len(passes) > 400
    assert passes.count(RED) <= len(passes) / 100
    assert longest < 90
    assert 20 < len(crossers) < 150


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_the_town_is_a_gymnasium_environment():
    environment = gymnasium.make("coach_ext/Town-v0", town="Town02", cars=5, walkers=5, render_mode="rgb_array")
    check_env(environment.unwrapped)
    environment.reset(seed=1)
    rewards, over = [], False
    while not over:
        _, reward, terminated, truncated, info = environment.step(np.array([0.05, 0.6, 0], np.float32))
        rewards.append(reward)
        over = terminated or truncated
    assert (terminated, info["outcome"]) == (True, "collided_other")
    assert rewards[-1] < 0 < sum(rewards) < 1


@pytest.mark.parametrize(
    ("kernel", "used"),
    [
        ("backend.py", "car.py"),
        ("backend.py", "traffic_rules.py"),
        ("scripted.py", "geometry.py"),
        ("rendering/frame.py", "roads/ground.py"),
    ],
)
def test_a_kernels_cache_changes_with_every_file_that_it_uses(monkeypatch, kernel, used):
    folder = Path(compiled.__file__).parent
    source = folder.parent / "simulator" / kernel
    read = Path.read_bytes
    before = compiled.source_digest.__wrapped__(source)
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"# Edited." * (path == folder / used))
    assert compiled.source_digest.__wrapped__(source) != before


def test_waiting_at_a_red_light_is_not_stalling(monkeypatch):
    town, world_of = baked_town("Town02"), Simulator.world

    def show_everywhere(colour):
        def world(self, slot):
            found = world_of(self, slot)
            return found._replace(lights=np.full_like(found.lights, colour))

        monkeypatch.setattr(Simulator, "world", world)

    episode = episode_of(Scene(town.spots[19]), town.spots[66], 90, patience_s=STALL_S)
    show_everywhere(GREEN)
    (parked,) = drive(town, [episode], lambda environment: Constant(0, 0, 1))
    assert (parked.outcome, parked.steps) == ("stalled", pytest.approx(250, abs=2))
    show_everywhere(RED)
    (waiting,) = drive(town, [episode])
    assert np.ptp(waiting.trace["pos_x"][-300:]) + np.ptp(waiting.trace["pos_y"][-300:]) < 0.1
    assert (waiting.outcome, waiting.steps) == ("timed_out", pytest.approx(900, abs=2))
