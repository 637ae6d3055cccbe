"""Search is scored as BEIR and trec_eval score it, from a model or from a file."""

import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import structxl_jax
from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.beir import Collection
from structxl_jax.data.labelled.features import Cuts, Feature, FeatureSet
from structxl_jax.data.labelled.reader import read_examples
from structxl_jax.data.labelled.writers import suffixes_of, write_predictions
from structxl_jax.errors import InputError
from structxl_jax.files.sources import locate
from structxl_jax.tasks import search
from structxl_jax.tasks.embedder import Embedder
from tests.faults.pair_files import read, table, write_beir, write_rows

SCORES = ("ndcg@10", "recall@100", "mrr")


class Spelled:
    """A model whose vector for a text is the numbers that the text spells."""

    def embed_blocks(self, texts, prompt, normalize):
        for text in texts:
            vector = np.array([text.split()], np.float32)
            yield vector / np.linalg.norm(vector) if normalize else vector


def by_model(folder, similarity="cosine"):
    collection = Collection(str(folder / "qrels/test.tsv"))
    asked = search.SearchSet.of_folder(collection, list(collection.grades))
    return search.score_search(Spelled(), Embedder(settings={"similarity_fn_name": similarity}), asked)


def by_run(folder, hits, name="run.trec"):
    (folder / name).write_text("".join(f"{q} Q0 {p} 1 {score} mine\n" for q, p, score in hits))
    return structxl_jax.evaluate("retrieve", folder, predictions=folder / name)


def test_a_query_does_not_find_itself(tmp_path):
    passages = {"a": "1 0", "b": "1 1", "c": "0 1"}
    folder = write_beir(tmp_path, {"a": "1 0"}, passages, [("a", "b", 1)])
    assert by_model(folder)["ndcg@10"] == 100
    assert by_run(folder, [("a", "a", 3), ("a", "b", 2), ("a", "c", 1)])["ndcg@10"] == 100


def test_ids_that_only_coincide_keep_their_answer(tmp_path):
    texts = {"0": "1 0", "1": "0 1"}
    assert by_model(write_beir(tmp_path, texts, texts, [("0", "0", 1), ("1", "1", 1)]))["ndcg@10"] == 100


def test_an_absent_passage_is_a_miss_and_an_absent_query_is_left_out(tmp_path):
    judgments = [("q", "a", 1), ("q", "gone", 1), ("lost", "b", 1)]
    folder = write_beir(tmp_path, {"q": "1 0"}, {"a": "1 0", "b": "0 1"}, judgments)
    expected = {"ndcg@10": 100 / (1 + 1 / math.log2(3)), "recall@100": 50, "mrr": 100}
    expected |= {"queries": 1, "passages": 2, "absent_queries": 1, "absent_passages": 1}
    assert by_model(folder) == pytest.approx(expected)
    assert by_run(folder, [("q", "a", 1), ("lost", "a", 1)]) == pytest.approx(
        expected | {"queries_without_hits": 0}
    )
    assert [example.texts for example in read(folder / "qrels/test.tsv")[0].rows] == [("1 0", "1 0")]


@pytest.mark.parametrize("judgment", [("q", "other", 1), ("other", "a", 1)])
def test_judgments_of_other_ids_altogether_are_refused(judgment, tmp_path):
    with pytest.raises(InputError, match=r'line 2: the .* "other" is not in .* nor is any other'):
        by_model(write_beir(tmp_path, {"q": "1 0"}, {"a": "1 0"}, [judgment]))


@pytest.mark.parametrize(
    "text",
    [
        "query_id\tdoc_id\trelevance\n7\ta\t2\n7\tb\t0\n",
        "query_id doc_id relevance\n7 a 2\n7 b 0\n",
        "Relevance,DocID,QID\n2.0,a,7.0\n0.0e+00,b,7.0\n",
        "query_id\titeration\tdoc_id\trelevance\n7\t0\ta\t2\n7\t0\tb\t0\n",
        "7\ta\t2\n7\tb\t0\n",
        "7 a 2\n7 b 0\n",
        "7 0 a 2\n7 0 b 0\n",
        "7\tQ0\ta\t2\n7\tQ0\tb\t0\n",
        '{"query_id": 7, "doc_id": "a", "relevance": 2}\n{"query_id": 7.0, "doc_id": "b", "relevance": 0}\n',
    ],
)
@pytest.mark.parametrize("name", ["test.tsv", "test.txt"])
def test_judgments_are_read_under_any_usual_header_or_none(text, name, tmp_path):
    file = write_beir(tmp_path, {"7": "1 0"}, {"a": "1 0", "b": "0 1"}, []) / "qrels" / name
    file.write_text(text)
    assert Collection(str(file)).grades == {"7": {"a": 2, "b": 0}}


