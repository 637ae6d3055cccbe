import io
import itertools
import json
import pickle
import re
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from structxl_jax.errors import InputError
from structxl_jax.text.find_tokenizer import find_tokenizer, load_tokenizer
from structxl_jax.text.sentence_piece import (
    XLNET_NORMALIZER,
    SentencePieceTokenizer,
    sample_passages,
    train_tokenizer,
)
from structxl_jax.text.templates import SpecialIds
from structxl_jax.text.word_piece import BertNormalizer, WordPieceTokenizer
from tests.text import tokenizer_files
from tests.text.corpora import make_documents, texts_of
from tests.text.vocabularies import SPECIAL_PIECES, decode, word_piece_tokenizer

PASSAGES = texts_of(make_documents(40), " ")
WORD_PIECES = word_piece_tokenizer(
    ["un", "##believ", "##able", "数", "学", "ก", "##ข", "##ี", *"[]<>,", "MASK", "sep"]
)
MARKERS = "<sep> [MASK] <unk> [SEP] <eod> <eop> <s> <0x41>"


@pytest.fixture(scope="module")
def trained():
    return train_tokenizer(PASSAGES, 310)


@pytest.fixture(params=["sentencepiece", "wordpiece"])
def tokenizer(request, trained):
    return trained if request.param == "sentencepiece" else WORD_PIECES


def words(tokenizer, ids):
    edges = [*np.flatnonzero(tokenizer.word_starts(np.array(ids))), len(ids)]
    return [decode(tokenizer, ids[start:stop]) for start, stop in itertools.pairwise(edges)]


def test_marks_survive(trained):
    texts = ["かぎ", "かき", "má", "mà", "किताब", "мой", "😀 Ünï"]
    assert [decode(trained, ids) for ids in trained.encode(texts)] == texts
    assert trained.encode([unicodedata.normalize("NFD", "má")]) == trained.encode(["má"])


@given(st.lists(st.text(alphabet="ba  `'\t\x1f\0é\xa0", max_size=8), min_size=1, max_size=3))
def test_every_text_is_encoded_as_normalized(trained, texts):
    bare = sentencepiece.SentencePieceProcessor(model_proto=trained.vocabulary_bytes())
    for each in (trained, SentencePieceTokenizer(trained.vocabulary_bytes(), XLNET_NORMALIZER)):
        assert each.encode(texts) == bare.encode(list(map(each.normalizer, texts)))


def test_a_literal_special_token_stays_text(tokenizer):
    (ids,) = tokenizer.encode([MARKERS])
    assert {index for index in ids if tokenizer.is_special[index]} <= {tokenizer.special.unk}
    if tokenizer.kind == "sentencepiece":
        assert decode(tokenizer, ids) == MARKERS


def test_special_ids_come_from_the_vocabulary(trained):
    assert trained.special == SpecialIds(unk=0, cls=3, sep=4, pad=5, mask=6, eod=7)
    assert np.flatnonzero(trained.is_special).tolist() == list(range(8))
    bert = WordPieceTokenizer(["[unused0]", "a", "[", *SPECIAL_PIECES[:5]])
    assert bert.special == SpecialIds(pad=3, unk=4, cls=5, sep=6, mask=7, eod=6)
    assert bert.is_special.tolist() == [True, False, False] + [True] * 5


def test_words_are_whole_however_many_pieces_spell_them(trained):
    (ids,) = trained.encode(['Badan lofisulgor, (naïve) мой किताब 한국어 "数学" กข😀x—y'])
    assert words(trained, ids) == [
        *("Badan", "lofisulgor", ",", "(", "naïve", ")", "мой", "किताब", "한국어"),
        *('"', "数", "学", '"', "ก", "ข", "😀", "x", "—", "y"),
    ]


def test_word_pieces_make_words_too():
    (ids,) = WORD_PIECES.encode(["unbelievable,数学 กขี"])
    assert words(WORD_PIECES, ids) == ["unbelievable", ",", "数", "学", "ก", "##ขี"]


