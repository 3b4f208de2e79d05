"""The driving environment, how demonstrations are recorded in it, and the suites that a policy is tested on."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from coach_ext.core.annotations import Count, Few, NonNegative, Pixels, Positive, PositiveCount, Range, Share
from coach_ext.core.camera import Camera
from coach_ext.core.cars import CAR
from coach_ext.core.command_timing import TimingName
from coach_ext.core.declared import Declared, is_overridden
from coach_ext.core.driving_spaces import (
    ACTION,
    COMMAND,
    LABELS,
    MEASUREMENTS,
    STUDENT_ACTION,
    TARGET_POINT,
    CameraTypes,
    camera_space,
)
from coach_ext.core.errors import unknown_name
from coach_ext.core.internal import internal
from coach_ext.core.lidar import Lidar, LidarHistogram
from coach_ext.core.privileged import BirdsEyeView, Objects
from coach_ext.core.spaces import EPISODE_START, SLOT, Space
from coach_ext.parameters.tasks import EnvironmentParameters

WeatherId = Annotated[int, Range("a CARLA 0.8 weather id, 0 to 14", 0, 14)]
Backend = Literal["builtin", "carla08", "carla09"]
Port = Annotated[int, Range("1 to 65533", 1, 65533)]
TRAINING_WEATHERS = (1, 3, 6, 8)
ALL_WEATHERS = tuple(range(15))
_RESERVED_NAMES = {
    MEASUREMENTS,
    COMMAND,
    TARGET_POINT,
    ACTION,
    STUDENT_ACTION,
    EPISODE_START,
    SLOT,
    CAR,
    "screen",
    *LABELS,
}
#: A start spot's index, or (x, y, yaw in degrees) in CARLA's coordinates.
Place = Count | tuple[float, float, float]


def can_name_sensor(name: object) -> bool:
    """Say whether this is a word that no other observation or label has."""
    return isinstance(name, str) and name.isidentifier() and name.isascii() and name not in _RESERVED_NAMES


class DrivingTask(Declared):
    """Routes, and the traffic on them. For example::

        DrivingTask("across", [(19, 66), ((43.0, 306.5, 0), 49)], cars=40, walkers=80)

    Args:
        name: What the task is called in results and in `only_tasks`.
        routes: (start, goal) pairs. A place is a start spot's index, or (x, y, yaw) in CARLA's coordinates, in metres
            and degrees. The name of a built-in route set also serves: "CoRL2017/straight", "CoRL2017/one_turn",
            "CoRL2017/navigation" or "NoCrash/navigation".
        cars: How many other cars are in the town.
        walkers: How many pedestrians are in the town.
    """

    name: str
    routes: str | Sequence[tuple[Place, Place]]
    cars: Count = 0
    walkers: Count = 0

    def check(self) -> None:
        if not self.routes:
            raise self.error("routes", "there are none. Add a (start, goal) pair.")


class DrivingSuite(Declared):
    """A benchmark: every route of every task, in every weather.

    Args:
        name: What the suite is called in results.
        town: One of CARLA's twelve towns, or the path of an OpenDRIVE file. Of a large map, it is the centre.
        tasks: The tasks, each with a name of its own.
        weathers: The weathers that training may see, as CARLA 0.8's ids from 0 to 14.
        test_weathers: Further weathers, which are kept out of training. Evaluation during training leaves them out.
        collision_ends_episode: Whether a collision ends the episode. The protocol is then NoCrash's, and otherwise
            CoRL2017's.
        time_limit_speed_mps: A route's time limit is its length at this speed, in m/s, plus `extra_time_s`.
        extra_time_s: The seconds that are added to each time limit.
        only_tasks: The names of the tasks to run. None runs all.
        only_weathers: The ids of the weathers to run. None runs all.
    """

    name: str
    town: str | Path
    tasks: Sequence[DrivingTask]
    _: KW_ONLY
    weathers: Sequence[WeatherId] = TRAINING_WEATHERS
    test_weathers: Sequence[WeatherId] = ()
    collision_ends_episode: bool = False
    time_limit_speed_mps: Positive = 10 / 3.6
    extra_time_s: NonNegative = 10.0
    only_tasks: Sequence[str] | None = None
    only_weathers: Sequence[WeatherId] | None = None

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: object) -> None:
            """An official task's traffic depends on the town, so such a task moves with its suite."""
            if name == "town" and "tasks" in vars(self) and self.name in OFFICIAL_SUITES:
                before = OFFICIAL_SUITES[self.name](self.town).tasks
                after = OFFICIAL_SUITES[self.name](value).tasks
                self.tasks = [after[before.index(task)] if task in before else task for task in self.tasks]
            super().__setattr__(name, value)

    def check(self) -> None:
        self._check_choice("task", [task.name for task in self.tasks], self.only_tasks)
        self._check_choice("weather", [*self.weathers, *self.test_weathers], self.only_weathers)

    def _check_choice(self, noun: str, listed: Sequence[object], chosen: Sequence[object] | None) -> None:
        if not listed or len(set(listed)) < len(listed):
            raise self.error(f"{noun}s", f"got {listed}. List at least one, and each only once.")
        if chosen is not None and not chosen:
            raise self.error(f"only_{noun}s", "it is empty. Name some, or use None for all.")
        for choice in chosen or ():
            if choice not in listed:
                raise self.error(f"only_{noun}s", unknown_name(f"{self.name} {noun}", choice, listed))


