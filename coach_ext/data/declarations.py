"""The options by which a user declares what a recording does not say itself."""

from typing import Annotated, TypedDict

from coach_ext.core.options import Option
from coach_ext.data.cameras import CameraOption


class Declarations(TypedDict, total=False):
    camera: Annotated[
        CameraOption,
        Option(
            'The recording\'s camera: corl2017, a `Camera`, or a text such as "fov=90,forward=1.3,up=1.3,pitch=0", '
            "which may also have right and yaw, in degrees and metres. Others than the forward camera are named, as in "
            '"left_camera:fov=90,up=1.3,yaw=-45", or by the keys of a dict. The size comes from the pictures.',
            metavar="[NAME:]CAMERA",
            repeats=True,
        ),
    ]
    vehicle: Annotated[
        str | None,
        Option(
            'What log replay and `ViewAugmentation` need, as any of "fps=20,turning_radius=0.7,speed=1.5,bonnet=0.1": '
            "frames a second, metres at full lock, m/s where no speed is recorded, and the share of the picture's "
            "rows, from the bottom, that show the vehicle."
        ),
    ]
