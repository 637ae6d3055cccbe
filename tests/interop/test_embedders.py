"""sentence-transformers' folders, with sentence-transformers as the oracle."""

import csv
import shutil

import numpy as np
import pytest

import structxl_jax
from structxl_jax.interop.export import export
from structxl_jax.interop.load import load_model
from tests.finetuning import small
from tests.interop.folders import command, write_model

pytestmark = pytest.mark.full
TEXTS = ["w7 W8 w9", "w11", " ".join(f"w{n}" for n in range(6, 36))]
PROMPTS = {"query": "w20 w21 ", "passage": "w22 "}


@pytest.fixture
def peer():
    return pytest.importorskip("sentence_transformers")


def saved(peer, torch, folder, pooling, dense=(), include_prompt=True):
    from sentence_transformers.sentence_transformer import modules

    torch.manual_seed(0)
    steps = [
        modules.Transformer(str(write_model(folder / "bert", "bert")), max_seq_length=12),
        modules.Pooling(16, pooling, include_prompt=include_prompt),
        *(modules.Dense(*shape, activation_function=getattr(torch.nn, name)()) for *shape, name in dense),
        *[modules.Normalize()] * bool(dense),
    ]
    model = peer.SentenceTransformer(
        modules=steps, prompts=PROMPTS, default_prompt_name="passage", device="cpu"
    )
    model.save(str(folder / "model"), create_model_card=False)
    return folder / "model", model


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize(
    "pooling", ["cls", ["lasttoken", "mean", "max", "weightedmean", "mean_sqrt_len_tokens"]]
)
def test_every_pooling_gives_its_vectors_before_and_after_export(
    peer, torch, tmp_path, pooling, include_prompt
):
    folder, model = saved(peer, torch, tmp_path, pooling, include_prompt=include_prompt)
    export(load_model(folder), tmp_path / "out")
    expected = model.encode(TEXTS)
    np.testing.assert_allclose(structxl_jax.load(folder).embed(TEXTS), expected, atol=1e-4)
    np.testing.assert_allclose(
        peer.SentenceTransformer(str(tmp_path / "out")).encode(TEXTS), expected, atol=1e-5
    )


def test_dense_layers_prompts_and_length_last_through_export(peer, torch, tmp_path, caplog):
    folder, model = saved(peer, torch, tmp_path, "cls", [(16, 8, True, "GELU"), (8, 4, False, "Tanh")])
    export(load_model(folder), tmp_path / "out")

    expected, again = (
        model.encode(TEXTS, prompt_name="query"),
        peer.SentenceTransformer(str(tmp_path / "out")),
    )
    assert (again.max_seq_length, again.default_prompt_name) == (12, "passage")
    np.testing.assert_allclose(again.encode(TEXTS, prompt_name="query"), expected, atol=1e-5)
    for ours in (folder, tmp_path / "out"):
        for prompt in ("query", PROMPTS["query"]):
            np.testing.assert_allclose(
                structxl_jax.load(ours).embed(TEXTS, prompt=prompt), expected, atol=1e-4
            )
    assert "such as texts[2], exceed the 12 tokens" in caplog.text


def test_the_arguments_of_embed_overrule_the_folder(peer, torch, tmp_path):
    encoder = structxl_jax.load(saved(peer, torch, tmp_path, "cls")[0])
    means = np.array([states.mean(axis=0) for states in encoder.states(TEXTS[:2])])
    found = encoder.embed(TEXTS[:2], pooling="mean", normalize=True, prompt="")
    np.testing.assert_allclose(found, means / np.linalg.norm(means, axis=1, keepdims=True), atol=1e-5)
    with pytest.raises(ValueError, match="pooling is 'median'"):
        encoder.embed(TEXTS, pooling="median")


def test_a_tuned_reranker_keeps_its_head_and_its_activation(peer, torch, transformers, tmp_path, capsys):
    folder = write_model(
        tmp_path / "source", "bert", sbert_ce_default_activation_function="torch.nn.Identity"
    )
    transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=1).save_pretrained(
        folder
    )
    pairs = [("w7 w8", f"w{n} w{n + 9}") for n in range(10, 14)]
    rows = [
        {"query": query, "candidate": candidate, "relevance": n % 2}
        for n, (query, candidate) in enumerate(pairs)
    ]
    data = small.write_lines(tmp_path / "data.jsonl", rows)
    words = ["finetune", "--config", "rank", *small.flags(train__steps=1, optimizer__learning_rate=0)]
    assert (
        command(
            capsys, *words, "--data", data, "--dev", data, "--init", folder, "--workdir", tmp_path / "run"
        )[0]
        == 0
    )
    export(load_model(tmp_path / "run"), tmp_path / "out")
    found, expected = (peer.CrossEncoder(str(path)) for path in (tmp_path / "out", folder))
    assert isinstance(found.activation_fn, torch.nn.Identity)
    np.testing.assert_allclose(found.predict(pairs), expected.predict(pairs), atol=1e-6)


@pytest.mark.optimized
@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "all-mpnet-base-v2"])
def test_a_released_model_gives_its_vectors_before_and_after_export(peer, public_data, tmp_path, name):
    name = f"sentence-transformers/{name}"
    with next((public_data / "stsb").glob("*.csv")).open(encoding="utf-8") as file:
        texts = [row[0] for row in csv.reader(file)][:4]
    texts.append(" ".join(texts * 20))  # longer than either model reads
    expected = peer.SentenceTransformer(name).encode(texts)
    export(load_model(name), tmp_path / "out")
    found = [
        structxl_jax.load(name).embed(texts),
        peer.SentenceTransformer(str(tmp_path / "out")).encode(texts),
    ]
    shutil.rmtree(tmp_path / "out")
    print(
        f"largest difference, before and after: {[float(abs(vectors - expected).max()) for vectors in found]}"
    )
    np.testing.assert_allclose(found, [expected] * 2, atol=1e-5)
