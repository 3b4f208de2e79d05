"""The 0.9 client against a stand-in. No real server has been met."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from coach_ext import CarlaEnvironmentParameters, RunError, open_dataset
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.corl2017.protocols import CORL2017, NOCRASH
from coach_ext.benchmarks.events import (
    COLLISIONS,
    GREEN_LIGHT,
    OBJECT_COLLISION,
    PEDESTRIAN_COLLISION,
    VEHICLE_COLLISION,
)
from coach_ext.benchmarks.folder import read_benchmark
from coach_ext.carla.carla09.walkers import WalkerHits
from coach_ext.core.driving_spaces import camera_space
from coach_ext.driving.backend import LOOPBACK
from coach_ext.driving.car import MASS_KG
from coach_ext.driving.experts.drivers import Expert
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.world import (
    ACTOR,
    CONTROLS,
    EGO_ID,
    PEDESTRIAN,
    TRAFFIC,
    VEHICLE,
    Contact,
    Pose,
    Scene,
    WorldRules,
)
from coach_ext.environments.loop import play, results
from coach_ext.filters.pipeline import Pipeline
from coach_ext.simulator.backend import Simulator
from tests.support import (
    DAGGER_LINES,
    TINY_PRESET,
    Constant,
    coach,
    episode_of,
    refusal,
    shared,
    tiny_preset_with,
    train,
)

carla = pytest.importorskip("carla")
STAND_IN = Path(__file__).with_name("stand_in")
TOWN = baked_town("Town02")
BENCHMARK = ("benchmark", "forward", "--suite", TINY_PRESET, "--backend", "carla09", "-o")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Call it to configure the stand-in; it returns a reader of the stand-in's journal."""
    monkeypatch.setenv("PYTHONPATH", str(STAND_IN), prepend=os.pathsep)
    monkeypatch.setenv("STAND_IN", str(tmp_path / "stand_in.json"))
    journal, town = tmp_path / "journal", shared("towns/Town02.xodr")

    def configure(**settings):
        journal.unlink(missing_ok=True)
        (tmp_path / "stand_in.json").write_text(json.dumps({"map": str(town), "journal": str(journal)} | settings))
        return lambda event: [
            entry for entry in map(json.loads, journal.read_text().splitlines()) if entry["event"] == event
        ]

    return configure


def opened(backend, cameras=()):
    pipelines = {name: Pipeline(camera_space(name, 60, 80), {}) for name in cameras}
    return BackendChoice.of(CarlaEnvironmentParameters(backend=backend)).open(TOWN, pipelines, 1, Path())


def test_the_stand_in_refuses_what_the_real_package_would(monkeypatch):
    monkeypatch.syspath_prepend(STAND_IN)
    from signatures import held_to

    world = held_to(carla.World)(type("World", (), {"set_pedestrians_seed": lambda self, seed: seed}))()
    assert world.set_pedestrians_seed(seed=3) == 3
    for wrong in ({"seed": "3"}, {"value": 3}, {}):
        with pytest.raises(TypeError, match="does not take"):
            world.set_pedestrians_seed(**wrong)
    with pytest.raises(AttributeError):
        held_to(carla.World)(type("World", (), {"set_walker_seed": lambda self, seed: seed}))
    sys.modules.pop("signatures")


def test_pictures_collisions_and_lane_shares_equal_the_worlds_own(server):
    server()
    episode, cameras = (
        episode_of(Scene(TOWN.spots[66], weather=8), TOWN.spots[57], 20, NOCRASH),
        ("forward_camera", "depth", "segmentation"),
    )
    steps = []
    for backend in ("carla09", "builtin"):
        with opened(backend, cameras) as environment:
            steps.append(list(play(environment, Constant(-0.04, 0.6, 0), [episode])))
    ours, truth = (played[-1].finished[0] for played in steps)
    assert ours.outcome == truth.outcome == "collided_other"
    assert min(truth.trace[name].max() for name in ("intersection_otherlane", "intersection_offroad")) > 0.5
    for name in ours.trace.dtype.names:  # They agree from the first step, so the car was in gear.
        np.testing.assert_allclose(ours.trace[name], truth.trace[name], rtol=1e-4, atol=1e-3, err_msg=name)
    for name in (*cameras, "measurements"):
        assert np.abs(steps[0][30].observations[name].astype(float) - steps[1][30].observations[name]).mean() < 0.05


