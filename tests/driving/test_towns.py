"""Real road networks: the built-in towns, and maps of one's own."""

import itertools
import json
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import coach_ext
from coach_ext import DrivingSuite, DrivingTask, InputError, RecordingParameters
from coach_ext.benchmarks.corl2017.infractions import events_in
from coach_ext.benchmarks.corl2017.protocols import CORL2017
from coach_ext.benchmarks.criteria import RedLights
from coach_ext.benchmarks.events import GREEN_LIGHT, RED_LIGHT
from coach_ext.benchmarks.protocols import FAMILIES, for_practice
from coach_ext.benchmarks.random_episodes import RandomEpisodes
from coach_ext.benchmarks.record import ARRIVED, step_lengths_m
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.core.command_timing import COMMAND_TIMINGS
from coach_ext.core.driving_spaces import (
    ALL_COMMAND_NAMES,
    CHANGE_RIGHT,
    COMMAND,
    FOLLOW,
    LEFT,
    POSE,
    RIGHT,
    STRAIGHT,
    camera_space,
)
from coach_ext.driving.experts.drivers import Expert
from coach_ext.driving.geometry import distance_to_box
from coach_ext.driving.labels import ROAD_LINE
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads.ground import build_ground, edge_distance_at
from coach_ext.driving.roads.land import WHOLE_TOWN
from coach_ext.driving.roads.lanes import POINT_SPACING_M, STOP_SIGN
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.roads.relations import heading_key
from coach_ext.driving.roads.route import plan_route, route_through
from coach_ext.driving.roads.town import BAKED_FOLDER, BAKED_TOWNS, CARLA08_TOWNS, baked_town
from coach_ext.driving.world import HALF_LENGTH_M, RED, Pose, Scene
from coach_ext.filters.pipeline import Pipeline
from coach_ext.simulator.backend import Simulator
from coach_ext.simulator.setting import Scenery
from coach_ext.simulator.state import AWAY_M, one_world
from coach_ext.simulator.styles import style_of
from tests.driving import maps
from tests.support import TINY_PRESET, Constant, coach, drive, refusal, shared

FIRST_SLOT = np.zeros(1, int)
FULL_BRAKE = np.array([[0, 0, 1.0]])
#: On `maps.straight`: the x of the stop line, and a start and a goal on either side of the junction.
STOP_LINE_M = 100
ACROSS_THE_JUNCTION = ((50, 1.75, 0), (150, 1.75, 0))


@pytest.fixture
def xodr(tmp_path):
    """The path for a map of one's own."""
    pytest.importorskip("carla")
    return tmp_path / "map.xodr"


def judging_lights(protocol, judged_at):
    """Return a protocol that judges a light when this end of the car, "nose" or "tail", crosses the stop line."""
    criteria = [RedLights(judged_at) if isinstance(item, RedLights) else item for item in protocol.criteria]
    return replace(protocol, criteria=tuple(criteria))


def drive_routes(path, routes, seeds=(0,), driver=Expert, judged_at="nose"):
    """Return the records of driving each pair of a start and a goal on a map, once for each seed."""
    suite = DrivingSuite("Own", path, [DrivingTask("empty", routes)], weathers=[1], extra_time_s=30)
    protocol = judging_lights(CORL2017, judged_at)
    episodes = [replace(episode, protocol=protocol) for seed in seeds for episode in suite_plan(suite).episodes(seed)]
    return drive(load_town(path), episodes, driver)


def is_clean(record):
    """Say whether the car arrived without an infraction, both by our criteria and by CARLA 0.8's own count."""
    return record.outcome == ARRIVED and not any(record.infractions.values()) and not events_in(record.trace)


def random_episodes(town, protocol, count, changes_lanes=True):
    routes = RandomEpisodes(protocol, RecordingParameters(), changes_lanes=changes_lanes)
    return list(itertools.islice(routes.series(town, 0, "test"), count))


