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
from typing_extensions import TypedDict

from coach_ext.core import console
from coach_ext.core.arrays import open_zip, read_whole
from coach_ext.core.driving_spaces import ACTION, FOLLOW, MEASUREMENTS, PREDICTED_SPEED, SPEED
from coach_ext.core.errors import InputError
from coach_ext.core.files import LARGEST_DOCUMENT_BYTES, Format, replacing
from coach_ext.core.spaces import EPISODE_START, SLOT, Space
from coach_ext.core.stored import parse_json, reading, require, require_size
from coach_ext.core.trust import trusting
from coach_ext.networks.layout import STATE_INPUT
from coach_ext.policy import foreign, user_observations
from coach_ext.policy.batches import with_exact_sums
from coach_ext.policy.history import History
from coach_ext.policy.runtime import ExportedNetwork, OnnxNetwork, PolicyActor
from coach_ext.policy.spec import PolicySpec

CHECKPOINT_FOLDER = foreign.CHECKPOINT_FOLDER
BEST_NAME = "best.ckpt"
LAST_NAME = "last.ckpt"
RESULT_NAME = "result.json"
#: The drivers that come with the package, by name. `tools/ship_pretrained.py` writes their files.
SHIPPED = {name: Path(__file__).with_name(f"{name}.ckpt") for name in ("pretrained", "pretrained_leaderboard")}
#: The key under which an exported file holds its policy's spec.
EXPORTED_SPEC = "coach_ext_policy"
#: The remedy for a damaged policy.
USE_ANOTHER = "Restore it from a copy, or use another checkpoint of coach-ext."

_SPEC_MEMBER = "policy.json"
_NETWORK_MEMBER = "network.onnx"
_STACKING_CLASS = "ObservationStackingFilter"

#: The top speed of a policy that does not say what it was trained on.
_USUAL_TOP_SPEED_MPS = 20.0
#: A speed is suspect if it is above the top speed both by this factor and by this margin.
_SUSPECT_SPEED_FACTOR = 1.5
_SUSPECT_SPEED_MARGIN_MPS = 3

#: Protocol buffers cannot be larger.
_LARGEST_ONNX_BYTES = 2**31
_LARGEST_UNPACKED_BYTES = 8 * 2**30
#: We do not compress checkpoints, and weights hardly shrink if someone else does.
_MOST_COMPRESSION = 20
_SPARE_BYTES = 64 * 2**20


def upgrade(content: dict[str, object], version: int) -> None:
    """Change a stored spec of an older format version, in place, into one of the newest.

    It adds the keys that `PolicySpec.to_json` always writes and the first policies lack. The values are the spec's
    defaults, so that a policy's digest stays the same.
    """
    content.setdefault("anti_stall", None)
    content.setdefault("needs_command", True)


_FORMAT = Format("policy", 4, upgrade=upgrade)


class _StoredResult(TypedDict):
    status: str


#: A run's outcome, which says whether its folder may stand for a trained policy.
RESULT_FORMAT = Format("result", 3, _StoredResult)


