"""Drivers that are not our policies: classes, objects, files and exported graphs."""

import importlib.util
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest

import coach_ext
from coach_ext import Camera, DrivingSuite, DrivingTask, InputError, RunError
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.corl2017.infractions import events_in
from coach_ext.benchmarks.corl2017.protocols import CORL2017
from coach_ext.benchmarks.drivers.finding import _saved_driver, find_driver
from coach_ext.benchmarks.events import RED_LIGHT, Event
from coach_ext.benchmarks.folder import read_benchmark
from coach_ext.benchmarks.record import TRACE, EpisodeRecord, controls_of
from coach_ext.core.driving_spaces import ACTION_SPACE
from coach_ext.policy.spec import PolicySpec
from tests.driving.test_carla08 import port  # noqa: F401
from tests.support import ROOT, TINY_PRESET, coach, refusal

SUITE = DrivingSuite(
    "Few", "Town02", [DrivingTask("hop", [(62, 59), (38, 34), (4, 2)], 9, 9)], weathers=[1], time_limit_speed_mps=9
)
SHORT = DrivingSuite(
    "Short", "Town02", [DrivingTask("hop", [(62, 59), (38, 34)])], weathers=[1], time_limit_speed_mps=99, extra_time_s=1
)
FILE = """
import coach_ext
class Forward:
    cameras = {"rear": coach_ext.Camera(height=6, width=8, yaw_deg=180)}
    def reset(self):
        self.steps = 0
    def act(self, observation):
        assert observation["rear"].shape == (6, 8, 3)
        self.steps += 1
        return 0, 0.9, 0 / (self.steps < LIMIT)
"""


def driver_file(limit=10**9):
    Path("mine.py").write_text(FILE.replace("LIMIT", str(limit)))
    Path("suite.py").write_text("from tests.driving.test_outside_drivers import SUITE as suite")
    return "mine.py:Forward"


def scores(results):
    return [{name: value for name, value in item.items() if name != "driver"} for item in results.episodes]


class Batched:
    cameras = ()

    def act_batch(self, observations):
        assert set(observations) == {"measurements", "high_level_command", "episode_start", "slot"}
        return [[0, 0.9, 0]] * len(observations["slot"])


def test_a_copy_of_forward_has_its_result_in_every_episode():
    wanted = coach_ext.benchmark("forward", SUITE, "forward")
    for number, driver in enumerate((driver_file(), Batched, Batched())):
        assert scores(coach_ext.benchmark(driver, SUITE, str(number))) == scores(wanted)
    assert coach_ext.read_benchmark("forward") == wanted
    assert json.loads(json.dumps(wanted.episodes)) == wanted.episodes
    assert wanted.summary[0]["driving_score"] == pytest.approx(
        np.mean([item["driving_score"] for item in wanted.episodes])
    )


def test_a_wrapped_policy_and_its_exported_file_drive_as_the_policy_does(run):
    class Wrapped:
        def __init__(self):
            self.policy = coach_ext.load_policy(run)

        def act(self, observation):
            assert observation["forward_camera"].shape == (600, 800, 3)
            return self.policy.act(observation)

    coach("export", run, "-o", "driver.onnx")
    for name, driver in (("run", run), ("class", Wrapped), ("file", "driver.onnx")):
        coach_ext.benchmark(driver, SHORT, name)
    own, wrapped, exported = (
        np.concatenate([controls_of(item.trace) for item in read_benchmark(Path(name)).episodes])
        for name in ("run", "class", "file")
    )
    np.testing.assert_allclose(exported, wrapped, atol=0.01)
    np.testing.assert_allclose(wrapped, own, atol=0.05)


@pytest.mark.parametrize("flags", [(), ("-n", 1)])
def test_an_exception_shows_its_own_traceback_and_keeps_the_finished_episodes(flags):
    steps = sorted(10 * item["seconds"] for item in coach_ext.benchmark("forward", SUITE, "forward").episodes)
    errors = coach("benchmark", driver_file(steps[0] + 2), "--suite", "suite.py", "-o", "out", *flags, status=1).errors
    assert all(text in errors for text in ('mine.py", line 10, in act', "ZeroDivisionError"))
    assert "coach_ext" not in errors
    assert [10 * item["seconds"] for item in coach_ext.read_benchmark("out", partial=True).episodes] == steps[:1]
    assert "another policy" in refusal("benchmark", driver_file(), "--suite", "suite.py", "-o", "out")


@pytest.mark.parametrize("action", [None, (0, 1), (0, float("nan"), 0), "left", {"steer": 0}])
def test_a_wrong_action_is_named(action):
    with pytest.raises(RunError, match="Return steer, throttle and brake"):
        coach_ext.benchmark(type("Wrong", (), {"cameras": (), "act": lambda *_: action}), SHORT, "out")


def test_options_may_be_arrays_ranges_and_numpys_numbers():
    tasks = np.array([SHORT.tasks[0].name])
    found = coach_ext.benchmark("forward", SHORT, "a", tasks=tasks, weathers=range(1, 2), seed=np.int64(3), resume=0)
    assert scores(found) == scores(coach_ext.benchmark("forward", SHORT, "b", seed=3))


def test_what_is_no_driver_is_refused_before_any_work():
    driver_file()
    for name, message in (("mine.py", "mine.py:Forward"), ("mine.py:Forwards", "'Forward'"), ("gone.py:X", "no file")):
        assert message in refusal("benchmark", name, "-o", "out")
    for driver, message in (
        (object, "no driver"),
        (type("D", (Batched,), {"cameras": {"a": Camera(fov_deg=0)}}), "170"),
    ):
        with pytest.raises(InputError, match=message):
            coach_ext.benchmark(driver, SHORT, "out")
    assert not Path("out").exists()


