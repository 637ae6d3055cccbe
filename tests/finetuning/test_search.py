"""Vectors for search: their loss, their scores and their files."""

import functools
import json

import jax
import numpy as np
import pytest

import structxl_jax
from structxl_jax.config.keys import flatten
from structxl_jax.config.resolve import resolve
from structxl_jax.config.schema import FinetuneConfig, LabelledDataConfig, TaskConfig
from structxl_jax.config_files import read_config
from structxl_jax.data.labelled.in_memory import InMemory
from structxl_jax.inference import texts as inference_texts
from structxl_jax.interop.load import load_model
from structxl_jax.interop.tensors import to_tensors
from structxl_jax.tasks import metrics, search
from structxl_jax.tasks.sets import read_training_sets
from tests.finetuning.small import QUICK, read_lines, records, words, write_lines
from tests.interop.folders import command, refusal


def triplets(count):
    random = np.random.default_rng(1)
    return [
        {
            "anchor": words(random, 3 + n % 3),
            "positive": words(random, 9),
            "negative": words(random, 5 + n % 7),
        }
        for n in range(count)
    ]


@functools.partial(jax.jit, static_argnums=0)
def mean_loss(task, params, batch):
    term = task.measure(params, None, batch, None)[0]["label_loss"]
    return term.total / term.weight


def loss_arguments(folder, rows):
    """One batch of nine rows, of which at least one only fills it."""
    model, data = load_model(folder), InMemory("rows", rows)
    config = resolve(read_config(FinetuneConfig, "finetune", "embed", QUICK), model=model)
    sets = read_training_sets(data, data, config.task, config.data)
    task = sets.task.for_model(config, model.vocab_size, model.embedder, "cpu")
    features = task.features(sets.train, model.tokenizer).features
    batch = task.collator(features)(features + [None] * (9 - len(features)), 24)
    return task, {"encoder": model.params["encoder"]}, batch


@pytest.mark.full
@pytest.mark.parametrize("name", ["MultipleNegativesRankingLoss", "CoSENTLoss"])
def test_loss_and_gradient_are_sentence_transformers(name, pretrained, torch):
    from sentence_transformers import SentenceTransformer, losses

    rows = records("scored") if name == "CoSENTLoss" else triplets(6)
    task, params, batch = loss_arguments(pretrained("absolute"), rows)
    loss, gradient = jax.value_and_grad(mean_loss, argnums=1)(task, params, batch)
    theirs = SentenceTransformer(str(pretrained("absolute")), device="cpu").eval()
    columns = [theirs.preprocess([row[key] for row in rows]) for key in rows[0] if key != "score"]
    expected = getattr(losses, name)(theirs)(columns, torch.tensor([row.get("score", 0.0) for row in rows]))
    expected.backward()
    assert float(loss) == pytest.approx(expected.item(), rel=1e-5)
    wanted = dict(theirs[0].auto_model.named_parameters())
    for key, found in to_tensors(jax.device_get(gradient), task.model).items():
        np.testing.assert_allclose(found, wanted[key.removeprefix("bert.")].grad, atol=2e-5, rtol=1e-3)


def test_equal_texts_are_not_each_others_negatives(pretrained):
    one_passage = [{"query": f"w{n}", "passage": "w20 w21"} for n in range(7, 11)]
    one_query = [{"query": "w7", "passage": f"w{n}"} for n in range(20, 24)]
    mirrored = [{"query": "w7", "passage": "w8"}, {"query": "w8", "passage": "w7"}]
    for rows in (one_passage, one_query, mirrored):
        assert mean_loss(*loss_arguments(pretrained("absolute"), rows)) == pytest.approx(0, abs=1e-6)
    assert mean_loss(*loss_arguments(pretrained("absolute"), [one_passage[1], one_query[0]])) > 0.05


@pytest.mark.full
@pytest.mark.parametrize(
    ("rows", "execution"),
    [(triplets(15), {"fsdp": 2, "accumulation": 2}), (records("scored"), {"strategy": "pmap"})],
    ids=["triplets on a mesh", "scored under pmap"],
)
def test_devices_and_accumulation_do_not_change_the_gradient(rows, execution, pretrained, tmp_path):
    def trained(name, **execution):
        keys = (
            QUICK
            | {"train.steps": 2, "train.log_every": 1, "model.dropout": 0.1}
            | flatten({"execution": execution})
        )
        structxl_jax.finetune(
            "embed", rows, pretrained("absolute"), tmp_path / name, dev=rows, overrides=keys
        )
        return [
            [line["loss"], line["gradient_norm"]]
            for line in read_lines(tmp_path / name / "metrics.jsonl")[1:]
        ]

    np.testing.assert_allclose(trained("divided", devices=4, **execution), trained("alone"), rtol=2e-4)


def random_search(seed):
    """Few distinct vectors, so that many scores tie."""
    random = np.random.default_rng(seed)
    query_QD, passage_ND = (random.integers(-2, 3, (rows, 3)).astype(np.float32) for rows in (30, 400))
    ids = [f"d{number}" for number in random.permutation(400)]
    grades = [{int(n): int(random.integers(0, 4)) for n in random.integers(0, 400, 14)} for _ in query_QD]
    order_N = np.argsort(np.argsort(ids))
    return (
        query_QD @ passage_ND.T,
        ids,
        grades,
        search.best_passages(query_QD, np.array_split(passage_ND, 7), order_N),
    )


def test_search_in_blocks_is_exact():
    score_QN, ids, _, ranked = random_search(0)
    expected = [
        sorted(range(400), key=lambda n: (score_N[n], ids[n]), reverse=True)[:100] for score_N in score_QN
    ]
    assert ranked.tolist() == expected
    order_N = np.argsort(np.argsort(ids))
    assert [search.rank_of(place, score_QN[0], order_N) for place in expected[0]] == list(range(1, 101))


