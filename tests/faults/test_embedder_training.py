"""Fine-tuning an embedder keeps what it can do, and no one row decides what a step costs."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import structxl_jax
from structxl_jax.config.resolve import resolve
from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.config_files import read_config
from structxl_jax.data.labelled.batches import TrainingBatches
from structxl_jax.interop.export import export
from structxl_jax.interop.load import load_model
from structxl_jax.tasks import embedding
from structxl_jax.tasks.embedder import DenseLayer, Embedder
from structxl_jax.training.task import Noise
from tests.faults.pair_files import read
from tests.finetuning.small import QUICK, read_lines, records, words, write_pretrained
from tests.interop.folders import command

SHORT = QUICK | {"train.steps": 4, "train.eval_every": 4}
DENSE = {
    "linear.weight": np.random.default_rng(0).normal(size=(16, 32)).astype(np.float32) / 6,
    "linear.bias": np.zeros(16, np.float32),
}
SETTINGS = {
    "prompts": {"query": "w6 ", "document": "w7 w8 "},
    "similarity_fn_name": "dot",
    "truncate_dim": 12,
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write_pretrained(tmp_path_factory.mktemp("plain"), "absolute")


@pytest.fixture(scope="module")
def embedder(plain, tmp_path_factory):
    settings = Embedder(dense=(DenseLayer(DENSE, "Tanh"),), length=48, settings=SETTINGS)
    export(
        dataclasses.replace(load_model(plain), embedder=settings),
        folder := tmp_path_factory.mktemp("embedder"),
    )
    return folder


def long_pairs():
    """The passages differ only past the length that training reads."""
    random = np.random.default_rng(0)
    return [
        pair | {"passage": pair["passage"] + " w9" * 12 + " " + words(random, 9)} for pair in records("pairs")
    ]


@pytest.fixture(scope="module")
def tuned(embedder, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("tuned"), long_pairs()
    keys = SHORT | {"train.steps": 20, "train.eval_every": 20}
    scores = structxl_jax.finetune("embed", rows, embedder, folder / "run", dev=rows, overrides=keys)
    assert scores["step"] == 20
    structxl_jax.export(folder / "run", folder / "model")
    return folder


def test_training_on_shorter_texts_leaves_the_model_its_length(tuned):
    assert json.loads((tuned / "model/sentence_bert_config.json").read_text())["max_seq_length"] == 48
    for name in ("run", "model"):
        texts = ["w9 " * kept + last for kept in (40, 48) for last in ("w10", "w11")]
        inside, inside_too, beyond, beyond_too = structxl_jax.load(tuned / name).embed(texts)
        assert abs(inside - inside_too).max() > 1e-4 > abs(beyond - beyond_too).max()


@pytest.mark.parametrize(("model", "length"), [("plain", 64), ("embedder", 48)])
def test_training_reads_as_much_as_the_model_does(model, length, request, tmp_path):
    rows, keys = long_pairs(), {key: value for key, value in SHORT.items() if key != "data.length"}
    keys |= {"train.steps": 0, "train.epochs": 0}
    scores = structxl_jax.finetune(
        "embed", rows, request.getfixturevalue(model), tmp_path, dev=rows, overrides=keys
    )
    assert scores["train_cut_tokens"] == 0 and load_model(tmp_path).embedder.length == length


def test_dense_layers_learn_and_reach_the_export(tuned):
    exported = safetensors.numpy.load_file(tuned / "model/2_Dense/model.safetensors")
    for name, initial in DENSE.items():
        assert 1e-3 < abs(exported[name] - initial).max() < 0.2
        np.testing.assert_array_equal(
            load_model(tuned / "run").embedder.dense[0].tensors[name], exported[name]
        )


def test_the_export_says_that_it_was_trained_by_cosine_and_keeps_the_rest(tuned):
    settings = json.loads((tuned / "model/config_sentence_transformers.json").read_text())
    assert settings.items() >= (SETTINGS | {"similarity_fn_name": "cosine"}).items()


@pytest.mark.full
def test_sentence_transformers_gives_the_runs_vectors_from_the_export(tuned):
    from sentence_transformers import SentenceTransformer

    texts = ["w7 w8", "w9 " * 40 + "w10 " * 20]
    theirs = SentenceTransformer(str(tuned / "model"), device="cpu")
    expected = theirs.encode(texts, prompt_name="document", normalize_embeddings=True)
    np.testing.assert_allclose(structxl_jax.load(tuned / "run").embed(texts), expected, atol=1e-5)


def test_a_model_of_labelled_pairs_embeds_every_text_as_it_was_trained_to():
    initial = Embedder(length=256, query_length=32, settings=SETTINGS)
    trained = dataclasses.replace(read(records("scored"))[1], embedder=initial).trained_embedder()
    assert trained.queries == trained.documents == ("", 256)


def test_predict_gives_the_exports_cosines_and_scores(tuned, capsys):
    rows, encoder, out = long_pairs(), structxl_jax.load(tuned / "model"), tuned / "said.jsonl"
    (data := tuned / "pairs.json").write_text(json.dumps(rows))
    assert command(capsys, "predict", "--model", tuned / "run", "--data", data, "--out", out)[0] == 0
    queries, passages = (
        encoder.embed([row[key] for row in rows], prompt=prompt)
        for key, prompt in [("query", "query"), ("passage", "document")]
    )
    said = [record["prediction"] for record in read_lines(out)]
    np.testing.assert_allclose(said, (queries * passages).sum(axis=1), atol=1e-4)
    expected = structxl_jax.evaluate("retrieve", data, tuned / "model", overrides={"data.keep_seen": True})
    scores = structxl_jax.evaluate("retrieve", data, predictions=out)
    assert all(scores[name] == pytest.approx(expected[name]) for name in ("ndcg@10", "mrr", "passages"))


def with_one_long_row(count, negatives):
    rows = [
        {"query": f"w{6 + n % 50} w{6 + n // 50}", "positive": "w7 w8 w9", "negative": "w9"}
        for n in range(count)
    ]
    wrong = [f"w{6 + n % 50} w{6 + n // 50} w6" for n in range(negatives)]
    return [*rows, {"query": "w59 w59", "positive": "w58", "negative": wrong}]


def encoded(folder, rows, embedder=None, **keys):
    model, (examples, task) = load_model(folder), read(rows)
    config = resolve(read_config(FinetuneConfig, "finetune", "embed", SHORT | keys), model=model)
    task = task.for_model(config, model.vocab_size, embedder, "cpu")
    return task, task.features(examples, model.tokenizer).features


def test_one_row_with_400_negatives_widens_no_batch_and_loses_none(plain):
    task, features = encoded(plain, with_one_long_row(200, 400))
    assert task.collator(features)(features[:8], 16).candidates.token_BCL.shape == (8, 2, 16)
    batches, seen = TrainingBatches(features, task.collator(features), 256, 24, 1, 0), set()
    assert batches.steps_per_epoch == 1
    for step in range(400):
        (row,) = np.flatnonzero(batches.members(step) == 200)
        seen.add(batches(step, [row]).candidates.token_BCL[0, 1].tobytes())
    assert len(seen) == 400


@pytest.mark.parametrize(("negatives", "most", "candidates"), [(5, 7, 6), (100, 7, 8), (100, 0, 101)])
def test_a_step_reads_the_usual_number_of_negatives_up_to_the_limit(negatives, most, candidates, plain):
    _, features = encoded(plain, with_one_long_row(0, negatives) * 9, **{"task.negatives": most})
    assert max(len(feature.rows) for feature in features) == 1 + candidates


def test_the_dev_score_counts_every_negative(plain, tmp_path):
    rows, keys = with_one_long_row(11, 40), SHORT | {"train.steps": 0, "train.epochs": 0}
    scores = structxl_jax.finetune("embed", rows, plain, tmp_path, dev=rows, overrides=keys)
    expected = structxl_jax.evaluate("retrieve", rows, plain)
    assert scores["passages"] == 43 and scores["mrr"] == pytest.approx(expected["mrr"])


def test_training_cuts_each_text_where_the_model_does(plain):
    settings = Embedder(length=24, query_length=4, document_length=5, truncation_side="left")
    _, (feature,) = encoded(plain, [{"query": "w6 w7 w8", "passage": "w10 w11 w12 w13"}], settings)
    pieces = [load_model(plain).tokenizer.pieces(row.token_L[1:-1]) for row in feature.rows]
    assert pieces == [["w7", "w8"], ["w11", "w12", "w13"]]


@pytest.mark.full
def test_a_step_that_reads_its_texts_in_parts_has_the_same_gradient(plain, monkeypatch):
    task, features = encoded(plain, records("pairs"), **{"model.dropout": 0.1})
    batch, noise = task.collator(features)(features[:8], 16), Noise(jnp.uint32(5), jnp.arange(8))
    params = {"encoder": load_model(plain).params["encoder"]}

    def traced():
        def loss(params):
            return task.measure(params, None, batch, noise)[0]["label_loss"].total / 8

        return jax.jit(jax.value_and_grad(loss)).trace(params)

    whole = traced()
    monkeypatch.setattr(embedding, "HELD_TOKENS_A_ROW", 4)
    parts = traced()
    assert "scan" in str(parts.jaxpr) and "scan" not in str(whole.jaxpr)
    actual, expected = (jax.tree.leaves(each.lower().compile()(params)) for each in (parts, whole))
    for left, right in zip(actual, expected, strict=True):
        np.testing.assert_allclose(left, right, rtol=2e-4, atol=1e-5)
