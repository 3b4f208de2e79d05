"""What a preset needs to know of another that it names, as its expert or its starting point."""

import abc
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from coach_ext.core.declared import Declared
from coach_ext.core.internal import internal


class Experiment(Declared, abc.ABC):
    """A whole preset, as `load_preset` returns it."""

    @abc.abstractmethod
    @internal
    def trained_run(self, environment: Any, role: str, level: str | None) -> Path:
        """Return the folder of a finished run of this preset, which is trained first if there is none that fits.

        `environment` is the `env_params` of the preset that names this one, and `level` names the run's folder.
        """


def own_parts(value: object, path: str = "") -> Iterator[tuple[str, Declared]]:
    """Yield each declared object in a value, with its path. Those of another preset that it names are left out."""
    if isinstance(value, Experiment):
        return
    if isinstance(value, Declared):
        yield path, value
        value = {name: getattr(value, name) for name in value.field_names()}
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from own_parts(item, f"{path}.{name}")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from own_parts(item, f"{path}[{index}]")
