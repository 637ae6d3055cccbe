"""What `pretrain` says of a corpus or a model that cannot work."""

import jax.numpy as jnp
import pytest

from structxl_jax.cli import pretrain
from structxl_jax.training import loop
from tests.interop.folders import command, refusal, write_numbered_store
from tests.objectives.corpora import store_of
from tests.text.vocabularies import numbered_tokenizer

SMALL = [
    "--config.train.steps=0",
    "--config.model.layers=1",
    "--config.model.width=16",
    "--config.train.batch_size=8",
    "--config.heldout.windows=8",
]


@pytest.mark.parametrize(("documents", "warns"), [(1, True), (20, False)])
def test_a_corpus_of_one_document_has_no_sentence_pairs(documents, warns, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(loop, "train", lambda *_: {"step": 0})  # the warning comes before it
    texts = [[[6 + (n + w) % 40 for w in range(9)] for n in range(400 // documents)]] * documents
    store = store_of(tmp_path / "store", texts, numbered_tokenizer(50), texts[:1])
    words = ["pretrain", "--config", "structbert:tiny", "--data", store.path, "--workdir", tmp_path / "run"]
    assert ("gives no sentence pairs" in command(capsys, *words, *SMALL)[2]) == warns


def test_a_model_past_the_limit_is_refused_and_leaves_no_run(tmp_path, capsys):
    store = write_numbered_store(tmp_path / "store")
    words = ["pretrain", "--config", "bert:tiny", "--data", store, "--workdir", tmp_path / "run"]
    assert "less than or equal to 16384" in refusal(capsys, *words, "--config.model.width=1000000")
    assert not (tmp_path / "run").exists()


def test_running_out_of_memory_names_the_keys(monkeypatch, capsys):
    monkeypatch.setattr(pretrain, "run", lambda _: jnp.ones((1 << 25, 1 << 25)).block_until_ready())
    code, _, said = command(capsys, "pretrain", "--config", "bert", "--data", "s", "--workdir", "w")
    assert code == 1 and "out of memory" in said and "execution.accumulation" in said
