"""The parser of every command, which also makes flags of the options that a function declares."""

import argparse
import functools
import math
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from coach_ext.core import trust
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.options import checked_options, declared_options


def _parsed(parse: Callable[[str], object], text: str) -> object:
    try:
        return parse(text)
    except ValueError as error:  # Argparse would put the name of the function in the place of the reason.
        raise argparse.ArgumentTypeError(str(error)) from None


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(text, width, break_on_hyphens=False)  # A flag is no place to break a line.


class Parser(argparse.ArgumentParser):
    def __init__(self, name: str, description: str | None) -> None:
        super().__init__(name, description=description, formatter_class=_Formatter, allow_abbrev=False)
        self.add_argument("--nocolor", action="store_true", help="Print without colour.")
        self.add_argument(trust.FLAG, action="store_true", help="Run code that someone else's policy or sweep names.")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def add_options(self, options: type, title: str | None = None) -> None:
        """Add a flag for each option of a TypedDict, under a heading of their own if they have a `title`."""
        group = self.add_argument_group(title) if title else self
        for declared in declared_options(options):
            option = declared.option
            add = functools.partial(
                group.add_argument, *declared.flags, dest=declared.name, help=option.meaning.replace("%", "%%")
            )
            if option.default is False:
                add(action="store_true")
            else:
                action = "append" if option.repeats else "store"
                add(action=action, type=functools.partial(_parsed, option.parse), metavar=option.metavar)

    def parse(self, words: list[str]) -> argparse.Namespace:
        """Return the arguments, among them the `words` themselves and, by their fields, the `given_flags`."""
        given_flags = {}
        before_separator = words[: words.index("--")] if "--" in words else words
        for word in before_separator:
            flag = word.partition("=")[0]
            is_flag = flag.startswith("-") and flag[1:2] not in "0123456789."
            if not is_flag:
                continue
            action = self._option_string_actions.get(flag)
            if not action:  # Argparse would read an unknown `-lvx` as `-l -v -x`, or blame a missing argument.
                raise InputError(unknown_name("option", flag, self._option_string_actions))
            given_flags[action.dest] = action.option_strings[0]
        return self.parse_args(words, argparse.Namespace(words=words, given_flags=given_flags))


def options_in(arguments: argparse.Namespace, options: type) -> Any:
    """Return the checked values of the flags that `Parser.add_options` has made of a TypedDict."""
    return checked_options(options, {item.name: getattr(arguments, item.name) for item in declared_options(options)})


def path(text: str) -> Path:
    return Path(text).expanduser()


def whole_number(least: int, most: float = math.inf) -> Callable[[str], int]:
    """Return the type of a flag whose value is a whole number in this range."""

    def parse(text: str) -> int:
        if not text.replace("_", "").isdecimal() or not least <= int(text) <= most:
            bounds = f"{least} or more" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, {bounds}")
        return int(text)

    return parse
