"""Draws streaks of rain over a finished frame."""

import numpy as np

from coach_ext.driving.compiled import helper, uint64

_STREAKS_IN_HEAVIEST_RAIN = 160
_STREAK_GREY = 225
#: A streak is this share of the frame's height long, and moves so many columns to the right in each row.
_STREAK_LENGTH_SHARE = 0.09
_STREAK_SLANT = 0.15
#: A streak would fill its pixels in a frame of this width. In a narrower one it is fainter, as if that were shrunk.
_OPAQUE_WIDTH = 1500
_MOST_OPACITY = 0.4

#: Knuth's constants for a multiplicative hash, and for a linear congruential generator.
_HASH_FACTOR = 2654435761
_RANDOM_FACTOR = 6364136223846793005
_RANDOM_INCREMENT = 1442695040888963407


@helper
def _share_from(random_state: int, lowest_bit: int) -> float:
    """Return the sixteen bits of a random state from this one up, as a share in [0, 1)."""
    return ((random_state >> uint64(lowest_bit)) & uint64(0xFFFF)) / 0x10000


@helper
def _draw_streak(image: np.ndarray, top_x: float, top_y: float, opacity: float) -> None:
    height, width, _ = image.shape
    end_row = min(int(top_y + _STREAK_LENGTH_SHARE * height) + 1, height)
    for row in range(int(top_y), end_row):
        column = min(int(top_x + _STREAK_SLANT * (row - top_y)), width - 1)
        for channel in range(3):
            blend = _STREAK_GREY * opacity + image[row, column, channel] * (1 - opacity)
            image[row, column, channel] = int(blend + 0.5)


@helper
def draw_rain(image: np.ndarray, rain: float, step: int) -> None:
    """Draw rain of a strength from 0 to 1 on (height, width, 3) uint8. The world's step decides where it falls."""
    height, width, _ = image.shape
    opacity = min(width / _OPAQUE_WIDTH, _MOST_OPACITY)
    random_state = uint64(step * _HASH_FACTOR)
    for _ in range(int(_STREAKS_IN_HEAVIEST_RAIN * rain)):
        random_state = random_state * uint64(_RANDOM_FACTOR) + uint64(_RANDOM_INCREMENT)
        top_x = _share_from(random_state, lowest_bit=48) * width
        top_y = _share_from(random_state, lowest_bit=32) * height
        _draw_streak(image, top_x, top_y, opacity)
