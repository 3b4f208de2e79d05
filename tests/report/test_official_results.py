"""Results files of the Leaderboard's and Bench2Drive's evaluators: whole, in parts, and with routes missing."""

import html
import json
import re
from pathlib import Path

import pytest

import coach_ext
from coach_ext.benchmarks.leaderboard.protocols import BENCH2DRIVE
from coach_ext.benchmarks.leaderboard.results_reading import read_results_file
from tests.support import coach, refusal, shared

REAL = ["bench2drive_pdm_lite.json", "bench2drive_transfuser_pp.json"]


def route(number, score=100, status="Completed", length=100, town="Town01", **infractions):
    return {
        "route_id": f"RouteScenario_{number}_rep0",
        "town_name": town,
        "status": status,
        "num_infractions": sum(map(len, infractions.values())),
        "infractions": infractions,
        "scores": {"score_route": 100, "score_penalty": score / 100, "score_composed": score},
        "meta": {"route_length": length, "duration_game": 30.0, "duration_system": 60.0},
    }


def of_bench2drive(routes):
    return [item | {"scenario_name": "Accident_1"} for item in routes]


def write(path, routes, planned=None, **more):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    checkpoint = {"records": routes, "progress": [len(routes), planned or len(routes)]}
    Path(path).write_text(json.dumps({"_checkpoint": checkpoint} | more))
    return path


def write_merged(path, routes, over):
    mean = sum(item["scores"]["score_composed"] for item in routes) / over
    return write(path, routes, **{"driving score": mean, "success rate": 0, "eval num": len(routes)})


def overall(paths, metric="driving_score", key="mean"):
    """Each experiment's figure over all its routes."""
    rows = [row for row in coach_ext.compare(paths) if row["metric"] == metric]
    return [row[key] for row in [row for row in rows if row["task"] == "all tasks"] or rows]


def page_of(*paths):
    coach("report", *paths)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", Path("report.html").read_text())).split())


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("layout", ["whole", "eight parts", "a file each", "a folder each", "parts and merged"])
def test_a_real_file_has_its_own_figures_however_it_is_cut(name, layout):
    content = json.loads(shared(f"leaderboard/{name}").read_text())
    routes = content["_checkpoint"]["records"]
    count = {"whole": 0, "eight parts": 8, "parts and merged": 8}.get(layout, 220)
    for part in range(count):
        file = f"{routes[part]['save_name']}/result" if layout == "a folder each" else f"eval_{part}"
        write(f"run/{file}.json", routes[part::count])
    if layout in ("whole", "parts and merged"):
        Path("run").mkdir(exist_ok=True)
        Path("run/merged.json").write_text(json.dumps(content))
    assert overall("run") == [pytest.approx(content["driving score"])]
    assert overall("run", "success") == [pytest.approx(100 * content["success rate"])]
    assert overall("run", key="seeds") == [1]
    assert f"of 220 ({content['success rate']:.1%}) {content['driving score']:.1f}" in page_of("run")


def test_the_real_files_compare_although_a_route_has_two_lengths():
    paths = [shared(f"leaderboard/{name}") for name in REAL]
    assert overall(paths, key="difference") == [None, pytest.approx(84.2059 - 97.0158, abs=1e-3)]


@pytest.mark.parametrize("name", REAL)
def test_the_protocol_gives_each_real_route_its_score(name):
    for record in read_results_file(shared(f"leaderboard/{name}")).routes:
        score = BENCH2DRIVE.score(record)
        assert (score.success, score.driving_score) == pytest.approx(
            (record.score.success, record.score.driving_score), abs=0.01
        )


def test_bench2drives_success_allows_only_slowness():
    faults = [{}, {"min_speed_infractions": ["slow"]}, {"red_light": ["ran it"]}, {"a_forks_own": ["did it"]}]
    routes = [route(number, **fault) for number, fault in enumerate(faults)]
    assert overall(write_merged("merged.json", routes, 4), "success") == [50]
    assert overall(write("part.json", of_bench2drive(routes)), "success") == [50]
    assert overall(write("leaderboard.json", routes), "success") == [100]


def test_a_failure_that_only_the_status_tells_has_our_runners_outcome():
    statuses = ["Failed - TickRuntime", "Failed - Agent crashed", "Failed"]
    write("a.json", of_bench2drive([route(number, 20, status) for number, status in enumerate(statuses)]))
    outcomes = [record.outcome for record in read_results_file(Path("a.json")).routes]
    assert outcomes == ["timed_out", "agent_crashed", "failed"]


