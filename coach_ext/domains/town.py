"""The town as a domain: its spaces, the episodes in which drivers are evaluated, and its recordings."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.drivers.finding import check_drivable, find_driver, finished_in, is_foreign, warn_if_foreign
from coach_ext.benchmarks.episode import CRITERIA_VERSION, STALL_S, Episode, EpisodeResult, count_infractions
from coach_ext.benchmarks.folder import BenchmarkResult
from coach_ext.benchmarks.random_episodes import random_episodes
from coach_ext.benchmarks.suites import by_town, check_suite, suite_episodes, suite_town
from coach_ext.benchmarks.tables import print_results, rate
from coach_ext.core import console
from coach_ext.core.declared import IneffectiveSetting, UnsupportedOption, refuse_overridden, refuse_unsupported
from coach_ext.core.driving_spaces import (
    ACTION_SPACE,
    ALL_COMMANDS_SPACE,
    CAMERA,
    COMMAND,
    COMMAND_SPACE,
    LABELS,
    MEASUREMENT_SPACE,
    MEASUREMENTS,
    TARGET_POINT,
    TARGET_POINT_SPACE,
)
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.origins import OVERRIDE
from coach_ext.core.plain import to_json
from coach_ext.core.schedules import RunPhase
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.manifest import Manifest, is_dataset
from coach_ext.data.task import Task
from coach_ext.data.transitions import OBSERVATION
from coach_ext.domains.acting import (
    ActingDomain,
    AnyActingDomain,
    Perturbation,
    RecordingEpisodes,
    RecordingJob,
    Recordings,
    Video,
)
from coach_ext.domains.town_evaluation import (
    TownEvaluation,
    evaluation_weathers,
    refuse_choosing_on_the_test,
    refuse_training_on_test_weathers,
)
from coach_ext.domains.town_recording import disturbing, plan_recording
from coach_ext.driving.roads.opendrive import load_town
from coach_ext.driving.roads.town import BUILT_IN_TOWNS, Town
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.environments.keyboard import ManualControl
from coach_ext.environments.loop import Actor, ActorSpec, Step
from coach_ext.filters.action import PedalFilter
from coach_ext.filters.observation import (
    ImageObservationSpace,
    ObservationCropFilter,
    ObservationFilter,
    ObservationRescaleToSizeFilter,
)
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.agent import AgentParameters, DemonstrationSettings
from coach_ext.parameters.driving import ALL_WEATHERS, OFFICIAL_SUITES, CarlaEnvironmentParameters, RecordingParameters
from coach_ext.parameters.evolution import EpisodeSummary
from coach_ext.parameters.schedule import PresetValidationParameters, ScheduleParameters
from coach_ext.parameters.visualization import VisualizationParameters
from coach_ext.policy.history import History, Places
from coach_ext.policy.saved import SavedPolicy
from coach_ext.policy.spec import PolicySpec
from coach_ext.simulator.facts import IDENTITY, check_traffic

if TYPE_CHECKING:
    from coach_ext.benchmarks.environment import DrivingEnvironment

_IDEAL_VIDEO_STEPS = 700
_OF_THE_BUILT_IN_SIMULATOR = ("scenery_layouts", "crossing_factor", "variety", "towns", "scenarios_per_km")


#: The fields of `RecordingParameters` that decide random episodes, and those that only a whole recording has.
_OF_RANDOM_EPISODES = ("weathers", "max_cars", "max_walkers", "scenarios_per_km", "any_weather")
_NOT_OF_ROUNDS = ("frames", "steering_noise_share", "steering_noise_peak", "pedal_noise_share", "straight_on_share")


def town_task(environment: CarlaEnvironmentParameters) -> Task:
    commands = ALL_COMMANDS_SPACE if environment.lane_change_commands else COMMAND_SPACE
    observations = environment.camera_spaces | {MEASUREMENTS: MEASUREMENT_SPACE, COMMAND: commands}
    return Task(observations | ({TARGET_POINT: TARGET_POINT_SPACE} if environment.target_point else {}), ACTION_SPACE)


class TownDomain(ActingDomain[Episode, EpisodeResult, "DrivingEnvironment"]):
    environment: CarlaEnvironmentParameters
    command, labels, delivers_stored_observations = COMMAND, LABELS, True

    def __init__(self, environment: CarlaEnvironmentParameters, visualization: VisualizationParameters) -> None:
        self.environment, self._visualization, self.task = environment, visualization, town_task(environment)
        self.backend, self.backend_name = BackendChoice.of(environment), environment.backend
        self.town, self.test_suite = _checked_town(environment, self.backend), environment.test_suite
        #: Which simulator answers. That of a server is known once `identify` has asked it.
        self._identity = IDENTITY
        if not environment.allow_braking:
            console.warn("allow_braking is False, so the braking that the policy learns is discarded. Set it to True.")
        if (tests := self.test_suite) and self.backend.has_one_town and suite_town(tests) is not self.evaluation_town:
            console.say(f"Note: a running 0.8 server has one town, so {tests.town} is left to `coach benchmark`.")
            self.test_suite = None

    def __str__(self) -> str:
        towns = ", ".join(dict.fromkeys(self.environment.recording.towns or [self.town.name]))
        return f"the built-in simulator ({towns})" if self.backend.name == "builtin" else self.town.name

    @property
    def evaluation_town(self) -> Town:
        return suite_town(self.environment.experiment_suite) if self.environment.experiment_suite else self.town

    def _town_of(self, phase: RunPhase | None) -> Town:
        return self.evaluation_town if phase is RunPhase.TEST else self.town

    def default_filters(self, agent: AgentParameters) -> dict[str, dict[str, ObservationFilter]]:
        """A whole frame is huge. So a network that names no camera sees each at the CoRL2017 dataset's size, and a
        depth or segmentation picture that it does not take is cut and shrunk as the colour picture of its view is.
        """
        embedders = agent.main_network.input_embedders_parameters if agent.main_network else {}
        cameras = {name: space for name, space in self.task.observations.items() if space.kind == "image"}
        unnamed = {name: space for name, space in cameras.items() if name not in embedders}
        if OBSERVATION in embedders:
            return {name: {"rescale": _rescale(88, 200, space)} for name, space in unnamed.items()}
        chains = agent.default_filters() | agent.input_filter.observation_filters
        entries = {
            space.view: Pipeline(space, chains.get(name, {})).stored
            for name, space in reversed(cameras.items())
            if space.is_colour_image
        }
        return {
            name: _filters_to(entries[space.view], space)
            for name, space in unnamed.items()
            if not space.is_colour_image and space.view in entries
        }

    def policy_spec(self, spec: PolicySpec) -> PolicySpec:
        if self._visualization.films and self.backend.name != "builtin" and CAMERA not in spec.pipelines:
            raise self._visualization.error(
                "", f"a server's videos show {CAMERA}, which the network does not take. Switch them off."
            )
        return replace(spec, pedals=PedalFilter(self.environment.allow_braking))

    def check(self, agent: AgentParameters, schedule: ScheduleParameters, target: PresetValidationParameters) -> None:
        shown, asked, usual = self._visualization, agent.demonstration_settings, DemonstrationSettings()
        refuse_unsupported(
            "the town does not offer this",
            UnsupportedOption(shown, "render", shown.render, "Save videos with -dm, or drive in it with --play"),
            UnsupportedOption(
                shown, "verbosity", shown.verbosity == "high", "A benchmark's measurements.csv has each step"
            ),
            UnsupportedOption(agent, "expert", asked.expert, "Record another driver with `coach collect --policy`"),
            UnsupportedOption(agent, "demonstration_frames", asked.frames != usual.frames, "Set env_params.recording"),
            UnsupportedOption(agent, "demonstration_noise", asked.noise, "Set env_params.recording"),
        )

    def ineffective_settings(self, agent: AgentParameters, records: bool) -> Iterator[IneffectiveSetting]:
        declared = self.environment
        if self.backend.name == "builtin" or (self.backend.name == "carla09" and not self.backend.script):
            yield IneffectiveSetting(declared, "quality", "only a server that is started for the run takes it.")
        if records:
            return
        used: set[str] = set()
        if agent.round_parameters:
            used.update(set(RecordingParameters.field_names()) - set(_NOT_OF_ROUNDS))
        if (
            agent.learns_by_acting
            or agent.algorithm.num_consecutive_playing_steps.num_steps
            or not declared.experiment_suite
        ):
            used.update(_OF_RANDOM_EPISODES)
        if not used and declared.experiment_suite:
            moves_suite = declared.experiment_suite.name in OFFICIAL_SUITES
            reason = "this run records nothing, and drives only in its suites' towns. Leave it out."
            yield IneffectiveSetting(declared, "level", reason, (OVERRIDE,) if moves_suite else (OVERRIDE, "-lvl"))
        reason = (
            "this run records no dataset of its own. Leave it out, or record with `coach collect` and train on that."
        )
        for name in RecordingParameters.field_names():
            if name not in used:
                yield IneffectiveSetting(declared.recording, name, reason)

    def check_training(self, agent: AgentParameters, schedule: ScheduleParameters, records: bool) -> None:
        if schedule.evaluation_steps.num_steps:
            refuse_choosing_on_the_test(self.environment)
        if records or agent.learns_by_acting or not self.environment.experiment_suite:
            refuse_training_on_test_weathers(self.environment)

    def with_own_history(self, history: History, agent: AgentParameters, schedule: ScheduleParameters) -> History:
        if agent.learns_by_acting or schedule.evaluation_steps.num_steps or self.test_suite:
            history.require_rate("This preset", 1 / STEP_SECONDS, "the town")
        recording, suite = self._recording, self.environment.experiment_suite
        weathers = list(ALL_WEATHERS if recording.any_weather else recording.weathers)
        places = history.places
        if agent.learns_by_acting:
            towns = recording.towns if agent.round_parameters and recording.towns else [self.town.name]
            places |= Places(list(towns), weathers)
        if schedule.chooses_by_evaluation:
            places |= Places([self.evaluation_town.name], list(evaluation_weathers(suite)) if suite else weathers)
        return replace(history, places=places)

    def versions(self) -> dict[str, Any]:
        return {
            "simulator version": IDENTITY.version if self.backend.name == "builtin" else None,
            "criteria version": CRITERIA_VERSION,
            "map_sha256": [self.town.digest, self.evaluation_town.digest],
        }

    def is_foreign(self, data_origin: str) -> bool:
        return is_foreign(data_origin, self._identity)

    def check_workers(self) -> None:
        self.backend.check_for_workers()

    def identify(self, log_folder: Path, data_origin: str) -> str:
        self._identity = self.backend.identify(self.evaluation_town, log_folder)
        warn_if_foreign(data_origin, self._identity)
        return self._identity.label

    def conditions(self, label: str) -> dict[str, Any]:
        declared = self.environment
        episodes = declared.experiment_suite or [
            declared.recording.weathers,
            declared.recording.max_cars,
            declared.recording.max_walkers,
        ]
        found = to_json(
            {"episodes": episodes, "allow_braking": declared.allow_braking, "quality": self.backend.quality}
        )
        return {"simulator": label, "map_sha256": self.evaluation_town.digest, **found}

    def open(
        self, pipelines: Mapping[str, Pipeline], phase: RunPhase | None, wanted_slots: int, log_folder: Path
    ) -> "DrivingEnvironment":
        environment = self.backend.open(self._town_of(phase), pipelines, wanted_slots, log_folder)
        environment.keeps_footage = bool(phase) and self._visualization.films
        return environment

    def random_episodes(self, seed: int, purpose: str) -> Iterator[Episode]:
        return random_episodes(self.town, self.environment.recording, seed, purpose, **self._route_options)

    @property
    def _route_options(self) -> dict[str, bool]:
        """A change of lane that nothing announces could not be learnt."""
        is_announced = self.environment.lane_change_commands or self.environment.target_point
        return {"from_spots": self.backend.starts_at_spots_only, "changes_lanes": is_announced}

    def _evaluation_tasks(self, seed: int) -> Iterator[tuple[str, Episode]]:
        """Endless. A suite's tasks take turns, last first, as suites run from easy to hard."""
        if (suite := self.environment.experiment_suite) is None:
            yield from zip(itertools.repeat("random routes"), self.random_episodes(seed, "evaluation"))
            return
        random = np.random.default_rng(seed)
        for repetition in itertools.count():
            planned = suite_episodes(suite, seed + repetition)
            planned = [entry for entry in planned if entry.episode.scene.weather not in suite.test_weathers]
            if not planned:
                refuse_choosing_on_the_test(self.environment)
            shuffled = sorted(
                (planned[index] for index in random.permutation(len(planned))), key=lambda entry: -entry.task_index
            )
            by_task = [list(group) for _, group in itertools.groupby(shuffled, lambda entry: entry.task_index)]
            for turn in itertools.zip_longest(*by_task):
                yield from ((entry.task, entry.episode) for entry in turn if entry)

    def evaluation_episodes(self, seed: int) -> Iterator[Episode]:
        for number, (_, episode) in enumerate(self._evaluation_tasks(seed)):
            yield replace(episode, patience_s=STALL_S, number=number)

    def shortened(self, episode: Episode, most_steps: int | None) -> Episode:
        limit_s = min(episode.time_limit_s, ((most_steps or np.inf) - 0.5) * STEP_SECONDS)
        return replace(episode, time_limit_s=limit_s, patience_s=STALL_S)

    def summary(self, result: EpisodeResult) -> EpisodeSummary:
        totals: dict[str, Any] = {"arrived": result.outcome == "arrived"} | count_infractions(result.trace)
        totals |= {name: getattr(result, name) for name in ("outcome", "completion", "progress_m", "red_lights")}
        return EpisodeSummary(result.reward, result.steps, [totals])

    def finished_in(self, step: Step[EpisodeResult], policy: Actor) -> list[EpisodeResult]:
        return finished_in(step, policy)

    def evaluation(self, label: str, results: list[EpisodeResult], seed: int) -> TownEvaluation:
        tasks = [task for task, _ in itertools.islice(self._evaluation_tasks(seed), len(results))]
        return TownEvaluation(label, results, self.evaluation_town, tasks)

    def check_compatibility(self, name: str, policy: SavedPolicy, spec: PolicySpec) -> SavedPolicy:
        check_drivable(name, policy, self.backend)
        return policy.with_rules_of(spec)

    def video(self, phase: RunPhase, result: EpisodeResult, label: str) -> Video:
        from coach_ext.benchmarks.video import shots_of
        from coach_ext.simulator.sensors.camera.weather import weather_of

        town, weather = self._town_of(phase), weather_of(result.episode.scene)
        return Video(shots_of(town, result), f"{town.name}, {weather.name} ({label})", 1 / STEP_SECONDS)

    def video_rank(self, result: EpisodeResult) -> tuple[float, ...]:
        return not result.episode.scene.cars, abs(result.steps - _IDEAL_VIDEO_STEPS)

    def final_test(self, policy: ActorSpec, folder: Path, seed: int) -> list[BenchmarkResult]:
        if not self.test_suite:
            return []
        from coach_ext.benchmarks.runner import run_suites

        suites = by_town(self.test_suite)
        console.say(f"Testing the best policy in {', '.join(str(suite.town) for suite in suites)}.")
        print_results(results := run_suites(folder, suites, policy, self.backend, seed))
        return results

    def expert(self, named: Any) -> ActorSpec:
        driver = find_driver(named or self.environment.recording.expert, self.backend)
        return driver if named else replace(driver, name=f"the {driver.name.replace('_', ' ')}")

    def default_job(self, pipelines: dict[str, Pipeline], settings: DemonstrationSettings) -> RecordingJob:
        return RecordingJob(pipelines, self.environment.recording.frames, 0)

    def holds_own_data(self, path: Path) -> bool:
        """That is anything but a recording of our experts in the built-in simulator, which a preset can make."""
        if not is_dataset(path):
            return False
        manifest = Manifest.read(path)
        source = manifest.source
        is_ours = source.get("label") == IDENTITY.label and source.get("driver") in ("expert", "cautious_expert")
        return bool(manifest.parts) and not is_ours

    def default_recorder(self, path: Path) -> tuple[AnyActingDomain, Path]:
        builtin = copy.copy(self)
        builtin.backend = BackendChoice()
        return builtin, path

    @property
    def _recording(self) -> RecordingParameters:
        """The preset's, without what this backend cannot do."""
        if self.backend.name == "builtin":
            return self.environment.recording
        defaults = {name: getattr(RecordingParameters, name) for name in _OF_THE_BUILT_IN_SIMULATOR}
        return replace(self.environment.recording, **defaults)

    def _noise(self, job: RecordingJob) -> RecordingParameters:
        """A student's own mistakes take the place of noise."""
        return self._recording.without_noise() if job.student else self._recording

    @property
    def recordings(self) -> "_TownRecordings":
        return _TownRecordings(self)

    def manual_control(self, pipelines: dict[str, Pipeline], seed: int, folder: Path) -> ManualControl:
        from coach_ext.domains.town_manual import TownManualControl

        return TownManualControl(self.town, self.backend, pipelines, lambda: self.random_episodes(seed, "play"), folder)


