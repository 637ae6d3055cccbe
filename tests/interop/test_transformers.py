"""Models that transformers and PyTorch saved, and exports that transformers loads."""

import json
import os
import shutil

import numpy as np
import pytest

import structxl_jax
from structxl_jax.config.keys import flatten
from structxl_jax.data.store_writer import write_store
from structxl_jax.interop.export import export
from structxl_jax.interop.load import load_model
from tests.interop import folders, oracles
from tests.interop.folders import assert_same_bits, command, refusal, write_model
from tests.interop.texts import TEXTS, sentences, trained_tokenizer

pytestmark = pytest.mark.full
HEADS = ["Model", "ForSequenceClassification", "ForMultipleChoice", "ForQuestionAnswering"]
CLASSES = [family + head for family in ("Bert", "XLNet") for head in HEADS]
CLASSES += ["BertForPreTraining", "BertForMaskedLM", "XLNetLMHeadModel", "XLNetForQuestionAnsweringSimple"]


def pickled(torch, named, file, **options):
    torch.save({name: torch.tensor(np.asarray(tensor)) for name, tensor in named.items()}, file, **options)


@pytest.mark.parametrize("storage", ["safetensors", "shards", "pickle", "pickled bfloat16 shards"])
@pytest.mark.parametrize("name", CLASSES)
def test_every_class_comes_back_bit_for_bit(torch, transformers, tmp_path, name, storage):
    model_class, folder = getattr(transformers, name), tmp_path / "in"
    write_model(folder, "bert" if name.startswith("Bert") else "xlnet")
    (folder / "model.safetensors").unlink()
    model = model_class(transformers.AutoConfig.from_pretrained(folder, id2label={0: "no", 1: "yes"}))
    torch.manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    stored = model.to(torch.bfloat16 if "bfloat16" in storage else torch.float32).state_dict()
    model.save_pretrained(folder, max_shard_size=4000 if storage == "shards" else "1GB")
    if "pickle" in storage:
        (folder / "model.safetensors").unlink()
        files = {
            key: f"part-{n % 2}.bin" if "shards" in storage else "pytorch_model.bin"
            for n, key in enumerate(stored)
        }
        for file in set(files.values()):
            torch.save({key: stored[key] for key in stored if files[key] == file}, folder / file)
        if "shards" in storage:
            (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))

    assert export(load_model(folder), tmp_path / "out")["architecture"] == name
    again, report = model_class.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values()) and again.config.id2label == {0: "no", 1: "yes"}
    assert again.state_dict().keys() == stored.keys()
    for key, tensor in again.state_dict().items():
        assert torch.equal(tensor.float(), stored[key].float()), key  # XLNet widens some as it loads


@pytest.mark.parametrize("heads", [True, False])
@pytest.mark.parametrize("prefix", ["", "bert.", "module.bert."])
def test_alicemind_names_load_to_equal_outputs(torch, tmp_path, prefix, heads):
    reference, folder = write_model(tmp_path / "reference", "bert"), tmp_path / "StructBERT"
    named = {}
    for name, tensor in folders.without(folders.tensors("bert"), *() if heads else ("cls.",)).items():
        name = name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")
        named[name.replace("bert.", prefix, 1) if name.startswith("bert.") else prefix[:-5] + name] = tensor
    (folder / "config").mkdir(parents=True)
    pickled(torch, named, folder / "en_model", _use_new_zipfile_serialization=False)
    config = folders.without(folders.CONFIGS["bert"], "model_type") | {"attention_type": "self"}
    (folder / "config/large_bert_config.json").write_text(json.dumps(config))
    shutil.copy(reference / "vocab.txt", folder / "config")
    for name in ("LICENSE", "config/ch_large_bert_config.json", "config/ch_vocab.txt"):
        (folder / name).write_text("not the English model's")

    oracles.assert_same_states(folder, reference, ["w7 w30 w9", "w11"])
    expected = {key: tree for key, tree in folders.params("bert").items() if heads or "head" not in key}
    assert_same_bits(flatten(load_model(folder / "en_model").params), flatten(expected))


@pytest.mark.parametrize("prefix", ["bert.", "encoder."])
def test_modelscope_names_load_to_equal_outputs_and_export_as_bert(torch, transformers, tmp_path, prefix):
    reference = write_model(tmp_path / "reference", "bert")
    folder = write_model(tmp_path / "in", "bert", model_type="structbert", architectures=["SbertForMaskedLM"])
    (folder / "configuration.json").write_text('{"framework": "pytorch", "task": "fill-mask"}')
    (folder / "model.safetensors").unlink()
    named = {name.replace("bert.", prefix, 1): tensor for name, tensor in folders.tensors("bert").items()}
    named["cls.predictions.decoder.bias"] = named.pop("cls.predictions.bias")
    named["cls.predictions.decoder.weight"] = named[f"{prefix}embeddings.word_embeddings.weight"]
    pickled(torch, named, folder / "pytorch_model.bin")
    oracles.assert_same_states(folder, reference, ["w7 w30 w9", "w11"])
    export(load_model(folder), tmp_path / "out")
    ids = torch.tensor([[2, 7, 4, 9, 3]])
    actual, expected = (
        transformers.AutoModelForPreTraining.from_pretrained(f)(ids) for f in (tmp_path / "out", reference)
    )
    torch.testing.assert_close(actual.to_tuple(), expected.to_tuple())


