"""Writes records as summary.csv, measurements.csv and metrics.json, as the official runner lays them out.

docs/reference/differences.md lists where the metrics differ from the official code's, which has defects.
"""

import csv
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coach_ext.benchmarks.corl2017.infractions import LANE_GROUP, RISES
from coach_ext.benchmarks.events import GREEN_LIGHT, RED_LIGHT
from coach_ext.benchmarks.record import ARRIVED, EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core.files import replacing, write_text

SUMMARY_NAME = "summary.csv"
MEASUREMENTS_NAME = "measurements.csv"
METRICS_NAME = "metrics.json"
#: Together these tell one episode's rows from the next one's.
KEY_COLUMNS = ("exp_id", "rep", "weather", "start_point", "end_point")
#: Each is 1 for an episode that a collision ended with this outcome.
END_COLLISION_COLUMNS = {
    "end_pedestrian_collision": "collided_pedestrian",
    "end_vehicle_collision": "collided_vehicle",
    "end_other_collision": "collided_other",
}
#: Logs of CARLA 0.8.2 have only these.
OLDEST_SUMMARY_COLUMNS = (*KEY_COLUMNS, "result", "initial_distance", "final_distance", "final_time", "time_out")
SUMMARY_COLUMNS = (*OLDEST_SUMMARY_COLUMNS, *END_COLLISION_COLUMNS, "number_red_lights", "number_green_lights")
MEASUREMENT_COLUMNS = (
    "collision_other",
    "collision_pedestrians",
    "collision_vehicles",
    "intersection_otherlane",
    "intersection_offroad",
    "pos_x",
    "pos_y",
    "steer",
    "throttle",
    "brake",
)
#: An excursion counts towards `percentage_off_road` for this many frames at most.
_LONGEST_EXCURSION = 50


def summary_row(record: EpisodeRecord) -> dict[str, float]:
    """Return a record's row of summary.csv."""
    listing = record.listing
    # A place without a spot's index gets one per route, below 0, so that readers can tell the routes apart.
    no_spot = -1 - (listing.route or 0)
    has_arrived = record.outcome == ARRIVED
    final_time = record.seconds if has_arrived else record.time_limit_s  # The official runner gives it so.
    # Under CoRL2017's rules an episode may run out of time against what it hit, but no collision ends it.
    ending = record.outcome if record.protocol == "NoCrash" else None
    return {
        "exp_id": listing.task_index,
        "rep": 0,
        "weather": record.weather,
        "start_point": no_spot if listing.start_spot is None else listing.start_spot,
        "end_point": no_spot if listing.goal_spot is None else listing.goal_spot,
        "result": int(has_arrived),
        "initial_distance": record.start_to_goal_m or 0.0,
        "final_distance": record.end_to_goal_m or 0.0,
        "final_time": final_time or 0.0,
        "time_out": record.time_limit_s or 0.0,
        **{column: int(ending == outcome) for column, outcome in END_COLLISION_COLUMNS.items()},
        "number_red_lights": record.count(RED_LIGHT),
        "number_green_lights": record.count(GREEN_LIGHT),
    }


def write_official_files(folder: Path, results: Sequence[BenchmarkResult], total: int) -> None:
    """Write the files of one town. They name no town, so several towns together get none."""
    if len(results) > 1 or not results[0].episodes or results[0].total_episodes != total:
        return
    records = results[0].episodes
    with replacing(folder / SUMMARY_NAME) as partial, partial.open("w", newline="") as file:
        writer = csv.DictWriter(file, SUMMARY_COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(map(summary_row, records))
    with replacing(folder / MEASUREMENTS_NAME) as partial, partial.open("w", newline="") as file:
        file.write(",".join(KEY_COLUMNS + MEASUREMENT_COLUMNS) + "\n")
        for record in records:
            file.writelines(_measurement_lines(record))
    write_text(folder / METRICS_NAME, json.dumps(official_metrics(records)))


def _measurement_lines(record: EpisodeRecord) -> list[str]:
    assert record.trace is not None
    summary = summary_row(record)
    keys = [str(summary[name]) for name in KEY_COLUMNS]
    template = ",".join([*keys, *["%.7g"] * len(MEASUREMENT_COLUMNS)]) + "\n"
    return [template % row for row in record.trace[list(MEASUREMENT_COLUMNS)].tolist()]


def official_metrics(records: Sequence[EpisodeRecord]) -> dict[str, dict[str, list[list[float] | float]]]:
    """Return each metric by weather and then by task, as a list with a value for each episode, or as one total."""
    metrics: dict[str, dict[str, list[list[float] | float]]] = {}
    names = list(_episode_metrics(records[0]))
    tasks = sorted({record.listing.task_index for record in records})
    for weather in sorted({record.weather for record in records}):
        for task in tasks:
            group = [record for record in records if record.weather == weather and record.listing.task_index == task]
            for name, value in _task_metrics(group, names).items():
                metrics.setdefault(name, {}).setdefault(str(float(weather)), []).append(value)
    return metrics


def _task_metrics(records: Sequence[EpisodeRecord], names: Sequence[str]) -> dict[str, list[float] | float]:
    rows = [_episode_metrics(record) for record in records]
    kilometres = sum(record.score.kilometres for record in records)
    hours = sum(summary_row(record)["final_time"] for record in records) / 3600
    return {
        **{name: [row[name] for row in rows] for name in names},
        "average_speed": kilometres / hours if hours else 0.0,
        "driven_kilometers": kilometres,
    }


def _episode_metrics(record: EpisodeRecord) -> dict[str, float]:
    summary = summary_row(record)
    green = summary["number_green_lights"]
    passed = green + summary["number_red_lights"]
    return {
        "episodes_completion": 1 - summary["final_distance"] / max(summary["initial_distance"], 1e-9),
        **{kind.name: record.count(kind) for kind in RISES},
        "percentage_off_road": _share_off_lane(record.trace),
        "percentage_green_lights": green / passed if passed else 0.0,
        **{name: float(summary[name]) for name in END_COLLISION_COLUMNS},
        "episodes_fully_completed": float(summary["result"]),
    }


def _share_off_lane(trace: np.ndarray | None) -> float:
    assert trace is not None
    is_off = np.any([trace[kind.name] > RISES[kind].threshold for kind in LANE_GROUP], axis=0)
    starts, ends = np.flatnonzero(np.diff(is_off, prepend=False, append=False)).reshape(-1, 2).T
    return float(np.minimum(ends - starts, _LONGEST_EXCURSION).sum() / len(trace))
