"""`structxl prepare`: documents to a token store."""

import argparse
import re
import sys
from typing import Any

from structxl_jax.cli import flags
from structxl_jax.jobs.prepare import DEFAULT_HELDOUT_SHARE, DEFAULT_VOCAB_SIZE, prepare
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
    vocabulary(
        "--vocab-size",
        type=int,
        metavar="N",
        help=f"train a SentencePiece vocabulary of N pieces (default: {DEFAULT_VOCAB_SIZE})",
    )
    vocabulary(
        "--tokenizer",
        metavar="FILE|MODEL",
        help="use a tokenizer.json, a SentencePiece .model, a vocab.txt, or a store's or model's tokenizer",
    )
    add(
        "--sample-size",
        type=int,
        metavar="N",
        help="characters to train the vocabulary on (default: 1000 for each piece)",
    )
    add(
        "--format",
        metavar="F",
        help=f"one of {', '.join(FORMATS)} (default: detected from each file's content)",
    )
    add("--encoding", metavar="E", help="the encoding of files without a byte-order mark (default: utf-8)")
    add(
        "--text-field",
        action="append",
        metavar="NAME",
        help="the field, dotted path, column or column number of the text; repeatable (default: text)",
    )
    add(
        "--language", default="en", metavar="CODE", help="the language, for splitting sentences (default: en)"
    )
    add(
        "--skip-bad-records",
        action="store_true",
        help="leave out records that cannot be read, and count them",
    )
    add("--deduplicate", action="store_true", help="keep only the first copy of each document")
    add(
        "--heldout-share",
        type=float,
        default=DEFAULT_HELDOUT_SHARE,
        metavar="X",
        help="the share of the documents that is held out for evaluation (default: %(default)s)",
    )
    add(
        "--shard",
        type=_shard,
        default=(0, 1),
        metavar="I/N",
        help="run as job I of N jobs that write one store together",
    )
    add("--workers", type=int, metavar="N", help="processes that tokenize (default: one for each core)")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    report = prepare(**flags.keywords(arguments, "overrides"))
    print(_summary(report, arguments.out), file=sys.stderr)
    return report


def _shard(text: str) -> tuple[int, int]:
    """N/N is 0/N, so that jobs may be counted from 0 or from 1."""
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", text)
    if not match or int(match[1]) > int(match[2]):
        raise argparse.ArgumentTypeError(f"{text} is not I/N with I at most N, such as 0/4")
    return int(match[1]) % int(match[2]), int(match[2])


def _summary(report: dict[str, Any], out: object) -> str:
    documents, sentences, tokens = report["documents"], report["sentences"], report["tokens"]
    left_out = {
        "bad records skipped": report["skipped_records"],
        "empty documents": report["empty_documents"],
        "duplicates": report["duplicates"],
    }
    lines = {
        "files": ", ".join(f"{count:,} read as {name}" for name, count in report["formats"].items()),
        "documents": f"{documents:,} ({report['heldout_documents']:,} held out)",
        "sentences": f"{sentences:,} ({sentences / max(documents, 1):,.1f} per document)",
        "tokens": f"{tokens:,} ({tokens / max(sentences, 1):,.1f} per sentence; "
        f"{report['heldout_tokens']:,} held out)",
        "vocabulary": f"{report['vocab_size']:,} pieces; "
        f"{report['unknown_rate']:.2%} of the tokens are unknown, "
        f"and {report['byte_rate']:.2%} are bytes of rare characters",
        "left out": ", ".join(f"{count:,} {name}" for name, count in left_out.items() if count),
    }
    title = (
        f"Wrote the token store {out}"
        if report["complete"]
        else f"Wrote this job's shard of {out}. The last job to finish completes the store."
    )
    return "\n".join([title, *(f"  {name:<11} {value}" for name, value in lines.items() if value)])