def test_a_pickle_that_holds_code_is_refused_and_the_code_never_runs(torch, tmp_path, capsys):
    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "ran"),)

    folder = write_model(tmp_path / "model", "bert")
    (folder / "model.safetensors").unlink()
    for is_zip in (True, False):
        torch.save(
            {"weight": MakesAFolder()}, folder / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip
        )
        message = refusal(capsys, "export", "--model", folder, "--out", tmp_path / "out")
        assert "pytorch_model.bin: the pickle holds code (os.makedirs)" in message
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_truncated_pickle_is_named(torch, tmp_path, capsys, is_zip):
    folder = write_model(tmp_path / "model", "bert")
    file = (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    pickled(torch, folders.tensors("bert"), file, _use_new_zipfile_serialization=is_zip)
    whole = file.read_bytes()
    for size in (0, 100, 180, len(whole) // 2, len(whole) - 30):
        file.write_bytes(whole[:size])
        message = refusal(capsys, "export", "--model", folder, "--out", tmp_path / "out")
        assert "pytorch_model.bin is truncated or damaged" in message and "weights_only" not in message


def pseudo_log_likelihood(torch, reference, tokenizer, text):
    inputs, total = tokenizer(text, return_tensors="pt"), 0.0
    ids, is_xlnet = inputs["input_ids"], reference.config.model_type == "xlnet"
    for position in range(ids.shape[1] - 2) if is_xlnet else range(1, ids.shape[1] - 1):
        target = torch.arange(ids.shape[1]) == position
        if is_xlnet:
            hidden = target.float().expand(1, ids.shape[1], -1)
            mapping = target.float()[None, None]
            logits = reference(**inputs, perm_mask=hidden, target_mapping=mapping).logits[0, 0]
        else:
            masked = ids.masked_fill(target, tokenizer.mask_token_id)
            logits = reference(**{**inputs, "input_ids": masked}).logits[0, position]
        total += logits.log_softmax(-1)[ids[0, position]].item()
    return total


@pytest.mark.parametrize("recipe", ["structxl", "structbert"])
def test_a_tiny_run_of_ours_gives_the_same_ids_and_outputs_in_transformers(
    torch, transformers, tmp_path, capsys, recipe
):
    tokenizer, run, out = trained_tokenizer(), tmp_path / "run", tmp_path / "out"
    documents = [tokenizer.encode(sentences(30, seed)) for seed in range(12)]
    store = write_store(tmp_path / "store", tokenizer, documents[:10], documents[10:]).path
    keys = ["train.steps=3", "train.batch_size=2", "heldout.windows=2", "execution.devices=1"]
    words = ["pretrain", "--config", f"{recipe}:tiny", "--data", store, "--workdir", run]
    assert command(capsys, *words, *(f"--config.{key}" for key in keys))[0] == 0
    assert command(capsys, "export", "--model", run, "--out", out)[0] == 0

    oracles.assert_same_states(run, out, TEXTS * 2)  # enough for a full batch, so one shape is compiled
    auto = transformers.AutoModelForCausalLM if recipe == "structxl" else transformers.AutoModelForMaskedLM
    reference, report = auto.from_pretrained(out, output_loading_info=True)
    assert not report["missing_keys"] and not report["mismatched_keys"]
    theirs = transformers.AutoTokenizer.from_pretrained(out)
    short = ["The café's", "Má và mà", "यह किताब", "北京是"]
    expected = [pseudo_log_likelihood(torch, reference, theirs, text) for text in short]
    np.testing.assert_allclose(structxl_jax.load(run).score(short), expected, atol=1e-4)
    literal = "a <sep> and a <mask>"
    assert (
        theirs.encode(literal, add_special_tokens=False, split_special_tokens=True)
        == tokenizer.encode([literal])[0]
    )
    assert theirs.decode(theirs.encode(TEXTS[2]), skip_special_tokens=True) == TEXTS[2]
    assert load_model(out).fingerprint == load_model(run).fingerprint

    # What transformers then saves still loads, with the same ids.
    reference.save_pretrained(tmp_path / "again")
    theirs.save_pretrained(tmp_path / "again")
    again = load_model(tmp_path / "again")
    again.require_tokenizer_of(store, tokenizer)
    assert again.tokenizer.encode(TEXTS) == tokenizer.encode(TEXTS)


def test_a_streamed_document_gives_transformers_states_with_its_memory(torch, transformers, tmp_path):
    export(load_model(write_model(tmp_path / "in", "xlnet", mem_len=12)), tmp_path / "out")
    reference = transformers.AutoModel.from_pretrained(tmp_path / "out")
    text = " ".join(f"w{6 + 7 * index % 34}" for index in range(43))
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")(text, return_tensors="pt")
    memory, expected = None, []
    for ids, segments in zip(
        inputs["input_ids"].split(8, 1), inputs["token_type_ids"].split(8, 1), strict=True
    ):
        outputs = reference(ids, token_type_ids=segments, mems=memory, use_mems=True)
        memory = outputs.mems
        expected.append(outputs.last_hidden_state[0].detach())
    actual = structxl_jax.load(tmp_path / "in", window=8, memory=12).states([text])[0]
    np.testing.assert_allclose(actual, torch.cat(expected), atol=1e-4)
