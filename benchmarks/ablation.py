"""What six ingredients of CARLA_Path are worth on Bench2Drive, in the built-in simulator.

python benchmarks/ablation.py bench2drive220.xml

The baseline is the preset with a seventh of its steps, and two rounds. Each variant leaves one thing out. All learn
from one dataset.
"""

from collections.abc import Callable
from pathlib import Path

from variants import compared, parser_for

import coach_ext as coach
from coach_ext.report.comparison import Comparison, ScoreRecord

_STEPS = 3200
_STEPS_BETWEEN_ROUNDS = 1100
_FRAMES_PER_ROUND = 24_000
_METRICS = ("driving_score", "success")

Agent = coach.DAggerAgentParameters


def _unchanged(agent: Agent) -> None:
    pass


def _without_rounds(agent: Agent) -> None:
    agent.expert_share = coach.ConstantSchedule(1)  # So it has as many frames as the others.


def _without_heads(kind: type[coach.Head]) -> Callable[[Agent], None]:
    def change(agent: Agent) -> None:
        network = agent.network_wrappers["main"]
        network.heads_parameters = [head for head in network.heads_parameters if not isinstance(head, kind)]

    return change


def _without_input(name: str) -> Callable[[Agent], None]:
    def change(agent: Agent) -> None:
        del agent.network_wrappers["main"].input_embedders_parameters[name]

    return change


def _without_local_contrast(agent: Agent) -> None:
    camera = agent.network_wrappers["main"].input_embedders_parameters["forward_camera"]
    assert isinstance(camera.scheme, list)
    camera.scheme = [layer for layer in camera.scheme if not isinstance(layer, coach.LocalContrast)]


#: By its name in the table, the function that turns the baseline into a variant.
VARIANTS: dict[str, Callable[[Agent], None]] = {
    "baseline": _unchanged,
    "with rounds that the expert drives": _without_rounds,
    "without the stop sign head": _without_heads(coach.StopSignHeadParameters),
    "without the auxiliary heads": _without_heads(coach.AuxiliaryHeadParameters),
    "without the target point": _without_input("target_point"),
    "without the speed": _without_input("measurements"),
    "without local contrast": _without_local_contrast,
}


def variant(name: str, routes: Path, folder: Path) -> coach.BasicRLGraphManager:
    """Return the preset of one of VARIANTS, which records its dataset in `folder`, and is tested on `routes`."""
    preset = coach.load_preset("CARLA_Path")
    environment = preset.env_params
    assert isinstance(environment, coach.CarlaEnvironmentParameters)
    environment.test_suite = coach.LeaderboardSuite(routes)
    agent = preset.agent_params
    assert isinstance(agent, Agent)
    agent.steps_between_rounds = coach.TrainingSteps(_STEPS_BETWEEN_ROUNDS)
    agent.frames_per_round = _FRAMES_PER_ROUND
    agent.memory.default_dataset_path = folder / "dataset"
    VARIANTS[name](agent)
    schedule = coach.ScheduleParameters(
        improve_steps=coach.TrainingSteps(_STEPS),
        steps_between_evaluation_periods=None,
        evaluation_steps=coach.EnvironmentEpisodes(0),
    )
    return coach.BasicRLGraphManager(agent, environment, schedule, coach.VisualizationParameters())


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
    print("| Variant | Driving score | Success, % |\n|---|---|---|")
    most_routes = max(record["routes"] or 0 for record in comparison)
    overall = [record for record in comparison if record["routes"] == most_routes]
    records = {(record["experiment"], record["metric"]): record for record in overall}
    for name in dict.fromkeys(record["experiment"] for record in comparison):
        cells = [_cell(records[name, metric]) for metric in _METRICS]
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = parser_for(__doc__, VARIANTS, "ablation")
    parser.add_argument("routes", type=Path, help="Bench2Drive's route file")
    arguments = parser.parse_args()
    comparison = compared(lambda name: variant(name, arguments.routes, arguments.output), VARIANTS, arguments)
    _print_table(comparison)


if __name__ == "__main__":
    main()
