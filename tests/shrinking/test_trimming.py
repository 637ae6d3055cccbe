"""A trimmed vocabulary, for every kind of tokenizer."""

import json

import pytest

from structxl_jax.config.schema import ModelConfig
from structxl_jax.interop.tokenizer import tokenizer_files
from structxl_jax.text.fast_tokenizer import parse_backend, word_by_word
from structxl_jax.text.trimming import PieceCounter
from tests.interop.texts import TEXTS, sentences
from tests.text.tokenizer_files import ENGLISH, KINDS, tokenizer_of_kind
from tests.text.vocabularies import numbered_tokenizer


def trimming_for(tokenizer, blocks):
    counter = PieceCounter(tokenizer)
    for texts in blocks:
        counter.add(texts)
    return counter.trimming()


@pytest.mark.parametrize("kind", KINDS)
def test_the_texts_keep_their_pieces_and_any_other_can_still_be_spelled(kind):
    whole, used, others = tokenizer_of_kind(kind), [ENGLISH[0], *sentences(1)], [*TEXTS, *sentences(20, 1)]
    part = whole.with_pieces(trimming_for(whole, [used]).kept.tolist())
    assert part.size < whole.size
    for ours, theirs in [(part, whole), (word_by_word(part), word_by_word(whole))]:
        assert list(map(ours.pieces, ours.encode(used))) == list(map(theirs.pieces, theirs.encode(used)))
    for new, old in zip(part.encode(others), whole.encode(others), strict=True):
        assert whole.special.unk in old or part.spelled(new) == whole.spelled(old)
    exported = parse_backend(json.loads(tokenizer_files(part, ModelConfig())["tokenizer.json"]))
    expected = part.template_for(ModelConfig()).lay_out(part.encode(used), part.special)
    assert exported.encode(*used).ids == expected.token_L.tolist()


def test_the_share_of_respelled_tokens_is_that_of_the_pieces_seen_once():
    trimming = trimming_for(numbered_tokenizer(20), [["w6 w6 w7"], ["w9 w6"]])
    assert (trimming.kept.tolist(), trimming.respelled_share) == ([*range(8), 9], 40)
