"""Reads tables from Parquet files, with the optional package pyarrow."""

import contextlib
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from coach_ext.core.errors import missing_extra
from coach_ext.data.formats.common.recording import (
    MOST_FILE_FRAMES,
    NUMBER_KINDS,
    UnusableError,
    opening,
    reading_library,
)

if TYPE_CHECKING:
    from pyarrow import DataType, RecordBatch
    from pyarrow.parquet import ParquetFile

FILE_NAME = r".*\.parquet"
_BATCH_ROWS = 64
_BUFFER_BYTES = 2**20


def arrow() -> ModuleType:
    """Return the pyarrow package, with its modules for Parquet."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("parquet", "The Parquet format") from None
    return pyarrow


def _opened(path: Path) -> "ParquetFile":
    with opening(path, "Parquet"):
        file = arrow().parquet.ParquetFile(
            path, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )
    if file.metadata.num_rows > MOST_FILE_FRAMES:
        raise UnusableError(f"it declares {file.metadata.num_rows:,} rows, and the limit is {MOST_FILE_FRAMES:,}")
    return file


def column_names(path: Path) -> list[str]:
    """Return the names of a file's columns, or none if it cannot be read."""
    with contextlib.suppress(UnusableError), reading_library(), _opened(path) as file:
        return list(file.schema_arrow.names)
    return []


def batches(path: Path, wanted: Collection[str] | None = None, rows: int = _BATCH_ROWS) -> Iterator["RecordBatch"]:
    """Yield a file's rows in batches, with those of the `wanted` columns that it has, or with all.

    Raise UnusableError on reaching damage.
    """
    with _opened(path) as file, reading_library():
        names = [name for name in file.schema_arrow.names if wanted is None or name in wanted]
        for batch in file.iter_batches(rows, columns=names, use_threads=False):
            batch.validate(full=True)
            yield batch


def _tensor_shape(batch: "RecordBatch", name: str) -> list[int] | None:
    """Return the shape that a column of tensors states for each of them, or None if it states none."""
    shape = getattr(batch.column(name).type, "shape", None)
    if not shape:  # Ray's tensors are flat, with their shape beside them.
        with contextlib.suppress(ValueError, TypeError, KeyError):
            shape = json.loads(batch.schema.field(name).metadata[b"ARROW:extension:metadata"])
    if isinstance(shape, list | tuple) and all(isinstance(size, int) for size in shape):
        return list(shape)
    return None


def _is_list(data_type: "DataType") -> bool:
    types = arrow().types
    return bool(types.is_list(data_type) or types.is_large_list(data_type) or types.is_fixed_size_list(data_type))


def numbers(batch: "RecordBatch", name: str) -> np.ndarray:
    """Return a column of numbers, or of equally long lists of them, as an array of shape (rows, ...) in its own type.

    Raise UnusableError for any other column.
    """
    column = batch.column(name)
    tensor_shape = _tensor_shape(batch, name)
    values = getattr(column, "storage", column)  # An extension type wraps a plain array.
    row_shape = []
    while _is_list(values.type):
        lengths = set(values.value_lengths().to_pylist())
        if values.null_count or len(lengths) != 1:
            raise UnusableError(f"its {name} changes shape")
        row_shape.append(lengths.pop())
        values = values.flatten()
    flat = None if values.null_count else values.to_numpy(zero_copy_only=False)
    if flat is None or flat.dtype.kind not in NUMBER_KINDS:
        raise UnusableError(f"its {name} is not a list of numbers")
    if tensor_shape is not None and len(row_shape) == 1:
        row_shape = tensor_shape
    return np.asarray(flat.reshape(len(batch), *row_shape))
