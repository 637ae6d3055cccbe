"""A tagger gets the same pieces from words with spaces between them as from the raw text."""

import dataclasses
import json

import numpy as np
import pytest
import tokenizers
from tokenizers import normalizers

import structxl_jax
from structxl_jax.cli.main import main
from structxl_jax.config.schema import FinetuneConfig, LabelledDataConfig, ModelConfig, TaskConfig
from structxl_jax.config_files import read_config
from structxl_jax.data.labelled.examples import Head
from structxl_jax.data.labelled.reader import to_examples
from structxl_jax.data.labelled.records import Record
from structxl_jax.interop.export import export
from structxl_jax.interop.folder import ModelFolder
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.tokenizer import read_tokenizer, tokenizer_files
from structxl_jax.models.pretraining import PretrainingModel
from structxl_jax.tasks.registry import task_for
from structxl_jax.text.fast_tokenizer import word_by_word
from structxl_jax.text.find_tokenizer import TokenizerExtras, tokenizer_from_json
from structxl_jax.text.sentence_piece import train_tokenizer
from tests.finetuning import small
from tests.models.oracles import random_params
from tests.text import tokenizer_files as files
from tests.text.corpora import make_documents, texts_of

WORDS = ["They", "saw", "(", "The", "cat", ")", "in", "U.S.", "中", "国", "カ", "タ", ",", "today", "🚀", "."]
TAGS = ["O"] * 3 + ["B-X", "I-X"] + ["O"] * 3 + ["B-X", "I-X"] + ["O"] * 6
RAW = "They saw (The cat) in\nU.S. 中国カタ, today🚀."
SPANS = [[10, 17, "X"], [27, 29, "X"]]
TASK = task_for(TaskConfig("tag"), Head("tags", ("O", "B-X", "I-X")))


def marking_normalizer():
    backend = files.like_xlm_roberta()
    backend.pre_tokenizer = None
    backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return backend


BACKENDS = files.FILES | {"bert": files.like_bert, "marking": marking_normalizer}


@pytest.fixture(params=[*BACKENDS, "ours"])
def tokenizer(request):
    if request.param == "ours":
        return train_tokenizer(texts_of(make_documents(40), " "), 310)
    return tokenizer_from_json(json.loads(BACKENDS[request.param]().to_str()), TokenizerExtras())


def read_by_model(record, tokenizer, split_words=True):
    task = dataclasses.replace(TASK, data=LabelledDataConfig(split_words=split_words, length=256))
    finder = task.column_finder(task.data)
    examples = finder.schema.checked(to_examples("data", [Record("data", record)], finder, labelled=True))
    (feature,) = task.features(examples, tokenizer).features
    return feature.rows[0].token_L.tolist(), feature.target.tolist()


def test_words_and_raw_text_give_the_same_pieces_and_tags(tokenizer):
    from_words = read_by_model({"tokens": WORDS, "tags": TAGS}, tokenizer)
    assert from_words == read_by_model({"text": RAW, "label": SPANS}, tokenizer)
    assert from_words == read_by_model({"text": RAW + "   ", "label": SPANS}, tokenizer)


def test_a_word_has_the_pieces_that_it_has_after_a_space(tokenizer):
    ids, _ = read_by_model({"text": "The (cat)", "label": [[5, 8, "X"]]}, tokenizer)
    spaced = tokenizer.encode(["a The ( cat )"])[0][len(tokenizer.encode(["a"])[0]) :]
    assert ids[1:-1] == spaced


def test_an_entity_ends_before_a_bracket_or_an_emoji(tokenizer):
    """The model gives each piece the tag that it is taught."""
    text, task = "(cat) at €5 and cat🚀", dataclasses.replace(TASK, data=LabelledDataConfig(split_words=True))
    finder, spans = task.column_finder(task.data), [[1, 4, "X"], [10, 11, "X"], [16, 19, "X"]]
    examples = to_examples("data", [Record("data", {"text": text, "label": spans})], finder, labelled=True)
    encoded = task.features(task.checked(examples), tokenizer)
    outputs = [
        {"tag": feature.target - 1, "probability": np.ones(feature.length)} for feature in encoded.features
    ]
    (prediction,) = task.predictions(encoded, outputs)
    assert [[entity["start"], entity["end"], entity["label"]] for entity in prediction["entities"]] == spans


def test_only_a_new_run_splits_words(tokenizer):
    assert read_config(FinetuneConfig, "finetune", "tag", {}).values["data.split_words"]
    assert not LabelledDataConfig().split_words
    assert (
        read_by_model({"text": RAW, "label": SPANS}, tokenizer, False)[0][1:-1] == tokenizer.encode([RAW])[0]
    )


def test_the_exports_tokenizer_gives_those_pieces_at_their_characters(tokenizer, tmp_path):
    for name, content in tokenizer_files(word_by_word(tokenizer), ModelConfig()).items():
        (tmp_path / name).write_bytes(content)
    record = {"text": RAW, "label": SPANS}
    ids, targets = read_by_model(record, tokenizer)
    encoded = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(RAW)
    assert encoded.ids == ids
    assert [start for (start, _), tag in zip(encoded.offsets, targets, strict=True) if tag == 2] == [10, 27]
    assert read_by_model(record, read_tokenizer(ModelFolder(str(tmp_path), tmp_path))) == (ids, targets)


@pytest.mark.full
@pytest.mark.parametrize("name", ["roberta", "unigram"])
def test_a_tagger_trained_on_words_finds_its_entities_in_raw_text(name, transformers, tmp_path):
    tokenizer = tokenizer_from_json(json.loads(BACKENDS[name]().to_str()), TokenizerExtras())
    config = ModelConfig("rotary", 2, 32, 2, 48)
    params = random_params(PretrainingModel(config, tokenizer.size, 0), deviation=0.1)
    start = LoadedModel(
        "random", config, tokenizer, {module: params[module] for module in ("encoder", "token_head")}
    )
    export(start, tmp_path / "start")
    tags = ["O", "O", "O", "B-LOC", "O", "O", "O"]
    data = [{"tokens": f"They saw ( {city} ) today .".split(), "tags": tags} for city in ("Rome", "Oslo")]
    file = small.write_lines(tmp_path / "words.jsonl", data * 4)
    arguments = ["--data", file, "--dev", file, "--init", tmp_path / "start", "--workdir", tmp_path / "run"]
    flags = small.flags(data__length=40, train__steps=60, train__eval_every=60)
    assert main(["finetune", "--config", "tag", *map(str, arguments), *flags]) == 0
    structxl_jax.export(tmp_path / "run", tmp_path / "model")
    text = "They saw (Rome) today."
    for model in ("run", "model"):
        (found,) = structxl_jax.load(tmp_path / model).predict([{"text": text}])
        assert [entity["text"] for entity in found["entities"]] == ["Rome"]
    pipeline = transformers.pipeline(
        "token-classification", str(tmp_path / "model"), aggregation_strategy="simple"
    )
    assert [text[entity["start"] : entity["end"]] for entity in pipeline(text)] == ["Rome"]
