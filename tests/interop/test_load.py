"""Reading released models, and refusing broken ones in one message."""

import json

import numpy as np
import pytest

from structxl_jax.config.keys import flatten
from structxl_jax.interop.load import load_model, tokenizer_of
from structxl_jax.text.word_piece import BertNormalizer
from tests.interop import folders
from tests.interop.folders import assert_same_bits, refusal, save, tensors, without, write_model

QUERY = "bert.encoder.layer.1.attention.self.query.weight"


def assert_is(model, family):
    assert model.config == folders.architecture(family)
    assert_same_bits(flatten(model.params), flatten(folders.params(family)))


@pytest.fixture
def refused(tmp_path, capsys):
    def message(model):
        line = refusal(capsys, "export", "--model", model, "--out", tmp_path / "out")
        assert not (tmp_path / "out").exists()
        return line

    return message


@pytest.mark.parametrize("family", ["bert", "xlnet"])
def test_every_tensor_lands_where_the_oracle_has_it(tmp_path, family):
    model = load_model(write_model(tmp_path, family))
    assert_is(model, family)
    assert (model.vocab_size, model.tokenizer.size, model.unused_tensors) == (44, 40, {})


def test_shards_are_joined_and_a_lost_one_is_named(tmp_path, refused):
    folder, named = write_model(tmp_path / "model", "bert"), tensors("bert")
    (folder / "model.safetensors").unlink()
    shards = {name: f"model-{index % 3}.safetensors" for index, name in enumerate(named)}
    for shard in set(shards.values()):
        save({name: named[name] for name in named if shards[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_is(load_model(folder), "bert")
    (folder / "model-1.safetensors").unlink()
    assert "the shard model-1.safetensors is missing" in refused(folder)


def test_an_old_xlnet_config_says_n_token_and_no_type(tmp_path):
    folder = write_model(tmp_path, "xlnet", vocab_size=None, n_token=44, model_type=None, clamp_len=-1)
    assert_is(load_model(folder), "xlnet")


@pytest.mark.parametrize("prefix", ["bert.", "encoder."])
def test_modelscope_names_load_to_the_same_parameters(tmp_path, prefix):
    named = {name.replace("bert.", prefix, 1): tensor for name, tensor in tensors("bert").items()}
    named["cls.predictions.decoder.bias"] = named.pop("cls.predictions.bias")
    named["cls.predictions.decoder.weight"] = named[f"{prefix}embeddings.word_embeddings.weight"]
    named[f"{prefix}embeddings.position_ids"] = np.arange(24)[None]
    model = load_model(write_model(tmp_path, "bert", named, model_type="structbert"))
    assert_is(model, "bert")
    assert model.unused_tensors == {}


def test_an_untied_decoder_is_not_taken_for_our_tied_head(tmp_path, caplog):
    named = tensors("bert") | {"cls.predictions.decoder.weight": np.ones((44, 16), np.float32)}
    model = load_model(write_model(tmp_path, "bert", named))
    assert "token_head" not in model.params and "cls.predictions.bias" in model.unused_tensors
    assert "is not tied" in caplog.text


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"do_lower_case": False}, BertNormalizer(False, False)),  # though no piece has a capital
        ({"do_lower_case": True}, BertNormalizer(True, True)),
        ({"strip_accents": False, "tokenize_chinese_chars": False}, BertNormalizer(True, False, False)),
    ],
)
def test_the_normalizer_comes_from_the_checkpoint(tmp_path, settings, expected):
    (write_model(tmp_path, "bert") / "tokenizer_config.json").write_text(json.dumps(settings))
    assert load_model(tmp_path).tokenizer.normalizer == expected


def test_a_tokenizer_is_found_without_the_weights(tmp_path):
    folder, store = write_model(tmp_path / "model", "bert"), folders.write_numbered_store(tmp_path / "store")
    (folder / "model.safetensors").unlink()
    for name in (folder, store, folder / "vocab.txt"):
        assert tokenizer_of(str(name)).encode(["w7 w39"]) == [[7, 39]]


def test_a_damaged_sentence_piece_model_is_refused(tmp_path, refused):
    folder = write_model(tmp_path / "model", "bert")
    (folder / "spiece.model").write_bytes(b"\n\x0e\n\x05<un")
    assert "its tokenizer cannot be read" in refused(folder)


@pytest.mark.parametrize(
    ("named", "config", "expected"),
    [
        ({QUERY: None}, {}, f"the tensor {QUERY} is missing"),
        (
            {"cls.predictions.transform.dense.bias": None},
            {},
            "cls.predictions.transform.dense.bias is missing",
        ),
        (
            {QUERY: np.ones((16, 8), "f")},
            {},
            f"{QUERY} has the shape [16, 8], where the config calls for [16, 16]",
        ),
        ({QUERY: np.ones((16, 16), np.int8)}, {}, "holds int8"),
        ({f"module.{QUERY}": np.ones((16, 16), "f")}, {}, f"are both {QUERY}"),
        ({}, {"num_hidden_layers": 1}, "15 more tensors are stored, but the config's encoder has no place"),
        ({}, {"num_hidden_layers": 3}, "15 more tensors are missing"),
        ({}, {"model_type": "deberta"}, "the model type is 'deberta'"),
        ({}, {"hidden_act": "silu"}, "hidden_act is 'silu'"),
        ({}, {"position_embedding_type": "relative_key"}, "position_embedding_type is 'relative_key'"),
        ({}, {"num_attention_heads": 3}, "is not a multiple of"),
        ({}, {"vocab_size": 30}, "40 pieces, but the embedding has only 30 rows"),
        ({}, {"structxl": {"format_version": 2}}, "Upgrade structxl-jax"),
    ],
)
def test_a_model_that_does_not_add_up_is_refused(tmp_path, refused, named, config, expected):
    named = {name: tensor for name, tensor in (tensors("bert") | named).items() if tensor is not None}
    message = refused(write_model(tmp_path / "model", "bert", named, **config))
    assert expected in message and str(tmp_path / "model") in message


def test_a_checkpoint_with_no_encoder_is_refused(tmp_path, refused):
    folder = write_model(tmp_path / "model", "xlnet", without(tensors("xlnet"), "transformer."))
    assert "transformer.word_embedding.weight and 35 more tensors are missing" in refused(folder)


@pytest.mark.parametrize(
    ("file", "damage", "expected"),
    [
        ("model.safetensors", lambda content: content[:-1], "model.safetensors is truncated or damaged"),
        ("model.safetensors", lambda content: content[:20], "model.safetensors is truncated or damaged"),
        ("model.safetensors", lambda _: b"", "model.safetensors is truncated or damaged"),
        ("model.safetensors", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.safetensors", None, "there are no weights"),
        ("config.json", lambda content: content[:30], "config.json cannot be read as JSON"),
        ("config.json", None, "there is no config.json"),
        ("vocab.txt", lambda content: content[:8], "its tokenizer cannot be read"),
        ("vocab.txt", None, "there is no vocabulary file"),
    ],
)
def test_a_damaged_or_missing_file_is_named(tmp_path, refused, file, damage, expected):
    path = write_model(tmp_path / "model", "bert") / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert expected in refused(path.parent)


def test_a_path_that_is_not_there_is_not_looked_for_on_the_hub(tmp_path, refused):
    assert "no such file or folder. Give a run directory" in refused(tmp_path / "nothing")
