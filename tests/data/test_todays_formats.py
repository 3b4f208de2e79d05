import gzip
import json
import shutil
from pathlib import Path

import cv2
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from coach_ext import Camera, convert, load_policy, open_dataset, write_dataset
from coach_ext.data.dataset import Store
from tests.data import todays_recordings as made
from tests.data.recordings import FRAMES, inspect, write_picture
from tests.support import coach, refusal, shared, train

VALUES = made.values()
SHORT = "improve_steps=TrainingSteps(2)"


def columns(path="out"):
    frames = open_dataset(path)
    return {name: np.array([frame[name] for frame in frames]) for name in frames[0]}


def lengths(path="out"):
    return [episode.frames for episode in Store(Path(path)).manifest.episodes]


def shades(pictures):
    return pictures.mean(axis=(1, 2, 3))


@pytest.mark.parametrize(("version", "pictures"), [("v2.1", "video"), ("v3.0", "video"), ("v3.0", "image")])
def test_lerobot(tmp_path, version, pictures):
    made.lerobot(tmp_path / "robot", version=version, pictures=pictures)
    assert "texts are left out: task, language" in coach("convert", "robot", "-o", "out").output
    found, store = columns(), Store(Path("out"))
    for name, key in {"observation.state": "state", "action": "action", "reward": "reward"}.items():
        np.testing.assert_array_equal(found[name], VALUES[key])
    np.testing.assert_allclose(shades(found["observation.images.top"]), 20 * np.arange(FRAMES), atol=3)
    assert (lengths(), list(store.manifest.labels)) == ([4, 4], ["next.success"])
    assert (store.fields["action"].names, store.fields["observation.state"].names) == (
        ("push", "pull"),
        ("hip", "knee"),
    )


def test_a_missing_video_costs_its_episode_and_all_missing_cost_the_camera(tmp_path):
    made.lerobot(tmp_path / "robot", version="v2.1")
    shutil.rmtree("robot/videos/chunk-000")
    assert "episode_000000.mp4 is missing" in coach("convert", "robot", "-o", "out").errors
    np.testing.assert_array_equal(columns()["action"], VALUES["action"][4:])
    shutil.rmtree("robot/videos")
    assert "as their videos are missing" in coach("convert", "robot", "-o", "blind").output
    assert (lengths("blind"), "observation.images.top" in columns("blind")) == ([4, 4], False)


@pytest.mark.parametrize(("name", "episodes"), [("v21_g1", 2), ("v30_so101", 4)])
def test_real_lerobot_datasets_convert_and_train(tmp_path, name, episodes):
    source = shared(f"lerobot/{name}")
    assert convert(source, "out", resize=64, allow_skips=True)["episodes"] == episodes  # Samples of larger datasets.
    table, found = pa.concat_tables(map(pq.read_table, sorted(source.glob("data/*/*.parquet")))), columns()
    for key in ("action", "observation.state"):
        np.testing.assert_array_equal(found[key], np.float32(table[key].to_pylist()))
    run, _ = train(tmp_path / "runs", "out", SHORT, preset="Dataset_BC")
    assert load_policy(run).act(open_dataset("out")[0]).shape == found["action"].shape[1:]


def test_the_lerobot_export_converts_back(dataset):
    coach("convert", dataset, "-o", "robot", "--to", "lerobot")
    info = json.loads(Path("robot/meta/info.json").read_text())
    assert {"observation.images.forward_camera", "observation.state", "action"} <= info["features"].keys()
    coach("convert", "robot", "-o", "out")
    before, after = columns(dataset), columns()
    assert (Store(Path("out")).fields, lengths()) == (Store(dataset).fields, lengths(dataset))
    assert np.abs(before.pop("forward_camera").astype(int) - after["forward_camera"]).mean() < 6
    for name, own in before.items():
        np.testing.assert_array_equal(after[name], own)
    statistics = json.loads(Path("robot/meta/stats.json").read_text())["action"]
    np.testing.assert_allclose(statistics["mean"], before["action"].mean(axis=0), atol=1e-5)


