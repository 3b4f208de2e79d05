"""A policy as one zip file, and as `load_policy` returns it. A checkpoint is the same file with further members."""

import dataclasses
import hashlib
import json
import math
import os
import warnings
import zipfile
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import TypedDict

from coach_ext.core import console
from coach_ext.core.arrays import open_zip, read_whole
from coach_ext.core.driving_spaces import FOLLOW, MEASUREMENTS, PREDICTED_SPEED, SPEED
from coach_ext.core.errors import InputError
from coach_ext.core.files import LARGEST_DOCUMENT_BYTES, Format, replacing
from coach_ext.core.spaces import EPISODE_START, SLOT, Space
from coach_ext.core.stored import parse_json, reading, require, require_size
from coach_ext.core.trust import trusting
from coach_ext.filters.observation import resize
from coach_ext.networks.layout import STATE_INPUT
from coach_ext.policy import foreign
from coach_ext.policy.history import History
from coach_ext.policy.runtime import ExportedNetwork, OnnxNetwork, PolicyActor
from coach_ext.policy.spec import PolicySpec

CHECKPOINT_FOLDER, BEST_NAME, LAST_NAME = foreign.CHECKPOINT_FOLDER, "best.ckpt", "last.ckpt"
#: The name of the driver that comes with the package. `tools/ship_pretrained.py` writes its file.
PRETRAINED, PRETRAINED_FILE = "pretrained", Path(__file__).with_name("pretrained.ckpt")
_FORMAT = Format("policy", 4)
#: A run's outcome, which says whether its folder may stand for a trained policy.


class _StoredResult(TypedDict):
    status: str


RESULT_NAME = "result.json"
RESULT_FORMAT = Format("result", 3, _StoredResult)
_SPEC_MEMBER, _NETWORK_MEMBER = "policy.json", "network.onnx"
USE_ANOTHER = "Restore it from a copy, or use another checkpoint of coach-ext."
#: For a policy that does not say.
_USUAL_TOP_SPEED_MPS = 20.0
_MOST_CARS, _STACKING = 4096, "ObservationStackingFilter"
#: The key under which an exported file holds its policy's spec.
EXPORTED_SPEC = "coach_ext_policy"
_LARGEST_BYTES = 8 * 2**30
#: We do not compress checkpoints, and weights hardly shrink if someone else does.
_SPARE_BYTES, _MOST_COMPRESSION = 64 * 2**20, 20


