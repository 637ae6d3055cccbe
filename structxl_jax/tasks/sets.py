"""The sets that a command names, read, with no example both in training and in the dev set."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled import splits
from structxl_jax.data.labelled.class_names import with_label_names
from structxl_jax.data.labelled.columns import ColumnFinder
from structxl_jax.data.labelled.dev_split import exact_text_split, make_dev_split
from structxl_jax.data.labelled.examples import Examples, Head
from structxl_jax.data.labelled.reader import read_examples
from structxl_jax.data.labelled.row_hashes import KEEP_SEEN, SeenRows, row_hashes, without_seen
from structxl_jax.errors import InputError
from structxl_jax.tasks.kinds import Kind, kind_for

logger = logging.getLogger(__name__)

Variants = dict[str, Examples]  # the first is the main one


class StoredSets(NamedTuple):
    """What a run that has begun says of its data."""

    task: str
    head: Head
    fingerprint: str  # of its training set
    paths: Sequence[str]
    splits_by_exact_text: bool


@dataclasses.dataclass(frozen=True)
class Sources:
    """The sets as they were read, before any example was held out or left out."""

    kind: Kind
    path: str
    train: Examples
    dev: Variants  # empty where there is none
    data: LabelledDataConfig
    splits_by_exact_text: bool

    def divided(self, inherited: SeenRows) -> "TrainingSets":
        """`inherited` is what the initial model has seen."""
        kind, data, is_exact = self.kind, self.data, self.splits_by_exact_text
        counts: dict[str, int] = {}
        if self.dev:
            seen, keep_seen = SeenRows.of(kind, self.train.rows) | inherited, data.keep_seen or is_exact
            unseen = {
                variant: without_seen(own, seen.trained_on(own.rows, kind), kind.benchmark, keep_seen)
                for variant, own in self.dev.items()
            }
            counts = next(iter(unseen.values())).counts
            if all(own.examples.rows for own in unseen.values()):
                return TrainingSets(self, self.train, {v: own.examples for v, own in unseen.items()}, counts)
            logger.warning("nothing is left of the dev set. To score it all the same, pass %s.", KEEP_SEEN)
        if is_exact:
            train, dev = exact_text_split(self.train, kind, data.dev_share)
            return TrainingSets(self, train, {"": dev}, counts)
        must_train = SeenRows() if data.keep_seen else inherited
        train, dev = make_dev_split(
            self.train, kind, data.dev_share, must_train.trained_on(self.train.rows, kind)
        )
        counts |= without_seen(dev, inherited.trained_on(dev.rows, kind), kind.benchmark, True).counts
        return TrainingSets(self, train, {"": dev}, counts)


class TrainingSets(NamedTuple):
    read: Sources
    train: Examples
    dev: Variants
    dev_counts: dict[str, int]  # of the dev set's examples that training has

    @property
    def kind(self) -> Kind:
        return self.read.kind

    @property
    def head(self) -> Head:
        return self.kind.head

    @property
    def sources(self) -> list[Examples]:
        return [self.read.train, *self.read.dev.values()]

    @property
    def makes_dev_set(self) -> bool:
        return self.train is not self.read.train

    @property
    def seen_rows(self) -> SeenRows:
        return SeenRows.of(self.kind, self.train.rows, next(iter(self.dev.values())).rows)

    def after(self, inherited: SeenRows) -> "TrainingSets":
        """For an initial model that has seen these rows."""
        is_seen = any(inherited.trained_on(own.rows, self.kind).any() for own in self.dev.values())
        if not is_seen or self.read.splits_by_exact_text:
            return self
        logger.info("The initial model was trained on examples of that dev set, which count as training's.")
        return self.read.divided(inherited)


def read_split(path: str, split: str, finder: ColumnFinder, labelled: bool) -> Variants:
    return {variant: _read(name, finder, labelled) for variant, name in _find(path, split, finder).items()}


def read_training_sets(
    path: str,
    dev_path: str | None,
    task: TaskConfig,
    data: LabelledDataConfig,
    stored: StoredSets | None = None,
) -> TrainingSets:
    """A run that has begun keeps its files, columns, head and split."""
    kind = kind_for(task)
    (name,) = _find(path, "train", kind.column_finder(data)).values()
    stored = stored if stored and stored.task == task.name else None
    train = _read_as_begun(name, task, data, stored) or _read(name, kind.column_finder(data))
    if stored and train.fingerprint == stored.fingerprint:
        kind = kind_for(task, stored.head)
    else:
        _refuse_more_training_data(path, train, kind, data)
        kind = _fitted_kind(kind, train, task)
    kind.best_by(task)
    dev: Variants = {}
    if dev_path or splits.find_split(path, "dev", kind.benchmark):
        finder = kind.column_finder(data)
        found = _find(dev_path or path, "dev", finder)
        dev = {variant: _read(_shard_as_begun(own, stored), finder) for variant, own in found.items()}
    for examples in (train, *dev.values()):
        kind.targets(examples.rows)  # a wrong label is refused before a model is downloaded
    is_exact = stored is not None and stored.splits_by_exact_text
    return Sources(kind, path, train, dev, data, is_exact).divided(SeenRows())


def _find(path: str, split: str, finder: ColumnFinder) -> dict[str, str]:
    found = splits.require_split(path, split, finder.benchmark)
    if unread := splits.passed_over(path, split, finder.benchmark):
        logger.info("Not part of the %s set: %s.", split, ", ".join(unread))
    return found


def _read(name: str, finder: ColumnFinder, labelled: bool = True) -> Examples:
    return with_label_names(read_examples(name, finder, labelled), finder.benchmark.labels)


def _read_as_begun(
    name: str, task: TaskConfig, data: LabelledDataConfig, stored: StoredSets | None
) -> Examples | None:
    """None for other data, which the run refuses more clearly than a complaint of a column would."""
    if stored:
        with contextlib.suppress(InputError):
            train = _read(_shard_as_begun(name, stored), kind_for(task, stored.head).column_finder(data))
            return train if train.fingerprint == stored.fingerprint else None
    return None


def _shard_as_begun(name: str, stored: StoredSets | None) -> str:
    """Of several shards, a run may have begun with one."""
    begun = {PurePath(path).name for path in stored.paths} if stored and stored.splits_by_exact_text else ()
    return next((file for file in splits.files_of(name) if PurePath(file).name in begun), name)


def _fitted_kind(kind: Kind, train: Examples, task: TaskConfig) -> Kind:
    kind = kind_for(task, kind.head_for(train, task.target))
    if not task.class_weights:
        return kind
    weights = tuple(kind.class_weights(train, task.class_weights))
    return kind_for(task, dataclasses.replace(kind.head, weights=weights))


def _refuse_more_training_data(path: str, train: Examples, kind: Kind, data: LabelledDataConfig) -> None:
    """A sample of the training set may lie beside it, or a copy in another form."""
    others = [
        own for own in splits.passed_over(path, "train", kind.benchmark) if not splits.joins_splits(own)
    ]
    if not others:
        return
    known = set(row_hashes(row.texts for row in train.rows).tolist())
    finder = kind.column_finder(dataclasses.replace(data, skip_bad_records=True))
    for name in others:
        try:
            with _unlogged():
                rows = _read(name, finder).rows
        except InputError as error:
            if PurePath(name).suffix == PurePath(train.name).suffix:
                raise InputError(
                    f"{name} may hold more training examples, but cannot be read as {train.name} is. Mend "
                    f"it, move it away, or give one file as --data. {error}"
                ) from error
            logger.info("%s is not trained on, and cannot be read as %s is.", name, train.name)
            continue
        if new := len(set(row_hashes(row.texts for row in rows).tolist()) - known):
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
