"""Makes a finished run of CARLA_Transfer the package's `pretrained` driver.

The optimiser's state is left out, and the weights are rounded to float16's precision, which halves the zipped file.
"""

import argparse
import json
import shlex
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from coach_ext.graph.checkpoints import read_checkpoint, write_checkpoint
from coach_ext.graph.export import stored_network
from coach_ext.networks.learner import to_onnx
from coach_ext.policy.foreign import stored_in
from coach_ext.policy.saved import PRETRAINED_FILE, SavedPolicy, find_checkpoint, read_policy

_LARGEST_BYTES = 4_000_000


def rounded(values: np.ndarray) -> np.ndarray:
    """To 11 significant bits. Unlike a cast to float16, it keeps the range."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.round(fractions * 2048) / 2048, exponents).astype(values.dtype)


def ship(run: Path, target: Path) -> None:
    policy, checkpoint = read_policy(run), read_checkpoint(file := find_checkpoint(run))
    network = stored_network(checkpoint, policy.spec, stored_in(file, run))
    assert network
    network.load_blocks(state := {name: rounded(checkpoint.state[name]) for name in network.weights()})
    small = SavedPolicy(policy.spec, to_onnx(network.act, network.layout.acting_inputs))
    write_checkpoint(target, small, replace(checkpoint, state=state, curve=[], schedule=None))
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
