"""Small released models, written without interop/ and without PyTorch."""

import functools
import json

import numpy as np
import safetensors.numpy

from structxl_jax.cli.main import main
from structxl_jax.config.schema import ModelConfig
from structxl_jax.data.store_writer import write_store
from structxl_jax.models.pretraining import PretrainingModel
from tests.models.oracles import bert_names, random_params, xlnet_names
from tests.text.vocabularies import numbered_tokenizer

PIECES, ROWS = 40, 44  # as in many releases, the embedding has rows to spare
BACKBONES = {"bert": "absolute", "xlnet": "relative"}
CONFIGS = {
    "bert": {
        "model_type": "bert",
        "vocab_size": ROWS,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 24,
        "max_position_embeddings": 24,
        "hidden_act": "relu",
    },
    "xlnet": {
        "model_type": "xlnet",
        "vocab_size": ROWS,
        "d_model": 16,
        "n_layer": 2,
        "n_head": 2,
        "d_inner": 24,
        "ff_activation": "relu",
    },
}


def architecture(family):
    positions = 24 if family == "bert" else 512
    return ModelConfig(BACKBONES[family], 2, 16, 2, 24, "relu", max_positions=positions)


@functools.cache
def params(family):
    return random_params(
        PretrainingModel(architecture(family), ROWS, 2 if family == "bert" else 0), deviation=0.4
    )


def tensors(family):
    return bert_names(params(family)) if family == "bert" else xlnet_names(params(family), heads=2)


def without(named, *starts):
    return {name: tensor for name, tensor in named.items() if not name.startswith(starts)}


def save(named, file):
    safetensors.numpy.save_file({name: np.asarray(tensor, order="C") for name, tensor in named.items()}, file)


def write_model(folder, family, named=None, **config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[family] | config))
    (folder / "vocab.txt").write_bytes(numbered_tokenizer(PIECES).vocabulary_bytes())
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    save(tensors(family) if named is None else named, folder / "model.safetensors")
    return folder


def write_numbered_store(folder, pieces=PIECES):
    random = np.random.default_rng(0)
    documents = np.minimum(5 + random.geometric(0.15, (16, 12, 7)), pieces - 1).tolist()
    return write_store(folder, numbered_tokenizer(pieces), documents[:12], documents[12:]).path


def assert_same_bits(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (tensor.dtype, tensor.shape), name
        assert actual[name].tobytes() == tensor.tobytes(), name


def command(capsys, *words):
    """The exit code, the JSON result (None after a failure) and standard error."""
    capsys.readouterr()
    code = main([*map(str, words), "--json"])
    out, err = capsys.readouterr()
    return code, json.loads(out) if code == 0 else None, err


def refusal(capsys, *words):
    """The one line with which a command refuses its input."""
    code, _, err = command(capsys, *words)
    assert code == 2
    errors = [line for line in err.splitlines() if line.startswith("error: ")]
    assert errors == err.splitlines()[-1:], err
    return errors[0]
