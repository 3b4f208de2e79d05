"""Numba compilation that is cached on disk, and a way to spread compiled work over the cores.

A `kernel` is a compiled function that Python calls. A `helper` is compiled into the kernels that call it.

Kernels release the interpreter lock, and run on plain threads. Numba's own parallel loops would add compile time, and a
second threading runtime beside TensorFlow's.
"""

import ast
import contextlib
import functools
import hashlib
import inspect
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar, cast

import filelock
import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

from coach_ext.core import console
from coach_ext.core.machine import core_count

Function = TypeVar("Function", bound=Callable[..., object])

#: These are casts for use inside kernels. To a type checker they give plain numbers.
float32 = cast(Callable[[object], float], np.float32)
int64 = cast(Callable[[object], int], np.int64)
#: An unsigned index spares the check for a negative one.
uint64 = cast(Callable[[object], int], np.uint64)

#: The folder that holds the package.
_ROOT = Path(__file__).parents[2]
_DIGEST_LENGTH = 10
#: A process waits so long for another that compiles the same kernel. That one may have been suspended.
_LONGEST_WAIT_S = 60
_OPTIONS = {
    # A division by zero gives infinity or NaN, and raises nothing.
    "error_model": "numpy",
    # The compiler may reorder and approximate operations, but NaN and infinity keep their meaning.
    "fastmath": {"contract", "arcp", "nsz", "reassoc", "afn"},
    # Without Numba's runtime no references to arrays are counted, which is faster, but no array can be allocated.
    "_nrt": False,
    # Nothing calls a kernel from C, so that entry point need not be compiled.
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the interpreter lock, and may not allocate or return arrays."""
    # Numba's cache watches only the function's own file, so it would serve stale code after a callee's file changed.
    # The cache file is named after the function, so a digest in the name prevents that.
    source = Path(inspect.getfile(function))
    function.__qualname__ += f"_{source_digest(source)}"
    try:
        dispatcher = numba.njit(function, cache=True, nogil=True, **_OPTIONS)
    except RuntimeError:  # Numba found no folder that it may write to.
        _warn_once_of_no_cache()
        return cast(Function, numba.njit(function, nogil=True, **_OPTIONS))
    dispatcher.compile = functools.partial(_compile_in_turn, dispatcher, dispatcher.compile)
    return cast(Function, dispatcher)


@functools.cache
def _lock_at(path: Path, process_id: int) -> filelock.BaseFileLock:
    """Return a process's own lock on a file. One that it has inherited by a fork cannot be used."""
    return filelock.FileLock(path)


def _lock_unless_cached(dispatcher: Any) -> filelock.BaseFileLock | None:
    """Return the lock that a process holds while it first compiles a kernel into the cache, or None if it need not."""
    folder = dispatcher.stats.cache_path
    name = dispatcher.py_func.__qualname__
    if not folder or any(Path(folder).glob(f"*.{name}-*.nbc")):
        return None
    return _lock_at(Path(folder, f"{name}.lock"), os.getpid())


def _compile_in_turn(dispatcher: Any, load_or_compile: Callable[[object], object], signature: object) -> object:
    """Wait for any other process that compiles a kernel, so that this one finds it in the cache."""
    lock = _lock_unless_cached(dispatcher)
    with contextlib.ExitStack() as held:
        if lock:
            with contextlib.suppress(OSError, NotImplementedError):  # Without the lock, work is only done twice.
                held.enter_context(lock.acquire(_LONGEST_WAIT_S))
        return load_or_compile(signature)


def compile_ahead(idle_call: "functools.partial[None]") -> None:
    """Make a call of a kernel that does nothing, unless another process is compiling that kernel or has done so.

    So workers that start together compile different kernels, and take the others' from the cache.
    """
    dispatcher: Any = idle_call.func
    lock = None if dispatcher.signatures else _lock_unless_cached(dispatcher)
    if lock:
        with contextlib.suppress(OSError, NotImplementedError), lock.acquire(blocking=False):
            idle_call()


def helper(function: Function) -> Function:
    """Mark a function to be compiled into the kernels that call it. Python still calls it as it is written."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Mark a helper that returns a tuple with a record in it, which Numba can only do by pasting in its body."""
    return cast(Function, register_jitable(inline="always", **_OPTIONS)(function))


def in_parallel(jobs: Iterable[Callable[[], object]]) -> None:
    """Call each job on whichever core is free, and return when all are done. Only their kernels run side by side."""
    all_jobs = list(jobs)
    waiting = iter(all_jobs)  # The threads share it, so each job is taken once.

    def work() -> None:
        for job in waiting:
            job()

    thread_count = min(core_count(), len(all_jobs))
    other_threads = [_thread_pool(os.getpid()).submit(work) for _ in range(thread_count - 1)]
    work()
    for future in other_threads:
        future.result()


@functools.cache
def _thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool of a process. Each needs its own, since threads do not survive a fork."""
    return ThreadPoolExecutor(core_count(), thread_name_prefix="simulator")


@functools.cache
def source_digest(source: Path) -> str:
    """Return a digest of a module and of all that it imports, since a kernel holds their constants and helpers."""
    sources = [source]
    for known in sources:  # The list grows meanwhile, until it has the indirect imports too.
        sources += sorted(_imported_files(known).difference(sources))
    content = b"".join(path.read_bytes() for path in sources)
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


@functools.cache
def _imported_files(source: Path) -> set[Path]:
    """Return the package's own files that a module names in a `from ... import` at its top level."""
    module_names = set()
    for statement in ast.parse(source.read_bytes()).body:
        if isinstance(statement, ast.ImportFrom) and statement.module and statement.module.startswith("coach_ext"):
            module_names.add(statement.module)
            # What is imported from a package may be a module itself.
            module_names.update(f"{statement.module}.{imported.name}" for imported in statement.names)
    paths = [_ROOT / f"{name.replace('.', '/')}.py" for name in module_names]
    return {path for path in paths if path.is_file()}


@functools.cache
def _warn_once_of_no_cache() -> None:
    console.warn("The simulator is compiled anew each time, as no cache is writable. Set NUMBA_CACHE_DIR to a folder.")


@functools.cache
def _announce_once() -> None:
    console.note("Compiling the simulator for this processor. It takes up to half a minute, and is kept for next time.")


class _CompilationListener(event.Listener):
    """Tells the user why there is a wait. Numba calls it only for a function that its cache lacks."""

    def on_start(self, started: event.Event) -> None:
        function = started.data["dispatcher"].py_func
        if function.__module__.startswith("coach_ext."):
            _announce_once()

    def on_end(self, ended: event.Event) -> None:
        """Do nothing. Numba requires both methods."""


event.register("numba:compile", _CompilationListener())
