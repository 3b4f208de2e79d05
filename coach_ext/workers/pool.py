"""Spreads a function over workers. Ray schedules its tasks, and repeats those whose worker dies."""

import contextlib
import itertools
import os
import pickle
import sys
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from coach_ext.core.errors import InputError, RunError
from coach_ext.core.machine import core_count, limit_cores
from coach_ext.workers.cluster import Cluster, connected

Result = TypeVar("Result")
#: Takes items, and then what they all share. It may keep what is slow to build from one call to the next.
Work = Callable[..., Generator[Result, None, None]]
_RETRIES = 10


@dataclass(frozen=True)
class Parcel:
    """An object on its way to a worker, with the surroundings in which it finds its modules and files."""

    pickled: bytes
    folder: Path = field(default_factory=Path.cwd)
    module_path: list[str] = field(default_factory=lambda: list(sys.path))
    key: uuid.UUID = field(default_factory=uuid.uuid4)

    @classmethod
    def of(cls, content: object) -> "Parcel":
        from ray import cloudpickle

        try:
            return cls(cloudpickle.dumps(content))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"The preset cannot be sent to workers ({error}). Make that object inside the function that uses it."
            ) from None

    def open(self, cores: int) -> Any:
        limit_cores(cores)
        with contextlib.suppress(OSError):
            os.chdir(self.folder)
        sys.path += [entry for entry in self.module_path if entry not in sys.path]
        try:
            return pickle.loads(self.pickled)
        except ImportError as error:
            raise InputError(f"A worker cannot import the preset's code ({error}). Put it on every node.") from None


#: In a worker, the work that it did last.
_opened: dict[uuid.UUID, Work[Any]] = {}


def _do(parcel: Parcel, cores: int, items: list[Any], shared: tuple[Any, ...]) -> list[Any]:
    if parcel.key not in _opened:
        _opened.clear()
        _opened[parcel.key] = parcel.open(cores)
    return list(_opened[parcel.key](items, *shared))


class Pool:
    def __init__(self, ray: Any, most_workers: int | None, cores_per_cpu: int = 1) -> None:
        """`cores_per_cpu` is how many real cores stand behind each of the CPUs that Ray counts."""
        self._ray, self._most_workers, self._cores_per_cpu = ray, most_workers, cores_per_cpu

    def _resources(self, shares: int | None) -> dict[str, int]:
        if not shares:
            return {"num_cpus": 1}
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        cpus = [int(node.get("CPU", 0)) for node in nodes]
        fitting = (size for size in range(max(cpus), 0, -1) if sum(count // size for count in cpus) >= shares)
        return {"num_cpus": next(fitting, 1), "num_gpus": int(sum(node.get("GPU", 0) for node in nodes) >= shares)}

    def spread(self, work: Work[Result], items_per_task: int, *, shares: int | None = None) -> Work[Result]:
        """The same function, done by the workers. The tasks' results come in order, and the items may be endless.

        A worker has one of Ray's CPUs, or with `shares`, that part of the cluster.
        """
        ray, resources = self._ray, self._resources(shares)
        parcel, cores = ray.put(Parcel.of(work)), resources["num_cpus"] * self._cores_per_cpu
        task = ray.remote(max_retries=_RETRIES, max_calls=0, **resources)(_do)

        def call(items: Iterable[Any], *shared: Any) -> Generator[Result, None, None]:
            waiting, common = iter(items), ray.put(shared)
            chunks = iter(lambda: list(itertools.islice(waiting, items_per_task)), [])
            return self._results(task.remote(parcel, cores, chunk, common) for chunk in chunks)

        return call

    def _results(self, tasks: Iterator[Any]) -> Generator[Any, None, None]:
        """Taking from `tasks` starts one. Only so many run ahead, since their results wait in memory."""
        ray, started, running = self._ray, deque[Any](), list[Any]()
        try:
            while True:
                # Counted anew each time, for the nodes that have joined.
                width = self._most_workers or 2 * max(int(ray.cluster_resources().get("CPU", 1)), 1)
                for task in itertools.islice(tasks, max(min(width - len(running), 4 * width - len(started)), 0)):
                    started.append(task)
                    running.append(task)
                if not started:
                    return
                _, running = ray.wait(running, fetch_local=False)
                while started and started[0] not in running:
                    yield from ray.get(started.popleft())
        except ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, InputError | RunError) else error from None
        except ray.exceptions.RayError as error:
            raise RunError(f"The workers keep dying, or the cluster is gone. Ray says: {error}") from None
        finally:
            for task in running:
                ray.cancel(task)


@contextlib.contextmanager
def open_pool(cluster: Cluster | None) -> Iterator[Pool | None]:
    """None stands for this process alone."""
    if not cluster:
        yield None
        return
    with connected(cluster) as ray:
        if cluster.address:
            yield Pool(ray, cluster.cpus)
        else:
            yield Pool(ray, None, max(core_count() // (cluster.cpus or core_count()), 1))
