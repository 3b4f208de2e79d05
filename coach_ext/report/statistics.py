"""The difference between two methods, with an interval that counts the luck of seeds and of routes."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.95


class Interval(NamedTuple):
    low: float
    high: float


class _VarianceComponent(NamedTuple):
    """What one source of luck adds to the variance of a difference of means."""

    variance: float
    degrees_of_freedom: int


def by_route(scores: np.ndarray, routes: Sequence[Hashable]) -> np.ndarray:
    """Return (seeds, routes) from scores of (seeds, episodes), given the route of each episode.

    A route that is driven in six weathers is still one route. It is weighted by its number of episodes, so each seed
    keeps its mean.
    """
    column_of_route = {route: column for column, route in enumerate(dict.fromkeys(routes))}
    columns = [column_of_route[route] for route in routes]
    seed_means = scores.mean(axis=1, keepdims=True)
    summed_deviations = np.array([np.bincount(columns, weights=deviations) for deviations in scores - seed_means])
    return seed_means + summed_deviations * len(column_of_route) / len(routes)


def difference_interval(first: np.ndarray, other: np.ndarray, resolution: float = 0.0) -> Interval | None:
    """Return the confidence interval of the mean of `other` less the mean of `first`.

    Scores are (seeds,), which gives Welch's interval, or (seeds, routes) on the same routes. Then seeds and routes are
    crossed random effects, with Satterthwaite's degrees of freedom. A route that is hard for both methods cancels.
    With one seed or one route a spread is unknown, and the result is None.

    `resolution` is the step between an episode's possible scores. Routes that all agree do not prove that every route
    would, so the routes' share of the error is at least what one of them could change.
    """
    if min(*first.shape, *other.shape) < 2:
        return None
    components = [_seed_component(first), _seed_component(other)]
    has_routes = first.ndim == 2
    if has_routes:
        components.append(_route_component(first, other, resolution))
    difference = float(_seed_means(other).mean() - _seed_means(first).mean())
    variance = sum(component.variance for component in components)
    if not variance:
        return Interval(difference, difference)
    degrees_of_freedom = 1 / sum((part.variance / variance) ** 2 / part.degrees_of_freedom for part in components)
    critical_value = float(stats.t.ppf((1 + CONFIDENCE) / 2, degrees_of_freedom))
    margin = critical_value * math.sqrt(variance)
    return Interval(difference - margin, difference + margin)


def _seed_means(scores: np.ndarray) -> np.ndarray:
    """Return (seeds,) from scores of (seeds,) or of (seeds, routes)."""
    return scores.reshape(len(scores), -1).mean(axis=1)


def _seed_component(scores: np.ndarray) -> _VarianceComponent:
    """Return the variance of one method's mean that comes from the luck of its seeds."""
    seeds = len(scores)
    return _VarianceComponent(float(_seed_means(scores).var(ddof=1)) / seeds, seeds - 1)


def _route_component(first: np.ndarray, other: np.ndarray, resolution: float) -> _VarianceComponent:
    """Return the variance of the difference that comes from the choice of routes. Scores are (seeds, routes)."""
    route_differences = other.mean(axis=0) - first.mean(axis=0)
    routes = len(route_differences)
    # The residuals are taken off, because the spread of the seeds has counted them already.
    between_routes = float(route_differences.var(ddof=1)) - _residual_variance(first) - _residual_variance(other)
    least_variance = (resolution / routes) ** 2
    return _VarianceComponent(max(between_routes / routes, least_variance), routes - 1)


def _residual_variance(scores: np.ndarray) -> float:
    """Return the variance that neither seed nor route explains, as it shows in a route's mean over the seeds."""
    seeds, routes = scores.shape
    residuals = scores - scores.mean(axis=0) - scores.mean(axis=1, keepdims=True) + scores.mean()
    return float((residuals**2).sum() / ((seeds - 1) * (routes - 1)) / seeds)
