"""A policy learns when turns are commanded, and is driven and exported with that timing."""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium
import pytest

import coach_ext
from coach_ext import DrivingSuite, DrivingTask, LeaderboardSuite
from coach_ext.benchmarks.folder import read_benchmark
from coach_ext.benchmarks.leaderboard.protocols import LEADERBOARD
from coach_ext.core.command_timing import COMMAND_TIMINGS
from coach_ext.policy.saved import read_policy
from tests.driving.test_leaderboard import THROUGH, route_file
from tests.support import TINY_PRESET, coach, train

SHORT = DrivingSuite(
    "Short", "Town01", [DrivingTask("one", [(36, 40)])], weathers=[1], time_limit_speed_mps=1e6, extra_time_s=1
)


def timing_in(folder):
    (record,) = read_benchmark(Path(folder)).episodes
    return record.setup.command_timing


@pytest.mark.parametrize("name", COMMAND_TIMINGS)
def test_a_policy_keeps_the_timing_of_its_data_in_every_protocol_and_export(tmp_path, name):
    coach("collect", "-p", TINY_PRESET, "-o", "data", "-cp", f"env_params.recording.protocol={name!r}")
    run, _ = train(tmp_path / "runs", "data")
    coach("export", run, "-o", "driver.onnx")
    assert read_policy(Path("driver.onnx")).spec.history.command_timing == COMMAND_TIMINGS[name]
    coach_ext.benchmark(run, SHORT, "corl")
    coach_ext.benchmark(run, LeaderboardSuite(route_file((THROUGH, "")), cars=0, rules="1.0"), "leaderboard")
    assert timing_in("corl") == COMMAND_TIMINGS[name]
    # The Leaderboard's rules allow no denser plan than their own.
    assert timing_in("leaderboard") == replace(COMMAND_TIMINGS[name], plan_gap_m=LEADERBOARD["1.0"].plan_gap_m)
    coach("export", run, "--to", "leaderboard", "-o", "agent")
    (settings,) = (json.loads(path.read_text()) for path in Path("agent").glob("*.json"))
    assert settings["turn_notice_m"] == COMMAND_TIMINGS[name].turn_notice_m


def test_a_driver_without_a_timing_gets_the_protocols_and_may_name_its_own():
    class Driver:
        cameras = ()

        def act(self, observation):
            return 0, 0, 1

    coach_ext.benchmark(Driver, SHORT, "usual")
    Driver.command_timing = "Leaderboard"
    coach_ext.benchmark(Driver, SHORT, "named")
    assert (timing_in("usual"), timing_in("named")) == (COMMAND_TIMINGS["CoRL2017"], COMMAND_TIMINGS["Leaderboard"])


@pytest.mark.parametrize("town", ["Town01", "Town03"])
def test_the_timing_is_the_same_in_an_old_town_and_in_a_new_one(town):
    car = gymnasium.make("coach_ext/Town-v0", town=town, cameras=[], command_timing="Leaderboard")
    _, info = car.reset(seed=1)
    navigator = car.unwrapped._fleet._environment.navigator(0)
    crossing = next(crossing for crossing in navigator.route.crossings if crossing.enter_m > 40)
    while navigator.along_m < crossing.enter_m - 26 or not navigator.command:
        *_, info = car.step(info["expert_action"])
    assert crossing.enter_m - navigator.along_m == pytest.approx(24.5, abs=1)
