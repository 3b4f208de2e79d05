"""A finished episode as the official files describe it. Ours and the official runner's take the same form."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from coach_ext.driving.episode import Episode, EpisodeResult
from coach_ext.driving.infractions import count_infractions
from coach_ext.driving.suites import Trial
from coach_ext.driving.world import COLLISION_FIELDS, STEP_SECONDS, Pose, Scene

KEY_COLUMNS = ("exp_id", "rep", "weather", "start_point", "end_point")
END_COLLISION_COLUMNS = {
    "end_pedestrian_collision": "collided_pedestrian",
    "end_vehicle_collision": "collided_vehicle",
    "end_other_collision": "collided_other",
}
SUMMARY_COLUMNS = (
    *KEY_COLUMNS,
    "result",
    "initial_distance",
    "final_distance",
    "final_time",
    "time_out",
    *END_COLLISION_COLUMNS,
    "number_red_lights",
    "number_green_lights",
)


@dataclass(eq=False)
class ScoredEpisode:
    task: str
    outcome: str
    #: Its row of summary.csv. Older logs lack some columns.
    summary: dict[str, float]
    trace: np.ndarray | None = None
    #: What only our own runs record: the route's number, the reward, and all that is needed to play it again.
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def succeeded(self) -> bool:
        return self.summary["result"] > 0

    @property
    def weather(self) -> int:
        return int(self.summary["weather"])

    @functools.cached_property
    def infractions(self) -> dict[str, int]:
        return {} if self.trace is None else count_infractions(self.trace)

    @property
    def collided(self) -> bool:
        return any(self.infractions.get(name) for name in COLLISION_FIELDS) or self.outcome.startswith("collided")

    @functools.cached_property
    def kilometres(self) -> float:
        if self.trace is None:
            return 0.0
        return float(np.hypot(np.diff(self.trace["pos_x"]), np.diff(self.trace["pos_y"])).sum() / 1000)

    def episode(self) -> Episode:
        """For our own runs only."""
        scene = self.details["scene"]
        return Episode(
            Scene(**scene | {"start": Pose(*scene["start"])}), Pose(*self.details["goal"]), self.summary["time_out"]
        )


def score(trial: Trial, result: EpisodeResult) -> ScoredEpisode:
    episode, arrived, last = trial.episode, result.outcome == "arrived", result.trace[-1]
    # Places without an index get one per route, below 0, so that readers of the files can tell the routes apart.
    spots = [spot if spot >= 0 else -1 - trial.route_index for spot in (trial.start_spot, trial.goal_spot)]
    values = (
        trial.task_index,
        0,
        episode.scene.weather,
        *spots,
        int(arrived),
        math.dist(episode.scene.start[:2], episode.goal[:2]),
        math.dist((last["pos_x"], last["pos_y"]), episode.goal[:2]),
        round(len(result.trace) * STEP_SECONDS, 3)
        if arrived
        else episode.time_limit_s,  # As the official runner has it.
        episode.time_limit_s,
        *(int(episode.collision_ends and result.outcome == outcome) for outcome in END_COLLISION_COLUMNS.values()),
        result.red_lights,
        result.green_lights,
    )
    details = {"route": trial.route_index, "reward": result.reward, "scene": vars(episode.scene), "goal": episode.goal}
    if result.anti_stall_steps is not None:
        details["anti_stall_steps"] = result.anti_stall_steps
    return ScoredEpisode(
        trial.task, result.outcome, dict(zip(SUMMARY_COLUMNS, values, strict=True)), result.trace, details
    )
