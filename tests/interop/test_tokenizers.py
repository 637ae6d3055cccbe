"""Exported tokenizers in Hugging Face's `tokenizers`, and read back by us."""

import dataclasses
import io
import random
import string

import pytest
import sentencepiece
import tokenizers

from structxl_jax.config import ModelConfig
from structxl_jax.interop.load import tokenizer_of
from structxl_jax.interop.write_tokenizer import tokenizer_files
from structxl_jax.text.sentence_piece import XLNET_NORMALIZER, SentencePieceTokenizer
from structxl_jax.text.word_piece import BertNormalizer, WordPieceTokenizer
from tests.interop.texts import TEXTS, sentences, trained_tokenizer
from tests.text.vocabularies import SPECIAL_PIECES

RELATIVE = ModelConfig("relative")


def foreign(model_type, normalizer):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(map(normalizer, sentences(400))),
        model_writer=model,
        model_type=model_type,
        vocab_size=130,
        hard_vocab_limit=False,
        control_symbols=["<cls>", "<sep>", "<pad>", "<mask>"],
        user_defined_symbols=["<eop>", ".", "(", ">"],
        minloglevel=2,
    )
    return SentencePieceTokenizer(model.getvalue(), normalizer)


def letters():
    alphabet = sorted(set("".join(TEXTS[:4]) + string.ascii_lowercase) - {" "})
    pieces = [*SPECIAL_PIECES, *alphabet, *(f"##{letter}" for letter in alphabet)]
    return WordPieceTokenizer(pieces, BertNormalizer(lowercase=True, strip_accents=False))


KINDS = {
    "ours": trained_tokenizer,
    "like XLNet's": lambda: foreign("unigram", dataclasses.replace(XLNET_NORMALIZER, lowercase=True)),
    "bpe": lambda: foreign("bpe", XLNET_NORMALIZER),
    "word piece": letters,
}


@pytest.fixture(scope="module", params=KINDS)
def pair(request):
    ours = KINDS[request.param]()
    files = tokenizer_files(ours, RELATIVE)
    return ours, tokenizers.Tokenizer.from_str(files["tokenizer.json"].decode()), files, request.param


def test_an_exported_tokenizer_gives_our_ids(pair):
    ours, theirs, *_ = pair
    draw, words = random.Random(0), [*" ".join(TEXTS).split(" "), *" " * 30, "\n"]
    for text in [*TEXTS, *("".join(draw.choices(words, k=8)) for _ in range(200))]:
        assert theirs.encode(text, add_special_tokens=False).ids == ours.encode([text])[0], text


def test_a_pair_is_laid_out_as_the_backbone_was_trained():
    for config, tokens, segments in [
        (ModelConfig(), "[CLS] a [SEP] b [SEP]", [0, 0, 0, 1, 1]),
        (RELATIVE, "a [SEP] b [SEP] [CLS]", [0, 0, 1, 1, 2]),
    ]:
        theirs = tokenizers.Tokenizer.from_str(tokenizer_files(letters(), config)["tokenizer.json"].decode())
        assert (theirs.encode("a", "b").tokens, theirs.encode("a", "b").type_ids) == (
            tokens.split(),
            segments,
        )


def test_an_exported_tokenizer_reads_back_even_from_tokenizer_json_alone(pair, tmp_path):
    ours, _, files, kind = pair
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert tokenizer_of(str(tmp_path)).fingerprint == ours.fingerprint
    if kind != "bpe":
        (tmp_path / ours.vocabulary_file).unlink()
        again = tokenizer_of(str(tmp_path))
        assert (again.vocabulary, again.special) == (ours.vocabulary, ours.special)
        assert again.encode(TEXTS) == ours.encode(TEXTS)
