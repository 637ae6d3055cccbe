"""`structxl search`"""

import argparse
import contextlib
import sys
from typing import Any

import structxl_jax
from structxl_jax.cli import flags
from structxl_jax.cli.hosts import is_first_host


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", help=f"an embedder: {flags.MODELS}")
    add("--data", required=True, metavar="PATH", help="a folder of documents, a table or a BEIR folder")
    add("--query", action="append", default=[], metavar="TEXT", help="it may be given several times")
    add("--queries", metavar="FILE", help="a query a line, or a table of them")
    add(
        "--out",
        metavar="FILE",
        help=".csv, .tsv, .jsonl, or .trec for a TREC run; by default hits are printed",
    )
    flags.add_overwrite(parser)
    add("--top", type=int, metavar="N", help="hits for each query; by default 10, and 100 in a TREC run")
    add("--method", default="hybrid", help="hybrid (the default), dense, truncated, or bm25 with no model")
    flags.add_search(parser)
    flags.add_documents(parser)
    add("--query-columns", default="", metavar="TEXT[,ID]", help="of --queries; by default usual ones")
    add("--dtype", default="auto", choices=["auto", "float32", "bfloat16"])


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    result = structxl_jax.search(**flags.keywords(arguments, "overrides"))
    if "hits" in result and not arguments.json and is_first_host():
        with contextlib.suppress(BrokenPipeError):  # as after `| head`
            _print(result["hits"], result["queries"])
    return result


def _print(hits: list[dict[str, Any]], queries: int) -> None:
    for hit in hits:
        if queries > 1 and hit["rank"] == 1:
            print(f"\n{_plain(hit['query'])}")
        name = f"{_plain(hit['id'])}  {_plain(hit['title'])}".rstrip()
        print(f"{hit['rank']:>2}. {hit['score']:.2f}  {name}\n    {_plain(hit['snippet'])}")


def _plain(text: str) -> str:
    """On one line, and with nothing that a terminal would take for a command."""
    line = " ".join("".join(" " if c < " " or "\x7f" <= c <= "\x9f" else c for c in text).split())
    return line.encode(encoding := sys.stdout.encoding or "utf-8", "replace").decode(encoding)
