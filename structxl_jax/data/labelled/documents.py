"""Reads what a search needs: documents with their ids and titles, and queries."""

from collections.abc import Callable, Iterable, Iterator

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.beir import JUDGMENTS, PASSAGE_IDS, QUERY_IDS, part_of
from structxl_jax.data.labelled.document_files import read_files, suffixes_of
from structxl_jax.data.labelled.examples import Document, Example
from structxl_jax.data.labelled.in_memory import InMemory
from structxl_jax.data.labelled.reader import Unlabelled, read_unlabelled
from structxl_jax.data.labelled.records import Record, ShardedFiles
from structxl_jax.data.labelled.schema import SINGLE_TEXTS, TITLES
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name
from structxl_jax.files.sources import NOT_TEXT, TFDS_PREFIX, documents_under, locate

Flag = Callable[[str], str]

_RECORDS = {".jsonl", ".ndjson", ".parquet", ".csv", ".tsv"}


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
    return list(_documents(read_unlabelled(name, data, flag, _Queries()), flag))


def read_corpus(name: str, data: LabelledDataConfig, flag: Flag) -> Iterator[Document]:
    """A table's rows, a file's lines, a BEIR folder's corpus, or each file under a folder."""
    if _is_folder(name) and (locate(name) / JUDGMENTS).is_dir():
        name = str(part_of(locate(name), "corpus"))
    if _is_folder(name):
        files = documents_under(name)
        shards = [file for file in files if not NOT_TEXT.fullmatch(file.name)]
        if not shards or any(_RECORDS.isdisjoint(suffixes_of(file)) for file in shards):
            return read_files(name, files, data.encoding, flag)
        name = ShardedFiles(name, list(map(str, shards)))
    return _documents(read_unlabelled(name, data, flag, _Documents()), flag)


def _is_folder(name: str) -> bool:
    return not isinstance(name, InMemory) and not name.startswith(TFDS_PREFIX) and locate(name).is_dir()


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
