"""Any driver as a teacher: in the vector environment, in `collect`, in a preset's recording and in DAgger's rounds."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import coach_ext
from coach_ext import Camera, InputError, LeaderboardSuite, Objects, PathFollower, RunError
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.folder import read_benchmark
from coach_ext.domains.town.listed_routes import ListedRoutes
from tests.driving.test_leaderboard import STREET, THROUGH, route_file, scenario
from tests.driving.test_leaderboard_agents import AGENT
from tests.support import DAGGER_LINES, TINY_PRESET, coach, refusal, tiny_preset_with, train

TOWN = "coach_ext/Town-v0"
SMALL = {"front": Camera(height=8, width=16)}
#: In Town01: 560 m round two corners.
LONG = ((100, 133.5, 0), (334.8, 185, 0), (250, 326.6, 0), (150, 326.6, 0))
TEACHER_FILE = """
from pathlib import Path
import coach_ext

class Teacher:
    sensors = {"forward_camera": coach_ext.Objects(count=2)}

    def act(self, observation):
        assert observation["forward_camera"].shape[1] == 8
        return 0.0, float(Path("weights.txt").read_text()), 0.0
"""


class Planner:
    """It follows the route at 3 m/s, one metre to the left."""

    sensors = {"objects": Objects(count=1)}  # noqa: RUF012

    def act_batch(self, observations):
        path = observations["objects"][:, :10, 1:3] - (0, 1)
        wanted = np.full(len(path), 3.0)
        action = PathFollower().follow(path, wanted, observations["measurements"])
        return {"action": action, "path": path, "wanted_speed": wanted}


class Counter:
    """Its throttle counts the steps of its episode."""

    cameras = ()

    def reset(self):
        self.steps = 0

    def act(self, observation):
        self.steps += 1
        return 0, self.steps / 1000, 0


class Creeper:
    cameras = SMALL

    def act(self, observation):
        return 0, 0.5, 0


def crossing(x=150):
    return f"<scenarios>{scenario('DynamicObjectCrossing', x)}</scenarios>"


def source_of(folder):
    return json.loads(Path(folder, "manifest.json").read_text())["source"]


def test_the_vector_environment_drives_a_suite_with_its_scenarios_and_events():
    routes = route_file((STREET, f"<scenarios>{scenario('ParkedObstacleTwoWays')}</scenarios>"))
    cars = gymnasium.make_vec(TOWN, 2, suite=routes, sensors=SMALL, target_point=True)
    observations, infos = cars.reset(seed=0)
    assert observations in cars.observation_space
    assert observations.keys() == {"front", "target_point", "measurements", "high_level_command"}
    events = [[], []]
    scenarios = set()
    hits = np.zeros(2, bool)
    for _ in range(300):
        actions = infos["expert_action"]
        actions[1] = (0, 0.6, 0)
        *_, infos = cars.step(actions)
        scenarios.update(infos["scenario"])
        hits += infos["infractions"]["collision_vehicles"] > 0
        for own, new in zip(events, infos["events"], strict=True):
            own += new
    assert "ParkedObstacleTwoWays" in scenarios
    assert ["collision_vehicles" in own for own in events] == hits.tolist() == [False, True]


def test_the_settings_of_a_recording_have_their_effect():
    settings = {"towns": ["Town02", "Town03"], "scenarios_per_km": 20, "scenario_types": ["HardBreakRoute"]}
    cars = gymnasium.make_vec(TOWN, 8, cameras=[], bubble_share=1, any_weather=True, **settings)
    _, infos = cars.reset(seed=0)
    assert set(infos["town"]) == {"Town02", "Town03"}
    scenarios = set()
    disturbed = []
    for _ in range(150):
        *_, infos = cars.step(infos["expert_action"])
        scenarios.update(infos["scenario"])
        disturbed.append((infos["noisy_expert_action"] != infos["expert_action"]).any(axis=1))
    assert scenarios == {"", "HardBreakRoute"}
    assert 0.3 < np.mean(disturbed) < 0.95


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"suite": "NoCrash", "cars": 3}, "the suite decides"),
        ({"suite": "NoCrash", "scenarios_per_km": 3}, "the suite decides"),
        ({"town": "Town02", "towns": ["Town03"]}, "decides that too"),
        ({"scenarios_per_km": 3, "scenario_types": ["Acident"]}, "Accident"),
        ({"expert": "cautious"}, "cautious_expert"),
        ({"frames": 3}, "no use"),
    ],
)
def test_what_would_have_no_effect_is_refused(keywords, words):
    with pytest.raises(InputError, match=words):
        gymnasium.make_vec(TOWN, 2, **keywords)


def test_a_teacher_has_sensors_of_its_own_and_gives_its_plan():
    cars = gymnasium.make_vec(TOWN, 2, sensors={"objects": Objects(count=9)}, expert=Planner)
    observations, infos = cars.reset(seed=0)
    assert observations["objects"].shape == (2, 29, 8)
    np.testing.assert_allclose(infos["route_ahead"], observations["objects"][:, :10, 1:3] - (0, 1))
    assert infos["target_speed"].tolist() == [[3], [3]]
    # From rest, it takes a second to reach 3 m/s.
    np.testing.assert_allclose(np.linalg.norm(infos["waypoints"][:, -1] + (0, 1), axis=1), 4.5, atol=0.2)


def test_a_teacher_with_a_memory_sees_each_moment_once():
    cars = gymnasium.make_vec(TOWN, 2, expert=Counter, render_mode="rgb_array")
    cars.reset(seed=0)
    cars.step(np.zeros((2, 3)))
    cars.render()
    _, infos = cars.reset(options={"reset_mask": np.array([True, False])})
    assert (1000 * infos["expert_action"][:, 1]).round().tolist() == [1, 2]


def test_a_plan_of_the_wrong_shape_is_refused():
    class Short(Planner):
        def act_batch(self, observations):
            return super().act_batch(observations) | {"path": np.zeros((len(observations["slot"]), 3, 2))}

    with pytest.raises(RunError, match=r"shape \(10, 2\)"):
        gymnasium.make_vec(TOWN, 2, expert=Short).reset()


def test_waypoints_are_the_experts_plan_whatever_noise_moves_the_car():
    errors_m = {}
    for noise in (0, 0.5):
        shares = "; ".join(f"env_params.recording.{name}_share={noise}" for name in ("steering_noise", "pedal_noise"))
        quiet = f"{shares}; env_params.recording.straight_on_share=0; env_params.recording.protocol='Leaderboard'"
        frames = coach_ext.collect(output=f"data{noise}", sensors=SMALL, frames=4000, overrides=quiet)
        items = [item for item in frames.windows({"pose": [0, 10]})[::5] if item["pose_mask"].all()]
        moves = [(item["pose"][1] - item["pose"][0]) @ (1, 1j, 0) * np.exp(-1j * item["pose"][0, 2]) for item in items]
        errors_m[noise] = np.abs([item["waypoints"][3] @ (1, 1j) for item in items] - np.array(moves)).mean()
    assert errors_m[0] < 0.45
    assert errors_m[0.5] > 1.5 * errors_m[0]


@pytest.mark.parametrize("has_path", [True, False])
def test_the_follower_completes_a_route_on_the_experts_waypoints(has_path):
    car = gymnasium.make(TOWN, suite=LeaderboardSuite(route_file((LONG[:2], "")), cars=0), cameras=[])
    observation, info = car.reset(seed=0)
    while "outcome" not in info:
        path = info["route_ahead"] if has_path else None
        action = PathFollower().follow_waypoints(info["waypoints"], observation["measurements"], path=path)
        observation, _, _, _, info = car.step(action)
    assert (info["outcome"], info["driving_score"]) == ("arrived", 100)


def test_ids_choose_among_a_suites_routes():
    cars = gymnasium.make_vec(TOWN, 4, suite=route_file((STREET, ""), (THROUGH, "")), routes=[1], cameras=[])
    assert cars.reset(seed=0)[1]["route"].tolist() == [1] * 4


def test_with_a_policy_that_drives_and_the_expert_labels(capsys):
    frames = coach_ext.collect(output="data", policy=Creeper, frames=300)
    assert frames[0]["front"].shape == (8, 16, 3)
    assert (frames.column("executed_action") == (0, 0.5, 0)).all()
    assert (frames.column("pupil_action") == (0, 0.5, 0)).all()
    assert frames.column("action")[:, 0].any()
    taught = coach_ext.collect(output="taught", policy="expert", expert=Creeper, frames=50)
    assert (taught.column("action") == (0, 0.5, 0)).all()
    printed = " ".join("".join(capsys.readouterr()).split())
    assert printed.count("does not predict route_ahead, target_speed, waypoints") == 1
    assert "Noise" not in printed


@pytest.mark.parametrize("role", ["--policy", "--expert"])
def test_an_agent_of_the_leaderboard_is_recorded_at_ten_frames_a_second(role):
    Path("agent.py").write_text(AGENT)
    routes = route_file((((100, 133.5, 0), (135, 133.5, 0)), ""))
    coach(
        "collect", "-p", TINY_PRESET, "--suite", routes, role, "agent.py", "--agent-config", "seen.json", "-o", "data"
    )
    frames = coach_ext.open_dataset("data")
    moved_m = np.linalg.norm(np.diff(frames.column("pose")[:, :2], axis=0), axis=1).sum()
    assert moved_m == pytest.approx(0.1 * frames.column("measurements").sum(), rel=0.1)
    assert moved_m > 5


def test_data_from_a_suite_is_marked_and_later_scores_on_it_say_so(tmp_path):
    routes = route_file((STREET, crossing()), (THROUGH, ""))
    coach("collect", "-p", TINY_PRESET, "--suite", routes, "--routes", "0", "-o", "data")
    assert len(coach_ext.open_dataset("data").episodes) == 1
    run, _ = train(
        tmp_path / "runs", "data", "agent_params.network_wrappers['main'].heads_parameters=[RegressionHeadParameters()]"
    )
    renamed = route_file((THROUGH, ""), (STREET, ""), path="renamed.xml")
    suite = LeaderboardSuite(renamed, rules="1.0", cars=0)
    assert coach_ext.benchmark(run, suite, "out").summary[0]["backend_label"].endswith("trained on 1 of these 2 routes")

    class Own(Creeper):
        trained_on = "data"

    assert "trained on 1" in coach_ext.benchmark(Own, suite, "own").summary[0]["backend_label"]
    suite.only_routes = [0]
    assert "trained" not in coach_ext.benchmark(Own, suite, "other").summary[0]["backend_label"]
    coach_ext.collect(output="taught", expert=Own, frames=20)
    assert source_of("taught")["suite_routes"] == source_of("data")["suite_routes"]


def test_both_towns_and_the_test_weathers_of_a_suite_are_recorded_and_resumed():
    options = ("--suite", "CoRL2017", "--tasks", "straight", "--weathers", "14", "--sensors", "mine.py:Teacher")
    Path("mine.py").write_text(TEACHER_FILE)
    coach("collect", *options, "-o", "data")
    coach("collect", *options, "-o", "data")
    assert len(coach_ext.open_dataset("data").episodes) == 50
    assert (source_of("data")["towns"], source_of("data")["weathers"]) == (["Town01", "Town02"], [14])
    assert "own worlds" in refusal("collect", *options, "-o", "more", "-cp", "env_params.recording.max_cars=3")
    assert "without --suite" in refusal("collect", "--town", "Town02", "-o", "more")


class Blind:
    """It keeps to the route at 8 m/s, whatever is in the way."""

    sensors = {"objects": Objects()}  # noqa: RUF012

    def act(self, observation):
        return PathFollower().follow(observation["objects"][:10, 1:3], 8, observation["measurements"])


def test_a_failure_is_recorded_with_its_scenario_in_several_worlds():
    weather = '<weathers><weather route_percentage="0" sun_altitude_angle="5" precipitation="80"/></weathers>'
    routes = route_file((LONG, weather + crossing(250)))
    coach_ext.benchmark(Blind, LeaderboardSuite(routes, cars=0), "out")
    result = read_benchmark(Path("out"))
    (hit,) = (event for event in result.episodes[0].events if event.kind.name == "collision_pedestrians")
    episode, *_ = ListedRoutes.of_failures([result], BackendChoice()).episodes
    assert [spec.type for spec in episode.scene.route.scenarios] == ["DynamicObjectCrossing"]
    assert episode.scene.route_weathers[0].rain == pytest.approx(0.8)
    assert episode.scene.start.x == pytest.approx(200, abs=2)

    frames = coach_ext.collect(output="data", failures="out")
    places = frames.column("pose")[:, :2]
    passing = [span for span in frames.episodes if np.linalg.norm(places[span] - hit.place, axis=1).min() < 2]
    assert len(passing) == 5
    assert len({frames.column("objects")[span].tobytes() for span in passing}) > 1
    assert max(np.linalg.norm(np.diff(places[span], axis=0), axis=1).sum() for span in passing) < 200
    assert len(source_of("data")["suite_routes"]) == 1


def test_failures_of_a_route_with_only_a_goal_and_of_a_benchmark_without_any():
    suite = coach_ext.DrivingSuite("Turn", "Town01", [coach_ext.DrivingTask("one", [(138, 17)])], weathers=[6])
    coach_ext.benchmark("forward", suite, "bad")
    frames = coach_ext.collect(TINY_PRESET, "data", failures="bad", frames=300)
    assert np.abs(frames.column("action")[:, 0]).max() > 0.1
    assert source_of("data")["weathers"] == [6]
    coach_ext.benchmark("expert", suite, "good")
    assert "no failure" in refusal("collect", "--failures", "good", "-o", "none")


def test_a_preset_learns_from_a_teacher_of_its_own_and_records_anew_when_that_changes(tmp_path):
    Path("mine.py").write_text(TEACHER_FILE)
    preset = tiny_preset_with(tmp_path, *DAGGER_LINES)
    flags = ("--expert", "mine.py:Teacher", "-cp", "agent_params.memory.default_dataset_path='data'")
    for number, throttle in enumerate((0.4, 0.4, 0.6)):
        Path("weights.txt").write_text(str(throttle))
        coach("-p", preset, *flags, "-e", f"run{number}")
    datasets = sorted(Path().glob("data*"))
    assert [coach_ext.open_dataset(path)[0]["action"][1] for path in datasets] == pytest.approx([0.4, 0.6])
    round_folder, *_ = Path("experiments/run2").glob("*/rounds/*")
    np.testing.assert_allclose(coach_ext.open_dataset(round_folder).column("action")[:, 1], 0.6)


def test_a_path_head_does_not_learn_from_the_dataset_of_a_teacher_without_a_path(tmp_path, dataset):
    coach_ext.collect(TINY_PRESET, "data", expert=Creeper, frames=60)
    head = "agent_params.network_wrappers['main'].heads_parameters=[PathHeadParameters()]"
    assert "gave no path" in refusal("-p", TINY_PRESET, "--dataset", "data", "-cp", head)
    mixed = f"{head};agent_params.memory.mixed_datasets={{'data': 1}}"
    assert "teacher of data gave no path" in refusal("-p", TINY_PRESET, "--dataset", dataset, "-cp", mixed)


def test_the_routes_that_a_teacher_has_learnt_reach_its_student_through_the_rounds(tmp_path, dataset):
    coach("collect", "-p", TINY_PRESET, "--suite", route_file((STREET, "")), "-o", "routes")
    Path("mine.py").write_text(f"{TEACHER_FILE}\n    trained_on = 'routes'\n")
    Path("weights.txt").write_text("0.4")
    coach("-p", tiny_preset_with(tmp_path, *DAGGER_LINES), "--dataset", dataset, "--expert", "mine.py:Teacher")
    (run,) = Path("experiments").glob("*/*/checkpoint")
    assert coach_ext.load_policy(run).saved_policy.spec.history.places.routes == source_of("routes")["suite_routes"]


def test_a_path_head_is_not_taught_by_a_teacher_without_a_path():
    head = "agent_params.network_wrappers['main'].heads_parameters=[PathHeadParameters()]"
    with pytest.raises(InputError, match="this teacher gives none"):
        coach_ext.collect(TINY_PRESET, "data", expert=Creeper, overrides=head)
    frames = coach_ext.collect(TINY_PRESET, "planned", expert=Planner, overrides=head, frames=30)
    assert (frames.column("target_speed") == 3).all()
