"""What six ingredients of CARLA_Path are worth on Bench2Drive, in the built-in simulator.

python benchmarks/ablation.py bench2drive220.xml

The baseline is the preset with a fifth of its recording, one round and a fifteenth of its training. Each variant leaves
one thing out, and all learn from one dataset. With one seed, an interval counts the luck of the routes and of the
traffic, but not that of training.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import stats
from variants import finished_run, parser_for

import coach_ext as coach
from coach_ext.report.statistics import CONFIDENCE, Interval, difference_interval

_STEPS = 3000
_BATCH_SIZE = 64
_FRAMES = 64_000
_STEPS_BETWEEN_ROUNDS = 1700
_FRAMES_PER_ROUND = 18_000
#: By a column of an episode's row, what makes it a figure from 0 to 100.
_SCALES = {"driving_score": 1, "success": 100}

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
    environment.recording.frames = _FRAMES
    agent = preset.agent_params
    assert isinstance(agent, Agent)
    agent.steps_between_rounds = coach.TrainingSteps(_STEPS_BETWEEN_ROUNDS)
    agent.frames_per_round = _FRAMES_PER_ROUND
    agent.network_wrappers["main"].batch_size = _BATCH_SIZE
    agent.memory.default_dataset_path = folder / "dataset"
    VARIANTS[name](agent)
    schedule = coach.ScheduleParameters(
        improve_steps=coach.TrainingSteps(_STEPS),
        steps_between_evaluation_periods=None,
        evaluation_steps=coach.EnvironmentEpisodes(0),
    )
    return coach.BasicRLGraphManager(agent, environment, schedule, coach.VisualizationParameters())


def _scores(runs: list[Path], column: str) -> np.ndarray:
    """Return (seeds, routes): a column of the runs' tests, from 0 to 100."""
    tests = [coach.read_benchmark(run).episodes for run in runs]
    return _SCALES[column] * np.array([[episode[column] for episode in episodes] for episodes in tests], float)


def interval(baseline: np.ndarray, other: np.ndarray) -> Interval:
    """Return the interval of the difference between two scores of (seeds, routes)."""
    over_seeds = difference_interval(baseline, other)
    if over_seeds:
        return over_seeds
    over_routes = stats.ttest_rel(other[0], baseline[0]).confidence_interval(CONFIDENCE)
    return Interval(over_routes.low, over_routes.high)


def _cell(baseline: np.ndarray, other: np.ndarray) -> str:
    """Return a variant's difference from the baseline, and half of its interval. It is bold if that excludes 0."""
    low, high = interval(baseline, other)
    difference = f"{(low + high) / 2:+.1f} ± {(high - low) / 2:.1f}"
    return difference if low <= 0 <= high else f"**{difference}**"


def main() -> None:
    parser = parser_for(__doc__, VARIANTS, "ablation")
    parser.add_argument("routes", type=Path, help="Bench2Drive's route file")
    arguments = parser.parse_args()
    runs: dict[str, list[Path]] = {name: [] for name in ["baseline", *arguments.only]}
    for seed in arguments.seeds:
        for name, folders in runs.items():
            preset = variant(name, arguments.routes, arguments.output)
            folders.append(finished_run(preset, arguments.output, name, seed))
    baseline_runs = runs.pop("baseline")
    baseline = {column: _scores(baseline_runs, column) for column in _SCALES}
    print("Built-in simulator, not CARLA: the baseline, and each variant's difference with a 95% interval.\n")
    print("| Variant | Driving score | Success, % |\n|---|---|---|")
    print(f"| baseline | {' | '.join(f'{scores.mean():.1f}' for scores in baseline.values())} |")
    for name, folders in runs.items():
        cells = [_cell(baseline[column], _scores(folders, column)) for column in _SCALES]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
