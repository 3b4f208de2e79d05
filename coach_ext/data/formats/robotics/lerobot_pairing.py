"""Pairs each row of a LeRobot episode with its own picture of a video, or says why that cannot be done for certain."""

from typing import NamedTuple

import numpy as np

from coach_ext.data.formats.common.recording import UnusableError
from coach_ext.data.formats.common.videos import Video
from coach_ext.data.formats.robotics.lerobot_layout import Clip

#: A time stamp names a picture if it misses it by no more than this share of the time between two pictures.
_STAMP_TOLERANCE = 0.25


class RowTimes(NamedTuple):
    """What an episode's rows say about when they were recorded."""

    #: One for each row. They are NaN if the rows have none.
    stamps_s: np.ndarray
    #: Whether the rows are stored in the order in which they were recorded.
    are_in_order: bool
    #: Whether the stamps go on from those of the episode before, so that they say nothing about this one's clip.
    run_on: bool


def picture_numbers(video: Video, clip: Clip, rows: RowTimes, fps: float) -> np.ndarray:
    """Return the number in the video of each row's picture. Raise UnusableError unless each has its own.

    LeRobot writes one picture for each row. So a clip with as many pictures as rows is paired in order, whatever the
    time stamps say. Only in a longer clip do the stamps choose.
    """
    name = f"{video.path.parent.name}/{video.path.name}"
    if clip.is_shared:
        raise UnusableError(f"meta gives it the same clip of {name} as another episode")
    if not rows.are_in_order:
        raise UnusableError("its rows are out of order, so their pictures are not known")
    times_s = _picture_times_s(video, clip, fps)
    interval_s = float(np.median(np.diff(times_s))) if len(times_s) > 1 else 1 / fps
    first, end = np.searchsorted(times_s + interval_s / 2, [clip.start_s, clip.end_s])
    picture_count = max(end - first, 0)
    row_count = len(rows.stamps_s)
    if picture_count == row_count:
        return np.arange(first, end)

    counts = f"its clip in {name} has {picture_count:,} pictures for {row_count:,} rows"
    if picture_count < row_count:
        is_damaged = video.is_cut_off and end == len(times_s)
        raise UnusableError(f"its video {name} is cut off or damaged" if is_damaged else counts)
    if rows.run_on:
        raise UnusableError(f"{counts}, and its time stamps run on from the episode before")
    chosen = _stamped_pictures(times_s[first:end] - times_s[first], rows.stamps_s, _STAMP_TOLERANCE * interval_s)
    if chosen is None:
        raise UnusableError(f"{counts}, and its time stamps do not name one picture each")
    return np.asarray(first + chosen)


def _picture_times_s(video: Video, clip: Clip, fps: float) -> np.ndarray:
    """Return the time of each of a video's pictures, on the clock by which meta places the clips."""
    picture_count = len(video.times_s)
    # A video may be encoded at another rate than the one at which meta has counted its pictures.
    is_counted_at_fps = abs(clip.last_end_s * fps - picture_count) < 0.5
    if is_counted_at_fps:
        return np.arange(picture_count) / fps
    return np.asarray(video.times_s - video.times_s[0])


def _stamped_pictures(times_s: np.ndarray, stamps_s: np.ndarray, tolerance_s: float) -> np.ndarray | None:
    """Return the index in `times_s` of each stamp, or None if one falls on no picture or two fall on the same."""
    midpoints_s = (times_s[:-1] + times_s[1:]) / 2
    nearest = np.searchsorted(midpoints_s, stamps_s)
    are_near = (np.abs(times_s[nearest] - stamps_s) <= tolerance_s).all()
    are_distinct = (np.diff(nearest) > 0).all()
    return nearest if are_near and are_distinct else None