def test_missing_routes_count_as_0():
    path = write_merged("merged.json", [route(number) for number in range(11)], 220)
    assert overall(path) == overall(path, "success") == [pytest.approx(5)]
    page = page_of(path)
    assert "209 of its 220 routes are missing, and count as 0" in page
    assert "11 of 220 (5.0%) 5.0" in page


def test_a_run_that_lacks_a_part_or_a_route_compares_with_a_whole_one_and_names_them():
    routes = of_bench2drive([route(number, town=f"Town0{number % 3 + 1}") for number in range(220)])
    write("whole/all.json", routes)
    write("broken/0.json", [*routes[:109], routes[109] | {"status": "Started"}], planned=110)
    write("broken/1.json", routes[110:218])
    assert overall(["whole", "broken"], key="difference") == [None, pytest.approx(-300 / 220)]
    (note,) = (note for note in coach_ext.compare(["whole", "broken"]).notes if "missing" in note)
    assert re.findall(r"_(\d+)_rep0", note) == ["109", "218", "219"]
    assert "They are RouteScenario_109_rep0, ..." in page_of("broken")


def test_a_chosen_subset_is_scored_by_itself_and_says_so():
    path = write("dev10.json", of_bench2drive([route(number, 80) for number in range(10)]))
    assert overall(path) == [80]
    assert "does not compare with published scores" in page_of(path)


@pytest.mark.parametrize(
    "name", ["{seed}/part_{part}", "seed{seed}_{part}", "{part}_seed{seed}", "{seed}/gpu{part}/out"]
)
def test_parts_are_one_run_and_runs_of_the_same_routes_are_seeds(name):
    for seed, scores in enumerate([(100, 60), (90, 30)]):
        for part, score in enumerate(scores):
            write(f"a/{name.format(seed=seed, part=part)}.json", [route(2 * part + index, score) for index in (0, 1)])
    assert [overall("a", key=key) for key in ("seeds", "routes", "max", "min")] == [[2], [4], [80], [60]]


def test_parts_that_are_given_one_by_one_are_a_run_for_each_folder():
    paths = [
        write(f"{run}/part_{part}.json", [route(part, score)])
        for run, scores in {"a": (100, 60), "b": (60, 100)}.items()
        for part, score in enumerate(scores)
    ]
    assert overall(paths) == overall(["a", "b"]) == [80, 80]
    assert overall(paths, key="experiment") == ["a", "b"]


def test_methods_in_sibling_folders_are_not_joined():
    write("all/ours/results.json", [route(0), route(1)])
    write("all/theirs/results.json", [route(2, 50), route(3, 50)])
    assert "75.0" not in page_of("all")


def test_a_route_that_crashed_and_was_driven_again_counts_once():
    write("run/0.json", [route(0), route(1, 0, "Failed - Simulation crashed", length=0)])
    write("run/again.json", [route(1, 50)])
    assert (overall("run"), overall("run", key="seeds")) == ([75], [1])


def test_runs_compare_whatever_differs_slightly():
    routes = [route(number, town=f"Town0{number % 2 + 1}") for number in range(4)]
    write("a.json", routes)
    others = [route(0, 60, length=103, town=None), route(1, 0, "Failed - Agent crashed", 0, "Town02_Opt")]
    write("b.json", [routes[3], routes[2], *others])
    assert overall(["a.json", "b.json"], key="difference") == [None, -35]


def test_an_unfinished_run_of_the_leaderboard_is_not_compared():
    write("run/0.json", [route(0)])
    write("run/1.json", [], planned=3)
    assert "is unfinished" in refusal("compare", "run")
    assert "has 1 of 4 episodes" in page_of("run")


def test_driving_off_the_road_has_the_unit_of_the_files_version():
    off = route(0, 80, outside_route_lanes=["For about 20.0 meters (20.0% of the way)"], red_light=["ran it"])
    page = page_of(write("second.json", [off]))
    assert "Off-road infractions 1 0.020 km" in page
    assert "Red lights infractions 1 10.000 per km" in page


def test_a_real_file_of_the_first_version_has_its_own_rates():
    path = shared("leaderboard/autopilot_longest6.json")
    rate = json.loads(path.read_text())["_checkpoint"]["global_record"]["infractions"]["collisions_vehicle"]
    # That copy of the evaluator takes a route's completion in per cent for a share, so its rates are a hundredth.
    assert f"{100 * rate:.3f} per km, summed over the routes" in page_of(path)
