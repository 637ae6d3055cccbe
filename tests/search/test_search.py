"""`search`: its scores, its passages, what it keeps, and its files."""

import csv
import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import structxl_jax as sx
from structxl_jax.cli.main import main
from structxl_jax.data.labelled.examples import Document
from structxl_jax.retrieval import corpus, dense
from structxl_jax.retrieval.passages import Splitter
from tests.interop.embedders import update_json, write_cross_encoder
from tests.interop.folders import PIECES, refusal
from tests.search.small import made_up, min_max, rows, scores_of
from tests.text.vocabularies import numbered_tokenizer

TEXTS, QUERY = made_up(12), "w7 w9 w11"


def test_dense_is_the_cosine_and_the_hybrid_the_sum_of_two_min_max_scores(model):
    def scores(method):
        return sx.search(rows(TEXTS), QUERY, model, method=method, top=100)

    encoder, bm25 = sx.load(model), np.zeros(len(TEXTS))
    cosines = encoder.embed(TEXTS) @ encoder.embed([QUERY])[0]
    for hit in scores("bm25")["hits"]:
        bm25[int(hit["id"])] = hit["score"]
    word_weight = np.mean([len({*text.split()}) for text in TEXTS]) / 50
    np.testing.assert_allclose(scores_of(scores("dense")), cosines, atol=1e-5)
    np.testing.assert_allclose(
        scores_of(scores("hybrid")), min_max(cosines) + word_weight * min_max(bm25), atol=1e-3
    )
    assert [hit["rank"] for hit in scores("hybrid")["hits"]] == list(range(1, 13))
    long = " ".join(f"x{n}" for n in range(200))
    assert sx.search([f"{QUERY} {long}", "w6"], QUERY, model)["hits"][0]["score"] == 2


@pytest.mark.parametrize("method", ["dense", "hybrid", "bm25"])
def test_the_end_of_a_long_document_is_found_and_shown(model, method):
    needle = " ".join(["w8"] * 14)
    long = " ".join(["w20 w21 w22"] * 150 + [needle, needle])
    others = [text for text in TEXTS if "w8" not in text.split()]
    (hit,) = sx.search(rows([*others, long]), needle, model, method=method, top=1)["hits"]
    assert hit["id"] == str(len(others)) and needle in hit["passage"] and len(hit["passage"]) < len(long)


@given(
    st.lists(st.sampled_from(["w7", "w8,", "\n", "語", "x" * 200, "..."]), max_size=80),
    st.integers(1, 20),
    st.booleans(),
)
def test_passages_leave_out_no_word(words, room, has_title):
    title = "w9 w10 w11" * has_title
    document = Document(0, title, " ".join([title, *words]).strip())
    splitter = Splitter(numbered_tokenizer(PIECES), room)
    spans = splitter.spans(document)
    assert spans[0][0] == 0 and spans[-1][1] == len(document.text)
    for (start, stop), (following, _) in itertools.pairwise(spans):
        assert start < following and not document.text[stop:following].strip()
    for ids in splitter.tokenizer.encode([splitter.text_of(document, span) for span in spans]):
        assert len(ids) <= room + 2  # with the rest of a word


def test_only_new_documents_and_changed_models_are_embedded_again(model, embedded):
    def embeds(texts, **keywords):
        embedded.clear()
        result = sx.search(rows(texts), QUERY, model, top=100, **keywords)
        return result, sorted(set(embedded) - {QUERY})

    first, new = embeds(TEXTS)
    assert new == sorted(TEXTS) and embeds(TEXTS) == (first, [])
    assert embeds(["w6 w6", *TEXTS[::-1]])[1] == ["w6 w6"]
    update_json(model / "config_sentence_transformers.json", prompts={"document": "w6 "})
    assert embeds(TEXTS)[1] == new
    update_json(model / "1_Pooling/config.json", pooling_mode_mean_tokens=False, pooling_mode_max_tokens=True)
    assert embeds(TEXTS)[1] == new


def test_a_stopped_search_goes_on_from_what_it_has_embedded(model, embedded, monkeypatch):
    def stop(done):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(dense, "_BLOCK_DOCUMENTS", 5)
        patch.setattr(dense, "_reporter", lambda total: stop)
        sx.search(rows(TEXTS), QUERY, model)
    sx.search(rows(TEXTS), QUERY, model)
    assert embedded == [*TEXTS, QUERY]


def test_a_cache_that_cannot_be_written_costs_only_time(model, tmp_path, monkeypatch):
    expected = sx.search(rows(TEXTS), QUERY, model)
    monkeypatch.setenv("XDG_CACHE_HOME", str(model / "config.json"))
    assert sx.search(rows(TEXTS), QUERY, model) == expected


