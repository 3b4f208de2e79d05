import dataclasses
import itertools
import math

import numpy as np
import pytest

from coach_ext import RecordingParameters, load_preset
from coach_ext.benchmarks.random_episodes import random_episodes
from coach_ext.core.driving_spaces import camera_space, corl2017_image_space
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.world import GREEN, RED, Pose, Scene
from coach_ext.graph.manager import plan_of
from coach_ext.simulator.backend import Simulator
from coach_ext.simulator.rendering import faces
from coach_ext.simulator.rendering.weather import WEATHERS

TOWN = baked_town("Town02")
START = Pose(*TOWN.points[TOWN.nearest_point(TOWN.spots[66])])
SLOT = np.zeros(1, int)


def opened(scenes, cameras):
    simulator = Simulator(TOWN, cameras, len(scenes))
    for slot, scene in enumerate(scenes):
        simulator.reset(slot, scene)
    return simulator


def pictures(scenes, space):
    return opened(scenes, {"camera": space}).images(np.arange(len(scenes)))["camera"]


@pytest.mark.parametrize("preset", ["CARLA_CIL", "CARLA_CIL_Lite"])
def test_rendering_what_the_filters_keep_agrees_with_filtering_the_whole_frame(preset):
    pipeline = plan_of(load_preset(preset)).pipelines["forward_camera"]
    scenes = [
        episode.scene for episode in itertools.islice(random_episodes(TOWN, RecordingParameters(), 0, "test"), 12)
    ]
    direct = pictures(scenes, pipeline.stored).astype(float)
    filtered = pipeline.reader(pipeline.raw)(pictures(scenes, pipeline.raw))
    error = np.abs(direct - filtered).mean()
    assert error < 0.02 * 255
    for axis, shift in itertools.product((1, 2), (-1, 1)):
        assert np.abs(np.roll(direct, shift, axis) - filtered).mean() > 1.5 * error


def test_depth_and_labels_follow_the_benchmarks_mounting():
    depth, labels = (pictures([Scene(START)], camera_space(name))[0, ..., 0] for name in ("depth", "segmentation"))
    focal, pitch = 400 / math.tan(math.radians(50)), math.radians(15)
    assert depth[300, 400] == pytest.approx(1.4 / math.sin(pitch), rel=0.01)
    assert (depth[0, 400], labels[0, 400]) == (1000, faces.NOTHING)
    kerb = round(400 + focal * 2.3 / depth[300, 400])
    assert (labels[300, kerb - 8], labels[300, kerb + 8]) == (faces.ROAD, faces.SIDEWALK)
    rows, columns = np.nonzero(labels[260:] == faces.ROAD_LINE)
    assert np.median((columns - 400) / focal * depth[260 + rows, columns]) == pytest.approx(-2, abs=0.05)
    assert {faces.BUILDING, faces.POLE, faces.VEGETATION} <= set(np.unique(labels))


def test_side_cameras_look_thirty_degrees_aside():
    for name, sign in (("left_camera", -1), ("right_camera", 1)):
        side = camera_space(name, 60, 80)
        yaw = START.yaw + sign * math.radians(30)
        turned = Pose(
            START.x + 2 * (math.cos(START.yaw) - math.cos(yaw)),
            START.y + 2 * (math.sin(START.yaw) - math.sin(yaw)),
            yaw,
        )
        difference = pictures([Scene(START)], side).astype(int) - pictures(
            [Scene(turned)], camera_space(height=60, width=80)
        )
        assert np.abs(difference).mean() < 0.1


@pytest.mark.parametrize(("car_m", "walker_m", "label"), [(10, 16, faces.VEHICLE), (16, 8, faces.PEDESTRIAN)])
def test_the_nearer_hides_the_farther(car_m, walker_m, label):
    simulator = opened([Scene(START, cars=1, walkers=1)], {"labels": camera_space("segmentation")})
    others = simulator.world(0).others
    others["x"], others["y"], others["yaw"] = START.x - np.array([car_m, walker_m]), START.y, START.yaw
    assert simulator.images(SLOT)["labels"][0, 228, 400, 0] == label


def test_a_waiting_car_sees_its_light_even_in_the_quick_starts_picture():
    entry = plan_of(load_preset("CARLA_CIL_Lite")).pipelines["forward_camera"].stored
    lanes = TOWN.lanes[TOWN.lanes["light"] >= 0]
    stops = lanes["first"] + lanes["stop"] / lanes["length"] * (lanes["last"] - lanes["first"])
    simulator = opened([Scene(Pose(*TOWN.points[int(stop)])) for stop in stops], {"camera": entry})
    images = []
    for state in (RED, GREEN):
        for slot in range(len(lanes)):
            simulator.world(slot).lights[:] = state
        images.append(simulator.images(np.arange(len(lanes)))["camera"].astype(int))
    assert ((images[0] - images[1])[..., 0].max(axis=(1, 2)) > 120).all()
    assert ((images[1] - images[0])[..., 1].max(axis=(1, 2)) > 120).all()


def test_every_weather_looks_different():
    images = pictures([Scene(START, weather) for weather in range(15)], corl2017_image_space()).astype(float)
    assert min(np.abs(first - second).mean() for first, second in itertools.combinations(images, 2)) > 1
    warmth = images[..., 0].mean(axis=(1, 2)) / images[..., 2].mean(axis=(1, 2))
    assert warmth[8:].min() > warmth[:8].max()


def test_weathers_follow_carlas_presets():
    carla = pytest.importorskip("carla")
    for weather in WEATHERS[1:]:
        real = getattr(carla.WeatherParameters, weather.name)
        expected = (
            real.sun_altitude_angle,
            real.cloudiness / 100,
            real.precipitation / 100,
            real.precipitation_deposits / 100,
        )
        assert weather[1:5] == pytest.approx(expected)


def test_the_distance_does_not_shimmer():
    """Flicker is the second difference over small moves. The yardstick is the same frames picked without averaging."""
    scenes = [Scene(Pose(START.x - 0.15 * step, START.y, START.yaw)) for step in range(8)]
    space = corl2017_image_space()
    ours, sharp = (
        pictures(scenes, space),
        pictures(scenes, dataclasses.replace(space, shape=(88 * 5, 1000, 3)))[:, 2::5, 2::5],
    )
    flicker = [np.abs(np.diff(images[:, 12:32, 80:120].astype(float), 2, axis=0)).mean() for images in (ours, sharp)]
    assert flicker[0] < flicker[1] / 2


def test_a_picture_does_not_depend_on_its_batch():
    scenes = [episode.scene for episode in itertools.islice(random_episodes(TOWN, RecordingParameters(), 0, "test"), 8)]
    np.testing.assert_array_equal(
        pictures(scenes, corl2017_image_space())[::-1], pictures(scenes[::-1], corl2017_image_space())
    )


def test_the_wide_variety_repeats_by_its_seed_and_ranges_far_beyond_the_usual_look():
    space = camera_space(height=60, width=80)
    varied, again, usual = (
        pictures([Scene(START, weather=1, seed=seed, is_varied=is_varied) for seed in range(24)], space)
        for is_varied in (True, True, False)
    )
    np.testing.assert_array_equal(varied, again)
    road, usual_road = (found[:, 45:, 30:50].mean(axis=(1, 2, 3)) for found in (varied, usual))
    assert (np.ptp(usual_road) < 10, road.min() < 80, road.max() > 160) == (True, True, True)