def test_a_driver_with_cameras_of_its_own_is_recorded_through_the_presets():
    frames = coach_ext.collect(TINY_PRESET, "out", frames=20, expert=driver_file())
    assert "rear" not in frames[0]
    assert frames[0]["forward_camera"].shape == (11, 25, 3)
    np.testing.assert_allclose([frame["action"] for frame in frames], [[0, 0.9, 0]] * 20)


def test_the_driving_score_is_the_leaderboards():
    trace = np.zeros(201, TRACE)
    trace["pos_x"], trace["intersection_otherlane"][181:], trace["collision_vehicles"][50:] = np.arange(201), 1, 5000
    events = [*events_in(trace), Event(RED_LIGHT), Event(RED_LIGHT)]
    score = CORL2017.score(EpisodeRecord("CoRL2017", "timed_out", events, [], completion=0.5, trace=trace))
    assert (score.route_completion, score.driving_score) == pytest.approx((50, 50 * 0.6 * 0.7**2 * 0.9))
    assert score.reward == pytest.approx(0.5 * 0.6 * 0.9 * 0.9**2)


def test_the_example_follows_a_straight_road():
    driver = runpy.run_path(str(ROOT / "examples/outside_driver.py"))["RoadFollower"]
    suite = DrivingSuite("Straight", "Town01", [DrivingTask("one", [(36, 40), (39, 35)])], weathers=[1])
    assert [item["outcome"] for item in coach_ext.benchmark(driver, suite, "out").episodes] == ["arrived"] * 2


def test_the_pytorch_example_learns_to_move_off():
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    program = (  # In a process of its own, since PyTorch and TensorFlow bring rival libraries.
        "import coach_ext; from examples.dagger_in_pytorch import train; "
        "coach_ext.benchmark(train(60), coach_ext.load_preset(TINY).env_params.experiment_suite, 'out')"
    ).replace("TINY", repr(TINY_PRESET))
    subprocess.run(
        [sys.executable, "-c", program],
        check=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])},
    )
    assert min(item["kilometres"] for item in coach_ext.read_benchmark("out").episodes) > 0.001


def test_a_driver_gets_its_cameras_from_a_server(port):  # noqa: F811
    server = {"backend": "carla08", "port": port}
    (wanted, _), (found, _) = (
        scores(coach_ext.benchmark(driver, SHORT, name, **server))
        for name, driver in (("forward", "forward"), ("mine", driver_file()))
    )
    assert found == wanted
    assert coach_ext.watch(driver_file(), "video.mp4", suite=SHORT, **server).stat().st_size


def test_a_policy_without_a_brake_brakes_by_a_throttle_below_zero():
    policy = mock.Mock(spec=["spec", "digest", "actor"])
    policy.spec = PolicySpec({}, ACTION_SPACE.select([0, 1]))
    policy.actor().act.return_value = np.array([[0.1, 0.5], [-0.2, -0.25]])
    actor = _saved_driver("tub", policy, BackendChoice()).make(None, None)
    assert actor.act({}, np.arange(2)).tolist() == [[0.1, 0.5, 0], [-0.2, 0, 0.25]]
    policy.spec = PolicySpec({}, ACTION_SPACE.select([0]))
    with pytest.raises(InputError, match="gives steer, and a car"):
        _saved_driver("log", policy, BackendChoice())


def test_a_driver_that_finished_nothing_is_mended_and_run_into_the_same_folder():
    with pytest.raises(RunError) as raised:
        coach_ext.benchmark(driver_file(0), SHORT, "out")
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert len(coach_ext.benchmark(driver_file(), SHORT, "out").episodes) == 2


def test_a_files_driver_has_its_own_neighbours_and_is_told_apart_by_them():
    digests = []
    for folder, gain in (("a", 0.5), ("a", 0.5), ("b", 0.25), ("a", 0.125)):
        Path(folder, "parts").mkdir(parents=True, exist_ok=True)
        Path(folder, "parts/__init__.py").write_text(f"GAIN = {gain}")
        Path(folder, "mine.py").write_text(
            "import os\nfrom parts import GAIN\nNOISE = os.urandom(8)\n"
            "class D:\n cameras = []\n def act(self, seen): return 0, GAIN, 0"
        )
        driver = find_driver(f"{folder}/mine.py:D", BackendChoice())
        seen = dict.fromkeys(("measurements", "high_level_command", "episode_start"), np.zeros(1))
        assert driver.make(None, None).act(seen, np.zeros(1, int))[0, 1] == gain
        digests.append(driver.digest)
    assert [digests.index(digest) for digest in digests] == [0, 0, 2, 3]


def test_a_driver_can_see_what_the_gymnasium_environment_shows():
    class Small:
        def act(self, observation):
            seen.append(observation["forward_camera"])
            return 0, 0, 0

    Small.cameras, seen = {"forward_camera": "corl2017"}, []
    coach_ext.benchmark(Small, SHORT, "out")
    shown, _ = gymnasium.make("coach_ext/Town-v0", town="Town02", routes=[(62, 59)]).reset(seed=0)
    assert min(np.abs(picture.astype(int) - shown["forward_camera"]).mean() for picture in seen[:2]) < 0.1


def test_cameras_that_are_set_too_late_are_refused():
    late = type("Late", (Batched,), {"__init__": lambda self: setattr(self, "cameras", ["depth"])})
    with pytest.raises(InputError, match="body of the class"):
        coach_ext.benchmark(late, SHORT, "out")
