import re
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from coach_ext import Camera, InputError, Objects
from coach_ext.benchmarks.corl2017.infractions import events_in
from coach_ext.benchmarks.record import TRACE
from coach_ext.driving.roads.town import baked_town
from tests.support import ROOT

TOWN = "coach_ext/Town-v0"


def test_the_vector_is_its_single_environments_side_by_side():
    options = {
        "town": ["Town01", "Town02"],
        "weather": [1, 8],
        "cars": [0, 9],
        "cameras": {"eye": Camera(height=6, width=8)},
    }
    batched, looped = (gymnasium.make_vec(TOWN, 5, mode, **options) for mode in (None, "sync"))
    assert type(batched).__name__ == "TownVectorEnv"
    np.testing.assert_equal(batched.reset(seed=3), looped.reset(seed=3))
    endings, actions = 0, np.tile(np.float32([0.3, 1, 0]), (5, 1))
    for _ in range(90):
        found, wanted = batched.step(actions), looped.step(actions)
        np.testing.assert_equal(found, wanted)
        assert batched.observation_space.contains(found[0])
        endings += found[2].sum()
    assert endings >= 5


def test_the_experts_action_arrives_and_the_rewards_add_up():
    cars = RecordEpisodeStatistics(gymnasium.make_vec(TOWN, 2, town="Town02", routes=[(62, 59)], cameras=[]))
    _, infos = cars.reset(seed=0)
    np.testing.assert_allclose(infos["pose"][0, :2], baked_town("Town02").spots[62][:2], atol=1e-4)
    np.testing.assert_allclose(infos["route_ahead"][0, :4], [[2, 0], [4, 0], [6, 0], [8, 0]], atol=0.6)
    while "outcome" not in infos:
        *_, infos = cars.step(infos["expert_action"])
    car = infos["_outcome"].argmax()
    assert (infos["outcome"][car], infos["driving_score"][car]) == ("arrived", 100)
    assert infos["episode"]["r"][car] == pytest.approx(1)


def test_info_counts_infractions_as_the_benchmark_does():
    car = gymnasium.make(TOWN, cameras=[], collision_ends_episode=False, routes=[(105, 29)], cars=40)
    car.reset(seed=0)
    for step in range(300):
        *_, info = car.step(np.float32([0.12 * np.sin(step / 12), 0.8, 0]))
    referee = car.unwrapped._fleet._environment.referees[0]
    counted = Counter(event.kind.name for event in events_in(np.array(referee._rows, TRACE)))
    assert {name: info["infractions"][name] for name in counted} == counted
    assert sum(map(bool, counted.values())) >= 2


def test_the_expert_stops_where_the_light_and_its_labels_say():
    cars = gymnasium.make_vec(TOWN, 8, town="Town02", cameras=[], cars=50)
    (seen, infos), at_red, behind_cars = cars.reset(seed=0), 0, 0
    for _ in range(300):
        seen, *_, infos = cars.step(infos["expert_action"])
        waits = (
            (infos["light_state"] == 2)
            & (np.abs(infos["light_distance"][:, 0]) < 0.4)
            & (seen["measurements"][:, 0] < 1)
        )
        is_blocked = infos["obstacle_distance"][:, 0] < 1.4
        assert (infos["expert_action"][waits | is_blocked, 2] == 1).all()
        assert not infos["target_speed"][waits | is_blocked].any()
        at_red, behind_cars = at_red + waits.sum(), behind_cars + is_blocked.sum()
    assert min(at_red, behind_cars) > 20


def test_a_camera_looks_where_it_is_mounted():
    down = Camera(kind="depth", up_m=7, pitch_deg=-90, forward_m=6, height=5, width=5, fov_deg=20)
    cameras = {"down": down, "ahead": Camera(height=9, width=9), "behind": Camera(height=9, width=9, yaw_deg=180)}
    seen, _ = gymnasium.make(TOWN, cameras=cameras).reset(seed=0)
    np.testing.assert_allclose(seen["down"], 7, atol=0.05)
    assert (seen["ahead"] != seen["behind"]).mean() > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weather": 15}, "0 to 14"),
        ({"town": []}, "empty"),
        ({"cars": 10_000}, "cars"),
        ({"routes": "CoRL2017/straigt"}, "CoRL2017/straight"),
        ({"cameras": {"action": Camera()}}, "cannot name a camera"),
        ({"num_envs": 0}, "num_envs"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        gymnasium.make_vec(TOWN, **options)


def test_the_manuals_example_runs():
    (example,) = re.findall(
        r"```python\n(import gymnasium.*?)```", (ROOT / "docs/guides/own-code.md").read_text(), re.S
    )
    exec(example, names := {})
    assert names["infos"]["expert_action"].shape == (32, 3)
    assert names["observations"]["forward_camera"].shape == (32, 88, 200, 3)


def test_gymnasiums_own_options_are_taken():
    cars = gymnasium.make_vec(TOWN, 2, disable_env_checker=True, render_mode="rgb_array_list")
    cars.reset(seed=0)
    assert np.shape(cars.render()) == (2, 1, 88, 200, 3)
    cars = gymnasium.make_vec(TOWN, 2, max_episode_steps=2, cameras=[])
    cars.reset(seed=0)
    assert [cars.step(np.zeros((2, 3)))[3].all() for _ in range(5)] == [False, True, False, False, True]


def test_workers_give_what_one_process_does():
    def played(**more):
        cars = gymnasium.make_vec("coach_ext/Town-v0", 3, cars=10, sensors={"objects": Objects()}, **more)
        steps = [cars.reset(seed=4)]
        steps += [cars.step([(0.4, 1, 0), (0, 0.5, 0), (0, 0, 1)]) for _ in range(80)]
        with pytest.raises(InputError, match="each of 3 cars"):
            cars.step(np.zeros(3))
        cars.close()
        return steps

    alone = played()
    assert any("outcome" in step[-1] for step in alone)
    np.testing.assert_equal(played(workers=2), alone)
    with pytest.raises(InputError, match="unknown town"):
        gymnasium.make_vec("coach_ext/Town-v0", 2, town="Town1", workers=2)
