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
from coach_ext.graph.run import evaluate
from coach_ext.graph.training import find_start
from coach_ext.policy.saved import read_policy


def compare(run: Path, suite: DrivingSuite | None, episodes: int) -> None:
    """Without a suite, the routes are random ones in the training town."""
    graph = load_preset("CARLA_CIL_NES")
    assert isinstance(graph.env_params, CarlaEnvironmentParameters)
    graph.env_params.experiment_suite = suite
    plan, scores = plan_of(graph), []
    assert isinstance(plan.agent, NESAgentParameters)
    for name, path in (("Cloned", find_start(plan, None).path), ("Refined", run)):
        assert path
        found = evaluate(plan, read_policy(path), EnvironmentEpisodes(episodes), 0, run, plan.domain.identify(run, ""))
        scores.append([mean_fitness(plan.agent, [plan.acting_domain.summary(result)]) for result in found.results])
        print(f"{name}: fitness {np.mean(scores[-1]):.1f}; {found}")
    gains = np.subtract(scores[1], scores[0])
    print(f"Gain: {gains.mean():.1f}, with a standard error of {gains.std(ddof=1) / len(gains) ** 0.5:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="of `coach -p CARLA_CIL_NES`, in the present folder")
    folder = parser.parse_args().run
    compare(folder, None, 200)
    compare(folder, CoRL2017("Town02", tasks=["navigation"]), 50)
