"""Bake a Leaderboard route file into a suite that ships in the package.

python tools/bake_suite.py Longest6 longest6_v2.xml --rules 2.0
python tools/bake_suite.py Town05Long town05_long.xml --scenarios all_towns_traffic_scenarios_public.json
"""

import argparse
import json
from pathlib import Path

import numpy as np

from coach_ext.benchmarks.leaderboard.route_files import BAKED_FOLDER
from coach_ext.benchmarks.leaderboard.suites import listed_routes
from coach_ext.parameters.driving import LeaderboardSuite


def bake(suite: LeaderboardSuite) -> str:
    routes = sorted(listed_routes(suite), key=lambda route: int(route.id))
    entries = []
    for route in routes:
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
    arguments = parser.parse_args()
    text = bake(LeaderboardSuite(arguments.routes, scenarios=arguments.scenarios, rules=arguments.rules))
    (BAKED_FOLDER / f"{arguments.name}.json").write_text(text, encoding="utf-8")
