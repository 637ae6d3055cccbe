"""Tells from a file's first lines whether it is CoNLL columns, and which hold the words and the tags."""

import collections
import csv
import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from structxl_jax.data.labelled.entities import (
    DOCUMENT_HEADERS,
    OUTSIDE,
    PARTS_OF_SPEECH,
    SENTENCE_HEADERS,
    SPAN_COLUMNS,
    TAG_HEADERS,
    WORD_HEADERS,
    split_tag,
)
from structxl_jax.data.labelled.tag_schemes import is_scheme_tag, marks_entities
from structxl_jax.files.lines import Line
from structxl_jax.files.names import find_name

DOCUMENT_START = "-DOCSTART-"
WIDE = 10  # CoNLL-U's columns. Those of CoNLL-2009 and OntoNotes are more, and differ between sentences.
_NAMED = re.compile(r"\.(conll\w*|cupt|io[be]s?\d?|bio(es)?|bilou|biluo|bme(s|wo))(\.\w+)?$", re.IGNORECASE)
_UNIVERSAL = ("number", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_GLOBAL_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.*)")
_NUMBERING = re.compile(r"\d+([-.:_]\d+)*")
_NUMBER = re.compile(r"[-+]?\d*\.?\d+(e-\d+)?")
_NO_ROW = re.compile(rf"#[ \t]|{DOCUMENT_START}")
_QUOTED_END = re.compile(r'\s"[^"\s]+"\s*$')
_DELIMITERS = (",", ";", "|")
_LONGEST_LINE = 10_000
_WORDS = (*WORD_HEADERS, "text")
_HEADER_LINES = 10  # a title may stand above a table

Column = Sequence[str]
Neighbours = Sequence[tuple[Sequence[str], Sequence[str]]]  # the cells of two words in a row


class Layout(NamedTuple):
    """Columns count from 0, and are None where the file does not show which is meant."""

    width: int
    words: int | None
    tags: int | None
    names: Sequence[str]
    is_numbered: bool  # whether the first column holds numbers or ids
    has_scheme: bool
    sentence_mark: str  # without blank lines: "id" or "count", as the first column tells sentences apart
    separator: str | None = None
    header: Sequence[str] = ()
    is_quoted: bool = False


def cells_of(line: str, separator: str | None, is_quoted: bool = False) -> list[str]:
    """A word may be a no-break space."""
    if separator in _DELIMITERS:
        return [
            cell.strip(" ") for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]
    line = line.rstrip(" \t")
    cells = [cell.strip(" ") for cell in line.split(separator)] if separator else re.findall("[^ \t]+", line)
    return [re.sub(r'^"(.*)"$', r"\1", cell).replace('""', '"') for cell in cells] if is_quoted else cells


def find_layout(head: Sequence[Line], source: str, known_tags: Collection[str] | None) -> Layout | None:
    """None for a file in another format. `known_tags` are a model's, where the file may well be raw text."""
    declared = next(
        (match[1].lower().split() for _, line in head if (match := _GLOBAL_COLUMNS.match(line))), []
    )
    lines = [entry for entry in head if not _NO_ROW.match(entry[1])] or head
    lines = [(number, line[:_LONGEST_LINE]) for number, line in lines]
    separator = _separator([line for _, line in lines])
    ends_in_tags = marks_entities([cell for _, line in lines for cell in cells_of(line, separator)[-1:]])
    if any(_heads_table(line, ends_in_tags) for _, line in lines[:_HEADER_LINES]):
        return None
    if separator in _DELIMITERS:  # A spreadsheet saves a blank line as a row of empty cells.
        head, lines = ([entry for entry in part if entry[1].strip(f"{separator} ")] for part in (head, lines))
    is_quoted = separator not in _DELIMITERS and 2 * sum(
        bool(_QUOTED_END.search(line)) for _, line in lines
    ) > len(lines)
    rows = {number: cells_of(line, separator, is_quoted) for number, line in lines}
    first = rows[lines[0][0]]
    heads_tags = ends_in_tags and find_name(_WORDS, first) and not any(map(is_scheme_tag, first))
    header = rows.pop(lines[0][0]) if (heads_tags or _is_header(first)) and len(rows) > 1 else []
    width = collections.Counter(map(len, rows.values())).most_common(1)[0][0]
    even = {number: row for number, row in rows.items() if len(row) == width or min(len(row), width) > WIDE}
    columns = list(zip(*even.values(), strict=False))
    neighbours = [(even[number], even[number + 1]) for number in even if number + 1 in even]
    has_gaps = head[-1][0] - head[0][0] >= len(head)
    layout = _layout(columns, neighbours, declared or header, has_gaps)
    layout = layout._replace(separator=separator, header=header, is_quoted=is_quoted)
    if separator in _DELIMITERS and header and not has_gaps:
        return None
    if declared or _NAMED.search(source):
        return layout
    is_table = separator and not header and find_name(("text", "sentence", "id"), first)
    has_phrases = any(
        2 * sum(" " in cell for cell in columns[n]) >= len(even) for n in (layout.words or 0, -1)
    )
    if len(even) <= 0.8 * len(rows) or has_phrases or (is_table and not is_scheme_tag(first[-1])):
        return None
    filled = {number for number, _ in head}
    last_words = [row[0] for number, row in even.items() if has_gaps and number + 1 not in filled]
    return layout if _is_columns(layout, columns, last_words, known_tags) else None


