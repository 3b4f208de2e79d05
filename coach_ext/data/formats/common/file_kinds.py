"""Tells from a file's first bytes what it really is, so that a sound file is not reported as a damaged one."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import IO

from coach_ext.core.stored import first_bytes, lfs_cause

#: By kind of file, a pattern of how it begins.
_BEGINNINGS = {
    "7z": rb"7z\xbc\xaf\x27\x1c",
    "Arrow": rb"ARROW1",
    "AVI": rb"RIFF....AVI ",
    "AVIF": rb"....ftypavi[fs]",
    "BMP": rb"BM....\0\0\0\0",
    "bzip2": rb"BZh[1-9]",
    "FLV": rb"FLV\x01",
    "GIF": rb"GIF8[79]a",
    "gzip": rb"\x1f\x8b\x08",
    "HDF4": rb"\x0e\x03\x13\x01",
    "HDF5": rb"\x89HDF\r\n",
    "HEIF": rb"....ftyp(hei[cx]|mif1)",
    "HTML": rb"(?i)\s*<(!doctype html|html)",
    "JPEG": rb"\xff\xd8\xff",
    "JPEG 2000": rb"\0\0\0\x0cjP  ",
    "LZ4": rb"\x04\x22\x4d\x18",
    "Matroska": rb"\x1a\x45\xdf\xa3",
    "MP4": rb"....(ftyp|moov|mdat)",
    "MPEG": rb"\0\0\x01\xba|\x47\x40[\0\x11]",
    "Netpbm": rb"P[1-7fF]\s+[0-9#]",
    "npy": rb"\x93NUMPY",
    "Ogg": rb"OggS",
    "OpenEXR": rb"\x76\x2f\x31\x01",
    "Parquet": rb"PAR1",
    "encrypted Parquet": rb"PARE",
    "pickle": rb"\x80[\x02-\x05]",
    "PNG": rb"\x89PNG",
    "RAR": rb"Rar!\x1a\x07",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WebP": rb"RIFF....WEBP",
    "xz": rb"\xfd7zXZ\0",
    "zip": rb"PK\x03\x04|PK\x05\x06",
    "zlib": rb"\x78[\x01\x5e\x9c\xda]",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
}


def kind_of(source: Path | IO[bytes]) -> str | None:
    """Return the name of a file's kind, or None if its beginning is not known."""
    beginning = first_bytes(source)
    return next((kind for kind, pattern in _BEGINNINGS.items() if re.match(pattern, beginning, re.DOTALL)), None)


def other_content(source: Path | IO[bytes], expected: Collection[str]) -> str | None:
    """Return a clause that says what a file holds in place of the `expected` kinds, and what to do about it.

    Return None if it is of one of those kinds or of no known kind. If it cannot be read, it is then damaged.
    """
    pointer = lfs_cause(source)
    if pointer:
        return pointer
    kind = kind_of(source)
    if not kind or kind in expected:
        return None
    if kind == "HTML":
        return "it is a web page that was saved in the file's place; download the file itself"
    return f"its format is {kind}, which is not read here; save it as {' or '.join(expected)}"
