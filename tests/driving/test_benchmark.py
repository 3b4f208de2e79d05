import json
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from coach_ext import CoRL2017, NoCrash
from coach_ext.benchmarks.cells import wilson_interval
from coach_ext.benchmarks.corl2017.infractions import events_in
from coach_ext.benchmarks.corl2017.logs import read_log, record_of_row
from coach_ext.benchmarks.corl2017.official_files import official_metrics, summary_row
from coach_ext.benchmarks.corl2017.scoring import score
from coach_ext.benchmarks.folder import read_benchmark
from coach_ext.benchmarks.record import TRACE
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.benchmarks.tables import benchmark_tables
from coach_ext.loader.presets import load_preset
from tests.support import TINY_PRESET, coach, csv_rows, refusal, shared, suite_episodes, tiny_preset_with

STRAIGHT = ("--town", "Town02", "--tasks", "straight", "--weathers", "1,14")


def index(folder):
    return json.loads((folder / "benchmark.json").read_text())


@pytest.mark.parametrize(
    ("suite", "count", "traffic"),
    [
        (CoRL2017("Town01"), 600, {(0, 0), (20, 50)}),
        (CoRL2017("Town02"), 600, {(0, 0), (15, 50)}),
        (NoCrash("Town01"), 450, {(0, 0), (20, 50), (100, 250)}),
        (NoCrash("Town02"), 450, {(0, 0), (15, 50), (70, 150)}),
    ],
)
def test_the_protocol(suite, count, traffic):
    scenes = [trial.scene for trial in suite_episodes(suite, 0)]
    assert len({scene.seed for scene in scenes}) == count
    assert {(scene.cars, scene.walkers) for scene in scenes} == traffic
    assert {scene.weather for scene in scenes} == {1, 3, 6, 8, 14, 4 if suite.name == "CoRL2017" else 10}


def test_a_part_of_a_suite_has_the_same_worlds_as_the_whole():
    part = {trial.scene for trial in suite_episodes(NoCrash("Town02", tasks=["dense"], weathers=[10]), 3)}
    assert len(part) == 25
    assert part < {trial.scene for trial in suite_episodes(NoCrash("Town02"), 3)}


def test_both_towns_give_the_papers_four_conditions(tmp_path):
    output = coach("benchmark", "forward", *STRAIGHT[2:], "-o", "out").output
    conditions = [line.split("   ")[0].strip() for line in output.splitlines() if "  straight  " in line]
    assert conditions == [
        "training (Town01)",
        "new town (Town02)",
        "new weather (Town01)",
        "new town and weather (Town02)",
    ]
    assert all("built-in simulator, not CARLA" in line for line in output.splitlines() if line.startswith("CoRL2017 ("))
    assert index(tmp_path / "out" / "Town01")["complete"]


def test_the_official_files_read_back(tmp_path):
    coach("benchmark", "expert", *STRAIGHT, "-o", "out")
    ours, logged = read_benchmark(tmp_path / "out"), read_log(tmp_path / "out")
    assert (logged.town, logged.suite, len(logged.episodes)) == ("Town02", "CoRL2017", 50)
    assert list(map(summary_row, ours.episodes)) == list(map(summary_row, logged.episodes))
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert metrics["episodes_fully_completed"] == {"1.0": [[1.0] * 25], "14.0": [[1.0] * 25]}
    assert official_metrics(logged.episodes)["driven_kilometers"]["1.0"] == pytest.approx(
        metrics["driven_kilometers"]["1.0"], rel=1e-4
    )
    real = shared("benchmark_logs/basic_town01")
    assert metrics.keys() == json.loads((real / "metrics.json").read_text()).keys()
    for name in ("summary.csv", "measurements.csv"):
        assert list(csv_rows(tmp_path / "out" / name)[0]) == list(csv_rows(real / name)[0])


