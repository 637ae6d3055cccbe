"""Reads what a search needs: documents with their ids and titles, and queries."""

import os
from collections.abc import Callable, Iterable, Iterator

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.beir import JUDGMENTS, PASSAGE_IDS, QUERY_IDS, part_of
from structxl_jax.data.labelled.document_files import PROSE, files_of, holds_records, read_files
from structxl_jax.data.labelled.examples import Document, Example
from structxl_jax.data.labelled.in_memory import InMemory
from structxl_jax.data.labelled.reader import Unlabelled, read_unlabelled
from structxl_jax.data.labelled.records import Record, ShardedFiles
from structxl_jax.data.labelled.schema import SINGLE_TEXTS, TITLES
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name
from structxl_jax.files.paths import is_remote
from structxl_jax.files.sources import NOT_TEXT, STANDARD_INPUT, TFDS_PREFIX, AnyPath, locate

Flag = Callable[[str], str]


def _only_ids(names: Iterable[str]) -> tuple[str, ...]:
    return ("id", *(name for name in names if name.endswith(("id", "no"))))


class _Documents(Unlabelled):
    usual_texts = (*Unlabelled.usual_texts, ("contents",))
    usual_ids = (*_only_ids(PASSAGE_IDS), *Unlabelled.usual_ids)

    def example(self, plain: Example, record: Record, label_column: str) -> Example:
        """Its group is its title, if that is the first of its texts."""
        example = super().example(plain, record, label_column)
        cell = record.fields.get(find_name(TITLES, list(record.fields)))
        has_title = len(example.texts) > 1 and str(cell).strip() == example.texts[0]
        return example._replace(group=example.texts[0] if has_title else "")


class _Queries(Unlabelled):
    usual_texts = tuple((name,) for name in ("query", "question", *SINGLE_TEXTS, "title"))
    usual_ids = (*_only_ids(QUERY_IDS)[::-1], *Unlabelled.usual_ids)

    def key_for_unread(self, name: str, cells: object) -> str:
        """Queries often come with their answers."""
        return ""


def read_queries(name: str, data: LabelledDataConfig, flag: Flag) -> list[Document]:
    _path_of(name, " To search for those words, give them as --query.")
    return list(_documents(read_unlabelled(name, data, flag, _Queries()), flag))


def read_corpus(name: str, data: LabelledDataConfig, flag: Flag) -> Iterator[Document]:
    """A table's rows, a file's lines, a BEIR folder's corpus, or each file under a folder."""
    if (path := _path_of(name)) and path.is_dir() and (path / JUDGMENTS).is_dir():
        name = str(path := part_of(path, "corpus"))
    if path and path.is_dir():
        files = files_of(name)
        shards = [file for file in files if not NOT_TEXT.fullmatch(file.name)]
        if not shards or not all(holds_records(file, data.encoding) for file in shards):
            return read_files(path, files, data.encoding, flag)
        name = ShardedFiles(name, list(map(str, shards)))
    elif path and path.suffix.lower() in PROSE and data.format == "auto":
        return read_files(path.parent, [path], data.encoding, flag)
    return _documents(read_unlabelled(name, data, flag, _Documents()), flag)


def _path_of(name: str, hint: str = "") -> AnyPath | None:
    if isinstance(name, InMemory) or name.startswith(TFDS_PREFIX) or name == STANDARD_INPUT:
        return None
    if not is_remote(name) and not os.path.lexists(name):
        raise InputError(f"{name}: no such file or folder. Check the path.{hint}")
    return locate(name)


def _documents(examples: Iterable[Example], flag: Flag) -> Iterator[Document]:
    taken = set[str]()
    for example in examples:
        if (key := str(example.id)) in taken or not key:
            raise InputError(
                f'{example.place}: the id "{key:.40}" is empty or taken. Give each row its own, or name '
                f"another column with {flag('id_column')}NAME."
            )
        taken.add(key)
        yield Document(key, example.group, " ".join(example.texts).strip())
