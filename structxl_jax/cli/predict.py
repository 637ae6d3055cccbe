"""`structxl predict`"""

import argparse
import collections
import sys
from collections.abc import Iterator
from typing import Any

from structxl_jax.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help=f"fine-tuned: {flags.MODELS}")
    parser.add_argument(
        "--data", required=True, metavar="FILE", help="with the columns that it was trained on"
    )
    parser.add_argument(
        "--out",
        required=True,
        metavar="FILE",
        help=".jsonl or .csv; also .tsv for a GLUE submission, .json for SQuAD, .trec for a run file, .conll",
    )
    flags.add_overwrite(parser)
    parser.add_argument("--keep-columns", action="store_true", help="write the input's other columns too")
    flags.add_config(parser, f"{flags.TASK_CONFIGS}; by default the model's own task", required=False)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from structxl_jax.api.progress import counted
    from structxl_jax.config_files import load_applied, parse_overrides
    from structxl_jax.data.labelled.features import Cuts
    from structxl_jax.data.labelled.writers import require_writable, suffixes_of, write_predictions
    from structxl_jax.devices import hosts
    from structxl_jax.files.sources import locate
    from structxl_jax.finetune_config import FinetuneConfig
    from structxl_jax.inference.configs import tuned_config
    from structxl_jax.inference.tuned_model import TunedModel
    from structxl_jax.interop.load import load_model

    out = locate(arguments.out)
    given = parse_overrides(FinetuneConfig, arguments.overrides)
    if arguments.config:
        given = load_applied(FinetuneConfig, arguments.config, arguments.overrides)
    hosts.start_jax()
    loaded = load_model(arguments.model)
    model = TunedModel(loaded, tuned_config(loaded, given))
    kind, cuts = model.runner.kind, Cuts()
    require_writable(out, arguments.data, suffixes_of(kind), arguments.overwrite)
    name = model.file_to_predict(arguments.data)
    require_writable(out, name, suffixes_of(kind), overwrite=True)  # it may be a file of that folder
    sizes = []

    def blocks() -> Iterator[Any]:
        for block in counted(
            model.predict(name, arguments.keep_columns, cuts), lambda own: len(own[1]), "examples"
        ):
            sizes.append(len(block[1]))
            yield block

    if hosts.is_first_host():
        write_predictions(out, blocks(), kind.benchmark, kind)
        print(f"Wrote {sum(sizes):,} predictions for {name} to {out}.", file=sys.stderr)
    else:
        collections.deque(blocks(), 0)  # its devices do their share
    return {"examples": sum(sizes), "out": str(out), **cuts.shares}
