"""The 0.8 client against `coach serve`, both on loopback. No real server has been met."""

import contextlib
import dataclasses
import json
import math
import os
import shlex
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from google.protobuf import json_format

from coach_ext import CarlaEnvironmentParameters, InputError, open_dataset
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.corl2017.protocols import NOCRASH
from coach_ext.benchmarks.events import COLLISIONS
from coach_ext.benchmarks.folder import read_benchmark
from coach_ext.benchmarks.record import COLLISION_OUTCOMES
from coach_ext.carla.carla08 import client, messages
from coach_ext.carla.carla08.channel import Channel
from coach_ext.carla.carla08.kind import CARLA08
from coach_ext.carla.carla08.measurements import MessageReader
from coach_ext.carla.carla08.settings import Settings
from coach_ext.carla.remote.backend import RemoteBackend
from coach_ext.carla.remote.connection import Frame, Request
from coach_ext.carla.remote.ports import free_ports
from coach_ext.core.driving_spaces import camera_space
from coach_ext.driving.backend import LOOPBACK
from coach_ext.driving.experts.drivers import Expert
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.world import GREEN, OBJECT, PEDESTRIAN, RED, VEHICLE, Scene, pose_of
from coach_ext.environments.loop import play, results
from coach_ext.filters.pipeline import Pipeline
from coach_ext.simulator.backend import Simulator
from tests.support import (
    DAGGER_LINES,
    TINY_PRESET,
    Constant,
    coach,
    drive,
    episode_of,
    refusal,
    shared,
    tiny_preset_with,
    train,
)

TOWN = baked_town("Town02")
STRAIGHT = ("benchmark", "forward", "--town", "Town02", "--tasks", "straight", "--weathers", "1")


