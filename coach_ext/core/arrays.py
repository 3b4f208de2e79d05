"""Reads zip and NumPy files, and checks each size that they declare before it is allocated. Use inside `reading`."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from coach_ext.core.stored import require, require_size


def open_zip(source: Path | IO[bytes], limit_bytes: int) -> zipfile.ZipFile:
    """Open a zip file. Raises ValueError if its members would unpack to more than `limit_bytes` in all."""
    if isinstance(source, Path):
        require(source.is_file(), "there is no such file")
    archive = zipfile.ZipFile(source)
    try:
        members = archive.infolist()
        require_size(sum(member.file_size for member in members), limit_bytes, "unpacked, it")
        # Python unpacks the other methods without regard to the declared size.
        methods = {member.compress_type for member in members}
        require(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "it is packed by an unknown method")
    except ValueError:
        archive.close()
        raise
    return archive


def read_whole(archive: zipfile.ZipFile, name: str) -> bytes:
    """Return a member's content, without unpacking more than the size that it declares."""
    require(name in archive.namelist(), f"it lacks {name}")
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size + 1)  # Without a size, all is unpacked first, and then cut.


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Read a .npy file up to its values. Return its shape, whether it is in Fortran's order, and its type."""
    version = np.lib.format.read_magic(file)
    if version == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def read_arrays(source: Path | IO[bytes], limit_bytes: int) -> dict[str, np.ndarray]:
    """Return all arrays of a .npz file by name, in the file's order."""
    arrays = {}
    with open_zip(source, limit_bytes) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as member:
                shape, _, dtype = read_header(member)
                declared_bytes = math.prod(shape) * dtype.itemsize
                held_bytes = entry.file_size - member.tell()
                fits = dtype.itemsize > 0 and declared_bytes == held_bytes
                require(fits, f"{entry.filename} does not hold the {shape} values that it declares")
                member.seek(0)
                arrays[entry.filename.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
    return arrays
