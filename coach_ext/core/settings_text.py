"""Settings that are given in one flag, such as "fov=90,up=1.3"."""

from collections.abc import Mapping

from coach_ext.core.errors import InputError, unknown_name


def parse_settings(subject: str, text: str, names: Mapping[str, str], example: str) -> dict[str, float]:
    """Return the numbers of a text such as "fov=90,up=1.3", by the names of their settings.

    Args:
        subject: What the text describes, such as "camera", for messages.
        text: Items of the form WORD=NUMBER, between commas.
        names: The settings' names, by the word for each. A name serves as a word too.
        example: A sentence that shows the right form, for messages.
    """
    values: dict[str, float] = {}
    for item in text.split(","):
        if not item.strip():
            continue
        word, _, number = (part.strip().lower() for part in item.partition("="))
        try:
            value = float(number)
        except ValueError:
            raise InputError(f"The {subject} {text!r} has {item.strip()!r}, not NAME=NUMBER. {example}") from None
        name = names.get(word, word)
        if name not in names.values():
            raise InputError(f"The {subject} {text!r} has an {unknown_name('setting', word, names)}")
        if name in values:
            raise InputError(f"The {subject} {text!r} has {word} twice. Keep one.")
        values[name] = value
    return values
