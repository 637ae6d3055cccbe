"""Real weights from the hub, and XLNet's real vocabulary, on real text."""

import shutil
import unicodedata

import pytest

from structxl_jax.config.schema import PretrainConfig
from structxl_jax.data.mixture import open_sources
from structxl_jax.interop.export import export
from structxl_jax.interop.load import load_model, tokenizer_of
from structxl_jax.training.runs.run import Run
from tests.interop import twins
from tests.interop.folders import assert_same_bits, command
from tests.interop.texts import TEXTS

pytestmark = [pytest.mark.full, pytest.mark.optimized]
UNCASED, MODERN = "google-bert/bert-base-uncased", "answerdotai/ModernBERT-base"


@pytest.mark.parametrize("name", [UNCASED, "google-bert/bert-base-cased", "google-bert/bert-base-chinese"])
def test_a_released_bert_gives_transformers_ids_and_states(public_data, name):
    _, transformers = twins.import_peers()
    texts = twins.english(public_data, 500) + twins.chinese(public_data, 500) + TEXTS
    theirs = transformers.AutoTokenizer.from_pretrained(name)(texts, add_special_tokens=False)["input_ids"]
    assert tokenizer_of(name).encode(texts) == theirs
    own = twins.chinese(public_data, 50) if "chinese" in name else twins.english(public_data, 50)
    twins.assert_same_states(
        name, name, [text[: 50 if "chinese" in name else 200] for text in own if len(text) > 200][:3]
    )


@pytest.mark.parametrize("name", [MODERN, "FacebookAI/roberta-base", "distilbert/distilbert-base-uncased"])
def test_a_newer_family_gives_transformers_states(public_data, name):
    """test_released_tokenizers.py has their ids. Only the first text here outreaches a local layer."""
    texts = [
        text[:size]
        for text, size in zip(
            filter(lambda own: len(own) > 600, twins.english(public_data, 50)), (450, 60), strict=False
        )
    ]
    twins.assert_same_states(name, name, texts)


def test_a_released_bert_is_exported_bit_for_bit(tmp_path):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    export(load_model(UNCASED), tmp_path / "out")
    source = load_file(hf_hub_download(UNCASED, "model.safetensors"))
    renamed = {name.replace(".gamma", ".weight").replace(".beta", ".bias"): source[name] for name in source}
    assert_same_bits(load_file(tmp_path / "out/model.safetensors"), renamed)
    shutil.rmtree(tmp_path / "out")


def test_a_random_xlnet_with_the_released_vocabulary_gives_transformers_ids_and_states(public_data, tmp_path):
    torch, transformers = twins.import_peers()
    torch.manual_seed(0)
    config = transformers.XLNetConfig(d_model=32, n_layer=2, n_head=4, d_inner=48, initializer_range=0.2)
    folder = tmp_path / "xlnet"
    transformers.XLNetLMHeadModel(config).save_pretrained(folder)
    shutil.copy(public_data / "xlnet/spiece.model", folder)
    # transformers strips every mark, and the original only those that combine.
    texts = [
        text
        for text in twins.english(public_data, 1000) + twins.chinese(public_data, 100)
        if all(unicodedata.combining(c) or unicodedata.category(c)[0] != "M" for c in text)
    ]
    ours, tokenizer = (
        tokenizer_of(str(folder)).encode(texts),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    assert len(texts) > 1000 and tokenizer(texts, add_special_tokens=False)["input_ids"] == ours
    twins.assert_same_states(folder, folder, [text[:250] for text in texts if len(text) > 250][:4])

    export(load_model(folder), tmp_path / "out")
    exported = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert exported(texts, add_special_tokens=False)["input_ids"] == ours
    assert exported(TEXTS, add_special_tokens=False)["input_ids"] == tokenizer_of(str(folder)).encode(TEXTS)

    (folder / "spiece.model").unlink()
    tokenizer.save_pretrained(folder)
    (folder / "spiece.model").unlink(missing_ok=True)
    assert tokenizer_of(str(folder)).encode(texts) == ours


@pytest.mark.parametrize(("name", "recipe"), [(UNCASED, "structbert"), (MODERN, "modernbert")])
def test_the_step_0_masked_loss_of_a_continued_model_is_transformers(
    public_data, tmp_path, capsys, name, recipe
):
    twins.import_peers()
    store, run = tmp_path / "store", tmp_path / "run"
    corpus = public_data / "enwiki/AA/wiki_00.gz"
    assert command(capsys, "prepare", corpus, "--out", store, "--tokenizer", name, "--workers", 1)[0] == 0
    keys = ["objective.word_order=false", "train.steps=0", "data.length=32", "train.batch_size=2"]
    keys += ["heldout.windows=16", "execution.devices=1"]
    words = ["pretrain", "--config", recipe, "--init", name, "--data", store, "--workdir", run]
    scores = command(capsys, *words, *(f"--config.{key}" for key in keys))[1]
    loss, targets = twins.masked_loss(name, Run(run).config(PretrainConfig), open_sources([str(store)])[0])
    shutil.rmtree(run)
    assert scores["targets"] == targets > 50
    assert scores["token_loss"] == pytest.approx(loss, abs=1e-3)
