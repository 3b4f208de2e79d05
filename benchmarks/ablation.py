"""What each ingredient of CARLA_Quick is worth on NoCrash, in the built-in simulator.

The baseline is the preset with 40% of its steps and of its rounds' frames. Each variant changes one thing, trains in
Town01, and is tested in Town02's dense traffic, in the two unseen weathers.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from variants import compared, parser_for

import coach_ext as coach

# With 2,000 steps and no rounds, the baseline hardly drives.
_STEPS, _FRAMES = 4000, 80_000
Change = Callable[[Any, Any], object]


def _setting(part: Callable[[Any, Any], Any], **fields: Any) -> Change:
    def change(graph: Any, network: Any) -> None:
        for name, value in fields.items():
            setattr(part(graph, network), name, value)

    return change


def _regression(graph: Any, network: Any) -> None:
    """The head and the speed input of CARLA_DAgger."""
    other = coach.load_preset("CARLA_DAgger").agent_params.main_network
    assert other
    network.heads_parameters = other.heads_parameters
    network.input_embedders_parameters["measurements"] = other.input_embedders_parameters["measurements"]


def _lower_crop(graph: Any, network: Any) -> None:
    """About CARLA_DAgger's upper edge, at the baseline's resolution."""
    graph.agent_params.input_filter.observation_filters["forward_camera"] = {
        "cropping": coach.ObservationCropFilter(crop_low=(107, 0, 0), crop_high=(360, -1, -1)),
        "rescale": coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((38, 128, 3))),
    }


def _no_padding(graph: Any, network: Any) -> None:
    for layer in network.input_embedders_parameters["forward_camera"].scheme[:-1]:
        layer.padding = "valid"


def _before_the_dense_layer(layer: Any) -> Change:
    return lambda graph, network: network.input_embedders_parameters["forward_camera"].scheme.insert(-1, layer)


def _auxiliary_heads(graph: Any, network: Any) -> None:
    network.heads_parameters += [
        coach.AuxiliaryHeadParameters("light_state", loss_weight=0.1),
        coach.AuxiliaryHeadParameters("obstacle_distance", loss="l1", loss_weight=0.1),
    ]


def _target_point(graph: Any, network: Any) -> None:
    embedder = coach.InputEmbedderParameters(scheme=[coach.Dense(32)], normalised=True)
    network.input_embedders_parameters["target_point"] = embedder


_BLOCK = coach.Residual([coach.LayerNorm(), coach.Dense(192), coach.Dense(192, activation_function="none")])
_CORE = coach.GRU(state_size=192, past_steps=1)
VARIANTS: dict[str, Change] = {
    "baseline": lambda graph, network: None,
    "regression in place of the path": _regression,
    "the expert that is not cautious": _setting(lambda graph, _: graph.env_params.recording, expert="expert"),
    "the usual rate of crossings": _setting(lambda graph, _: graph.env_params.recording, crossing_factor=1),
    "a crop from row 107": _lower_crop,
    "equal shares for the commands": _setting(lambda graph, _: graph.agent_params.memory, class_weights={}),
    "without padding": _no_padding,
    "without weight decay": _setting(lambda _, network: network, weight_decay=0),
    "with averaged weights": _setting(lambda _, network: network, weight_averaging=0.995),
    "with auxiliary heads": _auxiliary_heads,
    "with the target point": _target_point,
    "with attention pooling": _before_the_dense_layer(coach.AttentionPooling(8)),
    "with a residual block and layer norm": lambda _, network: network.middleware_parameters.scheme.append(_BLOCK),
    "with a recurrent core": lambda _, network: network.middleware_parameters.scheme.append(_CORE),
}


def variant(name: str, folder: Path) -> coach.BasicRLGraphManager:
    graph: Any = coach.load_preset("CARLA_Quick")
    graph.schedule_params = coach.ScheduleParameters(
        improve_steps=coach.TrainingSteps(_STEPS),
        steps_between_evaluation_periods=coach.TrainingSteps(_STEPS),
        evaluation_steps=coach.EnvironmentEpisodes(0),
    )
    graph.vis_params, town, agent = coach.VisualizationParameters(), graph.env_params, graph.agent_params
    town.test_suite = coach.NoCrash("Town02", tasks=["dense"], weathers=[10, 14])
    town.target_point, town.recording.frames = True, _FRAMES
    agent.steps_between_rounds, agent.frames_per_round, agent.memory.compression = coach.TrainingSteps(1360), 7680, None
    network = agent.network_wrappers["main"]
    VARIANTS[name](graph, network)
    agent.memory.default_dataset_path = folder / "dataset"
    return coach.BasicRLGraphManager(agent, town, graph.schedule_params, graph.vis_params)


def _cell(record: dict[str, Any]) -> str:
    if record["difference_low"] is None:
        return f"{record['mean']:.0f}"
    middle, low, high = (round(record[key]) for key in ("difference", "difference_low", "difference_high"))
    change = f"{middle:+d} [{low:+d}, {high:+d}]"
    return f"{record['mean']:.0f}, {f'**{change}**' if record['significant'] else change}"


if __name__ == "__main__":
    arguments = parser_for(__doc__, VARIANTS, "ablation").parse_args()
    records = compared(lambda name: variant(name, arguments.output), VARIANTS, arguments)
    print("Built-in simulator, not CARLA: the mean over the seeds, and its difference with a 95% interval.\n")
    print("| Variant | Success, % | Route completion, % | Driving score |\n|---|---|---|---|")
    found = {(item["experiment"], item["metric"]): item for item in records if item["task"] == "dense"}
    for label in dict.fromkeys(item["experiment"] for item in records):
        cells = [_cell(found[label, metric]) for metric in ("success", "route_completion", "driving_score")]
        print(f"| {label} | {' | '.join(cells)} |")
