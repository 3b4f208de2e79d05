"""A policy as one zip file, and as `load_policy` returns it. A checkpoint is the same file with further members."""

import dataclasses
import hashlib
import json
import math
import os
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core.arrays import open_zip, read_whole
from coach_ext.core.driving_spaces import COMMAND, FOLLOW, MEASUREMENTS, PREDICTED_SPEED, SPEED
from coach_ext.core.errors import InputError
from coach_ext.core.files import LARGEST_DOCUMENT_BYTES, Format, replacing
from coach_ext.core.spaces import EPISODE_START, Space
from coach_ext.core.stored import reading, require, require_size
from coach_ext.policy import foreign
from coach_ext.policy.runtime import NetworkFunction, OnnxNetwork, PolicyActor
from coach_ext.policy.spec import PolicySpec

CHECKPOINT_FOLDER, BEST_NAME, LAST_NAME = foreign.CHECKPOINT_FOLDER, "best.ckpt", "last.ckpt"
_FORMAT = Format("policy", 1)
_SPEC_MEMBER, _NETWORK_MEMBER = "policy.json", "network.onnx"
USE_ANOTHER = "Restore it from a copy, or use another checkpoint of coach-ext."
#: For a policy that does not say.
_USUAL_TOP_SPEED_MPS = 20.0
_LARGEST_BYTES = 8 * 2**30
#: We do not compress checkpoints, and weights hardly shrink if someone else does.
_SPARE_BYTES, _MOST_COMPRESSION = 64 * 2**20, 20


class Policy:
    """A trained policy with its filters, as `load_policy` returns it. It runs on ONNX Runtime, without TensorFlow.

    Args:
        spec: What the policy observes, and the filters before and after its network.
        network: The function that runs its network.
    """

    def __init__(self, spec: PolicySpec, network: NetworkFunction) -> None:
        self._spec, self._actor, self._at_start = spec, PolicyActor(spec, network), True
        self._has_warned = False

    def reset(self) -> None:
        """Begin a new episode. Only a policy that stacks frames or keeps a state needs to be told."""
        self._at_start = True

    def act(self, observation: Any) -> Any:
        """Return the action for a frame of a dataset, or for a live observation.

        A driver gives (steer, throttle, brake). Any other policy takes and gives what its environment does.

        Args:
            observation: For a driver, a dict like a frame of `open_dataset`. Its image is RGB: a whole frame from the
                preset's camera, at any size, or one that is already cropped as the training data or the network's
                input is. The command is its index or its name, and may be left out for a network that ignores it.
                For PettingZoo, it is a dict by agent, to which the global state is added as "state".
        """
        if task := self._spec.task:
            return task.native_action(self._act(task.leaves(observation)), observation)
        return self._act(observation)

    def _act(self, observation: Mapping[str, Any]) -> np.ndarray:
        batch, sources = {}, {}
        for name, pipeline in self._spec.pipelines.items():
            if name == COMMAND and name not in observation and not self._spec.needs_command:
                observation = {**observation, COMMAND: FOLLOW}
            if name not in observation:
                raise InputError(f"The observation lacks {name!r}. This policy needs {list(self._spec.pipelines)}.")
            if pipeline.raw.kind == "image":
                values = np.atleast_3d(observation[name])
                sources[name] = self._image_space(name, values)
            else:
                values, sources[name] = self._checked(name, observation[name], pipeline.raw), pipeline.raw
            batch[name] = values[None]
        batch[EPISODE_START], self._at_start = np.array([self._at_start]), False
        return self._actor.act(batch, np.zeros(1, int), sources)[0]

    def _image_space(self, name: str, image: np.ndarray) -> Space:
        """An array does not say what it shows, so its shape must: exactly if it can, or else by its proportions."""
        pipeline = self._spec.pipelines[name]
        known = [pipeline.raw, self._spec.data_spaces.get(name, pipeline.entry), pipeline.entry]
        known += pipeline.stages[: pipeline.stages.index(pipeline.frame) + 1]
        known = [space for space in known if (space.shape[2:], space.dtype) == (image.shape[2:], image.dtype)]
        fits = [space for space in known if space.shape == image.shape] + [
            space
            for space in known
            if space.view
            and math.isclose(space.shape[0] * image.shape[1], space.shape[1] * image.shape[0], rel_tol=0.01)
        ]
        if not fits or not image.size:
            raise InputError(
                f"{name!r} is {image.shape} {image.dtype}. Give a whole frame like {pipeline.raw}, "
                f"or a cropped one like {pipeline.entry}."
            )
        return dataclasses.replace(fits[0], shape=image.shape)

    def _checked(self, name: str, value: Any, space: Space) -> np.ndarray:
        if space.kind == "category":
            index = space.names.index(value) if isinstance(value, str) and value in space.names else np.ravel(value)[0]
            if index not in range(len(space.names)):
                raise InputError(f"{name!r} is {value!r}. Give one of [{space}], or its index.")
            return np.array(index, space.dtype)
        # Coach's measurements go on with the position, which a driver does not see.
        values = np.ravel(value).astype(space.dtype)[: space.shape[0] if SPEED in space.names else None]
        if values.size != math.prod(space.shape) or not np.isfinite(values).all():
            raise InputError(f"{name!r} is {value!r}. Give numbers for [{space}].")
        if SPEED in space.names:
            self._warn_of_speed(float(values[space.names.index(SPEED)]))
        return values.reshape(space.shape)

    def _warn_of_speed(self, speed_mps: float) -> None:
        top_mps = self._spec.top_speed_mps or _USUAL_TOP_SPEED_MPS
        if abs(speed_mps) > max(1.5 * top_mps, top_mps + 3) and not self._has_warned:
            self._has_warned = True
            seen = f"the {top_mps:g} m/s of its training data" if self._spec.top_speed_mps else "that of town traffic"
            message = f"The policy was given a speed of {speed_mps:g} m/s, far above {seen}. Is it in km/h?"
            warnings.warn(message, stacklevel=5)


