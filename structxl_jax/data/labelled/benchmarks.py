"""The registry of what `task.name` can be: a public benchmark, or a job on any data, such as `classify`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from structxl_jax.data.labelled.beir import JUDGMENTS
from structxl_jax.errors import InputError, suggest


@dataclass(frozen=True)
class Benchmark:
    head: str  # the name of its task, in the registry of tasks
    scores: tuple[str, ...]  # the first picks the best checkpoint
    labels: tuple[str, ...] = ()  # in the order in which TFDS numbers them; if empty, from the data
    folder: str = ""  # in the official download
    unquoted: bool = False  # a quote in its TSV is only a character
    headerless: tuple[str, ...] = ()  # the numbers of the texts' columns, then of the label's
    variants: tuple[str, ...] = ()  # of the dev and test sets
    version: str = ""  # in the official files' names
    unanswerable: bool = False
    no_label: tuple[str, ...] = ()  # what marks an example that the annotators did not agree on
    is_glue: bool = False
    has_usual_order: bool = False  # released models order its classes as `labels` does, whatever their names
    is_published: bool = False  # its scores are compared with published ones, which are of whole sets
    class_folders: bool = False  # whether a folder may hold a folder of texts for each class
    markup: re.Pattern[str] | None = None  # what its texts have in the place of a space
    other_heads: Mapping[str, str] = field(default_factory=dict)  # in the place of `head`, by task.target


def _glue(folder: str, scores: tuple[str, ...], labels: tuple[str, ...] = ("0", "1")) -> Benchmark:
    return Benchmark(
        "classification" if labels else "regression",
        scores,
        labels,
        folder,
        unquoted=True,
        is_glue=True,
        is_published=True,
        class_folders=bool(labels),
        headerless=("4", "2") if folder == "CoLA" else (),
        variants=("matched", "mismatched") if folder == "MNLI" else (),
    )


_ACCURACY, _ANSWERS = ("accuracy",), ("f1", "exact_match")
_TWO_WAY, _THREE_WAY = ("entailment", "not_entailment"), ("entailment", "neutral", "contradiction")
REGRESSION_SCORES = ("pearson", "spearman", "rmse")
SIMILARITY_SCORES = ("spearman", "pearson")
_SEARCH = Benchmark(
    "embedding", ("ndcg@10", "recall@100", "mrr"), folder=JUDGMENTS, other_heads={"number": "similarity"}
)

BENCHMARKS = {
    "glue:cola": _glue("CoLA", ("matthews", "accuracy")),
    "glue:sst2": _glue("SST-2", _ACCURACY),
    "glue:mrpc": _glue("MRPC", ("f1", "accuracy")),
    "glue:stsb": _glue("STS-B", REGRESSION_SCORES, ()),
    "glue:qqp": _glue("QQP", ("f1", "accuracy")),
    "glue:mnli": _glue("MNLI", _ACCURACY, _THREE_WAY),
    "glue:qnli": _glue("QNLI", _ACCURACY, _TWO_WAY),
    "glue:rte": _glue("RTE", _ACCURACY, _TWO_WAY),
    "glue:wnli": _glue("WNLI", _ACCURACY),
    "snli": Benchmark(
        "classification",
        _ACCURACY,
        _THREE_WAY,
        "snli_1.0",
        unquoted=True,
        no_label=("-", "-1"),
        is_published=True,
        class_folders=True,
    ),
    "imdb": Benchmark(
        "classification",
        _ACCURACY,
        ("neg", "pos"),
        "aclImdb",
        has_usual_order=True,
        is_published=True,
        class_folders=True,
        markup=re.compile("<br ?/?>"),
    ),
    "squad:v1.1": Benchmark("span", _ANSWERS, version="v1.1", is_published=True),
    "squad:v2.0": Benchmark("span", _ANSWERS, version="v2.0", unanswerable=True, is_published=True),
    "race": Benchmark("choice", _ACCURACY, folder="RACE", is_published=True),
    "classify": Benchmark(
        "classification",
        ("accuracy", "f1", "matthews"),
        class_folders=True,
        other_heads={"number": "regression", "labels": "labels"},
    ),
    "rank": Benchmark("ranking", ("map", "mrr", "ndcg@20", "err@20")),
    "tag": Benchmark("tags", ("f1", "precision", "recall", "accuracy")),
    "embed": _SEARCH,
    "retrieve": replace(_SEARCH, other_heads={}),
    "similarity": Benchmark("similarity", SIMILARITY_SCORES, headerless=("1", "2", "3")),
}


def task_name(family: str, argument: str) -> str:
    """`glue:SST-2` and `glue:sst2` are one task, and so are `squad:1.1` and `squad:v1.1`."""
    version = "v" if family == "squad" and argument[:1].isdecimal() else ""
    name = f"{family}:{version}{argument.lower().replace('-', '')}"
    if name not in BENCHMARKS:
        known = [each for each in BENCHMARKS if each.startswith(f"{family}:")]
        raise InputError(f"--config {family}:{argument}: no such task. Choose from: {', '.join(known)}.")
    return name


def benchmark_named(name: str) -> Benchmark:
    if name not in BENCHMARKS:
        raise InputError(f"config: there is no task {name!r}. {suggest(name, BENCHMARKS)}")
    return BENCHMARKS[name]
