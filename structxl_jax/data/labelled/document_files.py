"""Reads each file of a folder as one document, whose id is its path in the folder."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath

from structxl_jax.data.labelled.examples import Document
from structxl_jax.data.labelled.records import Reading, config_flag, open_text
from structxl_jax.errors import InputError, plural
from structxl_jax.files.formats import detect_markup
from structxl_jax.files.lines import BinaryFile, as_unicode, require_encoding
from structxl_jax.files.sources import AnyPath, locate
from structxl_jax.text.corpus.markup import read_pages
from structxl_jax.text.documents import ends_sentence

logger = logging.getLogger(__name__)

_LONGEST_TITLE, _LONGEST_HEADING = 120, 300  # a heading is marked as one, by # or by a blank line after it


def read_files(
    folder: str,
    files: Iterable[AnyPath],
    encoding: str,
    flag: Callable[[str], str] = config_flag,
    quiet: bool = False,
) -> Iterator[Document]:
    """`quiet` is for a second pass."""
    require_encoding(encoding or "utf-8", flag)
    reading, count, binary = Reading(lambda _: 0, encoding, flag=flag), 0, []
    for file in files:
        try:
            text = _text_of(file, reading)
        except BinaryFile:
            binary.append(str(file))
            continue
        count += 1
        yield Document(as_unicode(file.relative_to(locate(folder)).as_posix()), _title_of(text), text)
    if binary and not quiet:
        logger.warning(
            "files that hold no plain text, such as %s, are left out (%s in all). Save any PDF or Word "
            "document as text first.",
            *(binary[0], f"{len(binary):,}"),
        )
    if not count:
        raise InputError(f"{folder} holds no text files. Give a folder of them, or a table.")
    if not quiet:
        logger.info("Read %s from %s: each file is one.", plural(count, "document"), folder)


def suffixes_of(file: AnyPath) -> list[str]:
    return PurePath(file.name.lower()).suffixes


def _text_of(file: AnyPath, reading: Reading) -> str:
    with open_text(str(file), reading) as (opened, faults):
        if opened.head and detect_markup(opened.head, suffixes_of(file)) == "html":
            pages = (page.paragraphs() for page in read_pages(opened.lines, faults))
            return "\n".join(itertools.chain.from_iterable(pages))
        return "\n".join(line for _, line in opened.lines).strip()


def _title_of(text: str) -> str:
    first, _, rest = text.partition("\n")
    is_heading = len(first) <= _LONGEST_HEADING and (first.startswith("#") or rest.startswith("\n"))
    is_title = len(first) <= _LONGEST_TITLE and not ends_sentence(first)
    return first.strip("#=- \t") if rest and (is_heading or is_title) else ""