def test_robomimic(tmp_path):
    archive = shutil.make_archive("packed", "gztar", made.robomimic(tmp_path / "lift").parent)
    assert "as robomimic HDF5" in coach("convert", archive, "-o", "out").output
    expected = {
        "eef_pos": "state",
        "agentview_image": "picture",
        "action": "action",
        "reward": "reward",
        "terminated": "done",
    }
    found = columns()
    assert found.keys() == expected.keys()
    for name, key in expected.items():
        np.testing.assert_array_equal(found[name], VALUES[key])
    assert [episode.split for episode in Store(Path("out")).manifest.episodes] == ["train", "validation"]


def test_imitations_npz(tmp_path):
    assert "left out: infos" in coach("convert", made.imitation(tmp_path), "-o", "out").output
    found = columns()
    np.testing.assert_array_equal(found["observation"], VALUES["state"])
    np.testing.assert_array_equal(found["action"], VALUES["action"])
    assert (lengths(), np.flatnonzero(found["terminated"]).tolist()) == ([4, 4], [3])


def test_imitations_real_rollouts_convert_and_train(tmp_path):
    coach("convert", source := shared("imitation/cartpole_rollouts.npz"), "-o", "out")
    arrays, store = np.load(source), Store(Path("out"))
    last = np.append(arrays["indices"], len(arrays["acts"])) + np.arange(len(arrays["terminal"]))
    np.testing.assert_array_equal(store.column("observation"), np.delete(arrays["obs"], last, axis=0))
    np.testing.assert_array_equal(store.column("action"), arrays["acts"])
    assert train(tmp_path / "runs", "out", SHORT, preset="Dataset_BC")[0].is_dir()


STATE, ACTION, DONE = VALUES["state"], VALUES["action"], VALUES["done"]


@pytest.mark.parametrize(
    ("arrays", "episodes"),
    [
        (
            {
                "observations": STATE,
                "actions": ACTION,
                "terminals": DONE * 0,
                "timeouts": DONE,
                "next_observations": STATE,
            },
            [4, 4],
        ),
        ({"obs": STATE, "actions": ACTION, "episode_starts": np.roll(DONE, 1), "episode_returns": [1, 2]}, [4, 4]),
        ({"states": np.asfortranarray(STATE), "action": ACTION, "episode_ends": [3, 8], "next_states": STATE}, [3, 5]),
        ({"Obs": STATE, "Acts": ACTION, "episode_id": [7, 7, 2, 2, 2, 2, 2, 2]}, [2, 6]),
        ({"obs": np.vstack([STATE, STATE[:1]]), "actions": ACTION}, [8]),
        ({"obs": np.insert(STATE, [4, 8], 9, axis=0), "actions": ACTION, "dones": DONE}, [4, 4]),
        ({"obs": STATE.reshape(2, 4, 2), "actions": ACTION.reshape(2, 4, 2), "dones": DONE.reshape(2, 4)}, [4, 4]),
    ],
)
@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_plain_arrays(arrays, episodes, suffix):
    np.savez("steps.npz", **arrays)
    with h5py.File("steps.h5", "w") as file:
        file.update(arrays)
    coach("convert", f"steps.{suffix}", "-o", "out")
    found = columns()
    np.testing.assert_array_equal(found["observation"], STATE)
    np.testing.assert_array_equal(found["action"], ACTION)
    assert (lengths(), found.keys() - {"observation", "action", "terminated"}) == (episodes, set())


def test_whole_numbers_are_choices_and_text_is_left_out():
    np.savez("one.npz", obs=STATE, actions=np.arange(8)[:, None] % 3, mission=np.array(["go"] * 8))
    assert "left out: mission" in coach("convert", "one.npz", "-o", "out").output
    np.savez("two.npz", obs=STATE, actions=np.arange(16).reshape(8, 2) % [4, 6])
    coach("convert", "two.npz", "-o", "several")
    assert [Store(Path(name)).fields["action"].choice_counts for name in ("out", "several")] == [(3,), (3, 6)]