class Policy:
    """A trained policy with its filters, as `load_policy` returns it. It runs on ONNX Runtime, without TensorFlow.

    Args:
        saved: What was read from its file.
    """

    def __init__(self, saved: "SavedPolicy") -> None:
        self.saved_policy = saved
        self._spec = saved.spec
        self._actor = saved.actor()
        self._has_warned = False
        #: The slots whose episodes have begun.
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
        by_name = task.leaves(observation) if task else observation
        batch_of_one = {name: [by_name[name]] for name in self._spec.pipelines if name in by_name}
        action = self.act_batch(batch_of_one)[0]
        return task.native_action(action, observation) if task else action

    def predict(self, observation: Any) -> dict[str, Any]:
        """Take a step as `act` does, and return the action under "action", with what every head predicts.

        A path head gives "path" and "wanted_speed", a speed head "predicted_speed", and an auxiliary head
        "predicted_" and its label's name, which for a category holds each one's probability.

        Args:
            observation: As `act` takes it.
        """
        action = self.act(observation)
        return {ACTION: action} | {name: values[0] for name, values in self._actor.predictions.items()}

    def predict_batch(self, observations: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Return what `predict` does for many cars at once, each array with a row for each.

        Args:
            observations: As `act_batch` takes them.
        """
        actions = self.act_batch(observations)
        return {ACTION: actions} | self._actor.predictions

    def act_batch(self, observations: Mapping[str, Any]) -> np.ndarray:
        """Return the actions of many cars at once, as an array with a row for each.

        Args:
            observations: As a driver's `act` takes them, with a leading axis over the cars. A policy that stacks frames
                or keeps a state takes row i to be car i's, unless "slot" holds each row's car, and begins anew for the
                rows where "episode_start" is true. For a task, the names are those of its dataset's fields.
        """
        pipelines = self._spec.pipelines
        for name in self._spec.inputs:
            if name not in observations:
                raise InputError(f"The observation lacks {name!r}. This policy needs {list(pipelines)}.")
        given = {name: observations[name] for name in (*pipelines, SLOT, EPISODE_START) if name in observations}
        count = user_observations.row_count(given)

        batch = {}
        sources = {}
        for name, pipeline in pipelines.items():
            rows = given.get(name, [FOLLOW] * count)  # Only a command that the network ignores can be missing.
            if pipeline.raw.kind == "image":
                batch[name] = user_observations.image_batch(self._spec, name, rows)
                sources[name] = user_observations.space_of_image(self._spec, name, batch[name][0])
            else:
                batch[name] = np.stack([user_observations.checked_value(name, row, pipeline.raw) for row in rows])
                sources[name] = pipeline.raw
                self._warn_of_speed(batch[name], pipeline.raw)

        slots = user_observations.checked_slots(given.get(SLOT, range(count)), count)
        is_said_to_start = np.asarray(given.get(EPISODE_START, False), bool)
        is_under_way = np.isin(slots, list(self._under_way))
        batch[EPISODE_START] = is_said_to_start | ~is_under_way
        self._under_way.update(slots.tolist())
        return self._actor.act(batch, slots, sources)

    def _warn_of_speed(self, rows: np.ndarray, space: Space) -> None:
        """Warn once if a speed is so high that it is probably in the wrong unit."""
        if self._has_warned or SPEED not in space.names:
            return
        speed_mps = np.abs(rows[:, space.names.index(SPEED)]).max()
        top_mps = self._spec.top_speed_mps or _USUAL_TOP_SPEED_MPS
        if speed_mps > max(_SUSPECT_SPEED_FACTOR * top_mps, top_mps + _SUSPECT_SPEED_MARGIN_MPS):
            self._has_warned = True
            usual = f"the {top_mps:g} m/s of its training data" if self._spec.top_speed_mps else "that of town traffic"
            message = f"The policy was given a speed of {speed_mps:.3g} m/s, far above {usual}. Is it in km/h?"
            warnings.warn(message, stacklevel=3)


@dataclass(frozen=True)
class SavedPolicy:
    """A policy as a value: its spec, and its network as the bytes of an ONNX model."""

    spec: PolicySpec
    model: bytes
    #: Where it was read from, if it was.
    file: Path | None = dataclasses.field(default=None, compare=False)

    @property
    def digest(self) -> str:
        """The SHA-256 of the spec and the network. It must stay the same in later releases."""
        return hashlib.sha256(json.dumps(self.spec.to_json()).encode() + self.model).hexdigest()

    def network(self) -> OnnxNetwork:
        """Open the network. One from a file is tried first, so that a spec that does not fit is refused at once."""
        if self.file:
            with reading(self.file, USE_ANOTHER):
                self._try_on_blank_frame()
        return self._open()

    def _try_on_blank_frame(self) -> None:
        """Act once. The network is opened for this alone, so as not to use up a random policy's first draw."""
        network = self._open()
        spaces = {name: pipeline.raw for name, pipeline in self.spec.pipelines.items()}
        blank = {name: np.zeros((1, *space.shape), space.dtype) for name, space in spaces.items()}
        blank[EPISODE_START] = np.ones(1, bool)
        with np.errstate(all="ignore"):
            action = PolicyActor(self.spec, network).act(blank, np.zeros(1, int), spaces)
        require(action.size == math.prod(self.spec.actions.shape), "its network gives other actions")

    def _open(self) -> OnnxNetwork:
        return OnnxNetwork(with_exact_sums(self.model))

    def actor(self) -> PolicyActor:
        return PolicyActor(self.spec, self.network())

    def with_rules_of(self, spec: PolicySpec) -> "SavedPolicy":
        """Return the same network, under another spec's pedal and anti-stall rules."""
        pipelines = self.spec.pipelines
        if spec.anti_stall:
            if PREDICTED_SPEED not in self.network().output_names:
                raise spec.anti_stall.error("", "the policy was trained without a speed head. Use None.")
            # The rule reads the speed, which the network itself may not take.
            pipelines = {MEASUREMENTS: spec.pipelines[MEASUREMENTS]} | pipelines
        changed = dataclasses.replace(self.spec, pipelines=pipelines, pedals=spec.pedals, anti_stall=spec.anti_stall)
        return dataclasses.replace(self, spec=changed)

    def write(self, path: Path, further_members: Mapping[str, bytes | str]) -> None:
        """Write the zip file, whole or not at all. `further_members` holds a checkpoint's other files, by name."""
        members = {
            _SPEC_MEMBER: _FORMAT.dumps(self.spec.to_json()),
            _NETWORK_MEMBER: self.model,
            **further_members,
        }
        with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)