def simulator_at(town, scene, camera=None):
    """Return a simulator whose only slot has begun a scene. Its sensor "camera" has this space, if one is given."""
    sensors = {"camera": Pipeline(camera, {})} if camera else {}
    simulator = Simulator(town, sensors, 1)
    simulator.reset(0, scene)
    return simulator


def picture_from(simulator):
    return simulator.readings(FIRST_SLOT)["camera"][0]


def places_of(actors):
    return np.column_stack([actors["x"], actors["y"]])


def check_expert_on_random_routes(name, family, count):
    town = baked_town(name)
    protocol = for_practice(FAMILIES[family], collision_ends=False)
    if family == "Leaderboard":
        protocol = judging_lights(protocol, "tail")  # Practice goes by the nose, but the Leaderboard itself does not.
    records = drive(town, random_episodes(town, protocol, count))
    assert sum(record.count(RED_LIGHT) for record in records) == 0
    assert sum(record.trace["collision_other"][-1] for record in records) == 0
    assert np.mean([record.outcome == ARRIVED for record in records]) >= 0.85
    assert sum(record.count(GREEN_LIGHT) for record in records) > count / 4


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("Town07", "Leaderboard"),
        ("Town10HD", "Leaderboard"),
        ("Town07", "CoRL2017"),  # It has a street that is shorter than half a car.
        ("Town10HD", "CoRL2017"),
    ],
)
def test_the_expert_runs_no_red_light_and_hits_no_scenery(name, family):
    check_expert_on_random_routes(name, family, 12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "family"),
    [
        *((name, "CoRL2017") for name in CARLA08_TOWNS),
        *((name, "Leaderboard") for name in BAKED_TOWNS),
    ],
)
def test_the_expert_runs_no_red_light_and_hits_no_scenery_on_100_routes(name, family):
    check_expert_on_random_routes(name, family, 100)


@pytest.mark.parametrize(("name", "signalled"), [("Town03", 11), ("Town05", 15), ("Town10HD", 5)])
def test_a_town_has_the_signalled_junctions_of_its_sources(name, signalled):
    assert (baked_town(name).junctions["phase_count"] > 0).sum() == signalled


def test_a_simulator_for_the_smallest_town_makes_room_for_the_lights_of_another():
    simulator = Simulator(baked_town("Town02"), {}, 2)
    simulator.reset(0, Scene(baked_town("Town02").spots[0]))
    lights = simulator.world(0).lights.tolist()
    simulator.reset(1, Scene(Pose(*baked_town("Town05").points[0]), town="Town05"))
    assert simulator.world(0).lights.tolist() == lights
    assert len(simulator.world(1).lights) == len(baked_town("Town05").lights) > len(lights)


def test_every_town_has_a_look_of_its_own():
    assert len({style_of(baked_town(name)) for name in BAKED_TOWNS}) == 8


def test_a_later_town_is_what_the_tool_bakes():
    pytest.importorskip("carla")
    from tools.bake_town import bake_later_town

    assert json.loads(bake_later_town("Town10HD", shared("towns/stop_triggers.csv"))) == json.loads(
        (BAKED_FOLDER / "Town10HD.json").read_text()
    )


at_each_place_of_a_light = pytest.mark.parametrize(
    "light",
    [maps.signal(1, height_m=5.5), maps.signal(1), maps.signal(1, s=19, right_m=5)],
    ids=["overhead", "on the lane", "beyond"],
)


@at_each_place_of_a_light
def test_nothing_solid_stands_on_a_lane(xodr, light):
    town = load_town(maps.straight(xodr, signals=[light]))
    props = Scenery(town, WHOLE_TOWN, 0, is_randomised=False).props
    clearances_m = [distance_to_box(x, y, prop) for prop in props for x, y in town.points[::8, :2]]
    assert min(clearances_m) > maps.LANE_WIDTH_M / 2


