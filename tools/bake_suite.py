"""Bake a Leaderboard route file into a suite that ships in the package.

python tools/bake_suite.py Longest6 longest6_v2.xml --rules 2.0
python tools/bake_suite.py Town05Long town05_long.xml --scenarios all_towns_traffic_scenarios_public.json --spread

Papers give Town05Long the scenarios of junctions too, from a file that is not public. `--spread` makes them by the
rule that TransFuser's files for other towns follow. Each place of the public file is repeated 5 and 10 m away along
both axes and with four headings, and each has every type. The evaluator takes one of a place's types at random.
"""

import argparse
import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from coach_ext.benchmarks.leaderboard.route_files import BAKED_FOLDER, ListedRoute, read_scenarios, with_scenarios
from coach_ext.benchmarks.leaderboard.suites import listed_routes
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.roads.route import route_through
from coach_ext.driving.world import Pose, ScenarioSpec
from coach_ext.parameters.driving import LeaderboardSuite

_TYPES = [f"Scenario{number}" for number in (1, 3, 4, 7, 8, 9, 10)]
_OFFSETS_M = [(0, 0), *itertools.product((-10, -5, 5, 10), [0]), *itertools.product([0], (-10, -5, 5, 10))]


def spread(scenarios: Sequence[ScenarioSpec]) -> list[ScenarioSpec]:
    """Return every type at each of the scenarios' places, and round it."""
    places = dict.fromkeys(scenario.trigger for scenario in scenarios)
    triggers = [
        Pose(x + along_x_m, y + along_y_m, yaw + quarters * math.pi / 2)
        for (x, y, yaw), (along_x_m, along_y_m), quarters in itertools.product(places, _OFFSETS_M, range(4))
    ]
    return [ScenarioSpec(name, trigger) for trigger in triggers for name in _TYPES]


def with_random_types(route: ListedRoute, scenarios: Sequence[ScenarioSpec]) -> ListedRoute:
    random = np.random.default_rng(int(route.id))
    town = load_town(route.town)
    planned = route_through(town, route.spec.keypoints)
    spec = with_scenarios(route.spec, town, planned, scenarios, lambda found: found[int(random.integers(len(found)))])
    return replace(route, spec=spec)


def bake(routes: Sequence[ListedRoute]) -> str:
    entries = []
    for route in sorted(routes, key=lambda route: int(route.id)):
        exact = json.dumps({"id": route.id, "town": route.town, **vars(route.spec), "rules": route.rules})
        entry = json.loads(exact, parse_float=lambda text: round(float(text), 2))
        # The planner takes them in float32, and their last digits can decide a route.
        entry["keypoints"] = [[float(str(np.float32(value))) for value in point] for point in route.spec.keypoints]
        entries.append(entry)
    return json.dumps(entries, separators=(",", ":")) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name")
    parser.add_argument("routes", type=Path)
    parser.add_argument("--scenarios", type=Path)
    parser.add_argument("--rules")
    parser.add_argument("--spread", action="store_true")
    arguments = parser.parse_args()
    if arguments.spread:
        by_town = read_scenarios(arguments.scenarios)
        bare = listed_routes(LeaderboardSuite(arguments.routes, rules=arguments.rules))
        listed = [with_random_types(route, spread(by_town[route.town])) for route in bare]
    else:
        listed = listed_routes(LeaderboardSuite(arguments.routes, scenarios=arguments.scenarios, rules=arguments.rules))
    (BAKED_FOLDER / f"{arguments.name}.json").write_text(bake(listed), encoding="utf-8")
