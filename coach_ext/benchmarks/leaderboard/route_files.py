"""Reads the route files of Leaderboard 1.0 and 2.x, and the two suites that are baked from such."""

import functools
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring, tostring

from coach_ext.benchmarks.leaderboard.bench2drive import is_bench2drive
from coach_ext.core.annotations import parse_as
from coach_ext.core.driving_spaces import LEFT, RIGHT
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.stored import parse_json, reading, require
from coach_ext.core.text_tables import read_text
from coach_ext.driving.roads.route import Route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.catalogue import OFFICIAL_TYPES
from coach_ext.driving.scenarios.scenario import NoPlaceError
from coach_ext.driving.scenarios.staging import placed, trigger_along_m
from coach_ext.driving.world import Pose, RouteSpec, RouteWeather, ScenarioSpec
from coach_ext.parameters.driving import LEADERBOARD_SUITES

BAKED_FOLDER = Path(__file__).with_name("routes")
_LONGEST_ID = 100
#: The weather's attributes in the order of `RouteWeather`. All but the altitude are in percent.
_WEATHER_ATTRIBUTES = (
    "route_percentage",
    "sun_altitude_angle",
    "cloudiness",
    "precipitation",
    "precipitation_deposits",
    "fog_density",
)
#: The scenarios of 1.0, each with our type, its parameters, and the turns at the next junction for which it is meant.
_NUMBERED_TYPES: dict[str, tuple[str, tuple[tuple[str, str], ...], tuple[int, ...]]] = {
    "Scenario1": ("IdleControlLoss", (), ()),
    "Scenario3": ("DynamicObjectCrossing", (), ()),
    "Scenario4": ("VehicleTurningRoute", (), (LEFT, RIGHT)),
    "Scenario7": ("SignalJunctionCrossingRoute", (), ()),
    "Scenario8": ("SignalJunctionCrossingRoute", (("direction", "opposite"),), (LEFT,)),
    "Scenario9": ("SignalJunctionCrossingRoute", (), (RIGHT,)),
    "Scenario10": ("NoSignalJunctionCrossingRoute", (), ()),
}
#: Two triggers that are nearer to each other are at one place.
_SAME_PLACE_M = 2.0


@dataclass(frozen=True)
class ListedRoute:
    id: str
    town: str
    spec: RouteSpec
    #: The version of the Leaderboard that judges it, unless the suite names another.
    rules: str


def _number(values: Mapping[str, str | float], name: str, where: str) -> float:
    require(name in values, f"{where} has no {name}")
    number = float(values[name])
    require(abs(number) < 1e6, f"the {name} of {where} is {number}")
    return number


def _pose(values: Mapping[str, str | float], where: str) -> Pose:
    return Pose(_number(values, "x", where), _number(values, "y", where), math.radians(_number(values, "yaw", where)))


def _keypoint(element: Element, where: str) -> tuple[float, float, float]:
    values = {"z": "0", **element.attrib}
    return _number(values, "x", where), _number(values, "y", where), _number(values, "z", where)


def _weather(values: Mapping[str, str | float], where: str) -> RouteWeather:
    """Return the weather of an element's attributes. What they do not name is 0."""
    complete = {**dict.fromkeys(_WEATHER_ATTRIBUTES, 0.0), **values}
    along_percent, altitude_deg, *percents = (_number(complete, name, where) for name in _WEATHER_ATTRIBUTES)
    return RouteWeather(along_percent / 100, altitude_deg, *(percent / 100 for percent in percents))


def _weathers(route: Element, where: str, is_first_version: bool) -> tuple[RouteWeather, ...]:
    usual = {"sun_altitude_angle": 70.0, "cloudiness": 30.0 if is_first_version else 50.0}
    # A weather of 1.0 leaves at 0 what it does not name, and one of 2.x keeps the usual values.
    defaults = {} if is_first_version else usual
    listed = [_weather({**defaults, **element.attrib}, where) for element in route.iter("weather")]
    return tuple(sorted(listed or [_weather(usual, where)]))


