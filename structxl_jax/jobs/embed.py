"""`embed`: writes a vector for each text of a file."""

import collections
import importlib.util
import logging
from collections.abc import Iterator
from typing import Any, Literal

from structxl_jax.config.keys import build
from structxl_jax.config.schema import ExecutionConfig, LabelledDataConfig
from structxl_jax.data.labelled.documents import read_documents
from structxl_jax.data.labelled.writers import require_writable
from structxl_jax.errors import InputError
from structxl_jax.files.outputs import output_file
from structxl_jax.files.sources import locate
from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.inference.vector_files import WRITERS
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
    require_writable(file, data, list(WRITERS), overwrite)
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
            WRITERS[file.suffix.lower()](stream, blocks())
        logger.info("Wrote %s vectors of %d numbers to %s.", f"{result['texts']:,}", result["width"], file)
    else:
        collections.deque(blocks(), 0)  # its devices do their share
    return result
