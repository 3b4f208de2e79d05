import base64
import re
from pathlib import Path

import imageio_ffmpeg
import pytest

from coach_ext.benchmarks.cells import lights_passed
from coach_ext.benchmarks.corl2017.logs import record_of_row
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.report.sources import Sources
from tests.support import coach, refusal, shared

NAME = "<img src=x onerror=alert(1)> {{ 7 }}"


def page(tmp_path, *sources):
    coach("report", *sources)
    return (tmp_path / "report.html").read_text()


def test_runs_and_benchmarks_share_one_self_contained_page(tmp_path, run):
    (tmp_path / "mine.py").write_text(
        "from coach_ext import *\n"
        f"suite = DrivingSuite('Mine', 'Town02', [DrivingTask({NAME!r}, [(21, 1)])], weathers=[1])"
    )
    for driver, folder in (("forward", NAME), ("expert", "expert")):
        coach("benchmark", driver, "--suite", "mine.py", "-o", f"results/{folder}")
    html = page(tmp_path, run, "results")
    assert "<img src=x" not in html
    assert "&lt;img src=x onerror=alert(1)&gt; {{ 7 }}" in html
    assert str(tmp_path) not in html
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)"', html))
    assert re.search(r"Side by side.*<td>0% \[0-79\] 0/1</td><td>100% \[21-100\] 1/1</td>", html, re.S)
    # They are the curves, three views of held-out frames, two maps, and a plot of the speed for each video.
    assert html.count("data:image/png") == 6 + html.count("<video")
    video, *_ = re.findall(r'video/mp4;base64,([^"]*)"', html)
    (tmp_path / "clip.mp4").write_bytes(base64.b64decode(video))
    assert imageio_ffmpeg.count_frames_and_secs("clip.mp4")[0] > 20


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("basic_town01", ["Town01: 3 of 5 episodes failed", "100% [34-100] 2/2"]),
        ("corl2017_town01", ["CoRL2017", "straight", "training (Town01)"]),
        ("town02_summary.csv", ["Other suite", "Town02: 66 of 75 episodes failed"]),
        ("cil_town02_metrics.json", ["navigation_dynamic", "new town and weather (Town02)"]),
    ],
)
def test_real_logs_open(tmp_path, name, texts):
    html = page(tmp_path, shared(f"benchmark_logs/{name}"))
    assert all(text in html for text in (*texts, "log of the official runner"))
    assert "built-in simulator, not CARLA" not in html


def test_only_a_report_is_overwritten(tmp_path, run):
    page(tmp_path, run)
    page(tmp_path, run)
    (tmp_path / "thesis.html").write_text("mine")
    assert "not an earlier report" in refusal("report", run, "-o", "thesis.html")
    (tmp_path / "empty").mkdir()
    assert "holds no run" in refusal("report", "empty")


def test_a_log_that_cannot_be_read_is_named_and_the_others_are_reported(tmp_path):
    coach("benchmark", "forward", "--tasks", "straight", "--weathers", "1", "-o", "made")
    summary = min(Path("made").rglob("summary.csv"))
    contents = {"good": summary.read_text(), "header": summary.read_text().splitlines()[0], "empty": ""}
    for name, text in contents.items():
        Path("logs", name).mkdir(parents=True)
        Path("logs", name, "summary.csv").write_text(text)
    Path("logs/good/measurements.csv").touch()
    Path("stray").mkdir()
    assert coach("report", "logs", "stray").errors.count("skipped") == 3
    html = Path("report.html").read_text()
    assert ("are left out: logs/empty, logs/header" in html, "/25" in html) == (True, True)
    assert "Left out" in coach("compare", "logs").output
    assert "lists no episode" in refusal("report", "logs/header")


@pytest.mark.parametrize(
    ("folders", "name"), [("mine/a mine/b mine/c mine/d", "mine"), ("a b c", "a + b + c"), ("mine mine", "mine")]
)
def test_one_drivers_towns_are_named_after_the_folder_that_they_share(folders, name):
    sources = Sources()
    for town, folder in enumerate(folders.split()):
        sources.add_benchmark(folder, BenchmarkResult("driver", "suite", str(town), "", [], [None], {"seed": 0}))
    assert [record.name for record in sources.benchmarks] == [name]


def test_an_official_log_has_the_share_of_lights_that_were_run():
    row = {"exp_id": 0, "rep": 0, "weather": 1, "start_point": 1, "end_point": 2, "result": 1, "final_time": 9}
    row |= {"initial_distance": 50, "final_distance": 1, "time_out": 30}
    assert lights_passed([record_of_row(row | {"number_red_lights": 1, "number_green_lights": 3}, None)]) == (1, 4)
    assert lights_passed([record_of_row(row, None)]) == (0, 0)