def test_a_reranker_adds_its_score_to_the_first_stages_among_the_best(model, tmp_path):
    reranker, texts = write_cross_encoder(tmp_path / "reranker"), rows(TEXTS)
    first = sx.search(texts, QUERY, model)["hits"]
    hits = sx.search(texts, QUERY, model, rerank=reranker, rerank_depth=6)["hits"]
    pairs = [{"query": QUERY, "passage": hit["passage"]} for hit in first[:6]]
    logits = np.array([record["prediction"] for record in sx.load(reranker).predict(pairs)])
    mixed = min_max(np.array([hit["score"] for hit in first[:6]])) + min_max(logits)
    assert [hit["id"] for hit in hits[:6]] == [first[n]["id"] for n in np.argsort(-mixed)]
    assert hits[6:] == first[6:] and [hit["id"] for hit in hits] != [hit["id"] for hit in first]
    assert sx.search(texts, "w5000", method="bm25", rerank=reranker)["hits"] == []
    with pytest.raises(sx.InputError, match="no single score"):
        sx.search(texts, QUERY, model, rerank=model)


def test_every_text_file_under_a_folder_is_a_document(tmp_path, caplog):
    files = {
        "README.md": b"# Foxes\r\n\r\nThe fox is red.\r\n",
        "deep/er/page.html": b"<html><title>Hens &amp; eggs</title><script>whale</script>"
        b"<p>A <b>fox</b> &amp; a hen.</p></html>",
        "deep/wide.txt": "fox in UTF-16".encode("utf-16"),
        "deep/er/page_files/app.js": b"fox",
        "post.md": b"---\ntitle: 'A den'\n---\nA fox lives here.\n",
        "old.txt": "fox caf\xe9".encode("cp1252"),
        "empty.txt": b"",
        "scan.pdf": b"%PDF-1.4 fox",
        ".git/config": b"fox",
    }
    for name, content in files.items():
        (tmp_path / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "docs" / name).write_bytes(content)
    (tmp_path / "docs/gone").symlink_to("nowhere")
    hits = sx.search(tmp_path / "docs", "fox whale", method="bm25")["hits"]
    assert {hit["id"]: (hit["title"], hit["snippet"]) for hit in hits} == {
        "README.md": ("Foxes", "The fox is red."),
        "deep/er/page.html": ("Hens & eggs", "A fox & a hen."),
        "deep/wide.txt": ("wide", "fox in UTF-16"),
        "post.md": ("A den", "A fox lives here."),
    }
    assert all(
        words in caplog.text for words in ("left out 3 files", "gone", "--encoding cp1252", "scan.pdf")
    )
    assert [hit["id"] for hit in sx.search(tmp_path / "docs/post.md", "den", method="bm25")["hits"]] == [
        "post.md"
    ]


def test_a_folder_of_tables_is_read_by_rows(tmp_path):
    (tmp_path / "docs").mkdir()
    for name, texts in [("README.md", ["fox"]), ("a.json", ["hen", "owl"]), ("wiki_00", ["bee", "fox"])]:
        (tmp_path / "docs" / name).write_text("\n".join(map(json.dumps, rows(texts))))
    assert [hit["id"] for hit in sx.search(tmp_path / "docs", "fox", method="bm25")["hits"]] == ["3"]


def test_hits_are_written_and_printed_as_text(tmp_path, capsys):
    data, queries = tmp_path / "documents.jsonl", tmp_path / "queries.csv"
    data.write_text(json.dumps({"doc_id": "a b", "title": "=SUM(1)", "text": "fox \x1b[2J den"}) + "\n")
    queries.write_text("qid,question,answer\n7,where is the fox,in its den it is now\n8,,\n9,whale,\n")
    words = ["search", "--method", "bm25", "--data", str(data), "--queries", str(queries)]
    for name in ("hits.csv", "hits.trec"):
        assert main([*words, "--out", str(tmp_path / name)]) == 0
    with (tmp_path / "hits.csv").open(encoding="utf-8-sig") as file:
        assert [(row["query_id"], row["id"], row["title"]) for row in csv.DictReader(file)] == [
            ("7", "a b", "'=SUM(1)")
        ]
    assert (tmp_path / "hits.trec").read_text().split()[:4] == ["7", "Q0", "a_b", "1"]
    assert main(words) == 0
    out, err = capsys.readouterr()
    assert "fox [2J den" in out and "no document matches 'whale' (1 query in all)" in err
    assert "would be lost" in refusal(capsys, *words, "--out", queries, "--overwrite")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"data": [{"id": 1, "text": "a"}, {"id": 1, "text": "b"}]}, 'row 1: the id "1" is empty or taken'),
        ({"data": rows("abcd")}, "more than an exact search holds.*structxl embed.*vector database"),
        ({"query": " "}, "is empty"),
        ({"queries": rows("a")}, "either --query"),
        ({"method": "hybrid"}, "needs an embedder"),
        ({"query": (), "queries": "how big is it"}, "no such file.*as --query"),
        ({"top": 0}, "at least 1"),
        ({"rerank_depth": 5}, "it is for --rerank"),
    ],
)
def test_what_cannot_be_searched_is_refused(keywords, message, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_DOCUMENTS", 3)
    with pytest.raises(sx.InputError, match=message):
        sx.search(**{"data": rows("ab"), "query": "a", "method": "bm25"} | keywords)
