"""Makes a finished run of CARLA_Transfer or CARLA_Path one of the drivers that come with the package.

The optimiser's state and the curve are left out.
"""

import argparse
import json
import shlex
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from coach_ext.graph.checkpoints import read_checkpoint, write_checkpoint
from coach_ext.graph.export import stored_network
from coach_ext.policy.foreign import stored_in
from coach_ext.policy.saved import SHIPPED, find_checkpoint, read_policy


class _Recipe(NamedTuple):
    preset: str
    largest_bytes: int


_RECIPES = {
    "pretrained": _Recipe("CARLA_Transfer", 4_000_000),
    "pretrained_leaderboard": _Recipe("CARLA_Path", 8_000_000),
}


def ship(run: Path, recipe: _Recipe, target: Path) -> None:
    """Write a run's policy to `target`. If the file is too large for the package, exit with an error, and leave it."""
    policy = read_policy(run)
    checkpoint_file = find_checkpoint(run)
    checkpoint = read_checkpoint(checkpoint_file)
    network = stored_network(checkpoint, policy.spec, stored_in(checkpoint_file, run))
    assert network
    weights = {name: checkpoint.state[name] for name in network.weights()}
    write_checkpoint(target, policy, replace(checkpoint, state=weights, curve=[], schedule=None))
    _repack_with_origin(target, recipe.preset, checkpoint.progress.seed)
    size_bytes = target.stat().st_size
    if size_bytes > recipe.largest_bytes:
        raise SystemExit(f"{target} has {size_bytes:,} bytes, and the limit is {recipe.largest_bytes:,}.")


def _repack_with_origin(checkpoint_file: Path, preset: str, seed: int) -> None:
    """Compress a checkpoint file as far as zip can, and add origin.json, which has the command that trained it."""
    with zipfile.ZipFile(checkpoint_file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    command = shlex.join(["coach", "-p", preset, "--seed", str(seed)])
    members["origin.json"] = json.dumps({"command": command, "seed": seed}).encode()
    with zipfile.ZipFile(checkpoint_file, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=_RECIPES)
    parser.add_argument("run", type=Path)
    parser.add_argument("-o", "--output", type=Path, help="write it here, and not into the package")
    arguments = parser.parse_args()
    ship(arguments.run, _RECIPES[arguments.name], arguments.output or SHIPPED[arguments.name])


if __name__ == "__main__":
    main()
