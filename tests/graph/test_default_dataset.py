"""A run learns from data that has the preset's settings, and says which data that was."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import coach_ext
from coach_ext import RecordingParameters
from coach_ext.data.dataset import Store
from coach_ext.graph.run_folder import result_in
from tests import toy_tasks as toy
from tests.support import TINY_PRESET, coach, last_state, refusal, write_corl_file

BRIEF = (
    "improve_steps=TrainingSteps(1); evaluation_steps=EnvironmentEpisodes(0); "
    "agent_params.memory.default_dataset_path='data'"
)
CHANGED_FIELDS = {
    "frames": 330,
    "weathers": [3],
    "max_cars": 3,
    "max_walkers": 5,
    "steering_noise_share": 0.1,
    "steering_noise_peak": 0.2,
    "pedal_noise_share": 0.9,
    "straight_on_share": 0.9,
    "scenery_layouts": 2,
    "expert": "cautious_expert",
    "crossing_factor": 100,
    "variety": 0.1,
    "towns": ["Town01"],
    "scenarios_per_km": 100,
    "any_weather": True,
    "protocol": "Leaderboard",
    "scenario_types": ["ParkedObstacleTwoWays"],
    "bubble_share": 0.9,
}


def change_of(field):
    change = f"env_params.recording.{field}={CHANGED_FIELDS[field]!r}"
    return f"{change}; {change_of('scenarios_per_km')}" if field == "scenario_types" else change


def trained(changes="", *flags):
    """The folder and the result of a run on the default dataset."""
    coach("-p", TINY_PRESET, "-cp", BRIEF, "-cp", changes, *flags)
    return toy.last_run()


def data_of(result):
    return Store(Path(result["data"][0]["folder"]))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A folder with a run and the default dataset that it recorded."""
    folder = tmp_path_factory.mktemp("first")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        trained("", "-e", "first")
    return folder


@pytest.fixture
def recorded(first, tmp_path):
    shutil.copytree(first, tmp_path, dirs_exist_ok=True)
    return Store(Path("data"))


@pytest.mark.parametrize("field", RecordingParameters.field_names())
def test_each_field_of_the_recording_changes_the_data(recorded, field):
    changes = change_of(field)
    data = data_of(trained(changes)[1])
    assert data.folder != recorded.folder
    assert any(not np.array_equal(data.column(name), recorded.column(name)) for name in data.fields)
    assert Store(Path("data")).digest == recorded.digest


@pytest.mark.parametrize("field", RecordingParameters.field_names())
def test_each_field_of_the_recording_is_refused_where_nothing_is_recorded(dataset, field):
    changes = change_of(field)
    assert "would have no effect" in refusal("-p", TINY_PRESET, "--dataset", dataset, "-cp", changes)
    assert not Path("experiments").exists()


@pytest.mark.parametrize(
    "changes",
    [
        "any_weather=True; weathers=[3]",
        "steering_noise_share=0; steering_noise_peak=0.1",
        "scenarios_per_km=0; scenario_types=['Accident']",
        "bubble_share=1; max_cars=7",
        "max_walkers=0; crossing_factor=3",
    ],
)
def test_a_field_that_another_switches_off_is_refused(changes):
    paths = "; ".join(f"env_params.recording.{change}" for change in changes.split("; "))
    assert changes.split("; ")[1].partition("=")[0] in refusal("check", TINY_PRESET, "-cp", paths)


def test_a_field_that_returns_to_its_default_is_recorded_again():
    small = "env_params.recording.frames=320"
    varied = data_of(trained(f"{small}; env_params.recording.crossing_factor=9")[1])
    usual = data_of(trained(small)[1])
    assert [data.manifest.source["crossing_factor"] for data in (varied, usual)] == [9, 1]


def test_each_setting_finds_its_own_dataset_again(recorded):
    folders = [data_of(trained("", *flags)[1]).folder for flags in (["-lvl", "Town01"], [], ["-lvl", "Town01"])]
    assert folders[1] == Path("data") != folders[0] == folders[2]
    assert Store(folders[0]).manifest.source["town"] == "Town01"
    assert len(list(Path().glob("data*"))) == 2


