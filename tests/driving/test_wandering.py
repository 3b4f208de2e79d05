"""The made-up routes of a recording with scenarios."""

import itertools
from collections import Counter

import numpy as np

from coach_ext import RecordingParameters, Scenario
from coach_ext.benchmarks.protocols import FAMILIES
from coach_ext.benchmarks.random_episodes import RandomEpisodes
from coach_ext.core.driving_spaces import LEFT
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.scenarios.scenario import OWN_TYPES, NoPlaceError
from coach_ext.driving.scenarios.staging import staged_route
from coach_ext.simulator.styles import style_of


def episodes_in(town, count, changes_lanes=True, **conditions):
    routes = RandomEpisodes(FAMILIES["Leaderboard"], RecordingParameters(**conditions), changes_lanes=changes_lanes)
    return list(itertools.islice(routes.series(town, 0, "test"), count))


def test_a_type_that_fits_few_places_begins_a_route_as_often_as_one_that_fits_everywhere():
    town = baked_town("Town04")
    types = ["HighwayCutIn", "HardBreakRoute"]
    episodes = episodes_in(town, 40, scenarios_per_km=15, scenario_types=types)
    staged = [staged_route(town, episode.scene.route) for episode in episodes]
    assert not any(route.unplaced for route in staged)
    firsts = [route.scenarios[0] for route in staged if route.scenarios]
    counts = Counter(type(scenario).__name__ for scenario in firsts)
    assert min(counts[name] for name in types) >= 14
    assert np.median([scenario.trigger_m for scenario in firsts]) < 20


def test_a_route_takes_the_turn_that_its_first_scenario_is_made_for():
    town = baked_town("Town10HD")
    for episode in episodes_in(town, 40, scenarios_per_km=50, scenario_types=["SignalizedJunctionLeftTurn"]):
        route, scenarios, _ = staged_route(town, episode.scene.route)
        assert next(crossing.turn for crossing in route.crossings if crossing.enter_m > scenarios[0].trigger_m) == LEFT


def test_a_users_type_that_needs_a_long_way_before_it_is_still_drawn(request):
    request.addfinalizer(OWN_TYPES.clear)

    class Late(Scenario):
        def place(self):
            if self.trigger_m < 150:
                raise NoPlaceError

        def play(self, stage):
            yield

    (episode,) = episodes_in(baked_town("Town01"), 1, scenarios_per_km=50, scenario_types=["Late"])
    assert {scenario.type for scenario in episode.scene.route.scenarios} == {"Late"}


def test_a_town_without_a_place_for_any_type_gets_plain_routes():
    episodes = episodes_in(baked_town("Town01"), 3, scenarios_per_km=15, scenario_types=["HighwayCutIn"])
    assert [episode.scene.route.scenarios for episode in episodes] == [(), (), ()]


def test_routes_with_scenarios_keep_their_lane_for_a_driver_that_is_told_of_no_changes():
    town = baked_town("Town10HD")
    episodes = episodes_in(town, 20, changes_lanes=False, scenarios_per_km=15)
    assert not any(staged_route(town, episode.scene.route).route.changes for episode in episodes)


def test_any_weather_ranges_from_clear_air_to_dense_fog():
    fogs = [episode.scene.sky.fog for episode in episodes_in(baked_town("Town01"), 60, any_weather=True)]
    assert min(fogs) == 0
    assert max(fogs) > 0.9


def test_most_layouts_have_houses_in_a_lamps_colours():
    def has_strong_red(style):
        return any(red > 120 and blue < 0.6 * red and green < 0.8 * red for red, green, blue in style.facades)

    town = baked_town("Town01")
    assert sum(has_strong_red(style_of(town, layout)) for layout in range(1, 33)) > 20
