"""What the formats share that keep tables in Parquet files."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core.errors import missing_extra
from coach_ext.data.formats.common.recording import MOST_FILE_FRAMES, UnusableError, reading_library

FILE_NAME = r".*\.parquet"
_BATCH_ROWS = 64


def arrow() -> Any:
    """The pyarrow package, with its modules for Parquet."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("parquet", "The Parquet format") from None
    return pyarrow


def _opened(path: Path) -> Any:
    with reading_library():
        file = arrow().parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True)
    if file.metadata.num_rows > MOST_FILE_FRAMES:
        raise UnusableError(f"it declares {file.metadata.num_rows:,} rows, and the limit is {MOST_FILE_FRAMES:,}")
    return file


def column_names(path: Path) -> list[str]:
    """Empty if the file cannot be read."""
    with contextlib.suppress(UnusableError), reading_library(), _opened(path) as file:
        return list(file.schema_arrow.names)
    return []


def batches(path: Path, wanted: Any = None, rows: int = _BATCH_ROWS) -> Iterator[Any]:
    """Arrow's record batches, with those of the `wanted` columns that the file has. Raises UnusableError."""
    with _opened(path) as file, reading_library():
        names = [name for name in file.schema_arrow.names if wanted is None or name in wanted]
        for batch in file.iter_batches(rows, columns=names, use_threads=False):
            batch.validate(full=True)
            yield batch


def numbers(batch: Any, name: str) -> np.ndarray:
    """A column of numbers, or of equally long lists of them, in its own type."""
    values, shape, types = batch.column(name), [len(batch)], arrow().types
    stated: Any = getattr(values.type, "shape", None)
    with contextlib.suppress(ValueError, TypeError, KeyError):  # Ray's tensors are flat, with their shape beside them.
        stated = stated or json.loads(batch.schema.field(name).metadata[b"ARROW:extension:metadata"])
    values = getattr(values, "storage", values)
    while types.is_list(values.type) or types.is_large_list(values.type) or types.is_fixed_size_list(values.type):
        if values.null_count or len(lengths := set(values.value_lengths().to_pylist())) != 1:
            raise UnusableError(f"its {name} changes shape")
        values, shape = values.flatten(), [*shape, lengths.pop()]
    if values.null_count or (array := values.to_numpy(zero_copy_only=False)).dtype.kind not in "biuf":
        raise UnusableError(f"its {name} is not a list of numbers")
    is_tensor = isinstance(stated, list | tuple) and len(shape) == 2 and all(isinstance(size, int) for size in stated)
    return np.asarray(array.reshape(len(batch), *stated) if is_tensor else array.reshape(shape))
