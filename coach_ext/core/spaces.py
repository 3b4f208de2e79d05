"""What an array means: its shape, the names and units of its parts, and for an image the view that it shows."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar

import numpy as np

from coach_ext.core.annotations import parse_as
from coach_ext.core.stored import require, require_size

#: Arrays by name, with the same leading batch axis.
Batch = dict[str, np.ndarray]

#: Beside an environment's observations: for each row, whether it is the first of its episode.
EPISODE_START = "episode_start"
#: Beside a batch of observations for a user's driver: which car each row is from.
SLOT = "slot"

#: The unit of an action that runs from -1 to 1 between an environment's bounds, whatever those are.
NORMALISED = "normalised"
LARGEST_FRAME_BYTES = 256 * 2**20
_EDGE_TOLERANCE = 1e-6
_MOST_CHANNELS = 16
#: Rounding a picture's sides to whole pixels moves its height by up to about this much.
_ROUNDING_PIXELS = 0.6

_Element = TypeVar("_Element")


@dataclass(frozen=True)
class View:
    """A pinhole camera on a car, and the part of its image plane that a picture covers.

    The edges are on the plane at distance 1, x to the right and y down, so they hold for any resolution.
    """

    left: float
    right: float
    top: float
    bottom: float
    forward_m: float
    up_m: float
    pitch_deg: float
    yaw_deg: float = 0.0
    right_m: float = 0.0

    @classmethod
    def centred(cls, height: int, width: int, field_of_view_deg: float, **mount: float) -> Self:
        """Return the view of a whole frame with square pixels. The field of view is the horizontal one."""
        half_width = math.tan(math.radians(field_of_view_deg / 2))
        half_height = half_width * height / width
        return cls(-half_width, half_width, -half_height, half_height, **mount)

    @property
    def is_centred(self) -> bool:
        """Whether the camera's axis passes through the middle of the picture."""
        return max(abs(self.left + self.right), abs(self.top + self.bottom)) < _EDGE_TOLERANCE

    @property
    def field_of_view_deg(self) -> float:
        """The horizontal field of view. It holds for a centred view only."""
        return round(math.degrees(2 * math.atan(self.right)), 6)

    @property
    def _mount(self) -> tuple[float, ...]:
        """Where the camera is on the car, and which way it looks."""
        return self.forward_m, self.up_m, self.pitch_deg, self.yaw_deg, self.right_m

    def part(self, top: float, bottom: float, left: float, right: float) -> Self:
        """Return the view of a rectangle whose edges are given as shares of this picture."""
        width = self.right - self.left
        height = self.bottom - self.top
        return dataclasses.replace(
            self,
            left=self.left + left * width,
            right=self.left + right * width,
            top=self.top + top * height,
            bottom=self.top + bottom * height,
        )

    def locate(self, other: "View") -> tuple[float, float, float, float] | None:
        """Return the arguments of `part` that give `other`, or None if this picture does not hold all of it."""
        if self._mount != other._mount:
            return None
        width = self.right - self.left
        height = self.bottom - self.top
        top = (other.top - self.top) / height
        bottom = (other.bottom - self.top) / height
        left = (other.left - self.left) / width
        right = (other.right - self.left) / width
        inside = min(top, left) >= -_EDGE_TOLERANCE and max(bottom, right) <= 1 + _EDGE_TOLERANCE
        return (top, bottom, left, right) if inside else None


