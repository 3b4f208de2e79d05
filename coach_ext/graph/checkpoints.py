"""A checkpoint: a saved policy, with the learner's state and the run's progress beside it.

It is one zip file, so it is replaced atomically, and checked by the zip's CRC.
"""

import contextlib
import dataclasses
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import TypedDict

from coach_ext.core.annotations import parse_as
from coach_ext.core.arrays import read_arrays
from coach_ext.core.driving_spaces import COMMAND
from coach_ext.core.files import Format
from coach_ext.core.plain import with_defaults
from coach_ext.core.provenance import Provenance
from coach_ext.core.signals import (
    CONSTANT_ERROR,
    EVALUATION_REWARD,
    FITNESS,
    INTERVENTIONS,
    STEP,
    VALIDATION_ERROR,
    Row,
)
from coach_ext.core.spaces import Space
from coach_ext.core.stored import reading, require
from coach_ext.policy.saved import USE_ANOTHER, SavedPolicy, read_member, unpacked_limit

_PROGRESS_MEMBER = "training.json"
_STATE_MEMBER = "training.npz"
#: NumPy's codes for truth values, signed and unsigned integers, and floats.
_NUMBER_KINDS = "biuf"


def ranking_signal(signals: Row) -> str:
    """Name the signal that ranks a policy: the first it has of fitness, reward, interventions and validation error."""
    for name in (FITNESS, EVALUATION_REWARD, INTERVENTIONS):
        if name in signals:
            return name
    return VALIDATION_ERROR


def score_of(signals: Row, name: str) -> float:
    """Return the signal of this name as a score, of which higher is better."""
    value = signals.get(name, 0.0)
    is_lower_better = name in (INTERVENTIONS, VALIDATION_ERROR)
    return -value if is_lower_better else value


@dataclass
class Progress:
    """How far a run has come, and how good its best policy is.

    Environment steps and episodes count heat-up and play, but not evaluation.
    """

    seed: int
    training_steps: int = 0
    environment_steps: int = 0
    episodes: int = 0
    heatup_steps: int = 0
    heatup_episodes: int = 0
    #: The steps driven in DAgger's rounds. Schedules do not count them; a run's result adds them to its other steps.
    labelled_steps: int = 0
    seconds: float = 0.0
    #: The part of `seconds` that went on validation, evaluation, videos and checkpoints.
    evaluation_seconds: float = 0.0
    #: The best policy's score, as `score_of` gives it.
    best_score: float | None = None
    best_evaluation_reward: float | None = None
    best_training_steps: int | None = None
    #: The errors of the best policy and of the constant predictor, as means over the commands and the actions.
    best_validation_error: float | None = None
    constant_validation_error: float | None = None
    evaluations_since_best: int = 0
    #: How many episodes had been played when an evaluation first reached the preset's reward threshold.
    episodes_to_threshold: int | None = None
    #: How many rows the replay buffer has been given.
    replay_rows: int = 0
    #: The simulator and its settings, under which the best policy and the replay buffer hold. Empty if unknown.
    conditions: dict[str, object] = dataclasses.field(default_factory=dict)

    def forget_best(self) -> None:
        """Make the next policy that is evaluated the best, whatever its score."""
        self.best_score = None
        self.best_evaluation_reward = None
        self.best_training_steps = None
        self.evaluations_since_best = 0

    def rank(self, signals: Row, ranking: str, threshold: float | None) -> bool:
        """Take note of an evaluation, and say whether its policy is the best by the signal that `ranking` names.

        `threshold` is the preset's reward threshold, if it has one.
        """
        reward = signals.get(EVALUATION_REWARD)
        meets_threshold = reward is not None and threshold is not None and reward >= threshold
        if meets_threshold and self.episodes_to_threshold is None:
            self.episodes_to_threshold = self.episodes

        score = score_of(signals, ranking)
        if self.best_score is None or score > self.best_score:
            self.evaluations_since_best = 0
        else:
            self.evaluations_since_best += 1
            if score != self.best_score or self._loses_tie(signals, ranking):
                return False

        self.best_score = score
        self.best_training_steps = self.training_steps
        self.best_evaluation_reward = reward
        self.best_validation_error = signals.get(VALIDATION_ERROR)
        self.constant_validation_error = signals.get(CONSTANT_ERROR)
        return True

    def _loses_tie(self, signals: Row, ranking: str) -> bool:
        """Say whether a policy that scores the same as the best one is passed over.

        The later of two equals wins. In log replay, where ties are common, the lower validation error wins.
        """
        if ranking != INTERVENTIONS or self.best_validation_error is None:
            return False
        return signals[VALIDATION_ERROR] > self.best_validation_error


@dataclass
class ScheduleState:
    """What a resumed run needs to evaluate and log exactly where an unbroken one would."""

    #: The training steps, and the steps and episodes after the heat-up, at the last evaluation. Empty before the first.
    evaluated_at: list[int] = dataclasses.field(default_factory=list)
    #: The last evaluation, as result.json has it.
    last_evaluation: dict[str, Any] = dataclasses.field(default_factory=dict)
    #: The signals of the training steps that have no row of the curve yet.
    signals: list[Row] = dataclasses.field(default_factory=list)


