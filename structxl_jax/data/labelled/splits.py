"""Finds a data set's train, dev and test parts."""

import re
from pathlib import Path

from structxl_jax.data.labelled.benchmarks import Benchmark
from structxl_jax.data.labelled.in_memory import InMemory
from structxl_jax.data.labelled.records import ShardedFiles, visible_entries
from structxl_jax.errors import InputError
from structxl_jax.files.faults import Faults
from structxl_jax.files.names import words_in
from structxl_jax.files.sources import TFDS_PREFIX, locate
from structxl_jax.files.tfds import tfds_builder

TEST_PREFIX = "test_"  # of a score on the test set, among those on the dev set
_SYNONYMS = {
    "training": "train",
    "trainset": "train",
    "valid": "dev",
    "validation": "dev",
    "val": "dev",
    "testing": "test",
}
_SPLITS = {"train", "dev", "test"}
# Official downloads hold a split in several forms. The first of these is taken.
_SUFFIXES = [".jsonl", ".json", ".tsv", ".csv", ".parquet", ".txt", ".conll", ".conllu"]
_FORM = re.compile(rf"({'|'.join(map(re.escape, [*_SUFFIXES, '.gz', '.bz2', '.xz', '.zst']))})+$")
# train-00001-of-00004 as on the hub, or train_part2. Not train_5, which may be a sample of that size.
_SHARD = re.compile(
    r"[-_. ]\d+[-_]of[-_](?P<count>\d+)(-[0-9a-f]{8,})?|[-_. ]?(part|shard|chunk|batch)[-_. ]?\d+",
    re.IGNORECASE,
)
_MORE = re.compile(r"(part\d*|extra|more|additional)([-_ ]?data)?[-_ ]?\d*\.\w+(\.\w+)?", re.IGNORECASE)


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
        return found
    raise InputError(
        f"{data} has no {split} set (it has {', '.join(_parts(data, benchmark))}). Give the file itself"
        + ("." if split == "train" else ", or choose with --config.data.split.")
    )


def files_of(name: str) -> list[str]:
    return list(name.parts) if isinstance(name, ShardedFiles) else [name]


def passed_over(data: str, split: str, benchmark: Benchmark) -> list[str]:
    """The parts that are named after this split, and are not the ones that are read."""
    if benchmark.is_published and benchmark.folder:  # its download holds the files that it was made from
        return []
    parts = _parts(data, benchmark)
    read = [file for name in find_split(data, split, benchmark).values() for file in files_of(name)]
    more = [name for name in parts if split == "train" and _MORE.fullmatch(name)]
    return [
        parts[name]
        for name in [*_named(parts, split), *more]
        if parts[name] not in read and not (benchmark.version and _is_another_version(name, benchmark))
    ]


def joins_splits(part: str) -> bool:
    """As train_val.csv does."""
    return len(_words(Path(part).name) & _SPLITS) > 1


def _words(name: str) -> set[str]:
    return {_SYNONYMS.get(word, word) for word in words_in(_SHARD.sub("", name))}


def _parts(data: str, benchmark: Benchmark) -> dict[str, str]:
    """By their own names, the parts that are named after a split."""
    if isinstance(data, InMemory):
        # A column may well be called "val".
        telling = _SPLITS if data.holds_tables else {"train", "test"}
        return data.parts if any(_words(name) == {split} for name in data.parts for split in telling) else {}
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
    entries += [entry for entry in visible if entries and _MORE.fullmatch(entry.name)]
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


def _stem(name: str) -> str:
    """The same for a set's shards, and for its copies in other forms."""
    return _FORM.sub("", _SHARD.sub("", name.lower()))


def _choose(parts: dict[str, str], split: str, benchmark: Benchmark) -> str | None:
    wanted = _words(split)

    def preference(name: str) -> tuple[bool, bool, bool, int]:
        suffixes = [_SUFFIXES.index(s) for s in Path(name.lower()).suffixes if s in _SUFFIXES]
        is_exact = _words(name.partition(".")[0]) == wanted
        # What stands beside a plain train.csv is told from it by its examples, in tasks/sets.py.
        is_plain = _stem(name) in ("train", "training")
        return (
            benchmark.version not in name,
            not is_exact,
            not is_plain,
            min(suffixes, default=len(_SUFFIXES)),
        )

    if not (named := sorted(_named(parts, split), key=lambda name: (preference(name), len(name)))):
        return None
    first = named[0]
    for other in named[1:]:
        if _stem(other) != _stem(first) and preference(other)[:3] == preference(first)[:3]:
            raise InputError(
                f"{parts[first]} and {other} could each be the {split.rstrip('_')} set. "
                "Give the file itself, join them, or move one away."
            )
    if _is_another_version(first, benchmark):
        return None
    # Each shard in its preferred form.
    forms = {_FORM.sub("", name.lower()): name for name in reversed(named) if _stem(name) == _stem(first)}
    shards = sorted(forms.values(), key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
    _require_all_shards(parts[first], shards)
    if len(shards) == 1:
        return parts[first]
    return ShardedFiles(f"{parts[shards[0]]} and {len(shards) - 1} more", [parts[name] for name in shards])


def _is_another_version(name: str, benchmark: Benchmark) -> bool:
    return bool(re.search(r"v\d\.\d", name)) and benchmark.version not in name


def _require_all_shards(place: str, names: list[str]) -> None:
    counts = {int(found["count"] or 0) for name in names if (found := _SHARD.search(name))}
    if counts - {0} and counts != {len(names)}:
        raise InputError(
            f"{place}: its set is named as having {max(counts)} shards, and {len(names)} files of it are "
            "there. Keep all of one download in the folder, or give a file itself."
        )