def test_a_finished_benchmark_is_not_run_again_or_mixed(tmp_path, run):
    command = ["--suite", TINY_PRESET, "-o", "out"]
    coach("benchmark", run, *command)
    facts = index(tmp_path / "out")
    assert (facts["resumed_episodes"], facts["backend"], facts["seed"], len(facts["policy_sha256"])) == (
        0,
        "builtin",
        0,
        64,
    )
    coach("benchmark", run / "checkpoint" / "best.ckpt", *command)
    assert index(tmp_path / "out")["resumed_episodes"] == 1
    assert "another policy" in refusal("benchmark", "expert", *command)
    assert "seed was 0 and is now 1" in refusal("benchmark", run, *command, "--seed", 1)
    assert index(tmp_path / "out")["episodes"] == facts["episodes"]


@pytest.mark.slow
def test_a_killed_benchmark_resumes_to_the_same_outcomes(tmp_path):
    command = ["benchmark", "blind_expert", "--suite", "NoCrash", "--town", "Town02", "--tasks", "dense", "-o"]
    coach(*command, "whole")
    with subprocess.Popen([sys.executable, "-m", "coach_ext", *command, "killed"]) as process:
        while len(list(tmp_path.glob("killed/episodes/*.npz"))) < 5 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    coach(*command, "killed")
    assert 5 <= index(tmp_path / "killed")["resumed_episodes"] < 150
    for name in ("summary.csv", "measurements.csv", "metrics.json"):
        assert (tmp_path / "killed" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--tasks", "navigaton"), "Did you mean 'navigation'"),
        (("--weathers", "2"), "Choose from: 1, 3, 6, 8, 4, 14"),
        (("--town", "Town3"), "unknown town"),
        (("--suite", "nocrash"), "Did you mean 'NoCrash'"),
    ],
)
def test_wrong_flags_are_refused_before_any_work(tmp_path, flags, message):
    assert message in refusal("benchmark", "expert", "-o", "out", *flags)
    assert not list(tmp_path.iterdir())


ROAD = """<?xml version="1.0"?><OpenDRIVE><header revMajor="1" revMinor="4"/>
<road name="r" length="200" id="0" junction="-1"><link/><planView>
<geometry s="0" x="0" y="0" hdg="0" length="100"><line/></geometry>
<geometry s="100" x="100" y="0" hdg="0" length="100"><arc curvature="0.01"/></geometry></planView>
<elevationProfile><elevation s="0" a="0" b="0" c="0" d="0"/></elevationProfile>
<lanes><laneOffset s="0" a="0" b="0" c="0" d="0"/><laneSection s="0">
<left><lane id="1" type="driving"><width sOffset="0" a="3.5" b="0" c="0" d="0"/></lane></left>
<center><lane id="0" type="none"/></center>
<right><lane id="-1" type="driving"><width sOffset="0" a="3.5" b="0" c="0" d="0"/></lane></right>
</laneSection></lanes></road></OpenDRIVE>"""


def test_a_suite_on_a_map_of_ones_own(tmp_path, run):
    pytest.importorskip("carla")
    (tmp_path / "ma route.xodr").write_text(ROAD, encoding="utf-8-sig")
    (tmp_path / "mine.py").write_text(
        "from coach_ext import *\n"
        "bend = DrivingTask('bend', [((10, 1.75, 0), (148.8, -10.7, -29))], cars=4, walkers=10)\n"
        "suite = DrivingSuite('Mine', 'ma route.xodr', [bend], weathers=[2], test_weathers=[5], extra_time_s=20)"
    )
    for number, (driver, outcome) in enumerate((("expert", "arrived"), (run, None))):
        coach("benchmark", driver, "--suite", "mine.py", "-o", f"out{number}")
        episodes = read_benchmark(tmp_path / f"out{number}").episodes
        assert [episode.weather for episode in episodes] == [2, 5]
        assert episodes[0].time_limit_s == pytest.approx(141 * 0.36 + 20, abs=0.5)
        assert all(episode.score.success == bool(outcome) for episode in episodes)
    (tmp_path / "ma route.xodr").write_text(ROAD[:200])
    assert "not a readable OpenDRIVE" in refusal("benchmark", "expert", "--suite", "mine.py", "-o", "cut")


