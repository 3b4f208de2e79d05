"""What a lens, a sensor and a codec do to a picture: glare, bloom, exposure, a tone curve, blur and compression."""

from typing import NamedTuple

import cv2
import numpy as np

_BLOOM_CHANCE = 0.6
_BLUR_CHANCE = 0.5
_JPEG_CHANCE = 0.15
_GLARE_CHANCE = 0.3
#: The light above this grey level blooms.
_BLOOM_THRESHOLD = 200
#: Bloom is computed on a picture that is this many times smaller along each axis.
_BLOOM_SHRINKING = 4
#: A blur with a smaller deviation would not show.
_LEAST_BLUR_PIXELS = 0.3
_GLARE_ROWS = 24
_GLARE_COLUMNS = 48
#: The shares of red, green and blue that the warmest glare loses.
_WARMEST_LOSS = np.array([0, 0.3, 0.75])


class Optics(NamedTuple):
    """The flaws of one camera."""

    #: The grey level that each becomes, by channel, as (256, 1, 3) of uint8.
    tone_curve: np.ndarray
    #: How much of the brightest light spills round its source.
    bloom: float
    #: The deviation of a Gaussian blur, as a share of the picture's width.
    blur: float
    #: It is 0 for no compression.
    jpeg_quality: int
    #: A low sun and its streak on the road, as a small picture that is stretched over the frame.
    glare: np.ndarray | None

    def apply(self, image: np.ndarray) -> None:
        """Change a picture of (height, width, 3) uint8 in place."""
        height, width, _ = image.shape
        if self.glare is not None:
            cv2.add(image, cv2.resize(self.glare, (width, height)), dst=image)
        if self.bloom:
            _add_bloom(image, self.bloom)
        blur_pixels = self.blur * width
        if blur_pixels > _LEAST_BLUR_PIXELS:
            _blur(image, blur_pixels)
        cv2.LUT(image, self.tone_curve, dst=image)
        if self.jpeg_quality:
            _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])
            image[:] = cv2.imdecode(encoded, cv2.IMREAD_COLOR)


def _add_bloom(image: np.ndarray, strength: float) -> None:
    height, width, _ = image.shape
    excess = cv2.subtract(image, (_BLOOM_THRESHOLD,) * 3)
    small_size = (max(width // _BLOOM_SHRINKING, 1), max(height // _BLOOM_SHRINKING, 1))
    small = cv2.resize(excess, small_size, interpolation=cv2.INTER_AREA)
    kernel_size = width // 80 * 2 + 1  # It is odd, and spans about a tenth of the small picture.
    halo = cv2.resize(cv2.blur(small, (kernel_size, kernel_size)), (width, height))
    cv2.addWeighted(image, 1, halo, strength, 0, dst=image)


def _blur(image: np.ndarray, deviation_pixels: float) -> None:
    kernel_size = round(5 * deviation_pixels) | 1  # It has to be odd.
    kernel = cv2.getGaussianKernel(kernel_size, deviation_pixels, cv2.CV_32F)
    cv2.sepFilter2D(image, -1, kernel, kernel, dst=image)


def _random_tone_curve(random: np.random.Generator) -> np.ndarray:
    """Draw an `Optics.tone_curve`."""
    exposure = 2 ** random.uniform(-0.4, 0.55)
    white_balance = random.uniform(0.95, 1.05, 3)
    gamma = 2 ** random.uniform(-0.5, 0.45)
    levels = np.linspace(0, 1, 256)[:, None] * (exposure * white_balance)
    levels = levels.clip(0, 1) ** gamma

    # Film's S-curve crushes shadows.
    s_curve = levels**2 * (3 - 2 * levels)
    levels += random.uniform(0, 1) * (s_curve - levels)

    # Fog or a dirty lens lifts them.
    lift = random.uniform(0, 0.25)
    if random.random() < 0.25:
        levels += lift * (1 - levels)
    return np.rint(255 * levels).astype(np.uint8)[:, None]


def _random_sun(random: np.random.Generator, aside: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Draw the grey levels that a low sun adds. `aside` of the sun and `down` from the top are shares of the frame."""
    middle = random.uniform(0.1, 0.45)
    radius = random.uniform(0.07, 0.25)
    peak = max(random.uniform(-40, 200), 0)
    squared_distance = aside**2 + (0.4 * (down - middle)) ** 2  # A frame is much wider than it is high.
    return peak / (1 + squared_distance / radius**2) ** 2


def _random_streak(random: np.random.Generator, aside: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Draw the grey levels that the sun's streak on the road adds, at places like those of `_random_sun`."""
    middle = random.uniform(0.6, 0.95)
    length = random.uniform(0.1, 0.4)
    width = random.uniform(0.03, 0.14)
    peak = max(random.uniform(-50, 200), 0)
    streak = peak * np.exp(-((aside / width) ** 2) - ((down - middle) / length) ** 2)
    sparkle = random.uniform(0.55, 1.2, streak.shape)
    return streak * sparkle


def _random_glare(random: np.random.Generator) -> np.ndarray:
    """Draw an `Optics.glare`, as (rows, columns, 3) of uint8."""
    across, down = np.meshgrid(np.linspace(0, 1, _GLARE_COLUMNS), np.linspace(0, 1, _GLARE_ROWS))
    aside = across - random.normal(0.5, 0.17)
    sun = _random_sun(random, aside, down)
    streak = _random_streak(random, aside, down)
    loss = _WARMEST_LOSS * random.uniform(0, 1)
    glare = sun[..., None] * (1 - loss / 2) + streak[..., None] * (1 - loss)
    return glare.clip(0, 255).astype(np.uint8)


def random_optics(random: np.random.Generator) -> Optics:
    """Draw a camera's flaws for domain randomisation."""
    tone_curve = _random_tone_curve(random)
    bloom = random.uniform(0, 2.5)
    blur = random.uniform(0, 0.006)
    jpeg_quality = int(random.uniform(35, 80))
    return Optics(
        tone_curve=tone_curve,
        bloom=bloom if random.random() < _BLOOM_CHANCE else 0.0,
        blur=blur if random.random() < _BLUR_CHANCE else 0.0,
        jpeg_quality=jpeg_quality if random.random() < _JPEG_CHANCE else 0,
        glare=_random_glare(random) if random.random() < _GLARE_CHANCE else None,
    )
