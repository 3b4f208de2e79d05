"""The server outlives bad clients, says what it is, and can be started as CARLA is."""

import contextlib
import random
import socket
import subprocess

import msgpack
import pytest

from coach_ext.carla.carla09 import probe
from coach_ext.carla.remote.ports import free_ports
from coach_ext.carla.server09.listener import LARGEST_MESSAGE_BYTES
from coach_ext.carla.server09.server import CALLS
from coach_ext.driving.backend import LOOPBACK
from tests.served.serving import serving
from tests.support import coach, refusal

ODD_VALUES = [None, -1, 0, 3, 2**63, 1.5, float("nan"), "", "Town02", b"\xff", [], [[]], [1e30] * 3, [[0, 0, 0]] * 2]


def call(server, name, *arguments):
    return probe.call(LOOPBACK, server.port, 60, name, *arguments)


def test_it_is_told_from_carla_and_listens_on_loopback_only(server):
    identity = probe.identify(LOOPBACK, server.port, 60)
    assert (identity.simulator, identity.label.endswith("not CARLA")) == ("builtin", True)
    assert probe.identity_of("0.9.16", {}).label == "CARLA 0.9.16"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", server.port), 5)


@pytest.mark.parametrize("port_offset", [0, 1], ids=["calls", "streams"])
@pytest.mark.parametrize(
    "message",
    [b"GET / HTTP/1.1\r\n\r\n", b"\xc1", b"\x91" * 5000, b"\xdd\xff\xff\xff\xff", msgpack.packb([0, 1, 7, [[False]]])],
    ids=["http", "reserved", "nested", "endless", "nameless"],
)
def test_a_malformed_client_is_dropped(server, message, port_offset):
    with socket.create_connection((LOOPBACK, server.port + port_offset), 30) as link:
        link.sendall(message + b"more")
        with contextlib.suppress(ConnectionResetError):
            assert link.recv(1) == b""
    assert call(server, "version") == "0.9.16"


def test_a_message_past_the_limit_is_not_read_to_its_end(server):
    with socket.create_connection((LOOPBACK, server.port), 30) as link, pytest.raises(ConnectionError):
        link.sendall(b"\xc6\xff\xff\xff\xff")
        for _ in range(2 * LARGEST_MESSAGE_BYTES // 2**20):
            link.sendall(bytes(2**20))
    assert call(server, "version") == "0.9.16"


def test_a_client_may_vanish_in_the_middle_of_a_call(server):
    with socket.create_connection((LOOPBACK, server.port), 30) as link:
        link.sendall(msgpack.packb([0, 1, "get_map_data", [[False]]]) * 20 + b"\x94\x00")
    assert call(server, "version") == "0.9.16"


def test_no_call_with_odd_arguments_harms_the_world(server):
    chance = random.Random(0)
    call(server, "load_new_episode", "Town02", True, 0)
    car, *_ = call(server, "spawn_actor", [0, "vehicle.audi.a2", []], [[40, 109.5, 1], [0, 0, 0]])
    for name in sorted(CALLS.keys() - {"load_new_episode", "destroy_actor", "get_map_data", "get_required_files"}):
        for count in (0, 1, 1, 2, 2, 2, 3, 3):
            arguments = chance.choices(ODD_VALUES, k=count)
            if count and chance.random() < 0.7:
                arguments[0] = car
            call(server, name, *arguments)
    settings = call(server, "get_episode_settings")
    frame = call(server, "set_episode_settings", [True, *settings[1:]])
    assert call(server, "tick_cue") == frame + 1


def test_a_client_of_0_9_15_gets_its_map_without_asking_again():
    with serving("0.9.15") as server, socket.create_connection((LOOPBACK, server.port), 60) as link:
        answers = msgpack.Unpacker(link.makefile("rb", buffering=0))
        link.sendall(msgpack.packb([0, 1, "load_new_episode", [[False], "Town01", True, 0]]))
        answers.unpack()
        link.sendall(msgpack.packb([0, 2, "get_map_info", [[False]]]))
        *_, [[_, (name, _)]] = answers.unpack()
    assert name == "Carla/Maps/Town01"


def test_a_taken_port_and_an_unknown_town_are_named(server):
    assert "Choose another --port" in refusal("serve", "--carla", "0.9.16", "--town", "Town02", "--port", server.port)
    assert "Town10HD" in refusal("serve", "--carla", "0.9.16", "--town", "Town10")


def test_the_launcher_takes_carlas_arguments(tmp_path):
    folder = tmp_path / "my $CARLA"
    coach("serve", "--carla", "0.9.15", "--town", "Town02", "--launcher", folder)
    port = free_ports(3)
    command = [folder / "CarlaUE4.sh", "-RenderOffScreen", f"-carla-rpc-port={port}", "-graphicsadapter=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("Serving Town02") for line in process.stdout)
            assert probe.call(LOOPBACK, port, 60, "version") == "0.9.15"
        finally:
            process.terminate()


def test_the_launcher_does_not_overwrite_a_real_carla(tmp_path):
    (tmp_path / "CarlaUE4.sh").write_text("#!/bin/sh\n")
    assert "real CARLA" in refusal("serve", "--carla", "0.9.16", "--town", "Town02", "--launcher", tmp_path)
    assert (tmp_path / "CarlaUE4.sh").read_text() == "#!/bin/sh\n"
