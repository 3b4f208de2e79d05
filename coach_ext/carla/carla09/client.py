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
from coach_ext.carla.remote.launcher import warn_of_open_ports
from coach_ext.driving.world import Identity, Scene

#: The child's own timeouts give better messages, so it gets this long to report them.
_SLACK_S = 5.0
#: Stands in the queue of answers when the child has ended.
_DEAD = object()


def server_arguments(request: Request) -> list[str]:
    return ["-RenderOffScreen", "-nosound", f"-carla-rpc-port={request.port}", f"-quality-level={request.quality}"]


def _loading_remedy(request: Request) -> str:
    cause = "CARLA 0.9 is known to crash when it loads a town at Low quality"
    return (
        f"It answered, and then failed while loading {request.town}. "
        + (f"{cause}. Use" if request.quality == "Low" else f"{cause}. If it was started so, use")
        + f" Epic, or make {request.town} the server's GameDefaultMap in CarlaUE4/Config/DefaultEngine.ini, "
        "so that nothing is loaded."
    )


class Carla09Connection:
    """Implements `Connection`. Calls and answers are pickled, over pipes that only we and our child hold."""

    def __init__(self, request: Request) -> None:
        self._timeout_s = request.timeout_s
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "coach_ext.carla.carla09.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            # The child must outlive Ctrl-C and a closed terminal, to clean the server up. Windows has no sessions, so
            # there it gets a hidden console of its own.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            self._call(LOADING_FACTOR, "connect", request)
            try:
                self._call(2 * LOADING_FACTOR, "load_town")
            except ServerLostError as error:
                raise ServerLostError(str(error), _loading_remedy(request)) from None
            warn_of_open_ports("CARLA's traffic manager")
            try:
                self.identity: Identity = self._call(2 * LOADING_FACTOR, "prepare")
            except ServerLostError as error:
                error.has_taken_over = True
                raise
        except BaseException:
            self.close()
            raise

    def _listen(self) -> None:
        assert self._child.stdout
        with self._child.stdout as pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._answers.put(pickle.load(pipe))
        self._answers.put(_DEAD)

    def _call(self, timeouts: int, method: str, *arguments: Any) -> Any:
        assert self._child.stdin
        with contextlib.suppress(OSError):  # A dead child is noticed below. Windows has no BrokenPipeError for it.
            pickle.dump((method, arguments), self._child.stdin)
            self._child.stdin.flush()
        try:
            answer = self._answers.get(timeout=timeouts * self._timeout_s + _SLACK_S)
        except queue.Empty:
            self._child.kill()
            raise ServerLostError("CARLA's client hung") from None
        if answer is _DEAD:
            status = self._child.wait()
            self._errors.seek(0)
            last_words = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            cause = f": {last_words}" if last_words else ""
            raise ServerLostError(f"CARLA's client died with status {status}{cause}")
        if isinstance(answer, Exception):
            raise answer
        return answer

    def reset(self, scene: Scene) -> Frame:
        return Frame(*self._call(LOADING_FACTOR, "reset", scene))

    def step(self, controls: Sequence[float]) -> Frame:
        return Frame(*self._call(2, "step", controls))

    def close(self) -> None:
        """The child cleans the server up when its input ends."""
        assert self._child.stdin
        with contextlib.suppress(OSError):
            self._child.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(self._timeout_s)
        self._child.kill()
        self._child.wait()
        self._errors.close()
