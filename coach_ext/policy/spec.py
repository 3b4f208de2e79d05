"""All that a policy is besides its weights: what it sees, through which filters, and what its outputs mean."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, Self

import numpy as np
from typing_extensions import TypedDict

from coach_ext.core.annotations import Count, parse_as
from coach_ext.core.cars import CARS, CarName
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
_FLOAT32_BYTES = 4
#: These had only the Mustang when a policy's history did not yet name its car.
_SIMULATORS = ("builtin", "carla08", "carla09")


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
    needs_command: bool
    network_state_size: NotRequired[Count]
    top_speed_mps: NotRequired[float]


def stored_pipeline(content: dict[str, Any], source: StoredIn | None) -> Pipeline:
    """Return the pipeline that `Pipeline.to_json` gave this for. Raises ValueError if it is damaged or too large."""
    parse_as(_StoredPipeline, content, "a pipeline")
    raw = Space.from_json(content["raw"])
    raw.require_consistent()
    filters = {name: from_json(step, ObservationFilter, source) for name, step in content["filters"].items()}
    for step in filters.values():
        if isinstance(step, ObservationStackingFilter):
            span = step.stack_size * step.stride
            require(
                span <= _LONGEST_STACK_STEPS, f"a stack spans {span} steps, and the limit is {_LONGEST_STACK_STEPS}"
            )
    pipeline = Pipeline(raw, filters)
    largest_stage_bytes = max(space.size_bytes for space in pipeline.stages)
    require_size(largest_stage_bytes, LARGEST_FRAME_BYTES, "a filtered frame")
    return pipeline


@dataclass(frozen=True)
class PolicySpec:
    """What surrounds a policy's network: the filters before and after it, and what is known of its training."""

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
    #: The Gymnasium or PettingZoo task that the policy is for. A driver has None.
    task: Task | None = None
    #: The filters of the heads and of the preset, which make the action from the network's outputs.
    action_filters: Sequence[ActionFilter] = ()
    #: How many numbers the network keeps from one step to the next.
    network_state_size: int = 0
    #: The highest speed in the training data, if that is known.
    top_speed_mps: float | None = None
    history: History = dataclasses.field(default_factory=History)
    #: The car that it is driving. None is the one that it has learnt in. It is not stored.
    driven_car: CarName | None = None

    @property
    def learnt_car(self) -> CarName | None:
        return self.history.car or ("mustang" if self.data_origin.startswith(_SIMULATORS) else None)

    @property
    def has_follower(self) -> bool:
        """Whether its controls are worked by a filter that suits any car."""
        return any(step.retuned(CARS["mustang"].tuning) for step in self.action_filters)

    @property
    def only_car(self) -> CarName | None:
        """The car that it is tied to, since it has learnt that one's controls."""
        return None if self.has_follower else self.learnt_car

    @property
    def takes_stored_observations(self) -> bool:
        """Whether its environment delivers each `Pipeline.stored`, as a driving backend does, and not the raw one."""
        return self.task is None

    @functools.cached_property
    def spaces(self) -> dict[str, Space]:
        """The spaces that action filters see: those of the filtered observations, and that of the action."""
        return {name: pipeline.output for name, pipeline in self.pipelines.items()} | {ACTION: self.actions}

    @functools.cached_property
    def chain(self) -> list[ActionFilter]:
        """All action filters, in the order in which they apply."""
        tuning = CARS[self.driven_car or self.learnt_car or "mustang"].tuning
        chain = [*(step.retuned(tuning) or step for step in self.action_filters), Limits()]
        if has_pedals(self.actions):
            chain.append(self.pedals)
        if self.anti_stall:
            chain.append(self.anti_stall)
        return chain

    @functools.cached_property
    def state_ends(self) -> list[int]:
        """Where the parts of the policy's state end. The network's part comes first, and then each action filter's."""
        filter_sizes = [step.state_size(self.spaces) for step in self.chain]
        return np.cumsum([self.network_state_size, *filter_sizes]).tolist()

    @property
    def state_size(self) -> int:
        """How many numbers the network and the action filters together keep from one step to the next."""
        return self.state_ends[-1]

    @property
    def users_filters(self) -> list[Declared]:
        """The filters whose code is not ours, and so is not stored with the policy."""
        observation_filters = [step for pipeline in self.pipelines.values() for step in pipeline.filters.values()]
        return [step for step in (*observation_filters, *self.action_filters) if is_users(step)]

    @property
    def inputs(self) -> dict[str, Pipeline]:
        """The observations that have a say in the action."""
        return {name: pipeline for name, pipeline in self.pipelines.items() if name != COMMAND or self.needs_command}

    def to_json(self) -> dict[str, Any]:
        """Return the spec as plain data. A policy's digest hashes this, so a new key is written only if it is used."""
        content: dict[str, object] = {
            "pipelines": {name: pipeline.to_json() for name, pipeline in self.pipelines.items()},
            "actions": self.actions.to_json(),
            "pedals": dataclasses.asdict(self.pedals),
            "data_spaces": {name: space.to_json() for name, space in self.data_spaces.items()},
            "data_origin": self.data_origin,
            "anti_stall": to_json(self.anti_stall),
            "needs_command": self.needs_command,
        }
        if self.task:
            content["task"] = self.task.to_json()
        if self.action_filters:
            content["action_filters"] = to_json(self.action_filters)
        if self.network_state_size:
            content["network_state_size"] = self.network_state_size
        if self.top_speed_mps:
            content["top_speed_mps"] = self.top_speed_mps
        if self.history != History():
            content["history"] = self.history.to_json()
        return content

    @classmethod
    def from_json(cls, content: dict[str, Any], source: StoredIn | None = None) -> Self:
        """Return the spec that `to_json` gave this for. Use it inside `reading`.

        A user's filters are imported only for a `source`. Without one, they must be defined already.
        """
        parse_as(_StoredSpec, content)
        spec = cls(
            pipelines={name: stored_pipeline(pipeline, source) for name, pipeline in content["pipelines"].items()},
            actions=Space.from_json(content["actions"]),
            pedals=PedalFilter(**content["pedals"]),
            data_spaces={name: Space.from_json(space) for name, space in content["data_spaces"].items()},
            data_origin=content["data_origin"],
            anti_stall=from_json(content["anti_stall"], AntiStall | None, source),
            needs_command=content["needs_command"],
            # `to_json` leaves the remaining keys out where they are not used.
            task=Task.from_json(content["task"]) if "task" in content else None,
            action_filters=from_json(content.get("action_filters", []), list[ActionFilter], source),
            network_state_size=content.get("network_state_size", 0),
            top_speed_mps=content.get("top_speed_mps"),
            history=History.from_json(content.get("history", {})),
        )
        spec._require_consistent()
        return spec

    def _require_consistent(self) -> None:
        self.actions.require_consistent()
        if self.task:
            for space in self.task.observations.values():
                space.require_consistent()
            require(self.pipelines.keys() <= self.task.observations.keys(), "its task lacks an input")
        require_size(_FLOAT32_BYTES * self.state_size, LARGEST_FRAME_BYTES, "its state")
