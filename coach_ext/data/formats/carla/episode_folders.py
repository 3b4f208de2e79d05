"""Surveys recordings that have a folder for each episode, and reports the folders that are left out."""

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from coach_ext.data.formats.common.episode_fields import EpisodeFields, episode_fields
from coach_ext.data.formats.common.json_records import read_record
from coach_ext.data.formats.common.recording import FrameSink, Part, Recording, UnusableError
from coach_ext.data.formats.common.tree import Tree

_SAMPLED_RECORDS = 3


def survey(
    episodes: Collection[Path],
    records_of: Callable[[Path], Sequence[Path]],
    fields_of: Callable[[Path, dict[str, Any]], Collection[str]],
) -> EpisodeFields[Path]:
    """Return the fields that the episodes share, judged by a few records from all over each.

    Args:
        episodes: The episodes' folders.
        records_of: Gives the files of an episode's records.
        fields_of: Gives the optional fields that a record can supply. It gets the episode's folder and the record.
    """
    fields = {}
    for episode in episodes:
        paths = records_of(episode)
        step = max(len(paths) // _SAMPLED_RECORDS, 1)
        records = []
        for path in paths[step // 2 :: step]:
            with contextlib.suppress(UnusableError):
                records.append(read_record(path))
        counts = Counter(name for record in records for name in fields_of(episode, record))
        if records:  # An episode that cannot be read has no say.
            fields[episode] = {name for name, count in counts.items() if 2 * count > len(records)}
    return episode_fields(fields)


def _refused_part(name: str, reason: str) -> Part:
    """Return a part that stores nothing, and only reports an episode as left out on purpose."""

    def refuse(sink: FrameSink) -> None:
        raise UnusableError(reason, lost_parts=0)

    return Part(name, refuse, progress=0.0)


def with_refusals(tree: Tree, recording: Recording, reasons: Mapping[Path, str]) -> Recording:
    """Return the recording, which now lists each of these folders as skipped for its reason."""
    refused_parts = [_refused_part(tree.name_of(folder), reason) for folder, reason in reasons.items()]
    return dataclasses.replace(recording, parts=itertools.chain(refused_parts, recording.parts))
