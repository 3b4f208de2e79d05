"""What each ingredient of CARLA_CIL_Lite is worth: seven variants, three seeds each, on the built-in simulator.

Each trains in Town01, and its last policy is tested in Town02 in the two unseen weathers. Finished runs are kept in
the output folder, so the same command again goes on where it stopped.
"""

import argparse
import dataclasses
import statistics
from collections.abc import Callable
from pathlib import Path

import coach_ext as coach
from coach_ext.driving.benchmark.folder import read_benchmark

_SEEDS, _STEPS = (0, 1, 2), 5000
_TASKS = ("navigation", "navigation_dynamic")
Graph = coach.BasicRLGraphManager


def _agent(graph: Graph) -> coach.CILAgentParameters:
    assert isinstance(graph.agent_params, coach.CILAgentParameters)
    return graph.agent_params


def _town(graph: Graph) -> coach.CarlaEnvironmentParameters:
    assert isinstance(graph.env_params, coach.CarlaEnvironmentParameters)
    return graph.env_params


def _no_command(graph: Graph) -> None:
    head = _agent(graph).network_wrappers["main"].heads_parameters[0]
    assert isinstance(head, coach.RegressionHeadParameters)
    head.num_output_head_copies = 1


def _command_input(graph: Graph) -> None:
    _no_command(graph)
    embedders = _agent(graph).network_wrappers["main"].input_embedders_parameters
    embedders["high_level_command"] = coach.InputEmbedderParameters(scheme=[coach.Dense(32)])


def _without_noise(graph: Graph) -> None:
    _town(graph).recording = _town(graph).recording.without_noise()
    _agent(graph).memory.default_dataset_path = f"{_agent(graph).memory.default_dataset_path}_without_noise"


def _without_augmentation(graph: Graph) -> None:
    _agent(graph).augmentation = None


def _without_speed_head(graph: Graph) -> None:
    network = _agent(graph).network_wrappers["main"]
    network.heads_parameters = network.heads_parameters[:1]


def _with_dagger(graph: Graph) -> None:
    fields = {field.name: getattr(graph.agent_params, field.name) for field in dataclasses.fields(graph.agent_params)}
    between = coach.TrainingSteps(-(-graph.schedule_params.improve_steps.num_steps // 4))
    frames = _town(graph).recording.frames // 8
    graph.agent_params = coach.DAggerAgentParameters(
        **fields, steps_between_rounds=between, frames_per_round=frames, error_weight=5
    )


VARIANTS: dict[str, Callable[[Graph], None]] = {
    "no command": _no_command,
    "command as an input": _command_input,
    "branches": lambda graph: None,
    "without noise": _without_noise,
    "without augmentation": _without_augmentation,
    "without the speed head": _without_speed_head,
    "with DAgger": _with_dagger,
}


def variant(name: str, folder: Path, steps: int) -> Graph:
    graph = coach.load_preset("CARLA_CIL_Lite")
    graph.schedule_params = coach.ScheduleParameters(
        improve_steps=coach.TrainingSteps(steps),
        steps_between_evaluation_periods=coach.TrainingSteps(steps),
        evaluation_steps=coach.EnvironmentEpisodes(0),
    )
    graph.vis_params = coach.VisualizationParameters()
    _town(graph).test_suite = coach.CoRL2017("Town02", tasks=_TASKS, weathers=[4, 14])
    _agent(graph).network_wrappers["main"].learning_rate = coach.CosineSchedule(0.002, 0.00002, steps, 100)
    _agent(graph).memory.default_dataset_path = folder / "dataset"
    VARIANTS[name](graph)
    return graph


def finished_run(graph: Graph, folder: Path, name: str, seed: int) -> Path:
    """Trains only if the folder has no such run with a complete benchmark."""
    experiment = f"{name}, {graph.schedule_params.improve_steps.num_steps} steps, seed {seed}"
    for index in sorted((folder / experiment).glob("*/benchmark/benchmark.json")):
        if read_benchmark(index.parent).index["complete"]:
            return index.parents[1]
    return Path(graph.improve(experiment_path=folder, experiment_name=experiment, seed=seed)["run_folder"])


def _row(name: str, runs: list[Path]) -> str:
    episodes, cells = [read_benchmark(run / "benchmark").episodes for run in runs], [name]
    for task in _TASKS:
        rates = [100 * statistics.mean(item.succeeded for item in group if item.task == task) for group in episodes]
        cells.append(f"{statistics.mean(rates):.0f} ({', '.join(f'{rate:.0f}' for rate in rates)})")
    cells.append(f"{statistics.mean(item.details['reward'] for group in episodes for item in group):.2f}")
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("experiments/ablation"))
    output = parser.parse_args().output
    found: dict[str, list[Path]] = {name: [] for name in VARIANTS}
    for run_seed in _SEEDS:
        for label in VARIANTS:
            found[label].append(finished_run(variant(label, output, _STEPS), output, label, run_seed))
    print("Success in % on the built-in simulator, not CARLA: the mean, and each seed.\n")
    print(f"| Variant | {' | '.join(_TASKS)} | Mean reward |\n|---|---|---|---|")
    print("\n".join(_row(label, folders) for label, folders in found.items()))
