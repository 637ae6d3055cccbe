"""Reads Parquet files, with the `parquet` extra."""

import contextlib
import io
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from structxl_jax.files.faults import MAX_RECORD_VALUES, Faults, import_extra
from structxl_jax.files.names import NameChoice, class_names, find_name, with_names
from structxl_jax.files.paths import raise_if_outage

_BATCH_ROWS = 64
_BATCH_BYTES = 1 << 22
_MAX_USUAL_COMPRESSION = 50  # text compresses about threefold


def is_parquet(stream: io.BufferedReader) -> bool:
    return stream.peek().startswith(b"PAR1") and not stream.peek()[4:5].isalnum()


def records(
    file: str | IO[bytes], fields: Sequence[str], wants_names: NameChoice, faults: Faults
) -> Iterator[tuple[int, Any]]:
    """Each row with its number. Only the columns of `fields` are read, or all if it is empty."""
    arrow = import_extra("pyarrow", "parquet", faults)
    parquet = import_extra("pyarrow.parquet", "parquet", faults)
    faults.unit, number = "row", 0
    with contextlib.ExitStack() as stack:
        if isinstance(file, str):
            seekable: IO[bytes] = stack.enter_context(Path(file).open("rb"))
        else:
            # The index is at the end, so a stream is copied to a seekable file.
            seekable = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, seekable)
        try:
            reader = parquet.ParquetFile(seekable, buffer_size=1 << 20, pre_buffer=False)
            names = reader.schema_arrow.names
            columns = {find_name([field, field.split(".")[0]], names) for field in fields}
            # With a column missing, all are read: the message names the one that holds most text.
            wanted = None if "" in columns or not columns else list(columns)
            classes = class_names(_features(reader.schema_arrow.metadata or {}), wants_names)
            for group in range(reader.num_row_groups):
                rows = _batch_rows(reader.metadata.row_group(group), wanted, number + 1, faults)
                for batch in reader.iter_batches(rows, [group], wanted, use_threads=False):
                    for record in batch.to_pylist():
                        number += 1
                        yield number, with_names(record, classes) if classes else record
        except (arrow.ArrowException, OSError, UnicodeDecodeError) as error:
            raise_if_outage(error, faults.source)
            cause = f"not a whole Parquet file ({str(error).strip()})"
            raise faults.error(number + 1 if number else None, cause, "Download or write it again") from error


def _features(metadata: Mapping[bytes, bytes]) -> Mapping[str, Any]:
    try:
        return dict(json.loads(metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}


def _batch_rows(group: Any, wanted: Sequence[str] | None, number: int, faults: Faults) -> int:
    """How many rows to read at once. It uses only the metadata, since a tiny file may unpack to any size."""
    rows = _BATCH_ROWS
    for chunk in map(group.column, range(group.num_columns)):
        name, size = chunk.path_in_schema, chunk.total_uncompressed_size
        if wanted and name not in wanted and name.split(".")[0] not in wanted:
            continue
        if size > faults.max_cell * chunk.num_values > 0:
            cause = f'the cells of "{name:.80}" have more than the limit of {faults.max_cell:,} bytes'
            raise faults.error(number, cause, "Shorten them")
        if chunk.num_values > MAX_RECORD_VALUES * group.num_rows:
            cause = f"more than the limit of {MAX_RECORD_VALUES:,} values in one record"
            raise faults.error(number, cause, "Shorten its lists")
        # A dictionary stores a cell once for all its copies, so each row may be as large as the whole.
        is_dictionary = size > _MAX_USUAL_COMPRESSION * chunk.total_compressed_size
        rows = min(rows, _BATCH_BYTES * (1 if is_dictionary else group.num_rows) // max(size, 1))
    return max(rows, 1)
