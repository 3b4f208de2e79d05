"""What this process may use."""

import math
import os
import shutil
from pathlib import Path

from coach_ext.core.declared import Declared
from coach_ext.core.errors import InputError

_CORE_LIMIT = "COACH_EXT_CORES"


def memory_bytes() -> float:
    """Infinite where the system does not say."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf


def core_count() -> int:
    present = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(present, int(os.environ.get(_CORE_LIMIT, present)))


def limit_cores(count: int) -> None:
    """For a worker that shares its machine. Thread pools that already exist keep their size."""
    os.environ.update(dict.fromkeys((_CORE_LIMIT, "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), str(count)))


def size_text(size_bytes: float) -> str:
    power = min(max(int(math.log10(max(size_bytes, 1)) // 3), 1), 5)
    return f"{size_bytes / 1000**power:,.1f} {'kMGTP'[power - 1]}B"


def require_memory(holder: Declared, field: str, size_bytes: int) -> None:
    if size_bytes > memory_bytes():
        sizes = f"{size_text(size_bytes)} of memory, and this machine has {size_text(memory_bytes())}"
        raise holder.error(field, f"it needs at least {sizes}. Use less.")


def require_disk(folder: Path, size_bytes: float, subject: str, remedy: str) -> str:
    """Raise InputError unless so much fits there. Returns a sentence that says what `subject` needs."""
    usage = shutil.disk_usage(next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists()))
    sentence = f"{subject} needs {size_text(size_bytes)} of disk, and {size_text(usage.free)} is free."
    if size_bytes > usage.free and usage.total:  # A file system without a size cannot say.
        raise InputError(f"{sentence} {remedy}, or use another disk than that of {folder}.")
    return sentence