def test_a_special_token_and_the_one_after_it_start_words(tokenizer):
    (ids,) = tokenizer.encode(["unbelievable"])
    row = np.array([*ids[:2], tokenizer.special.sep, *ids[2:]])
    assert tokenizer.word_starts(row)[:4].tolist() == [True, False, True, True]


@pytest.mark.parametrize("shape", [(3, 2, 40), (50, 1), (50, 2), (2, 0)])
def test_rows_do_not_affect_each_other(tokenizer, shape):
    ids = np.random.default_rng(0).integers(tokenizer.size, size=shape).astype(np.uint16)
    starts = tokenizer.word_starts(ids)
    assert starts.shape == shape
    for row in np.ndindex(shape[:-1]):
        assert starts[row].tolist() == tokenizer.word_starts(ids[row]).tolist()


def test_a_tokenizer_survives_saving_and_pickling(tokenizer, tmp_path):
    tokenizer.save(tmp_path / "tokenizer")
    texts = ["Badan ｆｉ unbelievable", "", "数学"]
    for copy in (
        load_tokenizer(tmp_path / "tokenizer"),
        find_tokenizer(tmp_path),
        pickle.loads(pickle.dumps(tokenizer)),
    ):
        assert (copy.fingerprint, copy.encode(texts)) == (tokenizer.fingerprint, tokenizer.encode(texts))
    ids, lengths = tokenizer.encode_flat(texts)
    assert [part.tolist() for part in np.split(ids, np.cumsum(lengths)[:-1])] == tokenizer.encode(texts)


def test_the_normalizer_is_part_of_the_tokenizer(trained, tmp_path):
    stripping = SentencePieceTokenizer(trained.vocabulary_bytes(), XLNET_NORMALIZER)
    stripping.save(tmp_path)
    assert (
        stripping.fingerprint != trained.fingerprint == find_tokenizer(tmp_path / "spiece.model").fingerprint
    )
    assert decode(trained, load_tokenizer(tmp_path).encode(["``má''"])[0]) == '"ma"'


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 2}, "version 2"), ({"fingerprint": ""}, "changed")]
)
def test_a_saved_tokenizer_that_cannot_be_trusted_is_refused(tmp_path, change, message):
    WORD_PIECES.save(tmp_path)
    settings = tmp_path / "settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("make", "fingerprint"),
    [
        (tokenizer_files.like_bert, "0fc3db0cc2cf0a8adee21772f53f284d"),
        (tokenizer_files.with_nfkc, "11a006a20b546332f77a71dc5bc21a63"),
        (tokenizer_files.like_xlm_roberta, "0efe75c914314b2216c8a610b7729ce8"),
    ],
)
def test_a_tokenizer_json_keeps_the_fingerprint_that_stores_recorded(tmp_path, make, fingerprint):
    """Release 7aadd73 gives these. With another, a run would refuse its store once that is prepared again."""
    make().save(str(tmp_path / "tokenizer.json"))
    assert find_tokenizer(tmp_path / "tokenizer.json").fingerprint == fingerprint


@pytest.mark.parametrize("store", ["store", "wordpiece-store"])
def test_a_released_stores_tokenizer_is_saved_again_byte_for_byte(tmp_path, store):
    folder = Path(__file__).parents[1] / "released/fixtures" / store / "tokenizer"
    load_tokenizer(folder).save(tmp_path)
    saved, stored = ({file.name: file.read_bytes() for file in each.iterdir()} for each in (tmp_path, folder))
    assert saved == stored


def test_a_vocab_txt_may_have_an_empty_line_and_a_piece_twice():
    tokenizer = word_piece_tokenizer(["a", "", "<0x41>", "a"])
    assert (tokenizer.vocabulary[6:], tokenizer.encode(["a"])) == (["a", "", "<0x41>", "a"], [[9]])
    assert tokenizer.is_special[6:].tolist() == [False, True, True, False]


