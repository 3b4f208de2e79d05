"""What a preset needs to know of another that it names, as its expert or its starting point."""

import abc
from pathlib import Path
from typing import Any

from coach_ext.core.declared import Declared


class Experiment(Declared, abc.ABC):
    """A whole preset, as `load_preset` returns it. `environment` is the `env_params` of the preset that names it."""

    @abc.abstractmethod
    def _mark(self, environment: Any) -> str:
        """Changes with any of its values, and with its code."""

    @abc.abstractmethod
    def _trained_run(self, environment: Any, role: str, level: str | None) -> Path:
        """Its latest finished run. It is trained first if there is none. `level` names its folder."""
