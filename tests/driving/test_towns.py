"""Real road networks: the later towns, and maps of one's own."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest

import coach_ext
from coach_ext import DrivingSuite, DrivingTask, InputError, RecordingParameters
from coach_ext.benchmarks.episode import count_infractions
from coach_ext.benchmarks.random_episodes import random_episodes
from coach_ext.benchmarks.suites import suite_episodes
from coach_ext.core.driving_spaces import ALL_COMMAND_NAMES, camera_space
from coach_ext.driving.geometry import distance_to_box
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads.ground import build_ground, edge_distance_at
from coach_ext.driving.roads.lanes import STOP_SIGN
from coach_ext.driving.roads.opendrive import load_town
from coach_ext.driving.roads.route import route_through
from coach_ext.driving.roads.town import BUILT_IN_TOWNS, baked_town
from coach_ext.driving.world import RED, Pose, Scene
from coach_ext.simulator.backend import Simulator
from coach_ext.simulator.facts import MOST_BAKED_LIGHTS
from coach_ext.simulator.rendering import faces
from coach_ext.simulator.scenery import build_scenery
from coach_ext.simulator.styles import style_of
from tests.driving import maps
from tests.support import TINY_PRESET, Constant, coach, drive, refusal, shared

SLOT, STANDING = np.zeros(1, int), np.array([[0, 0, 1.0]])


@pytest.fixture
def xodr(tmp_path):
    pytest.importorskip("carla")
    return tmp_path / "map.xodr"


def driven(path, routes, seeds=(0,), **options):
    suite = DrivingSuite("Own", path, [DrivingTask("empty", routes)], weathers=[1], extra_time_s=30)
    episodes = [entry.episode for seed in seeds for entry in suite_episodes(suite, seed)]
    return drive(load_town(path), episodes, **options)


def is_clean(result):
    return result.outcome == "arrived" and not result.red_lights and not any(count_infractions(result.trace).values())


def speeds_of(result):
    return 10 * np.hypot(np.diff(result.trace["pos_x"]), np.diff(result.trace["pos_y"]))


def expert_on_random_routes(name, count):
    episodes = itertools.islice(random_episodes(town := baked_town(name), RecordingParameters(), 0, "test"), count)
    results = drive(town, episodes)
    assert sum(result.red_lights for result in results) == 0
    assert sum(result.trace["collision_other"][-1] for result in results) == 0
    assert np.mean([result.outcome == "arrived" for result in results]) >= 0.85
    assert sum(result.green_lights for result in results) > count / 4


@pytest.mark.parametrize("name", ["Town07", "Town10HD"])
def test_the_expert_runs_no_red_light_and_hits_no_scenery(name):
    expert_on_random_routes(name, 12)


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN_TOWNS)
def test_the_expert_runs_no_red_light_and_hits_no_scenery_on_100_routes(name):
    expert_on_random_routes(name, 100)


def test_the_classic_towns_keep_the_digests_that_stored_results_hold():
    assert [baked_town(name).digest[:8] for name in ("Town01", "Town02")] == ["3862e914", "a8840656"]


@pytest.mark.parametrize(("name", "signalled"), [("Town03", 11), ("Town05", 15), ("Town10HD", 5)])
def test_a_town_has_the_signalled_junctions_of_its_sources(name, signalled):
    assert (baked_town(name).junctions["light_count"] > 0).sum() == signalled


def test_every_town_fits_the_simulators_arrays_and_has_a_look_of_its_own():
    towns = list(map(baked_town, BUILT_IN_TOWNS))
    assert max(max(len(town.lights), len(town.junctions)) for town in towns) <= MOST_BAKED_LIGHTS
    assert len(set(map(style_of, towns))) == 8


def test_a_later_town_is_what_the_tool_bakes(xodr):
    from tools.bake_town import bake_later_town

    baked = json.loads(
        bake_later_town(shared("towns/Town10HD.xodr"), shared("towns/stoplines/Town10HD_stoplines.json"), None)
    )
    for lane, record in zip(baked["lanes"], baked_town("Town10HD").records, strict=True):
        assert (lane["exits"], lane.get("sign", 0), bool(lane["light"])) == (
            record.exits,
            record.sign,
            bool(record.light),
        )


@pytest.mark.parametrize(
    "place", [{"height_m": 5.5}, {}, {"s": 19, "right_m": 5}], ids=["overhead", "on the lane", "beyond"]
)
def test_a_light_is_judged_at_the_stop_line_and_nothing_solid_stands_on_a_lane(xodr, place):
    town = load_town(path := maps.straight(xodr, signals=[maps.signal(1, **place)]))
    props = build_scenery(town, build_ground(town), 0, style_of(town))
    assert min(distance_to_box(x, y, prop) for prop in props for x, y in town.points[::8, :2]) > 1.75
    routes = [((20, 1.75, 0), (190, 1.75, 0))]
    assert [(is_clean(result), result.green_lights) for result in driven(path, routes, range(6))] == [(True, 1)] * 6
    heedless = [
        item for item in driven(path, routes, range(6), driver=lambda _: Constant(0, 0.6, 0)) if item.red_lights
    ]
    assert heedless
    # The tail is 2.35 m behind the centre.
    assert [item.trace["pos_x"][item.red_light_steps[0]] for item in heedless] == pytest.approx(
        [102.7] * len(heedless), abs=0.4
    )


def test_one_streets_lanes_share_a_phase(xodr):
    town = load_town(path := maps.straight(xodr, 3, [maps.signal(lane, right_m=11 + lane) for lane in (1, 2, 3)]))
    assert town.lanes["light"][town.lanes["light"] >= 0].tolist() == [0, 0, 0]
    assert all(map(is_clean, driven(path, [((60, y, 0), (160, y, 0)) for y in (1.75, 5.25, 8.75)], range(3))))


def test_a_waiting_car_sees_its_light(xodr):
    town = load_town(maps.straight(xodr, 3, [maps.signal(1, height_m=5.5)]))
    simulator = Simulator(town, {"camera": camera_space(height=150, width=200)}, 1)
    for lane in town.lanes[town.lanes["light"] == 0]:
        simulator.reset(0, Scene(Pose(*town.points[lane["first"] + int(2 * lane["stop"])])))
        simulator.world(0).lights[:] = RED
        red, green, _ = simulator.images(SLOT)["camera"][0, :50].T.astype(int)
        assert ((red > 200) & (green < 80)).sum() > 10


def test_a_ring_road_closes(xodr):
    (result,) = driven(maps.ring(xodr), [((-51.75, -50, 90), (51.75, -50, -90))])
    assert is_clean(result)
    assert result.progress_m == pytest.approx(np.pi * 51.75, abs=1)


def test_a_map_may_have_a_namespace_and_words_for_ids(xodr):
    text = Path(maps.straight(xodr)).read_text().replace("<OpenDRIVE>", '<OpenDRIVE xmlns="http://code.asam.net/x">')
    text = re.sub(r'((?:elementId|Road|junction)=|(?:junction|length="\d+") id=)"(\d)"', r'\1"road \2"', text)
    (other := xodr.with_name("words.xodr")).write_text(text)
    assert text.count('"road ') == 13
    (result,) = driven(str(other), [((50, 1.75, 0), (150, 1.75, 0))])
    assert is_clean(result)


def test_a_junction_may_have_the_id_of_a_road(xodr):
    xodr.write_text(Path(maps.straight(xodr)).read_text().replace('"9"', '"2"'))
    (result,) = driven(str(xodr), [((50, 1.75, 0), (150, 1.75, 0))])
    assert is_clean(result)


def test_a_map_in_utm_coordinates_is_refused(xodr):
    xodr.write_text(Path(maps.straight(xodr)).read_text().replace('y="0"', 'y="5420000"'))
    with pytest.raises(InputError, match="5,420 km from its origin"):
        load_town(str(xodr))


def test_the_expert_halts_at_a_stop_sign_and_keeps_to_the_limit(xodr):
    path = maps.straight(xodr, signals=[maps.signal(1, "206", right_m=5)], limit_kmh=18)
    assert (load_town(path).lanes["sign"] == STOP_SIGN).sum() == 1
    (result,) = driven(path, [((50, 1.75, 0), (150, 1.75, 0))])
    assert is_clean(result)
    assert 94 < result.trace["pos_x"][1:][speeds_of(result) < 0.05].max() < 100 - 2.35
    assert speeds_of(result).max() == pytest.approx(5, abs=0.4)


def test_a_route_changes_lanes_and_says_so_only_to_those_who_ask(xodr):
    town = load_town(path := maps.straight(xodr, 3, mark="broken"))
    navigator, commands = Navigator(town, town.place((2, 1.75, 0)), town.place((200, 8.75, 0))), []
    for pose in navigator.route.points:
        navigator.update(*pose)
        commands.append((ALL_COMMAND_NAMES[navigator.command_with_changes], ALL_COMMAND_NAMES[navigator.command]))
    assert set(commands) == {("follow", "follow"), ("change_right", "follow"), ("straight", "straight")}
    assert [round(item.leave_m - item.enter_m) for item in navigator.route.changes] == [24, 24]
    assert all(map(is_clean, driven(path, [((2, 1.75, 0), (200, 8.75, 0)), ((2, 8.75, 0), (90, 1.75, 0))])))


@pytest.mark.parametrize(("mark", "share"), [("broken", 0.5), ("solid", 1.0)])
def test_lines_are_painted_and_crossed_as_the_map_marks_them(xodr, mark, share):
    town = load_town(maps.straight(xodr, 2, mark=mark))
    assert (town.changes >= 0).any() == (mark == "broken")
    above = coach_ext.Camera(
        pitch_deg=-90, up_m=24, fov_deg=90, forward_m=0, height=480, width=480, kind="segmentation"
    )
    (simulator := Simulator(town, {"camera": above.space}, 1)).reset(0, Scene(Pose(50, 3.5, 0)))
    painted = simulator.images(SLOT)["camera"][0, :, 236:244, 0] == faces.ROAD_LINE
    assert painted.any(axis=1).mean() == pytest.approx(share, abs=0.03)


def test_the_traffic_changes_lanes_and_its_cars_do_not_meet():
    town = baked_town("Town10HD")
    (simulator := Simulator(town, {}, 1)).reset(0, Scene(Pose(*town.points[0] + (0, -300, 0)), cars=80))
    cars, changing, nearest_m, speeds = simulator.world(0).others, set(), [], []
    for _ in range(1200):
        simulator.step(SLOT, STANDING)
        changing |= set(np.flatnonzero(simulator._worlds.agents["aside"][0]).tolist())
        places = cars["x"] + 1j * cars["y"]
        nearest_m.append(np.abs(places[:, None] - places)[np.triu_indices(80, 1)].min())
        speeds.append(cars["speed"].mean())
    assert len(changing) > 5
    assert min(nearest_m) > 1.9
    assert np.mean(speeds[-300:]) > 1.5


def test_roads_that_cross_on_two_levels_do_not_meet():
    town = baked_town("Town05")
    levels = town.roads.overpass_levels
    lower, upper = (town.points[levels == level] for level in (-1, 1))
    beneath = lower[np.abs((lower[:, :2] @ [1, 1j])[:, None] - upper[::4, :2] @ [1, 1j]).min(axis=1).argmin()]
    aside = upper[np.abs(np.hypot(*(upper[:, :2] - beneath[:2]).T) - 20).argmin(), :2]
    assert edge_distance_at(build_ground(town, 1), aside) < 0 < edge_distance_at(build_ground(town, -1), aside)
    (simulator := Simulator(town, {}, 1)).reset(0, Scene(Pose(*beneath), cars=400))
    world, passed_over = simulator.world(0), 0
    for _ in range(600):
        simulator.step(SLOT, STANDING)
        away = world.others[simulator._worlds.agents["is_away"][0, :400]]
        passed_over += (np.hypot(away["x"] - 1e5 - beneath[0], away["y"] - beneath[1]) < 3).sum()
        near = world.others[np.hypot(world.others["x"] - beneath[0], world.others["y"] - beneath[1]) < 15]
        assert (np.abs(np.cos(near["yaw"] - beneath[2])) > 0.8).all()
    assert passed_over
    assert world.player["collision_vehicles"] == 0


def test_a_recording_goes_through_its_towns_with_all_six_commands():
    changes = (
        "env_params.lane_change_commands=True; agent_params.memory.num_classes=6; "
        "env_params.recording.scenarios_per_km=5; "
        "agent_params.network_wrappers['main'].heads_parameters=[RegressionHeadParameters()]; "
        "agent_params.network_wrappers['main'].batch_size=6; env_params.recording.towns=['Town10HD', 'Town07']"
    )
    coach("collect", "-p", TINY_PRESET, "-o", "two", "--frames", 2400, "-cp", changes)
    dataset = coach_ext.open_dataset("two")
    frames = [dataset[index] for index in range(0, len(dataset), 4)]
    assert {int(frame["high_level_command"]) for frame in frames} >= {0, 1, 2, 3, 5}
    for name in ("Town10HD", "Town07"):
        distances_m, _ = baked_town(name)._tree.query(
            [(*f["pose"][:2], 4 * np.cos(f["pose"][2]), 4 * np.sin(f["pose"][2])) for f in frames]
        )
        assert 0.25 < (distances_m < 2.5).mean() < 0.8
    assert "Did you mean 'Town10HD'" in refusal("check", TINY_PRESET, "-cp", "env_params.recording.towns=['Town10']")


def test_routes_that_nothing_announces_a_change_on_have_none():
    def changes(**options):
        episodes = itertools.islice(
            random_episodes(town := baked_town("Town10HD"), RecordingParameters(), 0, "test", **options), 12
        )
        return sum(len(route_through(town, episode.scene.route.keypoints).changes) for episode in episodes)

    assert changes(changes_lanes=False) == 0 < changes()


def test_carla_path_learns_nothing_in_town05():
    towns = coach_ext.load_preset("CARLA_Path").env_params.recording.towns
    assert set(towns) == set(BUILT_IN_TOWNS) - {"Town05", "Town02"}
