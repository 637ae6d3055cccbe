"""Small random models of each newer family, made by transformers and compared with it."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from structxl_jax.errors import InputError
from structxl_jax.interop.averaging import as_standard
from structxl_jax.interop.export import export
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import History
from structxl_jax.interop.tensors import to_tensors
from structxl_jax.models import tiled_attention
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.encoder import Compute, Encoder
from structxl_jax.models.finetuning import SequenceModel, SpanModel
from structxl_jax.models.pooling import TextBatch
from structxl_jax.models.pretraining import PretrainingModel
from structxl_jax.models.streams import Rows
from structxl_jax.serving.graph import write
from structxl_jax.serving.program import Program
from structxl_jax.serving.runtime import Session
from tests.interop.folders import assert_same_bits
from tests.text.vocabularies import numbered_tokenizer

pytestmark = pytest.mark.full
PIECES, PAD, LENGTHS = 40, 1, (150, 41, 3)
SHAPE = {"vocab_size": PIECES, "hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
SHAPE |= {"intermediate_size": 24, "max_position_embeddings": 160, "pad_token_id": PAD}
FULL, SLIDING = "full_attention", "sliding_attention"
ROTARY = {"local_attention": 8, "bos_token_id": 2, "eos_token_id": 3, "cls_token_id": 2, "sep_token_id": 3}
CONFIGS = {
    "modernbert": ROTARY | {"num_hidden_layers": 4, "classifier_pooling": "mean"},
    "modernbert, in another order": ROTARY
    | {"num_hidden_layers": 3, "layer_types": [SLIDING, FULL, SLIDING]},
    "roberta": {"type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "xlm-roberta": {"type_vocab_size": 1},
    "camembert": {"type_vocab_size": 1},
    "distilbert": {"hidden_dim": 24},
    "mpnet": {},
}
DISTINCT = [name for name in CONFIGS if name not in ("xlm-roberta", "camembert")]
HEADS = ["ForSequenceClassification", "ForMultipleChoice", "ForQuestionAnswering"]


@pytest.fixture
def saved(torch, transformers, tmp_path):
    def save(name, head, **changes):
        config = transformers.AutoConfig.for_model(name.partition(",")[0], **SHAPE | CONFIGS[name] | changes)
        reference = getattr(transformers, f"AutoModel{head}").from_config(config).eval()
        torch.manual_seed(0)
        for key, parameter in reference.named_parameters():
            torch.nn.init.normal_(parameter, float("norm.weight" in key.lower()), 0.3)
        folder = tmp_path / f"in{head}"
        reference.save_pretrained(folder)
        (folder / "vocab.txt").write_bytes(numbered_tokenizer(PIECES).vocabulary_bytes())
        return folder, reference

    return save


@pytest.fixture
def inputs(torch):
    present_BL = np.arange(max(LENGTHS)) < np.array(LENGTHS)[:, None]
    token_BL = np.where(present_BL, np.random.default_rng(0).integers(6, PIECES, present_BL.shape), PAD)
    theirs = {"input_ids": torch.tensor(token_BL), "attention_mask": torch.tensor(present_BL).long()}
    return Rows(token_BL, np.zeros_like(token_BL), present_BL), theirs


def assert_close(ours, theirs, where=...):
    np.testing.assert_allclose(np.asarray(ours)[where], theirs.detach().numpy()[where], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", CONFIGS)
def test_states_logits_and_gradients_are_transformers(torch, saved, inputs, name, patch_model):
    is_scanned = "order" in name
    if is_scanned:
        patch_model(tiled_attention, "_MOST_SCORES", 150 * 40)
    (folder, reference), (rows, theirs) = saved(name, "ForMaskedLM"), inputs
    loaded, compute = (
        load_model(folder),
        Compute(scan_layers=is_scanned, remat="layer" if is_scanned else "none"),
    )
    weight_BLV = np.random.default_rng(1).normal(0, 0.05, (*rows.token_BL.shape, PIECES)).astype(np.float32)
    weight_BLV *= rows.present_BL[:, :, None]

    def outputs(params):
        predictions, captured = PretrainingModel(loaded.config, PIECES, 0, compute).apply(
            {"params": params}, rows, capture_intermediates=lambda module, _: isinstance(module, Encoder)
        )
        (encoded,), logits = captured["intermediates"]["encoder"]["__call__"], predictions.token_BRV
        return jnp.sum(logits * weight_BLV), (encoded.content_BRD, logits)

    gradients, (states, logits) = jax.jit(jax.grad(outputs, has_aux=True))(loaded.params)
    expected = reference(**theirs).logits
    (expected * torch.tensor(weight_BLV)).sum().backward()
    assert_close(states, reference.base_model(**theirs).last_hidden_state, rows.present_BL)
    assert_close(logits, expected, rows.present_BL)
    named = to_tensors(jax.device_get(gradients), loaded.config)
    parameters = dict(reference.named_parameters(remove_duplicate=False))
    assert len(named) == len(list(reference.parameters()))
    for key, gradient in named.items():
        assert_close(gradient, parameters[key].grad)


@pytest.mark.parametrize("name", [name for name in DISTINCT if "order" not in name])
def test_a_classifier_of_the_mean_is_a_standard_one(torch, transformers, saved, inputs, name, tmp_path):
    (rows, theirs), model = inputs, load_model(saved(name, HEADS[0], num_hidden_layers=1)[0])
    history = History(0, {}, [], {}, head={"averages": True})
    standard = dataclasses.replace(as_standard(dataclasses.replace(model, history=history)), history=None)
    export(standard, tmp_path / "out")
    reference = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "out")
    network = SequenceModel(model.config, PIECES, 2, 160, averages=True)
    logits = jax.jit(network.apply)({"params": model.params}, rows, Dropout.off())
    assert_close(logits, reference(**theirs).logits)
    np.testing.assert_allclose(logits, reference.half()(**theirs).logits.detach(), atol=0.02)


@pytest.mark.parametrize("name", DISTINCT)
def test_the_task_heads_give_transformers_logits(saved, inputs, name):
    (rows, theirs), off = inputs, Dropout.off()
    # Only the last layer depends on the head, which decides the positions that it computes.
    last_layer = {"num_hidden_layers": 1}
    if "layer_types" in CONFIGS[name]:
        last_layer["layer_types"] = CONFIGS[name]["layer_types"][-1:]
    folders, references = zip(*(saved(name, head, **last_layer) for head in HEADS), strict=True)
    models = list(map(load_model, folders))
    config = models[0].config

    @jax.jit
    def logits(classifier, chooser, reader):
        return (
            SequenceModel(config, PIECES, 2, 160).apply(classifier, rows, off),
            SequenceModel(config, PIECES, 1, 160).apply(chooser, rows, off),
            SpanModel(config, PIECES, False).apply(reader, rows, rows.present_BL, np.zeros(3, int), 0, off),
        )

    classes, choices, spans = logits(*({"params": model.params} for model in models))
    assert_close(classes, references[0](**theirs).logits)
    as_options = {key: values[None] for key, values in theirs.items()}
    assert_close(np.transpose(choices), references[1](**as_options).logits)
    expected = references[2](**theirs)
    assert_close(spans.start_BL, expected.start_logits, rows.present_BL)
    assert_close(np.asarray(spans.end_BKL)[:, 0], expected.end_logits, rows.present_BL)


@pytest.mark.parametrize("head", ["", "ForMaskedLM", "ForTokenClassification", *HEADS])
@pytest.mark.parametrize("name", CONFIGS)
def test_every_class_goes_out_and_in_again_bit_for_bit(saved, tmp_path, name, head):
    (folder, reference), out = saved(name, head), tmp_path / "out"
    loaded = load_model(folder)
    assert not loaded.unused_tensors
    assert export(loaded, out)["architecture"] == type(reference).__name__
    assert_same_bits(*(safetensors.numpy.load_file(path / "model.safetensors") for path in (out, folder)))
    assert not any(type(reference).from_pretrained(out, output_loading_info=True)[1].values())
    assert load_model(out).fingerprint == loaded.fingerprint


def test_both_spellings_of_a_modernbert_config_mean_the_same(saved):
    folder, _ = saved("modernbert", "")
    values = json.loads((folder / "config.json").read_text())

    def config_with(**keys):
        kept = {key: value for key, value in values.items() if key not in ("layer_types", "rope_parameters")}
        (folder / "config.json").write_text(json.dumps(kept | keys))
        return load_model(folder).config

    older = config_with(global_attn_every_n_layers=2, global_rope_theta=5e4, local_rope_theta=7e3)
    bases = {FULL: {"rope_theta": 5e4}, SLIDING: {"rope_theta": 7e3}}
    assert older == config_with(layer_types=[FULL, SLIDING] * 2, rope_parameters=bases)
    assert (older.layer_pattern, older.rotary_base, older.local_rotary_base) == ("GL", 5e4, 7e3)
    with pytest.raises(InputError, match=r"config\.json: its rotary positions are scaled by yarn"):
        config_with(rope_parameters={FULL: {"rope_type": "yarn"}})


@pytest.mark.parametrize("head", ["", "ForSequenceClassification", "ForTokenClassification"])
@pytest.mark.parametrize("name", DISTINCT)
def test_the_onnx_graph_gives_transformers_outputs(saved, inputs, tmp_path, name, head):
    (rows, theirs), (folder, reference) = inputs, saved(name, head)
    write(Program.of(load_model(folder)).graph(), tmp_path / "model.onnx")
    outputs = Session(tmp_path / "model.onnx")(
        TextBatch.of_whole_texts(rows.token_BL, rows.segment_BL, rows.present_BL)
    )
    key = "logits" if head else "last_hidden_state"
    assert_close(outputs[key], reference(**theirs)[key], rows.present_BL if outputs[key].ndim == 3 else ...)
