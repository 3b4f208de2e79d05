import numpy as np
import pytest

from coach_ext import ImageAugmentation, InputError, ObservationStackingFilter, load_preset, open_dataset
from coach_ext.agents.imitation.demonstrations import WeightedDataset
from coach_ext.agents.imitation.drives import Drives
from coach_ext.data.dataset import Store
from coach_ext.graph.manager import plan_of
from tests.support import TINY_PRESET, coach, refusal, train, write_corl_file


def drives(plan, main, *others):
    return Drives(plan, [WeightedDataset(main, 1), *others], seed=0)


def demonstrations(folder, overrides="", batch_size=400):
    plan = plan_of(
        load_preset(TINY_PRESET, [f"agent_params.network_wrappers['main'].batch_size={batch_size}", overrides])
    )
    return drives(plan, Store(folder))


def test_batches_are_balanced_by_command(dataset):
    assert np.bincount(demonstrations(dataset).batch(0)["high_level_command"]).tolist() == [100] * 4


def test_class_weights_divide_a_batch_in_proportion(dataset):
    batch = demonstrations(dataset, "agent_params.memory.class_weights={'follow': 2.5, 'left': 0.5}", 11).batch(0)
    assert np.bincount(batch["high_level_command"]).tolist() == [6, 1, 2, 2]


@pytest.mark.parametrize(
    ("weights", "words"), [({"folow": 2}, "Did you mean 'follow'"), ({"left": 0.001}, "leave left no row")]
)
def test_class_weights_that_cannot_be_met_are_refused(dataset, weights, words):
    with pytest.raises(InputError, match=words):
        demonstrations(dataset, f"agent_params.memory.class_weights={weights}", 16)


def test_waiting_frames_can_be_thinned(dataset):
    def waiting(weight):
        batch = demonstrations(dataset, f"agent_params.memory.waiting_frame_weight={weight}", 4000).batch(0)
        return ((batch["measurements"][:, 0] == 0) & (batch["action"][:, 1] == 0)).mean()

    assert waiting(1) > 5 * waiting(0.05) > 0


def test_cruising_frames_can_be_thinned_for_a_path_head(tmp_path):
    dataset = tmp_path / "longer"  # The usual one's episodes end before the car is up to speed.
    coach("collect", "-p", TINY_PRESET, "-o", dataset, "--frames", 3200)

    def cruising(weight):
        changes = "agent_params.network_wrappers['main'].heads_parameters=[PathHeadParameters()];"
        changes += f"agent_params.memory.cruising_frame_weight={weight}"
        batch = demonstrations(dataset, changes, 4000).batch(0)
        keeps_speed = np.abs(batch["target_speed"] - batch["measurements"])[:, 0] < 0.5
        return (keeps_speed & (batch["measurements"][:, 0] > 1) & (np.abs(batch["action"][:, 0]) < 0.05)).mean()

    assert cruising(1) > 5 * cruising(0.05) > 0
    with pytest.raises(InputError, match="Use a path head"):
        demonstrations(dataset, "agent_params.memory.cruising_frame_weight=0.5")


def test_the_validation_share(dataset):
    assert demonstrations(dataset, "agent_params.memory.validation_share=0.5").training_frames == pytest.approx(
        320, abs=30
    )
    assert demonstrations(dataset, "agent_params.memory.validation_share=0").validate(None) == {}


def test_validation_error_stands_beside_the_training_medians(tmp_path):
    write_corl_file(tmp_path / "source" / "SeqTrain" / "a.h5", 12)  # Left: steering 0.01, 0.05, 0.09.
    write_corl_file(tmp_path / "source" / "SeqVal" / "a.h5", 4)  # Left: 0.01.
    coach("convert", "source", "-o", "out")
    left = demonstrations(tmp_path / "out").validate(lambda batch: np.zeros_like(batch["action"]))["left"]
    np.testing.assert_allclose([left.policy, left.constant], [[0.01, 0.5, 0], [0.04, 0, 0]], atol=1e-6)


def test_a_missing_command_is_named(tmp_path):
    coach("convert", write_corl_file(tmp_path / "a.h5", 3), "-o", "out")
    with pytest.raises(InputError, match="'straight'"):
        demonstrations(tmp_path / "out")


def test_steering_balance_draws_more_turning(dataset):
    def turning(balance):
        batch = demonstrations(dataset, f"agent_params.memory.steering_balance={balance}", 4000).batch(0)
        return (np.abs(batch["action"][:, 0]) > 0.05).mean()

    assert turning(1) > 2 * turning(0) > 0


def test_augmentation_changes_training_pictures_only_and_repeats(dataset):
    graph = load_preset(TINY_PRESET)
    graph.agent_params.augmentation = ImageAugmentation(probability=1)
    plan = plan_of(graph)
    changed, plain = (
        drives(plan, Store(dataset)),
        demonstrations(dataset, batch_size=8),
    )
    assert [name for name, values in plain.batch(3).items() if not np.array_equal(values, changed.batch(3)[name])] == [
        "forward_camera"
    ]
    np.testing.assert_array_equal(changed.batch(3)["forward_camera"], changed.batch(3)["forward_camera"])
    errors = [data.validate(lambda batch: batch["forward_camera"][:, 0, 0]) for data in (changed, plain)]
    assert [error.policy.tolist() for error in errors[0].values()] == [
        error.policy.tolist() for error in errors[1].values()
    ]


