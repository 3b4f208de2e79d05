"""What CARLA_CIL_NES gains on routes that it neither refines on nor chooses its best policy on."""

import argparse
from pathlib import Path

import numpy as np

from coach_ext import (
    CarlaEnvironmentParameters,
    CoRL2017,
    DrivingSuite,
    EnvironmentEpisodes,
    NESAgentParameters,
    load_preset,
)
from coach_ext.agents.evolution.nes import mean_fitness
from coach_ext.graph.manager import plan_of
from coach_ext.graph.plan import Plan
from coach_ext.graph.run import evaluate
from coach_ext.graph.training import find_start
from coach_ext.policy.saved import read_policy


def _drive(plan: Plan, name: str, policy_path: Path, episodes: int, run: Path) -> np.ndarray:
    """Evaluate a policy, print its scores under `name`, and return its fitness in each episode, as (episodes,).

    Every policy gets the same episodes. `run` is the folder for any logs.
    """
    assert isinstance(plan.agent, NESAgentParameters)
    policy = read_policy(policy_path)
    label = plan.domain.identify(run, data_origin="")
    evaluation = evaluate(plan, policy, EnvironmentEpisodes(episodes), seed=0, log_folder=run, label=label)
    summaries = [plan.acting_domain.summary(result) for result in evaluation.results]
    fitnesses = np.array([mean_fitness(plan.agent, [summary]) for summary in summaries])
    print(f"{name}: fitness {fitnesses.mean():.1f}; {evaluation}")
    return fitnesses


def compare(run: Path, suite: DrivingSuite | None, episodes: int) -> None:
    """Print a run's gain over the cloned policy. Without a suite, the routes are random ones in the training town."""
    graph = load_preset("CARLA_CIL_NES")
    assert isinstance(graph.env_params, CarlaEnvironmentParameters)
    graph.env_params.experiment_suite = suite
    plan = plan_of(graph)
    cloned_path = find_start(plan, None).path
    assert cloned_path
    cloned = _drive(plan, "Cloned", cloned_path, episodes, run)
    refined = _drive(plan, "Refined", run, episodes, run)
    gains = refined - cloned
    standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
    print(f"Gain: {gains.mean():.1f}, with a standard error of {standard_error:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="of `coach -p CARLA_CIL_NES`, in the present folder")
    run = parser.parse_args().run
    compare(run, suite=None, episodes=200)
    compare(run, suite=CoRL2017("Town02", tasks=["navigation"]), episodes=50)


if __name__ == "__main__":
    main()
