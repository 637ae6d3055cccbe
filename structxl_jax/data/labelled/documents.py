"""Reads what a search needs: documents with their ids and titles, and queries."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.beir import PASSAGE_IDS, QUERY_IDS
from structxl_jax.data.labelled.examples import Document, Example
from structxl_jax.data.labelled.in_memory import InMemory
from structxl_jax.data.labelled.reader import Unlabelled, read_unlabelled
from structxl_jax.data.labelled.records import Reading, Record, ShardedFiles, open_text, visible_entries
from structxl_jax.data.labelled.schema import SINGLE_TEXTS, TITLES
from structxl_jax.errors import InputError, plural
from structxl_jax.files.formats import detect_markup
from structxl_jax.files.lines import BinaryFile
from structxl_jax.files.names import find_name
from structxl_jax.files.sources import NOT_TEXT, TFDS_PREFIX, AnyPath, documents_under, locate
from structxl_jax.text.corpus.markup import read_pages
from structxl_jax.text.documents import ends_sentence

logger = logging.getLogger(__name__)

Flag = Callable[[str], str]

_RECORDS = {".jsonl", ".ndjson", ".parquet", ".csv", ".tsv"}
_LONGEST_TITLE = 120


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
    if not isinstance(name, InMemory) and not name.startswith(TFDS_PREFIX) and locate(name).is_dir():
        corpus = [file for file in visible_entries(locate(name)) if file.name.lower().startswith("corpus.")]
        files = [*filter(_holds_records, corpus)][:1] or documents_under(name)
        shards = [file for file in files if not NOT_TEXT.fullmatch(file.name)]
        if not shards or not all(map(_holds_records, shards)):
            return _read_files(name, files, data, flag)
        name = ShardedFiles(name, list(map(str, shards)))
    return _documents(read_unlabelled(name, data, flag, _Documents()), flag)


def _holds_records(file: AnyPath) -> bool:
    return not _RECORDS.isdisjoint(_suffixes(file))


def _suffixes(file: AnyPath) -> list[str]:
    return PurePath(file.name.lower()).suffixes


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


def _read_files(
    name: str, files: Iterable[AnyPath], data: LabelledDataConfig, flag: Flag
) -> Iterator[Document]:
    reading, count, binary = Reading(lambda _: 0, data.encoding, flag=flag), 0, []
    for file in files:
        try:
            text = _text_of(file, reading)
        except BinaryFile:
            binary.append(str(file))
            continue
        count += 1
        first, _, rest = text.partition("\n")
        is_title = rest and len(first) <= _LONGEST_TITLE and (first[:1] == "#" or not ends_sentence(first))
        title = first.strip("#=- \t") if is_title else ""
        yield Document(file.relative_to(locate(name)).as_posix(), title, text)
    if binary:
        logger.warning(
            "files that hold no plain text, such as %s, are left out (%s in all). Save any PDF or Word "
            "document as text first.",
            *(binary[0], f"{len(binary):,}"),
        )
    if not count:
        raise InputError(f"{name} holds no text files. Give a folder of them, or a table.")
    logger.info("Read %s from %s: each file is one.", plural(count, "document"), name)


def _text_of(file: AnyPath, reading: Reading) -> str:
    with open_text(str(file), reading) as (opened, faults):
        if opened.head and detect_markup(opened.head, _suffixes(file)) == "html":
            pages = (page.paragraphs() for page in read_pages(opened.lines, faults))
            return "\n".join(itertools.chain.from_iterable(pages))
        return "\n".join(line for _, line in opened.lines).strip()
