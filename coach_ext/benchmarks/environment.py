"""Driving as a batch environment: a backend's worlds, each with a planner and a referee."""

from collections.abc import Mapping
from types import TracebackType
from typing import Self

import cv2
import numpy as np

from coach_ext.benchmarks.episode import Episode, EpisodeResult
from coach_ext.benchmarks.leaderboard.referee import LeaderboardReferee
from coach_ext.benchmarks.referee import Referee
from coach_ext.core.driving_spaces import ACTION_SPACE, ALL_COMMANDS_SPACE, COMMAND, MEASUREMENTS, TARGET_POINT
from coach_ext.core.errors import RunError
from coach_ext.core.spaces import EPISODE_START, Batch, Space
from coach_ext.data.replay_buffer import Experience
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads.opendrive import load_town
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Backend
from coach_ext.environments.loop import Step


class DrivingEnvironment:
    """Observations hold only what a driver has: the cameras, the car's own speed, the command and a target point.

    An episode whose server is lost begins again in its slot, with a new referee. It never has a result of its own.
    """

    def __init__(self, town: Town, backend: Backend, wanted: Mapping[str, Space] | None = None) -> None:
        """`wanted` are the driver's observations. They say whether it gets the target point, and changes of lane."""
        self._shows_target_point = TARGET_POINT in (wanted or {})
        self._command = "command_with_changes" if (wanted or {}).get(COMMAND) == ALL_COMMANDS_SPACE else "command"
        self.town, self.backend, self.slots = town, backend, backend.slots
        self.referees: dict[int, Referee] = {}
        #: Whether results carry pictures, where a video could not be made without them.
        self.keeps_footage = False
        #: By slot, what its episode had earned before the last step and after it, and whether that terminated it.
        self._earned, self._terminated = [(0.0, 0.0)] * self.slots, np.zeros(self.slots, bool)

    def navigator(self, slot: int) -> Navigator:
        return self.referees[slot].navigator

    def begin(self, slot: int, episode: Episode) -> None:
        scene = episode.scene
        referee = LeaderboardReferee if scene.route and scene.route.rules else Referee
        self.referees[slot] = referee(
            load_town(scene.town) if scene.town else self.town, episode, self.backend.stages_scenarios
        )
        self._earned[slot] = (0.0, 0.0)
        self.backend.reset(slot, episode.scene)

    def episode(self, slot: int) -> Episode:
        return self.referees[slot].episode

    def observe(self, slots: np.ndarray) -> Batch:
        listed = slots.tolist()
        seen: Batch = self.backend.images(slots) | {
            MEASUREMENTS: np.array([[self.backend.world(slot).player["speed"]] for slot in listed], np.float32),
            COMMAND: np.array([getattr(self.navigator(slot), self._command) for slot in listed], np.uint8),
            EPISODE_START: np.array([not self.referees[slot].steps for slot in listed]),
        }
        if self._shows_target_point:
            poses = {slot: self.backend.world(slot).player.item()[:3] for slot in listed}
            seen[TARGET_POINT] = np.array([self.navigator(slot).target_point(*poses[slot]) for slot in listed], "f4")
        return seen

    def step(self, slots: np.ndarray, actions: np.ndarray) -> dict[int, EpisodeResult]:
        if not np.isfinite(actions).all():
            raise RunError("The driver gave a control that is not a number. If it is a policy, train it again.")
        controls = actions.astype(np.float32).clip(ACTION_SPACE.low, ACTION_SPACE.high)
        for slot in slots.tolist() if self.keeps_footage else ():
            self._keep_footage(slot)
        lost = self.backend.step(slots, controls)
        verdicts = {
            slot: self.referees[slot].observe(self.backend.world(slot), row)
            for slot, row in zip(slots.tolist(), controls.tolist(), strict=True)
            if slot not in lost
        }
        for slot, result in verdicts.items():
            self._earned[slot] = self._earned[slot][1], result.reward if result else self.referees[slot].completion
            self._terminated[slot] = bool(result and result.outcome not in ("timed_out", "stalled"))
        for slot in lost:
            self.begin(slot, self.referees[slot].episode)
        return {slot: result for slot, result in verdicts.items() if result}

    def rewards(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the last step, and whether it terminated its episode.

        A step pays the share of the route that it completed. The last also takes off what infractions cost.
        """
        return np.diff(np.array(self._earned)[slots])[:, 0], self._terminated[slots]

    def experience(self, step: Step[EpisodeResult]) -> Experience:
        slots = step.slots
        return Experience(slots, step.observations, step.actions, *self.rewards(slots), self.observe(slots))

    def outcomes(self, slots: np.ndarray) -> Batch:
        return {}

    def _keep_footage(self, slot: int) -> None:
        if (image := self.backend.footage(slot)) is not None:
            small = cv2.resize(image, None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA)
            jpeg, speed = (
                cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 80])[1],
                self.backend.world(slot).player["speed"],
            )
            self.referees[slot].footage.append((jpeg.tobytes(), self.navigator(slot).command, float(speed)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.backend.close()
