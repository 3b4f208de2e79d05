"""Spreads a suite's routes over servers, repeats those that fail through no fault of the agent, and resumes."""

import collections
import contextlib
import hashlib
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from coach_ext.benchmarks.evaluator import folder as files
from coach_ext.benchmarks.evaluator.attempt import attempt
from coach_ext.benchmarks.evaluator.folder import RouteFolder
from coach_ext.benchmarks.evaluator.installation import Installation, Task
from coach_ext.benchmarks.evaluator.stations import Station
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.carla.remote.ports import free_ports, warn_of_open_ports
from coach_ext.core import console
from coach_ext.core.errors import InputError, RunError
from coach_ext.core.provenance import Provenance
from coach_ext.driving.world import Identity
from coach_ext.environments.loop import ActorSpec

_MOST_ATTEMPTS = 4
_POLL_S = 0.5
#: A status with one of these says that the agent has never begun to drive.
_NOT_SET_UP = ("couldn't be set up", "sensors were invalid")
_SHOWN_LINES = 12


def _end_of(log: Path) -> str:
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
    error_line = max((number for number, line in enumerate(lines) if "Error" in line), default=len(lines))
    return "\n".join(lines[: error_line + 1][-_SHOWN_LINES:])


@dataclass
class _Run:
    folder: Path
    installation: Installation
    task: Task
    routes: Sequence[RouteFolder]
    identity: Identity
    label: str
    stop: threading.Event = field(default_factory=threading.Event)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self._waiting = collections.deque(route for route in self.routes if not route.is_done)

    @property
    def done_count(self) -> int:
        return sum(route.is_done for route in self.routes)

    def work(self, station: Station) -> None:
        """Drive waiting routes on one server, until none is left."""
        manager_port = free_ports(1)
        while not self.stop.is_set():
            try:
                route = self._waiting.popleft()
            except IndexError:
                return
            self._drive(route, station, manager_port)

    def _drive(self, route: RouteFolder, station: Station, manager_port: int) -> None:
        for number in range(1, _MOST_ATTEMPTS + 1):
            _require_same(self.identity, station.ready(self.task.timeout_s, self.stop.is_set))
            record, fault = attempt(self.installation, self.task, route, station, manager_port, self.stop)
            if record:
                self._keep(route, record)
            if record or self.stop.is_set():
                return
            station.stop()
            sequel = "It is repeated." if number < _MOST_ATTEMPTS else "It is left out."
            console.warn(f"Route {route.id} has no result, since {fault}. {sequel} See {route.path}.")
        if not self.done_count:
            raise RunError(f"The evaluator cannot drive its first route. {route.log} says:\n{_end_of(route.log)}")

    def _keep(self, route: RouteFolder, record: dict[str, object]) -> None:
        status = str(record["status"])
        if any(words in status for words in _NOT_SET_UP) and not self.done_count:
            raise InputError(
                f"The evaluator says {status!r} of the first route. {route.log} says:\n{_end_of(route.log)}"
            )
        with self._lock:
            route.keep(record)
            files.write_results(self.folder, self.routes, self.label)


def _require_same(first: Identity, other: Identity) -> None:
    if other != first:
        raise InputError(f"The servers differ: {first.label} and {other.label}. Use one kind.")


def _settings(
    installation: Installation, task: Task, driver: ActorSpec, routes: Sequence[RouteFolder], identity: Identity
) -> Provenance:
    """Return all that can change an outcome."""
    scenarios = task.scenarios.read_bytes() if task.scenarios else b""
    return Provenance(
        {
            "policy_sha256": driver.digest,
            "evaluator_sha256": installation.digest,
            "routes_sha256": hashlib.sha256("".join(route.text for route in routes).encode() + scenarios).hexdigest(),
            "track": installation.track,
            "seed": task.seed,
            "simulator": [identity.simulator, identity.version],
        }
    )


def _drive_all(run: _Run, stations: Sequence[Station]) -> None:
    with ThreadPoolExecutor(len(stations)) as threads:
        workers = [threads.submit(run.work, station) for station in stations]
        try:
            with console.progress("Routes", len(run.routes), run.done_count) as update:
                while not all(worker.done() for worker in workers):
                    for ended in wait(workers, _POLL_S, FIRST_EXCEPTION).done:
                        ended.result()
                    update(run.done_count)
            for worker in workers:
                worker.result()
        finally:
            run.stop.set()


def evaluate(
    folder: Path,
    installation: Installation,
    task: Task,
    driver: ActorSpec,
    route_texts: Mapping[str, str],
    stations: Sequence[Station],
    resume: bool,
) -> BenchmarkResult:
    """Drive what a folder lacks, which the caller holds. `route_texts` has a route file for each route, by its id.

    Raises RunError if any route is left without a result.
    """
    routes = [
        RouteFolder(route_id, text, folder.absolute() / "routes" / f"{number:04}")
        for number, (route_id, text) in enumerate(route_texts.items())
    ]
    with contextlib.ExitStack() as stack:
        for station in stations:
            stack.callback(station.stop)
        identity = stations[0].ready(task.timeout_s)
        settings = _settings(installation, task, driver, routes, identity)
        if any(folder.glob("routes/*/record")):
            stored = Provenance(files.INDEX_FORMAT.read(folder / files.INDEX_NAME)["settings"])
            remedy = "Its routes are kept. Repeat its own command to resume it, or choose another folder with -o."
            settings.require(stored, f"{folder} holds a benchmark", remedy)
            driver.require_word(folder, resume)
        label = f"{identity.label}, judged by the official evaluator"
        run = _Run(folder, installation, task, routes, identity, label)
        if run.done_count:
            console.say(f"Resuming: {run.done_count} of {len(routes)} routes are already done.")
        files.INDEX_FORMAT.write(
            folder / files.INDEX_NAME, {"driver": driver.name, "backend_label": label, "settings": settings.facts}
        )
        files.write_results(folder, routes, label)
        warn_of_open_ports("CARLA's traffic manager")
        _drive_all(run, stations)

    lacking = [route.id for route in routes if not route.is_done]
    if lacking:
        raise RunError(
            f"These routes have no result: {', '.join(lacking)}. The others are kept. Their logs are in "
            f"{folder / 'routes'}. Repeat the command to try them again."
        )
    return files.read_evaluation(folder)
