"""A shard's checksums, which lie in its own folder."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from typing_extensions import TypedDict

from coach_ext.core.annotations import Count
from coach_ext.core.files import Format

CHECKSUMS_NAME = "checksums.json"


class _StoredChecksums(TypedDict):
    frames: Count
    crc32: dict[str, Count]


_FORMAT = Format("list of checksums", 1, _StoredChecksums)
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Checksums:
    """The checksums of a shard's first `frames` frames."""

    frames: int
    #: By field. A CRC can be continued from its value, so resuming reads nothing.
    crc32: dict[str, int]

    def write(self, shard_folder: Path) -> None:
        _FORMAT.write(shard_folder / CHECKSUMS_NAME, vars(self))

    @classmethod
    def read(cls, shard_folder: Path) -> Self | None:
        """Return a shard's checksums, or None if it has none."""
        path = shard_folder / CHECKSUMS_NAME
        if not path.exists():
            return None
        content = _FORMAT.read(path)
        return cls(content["frames"], content["crc32"])


def checksum_of(file: IO[bytes], size_bytes: int) -> int:
    """Return the CRC-32 of a file's next `size_bytes` bytes."""
    checksum = 0
    for bytes_read in range(0, size_bytes, _CHUNK_BYTES):
        chunk = file.read(min(_CHUNK_BYTES, size_bytes - bytes_read))
        checksum = zlib.crc32(chunk, checksum)
    return checksum
