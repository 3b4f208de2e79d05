"""The protocols of the CARLA Leaderboard's versions."""

from dataclasses import replace

from coach_ext.benchmarks.criteria import Arrival, Deviation, RedLights
from coach_ext.benchmarks.leaderboard import bench2drive, criteria, scoring, tables
from coach_ext.benchmarks.leaderboard.entry import SensorLimits
from coach_ext.benchmarks.leaderboard.results_file import BENCH2DRIVE_NAME, FIRST_VERSION, write_results
from coach_ext.benchmarks.protocol import ALL_ROUTES, Condition, Presentation, Protocol
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core.camera import Camera
from coach_ext.core.command_timing import COMMAND_TIMINGS
from coach_ext.driving.world import LightTiming, WorldRules


def _condition(result: BenchmarkResult, record: EpisodeRecord) -> Condition:
    return ALL_ROUTES


#: The official plan keeps the second point after its gap of 50 or 200 m is full, which is about this much farther.
_PLAN_OVERRUN_M = 1.6
_ARRIVAL = Arrival(radius_m=10.0, least_completion=0.99)
_RED_LIGHTS = RedLights(judged_at="tail")
_DEVIATION = Deviation(farthest_m=30.0, most_astray_share=0.3)
_OF_SECOND_VERSION = (
    criteria.Scenarios(),
    _ARRIVAL,
    criteria.Collisions(same_place_m=5.0, least_speed_mps=0.1),
    _RED_LIGHTS,
    criteria.StopSigns(before_m=4.0),
    criteria.OutsideLanes(margin_m=0.5),
    criteria.ScenarioTimeouts(),
    criteria.Yielding(),
    _DEVIATION,
    criteria.RouteTimeLimit(base_s=300.0, share_of_speed_limit=0.1),
)

_VERSION_1_0 = Protocol(
    name=FIRST_VERSION,
    world_rules=WorldRules(
        car="mkz",
        light_timing=LightTiming(10.0, 3.0, 2.0),
        top_speed_kmh=90.0,
        clears_jams=True,
        counts_kerbs=False,
        bodies_give_way=True,
    ),
    command_timing=COMMAND_TIMINGS["Leaderboard"],
    keeps_route=True,
    criteria=(
        criteria.Scenarios(),
        _ARRIVAL,
        criteria.Collisions(same_place_m=3.0, least_speed_mps=0.0),
        _RED_LIGHTS,
        criteria.StopSigns(before_m=20.0),
        criteria.OutsideLanes(margin_m=1.3),
        _DEVIATION,
        criteria.Blocked(limit_s=180.0),
        criteria.RouteTimeLimit(base_s=5.0, per_metre_s=0.8),
    ),
    score=scoring.Scorer(scoring.product_of_factors),
    success_means="completing the route, whatever its infractions",
    presentation=Presentation(_condition, tables.terminal_tables, tables.report_tables, write_results),
    plan_gap_m=50 + _PLAN_OVERRUN_M,
    localises_by_gnss=True,
    # This is the camera of TransFuser++ and of SimLingo.
    usual_camera=Camera(fov_deg=110, forward_m=-1.5, up_m=2.0, pitch_deg=0, height=512, width=1024),
    objection=SensorLimits(cameras=4, lidars=1, radars=2).objection,
)
_VERSION_2_0 = replace(
    _VERSION_1_0,
    name="Leaderboard 2.0",
    criteria=(*_OF_SECOND_VERSION, criteria.MinimumSpeed(), criteria.Blocked(limit_s=180.0), criteria.WholeRoute()),
    has_bubble=True,
    plan_gap_m=200 + _PLAN_OVERRUN_M,
    objection=SensorLimits(cameras=8, lidars=2, radars=4).objection,
)
_VERSION_2_1 = replace(_VERSION_2_0, name="Leaderboard 2.1", score=scoring.Scorer(scoring.inverse_of_weights))
BENCH2DRIVE = replace(
    _VERSION_2_0,
    name=BENCH2DRIVE_NAME,
    criteria=(
        *_OF_SECOND_VERSION,
        criteria.SpeedChecks(parts=20),
        criteria.Blocked(limit_s=60.0),
        criteria.TickLimit(limit_s=200.0),
        criteria.WholeRoute(),
        bench2drive.FirstJunction(),
        bench2drive.Comfort(),
    ),
    score=scoring.Scorer(scoring.product_without_slowness, scoring.is_clean),
    success_means="completing the route with no infraction but slowness",
    presentation=Presentation(_condition, tables.bench2drive_tables, tables.bench2drive_report, write_results),
    plan_gap_m=50 + _PLAN_OVERRUN_M,
    objection=SensorLimits(cameras=8, lidars=2, radars=4, farthest_m=100.0).objection,
)
#: By the names that `LeaderboardSuite.rules` gives them.
LEADERBOARD = {"1.0": _VERSION_1_0, "2.0": _VERSION_2_0, "2.1": _VERSION_2_1, "bench2drive": BENCH2DRIVE}