def CoRL2017(
    town: str = "Town01", *, tasks: Sequence[str] | None = None, weathers: Sequence[int] | None = None
) -> DrivingSuite:
    """The benchmark of Dosovitskiy et al. (2017), or the named part of it.

    Args:
        town: "Town01" or "Town02".
        tasks: Some of "straight", "one_turn", "navigation" and "navigation_dynamic". None is all.
        weathers: Some of the training weathers 1, 3, 6 and 8, and the test weathers 4 and 14. None is all.
    """
    all_tasks = [DrivingTask(name, f"CoRL2017/{name}") for name in ("straight", "one_turn", "navigation")]
    all_tasks.append(DrivingTask("navigation_dynamic", "CoRL2017/navigation", 15 if town == "Town02" else 20, 50))
    return DrivingSuite("CoRL2017", town, all_tasks, test_weathers=(4, 14), only_tasks=tasks, only_weathers=weathers)


def NoCrash(
    town: str = "Town01", *, tasks: Sequence[str] | None = None, weathers: Sequence[int] | None = None
) -> DrivingSuite:
    """The benchmark of Codevilla et al. (2019), or the named part of it. A collision ends an episode.

    Args:
        town: "Town01" or "Town02".
        tasks: Some of "empty", "regular" and "dense", which differ in their traffic. None is all.
        weathers: Some of the training weathers 1, 3, 6 and 8, and the test weathers 10 and 14. None is all.
    """
    if town == "Town02":
        traffic = {"empty": (0, 0), "regular": (15, 50), "dense": (70, 150)}
    else:
        traffic = {"empty": (0, 0), "regular": (20, 50), "dense": (100, 250)}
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


OFFICIAL_SUITES = {"CoRL2017": CoRL2017, "NoCrash": NoCrash}


class LeaderboardSuite(Declared):
    """Routes that are driven and scored by the CARLA Leaderboard's protocol. For example::

        LeaderboardSuite("routes_training.xml", scenarios="all_towns_traffic_scenarios_public.json", town="Town03")

    Args:
        routes: A route file of Leaderboard 1.0 or 2.x, or "Longest6" or "Town05Long".
        town: The town whose routes are run. None runs all. If the file names no known town, all are run in this one.
        only_routes: The ids of the routes to run. None runs all.
        scenarios: For a route file of 1.0, its JSON file of scenarios. None runs it without any.
        rules: The version whose traffic, penalties and time limits hold, or "bench2drive". None is 1.0 for a file of
            1.0 and for Town05Long, 2.0 for Longest6, "bench2drive" for its routes, and 2.1 for any other file.
        cars: How many other cars roam the town, in place of the official traffic.
    """

    routes: str | Path
    _: KW_ONLY
    town: str | Path | None = None
    only_routes: Sequence[int | str] | None = None
    scenarios: str | Path | None = None
    rules: Literal["1.0", "2.0", "2.1", "bench2drive"] | None = None
    cars: Count | None = None

    @property
    def name(self) -> str:
        """What the suite is called in results."""
        return Path(self.routes).stem

    def check(self) -> None:
        if self.only_routes is not None and not self.only_routes:
            raise self.error("only_routes", "it is empty. Name some, or use None for all.")