def _heads_table(line: str, ends_in_tags: bool) -> bool:
    """A table has a column of whole texts, or of ids that tell its sentences."""
    names = (*SENTENCE_HEADERS, *DOCUMENT_HEADERS, *([] if ends_in_tags else ["text"]))
    for delimiter in ("\t", *_DELIMITERS):
        cells = cells_of(line, delimiter, is_quoted=True)
        is_marked = find_name((*WORD_HEADERS, *TAG_HEADERS, *SPAN_COLUMNS), cells)
        if is_marked and find_name(names, cells):
            return not any(map(is_scheme_tag, cells))
    return False


def _separator(lines: Sequence[str]) -> str | None:
    """None for spaces. A table's delimiter counts only under a header, or before a scheme's tags."""
    if 2 * sum("\t" in line.rstrip() for line in lines) > len(lines):
        return "\t"
    for delimiter in _DELIMITERS:
        lasts = [line.rpartition(delimiter)[2].strip(' "') * (delimiter in line[1:]) for line in lines]
        if _is_header(cells_of(lines[0], delimiter)) or (marks_entities(lasts) and " " not in "".join(lasts)):
            return delimiter
    return None


def _is_header(cells: Sequence[str]) -> bool:
    """A sentence may begin with the word `Token`."""
    has_tags = find_name(TAG_HEADERS, cells) or (len(cells) > 3 and cells[0].isupper())
    return bool(has_tags and find_name(WORD_HEADERS, cells)) and not any(map(is_scheme_tag, cells))


def _layout(
    columns: Sequence[Column], neighbours: Neighbours, names: Sequence[str], has_gaps: bool
) -> Layout:
    width = len(columns)
    is_numbered = width > 2 and _is_numbering(columns, 0, neighbours)
    if not names and width == WIDE and is_numbered and not marks_entities(columns[-1]):
        names = _UNIVERSAL
    names = names if len(names) <= width else ()
    words, tags = _named_columns(names, columns) if names else _unnamed_columns(columns, neighbours)
    mark = ""
    if is_numbered and not has_gaps and words != 0:
        mark = "count" if _counts(0, neighbours) else "id"
    return Layout(
        width, words, tags, names, is_numbered, tags is not None and marks_entities(columns[tags]), mark
    )


def _is_columns(
    layout: Layout, columns: Sequence[Column], last_words: Column, known_tags: Collection[str] | None
) -> bool:
    """Short lines of raw text may have as many words each, and blank lines between them."""
    rows = len(columns[0])
    if layout.width == 1:
        closed = sum(not any(map(str.isalnum, word)) for word in last_words)
        is_tags = known_tags is None and marks_entities(columns[0])
        return is_tags or (2 * closed > len(last_words) > 0 and rows >= 2 * len(last_words))
    if layout.width >= WIDE and layout.is_numbered and (layout.separator or _is_blank(columns)):
        return True
    if all(cell[:1] == "[" and cell[-1:] == "]" for cell in columns[-1]):  # a table's lists
        return False
    schemed = [column for column in columns if marks_entities(column)]
    if known_tags is None:
        return bool(schemed or last_words) and (rows > 1 or bool(schemed))
    tags = columns[-1 if layout.tags is None else layout.tags]
    is_known = sum(tag in known_tags for tag in tags) > 0.8 * rows
    is_schemed = any(
        OUTSIDE in column_tags and sum(map(is_scheme_tag, column_tags)) > 0.9 * rows
        for column_tags in schemed
    )
    has_sentences = bool(last_words) and rows > len(last_words)
    return rows > 1 and (is_known or is_schemed or bool(layout.separator and has_sentences))


