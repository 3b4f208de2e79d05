"""A chain of filters bound to the space that it starts from."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from coach_ext.core.declared import Declared
from coach_ext.core.errors import InputError
from coach_ext.core.plain import to_json
from coach_ext.core.sensor import Sensor
from coach_ext.core.spaces import NORMALISED, Space
from coach_ext.filters import observation
from coach_ext.filters.observation import ObservationCropFilter, ObservationFilter, ObservationStackingFilter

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
    """The filters of one observation.

    `stages[i]` is the space that filter i gets, and the last stage is `output`. `stored` is the stage after the leading
    filters that only crop and shrink: a simulator renders it directly, and a recording stores it. `frame` is the stage
    before any stacking, and `lags` says how many steps ago each frame of a stack was seen.
    """

    def __init__(self, raw: Space, filters: dict[str, ObservationFilter], sensor: Sensor | None = None) -> None:
        #: What measures the observation. A camera needs none, since the space of its pictures says all about it.
        self.sensor = sensor
        self.filters = filters
        self.stages = [raw]
        self._stored_index = 0
        self.lags: tuple[int, ...] = (0,)
        for index, step in enumerate(filters.values()):
            if isinstance(step, ObservationStackingFilter):
                if index < len(filters) - 1:
                    raise step.error("", "other filters follow it. Add it last.")
                self.lags = step.lags
            self.stages.append(step.output_space(self.stages[index]))
            if self._stored_index == index and step.only_reframes(self.stages[index]):
                self._stored_index += 1
        self.raw, self.stored, self.output = raw, self.stages[self._stored_index], self.stages[-1]
        self.frame = self.stages[-2] if len(self.lags) > 1 else self.output

    def reader(self, source: Space) -> Transform:
        """A function from batches of `source` to batches of `frame` that applies only the filters that remain.

        Raises InputError, with the reason as a clause, if `source` lacks something that the output needs.
        """
        matches = [index for index in range(self._stored_index + 1) if self.stages[index] == source]
        start = matches[-1] if matches else self._stored_index
        try:
            adapt = adapter(source, self.stages[start])
        except InputError:
            # Pictures without a camera may have been recorded after more of the filters, as Atari's usually are.
            later = [index for index, stage in enumerate(self.stages) if stage == source and not source.view]
            if not later or source.kind != "image" or (len(self.lags) > 1 and later[0] == len(self.filters)):
                raise
            start, adapt = later[0], adapter(source, source)
        remaining = list(zip(self.filters.values(), self.stages, strict=False))[start:]

        def read(batch: np.ndarray) -> np.ndarray:
            batch = adapt(batch)
            for step, space in remaining:
                batch = step.apply(batch, space)
            return batch

        return read

    def stored_reader(self) -> Transform:
        """A function from batches of `raw` to batches of `stored`."""
        return Pipeline(self.raw, dict(list(self.filters.items())[: self._stored_index])).reader(self.raw)

    def with_crop_of(self, stored: Space) -> "Pipeline | None":
        """With its first crop shifted to where these pictures are, if they are a crop of the same size elsewhere."""
        (name, crop), view = next(iter(self.filters.items()), ("", None)), self.raw.view
        edges = view and stored.view and view.locate(stored.view)
        if not edges or not isinstance(crop, ObservationCropFilter):
            return None
        top, bottom, left, right = (round(edge * self.raw.shape[index // 2]) for index, edge in enumerate(edges))
        if (bottom - top, right - left) != self.stages[1].shape[:2] or (top, left) == tuple(crop.crop_low[:2]):
            return None
        moved = ObservationCropFilter((top, left, crop.crop_low[2]), (bottom, right, crop.crop_high[2]))
        return Pipeline(self.raw, self.filters | {name: moved})

    def to_json(self) -> dict[str, Any]:
        return {"raw": self.raw.to_json(), "filters": to_json(self.filters)}


def adapter(source: Space, target: Space) -> Transform:
    """Express batches of `source` in `target`: parts and categories are matched by name, pictures by view."""
    if source == target:
        return lambda batch: batch
    if source.kind != target.kind:
        raise InputError(f"it is a {source.kind}, not a {target.kind}")
    if source.kind == "image":
        return _reframer(source, target)
    if source.kind == "vector" and not (source.names and target.names):
        if source.shape != target.shape:
            raise InputError(f"it has [{source}] where [{target}] is needed")
        if NORMALISED in source.units and target.low:
            centre, reach = target.centre_and_reach
            return lambda batch: (centre + reach * batch).astype(target.dtype)
        return lambda batch: batch.astype(target.dtype)
    have, want = (target, source) if source.kind == "category" else (source, target)
    if missing := [name for name in want.names if name not in have.names]:
        raise InputError(f"it has [{source}] where [{target}] is needed, and {missing[0]!r} has no counterpart")
    indices = [have.names.index(name) for name in want.names]
    if source.kind == "category":
        return np.array(indices, target.dtype).take
    if source.select(indices).units != target.units:
        raise InputError(f"it has [{source}] where [{target}] is needed, in other units")
    return lambda batch: batch[:, indices].astype(target.dtype)


def _reframer(source: Space, target: Space) -> Transform:
    if (source.shape[2], source.dtype) != (target.shape[2], target.dtype):
        raise InputError(f"its images are {source}, which cannot become {target}")
    if not source.view and not target.view:
        raise InputError(f"its images are {source}, and the filters take {target}")
    edges = source.view and target.view and source.view.locate(target.view)
    if not edges:
        raise InputError(
            "its images do not show all that the filters keep: they are cropped further, or from another camera"
        )
    top, bottom = (round(edge * source.shape[0]) for edge in edges[:2])
    left, right = (round(edge * source.shape[1]) for edge in edges[2:])
    rows, columns = slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))
    return lambda batch: observation.resize(batch[:, rows, columns], target.shape[0], target.shape[1], target)