def test_the_expert_drives_through_traffic_and_the_server_is_left_clean(server):
    journal = server()
    episodes = [episode_of(Scene(TOWN.spots[19], 14, 15, 20, seed), TOWN.spots[66], 200, NOCRASH) for seed in (5, 6)]
    with opened("carla09") as environment:
        found = list(results(play(environment, Expert(environment), episodes)))
        assert environment.backend.world(0).others["kind"].tolist() == [VEHICLE] * 15 + [PEDESTRIAN] * 20
    assert [(result.outcome, result.reward, result.count(GREEN_LIGHT) > 1) for result in found] == [
        ("arrived", 1, True)
    ] * 2
    last = journal("episode")[-1]
    assert (last["weather"], last["cars"], last["walkers"], last["seed"], last["crossing"] > 0) == (14, 15, 20, 6, True)
    assert journal("settings")[-1] == {"event": "settings", "synchronous": False, "actors": 0}
    assert not journal("traffic manager")[-1]["synchronous"]
    assert journal("traffic manager")[-1]["port"] != 8000


@pytest.mark.parametrize(
    "state", [{"actors": [(1, "vehicle.audi.a2", "hero", None)]}, {"synchronous": True}], ids=["car", "synchronous"]
)
def test_a_busy_server_is_refused_and_left_as_it_is(server, state):
    server(**state)
    assert "is in use" in refusal(*BENCHMARK, "out")
    assert [json.loads(line)["event"] for line in Path("journal").read_text().splitlines()] == ["connect"]


def test_the_label_counts_the_lights_that_the_server_lacks(server):
    server(absent_lights=2)
    with opened("carla09") as environment:
        assert environment.backend.identity.label == f"CARLA 0.9.16, 2 of {len(TOWN.lights)} lights not found"


def test_another_version_is_refused(server):
    server(version="0.9.15")
    assert "The server is CARLA 0.9.15" in refusal(*BENCHMARK, "out")


