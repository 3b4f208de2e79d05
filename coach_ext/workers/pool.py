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
from typing import Any, TypeVar

from coach_ext.core.errors import InputError, RunError, missing_extra
from coach_ext.core.machine import core_count, limit_cores

_KNOCK_SECONDS = 5
Result = TypeVar("Result")
#: Takes items, and then what they all share. It may keep what is slow to build from one call to the next.
Work = Callable[..., Generator[Result, None, None]]
_RETRIES = 10


@dataclass(frozen=True)
class Cluster:
    #: Of a running cluster. Without it, Ray is started here, with the resources below.
    address: str | None = None
    #: On a running cluster, the most workers that are used at once.
    cpus: int | None = None
    gpus: int | None = None
    resources: dict[str, float] = field(default_factory=dict)
    temp_folder: Path | None = None


def import_ray(purpose: str = "Work on several workers") -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "1")  # A worker that asks for no GPU sees none.
    try:
        import ray
    except ImportError:
        raise missing_extra("ray", purpose) from None
    return ray


@contextlib.contextmanager
def private_nodes() -> Iterator[None]:
    """Nodes that are started meanwhile listen on loopback, and have no dashboard process.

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
        """Ray reads them once for each process, and has no public way to read them again."""
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()

    try:
        with mock.patch.dict(os.environ, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32)):
            read_variables()
            yield
    finally:
        read_variables()


def _knock(address: str) -> None:
    """Ray would try an address that does not answer for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"{address!r} is not a Ray address. On a node of the cluster, give HOST:PORT or auto.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _KNOCK_SECONDS).close()
    except OSError as error:
        raise InputError(f"No Ray cluster answers at {address} ({error}). Start one, or use -n.") from None


@contextlib.contextmanager
def connected(cluster: Cluster) -> Iterator[Any]:
    """Yields the `ray` module. A connection that the program already has is used, and left open."""
    ray = import_ray()
    if ray.is_initialized():
        yield ray
        return
    if cluster.address not in (None, "auto"):
        _knock(str(cluster.address))
    local = {
        "address": "local",
        "num_cpus": cluster.cpus,
        "num_gpus": cluster.gpus,
        "resources": cluster.resources or None,
        "include_dashboard": False,
        "_temp_dir": cluster.temp_folder and str(cluster.temp_folder.resolve()),
    }
    on_termination = signal.getsignal(signal.SIGTERM)
    # Ray would also exchange a loopback address for this machine's outer one.
    is_private = not cluster.address or cluster.address.startswith(("127.", "localhost:", "[::1]:"))
    with (
        private_nodes() if is_private else contextlib.nullcontext(),
        contextlib.nullcontext() if cluster.address else _own_token(),
    ):
        try:
            try:
                where = {"address": cluster.address} if cluster.address else local
                ray.init(**where, log_to_driver=False, logging_level=logging.ERROR)
            except (OSError, RuntimeError, ValueError) as error:
                if cluster.address:
                    raise InputError(f"Cannot join the Ray cluster at {cluster.address}: {error}") from None
                raise RunError(f"Ray did not start: {error}") from None
            if threading.current_thread() is threading.main_thread():  # Ray's own handler would exit without saving.
                signal.signal(signal.SIGTERM, on_termination)
            yield ray
        finally:
            ray.shutdown()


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
    results = []
    try:
        for result in _opened[parcel.key](items, *shared):
            results.append(result)
    except RunError as error:  # Raised by the receiver, once it has kept what was finished.
        results.append(error)
    return results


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
                    for result in ray.get(started.popleft()):
                        if isinstance(result, RunError):
                            raise result
                        yield result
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
