"""What a trained policy does on held-out frames, stored so that a report needs neither the policy nor the dataset."""

import dataclasses
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from coach_ext.agents.imitation.demonstrations import Demonstrations, Predictor
from coach_ext.agents.imitation.drives import standing
from coach_ext.core.arrays import read_arrays
from coach_ext.core.files import Format, replacing
from coach_ext.core.spaces import Batch
from coach_ext.core.stored import reading, require
from coach_ext.policy.spec import PolicySpec

DIAGNOSIS_NAME = "diagnosis.npz"
DELETE_DIAGNOSIS = "Delete it; the rest of the run is unharmed."
_LARGEST_BYTES = 512 * 2**20
_FORMAT = Format("diagnosis", 1)

# A diagnosis holds at most so many frames of each kind.
_WORST_FRAMES = 8
_SALIENCY_FRAMES = 4
_STANDING_FRAMES = 200
#: The worst frames are at least this many steps apart, so that they do not all show one moment.
_DISTINCT_STEPS = 20
_SALIENCY_ROWS = 7
_SALIENCY_COLUMNS = 15
#: A picture is so many times as wide as the standard deviation of its blur.
_BLURS_PER_WIDTH = 12
_WIDEST_PICTURE = 320
#: It stands for what a policy cannot be asked.
_EMPTY = np.zeros(0, int)


@dataclass(frozen=True)
class Diagnosis:
    """The arrays of a run's diagnosis file."""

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
        """Read what `write` stored. Raises InputError if the file is damaged."""
        with reading(path, DELETE_DIAGNOSIS):
            content = read_arrays(path, _LARGEST_BYTES)
            _FORMAT.loads(content["header"].item(), path)
            diagnosis = cls(**{field.name: content[field.name] for field in dataclasses.fields(cls)})
            diagnosis._require_consistent()
        return diagnosis

    def _require_consistent(self) -> None:
        lists = (
            self.action_names,
            self.frames,
            self.worst_rows,
            self.saliency_rows,
            self.throttle_leaving,
            self.throttle_waiting,
        )
        require(all(array.ndim == 1 for array in lists), "a list is none")
        shapes_agree = self.commands.shape == self.frames.shape and self.recorded.shape == self.predicted.shape
        require(shapes_agree and len(self.recorded) == len(self.frames), "its arrays differ in length")
        require(self.action_names.dtype.kind == "U" or not self.action_names.size, "its actions have no names")
        self._require_pictures_fit(self.worst_rows, _WORST_FRAMES, [self.worst_pictures])
        self._require_pictures_fit(self.saliency_rows, _SALIENCY_FRAMES, [self.saliency_pictures, self.saliency])

    def _require_pictures_fit(self, rows: np.ndarray, most_rows: int, picture_arrays: list[np.ndarray]) -> None:
        """Require that `rows` are few enough and point into `frames`, and that each array has a picture for each."""
        counts_fit = len(rows) <= most_rows and all(len(pictures) == len(rows) for pictures in picture_arrays)
        require(counts_fit and ((rows >= 0) & (rows < len(self.frames))).all(), "its pictures do not fit its frames")


class _Illustrations(NamedTuple):
    """The fields of a `Diagnosis` that need a colour image."""

    worst_rows: np.ndarray = _EMPTY
    worst_pictures: np.ndarray = _EMPTY
    saliency_rows: np.ndarray = _EMPTY
    saliency_pictures: np.ndarray = _EMPTY
    saliency: np.ndarray = _EMPTY


