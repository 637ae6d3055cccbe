"""The registry of fine-tuning tasks. Other code asks a task what it can do, never what it is called."""

from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled.benchmarks import benchmark_named
from structxl_jax.data.labelled.examples import Head
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.choice import Choice
from structxl_jax.tasks.classes import Classes
from structxl_jax.tasks.embedding import Embedding
from structxl_jax.tasks.labels import Labels
from structxl_jax.tasks.number import Number
from structxl_jax.tasks.rank import Rank
from structxl_jax.tasks.similarity import Similarity
from structxl_jax.tasks.span import Span
from structxl_jax.tasks.tags import Tags

# By the name of its head. A released model belongs to the first task that recognizes its head.
TASKS: dict[str, type[FinetuningTask]] = {
    task.name: task for task in (Span, Tags, Labels, Classes, Choice, Number, Rank, Embedding, Similarity)
}


def task_for(
    config: TaskConfig, head: Head | None = None, data: LabelledDataConfig | None = None
) -> FinetuningTask:
    """The task of this head or, without one, the task that task.name and task.target ask for."""
    benchmark = benchmark_named(config.name)
    head = head or Head(benchmark.other_heads.get(config.target, benchmark.head))
    return TASKS[head.name](config, head, data or LabelledDataConfig())
