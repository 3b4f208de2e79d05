import numpy as np
import pytest

from coach_ext import ImageAugmentation

NOTHING = dict.fromkeys(("brightness", "contrast", "saturation", "tone", "blur", "noise", "pixel_dropout", "masks"), 0)
IMAGES = np.zeros((200, 20, 20, 3), np.uint8) + np.uint8([60, 80, 100])
IMAGES[:, :, 8:] += 40


def changed(**amounts):
    return (
        ImageAugmentation(**NOTHING | {"probability": 1} | amounts)
        .apply(IMAGES, np.random.default_rng(0))
        .astype(float)
    )


def test_zero_changes_nothing():
    np.testing.assert_array_equal(changed(), IMAGES)


@pytest.mark.parametrize(
    ("name", "measure"),
    [
        ("brightness", lambda images: images.mean(axis=(1, 2, 3))),
        ("contrast", lambda images: images[:, 0, -1, 0] - images[:, 0, 0, 0]),
        ("saturation", lambda images: images[:, 0, 0, 2] - images[:, 0, 0, 0]),
        ("tone", lambda images: images[:, 0, 0, 0]),
    ],
)
def test_colour_factors_span_their_range(name, measure):
    factors = measure(changed(**{name: 0.5})) / measure(IMAGES.astype(float))
    assert (factors.min(), factors.max()) == pytest.approx((1 / 1.5, 1.5), abs=0.04)


def test_blur_noise_dropout_and_masks():
    assert np.diff(changed(blur=2)[:, 0, 7:9, 0]).mean() < 25
    assert (changed(noise=10) - IMAGES).std(axis=(1, 2, 3)).max() == pytest.approx(10, abs=1)
    assert (changed(pixel_dropout=0.1) == 0).mean() == pytest.approx(0.05, abs=0.01)
    small, large = (
        (changed(masks=1, mask_size=size) != IMAGES).any(axis=3).mean(axis=(1, 2)).max() for size in (0.2, 0.8)
    )
    assert 0 < small <= 0.05 < 0.2 < large


def test_probability():
    assert (changed(noise=50, probability=0.3) != IMAGES).any(axis=(1, 2, 3)).mean() == pytest.approx(0.3, abs=0.1)
