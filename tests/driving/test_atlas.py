"""The styles' atlases share a file, and none may see another's textures."""

import numpy as np

from coach_ext.driving.roads.loading import load_town
from coach_ext.simulator.rendering.atlas import atlas_of
from coach_ext.simulator.rendering.models import paint_models
from coach_ext.simulator.rendering.textures import paint_plain_models, paint_textures
from coach_ext.simulator.styles import style_of


def test_each_atlas_has_its_own_styles_textures_and_then_the_shared_ones():
    styles = [style_of(load_town("Town01"), layout) for layout in (1, 2)]
    atlases = [atlas_of(style) for style in styles]
    shared = [paint_plain_models(), paint_models()]
    assert not np.array_equal(*atlases)
    for style, atlas in zip(styles, atlases, strict=True):
        assert np.array_equal(atlas.view(np.uint8), np.concatenate([paint_textures(style), *shared]).ravel())
