"""`coach --play`: a person drives or plays, and it is recorded."""

import argparse
import contextlib
import re
from pathlib import Path
from typing import Any

from coach_ext.cli.arguments import changed_preset
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.environments.keyboard import GymManualControl, Window, record_play
from coach_ext.graph.manager import plan_of
from coach_ext.parameters.tasks import GymEnvironmentParameters

#: The fields of the flags that --play takes, and of those that it takes with a preset.
_FLAGS = ("play", "preset", "level", "output", "fps", "seed", "nocolor")
_PRESET_FLAGS = ("custom_parameter", "backend", "host", "port", "server_timeout_s")


def run(arguments: argparse.Namespace) -> None:
    for name, flag in arguments.given_flags.items():
        if name not in _FLAGS + _PRESET_FLAGS:
            raise InputError(
                f"--play has one player, and trains and evaluates nothing. Leave {flag} out; -o names its dataset."
            )
        if name in _PRESET_FLAGS and not arguments.preset:
            raise InputError(f"{flag} changes a preset, and none is given. Add -p PRESET, or leave it out.")
    if arguments.preset:
        plan = plan_of(graph := changed_preset(arguments))
        name = arguments.level if plan.domain.level and arguments.level else str(graph.name)
    elif not (name := arguments.level):
        raise InputError("--play needs somewhere to play. Add -p PRESET, or -lvl with a Gymnasium id.")
    seed, folder = (
        arguments.seed or 0,
        arguments.output or Path("datasets", re.sub(r"[^\w-]+", "_", name).lower() + "_play"),
    )
    with contextlib.closing(Window(f"coach: {name}")) as window:
        control: Any = (
            plan.acting_domain.manual_control(plan.pipelines, seed, folder)
            if arguments.preset
            else GymManualControl(GymEnvironmentParameters(name), seed)
        )
        with contextlib.closing(control):
            control.frames_per_second = arguments.fps or control.frames_per_second
            manifest = record_play(window, control, folder)
    if manifest.episodes:
        console.say(f"{folder} holds {manifest.size_in_words}. The same command again adds to them.")
    else:
        console.say("Nothing was recorded.")
