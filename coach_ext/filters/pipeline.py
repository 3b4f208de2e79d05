"""A chain of filters bound to the space that it starts from."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from coach_ext.core.declared import Declared
from coach_ext.core.driving_spaces import ALL_COMMANDS_SPACE, CHANGE_LEFT, COMMAND_SPACE, FOLLOW
from coach_ext.core.errors import InputError
from coach_ext.core.plain import to_json
from coach_ext.core.privileged import privileged_sensor_of
from coach_ext.core.sensor import Sensor
from coach_ext.core.spaces import NORMALISED, Space
from coach_ext.filters import observation
from coach_ext.filters.observation import ObservationCropFilter, ObservationFilter, ObservationStackingFilter

#: A function from a batch of one observation, (rows, *shape), to another.
Transform = Callable[[np.ndarray], np.ndarray]


class InputFilter(Declared):
    """The filters that each observation passes through. They are saved with the policy.

    Write them for the environment's whole frame, or without an environment for the dataset's. A dataset that is already
    cropped gets only what remains to be done::

        agent_params.input_filter.add_observation_filter("forward_camera", "grey", ObservationRGBToYFilter())

    Args:
        observation_filters: For each observation's name, its filters by name, in the order in which they apply.
    """

    observation_filters: dict[str, dict[str, ObservationFilter]] = dataclasses.field(default_factory=dict)

    def add_observation_filter(self, observation_name: str, filter_name: str, filter: ObservationFilter) -> None:
        """Append a filter to an observation's chain.

        Args:
            observation_name: The observation, such as "forward_camera", or "observation" in a task that has only one.
            filter_name: A name for the filter, which no other filter of this observation has.
            filter: The filter.
        """
        chain = self.observation_filters.setdefault(observation_name, {})
        if filter_name in chain:
            raise InputError(f"{observation_name!r} already has a filter named {filter_name!r}. Name this one anew.")
        chain[filter_name] = filter


class Pipeline:
    """The filters of one observation, and the spaces between them.

    Attributes:
        stages: `stages[i]` is the space that filter i gets. The first stage is `raw`, and the last is `output`.
        stored: The stage after the leading filters that only crop and shrink. A simulator renders it directly, and a
            recording stores it.
        frame: The stage before any stacking.
        lags: How many steps ago each frame of a stack was seen. Without stacking it is (0,).
    """

    def __init__(self, raw: Space, filters: dict[str, ObservationFilter], sensor: Sensor | None = None) -> None:
        #: What measures the observation. A camera needs none, since the space of its pictures says all about it.
        self.sensor = sensor or privileged_sensor_of(raw)
        self.filters = filters
        self.stages = [raw]
        self._stored_index = 0
        self.lags: tuple[int, ...] = (0,)
        for index, step in enumerate(filters.values()):
            if isinstance(step, ObservationStackingFilter):
                if index < len(filters) - 1:
                    raise step.error("", "other filters follow it. Add it last.")
                self.lags = step.lags
            space = self.stages[index]
            self.stages.append(step.output_space(space))
            only_reframed_so_far = self._stored_index == index
            if only_reframed_so_far and not raw.is_from_above and step.only_reframes(space):
                self._stored_index += 1
        self.raw = raw
        self.stored = self.stages[self._stored_index]
        self.output = self.stages[-1]
        self.frame = self.stages[-2] if len(self.lags) > 1 else self.output

    def reader(self, source: Space) -> Transform:
        """Return a function from batches of `source` to batches of `frame` that applies only the filters that remain.

        Raises InputError, with the reason as a clause, if `source` lacks something that the output needs.
        """
        start, adapt = self._way_in(source)
        remaining = list(zip(self.filters.values(), self.stages, strict=False))[start:]

        def read(batch: np.ndarray) -> np.ndarray:
            batch = adapt(batch)
            for step, space in remaining:
                batch = step.apply(batch, space)
            return batch

        return read

    def _way_in(self, source: Space) -> tuple[int, Transform]:
        """Return the index of the stage at which batches of `source` enter, and what turns them into that stage."""
        equal_stages = [index for index, stage in enumerate(self.stages) if stage == source]
        up_to_stored = [index for index in equal_stages if index <= self._stored_index]
        if up_to_stored:
            return up_to_stored[-1], _unchanged
        try:
            return self._stored_index, adapter(source, self.stored)
        except InputError:
            # Pictures without a camera may have been recorded after more of the filters, as Atari's usually are.
            if not equal_stages or source.kind != "image" or source.view or source.is_from_above:
                raise
            is_stacked_already = len(self.lags) > 1 and equal_stages[0] == len(self.filters)
            if is_stacked_already:
                raise
            return equal_stages[0], _unchanged

    def stored_reader(self) -> Transform:
        """Return a function from batches of `raw` to batches of `stored`."""
        leading_filters = dict(list(self.filters.items())[: self._stored_index])
        return Pipeline(self.raw, leading_filters).reader(self.raw)

    def with_crop_of(self, stored: Space) -> "Pipeline | None":
        """Return this pipeline with its crop shifted to where the pictures of `stored` lie in the raw frame.

        Returns None unless the first filter is a crop, and those pictures are a crop of the same size elsewhere.
        """
        if not self.filters:
            return None
        name, crop = next(iter(self.filters.items()))
        edges = _pixel_edges(self.raw, stored)
        if not edges or not isinstance(crop, ObservationCropFilter):
            return None
        top, bottom, left, right = edges
        has_same_size = (bottom - top, right - left) == self.stages[1].shape[:2]
        has_same_corner = (top, left) == tuple(crop.crop_low[:2])
        if not has_same_size or has_same_corner:
            return None
        shifted = ObservationCropFilter((top, left, crop.crop_low[2]), (bottom, right, crop.crop_high[2]))
        return Pipeline(self.raw, self.filters | {name: shifted})

    def to_json(self) -> dict[str, Any]:
        return {"raw": self.raw.to_json(), "filters": to_json(self.filters)}


def is_privileged(pipelines: Mapping[str, Pipeline]) -> bool:
    """Say whether any of these observations is of the world's true state."""
    return any(pipeline.raw.truth for pipeline in pipelines.values())


