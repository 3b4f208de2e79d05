"""Makes a finished run of CARLA_Transfer the package's `pretrained` driver.

The optimiser's state and the curve are left out.
"""

import argparse
import json
import shlex
import zipfile
from dataclasses import replace
from pathlib import Path

from coach_ext.graph.checkpoints import read_checkpoint, write_checkpoint
from coach_ext.graph.export import stored_network
from coach_ext.policy.foreign import stored_in
from coach_ext.policy.saved import PRETRAINED_FILE, find_checkpoint, read_policy

_LARGEST_BYTES = 4_000_000


def ship(run: Path, target: Path) -> None:
    policy, checkpoint = read_policy(run), read_checkpoint(file := find_checkpoint(run))
    network = stored_network(checkpoint, policy.spec, stored_in(file, run))
    assert network
    state = {name: checkpoint.state[name] for name in network.weights()}
    write_checkpoint(target, policy, replace(checkpoint, state=state, curve=[], schedule=None))
    with zipfile.ZipFile(target) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    command = shlex.join(["coach", "-p", "CARLA_Transfer", "--seed", str(checkpoint.progress.seed)])
    members["origin.json"] = json.dumps({"command": command, "seed": checkpoint.progress.seed}).encode()
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    if target.stat().st_size > _LARGEST_BYTES:
        raise SystemExit(f"{target} has {target.stat().st_size:,} bytes, and the limit is {_LARGEST_BYTES:,}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=PRETRAINED_FILE)
    arguments = parser.parse_args()
    ship(arguments.run, arguments.output)
