"""The table of actors of each world. It grows as actors are added, and keeps its rows in their groups."""

import numpy as np

from coach_ext.driving.world import (
    ACTOR,
    CONTROLS,
    EGO_ID,
    FOOTPRINT,
    PEDESTRIAN,
    SCRIPT,
    Contact,
    ScenarioState,
    World,
)
from coach_ext.simulator.state import CARS, CONTACT, DRIVEN, INTENT, SCRIPTED, STATUS, WALKERS, WAY_POINTS, Worlds

_FIRST_CAPACITY = 32
#: In one step, the ego vehicle may run into an actor or the scenery, and each actor into the ego vehicle.
_CONTACTS_PER_ROW = 2


def _group_of(actor: np.void) -> int:
    if actor["mover"] == CONTROLS:
        return DRIVEN
    if actor["mover"] == SCRIPT:
        return SCRIPTED
    return WALKERS if actor["kind"] == PEDESTRIAN else CARS


def _widened(values: np.ndarray, columns: int) -> np.ndarray:
    wider = np.zeros((len(values), columns, *values.shape[2:]), values.dtype)
    wider[:, : values.shape[1]] = values
    return wider


class ActorTable:
    """It owns the arrays of all slots. Adding an actor may replace them, so read `worlds` anew after that."""

    def __init__(self, slots: int) -> None:
        self.worlds = Worlds(
            statuses=np.zeros(slots, STATUS),
            actors=np.zeros((slots, _FIRST_CAPACITY), ACTOR),
            intents=np.zeros((slots, _FIRST_CAPACITY), INTENT),
            contacts=np.zeros((slots, _CONTACTS_PER_ROW * _FIRST_CAPACITY), CONTACT),
            footprints=np.zeros(slots, FOOTPRINT),
            lights=np.zeros((slots, 1), np.int64),
            held_lights=np.zeros((slots, 1), np.int64),
            light_offsets_s=np.zeros((slots, 1)),
            lines=np.zeros((slots, 1, 3)),
            ways=np.zeros((slots, WAY_POINTS, 3)),
            listed_rows=np.zeros((slots, _FIRST_CAPACITY), np.int64),
        )
        self._contact_counts = self.worlds.statuses["contact_count"]
        self._light_counts = [0] * slots
        #: Views into `worlds`, by slot. They hold until rows are added or removed.
        self._views: dict[int, World] = {}
        #: By slot, the row of each id. They hold as long.
        self._rows: dict[int, dict[int, int]] = {}
        self._scenarios = [ScenarioState()] * slots

    def _forget_rows(self, slot: int) -> None:
        self._views.pop(slot, None)
        self._rows.pop(slot, None)

    def clear(self, slot: int, light_count: int, junction_count: int) -> None:
        """Leave a world without actors, in a town with so many lights and junctions. The next is its ego vehicle."""
        columns = max(light_count, junction_count)
        if columns > self.worlds.lights.shape[1]:
            self.worlds = self.worlds._replace(
                lights=_widened(self.worlds.lights, columns),
                held_lights=_widened(self.worlds.held_lights, columns),
                light_offsets_s=_widened(self.worlds.light_offsets_s, columns),
            )
            self._views.clear()
        self.worlds.statuses[slot] = np.zeros((), STATUS)
        self.worlds.statuses[slot]["next_id"] = EGO_ID
        self._light_counts[slot] = light_count
        self.show_scenarios(slot, ScenarioState())

    def show_scenarios(self, slot: int, state: ScenarioState) -> None:
        """Let a slot's world report this state, which its owner keeps up to date."""
        self._scenarios[slot] = state
        self._forget_rows(slot)

    def add_line(self, slot: int, points: np.ndarray) -> int:
        """Append (n, 3) poses to a slot's lines, and return the row of the first."""
        status = self.worlds.statuses[slot]
        first = int(status["line_rows"])
        end = first + len(points)
        if end > self.worlds.lines.shape[1]:
            self.worlds = self.worlds._replace(lines=_widened(self.worlds.lines, 2 * end))
        self.worlds.lines[slot, first:end] = points
        status["line_rows"] = end
        return first

    def add(self, slot: int, actors: np.ndarray, intents: np.ndarray) -> list[int]:
        """Add actors of one kind that are all moved in the same way, and return the ids that they get."""
        if not len(actors):
            return []
        status = self.worlds.statuses[slot]
        group = _group_of(actors[0])
        count = status["ends"][SCRIPTED]
        self._make_room(count + len(actors))
        first = status["ends"][group]
        end = first + len(actors)
        for rows, new_rows in ((self.worlds.actors[slot], actors), (self.worlds.intents[slot], intents)):
            rows[end : count + len(actors)] = rows[first:count].copy()
            rows[first:end] = new_rows
        ids = status["next_id"] + np.arange(len(actors))
        self.worlds.actors["id"][slot, first:end] = ids
        status["next_id"] += len(actors)
        status["ends"][group:] += len(actors)
        self._forget_rows(slot)
        return ids.tolist()

    def remove(self, slot: int, actor: int) -> None:
        row = self.row_of(slot, actor)
        ends = self.worlds.statuses[slot]["ends"]
        count = ends[SCRIPTED]
        for rows in (self.worlds.actors[slot], self.worlds.intents[slot]):
            rows[row : count - 1] = rows[row + 1 : count].copy()
        ends[ends > row] -= 1
        self._forget_rows(slot)

    def row_of(self, slot: int, actor: int) -> int:
        """Return the present row of the actor that has this id."""
        if slot not in self._rows:
            count = self.worlds.statuses[slot]["ends"][SCRIPTED]
            ids = self.worlds.actors["id"][slot, :count].tolist()
            self._rows[slot] = {actor_id: row for row, actor_id in enumerate(ids)}
        return self._rows[slot][actor]

    def forget_contacts(self, slots: np.ndarray) -> None:
        self._contact_counts[slots] = 0

    def world(self, slot: int) -> World:
        """Return a slot's world as a backend reports it."""
        worlds = self.worlds
        if slot not in self._views:
            actors = worlds.actors[slot, : worlds.statuses[slot]["ends"][SCRIPTED]]
            lights = worlds.lights[slot, : self._light_counts[slot]]
            self._views[slot] = World(actors[0], actors[1:], lights, worlds.footprints[slot], (), self._scenarios[slot])
        contact_count = self._contact_counts.item(slot)
        if not contact_count:
            return self._views[slot]
        contacts = [Contact(*row) for row in worlds.contacts[slot, :contact_count].tolist()]
        return self._views[slot]._replace(contacts=contacts)

    def _make_room(self, rows: int) -> None:
        capacity = self.worlds.actors.shape[1]
        if rows <= capacity:
            return
        capacity = max(rows, 2 * capacity)
        self.worlds = self.worlds._replace(
            actors=_widened(self.worlds.actors, capacity),
            intents=_widened(self.worlds.intents, capacity),
            contacts=_widened(self.worlds.contacts, _CONTACTS_PER_ROW * capacity),
            listed_rows=_widened(self.worlds.listed_rows, capacity),
        )
        self._views.clear()
