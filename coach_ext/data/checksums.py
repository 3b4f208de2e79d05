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
    frames: int
    #: By field, of the values of so many frames. A CRC can be continued from its value, so resuming reads nothing.
    crc32: dict[str, int]

    def write(self, shard_folder: Path) -> None:
        _FORMAT.write(shard_folder / CHECKSUMS_NAME, vars(self))

    @classmethod
    def read(cls, shard_folder: Path) -> Self | None:
        if not (shard_folder / CHECKSUMS_NAME).exists():
            return None
        content = _FORMAT.read(shard_folder / CHECKSUMS_NAME)
        return cls(content["frames"], content["crc32"])


def checksum_of(file: IO[bytes], size_bytes: int) -> int:
    """Of a file's next bytes."""
    checksum = 0
    for done in range(0, size_bytes, _CHUNK_BYTES):
        checksum = zlib.crc32(file.read(min(_CHUNK_BYTES, size_bytes - done)), checksum)
    return checksum
