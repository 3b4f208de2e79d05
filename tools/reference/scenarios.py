"""The page of the official types of scenario, from their classes."""

import inspect

from coach_ext.driving.scenarios.catalogue import OFFICIAL_TYPES
from coach_ext.driving.scenarios.parameters import Interval, declared_parameters
from coach_ext.driving.scenarios.scenario import Scenario
from reference.tables import cell, table

_OPENING = """\
# Scenarios

These are the types of [scenario](../guides/leaderboard.md#scenarios) that a route file may name, with their parameters
and defaults. Any other type or parameter is refused. `python tools/write_reference.py` writes this page.

```xml
<scenario type="DynamicObjectCrossing">
  <trigger_point x="92.1" y="150.0" yaw="-90"/>
  <distance value="20"/>
</scenario>
```"""


def _parameter(scenario_type: type[Scenario], name: str) -> str:
    """Return a parameter's name, with its default if it has one."""
    default = getattr(scenario_type, name, None)
    if default is None:
        return f"`{name}`"
    if isinstance(default, Interval):
        return f"`{name}` ({default.low:g} to {default.high:g})"
    shown = f"{default:g}" if isinstance(default, float) else default
    return f"`{name}` ({shown})"


def page() -> str:
    """Return the text of scenarios.md."""
    rows = []
    for name, scenario_type in OFFICIAL_TYPES.items():
        summary = (inspect.getdoc(scenario_type) or "").partition("\n\n")[0]
        parameters = [_parameter(scenario_type, parameter) for parameter in declared_parameters(scenario_type)]
        rows.append([f"`{name}`", cell(summary), ", ".join(parameters) or "None"])
    return f"{_OPENING}\n\n{table(['Type', 'What happens', 'Parameters'], rows)}\n"