def _scenario(element: Element, where: str) -> ScenarioSpec:
    triggers = element.findall("trigger_point")
    require(triggers and element.get("type"), f"a scenario of {where} lacks its type or its trigger_point")
    parameters = []
    for child in element:
        if child.tag == "trigger_point":
            continue
        own = [(child.tag if key == "value" else f"{child.tag} {key}", text) for key, text in child.items()]
        parameters += own or [(f"{child.tag} without attributes", "")]
    return ScenarioSpec(element.attrib["type"], _pose(triggers[0].attrib, f"a trigger of {where}"), tuple(parameters))


def _route(element: Element) -> ListedRoute:
    require(element.get("id") and element.get("town"), "a route lacks its id or its town")
    require(len(element.attrib["id"]) <= _LONGEST_ID, f"a route's id has more than {_LONGEST_ID} characters")
    where = f"route {element.get('id')}"
    is_first_version = element.find("waypoints") is None
    waypoints = element.findall(".//waypoint" if is_first_version else "waypoints//position")  # TCP nests them.
    require(len(waypoints) > 1, f"{where} has fewer than two waypoints")
    spec = RouteSpec(
        keypoints=tuple(_keypoint(waypoint, f"a waypoint of {where}") for waypoint in waypoints),
        scenarios=tuple(_scenario(scenario, where) for scenario in element.iter("scenario")),
        weathers=_weathers(element, where, is_first_version),
    )
    town = element.attrib["town"].strip().removesuffix("_Opt")  # A layered map has the same roads.
    return ListedRoute(element.attrib["id"].strip(), town, spec, "1.0" if is_first_version else "2.1")


@functools.cache
def _baked(name: str) -> list[ListedRoute]:
    routes = []
    for entry in json.loads((BAKED_FOLDER / f"{name}.json").read_text(encoding="utf-8")):
        spec = parse_as(RouteSpec, {key: entry[key] for key in ("keypoints", "scenarios", "weathers")})
        routes.append(ListedRoute(entry["id"], entry["town"], spec, entry["rules"]))
    return routes


@functools.lru_cache(maxsize=2)
def _routes_in(text: str) -> tuple[ListedRoute, ...]:
    """Return the routes of a file's text. Each town of a benchmark asks for them several times."""
    return tuple(_route(element) for element in fromstring(text.lstrip()).iter("route"))


def read_routes(name_or_path: str | Path) -> list[ListedRoute]:
    """Return the routes of a built-in suite or of a route file."""
    if name_or_path in LEADERBOARD_SUITES:
        return list(_baked(str(name_or_path)))
    path = Path(name_or_path).expanduser()
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"There is no route file {path}. Check the path.")
        raise InputError(f"{unknown_name('suite', str(path), LEADERBOARD_SUITES)} A route file also serves.")
    text = read_text(path)
    with reading(path, "Check it against a route file of the CARLA Leaderboard."):
        routes = list(_routes_in(text))
        require(routes, "it has no <route>")
    if all(len(route.spec.scenarios) == 1 and is_bench2drive(route.id, route.town) for route in routes):
        routes = [replace(route, rules="bench2drive") for route in routes]
    return _with_distinct_ids(routes)


def _with_distinct_ids(routes: Sequence[ListedRoute]) -> list[ListedRoute]:
    """The official parsers let an id recur, and many files do. The second route 7 becomes 7.2, and so on."""
    counts: Counter[str] = Counter()
    taken = {route.id for route in routes}
    distinct = []
    for route in routes:
        counts[route.id] += 1
        while counts[route.id] > 1 and f"{route.id}.{counts[route.id]}" in taken:
            counts[route.id] += 1
        is_repeated = counts[route.id] > 1
        distinct.append(replace(route, id=f"{route.id}.{counts[route.id]}") if is_repeated else route)
    return distinct


