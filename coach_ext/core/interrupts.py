"""Ctrl-C and SIGTERM become a KeyboardInterrupt, but only where that leaves nothing half done."""

import _thread
import contextlib
import inspect
import signal
import threading
import traceback
import types
from collections.abc import Iterator
from dataclasses import dataclass

_RETRY_SECONDS = 0.05


@dataclass
class _State:
    """What this process knows of the signals that it was sent."""

    #: How many signals have come. It stays set if a library swallows the exception, or turns it into another.
    requests: int = 0
    is_deferred: bool = False
    #: How many signals may be kept waiting. A second is not, unless the answer to the first is being saved.
    patience: int = 1
    #: How many signals we have arranged to send ourselves again. They are no new requests.
    retries: int = 0

    def reset(self) -> None:
        vars(self).update(vars(_State()))


_state = _State()


def _import_depth(frame: types.FrameType | None) -> int:
    """Return how many imports are under way in a frame and its callers."""
    return sum(caller.f_code.co_name == "_find_and_load" for caller, _ in traceback.walk_stack(frame))


def _is_free(number: signal.Signals) -> bool:
    """Say whether we may handle a signal: only in the main thread, and only if the program has left it alone."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    return is_main_thread and signal.getsignal(number) in (signal.default_int_handler, signal.SIG_DFL)


@contextlib.contextmanager
def handled(*numbers: signal.Signals) -> Iterator[None]:
    """Take over those of these signals that the program has left at their defaults."""
    outer_import_depth = _import_depth(inspect.currentframe())
    timers: list[threading.Timer] = []

    def handle(number: int, frame: types.FrameType | None) -> None:
        if _state.retries:
            _state.retries -= 1
        else:
            _state.requests += 1
        if _state.requests <= _state.patience:
            if _state.is_deferred:
                return
            # A native module that is interrupted as it loads can never be loaded, so the signal is sent again later.
            if _import_depth(frame) > outer_import_depth:
                _state.retries += 1
                retry = threading.Timer(_RETRY_SECONDS, _thread.interrupt_main, [number])
                timers.append(retry)
                retry.start()
                return
        raise KeyboardInterrupt

    replaced_handlers = {}
    for number in numbers:
        if _is_free(number):
            replaced_handlers[number] = signal.signal(number, handle)
    try:
        yield
    except Exception as error:
        if _state.requests:
            raise KeyboardInterrupt from error
        raise
    finally:
        for timer in timers:
            timer.cancel()
        for number, handler in replaced_handlers.items():
            signal.signal(number, handler)
        if replaced_handlers:
            _state.reset()


def is_requested() -> bool:
    """Say whether a signal has come."""
    return _state.requests > 0


def raise_if_requested() -> None:
    """Raise KeyboardInterrupt for a signal whose own exception was swallowed, as in a finaliser or a fork handler."""
    if _state.requests and not _state.is_deferred:
        raise KeyboardInterrupt


@contextlib.contextmanager
def deferred(is_on: bool = True) -> Iterator[None]:
    """Keep a signal that comes meanwhile waiting, and raise it at the end of the block.

    Inside such a block, `deferred(False)` lets signals through again for a part that takes long.
    """
    was_deferred = _state.is_deferred
    _state.is_deferred = is_on
    try:
        if _state.requests and not is_on:
            raise KeyboardInterrupt
        yield
    finally:
        _state.is_deferred = was_deferred
    if _state.requests and not was_deferred:
        raise KeyboardInterrupt


def begin_stopping() -> None:
    """Declare that what was done is being saved, so that one more signal does not cut that short."""
    _state.is_deferred = is_requested()
    _state.patience = _state.requests + 1
