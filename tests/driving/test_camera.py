import dataclasses
import itertools
import math

import numpy as np
import pytest

from coach_ext import RecordingParameters, load_preset
from coach_ext.benchmarks.corl2017.protocols import CORL2017
from coach_ext.benchmarks.random_episodes import RandomEpisodes
from coach_ext.core.driving_spaces import CAMERA, camera_space, corl2017_image_space
from coach_ext.driving import labels
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.weathers import WEATHERS
from coach_ext.driving.world import GREEN, RED, Pose, Scene
from coach_ext.filters.pipeline import Pipeline
from coach_ext.graph.manager import plan_of
from coach_ext.simulator.backend import Simulator

TOWN = baked_town("Town02")
#: It faces west, along a straight street.
START = Pose(*TOWN.points[TOWN.nearest_point(TOWN.spots[66])])


def simulator_with(scenes, space):
    """Return a simulator that has a slot for each scene, and one camera."""
    simulator = Simulator(TOWN, {CAMERA: Pipeline(space, {})}, len(scenes))
    for slot, scene in enumerate(scenes):
        simulator.reset(slot, scene)
    return simulator


def current_pictures(simulator):
    return simulator.readings(np.arange(simulator.slots))[CAMERA]


def pictures(scenes, space):
    return current_pictures(simulator_with(scenes, space))


def random_scenes(count):
    episodes = RandomEpisodes(CORL2017, RecordingParameters()).series(TOWN, 0, "test")
    return [episode.scene for episode in itertools.islice(episodes, count)]


def camera_pipeline(preset):
    return plan_of(load_preset(preset)).pipelines[CAMERA]


@pytest.mark.parametrize("preset", ["CARLA_CIL", "CARLA_CIL_Lite"])
def test_rendering_what_the_filters_keep_agrees_with_filtering_the_whole_frame(preset):
    pipeline = camera_pipeline(preset)
    scenes = random_scenes(12)
    direct = pictures(scenes, pipeline.stored).astype(float)
    filtered = pipeline.reader(pipeline.raw)(pictures(scenes, pipeline.raw))
    error = np.abs(direct - filtered).mean()
    assert error < 0.02 * 255
    # The two are aligned to the pixel, since a shift by one in any direction makes them differ much more.
    for axis, shift in itertools.product((1, 2), (-1, 1)):
        assert np.abs(np.roll(direct, shift, axis) - filtered).mean() > 1.5 * error


def test_depth_and_labels_follow_the_benchmarks_mounting():
    depth_m = pictures([Scene(START)], camera_space("depth"))[0, ..., 0]
    segmentation = pictures([Scene(START)], camera_space("segmentation"))[0, ..., 0]
    middle_row = 300
    middle_column = 400
    focal_pixels = middle_column / math.tan(math.radians(50))

    # The camera is 1.4 m high and looks 15 degrees down, and the sky is at the top.
    assert depth_m[middle_row, middle_column] == pytest.approx(1.4 / math.sin(math.radians(15)), rel=0.01)
    assert depth_m[0, middle_column] == 1000
    assert segmentation[0, middle_column] == labels.TO_CARLA08[labels.SKY] == 0

    # The kerb is 2.3 m to the right.
    kerb_column = round(middle_column + focal_pixels * 2.3 / depth_m[middle_row, middle_column])
    assert segmentation[middle_row, kerb_column - 8] == labels.TO_CARLA08[labels.ROAD] == 7
    assert segmentation[middle_row, kerb_column + 8] == labels.TO_CARLA08[labels.SIDEWALK] == 8

    # The centre line is 2 m to the left.
    first_near_row = 260
    rows, columns = np.nonzero(segmentation[first_near_row:] == labels.TO_CARLA08[labels.ROAD_LINE])
    line_right_m = (columns - middle_column) / focal_pixels * depth_m[first_near_row + rows, columns]
    assert np.median(line_right_m) == pytest.approx(-2, abs=0.05)

    assert set(labels.TO_CARLA08[[labels.BUILDING, labels.POLE, labels.VEGETATION]]) <= set(np.unique(segmentation))


@pytest.mark.parametrize(("camera", "turn_deg"), [("left_camera", -30), ("right_camera", 30)])
def test_side_cameras_look_thirty_degrees_aside(camera, turn_deg):
    # The car is turned about its camera, which is 2 m ahead of its centre.
    yaw = START.yaw + math.radians(turn_deg)
    x = START.x + 2 * (math.cos(START.yaw) - math.cos(yaw))
    y = START.y + 2 * (math.sin(START.yaw) - math.sin(yaw))
    aside = pictures([Scene(START)], camera_space(camera, height=60, width=80))
    ahead_of_turned_car = pictures([Scene(Pose(x, y, yaw))], camera_space(height=60, width=80))
    above_the_bonnet = np.s_[:, :40]
    assert np.abs(aside.astype(int) - ahead_of_turned_car)[above_the_bonnet].mean() < 0.1


