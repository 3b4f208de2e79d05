"""Starts a CARLA server from its folder, and stops it again without touching any other process."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from coach_ext.core.errors import InputError

SCRIPT = "CarlaUE4.sh"
#: A server that is asked to stop has this long before it is killed.
_GRACE_S = 5.0


def server_script(root: Path) -> Path:
    """Return the script that starts the release in the folder `root`. Raises InputError if there is none."""
    script = root / SCRIPT
    if not os.access(script, os.X_OK):
        raise InputError(
            f"CARLA_ROOT is {root}, which has no executable {SCRIPT}. Point it at an unpacked Linux release, "
            "or start a server yourself and give --port."
        )
    return script.resolve()


def _start_watchdog(process_group: int) -> subprocess.Popen[bytes]:
    """Start a shell that kills a process group as soon as its own input closes.

    That input closes even if we are killed outright, so no server is left holding the GPU.
    """
    return subprocess.Popen(
        ["sh", "-c", f"read _; kill -s KILL -- -{process_group}"],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


class ServerProcess:
    """A server or an evaluator that we have started. With all that it starts, it is a process group of its own."""

    def __init__(
        self,
        script: Path,
        arguments: Sequence[str],
        log: Path,
        files: Mapping[str, str],
        folder: Path | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """Start the script in a folder, by default its log's. `files` are texts by their names, to be put beside that.

        `variables` take the place of our own environment.
        """
        self.log = log
        log.parent.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (log.parent / name).write_text(text)
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [script, *arguments],
                cwd=folder or log.parent,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._watchdog = _start_watchdog(process_group=self._process.pid)

    @property
    def exit_status(self) -> int | None:
        """The script's exit status, which is None for as long as it runs."""
        return self._process.poll()

    def stop(self) -> None:
        """Ask the server to stop, kill whatever is left of it, and wait until it is gone."""
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(self._process.pid, signal.SIGTERM)
            self._process.wait(_GRACE_S)
        self.kill()

    def kill(self) -> None:
        """End it at once, and wait until it is gone."""
        self._watchdog.communicate()  # This closes its input, on which it kills.
        self._process.wait()
