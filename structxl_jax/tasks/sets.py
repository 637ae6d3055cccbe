"""Reads the training and dev sets so that they share no example, and finds the lengths that they need."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from structxl_jax.config.schema import FinetuneConfig, LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled import splits
from structxl_jax.data.labelled.class_names import with_label_names
from structxl_jax.data.labelled.columns import ColumnFinder
from structxl_jax.data.labelled.dev_split import checked_folds, make_dev_split
from structxl_jax.data.labelled.examples import Examples, Head
from structxl_jax.data.labelled.reader import read_examples
from structxl_jax.data.labelled.seen import KEEP_SEEN, SeenExamples, example_hashes, where, without_seen
from structxl_jax.errors import InputError
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.data_defaults import FEW_EXAMPLES
from structxl_jax.tasks.registry import task_for
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.training import upgrade

logger = logging.getLogger(__name__)

Variants = dict[str, Examples]  # such as MNLI's matched and mismatched; the first is the main one
# Batches are padded only as their texts need, so this much costs nothing, and later texts may be longer.
_LEAST_LENGTH = 512
_SAMPLED_EXAMPLES = 1000
_CHARACTERS_A_TOKEN = 16  # far more than usual: the rest of a text would not change the answer


class StoredSets(NamedTuple):
    """What an existing run has stored of its data."""

    task_name: str
    head: Head
    fingerprint: str  # of its training set
    paths: Sequence[str]
    splits_by_exact_text: bool


@dataclasses.dataclass(frozen=True)
class Sources:
    """The sets as they were read, before any example was held out or left out."""

    task: FinetuningTask
    path: str
    train: Examples
    dev: Variants  # empty where there is none
    data: LabelledDataConfig
    splits_by_exact_text: bool

    def divided(self, inherited: SeenExamples) -> "TrainingSets":
        """`inherited` is what the initial model has seen."""
        task, data, is_exact = self.task, self.data, self.splits_by_exact_text
        counts: dict[str, int] = {}
        if self.dev:
            seen, keep_seen = SeenExamples.of(task, self.train.rows) | inherited, data.keep_seen or is_exact
            unseen = {
                variant: without_seen(
                    examples, seen.trained_on(examples.rows, task), task.benchmark, keep_seen
                )
                for variant, examples in self.dev.items()
            }
            counts = next(iter(unseen.values())).counts
            if all(part.examples.rows for part in unseen.values()):
                return TrainingSets(
                    self, self.train, {v: part.examples for v, part in unseen.items()}, counts
                )
            logger.warning("nothing is left of the dev set. To score it all the same, pass %s.", KEEP_SEEN)
        if is_exact:
            train, dev = upgrade.exact_text_split(self.train, task, data.dev_share)
            return TrainingSets(self, train, {"": dev}, counts)
        must_train = SeenExamples() if data.keep_seen else inherited
        is_seen_N, fold_N = must_train.trained_on(self.train.rows, task), None
        if task.folds and len(self.train.rows) <= FEW_EXAMPLES:
            fold_N = checked_folds(self.train, task, task.folds, is_seen_N)
            train, dev = self.train, where(self.train, fold_N >= 0)
        else:
            train, dev = make_dev_split(self.train, task, data.dev_share, is_seen_N)
        counts |= without_seen(dev, inherited.trained_on(dev.rows, task), task.benchmark, True).counts
        return TrainingSets(self, train, {"": dev}, counts, fold_N)


class TrainingSets(NamedTuple):
    read: Sources
    train: Examples
    dev: Variants
    dev_counts: dict[str, int]  # of the dev examples that are also in training
    # Under cross-validation, the fold of each training example, or -1. The dev set is those that have one.
    fold_N: np.ndarray | None = None

    @property
    def task(self) -> FinetuningTask:
        return self.read.task

    @property
    def head(self) -> Head:
        return self.task.head

    @property
    def sources(self) -> list[Examples]:
        return [self.read.train, *self.read.dev.values()]

    @property
    def makes_dev_set(self) -> bool:
        return self.train is not self.read.train

    @property
    def seen_examples(self) -> SeenExamples:
        return SeenExamples.of(self.task, self.train.rows, next(iter(self.dev.values())).rows)

    def for_initial_model(self, inherited: SeenExamples) -> "TrainingSets":
        """For an initial model that has seen these examples."""
        is_seen = any(inherited.trained_on(examples.rows, self.task).any() for examples in self.dev.values())
        if not is_seen or self.read.splits_by_exact_text:
            return self
        logger.info("The initial model was trained on some examples of the dev set, so they count as seen.")
        return self.read.divided(inherited)


def read_split(path: str, split: str, finder: ColumnFinder, labelled: bool) -> Variants:
    return {variant: _read(name, finder, labelled) for variant, name in _find(path, split, finder).items()}


def read_training_sets(
    path: str,
    dev_path: str | None,
    config: TaskConfig,
    data: LabelledDataConfig,
    stored: StoredSets | None = None,
) -> TrainingSets:
    """An existing run keeps its files, columns, head and split."""
    task = task_for(config, None, data)
    (name,) = _find(path, "train", task.column_finder(data)).values()
    stored = stored if stored and stored.task_name == config.name else None
    train = _read_as_stored(name, config, data, stored) or _read(name, task.column_finder(data))
    if stored and train.fingerprint == stored.fingerprint:
        task = task_for(config, stored.head, data)
    else:
        _refuse_more_training_data(path, train, task, data)
        task = fitted_task(task, train)
    _ = task.best_by  # a wrong one is refused before any work
    dev: Variants = {}
    if dev_path or splits.find_split(path, "dev", task.benchmark):
        finder = task.column_finder(data)
        found = _find(dev_path or path, "dev", finder)
        dev = {variant: _read(_stored_shard(file, stored), finder) for variant, file in found.items()}
    for examples in (train, *dev.values()):
        task.targets(examples.rows)  # a wrong label is refused before a model is downloaded
    is_exact = stored is not None and stored.splits_by_exact_text
    return Sources(task, path, train, dev, data, is_exact).divided(SeenExamples())


def _find(path: str, split: str, finder: ColumnFinder) -> dict[str, str]:
    found = splits.require_split(path, split, finder.benchmark)
    if unread := splits.passed_over(path, split, finder.benchmark):
        logger.info("Not part of the %s set: %s.", split, ", ".join(unread))
    return found


def _read(name: str, finder: ColumnFinder, labelled: bool = True) -> Examples:
    return with_label_names(read_examples(name, finder, labelled), finder.benchmark.labels)


def _read_as_stored(
    name: str, config: TaskConfig, data: LabelledDataConfig, stored: StoredSets | None
) -> Examples | None:
    """None if the data is not the run's. The run then refuses it, which is clearer than a missing column."""
    if stored:
        with contextlib.suppress(InputError):
            train = _read(_stored_shard(name, stored), task_for(config, stored.head).column_finder(data))
            return train if train.fingerprint == stored.fingerprint else None
    return None


