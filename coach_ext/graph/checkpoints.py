"""A checkpoint: a saved policy, with the learner's state and the run's progress beside it."""

import dataclasses
import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from coach_ext.core.annotations import parse_as
from coach_ext.core.arrays import read_arrays
from coach_ext.core.driving_spaces import COMMAND
from coach_ext.core.files import Format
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

_FORMAT = Format("checkpoint", 3)
_PROGRESS_MEMBER, _STATE_MEMBER = "training.json", "training.npz"


def ranking_signal(signals: Row) -> str:
    """What ranks a policy: the first that it has of its fitness, reward, interventions and validation error."""
    return next((name for name in (FITNESS, EVALUATION_REWARD, INTERVENTIONS) if name in signals), VALIDATION_ERROR)


def score_of(signals: Row, name: str) -> float:
    """Return the signal of this name as a score, of which higher is better."""
    return signals.get(name, 0.0) * (-1 if name in (INTERVENTIONS, VALIDATION_ERROR) else 1)


@dataclass
class Progress:
    """Environment steps and episodes count heat-up and play, but not evaluation."""

    seed: int
    training_steps: int = 0
    environment_steps: int = 0
    episodes: int = 0
    heatup_steps: int = 0
    heatup_episodes: int = 0
    #: Driven in DAgger's rounds. Schedules do not count them; a run's result adds them to its environment steps.
    labelled_steps: int = 0
    seconds: float = 0.0
    #: The part of `seconds` that went on validation, evaluation, videos and checkpoints.
    evaluation_seconds: float = 0.0
    #: By `score_of`.
    best_score: float | None = None
    best_evaluation_reward: float | None = None
    best_training_steps: int | None = None
    #: The best policy's, and the constant predictor's: means over the commands and the actions.
    best_validation_error: float | None = None
    constant_validation_error: float | None = None
    evaluations_since_best: int = 0
    #: When an evaluation first reached the preset's reward threshold.
    episodes_to_threshold: int | None = None
    #: How many rows the replay has been given.
    replay_rows: int = 0
    #: The simulator and its settings, under which the best policy and the replay hold. Empty where they are unknown.
    conditions: dict[str, Any] = dataclasses.field(default_factory=dict)

    def forget_best(self) -> None:
        self.best_score = self.best_evaluation_reward = self.best_training_steps = None
        self.evaluations_since_best = 0

    def rank(self, signals: Row, ranking: str, threshold: float | None) -> bool:
        """Take note of an evaluation, and say whether its policy is the best by the signal that `ranking` names.

        Of equals, the later is. In replay, where ties are common, the one with the lower validation error is.
        """
        reward, score = signals.get(EVALUATION_REWARD), score_of(signals, ranking)
        if self.episodes_to_threshold is None and reward is not None and threshold is not None and reward >= threshold:
            self.episodes_to_threshold = self.episodes
        improved = self.best_score is None or score > self.best_score
        self.evaluations_since_best = 0 if improved else self.evaluations_since_best + 1
        if not improved and score != self.best_score:
            return False
        is_replayed = ranking == INTERVENTIONS
        if not improved and is_replayed and signals[VALIDATION_ERROR] > (self.best_validation_error or math.inf):
            return False
        self.best_score, self.best_training_steps, self.best_evaluation_reward = score, self.training_steps, reward
        self.best_validation_error = signals.get(VALIDATION_ERROR)
        self.constant_validation_error = signals.get(CONSTANT_ERROR)
        return True


@dataclass
class ScheduleState:
    """What a resumed run needs to evaluate and log exactly where an unbroken one would."""

    #: The training steps, and the steps and episodes after the heat-up, at the last evaluation. Empty before the first.
    evaluated_at: list[int] = dataclasses.field(default_factory=list)
    #: That evaluation, as result.json has it.
    last_evaluation: dict[str, Any] = dataclasses.field(default_factory=dict)
    #: The signals of the training steps that have no row of the curve yet.
    signals: list[Row] = dataclasses.field(default_factory=list)


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    curve: list[Row]
    state: dict[str, np.ndarray]
    #: The network, if any, as plain data: only an export needs its classes. And what it was laid out on.
    network: dict[str, Any] | None
    spaces: dict[str, Space]
    command: str | None
    #: The signal that `best_score` is of. It is empty before the first evaluation.
    ranking: str
    #: Where the schedule stands between two evaluations. None where that is unknown.
    schedule: ScheduleState | None
    #: None before version 3.
    provenance: Provenance | None


class _StoredProgress(TypedDict):
    progress: Progress
    curve: list[dict[str, float | bool]]
    network: dict[str, object] | None
    spaces: dict[str, object]
    command: NotRequired[str | None]
    ranking: NotRequired[dict[str, str]]
    schedule: NotRequired[ScheduleState | None]
    provenance: NotRequired[dict[str, object] | None]


def _best_row(content: dict[str, Any]) -> Row:
    step = content["progress"].get("best_training_steps")
    return {name: value for row in content["curve"] if row[STEP] == step for name, value in row.items()}


def write_checkpoint(path: Path, policy: SavedPolicy, checkpoint: Checkpoint) -> None:
    state = io.BytesIO()
    np.savez(state, allow_pickle=False, **checkpoint.state)
    progress = _FORMAT.dumps(
        {
            "progress": dataclasses.asdict(checkpoint.progress),
            "curve": checkpoint.curve,
            "network": checkpoint.network,
            "command": checkpoint.command,
            "ranking": {"signal": checkpoint.ranking},
            "provenance": checkpoint.provenance and checkpoint.provenance.facts,
            "schedule": checkpoint.schedule and dataclasses.asdict(checkpoint.schedule),
            "spaces": {name: space.to_json() for name, space in checkpoint.spaces.items()},
        }
    )
    path.parent.mkdir(exist_ok=True)
    policy.write(path, {_PROGRESS_MEMBER: progress, _STATE_MEMBER: state.getvalue()})


def read_checkpoint(path: Path) -> Checkpoint:
    with reading(path, USE_ANOTHER):
        content = _FORMAT.loads(read_member(path, _PROGRESS_MEMBER), path)
        parse_as(_StoredProgress, content)
        require(all(STEP in row for row in content["curve"]), f"a row of its curve lacks {STEP!r}")
        counts = (content["progress"].get(field.name, 0) for field in dataclasses.fields(Progress) if field.type is int)
        require(min(counts) >= 0, "a counter is below 0")
        require("signal" in (content.get("ranking") or ["signal"]), "its ranking lacks the signal")
        state = read_arrays(io.BytesIO(read_member(path, _STATE_MEMBER)), unpacked_limit(path))
        require(all(values.dtype.kind in "biuf" for values in state.values()), "its weights are not numbers")
        conditions = content["progress"].get("conditions", {})
        if "additional_simulator_parameters" in conditions:  # Up to version 2, a task's default was left out.
            conditions.setdefault("episode_score", "sum")
        return Checkpoint(
            Progress(**content["progress"]),
            content["curve"],
            state,
            content["network"],
            {name: Space.from_json(space) for name, space in content["spaces"].items()},
            content.get("command", COMMAND if COMMAND in content["spaces"] else None),
            content["ranking"]["signal"] if content.get("ranking") else ranking_signal(_best_row(content)),
            ScheduleState(**content["schedule"]) if content.get("schedule") else None,
            Provenance(content["provenance"]) if content.get("provenance") else None,
        )
