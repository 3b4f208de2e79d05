"""Noise on a recorded driver's controls, so that the data shows recoveries."""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from coach_ext.benchmarks.episode import Episode
from coach_ext.core.cars import CARS, Car
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.parameters.driving import RecordingParameters

#: Each is the shortest and the longest time of one interval of noise.
_STEERING_PULSE_SECONDS = (0.5, 2.0)
_HELD_PEDAL_SECONDS = (1.0, 4.0)
_STRAIGHT_ON_SECONDS = (0.5, 1.5)
#: Held pedals either keep this speed, or slow the car gently: with this much less than its idle throttle, and a brake.
_CRUISING_MPS = 7.75
_SLOWING_THROTTLE = 0.2
_SLOWING_BRAKE = 0.15
_DRIVING_ON_SHARE = 0.7
#: The noise of an episode that is cut shorter than this does not depend on its length.
_FEWEST_STEPS = 400


def _intervals(
    steps: int, share: float, seconds: tuple[float, float], random: np.random.Generator
) -> Iterator[tuple[float, float]]:
    """Yield the start and the end, in steps, of random intervals that fill `share` of the time."""
    mean_pause = np.mean(seconds) / STEP_SECONDS * (1 - share) / share if share else math.inf
    start = random.exponential(mean_pause)
    while start < steps:
        end = start + random.uniform(*seconds) / STEP_SECONDS
        yield start, end
        start = end + random.exponential(mean_pause)


class Disturbance:
    """One episode's noise: pulses added to the steering, and intervals in which the pedals or the wheel are held."""

    def __init__(self, steps: int, conditions: RecordingParameters, car: Car, random: np.random.Generator) -> None:
        driving_on = (car.tuning.idle_throttle + car.tuning.throttle_per_mps * _CRUISING_MPS, 0.0)
        slowing = (max(car.tuning.idle_throttle - _SLOWING_THROTTLE, 0.0), _SLOWING_BRAKE)
        self._steering = np.zeros(steps)
        for start, end in _intervals(steps, conditions.steering_noise_share, _STEERING_PULSE_SECONDS, random):
            height = conditions.steering_noise_peak * random.uniform(0.3, 1) * random.choice([-1, 1])
            self._steering += np.interp(np.arange(steps), [start, (start + end) / 2, end], [0, height, 0])
        # Without these, speed alone predicts the controls: a network that arrives too fast does not turn or stop.
        self._held_pedals = np.full((steps, 2), np.nan)
        for start, end in _intervals(steps, conditions.pedal_noise_share, _HELD_PEDAL_SECONDS, random):
            drives_on = random.random() < _DRIVING_ON_SHARE
            self._held_pedals[round(start) : round(end)] = driving_on if drives_on else slowing
        # Pulses alone never make the car late for a turn, so a network that begins one late would give it up.
        self._is_held_straight = np.zeros(steps, bool)
        for start, end in _intervals(steps, conditions.straight_on_share, _STRAIGHT_ON_SECONDS, random):
            self._is_held_straight[round(start) : round(end)] = True

    @classmethod
    def of(cls, episode: Episode, conditions: RecordingParameters, random: np.random.Generator) -> Self:
        steps = max(math.ceil(episode.time_limit_s / STEP_SECONDS), _FEWEST_STEPS)
        return cls(steps, conditions, CARS[episode.scene.rules.car], random)

    def __len__(self) -> int:
        return len(self._steering)

    def apply(self, controls: np.ndarray, step: int) -> np.ndarray:
        """Return steer, throttle and brake as the car gets them. Past the time limit, the noise begins again."""
        step %= len(self)
        steer = 0.0 if self._is_held_straight[step] else controls[0] + self._steering[step]
        pedals = controls[1:] if np.isnan(self._held_pedals[step, 0]) else self._held_pedals[step]
        return np.array([steer, *pedals])
