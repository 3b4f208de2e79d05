"""The protocols of CoRL2017 (Dosovitskiy et al., 2017) and NoCrash (Codevilla et al., 2019).

Their start spots and turns come with the towns, and their time limits with their suites.
"""

from dataclasses import replace

from coach_ext.benchmarks.corl2017 import scoring, tables
from coach_ext.benchmarks.corl2017.criteria import Collisions, LaneInvasions, TimeLimit
from coach_ext.benchmarks.corl2017.infractions import RISES
from coach_ext.benchmarks.corl2017.official_files import write_official_files
from coach_ext.benchmarks.criteria import Arrival, Deviation, RedLights
from coach_ext.benchmarks.criterion import Criterion
from coach_ext.benchmarks.events import COLLISIONS
from coach_ext.benchmarks.protocol import Presentation, Protocol
from coach_ext.core.command_timing import COMMAND_TIMINGS
from coach_ext.driving.world import WorldRules

#: NoCrash fails an episode when an impulse exceeds half of CoRL2017's threshold within one step.
_CRASHES = {kind: RISES[kind]._replace(threshold=RISES[kind].threshold / 2, look_back=1) for kind in COLLISIONS}


def _criteria(collisions: Collisions) -> tuple[Criterion, ...]:
    return (
        Arrival(radius_m=2.0, least_completion=0.9),
        LaneInvasions(),
        collisions,
        RedLights(judged_at="nose"),
        # The official routes need not be kept to. This is for those of recordings.
        Deviation(farthest_m=9.0),
        TimeLimit(),
    )


CORL2017 = Protocol(
    name="CoRL2017",
    world_rules=WorldRules(car="mustang", clears_jams=False, counts_kerbs=True),
    command_timing=COMMAND_TIMINGS["CoRL2017"],
    keeps_route=False,
    criteria=_criteria(Collisions(RISES, ends_episode=False)),
    score=scoring.score,
    success_means="arriving in time, even after a collision",
    presentation=Presentation(tables.condition, tables.terminal_tables, tables.report_tables, write_official_files),
)
NOCRASH = replace(
    CORL2017,
    name="NoCrash",
    criteria=_criteria(Collisions(_CRASHES, ends_episode=True)),
    success_means="arriving in time without a collision",
)
