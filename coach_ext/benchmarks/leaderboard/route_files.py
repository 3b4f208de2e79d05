"""Reads the route files of Leaderboard 1.0 and 2.x, and the two suites that are baked from such."""

import functools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.stored import parse_json, reading, require
from coach_ext.core.text_tables import read_text
from coach_ext.driving.roads.route import Route
from coach_ext.driving.scenarios.staging import AT_JUNCTIONS, trigger_along_m
from coach_ext.driving.world import Pose, RouteSpec, RouteWeather, Scenario
from coach_ext.parameters.driving import LEADERBOARD_SUITES

BAKED_FOLDER = Path(__file__).with_name("suites")
_LONGEST_ID = 100
_MEND = "Check it against a route file of the CARLA Leaderboard."
#: The weather's fields in the order of `RouteWeather`. All but the first are in percent.
_WEATHER = ("sun_altitude_angle", "cloudiness", "precipitation", "precipitation_deposits", "fog_density")
#: The types of 1.0, which it numbers from 1, by the names that they have in 2.x.
_NUMBERED = (
    "ControlLoss", "FollowLeadingVehicle", "DynamicObjectCrossing", "VehicleTurningRoute", "OtherLeadingVehicle",
    "ManeuverOppositeDirection", "OppositeVehicleRunningRedLight", "SignalizedJunctionLeftTurn",
    "SignalizedJunctionRightTurn", "NoSignalJunctionCrossingRoute",
)  # fmt: skip


@dataclass(frozen=True)
class ListedRoute:
    id: str
    town: str
    spec: RouteSpec


def _numbers(values: Mapping[str, Any], names: tuple[str, ...] | str, where: str, **defaults: float) -> tuple[Any, ...]:
    found = []
    for name in names:
        require(name in values or name in defaults, f"{where} has no {name}")
        found.append(float(values.get(name, defaults.get(name))))
        require(abs(found[-1]) < 1e6, f"the {name} of {where} is {found[-1]}")
    return tuple(found)


def _pose(values: Mapping[str, Any], where: str) -> Pose:
    x, y, yaw_deg = _numbers(values, ("x", "y", "yaw"), where)
    return Pose(x, y, math.radians(yaw_deg))


def _weather(values: Mapping[str, str], where: str, **defaults: float) -> RouteWeather:
    names = ("route_percentage", *_WEATHER)
    share, altitude_deg, *percents = _numbers(values, names, where, **dict.fromkeys(names, 0.0) | defaults)
    return RouteWeather(share / 100, altitude_deg, *(percent / 100 for percent in percents))


def _scenario(element: Element, where: str) -> Scenario:
    triggers = element.findall("trigger_point")
    require(triggers and element.get("type"), f"a scenario of {where} lacks its type or its trigger_point")
    parameters = tuple(
        (child.tag if key == "value" else f"{child.tag} {key}", text)
        for child in element
        for key, text in child.items()
        if key in ("value", "from", "to")
    )
    return Scenario(element.attrib["type"], _pose(triggers[0].attrib, f"a trigger of {where}"), parameters)


def _route(element: Element) -> ListedRoute:
    require(element.get("id") and element.get("town"), "a route lacks its id or its town")
    require(len(element.attrib["id"]) <= _LONGEST_ID, f"a route's id has more than {_LONGEST_ID} characters")
    where, is_first = f"route {element.get('id')}", element.find("waypoints") is None
    points = element.findall("waypoint" if is_first else "waypoints/position")
    require(len(points) > 1, f"{where} has fewer than two waypoints")
    # A weather of 1.0 leaves at 0 what it does not name.
    usual = {"sun_altitude_angle": 70.0, "cloudiness": 30.0 if is_first else 50.0}
    weathers = [_weather(item.attrib, where, **{} if is_first else usual) for item in element.iter("weather")]
    spec = RouteSpec(
        tuple(_numbers(point.attrib, "xyz", f"a waypoint of {where}", z=0) for point in points),
        tuple(_scenario(item, where) for item in element.iter("scenario")),
        tuple(sorted(weathers or [_weather({}, where, **usual)])),
        "1.0" if is_first else "2.1",
    )
    # A layered map has the same roads.
    return ListedRoute(element.attrib["id"].strip(), element.attrib["town"].strip().removesuffix("_Opt"), spec)


@functools.cache
def _baked(name: str) -> list[ListedRoute]:
    content = json.loads((BAKED_FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    return [ListedRoute(item["id"], item["town"], RouteSpec.from_json(item)) for item in content]


def read_routes(name_or_path: str | Path) -> list[ListedRoute]:
    if name_or_path in LEADERBOARD_SUITES:
        return _baked(str(name_or_path))
    if not (path := Path(name_or_path).expanduser()).is_file():
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"There is no route file {path}. Check the path.")
        raise InputError(f"{unknown_name('suite', str(path), LEADERBOARD_SUITES)} A route file also serves.")
    text = read_text(path)
    with reading(path, _MEND):
        routes = [_route(element) for element in fromstring(text.lstrip()).iter("route")]
        require(routes, "it has no <route>")
        require(len({route.id for route in routes}) == len(routes), "two routes have the same id")
    return routes


def read_scenarios(path: Path) -> dict[str, list[Scenario]]:
    """Those of 1.0's JSON file, by town."""
    if not path.is_file():
        raise InputError(f"There is no file of scenarios at {path}. Check the path.")
    text, names, found = read_text(path), {f"Scenario{n}": name for n, name in enumerate(_NUMBERED, 1)}, {}
    with reading(path, "Check it against the Leaderboard's all_towns_traffic_scenarios_public.json."):
        for town, kinds in (item for group in parse_json(text)["available_scenarios"] for item in group.items()):
            found[town] = [
                Scenario(
                    names.get(kind["scenario_type"], str(kind["scenario_type"])),
                    _pose(event["transform"], "a scenario"),
                )
                for kind in kinds
                for event in kind["available_event_configurations"]
            ]
    return found


def _on_route(route: Route, scenarios: list[Scenario]) -> Iterator[tuple[float, Scenario]]:
    for scenario in scenarios:
        if (along_m := trigger_along_m(route, scenario.trigger)) is not None:
            turn = next((crossing.turn for crossing in route.crossings if crossing.leave_m > along_m), None)
            turns = [key for key, names in AT_JUNCTIONS.items() if scenario.type in names]
            if not turns or turn in turns:
                yield along_m, scenario


def with_scenarios(spec: RouteSpec, route: Route, scenarios: list[Scenario]) -> RouteSpec:
    """1.0 lists a whole town's. Of those at one place on the route, it runs the one with the highest number."""
    chosen: dict[float, Scenario] = {}
    ranks = {name: rank for rank, name in enumerate(_NUMBERED)}
    for along_m, scenario in sorted(_on_route(route, scenarios), key=lambda item: -ranks.get(item[1].type, 99)):
        if all(abs(along_m - taken_m) > 2 for taken_m in chosen):
            chosen[along_m] = scenario
    return replace(spec, scenarios=(*spec.scenarios, *(chosen[along_m] for along_m in sorted(chosen))))
