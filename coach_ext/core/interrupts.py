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
    #: How many signals have come. It stays set if a library swallows the exception, or turns it into another.
    requests: int = 0
    is_deferred: bool = False
    #: A second signal is not kept waiting, unless the answer to the first is being saved.
    patience: int = 1
    retries: int = 0


_state = _State()


def _import_depth(frame: types.FrameType | None) -> int:
    return sum(item.f_code.co_name == "_find_and_load" for item, _ in traceback.walk_stack(frame))


@contextlib.contextmanager
def handled(*numbers: signal.Signals) -> Iterator[None]:
    """Take over those of these signals that the program has left at their defaults."""
    free = (signal.default_int_handler, signal.SIG_DFL) if threading.current_thread() is threading.main_thread() else ()
    depth, timers = _import_depth(inspect.currentframe()), list[threading.Timer]()

    def handle(number: int, frame: types.FrameType | None) -> None:
        if _state.retries:
            _state.retries -= 1
        else:
            _state.requests += 1
        if _state.requests <= _state.patience:
            if _state.is_deferred:
                return
            if _import_depth(frame) > depth:  # A native module that is interrupted as it loads can never be loaded.
                _state.retries += 1
                timers.append(threading.Timer(_RETRY_SECONDS, _thread.interrupt_main, [number]))
                timers[-1].start()
                return
        raise KeyboardInterrupt

    before = {number: signal.signal(number, handle) for number in numbers if signal.getsignal(number) in free}
    try:
        yield
    except Exception as error:
        if _state.requests:
            raise KeyboardInterrupt from error
        raise
    finally:
        for timer in timers:
            timer.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)
        if before:
            vars(_state).update(vars(_State()))


def is_requested() -> bool:
    return _state.requests > 0


def raise_if_requested() -> None:
    """Raise KeyboardInterrupt for a signal whose own exception was swallowed, as in a finaliser or a fork handler."""
    if _state.requests and not _state.is_deferred:
        raise KeyboardInterrupt


@contextlib.contextmanager
def deferred(is_on: bool = True) -> Iterator[None]:
    """A signal that comes meanwhile is raised at the end. `deferred(False)` opens a long part of such a block again."""
    before, _state.is_deferred = _state.is_deferred, is_on
    try:
        if _state.requests and not is_on:
            raise KeyboardInterrupt
        yield
    finally:
        _state.is_deferred = before
    if _state.requests and not before:
        raise KeyboardInterrupt


def begin_stopping() -> None:
    """From now on what was done is being saved, and one more signal does not cut that short."""
    _state.is_deferred, _state.patience = is_requested(), _state.requests + 1
