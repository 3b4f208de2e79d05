"""What Bench2Drive has beside the Leaderboard's rules: its routes' ids, its five abilities, efficiency and comfort.

The definitions are those of its tools (Thinklab-SJTU/Bench2Drive), quirks included, so that the figures compare.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from coach_ext.benchmarks.criterion import Criterion, Drive
from coach_ext.benchmarks.events import RED_LIGHT, EventKind
from coach_ext.benchmarks.leaderboard.criteria import SPEED_CHECK, STOP_SIGN_RUN, TOO_SLOW
from coach_ext.benchmarks.record import ARRIVED, EpisodeRecord
from coach_ext.driving.world import World

#: Its route file may not be passed on, so it is known by these.
_IDS_BY_TOWN = {
    "Town01": "24211 24781 24841 28035",
    "Town02": "24224 24294 24784 28048",
    "Town03": "24206 24816 25378 25854 25896 26393 26435 26456 26950 26990 27515",
    "Town04": "24785 24795 25300 25951 26406 26944 27494 27529 28087 28093 28099 28111",
    "Town05": "24759 25318 25381 25857 25955 26396 26956 26966 27506",
    "Town06": "24367 24757 25358 26394 26401 26408",
    "Town07": "24258 25863 25968 25975 26458",
    "Town10HD": "24240 24330 24340 28154",
    "Town11": "24252 25424 25865 25928 26418 27532 27582",
    "Town12": (
        "1711 1773 1790 1792 1825 1833 1852 1956 2050 2082 2084 2086 2091 2115 2127 2129 2143 2144 2164 2201 2204 "
        "2215 2273 2283 2286 2373 2390 2397 2403 2416 2509 2513 2534 2539 2554 2606 2643 2664 2668 2709 2715 2790 "
        "2802 2844 2847 2881 2903 2913 2943 2989 3048 3072 3074 3080 3086 3090 3093 3099 3100 3144 3178 3184 3189 "
        "3936 4183 4468 4669 4683 4937 10857 11381 11715 11755 14194 14842 14862 14909 17563 17569 17598 17635 17655 "
        "17752 18252 18305 18311 18356 20920 23658 23659 23687 23700 23708 23771 23910 23930 24078 24098 28210 28219 "
        "28229 28241 28243 28330 "
    ),
    "Town13": (
        "3248 3255 3307 3364 3373 3378 3380 3410 3436 3457 3464 3472 3476 3482 3514 3520 3540 3561 3564 3572 3575 "
        "3666 3670 3676 3697 3708 3712 3717 3731 3737 3749 3785 3800 3813 3865 3869 3876 3890 3904 3905 23670 23695 "
        "23901 23918 24041 24071 24092 "
    ),
    "Town15": "24333 25383 25439 25845 26405 27018 28198",
}
_ABILITIES = {
    "merging": (
        "CrossingBicycleFlow EnterActorFlow HighwayCutIn HighwayExit InterurbanActorFlow InterurbanAdvancedActorFlow "
        "MergerIntoSlowTraffic MergerIntoSlowTrafficV2 NonSignalizedJunctionLeftTurn NonSignalizedJunctionRightTurn "
        "NonSignalizedJunctionLeftTurnEnterFlow ParkingExit SequentialLaneChange SignalizedJunctionLeftTurn "
        "SignalizedJunctionLeftTurnEnterFlow SignalizedJunctionRightTurn"
    ),
    "overtaking": (
        "Accident AccidentTwoWays ConstructionObstacle ConstructionObstacleTwoWays HazardAtSideLane "
        "HazardAtSideLaneTwoWays ParkedObstacle ParkedObstacleTwoWays VehicleOpensDoorTwoWays"
    ),
    "emergency brake": (
        "BlockedIntersection ControlLoss DynamicObjectCrossing HardBreakRoute OppositeVehicleRunningRedLight "
        "OppositeVehicleTakingPriority ParkingCrossingPedestrian ParkingCutIn PedestrianCrossing StaticCutIn "
        "VehicleTurningRoute VehicleTurningRoutePedestrian"
    ),
    "give way": "InvadingTurn YieldToEmergencyVehicle",
    "traffic signs": (
        "BlockedIntersection CrossingBicycleFlow EnterActorFlow NonSignalizedJunctionLeftTurn "
        "NonSignalizedJunctionLeftTurnEnterFlow NonSignalizedJunctionRightTurn OppositeVehicleRunningRedLight "
        "OppositeVehicleTakingPriority PedestrianCrossing SignalizedJunctionLeftTurn "
        "SignalizedJunctionLeftTurnEnterFlow SignalizedJunctionRightTurn T_Junction VanillaNonSignalizedTurn "
        "VanillaNonSignalizedTurnEncounterStopsign VanillaSignalizedTurnEncounterGreenLight "
        "VanillaSignalizedTurnEncounterRedLight VehicleTurningRoute VehicleTurningRoutePedestrian"
    ),
}
JUNCTION_ENTERED = EventKind("junction_entered", "well into the first junction", "note")
#: Its share is that of the route's seconds that were driven smoothly.
COMFORT = EventKind("comfort", "comfort", "note")
_INTO_JUNCTION_M = 9.0
#: A check of the speed that gives a higher share is left out, as the traffic then all but stood.
_HIGHEST_SPEED_SHARE = 10.0
#: Comfort is judged on the evaluator's ticks, a second at a time. Its tool takes them to be twice as long as they are.
_TICK_S = 0.05
_TICKS_PER_PART = 20
_ASSUMED_TICK_S = 0.1


def is_bench2drive(route_id: str, town: str) -> bool:
    return route_id in _IDS_BY_TOWN.get(town, "").split()


@dataclass
class FirstJunction(Criterion):
    """It notes that the car has got well into the route's first junction, which the ability for signs asks."""

    kinds = (JUNCTION_ENTERED,)

    def watch(self, drive: Drive, world: World) -> None:
        """Only the end matters."""

    def finish(self, drive: Drive) -> None:
        route = drive.navigator.route
        if route.crossings and drive.completion * route.length_m > route.crossings[0].enter_m + _INTO_JUNCTION_M:
            drive.report(JUNCTION_ENTERED)


