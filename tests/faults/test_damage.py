"""A damaged file of our own gives one message that names it, or a result, and never a traceback."""

import contextlib
import gc
import io
import json
import os
import random
import resource
import shutil
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest

from coach_ext import load_policy, open_dataset
from coach_ext.agents.imitation.diagnosis import Diagnosis
from coach_ext.benchmarks.folder import read_benchmark
from coach_ext.cli.main import main
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.data import writer as writer_module
from coach_ext.data.compression import Compression
from coach_ext.data.dataset import Store
from coach_ext.data.replay_buffer import ReplayBuffer
from coach_ext.data.writer import writing_dataset
from coach_ext.graph.checkpoints import read_checkpoint
from coach_ext.graph.run_folder import CURVE_NAME
from coach_ext.policy.saved import read_policy
from coach_ext.report import figures
from coach_ext.sweep.folder import Sweep
from coach_ext.sweep.sweeping import ranking
from tests.faults.damage import damaged, edit_json, members, npy, zipped
from tests.support import ROOT, coach, refusal

FIXTURES = ROOT / "tests" / "fixtures" / "v1"
FIELDS = {"picture": Space("image", (2, 2, 1), "uint8"), "action": Space("vector", (1,), "float32")}
PIECE = "task_run/checkpoint/replay/000000000000-000000000021.npz"


@pytest.fixture
def stored():
    """Copies of the fixtures, in the present folder."""
    for name in ("dataset", "run", "task_run", "benchmark", "sweep", "kinds"):
        shutil.copytree(FIXTURES / name, name)


def add(writer, *values):
    with writer.part(str(values)):
        writer.begin_episode("")
        column = np.array(values)[:, None]
        writer.append({"picture": np.tile(column[..., None, None], (1, 2, 2, 1)), "action": column})


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main([str(word) for word in words])
    if status == 2:
        raise InputError(errors.getvalue())
    assert status == 0, errors.getvalue()


def use_dataset(path):
    command("inspect", path.parts[0])
    command("inspect", path.parts[0], "--json", "--verify")
    return [[np.asarray(value).tolist() for value in frame.values()] for frame in open_dataset(path.parts[0])[:4]]


def use_checkpoint(path):
    read_checkpoint(path)
    load_policy(path)


def use_replay(path):
    spec = read_policy(Path("task_run")).spec
    (replay := ReplayBuffer(spec.pipelines, spec.actions, 50)).restore(path.parent, 21, Path("kept"))
    shutil.rmtree("kept")
    rows = np.arange(replay.oldest, replay.count)
    replay.transitions(rows[replay.is_transition(rows)])


def use_report(path):
    command("report", path.parts[0], "--videos", "0")


def use_sweep(path):
    ranking(Sweep.read(Path("sweep")))


USES = {
    "dataset/manifest.json": use_dataset,
    "dataset/shard_00000/*.npy": use_dataset,
    "summed/shard_00000/*": use_dataset,
    "summed_small/shard_00000/*": use_dataset,
    "summed_small/manifest.json": use_dataset,
    "run/checkpoint/best.ckpt": use_checkpoint,
    "kinds/*/checkpoint/last.ckpt": use_checkpoint,
    PIECE: use_replay,
    "run/result.json": use_report,
    f"run/{CURVE_NAME}": use_report,
    "run/diagnosis.npz": use_report,
    "benchmark/benchmark.json": use_report,
    "benchmark/episodes/00000.npz": use_report,
    "sweep/**/*.json": use_sweep,
}


@pytest.mark.parametrize("trials", [30, pytest.param(170, marks=pytest.mark.slow)])
@pytest.mark.parametrize("pattern", USES)
def test_damaged_copies_give_a_message_or_a_result(stored, monkeypatch, pattern, trials):
    for name, compression in (("summed", None), ("summed_small", Compression())):
        with writing_dataset(Path(name), FIELDS, {}, compression) as writer:
            add(writer, 1, 2, 3, 4)
    Path("sweep/trial_000").mkdir()
    shutil.copy("run/result.json", "sweep/trial_000")
    paths, use, failures = sorted(Path().glob(pattern)), USES[pattern], []
    for trial in range(trials):
        dice = random.Random(f"{pattern} {trial}")
        content = (path := dice.choice(paths)).read_bytes()
        path.write_bytes(damaged(content, dice))
        with monkeypatch.context() as patch:
            if trial % 40 < 39:  # Drawing takes a hundred times as long as reading.
                patch.setattr("coach_ext.report.town.town_map", lambda *_: None)
                for name in ("learning_curves", "controls", "worst_frames", "saliency"):
                    patch.setattr(figures, name, lambda *_: b"")
            try:
                result = use(path)
                if pattern.startswith("summed") and "shard" in pattern:
                    assert result == [[[[[value]] * 2] * 2, [value]] for value in (1, 2, 3, 4)]
            except InputError as error:
                if path.parts[0] not in str(error):
                    failures.append((trial, str(path), str(error)))
            except Exception as error:
                failures.append((trial, str(path), repr(error)))
        path.write_bytes(content)
    assert not failures, "\n".join(map(str, failures))


def test_verifying_names_the_damaged_shard(monkeypatch):
    monkeypatch.setattr(writer_module, "SHARD_BYTES", 1)
    with writing_dataset(Path("data"), FIELDS, {}) as writer:
        add(writer, 1, 2)
        add(writer, 3)
    assert "(2 of 2)" in coach("inspect", "data", "--verify").output
    path = Path("data/shard_00001/picture.npy")
    assert json.loads(path.with_name("checksums.json").read_text())["crc32"]["picture"] == zlib.crc32(np.load(path))
    path.write_bytes(path.read_bytes()[:-1] + b"\x07")
    assert f"{path} is damaged (its checksum" in refusal("inspect", "data", "--verify")
    assert "no checksums for 1 of its 1 shards" in coach("inspect", FIXTURES / "dataset", "--verify").output


