"""The page of the commands' flags, from their parsers."""

import argparse
import importlib
import inspect

from coach_ext.cli.commands import COMMANDS
from coach_ext.cli.parser import Parser
from reference.tables import cell, table

_OPENING = """\
# Flags

This page lists every flag of every command, as `--help` does. [Commands](commands.md) explains how they work together,
and `python tools/write_reference.py` writes this page.

    coach -p CARLA_Quick --seed 1 -e first_try
    coach benchmark pretrained --suite NoCrash --town Town02 -o results
"""
_SHARED_FLAGS_NOTE = (
    "Every command also takes `-h` or `--help`, `--nocolor` to print without colour, and `--trust-code` to run "
    "[code that a received policy or sweep names](../guides/extending.md#saving)."
)
#: The flags of that note, by the names under which they are parsed. No command's table repeats them.
_SHARED_FLAGS = ("help", "nocolor", "trust_code")


def _placeholder(action: argparse.Action) -> str:
    """Return what stands for an argument's value, in square brackets if the value may be left out."""
    if action.metavar:
        placeholder = str(action.metavar)
    elif action.choices:
        placeholder = "|".join(str(choice) for choice in action.choices)
    else:
        placeholder = action.dest.upper()
    return f"[{placeholder}]" if action.nargs == "?" else placeholder


def _spellings(action: argparse.Action) -> list[str]:
    """Return each way to write an argument, such as "-o FILE" and "--output FILE"."""
    if not action.option_strings:
        return [_placeholder(action)]
    if action.nargs == 0:
        return list(action.option_strings)
    return [f"{flag} {_placeholder(action)}" for flag in action.option_strings]


def _flag_row(action: argparse.Action) -> list[str]:
    spellings = ", ".join(f"`{spelling}`" for spelling in _spellings(action))
    meaning = (action.help or "") % vars(action)  # This fills in "%(default)s" and the like, as argparse does.
    return [cell(spellings), cell(meaning)]


def _command_section(command: str) -> str:
    """Return a command's heading, its description and the table of its arguments."""
    module = importlib.import_module(f"coach_ext.cli.{command}")
    parser = Parser("", None)
    module.add_arguments(parser)
    actions = parser._actions  # Argparse has no public way to list a parser's arguments.
    rows = [_flag_row(action) for action in actions if action.dest not in _SHARED_FLAGS]
    heading = "## `coach`" if command == "train" else f"## `coach {command}`"
    return "\n\n".join([heading, inspect.getdoc(module) or "", table(["Argument", "Meaning"], rows)])


def page() -> str:
    """Return the text of flags.md, which has a section for each command."""
    sections = [_command_section(command) for command in ("train", *COMMANDS)]
    return "\n\n".join([_OPENING.strip(), _SHARED_FLAGS_NOTE, *sections]) + "\n"