@dataclass(frozen=True)
class SavedPolicy:
    spec: PolicySpec
    model: bytes
    #: Where it was read from, if it was.
    file: Path | None = dataclasses.field(default=None, compare=False)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.spec.to_json()).encode() + self.model).hexdigest()

    def network(self) -> OnnxNetwork:
        """One from a file is tried on a blank frame, so that a spec that does not fit is refused before any work."""
        with reading(self.file, USE_ANOTHER):
            network = OnnxNetwork(self.model)
            if self.file:
                spaces = {name: pipeline.raw for name, pipeline in self.spec.pipelines.items()}
                blank = {name: np.zeros((1, *space.shape), space.dtype) for name, space in spaces.items()}
                blank[EPISODE_START] = np.ones(1, bool)
                with np.errstate(all="ignore"):
                    action = PolicyActor(self.spec, network).act(blank, np.zeros(1, int), spaces)
                require(action.size == math.prod(self.spec.actions.shape), "its network gives other actions")
        return network

    def actor(self) -> PolicyActor:
        return PolicyActor(self.spec, self.network())

    def with_rules_of(self, spec: PolicySpec) -> "SavedPolicy":
        """The same network, under another spec's pedal and anti-stall rules."""
        pipelines = self.spec.pipelines
        if spec.anti_stall:
            if PREDICTED_SPEED not in self.network().output_names:
                raise spec.anti_stall.error("", "the policy was trained without a speed head. Use None.")
            pipelines = {MEASUREMENTS: spec.pipelines[MEASUREMENTS]} | pipelines
        changed = dataclasses.replace(self.spec, pipelines=pipelines, pedals=spec.pedals, anti_stall=spec.anti_stall)
        return dataclasses.replace(self, spec=changed)

    def write(self, path: Path, further_members: Mapping[str, bytes | str]) -> None:
        members = {
            _SPEC_MEMBER: _FORMAT.dumps(self.spec.to_json()),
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


def unpacked_limit(path: Path) -> int:
    """The most bytes that a checkpoint's members may unpack to, and likewise the arrays in one of them."""
    return min(_LARGEST_BYTES, _SPARE_BYTES + _MOST_COMPRESSION * path.stat().st_size)


def read_member(path: Path, name: str) -> bytes:
    with reading(path, USE_ANOTHER), open_zip(path, unpacked_limit(path)) as archive:
        if name.endswith(".json") and name in archive.namelist():
            require_size(archive.getinfo(name).file_size, LARGEST_DOCUMENT_BYTES, name)
        return read_whole(archive, name)


def read_policy(path: Path) -> SavedPolicy:
    file = find_checkpoint(path)
    with reading(file, USE_ANOTHER):
        content, model = _FORMAT.loads(read_member(file, _SPEC_MEMBER), file), read_member(file, _NETWORK_MEMBER)
        foreign.require_self_contained(model)
        return SavedPolicy(PolicySpec.from_json(content, foreign.stored_in(file, path)), model, file)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Return a trained policy, which has `act(observation)` and `reset()`. It needs no TensorFlow. For example::

        policy = coach.load_policy(result["run_folder"])
        steer, throttle, brake = policy.act(coach.open_dataset("datasets/carla_cil_lite")[0])

    Args:
        path: A run folder, which stands for its best policy, or a .ckpt file.
    """
    saved = read_policy(Path(path).expanduser())
    return Policy(saved.spec, saved.network())