@at_each_place_of_a_light
@pytest.mark.parametrize(("judged_at", "ahead_of_centre_m"), [("nose", HALF_LENGTH_M), ("tail", -HALF_LENGTH_M)])
def test_a_light_is_judged_at_the_stop_line(xodr, light, judged_at, ahead_of_centre_m):
    path = maps.straight(xodr, signals=[light])
    routes = [((20, 1.75, 0), (190, 1.75, 0))]
    by_expert = drive_routes(path, routes, range(6), judged_at=judged_at)
    assert [is_clean(record) for record in by_expert] == [True] * 6
    assert [record.count(GREEN_LIGHT) for record in by_expert] == [1] * 6

    heedless = drive_routes(path, routes, range(6), driver=lambda _: Constant(0, 0.6, 0), judged_at=judged_at)
    judged_x = [
        record.trace["pos_x"][event.step] + ahead_of_centre_m
        for record in heedless
        for event in record.events
        if event.kind == RED_LIGHT
    ]
    assert judged_x
    # It is judged in the first step beyond the line, and a step is up to 0.75 m long.
    assert judged_x == pytest.approx([STOP_LINE_M + 0.35] * len(judged_x), abs=0.4)


@pytest.mark.parametrize("judged_at", ["nose", "tail"])
def test_one_streets_lanes_share_a_phase(xodr, judged_at):
    lanes = (1, 2, 3)
    path = maps.straight(xodr, 3, [maps.signal(lane, right_m=11 + lane) for lane in lanes])
    lights = load_town(path).lanes["light"]
    assert lights[lights >= 0].tolist() == [0, 0, 0]
    routes = [((60, y, 0), (160, y, 0)) for y in map(maps.middle_of_lane_m, lanes)]
    assert all(map(is_clean, drive_routes(path, routes, range(3), judged_at=judged_at)))


def test_a_waiting_car_sees_its_light(xodr):
    town = load_town(maps.straight(xodr, 3, [maps.signal(1, height_m=5.5)]))
    governed_lanes = town.lanes[town.lanes["light"] == 0]
    assert len(governed_lanes) == 3
    for lane in governed_lanes:
        stopping_point = lane["first"] + int(lane["stop"] / POINT_SPACING_M)
        scene = Scene(Pose(*town.points[stopping_point]))
        simulator = simulator_at(town, scene, camera_space(height=150, width=200))
        simulator.world(0).lights[:] = RED
        top_third = picture_from(simulator)[:50]
        is_bright_red = (top_third[..., 0] > 200) & (top_third[..., 1] < 80)
        assert is_bright_red.sum() > 10


def test_a_ring_road_closes(xodr):
    radius_m = maps.RING_RADIUS_M + maps.middle_of_lane_m(1)
    start = (-radius_m, -maps.RING_RADIUS_M, 90)
    goal = (radius_m, -maps.RING_RADIUS_M, -90)
    (record,) = drive_routes(maps.ring(xodr), [(start, goal)])
    assert is_clean(record)
    assert record.progress_m == pytest.approx(np.pi * radius_m, abs=1)


def test_a_map_may_have_a_namespace_and_words_for_ids(xodr):
    text = Path(maps.straight(xodr)).read_text()
    text = text.replace("<OpenDRIVE>", '<OpenDRIVE xmlns="http://code.asam.net/x">')
    reference = r"(?:elementId|Road|junction)="
    own_id = r'(?:junction|length="\d+") id='
    text = re.sub(rf'({reference}|{own_id})"(\d)"', r'\1"road \2"', text)
    assert text.count('"road ') == 13
    xodr.write_text(text)
    (record,) = drive_routes(str(xodr), [ACROSS_THE_JUNCTION])
    assert is_clean(record)


def test_a_junction_may_have_the_id_of_a_road(xodr):
    text = Path(maps.straight(xodr)).read_text()
    xodr.write_text(text.replace('"9"', '"2"'))
    (record,) = drive_routes(str(xodr), [ACROSS_THE_JUNCTION])
    assert is_clean(record)


def test_a_map_in_utm_coordinates_is_refused(xodr):
    text = Path(maps.straight(xodr)).read_text()
    xodr.write_text(text.replace('y="0"', 'y="5420000"'))
    with pytest.raises(InputError, match="5,420 km from its origin"):
        load_town(str(xodr))


