"""Flags that several commands share."""

import argparse
import typing
from typing import Any

from structxl_jax.config.keys import key_types
from structxl_jax.config.schema import LabelledDataConfig

PRETRAINING_CONFIGS = (
    "structxl2, modernbert, structxl, xlnet, structbert or bert, "
    "with :tiny, :small, :base (the default) or :large"
)
TASK_CONFIGS = "classify, tag, embed, rank, glue:TASK, snli, squad:v1.1, squad:v2.0, race or imdb"
MODELS = "a run directory (or RUN/checkpoints/STEP), a Hugging Face or StructBERT folder, or a hub id"


def add_config(
    parser: argparse.ArgumentParser, names: str = PRETRAINING_CONFIGS, required: bool = True
) -> None:
    parser.add_argument(
        "--config",
        required=required,
        metavar="C",
        help=f"a config file, or {names}. Override any key as --config.SECTION.KEY=VALUE",
    )
    parser.set_defaults(overrides={})


def add_stores(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        required=True,
        nargs="+",
        action="extend",
        metavar="STORE[:WEIGHT]",
        help="token stores from `structxl prepare`; without weights they are mixed by size",
    )


def add_finetuning(parser: argparse.ArgumentParser, configs: str = TASK_CONFIGS) -> None:
    add_config(parser, configs)
    parser.add_argument(
        "--data", required=True, metavar="PATH", help="a file, a data set's folder or tfds:NAME"
    )
    parser.add_argument("--dev", metavar="PATH", help="by default the folder's dev set, or a share of --data")
    parser.add_argument("--init", required=True, metavar="MODEL", help=MODELS)
    parser.add_argument("--workdir", required=True, metavar="DIR", help="a new folder, or one to resume")
    add_skipping(parser)


def add_labelled(parser: argparse.ArgumentParser, when: str) -> None:
    parser.add_argument(
        "--labelled",
        nargs="+",
        action="extend",
        default=[],
        metavar="TASK=PATH",
        help=f"also score the model on these {when}, as in tag=entities.conll or minimal_pairs=blimp",
    )


def add_documents(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--text-columns", default="", metavar="A,B", help="by default a usual one; several are joined")
    add("--id-column", default="", metavar="NAME", help="by default a usual one, or the row's number")
    add("--ignore-columns", default="", metavar="A,B", help="that only look like texts")
    formats = typing.get_args(key_types(LabelledDataConfig)["format"])
    add("--format", default="auto", choices=formats, help="by default told from the content")
    add("--encoding", default="", help="of a file that is not in UTF-8")


def add_search(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rerank", metavar="MODEL", help="a cross-encoder that reads each query with its best hits")
    add("--rerank-depth", type=int, metavar="N", help="how many hits it reads; by default 20")
    add("--language", default="auto", help="of BM25's stemmer, as in german, or none; by default detected")


def add_skipping(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--skip-bad-records",
        action="store_true",
        default=argparse.SUPPRESS,
        help="leave out examples that cannot be read, and count them",
    )


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace --out even if this command did not write it, or you have edited it",
    )


def keywords(arguments: argparse.Namespace, *unused: str) -> dict[str, Any]:
    """A command's own flags, for the function whose arguments have their names."""
    left_out = ("command", "run", "json", *unused)
    return {name: value for name, value in vars(arguments).items() if name not in left_out}
