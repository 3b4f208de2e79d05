"""Turns the options of `benchmark` into a run of an official evaluator."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from coach_ext.api.choosing import choose_servers, declared_suite
from coach_ext.api.options import BenchmarkOptions
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.drivers.agent_export import AGENT_NAME
from coach_ext.benchmarks.drivers.finding import SCRIPTED, is_leaderboard_agent, saved_or_outside
from coach_ext.benchmarks.drivers.leaderboard_agent import agent_digest
from coach_ext.benchmarks.evaluator import folder as files
from coach_ext.benchmarks.evaluator.installation import Installation, Task
from coach_ext.benchmarks.evaluator.run import evaluate
from coach_ext.benchmarks.evaluator.stations import Station, carla_stations, own_stations
from coach_ext.benchmarks.leaderboard.route_files import route_texts
from coach_ext.benchmarks.leaderboard.suites import chosen_routes
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.carla.carla09.kind import CARLA09
from coach_ext.core.errors import InputError
from coach_ext.core.files import SERVER_LOG_FOLDER, output_folder, removed_if_unused
from coach_ext.core.paths import PathArgument, as_path
from coach_ext.environments.loop import ActorSpec
from coach_ext.graph.export import export
from coach_ext.parameters.driving import LEADERBOARD_SUITES, CarlaEnvironmentParameters, LeaderboardSuite, Suite
from coach_ext.policy.saved import SavedPolicy
from coach_ext.simulator.kind import BUILTIN

#: It is that of the Leaderboard's own evaluator. Loading a large town can take minutes.
_USUAL_TIMEOUT_S = 300.0


def _route_file_suite(suite: PathArgument | Suite, options: BenchmarkOptions) -> LeaderboardSuite:
    chosen = declared_suite(suite, options)
    if not isinstance(chosen, LeaderboardSuite) or chosen.routes in LEADERBOARD_SUITES:
        raise InputError("An official evaluator needs a route file. Give one with --suite FILE.xml.")
    if chosen.rules or chosen.cars is not None:
        raise InputError("An official evaluator has its own rules and traffic. Leave --rules and `cars` out.")
    if options["scenario_types"]:
        raise InputError("An official evaluator has only its own types of scenario. Leave --scenario-types out.")
    return chosen


def _scenario_file(suite: LeaderboardSuite, installation: Installation) -> Path | None:
    if not installation.is_first_version:
        if suite.scenarios:
            raise InputError(f"The evaluator in {installation.folder} takes no file of scenarios. Leave it out.")
        return None
    path = Path(suite.scenarios or "").expanduser()
    if not path.is_file():
        raise InputError("The evaluator of Leaderboard 1.0 needs its file of scenarios. Give that with --scenarios.")
    return path.resolve()


@contextlib.contextmanager
def _as_agent(driver: object, config: str) -> Iterator[tuple[Path, ActorSpec]]:
    """Yield an agent's file, and a spec that only says what it is. A policy is exported for the time being."""
    name = os.fspath(driver) if isinstance(driver, str | os.PathLike) else ""
    if is_leaderboard_agent(name):
        file = Path(name).expanduser().resolve()
        yield file, ActorSpec(name, agent_digest(file, config), make=NotImplemented, is_fully_known=False)
        return
    if config:
        raise InputError("--agent-config is for a Leaderboard agent's file. Leave it out.")
    is_code = not name or name in SCRIPTED or ".py" in Path(name).name
    policy = None if is_code else saved_or_outside(name)
    if not isinstance(policy, SavedPolicy):
        raise InputError(
            "An official evaluator drives a Leaderboard agent's file, or a policy that `coach export --to leaderboard` "
            "takes. Give one of those, or leave --evaluator out."
        )
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.redirect_stdout(io.StringIO()):
            export(name, folder, to="leaderboard")
        yield Path(folder, AGENT_NAME), ActorSpec.of(name, policy)


def _stations(installation: Installation, options: BenchmarkOptions, log_folder: Path) -> Sequence[Station]:
    if options["address"] or options["backend"] not in (None, BUILTIN.name, CARLA09.name):
        raise InputError(f"An official evaluator runs on {BUILTIN.name} or {CARLA09.name}, and without --address.")
    version = installation.client_version()
    if options["backend"] != CARLA09.name:
        if options["host"] or options["port"]:
            raise InputError(f"--host and --port are for a server that is running. Add --backend {CARLA09.name}.")
        return own_stations(version, options["workers"] or 1, log_folder)
    environment = CarlaEnvironmentParameters()
    choose_servers(environment, options, options["workers"])
    return carla_stations(BackendChoice.of(environment).servers, log_folder)


def run_evaluator(
    driver: object, suite: PathArgument | Suite, folder: Path, options: BenchmarkOptions
) -> BenchmarkResult:
    python = os.fspath(options["evaluator_python"] or "")
    installation = Installation.found(as_path(options["evaluator"], "evaluator"), python)
    chosen = _route_file_suite(suite, options)
    texts = route_texts(Path(chosen.routes).expanduser(), chosen_routes(chosen))
    scenarios = _scenario_file(chosen, installation)
    stations = _stations(installation, options, folder.absolute() / SERVER_LOG_FOLDER)
    config = os.fspath(options["agent_config"] or "")
    timeout_s = options["timeout"] or _USUAL_TIMEOUT_S
    with _as_agent(driver, config) as (agent, spec), removed_if_unused(folder), output_folder(folder, files.INDEX_NAME):
        task = Task(agent, config, scenarios, int(options["seed"] or 0), timeout_s)
        return evaluate(folder, installation, task, spec, texts, stations, options["resume"])
