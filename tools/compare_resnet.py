"""Compares a pretrained ResNet embedder with timm's own model. It needs `pip install torch timm`, and downloads."""

import argparse
import sys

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

_FRAMES, _TOLERANCE = 8, 1e-3

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("depth", type=int, choices=(18, 34, 50))
    depth, town = parser.parse_args().depth, baked_town("Town01")
    simulator = Simulator(town, {CAMERA: Pipeline(corl2017_image_space(), {})}, _FRAMES)
    for slot in range(_FRAMES):
        simulator.reset(slot, Scene(town.spots[10 * slot], weather=slot, cars=60))
    images = simulator.readings(np.arange(_FRAMES))[CAMERA].astype(np.float32) / 255

    ours = build_resnet(depth, images.shape[1:])
    assign_resnet(ours, depth, read_pretrained(ResNet(depth, weights="imagenet")))
    theirs = timm.create_model(f"resnet{depth}.a1_in1k", pretrained=True, num_classes=0).eval()
    normalised = (images - theirs.pretrained_cfg["mean"]) / theirs.pretrained_cfg["std"]
    expected = theirs(torch.from_numpy(normalised.transpose(0, 3, 1, 2)).float()).detach().numpy()
    difference = np.abs(np.asarray(ours(images)) - expected).max()
    print(f"ResNet-{depth}: features of up to {expected.max():.2f} differ by at most {difference:.1e}")
    sys.exit(int(not difference <= _TOLERANCE))
