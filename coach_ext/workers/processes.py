"""Python processes on this machine, with which the one that starts them exchanges objects."""

import contextlib
import io
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from types import FunctionType
from typing import Any

import cloudpickle

from coach_ext.core.errors import RunError
from coach_ext.core.machine import core_limits

#: Unlike those of `multiprocessing`, a process that starts so does not run the user's script again.
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from coach_ext.workers.processes import main; main(sys.argv[1])"
_KNOWN_PACKAGES = {"coach_ext", "cloudpickle", "gymnasium", "numpy", "scipy", *sys.stdlib_module_names}


class LostProcessError(RunError):
    """The process at the other end of a channel has ended."""


class _OwnCodePickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, type | FunctionType):
            package, *_ = str(value.__module__).split(".")
            if package not in _KNOWN_PACKAGES:
                raise pickle.PicklingError(f"{value} is the user's.")
        return super().reducer_override(value)


def is_free_of_users_code(message: object) -> bool:
    """Say whether an object can be pickled, and holds no class or function but ours and our libraries'.

    Another process may be unable to import a user's module, and would hide its prints and breakpoints.
    """
    try:
        _OwnCodePickler(io.BytesIO()).dump(message)
    except (TypeError, pickle.PicklingError):
        return False
    return True


class Channel:
    """One end of a connection. It has no address, so no other program can reach it."""

    def __init__(self, descriptor: int) -> None:
        self.connection = Connection(descriptor)

    def send(self, message: object) -> None:
        content = cloudpickle.dumps(message)
        try:
            self.connection.send_bytes(content)
        except OSError:
            raise self._lost() from None

    def receive(self) -> Any:
        try:
            content = self.connection.recv_bytes()
        except (EOFError, OSError):
            raise self._lost() from None
        return cloudpickle.loads(content)

    def _lost(self) -> LostProcessError:
        return LostProcessError("A worker has ended, perhaps for lack of memory.")


class Process(Channel):
    """A process that calls `serve` with the other end of the channel. It ends when it finds this end closed."""

    def __init__(self, serve: Callable[[Channel], None], cores: int) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                env=os.environ | core_limits(cores),
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C then reaches only the user's program.
            )
        super().__init__(ours.detach())
        self.send(serve)

    def stop(self) -> None:
        self.connection.close()
        self._process.kill()
        self._process.wait()


def main(descriptor: str) -> None:
    channel = Channel(int(descriptor))
    with contextlib.suppress(LostProcessError):
        serve = channel.receive()
        serve(channel)
