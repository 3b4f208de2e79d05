"""`coach compare`, on runs that are written by hand so that their scores are known."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import coach_ext
from coach_ext.benchmarks import folder as files
from coach_ext.graph.run_folder import CURVE_NAME, PARAMETERS_FORMAT, PARAMETERS_NAME, RESULT_FORMAT, result_in
from coach_ext.report.figures import over_seeds
from tests.support import ROOT, coach, csv_rows, refusal, shared

V1, BUILT_IN = ROOT / "tests" / "fixtures" / "v1", "built-in simulator, not CARLA"


def write_benchmark(folder, arrivals, label=BUILT_IN, town="Town02", routes=10, worlds=0, driver=None):
    """The first `arrivals` routes succeed, in each of two weathers. The others end half way."""
    Path(folder).mkdir(parents=True)
    index = files.INDEX_FORMAT.read(V1 / "benchmark" / "benchmark.json")
    index |= {"total_episodes": 2 * routes, "backend_label": label, "town": town, "seed": worlds}
    files.INDEX_FORMAT.write(Path(folder, "benchmark.json"), index | {"policy_sha256": driver or str(folder)})
    (episode,) = files.read_benchmark(V1 / "benchmark").episodes
    for number in range(2 * routes):
        route, weather = divmod(number, 2)
        has_arrived = route < arrivals
        percent = 100.0 if has_arrived else 50.0
        score = replace(
            episode.score, success=has_arrived, route_completion=percent, driving_score=percent, reward=percent / 100
        )
        scene = replace(episode.setup.scene, seed=1000 * worlds + number)
        record = replace(
            episode,
            number=number,
            town=town,
            weather=1 + 2 * weather,
            outcome="arrived" if has_arrived else "timed_out",
            events=[] if has_arrived else episode.events,
            completion=percent / 100,
            score=score,
            listing=replace(episode.listing, route=route, start_spot=route),
            setup=replace(episode.setup, scene=scene),
        )
        files.save_episode(Path(folder), record)


def write_run(experiment, seed, arrivals=None, *, rate=0.01, test=None, **result):
    number = len(list(Path(experiment).glob("*")))
    (folder := Path(experiment, f"01_01_2026-10_{number:02}")).mkdir(parents=True)
    RESULT_FORMAT.write(folder / "result.json", result_in(V1 / "run") | {"seed": seed} | result)
    PARAMETERS_FORMAT.write(folder / PARAMETERS_NAME, {"preset": experiment, "agent_params": {"learning_rate": rate}})
    shutil.copy(V1 / "run" / CURVE_NAME, folder)
    if arrivals is not None:
        write_benchmark(folder / "benchmark", arrivals, result.get("backend_label", BUILT_IN), **test or {})
    return folder


def write_runs(experiment, arrivals, **fields):
    return [write_run(experiment, seed, count, **fields) for seed, count in enumerate(arrivals)]


def successes(*paths):
    found = coach_ext.compare(*paths)
    return [record for record in found if record["metric"] == "success"], " ".join(found.notes)


def test_runs_from_other_teachers_are_not_seeds_of_one_method():
    for teacher in ("a" * 64, "b" * 64):
        write_runs("mixed", [1, 2], policies={"expert": {"sha256": teacher, "seed": 7}})
    assert [(record["experiment"], record["seeds"]) for record in successes("mixed")[0]] == [
        ("mixed #1", 2),
        ("mixed #2", 2),
    ]


@pytest.mark.parametrize("change", [{"simulator": ["builtin", "2"]}, {"criteria": "9"}])
def test_other_versions_of_the_simulator_or_the_criteria_get_no_difference(change):
    write_runs("base", [1, 2, 3])
    for run in write_runs("mine", [9, 9, 10]):
        index = files.INDEX_FORMAT.read(run / "benchmark/benchmark.json")
        index["settings"] |= change
        files.INDEX_FORMAT.write(run / "benchmark/benchmark.json", index)
    (_, mine), notes = successes("base", "mine")
    assert (mine["difference"], mine["significant"]) == (None, None)
    assert "different versions" in notes


def test_means_deviations_differences_and_settings():
    write_runs("base", [1, 2, 3])
    write_runs("mine", [9, 9, 10], rate=0.02)
    found = coach_ext.compare(["base", Path("mine")])
    base, mine = found[:2]
    assert (base["mean"], base["std"], base["min"], base["max"], base["difference"]) == (20, 10, 10, 30, None)
    assert (base["seeds"], base["routes"], base["condition"], base["task"]) == (3, 10, "new town (Town02)", "hop")
    assert (mine["difference"], mine["significant"]) == (pytest.approx(73.333, abs=0.01), True)
    assert 40 < mine["difference_low"] < 55
    assert [record["mean"] for record in found if record["metric"] == "route_completion"] == pytest.approx(
        [60, 290 / 3]
    )
    assert found.settings == [
        {"setting": "agent_params.learning_rate", "experiment": name, "value": value}
        for name, value in (("base", 0.01), ("mine", 0.02))
    ]
    assert json.loads(coach("compare", "base", "mine", "--json", "-o", "t.md").output)["scores"] == found
    assert re.search(r"20.0 ± 10.0 +93.3 ± 5.8 +\+73.3 \[.*\] \*", coach("compare", "base", "mine").output)
    assert coach_ext.compare(".") == found
    assert pytest.importorskip("pandas").DataFrame(found).shape == (8, 16)


def test_a_method_does_not_beat_itself():
    write_runs("a", [10, 8, 4])
    write_runs("b", [10, 10, 8])
    assert successes("a", "b")[0][1]["significant"] is False


def test_one_seed_claims_nothing():
    (_, other), notes = successes(write_run("a", 0, 0), write_run("a", 1, 10))
    assert (other["difference"], other["difference_low"], other["significant"], other["std"]) == (100, None, None, None)
    assert (other["experiment"], "no interval" in notes) == ("a/01_01_2026-10_01", True)


def test_each_seed_counts_once_and_only_when_finished():
    write_run("a", 0, 1)
    write_run("a", 0, 4)
    write_run("a", 0, training_steps=0, best_training_steps=None)
    write_run("a", 1, status="interrupted")
    write_run("a", 1, 6)
    write_run("a", 2, 10, status="running")
    (record,), notes = successes("a")
    assert (record["seeds"], record["mean"]) == (2, 50)
    assert "seed 0 has 2 finished runs" in notes and "seed 2 is left out, as its status is died" in notes
    assert "seed 1" not in notes


def test_other_settings_in_one_folder_are_not_mixed():
    write_runs("a", [1, 3])
    write_runs("a", [7, 9], rate=0.5)
    assert [(record["experiment"], record["mean"]) for record in successes("a")[0]] == [("a #1", 20), ("a #2", 80)]


def test_other_worlds_are_noted_and_other_routes_are_not_subtracted():
    write_runs("a", [1, 3])
    write_runs("old", [2, 4], test={"worlds": 1})
    write_runs("short", [2, 4], test={"routes": 5})
    records, notes = successes("a", "old")
    assert (records[1]["difference"], "not played in the same worlds" in notes) == (pytest.approx(10), True)
    records, notes = successes("a", "short")
    assert (records[1]["difference"], "did not play the same episodes" in notes) == (None, True)


@pytest.mark.parametrize("name", ["t.csv", "t.md", "t.tex"])
def test_a_score_carries_its_backend(name):
    write_runs("a", [1, 3])
    coach("compare", "a", "-o", name)
    assert Path(name).read_text().count(BUILT_IN) == 4
    write_runs("a", [7, 9], backend_label="CARLA 0.9.16")
    assert all(record["difference"] is None for record in coach_ext.compare("a", output=name))
    assert [Path(name).read_text().count(label) for label in (BUILT_IN, "CARLA 0.9.16")] == [4, 4]


def test_a_folder_of_benchmarks_is_an_experiment():
    for seed, arrivals in enumerate([2, 4]):
        write_benchmark(f"flat/{seed}", arrivals)
        for town in ("Town01", "Town02"):
            write_benchmark(f"towns/{seed}/{town}", arrivals + 1, town=town, driver=str(seed))
    write_benchmark("flat/cut", 10)
    files.episode_path(Path("flat/cut"), 3).unlink()
    records, notes = successes("flat", "towns", "flat/0")
    assert [(record["experiment"], record["seeds"], record["mean"]) for record in records] == [
        ("flat", 2, 30), ("towns", 2, 40), ("0", 1, 20), ("towns", 2, 40),
    ]  # fmt: skip
    assert "cut is left out, as it is unfinished" in notes


def test_tasks_and_datasets_have_their_own_scores():
    for seed, value in enumerate([1.0, 3.0]):
        write_run("task", seed, test_reward=100 * value, test_seed=0, backend_label="CartPole-v1")
        write_run("data", seed, best_evaluation_reward=None, best_validation_error=value)
    assert [(item["metric"], item["mean"]) for item in coach_ext.compare("task")] == [("reward", 200)]
    assert [(item["metric"], item["mean"]) for item in coach_ext.compare("data")] == [("validation_error", 2)]


def test_the_first_releases_results_and_official_logs_open():
    output = coach("compare", V1 / "run", V1 / "benchmark").output
    assert all(text in output for text in (f"Short ({BUILT_IN}): driving score", "0.03448", "so it flatters"))
    log = shared("benchmark_logs/town02_summary.csv")
    assert {record["metric"] for record in coach_ext.compare(log)} == {"success"}


def test_a_users_text_stays_text():
    name = "=a|b_&<i>%\\x;@y"
    write_runs(name, [1, 2])
    for suffix in ("csv", "md", "tex"):
        coach("compare", name, "-o", f"t.{suffix}")
    assert csv_rows(Path("t.csv"))[0]["experiment"] == "'=a|b_&<i>%\\x;'@y"
    assert r"| =a\|b\_\&\<i\>%\\x;@y (2 seeds) |" in Path("t.md").read_text()
    assert r"=a\textbar{}b\_\&\textless{}i\textgreater{}\%\textbackslash{}x;@y" in Path("t.tex").read_text()


def test_bad_input_is_refused():
    write_run("a", 0, status="failed")
    Path("paper.tex").write_text("mine")
    assert "its status is failed" in refusal("compare", "a")
    assert "does not exist" in refusal("compare", "b")
    assert ".csv, .md or .tex" in refusal("compare", "a", "-o", "t.xlsx")
    assert "not an earlier comparison" in refusal("compare", "a", "-o", "paper.tex")
    assert "does not end in .html" in refusal("report", "a", "-o", "report.pdf")
    assert "seed is 'x'" in refusal("compare", write_run("c", "x"))
    for call in (
        lambda: coach_ext.compare([]),
        lambda: coach_ext.compare(3),
        lambda: coach_ext.write_report("a", None),
        lambda: coach_ext.write_report("a", videos=-1),
        lambda: coach_ext.export(None, "a.onnx"),
        lambda: coach_ext.export(V1 / "run", "a.onnx", force="no"),
    ):
        with pytest.raises(coach_ext.InputError, match="Give "):
            call()


def test_the_report_groups_seeds_and_compares_them():
    write_runs("runs/base", [0, 1, 2], test={"routes": 2})
    write_runs("runs/mine", [2, 2], test={"routes": 2})
    page = coach_ext.write_report("runs", videos=0).read_text()
    assert re.findall(r'rowspan="(\d)"><span.*?</span>(\w+)', page) == [("3", "base"), ("2", "mine")]
    assert all(text in page for text in ("Comparison over seeds", "<td>50.0 ± 50.0</td>", "its band reaches"))
    assert "+50.0 [-100.0, +100.0]" in page and "Side by side" not in page


def test_a_band_covers_the_steps_that_all_seeds_reached():
    steps, values = over_seeds([(np.array([0, 10, 20]), np.array([0, 10, 0])), (np.array([5, 10]), np.array([1, 2]))])
    assert (steps.tolist(), values.tolist()) == ([5, 10], [[5, 10], [1, 2]])
