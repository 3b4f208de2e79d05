"""The filter that shows a picture as another camera on the same car would have taken it."""

import functools
from dataclasses import field

import numpy as np

from coach_ext.core.camera import Camera
from coach_ext.core.spaces import Space
from coach_ext.filters.observation import ObservationFilter
from coach_ext.filters.views import homographies, synthesise

UNDECLARED_CAMERA = 'Declare it with --camera, as in --camera "fov=90,forward=1.3,up=1.3,pitch=0".'


class ObservationReprojectionFilter(ObservationFilter):
    """Gives a colour picture the view of another camera, so that a network meets the view that it has learnt.

    It is exact for flat ground and for what is far away. What the picture does not show is filled in from its edge.

    Args:
        camera: The camera whose whole frames come out. Give it about as many pixels as the next filters need.
    """

    camera: Camera = field(default_factory=functools.partial(Camera, height=240, width=320))

    def output_space(self, space: Space) -> Space:
        if not space.is_colour_image or space.dtype != "uint8" or self.camera.kind != "colour":
            raise self.error(
                "", f"it turns colour pictures into colour pictures, but gets [{space}]. Move or remove it."
            )
        if not (space.view and space.view.up_m):
            raise self.error("", f"the recording's camera is unknown. {UNDECLARED_CAMERA}")
        return self.camera.space

    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        target = self.camera.space
        assert space.view and target.view
        return np.stack([synthesise([(picture, space.view)], target.view, target.shape) for picture in batch])

    def apply_traceably(self, batch: np.ndarray, space: Space) -> np.ndarray:
        target, (height, width, _) = self.camera.space, space.shape
        assert space.view and target.view
        backdrop, ground, horizon = homographies(space.view, space.shape, target.view, target.shape)
        rows, columns = np.indices(target.shape[:2])
        pixels = np.dstack([columns, rows, np.ones_like(rows)])
        found = np.concatenate([pixels[:horizon] @ backdrop.T, pixels[horizon:] @ ground.T]).reshape(-1, 3)
        places = (found[:, :2] / found[:, 2:]).clip(0, [width - 1, height - 1])
        corner, flat, mixed = places.astype(int), batch.reshape(-1, height * width, 3), np.zeros(())
        for step in ([0, 0], [0, 1], [1, 0], [1, 1]):
            weights = np.prod(1 - np.abs(corner + step - places), axis=1, keepdims=True, dtype=np.float32)
            mixed = flat[:, np.minimum(corner + step, [width - 1, height - 1]) @ [1, width]] * weights + mixed
        return np.rint(mixed).astype(np.uint8).reshape(-1, *target.shape)
