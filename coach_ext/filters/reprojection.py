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
        # This is bilinear interpolation: each new pixel mixes the four old ones round the place that it shows.
        target = self.camera.space
        height, width, _ = space.shape
        last_pixel = [width - 1, height - 1]
        places = _source_places(space, target).clip(0, last_pixel)
        top_left = places.astype(int)
        flat_pictures = batch.reshape(-1, height * width, 3)
        mixed = np.zeros(())
        for offset in ([0, 0], [0, 1], [1, 0], [1, 1]):
            neighbours = top_left + offset
            weights = np.prod(1 - np.abs(neighbours - places), axis=1, keepdims=True, dtype=np.float32)
            columns, rows = np.minimum(neighbours, last_pixel).T
            mixed = flat_pictures[:, rows * width + columns] * weights + mixed
        return np.rint(mixed).astype(np.uint8).reshape(-1, *target.shape)


def _source_places(source: Space, target: Space) -> np.ndarray:
    """Return (pixels, 2): for each of the target's pixels, the column and the row that it shows of the source."""
    assert source.view and target.view
    backdrop, ground, horizon = homographies(source.view, source.shape, target.view, target.shape)
    rows, columns = np.indices(target.shape[:2])
    pixels = np.dstack([columns, rows, np.ones_like(rows)])
    homogeneous = np.concatenate([pixels[:horizon] @ backdrop.T, pixels[horizon:] @ ground.T]).reshape(-1, 3)
    return homogeneous[:, :2] / homogeneous[:, 2:]
