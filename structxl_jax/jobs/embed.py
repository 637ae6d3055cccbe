"""`embed`: writes a vector for each text of a file."""

import collections
import importlib.util
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, Literal

import numpy as np

from structxl_jax.config.keys import build
from structxl_jax.config.schema import ExecutionConfig, LabelledDataConfig
from structxl_jax.data.labelled.reader import read_documents
from structxl_jax.data.labelled.writers import json_line, require_writable
from structxl_jax.errors import InputError, plural
from structxl_jax.files.outputs import output_file
from structxl_jax.files.sources import locate
from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.interop.load import load_model
from structxl_jax.jobs.arguments import (
    Name,
    Result,
    as_name,
)
from structxl_jax.jobs.messages import messages
from structxl_jax.jobs.progress import counted
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement

logger = logging.getLogger(__name__)

Blocks = Iterable[tuple[list[str | int], np.ndarray]]  # ids, and a vector for each


@messages()
def embed(
    model: Name,
    data: Name,
    out: Name,
    *,
    text_columns: str = "",
    id_column: str = "",
    ignore_columns: str = "",
    format: str = "auto",
    encoding: str = "",
    prompt: str | None = None,
    pooling: str | None = None,
    normalize: bool | None = None,
    window: int | None = None,
    dtype: Literal["auto", "float32", "bfloat16"] = "auto",
    overwrite: bool = False,
) -> Result:
    """Writes a vector for each text of `data` to `out`. For texts in memory, see `load`.

    The keywords are the flags of `structxl embed --help`.
    """
    data, file = as_name("data", data), locate(as_name("out", out))
    require_writable(file, data, list(_WRITERS), overwrite)
    if file.suffix.lower() == ".parquet" and not importlib.util.find_spec("pyarrow"):
        raise InputError(f"--out {file} needs pyarrow. Install structxl-jax[parquet], or write .npy.")
    columns = {"text_columns": text_columns, "id_column": id_column, "ignore_columns": ignore_columns}
    documents = read_documents(
        data, build(LabelledDataConfig, columns | {"format": format, "encoding": encoding})
    )
    hosts.start_jax()
    encoder = TextEncoder(
        load_model(as_name("model", model)), window, None, dtype, Placement(ExecutionConfig())
    )
    waiting: collections.deque[str | int] = collections.deque()  # the ids of texts that have no vector yet
    result: Result = {"texts": 0, "out": str(file)}

    def texts() -> Iterator[str]:
        for text_id, text in documents:
            waiting.append(text_id)
            yield text

    def blocks() -> Iterator[Any]:
        vectors = encoder.embed_blocks(texts(), pooling=pooling, normalize=normalize, prompt=prompt)
        for vector_BD in counted(vectors, len, "texts"):
            result.update(texts=result["texts"] + len(vector_BD), width=vector_BD.shape[1])
            yield [waiting.popleft() for _ in vector_BD], vector_BD

    if hosts.is_first_host():
        with output_file(file) as stream:
            _WRITERS[file.suffix.lower()](stream, blocks())
        logger.info("Wrote %s of %d numbers to %s.", plural(result["texts"], "vector"), result["width"], file)
    else:
        collections.deque(blocks(), 0)  # its devices do their share
    return result


def _write_numpy(file: IO[bytes], blocks: Blocks) -> None:
    """NumPy leaves room in a header for the count of rows to grow."""

    def write_header(rows: int, width: int) -> None:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
        )

    rows = 0
    for _, vector_BD in blocks:
        if not rows:
            write_header(*vector_BD.shape)
        file.write(vector_BD.astype("<f4").tobytes())
        rows += len(vector_BD)
    file.seek(0)
    write_header(rows, vector_BD.shape[1])


def _write_json_lines(file: IO[bytes], blocks: Blocks) -> None:
    for ids, vector_BD in blocks:
        records = ({"id": key, "vector": row.tolist()} for key, row in zip(ids, vector_BD, strict=True))
        file.writelines(json_line(record).encode() for record in records)


def _write_parquet(file: IO[bytes], blocks: Blocks) -> None:
    import pyarrow.parquet

    tables = (
        pyarrow.table(
            {
                "id": list(map(str, ids)),
                "vector": pyarrow.FixedSizeListArray.from_arrays(vector_BD.ravel(), vector_BD.shape[1]),
            }
        )
        for ids, vector_BD in blocks
    )
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


_WRITERS: dict[str, Callable[[IO[bytes], Blocks], None]] = {
    ".npy": _write_numpy,
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
}