def adapter(source: Space, target: Space) -> Transform:
    """Return a function that expresses batches of `source` in `target`.

    Parts and categories are matched by name, and pictures by view. Raises InputError, with the reason as a clause, if
    they cannot be matched.
    """
    if source == target:
        return _unchanged
    if source.kind != target.kind:
        raise InputError(f"it is a {source.kind}, not a {target.kind}")
    if source.truth != target.truth:
        differing = [name for name, value in target.truth if (name, value) not in source.truth]
        raise InputError(
            f"its readings are not those of this sensor, which differs in {', '.join(differing) or 'kind'}"
        )
    if source.kind == "image":
        return _image_adapter(source, target)
    if source.kind == "category":
        return _category_adapter(source, target)
    if source.names and target.names:
        return _named_vector_adapter(source, target)
    return _unnamed_vector_adapter(source, target)


def _unchanged(batch: np.ndarray) -> np.ndarray:
    return batch


def _category_adapter(source: Space, target: Space) -> Transform:
    """Return a function that renumbers categories.

    The target must know each of the source's. Only a change of lane may be unknown to it, and then becomes "follow".
    """
    if (source, target) == (ALL_COMMANDS_SPACE, COMMAND_SPACE):
        return lambda batch: np.where(batch < CHANGE_LEFT, batch, FOLLOW).astype(target.dtype)
    target_indices = _positions(source.names, target.names, source, target)
    return np.array(target_indices, target.dtype).take


def _named_vector_adapter(source: Space, target: Space) -> Transform:
    """Return a function that picks the target's parts. The source must have each of them, in the same units."""
    columns = _positions(target.names, source.names, source, target)
    if source.select(columns).units != target.units:
        raise InputError(f"it has [{source}] where [{target}] is needed, in other units")
    return lambda batch: batch[:, columns].astype(target.dtype)


def _positions(names: Sequence[str], among: Sequence[str], source: Space, target: Space) -> list[int]:
    """Return the index of each name in `among`. The spaces are for the message if one is missing."""
    for name in names:
        if name not in among:
            raise InputError(f"it has [{source}] where [{target}] is needed, and {name!r} has no counterpart")
    return [among.index(name) for name in names]


def _unnamed_vector_adapter(source: Space, target: Space) -> Transform:
    """Return a function that keeps a vector's order, and stretches a normalised one to the target's bounds."""
    if source.shape != target.shape:
        raise InputError(f"it has [{source}] where [{target}] is needed")
    if NORMALISED in source.units and target.low:
        centre, reach = target.centre_and_reach
        return lambda batch: (centre + reach * batch).astype(target.dtype)
    return lambda batch: batch.astype(target.dtype)


def _image_adapter(source: Space, target: Space) -> Transform:
    """Return a function that crops pictures to the target's view, and resizes them to its size."""
    if (source.shape[2], source.dtype) != (target.shape[2], target.dtype):
        raise InputError(f"its images are {source}, which cannot become {target}")
    if source.scan != target.scan:
        differing = [name for name, value in target.scan if (name, value) not in source.scan]
        raise InputError(f"its pictures are not those of this LiDAR, which differs in {', '.join(differing) or 'kind'}")
    if not source.view and not target.view:
        raise InputError(f"its images are {source}, and the filters take {target}")
    edges = _pixel_edges(source, target)
    if not edges:
        raise InputError(
            "its images do not show all that the filters keep: they are cropped further, or from another camera"
        )
    top, bottom, left, right = edges
    # At least one pixel is kept, however small the view.
    rows = slice(top, max(bottom, top + 1))
    columns = slice(left, max(right, left + 1))
    return lambda batch: observation.resize(batch[:, rows, columns], target.shape[0], target.shape[1], target)


def _pixel_edges(whole: Space, part: Space) -> tuple[int, int, int, int] | None:
    """Return the top, bottom, left and right of `part`'s view in the pixels of `whole`, or None if it is not in it."""
    if not whole.view or not part.view:
        return None
    shares = whole.view.locate(part.view)
    if not shares:
        return None
    top, bottom, left, right = shares
    height, width = whole.shape[:2]
    return round(top * height), round(bottom * height), round(left * width), round(right * width)