def _worst_rows(errors: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Return the rows with the largest errors, worst first, leaving out those whose frame is near a worse one's."""
    rows: list[int] = []
    for row in np.argsort(-errors).tolist():
        if len(rows) == _WORST_FRAMES:
            break
        steps_to_chosen = np.abs(frames[rows] - frames[row])
        if np.all(steps_to_chosen >= _DISTINCT_STEPS):
            rows.append(row)
    return np.array(rows)


def _overlapping_bands(size: int, count: int) -> list[slice]:
    """Return `count` ranges that cover `size` pixels, each of which overlaps the next by half."""
    edges = np.rint(np.arange(count + 2) * size / (count + 1)).astype(int)
    return [slice(edges[index], edges[index + 2]) for index in range(count)]


def _saliency(predict: Predictor, frame: Batch, camera: str) -> np.ndarray:
    """Return how much the action changes when each part of the picture is blurred, as (rows, columns).

    The method is that of Greydanus et al. (2018). `frame` is a batch of one.
    """
    image = frame[camera][0]
    height, width, _ = image.shape
    channels = image.transpose(2, 0, 1).copy()
    blurred = np.dstack([cv2.GaussianBlur(channel, (0, 0), width / _BLURS_PER_WIDTH) for channel in channels])

    # The batch has a copy of the frame for each patch, in which that patch alone is blurred.
    patches = itertools.product(
        _overlapping_bands(height, _SALIENCY_ROWS), _overlapping_bands(width, _SALIENCY_COLUMNS)
    )
    batch = {name: values.repeat(_SALIENCY_ROWS * _SALIENCY_COLUMNS, axis=0) for name, values in frame.items()}
    for picture, patch in zip(batch[camera], patches, strict=True):
        picture[patch] = blurred[patch]
    changes = np.abs(predict(batch) - predict(frame)).sum(axis=1)
    return changes.reshape(_SALIENCY_ROWS, _SALIENCY_COLUMNS)


def _thumbnails(stacks: np.ndarray) -> np.ndarray:
    """Return the newest picture of each stack, no larger than a report needs."""
    scale = min(_WIDEST_PICTURE / stacks.shape[2], 1)
    newest = stacks[..., -3:]
    return np.array([cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for picture in newest])


def _illustrate(
    data: Demonstrations, predict: Predictor, camera: str, frames: np.ndarray, errors: np.ndarray
) -> _Illustrations:
    """Return the pictures of the frames with the largest `errors`, and the saliency of some evenly spaced frames."""
    worst_rows = _worst_rows(errors, frames)
    saliency_rows = np.unique(np.linspace(0, len(frames), _SALIENCY_FRAMES, endpoint=False).astype(int))
    saliency = np.array([_saliency(predict, data.read(frames[[row]]), camera) for row in saliency_rows])
    return _Illustrations(
        worst_rows=worst_rows,
        worst_pictures=_thumbnails(data.read(frames[worst_rows])[camera]),
        saliency_rows=saliency_rows,
        saliency_pictures=_thumbnails(data.read(frames[saliency_rows])[camera]),
        saliency=saliency,
    )


def _standing_throttles(data: Demonstrations, predict: Predictor) -> tuple[np.ndarray, np.ndarray]:
    """Return the predicted throttle in held-out frames of standing: where the driver drove off, and where it waited."""
    if "throttle" not in data.action_space.names:
        return _EMPTY, _EMPTY
    column = data.action_space.names.index("throttle")
    is_standing = data.held_out & standing(data)
    is_leaving = data.actions[:, column] > 0
    random = np.random.default_rng(0)

    def sampled_throttles(is_eligible: np.ndarray) -> np.ndarray:
        frames = random.permutation(np.flatnonzero(is_eligible))[:_STANDING_FRAMES]
        return data.predicted(predict, frames)[:, column]

    return sampled_throttles(is_standing & is_leaving), sampled_throttles(is_standing & ~is_leaving)


def diagnose(data: Demonstrations, spec: PolicySpec, predict_unclipped: Predictor) -> Diagnosis:
    """Run a policy on the validation frames, of which there must be some, and return what a report shows of that."""

    def predict(batch: Batch) -> np.ndarray:
        return predict_unclipped(batch).clip(spec.actions.low, spec.actions.high)

    frames = np.concatenate(list(data.validation.values()))
    commands = np.repeat(list(data.validation), [len(indices) for indices in data.validation.values()])
    recorded = data.actions[frames]
    predicted = data.predicted(predict, frames)

    illustrations = _Illustrations()
    cameras = [name for name, pipeline in spec.pipelines.items() if pipeline.frame.is_colour_image]
    if cameras:
        errors = np.abs(predicted - recorded).sum(axis=1)
        illustrations = _illustrate(data, predict, cameras[0], frames, errors)
    throttle_leaving, throttle_waiting = _standing_throttles(data, predict)
    return Diagnosis(
        action_names=np.array(spec.actions.names),
        frames=frames,
        commands=commands,
        recorded=recorded,
        predicted=predicted,
        **illustrations._asdict(),
        throttle_leaving=throttle_leaving,
        throttle_waiting=throttle_waiting,
    )
