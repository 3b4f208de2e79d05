"""All that a policy is besides its weights: what it sees, through which filters, and what its outputs mean."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from coach_ext.core.driving_spaces import COMMAND
from coach_ext.core.plain import from_json, to_json
from coach_ext.core.spaces import Space
from coach_ext.data.task import Task
from coach_ext.filters import pedals
from coach_ext.filters.pedals import AntiStall, PedalFilter
from coach_ext.filters.pipeline import Pipeline


@dataclass(frozen=True)
class Contract:
    #: One per input of the network or of the anti-stall rule.
    pipelines: dict[str, Pipeline]
    actions: Space
    pedals: PedalFilter = dataclasses.field(default_factory=PedalFilter)
    #: The fields of the training data, so that its frames are recognised when they are given to the policy.
    data_spaces: dict[str, Space] = dataclasses.field(default_factory=dict)
    #: The simulator that the training data comes from, if known.
    data_origin: str = ""
    anti_stall: AntiStall | None = None
    #: Whether the network has branches, or takes the command as an input.
    needs_command: bool = True
    #: None for a driver.
    task: Task | None = None

    @property
    def inputs(self) -> dict[str, Pipeline]:
        """The observations that have a say in the action."""
        return {name: item for name, item in self.pipelines.items() if name != COMMAND or self.needs_command}

    def to_json(self) -> dict[str, Any]:
        return {
            "pipelines": {name: pipeline.to_json() for name, pipeline in self.pipelines.items()},
            "actions": self.actions.to_json(),
            "pedals": dataclasses.asdict(self.pedals),
            "data_spaces": {name: space.to_json() for name, space in self.data_spaces.items()},
            "data_origin": self.data_origin,
            "anti_stall": to_json(self.anti_stall),
            "needs_command": self.needs_command,
        } | ({"task": self.task.to_json()} if self.task else {})

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        return cls(
            {name: Pipeline.from_json(pipeline) for name, pipeline in content["pipelines"].items()},
            Space.from_json(content["actions"]),
            PedalFilter(**content["pedals"]),
            {name: Space.from_json(space) for name, space in content["data_spaces"].items()},
            content["data_origin"],
            from_json(content.get("anti_stall"), pedals),
            content.get("needs_command", True),
            Task.from_json(content["task"]) if "task" in content else None,
        )
