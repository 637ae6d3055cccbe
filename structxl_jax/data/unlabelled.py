"""The texts that a student learns from: those of files or stores, sampled, held out and paired."""

import hashlib
import heapq
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from structxl_jax.config.keys import build, dotted, key_types
from structxl_jax.config.schema import LabelledDataConfig, UnlabelledDataConfig
from structxl_jax.data.labelled.examples import Example
from structxl_jax.data.labelled.reader import read_unlabelled
from structxl_jax.data.mixture import open_sources, sampled_ranges
from structxl_jax.data.store import MANIFEST, UNFINISHED
from structxl_jax.errors import InputError, plural
from structxl_jax.files.paths import open_path
from structxl_jax.text.sentence_piece import NEW_NORMALIZER
from structxl_jax.text.sentences import cut_to_length
from structxl_jax.text.tokenizer import Tokenizer

Texts = tuple[str, ...]  # of one row
# Reads a file, with these keys, as a model's task does. None if it is no file for that task.
OwnReader = Callable[[str, dict[str, Any]], Iterable[Example] | None]

LEAST_TEXTS = 20
_HELDOUT_SHARE, _MOST_HELDOUT = 0.1, 1000
_CHARACTERS_A_TOKEN = 4
_SENTENCES_A_TEXT = (1, 1, 1, 2, 8)  # in turn, so that a student meets short rows and long ones
_QUERY_CHARACTERS = (20, 80)


def read_texts(
    names: Sequence[str], data: UnlabelledDataConfig, tokenizer: Tokenizer, own: OwnReader | None = None
) -> Iterator[Texts]:
    """The cells of each row. `tokenizer` is that of the model that will read them."""
    shared = {key: value for key, value in dotted(data).items() if key in key_types(LabelledDataConfig)}
    for name in names:
        if any((open_path(name) / entry).exists() for entry in (MANIFEST, UNFINISHED)):
            yield from ((text,) for text in _store_texts(name, tokenizer))
        else:
            examples = (own and own(name, shared)) or read_unlabelled(name, build(LabelledDataConfig, shared))
            yield from (tuple(example.texts) for example in examples)


def _store_texts(name: str, reader: Tokenizer) -> Iterator[str]:
    ((store, _),) = open_sources([name])
    tokenizer = store.tokenizer
    if tokenizer.normalizer != NEW_NORMALIZER and not tokenizer.gives_same_ids(reader):
        raise InputError(
            f"{name} was made with another model's tokenizer, which may have lost case or spaces. "
            "Give the files that it was made from."
        )
    for start, stop in sampled_ranges(store.train, 1):
        starts, sizes = store.train.sentence_starts(start, stop).tolist(), itertools.cycle(_SENTENCES_A_TEXT)
        cuts = itertools.takewhile(len(starts).__gt__, itertools.accumulate(sizes, initial=0))
        for first, last in itertools.pairwise([*(starts[cut] for cut in cuts), stop]):
            yield tokenizer.spelled(store.train.tokens(first, last).tolist())


def sample(rows: Iterable[Texts], length: int, most: int, as_pairs: bool) -> list[Texts]:
    """The distinct ones with the lowest hashes. A long text gives several, of about `length` tokens."""

    def parts(row: Texts) -> Iterable[Texts]:
        if as_pairs and len(row) == 2:
            return [row]
        passages = cut_to_length(" ".join(row), _CHARACTERS_A_TOKEN * length)
        return ((passage.strip(),) for passage in passages if passage.strip())

    drawn: dict[bytes, Texts] = {}
    for part in itertools.chain.from_iterable(map(parts, rows)):
        drawn[_hash(part)] = part
        if len(drawn) > 2 * most:
            drawn = dict(heapq.nsmallest(most, drawn.items()))
    return [part for _, part in heapq.nsmallest(most, drawn.items())]


def _hash(row: Texts) -> bytes:
    """Texts that differ only in case or spaces are one, so that none is both trained on and held out."""
    return hashlib.sha256("\0".join(" ".join(text.casefold().split()) for text in row).encode()).digest()


def require_enough(texts: Sequence[Texts], name: str) -> None:
    if len(texts) < LEAST_TEXTS:
        raise InputError(
            f"{name} has {plural(len(texts), 'distinct text')}. Give at least {LEAST_TEXTS}, and better "
            "thousands, like those that the model will read."
        )


def split(texts: Sequence[Texts], name: str) -> tuple[Sequence[Texts], Sequence[Texts]]:
    """A sample's training and held-out part."""
    require_enough(texts, name)
    count = min(round(_HELDOUT_SHARE * len(texts)), _MOST_HELDOUT)
    return texts[count:], texts[:count]


def paired(texts: Sequence[Texts]) -> list[Texts]:
    """Gives each single text a partner: a few words of its own or of another text, or all of another."""
    draws = random.Random(0)

    def query(text: str) -> str:
        return draws.choice(list(cut_to_length(text, draws.randint(*_QUERY_CHARACTERS)))).strip()

    def pair(text: str, other: str) -> Texts:
        return draws.choice(
            [*[(query(text), text)] * 2, (query(other), text), (text, query(text)), (text, other)]
        )

    return [row if len(row) == 2 else pair(row[0], texts[n - 1][-1]) for n, row in enumerate(texts)]