@pytest.fixture(scope="module")
def port():
    number = free_ports(3)
    command = [sys.executable, "-u", "-m", "coach_ext", "serve", "--town", "Town02", "--port", str(number)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert f"on 127.0.0.1, ports {number}" in process.stdout.readline()
        yield number
        process.terminate()
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130


@contextlib.contextmanager
def raw_episode(port, settings, spot=19):
    """The stream and control channels of a started episode."""
    with contextlib.ExitStack() as stack:

        def channel(offset):
            opened = Channel(LOOPBACK, port + offset, 30)
            stack.enter_context(opened.socket)
            return opened

        world = channel(0)
        world.send(messages.RequestNewEpisode(ini_file=settings.to_ini()))
        assert len(messages.SceneDescription.FromString(bytes(world.receive())).player_start_spots) == 83
        world.send(messages.EpisodeStart(player_start_spot_index=spot))
        assert messages.EpisodeReady.FromString(bytes(world.receive())).ready
        yield channel(1), channel(2)


def measurements(stream):
    message = messages.Measurements.FromString(bytes(stream.receive()))
    while stream.receive():
        pass
    return message


def pipelines_of(cameras):
    return {name: Pipeline(camera_space(name, 60, 80), {}) for name in cameras}


def opened(port, cameras=()):
    choice = BackendChoice.of(CarlaEnvironmentParameters(backend="carla08", port=port))
    return choice.open(TOWN, pipelines_of(cameras), 1, Path())


def test_a_real_servers_measurements_are_understood():
    real = json.loads(shared("frames/episode_00000/measurements_00000.json").read_text())
    town = baked_town("Town01")
    for agent in real["nonPlayerAgents"]:
        if light := agent.get("trafficLight"):
            light["state"] = ["GREEN", "YELLOW", "RED"].index(light.get("state", "GREEN"))
    message = json_format.ParseDict(real, messages.Measurements(), ignore_unknown_fields=True)
    world = MessageReader(town).world(message)
    pose = pose_of(world.ego)
    assert math.dist(pose[:2], town.points[town.nearest_point(pose), :2]) < 1
    assert (world.others["kind"] == VEHICLE).sum() == sum("vehicle" in agent for agent in real["nonPlayerAgents"])
    # Matched rightly, no junction has two lights that are not red.
    assert np.bincount(town.lights["junction"], world.lights != RED).max() == 1

    # Each of the server's lights is exactly one of the town's.
    lights = [agent.traffic_light for agent in message.non_player_agents if agent.HasField("traffic_light")]
    matched = []
    for only_red in lights:
        for light in lights:
            light.state = RED if light is only_red else GREEN
        (index,) = np.flatnonzero(MessageReader(town).world(message).lights == RED)
        matched.append(index)
    assert sorted(matched) == list(range(36))


def test_settings_survive_the_trip():
    settings = Settings(
        {name: camera_space(name) for name in ("left_camera", "depth", "segmentation")}, 14, 3, 4, 2**31 + 5
    )
    assert Settings.from_ini(settings.to_ini()) == settings
    by_hand = (
        "\ufeff; mine\r\n[CARLA/Sensor]\r\nSensors=a/b\r\nfov = 60 ; wide\r\n[CARLA/Sensor/a]\r\n ImageSizeX=30\r\n"
    )
    space = Settings.from_ini(by_hand).cameras["a/b"]
    assert (space.shape[1], space.view.field_of_view_deg) == (30, 60)


@pytest.mark.parametrize(
    "line", ["SensorType=LIDAR_RAY_CAST", "ImageSizeX=99999", "FOV=nan", "RotationRoll=10", "PositionZ=-1"]
)
def test_a_sensor_that_cannot_be_served_is_refused(line):
    with pytest.raises(InputError):
        Settings.from_ini(f"[CARLA/Sensor]\nSensors=a\n[CARLA/Sensor/a]\n{line}")


def test_the_world_arrives_as_the_simulator_has_it(port):
    scene, cameras, slot = (
        Scene(TOWN.spots[19], 6, 20, 30, 2**31 + 7),
        ("forward_camera", "depth", "segmentation"),
        np.zeros(1, int),
    )
    direct = Simulator(TOWN, pipelines_of(cameras), 1)
    direct.reset(0, scene)
    direct.step(slot, np.zeros((1, 3)))
    with opened(port, cameras) as environment:
        served = environment.backend
        served.reset(0, scene)
        for _ in range(30):
            for backend in (direct, served):
                backend.step(slot, np.array([[-0.125, 0.75, 0]]))
        for name in cameras:
            np.testing.assert_allclose(served.readings(slot)[name], direct.readings(slot)[name], atol=1e-3)
        expected = direct.world(0).ego.copy()
        expected["yaw"] = math.remainder(expected["yaw"], math.tau)
        assert served.world(0).ego.item() == pytest.approx(expected.item(), rel=1e-6, abs=1e-4)
        np.testing.assert_allclose(served.world(0).others["x"], direct.world(0).others["x"], atol=1e-4)
        np.testing.assert_array_equal(served.world(0).others["kind"], direct.world(0).others["kind"])
        np.testing.assert_array_equal(served.world(0).lights, direct.world(0).lights)
        np.testing.assert_allclose(served.world(0).footprint.item(), direct.world(0).footprint.item(), atol=1e-4)
        (result,) = results(play(environment, Expert(environment), [episode_of(scene, TOWN.spots[66], 200, NOCRASH)]))
    assert (result.outcome, result.reward) == ("arrived", 1)


def test_a_contact_reaches_the_criteria_with_its_kind_of_actor(port):
    reckless = Constant(0.02, 0.8, 0)
    episodes = [
        episode_of(Scene(spot, cars=40, walkers=250, seed=number), TOWN.spots[number - 9], 12, NOCRASH, number=number)
        for number, spot in enumerate(TOWN.spots)
    ]
    by_outcome = {record.outcome: record for record in drive(TOWN, episodes, lambda environment: reckless)}
    with opened(port) as environment:
        for kind in (VEHICLE, PEDESTRIAN, OBJECT):
            direct = by_outcome[COLLISION_OUTCOMES[kind]]
            (served,) = results(play(environment, reckless, [episodes[direct.number]]))
            (collision,) = (event for event in served.events if event.kind in COLLISIONS)
            assert (served.outcome, collision.kind) == (direct.outcome, COLLISIONS[kind])
            others = environment.world(0).others
            assert others["kind"][others["id"] == collision.other].tolist() == ([] if kind == OBJECT else [kind])


def test_the_autopilot_drives_on_and_on(port):
    with raw_episode(port, Settings(cars=15, walkers=30, send_others=False)) as (stream, control):
        distance_m = 0
        for _ in range(2500):
            own = (message := measurements(stream)).player_measurements
            control.send(own.autopilot_control)
            distance_m += own.forward_speed / 10
            assert own.intersection_offroad < 0.3
    assert distance_m > 600
    assert (own.collision_vehicles, own.collision_other, message.game_timestamp, len(message.non_player_agents)) == (
        0,
        0,
        249_900,
        0,
    )


def test_without_synchronous_mode_the_world_does_not_wait(port):
    with raw_episode(port, Settings(synchronous=False)) as (stream, control):
        assert [measurements(stream).frame_number for _ in range(2)] == [0, 1]
        control.send(messages.Control(throttle=1, steer=math.nan))
        assert any(measurements(stream).player_measurements.forward_speed > 0 for _ in range(50))


JUNK = [
    b"",
    b"\x05\x00",
    struct.pack("<I", 2**31),
    b"\x03\x00\x00\x00\xff\xff\xff",
    b"\x03\x00\x00\x00\x0a\x09a",
    b"GET / HTTP/1.1\r\n\r\n",
]


def test_bad_clients_do_not_bring_the_server_down(port):
    with raw_episode(port, Settings()) as (stream, control), socket.create_connection((LOOPBACK, port)):
        for junk in [*JUNK, messages.framed(messages.RequestNewEpisode(ini_file="no ini"))]:
            for offset in range(3):
                with socket.create_connection((LOOPBACK, port + offset), 30) as stranger, contextlib.suppress(OSError):
                    stranger.sendall(junk)
                    stranger.shutdown(socket.SHUT_WR)
                    assert stranger.recv(1) == b""
            measurements(stream)  # The episode in progress goes on.
            control.send(messages.Control())
    for junk in JUNK:
        with raw_episode(port, Settings({"camera": camera_space()})) as (_, control):
            control.socket.sendall(junk)
    with raw_episode(port, Settings()) as (stream, _):
        assert measurements(stream).frame_number == 0


def test_a_benchmark_gives_builtins_results_and_is_never_labelled_carla(port, tmp_path):
    coach(*STRAIGHT, "-o", "direct")
    assert (
        "through CARLA 0.8's protocol, not CARLA"
        in coach(*STRAIGHT, "-o", "served", "--backend", "carla08", "--port", port).output
    )
    direct, served = (
        [(episode.outcome, episode.seconds) for episode in read_benchmark(tmp_path / name).episodes]
        for name in ("direct", "served")
    )
    assert direct == served
    assert 'backend was "carla08"' in refusal(*STRAIGHT, "-o", "served")


def test_collect_and_training_with_periodic_evaluation(port, tmp_path, dataset):
    flags = ("--backend", "carla08", "--port", port)
    coach("collect", "-p", TINY_PRESET, "-o", "recorded", "--frames", 70, *flags)
    assert (len(open_dataset("recorded")), open_dataset("recorded")[0]["forward_camera"].shape) == (70, (11, 25, 3))
    overrides, dagger = "steps_between_evaluation_periods=TrainingSteps(3)", tiny_preset_with(tmp_path, *DAGGER_LINES)
    run, outcome = train(tmp_path / "runs", dataset, overrides, *flags, "-dm", preset=dagger)
    assert [len(open_dataset(folder)) for folder in run.glob("rounds/*")] == [60, 60]
    assert outcome.output.count("1 episode in Town02 (built-in simulator through") == 2
    assert list(run.glob("videos/*.mp4"))


def test_the_wrong_server_is_refused_with_a_remedy(port, monkeypatch):
    flags = ("-o", "out", "--backend", "carla08", "--port", port)
    assert "runs Town02, and Town01 is needed" in refusal("benchmark", "forward", "--town", "Town01", *flags)
    assert "--town" in refusal("benchmark", "forward", *flags)
    assert "Add --backend" in refusal(*STRAIGHT, "-o", "out", "--port", port)
    assert "check --host and --port" in coach(*STRAIGHT, *flags[:-1], free_ports(3), "--timeout", 0.3, status=1).errors
    assert "Cannot listen" in refusal("serve", "--town", "Town02", "--port", port)
    monkeypatch.setattr(client, "STEP_SECONDS", 0.05)
    assert "-fps=10" in refusal(*STRAIGHT, *flags)


def test_servers_are_reset_together():
    together = threading.Barrier(3, timeout=10)

    def reset(scene):
        together.wait()
        return Frame(scene, {})

    station = SimpleNamespace(connection=lambda: SimpleNamespace(identity=None), reset=reset, close=lambda: None)
    scenes = [Scene(spot) for spot in TOWN.spots[:3]]
    with contextlib.closing(RemoteBackend([station] * 3, {}, CARLA08.capabilities)) as backend:
        for slot, scene in enumerate(scenes):
            backend.reset(slot, scene)
        assert [backend.world(slot) for slot in range(3)] == scenes


def test_being_dropped_for_silence_is_free_between_episodes_and_explained_within_one(port, monkeypatch, capsys):
    clock, scene, slot = SimpleNamespace(monotonic=lambda: 0), Scene(TOWN.spots[19]), np.zeros(1, int)
    monkeypatch.setattr(client, "time", clock)
    with opened(port) as environment:
        backend = environment.backend

        def drop_at(now_s):
            clock.monotonic = lambda: now_s
            for channel in backend._stations[0].connection()._channels.values():
                channel.socket.shutdown(socket.SHUT_RDWR)

        drop_at(60)
        backend.reset(0, scene)
        assert backend.step(slot, np.zeros((1, 3))) == []
        assert capsys.readouterr().err == ""
        drop_at(72)
        assert backend.step(slot, np.zeros((1, 3))) == [0]
    errors = " ".join(capsys.readouterr().err.split())
    assert all(text in errors for text in ("after waiting 12 s for us", "-carla-settings=FILE", "ServerTimeOut="))


@pytest.mark.slow
def test_the_doctor(port, monkeypatch):
    output = coach("doctor", "--backend", "carla08", "--port", port, "--town", "Town02").output
    assert all(
        f"ok    {subject}" in output for subject in ("Python", "TensorFlow", "GPU", "disk", "frames", "step and units")
    )

    class InKilometresPerHour(MessageReader):
        def world(self, message):
            message.player_measurements.forward_speed *= 3.6
            return super().world(message)

    monkeypatch.setattr(client, "MessageReader", InKilometresPerHour)
    monkeypatch.setattr(client, "decode_image", lambda pixels, space: np.zeros(space.shape, np.uint8))
    monkeypatch.setattr("coach_ext.cli.doctor._tensorflow", list)
    output = coach("doctor", "--backend", "carla08", "--port", port, "--town", "Town02", status=1).output
    assert all(text in output for text in ("FAIL  frames", "-nullrhi", "FAIL  step and units", "km/h"))


@pytest.fixture
def carla_root(tmp_path, monkeypatch):
    """A release whose script, like the real one, starts the server as its child. `pids` gets a line per server."""
    root = tmp_path / "CARLA 0.8"
    root.mkdir()
    (root / "CarlaUE4.sh").write_text(
        '#!/bin/sh\necho "$@"\nfor word; do case $word in -world-port=*) port=${word#*=};; esac; done\n'
        f'{shlex.quote(sys.executable)} -m coach_ext serve --town "${{1##*/}}" --port "$port" &\n'
        f"echo $! >> {shlex.quote(str(tmp_path / 'pids'))}\nwait\n"
    )
    (root / "CarlaUE4.sh").chmod(0o755)
    monkeypatch.setenv("CARLA_ROOT", str(root))
    return root


def server_ids(folder):
    return [int(line) for line in (folder / "pids").read_text().split()]


def all_stop(folder):
    def running(number):
        return subprocess.run(["ps", "-o", "stat=", "-p", str(number)], capture_output=True, text=True).stdout[
            :1
        ] not in ("", "Z")

    for _ in range(200):
        if not any(map(running, server_ids(folder))):
            return True
        time.sleep(0.05)
    return False


@pytest.mark.slow
def test_two_servers_share_a_benchmark_through_a_crash_and_a_hang(carla_root, tmp_path, monkeypatch, port):
    original, calls = client.Carla08Connection.step, iter(range(10**9))

    def troubled(self, controls):
        if fault := {400: (0, signal.SIGKILL), 900: (1, signal.SIGSTOP)}.get(next(calls)):
            os.kill(server_ids(tmp_path)[fault[0]], fault[1])
        return original(self, controls)

    assert "CARLA_ROOT is set" in coach(*STRAIGHT, "-o", "direct").output
    monkeypatch.setattr(client.Carla08Connection, "step", troubled)
    errors = coach(*STRAIGHT, "-o", "shared", "--backend", "carla08", "-n", 2, "--timeout", 6).errors
    assert errors.count("will be repeated") == 2
    direct, served = (
        [episode.seconds for episode in read_benchmark(tmp_path / name).episodes] for name in ("direct", "shared")
    )
    assert direct == served
    logs = list(tmp_path.glob("shared/logs/CARLA_LOG_*.txt"))
    assert len(logs) == len(server_ids(tmp_path)) == 4
    assert "/Game/Maps/Town02 -carla-server -benchmark -fps=10" in logs[0].read_text()
    assert all_stop(tmp_path)
    with raw_episode(port, Settings()) as (stream, _):  # A server that is not ours lives on.
        assert measurements(stream).frame_number == 0


def test_a_killed_command_leaves_no_server_behind(carla_root, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "coach_ext", *STRAIGHT, "-o", "out", "--backend", "carla08"]
    ) as process:
        while not list(tmp_path.glob("out/episodes/*.npz")) and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert all_stop(tmp_path)


