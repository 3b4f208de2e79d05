"""The protocols of the CARLA Leaderboard's versions."""

from dataclasses import replace

from coach_ext.benchmarks.criteria import Arrival, Deviation, RedLights
from coach_ext.benchmarks.leaderboard import criteria, scoring, tables
from coach_ext.benchmarks.leaderboard.results_file import FIRST_VERSION, write_results
from coach_ext.benchmarks.protocol import ALL_ROUTES, Condition, Presentation, Protocol
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core.command_timing import COMMAND_TIMINGS
from coach_ext.driving.world import LightTiming, WorldRules


def _condition(result: BenchmarkResult, record: EpisodeRecord) -> Condition:
    return ALL_ROUTES


_ARRIVAL = Arrival(radius_m=10.0, least_completion=0.99)
_AT_STOP_LINES = (RedLights(judged_at="tail"), criteria.StopSigns(judged_at="tail"))
_GIVING_UP = (Deviation(farthest_m=30.0, most_astray_share=0.3), criteria.Blocked(limit_s=180.0))

_VERSION_1_0 = Protocol(
    name=FIRST_VERSION,
    world_rules=WorldRules(
        car="mkz", light_timing=LightTiming(10.0, 3.0, 2.0), top_speed_kmh=90.0, clears_jams=True, counts_kerbs=False
    ),
    command_timing=COMMAND_TIMINGS["Leaderboard"],
    keeps_route=True,
    criteria=(
        _ARRIVAL,
        criteria.Collisions(same_place_m=3.0, least_speed_mps=0.0),
        *_AT_STOP_LINES,
        criteria.OutsideLanes(margin_m=1.3),
        *_GIVING_UP,
        criteria.RouteTimeLimit(base_s=5.0, per_metre_s=0.8),
    ),
    score=scoring.Scorer(scoring.product_of_factors),
    success_means="completing the route, whatever its infractions",
    presentation=Presentation(_condition, tables.terminal_tables, tables.report_tables, write_results),
)
_VERSION_2_0 = replace(
    _VERSION_1_0,
    name="Leaderboard 2.0",
    criteria=(
        _ARRIVAL,
        criteria.Collisions(same_place_m=5.0, least_speed_mps=0.1),
        *_AT_STOP_LINES,
        criteria.OutsideLanes(margin_m=0.5),
        criteria.MinimumSpeed(),
        criteria.ScenarioTimeouts(limit_s=240.0),
        *_GIVING_UP,
        criteria.RouteTimeLimit(base_s=300.0, share_of_speed_limit=0.1),
    ),
)
_VERSION_2_1 = replace(_VERSION_2_0, name="Leaderboard 2.1", score=scoring.Scorer(scoring.inverse_of_weights))
#: Other people's results are read under it. No suite is driven under it, so it has the criteria of its ancestor.
BENCH2DRIVE = replace(
    _VERSION_2_0,
    name="Bench2Drive",
    score=scoring.Scorer(scoring.product_without_slowness, scoring.is_clean),
    success_means="completing the route with no infraction but slowness",
)
#: By the version, as `LeaderboardSuite.rules` names it.
LEADERBOARD = {"1.0": _VERSION_1_0, "2.0": _VERSION_2_0, "2.1": _VERSION_2_1}
