import re
import shutil
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest

import coach_ext
from coach_ext import DrivingSuite, DrivingTask
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.events import RED_LIGHT, VEHICLE_COLLISION
from coach_ext.benchmarks.folder import read_benchmark, save_episode
from coach_ext.benchmarks.playback import played_back
from coach_ext.benchmarks.runner import run_suites
from coach_ext.driving.experts.drivers import Expert
from coach_ext.driving.viewer import SIZE
from coach_ext.environments.loop import ActorSpec
from coach_ext.report.town import incidents_of
from tests.support import TINY_PRESET, coach, refusal

SUITE = DrivingSuite("Busy", "Town02", [DrivingTask("long", [(19, 66), (79, 14), (19, 57)], 60, 0)], weathers=[1])


@pytest.fixture(scope="module")
def reckless(tmp_path_factory):
    """It arrives, and hits cars and runs lights on the way."""

    def driver(environment, random):
        expert = Expert(environment, "blind_expert")
        decide = expert._driver.decide
        expert._driver.decide = lambda world, *more: decide(world._replace(lights=0 * world.lights), *more)
        return expert

    folder = tmp_path_factory.mktemp("reckless") / "out"
    run_suites(folder, [SUITE], ActorSpec("reckless", "reckless", driver), BackendChoice(), 2)
    return folder


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    assert next(reader)["size"] == SIZE
    return np.array([np.frombuffer(frame, np.uint8).reshape(SIZE[1], SIZE[0], 3) for frame in reader])


def test_a_stored_episode_looks_as_it_did_live(run):
    coach("benchmark", run, "--suite", TINY_PRESET, "-o", "out")
    coach("watch", "out", "--episode", 0, "-o", "again.mp4")
    coach("watch", run, "--suite", TINY_PRESET, "-o", "live.mp4")
    (episode,), again = coach_ext.read_benchmark("out").episodes, frames_of("again.mp4")
    assert len(again) == round(10 * episode["seconds"]) + 15
    np.testing.assert_array_equal(again, frames_of("live.mp4"))


def test_every_infraction_of_a_successful_episode_is_marked_and_each_kind_filmed(reckless):
    records, incidents = coach_ext.read_benchmark(reckless).episodes, incidents_of(read_benchmark(reckless).episodes)
    for kind in (RED_LIGHT, VEHICLE_COLLISION):
        assert len(incidents[kind]) == sum(item[kind.name] for item in records)
        assert any(incident.record.score.success for incident in incidents[kind])
    coach("report", reckless, "--videos", 1)
    captions = re.findall(r"<figcaption>([\w: ]+): episode", Path("report.html").read_text())
    assert captions == [kind.words.capitalize() for kind in incidents]


def test_a_playback_that_departs_from_its_trace_is_not_shown(reckless):
    folder = Path(shutil.copytree(reckless, "changed"))
    for episode in read_benchmark(folder).episodes:
        episode.trace["pos_x"][30:] += 1
        save_episode(folder, episode)
    assert "departs from its stored trace after 3.0 s" in refusal("watch", folder, "--episode", 0, "-o", "again.mp4")
    assert not Path("again.mp4").exists()
    coach("report", folder)
    page = Path("report.html").read_text()
    assert "depart" in page
    assert "<video" not in page


def test_the_alarm_shows_from_the_step_at_which_a_light_is_run(reckless):
    result = read_benchmark(reckless)
    episode, event = min(incidents_of(result.episodes)[RED_LIGHT], key=lambda incident: incident.event.step)
    step = event.step
    alarms = [frame[2, 2].tolist() == [190, 40, 30] for frame in played_back(result, episode, step - 1, step + 2)]
    assert alarms == [False, False, True, True]


def test_wrong_requests_say_what_would_work(reckless, monkeypatch):
    assert "lowest driving scores" in refusal("watch", reckless)
    assert "are fixed" in refusal("watch", reckless, "--episode", 0, "--seed", 1)
    assert "is no video" in refusal("watch", "expert", "-o", "video.txt")
    assert "below that" in refusal("watch", "expert", "--episode", 600, "-o", "video.mp4")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert "without -o cannot open a window" in refusal("watch", "expert")


def test_an_episode_of_a_test_in_several_towns_is_not_driven_anew(reckless):
    Path("run/checkpoint").mkdir(parents=True)
    for town in ("Town01", "Town02"):
        shutil.copytree(reckless, Path("run/benchmark", town))
    assert "Give run/benchmark in its place" in refusal("watch", "run", "--episode", 0, "-o", "episode.mp4")
