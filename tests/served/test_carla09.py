"""The `carla09` backend, through CARLA's own client, against `coach serve`. No real server has been met."""

import json
import os
import signal
import socket
import subprocess
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from coach_ext import CarlaEnvironmentParameters, InputError, RunError, open_dataset
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.corl2017.protocols import NOCRASH
from coach_ext.benchmarks.events import GREEN_LIGHT
from coach_ext.benchmarks.folder import read_benchmark
from coach_ext.benchmarks.playback import can_play_back
from coach_ext.carla.carla09 import probe
from coach_ext.carla.carla09.client import _ChildProcess
from coach_ext.carla.carla09.walkers import WalkerHits
from coach_ext.carla.remote.actors import SCENERY_ID
from coach_ext.core.cars import CARS
from coach_ext.core.driving_spaces import camera_space
from coach_ext.driving.backend import LOOPBACK
from coach_ext.driving.car import MASS_KG
from coach_ext.driving.experts.drivers import Expert
from coach_ext.driving.roads.town import BAKED_TOWNS, baked_town
from coach_ext.driving.world import (
    ACTOR,
    CONTROLS,
    EGO_ID,
    GREEN,
    OBJECT,
    PEDESTRIAN,
    RED,
    TRAFFIC,
    VEHICLE,
    Contact,
    Pose,
    Scene,
)
from coach_ext.environments.loop import play, results
from coach_ext.filters.pipeline import Pipeline
from tests.served.serving import serving
from tests.support import DAGGER_LINES, TINY_PRESET, Constant, coach, episode_of, refusal, tiny_preset_with, train

TOWN = baked_town("Town02")
BENCHMARK = ("benchmark", "forward", "--suite", TINY_PRESET, "--backend", "carla09", "-o")
LABEL = "built-in simulator through CARLA 0.9's protocol, not CARLA"


def opened(server, cameras=(), town=TOWN):
    """An environment on a server, or without one in the simulator itself."""
    pipelines = {name: Pipeline(camera_space(name, 60, 80), {}) for name in cameras}
    parameters = CarlaEnvironmentParameters()
    if server:
        parameters = CarlaEnvironmentParameters(backend="carla09", port=server.port, server_timeout_s=120)
    return BackendChoice.of(parameters).open(town, pipelines, 1, Path())


def call(server, name, *arguments):
    return probe.call(LOOPBACK, server.port, 60, name, *arguments)


def state_of(server):
    """Whether a server is synchronous, and how many of its actors have been spawned by clients."""
    actors = call(server, "get_actors_by_id", list(range(5000)))
    spawned = [type_id for _, _, (_, type_id, _), *_ in actors if not type_id.startswith(("traffic.", "spectator"))]
    return call(server, "get_episode_settings")[0], len(spawned)


@pytest.mark.parametrize("car", CARS)
def test_a_drive_equals_that_in_the_simulator_itself(server, car):
    cameras = ("depth", "segmentation")
    protocol = replace(NOCRASH, world_rules=replace(NOCRASH.world_rules, car=car))
    episode = episode_of(Scene(TOWN.spots[66]), TOWN.spots[57], 20, protocol)
    steps = []
    for place in (server, None):
        with opened(place, cameras) as environment:
            steps.append(list(play(environment, Constant(-0.04, 0.5, 0), [episode])))
    ours, truth = (played[-1].finished[0] for played in steps)
    assert ours.outcome == truth.outcome == "collided_other"
    assert len(ours.trace) == pytest.approx(len(truth.trace), abs=2)
    # The server moves a car twice in a step of 0.1 s, and the simulator once. That adds up to 1% of the way.
    for name in ("pos_x", "pos_y", "intersection_otherlane", "intersection_offroad"):
        np.testing.assert_allclose(ours.trace[name][:50], truth.trace[name][:50], atol=0.15, err_msg=name)
    for name in cameras:
        assert np.isclose(steps[0][0].observations[name], steps[1][0].observations[name], rtol=0.02).mean() > 0.95


def test_the_expert_drives_through_traffic_and_the_server_is_left_clean(server):
    scene = Scene(TOWN.spots[19], 14, 15, 20, 5)
    with opened(server) as environment:
        (record,) = results(play(environment, Expert(environment), [episode_of(scene, TOWN.spots[66], 400, NOCRASH)]))
        others = environment.backend.world(0).others
        assert state_of(server) == (True, 2 + 15 + 2 * 20)
    assert (record.outcome, record.count(GREEN_LIGHT) > 1) == ("arrived", True)
    assert others["kind"].tolist() == [VEHICLE] * 15 + [PEDESTRIAN] * 20
    assert 1 <= others["speed"][15:].max() < 2
    assert state_of(server) == (False, 0)
    assert not call(server, "is_traffic_manager_running", 8000)


