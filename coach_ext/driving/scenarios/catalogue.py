"""The types of scenario, by the names that route files give them."""

import functools
import inspect

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.driving.scenarios.official import crossers, flows, idle, junctions, obstacles, streets
from coach_ext.driving.scenarios.scenario import OWN_TYPES, Scenario
from coach_ext.driving.world import ScenarioSpec

OFFICIAL_TYPES: dict[str, type[Scenario]] = {
    name: found
    for module in (crossers, flows, idle, junctions, obstacles, streets)
    for name, found in inspect.getmembers(module, inspect.isclass)
    if issubclass(found, Scenario) and not inspect.isabstract(found) and not name.startswith("_")
}


def own_types() -> dict[str, type[Scenario]]:
    """Return the types that users have defined. Raises InputError if one has the name of an official type."""
    taken = sorted(OWN_TYPES.keys() & OFFICIAL_TYPES.keys())
    if taken:
        del OWN_TYPES[taken[0]]  # A notebook can then go on with another name.
        raise InputError(f"{taken[0]} is the name of an official type of scenario. Give your class another.")
    return {name: found for name, found in OWN_TYPES.items() if not inspect.isabstract(found)}


def type_named(name: str) -> type[Scenario]:
    """Return a type. Raises InputError if none has that name."""
    types = OFFICIAL_TYPES | own_types()
    if name in types:
        return types[name]
    if name in OWN_TYPES:
        raise InputError(f"the scenario type {name} has no method `play`. Define that.")
    remedy = "A type of your own must be defined in the preset, or in a file that is given to --scenario-types."
    raise InputError(f"{unknown_name('scenario type', name, types)} {remedy}")


@functools.lru_cache(maxsize=4096)
def _check(scenario_type: type[Scenario], parameters: tuple[tuple[str, str], ...]) -> None:
    scenario_type.parameters_from(dict(parameters))


def check_spec(spec: ScenarioSpec) -> None:
    """Raise InputError unless a scenario's type and its parameters are known, and their values are possible."""
    _check(type_named(spec.type), spec.parameters)
