"""The town as a domain: its checks, the episodes in which drivers are trained and evaluated, and their final test."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.corl2017.criteria import STALL_S
from coach_ext.benchmarks.drivers.finding import (
    SCRIPTED,
    check_drivable,
    find_driver,
    finished_in,
    is_foreign,
    warn_if_foreign,
)
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.events import RED_LIGHT
from coach_ext.benchmarks.protocol import CRITERIA_VERSION
from coach_ext.benchmarks.protocols import FAMILIES, for_practice
from coach_ext.benchmarks.random_episodes import RandomEpisodes, check_towns
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.benchmarks.suite_plan import suite_town
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.benchmarks.tables import print_results
from coach_ext.core import console
from coach_ext.core.cars import CarName, other_car_note
from coach_ext.core.command_timing import CommandTiming
from coach_ext.core.declared import IneffectiveSetting, UnsupportedOption, refuse_overridden, refuse_unsupported
from coach_ext.core.driving_spaces import CAMERA, COMMAND, LABELS
from coach_ext.core.errors import InputError
from coach_ext.core.origins import OVERRIDE
from coach_ext.core.plain import to_json
from coach_ext.core.schedules import RunPhase
from coach_ext.core.score_labels import score_label
from coach_ext.data.manifest import Manifest, is_dataset
from coach_ext.domains.acting import ActingDomain, AnyActingDomain, RecordingJob, Video
from coach_ext.domains.town.evaluation import (
    TownEvaluation,
    episodes_in_turn,
    evaluation_weathers,
    refuse_choosing_on_the_test,
    refuse_training_on_test_weathers,
)
from coach_ext.domains.town.listed_routes import OF_LISTED_ROUTES, ListedRecordings, ListedRoutes
from coach_ext.domains.town.observations import default_camera_filters, town_task
from coach_ext.domains.town.recordings import OTHER_TEACHER, TownRecordings, possible_recording
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.roads.town import Town
from coach_ext.driving.weathers import weather_of
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.environments.keyboard import ManualControl
from coach_ext.environments.loop import Actor, ActorSpec, Step
from coach_ext.filters.action import PedalFilter
from coach_ext.filters.observation import ObservationFilter
from coach_ext.filters.pipeline import Pipeline, is_privileged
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
#: The fields of `RecordingParameters` that decide random episodes, and those that only a whole recording has.
_OF_RANDOM_EPISODES = (
    "weathers",
    "max_cars",
    "max_walkers",
    "scenarios_per_km",
    "scenario_types",
    "bubble_share",
    "any_weather",
    "protocol",
)
_NOT_OF_ROUNDS = ("frames", "steering_noise_share", "steering_noise_peak", "pedal_noise_share", "straight_on_share")


class TownDomain(ActingDomain[Episode, EpisodeRecord, "DrivingEnvironment"]):
    environment: CarlaEnvironmentParameters
    command = COMMAND
    labels = LABELS
    delivers_stored_observations = True

    def __init__(self, environment: CarlaEnvironmentParameters, visualization: VisualizationParameters) -> None:
        self.environment = environment
        self.task = town_task(environment)
        self.backend = BackendChoice.of(environment)
        self.backend_name = environment.backend
        self.town = _checked_town(environment, self.backend)
        self.test_suite = environment.test_suite
        self._visualization = visualization
        #: Which simulator answers. That of a server is known once `identify` has asked it.
        self._identity = IDENTITY
        #: That of the run's policy, once `with_own_history` or `check_compatibility` has been shown it.
        self._command_timing: CommandTiming | None = None
        #: Whether the run's policy works any car's controls, once `policy_spec` has been shown it.
        self._has_follower = False
        self._is_privileged = False
        #: The routes that take the place of made-up ones in its recordings.
        self._listed: ListedRoutes | None = None
        if not environment.allow_braking:
            console.warn("allow_braking is False, so the braking that the policy learns is discarded. Set it to True.")
        if self.test_suite and self.backend.has_one_town and suite_town(self.test_suite) is not self.evaluation_town:
            console.say(
                f"Note: a running 0.8 server has one town, so {self.test_suite.town} is left to `coach benchmark`."
            )
            self.test_suite = None

    def __str__(self) -> str:
        if self.backend.can.has_servers:
            return self.town.name
        towns = ", ".join(dict.fromkeys(self.environment.recording.towns or [self.town.name]))
        return f"{self.backend.kind.title} ({towns})"

    @property
    def evaluation_town(self) -> Town:
        return suite_town(self.environment.experiment_suite) if self.environment.experiment_suite else self.town

    def _town_of(self, phase: RunPhase | None) -> Town:
        return self.evaluation_town if phase is RunPhase.TEST else self.town

    def default_filters(self, agent: AgentParameters) -> dict[str, dict[str, ObservationFilter]]:
        return default_camera_filters(self.task, agent)

    def policy_spec(self, spec: PolicySpec) -> PolicySpec:
        if self._visualization.films and self.backend.can.has_servers and CAMERA not in spec.pipelines:
            reason = f"a server's videos show {CAMERA}, which the network does not take. Switch them off."
            raise self._visualization.error("", reason)
        self._has_follower = spec.has_follower
        self._is_privileged = is_privileged(spec.pipelines)
        return replace(spec, pedals=PedalFilter(self.environment.allow_braking))

    def check(self, agent: AgentParameters, schedule: ScheduleParameters, target: PresetValidationParameters) -> None:
        shown = self._visualization
        asked = agent.demonstration_settings
        has_own_length = asked.frames != DemonstrationSettings().frames
        refuse_unsupported(
            "the town does not offer this",
            UnsupportedOption(shown, "render", shown.render, "Save videos with -dm, or drive in it with --play"),
            UnsupportedOption(
                shown, "verbosity", shown.verbosity == "high", "A benchmark's measurements.csv has each step"
            ),
            UnsupportedOption(agent, "expert", asked.expert, "Set env_params.recording.expert"),
            UnsupportedOption(agent, "demonstration_frames", has_own_length, "Set env_params.recording"),
            UnsupportedOption(agent, "demonstration_noise", asked.noise, "Set env_params.recording"),
        )
        try:
            find_driver(self.environment.recording.expert, self.backend)
        except InputError as error:
            raise self.environment.recording.error("expert", str(error)) from None

    def ineffective_settings(self, agent: AgentParameters, records: bool) -> Iterator[IneffectiveSetting]:
        declared = self.environment
        if not self.backend.applies_quality:
            yield IneffectiveSetting(declared, "quality", "only a server that is started for the run takes it.")
        if records:
            return
        used: set[str] = set()
        if agent.round_parameters:
            used.update(set(RecordingParameters.field_names()) - set(_NOT_OF_ROUNDS))
        plays = agent.learns_by_acting or agent.algorithm.num_consecutive_playing_steps.num_steps
        if plays or not declared.experiment_suite:
            used.update(_OF_RANDOM_EPISODES)
        if not used and declared.experiment_suite:
            level_flag_moves_suite = declared.experiment_suite.name in OFFICIAL_SUITES
            reason = "this run records nothing, and drives only in its suites' towns. Leave it out."
            yield IneffectiveSetting(
                declared, "level", reason, (OVERRIDE,) if level_flag_moves_suite else (OVERRIDE, "-lvl")
            )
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
        """From here on, the domain's episodes have the command timing of the history that it returns."""
        if agent.learns_by_acting or schedule.evaluation_steps.num_steps or self.test_suite:
            history.require_rate("This preset", 1 / STEP_SECONDS, "the town")
        recording = possible_recording(self.environment.recording, self.backend)
        weathers = list(ALL_WEATHERS if recording.any_weather else recording.weathers)
        places = history.places
        self._command_timing = history.command_timing
        if agent.learns_by_acting:
            towns = recording.towns if agent.round_parameters and recording.towns else [self.town.name]
            places |= Places(list(towns), weathers)
            self._command_timing = history.command_timing or self._routes().protocol.command_timing
            history = replace(history, car=history.car or self._routes().protocol.world_rules.car)
        if schedule.evaluation_steps.num_steps and not self._has_follower:
            self._warn_of_other_car("The policy", history.car)
        if schedule.chooses_by_evaluation:
            suite = self.environment.experiment_suite
            evaluated_weathers = list(evaluation_weathers(suite)) if suite else weathers
            places |= Places([self.evaluation_town.name], evaluated_weathers)
        return replace(history, places=places, command_timing=self._command_timing)

    def _warn_of_other_car(self, name: str, learnt: CarName | None) -> None:
        """Warn if a driver that knows only the `learnt` car is evaluated in another."""
        other_car = other_car_note(name, learnt, next(self.evaluation_episodes(0)).scene.rules.car)
        if other_car:
            console.warn(other_car)

    def check_compatibility(self, name: str, policy: SavedPolicy, spec: PolicySpec) -> SavedPolicy:
        """From here on, the domain's episodes have this policy's command timing."""
        check_drivable(name, policy, self.backend)
        self._command_timing = policy.spec.history.command_timing
        self._is_privileged = is_privileged(policy.spec.pipelines)
        self._warn_of_other_car(name, policy.spec.only_car)
        return policy.with_rules_of(spec)

    def versions(self) -> dict[str, object]:
        identity = self.backend.kind.identity
        return {
            "simulator version": identity.version if identity else None,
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
        return score_label(self._identity.label, is_privileged=self._is_privileged)

    def conditions(self, label: str) -> dict[str, object]:
        declared = self.environment
        recording = declared.recording
        episodes = declared.experiment_suite or [recording.weathers, recording.max_cars, recording.max_walkers]
        return {
            "simulator": label,
            "map_sha256": self.evaluation_town.digest,
            "episodes": to_json(episodes),
            "allow_braking": declared.allow_braking,
            "quality": self.backend.servers.quality,
        }

    def open(
        self, pipelines: Mapping[str, Pipeline], phase: RunPhase | None, wanted_slots: int, log_folder: Path
    ) -> "DrivingEnvironment":
        environment = self.backend.open(self._town_of(phase), pipelines, wanted_slots, log_folder)
        environment.keeps_footage = bool(phase) and self._visualization.films
        return environment

    def _routes(self, *, collision_ends: bool = False) -> RandomEpisodes:
        declared = self.environment
        return RandomEpisodes(
            for_practice(FAMILIES[declared.recording_protocol], collision_ends=collision_ends),
            declared.recording,
            from_spots=not self.backend.can.starts_anywhere,
            # A change of lane that nothing announces could not be learnt.
            changes_lanes=declared.lane_change_commands or declared.target_point or bool(declared.sensors),
        )

    def random_episodes(self, seed: int, purpose: str) -> Iterator[Episode]:
        for episode in self._routes().series(self.town, seed, purpose):
            yield replace(episode, command_timing=self._command_timing)

    def evaluation_episodes(self, seed: int) -> Iterator[Episode]:
        if self.environment.experiment_suite:
            episodes = episodes_in_turn(self.environment, seed)
        else:
            episodes = self.random_episodes(seed, "evaluation")
        for number, episode in enumerate(episodes):
            yield replace(episode, patience_s=STALL_S, number=number, command_timing=self._command_timing)

    def shortened(self, episode: Episode, most_steps: int | None) -> Episode:
        limit_s = min(episode.time_limit_s, ((most_steps or math.inf) - 0.5) * STEP_SECONDS)
        return replace(episode, time_limit_s=limit_s, patience_s=STALL_S)

    def summary(self, result: EpisodeRecord) -> EpisodeSummary:
        totals = {
            "arrived": result.score.success,
            **{name: count for name, count in result.infractions.items() if name != RED_LIGHT.name},
            "outcome": result.outcome,
            "completion": result.completion,
            "progress_m": result.progress_m,
            "red_lights": result.count(RED_LIGHT),
        }
        return EpisodeSummary(result.reward, result.steps, [totals])

    def finished_in(self, step: Step[EpisodeRecord], policy: Actor) -> list[EpisodeRecord]:
        return finished_in(step, policy)

    def evaluation(self, label: str, results: list[EpisodeRecord]) -> TownEvaluation:
        return TownEvaluation(label, results, self.evaluation_town)

    def video(self, phase: RunPhase, result: EpisodeRecord, label: str) -> Video:
        from coach_ext.benchmarks.filming import shots_of  # It loads kernels.

        assert result.setup
        town = self._town_of(phase)
        caption = f"{town.name}, {weather_of(result.setup.scene).name} ({label})"
        return Video(shots_of(town, result), caption, 1 / STEP_SECONDS)

    def video_rank(self, result: EpisodeRecord) -> tuple[float, ...]:
        """An episode with traffic makes a better video than one without, and then one of about a minute does."""
        has_traffic = bool(result.setup and result.setup.scene.cars)
        return not has_traffic, abs(result.steps - _IDEAL_VIDEO_STEPS)

    def final_test(self, policy: ActorSpec, folder: Path, seed: int) -> list[BenchmarkResult]:
        if not self.test_suite:
            return []
        from coach_ext.benchmarks.runner import run_suites  # It loads kernels.

        suites = suite_plan(self.test_suite).by_town()
        console.say(f"Testing the best policy in {', '.join(str(suite.town) for suite in suites)}.")
        results = run_suites(folder, suites, policy, self.backend, seed)
        print_results(results)
        return results

    def expert(self, named: object) -> ActorSpec:
        driver = find_driver(named or self.environment.recording.expert, self.backend)
        if driver.name in SCRIPTED:
            return replace(driver, name=f"the {driver.name.replace('_', ' ')}")
        if named or driver.is_fully_known:
            return driver
        from coach_ext.benchmarks.drivers.teacher import with_probed_digest  # It loads kernels.

        return with_probed_digest(driver, self.town, next(self.random_episodes(0, "probe")))

    def ready(self, driver: ActorSpec) -> ActorSpec:
        if not driver.prepare:
            return driver
        # No recorded episode has this number, so each gets an agent that is set up for its own route.
        return driver.ready_for(self.town, [replace(next(self.random_episodes(0, "probe")), number=-1)])

    def on_routes(self, listed: ListedRoutes) -> "TownDomain":
        """Return the same domain, whose recordings are made on these routes."""
        if len(listed.town_keys) > 1 and not self.backend.can.varies_scenes:
            raise InputError(f"{self.backend.kind.title} records one town at a time. Say which with --town.")
        reason = "the routes bring their own worlds. Leave it out."
        unused = [name for name in RecordingParameters.field_names() if name not in OF_LISTED_ROUTES]
        refuse_overridden(IneffectiveSetting(self.environment.recording, name, reason) for name in unused)
        domain = copy.copy(self)
        domain.town = load_town(listed.town_keys[0])
        domain._listed = listed
        return domain

    @property
    def recordings(self) -> TownRecordings:
        routes = self._routes(collision_ends=True)
        if self._listed:
            return ListedRecordings(self.environment, self.backend, routes, self._listed, needs_plan=self._has_follower)
        return TownRecordings(self.environment, self.town, self.backend, routes, needs_plan=self._has_follower)

    def default_job(self, pipelines: dict[str, Pipeline], settings: DemonstrationSettings) -> RecordingJob:
        return RecordingJob(pipelines, self.environment.recording.frames, 0)

    def holds_own_data(self, path: Path) -> bool:
        """That is anything but a recording in the built-in simulator such as a preset makes."""
        if not is_dataset(path):
            return False
        manifest = Manifest.read(path)
        source = manifest.source
        declared = source.get("expert", "expert")
        has_teacher = source.get("driver") in ("expert", "cautious_expert", declared) or declared == OTHER_TEACHER
        is_ours = source.get("label") == IDENTITY.label and has_teacher and not source.keys() & {"pupil", "suite"}
        return bool(manifest.parts) and not is_ours

    def default_recorder(self, path: Path) -> tuple[AnyActingDomain, Path]:
        builtin = copy.copy(self)
        builtin.backend = BackendChoice()
        return builtin, path

    def manual_control(self, pipelines: dict[str, Pipeline], seed: int, folder: Path) -> ManualControl:
        from coach_ext.domains.town.manual import TownManualControl  # It loads kernels.

        routes = self._routes(collision_ends=True)
        return TownManualControl(
            self.town, self.backend, pipelines, lambda: routes.series(self.town, seed, "play"), folder
        )


def _checked_town(environment: CarlaEnvironmentParameters, backend: BackendChoice) -> Town:
    """Return the town of training. Raises InputError unless it and the suites' towns can be driven as declared."""
    recording = environment.recording
    for suite in filter(None, (environment.experiment_suite, environment.test_suite)):
        for part in suite_plan(suite).by_town():
            suite_plan(part).check(backend)
    check_towns(recording)
    default = environment.experiment_suite.town if environment.experiment_suite else "Town01"
    try:
        town = load_town(environment.level or default)
        backend.check(town, [])
    except InputError as error:
        raise environment.error("level", str(error)) from None
    try:
        check_traffic(town, recording.max_cars, recording.max_walkers)
    except InputError as error:
        raise recording.error("max_cars", str(error)) from None
    return town