class _TownRecordings(Recordings[Episode, EpisodeResult, "DrivingEnvironment"]):
    def __init__(self, domain: TownDomain) -> None:
        self._domain = domain

    def episodes(self, job: RecordingJob, frame_bytes: int) -> RecordingEpisodes:
        recording = self._domain._recording
        declared = self._domain.environment.recording
        reason = "only the built-in simulator has it. Leave it out."
        for name in _OF_THE_BUILT_IN_SIMULATOR:
            if getattr(declared, name) != getattr(recording, name):
                if not job.student:  # Beside rounds, it has its effect on the default dataset.
                    refuse_overridden([IneffectiveSetting(declared, name, reason)])
                console.say(f"Note: `{name}` is a setting of the built-in simulator, and has no effect on a server.")
        on_server = self._domain.backend.name != "builtin"
        return plan_recording(
            self._domain.town, recording, job, frame_bytes, self._domain._route_options, on_server=on_server
        )

    def source(self, job: RecordingJob, environment: Any = None) -> dict[str, Any]:
        source = dataclasses.asdict(environment.backend.identity if environment else IDENTITY)
        source |= {
            "town": self._domain.town.name,
            "driver": self._domain.environment.recording.expert,
            "seed": job.seed,
        }
        source |= {
            name: value for name, value in to_json(self._domain._noise(job)).items() if name not in ("class", "frames")
        }
        if self._domain.town.name not in BUILT_IN_TOWNS or self._domain.town is not load_town(self._domain.town.name):
            source["map_sha256"] = (
                self._domain.town.digest
            )  # The simulator's version stands for the maps that come with it.
        return source | ({"pupil": job.student.name, "teacher_share": job.expert_share} if job.student else {})

    def perturbation(self, job: RecordingJob, environment: Any, random: np.random.Generator) -> Perturbation:
        return disturbing(environment, self._domain._noise(job), job.expert_share)

    def check(self, expert: ActorSpec, environment: Any) -> None:
        if expert.step_s:
            raise InputError(f"{expert.name} acts at 20 Hz, and recordings have 10. Wrap it as a driver class.")
        warn_if_foreign(expert.data_origin, environment.backend.identity)

    def labeller(self, environment: Any) -> Callable[[np.ndarray], Batch]:
        from coach_ext.driving.experts.pilots import Expert

        return Expert(environment, self._domain.environment.recording.expert).labels

    def outcome(self, results: list[EpisodeResult]) -> str:
        """Episodes are cut short, so few arrive. The distance shows a driver that is safe only because it stands."""
        clean = rate(sum(not result.outcome.startswith("collided") for result in results), len(results))
        is_noisy = self._domain.environment.recording != self._domain.environment.recording.without_noise()
        metres = np.mean([item.progress_m for item in results])
        red_lights = sum(item.red_lights for item in results)
        outcome = (
            f"success, as an episode without a collision, was {clean}. On average it got {metres:.0f} m along its "
            f"route before the episode ended or was cut, and it ran {red_lights} red lights in all"
        )
        if is_noisy:
            outcome += ". Noise disturbed its controls, so use `coach benchmark` to judge the driver itself"
        return outcome