class Policy:
    """A trained policy with its filters, as `load_policy` returns it. It runs on ONNX Runtime, without TensorFlow.

    Args:
        saved: What was read from its file.
    """

    def __init__(self, saved: "SavedPolicy") -> None:
        self.saved_policy, self._spec, self._actor, self._has_warned = saved, saved.spec, saved.actor(), False
        self._under_way: set[int] = set()

    def reset(self) -> None:
        """Begin a new episode. Only a policy that stacks frames or keeps a state needs to be told."""
        self._under_way.clear()

    def act(self, observation: Any) -> Any:
        """Return the action for a frame of a dataset, or for a live observation.

        A driver gives (steer, throttle, brake). Any other policy takes and gives what its environment does.

        Args:
            observation: For a driver, a dict like a frame of `open_dataset`. Its image is RGB: a whole frame from the
                preset's camera, at any size, or one that is already cropped as the training data or the network's
                input is. The command is its index or its name, and may be left out for a network that ignores it.
                For PettingZoo, it is a dict by agent, to which the global state is added as "state".
        """
        task = self._spec.task
        seen = task.leaves(observation) if task else observation
        action = self.act_batch({name: [seen[name]] for name in self._spec.pipelines if name in seen})[0]
        return task.native_action(action, observation) if task else action

    def act_batch(self, observations: Mapping[str, Any]) -> np.ndarray:
        """Return the actions of many cars at once, as an array with a row for each.

        Args:
            observations: As a driver's `act` takes them, with a leading axis over the cars. A policy that stacks frames
                or keeps a state takes row i to be car i's, unless "slot" holds each row's car, and begins anew for the
                rows where "episode_start" is true. For a task, the names are those of its dataset's fields.
        """
        pipelines, batch, sources = self._spec.pipelines, {}, {}
        if missing := [name for name in self._spec.inputs if name not in observations]:
            raise InputError(f"The observation lacks {missing[0]!r}. This policy needs {list(pipelines)}.")
        given = {name: observations[name] for name in (*pipelines, SLOT, EPISODE_START) if name in observations}
        lengths = {name: len(rows) if isinstance(rows, Sized) else 0 for name, rows in given.items()}
        if len(set(lengths.values())) > 1 or not (count := max(lengths.values())):
            raise InputError(f"The batch has these lengths: {lengths}. Give every array one row for each car.")
        for name, pipeline in pipelines.items():
            rows = given.get(name, [FOLLOW] * count)
            if pipeline.raw.kind == "image":
                images = np.asarray(rows)
                batch[name] = self._as_converted(name, images.reshape(count, *np.atleast_3d(images[0]).shape))
                sources[name] = self._image_space(name, batch[name][0])
            else:
                batch[name] = np.stack([self._checked(name, row, pipeline.raw) for row in rows])
                sources[name] = pipeline.raw
                self._warn_of_speed(batch[name], pipeline.raw)
        slots = np.asarray(given.get(SLOT, range(count)))
        if slots.dtype.kind not in "iu" or len(set(slots.tolist()).intersection(range(_MOST_CARS))) < count:
            raise InputError(f"{SLOT!r} is {slots}. Give each car a number of its own, below {_MOST_CARS:,}.")
        batch[EPISODE_START] = np.asarray(given.get(EPISODE_START, False), bool) | ~np.isin(
            slots, list(self._under_way)
        )
        self._under_way.update(slots.tolist())
        return self._actor.act(batch, slots, sources)

    def _as_converted(self, name: str, images: np.ndarray) -> np.ndarray:
        """Resize frames of the recording's own size just as the conversion of the training data did."""
        stored = self._spec.data_spaces.get(name, self._spec.pipelines[name].raw)
        is_recorded_size = list(images.shape[1:3]) == self._spec.history.recorded_sizes.get(name)
        if is_recorded_size and (images.shape[3:], images.dtype) == (stored.shape[2:], stored.dtype):
            return resize(images, stored.shape[0], stored.shape[1], stored)
        return images

    def _image_space(self, name: str, image: np.ndarray) -> Space:
        """An array does not say what it shows, so its shape must: exactly if it can, or else by its proportions."""
        pipeline = self._spec.pipelines[name]
        known = [pipeline.raw, self._spec.data_spaces.get(name, pipeline.stored), pipeline.stored]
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
                f"or a cropped one like {pipeline.stored}."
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
        return values.reshape(space.shape)

    def _warn_of_speed(self, rows: np.ndarray, space: Space) -> None:
        speed_mps = np.abs(rows[:, space.names.index(SPEED)]).max() if SPEED in space.names else 0
        top_mps = self._spec.top_speed_mps or _USUAL_TOP_SPEED_MPS
        if speed_mps > max(1.5 * top_mps, top_mps + 3) and not self._has_warned:
            self._has_warned = True
            seen = f"the {top_mps:g} m/s of its training data" if self._spec.top_speed_mps else "that of town traffic"
            message = f"The policy was given a speed of {speed_mps:.3g} m/s, far above {seen}. Is it in km/h?"
            warnings.warn(message, stacklevel=3)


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
            network = self._open()
            if self.file:
                spaces = {name: pipeline.raw for name, pipeline in self.spec.pipelines.items()}
                blank = {name: np.zeros((1, *space.shape), space.dtype) for name, space in spaces.items()}
                blank[EPISODE_START] = np.ones(1, bool)
                with np.errstate(all="ignore"):
                    action = PolicyActor(self.spec, network).act(blank, np.zeros(1, int), spaces)
                require(action.size == math.prod(self.spec.actions.shape), "its network gives other actions")
        return self._open() if self.file else network  # The trial must not use up a random policy's first draw.

    def _open(self) -> OnnxNetwork:
        return OnnxNetwork(self.model)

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


