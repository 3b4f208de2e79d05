"""Random changes to training images, of the kinds that the CIL paper lists. None moves a pixel, so labels hold."""

from dataclasses import KW_ONLY

import cv2
import numpy as np

from coach_ext.core.declared import Count, Declared, NonNegative, Share


class ImageAugmentation(Declared):
    """Each field is the most that a change can be; every image draws its own amounts. 0 switches a change off."""

    _: KW_ONLY
    #: The share of images that are changed at all.
    probability: Share = 0.9
    #: These four scale by a factor from 1 / (1 + x) to 1 + x. Tone scales each colour channel on its own.
    brightness: NonNegative = 0.5
    contrast: NonNegative = 0.6
    saturation: NonNegative = 0.8
    tone: NonNegative = 0.15
    #: The deviation of a Gaussian blur, in pixels.
    blur: NonNegative = 0.7
    #: The deviation of added noise, in grey levels.
    noise: NonNegative = 6.0
    #: The share of pixels that turn black.
    pixel_dropout: Share = 0.0
    #: How many rectangles are painted over, and their sides as a share of the image's.
    masks: Count = 4
    mask_size: Share = 0.25

    def apply(self, images: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """(batch, height, width, 3) uint8, changed in a copy."""
        count, height, width, _ = images.shape
        changed = np.array(images, order="C")
        matrices = self._colour_matrices(changed[:, ::4, ::4].mean(axis=(1, 2, 3)), random)
        blurs, noises, dropouts = random.random((3, count)) * [[self.blur], [self.noise], [self.pixel_dropout]]
        # Windows of one field of noise serve the whole batch, since drawing numbers is the slow part.
        field = random.standard_normal((2 * height, 2 * width, 3), np.float32)
        for index in np.flatnonzero(random.random(count) < self.probability):
            image = cv2.transform(changed[index], matrices[index])
            if blurs[index] > 0.3:  # A narrower blur changes no pixel.
                image = cv2.GaussianBlur(image, (0, 0), blurs[index])
            if self.noise:
                top, left = random.integers(height), random.integers(width)
                image = cv2.addWeighted(
                    image, 1, field[top : top + height, left : left + width], noises[index], 0, dtype=cv2.CV_8U
                )
            image.reshape(-1, 3)[random.integers(height * width, size=round(dropouts[index] * height * width))] = 0
            for x, y, across, down, *colour in random.random((random.integers(self.masks + 1), 7)).tolist():
                across, down = across * self.mask_size / 2, down * self.mask_size / 2
                rows = slice(max(round((y - down) * height), 0), round((y + down) * height))
                image[rows, max(round((x - across) * width), 0) : round((x + across) * width)] = [
                    255 * value for value in colour
                ]
            changed[index] = image
        return changed

    def _colour_matrices(self, means: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """(batch, 3, 4): all four colour changes as one affine map per image."""

        def factors(most: float, channels: int = 1) -> np.ndarray:
            return (1 + most) ** random.uniform(-1, 1, (len(means), channels, 1))

        saturation, contrast = factors(self.saturation), factors(self.contrast)
        mixing = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
        offset = np.broadcast_to((1 - contrast) * means[:, None, None], (len(means), 3, 1))
        return np.concatenate([mixing, offset], axis=2) * factors(self.brightness) * factors(self.tone, 3)
