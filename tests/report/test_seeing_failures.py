"""What shows why a driver fails: its predictions in videos, a part of an episode, and the report's plots and names."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest

import coach_ext
from coach_ext import LeaderboardSuite
from coach_ext.benchmarks.folder import read_benchmark
from coach_ext.benchmarks.playback import played_back
from tests.driving.test_leaderboard import STREET, route_file, scenario
from tests.support import coach, refusal

DRIVER = """
import numpy as np

class Ram:
    cameras = ()

    def act(self, observation):
        path = np.column_stack([np.arange(2, 22, 2), np.arange(10)])
        return {"action": (0, 0.7, 0), "path": path, "wanted_speed": 5.0, "light_state": 2, "own": "anything"}
"""
DRIVERS_COLOUR = (255, 170, 40)


@pytest.fixture
def results():
    Path("mine.py").write_text(DRIVER)
    routes = Path(route_file((STREET, f"<scenarios>{scenario('ParkedObstacleTwoWays')}</scenarios>")))
    routes.write_text(routes.read_text().replace('id="0"', 'id="by_the_park"'))
    coach_ext.benchmark("mine.py:Ram", LeaderboardSuite(routes, rules="bench2drive"), "results")
    return Path("results")


def frame_count(path):
    return cv2.VideoCapture(path).get(cv2.CAP_PROP_FRAME_COUNT)


def test_a_benchmark_keeps_the_predictions_and_its_videos_draw_them(results):
    result = read_benchmark(results)
    (record,) = result.episodes
    assert record.plans["speed"].tolist() == [5] * record.steps
    assert set(record.plans["light"].tolist()) == {2}
    frame, *_ = played_back(result, record, 10, 11)
    rows, columns = np.nonzero((np.abs(frame[:304, 480:].astype(int) - DRIVERS_COLOUR) < 60).all(axis=2))
    # At 5 pixels a metre, the path ends 100 pixels above the car and 45 to its right.
    assert (rows.min(), columns.max()) == pytest.approx((0.7 * 304 - 100, 152 + 45), abs=3)


@pytest.mark.parametrize("source", [("results",), ("mine.py:Ram", "--suite", "routes.xml")])
def test_watch_shows_a_range_of_time(results, source):
    coach("watch", *source, "--routes", "by_the_park", "--from", 2, "--to", 3.5, "-o", "part.mp4")
    assert frame_count("part.mp4") == 16
    assert "earlier --from" in refusal("watch", *source, "--routes", "by_the_park", "--from", 9000, "-o", "late.mp4")
    assert "not after" in refusal("watch", *source, "--from", 3, "--to", 2, "-o", "none.mp4")
    assert not Path("late.mp4").exists()


def test_the_report_of_one_driver_has_its_names_and_speeds_and_no_comparison(results):
    coach_ext.benchmark("mine.py:Ram", LeaderboardSuite("routes.xml", rules="bench2drive"), "again", seed=1)
    for sources in ([results], [results, "again"]):
        page = coach_ext.write_report(sources, videos=1).read_text()
        assert "<h2>routes: mine.py:Ram" in page
        assert re.search("route by_the_park, at [0-9]+ s, in ParkedObstacleTwoWays", page)
        assert page.count("Speed over time") == page.count("<video") > 0
        assert "Side by side" not in page
        assert "Comparison over seeds" not in page


def test_latex_has_a_row_for_each_method():
    for driver in ("forward", "blind_expert"):
        coach_ext.benchmark(driver, coach_ext.CoRL2017("Town02", tasks=["straight", "one_turn"], weathers=[1]), driver)
    coach("compare", "forward", "blind_expert", "-o", "table.tex")
    first_table = Path("table.tex").read_text().split(r"\bottomrule")[0]
    header, *rows = (line.split(" & ") for line in first_table.splitlines() if " & " in line)
    assert header == ["method", "straight", r"one\_turn", r"all tasks \\"]
    assert [row[0].split()[0] for row in rows] == ["forward", r"blind\_expert"]