def test_jetracer(tmp_path):
    made.jetracer(tmp_path / "road")
    made.jetracer(tmp_path / "road", 2, "bottle")
    assert "categories are left out: bottle" in coach("convert", "road", "-o", "out").output
    found = columns()
    np.testing.assert_allclose(found["action"], [[1 - index / 4, -0.5] for index in range(FRAMES)])
    np.testing.assert_allclose(shades(found["forward_camera"]), 20 * np.arange(FRAMES))
    assert train(tmp_path / "runs", "out", SHORT, preset="Driving_BC")[0].is_dir()


def test_carla_garage(tmp_path):
    made.carla_garage(tmp_path / "data")
    coach("convert", "data", "-o", "out")
    found = columns()
    assert (lengths(), found["high_level_command"].tolist()) == ([4, 4], [1, 2, 3, 0, 4, 5, 1, 2])
    assert (found["action"][:4, 2].tolist(), found["target_speed"][:4, 0].tolist()) == ([1, 0, 0, 1], [8, 8, 8, 0])
    np.testing.assert_allclose(found["route_ahead"][5], np.outer(np.arange(2, 21, 2), [0.8, 0.6]), atol=1e-5)
    np.testing.assert_allclose([*found["pose"][5], *found["target_point"][5]], [5, 7, 0.5, 20, -4])
    camera = Camera(fov_deg=110, forward_m=-1.5, up_m=2, pitch_deg=0, height=8, width=32)
    assert Store(Path("out")).fields["forward_camera"] == camera.space


@pytest.mark.parametrize(("infraction", "frames"), [("red_light", 4), ("min_speed_infractions", 8)])
def test_a_route_on_which_the_expert_failed_is_skipped(tmp_path, infraction, frames):
    results = {
        "scores": {"score_composed": 70, "score_route": 100},
        "infractions": {infraction: ["once"], "route_dev": []},
    }
    (made.carla_garage(tmp_path / "data").parents[1] / "results.json.gz").write_bytes(
        gzip.compress(json.dumps(results).encode())
    )
    found = convert("data", "out")
    assert (found["frames"], ["scored 70" in item["reason"] for item in found["skipped"]]) == (
        frames,
        [True] * (frames == 4),
    )


def test_bench2drive(tmp_path):
    made.bench2drive(tmp_path / "data")
    coach("convert", "data", "-o", "out")
    found, fields = columns(), Store(Path("out")).fields
    assert (lengths(), found["high_level_command"].tolist()) == ([4, 4], [1, 2, 3, 0, 4, 5, 1, 2])
    np.testing.assert_allclose(found["pose"][:4], [[5, 3 * number, np.pi / 2] for number in range(4)], atol=1e-6)
    np.testing.assert_allclose(found["target_point"], [[10, 2]] * FRAMES, atol=1e-5)
    np.testing.assert_allclose(found["route_ahead"], [np.outer(np.arange(2, 21, 2), [1, 0])] * FRAMES, atol=1e-5)
    views = {name: (space.view.yaw_deg, space.view.field_of_view_deg) for name, space in fields.items() if space.view}
    assert views == {"forward_camera": (0, 70), "left_camera": (-55, 70), "rear_camera": (180, 110)}
    np.testing.assert_allclose(shades(found["rear_camera"]), 20 * np.arange(FRAMES) + 8)


@pytest.mark.slow
@pytest.mark.parametrize("write", [made.carla_garage, made.bench2drive])
def test_a_path_head_learns_from_the_leaderboards_datasets(tmp_path, write):
    write(tmp_path / "data", 52, 26)
    assert train(tmp_path / "runs", "data", SHORT, preset="CARLA_FineTune")[0].is_dir()


@pytest.mark.parametrize(("size", "shape"), [("8", (4, 8)), ("100", (9, 16)), ("4x4", (4, 4))])
def test_pictures_shrink_and_keep_their_camera(tmp_path, size, shape):
    made.bench2drive(tmp_path / "data")
    write_picture(tmp_path / "data/Accident_Town03_Route0_Weather1/camera/rgb_front/00002.jpg", 40, (18, 32))
    coach("convert", "data", "-o", "out", "--resize", size, "--compress")
    space = Store(Path("out")).fields["forward_camera"]
    assert (space.shape[:2], space.view.field_of_view_deg, bool(Camera.of_space(space))) == (shape, 70, size != "4x4")
    np.testing.assert_allclose(shades(columns()["forward_camera"]), 20 * np.arange(FRAMES))


