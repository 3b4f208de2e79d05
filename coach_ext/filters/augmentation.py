"""Random changes to training images, of the kinds that the CIL paper lists. None moves a pixel, so labels hold."""

import functools
from dataclasses import KW_ONLY
from typing import Annotated

import cv2
import numpy as np

from coach_ext.core.annotations import NonNegative, Range, Share
from coach_ext.core.declared import Declared

#: The side of the field of noise, in pictures; and its deviation, in grey levels.
_FIELD_SIZE, _FIELD_DEVIATION = 3, 32


@functools.cache
def _noise_field(height: int, width: int) -> np.ndarray:
    """Bytes round 128. Each picture takes a window of it, since drawing noise anew would be the slow part."""
    drawn = np.random.default_rng(0).normal(128, _FIELD_DEVIATION, (_FIELD_SIZE * height, _FIELD_SIZE * width, 3))
    return drawn.round().clip(0, 255).astype(np.uint8)


class ImageAugmentation(Declared):
    """Random changes to the colour images of training batches. None of them moves a pixel, so the labels hold.

    Each amount is the most that a change can be, and every image draws its own. 0 switches a change off.

    Args:
        probability: The share of images that are changed at all.
        brightness: With a value of x, the brightness is scaled by a factor from 1 / (1 + x) to 1 + x.
        contrast: The same for the contrast.
        saturation: The same for the saturation.
        tone: The same for each colour channel on its own.
        blur: The standard deviation of a Gaussian blur, in pixels.
        noise: The standard deviation of added noise, in grey levels.
        pixel_dropout: The share of pixels that turn black.
        masks: How many rectangles are painted over.
        mask_size: Their sides, as a share of the image's.
    """

    _: KW_ONLY
    probability: Share = 0.9
    brightness: NonNegative = 0.5
    contrast: NonNegative = 0.6
    saturation: NonNegative = 0.8
    tone: NonNegative = 0.15
    blur: NonNegative = 0.7
    noise: NonNegative = 6.0
    pixel_dropout: Share = 0.0
    masks: Annotated[int, Range("from 0 to 1,024", 0, 1024)] = 4
    mask_size: Share = 0.25

    def apply(self, images: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return a changed copy of the images.

        Args:
            images: (rows, height, width, 3) of uint8.
            random: The generator from which the changes are drawn.
        """
        count, height, width, _ = images.shape
        changed = np.array(images, order="C")
        matrices = self._colour_matrices(changed[:, ::4, ::4].mean(axis=(1, 2, 3)), random)
        blurs, noises, dropouts = random.random((3, count)) * [[self.blur], [self.noise], [self.pixel_dropout]]
        # All is drawn at once, since a call of the generator takes as long as a small picture's change.
        corners = random.integers([(_FIELD_SIZE - 1) * height, (_FIELD_SIZE - 1) * width], size=(count, 2)).tolist()
        rectangles, field = self._rectangles(count, height, width, random), _noise_field(height, width)
        for index in np.flatnonzero(random.random(count) < self.probability).tolist():
            image = cv2.transform(changed[index], matrices[index], changed[index])
            if blurs[index] > 0.3:  # A narrower blur changes no pixel.
                # GaussianBlur would take twice as long, and wake threads that training needs the cores of.
                kernel = cv2.getGaussianKernel(round(6 * blurs[index] + 1) | 1, blurs[index], cv2.CV_32F)
                cv2.sepFilter2D(image, -1, kernel, kernel, image)
            if self.noise:
                (top, left), weight = corners[index], noises[index] / _FIELD_DEVIATION
                cv2.addWeighted(image, 1, field[top : top + height, left : left + width], weight, -128 * weight, image)
            if self.pixel_dropout:
                black = random.integers(height * width, size=round(dropouts[index] * height * width))
                image.reshape(-1, 3)[black] = 0
            for rectangle in rectangles[index]:
                cv2.rectangle(image, rectangle[:4], rectangle[4:], cv2.FILLED)
        return changed

    def _rectangles(self, count: int, height: int, width: int, random: np.random.Generator) -> list[list[list[int]]]:
        """For each image, up to `masks` of: left, top, width, height, red, green, blue."""
        centres, sides = random.random((2, count, self.masks, 2)) * [width, height]
        sides *= self.mask_size
        drawn = np.dstack([centres - sides / 2, sides, 255 * random.random((count, self.masks, 3))]).round().astype(int)
        return [
            own[:used] for own, used in zip(drawn.tolist(), random.integers(self.masks + 1, size=count), strict=True)
        ]

    def _colour_matrices(self, means: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """(batch, 3, 4): all four colour changes as one affine map per image."""

        def factors(most: float, channels: int = 1) -> np.ndarray:
            return (1 + most) ** random.uniform(-1, 1, (len(means), channels, 1))

        saturation, contrast = factors(self.saturation), factors(self.contrast)
        mixing = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
        offset = np.broadcast_to((1 - contrast) * means[:, None, None], (len(means), 3, 1))
        return np.concatenate([mixing, offset], axis=2) * factors(self.brightness) * factors(self.tone, 3)
