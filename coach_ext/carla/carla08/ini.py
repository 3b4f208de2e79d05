"""Writes INI text, and reads it as leniently as a CARLA 0.8 server does."""

import configparser
import contextlib
from collections.abc import Mapping

from coach_ext.core.errors import InputError

#: This section lists the sensors. Each has a section below it, such as CARLA/Sensor/name.
SENSOR_SECTION = "CARLA/Sensor"
_BYTE_ORDER_MARK = "\ufeff"
#: The text comes from a client, so an error quotes only so many characters of a value, a section's name or a line.
LONGEST_SHOWN_VALUE = 40
_LONGEST_SHOWN_SECTION = 80
_LONGEST_SHOWN_LINE = 200


def ini_text(sections: Mapping[str, Mapping[str, object]]) -> str:
    """Return the INI text of these values, which are by section and then by key."""
    lines = []
    for section, values in sections.items():
        lines.append(f"[{section}]\n")
        for key, value in values.items():
            lines.append(f"{key}={value}\n")
        lines.append("\n")
    return "".join(lines)


class IniReader:
    """A reader gives the values in a client's INI text. It raises InputError for text or a value that is wrong."""

    def __init__(self, text: str) -> None:
        self._parser = configparser.ConfigParser(strict=False, interpolation=None, inline_comment_prefixes=(";",))
        # The parser would take an indented line for the rest of the value above it.
        lines = [line.strip() for line in text.removeprefix(_BYTE_ORDER_MARK).splitlines()]
        try:
            self._parser.read_file(lines)
        except configparser.Error as error:
            first_line = error.message.splitlines()[0]
            raise InputError(f"The settings are not INI text: {first_line[:_LONGEST_SHOWN_LINE]}") from None

    def text(self, section: str, key: str, default: str) -> str:
        """Return a value without its quotes.

        A sensor inherits from the sections above its own: CARLA/Sensor/a/b from CARLA/Sensor/a, and then CARLA/Sensor.
        """
        while section.startswith(f"{SENSOR_SECTION}/") and not self._parser.has_option(section, key):
            section = section.rpartition("/")[0]
        return self._parser.get(section, key, fallback=default).strip('"')

    def flag(self, section: str, key: str, default: bool) -> bool:
        value = self.text(section, key, str(default))
        flag = self._parser.BOOLEAN_STATES.get(value.lower())
        if flag is None:
            raise InputError(f"{key} is {value[:LONGEST_SHOWN_VALUE]!r}. Use True or False.")
        return flag

    def number(self, section: str, key: str, *, default: float, least: float, most: float) -> float:
        """Return a value that must be a number from `least` to `most`, both included."""
        value = self.text(section, key, str(default))
        with contextlib.suppress(ValueError):
            number = float(value)
            if least <= number <= most:
                return number
        allowed = f"a number from {least} to {most}" if least < most else str(least)
        raise InputError(
            f"{key} in [{section[:_LONGEST_SHOWN_SECTION]}] is {value[:LONGEST_SHOWN_VALUE]!r}. "
            f"The built-in simulator needs {allowed}."
        )

    def whole_number(self, section: str, key: str, *, default: int, least: int, most: int) -> int:
        """Return a value that must be a number from `least` to `most`, with any fraction cut off."""
        return int(self.number(section, key, default=default, least=least, most=most))
