"""The options of `coach_ext/Town-v0`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from coach_ext.core.annotations import Count, Range
from coach_ext.core.camera import Camera
from coach_ext.core.command_timing import TimingName
from coach_ext.core.declared import Declared
from coach_ext.core.driving_spaces import CAMERA
from coach_ext.core.origins import declared_at
from coach_ext.data.cameras import CORL2017 as SMALL_CAMERA
from coach_ext.driving.sensors.rig import rig_pipelines
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.driving import Place, RecordingParameters, Suite, WeatherId

NAME = "coach_ext/Town-v0"
#: By the option, the settings of a recording that decide the same.
_RIVALS = {
    "town": ("towns",),
    "weather": ("weathers", "any_weather"),
    "cars": ("max_cars", "bubble_share"),
    "walkers": ("max_walkers",),
    "scenery_layouts": ("scenery_layouts",),
    "routes": ("scenarios_per_km", "bubble_share", "towns"),
}
#: Without a recording, the town is empty and the weather is clear.
_QUIET: dict[str, Any] = {"weathers": (1,), "max_cars": 0, "max_walkers": 0}


class TownOptions(Declared):
    """The arguments of `TownEnv`, which describes them."""

    town: str | Path | Sequence[str | Path] | None = None
    weather: WeatherId | Sequence[WeatherId] | None = None
    cars: Count | Sequence[Count] | None = None
    walkers: Count | Sequence[Count] | None = None
    render_mode: Literal["rgb_array"] | None = None
    routes: str | Sequence[tuple[Place, Place]] | Sequence[int | str] | None = None
    cameras: Sequence[str] | dict[str, Camera | Literal["corl2017"]] | None = None
    collision_ends_episode: bool | None = None
    scenery_layouts: Annotated[int, Range("from 1 to 4", 1, 4)] | None = None
    command_timing: TimingName | None = None
    _: KW_ONLY
    suite: str | os.PathLike | Suite | None = None
    recording: RecordingParameters | None = None
    sensors: dict[str, Any] = field(default_factory=dict)
    target_point: bool = False
    lane_change_commands: bool = False
    expert: Any = "expert"

    def choices(self, name: str) -> list[Any]:
        """Return the values of a field from which each episode draws one. There are none if it is left out."""
        value = getattr(self, name)
        if value is None:
            return []
        return [value] if isinstance(value, str | Path) or not np.iterable(value) else list(value)

    @property
    def conditions(self) -> RecordingParameters:
        """How episodes are made up. Scenarios and the bubble bring the Leaderboard's protocol, unless one is named."""
        recording = self.recording or RecordingParameters(**_QUIET)
        is_of_leaderboard = recording.scenarios_per_km or recording.bubble_share
        return replace(recording, protocol=recording.protocol or ("Leaderboard" if is_of_leaderboard else "CoRL2017"))

    def check(self) -> None:
        for name in ("town", "weather", "cars", "walkers", "routes"):
            if getattr(self, name) is not None and not self.choices(name):
                raise self.error(name, "it is empty. List at least one.")
        if self.suite is not None:
            for name in ("weather", "cars", "walkers", "scenery_layouts", "recording"):
                if getattr(self, name) is not None:
                    raise self.error(name, "the suite decides its episodes. Leave out either that or this.")
        for name, rivals in _RIVALS.items():
            for rival in rivals:
                if getattr(self, name) is not None and self._has_setting(rival):
                    raise self.error(name, f"the recording's {rival} decides that too. Leave one of the two out.")

    def _has_setting(self, name: str) -> bool:
        usual = getattr(RecordingParameters, name)
        return self.recording is not None and getattr(self.recording, name) not in (usual, _QUIET.get(name, usual))

    def pipelines(self) -> dict[str, Pipeline]:
        """Return the observations by name. A camera that is only named gives the CoRL2017 dataset's small pictures."""
        named = self.cameras
        if named is None:
            named = [] if self.sensors else [CAMERA]
        return rig_pipelines(
            NAME,
            named if isinstance(named, dict) else dict.fromkeys(named, SMALL_CAMERA),
            self.sensors,
            target_point=self.target_point,
            lane_change_commands=self.lane_change_commands,
        )


def _recording(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords with those that are settings of a recording moved into one."""
    own = TownOptions.field_names()
    settings = {name: keywords[name] for name in RecordingParameters.field_names() if name in keywords.keys() - own}
    options = {name: value for name, value in keywords.items() if name not in settings}
    recording = options.get("recording")
    if isinstance(recording, RecordingParameters):
        options["recording"] = replace(recording, **settings)
        options.setdefault("expert", recording.expert)
    elif settings and recording is None:
        displaced = set(RecordingParameters(**settings).unused_fields())
        if options.get("walkers"):
            displaced.add("max_walkers")
        quiet = {name: value for name, value in _QUIET.items() if name not in displaced}
        options["recording"] = RecordingParameters(**quiet | settings)
    return options


def town_options(*arguments: Any, **keywords: Any) -> TownOptions:
    """Return the valid options that `gymnasium.make` was given, in which a range stands for a list."""
    for name, value in keywords.items():
        if isinstance(value, range):
            keywords[name] = list(value)
    with declared_at(NAME):
        options = TownOptions(*arguments, **_recording(keywords))
    options.validate()
    if "frames" in keywords:
        raise options.error("", "`frames` has no use, since its episodes never run out. Leave it out.")
    return options
