"""Released tokenizers against transformers, before and after an export. No weights are downloaded."""

import json

import pytest

from structxl_jax.config.schema import ModelConfig
from structxl_jax.interop.folder import ModelFolder
from structxl_jax.interop.tokenizer import read_tokenizer, tokenizer_files
from tests.interop import oracles
from tests.interop.texts import TEXTS, trained_tokenizer
from tests.text import tokenizer_files as saved

pytestmark = pytest.mark.full
NO_SEGMENTS = ModelConfig(segment_types=1)
MODELS = {
    "answerdotai/ModernBERT-base": "modernbert",
    "FacebookAI/roberta-base": "roberta",
    "distilbert/distilbert-base-uncased": "distilbert",
}


def read(name):
    return read_tokenizer(ModelFolder.open(str(name)))


def export(tokenizer, folder, model_type, config):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    for name, content in tokenizer_files(tokenizer, config).items():
        (folder / name).write_bytes(content)
    return folder


def assert_same_rows(ours, theirs, texts, config):
    assert theirs(texts, add_special_tokens=False)["input_ids"] == ours.encode(texts)
    row = ours.template_for(config).lay_out(ours.encode(texts[:2]), ours.special)
    assert theirs(*texts[:2])["input_ids"] == row.token_L.tolist()
    assert (theirs.pad_token_id, theirs.mask_token_id) == (ours.special.pad, ours.special.mask)


@pytest.mark.parametrize("name", MODELS)
def test_a_released_tokenizer_gives_transformers_ids_before_and_after_export(public_data, tmp_path, name):
    _, transformers = oracles.import_peers()
    texts = oracles.english(public_data, 500) + oracles.chinese(public_data, 500) + TEXTS[:-1]
    texts.append("def f():\n        return |||IP_ADDRESS|||  [unused0]")
    ours = read(name)
    out = export(ours, tmp_path / "out", MODELS[name], NO_SEGMENTS)
    for number, source in enumerate((name, out)):
        theirs = transformers.AutoTokenizer.from_pretrained(source)
        assert_same_rows(ours, theirs, texts, NO_SEGMENTS)
        theirs.save_pretrained(tmp_path / f"again{number}")
        assert read(tmp_path / f"again{number}").fingerprint == ours.fingerprint


@pytest.mark.parametrize(
    "model_type", [*MODELS.values(), "bert", "xlnet", "xlm-roberta", "camembert", "mpnet"]
)
def test_no_model_types_tokenizer_class_changes_an_exported_tokenizer(tmp_path, model_type):
    _, transformers = oracles.import_peers()
    config = {"bert": ModelConfig(), "xlnet": ModelConfig("relative")}.get(model_type, NO_SEGMENTS)
    makers = [*saved.FILES.values(), saved.like_bert]
    tokenizers = [trained_tokenizer(), *(read(saved.write_folder(tmp_path, make())) for make in makers)]
    for number, ours in enumerate(tokenizers):
        out = export(ours, tmp_path / str(number), model_type, config)
        theirs = transformers.AutoTokenizer.from_pretrained(out)
        assert_same_rows(ours, theirs, TEXTS[:-1], config)
        assert ("token_type_ids" in theirs("a", "b")) == (config is not NO_SEGMENTS)
