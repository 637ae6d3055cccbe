"""`finetune --config adapt`, and the lexical vectors that it fits."""

import json

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import structxl_jax as sx
from structxl_jax.interop.load import load_model
from structxl_jax.tasks import lexical
from tests.interop.embedders import update_json, write_cross_encoder
from tests.interop.folders import command, refusal
from tests.search.small import collection, made_up, rows, scores_of

TEXTS = made_up(30, longest=20)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def test_a_pieces_vector_is_the_ridge_regression_of_its_presence():
    random = np.random.default_rng(0)
    vector_PD, has_PV = unit(random.normal(size=(50, 8))).astype(np.float32), random.random((50, 6)) < 0.3
    has_PV[:, 1], has_PV[:, 2] = False, True
    passages = [np.repeat(np.flatnonzero(has_V), 2) for has_V in has_PV]
    fitted = lexical.fit(vector_PD, passages, np.arange(6) == 0, 2.0)
    assert fitted.token_K.tolist() == [3, 4, 5]
    assert fitted.weight == pytest.approx(2 * vector_PD.var(axis=0).sum() ** 0.5 * has_PV.sum() / 50 / 100)
    ridge = Ridge(0.05 * 50 * vector_PD.var(axis=0).mean()).fit(vector_PD, has_PV[:, 3:])
    idf_K1 = np.log(51 / (has_PV[:, 3:].sum(axis=0)[:, None] + 0.5))
    np.testing.assert_allclose(fitted.vector_KD, idf_K1**1.5 * unit(ridge.coef_), atol=2e-3)


def test_adapting_lifts_dense_search_leaves_the_hybrid_and_embeds_nothing_twice(
    model, tmp_path, embedded, capsys
):
    folder, adapted = collection(tmp_path / "set"), tmp_path / "adapted"
    words = ["finetune", "--config", "adapt", "--data", folder, "--init", model, "--workdir", adapted]
    words.insert(3, "--config.adapt.weight=10")  # these texts are very short
    _, result, printed = command(capsys, *words)
    assert result["documents"] == len(embedded) == 40 and "ndcg" not in printed
    gains = sx.evaluate("retrieve", folder, adapted, baseline=model)["differences"]
    assert gains["dense - baseline dense"]["ndcg@10_interval"][0] > 0
    assert gains["hybrid - baseline hybrid"]["ndcg@10_interval"] == [0, 0]
    assert len(embedded) == 40 + 2 * 20  # the queries, for each model
    assert command(capsys, *words)[1] == result
    assert "holds another model" in refusal(capsys, *words, "--config.adapt.weight=1")
    assert "is not empty" in refusal(capsys, *words[:-1], folder)
    assert "--dev" in refusal(capsys, *words, "--dev", folder)


def test_load_search_and_an_export_give_the_same_vectors(model, tmp_path):
    update_json(model / "config_sentence_transformers.json", prompts={"query": "w6 "}, truncate_dim=12)
    sx.finetune("adapt", rows(TEXTS), model, adapted := tmp_path / "adapted")
    sx.export(adapted, tmp_path / "exported")
    fitted, encoder = load_model(adapted).embedder.lexical, sx.load(tmp_path / "exported")
    table = dict(zip(fitted.token_K.tolist(), fitted.vector_KD.astype(float), strict=True))
    query_D = encoder.embed(["w7 w9 w7"], prompt="query")[0]
    plain_D = sx.load(model).embed(["w7 w9 w7"], prompt="query")[0]
    np.testing.assert_allclose(query_D, unit(plain_D + fitted.weight * unit(table[7] + table[9])), atol=1e-5)
    found = sx.search(rows(TEXTS), "w7 w9 w7", adapted, method="truncated", top=30)
    np.testing.assert_allclose(scores_of(found), encoder.embed(TEXTS) @ query_D, atol=1e-5)
    assert "adapted from `model` to 30 documents" in (tmp_path / "exported/README.md").read_text()

    settings = adapted / "2_LexicalVectors/config.json"
    assert json.loads(settings.read_text())["format_version"] == 1
    update_json(settings, format_version=2)
    with pytest.raises(sx.InputError, match="Upgrade"):
        sx.load(adapted)


def test_further_training_leaves_the_lexical_vectors_out(model, tmp_path, caplog):
    sx.finetune("adapt", rows(TEXTS), model, tmp_path / "adapted")
    sx.shrink(
        tmp_path / "adapted",
        tmp_path / "adapted/vocab.txt",
        tmp_path / "run",
        trim_vocabulary=True,
        overrides={"execution.devices": 1},
    )
    assert not load_model(tmp_path / "run").embedder.lexical and "Adapt the result again" in caplog.text


def test_what_cannot_be_adapted_is_refused_and_nothing_is_written(model, tmp_path):
    for texts, init, message in [
        (TEXTS[:5], model, "at least 20 different"),
        ([f"unknown{n}" for n in range(30)], model, "finds 0 pieces"),
        (TEXTS, write_cross_encoder(tmp_path / "reranker"), "has a head"),
    ]:
        with pytest.raises(sx.InputError, match=message):
            sx.finetune("adapt", rows(texts), init, tmp_path / "adapted")
    assert not (tmp_path / "adapted").exists()


@pytest.mark.full
def test_sentence_transformers_gives_our_vectors_and_saves_them_again(model, tmp_path):
    from sentence_transformers import SentenceTransformer

    sx.finetune("adapt", rows(TEXTS), model, adapted := tmp_path / "adapted", overrides={"adapt.weight": 10})
    texts, theirs = [*TEXTS, "", "unknown"], SentenceTransformer(str(adapted), trust_remote_code=True)
    ours = sx.load(adapted).embed(texts)
    np.testing.assert_allclose(theirs.encode(texts), ours, atol=1e-4)
    assert abs(ours - sx.load(model).embed(texts)).max() > 0.1
    theirs.save(str(tmp_path / "saved"))
    assert (tmp_path / "saved/structxl_lexical.py").exists()
    np.testing.assert_allclose(sx.load(tmp_path / "saved").embed(texts), ours, atol=1e-5)
