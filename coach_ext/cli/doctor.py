"""Check the set-up, and with --backend take a short drive."""

import argparse
import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from coach_ext.api.choosing import choose_servers
from coach_ext.api.options import ServerOptions, WorkersOption
from coach_ext.cli.parser import Parser, options_in
from coach_ext.core import console
from coach_ext.core.errors import Finding, InputError, RunError
from coach_ext.core.machine import core_count
from coach_ext.parameters.driving import CarlaEnvironmentParameters

#: Enough for the default datasets of a few driving presets, and some runs.
_NEEDED_DISK_GB = 6
_REINSTALL = "In the checkout, run: pip install --force-reinstall --constraint constraints.txt ."
_TENSORFLOW_PROBE = (
    "from coach_ext.networks.framework import keras, tf; import onnxruntime, tf2onnx; float(tf.ones(2)[0] + 1);"
    "print(f'{tf.__version__} with Keras {keras.__version__}', len(tf.config.list_physical_devices('GPU')), sep='|')"
)


class _DoctorOptions(ServerOptions, WorkersOption, total=False):
    pass


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--town", default="Town01", help="Where to drive. The default is Town01.")
    parser.add_options(_DoctorOptions)


def _tensorflow_remedy() -> str:
    if (platform.system(), platform.machine()) == ("Darwin", "x86_64"):
        return "TensorFlow 2.22 is not made for Intel Macs. Use Linux, or on Apple silicon a Python built for arm64."
    return _REINSTALL


def _python() -> Finding:
    is_supported = (3, 11) <= sys.version_info[:2] <= (3, 13)
    remedy = None if is_supported else "Use Python 3.11 to 3.13."
    return Finding("Python", f"{platform.python_version()}, {core_count()} cores", remedy)


def _gpu(count: int) -> Finding:
    """Compare the GPUs that TensorFlow sees with what NVIDIA's driver says."""
    if count:
        return Finding("GPU", f"{count} found")
    if shutil.which("nvidia-smi") and subprocess.run("nvidia-smi", capture_output=True).returncode == 0:
        remedy = 'In the checkout, run: pip install ".[gpu]"'
        return Finding("GPU", "the driver sees one, and TensorFlow does not", remedy)
    return Finding("GPU", "none; training runs on the processor")


def _tensorflow() -> list[Finding]:
    # It gets a process of its own, since a TensorFlow that does not suit the processor kills the one that imports it.
    probe = subprocess.run([sys.executable, "-P", "-c", _TENSORFLOW_PROBE], capture_output=True, text=True)
    if probe.returncode:
        cause = probe.stderr.strip().rpartition("\n")[2] or f"status {probe.returncode}"
        return [Finding("TensorFlow", f"does not load: {cause}", _tensorflow_remedy())]
    version, gpus = probe.stdout.splitlines()[-1].split("|")
    return [Finding("TensorFlow", version), _gpu(int(gpus))]


def _carla_package() -> Finding:
    try:
        return Finding("extra carla", importlib.metadata.version("carla"))
    except importlib.metadata.PackageNotFoundError:
        return Finding("extra carla", 'absent; only carla09 and your own maps need it (pip install ".[carla]")')


def _disk() -> Finding:
    if not os.access(".", os.W_OK):
        return Finding("disk", f"{Path.cwd()} is not writable", "Work in a folder of your own.")
    free_gb = shutil.disk_usage(".").free / 1e9
    remedy = None if free_gb >= _NEEDED_DISK_GB else f"Free {_NEEDED_DISK_GB} GB, or work on another disk."
    return Finding("disk", f"{free_gb:.0f} GB free here", remedy)


def _drive(environment: CarlaEnvironmentParameters, town: str) -> Iterator[Finding]:
    from coach_ext.benchmarks.backends import BackendChoice
    from coach_ext.benchmarks.checkup import check_backend
    from coach_ext.driving.roads.town import baked_town
    from coach_ext.loader.coach_spellings import town_name

    logs = Path(tempfile.mkdtemp(prefix="coach-doctor-"))  # Kept if a server wrote to it.
    try:
        yield from check_backend(BackendChoice.of(environment), baked_town(town_name(town)), logs)
    except (InputError, RunError) as error:
        yield Finding("simulator", "the drive failed", str(error))
    if not any(logs.iterdir()):
        logs.rmdir()


def _findings(arguments: argparse.Namespace, environment: CarlaEnvironmentParameters) -> Iterator[Finding]:
    yield _python()
    yield from _tensorflow()
    yield _carla_package()
    yield _disk()
    if arguments.backend:
        yield from _drive(environment, arguments.town)


def run(arguments: argparse.Namespace) -> int:
    options = options_in(arguments, _DoctorOptions)
    environment = CarlaEnvironmentParameters()
    choose_servers(environment, options, options["workers"])
    status = 0
    for subject, detail, remedy in _findings(arguments, environment):
        if remedy:
            console.say(f"FAIL  {subject:<15} {detail}\n      {remedy}")
            status = 1
        else:
            console.say(f"ok    {subject:<15} {detail}")
    return status
