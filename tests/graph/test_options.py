"""The effects of the environment's, the exploration's and the video options, without training."""

import dataclasses

import numpy as np
import pytest

import coach_ext as coach
from coach_ext import RunPhase, load_preset
from coach_ext.benchmarks.record import Score
from coach_ext.core.driving_spaces import ACTION_SPACE
from coach_ext.environments.exploration import NoisyActor
from coach_ext.graph.manager import plan_of
from coach_ext.graph.run import Videos, evaluate
from coach_ext.policy.saved import SavedPolicy, read_policy
from tests.support import TINY_PRESET, Constant


def evaluated(run, overrides="", length=None):
    plan = plan_of(load_preset(TINY_PRESET, overrides))
    return evaluate(plan, read_policy(run), length or coach.EnvironmentEpisodes(1), seed=0, log_folder=run)


def test_evaluation_counts_episodes_or_steps(run):
    assert len(evaluated(run, length=coach.EnvironmentEpisodes(3)).results) == 3
    lengths = [len(result.trace) for result in evaluated(run, length=coach.EnvironmentSteps(50)).results]
    assert sum(lengths[:-1]) < 50 <= sum(lengths)


def test_evaluation_leaves_the_test_weathers_out(run):
    found = evaluated(run, "env_params.experiment_suite.test_weathers=[4, 14]", coach.EnvironmentEpisodes(4))
    assert {result.weather for result in found.results} == {1}


def test_without_a_suite_the_level_is_driven_at_random(run):
    found = evaluated(run, "env_params.experiment_suite=None; env_params.level='Town01'")
    assert {(result.town, result.listing.task) for result in found.results} == {("Town01", "")}


def test_evaluation_noise(run):
    steering = [
        evaluated(run, f"agent_params.exploration.evaluation_noise={noise}").results[0].trace["steer"]
        for noise in (0, 0.2)
    ]
    assert np.diff(steering[1]).std() > 4 * np.diff(steering[0]).std()


@pytest.mark.parametrize(("relative", "deviation"), [(True, 0.2), (False, 0.1)])
def test_noise_follows_its_schedule(relative, deviation):
    schedule, slots = coach.LinearSchedule(0.1, 0, 4000), np.arange(2000)
    actor = NoisyActor(Constant(0, 0.5, 0), ACTION_SPACE, schedule, np.random.default_rng(0), relative=relative)
    assert [actor.act({}, slots)[:, 0].std() for _ in range(3)] == pytest.approx(
        [deviation, deviation / 2, 0], abs=0.01
    )


def test_allow_braking_travels_with_the_policy(run):
    for allowed in (True, False):
        spec = plan_of(load_preset(TINY_PRESET, f"env_params.allow_braking={allowed}")).spec
        spec = type(spec).from_json(spec.to_json())
        assert spec.pedals.apply({"action": np.array([[0, 0, 1.0]])}, None, spec.spaces)[0][0, 2] == allowed
        assert SavedPolicy(spec, read_policy(run).model).digest != read_policy(run).digest


def test_cameras_and_their_size():
    plan = plan_of(
        load_preset(
            TINY_PRESET,
            "env_params.cameras=['forward_camera', 'depth']; env_params.camera_height=520; env_params.camera_width=700",
        )
    )
    assert (plan.pipelines["depth"].raw.shape, plan.pipelines["depth"].output.shape) == ((520, 700, 1), (11, 25, 1))
    assert list(plan.spec.pipelines) == ["forward_camera", "measurements", "high_level_command"]


@pytest.mark.parametrize(
    ("rules", "filmed"),
    [
        ([], [0.9, 0.2, 0.1, 0.5, 0.5]),
        ([coach.SelectedPhaseOnlyDumpFilter([RunPhase.TRAIN])], [0.9]),
        ([coach.MaxDumpFilter()], [0.9]),
        ([coach.SelectedPhaseOnlyDumpFilter(RunPhase.TEST), coach.MaxDumpFilter()], [0.2, 0.5]),
        ([coach.EveryNEpisodesDumpFilter(2)], [0.2, 0.5]),
    ],
)
def test_video_rules(tmp_path, run, monkeypatch, rules, filmed):
    found, names = evaluated(run), []
    monkeypatch.setattr("coach_ext.graph.run.write_video", lambda path, *rest: names.append(path.stem))
    visualization = coach.VisualizationParameters(dump_mp4=True, video_dump_filters=rules)
    plan = dataclasses.replace(plan_of(load_preset(TINY_PRESET)), visualization=visualization)
    camera = Videos(plan, tmp_path, "")
    for phase, rewards in ((RunPhase.TRAIN, [0.9]), (RunPhase.TEST, [0.1, 0.2]), (RunPhase.TEST, [0.5, 0.5])):
        camera.offer(
            phase,
            [dataclasses.replace(found.results[0], score=Score(reward=reward)) for reward in rewards],
            0,
        )
    assert [float(name.rpartition("-")[2]) for name in names] == filmed