@pytest.mark.full
def test_scores_are_trec_evals():
    import pytrec_eval

    score_QN, ids, grades, ranked = random_search(1)
    qrels = {str(q): {ids[n]: grade for n, grade in judged.items()} for q, judged in enumerate(grades)}
    run = {str(q): {ids[n]: float(score_QN[q, n]) for n in places} for q, places in enumerate(ranked)}
    names = {"ndcg@10": "ndcg_cut_10", "recall@100": "recall_100", "mrr": "recip_rank"}
    each = pytrec_eval.RelevanceEvaluator(qrels, set(names.values())).evaluate(run).values()
    expected = {ours: np.mean([scores[theirs] for scores in each]) for ours, theirs in names.items()}
    ranks = [{place: rank for rank, place in enumerate(places, 1)} for places in ranked.tolist()]
    assert metrics.search_metrics(map(metrics.relevant_ranks, grades, ranks)) == pytest.approx(expected)


def write_beir(folder, pairs):
    (folder / "qrels").mkdir(parents=True)
    passages = list(dict.fromkeys(pair["passage"] for pair in pairs))
    write_lines(
        folder / "corpus.jsonl", [{"_id": f"d{n}", "title": "", "text": t} for n, t in enumerate(passages)]
    )
    write_lines(folder / "queries.jsonl", [{"_id": n, "text": pair["query"]} for n, pair in enumerate(pairs)])
    rows = "".join(f"{n}\td{passages.index(pair['passage'])}\t1\n" for n, pair in enumerate(pairs))
    for split in ("train", "test"):
        (folder / f"qrels/{split}.tsv").write_text("query-id\tcorpus-id\tscore\n" + rows)
    return folder


def test_a_beir_folder_scores_as_its_table_does_and_trains(pretrained, tmp_path):
    model, folder = pretrained("absolute"), write_beir(tmp_path / "beir", records("pairs"))
    scores = structxl_jax.evaluate("retrieve", folder, model)
    none_absent = {"absent_queries": 0, "absent_passages": 0}
    assert scores == structxl_jax.evaluate("retrieve", records("pairs"), model) | none_absent
    assert (scores["queries"], scores["passages"]) == (13, 7) and 0 < scores["ndcg@10"] < 90
    keys = QUICK | {"train.steps": 0, "train.epochs": 0}
    untrained = structxl_jax.finetune(
        "embed", folder, model, tmp_path / "run", dev=records("pairs"), overrides=keys
    )
    assert untrained["ndcg@10"] == pytest.approx(scores["ndcg@10"])


@pytest.mark.full
@pytest.mark.parametrize("backbone", ["absolute", "relative", "rotary"])
def test_the_export_is_a_sentence_transformers_folder(backbone, overfitted, tmp_path):
    from sentence_transformers import SentenceTransformer

    structxl_jax.export(overfitted("pairs", backbone)[0], tmp_path / "model")
    texts = ["w7 w8", "w9 " * 40]
    expected = SentenceTransformer(str(tmp_path / "model"), device="cpu").encode(texts)
    np.testing.assert_allclose(
        structxl_jax.load(overfitted("pairs", backbone)[0]).embed(texts), expected, atol=1e-5
    )
    np.testing.assert_allclose(np.linalg.norm(expected, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("suffix", [".npy", ".jsonl", ".parquet"])
def test_embed_writes_every_vector_in_order(suffix, pretrained, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(inference_texts, "_BLOCK_TEXTS", 4)
    texts, out = [record["text"] for record in records("number")], tmp_path / f"vectors{suffix}"
    data = write_lines(
        tmp_path / "texts.jsonl", [{"id": f"t{n}", "text": text} for n, text in enumerate(texts)]
    )
    _, result, _ = command(capsys, "embed", "--model", pretrained("absolute"), "--data", data, "--out", out)
    if suffix == ".npy":
        found = np.load(out)
    else:
        import pyarrow.parquet

        rows = read_lines(out) if suffix == ".jsonl" else pyarrow.parquet.read_table(out).to_pylist()
        assert [row["id"] for row in rows] == [f"t{n}" for n in range(13)]
        found = [row["vector"] for row in rows]
    assert (result["texts"], result["width"]) == (13, 32)
    np.testing.assert_allclose(found, structxl_jax.load(pretrained("absolute")).embed(texts), atol=1e-5)


def test_embed_names_its_own_flag(tmp_path, capsys):
    (tmp_path / "texts.jsonl").write_text(json.dumps({"abstract": "w7"}))
    words = ["embed", "--model", "none", "--data", tmp_path / "texts.jsonl", "--out", tmp_path / "out.npy"]
    assert "--text-columns NAME" in refusal(capsys, *words)


@pytest.mark.parametrize("header", ["query,passage,negative", "question,context,negative_1"])
def test_negatives_are_read_beside_any_pair(header, tmp_path):
    (file := tmp_path / "a.csv").write_text(f"{header}\nq,right,wrong\n")
    sets = read_training_sets(str(file), str(file), TaskConfig("embed"), LabelledDataConfig(keep_seen=True))
    assert sets.train.rows[0].texts == ("q", "right", "wrong")


def test_retrieval_takes_a_label_for_a_grade(pretrained):
    rows = [("a b", "a b", 0), ("a b", "c d e", 1), ("f", "g", 0)]
    table = [dict(zip(("query", "passage", "relevance"), row, strict=True)) for row in rows]
    scores = structxl_jax.evaluate("retrieve", table, pretrained("absolute"))
    assert (scores["queries"], scores["passages"]) == (1, 3) and scores["mrr"] <= 50