def test_infractions_are_rises_with_a_pause_after_each():
    trace = np.zeros(200, TRACE)
    trace["collision_vehicles"] = np.cumsum(np.isin(np.arange(200), [5, 25, 80]) * 500)
    trace["collision_other"] = np.arange(200) * 39  # Never 400 within ten frames.
    trace["intersection_offroad"][100:] = 1
    counts = Counter(event.kind.name for event in events_in(trace))
    assert [counts[name] for name in ("collision_vehicles", "collision_other", "intersection_offroad")] == [2, 0, 1]


def test_wilsons_interval():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson_interval(25, 25) == pytest.approx((0.8668, 1), abs=1e-4)


def scored(summary, trace):
    record = record_of_row(summary, trace)
    record.score = score(record)
    return record


def test_metrics_of_a_real_log_equal_the_official_ones_apart_from_their_defects():
    folder = shared("benchmark_logs/basic_town01")
    episodes = read_log(folder).episodes
    ours, official = (
        {name: values["1.0"] for name, values in metrics.items()}
        for metrics in (official_metrics(episodes), json.loads((folder / "metrics.json").read_text()))
    )
    for name in (
        "episodes_completion",
        "episodes_fully_completed",
        "percentage_green_lights",
        *(key for key in ours if key.startswith("end_")),
    ):
        for task in range(3):
            assert ours.get(name)[task] == pytest.approx(official[name][task]), name

    # The official code takes a task's repetitions for one episode, and drops its last frame. Do the same to ours.
    for task in range(3):
        repetitions = [episode for episode in episodes if episode.listing.task_index == task]
        merged = scored(summary_row(repetitions[0]), np.concatenate([episode.trace for episode in repetitions])[:-1])
        theirs = official_metrics([merged])
        for name in (
            "driven_kilometers",
            "average_speed",
            "percentage_off_road",
            "intersection_offroad",
            "intersection_otherlane",
            "collision_vehicles",
            "collision_pedestrians",
        ):
            assert theirs[name]["1.0"][0] == pytest.approx(official[name][task]), (name, task)
    # It also counts no collision outside dynamic tasks, though the last episode has one.
    assert (ours["collision_other"], official["collision_other"]) == ([[0, 0], [0, 0], [1]], [[0], [0], [0]])


def test_an_official_suite_that_is_moved_takes_the_new_towns_traffic(tmp_path):
    suite = tiny_preset_with(
        tmp_path,
        "suite = coach.CoRL2017('Town02', tasks=['navigation_dynamic'], weathers=[1])",
        "suite.time_limit_speed_mps, suite.extra_time_s = 1e6, 0",
    )
    coach("benchmark", "forward", "-p", suite, "--town", "Town01", "-o", "out")
    assert {episode.setup.scene.cars for episode in read_benchmark(tmp_path / "out").episodes} == {20}
    moved = load_preset("CARLA_DAgger", "env_params.experiment_suite.town='Town02'").env_params.experiment_suite
    assert [task.cars for task in moved.tasks] == [0, 15, 70]


def test_kilometres_between_collisions_are_given_by_task():
    def driven(task, metres, hits):
        trace = np.zeros(200, TRACE)
        trace["pos_x"], trace["collision_vehicles"] = (
            np.linspace(0, metres, 200),
            1000 * (np.arange(200) // 60).clip(0, hits),
        )
        unused = ("start_point", "end_point", "final_time", "time_out", "initial_distance", "final_distance")
        record = scored(dict.fromkeys(unused, 0) | {"result": 1, "weather": 1, "exp_id": hits}, trace)
        return replace(record, listing=replace(record.listing, task=task))

    result = BenchmarkResult("", "", "Town02", "", [], [driven("empty", 3000, 0), driven("dynamic", 1000, 2)])
    for table, column in (
        (benchmark_tables([result])[0], "collision: car"),
        (benchmark_tables([result])[-1], "km per collision"),
    ):
        assert [row[table.header.index(column)] for row in table.rows] == ["> 3.00 (0)", "0.50 (2)"]
