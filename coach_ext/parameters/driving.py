"""The driving environment, how demonstrations are recorded in it, and the suites that a policy is tested on."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from pathlib import Path
from typing import Annotated, Literal, Self

from coach_ext.core.declared import Count, Declared, NonNegative, Positive, PositiveCount, Range, Share
from coach_ext.core.driving_spaces import CameraTypes
from coach_ext.core.errors import unknown_name

WeatherId = Annotated[int, Range("a CARLA 0.8 weather id, 0 to 14", 0, 14)]
Pixels = Annotated[int, Range("1 to 4096", 1, 4096)]
Backend = Literal["builtin", "carla08", "carla09"]
Port = Annotated[int, Range("1 to 65533", 1, 65533)]
TRAINING_WEATHERS = (1, 3, 6, 8)
#: A start spot's index, or (x, y, yaw in degrees) in CARLA's coordinates.
Place = Count | tuple[float, float, float]


class DrivingTask(Declared):
    """Routes, as (start, goal) pairs, and the traffic on them. The name of a built-in route set also serves."""

    name: str
    routes: str | Sequence[tuple[Place, Place]]
    cars: Count = 0
    walkers: Count = 0

    def check(self) -> None:
        if not self.routes:
            raise self.error("routes", "there are none. Add a (start, goal) pair.")


class DrivingSuite(Declared):
    """Every route of every task, in every weather. A route's time limit is its length at a speed, plus extra time."""

    name: str
    #: Town01, Town02, or the path of an OpenDRIVE file.
    town: str | Path
    tasks: Sequence[DrivingTask]
    _: KW_ONLY
    weathers: Sequence[WeatherId] = TRAINING_WEATHERS
    #: Weathers kept out of training. Evaluation during training leaves them out.
    test_weathers: Sequence[WeatherId] = ()
    collision_ends_episode: bool = False
    time_limit_speed_mps: Positive = 10 / 3.6
    extra_time_s: NonNegative = 10.0
    #: Run only these tasks, or only these weathers, of the suite.
    only_tasks: Sequence[str] | None = None
    only_weathers: Sequence[WeatherId] | None = None

    def check(self) -> None:
        names, weathers = [task.name for task in self.tasks], [*self.weathers, *self.test_weathers]
        for name, items, chosen in (("tasks", names, self.only_tasks), ("weathers", weathers, self.only_weathers)):
            if not items or len(set(items)) < len(items):
                raise self.error(name, f"got {items}. List at least one, and each only once.")
            if chosen is not None and not chosen:
                raise self.error(f"only_{name}", "it is empty. Name some, or use None for all.")
            for item in chosen or ():
                if item not in items:
                    raise self.error(f"only_{name}", unknown_name(f"{self.name} {name[:-1]}", item, items))


def CoRL2017(
    town: str = "Town01", *, tasks: Sequence[str] | None = None, weathers: Sequence[int] | None = None
) -> DrivingSuite:
    """The benchmark of Dosovitskiy et al. (2017), or the named part of it."""
    all_tasks = [DrivingTask(name, f"CoRL2017/{name}") for name in ("straight", "one_turn", "navigation")]
    all_tasks.append(DrivingTask("navigation_dynamic", "CoRL2017/navigation", 15 if town == "Town02" else 20, 50))
    return DrivingSuite("CoRL2017", town, all_tasks, test_weathers=(4, 14), only_tasks=tasks, only_weathers=weathers)


def NoCrash(
    town: str = "Town01", *, tasks: Sequence[str] | None = None, weathers: Sequence[int] | None = None
) -> DrivingSuite:
    """The benchmark of Codevilla et al. (2019), or the named part of it."""
    regular, dense = ((15, 50), (70, 150)) if town == "Town02" else ((20, 50), (100, 250))
    traffic = {"empty": (0, 0), "regular": regular, "dense": dense}
    return DrivingSuite(
        "NoCrash",
        town,
        [DrivingTask(name, "NoCrash/navigation", *counts) for name, counts in traffic.items()],
        test_weathers=(10, 14),
        collision_ends_episode=True,
        time_limit_speed_mps=5 / 3.6,
        extra_time_s=20.0,
        only_tasks=tasks,
        only_weathers=weathers,
    )


class RecordingParameters(Declared):
    """How `coach collect` records, and how an absent default dataset is made."""

    _: KW_ONLY
    frames: PositiveCount = 50_000
    weathers: Sequence[WeatherId] = TRAINING_WEATHERS
    #: Each episode gets between none and this many.
    max_cars: Count = 60
    max_walkers: Count = 150
    #: Triangular pulses of 0.5 to 2 s are added to the steering, but not to the label, for this share of the time.
    steering_noise_share: Share = 0.5
    #: The highest pulse. Each is 0.3 to 1 times this.
    steering_noise_peak: Share = 0.8
    #: For this share of the time, in spells of 1 to 4 s, the car drives on or slows down whatever the label says.
    pedal_noise_share: Share = 0.3
    #: For this share of the time, in spells of 0.5 to 1.5 s, the wheel is held straight.
    straight_on_share: Share = 0.3
    #: In the built-in simulator, in how many layouts of buildings, trees and colours the roads are shown. With one,
    #: a network learns each junction by the houses round it.
    scenery_layouts: PositiveCount = 1

    def without_noise(self) -> Self:
        return dataclasses.replace(self, steering_noise_share=0.0, pedal_noise_share=0.0, straight_on_share=0.0)

    def check(self) -> None:
        if not self.weathers:
            raise self.error("weathers", "there are none. List at least one.")


class CarlaEnvironmentParameters(Declared):
    """A car in a town, on any backend."""

    #: The town of training and recording: Town01, Town02 or an OpenDRIVE file. None is the suite's, or else Town01.
    level: str | Path | None = None
    _: KW_ONLY
    backend: Backend = "builtin"
    #: A running server, or one for each port. With neither, servers are started from $CARLA_ROOT if that is set, and
    #: otherwise the address is 127.0.0.1:2000.
    host: str | None = None
    port: Port | Sequence[Port] | None = None
    #: How many servers to start from $CARLA_ROOT.
    num_servers: PositiveCount = 1
    #: How long a server may be silent or away before it counts as lost.
    server_timeout_s: Positive = 20.0
    cameras: Sequence[str] = (CameraTypes.FRONT,)
    camera_height: Pixels = 600
    camera_width: Pixels = 800
    allow_braking: bool = True
    #: Supplies the episodes of evaluation during training. None means random routes.
    experiment_suite: DrivingSuite | None = None
    #: Run once, with the best policy, when training ends. It has no say in which policy is best.
    test_suite: DrivingSuite | None = None
    recording: RecordingParameters = field(default_factory=RecordingParameters)
    #: A real CARLA server's graphics setting.
    quality: Literal["Low", "Epic"] | None = None

    def check(self) -> None:
        if self.backend == "builtin":
            for name in ("host", "port", "num_servers", "server_timeout_s"):
                if getattr(self, name) != getattr(CarlaEnvironmentParameters, name):
                    raise self.error(name, "the built-in simulator has no server. Add --backend carla08 or carla09.")
        if isinstance(self.port, list | tuple) and not 0 < len(set(self.port)) == len(self.port):
            raise self.error("port", "list at least one port, and each only once.")
        for camera in self.cameras:
            if camera not in list(CameraTypes):
                raise self.error("cameras", unknown_name("camera", camera, CameraTypes))