def test_the_expert_halts_at_a_stop_sign_and_keeps_to_the_limit(xodr):
    path = maps.straight(xodr, signals=[maps.signal(1, maps.STOP_SIGN_TYPE, right_m=5)], limit_kmh=18)
    assert (load_town(path).lanes["sign"] == STOP_SIGN).sum() == 1
    (record,) = drive_routes(path, [ACROSS_THE_JUNCTION])
    assert is_clean(record)
    speeds_mps = step_lengths_m(record.trace) / record.step_s
    last_halt_m = record.trace["pos_x"][1:][speeds_mps < 0.05].max()
    assert 94 < last_halt_m < STOP_LINE_M - HALF_LENGTH_M
    limit_mps = 18 / 3.6
    assert speeds_mps.max() == pytest.approx(limit_mps - 3 / 3.6, abs=0.2)  # The expert keeps 3 km/h below the limit.


def test_a_route_changes_lanes_and_says_so_only_to_those_who_ask(xodr):
    town = load_town(maps.straight(xodr, 3, mark="broken"))
    navigator = Navigator(town, town.place((2, 1.75, 0)), town.place((200, 8.75, 0)), COMMAND_TIMINGS["Leaderboard"])
    commands = set()
    for pose in navigator.route.points:
        navigator.update(*pose)
        commands.add((ALL_COMMAND_NAMES[navigator.command_with_changes], ALL_COMMAND_NAMES[navigator.command]))
    assert commands == {("follow", "follow"), ("change_right", "follow"), ("straight", "straight")}
    assert [round(change.leave_m - change.enter_m) for change in navigator.route.changes] == [24, 24]


def test_the_expert_changes_lanes_to_either_side(xodr):
    to_the_right = ((2, 1.75, 0), (200, 8.75, 0))
    to_the_left = ((2, 8.75, 0), (90, 1.75, 0))
    assert all(map(is_clean, drive_routes(maps.straight(xodr, 3, mark="broken"), [to_the_right, to_the_left])))


@pytest.mark.parametrize(("mark", "painted_share"), [("broken", 0.5), ("solid", 1.0)])
def test_lines_are_painted_and_crossed_as_the_map_marks_them(xodr, mark, painted_share):
    town = load_town(maps.straight(xodr, 2, mark=mark))
    assert (town.changes >= 0).any() == (mark == "broken")
    from_above = coach_ext.Camera(
        pitch_deg=-90, up_m=24, fov_deg=90, forward_m=0, height=480, width=480, kind="segmentation09"
    )
    between_the_lanes = Pose(50, maps.LANE_WIDTH_M, 0)
    labels = picture_from(simulator_at(town, Scene(between_the_lanes), from_above.space))
    is_row_painted = (labels[:, 236:244, 0] == ROAD_LINE).any(axis=1)
    under_the_car = np.s_[210:270]
    assert np.delete(is_row_painted, under_the_car).mean() == pytest.approx(painted_share, abs=0.03)


def test_the_traffic_changes_lanes_and_its_cars_do_not_meet():
    town = baked_town("Town10HD")
    out_of_the_way = Pose(*town.points[0] + (0, -300, 0))
    simulator = simulator_at(town, Scene(out_of_the_way, cars=80))
    world = one_world(simulator.table.worlds, 0)
    assert len(world.cars) == 80
    has_changed_lanes = np.zeros(80, bool)
    least_gaps_m = []
    mean_speeds_mps = []
    for _ in range(1200):
        simulator.step(FIRST_SLOT, FULL_BRAKE)
        has_changed_lanes |= world.car_intents["aside"] != 0
        least_gaps_m.append(pdist(places_of(world.cars)).min())
        mean_speeds_mps.append(world.cars["speed"].mean())
    assert has_changed_lanes.sum() > 5
    assert min(least_gaps_m) > 1.9
    assert np.mean(mean_speeds_mps[-300:]) > 1.5


def pose_beneath_an_overpass(town):
    lower = town.points[town.roads.overpass_levels == -1]
    upper = town.points[town.roads.overpass_levels == 1]
    to_upper_road_m = cdist(lower[:, :2], upper[::4, :2]).min(axis=1)
    return Pose(*lower[to_upper_road_m.argmin()])