class _ExportedPolicy(SavedPolicy):
    """A policy from an exported .onnx file.

    The graph holds the filters. So the spec takes whole frames, and only keeps the stacks and the state.
    """

    def _open(self) -> OnnxNetwork:
        return ExportedNetwork(with_exact_sums(self.model), self.spec.pipelines)

    @classmethod
    def read(cls, file: Path) -> SavedPolicy:
        require_size(file.stat().st_size, _LARGEST_ONNX_BYTES)
        model = file.read_bytes()
        foreign.require_self_contained(model)
        network = OnnxNetwork(model)
        spec_text = network.metadata.get(EXPORTED_SPEC)
        if not spec_text:
            raise InputError(f"{file} was not written by `coach export`. Wrap it in a class, and give file.py:Class.")
        content = parse_json(spec_text)
        for pipeline in content["pipelines"].values():
            filters = pipeline["filters"]
            pipeline["filters"] = {name: step for name, step in filters.items() if step["class"] == _STACKING_CLASS}
        upgrade(content, version=1)  # An exported file does not state its version, so it may be of the first.
        content["action_filters"] = []
        content["anti_stall"] = None
        content["data_spaces"] = {}
        content["network_state_size"] = network.input_shapes.get(STATE_INPUT, [0])[-1]
        return cls(PolicySpec.from_json(content), model, file)


def find_checkpoint(path: Path, preferred: str = BEST_NAME) -> Path:
    """Return the checkpoint that a path stands for.

    A file stands for itself. A run folder, or its checkpoint folder, stands for its `preferred` checkpoint, or else for
    the other one.
    """
    if path.is_file():
        return path
    for name in (preferred, BEST_NAME, LAST_NAME):
        for candidate in (path / CHECKPOINT_FOLDER / name, path / name):
            if candidate.is_file():
                return candidate
    nested = sorted(path.glob(f"*/{CHECKPOINT_FOLDER}/{LAST_NAME}"), key=lambda file: file.stat().st_mtime)
    if str(path) in SHIPPED and not nested:  # This comes last, so that the user's own runs of that name come first.
        return SHIPPED[str(path)]
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run folder or a .ckpt file, or check the path.")
    hint = f"The latest run in it is {nested[-1].parents[1]}." if nested else "Give a run folder or a .ckpt file."
    raise InputError(f"{path} holds no checkpoint. {hint}")


def unpacked_limit(path: Path) -> int:
    """Return the most bytes that a checkpoint's members may unpack to, and likewise the arrays in one of them."""
    return min(_LARGEST_UNPACKED_BYTES, _SPARE_BYTES + _MOST_COMPRESSION * path.stat().st_size)


def read_member(path: Path, name: str) -> bytes:
    """Return one member of a checkpoint's zip file. Raises InputError if it is missing, damaged or too large."""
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
        content = _FORMAT.loads(read_member(file, _SPEC_MEMBER), file)
        return History.from_json(content.get("history", {}))  # A history that says nothing is not written.


def read_policy(path: Path) -> SavedPolicy:
    """Read the policy of a run folder, a .ckpt file or an exported .onnx file. It may be a stranger's."""
    file = trained_checkpoint(path)
    with reading(file, USE_ANOTHER):
        if file.suffix == ".onnx":
            return _ExportedPolicy.read(file)
        content = _FORMAT.loads(read_member(file, _SPEC_MEMBER), file)
        model = read_member(file, _NETWORK_MEMBER)
        foreign.require_self_contained(model)
        spec = PolicySpec.from_json(content, foreign.stored_in(file, path))
        return SavedPolicy(spec, model, file)


def load_policy(path: str | os.PathLike[str], *, trust_code: bool = False) -> Policy:
    """Return a trained policy, with `act`, `act_batch` and `reset`. It needs no TensorFlow. For example::

        policy = coach.load_policy(result["run_folder"])
        steer, throttle, brake = policy.act(coach.open_dataset("datasets/carla_cil_lite")[0])

    Args:
        path: A run folder, which stands for its best policy; a .ckpt file; an exported .onnx file; or the name of a
            shipped driver, which is "pretrained" or "pretrained_leaderboard".
        trust_code: Whether the policy may import its filters from a file in the present folder that you have not
            trained with yourself.
    """
    with trusting(trust_code):
        return Policy(read_policy(Path(path).expanduser()))
