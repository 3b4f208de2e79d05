"""The `coach` command: picks the subcommand, and turns errors into messages and exit statuses."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from coach_ext.cli.commands import COMMANDS
from coach_ext.cli.parser import Parser
from coach_ext.core import console, interrupts
from coach_ext.core.errors import InputError, RunError, explained, unknown_name
from coach_ext.core.trust import trusting

#: These commands save their work as they go, and resume. Any other writes its output whole or not at all.
_RESUMABLE = ("train", "convert", "collect", "benchmark", "sweep")


def _keeps_work(arguments: argparse.Namespace) -> bool:
    is_export = getattr(arguments, "to", None) is not None
    return arguments.command in _RESUMABLE and not is_export


def _parse(words: list[str]) -> tuple[ModuleType, argparse.Namespace] | None:
    """Return the command's module and its arguments. Without any words, print the help instead."""
    name = words.pop(0) if words and not words[0].startswith("-") else None
    if name is not None and name not in COMMANDS:
        raise InputError(f"{unknown_name('command', name, COMMANDS)} To train, use `coach -p PRESET`.")
    module = importlib.import_module(f"coach_ext.cli.{name or 'train'}")
    parser = Parser(f"coach {name}" if name else "coach", module.__doc__)
    module.add_arguments(parser)
    if not name and not words:
        parser.print_help()
        return None
    arguments = parser.parse(words)
    arguments.command = name or "train"
    return module, arguments


def main(words: Sequence[str] | None = None) -> int:
    kept = ""
    try:
        with interrupts.handled(signal.SIGINT, signal.SIGTERM):  # A scheduler's stop saves, like Ctrl-C.
            parsed = _parse(list(sys.argv[1:] if words is None else words))
            if not parsed:
                return 2
            module, arguments = parsed
            if arguments.nocolor:
                console.disable_colour()
            if _keeps_work(arguments):
                kept = " What was finished is saved."
            with trusting(arguments.trust_code):
                return module.run(arguments) or 0
    except InputError as error:
        console.complain(f"Error: {error}")
        return 2
    except BrokenPipeError:  # The reader of our output, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except RunError as error:
        console.complain(f"Failed: {error}")
        return 1
    except OSError as error:
        console.complain(f"Failed: {explained(error)}{kept}")
        return 1
    except MemoryError as error:
        console.complain(f"Failed: memory ran out ({error}). Use smaller pictures, batches or replays.")
        return 1
    except KeyboardInterrupt:
        console.complain(f"Interrupted.{kept}")
        return 130
