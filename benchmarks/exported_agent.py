"""A policy's driving score beside that of the Leaderboard agent exported from it, in the built-in simulator.

The agent inherits from the official `AutonomousAgent`. The routes are many and short, because one collision changes a
long route's score by more than the difference that is looked for.
"""

import argparse
import os
import random
import re
import subprocess
import sys
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from coach_ext import read_benchmark

_TOWNS = ("Town01", "Town02", "Town10HD")


def _training_routes(archive_path: Path) -> list[ElementTree.Element]:
    """Return the Leaderboard 1.0 training routes of an archive, in the order of their files' names."""
    texts = {}
    with tarfile.open(archive_path) as archive:
        for member in archive:
            if re.search(r"/leaderboard1/.*\.xml$", member.name):
                file = archive.extractfile(member)
                assert file
                texts[member.name] = file.read()
    return [route for name in sorted(texts) for route in ElementTree.fromstring(texts[name])]


def write_routes(archive: Path, count: int, path: Path) -> None:
    """Write a route file with a seeded sample of the archive's training routes, each of which has one scenario."""
    candidates = [route for route in _training_routes(archive) if route.get("town") in _TOWNS]
    sample = ElementTree.Element("routes")
    sample.extend(random.Random(0).sample(candidates, count))
    for number, route in enumerate(sample):
        route.set("id", str(number))
    ElementTree.ElementTree(sample).write(path)


def _run_coach(words: list[str | Path], leaderboard: Path) -> None:
    """Run a `coach` command that can import from a checkout of the Leaderboard."""
    search_path = str(leaderboard.resolve())
    if os.environ.get("PYTHONPATH"):
        search_path += os.pathsep + os.environ["PYTHONPATH"]
    variables = os.environ | {"PYTHONPATH": search_path}
    subprocess.run([sys.executable, "-m", "coach_ext", *words], env=variables, check=True)


def _driving_scores(driver: str | Path, routes: Path, output: Path, leaderboard: Path) -> np.ndarray:
    """Benchmark a driver into the folder `output`, and return its driving scores as (routes,)."""
    _run_coach(["benchmark", driver, "--suite", routes, "-o", output], leaderboard)
    return np.array([episode["driving_score"] for episode in read_benchmark(output).episodes])


def _print_difference(policy_scores: np.ndarray, agent_scores: np.ndarray) -> None:
    differences = agent_scores - policy_scores
    standard_error = differences.std(ddof=1) / np.sqrt(len(differences))
    print(
        f"Built-in simulator, not CARLA, {len(differences)} routes: "
        f"the policy scores {policy_scores.mean():.1f} and the agent {agent_scores.mean():.1f}. "
        f"The difference is {differences.mean():+.1f}, with a standard error of {standard_error:.1f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy")
    parser.add_argument("leaderboard", type=Path, help="a checkout of carla-simulator/leaderboard")
    parser.add_argument("routes", type=Path, help="an archive of the data_routes folder of kesai-labs/lead")
    parser.add_argument("--count", type=int, default=60, help="how many routes")
    parser.add_argument("-o", "--output", type=Path, default=Path("experiments/exported_agent"))
    arguments = parser.parse_args()
    output = arguments.output
    output.mkdir(parents=True, exist_ok=True)
    routes = output / "routes.xml"
    write_routes(arguments.routes, arguments.count, routes)
    agent = output / "exported" / "agent.py"
    if not agent.exists():
        _run_coach(["export", arguments.policy, "--to", "leaderboard", "-o", agent.parent], arguments.leaderboard)
    policy_scores = _driving_scores(arguments.policy, routes, output / "policy", arguments.leaderboard)
    agent_scores = _driving_scores(agent, routes, output / "agent", arguments.leaderboard)
    _print_difference(policy_scores, agent_scores)


if __name__ == "__main__":
    main()
