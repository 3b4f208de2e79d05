import numpy as np

from coach_ext import load_policy, open_dataset
from coach_ext.agents.imitation import diagnosis
from coach_ext.agents.imitation.diagnosis import Diagnosis


def test_a_run_keeps_its_best_policys_predictions_and_worst_frames(run, dataset):
    found, frames, policy = Diagnosis.read(run / "diagnosis.npz"), open_dataset(dataset), load_policy(run)
    row = found.worst_rows[0]
    frame = frames[found.frames[row]]
    assert row == np.abs(found.predicted - found.recorded).sum(axis=1).argmax()
    np.testing.assert_array_equal(found.worst_pictures[0], frame["forward_camera"])
    np.testing.assert_array_equal(found.recorded[row], frame["action"])
    np.testing.assert_allclose(found.predicted[row, :2], policy.act(frame)[:2], atol=1e-6)
    standing = [frames[index] for index in found.frames if frames[index]["measurements"][0] < 0.3]
    leaving = [policy.act(item)[1] for item in standing if item["action"][1] > 0]
    assert leaving
    np.testing.assert_allclose(np.sort(found.throttle_leaving), np.sort(leaving), atol=1e-6)


def test_saliency_marks_what_the_network_looks_at():
    image = np.random.default_rng(0).integers(256, size=(1, 32, 64, 3), dtype=np.uint8)
    strength = diagnosis._saliency(lambda batch: batch["camera"][:, 2, 61] / 255, {"camera": image}, "camera")
    assert np.argwhere(strength).tolist() == [[0, 14]]
