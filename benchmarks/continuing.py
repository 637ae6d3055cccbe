"""Whether pretraining pays on a user's job: Swahili entities and ChemProt. Prints JSON for each row.

    python benchmarks/continuing.py --data "$STRUCTXL_DATA" --workdir /tmp/continuing [ROW...]

A row pretrains once, and is then fine-tuned with several seeds. The last step of each is scored, so the dev
set picks nothing here and may choose among the rows. The runs resume.
"""

import argparse
import functools
import gzip
import json
import random
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import structxl_jax as sx
from structxl_jax.config.model_defaults import for_continuing
from structxl_jax.config.resolve import resolve
from structxl_jax.config.schema import PretrainConfig
from structxl_jax.config_files import read_config
from structxl_jax.data.store import TokenStore
from structxl_jax.interop.load import load_model
from structxl_jax.tasks.flops import flops_per_step

CASED, MINILM = "distilbert/distilbert-base-cased", "sentence-transformers/all-MiniLM-L6-v2"
BUDGET, ABLATION_BUDGET = 40e12, 6e12  # FLOPs
Keys = Mapping[str, Any]


class Job(NamedTuple):
    config: str
    score: str
    texts: list[str]
    labelled: str  # with {} for the part


SWAHILI = Job("tag", "f1", ["swahili/sentences.txt.gz", "swahili/voa.txt.gz"], "swahili/ner/{}.txt.gz")
CHEMPROT = Job(
    "classify", "accuracy", ["chemprot/train.jsonl.gz", "scifact/corpus.jsonl.gz"], "chemprot/{}.jsonl.gz"
)


class Row(NamedTuple):
    job: Job
    init: str | None
    recipe: str | None = None  # None: no pretraining
    pieces: int | None = None  # of a vocabulary of the text's own
    flops: float | None = None  # None: the default steps
    keys: Keys | None = None


def _tiny(recipe: str = "structxl2", flops: float = ABLATION_BUDGET, **keys: Any) -> Row:
    dotted = {key.replace("__", "."): value for key, value in keys.items()}
    return Row(SWAHILI, None, f"{recipe}:tiny", 4000, flops, dotted)


ROWS = {
    "released": Row(SWAHILI, CASED),
    "old_vocabulary": Row(SWAHILI, CASED, "modernbert", None, BUDGET),
    "new_vocabulary": Row(SWAHILI, CASED, "modernbert", 8000, BUDGET),
    "with_structbert": Row(SWAHILI, CASED, "structbert", 8000, BUDGET, {"objective.mask_rate": 0.3}),
    "scratch": _tiny(flops=BUDGET),
    "scratch_wider": _tiny(
        flops=BUDGET, model__layers=4, model__width=160, model__inner_width=256, optimizer__learning_rate=4e-3
    ),
    "structxl2": _tiny(),
    "modernbert": _tiny("modernbert"),
    "spans": _tiny(objective__spans=True),
    "memory": _tiny(data__reuse_length=32, data__memory_length=32),
    "sentence_order": _tiny(objective__sentence="order", objective__sentence_weight=0.1),
    "adamw": _tiny(optimizer__name="adamw"),
    "adamw_slower": _tiny(optimizer__name="adamw", optimizer__learning_rate=3e-3),
    "chemprot_released": Row(CHEMPROT, MINILM),
    "chemprot_continued": Row(CHEMPROT, MINILM, "modernbert"),
    "chemprot_faster": Row(CHEMPROT, MINILM, "modernbert", keys={"optimizer.learning_rate": 2e-4}),
}


def training_file(job: Job, data: Path, workdir: Path) -> Path:
    """Every tenth Swahili sentence, or 1,000 rows of ChemProt."""
    whole = gzip.decompress((data / job.labelled.format("train")).read_bytes()).strip()
    if job is SWAHILI:
        (file := workdir / "swahili.conll").write_bytes(b"\n\n".join(whole.split(b"\n\n")[::10]) + b"\n")
    else:
        rows = random.Random(0).sample(whole.split(b"\n"), 1000)
        (file := workdir / "chemprot.jsonl").write_bytes(b"\n".join(rows) + b"\n")
    return file


def pretrained(row: Row, data: Path, workdir: Path) -> dict[str, Any]:
    assert row.recipe
    if not (store := workdir / "store").exists():
        vocabulary: Keys = {"vocab_size": row.pieces} if row.pieces else {"tokenizer": row.init}
        sx.prepare([data / name for name in row.job.texts], store, **vocabulary)
    keys, opened = {**(row.keys or {}), "train.eval_every": 0}, TokenStore.open(store)
    moves, run = bool(row.init and row.pieces), workdir / "pretrained"
    if row.flops:
        source = read_config(PretrainConfig, "pretrain", row.recipe, keys)
        defaults = functools.partial(
            for_continuing, text_tokens=opened.train.num_tokens, new_vocabulary=moves
        )
        config = resolve(source, model=load_model(row.init) if row.init else None, model_defaults=defaults)
        keys["train.steps"] = int(row.flops / flops_per_step(config, opened.tokenizer.size))
    scores = sx.pretrain(row.recipe, store, run, init=row.init, new_vocabulary=moves, overrides=keys)
    probed = {} if row.init else {"cloze_loss": sx.evaluate("probes", store, run)["cloze_loss"]}
    return {name: scores[name] for name in ("step", "flops", "token_loss")} | probed


def scores_of(row: Row, data: Path, workdir: Path, seeds: int) -> dict[str, Any]:
    workdir.mkdir(parents=True, exist_ok=True)
    job, result = row.job, pretrained(row, data, workdir) if row.recipe else {}
    model, train = workdir / "pretrained" if row.recipe else str(row.init), training_file(job, data, workdir)
    dev, test = (data / job.labelled.format(part) for part in ("dev", "test"))
    result |= {"dev": [], "test": []}
    for seed in range(seeds):
        keys, run = {"seed": seed, "train.eval_every": 10**9}, workdir / f"seed{seed}"
        result["dev"].append(sx.finetune(job.config, train, model, run, dev=dev, overrides=keys)[job.score])
        result["test"].append(sx.evaluate(job.config, test, run)[job.score])
    return result | {f"mean_{part}": statistics.fmean(result[part]) for part in ("dev", "test") if seeds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the public data")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3, help="of fine-tuning")
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    arguments = parser.parse_args()
    for name in arguments.rows:
        scores = scores_of(ROWS[name], arguments.data, arguments.workdir / name, arguments.seeds)
        print(json.dumps({"row": name} | scores), flush=True)


if __name__ == "__main__":
    main()
