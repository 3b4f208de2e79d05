"""Numba compilation that is cached on disk, and a way to spread compiled work over the cores."""

import ast
import functools
import hashlib
import inspect
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

from coach_ext.core import console
from coach_ext.core.machine import core_count

Function = TypeVar("Function", bound=Callable[..., Any])

# Casts inside kernels, which to a type checker give plain numbers. An unsigned index
# spares the check for a negative one.
float32 = cast(Callable[[Any], float], np.float32)
int64, uint64 = (cast(Callable[[Any], int], kind) for kind in (np.int64, np.uint64))

_ROOT = Path(__file__).parents[2]
# NaN and infinity keep their meaning; only the order of operations is left to the compiler.
_FAST_MATH = {"contract", "arcp", "nsz", "reassoc", "afn"}
_OPTIONS = {"error_model": "numpy", "fastmath": _FAST_MATH, "_nrt": False, "no_cfunc_wrapper": True}


@functools.cache
def _imports(source: Path) -> set[Path]:
    """The package's own files that a module imports."""
    nodes = [node for node in ast.parse(source.read_bytes()).body if isinstance(node, ast.ImportFrom)]
    names = {f"{node.module}{ending}" for node in nodes for item in node.names for ending in ("", f".{item.name}")}
    return {
        path
        for name in names
        if (path := _ROOT / f"{name.replace('.', '/')}.py").is_file() and name.startswith("coach_ext")
    }


@functools.cache
def _source_digest(source: Path) -> str:
    """Of a module and all that it imports, since a kernel holds their constants and helpers."""
    sources = [source]
    for known in sources:
        sources += sorted(_imports(known).difference(sources))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:10]


class _Announcer(event.Listener):
    """Numba calls it only for what its cache lacks."""

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("coach_ext."):
            _announce()

    def on_end(self, ended: Any) -> None:
        pass


@functools.cache
def _announce() -> None:
    console.note("Compiling the simulator for this processor. It takes up to half a minute, and is kept for next time.")


event.register("numba:compile", _Announcer())


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the interpreter lock, and may not allocate or return arrays."""
    # Numba's cache watches only the function's own file, so it would serve stale code after a callee's file changed.
    # The cache file is named after the function, so a digest in the name prevents that.
    function.__qualname__ += f"_{_source_digest(Path(inspect.getfile(function)))}"
    try:
        return cast(Function, numba.njit(function, cache=True, nogil=True, **_OPTIONS))
    except RuntimeError:  # Numba found no folder that it may write to.
        _warn_of_no_cache()
        return cast(Function, numba.njit(function, nogil=True, **_OPTIONS))


@functools.cache
def _warn_of_no_cache() -> None:
    console.warn("The simulator is compiled anew each time, as no cache is writable. Set NUMBA_CACHE_DIR to a folder.")


def helper(function: Function) -> Function:
    """A function that is compiled into the kernels that call it. Python still calls it as it is written."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Mark a helper that returns a tuple with a record in it, which Numba can only do by pasting in its body."""
    return cast(Function, register_jitable(inline="always", **_OPTIONS)(function))


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool per process, since threads do not survive a fork."""
    return ThreadPoolExecutor(core_count(), thread_name_prefix="simulator")


def in_parallel(jobs: Iterable[Callable[[], object]]) -> None:
    """Call each job, on whichever core is free."""
    waiting = iter(listed := list(jobs))

    def work() -> None:
        for job in waiting:
            job()

    pending = [_pool(os.getpid()).submit(work) for _ in range(min(core_count(), len(listed)) - 1)]
    work()
    for future in pending:
        future.result()
