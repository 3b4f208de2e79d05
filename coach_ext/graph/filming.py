"""Applies a preset's video rules to finished episodes."""

import math
import time
from collections.abc import Iterable
from pathlib import Path

from coach_ext.core.steps import RunPhase
from coach_ext.core.video import write_video
from coach_ext.graph.setting import Result, Setting
from coach_ext.parameters.visualization import VideoCandidate, VisualizationParameters


class Filming:
    def __init__(self, folder: Path, visualization: VisualizationParameters, backend_label: str) -> None:
        self._rules, self._label = visualization.video_dump_filters, backend_label
        wanted = {("videos", ".mp4"): visualization.dump_mp4, ("gifs", ".gif"): visualization.dump_gifs}
        self._outputs = [(folder / name, suffix) for (name, suffix), on in wanted.items() if on]
        self._seen, self._best = [0] * len(self._rules), [-math.inf] * len(self._rules)
        self._episodes = 0
        self.latest: Path | None = None

    def offer(self, setting: Setting, phase: RunPhase, results: Iterable[Result]) -> None:
        """Episodes that were played at once have no order, so the best goes first: only it can be a new best."""
        for result in sorted(results, key=lambda item: (-item.reward, setting.film_rank(item))):
            self._episodes += 1
            if self._passes(phase, result.reward):
                self.film(setting, phase, result)

    def film(self, setting: Setting, phase: RunPhase, result: Result) -> None:
        name = f"{time.strftime('%Y-%m-%d-%H-%M-%S')}_episode-{self._episodes}_score-{result.reward:.2f}"
        for folder, suffix in reversed(self._outputs):
            self.latest = folder / (name + suffix)
            write_video(self.latest, *setting.film(phase, result, self._label))

    def _passes(self, phase: RunPhase, reward: float) -> bool:
        for index, rule in enumerate(self._rules):
            self._seen[index] += 1
            passes = rule.passes(VideoCandidate(phase, reward, self._seen[index], self._best[index]))
            self._best[index] = max(self._best[index], reward)
            if not passes:
                return False
        return True
