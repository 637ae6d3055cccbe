import json
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from structxl_jax.data.store import TokenStore
from structxl_jax.data.store_writer import write_store
from structxl_jax.errors import InputError
from tests.text.vocabularies import numbered_tokenizer

TOKENIZER = numbered_tokenizer(50)
SENTENCES = st.lists(st.lists(st.integers(6, 49), min_size=1, max_size=9), min_size=1, max_size=4)


@given(st.lists(SENTENCES, max_size=8), st.integers(1, 4), st.data())
def test_shards_read_as_one_stream(tmp_path_factory, documents, shards, data):
    store = write_store(tmp_path_factory.mktemp("store"), TOKENIZER, documents, shards=shards)
    tokens, sentence_starts, bounds = [], [], []
    for document in documents:
        first = len(tokens)
        for sentence in document:
            sentence_starts.append(len(tokens))
            tokens += sentence
        bounds.append((first, len(tokens)))
        tokens.append(TOKENIZER.special.eod)

    split = store.train
    assert (split.num_tokens, split.num_documents) == (len(tokens), len(documents))
    assert store.token_counts.tolist() == [tokens.count(index) for index in range(50)]
    start = data.draw(st.integers(0, len(tokens)))
    for low, high in [(0, len(tokens)), (start, data.draw(st.integers(start, len(tokens))))]:
        assert split.tokens(low, high).tolist() == tokens[low:high]
        assert split.sentence_starts(low, high).tolist() == [s for s in sentence_starts if low <= s < high]
    expected = [first for first, _ in bounds] + [len(tokens)]
    indices = data.draw(st.permutations(range(len(expected))))
    assert split.document_starts(np.array(indices)).tolist() == [expected[index] for index in indices]
    for first, eod in bounds:
        assert {split.document_at(position) for position in range(first, eod + 1)} == {(first, eod)}


def test_reads_outside_the_split_fail(tmp_path):
    split = write_store(tmp_path, TOKENIZER, [[[7, 8]]]).train
    for read in (
        lambda: split.tokens(1, 4),
        lambda: split.sentence_starts(-1, 2),
        lambda: split.document_at(3),
        lambda: split.document_starts(np.array([2])),
    ):
        with pytest.raises(IndexError):
            read()


def test_ids_past_16_bits_survive(tmp_path):
    store = write_store(tmp_path, numbered_tokenizer(66_000), [[[65_999, 7]]])
    assert store.train.tokens(0, 2).tolist() == [65_999, 7]


def test_fingerprint_follows_the_content_and_not_the_path(tmp_path):
    def fingerprint(name, train, heldout=(), tokenizer=TOKENIZER):
        return write_store(tmp_path / name, tokenizer, train, heldout).fingerprint

    first = fingerprint("a", [[[7, 8]], [[9]]])
    assert fingerprint("b", [[[7, 8]], [[9]]]) == first
    assert fingerprint("token", [[[7, 7]], [[9]]]) != first
    assert fingerprint("sentence", [[[7], [8]], [[9]]]) != first
    assert fingerprint("split", [[[7, 8]]], [[[9]]]) != first
    assert fingerprint("vocabulary", [[[7, 8]], [[9]]], tokenizer=numbered_tokenizer(51)) != first


def test_store_pickles_as_its_path(tmp_path):
    store = write_store(tmp_path, TOKENIZER, [[[7] * 10_000]], [[[8, 9]]])
    store.train.tokens(0, 5)
    assert max(len(pickle.dumps(store)), len(pickle.dumps(store.train))) < 1000
    assert pickle.loads(pickle.dumps(store)).heldout.tokens(0, 2).tolist() == [8, 9]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no such token store"),
        (lambda path: (path / "store.json").unlink(), "not a token store"),
        (lambda path: (path / "store.json").write_text("{"), "store.json: damaged"),
        (lambda path: (path / "store.json").write_text(json.dumps({"version": 99})), "version 99"),
        (lambda path: (path / "shard-00000/train.tokens").write_bytes(b"12"), "train.tokens: missing, or"),
        (lambda path: numbered_tokenizer(51).save(path / "tokenizer"), "not the tokenizer"),
    ],
)
def test_a_damaged_store_is_refused(tmp_path, damage, message):
    write_store(tmp_path / "store", TOKENIZER, [[[7, 8]]])
    damage(tmp_path / "store")
    with pytest.raises(InputError, match=message):
        TokenStore.open(tmp_path / "store").tokenizer.encode(["w7"])
