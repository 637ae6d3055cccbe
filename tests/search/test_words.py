"""BM25 and its terms."""

import bm25s
import numpy as np
import pytest
import Stemmer

import structxl_jax as sx
from structxl_jax.text.terms import Analyzer
from tests.search.small import rows

ENGLISH = [
    "The wings of this aircraft are heated, and they flutter at high speeds.",
    "It is not known if such heating of a wing will be the cause of flutter in flight.",
    "Bread is baked with flour and with water, but there are no eggs in it.",
]


def found(texts, query, **keywords):
    return [int(hit["id"]) for hit in sx.search(texts, query, method="bm25", **keywords)["hits"]]


def test_the_scores_are_those_of_bm25s_with_its_own_tokenizer():
    query, settings = (
        "heating the fluttering wing, wing",
        {"stemmer": Stemmer.Stemmer("english"), "return_ids": False},
    )
    index = bm25s.BM25()
    index.index(bm25s.tokenize(ENGLISH, **settings))
    expected = index.get_scores(bm25s.tokenize(query, **settings)[0])
    result = sx.search(rows(ENGLISH), query, method="bm25")
    assert result["language"] == "english" and expected[2] == 0
    assert {int(hit["id"]): hit["score"] for hit in result["hits"]} == pytest.approx(
        dict(enumerate(expected[:2]))
    )


@pytest.mark.parametrize(
    ("texts", "query"),
    [
        (["京北的学大不在这里", "他在北京大学读书", "今天下雨"], "北京大学"),
        (["京都に行きます", "東京タワーに行きます", "雨です"], "東京タワーはどこ"),
        (["วันนี้ฝนตก", "ฉันชอบกินข้าวผัดมาก", "เขาไปโรงเรียน"], "ข้าวผัด"),
        (["비가 옵니다", "서울대학교에서 공부합니다", "밥을 먹어요"], "서울대학교"),
        (["कुत्ता बहार", "किताब पढ़ो", "कातिब आया"], "किताब"),
        (["vitamin d", "vitamin c", "sea"], "Vitamin Ｃ"),
        (["tokens", "set max_tokens", "用GPU训练"], "max tokens"),
        (["训练", "用GPU训练", "cpu"], "gpu"),
        (["ankara", "İstanbul", "izmir"], "istanbul"),
        (["cafe", "cafe\u0301", "tea"], "café"),
    ],
)
def test_words_are_found_in_any_script(texts, query):
    assert found(texts, query)[0] == 1


def test_a_vowel_sign_stays_with_its_letter():
    assert Analyzer("none", ())("किताब, กินข้") == ["किताब", "กิ", "น", "ข้", "กิน", "นข้"]


def test_the_language_is_told_from_the_documents_unless_it_is_given():
    german = [
        "Die Häuser sind in der Stadt, und wir haben sie nicht mit dem Auto gesehen.",
        "Das ist ein Baum.",
    ]
    assert found(german, "Haus") == [0]
    assert found(german, "Haus", language="none") == []
    swahili = ["Rais wa Kenya na waziri wa fedha ya nchi la bara", "Watoto wa shule ya msingi na walimu"]
    assert sx.search(rows(swahili), "shule", method="bm25")["language"] == "none"
    with pytest.raises(sx.InputError, match="Did you mean german"):
        found(german, "Haus", language="German")


def test_documents_or_queries_without_terms_find_nothing():
    assert found(["...", "!"], "wing") == found(ENGLISH, "the ...") == []


def test_the_kept_index_follows_the_documents_and_survives_damage(tmp_path, cache):
    def ids(query):
        return [hit["id"] for hit in sx.search(file, query, method="bm25")["hits"]]

    (file := tmp_path / "notes.txt").write_text("red fox\nblue whale\n")
    assert ids("fox") == ["0"]
    file.write_text("blue whale\nred fox\n")
    assert ids("fox") == ["1"]
    (kept,) = cache.rglob("*.npz")
    written = kept.stat().st_mtime_ns
    assert ids("whale") == ["0"] and kept.stat().st_mtime_ns == written
    kept.write_bytes(kept.read_bytes()[:300])
    assert ids("fox") == ["1"] and np.load(kept)["terms"].size
