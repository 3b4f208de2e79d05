"""Recordings on given routes: those of a suite, or those that lead up to a benchmark's failures."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.random_episodes import RandomEpisodes
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.benchmarks.suite_plan import seed_from, suite_town
from coach_ext.benchmarks.suite_routes import episodes_in_their_towns, route_digests
from coach_ext.core.errors import InputError
from coach_ext.core.fingerprint import fingerprint, fingerprint_of_code
from coach_ext.domains.acting import RecordingEpisodes, RecordingJob
from coach_ext.domains.town.recordings import TownRecordings, recording_slots, suited_to
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.parameters.driving import CarlaEnvironmentParameters, Suite

if TYPE_CHECKING:
    from coach_ext.benchmarks.environment import DrivingEnvironment

#: The fields of `RecordingParameters` that still have an effect.
OF_LISTED_ROUTES = (
    "expert",
    "steering_noise_share",
    "steering_noise_peak",
    "pedal_noise_share",
    "straight_on_share",
)
#: Unless a number of frames is asked for, each failure is recorded in so many worlds.
_WORLDS_PER_FAILURE = 5
#: With its stops and bends, an episode gets on about this fast, as the crow flies from keypoint to keypoint.
_USUAL_SPEED_MPS = 3.0
_EPISODES_PER_TASK = 4


@dataclass(frozen=True)
class ListedRoutes:
    #: What they are, in words.
    name: str
    #: Their scenes name their towns.
    episodes: Sequence[Episode]
    #: The digests of the suite's routes that they are, or are parts of.
    digests: frozenset[str]
    #: How often each is driven, unless a number of frames is asked for.
    passes: int = 1

    @classmethod
    def of_suite(cls, suites: Sequence[Suite]) -> Self:
        """`suites` has one for each town."""
        episodes: list[Episode] = []
        digests: set[str] = set()
        for suite in suites:
            of_town = episodes_in_their_towns([suite], 0)
            episodes += of_town
            digests |= route_digests(suite_town(suite).name, of_town)
        return cls(suites[0].name, episodes, frozenset(digests))

    @classmethod
    def of_failures(cls, results: Sequence[BenchmarkResult], backend: BackendChoice) -> Self:
        """Raises InputError if the benchmark has no failure, or its map has changed."""
        from coach_ext.benchmarks.failures import episodes_round_failures, whole_episode  # They load kernels.
        from coach_ext.benchmarks.playback import town_of

        episodes: list[Episode] = []
        digests: set[str] = set()
        for result in results:
            town = town_of(result)
            if not town or not all(record.setup for record in result.episodes):
                raise InputError(f"{result.path} lacks its scenes, or its map is not here. Run that benchmark again.")
            town_key = result.index["settings"]["suite"]["town"]
            for record in result.episodes:
                for episode in episodes_round_failures(record, town, may_cut=backend.can.starts_anywhere):
                    episodes.append(replace(episode, scene=replace(episode.scene, town=town_key)))
                    digests |= route_digests(town.name, [whole_episode(record)])
        if not episodes:
            raise InputError(f"{results[0].driver} has no failure in that benchmark, so there is nothing to record.")
        return cls(f"the failures on {results[0].suite}", episodes, frozenset(digests), _WORLDS_PER_FAILURE)

    @property
    def town_keys(self) -> list[str]:
        return list(dict.fromkeys(episode.scene.town for episode in self.episodes))


def _likely_steps(episode: Episode) -> float:
    scene = episode.scene
    places = scene.route.keypoints if scene.route else (scene.start, episode.goal)
    length_m = sum(math.dist(before[:2], after[:2]) for before, after in itertools.pairwise(places))
    return 1 + min(length_m / _USUAL_SPEED_MPS, episode.time_limit_s) / STEP_SECONDS


class ListedRecordings(TownRecordings):
    """Each pass over the routes has other traffic, and another draw of all that is random in their scenarios."""

    def __init__(
        self,
        environment: CarlaEnvironmentParameters,
        backend: BackendChoice,
        routes: RandomEpisodes,
        listed: ListedRoutes,
        *,
        needs_plan: bool,
    ) -> None:
        town = load_town(listed.town_keys[0])
        super().__init__(environment, town, backend, routes, needs_plan=needs_plan)
        self._listed = listed
        self._car = listed.episodes[0].scene.rules.car

    def episodes(self, job: RecordingJob, frame_bytes: int) -> RecordingEpisodes[Episode]:
        episodes = self._passes(job)
        lengths = [_likely_steps(episode) for episode in self._listed.episodes]
        count = None
        if job.frames is None:
            count = self._listed.passes * len(lengths)
            episodes = itertools.islice(episodes, count)
        slots = recording_slots(math.ceil(max(lengths)), frame_bytes)
        if job.frames:  # Otherwise a small recording would hold only the beginnings of many routes.
            slots = min(slots, math.ceil(job.frames / max(lengths)))
        likely_frames = math.ceil(self._listed.passes * sum(lengths))
        return RecordingEpisodes(episodes, slots, _EPISODES_PER_TASK, count=count, likely_frames=likely_frames)

    def _passes(self, job: RecordingJob) -> Iterator[Episode]:
        for number, listed in enumerate(itertools.cycle(self._listed.episodes)):
            town = listed.scene.town if self._backend.can.varies_scenes else ""
            scene = replace(listed.scene, town=town, seed=seed_from([job.seed, number, listed.scene.seed]))
            yield suited_to(job, replace(listed, scene=scene, number=number))

    def source(self, job: RecordingJob, environment: "DrivingEnvironment | None") -> dict[str, object]:
        episodes = self._listed.episodes
        protocol = episodes[0].protocol
        of_made_up = set(self._declared.field_names()) - set(OF_LISTED_ROUTES)
        source = {name: value for name, value in super().source(job, environment).items() if name not in of_made_up}
        return source | {
            "protocol": protocol.name,
            "command_timing": (job.command_timing or protocol.command_timing).to_json(),
            "suite": self._listed.name,
            "suite_routes": sorted(self._listed.digests.union(job.learnt_routes)),
            "episodes_sha256": fingerprint(repr([(episode.scene, episode.goal) for episode in episodes])),
            "own_scenario_types": {
                found.__name__: fingerprint_of_code(found) for episode in episodes for found in episode.own_types
            },
            "towns": sorted({load_town(key).name for key in self._listed.town_keys}),
            "weathers": sorted({episode.scene.weather for episode in episodes}),
            "any_weather": any(episode.scene.route_weathers for episode in episodes),
        }
