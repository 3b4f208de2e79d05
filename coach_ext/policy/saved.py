"""A policy as one zip file. A checkpoint is the same file with further members, so it also opens as a policy."""

import dataclasses
import hashlib
import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from coach_ext.core.driving_spaces import MEASUREMENTS, PREDICTED_SPEED
from coach_ext.core.errors import InputError
from coach_ext.core.files import Format, replacing
from coach_ext.policy.contract import Contract
from coach_ext.policy.runtime import OnnxNetwork, PolicyActor
from coach_ext.policy.single import Policy

CHECKPOINT_FOLDER, BEST_NAME, LAST_NAME = "checkpoint", "best.ckpt", "last.ckpt"
_FORMAT = Format("policy", 1)
_CONTRACT_MEMBER, _NETWORK_MEMBER = "policy.json", "network.onnx"


@dataclass(frozen=True)
class SavedPolicy:
    contract: Contract
    model: bytes

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.contract.to_json()).encode() + self.model).hexdigest()

    def actor(self) -> PolicyActor:
        return PolicyActor(self.contract, OnnxNetwork(self.model))

    def with_rules_of(self, contract: Contract) -> "SavedPolicy":
        """The same network, under another contract's pedal and anti-stall rules."""
        pipelines = self.contract.pipelines
        if contract.anti_stall:
            if PREDICTED_SPEED not in OnnxNetwork(self.model).output_names:
                raise contract.anti_stall.error("", "the policy was trained without a speed head. Use None.")
            pipelines = {MEASUREMENTS: contract.pipelines[MEASUREMENTS]} | pipelines
        changed = dataclasses.replace(
            self.contract, pipelines=pipelines, pedals=contract.pedals, anti_stall=contract.anti_stall
        )
        return SavedPolicy(changed, self.model)

    def write(self, path: Path, further_members: Mapping[str, bytes | str]) -> None:
        members = {
            _CONTRACT_MEMBER: _FORMAT.dumps(self.contract.to_json()),
            _NETWORK_MEMBER: self.model,
            **further_members,
        }
        with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)


def find_checkpoint(path: Path, preferred: str = BEST_NAME) -> Path:
    """The file itself, or the preferred checkpoint of a run folder or of its checkpoint folder, or else the other."""
    if path.is_file():
        return path
    for name in (preferred, BEST_NAME, LAST_NAME):
        for candidate in (path / CHECKPOINT_FOLDER / name, path / name):
            if candidate.is_file():
                return candidate
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run folder or a .ckpt file.")
    runs = sorted(path.glob(f"*/{CHECKPOINT_FOLDER}/{LAST_NAME}"), key=lambda found: found.stat().st_mtime)
    hint = f"The latest run in it is {runs[-1].parents[1]}." if runs else "Give a run folder or a .ckpt file."
    raise InputError(f"{path} holds no checkpoint. {hint}")


def read_member(path: Path, name: str) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.read(name)
    except (zipfile.BadZipFile, KeyError, EOFError, NotImplementedError) as error:
        raise InputError(f"{path} is damaged, or is no checkpoint of coach-ext ({error}). Use another.") from None


def read_policy(path: Path) -> SavedPolicy:
    file = find_checkpoint(path)
    contract = Contract.from_json(_FORMAT.loads(read_member(file, _CONTRACT_MEMBER), file))
    return SavedPolicy(contract, read_member(file, _NETWORK_MEMBER))


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """The best policy of a run folder, or the one in a .ckpt file."""
    saved = read_policy(Path(path).expanduser())
    return Policy(saved.contract, OnnxNetwork(saved.model))
