"""Any driver as the teacher who labels each step."""

import hashlib
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.episode import Episode
from coach_ext.core.driving_spaces import (
    LABELS,
    MEASUREMENTS,
    PATH,
    ROUTE_AHEAD,
    TARGET_SPEED,
    WANTED_SPEED,
    WAYPOINTS,
)
from coach_ext.core.errors import RunError
from coach_ext.core.spaces import Batch
from coach_ext.driving.experts.drivers import EXPERT_ACTION, Expert
from coach_ext.driving.experts.plans import waypoints_along
from coach_ext.driving.roads.town import Town
from coach_ext.environments.loop import Actor, ActorSpec, play, predictions_of

#: By the name of each prediction that is part of a plan, its label.
PLAN_LABELS = {PATH: ROUTE_AHEAD, WANTED_SPEED: TARGET_SPEED, WAYPOINTS: WAYPOINTS}
_PROBED_STEPS = 50


def _checked(name: str, values: np.ndarray, rows: int) -> np.ndarray:
    shape = (rows, *LABELS[PLAN_LABELS[name]].shape)
    is_one_number_each = values.shape == shape[:1] and shape[1:] == (1,)
    has_shape = values.shape == shape or is_one_number_each
    if not has_shape or values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        raise RunError(
            f"The teacher's {name!r} has the shape {values.shape[1:]} for each car, or is not all numbers. Give finite "
            f"numbers in the shape {shape[1:]} of the label {PLAN_LABELS[name]!r}, or another name."
        )
    return values.reshape(shape).astype(np.float32)


def plan_of(actor: Actor, speeds_mps: np.ndarray) -> Batch:
    """Return those labels of a plan that an actor's last predictions give. `speeds_mps` has one for each row."""
    given = predictions_of(actor)
    predictions = {name: given[label] for name, label in PLAN_LABELS.items() if label in given} | given
    plan = {
        label: _checked(name, predictions[name], len(speeds_mps))
        for name, label in PLAN_LABELS.items()
        if name in predictions
    }
    if plan.keys() == {ROUTE_AHEAD, TARGET_SPEED}:
        rows = zip(plan[ROUTE_AHEAD], speeds_mps.tolist(), plan[TARGET_SPEED][:, 0].tolist(), strict=True)
        plan[WAYPOINTS] = np.array([waypoints_along(*row) for row in rows], np.float32)
    return plan


def with_probed_digest(driver: ActorSpec, town: Town, episode: Episode) -> ActorSpec:
    """Return a driver of the user's own with a digest that also covers how it begins an episode.

    Its weights may lie in any file, and a stored recording must not outlive a change of them.
    """
    ready = driver.ready_for(town, [episode])
    digest = hashlib.sha256(driver.digest.encode())
    with BackendChoice().open(town, ready.pipelines, 1, Path()) as environment:
        actor = ready.make(environment, np.random.default_rng(0))
        for step in itertools.islice(play(environment, actor, [episode.suited_to(ready)]), _PROBED_STEPS):
            for values in (step.actions, *predictions_of(actor).values()):
                digest.update(values.tobytes())
    return replace(driver, digest=digest.hexdigest())


class Teacher:
    """It gives a driver's action, and its plan as far as it predicts one. `expert` gives all other labels."""

    def __init__(self, environment: DrivingEnvironment, actor: Actor) -> None:
        self._actor = actor
        self._scripted = actor if isinstance(actor, Expert) else Expert(environment)
        #: Those labels of a plan that were not the driver's own in the last step.
        self.borrowed_labels: set[str] = set()

    def labels(self, observations: Batch, slots: np.ndarray) -> Batch:
        """Return EXPERT_ACTION and the labels of the present moment. Call it once in each step: drivers keep states."""
        labels = self._scripted.labels(slots)
        if self._actor is self._scripted:
            return labels
        labels[EXPERT_ACTION] = np.asarray(self._actor.act(observations, slots)[:, :3], np.float32)
        plan = plan_of(self._actor, observations[MEASUREMENTS][:, 0])
        self.borrowed_labels = set(PLAN_LABELS.values()) - plan.keys()
        return labels | plan
