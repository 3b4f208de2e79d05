"""The privileged sensors, and the label on the scores of whoever takes them."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import coach_ext
from coach_ext import BirdsEyeView, InputError, LeaderboardSuite, Objects
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.driving.geometry import to_local
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.sensors.rig import sensor_pipelines
from coach_ext.driving.world import Scene
from tests.driving.test_leaderboard import STREET, THROUGH, route_file, scenario
from tests.support import TINY_PRESET, coach, episode_of, refusal, train

SLOT = np.zeros(1, int)
EMBEDDERS = "agent_params.network_wrappers['main'].input_embedders_parameters"
ON_OBJECTS = (
    "env_params.sensors={'objects': Objects(count=4, route_points=4)}; "
    f"{EMBEDDERS}={{'objects': InputEmbedderParameters(scheme=[Dense(8)])}}"
)


def kinds_in(table):
    return [Objects.KINDS[int(kind)] for kind in table[:, 0]]


def in_traffic(**sensors):
    town = baked_town("Town01")
    environment = BackendChoice().open(town, sensor_pipelines(sensors, "test"), 1, Path())
    environment.begin(0, episode_of(Scene(town.spots[36], cars=80, walkers=200, seed=3), town.spots[40], 100))
    for _ in range(20):
        environment.step(SLOT, np.array([[0.02, 0.5, 0]]))
    return environment


@pytest.mark.parametrize("count", [3, 200])
def test_objects_are_the_nearest_actors_as_the_car_sees_them(count):
    environment = in_traffic(objects=Objects(count=count, range_m=50, route_points=0))
    table = environment.observe(SLOT)["objects"][0]
    world = environment.world(0)
    ego = world.ego
    distances_m = np.hypot(world.others["x"] - ego["x"], world.others["y"] - ego["y"])
    near = world.others[distances_m.argsort()][: (distances_m <= 50).sum()]
    rows = table[np.isin(kinds_in(table), ["vehicle", "pedestrian"])]
    signals = sum("light" in kind for kind in kinds_in(table))
    assert len(rows) == min(len(near), count - signals) > 0
    for row, actor in zip(rows, near, strict=False):
        turn = actor["yaw"] - ego["yaw"]
        assert row[1:3] == pytest.approx(to_local(actor["x"], actor["y"], ego["x"], ego["y"], ego["yaw"]), abs=1e-3)
        assert row[4:6] == pytest.approx((2 * actor["half_length"], 2 * actor["half_width"]))
        assert row[6:] == pytest.approx((actor["speed"] * np.cos(turn), actor["speed"] * np.sin(turn)), abs=1e-3)
    assert not table[len(rows) + signals :].any()


def test_the_route_and_its_light_agree_with_the_experts_labels():
    cars = gymnasium.make("coach_ext/Town-v0", suite=route_file((THROUGH, "")), sensors={"objects": Objects()})
    observation, info = cars.reset(seed=0)
    seen = set()
    for _ in range(550):
        table = observation["objects"]
        np.testing.assert_allclose(table[:10, 1:3], info["route_ahead"], atol=0.1)
        lights = [kind for kind in kinds_in(table) if kind.endswith("light")]
        if info["light_state"] < 3 and info["light_distance"] > -3:
            assert lights == [("green_light", "yellow_light", "red_light")[info["light_state"]]]
            seen.update(lights)
        observation, _, _, _, info = cars.step(info["expert_action"])
    assert {"green_light", "red_light"} <= seen


def test_a_stop_sign_is_listed_until_the_car_has_stood_at_it():
    cars = gymnasium.make_vec("coach_ext/Town-v0", 12, town="Town07", sensors={"o": Objects(range_m=8)})
    observations, infos = cars.reset(seed=0)
    had_sign = np.zeros(12, bool)
    speeds_when_gone = []
    for _ in range(250):
        observations, _, _, _, infos = cars.step(infos["expert_action"])
        has_sign = (observations["o"][..., 0] == Objects.KINDS.index("stop_sign")).any(axis=1)
        speeds_when_gone += observations["measurements"][had_sign & ~has_sign & ~infos["episode_start"], 0].tolist()
        had_sign = has_sign
    assert speeds_when_gone
    assert max(speeds_when_gone) < 0.1


def test_the_view_from_above_has_each_object_where_the_table_has_it():
    view = BirdsEyeView(ahead_m=40, behind_m=20, aside_m=30, cell_m=0.25)
    observations = in_traffic(view=view, objects=Objects(count=200)).observe(SLOT)
    planes = dict(zip(view.CHANNELS, np.moveaxis(observations["view"][0], 2, 0), strict=True))
    found = set()
    for kind, row in zip(kinds_in(observations["objects"][0]), observations["objects"][0], strict=True):
        channel = {"vehicle": "vehicles", "pedestrian": "pedestrians", "route": "route"}.get(kind)
        if channel and -19 < row[1] < 39 and abs(row[2]) < 29:
            cell = int((40 - row[1]) / 0.25), int((30 + row[2]) / 0.25)
            assert planes[channel][cell] == 255
            found.add(channel)
            if kind == "vehicle":
                assert planes["road"][cell] == 255
                assert planes["speed"][cell] == pytest.approx(8 * np.hypot(*row[6:]), abs=1)
    assert found == {"vehicles", "pedestrians", "route"}
    assert 0.05 < planes["road"].mean() / 255 < 0.5


class Follower:
    sensors = {"objects": Objects(), "view": BirdsEyeView(cell_m=2)}  # noqa: RUF012

    def act(self, observation):
        assert observation["objects"][:, 0].all()
        return coach_ext.PathFollower().follow(observation["objects"][:10, 1:3], 8, observation["measurements"])


def test_a_drivers_scores_say_everywhere_that_it_is_privileged():
    routes = route_file((STREET, f"<scenarios>{scenario('ParkedObstacleTwoWays')}</scenarios>"))
    results = coach_ext.benchmark(Follower, LeaderboardSuite(routes, rules="bench2drive"), "out")
    label = "built-in simulator, not CARLA; privileged driver"
    assert [(row["backend_label"], row["privileged"]) for row in results.summary] == [(label, True)]
    assert label in Path("out/results.json").read_text()
    assert not json.loads(Path("out/results.json").read_text())["eligible"]
    coach_ext.benchmark("forward", LeaderboardSuite(routes, rules="bench2drive"), "plain")
    assert not coach_ext.read_benchmark("plain").episodes[0]["privileged"]
    for output in ("table.tex", "table.md", "table.csv"):
        coach("compare", "plain", "out", "-o", output)
        assert "privileged driver" in Path(output).read_text()
    assert any(record["difference"] is not None for record in coach_ext.compare(["plain", "out"]))
    assert label in coach_ext.write_report("out", videos=1).read_text()


def test_a_preset_takes_objects_and_its_policy_stays_privileged(tmp_path):
    coach("collect", "-p", TINY_PRESET, "-o", "data", "-cp", ON_OBJECTS, "--frames", 200)
    run, outcome = train(tmp_path / "runs", "data", ON_OBJECTS)
    assert "privileged driver" in outcome.output
    assert "privileged driver" in json.loads((run / "result.json").read_text())["backend_label"]
    frame = coach_ext.open_dataset("data")[0]
    frame["objects"][6:] = 0
    policy = coach_ext.load_policy(run)
    np.testing.assert_array_equal(policy.act(frame | {"objects": frame["objects"][:6]}), policy.act(frame))
    coach("export", run, "-o", "planner.onnx")
    suite = coach_ext.load_preset(TINY_PRESET).env_params.experiment_suite
    assert coach_ext.benchmark("planner.onnx", suite, "out").episodes[0]["privileged"]
    assert "privileged sensor" in refusal("export", run, "--to", "leaderboard", "-o", "agent")
    farther = ON_OBJECTS.replace("count=4", "count=4, range_m=99")
    assert "differs in range_m" in refusal("check", TINY_PRESET, "--dataset", "data", "-cp", farther)


def test_a_camera_that_no_embedder_takes_is_not_recorded_whole():
    overrides = f"{ON_OBJECTS}; agent_params.input_filter=InputFilter()"
    frames = coach_ext.collect(TINY_PRESET, "data", frames=10, overrides=overrides)
    assert frames[0]["forward_camera"].shape == (88, 200, 3)


def test_a_wrong_sensor_is_refused():
    with pytest.raises(InputError, match="no multiple"):
        gymnasium.make("coach_ext/Town-v0", sensors={"view": BirdsEyeView(cell_m=0.7)})
