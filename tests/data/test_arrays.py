import runpy
from pathlib import Path

import numpy as np
import pytest

import coach_ext
from coach_ext import Camera, InputError, load_policy, open_dataset, write_dataset
from coach_ext.core.driving_spaces import POSE_SPACE, corl2017_image_space
from coach_ext.data.dataset import Store
from coach_ext.data.track import declared_vehicle
from tests.support import ROOT, coach, refusal, train

SHORT = "improve_steps=TrainingSteps(2); agent_params.network_wrappers['main'].batch_size=8"
#: For a preset of the town, whose evaluation would take long.
NO_DRIVING = "; evaluation_steps=EnvironmentEpisodes(0); env_params.test_suite=None; vis_params.dump_mp4=False"


def drive(**changes):
    """Frame i has the shade 10 i, the speed i, the command i and the steering i / 10."""
    index = np.arange(4)
    episode = {
        "forward_camera": np.broadcast_to(10 * index[:, None, None, None], (4, 88, 200, 3)).astype(np.uint8),
        "measurements": index.astype(float),
        "high_level_command": index,
        "action": [[value / 10, 0.5, 0] for value in index],
    }
    return {name: values for name, values in (episode | changes).items() if values is not None}


def written(*episodes, path="out", **options):
    with write_dataset(path, **options) as writer:
        for episode in episodes:
            writer.add_episode(episode)
    return Store(Path(path))


def test_every_usual_form_gives_the_same_frames():
    forms = [
        {},
        {"measurements": [[0], [1], [2], [3]], "high_level_command": ["follow", "Left", "right", "straight"]},
        {"high_level_command": [[0.0], [1.0], [2.0], [3.0]], "forward_camera": drive()["forward_camera"].astype(int)},
    ]
    store = written(*(drive(**form) for form in forms), camera="corl2017")
    assert store.fields["forward_camera"] == corl2017_image_space()
    assert [episode.frames for episode in store.manifest.episodes] == [4, 4, 4]
    found = [
        [frame["forward_camera"].mean(), *frame["measurements"], frame["high_level_command"], *frame["action"]]
        for frame in open_dataset("out")
    ]
    np.testing.assert_allclose(found, [[10 * i, i, i, i / 10, 0.5, 0] for i in range(4)] * 3, atol=1e-6)
    coach("inspect", "out", "--verify")


def test_cameras_labels_and_what_is_absent():
    cameras = {"forward_camera": "fov=90,up=1.3", "range": Camera(kind="depth", yaw_deg=180)}
    extras = {"range": np.full((4, 6, 8), 2.5), "pose": np.ones((4, 3)), "gear": [1, 1, 2, 2]}
    store = written(drive(measurements=None, high_level_command=None, **extras), camera=cameras)
    assert "measurements" not in store.fields
    assert store.fields["forward_camera"].view.field_of_view_deg == 90
    assert store.fields["range"] == Camera(kind="depth", yaw_deg=180, height=6, width=8).space
    assert (list(store.manifest.labels), store.fields["pose"]) == (["pose", "gear"], POSE_SPACE)
    frame = open_dataset("out")[2]
    assert (frame["gear"], frame["range"][0, 0, 0], frame["high_level_command"]) == (2, 2.5, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"measurements": [1, 2, 3]}, "forward_camera 4, measurements 3"),
        ({"measurements": [1, 2, np.nan, 3]}, "forward_speed is nan in frame 2"),
        ({"measurements": [1, 2, 1e300, 3]}, "in frame 2. Give finite"),
        ({"measurements": np.ones((4, 2))}, r"Give it as \(4, 1\)"),
        ({"measurements": 3.0}, "one row per frame"),
        ({"measurements": None}, "the episodes before it have"),
        ({"gear": [1, 2, 3, 4]}, "the episodes before it have"),
        ({"high_level_command": [2, 3, 4, 5]}, "is 4 in frame 2. Use whole numbers from 0 to 3"),
        ({"high_level_command": [0, -1, 0, 0]}, "is -1 in frame 1"),
        ({"high_level_command": [0, 256, 0, 0]}, "is 256 in frame 1"),
        ({"high_level_command": [0, 0.5, 0, 0]}, "is 0.5 in frame 1"),
        ({"high_level_command": ["left", "left", "back", "left"]}, "'back' in frame 2"),
        ({"action": None}, "it has no action"),
        ({"action": [[0, 0, 0], [0, 0], [0], []]}, "action is no array"),
        ({"action": [[25, 0, 0]] * 4}, "steer is 25 in frame 0. Keep steer from -1 to 1"),
        ({"action": np.zeros((4, 2))}, "steer, throttle, brake"),
        ({"action": [["a"] * 3] * 4}, "holds numbers"),
        ({"forward_camera": np.zeros((4, 88, 200, 3))}, "Give pictures as uint8"),
        ({"forward_camera": np.full((4, 88, 200, 3), 300)}, "is 300 in frame 0"),
        ({"forward_camera": np.zeros((4, 3, 88, 200), np.uint8)}, "height, width, 3"),
        ({"forward_camera": np.zeros((4, 44, 100, 3), np.uint8)}, "Keep one shape"),
        ({"../up": [1, 2, 3, 4]}, "cannot name a field"),
        ({name: np.asarray(values)[:0] for name, values in drive().items()}, "at least one"),
    ],
)
def test_a_refused_episode_does_not_spoil_the_writer(changes, message):
    with write_dataset("out", camera="corl2017") as writer:
        writer.add_episode(drive())
        with pytest.raises(InputError, match=f"episode 1 to out: .*{message}"):
            writer.add_episode(drive(**changes))
        writer.add_episode(drive())
    assert [frame["measurements"][0] for frame in open_dataset("out")] == [0, 1, 2, 3] * 2
    assert Store(Path("out")).verify() == 1