def test_other_compression_and_larger_pictures_are_recorded_anew(recorded):
    assert data_of(trained("agent_params.memory.compression='jpeg'")[1]).manifest.compressed == {"forward_camera": 85}
    shrink = "agent_params.input_filter.observation_filters['forward_camera']['shrink']"
    larger = f"{shrink}=ObservationRescaleToSizeFilter(ImageObservationSpace((22, 50, 3)))"
    assert data_of(trained(larger)[1]).fields["forward_camera"].shape == (22, 50, 3)
    assert "enlarged pictures" in refusal("-p", TINY_PRESET, "--dataset", "data", "-cp", larger)


def test_compare_shows_the_setting_and_the_data_that_took_effect(recorded):
    run, _ = trained("env_params.recording.frames=330", "-e", "second")
    (earlier,) = Path("experiments/first").iterdir()
    assert any(not np.array_equal(value, last_state(earlier)[name]) for name, value in last_state(run).items())
    shown = str(coach_ext.compare(["experiments/first", "experiments/second"]).settings)
    assert "env_params.recording.frames" in shown
    for folder in (earlier, run):
        (data,) = result_in(folder)["data"]
        assert f"{data['frames']} frames ({data['sha256'][:8]})" in shown


def test_converted_data_at_the_default_path_is_used_as_it_is():
    for index in range(3):
        write_corl_file(Path(f"AgentHuman/SeqTrain/data_{index}.h5"), 40, index)
    coach("convert", "AgentHuman", "-o", "data")
    assert [(item["folder"], item["frames"]) for item in trained()[1]["data"]] == [("data", 120)]
    assert "no effect" in refusal("-p", TINY_PRESET, "-cp", BRIEF, "-cp", "env_params.recording.frames=100")
    assert len(list(Path().glob("data*"))) == 1


def test_a_tasks_default_dataset_follows_its_settings():
    file = toy.preset_file("preset(cloning(), steps=1)")
    found = []
    for changes in ("", "agent_params.demonstration_frames=100", "agent_params.demonstration_noise=0.5"):
        coach("-p", file, "-cp", changes)
        found += toy.last_run()[1]["data"]
    assert [item["frames"] for item in found] == [200, 100, 200]
    assert len({item["sha256"] for item in found}) == 3


@pytest.mark.parametrize("file", ["'shift.txt'", "SHIFT", "Path(__file__).with_name('shift.txt')"])
def test_an_expert_is_recorded_again_when_a_file_that_it_reads_changes(file):
    expert = f"lambda seen: int(Path({file}).read_text())"
    preset = toy.preset_file(f"preset(cloning({expert}), steps=1)\nSHIFT = Path('shift.txt').resolve()")
    actions = []
    for shift in (0, 2):
        Path("shift.txt").write_text(str(shift))
        coach("-p", preset)
        actions.append(set(data_of(toy.last_run()[1]).column("action").tolist()))
    assert actions == [{0}, {2}]


@pytest.mark.parametrize(
    "changes",
    ["['shrink'].output_observation_space=ImageObservationSpace((44, 25, 3))", "['crop'].crop_low=(250, 300, 0)"],
)
def test_pictures_are_not_enlarged_along_one_axis_or_by_a_tighter_crop(dataset, changes):
    path = "agent_params.input_filter.observation_filters['forward_camera']"
    assert "enlarged pictures" in refusal("-p", TINY_PRESET, "--dataset", dataset, "-cp", path + changes)


def test_a_level_in_which_nothing_is_driven_is_refused(dataset):
    assert "drives only in its suites' towns" in refusal("-p", TINY_PRESET, "--dataset", dataset, "-lvl", "Town01")
    suite = "env_params.experiment_suite=NoCrash('Town01'); evaluation_steps=EnvironmentEpisodes(0)"
    coach("-p", TINY_PRESET, "--dataset", dataset, "-lvl", "Town02", "-cp", suite)


def test_a_recording_of_any_scripted_teacher_is_checked_against_the_preset():
    blind = "env_params.recording.expert='blind_expert'"
    first = data_of(trained(blind)[1])
    assert data_of(trained(f"{blind}; {change_of('max_cars')}")[1]).folder != first.folder