def _stored_shard(name: str, stored: StoredSets | None) -> str:
    return upgrade.shard_that_was_read(name, stored.paths) if stored and stored.splits_by_exact_text else name


def fitted_task(task: FinetuningTask, examples: Examples, training: bool = True) -> FinetuningTask:
    """With the head that these examples call for."""
    task = task_for(task.config, task.head_for(examples, training), task.data)
    if not (training and task.config.class_weights):
        return task
    head = dataclasses.replace(task.head, weights=tuple(task.class_weights(examples)))
    return dataclasses.replace(task, head=head)


def _refuse_more_training_data(
    path: str, train: Examples, task: FinetuningTask, data: LabelledDataConfig
) -> None:
    """A sample of the training set may lie beside it, or a copy in another form."""
    others = [
        name for name in splits.passed_over(path, "train", task.benchmark) if not splits.joins_splits(name)
    ]
    if not others:
        return
    known = set(example_hashes(example.texts for example in train.rows).tolist())
    finder = task.column_finder(dataclasses.replace(data, skip_bad_records=True))
    for name in others:
        try:
            with _unlogged():
                other = _read(name, finder).rows
        except InputError as error:
            if PurePath(name).suffix == PurePath(train.name).suffix:
                raise InputError(
                    f"{name} may hold more training examples, but cannot be read as {train.name} is. Mend "
                    f"it, move it away, or give one file as --data. {error}"
                ) from error
            logger.info("%s is not trained on, and cannot be read as %s is.", name, train.name)
            continue
        if new := len(set(example_hashes(example.texts for example in other).tolist()) - known):
            raise InputError(
                f"{name} has {new:,} examples that {train.name} lacks. To train on both, name them as parts "
                "of one set (train_part1, train_part2). For one alone, give that file as --data, with --dev."
            )


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    """The readers would announce a file that is only looked into."""
    readers = logging.getLogger("structxl_jax.data")
    level = readers.level
    readers.setLevel(logging.ERROR)
    try:
        yield
    finally:
        readers.setLevel(level)


def with_lengths(config: FinetuneConfig, length: int, answer: int = 0, question: int = 0) -> FinetuneConfig:
    """Fills in the lengths that a config leaves at 0. Answers and questions get at least BERT's limits."""
    task, data = config.task, config.data
    answer = task.max_answer_tokens or max(answer, TaskConfig.max_answer_tokens)
    question = data.question_length or max(question, LabelledDataConfig.question_length)
    data = dataclasses.replace(data, length=data.length or length, question_length=question)
    return dataclasses.replace(config, task=dataclasses.replace(task, max_answer_tokens=answer), data=data)


def with_fitted_lengths(
    config: FinetuneConfig, trained_length: int, task: FinetuningTask, tokenizer: Tokenizer, train: Examples
) -> FinetuneConfig:
    """Fills in the lengths that a config leaves at 0, as the training set needs them."""
    sample = train.rows[:: -(-len(train.rows) // _SAMPLED_EXAMPLES)]
    markers, limit = tokenizer.template_for(config.model).markers, trained_length * _CHARACTERS_A_TOKEN

    def tokens(texts: Sequence[str]) -> int:
        return sum(map(len, tokenizer.encode([text[:limit] for text in texts])))

    length, answer, question = trained_length, 0, 0
    if not config.data.length and length > _LEAST_LENGTH:
        # The longest few are cheaper to read in windows.
        need = _enough_for(
            95, (tokens(texts) + markers(len(texts)) for example in sample for texts in task.texts(example))
        )
        length = min(length, max(_LEAST_LENGTH, 1 << (need - 1).bit_length()))
    if not config.task.max_answer_tokens:
        answer = _enough_for(99, (tokens([gold.text]) for example in sample for gold in example.label[:1]))
    if not config.data.question_length:
        question = _enough_for(100, (tokens(example.texts[1:]) for example in sample))
    if not config.data.length:
        logger.info("The model reads up to %s tokens at once (data.length).", f"{length:,}")
    return with_lengths(config, length, answer, question)


def _enough_for(percent: int, sizes: Iterable[int]) -> int:
    return int(np.percentile(list(sizes) or [0], percent, method="lower"))