class _ExportedPolicy(SavedPolicy):
    """The graph holds the filters. So its spec takes whole frames, and only keeps the stacks and the state."""

    def _open(self) -> OnnxNetwork:
        return ExportedNetwork(self.model, self.spec.pipelines)

    @classmethod
    def read(cls, file: Path) -> SavedPolicy:
        require_size(file.stat().st_size, 2**31)
        foreign.require_self_contained(model := file.read_bytes())
        if not (text := (network := OnnxNetwork(model)).metadata.get(EXPORTED_SPEC)):
            raise InputError(f"{file} was not written by `coach export`. Wrap it in a class, and give file.py:Class.")
        content = parse_json(text)
        for item in content["pipelines"].values():
            item["filters"] = {key: step for key, step in item["filters"].items() if step["class"] == _STACKING}
        state_size = network.input_shapes.get(STATE_INPUT, [0])[-1]
        inside = {"action_filters": [], "anti_stall": None, "data_spaces": {}, "network_state_size": state_size}
        return cls(PolicySpec.from_json(content | inside), model, file)


def find_checkpoint(path: Path, preferred: str = BEST_NAME) -> Path:
    """The file itself, or the preferred checkpoint of a run folder or of its checkpoint folder, or else the other."""
    if path.is_file():
        return path
    for name in (preferred, BEST_NAME, LAST_NAME):
        for candidate in (path / CHECKPOINT_FOLDER / name, path / name):
            if candidate.is_file():
                return candidate
    runs = sorted(path.glob(f"*/{CHECKPOINT_FOLDER}/{LAST_NAME}"), key=lambda found: found.stat().st_mtime)
    if path == Path(PRETRAINED) and not runs:  # Only now, so that the user's own runs of that name come first.
        return PRETRAINED_FILE
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run folder or a .ckpt file, or check the path.")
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


def _check_run(file: Path) -> None:
    """Say so if a run folder's policy is not that of a finished run, and refuse one that was never evaluated."""
    run = file.absolute().parents[1]
    if file.parent.name != CHECKPOINT_FOLDER or not (run / RESULT_NAME).is_file():
        return
    result = RESULT_FORMAT.read(run / RESULT_NAME)
    is_under_way_here = result["status"] == "running" and result.get("process_id") == os.getpid()
    if result["status"] == "finished" or is_under_way_here:
        return
    state = f"The run {run} is unfinished: its status is {result['status']}"
    if file.name != BEST_NAME:
        raise InputError(
            f"{state}, and none of its policies has been evaluated. Continue it with -crd, or name {file} itself."
        )
    console.note(f"{state}. Its best policy so far is from step {result.get('best_training_steps')}.")


def trained_checkpoint(path: Path) -> Path:
    """Return the file of the policy that a path stands for. A file is taken as it is, and a run must be trained."""
    file = find_checkpoint(path)
    if file != path:
        _check_run(file)
    return file


def read_history(file: Path) -> History:
    """Return what a checkpoint's policy has learnt from, without importing any of its parts."""
    with reading(file, USE_ANOTHER):
        return History.from_json(_FORMAT.loads(read_member(file, _SPEC_MEMBER), file).get("history", {}))


def read_policy(path: Path) -> SavedPolicy:
    file = trained_checkpoint(path)
    with reading(file, USE_ANOTHER):
        if file.suffix == ".onnx":
            return _ExportedPolicy.read(file)
        content, model = _FORMAT.loads(read_member(file, _SPEC_MEMBER), file), read_member(file, _NETWORK_MEMBER)
        foreign.require_self_contained(model)
        return SavedPolicy(PolicySpec.from_json(content, foreign.stored_in(file, path)), model, file)


def load_policy(path: str | os.PathLike[str], *, trust_code: bool = False) -> Policy:
    """Return a trained policy, with `act`, `act_batch` and `reset`. It needs no TensorFlow. For example::

        policy = coach.load_policy(result["run_folder"])
        steer, throttle, brake = policy.act(coach.open_dataset("datasets/carla_cil_lite")[0])

    Args:
        path: A run folder, which stands for its best policy; a .ckpt file; an exported .onnx file; or "pretrained", the
            driver that comes with the package.
        trust_code: Whether the policy may import its filters from a file in the present folder that you have not
            trained with yourself.
    """
    with trusting(trust_code):
        return Policy(read_policy(Path(path).expanduser()))