@pytest.mark.parametrize(
    ("similarity", "best"), [("cosine", "a"), ("dot", "b"), ("euclidean", "c"), ("manhattan", "d")]
)
def test_search_and_scored_pairs_follow_the_models_similarity(similarity, best, tmp_path):
    passages = {"a": "1 1", "b": "30 10", "c": "12 8", "d": "10 13"}
    assert (
        by_model(write_beir(tmp_path, {"q": "10 10"}, passages, [("q", best, 1)]), similarity)["mrr"] == 100
    )
    for other in passages.keys() - {best}:
        rows = table("text1,text2,score", ("10 10", passages[best], 5), ("10 10", passages[other], 0))
        examples, task = read(rows)
        embedder = Embedder(settings={"similarity_fn_name": similarity})
        assert dataclasses.replace(task, embedder=embedder).score_vectors(Spelled(), examples)[
            "spearman"
        ] == pytest.approx(100)


@pytest.mark.parametrize("name", ["run.trec", "run.txt", "run.tsv"])
def test_a_run_is_scored_on_the_set_that_a_model_is(name, tmp_path):
    queries, passages = {"q": "1 0", "r": "0 1", "s": "1 1"}, {"a": "1 0", "b": "0 1"}
    folder = write_beir(tmp_path, queries, passages, [("q", "a", 1), ("r", "b", 1)])
    (folder / "qrels/dev.tsv").write_text("s\ta\t1\n")
    scores = by_run(folder, [("q", "a", 0.5), ("q", "b", 0.75), ("s", "a", 1)], name)
    assert (scores["mrr"], scores["queries"], scores["queries_without_hits"]) == (25, 2, 1)
    keys = {"data.split": "dev"}
    assert structxl_jax.evaluate("retrieve", folder, predictions=folder / name, overrides=keys)["mrr"] == 100


def test_tied_ranks_give_way_to_the_scores_or_are_refused(tmp_path):
    folder = write_beir(tmp_path, {"q": "1"}, {"a": "1", "b": "2"}, [("q", "a", 1)])
    (run := tmp_path / "run.csv").write_text("id,query_id,doc_id,rank,score\n0,q,a,1,5\n1,q,b,1,5\n")
    assert structxl_jax.evaluate("retrieve", folder, predictions=run)["mrr"] == 50
    run.write_text("query_id,doc_id,rank\nq,a,1\nq,b,1\n")
    with pytest.raises(InputError, match="line 3: a second passage of this query has rank 1"):
        structxl_jax.evaluate("retrieve", folder, predictions=run)
    run.write_text("id,rank\n0,1\n1,1\n")
    with pytest.raises(InputError, match="line 3: a second passage of this query has rank 1"):
        structxl_jax.evaluate("retrieve", table("query,passage", ("q", "a"), ("q", "b")), predictions=run)


@pytest.mark.parametrize(
    ("hits", "cause"),
    [
        ([("q", "a", 1), ("q", "a", 1)], "line 2: a second hit"),
        ([("q", "a", "nan")], "line 1: the score"),
        ([("q", "a", 1), ("q", "b c", 1)], "line 2: 7 words"),
        ([("q", "doc-a", 1)], "finds no passage of the corpus"),
    ],
)
def test_a_damaged_run_is_refused(hits, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        by_run(write_beir(tmp_path, {"q": "1"}, {"a": "1"}, [("q", "a", 1)]), hits)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(3))
def test_a_run_scores_as_in_trec_eval(seed, tmp_path):
    import pytrec_eval

    random, ids = np.random.default_rng(seed), [f"d{n}" for n in range(400)]
    qrels = {f"q{n}": {str(p): int(random.integers(-1, 4)) for p in random.choice(ids, 4)} for n in range(40)}
    run = {q: {str(p): float(random.integers(30)) for p in random.choice(ids[:350], 400)} for q in qrels}
    judgments = [(q, p, grade) for q, judged in qrels.items() for p, grade in judged.items()]
    folder = write_beir(tmp_path, dict.fromkeys(qrels, "1"), dict.fromkeys(ids[:350], "1"), judgments)
    scores = by_run(folder, [(q, p, score) for q, hits in run.items() for p, score in hits.items()])
    names = ["ndcg_cut_10", "recall_100", "recip_rank"]
    each = pytrec_eval.RelevanceEvaluator(qrels, set(names)).evaluate(run).values()
    assert [scores[name] for name in SCORES] == pytest.approx(
        [100 * np.mean([scores_of_query[n] for scores_of_query in each]) for n in names]
    )


