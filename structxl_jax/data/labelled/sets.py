"""The sets that a command names, read."""

from typing import NamedTuple

from structxl_jax.data.labelled import labels, splits
from structxl_jax.data.labelled.benchmarks import benchmark_named
from structxl_jax.data.labelled.columns import ColumnFinder
from structxl_jax.data.labelled.examples import Examples, Head
from structxl_jax.data.labelled.reader import read_examples
from structxl_jax.finetune_config import LabelledDataConfig, TaskConfig

Variants = dict[str, Examples]  # the first is the main one


class TrainingSets(NamedTuple):
    head: Head
    train: Examples
    dev: Variants
    sources: list[Examples]  # as they were read, before any dev set was made


def read_split(path: str, split: str, finder: ColumnFinder, labelled: bool) -> Variants:
    found = splits.require_split(path, split, finder.benchmark)
    sets = {variant: read_examples(name, finder, labelled) for variant, name in found.items()}
    return {variant: labels.with_label_names(own, finder.benchmark.labels) for variant, own in sets.items()}


def read_training_sets(
    path: str, dev_path: str | None, task: TaskConfig, data: LabelledDataConfig
) -> TrainingSets:
    benchmark = benchmark_named(task.name)
    (train,) = read_split(path, "train", ColumnFinder(benchmark, data, None), labelled=True).values()
    head = labels.head_for(train, benchmark, task.target)
    if dev_path or splits.find_split(path, "dev", benchmark):
        dev = read_split(dev_path or path, "dev", ColumnFinder(benchmark, data, head), labelled=True)
        sets = TrainingSets(head, train, dev, [train, *dev.values()])
    else:
        rest, held = splits.make_dev_split(train, head, data.dev_share)
        sets = TrainingSets(head, rest, {"": held}, [train])
    for examples in sets.sources if head.kind != "span" else ():
        labels.targets(examples.rows, head)  # a wrong label is refused before a model is downloaded
    return sets
