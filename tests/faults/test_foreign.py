"""A file from someone else runs none of their code, reads nothing outside its folder, and cannot steer the terminal."""

import os
import shutil
import sys
import uuid
from pathlib import Path

import numpy as np
import onnx
import pytest

from coach_ext import load_policy
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.core.trust import trusting
from coach_ext.data.writer import writing_dataset
from coach_ext.policy.saved import read_policy
from coach_ext.sweep.folder import Sweep
from tests.faults.damage import edit_json, members, zipped
from tests.support import ROOT, coach, refusal

FIXTURES = ROOT / "tests" / "fixtures" / "v1"
CHECKPOINT = Path("shared_run/checkpoint/last.ckpt")
BODY = """
    gain: float = 1.0
    def output_space(self, space): return space
    def apply(self, batch, space): return batch * self.gain
"""
FILTER = "import coach_ext as coach\nclass X(coach.ObservationFilter):" + BODY


@pytest.fixture(autouse=True)
def _received():
    shutil.copytree(FIXTURES / "task_run", "shared_run")
    yield
    for name in [name for name in sys.modules if name.startswith(("notes_", "shared_run"))]:
        del sys.modules[name]


@pytest.fixture
def notes(request):
    """A module name of this test's own, since a class stays defined."""
    return "notes_" + uuid.uuid5(uuid.NAMESPACE_OID, request.node.name).hex


def write_module(path, text=FILTER):
    """It leaves a mark if it runs."""
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f"open({str(Path('ran').resolve())!r}, 'w').close()\n{text}")


def name_filter(name, **fields):
    def change(content):
        content["pipelines"]["observation"]["filters"] = {"own": {"class": name, **fields}}

    edit_json(CHECKPOINT, change, "policy.json")


@pytest.mark.parametrize(
    ("present", "given", "prefix"),
    [
        (".", "shared_run", "shared_run."),
        (".", CHECKPOINT, "shared_run."),
        (".", "copied.ckpt", "shared_run."),
        ("shared_run", ".", ""),
        ("shared_run", "checkpoint/last.ckpt", ""),
        ("shared_run/checkpoint", "last.ckpt", ""),
        (".", "loose/last.ckpt", "loose."),
    ],
)
def test_no_code_runs_from_a_received_folder(tmp_path, monkeypatch, notes, present, given, prefix):
    name_filter(f"{prefix}{notes}:X")
    for folder in ("shared_run", "shared_run/checkpoint", "loose"):
        write_module(f"{folder}/{notes}.py")
        write_module(f"{folder}/__init__.py", "")
    shutil.copy(CHECKPOINT, "loose")
    shutil.copy(CHECKPOINT, "copied.ckpt")
    monkeypatch.chdir(present)
    monkeypatch.syspath_prepend("")
    with pytest.raises(InputError, match=f"ckpt uses {prefix}{notes}:X.*No code is run from inside"):
        load_policy(given)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("text", ["X = 1", "class X: pass", FILTER.replace("ObservationFilter", "Layer"), "class X("])
def test_neither_a_module_without_such_a_part_runs_nor_its_package(notes, text):
    write_module(f"{notes}/__init__.py", "")
    write_module(f"{notes}/inner.py", text)
    name_filter(f"{notes}.inner:X")
    with pytest.raises(InputError, match="does not define X as a kind of ObservationFilter"):
        load_policy("shared_run")
    assert not Path("ran").exists()


def test_nothing_is_imported_where_no_part_can_stand(notes):
    write_module(f"{notes}.py")
    name_filter("ObservationStackingFilter", stack_size={"class": f"{notes}:X"})
    with pytest.raises(InputError, match=r"stack_size is .*, not a whole number"):
        load_policy("shared_run")
    assert not Path("ran").exists()


def test_an_export_runs_no_layer_from_the_run_folder(notes):
    write_module(f"shared_run/{notes}.py", FILTER.replace("ObservationFilter", "Layer"))
    scheme = [{"class": f"shared_run.{notes}:X"}]
    edit_json(
        CHECKPOINT, lambda found: found["network"]["middleware_parameters"].update(scheme=scheme), "training.json"
    )
    assert "No code is run from inside" in refusal("export", "shared_run", "-o", "out.onnx")
    assert not Path("ran").exists()