def test_a_score_of_our_server_is_not_labelled_as_carlas(server):
    assert LABEL in coach(*BENCHMARK, "out", "--port", server.port, "--timeout", 120).output
    assert not can_play_back(read_benchmark(Path("out")))


@pytest.mark.parametrize("has_car", [True, False], ids=["car", "synchronous"])
def test_a_busy_server_is_refused_and_left_as_it_is(server, has_car):
    if has_car:
        call(server, "spawn_actor", [0, "vehicle.audi.a2", []], [[40, 109.5, 1], [0, 0, 0]])
    call(server, "set_episode_settings", [not has_car, *call(server, "get_episode_settings")[1:]])
    try:
        assert "is in use" in refusal(*BENCHMARK, "out", "--port", server.port)
        assert state_of(server) == (not has_car, int(has_car))
    finally:
        call(server, "load_new_episode", "Town02", True, 0)


def test_routes_with_scenarios_are_refused_before_any_server_is_sought():
    assert "--evaluator" in refusal("benchmark", "expert", "--suite", "Longest6", "--backend", "carla09", "-o", "out")


def test_traffic_that_finds_no_room_is_refused(server):
    with opened(server) as environment, pytest.raises(InputError, match=r"only \d+ of the episode's 500 cars"):
        environment.backend.reset(0, Scene(TOWN.spots[19], cars=500))
        environment.backend.world(0)
    assert state_of(server) == (False, 0)


@pytest.mark.parametrize(
    "name", [name if name == "Town10HD" else pytest.param(name, marks=pytest.mark.slow) for name in BAKED_TOWNS]
)
def test_every_light_of_a_town_is_matched(server, name):
    town = baked_town(name)
    with opened(server, town=town) as environment:
        environment.backend.reset(0, Scene(Pose(*town.line(int(np.argmax(town.lanes["light"] >= 0)))[0].tolist())))
        lights = environment.backend.world(0).lights
    assert (len(lights), set(lights.tolist())) == (len(town.lights), {GREEN, RED})


def test_a_server_that_lacks_lights_or_a_town_is_refused():
    fault = """
from coach_ext.carla.server09 import maps
other_town = maps.carla_map("Town01")
maps.carla_map = lambda name: maps.ServedMap("Town02", other_town.town)
maps.map_names = lambda: ["Town02"]
"""
    with serving(fault=fault) as server:
        errors = refusal(*BENCHMARK, "out", "--port", server.port)
        assert f"of the {len(TOWN.lights)} traffic lights of Town02" in errors
        assert state_of(server) == (False, 0)
        with pytest.raises(InputError, match=r"no Town03\. Add CARLA's AdditionalMaps"):
            opened(server, town=baked_town("Town03"))


def test_another_version_is_refused():
    with serving("0.9.15") as server:
        assert "The server is CARLA 0.9.15" in refusal(*BENCHMARK, "out", "--port", server.port)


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


@pytest.mark.parametrize("counts_kerbs", [False, True])
def test_contacts_are_told_apart_and_the_rules_say_whether_the_kerb_is_one(counts_kerbs):
    """Only real CARLA reports the kerb."""
    from coach_ext.carla.carla09.sensors import Sensors

    sensors = Sensors(None, None, None, counts_kerbs)
    impulse = SimpleNamespace(length=lambda: 5.0)
    for number, type_id in enumerate(["vehicle.audi.a2", "walker.pedestrian.0001", "static.pole", "static.sidewalk"]):
        other = SimpleNamespace(id=number + 10, type_id=type_id)
        sensors._collision_queue.put(SimpleNamespace(normal_impulse=impulse, other_actor=other))
    scenery = [Contact(SCENERY_ID, OBJECT, 5)] * (2 if counts_kerbs else 1)
    assert sensors.take_contacts() == [Contact(10, VEHICLE, 5), Contact(11, PEDESTRIAN, 5), *scenery]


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


def test_a_server_that_has_the_town_loads_nothing(server):
    call(server, "load_new_episode", "Town02", True, 0)
    episode, _ = call(server, "get_episode_info")
    with opened(server):
        assert call(server, "get_episode_info")[0] == episode


