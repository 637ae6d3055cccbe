"""`pretrain --new-vocabulary` and `--labelled`, and how a continued run treats its new weights."""

import itertools

import numpy as np
import pytest

import structxl_jax as sx
from structxl_jax.config.keys import flatten
from structxl_jax.config.schema import ModelConfig
from structxl_jax.data.mixture import open_sources
from structxl_jax.data.store_writer import write_store
from structxl_jax.interop.export import export
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.vocabulary import with_vocabulary_of
from structxl_jax.models.pretraining import PretrainingModel
from structxl_jax.text.spelling import spellings
from structxl_jax.training import loop
from structxl_jax.training.runs.run import Run
from tests.finetuning import small
from tests.interop.folders import assert_same_bits, command, refusal, write_numbered_store
from tests.models.oracles import random_params
from tests.text.tokenizer_files import KINDS, tokenizer_of_kind
from tests.text.vocabularies import numbered_tokenizer, word_piece_tokenizer

KEYS = {"data.length": 16, "train.batch_size": 4, "heldout.windows": 8, "execution.devices": 1}


def model_with(tokenizer, **shape):
    config = ModelConfig("absolute", 1, 16, 2, 16, **shape)
    params = random_params(PretrainingModel(config, tokenizer.size, 0), deviation=0.3)
    return LoadedModel("random", config, tokenizer, dict(params))


def store_with(tokenizer, folder):
    documents = np.random.default_rng(0).choice(np.flatnonzero(~tokenizer.is_special), (8, 6, 7)).tolist()
    return write_store(folder, tokenizer, documents[:6], documents[6:]).path


def pretrain(store, workdir, init, *others, **keys):
    settings = KEYS | {"train.steps": 0} | {key.replace("__", "."): value for key, value in keys.items()}
    words = ["pretrain", "--config=modernbert", "--data", store, "--workdir", workdir, "--init", init]
    return [*words, *others, *(f"--config.{key}={value}" for key, value in settings.items())]


@pytest.mark.parametrize(("old_kind", "new_kind"), list(itertools.permutations(KINDS, 2)))
def test_any_kind_of_tokenizer_is_spelled_in_any_other(old_kind, new_kind):
    old, new = tokenizer_of_kind(old_kind), tokenizer_of_kind(new_kind)
    spelled = spellings(new, old)
    for role in ("cls", "sep", "mask", "pad"):
        assert spelled[getattr(new.special, role)] == ([getattr(old.special, role)], True)
    ids = [index for piece in new.encode(["the cat ran"])[0] for index in spelled[piece].ids]
    assert old.spelled(ids).replace(" ", "") == "thecatran"


def test_shared_pieces_keep_their_weights_and_new_ones_that_are_used_alike_start_alike(tmp_path):
    old = word_piece_tokenizer([*"abcdxyzq", *(f"##{letter}" for letter in "xyzq")])
    new = word_piece_tokenizer(["d", "c", "b", "a", "xx", "yy", "zz", "qq"])
    # xx and yy stand between a and b, and zz and qq between c and d.
    sentences = new.encode(["a xx b", "a yy b", "c zz d", "c qq d"])
    documents = [[sentences[n] for n in row] for row in np.random.default_rng(0).integers(4, size=(12, 40))]
    store = write_store(tmp_path / "store", new, documents[:10], documents[10:])
    model = model_with(old)
    moved = with_vocabulary_of(model, open_sources([str(store.path)]))
    before, after = flatten(model.params), flatten(moved.params)
    for name in ("encoder.token_embedding", "token_head.output_bias"):
        np.testing.assert_array_equal(after[name][:10], before[name][[*range(6), 9, 8, 7, 6]])
    xx, yy, zz, qq = after["encoder.token_embedding"][10:]
    assert min(xx @ yy, zz @ qq) > max(xx @ zz, xx @ qq, yy @ zz, yy @ qq)


@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_positions_that_count_from_the_padding_id_stay_the_same_in_the_export(family, tmp_path):
    shape = {"family": family, "first_position": 2, "segment_types": int(family == "roberta")}
    model = model_with(tokenizer_of_kind("roberta"), distance_buckets=32 * (family == "mpnet"), **shape)
    export(model, tmp_path / "old")
    store = store_with(tokenizer_of_kind("sentencepiece"), tmp_path / "store")
    export(with_vocabulary_of(load_model(tmp_path / "old"), open_sources([str(store)])), tmp_path / "new")
    old, new = (load_model(tmp_path / name) for name in ("old", "new"))
    assert new.tokenizer.gives_same_ids(tokenizer_of_kind("sentencepiece"))
    read = (each.params["encoder"]["position_embedding"][each.config.first_position :] for each in (old, new))
    np.testing.assert_array_equal(*read)