def _checked_town(environment: CarlaEnvironmentParameters, backend: BackendChoice) -> Town:
    for suite in filter(None, (environment.experiment_suite, environment.test_suite)):
        for part in by_town(suite):
            check_suite(part, backend)
    for name in environment.recording.towns or ():
        if name not in BUILT_IN_TOWNS:
            raise environment.recording.error("towns", unknown_name("town", name, BUILT_IN_TOWNS))
    default = environment.experiment_suite.town if environment.experiment_suite else "Town01"
    try:
        town = load_town(environment.level or default)
        backend.check(town, [])
    except InputError as error:
        raise environment.error("level", str(error)) from None
    try:
        check_traffic(town, environment.recording.max_cars, environment.recording.max_walkers)
    except InputError as error:
        raise environment.recording.error("max_cars", str(error)) from None
    return town


def _rescale(height: int, width: int, space: Space) -> ObservationFilter:
    return ObservationRescaleToSizeFilter(ImageObservationSpace((height, width, space.shape[2])))


def _filters_to(picture: Space, whole: Space) -> dict[str, ObservationFilter]:
    """Those that give `whole` the view and the size of `picture`."""
    edges = cast(Any, whole.view).locate(picture.view)
    top, bottom, left, right = (round(edge * whole.shape[index // 2]) for index, edge in enumerate(edges))
    crop = ObservationCropFilter((top, left, 0), (bottom, right, -1))
    return {"crop": crop, "rescale": _rescale(picture.shape[0], picture.shape[1], whole)}
