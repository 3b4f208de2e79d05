"""Coach's old spellings, from 2018 to release 1.0.1, as thin shims over today's parameters."""

import dataclasses
import enum
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from coach_ext.core import console
from coach_ext.core.annotations import NonNegative
from coach_ext.core.driving_spaces import CAMERA
from coach_ext.core.errors import InputError
from coach_ext.graph.manager import BasicRLGraphManager
from coach_ext.networks import layers
from coach_ext.networks import parameters as network
from coach_ext.networks.heads.base import Head
from coach_ext.parameters import agent, driving, visualization

#: What the 2018 `dropout=True` was meant to do: the CIL paper's rate, on dense layers.
_DROPOUT_RATE = 0.3
#: Our names of the towns, by Coach's.
_LEVELS = {"town1": "Town01", "town2": "Town02"}
#: CARLA 0.8's experiment suites give the forward camera this name.
_SUITE_CAMERA = "CameraRGB"
#: By each list that a network of 2018 had, the field of a head that takes one of its values.
_HEAD_FIELDS = {
    "loss_weights": "loss_weight",
    "rescale_gradient_from_head_by_factor": "rescale_gradient_from_head_by_factor",
}

BlockType = TypeVar("BlockType", bound=layers.Block)
Value = TypeVar("Value")


def _unwrapped(arguments: tuple[object, ...]) -> Sequence[Any]:
    """Return a layer's arguments one by one. In 2018, a layer took its numbers as one list."""
    if len(arguments) == 1 and isinstance(arguments[0], list | tuple):
        return arguments[0]
    return arguments


def Conv2d(*arguments: object, **keywords: Any) -> layers.Conv2d:
    return layers.Conv2d(*_unwrapped(arguments), **keywords)


def Dense(*arguments: object, **keywords: Any) -> layers.Dense:
    return layers.Dense(*_unwrapped(arguments), **keywords)


def _with_dropout(block: BlockType, dropout: bool) -> BlockType:
    """Apply Coach's `dropout` flag to a block, in place, and return the block. A layer's own rate stays."""
    if not dropout:
        return block
    if block.scheme is None:
        block.dropout_rate = _DROPOUT_RATE
        return block
    for layer in block.scheme:
        if isinstance(layer, layers.Dense) and layer.dropout_rate is None:
            layer.dropout_rate = _DROPOUT_RATE
    return block


def InputEmbedderParameters(*, dropout: bool = False, **keywords: Any) -> network.InputEmbedderParameters:
    return _with_dropout(network.InputEmbedderParameters(**keywords), dropout)


def FCMiddlewareParameters(*, dropout: bool = False, **keywords: Any) -> network.FCMiddlewareParameters:
    return _with_dropout(network.FCMiddlewareParameters(**keywords), dropout)


class NetworkParameters(network.NetworkParameters):
    """A network of 2018, which holds in lists what each of our heads holds for itself."""

    loss_weights: Sequence[NonNegative] | None = None
    rescale_gradient_from_head_by_factor: Sequence[NonNegative] | None = None

    def built_heads(self) -> list[Head]:
        # The lists have a value for each copy of a head, so each copy becomes a head of its own.
        heads = []
        for head in super().built_heads():
            for _ in range(head.num_output_head_copies):
                heads.append(dataclasses.replace(head, num_output_head_copies=1))

        for name, head_field in _HEAD_FIELDS.items():
            values = getattr(self, name)
            if values is None:
                continue
            if len(values) != len(heads):
                raise self.error(name, f"it has {len(values)} values for {len(heads)} heads. Give one for each.")
            for index, value in enumerate(values):
                heads[index] = dataclasses.replace(heads[index], **{head_field: value})
        return heads


def CILAgentParameters() -> agent.CILAgentParameters:
    return agent.CILAgentParameters(
        network_wrappers={"main": NetworkParameters()}, exploration=AdditiveNoiseParameters()
    )


class AdditiveNoiseParameters(agent.AdditiveNoiseParameters):
    _aliases: ClassVar[dict[str, str]] = {
        "noise_percentage_schedule": "noise_schedule",
        "evaluation_noise_percentage": "evaluation_noise",
    }


class VisualizationParameters(visualization.VisualizationParameters):
    _aliases: ClassVar[dict[str, str]] = {"video_dump_methods": "video_dump_filters"}


class _Quality(enum.StrEnum):
    LOW = "Low"
    EPIC = "Epic"


class CarlaEnvironmentParameters(driving.CarlaEnvironmentParameters):
    Quality: ClassVar[type[_Quality]] = _Quality

    separate_actions_for_throttle_and_brake: bool = True

    def check(self) -> None:
        super().check()
        if not self.separate_actions_for_throttle_and_brake:
            raise self.error(
                "separate_actions_for_throttle_and_brake", "the actions are always steer, throttle and brake. Use True."
            )


class PickledReplayBuffer(str):
    """The path of a dataset. It is a string, since Coach's own preset passes it to `os.path.exists`."""

    __slots__ = ()

    @property
    def filepath(self) -> str:
        return str(self)


class Screen:
    """Stands in for Coach's logger. Loading a preset never prompts."""

    def log_title(self, title: str) -> None:
        console.say(title)

    def ask_yes_no(self, question: str, default: bool | None = None) -> bool:
        # Coach's CIL preset stops unless it gets a yes, even where --dataset or `coach check` needs no dataset.
        return default is not False

    def error(self, text: str, crash: bool = True) -> None:
        if crash:
            raise InputError(text)
        console.warn(text)


def create_dataset(dataset_root: str | None, output_path: str) -> None:
    """Say how to convert the dataset, since loading a preset neither downloads nor converts.

    An absent dataset is reported when training needs it.
    """
    if dataset_root and not Path(output_path).exists():
        console.say(f"Note: a preset does not convert. Run: coach convert {dataset_root} -o {output_path}")


def town_name(level: str) -> str:
    """Return our name for one of Coach's towns, such as "Town01" for "town1". Any other name stays as it is."""
    return _LEVELS.get(level.lower(), level)


def rename(graph: BasicRLGraphManager) -> None:
    """Respell Coach's towns and the suite's camera in a CIL preset. Values of a wrong type are left to validation."""
    environment = graph.env_params
    cil_agent = graph.agent_params
    if not isinstance(environment, CarlaEnvironmentParameters) or not isinstance(cil_agent, agent.CILAgentParameters):
        return
    if isinstance(environment.level, str) and environment.level.lower() in _LEVELS:
        environment.level = town_name(environment.level)
    if isinstance(environment.cameras, list | tuple) and _SUITE_CAMERA in environment.cameras:
        environment.cameras = [CAMERA if camera == _SUITE_CAMERA else camera for camera in environment.cameras]
        cil_agent.validate()  # The lines below rely on the types of its fields.
        _rename_camera_key(cil_agent.input_filter.observation_filters)
        for wrapper in cil_agent.network_wrappers.values():
            _rename_camera_key(wrapper.input_embedders_parameters)


def _rename_camera_key(by_observation: dict[str, Value]) -> None:
    if _SUITE_CAMERA in by_observation:
        by_observation[CAMERA] = by_observation.pop(_SUITE_CAMERA)
