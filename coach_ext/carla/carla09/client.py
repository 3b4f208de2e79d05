"""The parent's side of a CARLA 0.9 connection. The official client can crash natively, so it runs in a child."""

import contextlib
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from typing import Any

from coach_ext.carla.remote.connection import LOADING_FACTOR, Frame, Request, ServerLostError
from coach_ext.carla.remote.ports import warn_of_open_ports
from coach_ext.driving.world import Identity, Scene

#: By the name of each call, how many times the request's timeout the child may take for it.
_TIMEOUT_FACTORS = {
    "connect": LOADING_FACTOR,
    "load_town": 2 * LOADING_FACTOR,
    "prepare": 2 * LOADING_FACTOR,
    "reset": LOADING_FACTOR,
    "step": 2,
}
#: The child's own timeouts give better messages, so it gets this much longer to report them.
_SLACK_S = 5.0
#: This takes the place of an answer when the child has ended.
_CHILD_ENDED = object()


def server_arguments(request: Request) -> list[str]:
    """Return the arguments of CarlaUE4.sh for a server without a window."""
    return ["-RenderOffScreen", "-nosound", f"-carla-rpc-port={request.port}", f"-quality-level={request.quality}"]


def _loading_remedy(request: Request) -> str:
    # A server that we did not start may be at Low quality, whatever the request says.
    use_epic = "Use Epic" if request.quality == "Low" else "If it was started so, use Epic"
    return (
        f"It answered, and then failed while loading {request.town}. "
        "CARLA 0.9 is known to crash when it loads a town at Low quality. "
        f"{use_epic}, or make {request.town} the server's GameDefaultMap in CarlaUE4/Config/DefaultEngine.ini, "
        "so that nothing is loaded."
    )


class _ChildProcess:
    """A running `child.py`. Calls and answers are pickled, over pipes that only we and the child hold."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._error_output = tempfile.TemporaryFile()  # noqa: SIM115  # `close` closes it.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "coach_ext.carla.carla09.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._error_output,
            # The child must outlive Ctrl-C and a closed terminal, to clean the server up. Windows has no sessions, so
            # there it gets a hidden console of its own.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        # A thread reads the answers, since a queue can be waited for with a timeout, and a pipe on Windows cannot.
        self._answers: queue.SimpleQueue[object] = queue.SimpleQueue()
        threading.Thread(target=self._collect_answers, daemon=True).start()

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the child's Session, and return its result or raise its error. "connect" makes the Session.

        Raises ServerLostError if the child hangs or dies.
        """
        self._send(method, arguments)
        try:
            answer = self._answers.get(timeout=_TIMEOUT_FACTORS[method] * self._timeout_s + _SLACK_S)
        except queue.Empty:
            self._process.kill()
            raise ServerLostError("CARLA's client hung") from None
        if answer is _CHILD_ENDED:
            raise ServerLostError(self._cause_of_death())
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        """End the child's input, on which it cleans the server up. It is killed if that takes too long."""
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(self._timeout_s)
        self._process.kill()
        self._process.wait()
        self._error_output.close()

    def _send(self, method: str, arguments: tuple[object, ...]) -> None:
        assert self._process.stdin
        # A dead child is noticed by the end of its answers. Windows reports its pipe with a plain OSError.
        with contextlib.suppress(OSError):
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()

    def _collect_answers(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._answers.put(pickle.load(pipe))
        self._answers.put(_CHILD_ENDED)

    def _cause_of_death(self) -> str:
        """Return a clause with the child's exit status, and the last line that it printed."""
        cause = f"CARLA's client died with status {self._process.wait()}"
        self._error_output.seek(0)
        output = self._error_output.read().decode(errors="replace")
        last_line = output.strip().rpartition("\n")[2]
        return f"{cause}: {last_line}" if last_line else cause


class Carla09Connection:
    """Implements `Connection` by handing each call on to a Session in a child process."""

    def __init__(self, request: Request) -> None:
        self._child = _ChildProcess(request.timeout_s)
        try:
            self._child.call("connect", request)
            self._load_town(request)
            self.identity = self._take_server_over()
        except BaseException:
            self.close()
            raise

    def _load_town(self, request: Request) -> None:
        try:
            self._child.call("load_town")
        except ServerLostError as error:
            raise ServerLostError(str(error), _loading_remedy(request)) from None

    def _take_server_over(self) -> Identity:
        warn_of_open_ports("CARLA's traffic manager")
        try:
            return self._child.call("prepare")
        except ServerLostError as error:
            error.has_taken_over = True
            raise

    def reset(self, scene: Scene) -> Frame:
        return self._child.call("reset", scene)

    def step(self, controls: Sequence[float]) -> Frame:
        return self._child.call("step", controls)

    def close(self) -> None:
        self._child.close()
