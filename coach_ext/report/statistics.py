"""The difference between two methods, with an interval that counts the luck of seeds and of routes."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from scipy import stats

CONFIDENCE = 0.95


def by_route(scores: np.ndarray, routes: Sequence[Hashable]) -> np.ndarray:
    """From (seeds, episodes) to (seeds, routes). A route that is driven in six weathers is still one route.

    A route counts by its number of episodes, so each seed keeps its mean.
    """
    numbers = {route: number for number, route in enumerate(dict.fromkeys(routes))}
    means = scores.mean(axis=1, keepdims=True)
    sums = np.array([np.bincount([numbers[route] for route in routes], row) for row in scores - means])
    return means + sums * len(numbers) / len(routes)


def _chance_variance(scores: np.ndarray) -> float:
    """What neither seed nor route explains, as it shows in a route's mean over the seeds."""
    seeds, routes = scores.shape
    rest = scores - scores.mean(axis=0) - scores.mean(axis=1, keepdims=True) + scores.mean()
    return float((rest**2).sum() / ((seeds - 1) * (routes - 1)) / seeds)


def difference_interval(first: np.ndarray, other: np.ndarray, resolution: float = 0.0) -> tuple[float, float] | None:
    """For the mean of `other` less that of `first`. None where one seed or one route leaves a spread unknown.

    Scores are (seeds,), which gives Welch's interval, or (seeds, routes) on the same routes. Then seeds and routes are
    crossed random effects, with Satterthwaite's degrees of freedom. A route that is hard for both methods cancels.

    `resolution` is the step between an episode's possible scores. Routes that all agree do not prove that every route
    would, so the routes' share of the error is at least what one of them could change.
    """
    if min(*first.shape, *other.shape) < 2:
        return None
    means = [scores.reshape(len(scores), -1).mean(axis=1) for scores in (first, other)]
    parts = [(float(values.var(ddof=1)) / len(values), len(values) - 1) for values in means]
    if first.ndim == 2:
        gaps = other.mean(axis=0) - first.mean(axis=0)
        # The spread of the seeds has counted chance already.
        own = float(gaps.var(ddof=1)) - _chance_variance(first) - _chance_variance(other)
        parts.append((max(own / len(gaps), (resolution / len(gaps)) ** 2), len(gaps) - 1))
    centre, variance = float(means[1].mean() - means[0].mean()), sum(part for part, _ in parts)
    if not variance:
        return centre, centre
    freedom = 1 / sum((part / variance) ** 2 / count for part, count in parts)
    reach = float(stats.t.ppf((1 + CONFIDENCE) / 2, freedom)) * math.sqrt(variance)
    return centre - reach, centre + reach
