"""Settings that are given in one flag, such as "fov=90,up=1.3"."""

from collections.abc import Mapping

from coach_ext.core.errors import InputError, unknown_name


def parse_settings(subject: str, text: str, names: Mapping[str, str], example: str) -> dict[str, float]:
    """The numbers by name. `names` gives each word's name, and a name serves as a word too."""
    values: dict[str, float] = {}
    for item in filter(str.strip, text.split(",")):
        word, _, number = (part.strip().lower() for part in item.partition("="))
        try:
            value = float(number)
        except ValueError:
            raise InputError(f"The {subject} {text!r} has {item.strip()!r}, not NAME=NUMBER. {example}") from None
        if (name := names.get(word, word)) not in names.values():
            raise InputError(f"The {subject} {text!r} has an {unknown_name('setting', word, names)}")
        if name in values:
            raise InputError(f"The {subject} {text!r} has {word} twice. Keep one.")
        values[name] = value
    return values