@pytest.mark.parametrize("way", ["present folder", "path", "bare", "package"])
def test_the_users_own_file_is_run_and_named(monkeypatch, capsys, notes, way):
    file = Path({"path": f"library/{notes}.py", "package": f"{notes}/inner.py"}.get(way, f"{notes}.py"))
    write_module(file)
    if way == "package":
        write_module(f"{notes}/base.py", "from coach_ext import *\nclass Base(ObservationFilter): pass")
        write_module(file, "from .base import Base as Own\nclass X(Own):" + BODY)
    monkeypatch.syspath_prepend("library")
    name_filter(f"{notes}{'.inner' * (way == 'package')}:X", gain=2.0)
    path = Path(shutil.copy(CHECKPOINT, ".") if way == "bare" else "shared_run")
    if way != "path":  # It may have been unpacked there beside the policy.
        assert "add --trust-code" in refusal("export", path, "-o", "out.onnx")
        assert not Path("ran").exists()
    with trusting(way != "path"):
        assert read_policy(path).spec.pipelines["observation"].filters["own"].gain == 2
    assert f"Running {file.resolve()}," in capsys.readouterr().err
    file.unlink()
    assert load_policy(path).act(np.zeros(4)) == load_policy(FIXTURES / "task_run").act(np.zeros(4))


def test_stored_values_are_validated():
    name_filter("ObservationStackingFilter", stack_size=0)
    with pytest.raises(
        InputError, match=r"last.ckpt is damaged \(ObservationStackingFilter.stack_size is 0, not a whole number"
    ):
        load_policy("shared_run")


@pytest.mark.parametrize("place", ["initializer", "subgraph", "function", "sparse"])
def test_a_network_reads_no_other_file(place):
    Path("private").write_bytes(bytes(4))
    tensor = onnx.TensorProto(name="t", dims=[1], data_type=onnx.TensorProto.FLOAT, data_location="EXTERNAL")
    tensor.external_data.add(key="location", value="private")
    named = members(CHECKPOINT.read_bytes())
    model = onnx.load_from_string(named["network.onnx"])
    {
        "initializer": lambda: model.graph.initializer.add(),
        "subgraph": lambda: model.graph.node.add().attribute.add().g.initializer.add(),
        "function": lambda: model.functions.add().node.add().attribute.add().t,
        "sparse": lambda: model.graph.sparse_initializer.add().values,
    }[place]().CopyFrom(tensor)
    CHECKPOINT.write_bytes(zipped(named | {"network.onnx": model.SerializeToString()}))
    with pytest.raises(InputError, match="data from another file"):
        load_policy("shared_run")
    assert "data from another file" in refusal("export", "shared_run", "-o", "out.onnx")


@pytest.mark.parametrize("name", ["../../x", "/x", "..\\x"])
def test_a_stored_name_is_no_path(name):
    for folder in ("dataset", "sweep"):
        shutil.copytree(FIXTURES / folder, folder)
    edit_json(Path("dataset/manifest.json"), lambda found: found["fields"].update({name: found["fields"]["action"]}))
    assert "is a path, not a name" in refusal("inspect", "dataset")
    edit_json(Path("sweep/sweep.json"), lambda content: content["trials"][0].update(name=name))
    with pytest.raises(InputError, match="is a path, not a name"):
        Sweep.read(Path("sweep"))


def test_a_field_is_not_written_outside_its_dataset():
    fields = {"../../x": Space("vector", (1,), "float32")}
    with pytest.raises(InputError, match="which is a path"), writing_dataset(Path("data"), fields, {}) as writer:
        writer.part("only").__enter__()
    assert not Path("x.npy").exists()


def test_control_characters_are_spelt_out(capsys):
    name, spelt = "a\x1b[2J\x9b\r\udce9é", r"a\x1b[2J\x9b\x0d\xe9é"
    assert f"{spelt} does not exist" in refusal("inspect", name)
    console.table(name, [name], [[name]])
    console.warn(name)
    assert [text.count(spelt) for text in capsys.readouterr()] == [3, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_report_shows_a_folder_whose_name_is_latin_1():
    folder = shutil.copytree(FIXTURES / "benchmark", os.fsdecode(b"caf\xe9"))
    coach("report", folder, "--videos", "0")
    assert r"caf\xe9" in Path("report.html").read_text()
