import contextlib
import io
import json
import os
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from coach_ext import open_dataset
from coach_ext.cli.main import main
from coach_ext.core import text_tables
from coach_ext.core.driving_spaces import camera_space, corl2017_image_space
from coach_ext.data.formats.common import archives, camera_logs
from coach_ext.data.formats.rl import coach_pickle
from coach_ext.data.manifest import Manifest
from coach_ext.graph.manager import plan_of
from coach_ext.loader.presets import load_preset
from tests.data import recordings
from tests.data.recordings import FRAMES, inspect, steering
from tests.support import coach, refusal, write_corl_file

CAMERA_FORMATS = [recordings.udacity, recordings.tub_v1, recordings.tub_v2, recordings.coiltraine]


def indices(path="out"):
    """Of a camera recording's frames, by their pictures, whose labels must be their own."""
    found = [round(frame["forward_camera"].mean() / 20) for frame in open_dataset(path)]
    labels = [frame["action"][:2] for frame in open_dataset(path)]
    np.testing.assert_allclose(labels, [[steering(index), 0.5] for index in found], atol=1e-6)
    return found


@pytest.mark.parametrize("packing", [None, "zip", "gztar", "tar"])
@pytest.mark.parametrize("write", CAMERA_FORMATS)
def test_folders_and_archives_alike(tmp_path, write, packing):
    write(folder := tmp_path / "ma vidéo")
    (folder / "model.h5").write_text("a trained network")
    (folder / "__MACOSX").mkdir()
    (folder / "__MACOSX" / "record_1.json").write_text("junk")
    coach("convert", shutil.make_archive("packed", packing, tmp_path, folder.name) if packing else folder, "-o", "out")
    assert (indices(), inspect()["skipped"]) == (list(range(FRAMES)), [])
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("write", [recordings.tub_v1, recordings.tub_v2])
def test_a_tubs_deleted_records_stay_deleted_and_the_autopilots_are_no_labels(tmp_path, write):
    file = write(tmp_path / "tub", deleted=[4, 5])
    file.write_text(
        file.read_text().replace('-0.2, "user/throttle": 0.5, "user/mode": "user"', '0, "user/mode": "local"')
    )
    assert "2 records that were deleted" in coach("convert", "tub", "-o", "out").output
    assert (indices(), inspect()["episodes"]) == ([0, 1, 3, 6, 7], 3)
    assert "autopilot" in inspect()["skipped"][0]["reason"]
    assert inspect()["fields"]["action"]["names"] == ["steer", "throttle"]


def test_what_a_folder_loses_or_leaves_out_is_named(tmp_path):
    catalogue = recordings.tub_v2(tmp_path / "all" / "tub")
    recordings.udacity(tmp_path / "all" / "lap")
    manifest = catalogue.with_name("manifest.json")
    manifest.write_text(manifest.read_text().replace('{"deleted', '{"paths": ["catalog_9.catalog"], "deleted'))
    catalogue.unlink()
    errors = coach("convert", "all", "-o", "out").errors
    assert all(text in errors for text in ("lap/driving_log.csv is in another format", "catalogue is missing"))
    manifest.unlink()
    assert "--columns deleted=none" in refusal("convert", "all/tub", "-o", "other")
    coach("convert", "all/tub", "-o", "other", "--columns", "deleted=none")


def test_coiltraines_speed_commands_and_view(tmp_path):
    file = recordings.coiltraine(tmp_path / "data")
    turned = {"velocity_x": 0, "velocity_y": -5, "velocity_z": 0, "rotation_pitch": 0, "rotation_yaw": -90}
    file.write_text(json.dumps({"steer": 0.1, "throttle": 0.5, "directions": 3} | turned))
    coach("convert", "data", "-o", "out")
    frames = open_dataset("out")
    assert [(frame["measurements"][0], frame["high_level_command"]) for frame in frames] == [
        (i, i % 4) for i in range(8)
    ]
    top, bottom, left, right = camera_space().view.locate(Manifest.read(Path("out")).fields["forward_camera"].view)
    assert (600 * top, 600 * bottom, left, right) == pytest.approx((90, 485, 0, 1))
    assert inspect()["episodes"] == 2


