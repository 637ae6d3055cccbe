"""A tokenizer.json by itself. The oracle is the library, run on the untouched file."""

import itertools
import json
import pickle
import random

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from structxl_jax.data.preparing.encoding import Encoder
from structxl_jax.errors import InputError
from structxl_jax.text.documents import Document
from structxl_jax.text.find_tokenizer import find_tokenizer, load_tokenizer
from structxl_jax.text.templates import Template
from structxl_jax.text.words import WordStarts, piece_of_bytes
from tests.interop.texts import TEXTS
from tests.text import tokenizer_files as files

ORDINARY = [*TEXTS[:-1], *files.ENGLISH, "a    b |||IP_ADDRESS||| [unused0]"]


@pytest.fixture
def read(tmp_path):
    def read(backend):
        backend.save(str(tmp_path / "any.json"))
        return find_tokenizer(tmp_path / "any.json")

    return read


@pytest.fixture(params=files.FILES)
def theirs(request):
    return files.FILES[request.param]()


def ids_of(backend, text):
    return backend.encode(text, add_special_tokens=False).ids


def test_the_file_gives_the_librarys_ids_and_rows_but_is_neither_cut_nor_padded(read, theirs):
    expected, pair = [ids_of(theirs, text) for text in ORDINARY], theirs.encode("a cat", "a dog")
    theirs.enable_truncation(4)
    theirs.enable_padding(length=30)
    ours = read(theirs)
    assert ours.encode(ORDINARY) == expected == [ours.encode_with_offsets(text)[0] for text in ORDINARY]
    row = ours.template.lay_out(ours.encode(["a cat", "a dog"]), ours.special)
    assert (row.token_L.tolist(), row.segment_L.tolist()) == (pair.ids, pair.type_ids)


def test_special_tokens_stay_text(read, theirs):
    ours, text = read(theirs), " ".join(files.ANGLED + files.SQUARE)
    ids, offsets = ours.encode_with_offsets(text)
    assert not ours.is_special[ids].any()
    assert {at for start, stop in offsets for at in range(start, stop)} == {
        at for at, character in enumerate(text) if character != " "
    }


def test_a_word_list_does_not_find_special_tokens_either(read):
    backend = files.like_bert()
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.normalizer = None
    ours = read(backend)
    assert ours.pieces(ours.encode(["[SEP]"])[0]) == ["[", "##S", "##E", "##P", "##]"]


def test_it_is_saved_and_pickled_whole(read, theirs, tmp_path):
    ours = read(theirs)
    ours.save(tmp_path / "saved")
    for again in (load_tokenizer(tmp_path / "saved"), pickle.loads(pickle.dumps(ours))):
        assert (again.fingerprint, again.template) == (ours.fingerprint, ours.template)
        assert again.encode(TEXTS) == ours.encode(TEXTS)


def test_the_fingerprint_follows_the_ids_and_not_the_spelling(read, tmp_path):
    first, file = read(files.like_roberta()), json.loads(files.like_roberta().to_str())
    file["model"] |= {"continuing_subword_prefix": "", "merges": list(map(" ".join, file["model"]["merges"]))}
    file["pre_tokenizer"]["trim_offsets"] = False
    (tmp_path / "respelled").write_text(json.dumps(file, indent=1))
    assert find_tokenizer(tmp_path / "respelled").fingerprint == first.fingerprint
    spaced, marked = files.like_roberta(), files.like_roberta()
    spaced.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    marked.add_special_tokens(["a"])
    for other in (read(spaced), read(marked)):
        assert other.fingerprint != first.fingerprint and not other.gives_same_ids(first)


def test_words_and_offsets_point_at_the_texts_characters(read, theirs):
    ours, text = read(theirs), "The café  owner, (naïve) किताब cat"
    ids, offsets = ours.encode_with_offsets(text)
    words = np.split(offsets, np.flatnonzero(ours.word_starts(np.array(ids)))[1:])
    spelled = [text[word[0, 0] : word[-1, 1]].strip() for word in words]
    assert spelled == ["The", "café", "owner", ",", "(", "naïve", ")", "किताब", "cat"]


def test_words_do_not_depend_on_where_bytes_are_cut():
    words = ["naïve", " “", "Привет", "”", "x", " 한국어", "中", "国", "abc", "😀", "ok", " किताब"]
    text, draw = "".join(words).encode(), random.Random(0)
    edges = np.cumsum([0, *(len(word.encode()) for word in words)]).tolist()
    for _ in range(50):
        cuts = sorted({*edges, *draw.sample(range(len(text)), draw.randrange(len(text)))})
        pieces = [piece_of_bytes(text[start:stop]) for start, stop in itertools.pairwise(cuts)]
        assert np.array(cuts[:-1])[WordStarts(pieces)(np.arange(len(pieces)))].tolist() == edges[:-1]


def test_prepared_sentences_have_the_ids_of_running_text(read, theirs):
    ours = read(theirs)
    documents = ["The cat sat. A dog ran!\n\nThen the cat ran.", "北京是首都。中国的首都。\n\n是北京。"]
    running = ["The cat sat. A dog ran! Then the cat ran.", "北京是首都。中国的首都。是北京。"]
    stored = Encoder(ours, "en")(list(map(Document, documents))).encoded
    assert stored.tokens_T.tolist() == [
        i for text in running for i in [*ids_of(theirs, text), ours.special.eod]
    ]
    starts = [len(ids_of(theirs, running[0][:end])) for end in (0, 12, 23)]
    assert np.flatnonzero(stored.starts_sentence_T).tolist()[:3] == starts
    assert stored.starts_sentence_T.sum() == 6


def test_berts_file_is_stored_as_a_vocab_txt_unless_its_template_differs(read):
    assert read(files.like_bert()).kind == "wordpiece"
    unnumbered = files.like_bert()
    unnumbered.post_processor = files.bert_layout(unnumbered, second=0)
    assert read(unnumbered).template == Template(numbers_segments=False)


def test_a_file_that_cannot_serve_is_refused_with_the_cause(read, tmp_path):
    odd, no_unknown = files.like_roberta(), files.like_xlm_roberta()
    odd.post_processor = processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", [("</s>", 2)])
    no_unknown.model = models.Unigram([(name, 0.0) for name in files.ANGLED])
    for backend, message in [
        (odd, "A </s> B </s>.* only these layouts: CLS A SEP B SEP; A SEP B SEP CLS"),
        (no_unknown, "no unknown token for characters"),
        (Tokenizer(models.BPE({"a": 0}, [])), "no cls token"),
        (Tokenizer(models.BPE()), "no piece"),
    ]:
        with pytest.raises(InputError, match=f"any.json: .*{message}"):
            read(backend)
    for content, message in [
        ("{", "not a tokenizer"),
        ('{"a": 0}', "no model"),
        ('{"model": {}}', "refuses it"),
    ]:
        (tmp_path / "bad.json").write_text(content)
        with pytest.raises(InputError, match=f"bad.json: .*{message}"):
            find_tokenizer(tmp_path / "bad.json")
