"""The styles' atlases share a file, and none may see another's textures."""

import os
import zlib

import numpy as np

from coach_ext.driving.roads.loading import load_town
from coach_ext.simulator.rendering import atlas
from coach_ext.simulator.rendering.atlas import atlas_of
from coach_ext.simulator.rendering.models import paint_models
from coach_ext.simulator.rendering.textures import paint_plain_models, paint_textures
from coach_ext.simulator.styles import style_of


def test_each_atlas_has_its_own_styles_textures_and_then_the_shared_ones():
    styles = [style_of(load_town("Town01"), layout) for layout in (1, 2)]
    atlases = [atlas_of(style) for style in styles]
    shared = [paint_plain_models(), paint_models()]
    assert not np.array_equal(*atlases)
    for style, texels in zip(styles, atlases, strict=True):
        assert np.array_equal(texels.view(np.uint8), np.concatenate([paint_textures(style), *shared]).ravel())


def test_the_cache_is_painted_once_and_again_if_it_is_cut_short(monkeypatch, tmp_path):
    monkeypatch.setenv("COACH_EXT_CACHE", str(tmp_path))
    folder = tmp_path / "textures"
    folder.mkdir()
    others = [folder / f"{day}.atlas" for day in range(3)]
    for day, other in enumerate(others):
        other.touch()
        os.utime(other, (day, day))

    def content():
        with atlas._shared_file.__wrapped__() as file:
            file.seek(0)
            return zlib.crc32(file.read())

    painted = content()
    (kept,) = set(folder.iterdir()) - set(others)
    assert [other.exists() for other in others] == [False, True, True]
    first_file = kept.stat().st_ino
    assert content() == painted
    assert kept.stat().st_ino == first_file
    os.truncate(kept, 1000)
    assert content() == painted
    monkeypatch.setenv("COACH_EXT_CACHE", str(kept / "not a folder"))
    assert content() == painted