@pytest.mark.parametrize("checksums", ["kept", "absent", "ahead"])
def test_checksums_are_right_after_a_dropped_part_and_resuming(checksums):
    with pytest.raises(KeyboardInterrupt), writing_dataset(Path("data"), FIELDS, {}) as writer:
        add(writer, 1, 2)
        with writer.part("dropped"):
            writer.begin_episode("")
            writer.append({"picture": np.ones((1, 2, 2, 1)), "action": np.ones((1, 1))})
            raise KeyboardInterrupt
    path = Path("data/shard_00000/checksums.json")
    if checksums == "absent":
        path.unlink()
    elif checksums == "ahead":
        edit_json(path, lambda content: content.update(frames=3, crc32={"picture": 1, "action": 1}))
    with writing_dataset(Path("data"), FIELDS, {}) as writer:
        add(writer, 3)
    assert Store(Path("data")).verify() == 1
    assert [frame["action"][0] for frame in open_dataset("data")] == [1, 2, 3]


@pytest.mark.parametrize(("name", "value"), [("high_level_command", 4), ("action", np.nan), ("action", np.inf)])
def test_impossible_values_are_reported_by_inspecting_and_refused_by_training(stored, name, value):
    values = np.load(path := f"dataset/shard_00000/{name}.npy")
    values[7] = value
    np.save(path, values)
    warning = json.loads(coach("inspect", "dataset", "--json").output)["warnings"][0]
    assert warning.startswith(name) and "in 1 of the frames, first in frame 7" in warning
    assert f"{path} is damaged" in refusal("inspect", "dataset", "--verify")
    assert f"{path} is damaged" in refusal("-p", FIXTURES / "preset.py", "--dataset", "dataset")


def test_an_open_dataset_may_be_moved_and_keeps_few_files_open(monkeypatch):
    monkeypatch.setattr(writer_module, "SHARD_BYTES", 1)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    with writing_dataset(Path("data"), FIELDS, {}) as writer:
        for value in range(200):
            add(writer, value)
    gc.collect()
    before, limits = len(list(Path("/dev/fd").iterdir())), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before + 160, limits[1]))
    try:
        stores = [Store(Path("data")) for _ in range(2)]
        Path("data").rename("moved")
        for name in FIELDS:
            assert [item.take(name, np.arange(200)).reshape(200, -1)[:, 0].tolist() for item in stores] == [
                list(range(200))
            ] * 2
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    del stores
    assert len(list(Path("/dev/fd").iterdir())) <= before


@pytest.mark.parametrize("depth", [500, 100_000])
@pytest.mark.parametrize("name", ["dataset/manifest.json", "run/result.json", "benchmark/benchmark.json"])
def test_deep_json_is_refused(stored, name, depth):
    Path(name).write_text('{"format": ' + "[" * depth + "]" * depth + "}")
    words = ("inspect" if "dataset" in name else "report", Path(name).parent)
    assert f"{name} is damaged (it is nested more than 100 deep)" in refusal(*words)


def test_a_junk_network_is_named(stored):
    path = Path("run/checkpoint/best.ckpt")
    path.write_bytes(zipped(members(path.read_bytes()) | {"network.onnx": b"junk"}))
    assert f"{path} is damaged (its network is no ONNX model)" in refusal("export", "run", "-o", "out.onnx")


def huge_header():
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**9,)}
    np.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
    return content.getvalue()


def declaring(content, size):
    """A zip whose directory gives its last member this size."""
    place = content.rindex(b"PK\x01\x02") + 24
    return content[:place] + size.to_bytes(4, "little") + content[place + 4 :]


def refused_in_little_memory(read, path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"{path.name} is damaged .*{cause}"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("bomb", "cause"),
    [(zipped({"a.npy": huge_header()}), "that it declares"), (declaring(zipped({"a.npy": npy(0)}), 2**31), "limit is")],
    ids=["header", "member"],
)
def test_huge_arrays_are_refused_before_they_are_allocated(stored, bomb, cause):
    readers = {
        PIECE: use_replay,
        "run/diagnosis.npz": Diagnosis.read,
        "benchmark/episodes/00000.npz": lambda path: read_benchmark(path.parents[1]),
    }
    for name, read in readers.items():
        Path(name).write_bytes(bomb)
        refused_in_little_memory(read, Path(name), cause)
    path = Path("run/checkpoint/best.ckpt")
    path.write_bytes(zipped(members(path.read_bytes()) | {"training.npz": bomb}))
    refused_in_little_memory(read_checkpoint, path, cause)


def test_a_checkpoint_that_unpacks_too_far_is_refused_whatever_size_it_declares(stored):
    path = Path("run/checkpoint/best.ckpt")
    bomb = zipped(members(path.read_bytes()) | {"training.npz": bytes(80 * 2**20)}, zipfile.ZIP_DEFLATED)
    for content, cause in ((bomb, "limit is"), (declaring(bomb, 100), "CRC")):
        path.write_bytes(content)
        refused_in_little_memory(read_checkpoint, path, cause)


def test_the_number_of_episodes_is_limited(stored):
    edit_json(Path("benchmark/benchmark.json"), lambda content: content.update(total_episodes=10**6))
    assert len(read_benchmark(Path("benchmark")).episodes) == 1
    edit_json(Path("benchmark/benchmark.json"), lambda content: content.update(total_episodes=10**6 + 1))
    assert "limit of 1,000,000" in refusal("report", "benchmark")
