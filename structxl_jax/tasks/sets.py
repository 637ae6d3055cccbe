"""The sets that a command names, read."""

import dataclasses
from typing import NamedTuple

from structxl_jax.data.labelled import splits
from structxl_jax.data.labelled.class_names import canonical, with_label_names
from structxl_jax.data.labelled.columns import ColumnFinder
from structxl_jax.data.labelled.examples import Examples, Head
from structxl_jax.data.labelled.reader import read_examples
from structxl_jax.finetune_config import LabelledDataConfig, TaskConfig
from structxl_jax.tasks.kinds import Kind, kind_for

Variants = dict[str, Examples]  # the first is the main one


class TrainingSets(NamedTuple):
    kind: Kind
    train: Examples
    dev: Variants
    sources: list[Examples]  # as they were read, before any dev set was made

    @property
    def head(self) -> Head:
        return self.kind.head


def read_split(path: str, split: str, finder: ColumnFinder, labelled: bool) -> Variants:
    found = splits.require_split(path, split, finder.benchmark)
    sets = {variant: read_examples(name, finder, labelled) for variant, name in found.items()}
    return {variant: with_label_names(own, finder.benchmark.labels) for variant, own in sets.items()}


def read_training_sets(
    path: str, dev_path: str | None, task: TaskConfig, data: LabelledDataConfig, begun: Head | None = None
) -> TrainingSets:
    """A run that has begun keeps its classes."""
    kind = kind_for(task)
    (train,) = read_split(path, "train", kind.column_finder(data), labelled=True).values()
    kind = kind_for(task, kind.head_for(train, task.target))
    if task.class_weights:
        weights = tuple(kind.class_weights(train, task.class_weights))
        kind = kind_for(task, dataclasses.replace(kind.head, weights=weights))
    if begun and begun.labels and set(map(canonical, begun.labels)) == set(kind.head.labels):
        kind = kind_for(task, dataclasses.replace(kind.head, labels=begun.labels))
    kind.best_by(task)
    if dev_path or splits.find_split(path, "dev", kind.benchmark):
        dev = read_split(dev_path or path, "dev", kind.column_finder(data), labelled=True)
        sets = TrainingSets(kind, train, dev, [train, *dev.values()])
    else:
        rest, held = splits.make_dev_split(train, kind, data.dev_share)
        sets = TrainingSets(kind, rest, {"": held}, [train])
    for examples in sets.sources:
        kind.targets(examples.rows)  # a wrong label is refused before a model is downloaded
    return sets
