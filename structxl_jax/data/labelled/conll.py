"""CoNLL columns and CoNLL-U: a word a line, and a blank line after each sentence."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from structxl_jax.data.labelled.conll_layout import DOCUMENT_START, WIDE, Layout, cells_of, find_layout
from structxl_jax.data.labelled.entities import TAGS, WORDS
from structxl_jax.data.labelled.tag_schemes import is_scheme_tag
from structxl_jax.data.labelled.word_rows import MAX_SENTENCE_CHARACTERS, MAX_SENTENCE_WORDS, TOO_LONG
from structxl_jax.files.faults import Faults
from structxl_jax.files.lines import Line
from structxl_jax.files.names import find_name
from structxl_jax.files.records import TableRow

_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's contractions and empty nodes
_COMMENT = re.compile(r"# +(.*=.*\w|(id|text|sent_?id|newdoc|newpar|source)\b)")
_NOT_IN_A_CELL = re.compile(r"[\s\0-\x1f\ufeff]")


def conll_records(
    head: Sequence[Line], lines: Iterable[Line], faults: Faults, known_tags: Collection[str] | None = None
) -> Iterator[tuple[int, TableRow]] | None:
    """A record for each sentence, with a list for each column. None if the file is in another format."""
    layout = find_layout(head, faults.source, known_tags)
    return layout and ((number, _record(rows, layout)) for number, rows in _sentences(lines, layout, faults))


def _sentences(
    lines: Iterable[Line], layout: Layout, faults: Faults
) -> Iterator[tuple[int, list[list[str]]]]:
    rows: list[list[str]] = []
    first, size, is_whole = 0, 0, True
    for number, line in lines:
        if len(rows) > MAX_SENTENCE_WORDS or size + len(line) > MAX_SENTENCE_CHARACTERS:
            raise faults.error(first if rows else number, TOO_LONG, "Put a blank line after each sentence")
        cells = cells_of(line, layout.separator, layout.is_quoted) if line.strip() else []
        cells = cells if any(cells) else []
        if cells and (cells == layout.header or _is_comment(line, cells, layout, is_first=not rows)):
            continue
        is_break = not cells or DOCUMENT_START in (cells[0], *cells[layout.words or 0 :][:1])
        if is_break or (rows and _starts_sentence(rows[-1], cells, layout)):
            if rows and is_whole:
                yield first, rows
            rows, size, is_whole = [], 0, True
        if is_break:
            continue
        if not _has_width(cells, rows, layout):
            cause = (
                f"{len(cells)} columns, where the other lines have {len(rows[0]) if rows else layout.width}"
            )
            faults.bad_record(number, cause, "Give each word a line with all its columns")
            is_whole = False
        elif not (
            layout.names and layout.is_numbered and not layout.header and _NOT_A_WORD.fullmatch(cells[0])
        ):
            first = first if rows else number
            rows.append(cells)
            size += len(line)
    if rows and is_whole:
        yield first, rows


def _has_width(cells: Sequence[str], rows: Sequence[Sequence[str]], layout: Layout) -> bool:
    if layout.width > WIDE and not layout.names:
        return len(cells) == len(rows[0]) if rows else len(cells) > WIDE
    return len(cells) == layout.width


def _is_comment(line: str, cells: Sequence[str], layout: Layout, is_first: bool) -> bool:
    """A word may be `#`, or begin with it."""
    if not line.startswith("#"):
        return False
    if layout.is_numbered or cells[0].startswith("# "):
        return True
    if len(cells) != layout.width:
        return is_first or bool(_COMMENT.match(line))
    if layout.has_scheme and layout.tags is not None:
        return line.startswith("# ") and is_first and not is_scheme_tag(cells[layout.tags])
    return bool(_COMMENT.match(line))


def _starts_sentence(before: Sequence[str], cells: Sequence[str], layout: Layout) -> bool:
    if layout.sentence_mark == "count":
        return (cells[0] in ("0", "1") and before[0] != "0") or cells[0] == before[0]
    return layout.sentence_mark == "id" and cells[0] != before[0]


def _record(rows: Sequence[Sequence[str]], layout: Layout) -> TableRow:
    """Each column by its number and its name. Without `words` or `tags`, the user is asked to name one."""
    columns = [list(column) for column in zip(*rows, strict=True)]
    usual = {WORDS: layout.words, TAGS: layout.tags}
    if layout.tags == layout.width - 1 and layout.width > WIDE and not layout.names:
        usual[TAGS] = len(columns) - 1
    named = {name: index for index, name in enumerate(layout.names) if not find_name([name], ["id"])}
    if layout.tags is None:  # or the reader would take the parts of speech
        named = {name: index for name, index in named.items() if name != "upos"}
    numbered = {str(index + 1): index for index in range(len(columns))}
    indices = {name: index for name, index in usual.items() if index is not None}
    indices |= {name: index for name, index in (named | numbered).items() if name not in indices}
    return TableRow({name: columns[index] for name, index in indices.items() if index < len(columns)})


def as_cell(word: str) -> str:
    """A word as `conll_text` writes it, so that it is read back as one."""
    return "_" + word if word in ("", DOCUMENT_START) else _NOT_IN_A_CELL.sub("_", word)


def conll_text(sentences: Iterable[tuple[Sequence[str], Sequence[str]]]) -> str:
    """From each one's words and tags."""
    return "".join(
        "".join(f"{as_cell(word)}\t{tag}\n" for word, tag in zip(words, tags, strict=True)) + "\n"
        for words, tags in sentences
    )