@pytest.mark.parametrize(("car_m", "walker_m", "label"), [(10, 16, 10), (16, 8, 4)], ids=["car", "walker"])
def test_the_nearer_hides_the_farther(car_m, walker_m, label):
    simulator = simulator_with([Scene(START, cars=1, walkers=1)], camera_space("segmentation"))
    others = simulator.world(0).others
    others["x"] = START.x - np.array([car_m, walker_m])
    others["y"] = START.y
    others["yaw"] = START.yaw
    assert current_pictures(simulator)[0, 228, 400, 0] == label


def test_a_waiting_car_sees_its_light_even_in_the_quick_starts_picture():
    lanes = TOWN.lanes[TOWN.lanes["light"] >= 0]
    stop_points = lanes["first"] + lanes["stop"] / lanes["length"] * (lanes["last"] - lanes["first"])
    scenes = [Scene(Pose(*TOWN.points[int(point)])) for point in stop_points]
    simulator = simulator_with(scenes, camera_pipeline("CARLA_CIL_Lite").stored)

    def pictures_at(state):
        for slot in range(simulator.slots):
            simulator.world(slot).lights[:] = state
        return current_pictures(simulator).astype(int)

    at_red = pictures_at(RED)
    at_green = pictures_at(GREEN)
    gain_in_red = (at_red - at_green)[..., 0].max(axis=(1, 2))
    gain_in_green = (at_green - at_red)[..., 1].max(axis=(1, 2))
    assert (gain_in_red > 120).all()
    assert (gain_in_green > 120).all()


def test_every_weather_looks_different():
    images = pictures([Scene(START, weather) for weather in range(15)], corl2017_image_space()).astype(float)
    assert min(np.abs(first - second).mean() for first, second in itertools.combinations(images, 2)) > 1
    warmth = images[..., 0].mean(axis=(1, 2)) / images[..., 2].mean(axis=(1, 2))
    first_sunset = 8
    assert warmth[first_sunset:].min() > warmth[:first_sunset].max()


def test_weathers_follow_carlas_presets():
    carla = pytest.importorskip("carla")
    for weather in WEATHERS[1:]:
        real = getattr(carla.WeatherParameters, weather.name)
        assert weather.sun_altitude_deg == pytest.approx(real.sun_altitude_angle)
        assert weather.cloud == pytest.approx(real.cloudiness / 100)
        assert weather.rain == pytest.approx(real.precipitation / 100)
        assert weather.puddles == pytest.approx(real.precipitation_deposits / 100)


def test_the_distance_does_not_shimmer():
    """Flicker is the second difference over small moves. The yardstick is the same frames picked without averaging."""

    def flicker(images):
        distance = images[:, 12:32, 80:120].astype(float)
        return np.abs(np.diff(distance, 2, axis=0)).mean()

    scenes = [Scene(Pose(START.x - 0.15 * step, START.y, START.yaw)) for step in range(8)]
    space = corl2017_image_space()
    five_times_finer = dataclasses.replace(space, shape=(5 * 88, 5 * 200, 3))
    picked = pictures(scenes, five_times_finer)[:, 2::5, 2::5]
    assert flicker(pictures(scenes, space)) < flicker(picked) / 2


def test_a_picture_does_not_depend_on_its_batch():
    scenes = random_scenes(8)
    in_order = pictures(scenes, corl2017_image_space())
    in_reverse = pictures(scenes[::-1], corl2017_image_space())
    np.testing.assert_array_equal(in_order[::-1], in_reverse)


def test_domain_randomisation_repeats_by_its_seed_and_ranges_far_beyond_the_usual_look():
    def pictures_by_seed(is_randomised):
        scenes = [Scene(START, weather=1, seed=seed, is_randomised=is_randomised) for seed in range(24)]
        return pictures(scenes, camera_space(height=60, width=80))

    def road_greys(images):
        return images[:, 45:, 30:50].mean(axis=(1, 2, 3))

    randomised = pictures_by_seed(is_randomised=True)
    np.testing.assert_array_equal(randomised, pictures_by_seed(is_randomised=True))
    assert np.ptp(road_greys(pictures_by_seed(is_randomised=False))) < 10
    assert road_greys(randomised).min() < 80
    assert road_greys(randomised).max() > 160
