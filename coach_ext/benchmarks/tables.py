"""The tables of a benchmark, in the paper's four conditions, as text for the terminal and the report."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from coach_ext.benchmarks.episode import INFRACTIONS, RED_LIGHT
from coach_ext.benchmarks.folder import BenchmarkResult, ScoredEpisode, ScoredRoute
from coach_ext.benchmarks.leaderboard.tables import each_route_table, route_tables
from coach_ext.core import console
from coach_ext.core.console import Table
from coach_ext.driving.world import COLLISION_FIELDS

_INFRACTION_NAMES = {name: words for name, words in INFRACTIONS.items() if name != RED_LIGHT}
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
            groups.setdefault(episode.condition(result), []).append(episode)
    return {heading: episodes for (_, heading), episodes in sorted(groups.items())}


def success(episodes: Episodes) -> str:
    return rate(sum(episode.succeeded for episode in episodes), len(episodes))


def _clean_success(episodes: Episodes) -> str:
    if not all(episode.knows_collisions for episode in episodes):
        return _UNKNOWN
    return rate(sum(episode.succeeded and not episode.collided for episode in episodes), len(episodes))


def _outcomes(episodes: Episodes) -> str:
    counts = Counter(episode.outcome.replace("_", " ") for episode in episodes if not episode.succeeded)
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()) or (
        "none" if episodes else _UNKNOWN
    )


def _between(kilometres: float, count: int) -> str:
    return _UNKNOWN if not kilometres else f"{kilometres / count:.2f} ({count})" if count else f"> {kilometres:.2f} (0)"


def _mean(values: Sequence[float | None]) -> str:
    return _UNKNOWN if None in values else f"{sum(filter(None, values)) / len(values):.1f}"


def _tasks(episodes: Episodes) -> list[str]:
    return list(dict.fromkeys(item.task for item in sorted(episodes, key=lambda item: item.summary["exp_id"])))


def _by_condition_and_task(results: Sequence[BenchmarkResult]) -> Iterator[tuple[tuple[str, str], Episodes]]:
    """Each group with the first two cells of its row."""
    for condition, episodes in by_condition(results).items():
        for place, task in enumerate(_tasks(episodes)):
            heading = condition if place == 0 else ""
            yield (heading, task), [item for item in episodes if item.task == task]


def summary_table(results: Sequence[BenchmarkResult]) -> Table:
    """For one driver, suite and backend, in any number of towns: a row for each condition and task."""
    cells: dict[str, Callable[[Episodes], str]] = {
        "success [95% interval]": success,
        "without collision": _clean_success,
        "route completion": lambda group: _mean([item.route_completion for item in group]),
        "driving score": lambda group: _mean([item.driving_score for item in group]),
        "km per collision": lambda group: _between(
            sum(item.kilometres for item in group),
            sum(item.infractions.get(name, 0) for item in group for name in COLLISION_FIELDS),
        ),
        "red lights": lambda group: _distances(group)[-1],
    }
    rows = [[*heading, *(cell(group) for cell in cells.values())] for heading, group in _by_condition_and_task(results)]
    return Table(_subject(results), ["condition", "task", *cells], rows)


def print_results(results: Sequence[BenchmarkResult]) -> None:
    episodes = [episode for result in results for episode in result.episodes]
    if routes := [episode for episode in episodes if isinstance(episode, ScoredRoute)]:
        for table in route_tables(routes, _subject(results)):
            console.table(*table)
    else:
        console.table(*summary_table(results))
        if any(result.trained_in.has_unknown for result in results):
            console.say("The driver does not say where it was trained, so what counts as new is the benchmark's rule.")
    if not all(episode.succeeded for episode in episodes):
        console.say(f"Failures: {_outcomes(episodes)}.")
    if (lights := _lights(episodes))[1]:
        console.say(f"It ran {lights[0]} of {lights[1]} lights at red ({lights[0] / lights[1]:.1%}).")
    if any("anti_stall_steps" in episode.details for episode in episodes):
        console.say(f"The anti-stall rule fired in {_anti_stall(episodes)}.")


def _subject(results: Sequence[BenchmarkResult]) -> str:
    return f"{results[0].suite} ({results[0].backend_label})"


def _lights(episodes: Episodes) -> tuple[int, int]:
    """How many were passed at red, and how many in all."""
    red, green = (
        sum(int(episode.summary.get(f"number_{colour}_lights", 0)) for episode in episodes)
        for colour in ("red", "green")
    )
    return red, red + green


def _distances(episodes: Episodes) -> list[str]:
    kilometres = sum(episode.kilometres for episode in episodes)
    counts = [sum(episode.infractions.get(name, 0) for episode in episodes) for name in _INFRACTION_NAMES]
    red, passed = _lights(episodes)
    cells = [f"{kilometres:.2f}" if kilometres else _UNKNOWN, *(_between(kilometres, count) for count in counts)]
    return [*cells, f"{red} of {passed}" if passed else _UNKNOWN]


def anti_stall_share(counts: Sequence[int], steps: int) -> str:
    """`counts` has one entry per episode."""
    return f"{sum(counts) / steps:.2%} of steps, in {sum(map(bool, counts))} of {len(counts)} episodes"


def _anti_stall(episodes: Episodes) -> str:
    steps = sum(len(episode.trace) for episode in episodes if episode.trace is not None)
    return anti_stall_share([episode.details["anti_stall_steps"] for episode in episodes], steps) if steps else _UNKNOWN


def benchmark_tables(results: Sequence[BenchmarkResult]) -> list[Table]:
    """For one driver, suite and backend, in any number of towns. The last table matters most."""
    columns, episodes = by_condition(results), [episode for result in results for episode in result.episodes]
    tasks, subject = _tasks(episodes), _subject(results)
    if routes := [episode for episode in episodes if isinstance(episode, ScoredRoute)]:
        return [each_route_table(routes, subject), *route_tables(routes, subject)]

    def by_task(title: str, cell: Callable[[Episodes], str]) -> Table:
        rows = [
            [task, *(cell([item for item in group if item.task == task]) for group in columns.values())]
            for task in tasks
        ]
        return Table(f"{subject}: {title}", ["task", *columns], rows)

    labels = ["kilometres driven", *_INFRACTION_NAMES.values(), "lights run at red"]
    # By task, since the kilometres of a task without traffic would flatter a driver that hits cars.
    distances = [[*heading, *_distances(group)] for heading, group in _by_condition_and_task(results)]
    has_rule = any("anti_stall_steps" in episode.details for episode in episodes)
    return [
        *([by_task("the anti-stall rule fired in", _anti_stall)] if has_rule else []),
        Table(f"{subject}: kilometres between infractions (count)", ["condition", "task", *labels], distances),
        by_task("failures", _outcomes),
        by_task("success [95% interval]", success),
        summary_table(results),
    ]
