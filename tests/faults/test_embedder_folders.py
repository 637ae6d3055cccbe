"""Whatever a sentence-transformers folder says of its results is followed and exported, or refused."""

import shutil
import time

import numpy as np
import pytest
from huggingface_hub import constants

import structxl_jax
from structxl_jax.errors import InputError
from structxl_jax.interop.load import load_model
from tests.interop.embedders import update_json, write_cross_encoder, write_embedder, write_json
from tests.interop.folders import command, refusal, write_model, write_numbered_store

WORDS = [f"w{n}" for n in range(6, 36)]
TEXTS = ["w7 w8 w9", " ".join(WORDS)]
PROMPTS = {"query": "w20 w21 ", "document": "w22 "}
COMMIT = "a" * 40


@pytest.fixture(scope="module")
def cls_of(tmp_path_factory):
    """The state of CLS, from the same weights in a folder that says nothing more."""
    plain = structxl_jax.load(write_model(tmp_path_factory.mktemp("plain"), "bert"))
    return lambda words: plain.states([" ".join(words)])[0][0]


def unit(vector):
    return vector / np.linalg.norm(vector)


def with_export(folder):
    structxl_jax.export(folder, folder.with_name("exported"))
    return folder, folder.with_name("exported")


def older_name(folder):
    (folder / "sentence_bert_config.json").rename(folder / "sentence_distilbert_config.json")


def cut_left(folder):
    update_json(folder / "tokenizer_config.json", truncation_side="left")


# The keys of the encoder's config, a further change, and the words read of a query and of a document.
CUTS = {
    "older name": ({}, older_name, WORDS[:10], WORDS[:10]),
    "roles": ({"query_length": 5, "document_length": 20}, None, WORDS[:3], WORDS[:18]),
    "document": ({"document_length": 8}, None, WORDS[:10], WORDS[:6]),
    "call": ({"processing_kwargs": {"text": {"max_length": 7}}, "query_length": 5}, None, *[WORDS[:5]] * 2),
    "common": ({"processing_kwargs": {"common": {"max_length": 7}}}, None, *[WORDS[:5]] * 2),
    "tokenizer": ({"tokenizer_args": {"model_max_length": 9}}, None, *[WORDS[:7]] * 2),
    "left": ({}, cut_left, WORDS[-10:], WORDS[-10:]),
    "left by argument": ({"processor_kwargs": {"truncation_side": "left"}}, None, *[WORDS[-10:]] * 2),
}


def write_case(folder, case):
    encoder, change, *read = CUTS[case]
    write_embedder(folder, encoder=encoder)
    if change:
        change(folder)
    return with_export(folder), read


@pytest.mark.parametrize("case", CUTS)
def test_a_text_is_cut_where_the_folder_says_before_and_after_export(tmp_path, cls_of, case):
    folders, (query, document) = write_case(tmp_path / "model", case)
    for encoder in map(structxl_jax.load, folders):
        np.testing.assert_allclose(encoder.embed(TEXTS, prompt="query")[1], unit(cls_of(query)), atol=1e-5)
        np.testing.assert_allclose(encoder.embed(TEXTS)[1], unit(cls_of(document)), atol=1e-5)


@pytest.mark.full
@pytest.mark.parametrize("case", CUTS)
def test_sentence_transformers_cuts_there_too(tmp_path, cls_of, case):
    folders, (query, document) = write_case(tmp_path / "model", case)
    for folder in folders:
        model = pytest.importorskip("sentence_transformers").SentenceTransformer(str(folder))
        np.testing.assert_allclose(model.encode_query(TEXTS)[1], unit(cls_of(query)), atol=1e-4)
        np.testing.assert_allclose(model.encode_document(TEXTS)[1], unit(cls_of(document)), atol=1e-4)


def test_a_vector_is_cut_to_truncate_dim_and_then_normalized(tmp_path, cls_of):
    for folder in with_export(write_embedder(tmp_path / "model", truncate_dim=4)):
        vector = structxl_jax.load(folder).embed(["w7 w8"])[0]
        np.testing.assert_allclose(vector, unit(cls_of(["w7", "w8"])[:4]), atol=1e-5)


@pytest.mark.parametrize("similarity", ["dot", "euclidean", "manhattan"])
def test_the_similarity_lasts_through_export(tmp_path, similarity):
    for folder in with_export(write_embedder(tmp_path / "model", similarity_fn_name=similarity)):
        assert load_model(folder).embedder.similarity == similarity


@pytest.mark.parametrize("name", ["document", "passage", "corpus"])
def test_embed_gives_documents_their_prompt(tmp_path, cls_of, capsys, name):
    prompts = {"query": "w20 w21 ", "document": "", name: "w22 "}
    model = write_embedder(tmp_path / "model", prompts=prompts, default_prompt_name="query")
    (tmp_path / "texts.txt").write_text("w7 w8\n")
    for flags, words in [([], ["w22"]), (["--prompt", "query"], ["w20", "w21"]), (["--prompt", ""], [])]:
        out = tmp_path / f"{len(words)}.npy"
        given = ["--model", model, "--data", tmp_path / "texts.txt", "--out", out]
        assert command(capsys, "embed", *given, *flags)[0] == 0
        np.testing.assert_allclose(np.load(out)[0], unit(cls_of([*words, "w7", "w8"])), atol=1e-5)


