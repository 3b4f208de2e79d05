"""Compare a driver's scores in our runner with those under an official evaluator, on our server and the same routes.

python benchmarks/runner_and_evaluator.py pretrained bench2drive220.xml runs/both --evaluator Bench2Drive --every 2
python benchmarks/runner_and_evaluator.py pretrained longest6.xml runs/l6 --evaluator garage --rules 2.0 --seeds 2

Both runs resume. The routes on which they differ most are listed last, so that they can be watched.
"""

import argparse
import math
import statistics
from pathlib import Path
from typing import Any

import coach_ext
from coach_ext.benchmarks.leaderboard.route_files import read_routes

#: By a route's number, its row of `BenchmarkResults.episodes` for each seed.
Episodes = dict[int, list[dict]]
#: By a column of those rows, what makes it a figure from 0 to 100.
_SCALES = {"driving_score": 1, "route_completion": 1, "success": 100}
_LISTED_ROUTES = 10


def driven(driver: str, suite: coach_ext.LeaderboardSuite, folder: Path, seeds: int, **options: Any) -> Episodes:
    """Run or resume a benchmark for each seed."""
    episodes: Episodes = {}
    for seed in range(seeds):
        output = folder.with_name(f"{folder.name}_{seed}")
        for episode in coach_ext.benchmark(
            driver, suite, output, seed=seed, resume=output.exists(), **options
        ).episodes:
            episodes.setdefault(episode["route"], []).append(episode)
    return episodes


def mean(rows: list[dict], column: str) -> float:
    return _SCALES[column] * statistics.fmean(row[column] for row in rows)


def comparison(ours: Episodes, official: Episodes) -> list[str]:
    """Return the lines of a table of both means. Their difference has the standard error of the routes' own."""
    lines = [f"| {len(official)} routes, built-in simulator | runner | evaluator | difference |", "|---|---|---|---|"]
    for column in _SCALES:
        pairs = [(mean(ours[route], column), mean(official[route], column)) for route in official]
        own_mean, official_mean = map(statistics.fmean, zip(*pairs, strict=True))
        error = statistics.stdev(own - other for own, other in pairs) / math.sqrt(len(pairs))
        difference = f"{own_mean - official_mean:+.1f} ± {error:.1f}"
        lines.append(f"| {column.replace('_', ' ')} | {own_mean:.1f} | {official_mean:.1f} | {difference} |")
    return lines


def widest_gaps(ours: Episodes, official: Episodes) -> list[str]:
    def gap(route: int) -> float:
        return abs(mean(ours[route], "driving_score") - mean(official[route], "driving_score"))

    def told(rows: list[dict]) -> str:
        return " and ".join(f"{row['driving_score']:.0f} ({row['outcome']})" for row in rows)

    widest = sorted(filter(gap, official), key=gap, reverse=True)[:_LISTED_ROUTES]
    return [f"{route}: {told(ours[route])} in the runner, {told(official[route])} officially" for route in widest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("driver")
    parser.add_argument("routes", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--evaluator", type=Path, required=True)
    parser.add_argument("--evaluator-python")
    parser.add_argument("--rules", help="the evaluator's rules, if the runner does not know them from the routes")
    parser.add_argument("--towns", nargs="+", help="only the routes of these")
    parser.add_argument("--every", type=int, default=1, help="take only every so many of the file's routes")
    parser.add_argument("--first", type=int, default=0, help="the position of the first one that is taken")
    parser.add_argument("--seeds", type=int, default=1, help="a route's figures are the means of so many runs")
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()

    listed = [route for route in read_routes(arguments.routes) if not arguments.towns or route.town in arguments.towns]
    ids = [route.id for route in listed[arguments.first :: arguments.every]]
    if len(ids) < 2:
        parser.error("A comparison needs at least two routes.")
    official = driven(
        arguments.driver,
        coach_ext.LeaderboardSuite(arguments.routes, only_routes=ids),
        arguments.output / "evaluator",
        arguments.seeds,
        evaluator=arguments.evaluator,
        evaluator_python=arguments.evaluator_python,
        workers=arguments.workers,
    )
    ours = driven(
        arguments.driver,
        coach_ext.LeaderboardSuite(arguments.routes, only_routes=ids, rules=arguments.rules),
        arguments.output / "runner",
        arguments.seeds,
    )
    print(*comparison(ours, official), "", *widest_gaps(ours, official), sep="\n")


if __name__ == "__main__":
    main()