def route_texts(path: Path, chosen: Sequence[ListedRoute]) -> dict[str, str]:
    """Return a route file for each of the routes that were chosen from one, by the id."""
    elements = fromstring(read_text(path).lstrip()).iter("route")
    by_id = {route.id: (route, element) for route, element in zip(read_routes(path), elements, strict=True)}
    texts = {}
    for route in chosen:
        as_listed, element = by_id[route.id]
        element.set("id", route.id)
        if route.town != as_listed.town:  # The file has a placeholder.
            element.set("town", route.town)
        texts[route.id] = f"<routes>\n{tostring(element, encoding='unicode').strip()}\n</routes>\n"
    return texts


def read_scenarios(path: Path) -> dict[str, list[ScenarioSpec]]:
    """Return the scenarios of Leaderboard 1.0's JSON file, by town. They have its names, such as "Scenario3"."""
    if not path.is_file():
        raise InputError(f"There is no file of scenarios at {path}. Check the path.")
    text = read_text(path)
    by_town: dict[str, list[ScenarioSpec]] = {}
    with reading(path, "Check it against the Leaderboard's all_towns_traffic_scenarios_public.json."):
        for towns in parse_json(text)["available_scenarios"]:
            for town, groups in towns.items():
                by_town[town] = []
                for group in groups:
                    name = str(group["scenario_type"])
                    triggers = [
                        _pose(item["transform"], "a scenario") for item in group["available_event_configurations"]
                    ]
                    by_town[town] += [ScenarioSpec(name, trigger) for trigger in triggers]
    return by_town


def _as_ours(scenario: ScenarioSpec) -> ScenarioSpec:
    name, parameters, _ = _NUMBERED_TYPES.get(scenario.type, (scenario.type, (), ()))
    return ScenarioSpec(name, scenario.trigger, parameters)


def _on_route(route: Route, scenarios: Sequence[ScenarioSpec]) -> Iterator[tuple[float, ScenarioSpec]]:
    """Yield each scenario that the route triggers, with its distance. One for a junction must fit the route's turn."""
    by_trigger_m = {trigger: trigger_along_m(route, trigger) for trigger in {item.trigger for item in scenarios}}
    for scenario in scenarios:
        along_m = by_trigger_m[scenario.trigger]
        if along_m is None:
            continue
        next_turn = next((crossing.turn for crossing in route.crossings if crossing.leave_m > along_m), None)
        _, _, fitting_turns = _NUMBERED_TYPES.get(scenario.type, ("", (), ()))
        if not fitting_turns or next_turn in fitting_turns:
            yield along_m, scenario


def _highest_number(scenarios: Sequence[ScenarioSpec]) -> ScenarioSpec:
    return max(scenarios, key=lambda scenario: (len(scenario.type), scenario.type))


def _has_place(town: Town, route: Route, scenario: ScenarioSpec) -> bool:
    """A type that we do not know is kept, so that it is refused by name."""
    try:
        return scenario.type not in OFFICIAL_TYPES or bool(placed(town, route, scenario))
    except NoPlaceError:
        return False


def with_scenarios(
    spec: RouteSpec,
    town: Town,
    route: Route,
    scenarios: Sequence[ScenarioSpec],
    choose: Callable[[Sequence[ScenarioSpec]], ScenarioSpec] = _highest_number,
) -> RouteSpec:
    """Add to a route those of a town's scenarios that lie on it, and fit its road. One is chosen for each place."""
    by_place: dict[float, list[ScenarioSpec]] = {}
    for along_m, scenario in _on_route(route, scenarios):
        place_m = next((taken_m for taken_m in by_place if abs(along_m - taken_m) <= _SAME_PLACE_M), along_m)
        by_place.setdefault(place_m, []).append(scenario)
    chosen = [_as_ours(choose(by_place[along_m])) for along_m in sorted(by_place)]
    return replace(spec, scenarios=(*spec.scenarios, *(item for item in chosen if _has_place(town, route, item))))
