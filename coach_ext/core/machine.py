"""The memory, cores and disk that this process may use."""

import functools
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from coach_ext.core.declared import Declared
from coach_ext.core.errors import InputError

CORE_LIMIT = "COACH_EXT_CORES"
#: The units of 1000 bytes, 1000**2 bytes, and so on.
_SIZE_UNITS = ("kB", "MB", "GB", "TB", "PB")

#: Through its control groups, Linux limits a container or a cluster's job to a part of the machine.
_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS_ROOT = Path("/sys/fs/cgroup")


def _group_limits(controller: str, *file_names: str) -> Iterator[list[int]]:
    """Yield the numbers in these files, for each control group round this process that sets a limit in them."""
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.is_file() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers and controller not in controllers.split(","):  # Version 2 has one group for all controllers.
            continue
        own = Path(group.lstrip("/"))
        for enclosing in (own, *own.parents):
            files = [_GROUPS_ROOT / controllers / enclosing / name for name in file_names]
            words = [word for file in files if os.access(file, os.R_OK) for word in file.read_text().split()]
            if words and all(map(str.isdecimal, words)):  # "max" and -1 stand for no limit.
                yield list(map(int, words))


@functools.cache
def memory_bytes() -> float:
    """Return the size of the machine's memory, or of this process's share. It is infinite where nothing says."""
    if not hasattr(os, "sysconf"):
        return math.inf
    limits = [limit for (limit,) in _group_limits("memory", "memory.max", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *limits])


@functools.cache
def _core_quotas() -> list[int]:
    quotas = _group_limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return [math.ceil(quota_us / period_us) for quota_us, period_us in quotas]


def core_count() -> int:
    """Return how many cores this process may use: those that the system allows it, up to any CORE_LIMIT."""
    present = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else (os.cpu_count() or 1)
    limit = os.environ.get(CORE_LIMIT) or str(present)
    if not limit.isdecimal() or not int(limit):
        raise InputError(f"{CORE_LIMIT} is {limit!r}. Set it to a number of cores from 1 up, or unset it.")
    return min(present, int(limit), *_core_quotas())


def core_limits(count: int) -> dict[str, str]:
    """Return the environment variables that keep a worker, and its libraries, to so many cores."""
    variables = (CORE_LIMIT, "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS")
    return dict.fromkeys(variables, str(count))


def limit_cores(count: int) -> None:
    """Limit the cores of a worker that shares its machine. Thread pools that already exist keep their size."""
    os.environ.update(core_limits(count))


def size_text(size_bytes: float) -> str:
    """Return a size in the unit that suits it, such as "0.3 kB" or "1.5 GB"."""
    thousands = int(math.log10(max(size_bytes, 1)) // 3)
    power = min(max(thousands, 1), len(_SIZE_UNITS))
    return f"{size_bytes / 1000**power:,.1f} {_SIZE_UNITS[power - 1]}"


def require_memory(holder: Declared, field: str, size_bytes: int) -> None:
    """Raise InputError at a preset's field if what it asks for is larger than the machine's memory."""
    if size_bytes > memory_bytes():
        sizes = f"{size_text(size_bytes)} of memory, and this machine has {size_text(memory_bytes())}"
        raise holder.error(field, f"it needs at least {sizes}. Use less.")


def require_disk(folder: Path, size_bytes: float, subject: str, remedy: str) -> str:
    """Return a sentence that says how much disk `subject` needs. Raises InputError unless that fits in `folder`."""
    resolved = folder.resolve()
    nearest_existing = next(path for path in (resolved, *resolved.parents) if path.exists())
    usage = shutil.disk_usage(nearest_existing)
    sentence = f"{subject} needs {size_text(size_bytes)} of disk, and {size_text(usage.free)} is free."
    if size_bytes > usage.free and usage.total:  # A file system without a size cannot say.
        raise InputError(f"{sentence} {remedy}, or use another disk than that of {folder}.")
    return sentence
