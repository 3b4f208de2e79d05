"""What a trained policy does on held-out frames, stored so that a report needs neither the policy nor the dataset."""

import dataclasses
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from coach_ext.agents.imitation.demonstrations import Demonstrations, standing
from coach_ext.core.arrays import read_arrays
from coach_ext.core.files import Format, replacing
from coach_ext.core.spaces import Batch
from coach_ext.core.stored import reading, require
from coach_ext.policy.spec import PolicySpec

DIAGNOSIS_NAME = "diagnosis.npz"
DELETE_DIAGNOSIS = "Delete it; the rest of the run is unharmed."
_LARGEST_BYTES = 512 * 2**20
_FORMAT = Format("diagnosis", 1)
_WORST_FRAMES, _SALIENCY_FRAMES, _STANDING_FRAMES = 8, 4, 200
#: The worst frames are at least this many steps apart, so that they do not all show one moment.
_DISTINCT_STEPS = 20
_SALIENCY_ROWS, _SALIENCY_COLUMNS = 7, 15
_WIDEST_PICTURE = 320


@dataclass(frozen=True)
class Diagnosis:
    action_names: np.ndarray
    #: Per validation frame: its number in the dataset, its command's name, and (frames, actions) of controls.
    frames: np.ndarray
    commands: np.ndarray
    recorded: np.ndarray
    predicted: np.ndarray
    #: Rows of the above, and their pictures. They are empty for a network that sees no colour image.
    worst_rows: np.ndarray
    worst_pictures: np.ndarray
    saliency_rows: np.ndarray
    saliency_pictures: np.ndarray
    #: (pictures, rows, columns): by how much the controls change, summed, when that part is blurred away.
    saliency: np.ndarray
    #: The predicted throttle of a standing car, where the recorded driver drove off and where it waited.
    throttle_leaving: np.ndarray
    throttle_waiting: np.ndarray

    def write(self, path: Path) -> None:
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, header=np.array(_FORMAT.dumps({})), **vars(self))

    @classmethod
    def read(cls, path: Path) -> "Diagnosis":
        with reading(path, DELETE_DIAGNOSIS):
            content = read_arrays(path, _LARGEST_BYTES)
            _FORMAT.loads(content["header"].item(), path)
            diagnosis = cls(**{field.name: content[field.name] for field in dataclasses.fields(cls)})
            diagnosis._require_consistent()
        return diagnosis

    def _require_consistent(self) -> None:
        lists = (self.action_names, self.frames, self.worst_rows, self.saliency_rows)
        require(
            all(item.ndim == 1 for item in (*lists, self.throttle_leaving, self.throttle_waiting)), "a list is none"
        )
        fits = self.commands.shape == self.frames.shape and self.recorded.shape == self.predicted.shape
        require(fits and len(self.recorded) == len(self.frames), "its arrays differ in length")
        require(self.action_names.dtype.kind == "U" or not self.action_names.size, "its actions have no names")
        for rows, most, *others in (
            (self.worst_rows, _WORST_FRAMES, self.worst_pictures),
            (self.saliency_rows, _SALIENCY_FRAMES, self.saliency_pictures, self.saliency),
        ):
            fits = len(rows) <= most and all(len(other) == len(rows) for other in others)
            require(fits and ((rows >= 0) & (rows < len(self.frames))).all(), "its pictures do not fit its frames")


def _worst(errors: np.ndarray, frames: np.ndarray) -> np.ndarray:
    rows: list[int] = []
    for row in np.argsort(-errors).tolist():
        if len(rows) < _WORST_FRAMES and np.all(np.abs(frames[rows] - frames[row]) >= _DISTINCT_STEPS):
            rows.append(row)
    return np.array(rows)


def _saliency(predict: Callable[[Batch], np.ndarray], frame: Batch, camera: str) -> np.ndarray:
    """Greydanus et al. (2018): blur one part of the picture at a time. `frame` is a batch of one."""
    image = frame[camera][0]
    height, width, _ = image.shape
    blurred = np.dstack([cv2.GaussianBlur(plane, (0, 0), width / 12) for plane in image.transpose(2, 0, 1).copy()])
    batch = {name: values.repeat(_SALIENCY_ROWS * _SALIENCY_COLUMNS, axis=0) for name, values in frame.items()}
    down, across = (
        [slice(*np.rint(np.array([index, index + 2]) * size / (count + 1)).astype(int)) for index in range(count)]
        for size, count in ((height, _SALIENCY_ROWS), (width, _SALIENCY_COLUMNS))
    )
    for changed, part in zip(batch[camera], itertools.product(down, across), strict=True):
        changed[part] = blurred[part]
    return np.abs(predict(batch) - predict(frame)).sum(axis=1).reshape(_SALIENCY_ROWS, _SALIENCY_COLUMNS)


def _pictures(images: np.ndarray) -> np.ndarray:
    """The newest frame of each stack, no larger than a report needs."""
    scale = min(_WIDEST_PICTURE / images.shape[2], 1)
    return np.array(
        [cv2.resize(image[..., -3:], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for image in images]
    )


def diagnose(data: Demonstrations, spec: PolicySpec, unlimited: Callable[[Batch], np.ndarray]) -> Diagnosis:
    """Some frames must be held out."""
    frames = np.concatenate(list(data.validation.values()))
    space, random = spec.actions, np.random.default_rng(0)

    def predict(batch: Batch) -> np.ndarray:
        return unlimited(batch).clip(space.low, space.high)

    commands = np.repeat(list(data.validation), [len(indices) for indices in data.validation.values()])
    recorded, predicted = data.actions[frames], data.predicted(predict, frames)

    nothing = np.zeros(0, int)
    views = [nothing] * 5
    if camera := next((name for name, item in spec.pipelines.items() if item.frame.is_colour_image), None):
        worst = _worst(np.abs(predicted - recorded).sum(axis=1), frames)
        shown = np.unique(np.linspace(0, len(frames), _SALIENCY_FRAMES, endpoint=False).astype(int))
        maps = np.array([_saliency(predict, data.read(frames[[row]]), camera) for row in shown])
        worst_pictures, pictures = (_pictures(data.read(frames[rows])[camera]) for rows in (worst, shown))
        views = [worst, worst_pictures, shown, pictures, maps]

    throttles = [nothing] * 2
    if "throttle" in space.names:
        column = space.names.index("throttle")
        leaving = data.actions[:, column] > 0
        groups = (np.flatnonzero(data.held_out & standing(data) & group) for group in (leaving, ~leaving))
        throttles = [
            data.predicted(predict, random.permutation(group)[:_STANDING_FRAMES])[:, column] for group in groups
        ]
    return Diagnosis(np.array(space.names), frames, commands, recorded, predicted, *views, *throttles)
