"""`pretrain --init`, from the command line."""

import json
import shutil

import numpy as np
import pytest

import structxl_jax
from structxl_jax.config.keys import flatten
from structxl_jax.data.store import TokenStore
from structxl_jax.interop.load import load_model
from structxl_jax.training.runs.run import Run
from tests.interop import folders
from tests.interop.folders import assert_same_bits, command, refusal, tensors, without, write_model

SMALL = ["--config.data.length=16", "--config.train.batch_size=4", "--config.heldout.windows=8"]
SMALL += ["--config.execution.devices=1"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return folders.write_numbered_store(tmp_path_factory.mktemp("store"))


def pretrain(recipe, store, workdir, init, steps=0):
    words = ["pretrain", "--config", recipe, "--data", store, "--workdir", workdir, *SMALL]
    return [*words, f"--config.train.steps={steps}", *(["--init", init] if init else [])]


def listed(err, label):
    return next(line for line in err.splitlines() if line.strip().startswith(label))


@pytest.mark.parametrize("family", ["bert", "xlnet"])
def test_zero_steps_give_the_sources_outputs(tmp_path, capsys, store, family):
    source, run = write_model(tmp_path / "source", family), tmp_path / "run"
    code, scores, err = command(capsys, *pretrain(family, store, run, source))
    assert code == 0 and "none" in listed(err, "fresh") and "none" in listed(err, "unused")
    assert_same_bits(flatten(Run(run).params()[1]), flatten(folders.params(family)))
    assert Run(run).config_values["model"]["activation"] == "relu"
    assert Run(run).config_values["optimizer"]["learning_rate"] == pytest.approx(2e-5 * 768 / 16)
    np.testing.assert_array_equal(*(structxl_jax.load(model).embed(["w6 w9 w7"]) for model in (source, run)))
    settings = [word for word in SMALL if "batch_size" not in word] + ["--config.heldout.batch_size=4"]
    evaluated = command(
        capsys, "evaluate", "--config", "heldout", "--data", store, "--model", source, *settings
    )
    assert evaluated[1] | {"flops": 0} == pytest.approx(scores)


def test_fresh_and_unused_heads_are_listed_and_a_fresh_token_head_starts_at_the_frequencies(
    tmp_path, capsys, store
):
    classifier = {"classifier.weight": np.ones((5, 16), "f"), "classifier.bias": np.ones(5, "f")}
    named = without(tensors("bert"), "cls.predictions") | classifier
    source = write_model(tmp_path / "source", "bert", {k: v.astype(np.float16) for k, v in named.items()})
    code, _, err = command(capsys, *pretrain("structbert", store, tmp_path / "run", source))
    assert code == 0
    assert "39 tensors" in listed(err, "loaded") and "bert.pooler.dense.*" in listed(err, "loaded")
    assert "cls.predictions.*" in listed(err, "fresh") and "sentence_order" in listed(err, "fresh")
    assert listed(err, "unused").endswith("classifier.*, cls.seq_relationship.*")
    bias = Run(tmp_path / "run").params()[1]["token_head"]["output_bias"]
    counts = TokenStore.open(store).token_counts
    np.testing.assert_allclose(bias[6:40] - bias[6], np.log((counts[6:] + 1) / (counts[6] + 1)), atol=1e-5)
    assert bias.shape == (44,) and (bias[40:] == bias.min()).all()


def test_a_store_of_another_tokenizer_is_refused_before_anything_is_written(tmp_path, capsys, store):
    source, other = (
        write_model(tmp_path / "source", "bert"),
        folders.write_numbered_store(tmp_path / "other", 41),
    )
    message = refusal(capsys, *pretrain("bert", other, tmp_path / "run", source))
    assert "vocabularies differ" in message and f"--tokenizer {source}" in message
    (source / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert "normalizers differ" in refusal(capsys, *pretrain("bert", store, tmp_path / "run", source))
    assert not (tmp_path / "run").exists()


@pytest.mark.full
def test_the_initial_model_is_part_of_the_run_and_a_resume_does_not_read_it(tmp_path, capsys, store):
    source, moved, run = write_model(tmp_path / "source", "bert"), tmp_path / "moved", tmp_path / "run"
    words = [*pretrain("structbert", store, run, source, steps=2), "--config.train.checkpoint_every=1"]
    code, scores, _ = command(capsys, *words)
    assert code == 0
    final = load_model(run)
    source.rename(moved)
    shutil.rmtree(run / "checkpoints" / "2")
    assert command(capsys, *words)[:2] == (0, scores)
    assert load_model(run).fingerprint == final.fingerprint != load_model(run / "checkpoints/1").fingerprint
    assert command(capsys, *pretrain("structbert", store, run, moved, steps=2))[:2] == (0, scores)

    other = write_model(
        tmp_path / "other", "bert", tensors("bert") | {"cls.predictions.bias": np.zeros(44, "f")}
    )
    assert f"started from {source}" in refusal(capsys, *pretrain("structbert", store, run, other, steps=2))
    assert "not from random weights" in refusal(capsys, *pretrain("structbert", store, run, None, steps=2))

    # The export describes the run, and keeps the three-way head for us.
    assert command(capsys, "export", "--model", run, "--out", tmp_path / "out")[1]["step"] == 2
    assert load_model(tmp_path / "out").fingerprint == final.fingerprint
    card, config = (tmp_path / "out/README.md").read_text(), (tmp_path / "out/config.json").read_text()
    assert "continued from `source`" in card and f"| {scores['token_loss']:.3f} |" in card
    assert str(tmp_path.parent) not in card + config
    assert json.loads(config)["architectures"] == ["BertForMaskedLM"]
    evaluate = ["evaluate", "--config", "heldout", "--data", store, "--config.execution.devices=1"]
    del scores["flops"]
    assert command(capsys, *evaluate, "--model", tmp_path / "out")[1] == pytest.approx(scores)

    (tmp_path / "out/structxl.safetensors").unlink()
    assert load_model(tmp_path / "out").history is None  # these are no longer the run's weights

    # Before its first checkpoint, a run still needs the very weights that it began with.
    for step in "12":
        shutil.rmtree(run / "checkpoints" / step)
    other.rename(source)
    assert "holds another run" in refusal(capsys, *words)


def test_a_run_from_scratch_is_not_resumed_with_init(tmp_path, capsys, store):
    run = tmp_path / "run"
    run.mkdir()
    description = {"format_version": 1, "kind": "pretrain", "config": {}, "data": [], "facts": {}}
    (run / "run.json").write_text(json.dumps(description))
    assert "Drop --init" in refusal(
        capsys, *pretrain("bert", store, run, write_model(tmp_path / "m", "bert"))
    )
