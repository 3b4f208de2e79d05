"""Starts or joins Ray, and spreads a function over its workers. Ray repeats the tasks whose worker dies."""

import contextlib
import itertools
import logging
import os
import pickle
import secrets
import signal
import socket
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Generic, TypeVar

from coach_ext.core.errors import InputError, RunError, missing_extra
from coach_ext.core.machine import core_count, limit_cores

Result = TypeVar("Result")
Content = TypeVar("Content")
#: A function that takes items, and then what they all share. It may keep what is slow to build between its calls.
Work = Callable[..., Generator[Result, None, None]]

_CONNECT_SECONDS = 5
_HIGHEST_PORT = 65535
_LOOPBACK_PREFIXES = ("127.", "localhost:", "[::1]:")
#: How often Ray repeats a task whose worker has died.
_RETRIES = 10
#: Unless the workers are limited, so many tasks are handed to Ray for each CPU, so that none waits for its next.
_TASKS_PER_CPU = 2
#: The tasks whose results have not been yielded are at most so many times those that may run at once.
_BACKLOG_FACTOR = 4


@dataclass(frozen=True)
class Cluster:
    """The Ray cluster to join, or to start on this machine."""

    #: The address of a running cluster. Without it, Ray is started here, with the resources below.
    address: str | None = None
    #: On a running cluster, this is the most workers that are used at once.
    cpus: int | None = None
    gpus: int | None = None
    resources: dict[str, float] = field(default_factory=dict)
    temp_folder: Path | None = None


def import_ray(purpose: str = "Work on several workers") -> ModuleType:
    """Return the `ray` module, with its usage reports off. `purpose` begins the message if it is not installed."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "1")  # A worker that asks for no GPU sees none.
    try:
        import ray
    except ImportError:
        raise missing_extra("ray", purpose) from None
    return ray


@contextlib.contextmanager
def private_nodes() -> Iterator[None]:
    """Make the nodes that are started meanwhile listen on loopback, and have no dashboard process.

    Ray starts that process even when the dashboard and the statistics are off, and it then asks the metadata addresses
    of three clouds where it runs. Neither this nor loopback on Linux has a public option. Workers also keep
    this process's priority, where Ray's own would let any other program starve them.
    """
    from unittest import mock

    import_ray()
    with (
        mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_worker_niceness="0"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.services.start_api_server", return_value=("", None)),
    ):
        yield


@contextlib.contextmanager
def _own_token() -> Iterator[None]:
    """Make a Ray that is started meanwhile answer only this process and its own. Any user can reach loopback."""
    from unittest import mock

    from ray._raylet import AuthenticationTokenLoader, Config

    def read_variables() -> None:
        # Ray reads its environment variables once for each process, and has no public way to read them again.
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()

    try:
        with mock.patch.dict(os.environ, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32)):
            read_variables()
            yield
    finally:
        read_variables()


def _require_answer(address: str) -> None:
    """Raise InputError unless something listens at HOST:PORT. Ray would try a silent address for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > _HIGHEST_PORT:
        raise InputError(f"{address!r} is not a Ray address. On a node of the cluster, give HOST:PORT or auto.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(f"No Ray cluster answers at {address} ({error}). Start one, or use -n.") from None


def _join_or_start(ray: ModuleType, cluster: Cluster) -> None:
    quietly = {"log_to_driver": False, "logging_level": logging.ERROR}
    try:
        if cluster.address:
            ray.init(address=cluster.address, **quietly)
        else:
            ray.init(
                address="local",
                num_cpus=cluster.cpus,
                num_gpus=cluster.gpus,
                resources=cluster.resources or None,
                include_dashboard=False,
                _temp_dir=str(cluster.temp_folder.resolve()) if cluster.temp_folder else None,
                **quietly,
            )
    except (OSError, RuntimeError, ValueError) as error:
        if cluster.address:
            raise InputError(f"Cannot join the Ray cluster at {cluster.address}: {error}") from None
        raise RunError(f"Ray did not start: {error}") from None


@contextlib.contextmanager
def connected(cluster: Cluster) -> Iterator[ModuleType]:
    """Yield the `ray` module, connected to a cluster. A connection that the program has is used, and left open."""
    ray = import_ray()
    if ray.is_initialized():
        yield ray
        return
    if cluster.address is not None and cluster.address != "auto":
        _require_answer(cluster.address)
    on_termination = signal.getsignal(signal.SIGTERM)
    with contextlib.ExitStack() as held:
        # In joining, Ray would also exchange a loopback address for this machine's outer one.
        if not cluster.address or cluster.address.startswith(_LOOPBACK_PREFIXES):
            held.enter_context(private_nodes())
        if not cluster.address:
            held.enter_context(_own_token())
        held.callback(ray.shutdown)
        _join_or_start(ray, cluster)
        if threading.current_thread() is threading.main_thread():  # Ray's own handler would exit without saving.
            signal.signal(signal.SIGTERM, on_termination)
        yield ray


@dataclass(frozen=True)
class Parcel(Generic[Content]):
    """An object on its way to a worker, with the surroundings in which it finds its modules and files."""

    pickled: bytes
    folder: Path = field(default_factory=Path.cwd)
    module_path: list[str] = field(default_factory=lambda: list(sys.path))
    #: By this a worker knows a parcel that it has opened before.
    key: uuid.UUID = field(default_factory=uuid.uuid4)

    @classmethod
    def of(cls, content: Content) -> "Parcel[Content]":
        """Pack an object. Raises InputError if it cannot be pickled."""
        from ray import cloudpickle

        try:
            return cls(cloudpickle.dumps(content))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"The preset cannot be sent to workers ({error}). Make that object inside the function that uses it."
            ) from None

    def open(self, cores: int) -> Content:
        """Limit this worker to so many cores, give it the sender's surroundings, and return the object."""
        limit_cores(cores)
        with contextlib.suppress(OSError):  # Another node may lack the folder.
            os.chdir(self.folder)
        sys.path += [entry for entry in self.module_path if entry not in sys.path]
        try:
            return pickle.loads(self.pickled)
        except ImportError as error:
            raise InputError(f"A worker cannot import the preset's code ({error}). Put it on every node.") from None


