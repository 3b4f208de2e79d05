"""A dataset in a user's own loop: episodes, columns, windows, and workers. Also the filters that it can call."""

import importlib.util
import pickle
import subprocess
import sys

import numpy as np
import pytest

import coach_ext
from coach_ext import InputError
from tests.support import TINY_PRESET, coach, refusal

LOADING = """
import coach_ext
from torch.utils.data import DataLoader

if __name__ == "__main__":
    windows = coach_ext.open_dataset("data").windows({"camera": [-1, 0], "action": range(3)})
    for method in ("fork", "spawn"):
        (batch,) = DataLoader(windows, 5, num_workers=2, multiprocessing_context=method)
        assert batch["camera"][:, :, 0, 0, 0].tolist() == [[0, 0], [0, 1], [1, 2], [3, 3], [3, 4]]
        assert batch["action_mask"].sum(1).tolist() == [3, 2, 1, 2, 1]
"""


@pytest.fixture
def frames():
    """Each number is that of its frame."""
    with coach_ext.write_dataset("data") as writer:
        for numbers in (np.arange(3), np.arange(3, 5)):
            pictures = np.broadcast_to(numbers[:, None, None, None], (len(numbers), 40, 40, 3)).astype(np.uint8)
            writer.add_episode({"camera": pictures, "state": numbers[:, None] * 1.0, "action": numbers[:, None] * 1.0})
    return coach_ext.open_dataset("data")


def test_episodes_and_columns(frames):
    assert frames.episodes == [range(3), range(3, 5)]
    assert frames.column("camera")[:, 0, 0, 0].tolist() == [0, 1, 2, 3, 4]
    assert [frame["state"][0] for frame in frames[frames.episodes[1]]] == [3, 4]
    frames.column("action")[:] = 9
    assert frames.column("action")[frames.episodes[1], 0].tolist() == [3, 4]


def test_a_window_stays_in_its_episode(frames):
    windows = frames.windows({"camera": [-1, 0], "action": range(1, 3)})
    assert len(windows) == 5
    assert windows[3]["camera"][:, 0, 0, 0].tolist() == [3, 3]
    assert windows[3]["camera_mask"].tolist() == [False, True]
    assert windows[1]["action"].tolist() == [[2], [2]]
    assert windows[1]["action_mask"].tolist() == [True, False]
    assert windows[-1]["state"].tolist() == [4]
    assert frames.windows({"action": 1})[0]["action"].tolist() == [1]


@pytest.mark.parametrize(("steps", "words"), [({"acton": [0]}, "action"), ({"action": [0.5]}, "whole numbers")])
def test_a_wrong_window_is_refused(frames, steps, words):
    with pytest.raises(InputError, match=words):
        frames.windows(steps)


def test_what_a_worker_is_sent_holds_no_frames(frames):
    windows = frames.windows({"camera": [-1, 0]})
    first = windows[4]["camera"]
    sent = pickle.dumps(windows)
    assert len(sent) < 1000
    np.testing.assert_array_equal(pickle.loads(sent)[4]["camera"], first)


def test_windows_go_into_a_data_loader_with_workers(frames, tmp_path):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    (tmp_path / "loading.py").write_text(LOADING)
    subprocess.run([sys.executable, "loading.py"], check=True)


def test_filters_and_augmentation_are_called_on_plain_arrays():
    picture = np.random.default_rng(0).integers(256, size=(8, 12, 3), dtype=np.uint8)
    crop = coach_ext.ObservationCropFilter((2, 0, 0), (6, -1, -1))
    np.testing.assert_array_equal(crop(picture), picture[2:6])
    halve = coach_ext.ObservationRescaleToSizeFilter(coach_ext.ImageObservationSpace((4, 6, 3)))
    assert halve([[picture] * 2] * 5).shape == (5, 2, 4, 6, 3)
    with pytest.raises(InputError, match="windows"):
        coach_ext.ObservationStackingFilter(2)(picture)
    augmentation = coach_ext.ImageAugmentation(probability=1)
    np.testing.assert_array_equal(augmentation(picture, 1), augmentation(picture, 1))
    assert (augmentation(picture, 1) != augmentation(picture, 2)).any()
    with pytest.raises(InputError, match="uint8"):
        augmentation(picture / 255)


def test_check_takes_a_dataset(frames, dataset):
    assert "camera" in coach("check", "Dataset_BC", "--dataset", "data").output
    assert "640 frames" in coach("check", TINY_PRESET, "--dataset", dataset).text
    assert "cannot supply" in refusal("check", TINY_PRESET, "--dataset", "data")
    assert "does not exist" in refusal("check", TINY_PRESET, "--dataset", "absent")
