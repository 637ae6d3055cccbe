"""Real weights from the hub, and XLNet's real vocabulary, on real text."""

import shutil
import unicodedata

import pytest

from structxl_jax.config.schema import PretrainConfig
from structxl_jax.data.mixture import open_sources
from structxl_jax.interop.export import export
from structxl_jax.interop.load import load_model, tokenizer_of
from structxl_jax.training.runs.run import Run
from structxl_jax.training.runs.saving import Saver
from tests.interop import oracles
from tests.interop.folders import assert_same_bits, command
from tests.interop.texts import TEXTS

pytestmark = pytest.mark.full
UNCASED, MODERN = "google-bert/bert-base-uncased", "answerdotai/ModernBERT-base"
# Tokens of texts that are padded to one length, so that a model is compiled once.
SHORT_TEXTS = (28, 20, 17)
LONG_TEXTS = (100, 70)  # past the 64 tokens that a local layer of ModernBERT sees to each side


@pytest.mark.parametrize("name", [UNCASED, "google-bert/bert-base-cased", "google-bert/bert-base-chinese"])
def test_a_released_bert_gives_transformers_ids_and_states(public_data, name):
    _, transformers = oracles.import_peers()
    texts = oracles.english(public_data, 500) + oracles.chinese(public_data, 500) + TEXTS
    theirs = transformers.AutoTokenizer.from_pretrained(name)(texts, add_special_tokens=False)["input_ids"]
    ours = tokenizer_of(name)
    assert ours.encode(texts) == theirs
    in_its_language = (oracles.chinese if "chinese" in name else oracles.english)(public_data, 50)
    oracles.assert_same_states(name, name, oracles.cut_to_tokens(ours, in_its_language, SHORT_TEXTS))


@pytest.mark.parametrize("name", [MODERN, "FacebookAI/roberta-base", "distilbert/distilbert-base-uncased"])
def test_a_newer_family_gives_transformers_states(public_data, name):
    """test_released_tokenizers.py checks their ids."""
    counts = LONG_TEXTS if name == MODERN else SHORT_TEXTS[:2]
    texts = oracles.cut_to_tokens(tokenizer_of(name), oracles.english(public_data, 50), counts)
    oracles.assert_same_states(name, name, texts)


def test_a_released_bert_is_exported_bit_for_bit(tmp_path):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    export(load_model(UNCASED), tmp_path / "out")
    source = load_file(hf_hub_download(UNCASED, "model.safetensors"))
    renamed = {name.replace(".gamma", ".weight").replace(".beta", ".bias"): source[name] for name in source}
    assert_same_bits(load_file(tmp_path / "out/model.safetensors"), renamed)
    shutil.rmtree(tmp_path / "out")


def test_a_random_xlnet_with_the_released_vocabulary_gives_transformers_ids_and_states(public_data, tmp_path):
    torch, transformers = oracles.import_peers()
    torch.manual_seed(0)
    config = transformers.XLNetConfig(d_model=32, n_layer=2, n_head=4, d_inner=48, initializer_range=0.2)
    folder = tmp_path / "xlnet"
    transformers.XLNetLMHeadModel(config).save_pretrained(folder)
    shutil.copy(public_data / "xlnet/spiece.model", folder)
    # transformers strips every mark, and the original only those that combine.
    texts = [
        text
        for text in oracles.english(public_data, 1000) + oracles.chinese(public_data, 100)
        if all(unicodedata.combining(c) or unicodedata.category(c)[0] != "M" for c in text)
    ]
    model, theirs = load_model(folder), transformers.AutoTokenizer.from_pretrained(folder)
    ids = model.tokenizer.encode(texts)
    assert len(texts) > 1000 and theirs(texts, add_special_tokens=False)["input_ids"] == ids
    oracles.assert_same_states(
        folder, folder, oracles.cut_to_tokens(model.tokenizer, texts, (60, 52, 45, 36))
    )

    export(model, tmp_path / "out")
    exported = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert exported(texts, add_special_tokens=False)["input_ids"] == ids
    assert exported(TEXTS, add_special_tokens=False)["input_ids"] == model.tokenizer.encode(TEXTS)

    (folder / "spiece.model").unlink()
    theirs.save_pretrained(folder)
    (folder / "spiece.model").unlink(missing_ok=True)
    assert tokenizer_of(str(folder)).encode(texts) == ids


@pytest.mark.parametrize(("name", "recipe"), [(UNCASED, "structbert"), (MODERN, "modernbert")])
def test_the_step_0_masked_loss_of_a_continued_model_is_transformers(
    public_data, tmp_path, capsys, monkeypatch, name, recipe
):
    oracles.import_peers()
    # The checkpoint would be 1.3 GB or more, and nothing here reads it.
    monkeypatch.setattr(Saver, "save", lambda *_, **__: None)
    store, run = tmp_path / "store", tmp_path / "run"
    corpus = public_data / "enwiki/AA/wiki_00.gz"
    assert command(capsys, "prepare", corpus, "--out", store, "--tokenizer", name, "--workers", 1)[0] == 0
    keys = ["objective.word_order=false", "train.steps=0", "data.length=32", "train.batch_size=16"]
    keys += ["heldout.windows=16", "heldout.run_windows=1", "execution.devices=1"]  # all in one batch
    words = ["pretrain", "--config", recipe, "--init", name, "--data", store, "--workdir", run]
    scores = command(capsys, *words, *(f"--config.{key}" for key in keys))[1]
    loss, targets = oracles.masked_loss(name, Run(run).config(PretrainConfig), open_sources([str(store)])[0])
    assert scores["targets"] == targets > 50
    assert scores["token_loss"] == pytest.approx(loss, abs=1e-3)
