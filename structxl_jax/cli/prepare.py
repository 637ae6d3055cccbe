"""`structxl prepare`: documents to a token store."""

import argparse
import re
import sys
from typing import Any

from structxl_jax.cli import flags
from structxl_jax.data.prepare import DEFAULT_HELDOUT_SHARE, DEFAULT_VOCAB_SIZE
from structxl_jax.jobs.prepare import prepare
from structxl_jax.text.corpus.reader import FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a file, a folder, a glob, - for standard input, or tfds:NAME",
    )
    add("--out", required=True, metavar="STORE", help="the folder to write")
    vocabulary = parser.add_mutually_exclusive_group().add_argument
    vocabulary("--vocab-size", type=int, metavar="N", help=f"pieces to train (default: {DEFAULT_VOCAB_SIZE})")
    vocabulary(
        "--tokenizer",
        metavar="FILE|MODEL",
        help="a tokenizer.json, a .model file, a vocab.txt, or that of a store or a model",
    )
    add("--sample-size", type=int, metavar="N", help="characters to train pieces on (default: 1000 a piece)")
    add("--format", metavar="F", help=f"one of {', '.join(FORMATS)} (default: by each file's content)")
    add("--encoding", metavar="E", help="of files without a byte-order mark (default: utf-8)")
    add(
        "--text-field",
        action="append",
        metavar="NAME",
        help="the field, dotted path, column or column number of the text; repeatable (default: text)",
    )
    add("--language", default="en", metavar="CODE", help="whose abbreviations end no sentence (default: en)")
    add("--skip-bad-records", action="store_true", help="count records that cannot be read, and go on")
    add("--deduplicate", action="store_true", help="keep only the first copy of each document")
    add(
        "--heldout-share",
        type=float,
        default=DEFAULT_HELDOUT_SHARE,
        metavar="X",
        help="of the documents (default: %(default)s)",
    )
    add("--shard", type=_shard, default=(0, 1), metavar="I/N", help="be job I of N that write one store")
    add("--workers", type=int, metavar="N", help="processes (default: one for each core)")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    report = prepare(**flags.keywords(arguments, "overrides"))
    print(describe(report, arguments.out), file=sys.stderr)
    return report


def _shard(text: str) -> tuple[int, int]:
    """N/N is 0/N, so that jobs may be counted from 0 or from 1."""
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", text)
    if not match or int(match[1]) > int(match[2]):
        raise argparse.ArgumentTypeError(f"{text} is not I/N with I at most N, such as 0/4")
    return int(match[1]) % int(match[2]), int(match[2])


def describe(report: dict[str, Any], out: object) -> str:
    documents, sentences, tokens = report["documents"], report["sentences"], report["tokens"]
    left_out = {
        "bad records skipped": report["skipped_records"],
        "empty documents": report["empty_documents"],
        "duplicates": report["duplicates"],
    }
    rows = {
        "files": ", ".join(f"{count:,} {name}" for name, count in report["formats"].items()),
        "documents": f"{documents:,} ({report['heldout_documents']:,} held out)",
        "sentences": f"{sentences:,} ({sentences / max(documents, 1):,.1f} a document)",
        "tokens": f"{tokens:,} ({tokens / max(sentences, 1):,.1f} a sentence; "
        f"{report['heldout_tokens']:,} held out)",
        "vocabulary": f"{report['vocab_size']:,} pieces; "
        f"of the tokens {report['unknown_rate']:.2%} are unknown "
        f"and {report['byte_rate']:.2%} single bytes",
        "left out": ", ".join(f"{count:,} {name}" for name, count in left_out.items() if count),
    }
    title = (
        f"Wrote {out}"
        if report["complete"]
        else f"Wrote this shard of {out}; the last job to end completes it"
    )
    return "\n".join([title, *(f"  {name:<11} {value}" for name, value in rows.items() if value)])
