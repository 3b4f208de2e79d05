"""Shifted, turned and mirrored views, with the labels that go with them."""

import math
from dataclasses import KW_ONLY
from typing import Annotated

import cv2
import numpy as np

from coach_ext.core.annotations import NonNegative, Positive, Range, Share
from coach_ext.core.declared import Declared
from coach_ext.core.driving_spaces import ACTION, CAMERA, COMMAND, ROUTE_AHEAD, TARGET_POINT
from coach_ext.core.internal import internal
from coach_ext.core.spaces import Batch, Space
from coach_ext.core.vehicle import margin_m
from coach_ext.filters.views import clear_rows, moved, synthesise, without_bonnet

#: The fields that hold places, in metres ahead of the car and to its right.
PLACES = (ROUTE_AHEAD, TARGET_POINT)
#: The key of a batch under which a head with a chunk of one step has its action.
CHUNK_OF_ONE = f"{ACTION}@[0]"
_OPPOSITES = {"left": "right", "right": "left", "change_left": "change_right", "change_right": "change_left"}
#: The default of `look_ahead_m`, in turning radii.
_LOOK_AHEAD_RADII = 1.5


def _steerings(batch: Batch, spaces: dict[str, Space]) -> list[np.ndarray]:
    """Return the present step's steering, wherever the batch holds it. Writing to these arrays changes the batch."""
    actions = []
    if ACTION in batch:
        actions.append(batch[ACTION])
    if CHUNK_OF_ONE in batch:
        actions.append(batch[CHUNK_OF_ONE][:, 0])
    return [action[:, spaces[ACTION].names.index("steer")] for action in actions]


class ViewAugmentation(Declared):
    """Shows the road as from a car that has drifted off the recorded path, with labels that lead back to it.

    A good driver's recording holds no such mistakes, so its clone cannot recover from its own. The views are made as
    `coach replay` makes them, and need a declared camera. Mirroring needs none. For example::

        agent_params.view_augmentation = coach.ViewAugmentation(mirror_share=0.5)

    Args:
        probability: The share of a batch that is shifted and turned.
        shift_m: The largest shift to either side. None is 1 m, or a third of a small vehicle's turning radius.
        turn_deg: The largest turn to either side.
        look_ahead_m: The corrected steering meets the recorded path this far ahead. None is 1.5 turning radii. A path
            and a target point are moved exactly, and do not need it.
        mirror_share: The share of a batch in which left and right change places. Leave it at 0 where traffic keeps to
            one side of the road.
    """

    _: KW_ONLY
    probability: Share = 0.8
    shift_m: NonNegative | None = None
    turn_deg: Annotated[float, Range("from 0 to 30 degrees", 0, 30)] = 8.0
    look_ahead_m: Positive | None = None
    mirror_share: Share = 0.0

    @internal
    def draw_drifts(self, count: int, radius_m: float, random: np.random.Generator) -> np.ndarray:
        """Return (2, count): each row's shift to the right in metres, and its turn in radians. Some rows get none."""
        largest_shift_m = margin_m(radius_m) if self.shift_m is None else self.shift_m
        largest_turn = math.radians(self.turn_deg)
        is_moved = random.random(count) < self.probability
        drifts = random.uniform(-1, 1, (count, 2)) * [largest_shift_m, largest_turn]
        return np.asarray(drifts * is_moved[:, None]).T

    @internal
    def move_views(
        self, batch: Batch, spaces: dict[str, Space], radius_m: float, bonnet_from: float, random: np.random.Generator
    ) -> None:
        """Shift and turn the batch's pictures in place, and correct its labels. The bonnet stays as it is.

        `radius_m` is the vehicle's turning radius, and `bonnet_from` is where the bonnet begins on the image plane.
        """
        pictures = batch[CAMERA]
        view = spaces[CAMERA].view
        assert view
        drifts = self.draw_drifts(len(pictures), radius_m, random)
        shifts_m, turns = drifts
        clear_height = clear_rows(view, pictures.shape[1], bonnet_from)
        for row in np.flatnonzero(drifts.any(axis=0)):
            source = without_bonnet(pictures[row], view, bonnet_from)
            target = moved(view, ahead_m=0, right_m=shifts_m[row], turn=turns[row])
            # Log replay fills the edges otherwise, so a policy that reads the shift from them gains nothing there.
            drifted = synthesise([source], target, pictures.shape[1:], cv2.BORDER_REFLECT)
            pictures[row, :clear_height] = drifted[:clear_height]
        self.correct_labels(batch, spaces, radius_m, drifts)

    @internal
    def correct_labels(self, batch: Batch, spaces: dict[str, Space], radius_m: float, drifts: np.ndarray) -> None:
        """Change the steering and the places, in place, to those of cars that have drifted as `draw_drifts` says."""
        shifts_m, turns = drifts
        aim_m = self.look_ahead_m or _LOOK_AHEAD_RADII * radius_m
        # Pure pursuit: a point at the distance L and at y to the side asks for a curvature of 2 y / L².
        aside_m = shifts_m + aim_m * turns
        correction = 2 * radius_m * aside_m / aim_m**2
        for steering in _steerings(batch, spaces):
            steering[:] = (steering - correction).clip(-1, 1)
        for name in batch.keys() & PLACES:
            # As the complex number ahead + i right, a place is turned by one product.
            places = batch[name].reshape(len(shifts_m), -1, 2) @ [1, 1j]
            seen = (places - 1j * shifts_m[:, None]) * np.exp(-1j * turns[:, None])
            if name == TARGET_POINT:
                seen[places == 0] = 0  # One that `ObservationReachFilter` has hidden would give the drift away.
            batch[name][:] = np.dstack([seen.real, seen.imag]).reshape(batch[name].shape)

    @internal
    def mirror_views(self, batch: Batch, spaces: dict[str, Space], random: np.random.Generator) -> None:
        """Swap left and right in some rows, in place: in the picture, the steering, the places and the command."""
        is_mirrored = random.random(len(batch[CAMERA])) < self.mirror_share
        batch[CAMERA][is_mirrored] = batch[CAMERA][is_mirrored, :, ::-1]
        for steering in _steerings(batch, spaces):
            steering[is_mirrored] *= -1
        for name in batch.keys() & PLACES:
            batch[name][is_mirrored, ..., 1] *= -1
        if COMMAND in batch:
            names = spaces[COMMAND].names
            opposite_indices = [names.index(_OPPOSITES.get(name, name)) for name in names]
            batch[COMMAND][is_mirrored] = np.take(opposite_indices, batch[COMMAND][is_mirrored])
