"""What a lens, a sensor and a codec do to a picture: glare, bloom, exposure, a tone curve, blur and compression."""

from typing import NamedTuple, Self

import cv2
import numpy as np

_BLOOM_FROM, _GLARE_SHARE = 200, 0.3


def _glare(random: np.random.Generator) -> np.ndarray:
    """Places are shares of the picture."""
    (down, across), middle = np.mgrid[0:1:24j, 0:1:48j], random.normal(0.5, 0.17)
    sun_row, sun_reach, veil, row, length, width, streak = random.uniform(
        [0.1, 0.07, -40, 0.6, 0.1, 0.03, -50], [0.45, 0.25, 200, 0.95, 0.4, 0.14, 200]
    )
    sun = max(veil, 0) / (1 + ((across - middle) ** 2 + (0.4 * (down - sun_row)) ** 2) / sun_reach**2) ** 2
    road = max(streak, 0) * np.exp(-(((across - middle) / width) ** 2) - ((down - row) / length) ** 2)
    road *= random.uniform(0.55, 1.2, road.shape)
    warmth = np.array([0, 0.3, 0.75]) * random.uniform(0, 1)
    return np.asarray(sun[..., None] * (1 - warmth / 2) + road[..., None] * (1 - warmth)).clip(0, 255).astype(np.uint8)


class Optics(NamedTuple):
    #: (256, 1, 3): the grey level that each becomes, by channel.
    curve: np.ndarray
    #: How much of the light above _BLOOM_FROM spills round its source.
    bloom: float
    #: The deviation, as a share of the picture's width.
    blur: float
    #: 0 for none.
    jpeg_quality: int
    #: (rows, columns, 3) of uint8, or None: a low sun and its streak on the road, to stretch over the picture.
    glare: np.ndarray | None

    @classmethod
    def drawn(cls, random: np.random.Generator) -> Self:
        exposure = 2 ** random.uniform(-0.4, 0.55) * random.uniform(0.95, 1.05, 3)
        levels = (np.linspace(0, 1, 256)[:, None] * exposure).clip(0, 1) ** 2 ** random.uniform(-0.5, 0.45)
        # Film's S-curve crushes shadows, and fog or a dirty lens lifts them.
        levels += random.uniform(0, 1) * (levels**2 * (3 - 2 * levels) - levels)
        levels += random.uniform(0, 0.25) * (random.random() < 0.25) * (1 - levels)
        bloom, blur, quality = random.uniform([0, 0, 35], [2.5, 0.006, 80]) * (random.random(3) < [0.6, 0.5, 0.15])
        return cls(
            np.rint(255 * levels).astype(np.uint8)[:, None],
            bloom,
            blur,
            int(quality),
            _glare(random) if random.random() < _GLARE_SHARE else None,
        )

    def apply(self, image: np.ndarray) -> None:
        """In place, on (height, width, 3) of uint8."""
        height, width, _ = image.shape
        if self.glare is not None:
            cv2.add(image, cv2.resize(self.glare, (width, height)), image)
        if self.bloom:
            bright = cv2.subtract(image, (_BLOOM_FROM,) * 3)
            coarse = cv2.resize(bright, (max(width // 4, 1), max(height // 4, 1)), interpolation=cv2.INTER_AREA)
            halo = cv2.resize(cv2.blur(coarse, (width // 80 * 2 + 1,) * 2), (width, height))
            cv2.addWeighted(image, 1, halo, self.bloom, 0, image)
        if (deviation := self.blur * width) > 0.3:
            kernel = cv2.getGaussianKernel(round(5 * deviation) | 1, deviation, cv2.CV_32F)
            cv2.sepFilter2D(image, -1, kernel, kernel, image)
        cv2.LUT(image, self.curve, image)
        if self.jpeg_quality:
            file = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])[1]
            image[:] = cv2.imdecode(file, cv2.IMREAD_COLOR)
