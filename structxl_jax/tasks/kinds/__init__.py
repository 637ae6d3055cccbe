"""The Kind table. Other code asks a row what it can do, and never what it is called."""

from structxl_jax.config.schema import TaskConfig
from structxl_jax.data.labelled.benchmarks import benchmark_named
from structxl_jax.data.labelled.examples import Head
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.kinds import choice, classes, embedding, labels, number, rank, span, tags
from structxl_jax.tasks.kinds.kind import Kind

# A released model is of the first kind that knows its head.
KINDS: dict[str, type[Kind]] = {
    kind.name: kind
    for kind in (
        span.Span,
        tags.Tags,
        labels.Labels,
        classes.Classes,
        choice.Choice,
        number.Number,
        rank.Rank,
        embedding.Embedding,
        embedding.Similarity,
    )
}


def kind_for(task: TaskConfig, head: Head | None = None, embedder: Embedder | None = None) -> Kind:
    benchmark = benchmark_named(task.name)
    head = head or Head(benchmark.other_kinds.get(task.target, benchmark.kind))
    return KINDS[head.kind](benchmark, head, embedder or Embedder(), target=task.target)
