"""Which frames are trained on, and in what order."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from coach_ext.data.manifest import EpisodeEntry

_LARGEST_EPISODE_SHARE, _VALIDATION_BLOCKS = 0.1, 4
#: Frames this near each other are nearly the same picture. A very short recording can spare only a share of itself.
_LEAST_GAP_FRAMES, _LEAST_GAP_SHARE = 10, 0.01


def validation_mask(episodes: Sequence[EpisodeEntry], share: float) -> np.ndarray:
    """Per frame, whether it is held out: the episodes that the recording marks, or else a share of all episodes.

    Whole episodes, because neighbouring frames are nearly the same picture. Where one episode is too large a part of
    the whole for that, evenly spaced blocks of consecutive frames take their place.
    """
    lengths = [episode.frames for episode in episodes]
    held_out = np.array([episode.split == "validation" for episode in episodes])
    if held_out.any() and not held_out.all():
        return np.repeat(held_out, lengths)
    if max(lengths) > _LARGEST_EPISODE_SHARE * sum(lengths):
        return _blocks(sum(lengths), share)
    count = min(int(np.ceil(share * len(episodes))), len(episodes) - 1)
    return np.repeat(np.random.default_rng(0).permutation(len(episodes)) < count, lengths)


def _blocks(frames: int, share: float) -> np.ndarray:
    held_out = np.zeros(frames, bool)
    for stretch in np.array_split(held_out, _VALIDATION_BLOCKS):
        count = min(round(share * len(stretch)), max(len(stretch) - 1, 0))
        stretch[(len(stretch) - count) // 2 :][:count] = True
    return held_out


def guard_mask(episodes: Sequence[EpisodeEntry], held_out: np.ndarray, reach: np.ndarray | int) -> np.ndarray:
    """Per frame, whether it is so near a held-out frame of its episode that training on it would give that away.

    `reach` is how many steps a frame's stacks and labels span, as one number or as one for each frame.
    """
    starts = np.cumsum([0, *(episode.frames for episode in episodes)])
    frames = np.arange(len(held_out))
    episode = np.searchsorted(starts, frames, side="right")
    gap = np.maximum(reach, min(_LEAST_GAP_FRAMES, int(_LEAST_GAP_SHARE * len(held_out))))
    first = np.maximum(frames - gap, starts[episode - 1])
    end = np.minimum(frames + gap + 1, starts[episode])
    held_out_before = np.concatenate([[0], np.cumsum(held_out)])
    return np.asarray((held_out_before[end] > held_out_before[first]) & ~held_out)


def levelling_weights(values: np.ndarray, weights: np.ndarray, edges: Sequence[float], strength: float) -> np.ndarray:
    """Factors on `weights` that, at strength 1, give each range of `values` between `edges` the same total."""
    ranges = np.digitize(values, edges)
    return np.bincount(ranges, weights)[ranges] ** -strength


def row_counts(batch_size: int, weights: Sequence[float]) -> list[int]:
    """A batch's rows, divided in proportion to `weights` by the largest remainders. Of equal ones, the first wins."""
    exact = batch_size * np.array(weights, float) / sum(weights)
    counts = np.floor(exact).astype(int)
    counts[np.argsort(counts - exact, kind="stable")[: batch_size - counts.sum()]] += 1
    return list(counts.tolist())


class BalancedSampler:
    """A fixed number of frames of each class, drawn by weight. A batch depends only on the seed and its number."""

    def __init__(self, classes: Sequence[np.ndarray], weights: np.ndarray, counts: Sequence[int], seed: int) -> None:
        """`classes` holds each class's frame indices, and `counts` its rows. `weights` has one entry per frame."""
        self._classes, self._counts, self._seed = classes, counts, seed
        self._cumulative = [np.cumsum(weights[indices], dtype=np.float64) for indices in classes]

    def indices(self, number: int) -> np.ndarray:
        random = np.random.default_rng([self._seed, number])
        return np.concatenate(
            [
                indices[np.searchsorted(cumulative, random.random(count) * cumulative[-1])]
                for indices, cumulative, count in zip(self._classes, self._cumulative, self._counts, strict=True)
            ]
        )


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


#: After the name of a target at other steps than 0: 1 where the step lies inside the episode, and else 0.
MASK = "_mask"


def window(starts: np.ndarray, indices: np.ndarray, steps: int | Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The frames at `steps` from each of `indices`, and their mask. Both are (steps, rows), or (rows,) for one number.

    `starts` has each episode's first frame, and then the number of frames.
    """
    episodes, wanted = np.searchsorted(starts, indices, side="right"), np.add.outer(steps, indices)
    found = wanted.clip(starts[episodes - 1], starts[episodes] - 1)
    return found, (found == wanted).astype(np.float32)
