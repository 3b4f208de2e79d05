"""All that a policy is besides its weights: what it sees, through which filters, and what its outputs mean."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, Self

import numpy as np
from typing_extensions import TypedDict

from coach_ext.core.annotations import Count, parse_as
from coach_ext.core.declared import Declared, is_users
from coach_ext.core.driving_spaces import ACTION, COMMAND
from coach_ext.core.own_classes import StoredIn
from coach_ext.core.plain import from_json, to_json
from coach_ext.core.spaces import LARGEST_FRAME_BYTES, Space
from coach_ext.core.stored import require, require_size
from coach_ext.data.task import Task
from coach_ext.filters.action import ActionFilter, AntiStall, Limits, PedalFilter, has_pedals
from coach_ext.filters.observation import ObservationFilter, ObservationStackingFilter
from coach_ext.filters.pipeline import Pipeline
from coach_ext.policy.history import History

_LONGEST_STACK_STEPS = 10_000


class _StoredPipeline(TypedDict):
    raw: dict[str, object]
    filters: dict[str, object]


class _StoredPedals(TypedDict):
    allow_braking: bool


class _StoredSpec(TypedDict):
    pipelines: dict[str, object]
    pedals: _StoredPedals
    data_spaces: dict[str, object]
    data_origin: str
    needs_command: NotRequired[bool]
    network_state_size: NotRequired[Count]
    top_speed_mps: NotRequired[float]


def stored_pipeline(content: dict[str, Any], source: StoredIn | None) -> Pipeline:
    parse_as(_StoredPipeline, content, "a pipeline")
    (raw := Space.from_json(content["raw"])).require_consistent()
    filters = {name: from_json(step, ObservationFilter, source) for name, step in content["filters"].items()}
    for step in filters.values():
        if isinstance(step, ObservationStackingFilter):
            reach = step.stack_size * step.stride
            require(
                reach <= _LONGEST_STACK_STEPS, f"a stack spans {reach} steps, and the limit is {_LONGEST_STACK_STEPS}"
            )
    pipeline = Pipeline(raw, filters)
    require_size(max(space.size_bytes for space in pipeline.stages), LARGEST_FRAME_BYTES, "a filtered frame")
    return pipeline


@dataclass(frozen=True)
class PolicySpec:
    #: One per input of the network or of an action filter.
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
    #: The heads' and the preset's own, which make the action.
    action_filters: Sequence[ActionFilter] = ()
    #: How many numbers the network keeps from one step to the next.
    network_state_size: int = 0
    #: The highest speed in the training data, if that is known.
    top_speed_mps: float | None = None
    history: History = dataclasses.field(default_factory=History)

    @property
    def takes_stored_observations(self) -> bool:
        """Whether its environment delivers each pipeline's entry, as a driving backend does, or the raw observation."""
        return self.task is None

    @functools.cached_property
    def spaces(self) -> dict[str, Space]:
        """As action filters see them."""
        return {name: pipeline.output for name, pipeline in self.pipelines.items()} | {ACTION: self.actions}

    @functools.cached_property
    def chain(self) -> list[ActionFilter]:
        """All action filters, in order."""
        pedals = [self.pedals] if has_pedals(self.actions) else []
        return [
            *self.action_filters,
            Limits(),
            *pedals,
            *([self.anti_stall] if self.anti_stall else []),
        ]

    @functools.cached_property
    def state_ends(self) -> list[int]:
        """The policy's state is the network's and then each filter's. These are where the parts end."""
        return np.cumsum([self.network_state_size, *(step.state_size(self.spaces) for step in self.chain)]).tolist()

    @property
    def users_filters(self) -> list[Declared]:
        """Those whose code is not ours, and so is not stored with the policy."""
        observing = [step for pipeline in self.pipelines.values() for step in pipeline.filters.values()]
        return [step for step in (*observing, *self.action_filters) if is_users(step)]

    @property
    def inputs(self) -> dict[str, Pipeline]:
        """The observations that have a say in the action."""
        return {name: item for name, item in self.pipelines.items() if name != COMMAND or self.needs_command}

    def to_json(self) -> dict[str, Any]:
        """A policy's digest hashes this, so a new key is written only where it is used."""
        optional = {
            "task": self.task and self.task.to_json(),
            "action_filters": to_json(self.action_filters),
            "network_state_size": self.network_state_size,
            "top_speed_mps": self.top_speed_mps,
            "history": None if self.history == History() else self.history.to_json(),
        }
        return {
            "pipelines": {name: pipeline.to_json() for name, pipeline in self.pipelines.items()},
            "actions": self.actions.to_json(),
            "pedals": dataclasses.asdict(self.pedals),
            "data_spaces": {name: space.to_json() for name, space in self.data_spaces.items()},
            "data_origin": self.data_origin,
            "anti_stall": to_json(self.anti_stall),
            "needs_command": self.needs_command,
        } | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_json(cls, content: dict[str, Any], source: StoredIn | None = None) -> Self:
        """Without a `source`, a user's parts must be defined already."""
        parse_as(_StoredSpec, content)
        spec = cls(
            {name: stored_pipeline(pipeline, source) for name, pipeline in content["pipelines"].items()},
            Space.from_json(content["actions"]),
            PedalFilter(**content["pedals"]),
            {name: Space.from_json(space) for name, space in content["data_spaces"].items()},
            content["data_origin"],
            from_json(content.get("anti_stall"), AntiStall | None, source),
            content.get("needs_command", True),
            Task.from_json(content["task"]) if "task" in content else None,
            from_json(content.get("action_filters", []), list[ActionFilter], source),
            content.get("network_state_size", 0),
            content.get("top_speed_mps"),
            History.from_json(content.get("history", {})),
        )
        for space in (spec.actions, *(spec.task.observations.values() if spec.task else ())):
            space.require_consistent()
        require(not spec.task or spec.pipelines.keys() <= spec.task.observations.keys(), "its task lacks an input")
        require_size(4 * spec.state_ends[-1], LARGEST_FRAME_BYTES, "its state")
        return spec