def test_new_weights_first_train_alone_and_a_stopped_run_resumes_with_the_flag(tmp_path, capsys, monkeypatch):
    export(model := model_with(numbered_tokenizer(30)), source := tmp_path / "source")
    store, flag = write_numbered_store(tmp_path / "store", 40), "--new-vocabulary"
    keys = {"train__steps": 4, "train__checkpoint_every": 2, "new_weights__alone_share": 0.5}
    assert command(capsys, *pretrain(store, tmp_path / "whole", source, flag, **keys))[0] == 0
    start, halfway, end = (
        flatten(model.params),
        *(flatten(Run(tmp_path / "whole").params(n)[1]) for n in (2, 4)),
    )
    changed = [name for name in start if not np.array_equal(start[name][:30], halfway[name][:30])]
    assert sorted(changed) == ["encoder.token_embedding", "token_head.output_bias"]
    assert not np.array_equal(end["encoder.layers.query_kernel"], start["encoder.layers.query_kernel"])

    with monkeypatch.context() as patch:
        patch.setattr(loop._Loop, "_requests", lambda self: loop.Requests(stop=True))
        assert command(capsys, *pretrain(store, tmp_path / "parts", source, flag, **keys))[0] == 42
    assert "began with --new-vocabulary. Add" in refusal(capsys, *pretrain(store, tmp_path / "parts", source))
    assert command(capsys, *pretrain(store, tmp_path / "parts", source, flag, **keys))[0] == 0
    assert_same_bits(flatten(Run(tmp_path / "parts").params(4)[1]), end)


def test_the_flag_is_refused_where_it_has_nothing_to_move_and_named_where_it_is_missing(tmp_path, capsys):
    export(model_with(numbered_tokenizer(30)), source := tmp_path / "source")
    same, other = (write_numbered_store(tmp_path / str(pieces), pieces) for pieces in (30, 40))
    message = refusal(capsys, *pretrain(other, tmp_path / "run", source))
    assert f"again with --tokenizer {source}, or add --new-vocabulary" in message
    assert "has the tokenizer of" in refusal(
        capsys, *pretrain(same, tmp_path / "run", source, "--new-vocabulary")
    )
    scratch = ["pretrain", "--config=bert:tiny", "--data", same, "--workdir", tmp_path / "run"]
    assert "Give --init too" in refusal(capsys, *scratch, "--new-vocabulary")
    assert "would have no effect" in refusal(capsys, *scratch, "--config.new_weights.rate_factor=2")


def test_labelled_sets_are_scored_before_and_after_and_before_means_the_old_vocabulary(tmp_path, capsys):
    export(model_with(numbered_tokenizer(small.PIECES)), source := tmp_path / "source")
    # The new vocabulary has none of the words that tell the classes apart.
    store = write_numbered_store(tmp_path / "store", 40)
    records = [
        {"text": f"w{50 + n % 2} w{6 + n // 2 % 30} w{7 + n // 60}", "label": "ab"[n % 2]} for n in range(120)
    ]
    labelled = ["--labelled", f"classify={small.write_lines(tmp_path / 'pets.jsonl', records)}"]
    code, result, err = command(
        capsys, *pretrain(store, tmp_path / "run", source, "--new-vocabulary", *labelled)
    )
    scores = result["labelled"]["pets.jsonl accuracy"]
    assert code == 0 and scores["before"] > 90 and scores["after"] < 60
    assert f"frozen pets.jsonl accuracy {scores['after']:.3f}" in err
    assert scores["examples"] == 90 and f"and was {scores['before']:.2f} before it, so the run may not" in err
    sx.report(tmp_path / "run", tmp_path / "page.html")
    assert "frozen pets.jsonl accuracy" in (tmp_path / "page.html").read_text()
    ranked = f"rank={small.write_lines(tmp_path / 'r.jsonl', small.records('rank'))}"
    assert "only after fine-tuning" in refusal(
        capsys, *pretrain(store, tmp_path / "r", source, "--labelled", ranked)
    )