def predicted_files(task, name, folder, keeps_cells, outputs_of):
    """What `predict` writes in each form, for a model that gives these outputs for a row."""
    finder = dataclasses.replace(task.column_finder(LabelledDataConfig()), keeps_cells=keeps_cells)
    examples = read_examples(str(name), finder, labelled=False)
    rows = task.with_corpus(examples).rows
    features = [Feature(n, example.texts, 0) for n, example in enumerate(rows)]
    said = task.predictions(FeatureSet(rows, features, Cuts()), [*map(outputs_of, rows)])
    for suffix in suffixes_of(task):
        write_predictions(
            out := locate(str(folder / f"out{suffix}")), [(examples, said)], task.benchmark, task
        )
        yield out


def vectors_of(example):
    vector_CD = np.array([(text or "1 0").split() for text in example.texts], np.float32)
    return {"vectors": vector_CD / np.linalg.norm(vector_CD, axis=1, keepdims=True)}


def spelled_vectors(seed, count):
    return [f"{x:.3f} {y:.3f}" for x, y in np.random.default_rng(seed).normal(size=(count, 2))]


SEEDS, IDS = st.integers(0, 99), st.sampled_from([None, "{}", "-{}", "=d {}", "same"])


def with_ids(rows, form):
    return [row | ({"id": form.format(n)} if form else {}) for n, row in enumerate(rows)]


@given(SEEDS, IDS, st.booleans(), st.sampled_from(["negative", "relevance"]))
def test_predicted_ranks_of_pairs_score_as_the_model_does(tmp_path_factory, seed, ids, keeps_cells, column):
    folder, texts = tmp_path_factory.mktemp("pairs"), spelled_vectors(seed, 200)
    rows = [{"query": texts[n % 4], "passage": texts[4 + n], "query_id": n % 4, "rank": 1} for n in range(6)]
    rows = [
        row | {column: texts[20 + 30 * n :][:30] if column == "negative" else n % 3}
        for n, row in enumerate(rows)
    ]
    data = write_rows(folder / "data.jsonl", with_ids(rows, ids))
    examples, task = read(data, "retrieve")
    expected = search.score_search(Spelled(), Embedder(), search.SearchSet.of_table(examples))
    for out in predicted_files(task, data, folder, keeps_cells, vectors_of):
        assert structxl_jax.evaluate("retrieve", data, predictions=out) == pytest.approx(
            expected | {"examples": 6}
        )


@given(SEEDS, st.booleans())
def test_predicted_ranks_in_a_beir_folder_score_as_the_model_does(tmp_path_factory, seed, keeps_cells):
    passages = {str(n): text for n, text in enumerate(spelled_vectors(seed, 130))}
    queries = {key: passages[key] for key in "0123"}
    judgments = [(str(n % 4), str(7 * n + 4), n % 3) for n in range(20)] + [("2", "2", 1)]
    folder = write_beir(tmp_path_factory.mktemp("beir"), queries, passages, judgments)
    task, expected = read(folder / "qrels/test.tsv")[1], by_model(folder) | {"queries_without_hits": 0}
    for out in predicted_files(task, folder / "qrels/test.tsv", folder, keeps_cells, vectors_of):
        assert structxl_jax.evaluate("retrieve", folder, predictions=out) == pytest.approx(expected)


@given(SEEDS, IDS, st.booleans())
def test_predicted_similarities_score_as_the_model_does(tmp_path_factory, seed, ids, keeps_cells):
    folder, texts = tmp_path_factory.mktemp("scored"), spelled_vectors(seed, 12)
    rows = table("text1,text2,score,query_id", *((texts[n], texts[6 + n], n / 2, "q") for n in range(6)))
    data = write_rows(folder / "data.jsonl", with_ids(rows, ids))
    examples, task = read(data)
    expected = task.score_vectors(Spelled(), examples)
    for out in predicted_files(task, data, folder, keeps_cells, vectors_of):
        for config in ("embed", "similarity"):
            assert structxl_jax.evaluate(config, data, predictions=out) == pytest.approx(expected, abs=1e-3)


@given(st.lists(st.sampled_from([-1.5, 0.0, 1e-7, 1.234, 250.0]), min_size=8, max_size=8), IDS, st.booleans())
def test_predicted_rankings_score_as_the_model_does(tmp_path_factory, logits, ids, keeps_cells):
    folder = tmp_path_factory.mktemp("rank")
    rows = table("query,candidate,relevance", *((f"q {n % 2}", f"c {n}", n % 3) for n in range(8)))
    data = write_rows(folder / "data.jsonl", with_ids(rows, ids))
    examples, task = read(data, "rank")
    expected = task.score(examples.rows, [{"prediction": logit} for logit in logits])
    files = predicted_files(
        task, data, folder, keeps_cells, lambda example: {"logits": [logits[int(example.texts[1][2:])]]}
    )
    for suffix in suffixes_of(task):
        if ids == "same" and suffix in task.writers:
            with pytest.raises(InputError, match="tells candidates apart by id"):
                next(files)
            return
        assert structxl_jax.evaluate("rank", data, predictions=next(files)) == pytest.approx(expected)
