"""Drives an episode for the viewer, or for a plain video of it."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.corl2017.protocols import CORL2017
from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.record import ARRIVED, EpisodeRecord, Listing, controls_of
from coach_ext.core.driving_spaces import COMMAND, MEASUREMENTS, ROUTE_AHEAD
from coach_ext.core.errors import InputError
from coach_ext.core.predicted_plan import predicted_plans
from coach_ext.core.spaces import Batch
from coach_ext.core.video import Shot
from coach_ext.driving import viewer
from coach_ext.driving.experts.drivers import Expert
from coach_ext.driving.roads.town import Town
from coach_ext.driving.weathers import weather_of
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.environments.loop import Actor, predictions_of
from coach_ext.filters.pipeline import Pipeline

#: The one slot in which an episode is filmed.
ONE_SLOT = np.zeros(1, int)
#: An infraction is announced for so many steps, and the last frame stands for so many.
_ALARM_STEPS = 15
_CLOSING_FRAMES = 15


def screen_shot(observations: Batch, controls: np.ndarray) -> Shot:
    """Return the shot of slot 0, whose observations must have the viewer's screen."""
    image = observations[viewer.SCREEN_NAME][0]
    return viewer.driving_shot(image, int(observations[COMMAND][0]), float(observations[MEASUREMENTS][0, 0]), controls)


def title_of(number: int, listing: Listing) -> str:
    """Return what a video calls an episode."""
    return f"Route {listing.route_name}" if listing.route_id else f"Episode {number}, {listing.task}"


def _moment(
    environment: DrivingEnvironment,
    actor: Actor,
    shot: Shot,
    inputs: list[np.ndarray],
    title: str,
    record: EpisodeRecord | None,
) -> viewer.Moment:
    """Return what the viewer shows of slot 0. `record` is that of an episode which has ended."""
    referee = environment.referees[0]
    drive = referee.drive
    infractions = [event for event in drive.events if event.kind.role == "infraction"]
    alarms = [event.kind.words for event in infractions if drive.steps - (event.step or 0) < _ALARM_STEPS]
    news = list(dict.fromkeys(alarms))
    if record:
        news.append(record.outcome.replace("_", " "))
    weather = weather_of(referee.episode.scene).name
    world = environment.world(0)
    expert = Expert(environment)
    plans = None if record else predicted_plans(predictions_of(actor), 1)
    return viewer.Moment(
        shot=shot,
        caption=f"{environment.town.name}, {weather} ({environment.backend.identity.label})",
        title=f"{title}, {drive.seconds:.1f} s",
        scenario=drive.scenario,
        world=world,
        navigator=referee.navigator,
        inputs=inputs,
        expert=expert.decide(0),
        expert_path=expert.labels(ONE_SLOT)[ROUTE_AHEAD][0],
        predicted=None if plans is None else plans[0],
        infractions=Counter(event.kind.words for event in infractions),
        news=news,
        is_good_news=not alarms and record is not None and record.outcome == ARRIVED,
    )


def ends_too_early(seconds: float) -> InputError:
    return InputError(f"The episode ends after {seconds:.1f} s. Give an earlier --from.")


def viewer_frames(
    environment: DrivingEnvironment,
    actor: Actor,
    inputs: Mapping[str, Pipeline],
    title: str,
    steps: int | None = None,
    first_step: int = 0,
) -> Iterator[np.ndarray]:
    """Drive the episode that is under way in slot 0 to its end, or for so many steps, and yield the viewer's frames.

    The steps before `first_step` are not shown. Raises InputError if the episode ends within them.
    """
    readers = {
        name: pipeline.reader(pipeline.stored) for name, pipeline in inputs.items() if pipeline.raw.kind == "image"
    }
    steps_per_frame = round(STEP_SECONDS / environment.episode(0).scene.step_s)  # Videos keep their rate.
    actions = np.zeros((1, 3))
    record = None
    for step in itertools.count():
        observations = environment.observe(ONE_SLOT)
        pictures = [read(observations[name])[0] for name, read in readers.items()]
        is_over = record is not None or step == steps
        if not is_over:
            seen = {name: values for name, values in observations.items() if name != viewer.SCREEN_NAME}
            actions = actor.act(seen, ONE_SLOT)
        if is_over and step <= first_step:
            raise ends_too_early(environment.referees[0].drive.seconds)
        if record or (step >= first_step and step % steps_per_frame == 0):
            shot = screen_shot(observations, actions[0])
            frame = viewer.draw(_moment(environment, actor, shot, pictures, title, record))
            yield from [frame] * (_CLOSING_FRAMES if record else 1)
        if is_over:
            return
        record = environment.step(ONE_SLOT, actions).get(0)


def shots_of(town: Town, record: EpisodeRecord) -> Iterator[Shot]:
    """Yield an episode's shots: from the pictures that a server sent, or else by playing it back in our simulator."""
    assert record.trace is not None and record.setup
    controls = controls_of(record.trace)
    if record.footage:
        for filmed, step_controls in zip(record.footage, controls, strict=False):
            image = cv2.imdecode(np.frombuffer(filmed.jpeg, np.uint8), cv2.IMREAD_COLOR)
            yield viewer.driving_shot(image, filmed.command, filmed.speed_mps, step_controls)
        return
    setup = record.setup
    unjudged = replace(CORL2017, world_rules=setup.scene.rules, criteria=())
    with BackendChoice().open(town, viewer.SCREEN, 1, Path()) as environment:
        environment.begin(0, Episode(unjudged, setup.scene, setup.goal, math.inf, command_timing=setup.command_timing))
        for step_controls in controls:
            yield screen_shot(environment.observe(ONE_SLOT), step_controls)
            environment.step(ONE_SLOT, step_controls[None])
