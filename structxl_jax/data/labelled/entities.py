"""Words, their tags in any scheme, the entities that those mark, and the usual names of their columns."""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from tokenizers import Regex, pre_tokenizers

from structxl_jax.data.labelled.examples import Example
from structxl_jax.text.fast_tokenizer import SYMBOL

OUTSIDE = "O"
UNTYPED = "entity"  # the label of a bare B or I
_SCHEMED = re.compile(r"([BIMESLUW])[-_](.+)|([BI])")
_SAME_PLACES = {"M": "I", "L": "E", "U": "S", "W": "S"}  # BMES, BILOU and BMEWO in BIOES's letters
# BERT's words, and each character of a script that is written without spaces.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\p{M}*"
_WORDS, _WORDS_AND_SYMBOLS = (
    pre_tokenizers.Sequence(
        [pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Split(Regex(alone), "isolated")]
    )
    for alone in (_UNSPACED, f"{_UNSPACED}|{SYMBOL}")
)

WORDS, TAGS, ENTITIES, SENTENCE_ID = "words", "tags", "entities", "sentence_id"
WORD_COLUMNS = (WORDS, "tokens")
PARTS_OF_SPEECH = ("upos", "pos_tags")
TAG_COLUMNS = (TAGS, "ner_tags", "ner", *PARTS_OF_SPEECH)
SPAN_COLUMNS = (ENTITIES, "spans", "ents", "label", "labels", "annotations")

# The headers of a file with one word a line.
WORD_HEADERS = ("word", "token", *WORD_COLUMNS, "form")
TAG_HEADERS = (
    *("tag", TAGS, "ner_tag", "ner_tags", "ner", "ne", "label", "labels", "entity", "bio", "iob"),
    *("upos", "pos", "pos_tag", "pos_tags"),
)
_ID_ENDINGS = ("_id", "_idx", "_index", "_no", "_num", "_number", "")
SENTENCE_HEADERS = (*(stem + ending for ending in _ID_ENDINGS for stem in ("sentence", "sent")), "sid")
DOCUMENT_HEADERS = ("document_id", "doc_id", "text_id", "document", "doc")


class Entity(NamedTuple):
    start: int
    end: int  # the first that is no longer part of it
    label: str


class PlainTags(tuple[str, ...]):
    """A sentence's tags in a set that has no scheme, so that each word counts by itself."""


def words_of(text: str, splits_symbols: bool = False) -> np.ndarray:
    """Where each starts and stops, as [words, 2]."""
    words = (_WORDS_AND_SYMBOLS if splits_symbols else _WORDS).pre_tokenize_str(text)
    return np.array([place for _, place in words], np.int32).reshape(-1, 2)


def split_tag(tag: str) -> tuple[str, str]:
    """Its place in an entity, and its label. A plain tag, such as a part of speech, has no place."""
    if not (match := _SCHEMED.fullmatch(tag)):
        return "", tag
    return (match[3], UNTYPED) if match[3] else (_SAME_PLACES.get(match[1], match[1]), match[2])


def is_plain(tags: Iterable[str]) -> bool:
    """Penn's parts of speech have no B- tag, though a set of plain tags may have an `I` or an `S-1`."""
    distinct = set(tags) - {OUTSIDE}
    return 2 * sum(bool(split_tag(tag)[0]) for tag in distinct) <= len(distinct)


def entities_of(tags: Sequence[str], plain: bool) -> list[Entity]:
    """In words. As in conlleval, an entity may begin with I-, so one rule reads IOB, IOE and BIOES."""
    entities: list[Entity] = []
    is_open = False
    for word, tag in enumerate(tags):
        place, label = ("", tag) if plain else split_tag(tag)
        if is_open and place in ("I", "E") and label == entities[-1].label:
            entities[-1] = entities[-1]._replace(end=word + 1)
        elif tag != OUTSIDE:
            entities.append(Entity(word, word + 1, label))
        is_open = place in ("B", "I")
    return entities


def in_characters(entities: Iterable[Entity], word_W2: np.ndarray) -> list[Entity]:
    return [Entity(int(word_W2[a, 0]), int(word_W2[b - 1, 1]), label) for a, b, label in entities]


def entities_in(example: Example) -> Sequence[Entity]:
    """In characters, whether its label is tags or spans."""
    if example.label and isinstance(example.label[0], str):
        return in_characters(
            entities_of(example.label, isinstance(example.label, PlainTags)), example.word_W2
        )
    return example.label


@functools.lru_cache(maxsize=4096)
def type_key(label: str) -> str:
    """`PER`, `Per.` and `ＰＥＲ` are one type."""
    return unicodedata.normalize("NFKC", label).lower().rstrip(".") or label


def respelled(entities: Iterable[Entity], labels: Collection[str]) -> list[Entity]:
    """With the spelling that their types have among these labels."""
    return [
        entity
        if entity.label in labels
        else entity._replace(
            label=next((new for new in labels if type_key(new) == type_key(entity.label)), entity.label)
        )
        for entity in entities
    ]


def tags_of(entities: Iterable[Entity], unit_U2: np.ndarray, plain: bool) -> list[str]:
    """The IOB2 tag of each word or token, from entities in characters."""
    tags = [OUTSIDE] * len(unit_U2)
    starts, ends = np.ascontiguousarray(unit_U2.T)
    for start, end, label in entities:
        first = int(ends.searchsorted(start, "right"))
        for unit in range(first, starts.searchsorted(end)):
            tags[unit] = label if plain else f"{'B' if unit == first else 'I'}-{label}"
    return tags
