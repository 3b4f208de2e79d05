"""`coach --play` lets a person drive or play, and records it."""

import argparse
import contextlib
import re
from pathlib import Path

from coach_ext.api.choosing import changed_preset
from coach_ext.api.options import ServerOptions
from coach_ext.cli.run_flags import preset_changes
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.environments.keyboard import GymManualControl, ManualControl, Window, record_play
from coach_ext.graph.manager import plan_of
from coach_ext.graph.plan import Plan
from coach_ext.parameters.tasks import GymEnvironmentParameters

#: The fields of the flags that --play always takes, and of those that it takes only with a preset.
_FLAGS = ("play", "preset", "level", "output", "fps", "seed", "nocolor")
_PRESET_FLAGS = ("overrides", *ServerOptions.__annotations__)


def _refuse_other_flags(arguments: argparse.Namespace) -> None:
    for name, flag in arguments.given_flags.items():
        if name not in _FLAGS + _PRESET_FLAGS:
            raise InputError(
                f"--play has one player, and trains and evaluates nothing. Leave {flag} out; -o names its dataset."
            )
        if name in _PRESET_FLAGS and not arguments.preset:
            raise InputError(f"{flag} changes a preset, and none is given. Add -p PRESET, or leave it out.")


def _control(plan: Plan | None, name: str, seed: int, folder: Path) -> ManualControl:
    if plan:
        return plan.acting_domain.manual_control(plan.pipelines, seed, folder)
    return GymManualControl(GymEnvironmentParameters(name), seed)


def run(arguments: argparse.Namespace) -> None:
    _refuse_other_flags(arguments)
    plan = None
    name = arguments.level
    if arguments.preset:
        graph = changed_preset(arguments.preset, preset_changes(arguments))
        plan = plan_of(graph)
        if not name or not plan.domain.level:
            name = str(graph.name)
    if not name:
        raise InputError("--play needs somewhere to play. Add -p PRESET, or -lvl with a Gymnasium id.")
    folder = arguments.output or Path("datasets", re.sub(r"[^\w-]+", "_", name).lower() + "_play")
    with (
        contextlib.closing(Window(f"coach: {name}")) as window,
        contextlib.closing(_control(plan, name, arguments.seed or 0, folder)) as control,
    ):
        control.frames_per_second = arguments.fps or control.frames_per_second
        manifest = record_play(window, control, folder)
    if manifest.episodes:
        console.say(f"{folder} holds {manifest.size_in_words}. The same command again adds to them.")
    else:
        console.say("Nothing was recorded.")