def _is_blank(columns: Sequence[Column]) -> bool:
    """Whether a column is left empty, as CoNLL does it."""
    return any(set(column) <= {"_", "-"} for column in columns)


def _counts(index: int, neighbours: Neighbours) -> bool:
    """Whether the column's last number mostly rises by one from word to word."""
    pairs = ([re.findall(r"\d{1,9}", row[index]) for row in pair] for pair in neighbours)
    rising = sum(bool(before and after) and int(after[-1]) == int(before[-1]) + 1 for before, after in pairs)
    return 2 * rising > len(neighbours)


def _is_numbering(columns: Sequence[Column], index: int, neighbours: Neighbours) -> bool:
    """Of words, or of their sentence, document or characters."""
    same = sum(before[index] == after[index] for before, after in neighbours)
    has_digits = all(re.search(r"\d", cell) for cell in columns[index])
    is_id = (same > 1 and same == len(neighbours)) or (has_digits and 0 < len(neighbours) <= 2 * same)
    return is_id or all(map(_NUMBERING.fullmatch, columns[index]))


def _entity_columns(columns: Sequence[Column]) -> list[int]:
    """Without that of CoNLL-2003's noun and verb phrases, unless it is the only one."""
    schemed = [index for index, column in enumerate(columns) if marks_entities(column)]
    others = [
        index for index in schemed if {"NP", "VP"}.isdisjoint(split_tag(tag)[1] for tag in columns[index])
    ]
    return others or schemed


def _named_columns(names: Sequence[str], columns: Sequence[Column]) -> tuple[int | None, int | None]:
    word, tag = (find_name(usual, names) for usual in (_WORDS, TAG_HEADERS))
    words, tags = (names.index(name) if name else None for name in (word, tag))
    schemed = [index for index in _entity_columns(columns) if index != words]
    is_universal = tuple(names) == _UNIVERSAL
    if schemed and not is_universal and (not tag or find_name([tag], (*PARTS_OF_SPEECH, "pos", "pos_tag"))):
        tags = schemed[0] if len(schemed) == 1 else None
    return words, len(names) - 1 if tags is None and len(names) == 2 and words == 0 else tags


def _unnamed_columns(columns: Sequence[Column], neighbours: Neighbours) -> tuple[int | None, int | None]:
    """The words come first and the tags last, apart from numbers, and from columns that show otherwise."""
    last = len(columns) - 1
    if last < 1:
        return 0, None
    schemed = _entity_columns(columns)
    if last == 1:
        if schemed == [0]:
            return 1, 0
        counts = all(map(_NUMBERING.fullmatch, columns[0])) and columns[0][0] in ("0", "1")
        if counts and len(neighbours) > 1 and _counts(0, neighbours):
            return (None if schemed else 1), (1 if schemed else None)
        return (None, None) if not schemed and _are_swapped(*columns) else (0, 1)
    leading = itertools.takewhile(
        lambda index: index in schemed or _is_numbering(columns, index, neighbours), range(last)
    )
    words = len(list(leading))
    tags = _tag_column(columns, [index for index in schemed if index != words], words)
    is_unclear = words == tags or (len(neighbours) > 1 and _counts(words, neighbours))
    is_unclear |= not schemed and words < last and _are_swapped(columns[words], columns[last])
    return None if is_unclear else words, tags


def _tag_column(columns: Sequence[Column], schemed: Sequence[int], words: int) -> int | None:
    last = len(columns) - 1
    if last in schemed:
        # GermEval's last column has only the entities that lie within others.
        marked = [{n for n, tag in enumerate(columns[index]) if tag != OUTSIDE} for index in schemed[-2:]]
        return None if words and len(schemed) > 1 and marked[1] < marked[0] else last
    is_no_tag = words == last or all(_NUMBER.fullmatch(cell) or cell in "_-" for cell in columns[last])
    if schemed:
        return schemed[0] if len(schemed) == 1 and (is_no_tag or schemed[0] < words) else None
    # A treebank has many layers of tags.
    return None if words == last or (words and last - words > 3) else last


def _are_swapped(first: Column, last: Column) -> bool:
    """Parts of speech are in capitals, and words are not."""
    capitals = sum(bool(re.fullmatch(r"[A-Z]+\$?", cell)) for cell in first)
    has_small = [sum(cell != cell.upper() for cell in column) for column in (first, last)]
    return 2 * capitals > len(first) and not has_small[0] and 2 * has_small[1] > len(last)
