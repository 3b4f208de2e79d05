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

from coach_ext.cli.arguments import Parser, add_backend, backend_options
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


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--town", default="Town01", help="where to drive (default: Town01)")
    add_backend(parser, workers=False)


def _tensorflow_remedy() -> str:
    if (platform.system(), platform.machine()) == ("Darwin", "x86_64"):
        return "TensorFlow 2.22 is not made for Intel Macs. Use Linux, or on Apple silicon a Python built for arm64."
    return _REINSTALL


def _machine() -> Iterator[Finding]:
    supported = (3, 11) <= sys.version_info[:2] <= (3, 13)
    yield Finding(
        "Python",
        f"{platform.python_version()}, {core_count()} cores",
        None if supported else "Use Python 3.11 to 3.13.",
    )
    # In a process of its own, since a TensorFlow that does not suit the processor kills the one that imports it.
    probe = subprocess.run([sys.executable, "-P", "-c", _TENSORFLOW_PROBE], capture_output=True, text=True)
    if probe.returncode:
        cause = probe.stderr.strip().rpartition("\n")[2] or f"status {probe.returncode}"
        yield Finding("TensorFlow", f"does not load: {cause}", _tensorflow_remedy())
    else:
        version, gpus = probe.stdout.splitlines()[-1].split("|")
        yield Finding("TensorFlow", version)
        unused = (
            gpus == "0"
            and shutil.which("nvidia-smi")
            and subprocess.run("nvidia-smi", capture_output=True).returncode == 0
        )
        if unused:
            yield Finding(
                "GPU", "the driver sees one, and TensorFlow does not", 'In the checkout, run: pip install ".[gpu]"'
            )
        else:
            yield Finding("GPU", "none; training runs on the processor" if gpus == "0" else f"{gpus} found")
    try:
        yield Finding("extra carla", importlib.metadata.version("carla"))
    except importlib.metadata.PackageNotFoundError:
        yield Finding("extra carla", 'absent; only carla09 and your own maps need it (pip install ".[carla]")')
    free_gb = shutil.disk_usage(".").free / 1e9
    if not os.access(".", os.W_OK):
        yield Finding("disk", f"{Path.cwd()} is not writable", "Work in a folder of your own.")
    else:
        yield Finding(
            "disk",
            f"{free_gb:.0f} GB free here",
            None if free_gb >= _NEEDED_DISK_GB else f"Free {_NEEDED_DISK_GB} GB, or work on another disk.",
        )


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


def run(arguments: argparse.Namespace) -> int:
    environment = CarlaEnvironmentParameters()
    backend_options(arguments).apply(environment, has_ray=False)
    failed = False
    for findings in (_machine(), _drive(environment, arguments.town) if arguments.backend else ()):
        for subject, detail, remedy in findings:
            console.say(
                f"{'FAIL' if remedy else 'ok':<5} {subject:<15} {detail}" + (f"\n      {remedy}" if remedy else "")
            )
            failed |= bool(remedy)
    return int(failed)