@dataclass(frozen=True)
class Space:
    """One observation or action, without the batch axis.

    An image is (height, width, channels). A vector of any shape may have a name, a unit and bounds per element.
    A category is a scalar index into `names`.
    """

    kind: Literal["image", "vector", "category"]
    shape: tuple[int, ...]
    dtype: str
    names: tuple[str, ...] = ()
    units: tuple[str, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    view: View | None = None
    #: For a picture of a LiDAR's points, the fields of the `LidarHistogram` that makes it.
    scan: tuple[tuple[str, float], ...] = ()
    #: For a reading of a privileged sensor, the fields of that.
    truth: tuple[tuple[str, float], ...] = ()

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def is_from_above(self) -> bool:
        """Whether it is a picture that no camera takes, and which therefore has no view."""
        return self.kind == "image" and bool(self.scan or self.truth)

    @property
    def is_colour_image(self) -> bool:
        return self.kind == "image" and self.shape[2] == 3 and not self.names

    @property
    def has_channels_first(self) -> bool:
        """Whether it is a picture of (channels, rows, columns), as PyTorch's users keep them."""
        return (
            self.kind == "image"
            and self.shape[0] < min(self.shape[1:])
            and self.shape[0] <= _MOST_CHANNELS < self.shape[2]
        )

    @property
    def choice_counts(self) -> tuple[int, ...]:
        """How many options each choice has, for an action that is one choice or several. For any other it is empty."""
        if self.kind == "category":
            return (len(self.names),)
        if self.is_discrete and len(self.shape) == 1:
            return tuple(int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True))
        return ()

    def at_size(self, size: tuple[int, ...]) -> Self:
        """Return this picture's space at another size.

        `size` is (height, width), or (longest side,), to which the picture shrinks in proportion if it is larger.
        """
        if len(size) == 2:
            height, width = size
        else:
            scale = min(size[0] / max(self.shape[:2]), 1)
            height = max(round(self.shape[0] * scale), 1)
            width = max(round(self.shape[1] * scale), 1)
        view = self.view
        if view and view.is_centred:
            keeps_proportions = math.isclose(view.bottom / view.right, height / width, abs_tol=_ROUNDING_PIXELS / width)
            if keeps_proportions:  # The view takes up the rounding, so that the pixels stay exactly square.
                half_height = view.right * height / width
                view = dataclasses.replace(view, top=-half_height, bottom=half_height)
        return dataclasses.replace(self, shape=(height, width, self.shape[2]), view=view)

    @property
    def centre_and_reach(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each element's bounds, and the distance from there to either bound."""
        low, high = np.array([self.low, self.high], np.float32)
        return (high + low) / 2, (high - low) / 2

    @property
    def is_discrete(self) -> bool:
        """Whether its values are counted or chosen, rather than measured."""
        return np.dtype(self.dtype).kind in "biu"

    def errors(self, found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Return the distances between two batches of actions, as (batch, elements). Two choices are 0 or 1 apart."""
        differences = found != wanted if self.is_discrete else np.abs(found - wanted)
        return differences.reshape(len(differences), math.prod(self.shape)).astype(np.float32)

    def select(self, indices: list[int]) -> Self:
        """Return the space of the vector that is made of these elements."""

        def selected(values: tuple[_Element, ...]) -> tuple[_Element, ...]:
            return tuple(values[index] for index in indices) if values else values

        return dataclasses.replace(
            self,
            shape=(len(indices),),
            names=selected(self.names),
            units=selected(self.units),
            low=selected(self.low),
            high=selected(self.high),
        )

    def __str__(self) -> str:
        if self.kind == "image" or not self.names:
            shape = "x".join(map(str, self.shape)) or "one"
            return f"{shape} {self.dtype}"
        is_numbered = self.names == tuple(str(index) for index in range(len(self.names)))
        if self.kind == "category" and is_numbered:
            return f"0 to {len(self.names) - 1}"
        units = self.units or ("",) * len(self.names)
        return ", ".join(f"{name} ({unit})" if unit else name for name, unit in zip(self.names, units, strict=True))

    def to_json(self) -> dict[str, Any]:
        """Return the space as plain data. Empty fields are left out, but for the shape of a scalar."""
        return {name: value for name, value in dataclasses.asdict(self).items() if value or name == "shape"}

    @classmethod
    def from_json(cls, content: Mapping[str, object]) -> Self:
        """Return the space that `to_json` gave this for. Raises ValueError or TypeError for what is no space."""
        space: Self = parse_as(cls, content, "a space")
        if space.view:
            require(space.view.left < space.view.right and space.view.top < space.view.bottom, "a view is empty")
        require(np.dtype(space.dtype).kind in "biuf", f"{space.dtype} is no type of number")
        require(all(0 <= size <= LARGEST_FRAME_BYTES for size in space.shape), f"{space.shape} is no shape")
        require_size(space.size_bytes, LARGEST_FRAME_BYTES, f"a frame of {space.shape}")
        return space

    def require_consistent(self) -> None:
        """Raise ValueError unless its parts fit its kind and shape. What a user's filter gives need not."""
        lengths = {len(part) for part in (self.names, self.units, self.low, self.high) if part}
        if self.kind == "image":
            fits = len(self.shape) == 3 and all(self.shape) and not (self.is_from_above and self.view)
        elif self.kind == "vector":
            fits = lengths <= {math.prod(self.shape)} and len(self.low) == len(self.high)
        else:
            is_scalar_integer = not self.shape and np.dtype(self.dtype).kind in "iu"
            fits = is_scalar_integer and bool(self.names) and len(lengths) == 1
        require(fits, f"the parts of a space of kind {self.kind} do not fit its shape {self.shape}")
