"""CoNLL columns and CoNLL-U: a word a line, and a blank line after each sentence."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from structxl_jax.data.labelled.entities import OUTSIDE, split_tag
from structxl_jax.data.labelled.examples import Example
from structxl_jax.files.faults import Faults
from structxl_jax.files.lines import Line

WORDS, TAGS = "words", "tags"
_NAMED = re.compile(r"\.(conll\w*|iob\d?|bio|bioes|bmes)(\.\w+)?$", re.IGNORECASE)
_UNIVERSAL = ("number", WORDS, "lemma", TAGS, "xpos", "feats", "head", "deprel", "deps", "misc")
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's contractions and empty nodes
_HEADER = re.compile(r"(word|token)s?\s.*(tag|label|ner|pos)s?", re.IGNORECASE)


def conll_records(
    head: Sequence[Line], lines: Iterable[Line], faults: Faults
) -> Iterator[tuple[int, dict[str, list[str]]]] | None:
    """A record for each sentence, with a list for each column. None if the file is of another kind."""
    sample = [line for _, line in head if not line.startswith(("# ", "-DOCSTART-"))] or [""]
    separator = "\t" if 2 * sum("\t" in line.strip() for line in sample) > len(sample) else None
    rows = [_cells(line, separator) for line in sample]
    width, count = collections.Counter(map(len, rows)).most_common(1)[0]
    is_named, lasts = bool(_NAMED.search(faults.source)), ["".join(row[-1:]) for row in rows]
    is_universal = width == len(_UNIVERSAL) and rows[0][0][:1].isdecimal() and bool(is_named or separator)
    is_tagged = 2 * sum(last == OUTSIDE or bool(split_tag(last)[0]) for last in lasts) > count > 1
    # Lines of raw text may happen to have as many words each, but they do not end in a tag such as NN.
    is_prose = not separator and width > 1 and 2 * sum(last != last.upper() for last in lasts) > count
    has_sentences = 0 < head[-1][0] - head[0][0] + 1 - len(head) < len(head) - 1
    is_even = count > 0.8 * len(rows) and 2 * sum(" " in "".join(row[:1]) for row in rows) < len(rows)
    if is_named or (
        is_even and (is_universal or (has_sentences and not is_prose) or (width > 1 and is_tagged))
    ):
        return _sentences(lines, separator, width, is_universal, faults)
    return None


def _cells(line: str, separator: str | None) -> list[str]:
    """A word may be a no-break space."""
    line = line.rstrip(" \t")
    return [cell.strip(" ") for cell in line.split(separator)] if separator else re.findall("[^ \t]+", line)


def _sentences(
    lines: Iterable[Line], separator: str | None, width: int, is_universal: bool, faults: Faults
) -> Iterator[tuple[int, dict[str, list[str]]]]:
    is_first = True
    for is_blank, group in itertools.groupby(lines, lambda line: not line[1].strip()):
        rows: list[list[str]] = []
        first, is_whole = 0, True
        for number, line in () if is_blank else group:
            cells = _cells(line, separator)
            is_comment = not rows and line.startswith("#") and (len(cells) != width or cells[2:3] == ["="])
            is_header, is_first = is_first and _HEADER.fullmatch(line.strip()), False
            if is_comment or is_header or cells[0] == "-DOCSTART-":
                continue
            if len(cells) != width:
                cause = f"{len(cells)} columns, where the other lines have {width}"
                faults.bad_record(number, cause, "Give each word a line with all its columns")
                is_whole = False
            elif not (is_universal and _NOT_A_WORD.fullmatch(cells[0])):
                rows.append(cells)
                first = first or number
        if rows and is_whole:
            columns = [list(column) for column in zip(*rows, strict=True)]
            usual = {WORDS: columns[0]} | ({TAGS: columns[-1]} if width > 1 else {})
            if is_universal:
                usual = dict(zip(_UNIVERSAL, columns, strict=True)) | {"upos": columns[3]}
            yield first, usual | {str(number): column for number, column in enumerate(columns, 1)}


def conll_text(rows: Sequence[Example], tags: Iterable[Sequence[str]]) -> str:
    return "".join(
        "".join(f"{word}\t{tag}\n" for word, tag in zip(row.word_texts, own, strict=True)) + "\n"
        for row, own in zip(rows, tags, strict=True)
    )
