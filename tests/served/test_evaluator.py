"""`coach benchmark --evaluator`, with an evaluator of our own in the place of the official ones."""

import json
import shutil
from pathlib import Path

import pytest

from tests.served.serving import install_evaluator
from tests.support import coach, refusal

ROUTE = """<route id="{}" town="Town02"><waypoints>
<position x="40" y="109.5" z="0"/><position x="140" y="109.5" z="0"/></waypoints><scenarios/></route>"""
COMMAND = ("benchmark", "agent.py", "--suite", "routes.xml", "--evaluator", "judge", "-o", "out")


@pytest.fixture(autouse=True)
def _installed(_in_scratch_folder):
    Path("routes.xml").write_text(f"<routes>{ROUTE.format(7)}{ROUTE.format(8)}</routes>")
    Path("agent.py").write_text("def get_entry_point():\n    return 'Agent'\n")
    install_evaluator(Path("judge"))


def evaluate(*faults, flags=(), status=0):
    Path("faults").write_text("\n".join(faults))
    return coach(*COMMAND, *flags, status=status)


def begun():
    return Path("begun").read_text().split()


def statuses():
    return [record["status"] for record in json.loads(Path("out/results.json").read_text())["_checkpoint"]["records"]]


def test_a_dead_server_and_a_dead_evaluator_lose_no_route():
    outcome = evaluate("7 server dies", "8 evaluator dies")
    assert (begun(), statuses()) == (["7", "7", "8", "8"], ["Completed"] * 2)
    assert outcome.errors.count("It is repeated") == 2
    assert "not CARLA, judged by the official evaluator" in outcome.output


def test_the_agents_own_failure_counts_and_a_skipped_scenario_is_told():
    outcome = evaluate("7 scenario is skipped", "8 Failed - Agent crashed")
    assert (begun(), statuses()) == (["7", "8"], ["Completed", "Failed - Agent crashed"])
    assert "Accident_1" in outcome.text
    coach("report", "out", "-o", "report.html")
    assert "not CARLA" in Path("report.html").read_text()
    shutil.copytree("out", "other")
    assert "50.0" in coach("compare", "out", "other").output


def test_evaluators_share_no_downloaded_file():
    evaluate()
    assert not (Path.home() / "carlaCache").exists()


def test_it_resumes_and_refuses_to_mix_settings():
    evaluate()
    Path("out/routes/0001/record").unlink()
    assert "seed" in refusal(*COMMAND, "--seed", 3, "--resume")
    evaluate(flags=["--resume"])
    assert (begun(), statuses()) == (["7", "8", "8"], ["Completed"] * 2)


def test_an_agent_that_cannot_be_set_up_stops_the_benchmark_at_once():
    assert "couldn't be set up" in evaluate("7 Failed - Agent couldn't be set up", status=2).errors
    assert begun() == ["7"]


@pytest.mark.slow
def test_a_route_that_never_finishes_is_named_and_not_scored():
    outcome = evaluate(*["8 Failed - Simulation crashed"] * 4, status=1)
    assert "These routes have no result: 8" in outcome.errors
    assert (begun(), statuses()) == (["7", "8", "8", "8", "8"], ["Completed"])


@pytest.mark.slow
def test_a_hang_is_ended_and_routes_are_spread_over_servers():
    outcome = evaluate("8 evaluator hangs", flags=["--timeout", 20, "-n", 2])
    assert "nothing has happened for" in outcome.errors
    assert (sorted(begun()), statuses()) == (["7", "8", "8"], ["Completed"] * 2)
    assert len(list(Path("out/logs").glob("server_*"))) == 2


def test_a_running_server_is_used_and_left_running(server):
    evaluate(flags=["--backend", "carla09", "--port", server.port])
    assert (statuses(), server.poll()) == (["Completed"] * 2, None)


@pytest.mark.parametrize(
    ("lacking", "remedy"), [("scenario_runner", "a clone of Bench2Drive"), ("agents", "Copy PythonAPI/carla/agents")]
)
def test_an_incomplete_evaluator_is_refused_with_the_remedy(lacking, remedy):
    shutil.rmtree(Path("judge", lacking))
    assert remedy in refusal(*COMMAND)


def test_what_an_evaluator_cannot_drive_is_refused():
    assert "needs a route file" in refusal(*COMMAND, "--suite", "NoCrash")
    assert "leave --evaluator out" in refusal("benchmark", "expert", *COMMAND[2:])
