"""Makes a benchmark's result of each run of an official evaluator. In Bench2Drive's, a missing route counts as 0."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from coach_ext.benchmarks.leaderboard.messages import OFFICIAL_KINDS
from coach_ext.benchmarks.leaderboard.protocols import BENCH2DRIVE
from coach_ext.benchmarks.leaderboard.results_file import FIRST_VERSION
from coach_ext.benchmarks.leaderboard.results_reading import STARTED, UNKNOWN_TOWN, ResultsFile
from coach_ext.benchmarks.leaderboard.run_parts import RunParts, is_broken_off
from coach_ext.benchmarks.record import EpisodeRecord, Listing, Score
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core.console import counted

_BENCH2DRIVE_ROUTES = 220
_MOST_NAMED = 12
#: By the suite and the route's id, how any of the runs that are read together lists a route.
_KnownRoutes = Mapping[str, Mapping[str | None, Listing]]


def _one_drive_of_each(files: Sequence[ResultsFile]) -> list[EpisodeRecord]:
    """Return the last drive of each route. One that was broken off counts only if the route has no other."""
    chosen: dict[tuple[str | None, int], EpisodeRecord] = {}
    for file in files:
        seen: Counter[str | None] = Counter()
        for route in file.routes:
            route_id = route.listing.route_id
            # Only the first version gives the repetitions of a route the same id.
            key = (route_id, seen[route_id] if file.protocol == FIRST_VERSION else 0)
            seen[route_id] += 1
            if key not in chosen or is_broken_off(chosen[key]) or not is_broken_off(route):
                chosen[key] = route
    return list(chosen.values())


def _planned(files: Sequence[ResultsFile], listed: int) -> int:
    """Return how many routes a run has when it is finished, given how many its files list."""
    return listed + sum(file.planned - len(file.routes) for file in files)


def _bench2drive_total(files: Sequence[ResultsFile], planned: int) -> int:
    """Return what the sums are divided by. A run of at most half of the routes is a chosen subset, such as Dev10."""
    stated = [file.merged_over for file in files if file.merged_over]
    if stated and max(stated) >= planned:
        return max(stated)
    return max(planned, _BENCH2DRIVE_ROUTES) if planned > _BENCH2DRIVE_ROUTES / 2 else planned


def _missing_route(listing: Listing) -> EpisodeRecord:
    return EpisodeRecord(
        BENCH2DRIVE.name,
        outcome="missing",
        events=[],
        watched=[official.kind for official in OFFICIAL_KINDS],
        score=Score(success=False, route_completion=0.0, penalty=0.0, driving_score=0.0),
        listing=listing,
        town=listing.task,
        status="Missing",
    )


def _missing_listings(
    result: BenchmarkResult, begun: list[Listing], known: Mapping[str | None, Listing]
) -> list[Listing]:
    """Return the routes that a result lacks. Those that it has `begun`, or that another run has, get their names."""
    count = result.listed - len(result.episodes)
    own_ids = {record.listing.route_id for record in result.episodes}
    elsewhere = [listing for route_id, listing in known.items() if route_id not in own_ids]
    named = elsewhere if len(elsewhere) <= count else begun
    # Their numbers are below 0, so they are no real route's.
    unnamed = [Listing("unknown", 0, None, "", -number, -number) for number in range(1, count - len(named) + 1)]
    return named + unnamed


def _count_missing_as_zero(result: BenchmarkResult, missing: list[Listing]) -> None:
    if not missing:
        return
    names = [listing.route_id for listing in missing if listing.route_id]
    note = f"{len(missing)} of its {result.listed} routes are missing, and count as 0, as Bench2Drive counts them."
    if names:
        more = ", ..." if len(missing) > min(len(names), _MOST_NAMED) else "."
        note += f" They are {', '.join(names[:_MOST_NAMED])}{more}"
    result.notes.append(note)
    result.episodes += [_missing_route(listing) for listing in missing]


def _with_town(route: EpisodeRecord, known: Mapping[str | None, Listing]) -> EpisodeRecord:
    """Return a route with the town that another run gives it, if its own file names none."""
    if route.town != UNKNOWN_TOWN:
        return route
    town = known[route.listing.route_id].task
    return replace(route, town=town, listing=replace(route.listing, task=town))


def _result(run: RunParts, known_routes: _KnownRoutes) -> BenchmarkResult:
    first = max(run.files, key=lambda file: bool(file.routes))
    known = known_routes.get(first.suite, {})
    routes = [_with_town(route, known) for route in _one_drive_of_each(run.files)]
    result = BenchmarkResult(
        driver=run.path.name,
        suite=first.suite,
        town="",
        backend_label=first.backend_label,
        test_weathers=[],
        episodes=[route for route in routes if route.status != STARTED],
        path=run.path,
        listed=_planned(run.files, len(routes)),
    )
    if len(run.files) > 1:
        result.notes.append(f"Its {len(run.files)} files give no route two results, so they count as one run.")
    skipped = [name for file in run.files for name in file.skipped_scenarios]
    if skipped:
        result.notes.append(
            f"The evaluator could not set up {counted(len(skipped), 'scenario')}, and drove on without, which flatters "
            f"the score: {', '.join(skipped[:_MOST_NAMED])}."
        )
    if first.protocol == BENCH2DRIVE.name and result.episodes:
        result.listed = _bench2drive_total(run.files, result.listed)
        begun = [route.listing for route in routes if route.status == STARTED]
        _count_missing_as_zero(result, _missing_listings(result, begun, known))
        if result.listed < _BENCH2DRIVE_ROUTES:
            result.notes.append(
                f"It is scored over its own {counted(result.listed, 'route')}, so it does not compare with "
                f"published scores, which are over {_BENCH2DRIVE_ROUTES}."
            )
    return result


def results_of_runs(runs: Sequence[RunParts]) -> list[BenchmarkResult]:
    """Return the result of each run. One may name the routes or the towns that another lacks."""
    known: dict[str, dict[str | None, Listing]] = {}
    for file in (file for run in runs for file in run.files):
        of_suite = known.setdefault(file.suite, {})
        for route in file.routes:
            if route.listing.route_id not in of_suite or route.town != UNKNOWN_TOWN:
                of_suite[route.listing.route_id] = route.listing
    return [_result(run, known) for run in runs]
