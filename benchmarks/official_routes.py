"""Compare our routes with those of CARLA's own planner, which needs no server.

    python benchmarks/official_routes.py PYTHON_API longest6.xml bench2drive220.xml

PYTHON_API is a folder that holds CARLA's `agents` package, of 0.9.15 or later. It needs the `carla` extra and networkx.
A route agrees if each of its points is within 3 m of the official route, and each of that one's is within 3 m of ours.
"""

import argparse
import functools
import hashlib
import importlib
import itertools
import sys
from pathlib import Path
from typing import Any

import carla
import numpy as np
from scipy.spatial import KDTree

from coach_ext.benchmarks.leaderboard.route_files import ListedRoute, read_routes
from coach_ext.core.errors import InputError
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.loading import load_town, opendrive_text
from coach_ext.driving.roads.route import route_through

_AGREEING_M = 3.0


@functools.lru_cache(maxsize=1)
def _official_planner(town: str) -> Any:
    module = importlib.import_module("agents.navigation.global_route_planner")
    return module.GlobalRoutePlanner(carla.Map(town, opendrive_text(load_town(town))), 1.0)


def _official_points(route: ListedRoute, kept: Path) -> np.ndarray:
    """Return (n, 2) of the official route, which is empty if the planner finds none."""
    path = kept / f"{hashlib.sha256(repr((route.town, route.spec.keypoints)).encode()).hexdigest()[:16]}.npy"
    if not path.exists():
        planner = _official_planner(route.town)
        legs = itertools.pairwise(carla.Location(*keypoint) for keypoint in route.spec.keypoints)
        try:
            locations = [waypoint.transform.location for leg in legs for waypoint, _ in planner.trace_route(*leg)]
        except importlib.import_module("networkx").NetworkXNoPath:
            locations = []
        np.save(path, np.reshape([(location.x, location.y) for location in locations], (-1, 2)))
    return np.load(path)


def _disagreement(route: ListedRoute, official: np.ndarray) -> str | None:
    keypoints = route.spec.keypoints
    try:
        ours = route_through(load_town(route.town).along(keypoints), keypoints).points[:, :2]
    except InputError as error:
        return f"we refuse it: {error}" if len(official) else None
    if not len(official):
        return "the official planner finds none"
    ours_off_m, _ = KDTree(polylines.resample(official, 0.1)).query(ours)
    theirs_off_m, _ = KDTree(ours).query(official)
    if max(ours_off_m.max(), theirs_off_m.max()) <= _AGREEING_M:
        return None
    is_ours_worse = ours_off_m.max() > theirs_off_m.max()
    x, y = ours[ours_off_m.argmax()] if is_ours_worse else official[theirs_off_m.argmax()]
    return (
        f"ours strays {ours_off_m.max():.1f} m and theirs {theirs_off_m.max():.1f} m, most at ({x:.0f}, {y:.0f}); "
        f"{polylines.distances(ours)[-1]:.0f} m against {polylines.distances(official)[-1]:.0f} m"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python_api")
    parser.add_argument("suites", nargs="+")
    parser.add_argument(
        "--keep", type=Path, default=Path("experiments/official_routes"), help="for the official routes"
    )
    arguments = parser.parse_args()
    sys.path.insert(0, arguments.python_api)
    arguments.keep.mkdir(parents=True, exist_ok=True)
    routes = [(suite, route) for suite in arguments.suites for route in read_routes(suite)]
    others: dict[str, list[str]] = {suite: [] for suite in arguments.suites}
    for suite, route in sorted(routes, key=lambda pair: pair[1].town):
        disagreement = _disagreement(route, _official_points(route, arguments.keep))
        if disagreement:
            others[suite].append(f"  route {route.id} in {route.town}: {disagreement}")
    for suite, lines in others.items():
        count = len(read_routes(suite))
        print(f"{Path(suite).name}: {count - len(lines)} of {count} agree", *lines, sep="\n")


if __name__ == "__main__":
    main()
