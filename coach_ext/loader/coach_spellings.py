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
_LEVELS = {"town1": "Town01", "town2": "Town02"}
_SUITE_CAMERA = "CameraRGB"

BlockType = TypeVar("BlockType", bound=layers.Block)


def _unwrapped(arguments: tuple[Any, ...]) -> Sequence[Any]:
    """In 2018, a layer took its numbers as one list."""
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list | tuple) else arguments


def Conv2d(*arguments: Any, **keywords: Any) -> layers.Conv2d:
    return layers.Conv2d(*_unwrapped(arguments), **keywords)


def Dense(*arguments: Any, **keywords: Any) -> layers.Dense:
    return layers.Dense(*_unwrapped(arguments), **keywords)


def _with_dropout(block: BlockType, dropout: bool) -> BlockType:
    if dropout and block.scheme is None:
        block.dropout_rate = _DROPOUT_RATE
    for layer in block.scheme or ():
        if dropout and isinstance(layer, layers.Dense) and layer.dropout_rate is None:
            layer.dropout_rate = _DROPOUT_RATE
    return block


def InputEmbedderParameters(*, dropout: bool = False, **keywords: Any) -> network.InputEmbedderParameters:
    return _with_dropout(network.InputEmbedderParameters(**keywords), dropout)


def FCMiddlewareParameters(*, dropout: bool = False, **keywords: Any) -> network.FCMiddlewareParameters:
    return _with_dropout(network.FCMiddlewareParameters(**keywords), dropout)


class NetworkParameters(network.NetworkParameters):
    """In 2018, what each head now holds was a list on the network."""

    loss_weights: Sequence[NonNegative] | None = None
    rescale_gradient_from_head_by_factor: Sequence[NonNegative] | None = None

    def built_heads(self) -> list[Head]:
        heads = [
            dataclasses.replace(head, num_output_head_copies=1)
            for head in super().built_heads()
            for _ in range(head.num_output_head_copies)
        ]
        for name, field in (("loss_weights", "loss_weight"), ("rescale_gradient_from_head_by_factor",) * 2):
            if (values := getattr(self, name)) is not None:
                if len(values) != len(heads):
                    raise self.error(name, f"it has {len(values)} values for {len(heads)} heads. Give one for each.")
                heads = [dataclasses.replace(head, **{field: value}) for head, value in zip(heads, values, strict=True)]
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
    """The path of a dataset. Coach's own preset passes it to `os.path.exists`."""

    __slots__ = ()

    @property
    def filepath(self) -> str:
        return str(self)


class Screen:
    """Coach's logger. Loading a preset never prompts."""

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
    """Loading a preset neither downloads nor converts. An absent dataset is reported when training needs it."""
    if dataset_root and not Path(output_path).exists():
        console.say(f"Note: a preset does not convert. Run: coach convert {dataset_root} -o {output_path}")


def town_name(level: str) -> str:
    return _LEVELS.get(level.lower(), level)


def rename(graph: BasicRLGraphManager) -> None:
    """Respell Coach's towns and the suite's camera. Misfits are left to validation."""
    environment, parameters = graph.env_params, graph.agent_params
    if not isinstance(environment, CarlaEnvironmentParameters) or not isinstance(parameters, agent.CILAgentParameters):
        return
    if isinstance(environment.level, str) and environment.level.lower() in _LEVELS:
        environment.level = town_name(environment.level)
    if isinstance(environment.cameras, list | tuple) and _SUITE_CAMERA in environment.cameras:
        environment.cameras = [CAMERA if camera == _SUITE_CAMERA else camera for camera in environment.cameras]
        parameters.validate()
        embedders = [wrapper.input_embedders_parameters for wrapper in parameters.network_wrappers.values()]
        tables: list[dict[str, Any]] = [parameters.input_filter.observation_filters, *embedders]
        for table in tables:
            if _SUITE_CAMERA in table:
                table[CAMERA] = table.pop(_SUITE_CAMERA)
