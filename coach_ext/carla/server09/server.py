"""What a server keeps from one episode to the next: its settings, its weather and its frame."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from coach_ext.carla.server09.episode import Episode
from coach_ext.carla.server09.maps import ServedMap
from coach_ext.carla.server09.streams import WORLD_STREAM, Streams
from coach_ext.carla.server09.wire import CallError, Dialect, number, option
from coach_ext.driving.world import RouteWeather

#: Without a fixed step, a frame lasts this long.
_USUAL_STEP_S = 0.05
_SHORTEST_STEP_S = 0.001
_LONGEST_STEP_S = 1.0
_WEATHER_FIELDS = 14
#: It is CARLA's "ClearNoon".
_USUAL_WEATHER = (5.0, 0.0, 0.0, 10.0, -1.0, 45.0, 2.0, 0.75, 0.1, 0.0, 1.0, 0.03, 0.0331, 0.0)
_PERCENT = 100.0


class Settings(NamedTuple):
    """Only the mode and the step have an effect. CARLA's other settings are on its engine, and are given back."""

    is_synchronous: bool = False
    has_no_rendering: bool = False
    fixed_step_s: float | None = None
    rest: Sequence[object] = (True, 0.01, 10, 0.0, True, 3000.0, 2000.0, True)

    @classmethod
    def received(cls, settings: Sequence[Any]) -> Self:
        is_synchronous, has_no_rendering, (is_fixed, *step_s), *rest = settings
        fixed_step_s = number(step_s[0]) if is_fixed else None
        if fixed_step_s and not _SHORTEST_STEP_S <= fixed_step_s <= _LONGEST_STEP_S:
            limits = f"from {_SHORTEST_STEP_S:g} to {_LONGEST_STEP_S:g} s"
            raise CallError(f"fixed_delta_seconds is {fixed_step_s:g}. Give a step {limits}.")
        typed = [type(usual)(value) for usual, value in zip(cls().rest, rest, strict=True)]  # type: ignore[call-arg]
        return cls(bool(is_synchronous), bool(has_no_rendering), fixed_step_s or None, typed)

    @property
    def sent(self) -> list[object]:
        return [self.is_synchronous, self.has_no_rendering, option(self.fixed_step_s), *self.rest]

    @property
    def step_s(self) -> float:
        return self.fixed_step_s or _USUAL_STEP_S


class _Loading(NamedTuple):
    episode: Episode
    resets_settings: bool
    caller: object


class Server:
    def __init__(self, dialect: Dialect, first_map: ServedMap, streams: Streams) -> None:
        self.dialect = dialect
        self.streams = streams
        self.settings = Settings()
        self.weather: Sequence[float] = _USUAL_WEATHER
        self.frame = 1
        #: The map of the OpenDRIVE text that a client has sent last.
        self.own_map: ServedMap | None = None
        #: By its port, the address of each traffic manager, and the connection of the client that runs it.
        self.traffic_managers: dict[int, tuple[Sequence[object], object]] = {}
        #: The connection whose call is being answered.
        self.caller: object = None
        self._loading: _Loading | None = None
        self._ids = itertools.count(WORLD_STREAM + 1)
        self.episode = Episode(1, first_map, dialect, streams, self._ids)
        self.episode.send_state(self.frame, self.settings.step_s)

    @property
    def sky(self) -> RouteWeather:
        cloud, rain, puddles, _, _, sun_altitude_deg, fog, *_ = self.weather
        return RouteWeather(0.0, sun_altitude_deg, *(amount / _PERCENT for amount in (cloud, rain, puddles, fog)))

    def set_weather(self, weather: Sequence[Any]) -> None:
        if len(weather) != _WEATHER_FIELDS:
            raise CallError(f"A weather has {_WEATHER_FIELDS} numbers.")
        self.weather = [number(value) for value in weather]

    def load(self, served: ServedMap, resets_settings: bool) -> None:
        """Begin an episode. For a client that renews its record of the episode, that waits for `finish_loading`.

        If news of the next episode reaches such a client sooner, it restarts its traffic manager on the record that is
        being freed, and crashes.
        """
        episode = Episode(self.episode.number + 1, served, self.dialect, self.streams, self._ids)
        self._loading = _Loading(episode, resets_settings, self.caller)
        if not self.dialect.renews_record:
            self.finish_loading(self.caller)

    def finish_loading(self, caller: object) -> None:
        """Begin the episode that this client has asked for, if there is one."""
        if not self._loading or self._loading.caller is not caller:
            return
        episode, resets_settings, _ = self._loading
        self._loading = None
        self.episode.close()
        self.episode = episode
        self.weather = _USUAL_WEATHER
        if resets_settings:
            self.settings = Settings()
        # Clients that stay connected learn of the new map from the first frame. Later ones must not get that one.
        for has_new_map in (True, False):
            self.frame += 1
            episode.send_state(self.frame, self.settings.step_s, has_new_map)

    def tick(self) -> int:
        """Advance the world by a step, and return the new frame."""
        self.frame += 1
        self.episode.tick(self.frame, self.settings.step_s, self.sky)
        return self.frame

    def forget(self, caller: object) -> None:
        """A client has left, and its traffic manager with it. Its actors stay, as in CARLA."""
        self.finish_loading(caller)
        self.traffic_managers = {port: entry for port, entry in self.traffic_managers.items() if entry[1] is not caller}


_Answer = TypeVar("_Answer", bound=Callable[..., object])
#: By its name, what answers each call. It takes the server and the call's arguments, and None is no value.
CALLS: dict[str, Callable[..., object]] = {}


def call(answer: _Answer) -> _Answer:
    """Make a function the answer to the call of its name."""
    CALLS[answer.__name__] = answer
    return answer
