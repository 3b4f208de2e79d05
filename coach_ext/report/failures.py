"""Short videos of how episodes failed."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coach_ext.core.video import write_video
from coach_ext.driving.benchmark.folder import BenchmarkResult
from coach_ext.driving.benchmark.scored import ScoredEpisode
from coach_ext.driving.episode import controls_of
from coach_ext.driving.simulator.camera.weather import WEATHERS
from coach_ext.driving.simulator.facts import IDENTITY
from coach_ext.driving.town import Town
from coach_ext.driving.video import replay
from coach_ext.driving.world import STEP_SECONDS

_STEPS_BEFORE, _STEPS_AFTER = 120, 20


@dataclass(frozen=True)
class Clip:
    caption: str
    mp4: bytes


def can_replay(result: BenchmarkResult) -> bool:
    return bool(result.index.get("settings", {}).get("simulator") == [IDENTITY.simulator, IDENTITY.version])


def _varied(episodes: Sequence[ScoredEpisode]) -> Iterator[ScoredEpisode]:
    """The failures, taking each kind in turn."""
    failures = sorted((episode for episode in episodes if not episode.succeeded), key=lambda episode: episode.outcome)
    kinds = [list(group) for _, group in itertools.groupby(failures, lambda episode: episode.outcome)]
    return (episode for turn in itertools.zip_longest(*kinds) for episode in turn if episode)


def failure_clips(result: BenchmarkResult, town: Town, count: int) -> list[Clip]:
    """Each shows the seconds up to the car's last movement."""
    clips = []
    for episode in itertools.islice(_varied(result.episodes), count):
        trace = episode.trace
        assert trace is not None
        far = np.flatnonzero(np.hypot(trace["pos_x"] - trace["pos_x"][-1], trace["pos_y"] - trace["pos_y"][-1]) > 0.3)
        last_move = int(far[-1]) if len(far) else 0
        first = max(last_move - _STEPS_BEFORE, 0)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "clip.mp4")
            shots = replay(town, episode.episode(), controls_of(trace)[: last_move + _STEPS_AFTER], first)
            write_video(path, shots, f"{town.name} ({result.backend_label})")
            caption = (
                f"{episode.outcome.replace('_', ' ').capitalize()}: {episode.task}, route {episode.details['route']}, "
                f"{WEATHERS[episode.weather].name}, from {first * STEP_SECONDS:.0f} s"
            )
            clips.append(Clip(caption, path.read_bytes()))
    return clips