def _is_smooth(forward: np.ndarray, sideways: np.ndarray, turn_rate_deg: np.ndarray) -> np.ndarray:
    """Say for each row of (parts, ticks) accelerations and rates of turn whether it keeps all of nuPlan's bounds."""
    from scipy.signal import savgol_filter  # SciPy is slow to load.

    def smoothed(values: np.ndarray, derivative: int = 0) -> np.ndarray:
        return np.asarray(savgol_filter(values, 7, 2, deriv=derivative, delta=_ASSUMED_TICK_S))

    ahead = smoothed(forward)
    within = [
        (ahead > -4.05) & (ahead < 2.40),
        np.abs(smoothed(sideways)) < 4.89,
        np.abs(smoothed(smoothed(np.hypot(forward, sideways)), 1)) < 8.37,
        np.abs(smoothed(ahead, 1)) < 4.13,
        # The bound is meant for radians, and the tool applies it to degrees, which it unwraps as if they were an angle.
        np.abs(smoothed(np.unwrap(turn_rate_deg))) < 0.95,
    ]
    return np.asarray(np.all(within, axis=(0, 2)))


@dataclass
class Comfort(Criterion):
    """It notes at the end in how many of its seconds the car was driven smoothly."""

    kinds = (COMFORT,)

    def begin(self, drive: Drive) -> None:
        self._motions = [(0.0, drive.pose.yaw)]

    def watch(self, drive: Drive, world: World) -> None:
        self._motions.append((drive.speed, drive.pose.yaw))

    def finish(self, drive: Drive) -> None:
        parts = int(drive.seconds / _TICK_S / _TICKS_PER_PART)
        if not parts:
            return
        speeds, yaws = np.transpose(self._motions)
        turn_rates = np.diff(np.unwrap(yaws)) / drive.step_s
        by_step = (np.diff(speeds) / drive.step_s, speeds[1:] * turn_rates, np.degrees(turn_rates))
        steps = np.arange(parts * _TICKS_PER_PART) * _TICK_S / drive.step_s
        by_tick = [np.interp(steps, np.arange(len(values)), values).reshape(parts, -1) for values in by_step]
        drive.events.append(replace(drive.event(COMFORT), share=float(_is_smooth(*by_tick).mean())))


class Ability(NamedTuple):
    #: The share of its routes that succeeded.
    share: float
    #: Whether it may be higher, since another runner's file does not say where an unfinished route's junction is.
    is_lower_bound: bool = False


def _has_obeyed_signs(record: EpisodeRecord) -> bool:
    has_entered = record.outcome == ARRIVED or record.count(JUNCTION_ENTERED) > 0
    return has_entered and not record.count(RED_LIGHT, STOP_SIGN_RUN)


def abilities(records: Sequence[EpisodeRecord]) -> dict[str, Ability | None]:
    """Return each ability, or None for one that none of the routes tests."""
    found: dict[str, Ability | None] = {}
    for name, types in _ABILITIES.items():
        routes = [record for record in records if record.listing.scenario_type in types.split()]
        passes = [record.score.success for record in routes]
        is_lower_bound = False
        if name == "traffic signs":  # Each route counts twice: as a whole, and up to its junction.
            passes += map(_has_obeyed_signs, routes)
            is_lower_bound = any(item.outcome != ARRIVED and JUNCTION_ENTERED not in item.watched for item in routes)
        found[name] = Ability(statistics.fmean(passes), is_lower_bound) if passes else None
    return found


def _mean_over_routes(shares_by_route: Sequence[Sequence[float]]) -> float | None:
    means = [statistics.fmean(shares) for shares in shares_by_route if shares]
    return statistics.fmean(means) if means else None


def _shares(record: EpisodeRecord, *kinds: EventKind) -> list[float]:
    return [event.share for event in record.events if event.kind in kinds and event.share is not None]


def efficiency(records: Sequence[EpisodeRecord]) -> float | None:
    """Return the car's mean speed as a share of the traffic's, or None if it was never checked."""
    checks = [_shares(record, SPEED_CHECK, TOO_SLOW) for record in records]
    return _mean_over_routes([[share for share in shares if share <= _HIGHEST_SPEED_SHARE] for shares in checks])


def comfort(records: Sequence[EpisodeRecord]) -> float | None:
    """Return the mean share of smooth seconds, or None for another runner's file, which does not have it."""
    return _mean_over_routes([_shares(record, COMFORT) for record in records])