def test_a_vocab_txt_shows_whether_it_is_cased(tmp_path):
    file = tmp_path / "vocab.txt"
    file.write_bytes("\r\n".join([*SPECIAL_PIECES, "\u2028", "cafe", "Café"]).encode("utf-8-sig"))
    assert find_tokenizer(file).encode(["Café"]) == [[8]]
    file.write_text("\n".join([*SPECIAL_PIECES, "\u2028", "cafe"]))
    assert find_tokenizer(file).encode(["Café"]) == [[7]]
    assert find_tokenizer(file).normalizer == BertNormalizer(lowercase=True, strip_accents=True)


@pytest.mark.parametrize("content", [b"", b"some\ntext\n", b"\0\1\2\3", b"\xff\xfe"])
def test_a_file_that_is_no_tokenizer_is_refused(tmp_path, content):
    (tmp_path / "x.model").write_bytes(content)
    with pytest.raises(InputError, match=r"x\.model: not a"):
        find_tokenizer(tmp_path / "x.model")


def test_a_model_made_for_another_purpose_keeps_its_ids(tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PASSAGES),
        model_writer=model,
        vocab_size=50,
        user_defined_symbols=["<sep>"],
        minloglevel=2,
    )
    (tmp_path / "m").write_bytes(model.getvalue())
    ours, theirs = (
        find_tokenizer(tmp_path / "m"),
        sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()),
    )
    assert ours.encode(PASSAGES) == theirs.encode(PASSAGES)
    assert (ours.size, ours.special) == (53, SpecialIds(unk=0, sep=3, eod=3, cls=50, pad=51, mask=52))
    assert 3 in theirs.encode("<sep>")
    assert 3 not in ours.encode(["<sep>"])[0]


def test_scores_add_up_alike_in_single_and_double_precision(trained):
    bare = sentencepiece.SentencePieceProcessor(model_proto=trained.vocabulary_bytes())
    scores = np.array([bare.get_score(index) for index in trained.encode([PASSAGES[0]])[0]])
    np.testing.assert_array_equal(np.cumsum(scores, dtype=np.float32), np.cumsum(scores))


def test_training_is_deterministic(trained):
    assert train_tokenizer(PASSAGES, 310).fingerprint == trained.fingerprint


def test_the_size_that_is_named_for_a_small_corpus_fits():
    with pytest.raises(InputError, match="too small for 32000") as error:
        train_tokenizer(PASSAGES, 32_000)
    size = int(re.search(r"such as (\d+)", str(error.value))[1])
    assert train_tokenizer(PASSAGES, size).size == size


def test_the_sample_is_bounded_uniform_and_without_repeats():
    paragraphs = [f"paragraph {index:05d}" for index in range(10_000)]
    sample = sample_passages(paragraphs * 2, 15 * 1000)
    assert len(set(sample)) == len(sample) == 1000
    assert 440 < sum(passage < paragraphs[5000] for passage in sample) < 560
    assert sample_passages(reversed(paragraphs), 15 * 1000) == sample


@pytest.mark.full
def test_xlnets_vocabulary_gives_the_ids_of_its_original_preprocessing(public_data):
    file = public_data / "xlnet/spiece.model"
    ours, theirs = find_tokenizer(file), sentencepiece.SentencePieceProcessor(model_file=str(file))
    texts = (public_data / "wikitext-2-raw/wiki.test.raw").read_text().split("\n")[:500]
    texts.append("``Ünï''  ﬁ")

    def preprocess(text):
        text = unicodedata.normalize("NFKD", " ".join(text.split()).replace("``", '"').replace("''", '"'))
        return "".join(character for character in text if not unicodedata.combining(character))

    assert ours.encode(texts) == theirs.encode(list(map(preprocess, texts)))
    assert np.flatnonzero(ours.is_special).tolist() == list(range(9))
    assert decode(ours, ours.encode([MARKERS])[0]) == MARKERS
    assert min(ours.encode([MARKERS])[0]) > 8
