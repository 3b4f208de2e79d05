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


def write_routes(archive: Path, count: int, path: Path) -> None:
    """A seeded sample of the archive's Leaderboard 1.0 training routes, each with one scenario."""
    with tarfile.open(archive) as files:
        texts = {
            member.name: files.extractfile(member).read()  # type: ignore[union-attr]
            for member in files
            if re.search(r"/leaderboard1/.*\.xml$", member.name)
        }
    routes = [route for name in sorted(texts) for route in ElementTree.fromstring(texts[name])]
    sample = ElementTree.Element("routes")
    sample.extend(random.Random(0).sample([route for route in routes if route.get("town") in _TOWNS], count))
    for number, route in enumerate(sample):
        route.set("id", str(number))
    ElementTree.ElementTree(sample).write(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy")
    parser.add_argument("leaderboard", type=Path, help="a checkout of carla-simulator/leaderboard")
    parser.add_argument("routes", type=Path, help="an archive of the data_routes folder of kesai-labs/lead")
    parser.add_argument("--count", type=int, default=60, help="how many routes")
    parser.add_argument("-o", "--output", type=Path, default=Path("experiments/exported_agent"))
    arguments = parser.parse_args()
    (output := arguments.output).mkdir(parents=True, exist_ok=True)
    paths = [str(arguments.leaderboard.resolve()), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}

    def coach(*words: str | Path) -> None:
        subprocess.run([sys.executable, "-m", "coach_ext", *words], env=variables, check=True)

    write_routes(arguments.routes, arguments.count, output / "routes.xml")
    if not (agent := output / "exported" / "agent.py").exists():
        coach("export", arguments.policy, "--to", "leaderboard", "-o", agent.parent)
    scores = []
    for name, driver in {"policy": arguments.policy, "agent": agent}.items():
        coach("benchmark", driver, "--suite", output / "routes.xml", "-o", output / name)
        scores.append(np.array([episode["driving_score"] for episode in read_benchmark(output / name).episodes]))
    change = scores[1] - scores[0]
    print(
        f"Built-in simulator, not CARLA, {len(change)} routes: the policy scores {scores[0].mean():.1f} and the agent "
        f"{scores[1].mean():.1f}. The difference is {change.mean():+.1f}, with a standard error of "
        f"{change.std(ddof=1) / np.sqrt(len(change)):.1f}."
    )