def Longest6(town: str | None = None, *, routes: Sequence[int] | None = None) -> LeaderboardSuite:
    """Longest6 v2: six routes of 0.7 to 3 km in each of Town01 to Town06, under the rules of Leaderboard 2.0.

    Args:
        town: The town whose routes are run. None runs all.
        routes: Some of the ids from 0 to 35. None is all.
    """
    return LeaderboardSuite("Longest6", town=town, only_routes=routes)


def Town05Long(*, routes: Sequence[int] | None = None) -> LeaderboardSuite:
    """The ten routes of Prakash et al. (2021) in Town05, under the rules of Leaderboard 1.0.

    Args:
        routes: Some of the ids from 16 to 25. None is all.
    """
    return LeaderboardSuite("Town05Long", only_routes=routes)


LEADERBOARD_SUITES = ("Longest6", "Town05Long")
Suite = DrivingSuite | LeaderboardSuite


class RecordingParameters(Declared):
    """How `coach collect` records, and how an absent default dataset is made.

    Args:
        frames: The default of `--frames`, and the size of an absent default dataset.
        weathers: CARLA 0.8's weather ids, from 0 to 14. Episodes take them in turn.
        max_cars: Each episode gets between none and this many other cars.
        max_walkers: Each episode gets between none and this many pedestrians.
        steering_noise_share: For this share of the time, triangular pulses of 0.5 to 2 s are added to the steering, but
            not to the label.
        steering_noise_peak: The highest pulse, where 1 is full steering. Each is 0.3 to 1 times this.
        pedal_noise_share: For this share of the time, in intervals of 1 to 4 s, the car drives on or slows down
            whatever the label says.
        straight_on_share: For this share of the time, in intervals of 0.5 to 1.5 s, the wheel is held straight.
        scenery_layouts: In the built-in simulator, in how many layouts of buildings, trees and colours the roads are
            shown. With one, a network learns each junction by the houses round it.
        expert: Who drives and labels, also in DAgger's rounds. "expert" knows the whole world. "cautious_expert"
            decides from what the recorded cameras and LiDARs show, so it is the easier to learn from. Any other driver
            that `coach benchmark` takes also serves, with sensors of its own.
        crossing_factor: In the built-in simulator, how many times as often as in the benchmarks a pedestrian crosses
            the street. At 1, too few stand in the car's way for a short training to learn to stop for them.
        variety: In the built-in simulator, the share of episodes with domain randomisation, which a driver needs for
            real CARLA: other surfaces, lines, weathers, lamps, vehicles, clutter, optics, mountings and cars.
        towns: In the built-in simulator, the towns that the layouts take in turn. One may be listed twice. None is the
            environment's own. The traffic is as dense in each as `max_cars` and `max_walkers` make it in Town01.
        scenarios_per_km: In the built-in simulator, how many of the Leaderboard's scenarios are drawn for each km.
            They do not overlap, so a route has room for about 10.
        scenario_types: The names of the types that are drawn. None is all of Bench2Drive and of Leaderboard 2.x, and
            your own subclasses of `Scenario`.
        bubble_share: In the built-in simulator, the share of episodes in which the traffic of Leaderboard 2.x, which
            stays round the car, takes the place of `max_cars`. None is 0.
        any_weather: Whether episodes draw their weather from the range of the Leaderboard's routes,
            which includes night and fog, instead of from `weathers`.
        protocol: Whose car, lights, routes and commands are recorded. "CoRL2017" has the Mustang, takes the shortest
            way to a random goal, and commands a turn within 37 m of a junction's centre. "Leaderboard" has the MKZ,
            keeps to a route of random turns, and commands each 25 m before its junction. None is "Leaderboard" if the
            test suite is one of its, and otherwise "CoRL2017". The policy remembers the car and the timing.
    """

    _: KW_ONLY
    frames: PositiveCount = 50_000
    weathers: Sequence[WeatherId] = TRAINING_WEATHERS
    max_cars: Count = 60
    max_walkers: Count = 150
    steering_noise_share: Share = 0.5
    steering_noise_peak: Share = 0.8
    pedal_noise_share: Share = 0.3
    straight_on_share: Share = 0.3
    scenery_layouts: PositiveCount = 1
    expert: Any = "expert"
    crossing_factor: NonNegative = 1.0
    variety: Share = 0.0
    towns: Sequence[str] | None = None
    scenarios_per_km: Annotated[float, Range("from 0 to 100", 0, 100)] = 0.0
    scenario_types: Sequence[str] | None = None
    bubble_share: Share | None = None
    any_weather: bool = False
    protocol: TimingName | None = None

    def unused_fields(self) -> dict[str, str]:
        unused = {}
        if self.any_weather:
            unused["weathers"] = "any_weather takes their place. Leave one of the two out."
        if not self.steering_noise_share:
            unused["steering_noise_peak"] = "there are no pulses. Set steering_noise_share, or leave this out."
        if not self.scenarios_per_km:
            unused["scenario_types"] = "no scenarios are drawn. Set scenarios_per_km, or leave this out."
        if self.bubble_share == 1:
            unused["max_cars"] = "every episode has the bubble instead. Lower bubble_share, or leave this out."
        if not self.max_walkers:
            unused["crossing_factor"] = "there are no pedestrians. Set max_walkers, or leave this out."
        return unused

    @internal
    def without_noise(self) -> Self:
        """Return a copy in which neither the steering nor the pedals are disturbed."""
        return dataclasses.replace(self, steering_noise_share=0.0, pedal_noise_share=0.0, straight_on_share=0.0)

    def check(self) -> None:
        for name in ("weathers", "towns", "scenario_types"):
            if getattr(self, name) is not None and not getattr(self, name):
                raise self.error(name, "there are none. List at least one.")


