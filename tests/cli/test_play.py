"""`--play` in a real window, on an X server of the test's own, with real key events."""

import json
import os
import shutil
import subprocess
import sys
import time

import gymnasium
import numpy as np
import pytest

from coach_ext import GymEnvironmentParameters, open_dataset
from coach_ext.environments import keyboard
from tests.support import TINY_PRESET, refusal


@pytest.fixture(scope="module")
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", "1024x768x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}", "SDL_VIDEODRIVER": "x11"}
        server.terminate()


class Player:
    def __init__(self, environment, folder, *words):
        self._environment, self._folder = environment, folder
        command = [sys.executable, "-m", "coach_ext", "--play", "-o", folder, *words]
        self._process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        self.do("search", "--sync", "--onlyvisible", "--class", ".", "windowfocus", "--sync")

    def do(self, *words):
        subprocess.run(["xdotool", *words], env=self._environment, check=True, capture_output=True, timeout=120)

    def wait_until(self, condition):
        for _ in range(3600):
            if condition():
                return
            assert self._process.poll() is None
            time.sleep(0.05)
        pytest.fail("it did not happen")

    def pictures_written(self):
        """Of the tiny preset, kept or not."""
        return sum(path.stat().st_size for path in self._folder.glob("*/forward_camera.npy")) // (11 * 25 * 3)

    def episodes(self):
        manifest = self._folder / "manifest.json"
        return [entry["frames"] for entry in json.loads(manifest.read_text())["episodes"]] if manifest.exists() else []

    def end(self):
        self.do("key", "Escape")
        output = self._process.communicate(timeout=60)[0]
        assert self._process.returncode == 0
        return output


def test_driving_in_the_town(display, tmp_path):
    player = Player(display, tmp_path / "mine", "-p", TINY_PRESET)
    player.do("keydown", "Down")
    player.wait_until(lambda: player.pictures_written() >= 3)
    player.do("keyup", "Down", "key", "BackSpace")
    player.wait_until(lambda: player.pictures_written() == 0)
    player.do("keydown", "Up", "keydown", "a")
    player.wait_until(lambda: player.pictures_written() >= 8)
    assert "holds" in player.end()
    player.do("keyup", "Up", "keyup", "a")
    frames = open_dataset(tmp_path / "mine")
    steer, throttle, brake = np.array([frame["action"] for frame in frames[:8]]).T
    assert (steer[-1] < -0.3, throttle.tolist(), brake.any()) == (True, pytest.approx([0.7] * 8), False)
    assert frames[7]["measurements"][0] > 1 > frames[0]["measurements"][0]
    assert frames[0]["forward_camera"].shape == (11, 25, 3)


def test_playing_a_gymnasium_environment_twice_adds_to_the_dataset(display, tmp_path):
    for count, key in enumerate(("Left", "Right"), 1):
        player = Player(display, tmp_path / "mine", "-lvl", "CartPole-v1")
        player.do("key", key)
        player.wait_until(lambda: len(player.episodes()) == count)  # noqa: B023
        player.end()
    (first, second), frames = player.episodes(), open_dataset(tmp_path / "mine")
    assert [frame["action"] for frame in frames] == [0] * first + [1] * second
    assert [index for index, frame in enumerate(frames) if frame["terminated"]] == [first - 1, first + second - 1]
    # Each frame holds what was seen before its action.
    assert abs(frames[0]["observation"][1]) < 0.05 < -frames[1]["observation"][1]


@pytest.mark.parametrize(
    ("name", "presses"),
    [
        ("MountainCar-v0", [({"left"}, 0), (set(), 1), ({"right"}, 2)]),
        ("Acrobot-v1", [({"left"}, 0), (set(), 1), ({"2"}, 2)]),
        ("FrozenLake-v1", [({"3"}, 3)]),
        ("Pendulum-v1", [({"left"}, [-2]), (set(), [0]), ({"right"}, [2])]),
    ],
)
def test_keys_become_actions(name, presses):
    game = keyboard.GymManualControl(GymEnvironmentParameters(name), 0)
    game.begin(0)
    assert [np.asarray(game.step(keys).frame["action"]).tolist() for keys, _ in presses] == [
        action for _, action in presses
    ]
    assert game.takes_turns == (name == "FrozenLake-v1")


def test_pedals_have_a_key_each():
    choose, _ = keyboard._box_controls(gymnasium.spaces.Box(np.float32([-1, 0, 0]), np.float32([1, 1, 1])))
    assert choose({"left", "down"}, None).tolist() == [-1, 0, 1]


def test_refusals(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert "cannot open a window" in refusal("-p", TINY_PRESET, "--play")
    assert "Add -p PRESET" in refusal("--play")
    assert "belong to --play" in refusal("-p", TINY_PRESET, "-o", "out")


@pytest.mark.slow
def test_a_shown_environment_outlives_evaluations_and_videos(display):
    short = "heatup_steps=EnvironmentSteps(4); improve_steps=TrainingSteps(4)"
    short += "; steps_between_evaluation_periods=TrainingSteps(2)"
    changes = f"{short}; evaluation_steps=EnvironmentEpisodes(1); env_params.max_episode_steps=4"
    command = [
        sys.executable,
        "-m",
        "coach_ext",
        "-p",
        "CartPole_DQN",
        "-lvl",
        "CartPole-v0",
        "-r",
        "-dm",
        "-cp",
        changes,
    ]
    assert "Video: " in subprocess.run(command, env=display, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-cp", "env_params.max_episode_steps=3"], "-cp changes a preset"),
        (["--backend", "builtin"], "--backend changes a preset"),
        (["-p", "CartPole_DQN", "--backend", "builtin"], "--backend has no use"),
        (["-p", "CartPole_DQN", "-cp", "env_params.max_episode_stps=3"], "Did you mean 'max_episode_steps'"),
        (["-p", "CARLA_CIL"], "unknown town 'CartPole-v1'"),
        (["-dm"], "Leave -dm out"),
    ],
)
def test_playing_a_gymnasium_id_ignores_no_flag(words, message):
    assert message in refusal("--play", "-lvl", "CartPole-v1", *words)