def test_the_real_client_reaches_a_server_that_was_not_ready_at_first():
    msgpack = pytest.importorskip("msgpack")

    def serve():
        listener.accept()[0].close()  # As a container's published port does, until the server behind it listens.
        with listener.accept()[0] as link:
            _, number, method, _ = msgpack.unpackb(link.recv(4096))
            link.sendall(msgpack.packb([1, number, None, [[1, f"{method} 1"]]]))
            link.recv(1)

    with socket.create_server((LOOPBACK, 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        errors = refusal(*BENCHMARK, "out", "--port", listener.getsockname()[1], "--timeout", 5)
    assert "The server is CARLA version 1" in errors


def test_walkers_have_the_speed_and_heading_of_their_motion(server):
    server()
    scene, slot, braking = Scene(TOWN.spots[19], walkers=20, seed=5), np.zeros(1, int), np.array([[0.0, 0, 1]])
    truth = Simulator(TOWN, {}, 1)
    truth.reset(0, scene)
    for _ in range(12):  # The ticks of a reset.
        truth.step(slot, braking)
    with opened("carla09") as environment:
        environment.backend.reset(0, scene)
        for _ in range(3):
            found, expected = environment.backend.world(0).others, truth.world(0).others
            assert np.median(expected["speed"]) > 1
            np.testing.assert_allclose(
                *(others["speed"] * np.exp(1j * others["yaw"]) for others in (found, expected)), atol=0.01
            )
            for backend in (environment.backend, truth):
                backend.step(slot, braking)


@pytest.mark.parametrize("sensed", [False, True])
def test_driving_through_a_walker_is_one_collision(server, sensed):
    server(walkers_ahead_m=[10], walkers_sensed=sensed)
    episodes = [
        episode_of(Scene(TOWN.spots[66], walkers=1), TOWN.spots[57], 6, protocol) for protocol in (NOCRASH, CORL2017)
    ]
    with opened("carla09") as environment:
        steps = list(play(environment, Constant(0, 0.6, 0), episodes))
    ended, went_on = results(steps)
    assert ended.outcome == "collided_pedestrian"
    speed = steps[2 * len(ended.trace)].observations["measurements"][0, 0]
    assert np.unique(went_on.trace["collision_pedestrians"]) == pytest.approx([0, MASS_KG * speed], rel=1e-4)
    assert went_on.count(*COLLISIONS) == 1


def collisions_of(scene):
    """The kind and the other actor of each collision on a straight drive, and the other actors at its end."""
    with opened("carla09") as environment:
        (record,) = results(play(environment, Constant(0, 0.6, 0), [episode_of(scene, TOWN.spots[57], 6)]))
        others = environment.world(0).others
    return [(event.kind, event.other) for event in record.events if event.kind in COLLISIONS], others


def test_driving_through_two_walkers_is_two_collisions(server):
    server(walkers_ahead_m=[10, 12])
    collisions, walkers = collisions_of(Scene(TOWN.spots[66], walkers=2))
    assert collisions == [(PEDESTRIAN_COLLISION, walker) for walker in walkers["id"]]


def test_sensed_contacts_count_once_for_each_actor_and_by_its_kind(server):
    server(
        bumps=[
            [20, "vehicle.*", 1],
            [21, "vehicle.*", 1],
            [22, "vehicle.*", 2],
            [23, "walker.*", 0],
            [24, "static.pole", 0],
        ]
    )
    collisions, others = collisions_of(Scene(TOWN.spots[66], cars=2, walkers=1))
    first_car, second_car, walker = others["id"]
    assert collisions == [
        (VEHICLE_COLLISION, first_car),
        (VEHICLE_COLLISION, second_car),
        (PEDESTRIAN_COLLISION, walker),
        (OBJECT_COLLISION, EGO_ID - 1),
    ]


@pytest.mark.parametrize("counts_kerbs", [False, True])
def test_the_rules_say_whether_the_kerb_is_a_contact(server, counts_kerbs):
    server(bumps=[[13, "static.sidewalk", 0]])  # The first step after the ticks of a reset.
    with opened("carla09") as environment:
        environment.backend.reset(0, Scene(TOWN.spots[66], rules=WorldRules(counts_kerbs=counts_kerbs)))
        environment.backend.step(np.zeros(1, int), np.zeros((1, 3)))
        assert bool(environment.world(0).contacts) == counts_kerbs


def test_a_contact_counts_by_the_larger_of_sensor_and_overlap():
    def hit(walker, impulse):
        return Contact(walker, PEDESTRIAN, impulse)

    hits = WalkerHits()
    ego = np.array([(0, 0, 0, 2.35, 0.95, 0, VEHICLE, CONTROLS, EGO_ID, 0)], ACTOR)[0]
    near, far = (np.array([(x, 0, 0, 0.25, 0.25, 0, PEDESTRIAN, TRAFFIC, 7, 0)], ACTOR) for x in (2.5, 9))
    assert hits.contacts(ego, near, []) == []  # The car stands.
    ego["speed"] = 2
    assert hits.contacts(ego, near, [hit(7, 50)]) == [hit(7, 2 * MASS_KG)]
    assert hits.contacts(ego, far, [hit(7, 3 * MASS_KG)]) == [hit(7, MASS_KG + 50)]
    assert [hits.contacts(ego, far, []) for _ in range(20)] == [[]] * 20
    assert sorted(hits.contacts(ego, near, [hit(8, 100)])) == [hit(7, 2 * MASS_KG), hit(8, 100)]


def test_a_server_that_has_the_town_loads_nothing_and_is_emptied(server):
    journal = server(town="Town02", quality="Low")
    with opened("carla09"):
        assert (journal("load"), journal("episode")[0]["cars"]) == ([], 0)


def test_a_crash_while_loading_at_low_quality_is_named(server, tmp_path, monkeypatch):
    server(quality="Low")
    (tmp_path / "CarlaUE4.sh").write_text("#!/bin/sh\nexit 139\n")
    (tmp_path / "CarlaUE4.sh").chmod(0o755)
    monkeypatch.setenv("CARLA_ROOT", str(tmp_path))
    choice = BackendChoice.of(CarlaEnvironmentParameters(backend="carla09", quality="Low"))
    with pytest.raises(RunError, match=r"status 139 .* loading Town02\. .* at Low quality\. Use Epic") as caught:
        choice.identify(TOWN, tmp_path)
    assert "Vulkan" not in str(caught.value)


def test_ctrl_c_does_not_keep_the_child_from_cleaning_up(server, monkeypatch):
    journal, popen, flags = server(), subprocess.Popen, []

    def as_on_windows(*arguments, creationflags=0, start_new_session=False, **keywords):
        flags.append(creationflags)
        return popen(*arguments, **keywords)

    monkeypatch.setattr(subprocess, "Popen", as_on_windows)
    monkeypatch.setattr(subprocess, "CREATE_NO_WINDOW", 0x08000000, raising=False)
    with opened("carla09"):
        os.kill(journal("connect")[0]["pid"], signal.SIGINT)
    assert journal("settings")[-1] == {"event": "settings", "synchronous": False, "actors": 0}
    assert 0x08000000 in flags


@pytest.mark.slow
def test_a_native_crash_or_a_hang_repeats_the_episode(server, tmp_path):
    server()
    coach(*BENCHMARK, "calm")
    journal = server(faults=[[35, "crash"], [36, "timeout"]])
    errors = coach(*BENCHMARK, "stormy").errors
    assert "client died" in errors
    assert "time-out" in errors
    assert len(journal("connect")) == 3
    assert [entry["actors"] for entry in journal("settings")][:3] == [0, 2, 0]  # What the crash left is removed.
    calm, stormy = (read_benchmark(tmp_path / name).episodes[0] for name in ("calm", "stormy"))
    np.testing.assert_array_equal(calm.trace, stormy.trace)


@pytest.mark.slow
def test_repeats_are_bounded_and_nothing_is_scored(server, tmp_path):
    server(faults=[[35, "timeout"]] * 9)
    assert "lost 4 times in one episode" in coach(*BENCHMARK, "out", status=1).errors
    assert not read_benchmark(tmp_path / "out").episodes


@pytest.mark.slow
def test_collect_and_training_with_periodic_evaluation(server, tmp_path, dataset):
    journal = server(faults=[[50, "crash"]])
    coach("collect", "-p", TINY_PRESET, "-o", "recorded", "--frames", 70, "--backend", "carla09", "--port", 3000)
    frames = open_dataset("recorded")
    assert (len(frames), frames[0]["forward_camera"].shape, journal("connect")[0]["port"]) == (70, (11, 25, 3), 3000)
    assert max(frame["measurements"][0] for frame in frames) > 2
    assert [
        episode["frames"] for episode in json.loads((tmp_path / "recorded" / "manifest.json").read_text())["episodes"]
    ] == [60, 10]
    overrides = "steps_between_evaluation_periods=TrainingSteps(3); improve_steps=TrainingSteps(4)"
    dagger = tiny_preset_with(tmp_path, *DAGGER_LINES)
    run, outcome = train(tmp_path / "runs", dataset, overrides, "--backend", "carla09", "-dm", preset=dagger)
    assert [len(open_dataset(folder)) for folder in run.glob("rounds/*")] == [60]
    assert outcome.output.count("1 episode in Town02 (CARLA 0.9.16)") == 2
    assert "pictures come from builtin, and it drives in carla09" in outcome.errors
    assert list(run.glob("videos/*.mp4"))


def test_the_lights_of_a_later_town_are_matched_by_their_stop_lines(server):
    server(map=str(shared("towns/Town07.xodr")))
    town, choice = baked_town("Town07"), BackendChoice.of(CarlaEnvironmentParameters(backend="carla09"))
    scene = Scene(Pose(*town.line(int(np.argmax(town.lanes["light"] >= 0)))[0].tolist()))
    with choice.open(town, {}, 1, Path()) as environment:
        environment.backend.reset(0, scene)
        assert environment.backend.identity.label == "CARLA 0.9.16"
        assert set(environment.backend.world(0).lights.tolist()) >= {0, 2}


def test_a_town_that_the_server_lacks_is_named(server):
    server(maps=["Town01"])
    assert "The server has no Town02. Add CARLA's AdditionalMaps" in refusal(*BENCHMARK, "out")