class CarlaEnvironmentParameters(EnvironmentParameters):
    """A car in a town, on any backend.

    The observations are the cameras, "measurements" (the forward speed, in m/s) and "high_level_command". The action is
    steer (-1 to 1), throttle and brake (0 to 1).

    Args:
        level: The town of training and recording: one of CARLA's twelve, or an OpenDRIVE file. Of a large map, it is
            the centre. None is the suite's, or else Town01. `-lvl` sets it.
        backend: The simulator: "builtin", "carla08" (CARLA 0.8) or "carla09" (CARLA 0.9).
        host: The address of a running server. With neither this nor `port`, servers are started from $CARLA_ROOT if
            that is set, and otherwise the address is 127.0.0.1:2000.
        port: A running server's port, or a list with one port for each server.
        num_servers: How many servers to start from $CARLA_ROOT.
        server_timeout_s: How many seconds a server may be silent or away before it counts as lost.
        cameras: The car's cameras: members of `CameraTypes` or their values, or a `Camera` for each observation's name.
        lidars: A `Lidar` or a `LidarHistogram` for each further observation's name. The observation is a picture from
            above, which an embedder takes like a camera's.
        sensors: `Objects` or a `BirdsEyeView` for each further observation's name. The scores of a policy that takes
            one are labelled as privileged.
        camera_height: The height of a whole frame of the `CameraTypes`, in pixels.
        camera_width: Its width, in pixels.
        allow_braking: False discards the policy's brake. It is saved with the policy.
        experiment_suite: The suite that supplies the episodes of evaluation during training. None means random routes.
        test_suite: A suite that is run once, with the best policy, when training ends. It has no say in which policy
            is best.
        recording: How demonstrations are recorded.
        quality: A real CARLA server's graphics setting, "Low" or "Epic". None is "Epic".
        target_point: Whether "target_point" is a further observation: the next point of the route's sparse plan, in
            metres ahead of the car and to its right.
        lane_change_commands: Whether the command may also be "change_left" or "change_right". Without them a change of
            lane has the command "follow", and is left out of recordings unless there is a target point.
    """

    level: str | Path | None = None
    _: KW_ONLY
    backend: Backend = "builtin"
    host: str | None = None
    port: Port | Sequence[Port] | None = None
    num_servers: Few = 1
    server_timeout_s: Positive = 20.0
    cameras: Sequence[str] | dict[str, Camera] = (CameraTypes.FRONT,)
    lidars: dict[str, Lidar] = field(default_factory=dict)
    sensors: dict[str, Objects | BirdsEyeView] = field(default_factory=dict)
    camera_height: Pixels = 600
    camera_width: Pixels = 800
    allow_braking: bool = True
    experiment_suite: DrivingSuite | None = None
    test_suite: DrivingSuite | LeaderboardSuite | None = None
    recording: RecordingParameters = field(default_factory=RecordingParameters)
    quality: Literal["Low", "Epic"] | None = None
    target_point: bool = False
    lane_change_commands: bool = False

    @property
    def has_servers(self) -> bool:
        return self.backend != "builtin"

    @property
    def recording_protocol(self) -> TimingName:
        """The protocol of its recordings and its random routes."""
        if self.recording.protocol:
            return self.recording.protocol
        return "Leaderboard" if isinstance(self.test_suite, LeaderboardSuite) else "CoRL2017"

    @internal
    def move_to_level(self, level: str) -> bool:
        self.level = level
        suite = self.experiment_suite
        if suite and suite.name in OFFICIAL_SUITES:
            suite.town = level
            # Any other map has none of its routes, so it is evaluated on random ones.
            self.experiment_suite = suite if level in ("Town01", "Town02") else None
        if self.recording.towns and is_overridden(self.recording, "towns"):
            raise self.recording.error("towns", "-lvl chooses the one town of the recording. Leave one of the two out.")
        self.recording.towns = None
        return False

    def unused_fields(self) -> dict[str, str]:
        unused: dict[str, str] = {}
        if not self.has_servers:
            reason = "the built-in simulator has no server. Add --backend carla08 or carla09."
            unused |= dict.fromkeys(("host", "port", "num_servers", "server_timeout_s"), reason)
        if isinstance(self.cameras, dict):
            reason = "each Camera has a size of its own. Set its height and width."
            unused |= dict.fromkeys(("camera_height", "camera_width"), reason)
        return unused

    @property
    def camera_spaces(self) -> dict[str, Space]:
        if isinstance(self.cameras, dict):
            return {str(name): camera.space for name, camera in self.cameras.items()}
        return {str(name): camera_space(name, self.camera_height, self.camera_width) for name in self.cameras}

    @property
    def sensor_spaces(self) -> dict[str, Space]:
        """The spaces of the sensors that are no cameras."""
        lidars = {name: LidarHistogram.of(lidar).space for name, lidar in self.lidars.items()}
        return lidars | {name: sensor.space for name, sensor in self.sensors.items()}

    def check(self) -> None:
        for name in self.sensors:
            if not can_name_sensor(name) or name in self.cameras or name in self.lidars:
                raise self.error(
                    "sensors", f"{name!r} cannot name a sensor. Use a word of your own, such as 'objects'."
                )
        for name in self.lidars:
            if not can_name_sensor(name) or name in self.cameras:
                raise self.error("lidars", f"{name!r} cannot name a LiDAR. Use a word of your own, such as 'lidar'.")
        if isinstance(self.port, list | tuple) and (not self.port or len(set(self.port)) < len(self.port)):
            raise self.error("port", "list at least one port, and each only once.")
        for name in self.cameras:
            if not isinstance(self.cameras, dict) and name not in list(CameraTypes):
                advice = "For a camera of your own, give a dict from each name to a Camera."
                raise self.error("cameras", f"{unknown_name('camera', name, CameraTypes)} {advice}")
            if not can_name_sensor(name):
                raise self.error("cameras", f"{name!r} cannot name a camera. Use a word of your own, such as 'rear'.")
