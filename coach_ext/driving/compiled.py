"""Numba compilation that is cached on disk, and a way to spread compiled work over the cores."""

import ast
import functools
import hashlib
import inspect
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from coach_ext.core import console
from coach_ext.core.machine import core_count

Function = TypeVar("Function", bound=Callable[..., Any])

# Casts inside kernels, which to a type checker give plain numbers. Single precision doubles the width of vector
# instructions, and an unsigned index spares the check for a negative one.
float32 = cast(Callable[[Any], float], np.float32)
int32, int64, uint32, uint64 = (cast(Callable[[Any], int], kind) for kind in (np.int32, np.int64, np.uint32, np.uint64))

_ROOT = Path(__file__).parents[2]
# NaN and infinity keep their meaning; only the order of operations is left to the compiler.
_FAST_MATH = {"contract", "arcp", "nsz", "reassoc", "afn"}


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


def _compile(function: Function, **options: Any) -> Function:
    # Numba's cache watches only the function's own file, so it would serve stale code after a callee's file changed.
    # The cache file is named after the function, so a digest in the name prevents that.
    function.__qualname__ += f"_{_source_digest(Path(inspect.getfile(function)))}"
    return cast(Function, numba.njit(function, nogil=True, error_model="numpy", fastmath=_FAST_MATH, **options))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the interpreter lock."""
    try:
        return _compile(function, cache=True)
    except RuntimeError:  # Numba found no folder that it may write to.
        _warn_of_no_cache()
        return _compile(function)


@functools.cache
def _warn_of_no_cache() -> None:
    console.warn("The simulator is compiled anew each time, as no cache is writable. Set NUMBA_CACHE_DIR to a folder.")


def helper(function: Function) -> Function:
    """Compile a function that kernels call, without reference counting: it may not allocate or return arrays."""
    return _compile(function, _nrt=False, forceinline=True)


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool per process, since threads do not survive a fork."""
    return ThreadPoolExecutor(core_count(), thread_name_prefix="simulator")


def in_parallel(work: Callable[[Iterator[int]], None], count: int) -> None:
    """Call `work` once per core, with one shared iterator over range(count): a core that is free takes the next."""
    items = iter(range(count))
    pending = [_pool(os.getpid()).submit(work, items) for _ in range(min(core_count(), count) - 1)]
    work(items)
    for future in pending:
        future.result()
