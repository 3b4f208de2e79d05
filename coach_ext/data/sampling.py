"""Which frames are trained on, and in what order.

The order is a function of the seed and the step, and keeps no state, so a resumed run is exact.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from coach_ext.data.manifest import EpisodeEntry

#: After the name of a target at other steps than 0: 1 where the step lies inside the episode, and else 0.
MASK = "_mask"
#: If one episode has more than this share of all frames, blocks of frames are held out in place of whole episodes.
_LARGEST_EPISODE_SHARE = 0.1
_VALIDATION_BLOCKS = 4
#: Frames this near each other are nearly the same picture.
_LEAST_GAP_FRAMES = 10
#: A very short recording can spare only this share of itself for such a gap.
_LEAST_GAP_SHARE = 0.01


def episode_starts(episodes: Sequence[EpisodeEntry]) -> np.ndarray:
    """Return each episode's first frame, and then the number of frames."""
    return np.cumsum([0, *(episode.frames for episode in episodes)])


def validation_mask(episodes: Sequence[EpisodeEntry], share: float) -> np.ndarray:
    """Return for each frame whether it is held out for validation.

    Those episodes are held out that the recording marks, or else a `share` of all. They go whole, because neighbouring
    frames are nearly the same picture. Where one episode is too large a part of the dataset for that, evenly spaced
    blocks of consecutive frames take their place.
    """
    lengths = [episode.frames for episode in episodes]
    is_marked = np.array([episode.split == "validation" for episode in episodes])
    if is_marked.any() and not is_marked.all():
        return np.repeat(is_marked, lengths)
    if max(lengths) > _LARGEST_EPISODE_SHARE * sum(lengths):
        return _held_out_blocks(sum(lengths), share)
    count = min(int(np.ceil(share * len(episodes))), len(episodes) - 1)
    ranks = np.random.default_rng(0).permutation(len(episodes))
    return np.repeat(ranks < count, lengths)


def _held_out_blocks(frames: int, share: float) -> np.ndarray:
    """Return a mask that divides the frames into equal stretches, and holds out a share in the middle of each."""
    held_out = np.zeros(frames, bool)
    for stretch in np.array_split(held_out, _VALIDATION_BLOCKS):  # Each is a view of `held_out`.
        most = max(len(stretch) - 1, 0)
        count = min(round(share * len(stretch)), most)
        first = (len(stretch) - count) // 2
        stretch[first : first + count] = True
    return held_out


def guard_mask(episodes: Sequence[EpisodeEntry], held_out: np.ndarray, reach: np.ndarray | int) -> np.ndarray:
    """Return for each frame whether it is so near a held-out one of its episode that training would give that away.

    `reach` is how many steps a frame's stacks and labels span, as one number or as one for each frame.
    """
    starts = episode_starts(episodes)
    frames = np.arange(len(held_out))
    next_episode = np.searchsorted(starts, frames, side="right")
    least_gap = min(_LEAST_GAP_FRAMES, int(_LEAST_GAP_SHARE * len(held_out)))
    gap = np.maximum(reach, least_gap)
    first = np.maximum(frames - gap, starts[next_episode - 1])
    end = np.minimum(frames + gap + 1, starts[next_episode])
    held_out_before = np.concatenate([[0], np.cumsum(held_out)])
    is_near_held_out = held_out_before[end] > held_out_before[first]
    return np.asarray(is_near_held_out & ~held_out)


def levelling_weights(values: np.ndarray, weights: np.ndarray, edges: Sequence[float], strength: float) -> np.ndarray:
    """Return factors on `weights` that, at strength 1, give each range of `values` between `edges` the same total."""
    ranges = np.digitize(values, edges)
    totals = np.bincount(ranges, weights)
    return totals[ranges] ** -strength


def row_counts(batch_size: int, weights: Sequence[float]) -> list[int]:
    """Divide a batch's rows in proportion to `weights`, by the largest remainders. Of equal ones, the first wins."""
    exact = batch_size * np.array(weights, float) / sum(weights)
    counts = np.floor(exact).astype(int)
    by_falling_remainder = np.argsort(counts - exact, kind="stable")
    rows_left = batch_size - counts.sum()
    counts[by_falling_remainder[:rows_left]] += 1
    return list(counts.tolist())


class BalancedSampler:
    """Draws a fixed number of frames of each class, by weight. A batch depends only on the seed and its number."""

    def __init__(self, classes: Sequence[np.ndarray], weights: np.ndarray, counts: Sequence[int], seed: int) -> None:
        """`classes` holds each class's frame indices, and `counts` its rows. `weights` has one entry per frame."""
        self._classes = classes
        self._counts = counts
        self._seed = seed
        self._cumulative_weights = [np.cumsum(weights[indices], dtype=np.float64) for indices in classes]

    def indices(self, number: int) -> np.ndarray:
        """Return the frames of the batch with this number, class after class."""
        random = np.random.default_rng([self._seed, number])
        drawn = []
        for indices, cumulative, count in zip(self._classes, self._cumulative_weights, self._counts, strict=True):
            thresholds = random.random(count) * cumulative[-1]
            drawn.append(indices[np.searchsorted(cumulative, thresholds)])
        return np.concatenate(drawn)


@dataclass(frozen=True)
class Target:
    """A dataset field at some steps, which a head learns from.

    `Target("action")` is the action of the drawn frame, and `Target("action", range(8))` is that and the next seven.

    Args:
        field: The name of an observation, a label or "action".
        steps: Counted from the drawn frame, so that negative steps are past. One number gives (rows, *shape), and a
            sequence gives (rows, steps, *shape). A step outside the episode repeats its nearest frame, and is masked.
        relative_to: An observation that the network takes, and some of its columns, such as ("observation", [0, 1]).
            None stands for all. The head gets the field less those numbers of the drawn frame.
        normalised: Whether the head gets each number less its mean in the dataset, and divided by its deviation. This
            and `relative_to` are undone for the head's prediction that has the target's name.
    """

    field: str
    steps: int | Sequence[int] = 0
    _: KW_ONLY
    relative_to: tuple[str, Sequence[int] | None] | None = None
    normalised: bool = False

    @property
    def batch_key(self) -> str:
        """Its name in a batch."""
        return self.field if self.steps == 0 else f"{self.field}@{np.asarray(self.steps).tolist()}"


def window(starts: np.ndarray, indices: np.ndarray, steps: int | Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the frames at `steps` from each of `indices`, and a mask that is 1 where they lie inside the episode.

    A step outside the episode gives its nearest frame. Both arrays are (steps, rows), or (rows,) for one number.
    `starts` has each episode's first frame, and then the number of frames.
    """
    next_episodes = np.searchsorted(starts, indices, side="right")
    wanted = np.add.outer(steps, indices)
    nearest = wanted.clip(starts[next_episodes - 1], starts[next_episodes] - 1)
    return nearest, (nearest == wanted).astype(np.float32)
