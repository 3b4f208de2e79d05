"""Writes summary.csv, measurements.csv and metrics.json as the official runner lays them out.

docs/guides/benchmarks.md lists where the metrics differ from the official code's, which has defects.
"""

import csv
import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.benchmarks.episode import RULES
from coach_ext.benchmarks.folder import END_COLLISION_COLUMNS, KEY_COLUMNS, SUMMARY_COLUMNS, ScoredEpisode
from coach_ext.core.files import replacing, write_text

SUMMARY_NAME, MEASUREMENTS_NAME, METRICS_NAME = "summary.csv", "measurements.csv", "metrics.json"
MEASUREMENT_COLUMNS = (
    "collision_other", "collision_pedestrians", "collision_vehicles", "intersection_otherlane", "intersection_offroad",
    "pos_x", "pos_y", "steer", "throttle", "brake",
)  # fmt: skip
#: An excursion counts towards `percentage_off_road` for this many frames at most.
_LONGEST_EXCURSION = 50


def write_official_files(folder: Path, episodes: Sequence[ScoredEpisode]) -> None:
    with replacing(folder / SUMMARY_NAME) as partial, partial.open("w", newline="") as file:
        writer = csv.DictWriter(file, SUMMARY_COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(episode.summary for episode in episodes)
    with replacing(folder / MEASUREMENTS_NAME) as partial, partial.open("w", newline="") as file:
        file.write(",".join(KEY_COLUMNS + MEASUREMENT_COLUMNS) + "\n")
        for episode in episodes:
            assert episode.trace is not None
            line = ",".join(
                [*(str(episode.summary[name]) for name in KEY_COLUMNS), *["%.7g"] * len(MEASUREMENT_COLUMNS)]
            )
            file.writelines(line % row + "\n" for row in episode.trace[list(MEASUREMENT_COLUMNS)].tolist())
    write_text(folder / METRICS_NAME, json.dumps(official_metrics(episodes)))


def official_metrics(episodes: Sequence[ScoredEpisode]) -> dict[str, dict[str, list[Any]]]:
    """By metric, weather and task: a list with one value per episode, or a single total."""
    metrics: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    weathers, tasks = (sorted({episode.summary[name] for episode in episodes}) for name in ("weather", "exp_id"))
    for weather, task in itertools.product(weathers, tasks):
        group = [episode for episode in episodes if (episode.weather, episode.summary["exp_id"]) == (weather, task)]
        rows = [_episode_metrics(episode) for episode in group]
        kilometres = sum(episode.kilometres for episode in group)
        hours = sum(episode.summary["final_time"] for episode in group) / 3600
        values = {name: [row[name] for row in rows] for name in _episode_metrics(episodes[0])}
        totals = {"average_speed": kilometres / hours if hours else 0.0, "driven_kilometers": kilometres}
        for name, value in (values | totals).items():
            metrics[name][str(float(weather))].append(value)
    return {name: dict(by_weather) for name, by_weather in metrics.items()}


def _episode_metrics(episode: ScoredEpisode) -> dict[str, float]:
    summary = episode.summary
    green, red = summary.get("number_green_lights", 0), summary.get("number_red_lights", 0)
    return {
        "episodes_completion": 1 - summary["final_distance"] / max(summary["initial_distance"], 1e-9),
        **episode.infractions,
        "percentage_off_road": _share_off_lane(episode.trace),
        "percentage_green_lights": green / (green + red) if green + red else 0.0,
        **{name: float(summary.get(name, 0)) for name in END_COLLISION_COLUMNS},
        "episodes_fully_completed": float(summary["result"]),
    }


def _share_off_lane(trace: np.ndarray | None) -> float:
    assert trace is not None
    off = np.any(
        [trace[name] > RULES[name].threshold for name in ("intersection_offroad", "intersection_otherlane")], axis=0
    )
    starts, ends = np.flatnonzero(np.diff(off, prepend=False, append=False)).reshape(-1, 2).T
    return float(np.minimum(ends - starts, _LONGEST_EXCURSION).sum() / len(trace))