def converted(folder, *shades, frames=8):
    for shade in shades:
        write_corl_file(folder / "source" / f"{shade:03}.h5", frames, shade)
    coach("convert", folder / "source", "-o", folder / "dataset")
    return Store(folder / "dataset")


def test_datasets_are_mixed_by_weight_whatever_their_size(tmp_path):
    plan = plan_of(load_preset(TINY_PRESET, "agent_params.network_wrappers['main'].batch_size=4000"))
    main, other = converted(tmp_path / "a", 0, 10, frames=40), converted(tmp_path / "b", 200)
    mixed = [WeightedDataset(other, 3, emphasis=np.array([1, 1, 1, 1, 4, 4, 4, 4]))]
    data = drives(plan, main, *mixed)
    shades = data.batch(0)["forward_camera"][:, 0, 0, 0]
    assert ((shades >= 200).mean(), (shades >= 204).mean()) == pytest.approx((0.75, 0.6), abs=0.03)
    assert np.concatenate(list(data.validation.values())).max() < len(main)


def test_a_preset_names_its_mixed_datasets(tmp_path, dataset):
    other = converted(tmp_path, 0).folder
    overrides = "evaluation_steps=EnvironmentEpisodes(0); agent_params.memory.mixed_datasets={%r: 2}"
    assert f"of {dataset}, {other}" in train(tmp_path / "runs", dataset, overrides % str(other))[1].output
    assert "mixed_datasets: lost does not exist" in refusal("-p", TINY_PRESET, "-cp", overrides % "lost")


def test_a_stack_reaches_back_to_its_episodes_start_and_is_augmented_alike(tmp_path):
    graph, store = load_preset(TINY_PRESET), converted(tmp_path, 0, 100)
    for name in ("forward_camera", "measurements"):
        graph.agent_params.input_filter.add_observation_filter(name, "stack", ObservationStackingFilter(3, stride=2))
    graph.agent_params.augmentation = ImageAugmentation(probability=1, masks=9)
    plan = plan_of(graph)
    data = drives(plan, store)
    plain = data.read(np.array([7, 8, 11]))
    assert plain["forward_camera"][:, 0, 0, ::3].tolist() == [[3, 5, 7], [100, 100, 100], [100, 101, 103]]
    np.testing.assert_allclose(plain["measurements"], [[3, 5, 7], [0, 0, 0], [0, 1, 3]], atol=1e-5)
    assert plan.pipelines["measurements"].output.names == ("forward_speed[-4]", "forward_speed[-2]", "forward_speed")
    pictures = data.batch(0)["forward_camera"].astype(int)
    assert np.abs(pictures[..., :3] - pictures[..., 6:]).max() < 10 < pictures.std(axis=(1, 2)).max()


def test_side_cameras_stand_in_with_corrected_steering(tmp_path):
    overrides = [
        "agent_params.memory.side_camera_share=0.5; agent_params.memory.side_camera_steering=0.25",
        "agent_params.network_wrappers['main'].batch_size=400",
        "env_params.cameras=['forward_camera', 'left_camera', 'right_camera']",
    ]
    assert "Add it to env_params.cameras" in refusal("check", TINY_PRESET, "-cp", overrides[0])
    coach("collect", "-p", TINY_PRESET, "-o", "three", "-cp", ";".join(overrides))
    plan, frames = plan_of(load_preset(TINY_PRESET, overrides)), open_dataset("three")
    data = drives(plan, Store(tmp_path / "three"))
    recorded = {
        frame[name].tobytes(): (name, frame["action"][0])
        for frame in frames
        for name in plan.domain.environment.cameras
    }
    batch, shifts = data.batch(0), {}
    for picture, action in zip(batch["forward_camera"], batch["action"], strict=True):
        name, steering = recorded[picture.tobytes()]
        shifts.setdefault(name, []).append(action[0] - steering)
    expected = {"forward_camera": 0, "left_camera": 0.25, "right_camera": -0.25}
    assert {name: np.median(values) for name, values in shifts.items()} == pytest.approx(expected, abs=1e-6)
    assert len(shifts["forward_camera"]) == pytest.approx(200, abs=30)


def test_a_frame_of_a_round_weighs_as_one_of_the_main_dataset_whatever_its_command(tmp_path):
    write_corl_file(tmp_path / "round.h5", 100, codes=[2] * 98 + [3] * 2)
    coach("convert", "round.h5", "-o", "round")
    plan, main = plan_of(load_preset(TINY_PRESET, "agent_params.memory.validation_share=0")), converted(tmp_path, 0)
    weights = drives(plan, main, WeightedDataset(Store(tmp_path / "round"), None, 3.0)).weights()
    np.testing.assert_allclose(weights[8:] / weights[[0] * 98 + [1] * 2], 3)