@pytest.mark.parametrize("size", ["0", "big", "3x4x5", "5000"])
def test_a_size_that_is_none_is_refused(tmp_path, size):
    assert "is no size" in refusal("convert", made.robomimic(tmp_path), "-o", "out", "--resize", size)


def test_a_file_of_no_known_layout_is_not_announced_as_one(tmp_path):
    pq.write_table(pa.table({"price": [1.0]}), "a.parquet")
    np.savez("a.npz", weights=[1.0])
    with h5py.File("a.h5", "w") as file:
        file["model_weights"] = [1.0]
    for name, held in {"a.parquet": "price", "a.npz": "weights", "a.h5": "model_weights"}.items():
        outcome = coach("convert", name, "-o", "out", status=2)
        assert (outcome.output, f"{name} has {held}, which is none" in outcome.errors) == ("", True)
    assert "a part of a LeRobot dataset" in refusal("convert", made.lerobot(tmp_path / "robot"), "-o", "out")


def _first(pattern):
    return lambda folder: made.lerobot(folder) and next(folder.glob(pattern))


@pytest.mark.parametrize(
    "write",
    [
        made.lerobot, _first("meta/info.json"), _first("meta/episodes/*/*"), _first("videos/*/*/*"), made.robomimic,
        made.imitation, made.plain_npz, made.rllib_parquet, made.jetracer, made.carla_garage, made.bench2drive,
    ],
)  # fmt: skip
def test_cut_and_mutated_files_give_a_message_or_a_counted_skip(tmp_path, write, capsys):
    from coach_ext.cli.main import main

    whole, random = (path := write(tmp_path / "source")).read_bytes(), np.random.default_rng(0)
    for number in range(12):
        content = bytearray(whole[: len(whole) * number // 4] if number < 4 else whole)
        for place in random.integers(len(whole), size=3 * (number >= 4)):
            content[place] ^= 1 << random.integers(8)
        path.write_bytes(content)
        status = main(["convert", "source", "-o", out := f"out{number}"])
        assert status in (0, 2), capsys.readouterr().err
        if status == 0:
            found = inspect(out)
            assert found["skipped"] or (number >= 4 and found["frames"] == FRAMES)


STATES = np.float32(np.arange(60).reshape(30, 2) + 1)


@pytest.mark.parametrize(
    ("arrays", "episodes", "action_shape"),
    [
        ({"obs": STATES.reshape(3, 10, 2), "actions": np.arange(27).reshape(3, 9) % 3}, [9] * 3, ()),
        ({"obs": np.zeros((30, 16, 16, 3), np.uint8), "actions": np.zeros((30, 8, 2))}, [30], (8, 2)),
        ({"obs": STATES, "actions": STATES, "terminals": np.zeros(30), "dones": np.arange(30) == 9}, [10, 20], (2,)),
        ({"obs": STATES, "actions": STATES, "traj_lengths": [12, 18]}, [12, 18], (2,)),
    ],
)
def test_the_episodes_of_plain_arrays(arrays, episodes, action_shape):
    np.savez("steps.npz", **arrays)
    convert("steps.npz", "out")
    assert (lengths(), columns()["action"].shape[1:]) == (episodes, action_shape)


def test_a_vector_environments_rollout_is_read_along_its_first_axis():
    steps, dones = STATES.reshape(2, 15, 2).swapaxes(0, 1), np.zeros((15, 2), bool)
    dones[4, 0] = True
    np.savez("steps.npz", obs=steps, actions=steps, dones=dones)
    assert "--columns first_axis=steps" in refusal("convert", "steps.npz", "-o", "out")
    convert("steps.npz", "out", columns="first_axis=steps")
    assert lengths() == [5, 10, 15]
    np.testing.assert_array_equal(columns()["observation"], STATES)


def test_what_follows_from_an_action_is_no_observation():
    later = dict.fromkeys(("logp", "advantages", "returns_to_go", "success", "raw_rewards", "nextstates"), STATES[:, 0])
    np.savez("steps.npz", states=STATES, goal=STATES, actions=STATES, **later)
    assert "--columns observation=states+goal\n" in refusal("convert", "steps.npz", "-o", "out")
    convert("steps.npz", "out", columns="observation=states+goal")
    assert set(columns()) == {"states", "goal", "action"}


def test_alohas_compressed_pictures():
    picture = np.full((24, 32, 3), (200, 100, 0), np.uint8)
    with h5py.File("episode_0.hdf5", "w") as file:
        file["action"] = file["observations/qpos"] = STATES
        file["observations/images/top"] = np.tile(np.pad(cv2.imencode(".jpg", picture)[1], (0, 50)), (30, 1))
    convert("episode_0.hdf5", "out")
    np.testing.assert_allclose(columns()["images_top"][29], picture, atol=3)


def test_resizing_keeps_arrays_of_another_size():
    Path("steps").mkdir()
    for side in (24, 32):
        np.savez(f"steps/{side}.npz", obs=np.full((30, side, side, 6), side, np.uint8), actions=STATES)
    convert("steps", "out", resize=(10, 10))
    np.testing.assert_array_equal(columns()["observation"][::30], np.ones((2, 10, 10, 6)) * [[[[24]]], [[[32]]]])


def test_robomimics_raw_file_gives_way_to_the_one_with_observations(tmp_path):
    shutil.copy(raw := made.robomimic(tmp_path / "lift"), "lift/low_dim.hdf5")
    with h5py.File(raw, "a") as file:
        for demo in file["data"].values():
            del demo["obs"]
    assert "left out: demo.hdf5" in coach("convert", "lift", "-o", "out").output
    assert (lengths(), "eef_pos" in columns()) == ([4, 4], True)


@pytest.mark.parametrize(
    ("names", "inputs", "action"),
    [
        ({"action": "actions", "observation.state": "state", "observation.images.top": "im"},
         {"state", "im"}, ["action"]),
        ({"action": "action.arm", "observation.state": "action.hand"}, {"observation"}, ["state", "action"]),
    ],
)  # fmt: skip
def test_lerobot_features_under_other_names(tmp_path, names, inputs, action):
    table = pq.read_table(data := made.lerobot(tmp_path / "robot", pictures="image"))
    pq.write_table(table.rename_columns(names), data)
    info = json.loads(Path("robot/meta/info.json").read_text())
    info["features"] = {names.get(key, key): item for key, item in info["features"].items()}
    Path("robot/meta/info.json").write_text(json.dumps(info))
    convert("robot", "out")
    assert set(columns()) - {"action", "reward", *Store(Path("out")).manifest.labels} == inputs
    np.testing.assert_array_equal(columns()["action"], np.hstack([VALUES[key] for key in action]))


def test_an_output_inside_its_recording_resumes(tmp_path):
    made.lerobot(tmp_path / "robot", pictures="image")
    assert convert("robot", "robot/out") == convert("robot", "robot/out")


@pytest.mark.parametrize("to", ["minari", "lerobot"])
def test_an_export_keeps_dotted_names_and_labels(tmp_path, to):
    made.lerobot(tmp_path / "robot", pictures="image")
    convert("robot", "first")
    with write_dataset("second") as writer:
        writer.add_episode({"observation": STATES, "action": STATES, "timestamp": STATES[:, 0] + 100})
    for name in ("first", "second"):
        convert(name, f"{name}-v0", to=to)
        convert(f"{name}-v0", f"{name}_again")
        before, after = (Store(Path(folder)) for folder in (name, f"{name}_again"))
        assert (after.fields, list(after.manifest.labels)) == (before.fields, list(before.manifest.labels))
    np.testing.assert_array_equal(columns("second_again")["timestamp"], STATES[:, 0] + 100)
