"""What this process may use."""

import math
import os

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
