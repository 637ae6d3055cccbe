"""Reads each file of a folder as one document, whose id is its path in the folder."""

import html
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath

from structxl_jax.data.labelled.examples import Document
from structxl_jax.data.labelled.records import Reading, config_flag, open_text
from structxl_jax.errors import InputError, plural
from structxl_jax.files.formats import detect_format, detect_markup
from structxl_jax.files.lines import as_unicode, require_encoding
from structxl_jax.files.sources import AnyPath, documents_under, locate
from structxl_jax.text.corpus.markup import read_pages
from structxl_jax.text.documents import collapse_spaces, ends_sentence

logger = logging.getLogger(__name__)

PROSE = {".md", ".markdown", ".rst", ".html", ".htm"}
_RECORDS = {".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv"}
_LONGEST_TITLE, _LONGEST_HEADING = 120, 300  # a heading is marked as one, by # or by a blank line after it
_PAGE_TITLE = re.compile(r"<title\b[^<>]*>([^<]*)</title>", re.IGNORECASE)
_FRONT_MATTER = re.compile(r"---\n((?:.*\n){1,100}?)---\n")
_NAMED_FAULTS = 3


def files_of(folder: str) -> list[AnyPath]:
    """Without the scripts and styles that a browser saves beside a page, and without installed packages."""
    files, top = documents_under(folder), locate(folder)
    assets = {f"{file.stem}_files" for file in files if file.suffix.lower() in (".html", ".htm")}
    assets.add("node_modules")
    return [file for file in files if assets.isdisjoint(file.relative_to(top).parts[:-1])]


def holds_records(file: AnyPath, encoding: str) -> bool:
    """JSON lines often come without a suffix."""
    if file.suffix:
        return not _RECORDS.isdisjoint(_suffixes_of(file)[-2:])
    try:
        with open_text(str(file), Reading(lambda _: 0, encoding)) as (opened, _):
            return bool(opened.head) and detect_format(opened.head, (), lambda: None) == "jsonl"
    except InputError:  # `read_files` says why
        return False


def read_files(
    folder: AnyPath,
    files: Iterable[AnyPath],
    encoding: str,
    flag: Callable[[str], str] = config_flag,
    quiet: bool = False,
) -> Iterator[Document]:
    """One file that is no text does not stop a search in the others. `quiet` is for a second pass."""
    require_encoding(encoding or "utf-8", flag)
    reading, count, faults = Reading(lambda _: 0, encoding, flag=flag), 0, []
    for file in files:
        try:
            title, text = _title_and_text(file, reading)
        except InputError as fault:
            faults.append(str(fault))
            continue
        count += 1
        yield Document(as_unicode(file.relative_to(folder).as_posix()), title, text)
    if not count:
        raise InputError(
            faults[0] if faults else f"{folder} holds no files. Give a folder of texts, or a table."
        )
    if not quiet:
        logger.info("Read %s from %s: each file is one.", plural(count, "document"), folder)
    if faults and not quiet:
        named = "".join(f"\n  {fault}" for fault in faults[:_NAMED_FAULTS])
        more = f"\n  And {len(faults) - _NAMED_FAULTS:,} more." * (len(faults) > _NAMED_FAULTS)
        logger.warning("left out %s that could not be read:%s%s", plural(len(faults), "file"), named, more)


def _suffixes_of(file: AnyPath) -> list[str]:
    return PurePath(file.name.lower()).suffixes


def _title_and_text(file: AnyPath, reading: Reading) -> tuple[str, str]:
    with open_text(str(file), reading) as (opened, faults):
        lines, title = list(opened.lines), ""
        text = "\n".join(line for _, line in lines).strip()
        if text.startswith("{\\rtf"):
            raise faults.error(None, "rich text, not plain text", "Save it as text")
        if opened.head and detect_markup(opened.head, _suffixes_of(file)) == "html":
            title = html.unescape(found[1]) if (found := _PAGE_TITLE.search(text)) else ""
            text = "\n".join(line for page in read_pages(lines, faults) for line in page.paragraphs())
        elif matter := _FRONT_MATTER.match(text):
            title = "".join(re.findall(r"(?m)^title:(.*)", matter[1])[:1]).strip("\"' ")
            text = text[matter.end() :].strip()
    if not title.strip() and (heading := _heading_of(text)):
        return heading, text
    name = " ".join(re.split(r"[-_\s]+", as_unicode(file.stem)))
    title = collapse_spaces(title) or (name if text and re.search(r"[^\W\d]{2}", name) else "")
    return title, f"{title}\n\n{text}".strip()


def _heading_of(text: str) -> str:
    first, _, rest = text.partition("\n")
    is_marked = len(first) <= _LONGEST_HEADING and (first.startswith("#") or rest.startswith("\n"))
    is_short = len(first) <= _LONGEST_TITLE and not ends_sentence(first)
    return first.strip("#=- \t") if rest and (is_marked or is_short) and not first.startswith("#!") else ""
