"""Compares a pretrained ResNet embedder with timm's own model. It needs `pip install torch timm`, and downloads."""

import argparse
import sys
from typing import Literal

import numpy as np
import timm
import torch

from coach_ext import ResNet
from coach_ext.core.driving_spaces import CAMERA, corl2017_image_space
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.world import Scene
from coach_ext.filters.pipeline import Pipeline
from coach_ext.networks.resnet import assign_resnet, build_resnet, read_pretrained
from coach_ext.simulator.backend import Simulator

_FRAMES = 8
#: The frames are taken at every so many start spots, so that they show different streets.
_SPOT_STRIDE = 10
#: The comparison fails if any feature differs by more than this.
_TOLERANCE = 1e-3


def town_images() -> np.ndarray:
    """Return (frames, height, width, 3) of Town01 in traffic, from 0 to 1, each at another spot in another weather."""
    town = baked_town("Town01")
    simulator = Simulator(town, {CAMERA: Pipeline(corl2017_image_space(), {})}, _FRAMES)
    for slot in range(_FRAMES):
        simulator.reset(slot, Scene(town.spots[_SPOT_STRIDE * slot], weather=slot, cars=60))
    return simulator.readings(np.arange(_FRAMES))[CAMERA].astype(np.float32) / 255


def our_features(depth: Literal[18, 34, 50], images: np.ndarray) -> np.ndarray:
    """Return (frames, features) from our embedder, which normalises the images itself."""
    network = build_resnet(depth, images.shape[1:])
    assign_resnet(network, depth, read_pretrained(ResNet(depth, weights="imagenet")))
    return np.asarray(network(images))


def timm_features(depth: int, images: np.ndarray) -> np.ndarray:
    """Return (frames, features) from timm's model of the same weights."""
    network = timm.create_model(f"resnet{depth}.a1_in1k", pretrained=True, num_classes=0).eval()
    normalised = (images - network.pretrained_cfg["mean"]) / network.pretrained_cfg["std"]
    channels_first = torch.from_numpy(normalised.transpose(0, 3, 1, 2)).float()
    return network(channels_first).detach().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("depth", type=int, choices=(18, 34, 50))
    depth = parser.parse_args().depth
    images = town_images()
    ours = our_features(depth, images)
    expected = timm_features(depth, images)
    difference = np.abs(ours - expected).max()
    print(f"ResNet-{depth}: features of up to {expected.max():.2f} differ by at most {difference:.1e}")
    sys.exit(0 if difference <= _TOLERANCE else 1)


if __name__ == "__main__":
    main()
