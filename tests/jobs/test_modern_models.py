"""The newer backbone and families, and what a run inherits from its initial model, from the command line."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import structxl_jax
from structxl_jax.config.keys import flatten
from structxl_jax.config.schema import ModelConfig
from structxl_jax.interop.export import export
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import LoadedModel
from structxl_jax.models.pretraining import PretrainingModel
from structxl_jax.text.templates import TEMPLATES
from structxl_jax.text.word_piece import BertNormalizer, WordPieceTokenizer
from structxl_jax.training.runs.run import Run
from tests.finetuning import small
from tests.interop import folders
from tests.interop.folders import assert_same_bits, command, refusal, write_model, write_numbered_store
from tests.models.oracles import random_params

SHORT = {"data.length": 24, "train.batch_size": 4, "heldout.windows": 4, "execution.devices": 1}
TINY = SHORT | {"model.width": 32, "model.inner_width": 48, "model.local_reach": 4, "model.dropout": 0.1}
TINY |= {"model.layers": 2, "train.steps": 6, "train.checkpoint_every": 3}


def flags(keys):
    return [f"--config.{key}={value}" for key, value in keys.items()]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_numbered_store(tmp_path_factory.mktemp("store"), small.PIECES)


@pytest.fixture(scope="module")
def pretrain(store):
    return lambda run: [
        "pretrain",
        "--config",
        "modernbert:tiny",
        *flags(TINY),
        "--data",
        store,
        "--workdir",
        run,
    ]


@pytest.fixture(scope="module")
def tiny(pretrain, tmp_path_factory):
    run = tmp_path_factory.mktemp("modernbert")
    assert folders.main(list(map(str, pretrain(run)))) == 0
    return run


def finetune(capsys, init, run, rows, *keys):
    data = small.write_lines(run.with_suffix(".jsonl"), rows)
    words = [
        "finetune",
        "--config",
        "classify",
        *(flag for flag in small.flags() if "data.length" not in flag),
        *keys,
    ]
    return command(capsys, *words, "--data", data, "--dev", data, "--init", init, "--workdir", run)


def test_modernbert_resumes_bit_for_bit(tiny, pretrain, tmp_path, capsys):
    run = shutil.copytree(tiny, tmp_path / "run")
    shutil.rmtree(run / "checkpoints/6")
    assert "from step 3" in command(capsys, *pretrain(run))[2]
    assert_same_bits(*(flatten(Run(folder).params()[1]) for folder in (run, tiny)))


def test_a_model_is_used_at_its_trained_length_and_more_gets_a_warning(tiny, tmp_path, caplog):
    export(load_model(tiny), tmp_path / "out")
    assert json.loads((tmp_path / "out/tokenizer_config.json").read_text())["model_max_length"] == 24
    long_text = ["w7 w8 " * 20]
    for model in (tiny, tmp_path / "out"):
        found, expected = (structxl_jax.load(model, window=window).embed(long_text) for window in (None, 24))
        np.testing.assert_array_equal(found, expected)
    assert "exceed the 24 tokens" in caplog.text and "was trained on" not in caplog.text
    structxl_jax.load(tiny, window=25)
    assert "window is 25, but" in caplog.text and "at most 24 tokens" in caplog.text


@pytest.mark.full
def test_modernbert_fine_tunes_and_exports_and_the_trained_head_is_kept(tiny, tmp_path, capsys):
    rows, tuned, out = small.records("classes"), tmp_path / "tuned", tmp_path / "out"
    assert finetune(capsys, tiny, tuned, rows)[1]["accuracy"] == 100
    assert Run(tuned).config_values["data"]["length"] == load_model(tuned).trained_length == 24
    assert export(load_model(tuned), out)["architecture"] == "ModernBertForSequenceClassification"
    assert structxl_jax.load(out).predict(rows) == structxl_jax.load(tuned).predict(rows)

    still = ["--config.optimizer.learning_rate=0", "--config.train.steps=1"]
    reordered = [row | {"label": row["label"].replace("très bien", "TRÈS BIEN")} for row in rows]
    _, scores, said = finetune(capsys, out, tmp_path / "kept", reordered, *still)
    assert scores["accuracy"] == 100 and "is kept" in said
    fresh = ["--config.task.head=fresh", "--config.task.new_head=random"]
    said = finetune(capsys, out, tmp_path / "fresh", rows, *still, *fresh)[2]
    assert (
        "starts a fresh one" in said and not load_model(tmp_path / "fresh").params["classifier"]["bias"].any()
    )
    others = [row | {"label": row["label"].replace("good", "fine")} for row in rows]
    assert "starts a fresh one" in finetune(capsys, out, tmp_path / "others", others, *still)[2]


SHAPE = {"layers": 1, "width": 16, "heads": 2, "inner_width": 24, "max_positions": 24}
LIKE_ROBERTA = SHAPE | {"first_position": 2, "segment_types": 1}
FAMILIES = {
    "ModernBert": ModelConfig("rotary", **SHAPE),
    "Roberta": ModelConfig(family="roberta", **LIKE_ROBERTA),
    "DistilBert": ModelConfig(family="distilbert", segment_types=0, pooler_activation="relu", **SHAPE),
    "MPNet": ModelConfig(family="mpnet", distance_buckets=32, **LIKE_ROBERTA | {"segment_types": 0}),
}


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_continues_as_structbert_fine_tunes_and_stays_its_own_type(tmp_path, capsys, family):
    config, source, run, tuned = FAMILIES[family], *(tmp_path / name for name in ("source", "run", "tuned"))
    pieces = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *(f"w{n}" for n in range(5, small.PIECES))]
    tokenizer = WordPieceTokenizer(pieces, BertNormalizer())
    export(
        LoadedModel("random", config, tokenizer, random_params(PretrainingModel(config, small.PIECES, 0))),
        source,
    )
    if config.first_position:
        with_doubled_separator(source)
        assert load_model(source).tokenizer.template == TEMPLATES["<s> A </s></s> B </s>"]
    corpus = tmp_path / "corpus.jsonl"
    random = np.random.default_rng(0)
    small.write_lines(
        corpus, [{"text": "\n".join(small.words(random, 7) for _ in range(12))} for _ in range(16)]
    )
    prepare = ["prepare", corpus, "--tokenizer", source, "--heldout-share", 0.25, "--workers", 1]
    assert command(capsys, *prepare, "--out", tmp_path / "store")[0] == 0

    words = ["pretrain", "--config", "structbert", *flags(SHORT | {"train.steps": 2}), "--init", source]
    scores = command(capsys, *words, "--data", tmp_path / "store", "--workdir", run)[1]
    assert scores["pairs"] and scores["sentence_loss"] > 0 and scores["token_loss"] > 0
    assert finetune(capsys, run, tuned, small.records("classes"), "--config.train.steps=2")[0] == 0
    for model, head in [(run, "ForMaskedLM"), (tuned, "ForSequenceClassification")]:
        assert export(load_model(model), tmp_path / head)["architecture"] == family + head
        assert load_model(tmp_path / head).history == load_model(model).history
        assert_same_bits(*(flatten(load_model(name).params) for name in (tmp_path / head, model)))


def with_doubled_separator(folder):
    processor = {"type": "RobertaProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]}
    processor |= {"trim_offsets": False, "add_prefix_space": False}
    for name, keys in [
        ("tokenizer.json", {"post_processor": processor}),
        ("tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"}),
    ]:
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | keys))
    (folder / "vocab.txt").unlink()


def test_a_checkpoint_with_only_the_decoders_copy_of_the_embedding_loads(tmp_path):
    named = folders.tensors("bert")
    named["cls.predictions.decoder.weight"] = named.pop("bert.embeddings.word_embeddings.weight")
    folder = write_model(tmp_path / "in", "bert", named)
    assert_same_bits(flatten(load_model(folder).params), flatten(folders.params("bert")))
    export(load_model(folder), tmp_path / "out")
    assert "bert.embeddings.word_embeddings.weight" in safetensors.numpy.load_file(
        tmp_path / "out/model.safetensors"
    )


def test_an_unknown_type_is_refused_with_the_list(tmp_path, capsys):
    folder = write_model(tmp_path / "in", "bert", model_type="deberta-v2")
    error = refusal(capsys, "export", "--model", folder, "--out", tmp_path / "out")
    assert (
        "'deberta-v2'" in error and "modernbert, roberta, xlm-roberta, camembert, distilbert, mpnet" in error
    )


def test_keys_that_transformers_would_misread_are_not_exported(tmp_path):
    config = ModelConfig(pooling="mean", **SHAPE)
    model = LoadedModel(
        "mine", config, small.numbered_tokenizer(40), random_params(PretrainingModel(config, 40, 0))
    )
    with pytest.raises(ValueError, match=r"model\.pooling=mean, which transformers' bert would take for cls"):
        export(model, tmp_path / "out")
