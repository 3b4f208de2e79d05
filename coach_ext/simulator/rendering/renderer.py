"""Holds what a town looks like, and divides the rendering of its worlds into jobs."""

import functools
import math
import threading
from collections.abc import Callable

import numpy as np

from coach_ext.core.driving_spaces import CARLA08_LABEL
from coach_ext.core.machine import core_count
from coach_ext.core.spaces import Space
from coach_ext.driving import labels
from coach_ext.driving.roads.ground import Ground
from coach_ext.driving.roads.town import Town
from coach_ext.simulator.rendering.appearance import Appearance
from coach_ext.simulator.rendering.atlas import atlas_of
from coach_ext.simulator.rendering.colour import render_colour
from coach_ext.simulator.rendering.frame import Backdrop, Job, Setup, Workspace, new_workspace
from coach_ext.simulator.rendering.grain import paint_grain
from coach_ext.simulator.rendering.ground_truth import render_depth, render_labels
from coach_ext.simulator.rendering.lens import directions_of, lens_of, mismounted
from coach_ext.simulator.rendering.rays import Fan, meet_faces
from coach_ext.simulator.rendering.shadows import cast_shadows
from coach_ext.simulator.rendering.sky import panorama_of
from coach_ext.simulator.rendering.static_faces import static_faces_of
from coach_ext.simulator.rendering.strip import GroundMaps
from coach_ext.simulator.rendering.weather import LOWEST_SUN_DEG
from coach_ext.simulator.signals import Signals
from coach_ext.simulator.state import Worlds
from coach_ext.simulator.styles import Style

#: Wider frames have fine enough pixels to need no second sample.
_WIDEST_SUPERSAMPLED = 640
#: This is enough that the call itself costs little, and few enough that the cores finish together.
_PIXELS_PER_JOB = 72_000


@functools.lru_cache(maxsize=12 * core_count())
def _workspace_of(thread_id: int, height: int, width: int, samples: int) -> Workspace:
    """Return a thread's own workspace for frames of this size."""
    return new_workspace(height, width, samples)


def _is_colour(space: Space) -> bool:
    """Return whether a camera's space is that of colour. Only depth and segmentation name their channel."""
    return not space.names


def _samples_for(space: Space) -> int:
    """Return the samples per pixel and axis. Depths and labels must not be averaged, so they have only one."""
    _, width, _ = space.shape
    return 2 if _is_colour(space) and width <= _WIDEST_SUPERSAMPLED else 1


def _render(job: Job, setup: Setup, space: Space, appearance: Appearance) -> None:
    """Make a job's frames, on the calling thread."""
    height, width, _ = space.shape
    workspace = _workspace_of(threading.get_ident(), height, width, _samples_for(space))
    if _is_colour(space):
        render_colour(job, setup, workspace)
        if appearance.optics:
            for index in job.indices:
                appearance.optics.apply(job.images[index])
    elif job.images.dtype == np.uint8:
        render_labels(job, setup, workspace)
        if space.names == (CARLA08_LABEL,):
            job.images[job.indices] = labels.TO_CARLA08[job.images[job.indices]]
    else:
        render_depth(job, setup, workspace)


class Renderer:
    """Renders the worlds that share one town and one layout of its scenery, whose `props` are an array of PROP."""

    def __init__(self, town: Town, ground: Ground, signals: Signals, props: np.ndarray, style: Style) -> None:
        self._atlas = atlas_of(style)
        self._static_faces = static_faces_of(town, signals, props, style)
        self._shadows_at_altitude = functools.cache(functools.partial(cast_shadows, ground, props, style.sun_turn))

    def jobs(
        self,
        images: np.ndarray,
        indices: list[int],
        slots: np.ndarray,
        worlds: Worlds,
        space: Space,
        appearance: Appearance,
        ground: Ground,
    ) -> list[Callable[[], None]]:
        """Return calls that fill images[index] with a frame of the slot slots[index], for each of `indices`.

        The calls may run at once. `images` is (len(slots), *space.shape), and the space says whether they get colour,
        depth or labels. `ground` is that of the level which the ego vehicles of these worlds are on.
        """
        setup = self._setup(space, appearance, ground)
        height, width, _ = space.shape
        frames_per_job = max(_PIXELS_PER_JOB // (height * width), 1)
        job_count = math.ceil(len(indices) / frames_per_job)
        jobs = [Job(images, np.array(indices[first::job_count]), slots, worlds) for first in range(job_count)]
        return [functools.partial(_render, job, setup, space, appearance) for job in jobs]

    def cast(self, fan: Fan, worlds: Worlds, slot: int, lighting: np.void, inverse_distances: np.ndarray) -> None:
        """Shorten those of a fan's rays that meet a face. `inverse_distances` has one over the length of all rays."""
        canvas = _workspace_of(threading.get_ident(), *fan.shape, 1).canvas
        meet_faces(canvas, self._atlas, self._static_faces, lighting, worlds, slot, fan, inverse_distances)

    def _setup(self, space: Space, appearance: Appearance, ground: Ground) -> Setup:
        view = space.view
        assert view
        height, width, _ = space.shape
        lens = lens_of(view, height, width, _samples_for(space))
        if appearance.mounting_error:
            lens = mismounted(lens, appearance.mounting_error)

        weather = appearance.weather
        pixel_angle = (view.right - view.left) / width
        backdrop = Backdrop(panorama_of(weather, pixel_angle), directions_of(view, height, width))
        maps = GroundMaps(
            corner=ground.corner,
            surface=ground.surface,
            markings=ground.markings,
            shadows=self._shadows_at_altitude(max(weather.sun_altitude_deg, LOWEST_SUN_DEG)),
            grain=paint_grain(),
            finish=appearance.finish,
        )
        return Setup(self._atlas, self._static_faces, maps, backdrop, lens, appearance.lighting)