@pytest.mark.slow
def test_a_crash_while_loading_at_low_quality_is_named(tmp_path, monkeypatch):
    coach("serve", "--carla", "0.9.16", "--town", "Town01", "--launcher", tmp_path)
    crash = "import os; from coach_ext.carla.server09.server import Server; Server.load = lambda *_: os._exit(139)"
    start = "from coach_ext.cli.main import main; import sys; main(sys.argv[1:])"
    script = tmp_path / "CarlaUE4.sh"
    script.write_text(script.read_text().replace("-m coach_ext", f"-c '{crash}; {start}'"))
    monkeypatch.setenv("CARLA_ROOT", str(tmp_path))
    choice = BackendChoice.of(CarlaEnvironmentParameters(backend="carla09", quality="Low", server_timeout_s=3))
    with pytest.raises(RunError, match=r"status 139 .* loading Town02\. .* at Low quality\. Use Epic") as caught:
        choice.identify(TOWN, tmp_path)
    assert "Vulkan" not in str(caught.value)


def test_ctrl_c_does_not_keep_the_child_from_cleaning_up(server, monkeypatch):
    popen = subprocess.Popen
    children = {}

    def as_on_windows(*arguments, creationflags=0, start_new_session=False, **keywords):
        children[creationflags] = popen(*arguments, **keywords)
        return children[creationflags]

    monkeypatch.setattr(subprocess, "Popen", as_on_windows)
    monkeypatch.setattr(subprocess, "CREATE_NO_WINDOW", 0x08000000, raising=False)
    with opened(server):
        os.kill(children[0x08000000].pid, signal.SIGINT)
    assert state_of(server) == (False, 0)


def crash_the_client(monkeypatch, steps):
    """Make the child die natively at each of these steps, which are counted over all connections."""
    call_child = _ChildProcess.call
    taken = []

    def crashing(child, method, *arguments):
        taken.append(method)
        if method == "step" and taken.count("step") in steps:
            child._process.kill()
        return call_child(child, method, *arguments)

    monkeypatch.setattr(_ChildProcess, "call", crashing)


def test_a_native_crash_repeats_the_episode_and_its_leftovers_are_removed(server, monkeypatch):
    coach(*BENCHMARK, "calm", "--port", server.port)
    crash_the_client(monkeypatch, [5])
    assert "client died" in coach(*BENCHMARK, "stormy", "--port", server.port).errors
    calm, stormy = (read_benchmark(Path(name)).episodes[0] for name in ("calm", "stormy"))
    np.testing.assert_array_equal(calm.trace, stormy.trace)
    assert state_of(server) == (False, 0)


@pytest.mark.slow
def test_a_server_that_hangs_for_a_while_has_the_episode_repeated():
    fault = """
import time
from coach_ext.carla.server09.actor_calls import CALLS, apply_control_to_vehicle
pauses_s = [6]
def hanging(server, actor, values):
    if values[0] and pauses_s:
        time.sleep(pauses_s.pop())
    apply_control_to_vehicle(server, actor, values)
CALLS["apply_control_to_vehicle"] = hanging
"""
    with serving(fault=fault) as server:
        assert "time-out" in coach(*BENCHMARK, "out", "--port", server.port, "--timeout", 4).errors
    assert read_benchmark(Path("out")).episodes


@pytest.mark.slow
def test_repeats_are_bounded_and_nothing_is_scored(monkeypatch):
    crash_the_client(monkeypatch, range(3, 99))
    with serving() as server:
        assert "lost 4 times in one episode" in coach(*BENCHMARK, "out", "--port", server.port, status=1).errors
    assert not Path("out").exists()


@pytest.mark.slow
def test_collect_and_training_with_periodic_evaluation(server, tmp_path, dataset, monkeypatch):
    crash_the_client(monkeypatch, [20])
    backend = ("--backend", "carla09", "--port", server.port)
    coach("collect", "-p", TINY_PRESET, "-o", "recorded", "--frames", 70, *backend)
    frames = open_dataset("recorded")
    assert (len(frames), frames[0]["forward_camera"].shape) == (70, (11, 25, 3))
    assert max(frame["measurements"][0] for frame in frames) > 2
    manifest = json.loads((tmp_path / "recorded" / "manifest.json").read_text())
    assert [episode["frames"] for episode in manifest["episodes"]] == [60, 10]
    overrides = "steps_between_evaluation_periods=TrainingSteps(3); improve_steps=TrainingSteps(4)"
    dagger = tiny_preset_with(tmp_path, *DAGGER_LINES)
    run, outcome = train(tmp_path / "runs", dataset, overrides, *backend, "-dm", preset=dagger)
    assert [len(open_dataset(folder)) for folder in run.glob("rounds/*")] == [60]
    assert outcome.output.count(f"1 episode in Town02 ({LABEL})") == 2
    assert list(run.glob("videos/*.mp4"))