def test_a_coiltraine_dataset_that_declares_the_first_releases_rows_opens_with_the_true_ones(tmp_path):
    recordings.coiltraine(tmp_path / "data")
    coach("convert", "data", "-o", "out")
    manifest = Manifest.read(Path("out"))
    true, manifest.fields["forward_camera"] = manifest.fields["forward_camera"], corl2017_image_space()
    manifest.write(Path("out"))
    path = Path("out", "manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 1}))
    assert Manifest.read(Path("out")).fields["forward_camera"] == true != corl2017_image_space()


def test_cilrs_takes_coiltraines_pictures_as_they_are_and_drives_with_their_rows(tmp_path):
    recordings.coiltraine(tmp_path / "data")
    coach("convert", "data", "-o", "out")
    graph = load_preset("CARLA_CILRS")
    graph.agent_params.memory.load_memory_from_file_path = "out"
    pipeline, stored = plan_of(graph).pipelines["forward_camera"], Manifest.read(Path("out")).fields["forward_camera"]
    pictures = np.random.default_rng(0).integers(256, size=(1, 88, 200, 3), dtype=np.uint8)
    np.testing.assert_array_equal(pipeline.reader(stored)(pictures), pictures)
    whole = np.zeros((1, 600, 800, 3), np.uint8)
    whole[:, 90:485] = 255
    assert pipeline.reader(pipeline.raw)(whole).min() == 255


def test_an_interrupted_conversion_resumes_within_an_episode(tmp_path, monkeypatch):
    recordings.tub_v2(tmp_path / "tub")
    calls, original = iter(range(100)), camera_logs._columns

    def interrupted(*arguments):
        if next(calls) == 5:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(camera_logs, "_ROWS_PER_PART", 3)
    monkeypatch.setattr(camera_logs, "_columns", interrupted)
    coach("convert", "tub", "-o", "out", status=130)
    assert "Resuming: 3 frames" in coach("convert", "tub", "-o", "out").output
    assert (indices(), inspect()["episodes"]) == (list(range(FRAMES)), 1)


def assert_steps(path="out"):
    frames = open_dataset(path)
    assert [(frame["action"], frame["reward"]) for frame in frames] == [
        (index % 3, index / 2) for index in range(FRAMES)
    ]
    assert (inspect(path)["episodes"], inspect(path)["skipped"]) == (2, [])
    return frames


@pytest.mark.parametrize(
    ("root", "protocol", "package"),
    [("transitions", 2, "rl_coach."), ("episodes", 3, "rl_coach."), ("memory", 4, ""), ("memory", 5, "rl_coach.")],
)
def test_coach_pickles_of_every_generation(tmp_path, root, protocol, package):
    coach("convert", recordings.coach_pickle(tmp_path, root, protocol, package), "-o", "out")
    frame = assert_steps()[3]
    assert (frame["observation"][2, 3].tolist(), frame["measurements"].tolist(), frame["terminated"]) == (
        [60, 61],
        [3],
        True,
    )


@pytest.mark.parametrize("write", [recordings.coach_csv, recordings.rllib])
def test_tables_of_steps(tmp_path, write):
    coach("convert", write(tmp_path), "-o", "out")
    assert [frame["observation"].tolist() for frame in assert_steps()] == [
        [index + 0.5, 0.25] for index in range(FRAMES)
    ]


class Touches:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("content", [[Touches()], np.array([Touches()]), np.array([None]), {"weights": 1}])
def test_a_pickle_runs_no_code(tmp_path, content):
    (tmp_path / "buffer.p").write_bytes(pickle.dumps(content))
    errors = refusal("convert", "buffer.p", "-o", "out")
    assert ("mkdir" in errors) == ("Touches" in repr(content))
    assert not (tmp_path / "ran").exists()


def test_an_archive_writes_nothing_outside_its_target(tmp_path):
    recordings.tub_v1(tmp_path / "tub")
    names = ["../escaped", "../../escaped", str(tmp_path / "escaped"), "..\\escaped", "C:/escaped"]
    with tarfile.open("all.tar", "w") as archive:
        archive.add("tub")
        link = tarfile.TarInfo("tub/link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        for entry in (link, *map(tarfile.TarInfo, [*names, "tub/link/escaped"])):
            archive.addfile(entry)
    with zipfile.ZipFile(shutil.make_archive("all", "zip", ".", "tub"), "a") as archive:
        for name in names:
            archive.writestr(name, "")
    for name, refused in (("all.tar", 6), ("all.zip", 5)):
        coach("convert", name, "-o", out := f"deep/{name}")
        assert (len(indices(out)), len(inspect(out)["skipped"])) == (FRAMES, refused)
    assert not list(tmp_path.rglob("*escaped*"))


def test_limits(tmp_path, monkeypatch):
    log, buffer = recordings.udacity(tmp_path / "log"), recordings.coach_pickle(tmp_path / "buffer")
    recordings.write_picture(tmp_path / "log" / "IMG" / "center_0.jpg", 0, (1, 4097))
    assert "over 4096 pixels" in coach("convert", log, "-o", "out").errors
    with tarfile.open("huge.tar", "w") as archive:
        archive.add(log, "driving_log.csv")
    monkeypatch.setattr(archives.shutil, "disk_usage", lambda path: type("Usage", (), {"free": 10}))
    assert "more than the disk" in refusal("convert", "huge.tar", "-o", "other")
    monkeypatch.setattr(text_tables, "LARGEST_TEXT_BYTES", 10)
    assert "the limit for text" in refusal("convert", log, "-o", "other")
    monkeypatch.setattr(coach_pickle, "memory_bytes", lambda: 10)
    assert "half of this machine's memory" in refusal("convert", buffer, "-o", "other")


def test_a_flag_that_the_format_does_not_read_is_refused(tmp_path):
    recordings.tub_v2(tmp_path / "tub")
    assert "--speed-unit has no use" in refusal("convert", "tub", "-o", "out", "--speed-unit", "mph")
    coach("convert", write_corl_file(tmp_path / "a.h5"), "-o", "out", "--speed-unit", "m/s")
    assert open_dataset("out")[1]["measurements"][0] == pytest.approx(3.6)
    assert "a dataset already" in refusal("convert", "out", "-o", "other")


@pytest.mark.parametrize("write", [recordings.udacity, recordings.coach_pickle, recordings.rllib])
def test_export_to_minari_and_back(tmp_path, write):
    minari = pytest.importorskip("minari")
    coach("convert", write(tmp_path / "source"), "-o", "out")
    coach("convert", "out", "-o", "mine-v2", "--to", "minari")
    theirs, frames = minari.MinariDataset("mine-v2/data"), open_dataset("out")
    assert (theirs.id, theirs.total_steps, theirs.total_episodes) == ("mine-v2", FRAMES, inspect()["episodes"])
    assert theirs.action_space.contains(theirs[0].actions[1])
    np.testing.assert_array_equal(theirs[0].actions[1], frames[1]["action"])
    coach("convert", "mine-v2", "-o", "back")
    assert inspect("back")["fields"] == inspect()["fields"]
    np.testing.assert_equal(open_dataset("back")[:], frames[:])
    assert "not empty" in refusal("convert", "out", "-o", "mine-v2", "--to", "minari")


def minari_recording(folder, data_format="hdf5"):
    """Written by Minari itself."""
    minari = pytest.importorskip("minari")
    spaces = gymnasium.spaces
    observations = spaces.Dict({"goal x": spaces.Box(-9, 9, (1,)), "pair": spaces.Tuple([spaces.Discrete(9)] * 2)})
    folder.mkdir(exist_ok=True)
    storage = minari.dataset.minari_storage.MinariStorage.new(
        folder / "data", observations, spaces.Discrete(3), None, data_format
    )
    for rows in np.split(np.arange(FRAMES), 2):
        seen = np.append(rows, 8)
        episode = minari.data_collector.EpisodeBuffer(
            observations={"goal x": seen[:, None].astype("f4"), "pair": (seen, 8 - seen)},
            actions=rows % 3,
            rewards=list(rows / 2),
            terminations=list(rows % 4 == 3),
            truncations=[False] * 4,
        )
        storage.update_episodes([episode])
    return folder / "data" / "main_data.hdf5"


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minaris_own_datasets(tmp_path, data_format):
    minari_recording(tmp_path / "theirs", data_format)
    coach("convert", "theirs", "-o", "out")
    frame = assert_steps()[5]
    assert (frame["goal_x"].tolist(), frame["pair.0"], frame["pair.1"]) == ([5], 5, 3)
    Path("theirs/data/metadata.json").write_text('{"env_spec": "{\\"entry_point\\": \\"os:abort\\"}"}')
    assert "lacks the observation and action spaces" in refusal("convert", "theirs", "-o", "other")


def beside(write, name):
    return lambda folder: write(folder).parent / name


def packed(kind):
    return lambda folder: Path(
        shutil.make_archive(folder / "all", kind, recordings.tub_v2(folder.with_name("tub")).parent)
    )


DAMAGEABLE = {
    "udacity": recordings.udacity,
    "picture": beside(recordings.udacity, "IMG/center_1.jpg"),
    "tub 1": recordings.tub_v1,
    "tub 2": recordings.tub_v2,
    "tub manifest": beside(recordings.tub_v2, "manifest.json"),
    "coiltraine": recordings.coiltraine,
    "corl2017": lambda folder: write_corl_file(folder / "a.h5", 1),
    "pickle": recordings.coach_pickle,
    "coach csv": recordings.coach_csv,
    "rllib": recordings.rllib,
    "minari": minari_recording,
    "minari metadata": beside(minari_recording, "metadata.json"),
    "zip": packed("zip"),
    "tar": packed("gztar"),
}


@pytest.mark.parametrize("name", DAMAGEABLE)
def test_damage_gives_a_message_or_a_counted_skip_and_never_a_traceback(tmp_path, name):
    file, random, outcomes = DAMAGEABLE[name](tmp_path / "source"), np.random.default_rng(0), set()
    whole, source = file.read_bytes(), file if archives.is_archive(file) else tmp_path / "source"
    for trial in range(int(os.environ.get("DAMAGE_TRIALS", 30))):
        content = bytearray(whole[: random.integers(len(whole))] if trial % 3 == 0 else whole)
        for place in random.integers(min(len(whole), 3000), size=trial % 3 * 2):
            content[place] = random.choice([random.integers(256), *b'0,"-.\n'])
        file.write_bytes(content)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
            status = main(["convert", str(source), "-o", "out"])
        assert status in (0, 2), errors.getvalue()
        outcomes.add(status == 2 or bool(inspect()["skipped"]))
        shutil.rmtree("out", ignore_errors=True)
    assert True in outcomes
