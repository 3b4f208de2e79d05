"""One run of the evaluator on one route, and whose fault it is if that gives no result.

Each is a process of its own, since CARLA's client can crash or hang natively. A fault then costs only one attempt.
"""

import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from coach_ext.benchmarks.evaluator.folder import RouteFolder
from coach_ext.benchmarks.evaluator.installation import Installation, Task
from coach_ext.benchmarks.evaluator.stations import Station
from coach_ext.carla.remote.launcher import ServerProcess

_POLL_S = 0.2
#: The evaluator's own timeouts tell a silent agent from a silent server, so they get this much longer to do that.
_SLACK = 1.25
#: An evaluator that has written its record may still hang as it cleans up. It has this long.
_CLEANING_S = 20.0


class Attempt(NamedTuple):
    #: The evaluator's record, if the route has been judged. A failure that is the agent's has one.
    record: dict[str, Any] | None
    #: Otherwise, a clause on what has gone wrong.
    fault: str = ""


def _last_sign_of_life(files: list[Path], since: float) -> float:
    return max([since, *(file.stat().st_mtime for file in files if file.exists())])


def _wait(evaluator: ServerProcess, route: RouteFolder, station: Station, task: Task, stop: threading.Event) -> str:
    """Wait until the evaluator has ended, or has to be ended. Returns a clause on why."""
    began = time.time()
    while evaluator.exit_status is None:
        if stop.wait(_POLL_S):
            return "it was interrupted"
        if station.has_lost_its_server:
            return "the server has ended"
        silent_s = time.time() - _last_sign_of_life([route.path / "heartbeat", route.checkpoint], began)
        if silent_s > _SLACK * task.timeout_s or (silent_s > _CLEANING_S and route.written_record()):
            return f"nothing has happened for {silent_s:.0f} s"
    return f"the evaluator has ended with status {evaluator.exit_status}"


def attempt(
    installation: Installation,
    task: Task,
    route: RouteFolder,
    station: Station,
    manager_port: int,
    stop: threading.Event,
) -> Attempt:
    """Drive a route on a server that is ready. `stop` ends it early."""
    route.path.mkdir(parents=True, exist_ok=True)
    route.checkpoint.unlink(missing_ok=True)
    if route.log.exists():
        route.log.replace(route.log.with_name("earlier_log.txt"))
    route_file = route.path / "route.xml"
    route_file.write_text(route.text, encoding="utf-8")
    arguments = installation.arguments(task, route_file, route.checkpoint, station.address, manager_port)
    with tempfile.TemporaryDirectory() as cache_folder:
        evaluator = ServerProcess(
            Path(installation.python),
            [str(Path(__file__).with_name("inside.py")), str(route.path / "heartbeat"), cache_folder, *arguments],
            route.log,
            files={},
            folder=Path.cwd(),
            variables=installation.variables() | {"ROUTES": str(route_file)},
        )
        try:
            ending = _wait(evaluator, route, station, task, stop)
        finally:
            evaluator.kill()  # Asked to stop, it would judge the part that it has driven.

    record = route.written_record()
    if not record:
        return Attempt(None, ending)
    status = str(record["status"])
    if "Simulation crashed" in status:
        return Attempt(None, "the simulation has crashed")
    # An agent that asks a dead server for anything raises, and the evaluator then blames the agent.
    blames_agent = "crashed" in status or "set up" in status or "TickRuntime" in status
    if blames_agent and not station.answers(task.timeout_s):
        return Attempt(None, "the server has stopped answering")
    return Attempt(record)
