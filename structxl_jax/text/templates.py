"""Templates: where the special tokens go in a row of one text or several.

A template is what Hugging Face's `tokenizers` calls a post-processor, and converts to one and back.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tokenizers
from tokenizers import processors

from structxl_jax.errors import InputError

_CLS_SEGMENT = 2  # XLNet's segment id for its final CLS; with three texts or more it is the next free one
_A, _B = 2**31 - 2, 2**31 - 1  # ids past any vocabulary, which stand for two texts


@dataclasses.dataclass(frozen=True)
class SpecialIds:
    """`eod` ends a document, and is `sep` where the vocabulary has no piece for it."""

    unk: int
    cls: int
    sep: int
    pad: int
    mask: int
    eod: int


class Row(NamedTuple):
    token_L: np.ndarray
    segment_L: np.ndarray


@dataclasses.dataclass(frozen=True)
class Template:
    cls_last: bool = False
    separators: int = 1  # between two texts
    numbers_segments: bool = True  # if not, all token type ids are 0

    def markers(self, texts: int) -> int:
        """How many special tokens a row of that many texts has."""
        return 2 + self.separators * (texts - 1)

    def starts(self, lengths: Sequence[int]) -> list[int]:
        """Where each text begins."""
        strides = (length + self.separators for length in lengths[:-1])
        return list(itertools.accumulate(strides, initial=0 if self.cls_last else 1))

    def pooled_position(self, length: int) -> int:
        return length - 1 if self.cls_last else 0

    def lay_out(self, texts: Sequence[Sequence[int] | np.ndarray], special: SpecialIds) -> Row:
        lengths = [len(text) for text in texts]
        token_L = np.full(sum(lengths) + self.markers(len(texts)), special.sep, np.int32)
        segment_L = np.zeros(len(token_L), np.int16)
        for number, (start, text) in enumerate(zip(self.starts(lengths), texts, strict=True)):
            token_L[start : start + len(text)], segment_L[start:] = text, number
        token_L[self.pooled_position(len(token_L))] = special.cls
        if self.cls_last:
            segment_L[-1] = max(_CLS_SEGMENT, len(texts))
        return Row(token_L, segment_L * self.numbers_segments)


CLS_FIRST, CLS_LAST = Template(), Template(cls_last=True)
DOUBLE_SEP = Template(separators=2, numbers_segments=False)
TEMPLATES = {"CLS A SEP B SEP": CLS_FIRST, "A SEP B SEP CLS": CLS_LAST, "<s> A </s></s> B </s>": DOUBLE_SEP}


class DetectedTemplate(NamedTuple):
    """A post-processor's template, with the ids that it uses for CLS and SEP."""

    template: Template
    cls: int
    sep: int


def detect_template(processor: processors.PostProcessor | None) -> DetectedTemplate | None:
    """Runs the post-processor on one text and on a pair. None if it adds no token."""
    probe = tokenizers.Tokenizer(tokenizers.models.WordLevel({"A": _A, "B": _B}))
    probe.post_processor = processor
    single, pair = probe.encode("A"), probe.encode("A", "B")
    # A post-processor with no template for pairs adds nothing to a pair, so only its single row counts.
    rows = [row for row, texts in ((single, 1), (pair, 2)) if len(row.ids) > texts]
    if not rows:
        return None
    for known in TEMPLATES.values():
        cls, sep = rows[0].ids[known.pooled_position(len(rows[0].ids))], rows[0].ids[-1 - known.cls_last]
        special = SpecialIds(unk=0, cls=cls, sep=sep, pad=0, mask=0, eod=0)
        for template in (known, dataclasses.replace(known, numbers_segments=not known.numbers_segments)):
            expected = [_placeholder_row(template, special, texts) for texts in range(1, len(rows) + 1)]
            if [(row.ids, row.type_ids) for row in rows] == expected:
                return DetectedTemplate(template, cls, sep)
    raise InputError(
        f"its post-processor turns a pair of texts into {' '.join(pair.tokens)}, with the token type ids "
        f"{pair.type_ids}, and StructXL supports only these layouts: {'; '.join(TEMPLATES)}"
    )


def to_post_processor(
    template: Template, special: SpecialIds, vocabulary: Sequence[str]
) -> processors.PostProcessor:
    markers = {index: vocabulary[index] for index in (special.cls, special.sep)}
    names = {_A: "$A", _B: "$B", **markers}
    rows = (_placeholder_row(template, special, texts) for texts in (1, 2))
    single, pair = (
        [f"{names[index]}:{segment}" for index, segment in zip(*row, strict=True)] for row in rows
    )
    return processors.TemplateProcessing(
        single=single, pair=pair, special_tokens=[(name, index) for index, name in markers.items()]
    )


def _placeholder_row(template: Template, special: SpecialIds, texts: int) -> tuple[list[int], list[int]]:
    row = template.lay_out([[_A], [_B]][:texts], special)
    return row.token_L.tolist(), row.segment_L.tolist()
