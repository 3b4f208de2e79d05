"""Reads tables with a picture's path and the controls in each row: Udacity's driving_log.csv, and any other."""

from collections.abc import Iterator
from pathlib import Path

from coach_ext.core.errors import InputError
from coach_ext.core.text_tables import first_lines
from coach_ext.data.formats.common.picture_paths import find_pictures
from coach_ext.data.formats.common.recording import Importer, Options, Recording
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.driving_logs.log_frames import OPTIONS, recording_of
from coach_ext.data.formats.driving_logs.log_table import read_log, separator_of


def _find(tree: Tree) -> list[Path]:
    logs = [path for path in tree.named(r".*\.(csv|tsv|txt)") if path.is_file() and separator_of(first_lines(path))]
    for log in logs:
        names = ", ".join(other.name for other in logs if other.parent == log.parent)
        if names != log.name:
            raise InputError(f"{log.parent} holds the logs {names}, which may list the same frames. Give one's path.")
    return logs


def _inputs(tree: Tree, paths: list[Path], options: Options) -> Iterator[Path]:
    for path in paths:
        yield path
        yield from find_pictures(tree, path, (cell for row in read_log(path).rows.values() for cell in row)).values()


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    return recording_of(tree, [read_log(path) for path in paths], options)


IMPORTER = Importer("driving log", _find, _read, options=OPTIONS, inputs=_inputs, revision=2)