#: In a worker, this holds the work that it did last, by its parcel's key.
_opened: dict[uuid.UUID, Work[object]] = {}


def _do(parcel: Parcel[Work[object]], cores: int, items: list[object], shared: tuple[object, ...]) -> list[object]:
    """Carry out one task in a worker. A RunError ends the list of results, in place of being raised."""
    if parcel.key not in _opened:
        _opened.clear()
        _opened[parcel.key] = parcel.open(cores)
    work = _opened[parcel.key]
    results = []
    try:
        for result in work(items, *shared):
            results.append(result)
    except RunError as error:  # The receiver raises it, once it has kept what was finished.
        results.append(error)
    return results


def chunks(items: Iterator[Content], size: int) -> Iterator[list[Content]]:
    """Yield the items in lists of `size`. The last list may be shorter."""
    while True:
        chunk = list(itertools.islice(items, size))
        if not chunk:
            return
        yield chunk


def _largest_share(cpus_by_node: list[int], shares: int) -> int:
    """Return the most CPUs that each of so many workers can have, if none spans two nodes. It is at least 1."""
    for size in range(max(cpus_by_node), 0, -1):
        fitting_workers = sum(cpus // size for cpus in cpus_by_node)
        if fitting_workers >= shares:
            return size
    return 1


class Pool:
    """The workers of a connected cluster. `open_pool` makes one."""

    def __init__(self, ray: ModuleType, most_workers: int | None, cores_per_cpu: int = 1) -> None:
        """`cores_per_cpu` is how many real cores stand behind each of the CPUs that Ray counts."""
        self._ray = ray
        self._most_workers = most_workers
        self._cores_per_cpu = cores_per_cpu

    def spread(self, work: Work[Result], items_per_task: int, *, shares: int | None = None) -> Work[Result]:
        """Return the same function, done by the workers. The results come in order, and the items may be endless.

        A worker has one of Ray's CPUs. With `shares`, it has one of that many equal parts of the cluster.
        """
        ray = self._ray
        resources = self._worker_resources(shares)
        cores = resources["num_cpus"] * self._cores_per_cpu
        parcel = ray.put(Parcel.of(work))
        remote_do = ray.remote(max_retries=_RETRIES, max_calls=0, **resources)(_do)

        def call(items: Iterable[object], *shared: object) -> Generator[Result, None, None]:
            tasks = chunks(iter(items), items_per_task)
            stored_shared = ray.put(shared)
            return self._results(remote_do.remote(parcel, cores, task, stored_shared) for task in tasks)

        return call

    def _worker_resources(self, shares: int | None) -> dict[str, int]:
        """Return what each worker asks for, as keywords of `ray.remote`. It gets a GPU if there is one for each."""
        if not shares:
            return {"num_cpus": 1}
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        cpus_by_node = [int(node.get("CPU", 0)) for node in nodes]
        gpus = sum(node.get("GPU", 0) for node in nodes)
        return {"num_cpus": _largest_share(cpus_by_node, shares), "num_gpus": 1 if gpus >= shares else 0}

    def _most_running(self) -> int:
        """Return how many tasks Ray may hold at once. It is counted anew each time, for the nodes that have joined."""
        if self._most_workers:
            return self._most_workers
        cpus = int(self._ray.cluster_resources().get("CPU", 1))
        return _TASKS_PER_CPU * max(cpus, 1)

    def _results(self, tasks: Iterator[object]) -> Generator[Result, None, None]:
        """Yield the results of the tasks, in their order. Taking a task from `tasks` starts it.

        Only so many are started ahead, since their results wait in memory.
        """
        ray = self._ray
        backlog: deque[object] = deque()  # The tasks that have begun, and whose results have not been yielded.
        running: list[object] = []
        try:
            while True:
                most_running = self._most_running()
                room = min(most_running - len(running), _BACKLOG_FACTOR * most_running - len(backlog))
                for task in itertools.islice(tasks, max(room, 0)):
                    backlog.append(task)
                    running.append(task)
                if not backlog:
                    return
                _, running = ray.wait(running, fetch_local=False)
                while backlog and backlog[0] not in running:
                    for result in ray.get(backlog.popleft()):
                        if isinstance(result, RunError):
                            raise result
                        yield result
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, InputError | RunError):
                raise error.cause from None
            raise error from None
        except ray.exceptions.RayError as error:
            raise RunError(f"The workers keep dying, or the cluster is gone. Ray says: {error}") from None
        finally:
            for task in running:
                ray.cancel(task)


@contextlib.contextmanager
def open_pool(cluster: Cluster | None) -> Iterator[Pool | None]:
    """Yield the pool of a cluster. Without a cluster it yields None, which stands for this process alone."""
    if not cluster:
        yield None
        return
    with connected(cluster) as ray:
        if cluster.address:
            yield Pool(ray, most_workers=cluster.cpus)
        else:
            workers = cluster.cpus or core_count()
            yield Pool(ray, most_workers=None, cores_per_cpu=max(core_count() // workers, 1))
