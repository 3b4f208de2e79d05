"""What each ingredient of CARLA_Quick is worth on NoCrash, in the built-in simulator.

The baseline is the preset with 40% of its steps and of its rounds' frames. Each variant changes one thing, trains in
Town01, and is tested in Town02's dense traffic, in the two unseen weathers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from variants import compared, parser_for

import coach_ext as coach
from coach_ext.networks.layers import Layer
from coach_ext.report.comparison import Comparison, ScoreRecord

# With 2,000 steps and no rounds, the baseline hardly drives.
_STEPS = 4000
_STEPS_BETWEEN_ROUNDS = 1360
_RECORDED_FRAMES = 80_000
_FRAMES_PER_ROUND = 7680
_TASK = "dense"
_METRICS = ("success", "route_completion", "driving_score")


@dataclass(frozen=True)
class _Parts:
    """The parts of the baseline that a variant changes in place."""

    agent: coach.DAggerAgentParameters
    environment: coach.CarlaEnvironmentParameters

    @property
    def network(self) -> coach.NetworkParameters:
        return self.agent.network_wrappers["main"]

    @property
    def camera_layers(self) -> list[Layer]:
        """The camera's embedder, which is convolutions and then one dense layer."""
        layers = self.network.input_embedders_parameters["forward_camera"].scheme
        assert isinstance(layers, list)
        return layers

    @property
    def middleware_layers(self) -> list[Layer]:
        layers = self.network.middleware_parameters.scheme
        assert isinstance(layers, list)
        return layers


def _unchanged(parts: _Parts) -> None:
    pass


def _regression(parts: _Parts) -> None:
    """Take the head and the speed input of CARLA_DAgger."""
    other = coach.load_preset("CARLA_DAgger").agent_params.main_network
    assert other
    parts.network.heads_parameters = other.heads_parameters
    parts.network.input_embedders_parameters["measurements"] = other.input_embedders_parameters["measurements"]


def _usual_expert(parts: _Parts) -> None:
    parts.environment.recording.expert = "expert"


def _usual_crossings(parts: _Parts) -> None:
    parts.environment.recording.crossing_factor = 1


def _lower_crop(parts: _Parts) -> None:
    """Crop at about CARLA_DAgger's upper edge, and keep the baseline's resolution."""
    parts.agent.input_filter.observation_filters["forward_camera"] = {
        "cropping": coach.ObservationCropFilter(crop_low=(107, 0, 0), crop_high=(360, -1, -1)),
        "rescale": coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((38, 128, 3))),
    }


def _equal_command_shares(parts: _Parts) -> None:
    parts.agent.memory.class_weights = {}


def _no_padding(parts: _Parts) -> None:
    for layer in parts.camera_layers:
        if isinstance(layer, coach.Conv2d):
            layer.padding = "valid"


def _no_weight_decay(parts: _Parts) -> None:
    parts.network.weight_decay = 0


def _averaged_weights(parts: _Parts) -> None:
    parts.network.weight_averaging = 0.995


def _auxiliary_heads(parts: _Parts) -> None:
    parts.network.heads_parameters = [
        *parts.network.heads_parameters,
        coach.AuxiliaryHeadParameters("light_state", loss_weight=0.1),
        coach.AuxiliaryHeadParameters("obstacle_distance", loss="l1", loss_weight=0.1),
    ]


def _target_point(parts: _Parts) -> None:
    embedder = coach.InputEmbedderParameters(scheme=[coach.Dense(32)], normalised=True)
    parts.network.input_embedders_parameters["target_point"] = embedder


def _attention_pooling(parts: _Parts) -> None:
    """Pool between the camera's last convolution and its dense layer."""
    parts.camera_layers.insert(-1, coach.AttentionPooling(8))


def _residual_block(parts: _Parts) -> None:
    block = coach.Residual([coach.LayerNorm(), coach.Dense(192), coach.Dense(192, activation_function="none")])
    parts.middleware_layers.append(block)


def _recurrent_core(parts: _Parts) -> None:
    parts.middleware_layers.append(coach.GRU(state_size=192, past_steps=1))


#: By its name in the table, the function that turns the baseline into a variant.
VARIANTS: dict[str, Callable[[_Parts], None]] = {
    "baseline": _unchanged,
    "regression in place of the path": _regression,
    "the expert that is not cautious": _usual_expert,
    "the usual rate of crossings": _usual_crossings,
    "a crop from row 107": _lower_crop,
    "equal shares for the commands": _equal_command_shares,
    "without padding": _no_padding,
    "without weight decay": _no_weight_decay,
    "with averaged weights": _averaged_weights,
    "with auxiliary heads": _auxiliary_heads,
    "with the target point": _target_point,
    "with attention pooling": _attention_pooling,
    "with a residual block and layer norm": _residual_block,
    "with a recurrent core": _recurrent_core,
}


def _baseline(folder: Path) -> _Parts:
    """Return CARLA_Quick's parts, with less data and a shorter test. The dataset is recorded in `folder`."""
    preset = coach.load_preset("CARLA_Quick")
    environment = preset.env_params
    assert isinstance(environment, coach.CarlaEnvironmentParameters)
    environment.test_suite = coach.NoCrash("Town02", tasks=[_TASK], weathers=[10, 14])
    environment.target_point = True
    environment.recording.frames = _RECORDED_FRAMES
    agent = preset.agent_params
    assert isinstance(agent, coach.DAggerAgentParameters)
    agent.steps_between_rounds = coach.TrainingSteps(_STEPS_BETWEEN_ROUNDS)
    agent.frames_per_round = _FRAMES_PER_ROUND
    agent.memory.compression = None
    agent.memory.default_dataset_path = folder / "dataset"
    return _Parts(agent, environment)


def variant(name: str, folder: Path) -> coach.BasicRLGraphManager:
    """Return the preset of one of VARIANTS, which records its dataset in `folder`."""
    parts = _baseline(folder)
    VARIANTS[name](parts)
    schedule = coach.ScheduleParameters(
        improve_steps=coach.TrainingSteps(_STEPS),
        steps_between_evaluation_periods=coach.TrainingSteps(_STEPS),
        evaluation_steps=coach.EnvironmentEpisodes(0),
    )
    return coach.BasicRLGraphManager(parts.agent, parts.environment, schedule, coach.VisualizationParameters())


def _cell(record: ScoreRecord) -> str:
    """Return the mean and, if it has an interval, the difference from the baseline. A significant one is bold."""
    mean = f"{record['mean']:.0f}"
    difference = record["difference"]
    low = record["difference_low"]
    high = record["difference_high"]
    if difference is None or low is None or high is None:
        return mean
    change = f"{round(difference):+d} [{round(low):+d}, {round(high):+d}]"
    return f"{mean}, **{change}**" if record["significant"] else f"{mean}, {change}"


def _print_table(comparison: Comparison) -> None:
    print("Built-in simulator, not CARLA: the mean over the seeds, and its difference with a 95% interval.\n")
    print("| Variant | Success, % | Route completion, % | Driving score |\n|---|---|---|---|")
    records = {(record["experiment"], record["metric"]): record for record in comparison if record["task"] == _TASK}
    for name in dict.fromkeys(record["experiment"] for record in comparison):
        cells = [_cell(records[name, metric]) for metric in _METRICS]
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    arguments = parser_for(__doc__, VARIANTS, "ablation").parse_args()
    comparison = compared(lambda name: variant(name, arguments.output), VARIANTS, arguments)
    _print_table(comparison)


if __name__ == "__main__":
    main()
