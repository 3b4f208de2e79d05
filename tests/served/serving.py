"""Runs `coach serve`, and CARLA's own client against it."""

import contextlib
import inspect
import os
import runpy
import subprocess
import sys
import traceback
from pathlib import Path

from coach_ext.carla.remote.ports import free_ports
from coach_ext.driving.backend import LOOPBACK

STEP_S = 0.05
_START = "import sys; from coach_ext.cli.main import main; sys.exit(main(sys.argv[1:]))"


@contextlib.contextmanager
def serving(version="0.9.16", fault="", town="Town02"):
    """Yield a server's process, with its `port`. `fault` is code that first breaks it as a real server may be."""
    port = free_ports(3)
    flags = ["--carla", version, "--town", town, "--port", str(port)]
    command = [sys.executable, "-c", f"{fault}\n{_START}", "serve", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("Serving") for line in process.stdout)
            process.port = port
            yield process
        finally:
            process.kill()


def install_evaluator(folder):
    """Put an evaluator of our own into a folder, in the layout of the official ones."""
    files = {
        "leaderboard/leaderboard/leaderboard_evaluator.py": Path(__file__).with_name("evaluator.py").read_text(),
        "leaderboard/data/weather.xml": "<weathers/>",
        "scenario_runner/srunner/scenariomanager/timer.py": "class GameTime:\n    get_time = float\n",
        "agents/navigation/global_route_planner.py": "",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def with_client(check):
    """Make a test of a function that takes a `carla.Client` and its empty, synchronous world.

    It runs in a process of its own, since the client can crash natively and its threads outlive it.
    """

    def test(server):
        command = [sys.executable, __file__, inspect.getfile(check), check.__name__, str(server.port)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr

    test.check = check
    return test


def _run_check(file, name, port):
    import carla

    client = carla.Client(LOOPBACK, int(port))
    client.port = int(port)
    client.set_timeout(300)  # A first picture has its kernels compiled.
    world = client.load_world("Town02")
    settings = world.get_settings()
    settings.synchronous_mode = True
    settings.fixed_delta_seconds = STEP_S
    world.apply_settings(settings)
    runpy.run_path(file)[name].check(client, world)


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[2])
    try:
        _run_check(*sys.argv[1:])
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