def test_a_server_that_cannot_start_points_at_its_log(carla_root, tmp_path):
    (carla_root / "CarlaUE4.sh").write_text("#!/bin/sh\necho no Vulkan\nexit 3\n")
    assert "exited with status 3" in coach(*STRAIGHT, "-o", "out", "--backend", "carla08", status=1).errors
    assert next(tmp_path.glob("out/logs/*.txt")).read_text() == "no Vulkan\n"


def test_a_started_server_is_told_to_wait_for_us(carla_root, tmp_path):
    script = '#!/bin/sh\nfor word; do case $word in -carla-settings=[!/]*) cat "${word#*=}";; esac; done\n'
    (carla_root / "CarlaUE4.sh").write_text(script)
    coach(*STRAIGHT, "-o", "out", "--backend", "carla08", status=1)
    assert next(tmp_path.glob("out/logs/*.txt")).read_text() == "[CARLA/Server]\nServerTimeOut=86400000\n"


def test_quality_reaches_both_generations():
    from coach_ext.carla.carla09.client import server_arguments

    choice = BackendChoice.of(CarlaEnvironmentParameters(backend="carla08", quality="Low"))
    request = Request(LOOPBACK, 3000, "Town01", {}, choice.servers.quality, 1)
    assert {"-quality-level=Low", "-carla-rpc-port=3000"} <= set(server_arguments(request))
    assert "QualityLevel=Low" in dataclasses.replace(Settings(), quality=request.quality).to_ini()
