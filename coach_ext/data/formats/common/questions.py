"""Collects what an importer cannot know, so that one refusal asks for all of it."""

from typing import Any

from coach_ext.data.formats.common.recording import FlagNeededError, Options


class Questions:
    def __init__(self, options: Options) -> None:
        self._sentences: list[str] = []
        self._flags: dict[str, Any] = {}
        self._given_columns = dict(options.columns or {})

    def ask(self, sentences: str, **flags: Any) -> None:
        """Add a question, with the flags of its likeliest answer. Its `columns` join those that are named already."""
        if "columns" in flags:
            flags["columns"] = self._flags.get("columns", self._given_columns) | flags["columns"]
        if flags.items() <= self._flags.items():  # Another file of the recording has raised the same one.
            return
        self._sentences.append(sentences)
        self._flags |= flags

    def raise_if_any(self) -> None:
        if self._sentences:
            raise FlagNeededError(" ".join(self._sentences), **self._flags)