@dataclass(frozen=True)
class Checkpoint:
    """What a checkpoint file holds beside its policy."""

    progress: Progress
    curve: list[Row]
    #: The arrays of `Agent.state`, such as the weights and the optimiser's moments.
    state: dict[str, np.ndarray]
    #: The network's parameters, if there is one. They stay plain data, as only an export needs their classes.
    network: dict[str, object] | None
    #: The spaces on which the network was laid out, and the observation that picks its branch.
    spaces: dict[str, Space]
    command: str | None
    #: The signal that `best_score` is of. It is empty before the first evaluation.
    ranking: str
    #: Where the schedule stands between two evaluations. None where that is unknown.
    schedule: ScheduleState | None
    #: What decided the run. None for a checkpoint from before version 3.
    provenance: Provenance | None


class _StoredProgress(TypedDict):
    """The content of training.json, in the newest version."""

    progress: Progress
    curve: list[dict[str, float | bool]]
    network: dict[str, object] | None
    spaces: dict[str, object]
    command: str | None
    ranking: dict[str, str]
    schedule: ScheduleState | None
    provenance: dict[str, object] | None


def _upgrade(content: dict[str, Any], version: int) -> None:
    """Add to a training.json of an earlier version whatever it lacks. Files of one version differ in that."""
    content.setdefault("schedule", None)
    content.setdefault("provenance", None)
    # Damaged content is left to `_require_sound`, which names the damage.
    with contextlib.suppress(AttributeError, KeyError, TypeError):
        content.setdefault("command", COMMAND if COMMAND in content["spaces"] else None)

        progress = content["progress"]
        if not content.get("ranking"):
            best_signals = _signals_at(content["curve"], progress.get("best_training_steps"))
            content["ranking"] = {"signal": ranking_signal(best_signals)}

        conditions = progress.get("conditions", {})
        is_gym_task = "additional_simulator_parameters" in conditions
        if is_gym_task:
            conditions.setdefault("episode_score", "sum")


def _signals_at(curve: list[Row], step: int | None) -> Row:
    """Merge the rows of a curve that were logged at one training step."""
    signals: Row = {}
    for row in curve:
        if row.get(STEP) == step:
            signals |= row
    return signals


_FORMAT = Format("checkpoint", 4, upgrade=_upgrade)


def write_checkpoint(path: Path, policy: SavedPolicy, checkpoint: Checkpoint) -> None:
    """Write a policy and its checkpoint as one file."""
    state = io.BytesIO()
    np.savez(state, allow_pickle=False, **checkpoint.state)
    progress = _FORMAT.dumps(
        {
            "progress": dataclasses.asdict(checkpoint.progress),
            "curve": checkpoint.curve,
            "network": checkpoint.network,
            "command": checkpoint.command,
            "ranking": {"signal": checkpoint.ranking},
            "provenance": checkpoint.provenance.facts if checkpoint.provenance else None,
            "schedule": dataclasses.asdict(checkpoint.schedule) if checkpoint.schedule else None,
            "spaces": {name: space.to_json() for name, space in checkpoint.spaces.items()},
        }
    )
    path.parent.mkdir(exist_ok=True)
    policy.write(path, {_PROGRESS_MEMBER: progress, _STATE_MEMBER: state.getvalue()})


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint file of any version, without its policy. Raises InputError if it is damaged."""
    with reading(path, USE_ANOTHER):
        content = _FORMAT.loads(read_member(path, _PROGRESS_MEMBER), path)
        _require_sound(content)
        state = read_arrays(io.BytesIO(read_member(path, _STATE_MEMBER)), unpacked_limit(path))
        require(all(values.dtype.kind in _NUMBER_KINDS for values in state.values()), "its weights are not numbers")
        return Checkpoint(
            progress=Progress(**content["progress"]),
            curve=content["curve"],
            state=state,
            network=content["network"],
            spaces={name: Space.from_json(space) for name, space in content["spaces"].items()},
            command=content["command"],
            ranking=content["ranking"]["signal"],
            schedule=ScheduleState(**content["schedule"]) if content["schedule"] else None,
            provenance=Provenance(with_defaults(content["provenance"])) if content["provenance"] else None,
        )


def _require_sound(content: dict[str, object]) -> None:
    """Raise ValueError, with the cause, unless this is a training.json that a run could have written."""
    stored: _StoredProgress = parse_as(_StoredProgress, content)
    require(all(STEP in row for row in stored["curve"]), f"a row of its curve lacks {STEP!r}")
    counters = [field.name for field in dataclasses.fields(Progress) if field.type is int]
    require(all(getattr(stored["progress"], name) >= 0 for name in counters), "a counter is below 0")
    require("signal" in stored["ranking"], "its ranking lacks the signal")
