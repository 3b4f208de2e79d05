"""The interval of a difference, on simulated results whose truth is known."""

import numpy as np
import pytest
from scipy import special, stats

from coach_ext.report.statistics import by_route, difference_interval

TRIALS, ROUTES, WEATHERS = 1000, 25, 4


def share_found(rates, route_spread=0.0, own_spread=0.0, trials=TRIALS):
    """How often a difference is called. `rates` draws the success rates of two methods' three seeds.

    Routes differ in difficulty for both methods by `route_spread`, and for each by `own_spread`, in logits.
    """
    random, routes, found = np.random.default_rng(0), [*range(ROUTES)] * WEATHERS, 0
    for _ in range(trials):
        difficulty = random.normal(0, route_spread, ROUTES) + random.normal(0, own_spread, (2, 1, ROUTES))
        chances = special.expit(special.logit(np.clip(rates(random), 0, 1))[..., None] + difficulty)
        scores = 100.0 * (random.random((2, 3, len(routes))) < chances[..., routes])
        low, high = difference_interval(*(by_route(method, routes) for method in scores), 100)
        found += not low <= 0 <= high
    return found / trials


EQUAL = {
    "seeds of 100, 76 or 40%": (lambda random: random.choice([1.0, 0.76, 0.4], (2, 3)), 1.0),
    "seeds of 72 ± 30%": (lambda random: random.normal(0.72, 0.3, (2, 3)),),
    "seeds from 40 to 100%": (lambda random: random.uniform(0.4, 1, (2, 3)), 1.0),
    "steady seeds, each method with hard routes of its own": (lambda random: np.full((2, 3), 0.7), 1.0, 2.0),
}


@pytest.mark.parametrize("case", EQUAL)
def test_equal_methods_are_seldom_called_different(case):
    assert share_found(*EQUAL[case]) <= 0.07


def thirty_apart(random):
    return random.normal([[0.55], [0.85]], 0.03, (2, 3))


def test_thirty_points_between_steady_methods_are_found():
    assert share_found(thirty_apart, trials=300) >= 0.95


def test_without_routes_it_is_welchs_interval():
    first, other = np.array([100.0, 76, 40]), np.array([90.0, 85, 99, 70])
    expected = stats.ttest_ind(other, first, equal_var=False).confidence_interval()
    assert difference_interval(first, other) == pytest.approx(tuple(expected))


def test_with_equal_seeds_it_is_the_paired_interval_over_routes():
    first, other = np.array([10.0, 50, 90, 30]), np.array([25.0, 55, 99, 60])
    expected = stats.ttest_rel(other, first).confidence_interval()
    assert difference_interval(np.tile(first, (3, 1)), np.tile(other, (3, 1))) == pytest.approx(tuple(expected))


def test_a_route_counts_once_however_often_it_is_driven():
    scores = np.array([[0.0, 100, 100], [0, 0, 100]])
    np.testing.assert_allclose(by_route(np.tile(scores, 6), [0, 1, 2] * 6), scores, atol=1e-9)
    np.testing.assert_allclose(by_route(scores, "aab").mean(axis=1), scores.mean(axis=1))


def test_too_little_evidence_is_no_finding():
    assert difference_interval(np.zeros((1, 25)), np.ones((3, 25))) is None
    assert difference_interval(np.zeros((3, 1)), np.ones((3, 1))) is None
    assert difference_interval(np.zeros((3, 2)), np.full((3, 2), 100.0), 100)[0] < 0
