"""A camera on the car, as a preset, a driver or a recording declares it."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal, Self

from coach_ext.core.annotations import Pixels, Range
from coach_ext.core.driving_spaces import CARLA08_LABEL, CARLA09_LABEL, image_space
from coach_ext.core.errors import InputError
from coach_ext.core.internal import internal
from coach_ext.core.origins import declared_at
from coach_ext.core.sensor import Height, Offset, Sensor, Yaw
from coach_ext.core.settings_text import parse_settings
from coach_ext.core.spaces import Space, View

#: The fields, by the words for them in a text such as "fov=90,up=1.3".
_WORDS = {
    "fov": "fov_deg",
    "forward": "forward_m",
    "right": "right_m",
    "up": "up_m",
    "pitch": "pitch_deg",
    "yaw": "yaw_deg",
}
#: The fields that a camera shares with its `View`.
_MOUNT_FIELDS = ("forward_m", "right_m", "up_m", "pitch_deg", "yaw_deg")
_Kind = Literal["colour", "depth", "segmentation", "segmentation09"]
#: For each kind of camera but that of colour, the name of its pictures' channel.
_CHANNELS: dict[_Kind, str] = {"depth": "depth", "segmentation": CARLA08_LABEL, "segmentation09": CARLA09_LABEL}
_KINDS: dict[tuple[str, ...], _Kind] = {(channel,): kind for kind, channel in _CHANNELS.items()}
_EXAMPLE = 'Write it as "fov=90,forward=1.3,up=1.3,pitch=0", in degrees and metres, or as "corl2017".'


class Camera(Sensor):
    """A pinhole camera on the car. The defaults are the CoRL2017 benchmark's. For example::

        env_params.cameras = {"forward_camera": Camera(fov_deg=90), "rear": Camera(yaw_deg=180, forward_m=-2.4)}

    Args:
        fov_deg: The horizontal field of view, in degrees.
        forward_m: How far it is ahead of the car's centre, in metres.
        right_m: How far it is to the right of the car's centre, in metres.
        up_m: Its height above the road, in metres.
        pitch_deg: How far it looks up, in degrees. A negative value looks down.
        yaw_deg: How far it is turned to the right, in degrees.
        height: The height of a whole frame, in pixels.
        width: The width of a whole frame, in pixels.
        kind: "colour" gives RGB, "depth" metres, "segmentation" CARLA 0.8's semantic labels, and "segmentation09"
            those of CARLA 0.9.14 and later.
    """

    _: KW_ONLY
    fov_deg: Annotated[float, Range("from 5 to 170 degrees", 5, 170)] = 100.0
    forward_m: Offset = 2.0
    right_m: Offset = 0.0
    up_m: Height = 1.4
    pitch_deg: Annotated[float, Range("from -90 to 90 degrees", -90, 90)] = -15.0
    yaw_deg: Yaw = 0.0
    height: Pixels = 600
    width: Pixels = 800
    kind: _Kind = "colour"

    @property
    def space(self) -> Space:
        """The space of a whole frame."""
        mount = {name: float(getattr(self, name)) for name in _MOUNT_FIELDS}
        view = View.centred(self.height, self.width, self.fov_deg, **mount)
        return image_space(_CHANNELS.get(self.kind, "colour"), self.height, self.width, view)

    @classmethod
    @internal
    def from_text(cls, text: str) -> Self:
        """Return the camera that a text such as "fov=90,up=1.3" describes.

        What the text leaves out is 0, since the benchmark's tilt would be a poor guess for another car.
        """
        values: dict[str, Any] = parse_settings("camera", text, _WORDS, _EXAMPLE)
        missing = [word for word in ("fov", "up") if _WORDS[word] not in values]
        if missing:
            raise InputError(f"The camera {text!r} lacks {' and '.join(missing)}. {_EXAMPLE}")
        values = dict.fromkeys(_WORDS.values(), 0.0) | values
        with declared_at(f"The camera {text!r}"):
            camera = cls(**values)
        camera.validate()
        return camera

    @property
    def as_text(self) -> str:
        """The field of view and the mounting, as `from_text` takes them."""
        # Adding 0.0 turns -0.0 into 0.0.
        return ",".join(f"{word}={getattr(self, name) + 0.0:.12g}" for word, name in _WORDS.items())

    @classmethod
    @internal
    def of_space(cls, space: Space) -> Self | None:
        """Return the camera whose whole frames have this space. Return None for a crop, or for an unknown mounting."""
        view = space.view
        if not view or not view.up_m or not view.is_centred:
            return None
        mount = {name: getattr(view, name) for name in _MOUNT_FIELDS}
        camera = cls(
            fov_deg=view.field_of_view_deg,
            height=space.shape[0],
            width=space.shape[1],
            kind=_KINDS.get(tuple(space.names), "colour"),
            **mount,
        )
        whole_view = camera.space.view
        is_same_view = whole_view and whole_view.locate(view) and view.locate(whole_view)
        return camera if is_same_view else None
