"""Converts between our images and the pixels that both generations of CARLA send.

A pixel is four bytes: blue, green, red and alpha. A semantic label is in the red byte. A depth is a number of 24 bits,
whose highest byte is the blue one.
"""

import cv2
import numpy as np

from coach_ext.core.spaces import Space

BYTES_PER_PIXEL = 4
_RED = 2
_OPAQUE = 255
#: The largest number that a pixel can hold stands for the farthest depth.
_LARGEST_NUMBER = 256**3 - 1
_FARTHEST_DEPTH_M = 1000.0
#: What the blue, green and red byte are worth in a pixel's number. It is a column, so a product keeps its last axis.
_BYTE_VALUES = np.array([[256**2], [256], [1]])


def image_kind(space: Space) -> str:
    """Return what a camera's images show: "colour", "depth" or one of SEMANTIC_CLASSES."""
    return space.names[0] if space.names else "colour"


def decode_image(bgra: bytes | memoryview, space: Space) -> np.ndarray:
    """Return CARLA's pixels as a new array of `space`: RGB colours, depths in metres, or labels."""
    height, width, _ = space.shape
    pixels = np.frombuffer(bgra, np.uint8).reshape(height, width, BYTES_PER_PIXEL)
    kind = image_kind(space)
    if kind == "colour":
        return cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGB)
    if kind == "depth":
        numbers = pixels[..., :3] @ _BYTE_VALUES
        depths_m = numbers * (_FARTHEST_DEPTH_M / _LARGEST_NUMBER)
        return depths_m.astype(np.float32)
    return pixels[..., _RED, None].copy()


def encode_image(image: np.ndarray, space: Space) -> bytes:
    """Return an array of `space` as CARLA's pixels."""
    if space.is_colour_image:
        return bytes(cv2.cvtColor(image, cv2.COLOR_RGB2BGRA).data)
    if image_kind(space) == "depth":
        depths_m = image.astype(float).clip(0, _FARTHEST_DEPTH_M)
        numbers = np.rint(depths_m * (_LARGEST_NUMBER / _FARTHEST_DEPTH_M)).astype(int)
    else:
        numbers = image.astype(int)
    blue = numbers >> 16
    green = (numbers >> 8) & 0xFF
    red = numbers & 0xFF
    alpha = np.full_like(numbers, _OPAQUE)
    return np.dstack([blue, green, red, alpha]).astype(np.uint8).tobytes()
