"""All that happens along one slot's route beside its ego vehicle: its scenarios, and the traffic that they order."""

import numpy as np

from coach_ext.driving.compiled import kernel
from coach_ext.driving.navigator import follow
from coach_ext.driving.roads.town import Roads, Town
from coach_ext.driving.scenarios.director import Director
from coach_ext.driving.scenarios.parked_cars import ParkedCars
from coach_ext.driving.scenarios.staging import StagedRoute, passed_limits_mps
from coach_ext.driving.world import Pose, Scene, SceneStream
from coach_ext.simulator.bubble.fleet import Fleet
from coach_ext.simulator.bubble.upkeep import Bubble
from coach_ext.simulator.cast import TableCast
from coach_ext.simulator.lane_keeping import start_elsewhere
from coach_ext.simulator.state import Worlds, one_world
from coach_ext.simulator.table import ActorTable

#: The traffic is looked after this often.
_UPKEEP_S = 0.2
#: Roaming cars are taken off the lines that a scenario needs, if they are this near to them.
_CLEAR_M = 2.5
#: Most places that such a car could go to are inside junctions, or taken.
_CLEARING_TRIES = 30


@kernel
def _clear(roads: Roads, worlds: Worlds, slot: int, points: np.ndarray) -> None:
    world = one_world(worlds, slot)
    for index in range(len(world.cars)):
        car = world.cars[index]
        for point in range(0, len(points), 3):
            for _ in range(_CLEARING_TRIES):
                if (car["x"] - points[point, 0]) ** 2 + (car["y"] - points[point, 1]) ** 2 >= _CLEAR_M**2:
                    break
                start_elsewhere(roads, world, index)


class RouteLife:
    def __init__(self, town: Town, table: ActorTable, slot: int, staged: StagedRoute, scene: Scene) -> None:
        self._town = town
        self._table = table
        self._slot = slot
        self._route = staged.route
        self._limits_mps = passed_limits_mps(town, staged.route)
        self._index = 0
        self._steps = 0
        self._upkeep_steps = max(round(_UPKEEP_S / scene.step_s), 1)
        random = SceneStream.BUBBLE.of(scene.seed)
        cast = TableCast(table, slot, random)
        self._director = Director(town, staged.scenarios, scene, cast, ParkedCars(town, staged.route, scene, cast))
        table.show_scenarios(slot, self._director.state)
        self._director.prepare()
        self._bubble = None
        if scene.has_bubble:
            self._bubble = Bubble(town, staged.route, self._director.ego, Fleet(table, slot, random), random)

    @property
    def share(self) -> float:
        """The share of the route that lies behind the ego vehicle."""
        return self._director.ego.along_m / self._route.length_m

    def step(self, controls: np.ndarray) -> None:
        """Call it before the world's own step. It may change the ego vehicle's row of `Controls`, in place."""
        x, y, yaw, _, _, speed_mps, *_ = self._table.world(self._slot).ego.item()
        self._index, _ = follow(self._route.points, self._index, x, y, yaw)
        ego = self._director.ego
        ego.pose = Pose(x, y, yaw)
        ego.speed_mps = speed_mps
        ego.along_m = self._route.along_m.item(self._index)
        ego.speed_limit_mps = self._limits_mps.item(self._index)
        self._director.step()
        self._director.disturb(controls)
        if self._steps % self._upkeep_steps == 0:
            if self._bubble:
                self._bubble.keep_up(self._director.orders)
            else:
                self._clear_roaming_cars()
        self._steps += 1
        self._order_traffic()

    def _order_traffic(self) -> None:
        orders = self._director.orders
        bubble = self._bubble
        self._table.worlds.statuses["bubble"][self._slot] = (
            *self._route.points[self._index].tolist(),
            self._director.ego.speed_limit_mps,
            orders.top_speed_mps,
            orders.extra_room_m,
            bubble is not None,
            bool(bubble and bubble.is_at_junction),
            bool(bubble and bubble.keeps_back),
            orders.stops_ahead,
            orders.stops_behind,
        )

    def _clear_roaming_cars(self) -> None:
        """They would queue behind an obstacle for ever, or be driven through by a scenario's cars."""
        state = self._director.state
        if not state.running:
            return
        orders = self._director.orders
        until_m = max(orders.clear_until_m, *(detour.leave_m for detour in state.detours), -1.0)
        ahead = self._route.points[self._index : self._route.index_at(until_m)]
        for points in (ahead, *state.streams):
            _clear(self._town.roads, self._table.worlds, self._slot, points)
