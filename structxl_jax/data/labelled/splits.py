"""Finds a data set's train, dev and test parts, and makes a dev part where there is none."""

import hashlib
import logging
import re
from pathlib import Path

from structxl_jax.data.labelled.benchmarks import Benchmark
from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.data.labelled.in_memory import InMemory
from structxl_jax.data.labelled.pairs import TextPairs
from structxl_jax.data.labelled.records import visible_entries
from structxl_jax.data.labelled.schema import Schema
from structxl_jax.errors import InputError
from structxl_jax.files.faults import Faults
from structxl_jax.files.sources import TFDS_PREFIX, locate
from structxl_jax.files.tfds import tfds_builder

logger = logging.getLogger(__name__)

_SYNONYMS = {"training": "train", "valid": "dev", "validation": "dev", "val": "dev", "testing": "test"}
_SPLITS = {"train", "dev", "test"}
# Official downloads hold a split in several forms. The first of these is taken.
_SUFFIXES = [".jsonl", ".json", ".tsv", ".csv", ".parquet", ".txt", ".conll", ".conllu"]
_FORM = re.compile(rf"({'|'.join(map(re.escape, [*_SUFFIXES, '.gz', '.bz2', '.xz', '.zst']))})+$")


def find_split(data: str, split: str, benchmark: Benchmark) -> dict[str, str]:
    """The split's file or folder, under the name of each variant that it has. Empty if there is none.

    A file, a folder of classes and `tfds:NAME@SPLIT` are no more than they are, which `is_whole` tells.
    """
    parts = _parts(data, benchmark)
    variants = benchmark.variants if split in ("dev", "test") else ()
    found = {variant: _choose(parts, f"{split}_{variant}", benchmark) for variant in variants or [""]}
    return {variant: name for variant, name in found.items() if name}


def is_whole(data: str, benchmark: Benchmark) -> bool:
    return not _parts(data, benchmark)


def require_split(data: str, split: str, benchmark: Benchmark) -> dict[str, str]:
    if is_whole(data, benchmark):
        return {"": data}
    if found := find_split(data, split, benchmark):
        parts = {} if benchmark.folder or benchmark.version else _parts(data, benchmark)
        if unread := [name for name in _named(parts, split) if parts[name] not in found.values()]:
            logger.warning("%s: only one is the %s set. Not read: %s.", data, split, ", ".join(unread))
        return found
    raise InputError(
        f"{data} has no {split} set (it has {', '.join(_parts(data, benchmark))}). Give the file itself"
        + ("." if split == "train" else ", or choose with --config.data.split.")
    )


def _words(name: str) -> set[str]:
    return {_SYNONYMS.get(word, word) for word in re.findall("[a-z]+", name.lower())}


def _parts(data: str, benchmark: Benchmark) -> dict[str, str]:
    """By their own names, the parts that are named after a split."""
    if isinstance(data, InMemory):
        return (
            data.parts
            if any(_words(name) == {"train"} or _words(name) == {"test"} for name in data.parts)
            else {}
        )
    if data.startswith(TFDS_PREFIX):
        name = data.removeprefix(TFDS_PREFIX)
        splits = [] if "@" in name else tfds_builder(name, Faults(data, skip=False)).info.splits
        return {split: f"{data}@{split}" for split in splits}
    path = locate(data)
    if not data or not path.exists():
        raise InputError(f"{data}: no such file or folder. Give a file, a data set's folder or tfds:NAME.")
    if not path.is_dir():
        return {}
    path = path / benchmark.folder if benchmark.folder and (path / benchmark.folder).is_dir() else path
    visible = visible_entries(path)
    entries = [entry for entry in visible if _words(entry.name) & _SPLITS]
    # A class may be called "train", as in car, plane, train. Its folder holds texts and no folders.
    is_class = benchmark.class_folders
    parts = {
        entry.name: str(entry)
        for entry in entries
        if not (is_class and entry.is_dir() and not any(child.is_dir() for child in visible_entries(entry)))
        or (len(entries) > 1 and "test" in _words(entry.name))
    }
    folders = [entry.name for entry in visible if entry.is_dir()]
    if is_class and len(parts) == 1 and len(folders) > 1 and (only := min(parts)) in folders:
        raise InputError(
            f"{parts[only]} could be a set of classes, or one class among {', '.join(folders[:10])}. "
            "Give that folder itself, or rename it."
        )
    return parts


def _named(parts: dict[str, str], split: str) -> list[str]:
    """What a model trains on, such as train_val.csv, is never its dev set."""
    wanted = _words(split)
    return [name for name in parts if wanted <= _words(name) and "train" not in _words(name) - wanted]


def _choose(parts: dict[str, str], split: str, benchmark: Benchmark) -> str | None:
    wanted = _words(split)

    def preference(name: str) -> tuple[bool, bool, int]:
        suffixes = [_SUFFIXES.index(s) for s in Path(name.lower()).suffixes if s in _SUFFIXES]
        is_exact = _words(name.partition(".")[0]) == wanted
        return benchmark.version not in name, not is_exact, min(suffixes, default=len(_SUFFIXES))

    named = sorted(_named(parts, split), key=preference)
    for other in named[1:]:
        is_rival = _FORM.sub("", other.lower()) != _FORM.sub("", named[0].lower())
        if is_rival and preference(other)[:2] == preference(named[0])[:2]:
            raise InputError(
                f"{parts[named[0]]} and {other} could each be the {split.rstrip('_')} set. "
                "Give the file itself, join them, or move one away."
            )
    if named and re.search(r"v\d\.\d", named[0]) and benchmark.version not in named[0]:
        return None
    return parts[named[0]] if named else None


def make_dev_split(examples: Examples, schema: Schema, share: float) -> tuple[Examples, Examples]:
    """Equal texts, a passage's questions and a query's candidates stay together, and each class is shared."""

    def unit(row: Example) -> bytes:
        texts = row.texts[:1] if schema.pair or isinstance(schema, TextPairs) else row.texts
        return hashlib.sha256("\0".join(texts).encode()).digest()

    units = [unit(row) for row in examples.rows]
    strata: dict[str, list[bytes]] = {}
    for key, row in sorted(dict(zip(units, examples.rows, strict=True)).items()):
        strata.setdefault(schema.stratum(row), []).append(key)
    held = {
        key
        for keys in strata.values()
        for key in keys[: min(max(1, round(share * len(keys))), len(keys) - 1)]
    }
    if not held:
        raise InputError(
            f"{examples.name} is too small to spare a dev set. Add examples, or pass --dev FILE."
        )
    train, dev = (
        [r for r, key in zip(examples.rows, units, strict=True) if (key in held) == side]
        for side in (False, True)
    )
    logger.info(
        "There is no dev set, so %s of the %s examples are held out.", f"{len(dev):,}", f"{len(units):,}"
    )
    return examples._replace(rows=train), examples._replace(rows=dev)
