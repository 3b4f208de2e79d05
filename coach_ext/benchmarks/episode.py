"""A driving episode that is yet to be driven."""

import math
from dataclasses import dataclass, field, replace

from coach_ext.benchmarks.protocol import Protocol
from coach_ext.benchmarks.record import Listing
from coach_ext.core.command_timing import CommandTiming
from coach_ext.driving.scenarios.scenario import OWN_TYPES, Scenario
from coach_ext.driving.world import Pose, Scene
from coach_ext.environments.loop import ActorSpec


@dataclass(frozen=True)
class Episode:
    protocol: Protocol
    #: It gets the protocol's rules for the world.
    scene: Scene
    goal: Pose
    time_limit_s: float
    #: A car that has stood this long is given up. No benchmark does that.
    patience_s: float = math.inf
    #: Its place in a suite or in a recording.
    number: int = 0
    listing: Listing = Listing()
    #: The driver's own, which takes the place of the protocol's.
    command_timing: CommandTiming | None = None
    #: The user's own types among its scenarios. A worker that is sent the episode gets to know them that way.
    own_types: tuple[type[Scenario], ...] = field(default=(), init=False)

    def __post_init__(self) -> None:
        names = {scenario.type for scenario in self.scene.route.scenarios} if self.scene.route else set()
        object.__setattr__(self, "own_types", tuple(found for name, found in OWN_TYPES.items() if name in names))
        if self.scene.rules != self.protocol.world_rules:
            object.__setattr__(self, "scene", replace(self.scene, rules=self.protocol.world_rules))

    def suited_to(self, driver: ActorSpec) -> "Episode":
        """Return it at the driver's own rate and with its own command timing, if it has those."""
        scene = replace(self.scene, step_s=driver.step_s or self.scene.step_s)
        return replace(self, scene=scene, command_timing=driver.command_timing)
