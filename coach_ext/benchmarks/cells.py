"""The figures that tables of driving show, as text."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from coach_ext.benchmarks.events import GREEN_LIGHT, RED_LIGHT
from coach_ext.benchmarks.protocol import Condition
from coach_ext.benchmarks.record import ARRIVED, EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult

UNKNOWN = "-"
Records = Sequence[EpisodeRecord]
#: The normal distribution has 95% of its weight within this many deviations.
_Z = 1.959964


def wilson_interval(successes: int, count: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for a proportion."""
    centre = successes + _Z**2 / 2
    spread = _Z * math.sqrt(successes * (count - successes) / count + _Z**2 / 4)
    return max((centre - spread) / (count + _Z**2), 0.0), min((centre + spread) / (count + _Z**2), 1.0)


def rate(successes: int, count: int) -> str:
    """Return a proportion with its interval and its counts, as in "80% [49-94] 8/10"."""
    if not count:
        return UNKNOWN
    low, high = wilson_interval(successes, count)
    return f"{successes / count:.0%} [{100 * low:.0f}-{100 * high:.0f}] {successes}/{count}"


def success(records: Records) -> str:
    return rate(sum(record.score.success for record in records), len(records))


def _way_of_failing(record: EpisodeRecord) -> str:
    return "arrived with an infraction" if record.outcome == ARRIVED else record.outcome.replace("_", " ")


def failures(records: Records) -> str:
    """Return how many episodes failed in each way, with the commonest first."""
    if not records:
        return UNKNOWN
    counts = Counter(_way_of_failing(record) for record in records if not record.score.success)
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()) or "none"


def lights_passed(records: Records) -> tuple[int, int]:
    """Return how many lights were passed at red, and how many in all. Records that list only the red count for none."""
    records = [record for record in records if GREEN_LIGHT in record.watched]
    red = sum(record.count(RED_LIGHT) for record in records)
    return red, red + sum(record.count(GREEN_LIGHT) for record in records)


def has_anti_stall(records: Records) -> bool:
    return any(record.anti_stall_steps is not None for record in records)


def anti_stall(records: Records) -> str:
    """Return how often a policy's anti-stall rule fired, in words that follow "it fired in"."""
    steps = sum(record.steps for record in records)
    if not steps:
        return UNKNOWN
    counts = [record.anti_stall_steps or 0 for record in records]
    return f"{sum(counts) / steps:.2%} of steps, in {sum(map(bool, counts))} of {len(counts)} episodes"


def subject(results: Sequence[BenchmarkResult]) -> str:
    """Return the words with which every title begins, since no score may stand without its simulator."""
    return f"{results[0].suite} ({results[0].backend_label})"


def group_by_condition(
    results: Sequence[BenchmarkResult], condition: Callable[[BenchmarkResult, EpisodeRecord], Condition]
) -> dict[str, list[EpisodeRecord]]:
    """Return the episodes by the headings of their conditions, in the order of those."""
    groups: dict[Condition, list[EpisodeRecord]] = {}
    for result in results:
        for record in result.episodes:
            groups.setdefault(condition(result, record), []).append(record)
    return {key.heading: groups[key] for key in sorted(groups)}
