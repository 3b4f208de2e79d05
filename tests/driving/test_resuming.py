"""A benchmark's folder holds one driver under one set of rules, and a refused command leaves it as it is."""

import json
from pathlib import Path

import pytest

import coach_ext
from coach_ext import InputError
from coach_ext.benchmarks.folder import INDEX_FORMAT
from tests.driving.test_leaderboard import route_file
from tests.support import TINY_PRESET, coach, refusal

WEIGHTED = """
from pathlib import Path
class Driver:
    cameras = []
    def act(self, observation):
        return 0, float(Path("weights").read_text()), 0
"""
ON_ROUTES = ("benchmark", "forward", "--suite", "routes.xml", "-o", "out")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def two_towns():
    """A finished benchmark in `out`, of one short route in Town01 and two in Town02."""
    path = Path(route_file((((100, 133.5, 0), (135, 133.5, 0)), ""), *[(((60, 306.5, 0), (95, 306.5, 0)), "")] * 2))
    path.write_text(path.read_text().replace("Town01_Opt", "Town02").replace("Town02", "Town01", 1))
    coach(*ON_ROUTES, "--routes", "0,1")
    return contents("out")


@pytest.mark.parametrize(
    "words",
    [("benchmark", "mine.py:Driver", "--suite"), ("collect", "--frames", 20, "--policy", "mine.py:Driver", "-p")],
)
def test_an_outside_driver_goes_on_only_with_resume(words):
    Path("mine.py").write_text(WEIGHTED)
    Path("weights").write_text("0.9")
    coach(*words, TINY_PRESET, "-o", "out")
    before = contents("out")
    Path("weights").write_text("0.1")
    assert "--resume" in refusal(*words, TINY_PRESET, "-o", "out")
    assert contents("out") == before
    coach(*words, TINY_PRESET, "-o", "out", "--resume")
    Path("mine.py").write_text(WEIGHTED.replace("return 0", "return 1"))
    refusal(*words, TINY_PRESET, "-o", "out", "--resume")


@pytest.mark.parametrize(
    ("section", "change", "named"),
    [("versions", {"coach-ext": "0.0.1"}, "release"), ("settings", {"criteria": "0"}, "criteria")],
)
def test_episodes_of_another_release_or_other_criteria_are_not_mixed(section, change, named):
    words = ("benchmark", "forward", "--suite", TINY_PRESET, "-o", "out")
    coach(*words)
    index = INDEX_FORMAT.read(Path("out/benchmark.json"))
    index[section] |= change
    INDEX_FORMAT.write(Path("out/benchmark.json"), index)
    assert f"{named} was" in refusal(*words)


def test_a_refusal_at_a_later_town_changes_no_file(two_towns):
    assert "out/Town02 holds a benchmark that was made differently" in refusal(*ON_ROUTES, "--routes", "0,2")
    assert contents("out") == two_towns
    assert json.loads(Path("out/results.json").read_text())["_checkpoint"]["progress"] == [2, 2]


@pytest.mark.parametrize(
    "words", [("--suite", "Longest6", "--routes", "12,18"), ("--suite", TINY_PRESET)], ids=["other towns", "one town"]
)
def test_another_driver_does_not_share_the_folder(two_towns, words):
    assert "Choose a" in refusal("benchmark", "expert", *words, "-o", "out")
    assert contents("out") == two_towns


def test_a_benchmark_that_lacks_a_town_is_not_read_as_whole(two_towns):
    assert coach_ext.read_benchmark("out").is_complete
    Path("out/Town02").rename("elsewhere")
    with pytest.raises(InputError, match="is unfinished"):
        coach_ext.read_benchmark("out")
    assert not coach_ext.read_benchmark("out", partial=True).is_complete
    coach("report", "out", "--videos", 0)
    assert "Unfinished" in Path("report.html").read_text()
