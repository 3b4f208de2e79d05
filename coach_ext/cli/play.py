"""`coach --play`: a person drives or plays, and it is recorded."""

import argparse
import contextlib
import re
from pathlib import Path

from coach_ext.cli.arguments import changed_preset
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.driving.town_game import TownGame
from coach_ext.environments.gym_game import GymGame
from coach_ext.environments.keyboard import Window, record_play
from coach_ext.graph.manager import plan_of
from coach_ext.parameters.tasks import GymEnvironmentParameters


def _is_gymnasium_id(level: str | None) -> bool:
    return bool(level and not level.lower().endswith(".xodr") and re.search(r"-v[0-9]+$", level))


def run(arguments: argparse.Namespace) -> None:
    seed, plan = arguments.seed or 0, None
    if _is_gymnasium_id(arguments.level):
        name, task = arguments.level, GymEnvironmentParameters(arguments.level)
    elif arguments.preset:
        plan = plan_of(graph := changed_preset(arguments))
        name, task = str(graph.name), plan.place.environment
    else:
        raise InputError("--play needs somewhere to play. Add -p PRESET, or -lvl with a Gymnasium id.")
    if plan and plan.contract.task and plan.contract.task.agents:
        raise InputError("One keyboard cannot play a team. Record a policy with `coach collect`.")
    folder = arguments.output or Path("datasets", re.sub(r"[^\w-]+", "_", name).lower() + "_play")
    with contextlib.closing(Window(f"coach: {name}")) as window:
        game: TownGame | GymGame
        if plan and not plan.contract.task:
            setting = plan.driving
            game = TownGame(
                setting.town, setting.backend, plan.pipelines, lambda: setting.random_episodes(seed, "play"), folder
            )
        else:
            game = GymGame(task, seed)
        with contextlib.closing(game):
            game.frames_per_second = arguments.fps or game.frames_per_second
            manifest = record_play(window, game, folder)
    if manifest.episodes:
        console.say(
            f"{folder} holds {sum(manifest.shard_frames):,} frames in {len(manifest.episodes):,} episodes. "
            "The same command again adds to them."
        )
    else:
        console.say("Nothing was recorded.")