def test_the_ground_beneath_an_overpass_lacks_the_upper_road():
    town = baked_town("Town05")
    beneath = pose_beneath_an_overpass(town)
    upper = town.points[town.roads.overpass_levels == 1, :2]
    from_crossing_m = np.hypot(*(upper - beneath[:2]).T)
    on_upper_road = upper[np.abs(from_crossing_m - 20).argmin()]
    assert edge_distance_at(build_ground(town, 1), on_upper_road) < 0
    assert edge_distance_at(build_ground(town, -1), on_upper_road) > 0


def test_cars_that_cross_on_two_levels_do_not_meet():
    town = baked_town("Town05")
    beneath = pose_beneath_an_overpass(town)
    simulator = simulator_at(town, Scene(beneath, cars=400))
    world = one_world(simulator.table.worlds, 0)
    has_car_passed_over = False
    for _ in range(600):
        simulator.step(FIRST_SLOT, FULL_BRAKE)
        above = world.cars[world.car_intents["is_away"]]
        has_car_passed_over |= (np.hypot(above["x"] - AWAY_M - beneath.x, above["y"] - beneath.y) < 3).any()
        near = world.cars[np.hypot(world.cars["x"] - beneath.x, world.cars["y"] - beneath.y) < 15]
        runs_along_lower_road = np.abs(np.cos(near["yaw"] - beneath.yaw)) > 0.8
        assert runs_along_lower_road.all()
        assert not simulator.world(0).contacts
    assert has_car_passed_over


def is_on_a_lane_of(town, pose):
    """Say whether a pose is near a lane that runs its way."""
    x, y, yaw = town.points[town.nearest_point(pose)]
    return math.dist((x, y, *heading_key(yaw)), (pose.x, pose.y, *heading_key(pose.yaw))) < 2.5


def test_a_recording_goes_through_its_towns_with_all_six_commands():
    overrides = [
        "env_params.lane_change_commands=True",
        "env_params.recording.scenarios_per_km=5",
        "env_params.recording.towns=['Town10HD', 'Town07']",
        "agent_params.memory.num_classes=6",
        "agent_params.network_wrappers['main'].heads_parameters=[RegressionHeadParameters()]",
        "agent_params.network_wrappers['main'].batch_size=6",
    ]
    coach("collect", "-p", TINY_PRESET, "-o", "two", "--frames", 4000, "-cp", "; ".join(overrides))
    dataset = coach_ext.open_dataset("two")
    frames = [dataset[index] for index in range(0, len(dataset), 4)]
    assert {int(frame[COMMAND]) for frame in frames} >= {FOLLOW, LEFT, RIGHT, STRAIGHT, CHANGE_RIGHT}
    for name in ("Town10HD", "Town07"):
        share_in_town = np.mean([is_on_a_lane_of(baked_town(name), Pose(*frame[POSE])) for frame in frames])
        assert 0.25 < share_in_town < 0.8


def test_a_misspelt_town_of_a_recording_is_refused():
    assert "Did you mean 'Town10HD'" in refusal("check", TINY_PRESET, "-cp", "env_params.recording.towns=['Town10']")


def route_of(town, episode):
    if episode.scene.route:
        return route_through(town, episode.scene.route.keypoints)
    return plan_route(town, episode.scene.start, episode.goal)


@pytest.mark.parametrize("family", FAMILIES)
def test_routes_that_nothing_announces_a_change_on_have_none(family):
    town = baked_town("Town10HD")

    def change_count(changes_lanes):
        episodes = random_episodes(town, FAMILIES[family], 12, changes_lanes)
        return sum(len(route_of(town, episode).changes) for episode in episodes)

    assert change_count(changes_lanes=False) == 0
    assert change_count(changes_lanes=True) > 0


def test_carla_path_learns_nothing_in_the_test_towns():
    towns = coach_ext.load_preset("CARLA_Path").env_params.recording.towns
    assert not set(towns) & {"Town02", "Town05", "Town13"}
