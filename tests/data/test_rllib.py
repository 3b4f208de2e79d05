import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from coach_ext import load_preset
from coach_ext.data.dataset import FilteredStore, Store
from coach_ext.graph.manager import plan_of
from tests.data import todays_recordings
from tests.data.recordings import FRAMES, rllib
from tests.support import ROOT, coach, refusal


def batch_file(actions, **columns):
    batch = {"type": "SampleBatch", "obs": [[0, 0, 0]] * len(actions), "actions": [[action] for action in actions]}
    Path("out.json").write_text(
        json.dumps(batch | {"rewards": [0] * len(actions), "dones": [False] * len(actions)} | columns)
    )
    return "out.json"


def stored(name="action"):
    return Store(Path("out")).column(name)


@pytest.mark.parametrize(
    ("actions", "columns", "flags", "expected"),
    [
        ([-1, 0.25], {}, ["--action-range", "normalised"], [-2, 0.5]),
        ([-3, 0.25], {"action_dist_inputs": [[0, 0]] * 2}, ["--action-range", "normalised"], [-2, 0.5]),
        ([-1, 0.25], {}, ["--action-range=0..2"], [0, 1.25]),
        ([-1, 0.25], {}, ["--action-range", "recorded"], [-1, 0.25]),
    ],
)
def test_a_preset_learns_the_environments_actions(actions, columns, flags, expected):
    coach("convert", batch_file(actions, **columns), "-o", "out", *flags)
    pipelines = plan_of(load_preset("Pendulum_BC")).batch_pipelines
    np.testing.assert_allclose(FilteredStore(Store(Path("out")), pipelines).column("action")[:, 0], expected)


@pytest.mark.parametrize("actions", [[-1, 0.25], [-1.5, 0.25]])
def test_the_scale_of_actions_is_asked_for_whatever_their_range(actions):
    assert refusal("convert", batch_file(actions), "-o", "out").endswith("--action-range recorded\n")
    drawn = batch_file(actions, action_dist_inputs=[[0, 0]] * 2)
    assert refusal("convert", drawn, "-o", "out").endswith("--action-range normalised\n")


def test_bounds_that_do_not_fit_are_refused(tmp_path):
    for text in ("2..1", "0..1,0..1", "wide"):
        assert "is not the bounds" in refusal("convert", batch_file([0.5]), "-o", "out", f"--action-range={text}")
    assert "no continuous actions" in refusal(
        "convert", rllib(tmp_path / "discrete"), "-o", "out", "--action-range=0..1"
    )


@pytest.mark.parametrize("as_list", [False, True])
def test_indented_json(tmp_path, as_list):
    batches = list(map(json.loads, (path := rllib(tmp_path)).read_text().splitlines()))
    path.write_text("\n".join(json.dumps(item, indent=2) for item in ([batches] if as_list else batches)))
    assert "8 frames in 2 episodes. Skipped, whole or in part: 0" in coach("convert", path, "-o", "out").output
    np.testing.assert_array_equal(stored("observation")[:, 0], np.arange(FRAMES) + 0.5)


def test_a_plain_parquet_table(tmp_path):
    todays_recordings.rllib_parquet(tmp_path)
    assert "8 frames in 2 episodes" in coach("convert", "0.parquet", "-o", "out").output
    assert stored().tolist() == [index % 3 for index in range(FRAMES)]


@pytest.fixture(scope="module")
def written_by_rllib(tmp_path_factory):
    for package in ("msgpack_numpy", "ray", "torch", "tree"):
        pytest.importorskip(package)
    folder = tmp_path_factory.mktemp("rllib")
    subprocess.run([sys.executable, "-m", "tests.data.rllib_writer", folder], cwd=ROOT, check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["episodes", "packed steps", "plain steps"])
@pytest.mark.parametrize("level", ["CartPole-v1", "Pendulum-v1"])
def test_files_that_rllib_wrote(written_by_rllib, level, layout):
    folder = written_by_rllib / level / layout
    action_range = "normalised" if layout == "episodes" else "-2..2"
    flags = [f"--action-range={action_range}"] if level == "Pendulum-v1" else []
    coach("convert", folder / "output", "-o", "out", *flags)
    seen = np.load(folder / "seen_by_the_environment.npz")
    for name in ("observation", "action", "reward"):
        np.testing.assert_allclose(stored(name), seen[name], atol=1e-5)
    assert [episode.frames for episode in Store(Path("out")).manifest.episodes] == seen["lengths"].tolist()
