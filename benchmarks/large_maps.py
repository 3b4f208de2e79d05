"""Time the ground of a suite's routes with a cold cache, and then the start of each route with a warm one.

    python benchmarks/large_maps.py bench2drive220.xml --cache experiments/cold_cache

Each pass is a new process with one core. A start is the route's town, its plan, the traffic and the first picture. The
first start of each town is listed by itself, as it includes the loading of code and of that town's map.
"""

import argparse
import multiprocessing
import os
import resource
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from coach_ext.benchmarks.leaderboard.route_files import read_routes
from coach_ext.core.driving_spaces import CAMERA, camera_space
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.roads.route import route_through
from coach_ext.driving.world import Scene, WorldRules
from coach_ext.filters.pipeline import Pipeline
from coach_ext.simulator.backend import Simulator
from coach_ext.simulator.facts import room_for_cars

_SLOT = np.zeros(1, int)
_MOST_CARS = 120
#: The car is put on its route so often, to have all ground built that a drive would need.
_VISIT_M = 20


def _start_all(suite: str, visits_whole_route: bool) -> None:
    starts_s = defaultdict(list)
    began = time.perf_counter()
    for listed in sorted(read_routes(suite), key=lambda route: route.town):
        route_began = time.perf_counter()
        whole = load_town(listed.town)
        town = whole.along(listed.spec.keypoints)
        route = route_through(town, listed.spec.keypoints)
        simulator = Simulator(whole, {CAMERA: Pipeline(camera_space(height=88, width=200), {})}, 1)
        cars = min(_MOST_CARS, room_for_cars(town) // 4)
        simulator.reset(0, Scene(route.pose_at(0), cars=cars, route=listed.spec, rules=WorldRules(car="mkz")))
        simulator.readings(_SLOT)
        starts_s[listed.town].append(time.perf_counter() - route_began)
        if visits_whole_route:
            for along_m in np.arange(_VISIT_M, route.length_m + _VISIT_M, _VISIT_M):
                simulator.reset(0, Scene(route.pose_at(along_m), route=listed.spec))

    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"  {time.perf_counter() - began:.0f} s in all, and at most {peak_gb:.1f} GB of memory")
    for name, (first_s, *later_s) in starts_s.items():
        print(
            f"  {name}: first start {first_s:.2f} s; of {len(later_s)} later ones, "
            f"median {np.median(later_s):.2f} s and longest {max(later_s):.2f} s",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite")
    parser.add_argument("--cache", type=Path, required=True, help="a folder that does not exist yet")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True)
    os.environ["COACH_EXT_CACHE"] = str(arguments.cache)
    for title, is_cold in (("Cold", True), ("Warm", False)):
        print(f"{title} cache:", flush=True)
        process = multiprocessing.get_context("spawn").Process(target=_start_all, args=(arguments.suite, is_cold))
        process.start()
        process.join()
    size_mb = sum(path.stat().st_size for path in arguments.cache.rglob("*")) / 1e6
    print(f"The cache holds {size_mb:.0f} MB.")


if __name__ == "__main__":
    main()
