"""`structxl embed`"""

import argparse
import collections
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

from structxl_jax.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help=flags.MODELS)
    parser.add_argument(
        "--data", required=True, metavar="FILE", help="a table, a text a line, or a folder of texts"
    )
    parser.add_argument(
        "--out", required=True, metavar="FILE", help=".npy; or .parquet or .jsonl, which have ids too"
    )
    flags.add_overwrite(parser)
    parser.add_argument(
        "--text-columns", default="", metavar="A,B", help="by default a usual one; several are joined"
    )
    parser.add_argument(
        "--id-column", default="", metavar="NAME", help="by default a usual one, or the row's number"
    )
    parser.add_argument("--ignore-columns", default="", metavar="A,B", help="that only look like texts")
    parser.add_argument(
        "--format",
        default="auto",
        choices=["auto", "lines", "csv", "tsv", "jsonl", "json", "parquet"],
        help="by default told from the content",
    )
    parser.add_argument("--encoding", default="", help="of a file that is not in UTF-8")
    parser.add_argument(
        "--prompt", help="query or another of the model's, or a text; by default the one for documents"
    )
    parser.add_argument("--pooling", help="mean, cls, max, ...; by default the model's own")
    parser.add_argument("--normalize", action=argparse.BooleanOptionalAction, help="to length 1")
    parser.add_argument("--window", type=int, metavar="TOKENS", help="by default the model's trained length")
    parser.add_argument("--dtype", default="auto", choices=["auto", "float32", "bfloat16"])


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from structxl_jax.api.progress import counted
    from structxl_jax.config import ExecutionConfig
    from structxl_jax.data.labelled.documents import read_documents
    from structxl_jax.data.labelled.writers import require_writable
    from structxl_jax.devices import hosts
    from structxl_jax.devices.placement import Placement
    from structxl_jax.errors import InputError
    from structxl_jax.files.outputs import output_file
    from structxl_jax.files.sources import locate
    from structxl_jax.finetune_config import LabelledDataConfig
    from structxl_jax.inference.text_encoder import TextEncoder
    from structxl_jax.inference.vector_files import WRITERS
    from structxl_jax.interop.load import load_model

    out = locate(arguments.out)
    require_writable(out, arguments.data, list(WRITERS), arguments.overwrite)
    if out.suffix.lower() == ".parquet" and not importlib.util.find_spec("pyarrow"):
        raise InputError(f"--out {out} needs pyarrow. Install structxl-jax[parquet], or write .npy.")
    keys = ("text_columns", "id_column", "ignore_columns", "format", "encoding")
    data = LabelledDataConfig(**{name: getattr(arguments, name) for name in keys})
    documents = read_documents(arguments.data, data)
    hosts.start_jax()
    placement = Placement(ExecutionConfig())
    encoder = TextEncoder(load_model(arguments.model), arguments.window, None, arguments.dtype, placement)
    waiting: collections.deque[str | int] = collections.deque()  # the ids of texts that have no vector yet
    result: dict[str, Any] = {"texts": 0, "out": str(out)}

    def texts() -> Iterator[str]:
        for own_id, text in documents:
            waiting.append(own_id)
            yield text

    def blocks() -> Iterator[Any]:
        options = {name: getattr(arguments, name) for name in ("pooling", "normalize", "prompt")}
        for vector_BD in counted(encoder.embed_blocks(texts(), **options), len, "texts"):
            result.update(texts=result["texts"] + len(vector_BD), width=vector_BD.shape[1])
            yield [waiting.popleft() for _ in vector_BD], vector_BD

    if hosts.is_first_host():
        with output_file(out) as file:
            WRITERS[out.suffix.lower()](file, blocks())
        print(f"Wrote {result['texts']:,} vectors of {result['width']} numbers to {out}.", file=sys.stderr)
    else:
        collections.deque(blocks(), 0)  # its devices do their share
    return result
