"""Decides whether a conversion has lost too much of its recording to be called whole."""

from dataclasses import dataclass, field

from coach_ext.data.formats.common.recording import FlagNeededError, UnusableError
from coach_ext.data.manifest import Manifest

#: Real recordings have a few damaged files. More than this share points to a wrong folder, flag or download.
_TOLERATED_SHARE = 0.05
#: In a very short recording, so many frames may be lost all the same, if most are kept.
_TOLERATED_FRAMES = 10


@dataclass
class Losses:
    """What a conversion could not read, beside the single frames that its manifest counts."""

    #: Whole parts, whose lengths are unknown. Each is taken to be as long as the mean of those that were stored.
    parts: float = 0.0
    #: The names of those parts. What is left out on purpose is not among them.
    part_names: set[str] = field(default_factory=set)

    def add(self, part_name: str, error: UnusableError) -> None:
        self.parts += error.lost_parts
        if error.lost_parts:
            self.part_names.add(part_name)

    def require_few(self, manifest: Manifest, source: object) -> None:
        """Raise FlagNeededError if too large a share of the recording's frames was skipped."""
        kept = sum(manifest.shard_frames)
        in_lost_parts = self.parts * kept / len(manifest.parts)
        lost = sum(entry.frames for entry in manifest.skipped) + in_lost_parts
        share = lost / (lost + kept)
        if share <= _TOLERATED_SHARE or (lost <= _TOLERATED_FRAMES and lost <= kept):
            return
        first = next(entry for entry in manifest.skipped if entry.frames or entry.file in self.part_names)
        raise FlagNeededError(
            f"About {share:.0%} of {source} had to be skipped, beginning with {first.file} ({first.reason}). "
            "So the dataset is left unfinished. Delete it and mend the recording, or accept the loss with "
            "--allow-skips.",
            allow_skips=True,
        )


def cut_archive(source: object, reason: str) -> FlagNeededError:
    """Return the refusal of an archive that cannot be read to its end."""
    return FlagNeededError(
        f"{source} is not whole: {reason}. Download it again and repeat the command, or accept the part that can be "
        "read with --allow-skips.",
        allow_skips=True,
    )
