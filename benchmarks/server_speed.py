"""Time `coach serve` under CARLA's own client, whose traffic manager drives 100 cars at 20 Hz.

    python benchmarks/server_speed.py

It gives the server's processor time for a tick, beside the client's, and the ratio to real time: first without a
camera, and then with one of 1024x512 on a car. It runs on Linux. The traffic manager listens on every interface, so
run it where there is only loopback, or behind a firewall.
"""

import os
import queue
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import carla

from coach_ext.carla.remote.ports import free_ports
from coach_ext.driving.backend import LOOPBACK

_TOWN = "Town03"
_CARS = 100
_STEP_S = 0.05
_WARM_UP_TICKS = 100
_TIMED_TICKS = 1000


def _processor_seconds(process_id: int) -> float:
    fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = fields[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def _report(title: str, tick: Callable[[], object], server_id: int) -> None:
    for _ in range(_WARM_UP_TICKS):
        tick()
    server_began = _processor_seconds(server_id)
    client_began = time.process_time()
    began = time.perf_counter()
    for _ in range(_TIMED_TICKS):
        tick()
    tick_s = (time.perf_counter() - began) / _TIMED_TICKS
    server_s = (_processor_seconds(server_id) - server_began) / _TIMED_TICKS
    client_s = (time.process_time() - client_began) / _TIMED_TICKS
    print(
        f"{title}: the server takes {1000 * server_s:.2f} ms of a tick, which is {server_s / client_s:.2f} times the "
        f"client's. Together they run at {_STEP_S / tick_s:.1f} times real time.",
        flush=True,
    )


def _spawn_traffic(client: carla.Client, world: carla.World) -> list[carla.Actor]:
    manager = client.get_trafficmanager(free_ports(1))
    manager.set_synchronous_mode(True)
    manager.set_random_device_seed(0)
    blueprint = world.get_blueprint_library().find("vehicle.lincoln.mkz_2020")
    spawned = filter(None, (world.try_spawn_actor(blueprint, point) for point in world.get_map().get_spawn_points()))
    cars = [next(spawned) for _ in range(_CARS)]
    for car in cars:
        car.set_autopilot(True, manager.get_port())
    return cars


def _measure(port: int, server_id: int) -> None:
    client = carla.Client(LOOPBACK, port)
    client.set_timeout(120)
    world = client.get_world()
    world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=_STEP_S))
    cars = _spawn_traffic(client, world)
    _report(f"{_CARS} cars", world.tick, server_id)
    print(f"{sum(car.get_velocity().length() > 1 for car in cars)} of them are moving.")

    blueprint = world.get_blueprint_library().find("sensor.camera.rgb")
    blueprint.set_attribute("image_size_x", "1024")
    blueprint.set_attribute("image_size_y", "512")
    camera = world.spawn_actor(blueprint, carla.Transform(carla.Location(x=-1.5, z=2.0)), attach_to=cars[0])
    pictures: queue.SimpleQueue[carla.Image] = queue.SimpleQueue()
    camera.listen(pictures.put)

    def tick_and_wait_for_picture() -> None:
        world.tick()
        pictures.get(timeout=120)

    _report("With a camera", tick_and_wait_for_picture, server_id)
    camera.stop()


def main() -> None:
    port = free_ports(3)
    command = [sys.executable, "-m", "coach_ext", "serve", "--carla", "0.9.16", "--town", _TOWN, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not any(line.startswith("Serving") for line in server.stdout or ()):
                raise SystemExit("The server has not started.")
            _measure(port, server.pid)
        finally:
            server.terminate()
    os._exit(0)  # The traffic manager would wait for its server.


if __name__ == "__main__":
    main()
