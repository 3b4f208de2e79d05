"""The `coach` command: picks the subcommand, and turns errors into messages and exit statuses."""

import importlib
import os
import signal
import sys
from collections.abc import Sequence

from coach_ext.cli.arguments import COMMANDS, Parser
from coach_ext.core import console, interrupts
from coach_ext.core.errors import InputError, RunError, explained, unknown_name


def _run(words: list[str]) -> int | None:
    name = words.pop(0) if words and not words[0].startswith("-") else None
    if name is not None and name not in COMMANDS:
        raise InputError(f"{unknown_name('command', name, COMMANDS)} To train, use `coach -p PRESET`.")
    module = importlib.import_module(f"coach_ext.cli.{name or 'train'}")
    parser = Parser(f"coach {name}" if name else "coach", module.__doc__)
    module.add_arguments(parser)
    if not name and not words:
        parser.print_help()
        return 2
    arguments = parser.parse(words)
    if arguments.nocolor:
        console.disable_colour()
    status: int | None = module.run(arguments)
    return status


def main(words: Sequence[str] | None = None) -> int:
    try:
        with interrupts.handled(signal.SIGINT, signal.SIGTERM):  # A scheduler's stop saves, like Ctrl-C.
            return _run(list(sys.argv[1:] if words is None else words)) or 0
    except InputError as error:
        console.complain(f"Error: {error}")
        return 2
    except BrokenPipeError:  # The reader of our output, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (RunError, OSError) as error:
        console.complain(f"Failed: {explained(error) if isinstance(error, OSError) else error}")
        return 1
    except MemoryError as error:
        console.complain(f"Failed: memory ran out ({error}). Use smaller pictures, batches or replays.")
        return 1
    except KeyboardInterrupt:
        console.complain("Interrupted. What was finished is saved.")
        return 130
