"""What a preset needs to know of another that it names, as its expert or its starting point."""

import abc
from pathlib import Path
from typing import Any, Self

from coach_ext.core.declared import Declared


class Experiment(Declared, abc.ABC):
    """A whole preset, as `load_preset` returns it."""

    @abc.abstractmethod
    def moved_to(self, environment: Any) -> Self:
        """A copy that acts in this `env_params`, with its own number of copies. A driver stays in its own town."""

    @abc.abstractmethod
    def improve(self, *, experiment_path: Path, experiment_name: str) -> dict[str, Any]: ...
