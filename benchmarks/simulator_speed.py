"""Frames per second of the built-in simulator beside the first release's, at 200x88 and in all six weathers of NoCrash.

The time covers all that 64 cars in regular traffic need: the worlds, their pictures, planners, referees and experts.
"""

import contextlib
import sys

from release import RELEASE, ROOT, checked_out, importing_from
from turns import compare, peer

_STEPS_PER_TURN, _TURNS = 40, 15
_NAMES = ["backends.builtin.backend:Simulator", "drivers.expert:Expert", "suites:suite_episodes"]
_RELEASE_NAMES = ["simulator.backend:Simulator", "expert:Expert", "suites:trials"]

if __name__ == "__main__":
    with checked_out() as release:
        sides = {"coach-ext": (ROOT, _NAMES), RELEASE: (release, _RELEASE_NAMES)}
        for town in ("Town01", "Town02"):
            with contextlib.ExitStack() as held:
                job = {"town": town, "steps": _STEPS_PER_TURN}
                rates = {
                    name: held.enter_context(
                        peer(sys.executable, "simulator.py", job | {"names": names}, importing_from(tree))
                    )
                    for name, (tree, names) in sides.items()
                }
                compare(f"{town}, frames/s", rates, _TURNS)
