"""A fine-tuned model, ours or released, applied to examples."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled import splits
from structxl_jax.data.labelled.benchmarks import benchmark_named
from structxl_jax.data.labelled.class_names import with_label_names
from structxl_jax.data.labelled.examples import Examples, Head, Prediction
from structxl_jax.data.labelled.features import Cuts
from structxl_jax.data.labelled.reader import read_blocks, to_examples
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.row_hashes import Unseen
from structxl_jax.errors import InputError
from structxl_jax.inference.task_runner import TaskRunner
from structxl_jax.inference.unseen import unseen_part
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.task_heads import head_of
from structxl_jax.tasks.embedding import DENSE
from structxl_jax.tasks.kinds import KINDS, kind_for
from structxl_jax.tasks.sets import read_split
from structxl_jax.training.devices.placement import put_whole

logger = logging.getLogger(__name__)


class TunedModel:
    def __init__(self, model: LoadedModel, config: FinetuneConfig) -> None:
        head = head_of(model)
        self._model, self.head = model, _head_for_task(head, config.task.name, model.name)
        kind = kind_for(config.task, self.head, model.embedder)
        self.runner = TaskRunner(config, kind, model.tokenizer, model.vocab_size)
        self._finder = self.runner.kind.column_finder(config.data)
        needed = jax.eval_shape(self.runner.task.init_params, jax.random.key(0)).keys() - {DENSE}
        params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), {m: model.params[m] for m in needed})
        self._params = put_whole(params, self.runner.placement.split_weights(params))

    def evaluate(self, path: str, asks_for_dev: bool = False) -> dict[str, Any]:
        kind, config, history = self.runner.kind, self.runner.config, self._model.history
        sets = read_split(path, config.data.split, self._finder, labelled=True)
        if not history and kind.has_one_class:  # often numbered in the data and named in the config
            sets = {variant: with_label_names(own, self.head.labels) for variant, own in sets.items()}
        return self.score(
            {
                variant: unseen_part(own, kind, self._model, config.data.keep_seen, asks_for_dev)
                for variant, own in sets.items()
            }
        )

    def score(self, sets: Mapping[str, Unseen]) -> dict[str, Any]:
        """By variant, of which the first is the main one."""
        encoded = {name: self.runner.encode(own.examples) for name, own in sets.items()}
        scores = self.runner.evaluate(self._params, encoded).scores | next(iter(sets.values())).counts
        if key := self.runner.kind.threshold_key:
            scores[key] = getattr(self.runner.config.task, key)
        history = self._model.history
        # Not the loss: a regression's is in other units than it was in training.
        return {"step": history.step if history else 0} | {
            k: v for k, v in scores.items() if not k.endswith("loss")
        }

    def file_to_predict(self, path: str) -> str:
        data, benchmark = self.runner.config.data, self.runner.kind.benchmark
        return next(iter(splits.require_split(path, data.split, benchmark).values()))

    def predict(
        self, name: str, keep_columns: bool, cuts: Cuts
    ) -> Iterator[tuple[Examples, list[Prediction]]]:
        """A block at a time. What was cut is added to `cuts`."""
        finder = dataclasses.replace(self._finder, keeps_cells=keep_columns)
        kind = dataclasses.replace(self.runner.kind, data=finder.data)
        for examples in read_blocks(name, finder, False, self.runner.block_rows):
            encoded = self.runner.encode(kind.with_corpus(examples), warn=False)
            cuts += encoded.cuts
            yield examples, self.runner.predict(self._params, encoded)
        cuts.warn(name, self.runner.kind.cure_for_cuts(self.runner.config))

    def predict_records(self, records: Iterable[Mapping[str, Any]]) -> list[Prediction]:
        if isinstance(records, Mapping | str):
            raise InputError("examples is one example. Give a list of them, as [example].")
        placed = [Record(f"examples[{index}]", fields) for index, fields in enumerate(records)]
        for place, fields in placed:
            if not isinstance(fields, Mapping):
                columns = ", ".join(f'"{name}": ...' for name in self.head.text_columns or ["text"])
                raise InputError(f"{place} is {fields!r:.40}. Give a dict, as {{{columns}}}.")
        return (
            self.runner.predict(
                self._params,
                self.runner.encode(to_examples("examples", placed, self._finder, labelled=False)),
            )
            if placed
            else []
        )


def _head_for_task(head: Head, task: str, model_name: str) -> Head:
    benchmark = benchmark_named(task)
    if KINDS[benchmark.kind].one_number and KINDS[head.kind].one_number:
        return dataclasses.replace(head, kind=benchmark.kind)
    if head.kind not in (benchmark.kind, *benchmark.other_kinds.values()):
        raise InputError(
            f"{model_name} has a head for {head.kind}, and {task} needs one for {benchmark.kind}. "
            f"Give another --config, or train one with `structxl finetune --config {task}`."
        )
    if not benchmark.labels:
        return head
    lowered = tuple(label.lower() for label in head.labels)
    if set(lowered) == set(benchmark.labels):
        return dataclasses.replace(head, labels=lowered)
    is_numbered = lowered[0] == "label_0" or benchmark.labels[0] == "0" or task == "imdb"
    if head.label_column or len(lowered) != len(benchmark.labels) or not is_numbered:
        raise InputError(
            f"{model_name} has the classes {', '.join(head.labels[:20])}, and {task} has "
            f"{', '.join(benchmark.labels)}. Use --config classify, or another model."
        )
    logger.info("Taking the classes %s for %s.", ", ".join(head.labels), ", ".join(benchmark.labels))
    return dataclasses.replace(head, labels=benchmark.labels)