def test_a_prompts_name_is_never_put_before_the_text(tmp_path):
    encoder = structxl_jax.load(write_embedder(tmp_path))
    np.testing.assert_array_equal(encoder.embed(["w7"], prompt="query"), encoder.embed(["w7"]))
    with pytest.raises(InputError, match=r'no prompt named "qeury"\. Did you mean query'):
        encoder.embed(["w7"], prompt="qeury")


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"last": ["sentence_transformers.models.LSTM"]}, "the modules Transformer, Pooling, LSTM"),
        ({"last": ["their_code.Normalize"]}, "their_code.Normalize"),
        ({"model_type": "SparseEncoder"}, "model_type='SparseEncoder'"),
        ({"similarity_fn_name": "maxsim"}, "similarity_fn_name='maxsim'"),
        ({"default_prompt_name": "absent"}, "default_prompt_name='absent'"),
        ({"truncate_dim": -3}, "truncate_dim=-3"),
        ({"encoder": {"query_expansion": {"length": 8}}}, "query_expansion="),
        ({"encoder": {"module_output_name": "sentence_embedding"}}, "module_output_name="),
        ({"encoder": {"config_args": {"num_hidden_layers": 1}}}, "num_hidden_layers=1"),
        ({"encoder": {"processing_kwargs": {"text": {"add_special_tokens": False}}}}, "add_special_tokens"),
    ],
)
def test_what_cannot_be_followed_gives_no_vectors_and_no_export(tmp_path, capsys, changes, named):
    model = write_embedder(tmp_path / "model", **changes)
    assert named in refusal(capsys, "export", "--model", model, "--out", tmp_path / "out")
    assert list(tmp_path.iterdir()) == [model]
    encoder = structxl_jax.load(model)
    with pytest.raises(InputError, match="cannot follow"):
        encoder.embed(["w7"])
    mean = encoder.states(["w7"])[0].mean(axis=0)
    np.testing.assert_allclose(encoder.embed(["w7"], pooling="mean")[0], mean, atol=1e-6)


def test_a_copy_that_lost_its_modules_file_is_refused(tmp_path):
    (write_embedder(tmp_path) / "modules.json").unlink()
    with pytest.raises(InputError, match=r"but no modules\.json"):
        structxl_jax.load(tmp_path).embed(["w7"])


def test_an_offline_cache_that_cannot_tell_of_modules_is_refused(tmp_path, monkeypatch, cls_of):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    cached = tmp_path / "models--someone--embedder"
    snapshot = write_embedder(cached / "snapshots" / COMMIT)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(COMMIT)
    vector = structxl_jax.load("someone/embedder").embed(["w7"])[0]
    np.testing.assert_allclose(vector, unit(cls_of(["w7"])), atol=1e-5)

    shutil.rmtree(snapshot / "1_Pooling")  # from here on, as transformers' AutoModel leaves it
    for name in ("sentence_bert_config.json", "config_sentence_transformers.json", "modules.json"):
        (snapshot / name).unlink()
    with pytest.raises(InputError, match=r"the cache has no modules\.json"):
        structxl_jax.load("someone/embedder").embed(["w7"])

    write_json(cached / ".no_exist" / COMMIT / "modules.json", "")  # the hub said that there is none
    assert load_model("someone/embedder").embedder is None


@pytest.mark.parametrize(
    ("file", "changes", "named"),
    [
        ("config_sentence_transformers.json", {"default_prompt_name": "query"}, "default_prompt_name"),
        ("sentence_bert_config.json", {"do_lower_case": True}, "do_lower_case"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "truncation_side"),
    ],
)
def test_a_cross_encoder_that_would_read_other_tokens_is_refused(tmp_path, file, changes, named):
    assert load_model(write_cross_encoder(tmp_path, prompts=PROMPTS)).embedder is None
    update_json(tmp_path / file, **changes)
    with pytest.raises(InputError, match=f"cannot follow {named}"):
        load_model(tmp_path)


def test_a_cross_encoders_length_lasts_through_export(tmp_path):
    model = write_cross_encoder(tmp_path / "model")
    update_json(model / "sentence_bert_config.json", processing_kwargs={"text": {"max_length": 10}})
    assert [load_model(folder).trained_length for folder in with_export(model)] == [10, 10]


def test_pretraining_an_embedder_gives_a_plain_encoder(tmp_path):
    model, run = write_embedder(tmp_path / "model", prompts=PROMPTS), tmp_path / "run"
    keys = {"train.steps": 0, "heldout.windows": 2, "execution.devices": 1}
    structxl_jax.pretrain("bert", write_numbered_store(tmp_path / "store"), run, init=model, overrides=keys)
    for folder in with_export(run):
        assert not [*folder.rglob("modules.json"), *folder.rglob("*sentence*")]
        encoder = structxl_jax.load(folder)
        np.testing.assert_allclose(encoder.embed(["w7"])[0], encoder.states(["w7"])[0].mean(0), atol=1e-6)
    assert "sentence" not in (folder / "README.md").read_text().partition("##")[0]


@pytest.mark.parametrize("content", ["[" * 100_000, '{"a":' * 500 + "1" + "}" * 500], ids=["open", "closed"])
def test_any_json_file_that_is_nested_without_end_is_a_quick_refusal(tmp_path, content):
    _, folder = with_export(write_embedder(tmp_path / "model"))
    files = sorted(folder.rglob("*.json"))
    assert len(files) == 7
    for file in files:
        kept, start = file.read_bytes(), time.process_time()
        file.write_text(content)
        with pytest.raises(InputError, match=f"{file.name} cannot be read as JSON .it is nested too deeply"):
            load_model(folder)
        assert time.process_time() - start < 2
        file.write_bytes(kept)
