"""Starts a CARLA server from its folder, and stops it again, and nothing else."""

import contextlib
import functools
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from coach_ext.core import console
from coach_ext.core.errors import InputError, RunError
from coach_ext.driving.backend import LOOPBACK

_SCRIPT = "CarlaUE4.sh"
_GRACE_S = 5.0
_handed_out: set[int] = set()
_handing_out = threading.Lock()


def free_ports(count: int) -> int:
    """The first of `count` neighbouring ports that are free, and that no earlier call has returned."""
    # Below the range that the system draws from for outgoing connections, and apart from other processes' choices.
    start = 20000 + os.getpid() % 1000 * 10
    with _handing_out:
        for first in range(start, start + 2000, count):
            ports = range(first, first + count)
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                if _handed_out.isdisjoint(ports):
                    for port in ports:
                        stack.enter_context(socket.socket()).bind((LOOPBACK, port))
                    _handed_out.update(ports)
                    return first
    raise RunError(f"No {count} neighbouring ports are free from {start} on. Stop what holds them.")


@functools.cache
def warn_of_open_ports(program: str) -> None:
    """Warn once for each program. CARLA takes a port to listen on, but no address, so this cannot be prevented."""
    console.warn(
        f"{program} listens on every network interface and has no authentication, and CARLA has no option against "
        "that. Keep this machine behind a firewall, or use docker/evaluate.sh, which publishes no port."
    )


def server_script(root: Path) -> Path:
    if not os.access(root / _SCRIPT, os.X_OK):
        raise InputError(
            f"CARLA_ROOT is {root}, which has no executable {_SCRIPT}. Point it at an unpacked Linux release, "
            "or start a server yourself and give --port."
        )
    return (root / _SCRIPT).resolve()


class ServerProcess:
    """The script and all that it starts, as a process group of its own."""

    def __init__(self, script: Path, arguments: Sequence[str], log: Path, files: Mapping[str, str]) -> None:
        """It runs in its log's folder, into which `files` are written first."""
        log.parent.mkdir(parents=True, exist_ok=True)
        self.log = log
        for name, text in files.items():
            (log.parent / name).write_text(text)
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [script, *arguments],
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        # Its input closes even if we are killed outright, so no server is left holding the GPU.
        self._watchdog = subprocess.Popen(
            ["sh", "-c", f"read _; kill -s KILL -- -{self._process.pid}"],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(self._process.pid, signal.SIGTERM)
            self._process.wait(_GRACE_S)
        self._watchdog.communicate()  # It kills whatever is left.
        self._process.wait()