def test_nothing_is_overwritten_and_nothing_unfinished_opens():
    with pytest.raises(InputError, match="no episode"):
        written()
    assert not Path("out").exists()
    with pytest.raises(KeyboardInterrupt), write_dataset("out") as writer:
        writer.add_episode(drive())
        raise KeyboardInterrupt
    assert "append=True" in refusal("inspect", "out")
    with pytest.raises(InputError, match="closed"):
        writer.add_episode(drive())
    with pytest.raises(InputError, match="exists and is not empty"):
        written(drive())
    with pytest.raises(InputError, match="with this camera"):
        written(drive(), camera="corl2017", append=True)
    assert len(written(append=True)) == 4
    assert len(written(drive(), append=True)) == 8
    Path("file").touch()
    for path, append in (("file", False), ("file", True), (".", False), (".", True)):
        with pytest.raises(InputError, match="Choose a new folder"):
            written(drive(), path=path, append=append)


def test_another_task_trains_without_seeing_its_labels(tmp_path):
    episodes = [
        {"observation": [[0.5, choice]] * 6, "action": [choice] * 6, "reward": [1] * 6, "secret": [0.25] * 6}
        for choice in (0, 2, 1)
    ]
    store = written(*episodes)
    assert store.fields["action"].names == ("0", "1", "2")
    assert open_dataset("out")[6]["action"] == 2
    run, _ = train(tmp_path / "runs", "out", SHORT, preset="Dataset_BC")
    assert load_policy(run).act(np.array([0.5, 1], np.float32)) in (0, 1, 2)
    with pytest.raises(InputError, match=r"is 0\.5 in frame 0"):
        written(episodes[0] | {"action": [0.5] * 6}, append=True)


def test_a_dict_of_observations_and_one_continuous_action():
    store = written({"observation": {"arm": np.ones((3, 2)), "grip": [0, 1, 1]}, "action": [0.1, 0.2, 0.3]})
    assert {name: str(space) for name, space in store.fields.items()} == {
        "arm": "2 float32",
        "grip": "one int64",
        "action": "1 float32",
    }
    assert not store.manifest.labels


def test_the_example_trains_the_quick_starts_preset(tmp_path):
    runpy.run_path(str(ROOT / "examples" / "dataset_from_arrays.py"))["main"]("mine", episodes=3, frames=8)
    run, outcome = train(tmp_path / "runs", "mine", SHORT + NO_DRIVING, preset="CARLA_CIL_Lite")
    assert "takes the dataset's camera" not in outcome.output
    assert load_policy(run).act(open_dataset("mine")[0]).shape == (3,)


def test_a_vehicle_can_be_declared_later_but_not_changed():
    frames = {"forward_camera": np.zeros((4, 6, 8, 3), np.uint8), "action": np.zeros((4, 3))}
    with coach_ext.write_dataset("mine") as writer:
        writer.add_episode(frames)
    with coach_ext.write_dataset("mine", vehicle="fps=10,turning_radius=3.04", append=True):
        pass
    with coach_ext.write_dataset("mine", append=True) as writer:
        writer.add_episode(frames)
    store = Store(Path("mine"))
    assert (len(store), declared_vehicle(store).turning_radius) == (8, 3.04)
    with pytest.raises(InputError, match="and vehicle"), coach_ext.write_dataset("mine", vehicle="fps=5", append=True):
        pass
