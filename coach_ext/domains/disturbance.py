"""Noise on a recorded driver's controls, so that the data shows recoveries."""

import math
from collections.abc import Iterator

import numpy as np

from coach_ext.driving.world import STEP_SECONDS
from coach_ext.parameters.driving import RecordingParameters

_STEERING_PULSE_SECONDS, _PEDAL_PULSE_SECONDS, _STRAIGHT_ON_SECONDS = (0.5, 2.0), (1.0, 4.0), (0.5, 1.5)
#: Throttle and brake that hold cruising speed, and that slow the car gently.
_DRIVING_ON, _SLOWING = (0.65, 0.0), (0.0, 0.15)
_DRIVING_ON_SHARE = 0.7


def _pulses(
    steps: int, share: float, seconds: tuple[float, float], random: np.random.Generator
) -> Iterator[tuple[float, float]]:
    """The start and the end, in steps, of pulses that fill `share` of the time."""
    mean_pause = np.mean(seconds) / STEP_SECONDS * (1 - share) / share if share else math.inf
    start = random.exponential(mean_pause)
    while start < steps:
        end = start + random.uniform(*seconds) / STEP_SECONDS
        yield start, end
        start = end + random.exponential(mean_pause)


class Disturbance:
    """One episode's noise: pulses added to the steering, and spells in which the pedals or the wheel are held."""

    def __init__(self, steps: int, conditions: RecordingParameters, random: np.random.Generator) -> None:
        self._steering, self._pedals = np.zeros(steps), np.full((steps, 2), np.nan)
        for start, end in _pulses(steps, conditions.steering_noise_share, _STEERING_PULSE_SECONDS, random):
            height = conditions.steering_noise_peak * random.uniform(0.3, 1) * random.choice([-1, 1])
            self._steering += np.interp(np.arange(steps), [start, (start + end) / 2, end], [0, height, 0])
        # Without these, speed alone predicts the controls: a network that arrives too fast does not turn or stop.
        for start, end in _pulses(steps, conditions.pedal_noise_share, _PEDAL_PULSE_SECONDS, random):
            self._pedals[round(start) : round(end)] = _DRIVING_ON if random.random() < _DRIVING_ON_SHARE else _SLOWING
        # Pulses alone never make the car late for a turn, so a network that begins one late would give it up.
        self._steers = np.ones(steps, bool)
        for start, end in _pulses(steps, conditions.straight_on_share, _STRAIGHT_ON_SECONDS, random):
            self._steers[round(start) : round(end)] = False

    def apply(self, controls: np.ndarray, step: int) -> np.ndarray:
        """(steer, throttle, brake) as the car gets them."""
        pedals = controls[1:] if np.isnan(self._pedals[step, 0]) else self._pedals[step]
        return np.array([(controls[0] + self._steering[step]) * self._steers[step], *pedals])
