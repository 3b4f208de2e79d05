"""The tables of a benchmark, in the paper's four conditions, as text for the terminal and the report."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from coach_ext.core.console import Table
from coach_ext.driving.benchmark.folder import BenchmarkResult, ScoredEpisode

TRAINING_TOWN = "Town01"
CONDITIONS = ("training", "new town", "new weather", "new town and weather")
_INFRACTION_NAMES = {
    "intersection_otherlane": "other lane",
    "intersection_offroad": "off road",
    "collision_other": "collision: scenery",
    "collision_vehicles": "collision: car",
    "collision_pedestrians": "collision: pedestrian",
}
_UNKNOWN = "-"
Episodes = Sequence[ScoredEpisode]


def wilson_interval(successes: int, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion."""
    z = 1.959964
    centre, spread = successes + z**2 / 2, z * math.sqrt(successes * (count - successes) / count + z**2 / 4)
    return max((centre - spread) / (count + z**2), 0.0), min((centre + spread) / (count + z**2), 1.0)


def rate(successes: int, count: int) -> str:
    if not count:
        return _UNKNOWN
    low, high = wilson_interval(successes, count)
    return f"{successes / count:.0%} [{100 * low:.0f}-{100 * high:.0f}] {successes}/{count}"


def by_condition(results: Sequence[BenchmarkResult]) -> dict[str, list[ScoredEpisode]]:
    """Keyed by a heading that names the condition and the town, in the paper's order."""
    groups: dict[tuple[int, str], list[ScoredEpisode]] = {}
    for result in results:
        for episode in result.episodes:
            condition = (result.town != TRAINING_TOWN) + 2 * (episode.weather in result.test_weathers)
            groups.setdefault((condition, result.town), []).append(episode)
    return {
        f"{CONDITIONS[condition]} ({town})" if town else ("training weather", "new weather")[condition // 2]: episodes
        for (condition, town), episodes in sorted(groups.items())
    }


def success(episodes: Episodes) -> str:
    return rate(sum(episode.succeeded for episode in episodes), len(episodes))


def _clean_success(episodes: Episodes) -> str:
    if any(episode.trace is None for episode in episodes):
        return _UNKNOWN
    return rate(sum(episode.succeeded and not episode.collided for episode in episodes), len(episodes))


def _outcomes(episodes: Episodes) -> str:
    counts = Counter(episode.outcome.replace("_", " ") for episode in episodes if not episode.succeeded)
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()) or (
        "none" if episodes else _UNKNOWN
    )


def _distances(episodes: Episodes) -> list[str]:
    kilometres = sum(episode.kilometres for episode in episodes)
    counts = [sum(episode.infractions.get(name, 0) for episode in episodes) for name in _INFRACTION_NAMES]
    red, green = (
        sum(int(episode.summary.get(f"number_{colour}_lights", 0)) for episode in episodes)
        for colour in ("red", "green")
    )
    between = [f"{kilometres / count:.2f} ({count})" if count else f"> {kilometres:.2f} (0)" for count in counts]
    cells = [f"{kilometres:.2f}", *between] if kilometres else [_UNKNOWN] * (len(counts) + 1)
    return [*cells, f"{red} of {red + green}" if red + green else _UNKNOWN]


def anti_stall_share(counts: Sequence[int], steps: int) -> str:
    """`counts` has one entry per episode."""
    return f"{sum(counts) / steps:.2%} of steps, in {sum(map(bool, counts))} of {len(counts)} episodes"


def _anti_stall(episodes: Episodes) -> str:
    steps = sum(len(episode.trace) for episode in episodes if episode.trace is not None)
    return anti_stall_share([episode.details["anti_stall_steps"] for episode in episodes], steps) if steps else _UNKNOWN


def benchmark_tables(results: Sequence[BenchmarkResult]) -> list[Table]:
    """For one driver, suite and backend, in any number of towns. The last table is the paper's."""
    columns = by_condition(results)
    episodes = sorted(
        (episode for result in results for episode in result.episodes), key=lambda episode: episode.summary["exp_id"]
    )
    tasks = list(dict.fromkeys(episode.task for episode in episodes))
    subject = f"{results[0].suite} ({results[0].backend_label})"

    def by_task(title: str, cell: Callable[[Episodes], str]) -> Table:
        rows = [
            [task, *(cell([item for item in group if item.task == task]) for group in columns.values())]
            for task in tasks
        ]
        return Table(f"{subject}: {title}", ["task", *columns], rows)

    labels = ["kilometres driven", *_INFRACTION_NAMES.values(), "lights run at red"]
    # By task, since the kilometres of a task without traffic would flatter a driver that hits cars.
    distances = [
        [task * (label == labels[0]), label, *cells]
        for task in tasks
        for label, *cells in zip(
            labels,
            *(_distances([item for item in group if item.task == task]) for group in columns.values()),
            strict=True,
        )
    ]
    has_rule = any("anti_stall_steps" in episode.details for episode in episodes)
    return [
        *([by_task("the anti-stall rule fired in", _anti_stall)] if has_rule else []),
        Table(f"{subject}: kilometres between infractions (count)", ["task", "", *columns], distances),
        by_task("failures", _outcomes),
        by_task("success without any collision [95% interval]", _clean_success),
        by_task("success [95% interval]", success),
    ]
