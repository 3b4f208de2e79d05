import contextlib
import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

import pytest

from tests.served.serving import serving

_NEW_NETWORK = 0x40000000
_SET_INTERFACE_FLAGS = 0x8914
_UP_AND_RUNNING = 0x41


@contextlib.contextmanager
def _loopback_only():
    """CARLA's traffic manager listens on every interface. Where the system lets us, loopback is the only one."""
    library = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as usual:
        if library.unshare(_NEW_NETWORK):
            yield
            return
        try:
            with socket.socket() as handle:
                fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP_AND_RUNNING))
            yield
        finally:
            if library.setns(usual.fileno(), _NEW_NETWORK):
                raise OSError(os.strerror(ctypes.get_errno()))


@pytest.fixture(scope="module", autouse=True)
def _kept_apart(tmp_path_factory):
    pytest.importorskip("carla")
    pytest.importorskip("py123d")
    with pytest.MonkeyPatch.context() as patch, _loopback_only():
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))  # CARLA's client keeps files there.
        yield


@pytest.fixture(scope="module")
def server(_kept_apart):
    """A running `coach serve`, which the tests of a file share."""
    with serving() as running:
        yield running
