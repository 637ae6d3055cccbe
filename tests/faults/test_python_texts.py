"""What the Python encoder takes for texts, and what it holds while it reads them."""

import numpy as np
import pytest

import structxl_jax
from structxl_jax.errors import InputError
from structxl_jax.inference import texts as reading
from structxl_jax.interop.load import tokenizer_of
from structxl_jax.text.find_tokenizer import find_tokenizer
from tests.interop import folders
from tests.interop.embedders import write_cross_encoder, write_embedder
from tests.text import tokenizer_files

TEXTS = ["w7 w8", "w9"]
METHODS = ["embed", "embed_blocks", "states", "tokens", "score"]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return structxl_jax.load(folders.write_model(tmp_path_factory.mktemp("bert"), "bert"))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"text": TEXTS}, "texts is a dict"),
        ("abc", "one string"),
        (b"abc", "texts is b'abc'"),
        (None, "texts is None"),
        (float("nan"), "texts is nan"),
        (np.array("abc"), "texts is array"),
        ({"w7"}, "a set"),
        (["w7", None], r"texts\[1\] is None"),
        (["w7", float("nan")], r"texts\[1\] is nan"),
        ([b"w7"], "a bytes"),
        ([TEXTS], "a list"),
        ([{"text": "w7"}], "a dict"),
        (["w7", "w8 \udc80"], r"texts\[1\] holds the lone surrogate"),
    ],
    ids=ascii,
)
def test_what_is_no_list_of_texts_is_refused_by_every_method(encoder, method, wrong, cause):
    with pytest.raises(InputError, match=cause):
        list(getattr(encoder, method)(wrong))


def test_any_ordered_collection_of_strings_gives_its_texts(encoder):
    keyed = dict.fromkeys(TEXTS)
    for given in (tuple(TEXTS), np.array(TEXTS), np.array(TEXTS, object), iter(TEXTS), keyed.keys()):
        assert encoder.tokens(given) == [["[CLS]", "w7", "w8", "[SEP]"], ["[CLS]", "w9", "[SEP]"]]


@pytest.mark.full
def test_a_data_frame_is_not_read_as_its_column_names(encoder):
    frame = pytest.importorskip("pandas").DataFrame({"text": TEXTS}, index=[5, 3])
    for method in METHODS:
        with pytest.raises(InputError, match="a DataFrame"):
            getattr(encoder, method)(frame)
    assert encoder.tokens(frame["text"]) == encoder.tokens(TEXTS)


@pytest.mark.full
def test_predict_takes_rows_and_refuses_what_is_no_text(tmp_path):
    tuned, rows = structxl_jax.load(write_cross_encoder(tmp_path)), [{"text": text} for text in TEXTS]
    assert tuned.predict(pytest.importorskip("pandas").DataFrame(rows)) == tuned.predict(rows)
    assert tuned.predict([{"text": b"w7 w8"}]) == tuned.predict(rows[:1])
    cells = (None, float("nan"), b"\xff", "\ud800")
    for wrong in (None, 3, b"w7", "w7", ["w7"], {"text": "w7"}, *([{"text": cell}] for cell in cells)):
        with pytest.raises(InputError):
            tuned.predict(wrong)


def test_a_block_holds_fewer_texts_the_longer_they_are(encoder, monkeypatch):
    monkeypatch.setattr(reading, "_CHARACTERS_AT_A_TIME", 500)
    monkeypatch.setattr(reading, "_BLOCK_TOKENS", 400)
    for words in (20, 200):
        taken = []
        documents = (taken.append(number) or "w7 " * words for number in range(10_000))
        assert len(next(encoder.embed_blocks(documents))) * words == 400
        assert len(taken) * words <= 600


def test_an_embedder_tokenizes_little_more_than_it_reads(tmp_path, monkeypatch):
    encoder, seen = structxl_jax.load(write_embedder(tmp_path)), []
    tokenizer_class = type(tokenizer_of(str(tmp_path)))
    encode = tokenizer_class.encode
    monkeypatch.setattr(
        tokenizer_class, "encode", lambda self, batch: seen.extend(map(len, batch)) or encode(self, batch)
    )
    long, short = encoder.embed(["w7 w8 " * 200_000, "w7 w8 " * 5])
    np.testing.assert_allclose(long, short, atol=1e-6)
    assert sum(seen) < 1000


@pytest.mark.parametrize("file", tokenizer_files.FILES)
def test_tokenizing_a_part_gives_the_ids_that_the_whole_text_has(tmp_path, monkeypatch, file):
    tokenizer_files.FILES[file]().save(str(tmp_path / "tokenizer.json"))
    tokenizer = find_tokenizer(tmp_path / "tokenizer.json")
    monkeypatch.setattr(reading, "_CHARACTERS_AT_A_TIME", 50)
    random = np.random.default_rng(0)
    pieces = ["the", "river", "Flows", "don't", "(1999)", "中国", "é", "\n", " " * 900, "x" * 120, ","]
    texts = ["", *(" ".join(random.choice(pieces, count)) for count in random.integers(1, 400, 20))]
    whole = tokenizer.encode(texts)
    assert [ids.tolist() for ids in reading.whole_ids(texts, tokenizer)] == whole
    assert [ids.tolist() for ids in reading.first_ids(texts, tokenizer, 10)] == [ids[:10] for ids in whole]
