"""Which face each sample shows, against rays that are cast one by one."""

import numpy as np
import pytest

from coach_ext.core.spaces import View
from coach_ext.driving.compiled import kernel
from coach_ext.driving.weathers import WEATHERS
from coach_ext.driving.world import ACTOR
from coach_ext.simulator.rendering.faces import NO_FLAGS, plain_face
from coach_ext.simulator.rendering.lens import eye_of, lens_of
from coach_ext.simulator.rendering.raster import Shot, draw_face, new_canvas
from coach_ext.simulator.rendering.vectors import vector_of
from coach_ext.simulator.rendering.weather import lighting_of

EGO = np.zeros(1, ACTOR)[0]


@kernel
def draw(canvas, atlas, lens, ego, lighting, shapes):
    shot = Shot(canvas, atlas, eye_of(lens, ego), lighting)
    for shape in shapes:
        draw_face(shot, plain_face(vector_of(shape[0]), vector_of(shape[1]), vector_of(shape[2]), 0, 0, NO_FLAGS))


def cast(eye, shapes, rows, columns):
    """Return one over the depth of the nearest face at each sample, or 0."""
    row, column = np.mgrid[:rows, :columns][..., None]
    rays = eye.first_ray + column * eye.per_column + row * eye.per_row
    nearest = np.zeros((rows, columns))
    for corner, across, down in shapes:
        factors = rays @ np.linalg.inv([corner - eye.position, across, down])
        is_met = ((factors[..., 1:] >= 0) & (factors[..., 1:] <= factors[..., :1])).all(axis=-1)
        nearest = np.maximum(nearest, np.where(is_met, factors[..., 0], 0))
    return nearest


@pytest.mark.parametrize(("width", "samples", "pitch_deg"), [(5, 1, 0), (37, 1, -15), (37, 2, 0), (64, 2, -80)])
def test_each_sample_shows_the_face_that_its_ray_meets_first(width, samples, pitch_deg):
    random = np.random.default_rng(width)
    lens = lens_of(View(-1, 1, -0.7, 0.7, 0.0, 1.4, pitch_deg), 23, width, samples)
    covered = []
    for _ in range(20):
        shapes = random.normal(size=(8, 3, 3)) * [[6], [4], [4]]  # Some reach behind the camera.
        # Walls have edges that are exactly level and upright.
        shapes[:4, 1, 2] = 0
        shapes[:4, 2, :2] = 0
        canvas = new_canvas(23 * samples, width * samples)
        draw(canvas, np.zeros(1, np.int32), lens, EGO, lighting_of(WEATHERS[1]).flat[0], shapes)
        expected = cast(eye_of(lens, EGO), shapes, 23 * samples, width * samples)
        np.testing.assert_allclose(canvas.inverse_depths[:, : canvas.columns], expected, rtol=1e-3, atol=1e-5)
        assert not canvas.owners[:, canvas.columns :].any()
        covered.append((expected > 0).mean())
    assert 0.05 < np.mean(covered) < 0.95
