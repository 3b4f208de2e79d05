"""Write a file of short routes on which to choose a driver's settings, so that Bench2Drive stays a test.

python benchmarks/validation_routes.py validation.xml
coach benchmark RUN --suite validation.xml --rules bench2drive -o validated

Each route has one scenario, and every type is as frequent as any other. None is in Town02, Town05 or Town13. Those in
Town12 lie all over the map, of which a recording has only the centre. The others are on roads that a recording has too.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from coach_ext.benchmarks.wandering import wandering_into_scenario
from coach_ext.driving.roads.large_maps import District
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.roads.route import Route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.drawing import drawn_types
from coach_ext.driving.scenarios.staging import staged_route
from coach_ext.driving.world import RouteSpec, ScenarioSpec

_SMALL_TOWNS = ("Town01", "Town03", "Town04", "Town06", "Town07", "Town10HD")
_DISTRICTS = 8
_KEYPOINT_SPACING_M = 4.0
_AFTER_SCENARIO_M = 15.0
_SUN_ALTITUDES_DEG = (-30, 5, 15, 45, 70)
_TRIES = 40


def _places(random: np.random.Generator) -> list[Town]:
    large = load_town("Town12")
    assert isinstance(large, District)
    junction_lanes = [lane for lane in large.whole.content.lanes if lane.junction >= 0]
    chosen = [junction_lanes[index] for index in random.integers(len(junction_lanes), size=_DISTRICTS)]
    return [*map(load_town, _SMALL_TOWNS), *(large.around(*lane.points[0][:2]) for lane in chosen)]


def _keypoints(town: Town, route: Route, end_m: float) -> tuple[tuple[float, float, float], ...]:
    """Return a route's keypoints up to a place. None is in a junction or a change of lane, where it is ambiguous."""
    points: list[int] = []
    for along_m in np.arange(0, route.length_m, _KEYPOINT_SPACING_M).tolist():
        if points and any(item.enter_m - 1 < along_m < item.leave_m + 1 for item in route.manoeuvres):
            continue
        points.append(route.town_points[route.index_at(along_m)])
        if along_m > end_m:
            break
    return tuple((x, y, height) for x, y, height in town.places[points].round(2).tolist())


def _routes_of(name: str, places: list[Town], random: np.random.Generator) -> Iterator[tuple[Town, RouteSpec]]:
    for index in random.integers(len(places), size=_TRIES):
        town = places[index]
        found = wandering_into_scenario(town, [name], True, random)
        if not found:
            continue
        wandering, scenario = found
        spec = RouteSpec(_keypoints(town, wandering.route, scenario.end_m + _AFTER_SCENARIO_M), (scenario.spec,))
        if not staged_route(town.along(spec.keypoints), spec).unplaced:
            yield town, spec


def _add(parent: ElementTree.Element, tag: str, /, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})


def _add_scenario(parent: ElementTree.Element, spec: ScenarioSpec) -> None:
    scenario = _add(parent, "scenario", name=spec.type, type=spec.type)
    _add(scenario, "trigger_point", x=spec.trigger.x, y=spec.trigger.y, yaw=np.degrees(spec.trigger.yaw))
    attributes_by_tag: dict[str, dict[str, str]] = {}
    for key, value in spec.parameters:
        tag, _, attribute = key.partition(" ")
        attributes_by_tag.setdefault(tag, {})[attribute or "value"] = value
    for tag, attributes in attributes_by_tag.items():
        _add(scenario, tag, **attributes)


def _add_weather(parent: ElementTree.Element, random: np.random.Generator) -> None:
    cloud, rain, puddles = random.uniform([0, -70, -20], 100).clip(0).round().tolist()
    _add(
        parent,
        "weather",
        route_percentage=0,
        sun_altitude_angle=random.choice(_SUN_ALTITUDES_DEG),
        cloudiness=max(cloud, rain),
        precipitation=rain,
        precipitation_deposits=max(puddles, rain),
        fog_density=random.choice([2, 2, 10, 60]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--per-type", type=int, default=4, help="how many routes each type of scenario gets")
    arguments = parser.parse_args()

    random = np.random.default_rng(0)
    places = _places(random)
    root = ElementTree.Element("routes")
    for name in drawn_types():
        for town, spec in itertools.islice(_routes_of(name, places, random), arguments.per_type):
            route = _add(root, "route", id=len(root), town=town.name)
            waypoints = _add(route, "waypoints")
            for x, y, z in spec.keypoints:
                _add(waypoints, "position", x=x, y=y, z=z)
            _add_scenario(_add(route, "scenarios"), spec.scenarios[0])
            _add_weather(_add(route, "weathers"), random)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(arguments.output)
    print(f"{arguments.output} has {len(root)} routes.")


if __name__ == "__main__":
    main()
