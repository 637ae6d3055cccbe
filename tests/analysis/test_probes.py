import jax
import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import scale

import structxl_jax
from structxl_jax.config.schema import ProbesConfig
from structxl_jax.interop.load import load_model
from structxl_jax.jobs.evaluations import statistics
from structxl_jax.jobs.evaluations.probes import ProbeSet, _Reader
from structxl_jax.models.encoder import Encoder
from structxl_jax.models.streams import Rows
from tests.analysis.conftest import FLAGS
from tests.interop import folders
from tests.interop.folders import command, refusal
from tests.objectives.corpora import random_documents, store_of
from tests.text.vocabularies import numbered_tokenizer


def test_the_interval_is_wilsons_and_the_classifier_is_scikit_learns():
    wilson = binomtest(7, 30).proportion_ci(method="wilson")
    assert statistics.percent_interval(np.arange(30) < 7) == pytest.approx(100 * np.array(wilson))
    random = np.random.default_rng(0)
    features = scale(random.normal(size=(200, 40)))
    labels, others = features[:, 0] + random.normal(size=200) > 0.3, random.normal(size=(500, 40))
    expected = RidgeCV(200 * statistics._PENALTIES).fit(features, labels).predict(others) > 0.5
    np.testing.assert_array_equal(statistics.fit_ridge(features, labels)(others), expected)


def test_the_examples_are_whole_held_out_sentences_and_none_is_used_twice(tmp_path):
    documents = random_documents(200, words=(3, 20))
    examples = ProbeSet(store_of(tmp_path, documents[:100], heldout=documents[100:]), ProbesConfig(length=44))
    heldout = [tuple(sentence) for document in documents[100:] for sentence in document]
    chosen = [tuple(sentence) for sentence in examples.sentences]
    assert len(set(chosen)) == len(chosen) > 300
    assert set(chosen) <= set(heldout)
    places = np.array([[heldout.index(tuple(sentence)) for sentence in pair] for pair in examples.pairs])
    assert np.diff(places).ravel().tolist() == [(-1) ** index for index in range(len(places))]
    assert len(np.unique(places)) == places.size > 200
    assert not {tuple(sentence) for pair in examples.fit_pairs for sentence in pair} & set(heldout)
    for real, shuffled, positions in examples.shuffles:
        assert set() < set(np.flatnonzero(real != shuffled)) <= set(positions)
        assert sorted(real) == sorted(shuffled)


@pytest.mark.parametrize("family", folders.BACKBONES)
def test_the_probes_read_a_model_as_the_python_interface_does(family, tmp_path):
    folder, sentences = folders.write_model(tmp_path, family), [np.arange(6, 24), np.arange(30, 37)]
    reader, encoder = _Reader(load_model(folder), 24), structxl_jax.load(folder)
    values, _ = reader.predict(
        [(sentence, position) for sentence in sentences for position in range(len(sentence))]
    )
    scores = encoder.score(" ".join(f"w{token}" for token in sentence) for sentence in sentences)
    np.testing.assert_allclose([values[:18].sum(), values[18:].sum()], scores, rtol=1e-4)

    special, pair = numbered_tokenizer(folders.PIECES).special, [np.arange(6, 12), np.arange(30, 37)]
    row = numbered_tokenizer(folders.PIECES).template_for(folders.architecture(family)).lay_out(pair, special)
    model = Encoder(folders.architecture(family), folders.ROWS)
    rows = Rows(row.token_L[None], row.segment_L[None], row.token_L[None] >= 0)
    states = jax.jit(model.apply)({"params": folders.params(family)["encoder"]}, rows).content_BRD[0]
    expected = [np.asarray(states)[np.isin(row.token_L, ids)].mean(axis=0) for ids in (*pair, special.cls)]
    np.testing.assert_allclose(reader.features([pair])[0], np.concatenate(expected), atol=1e-4)


@pytest.mark.full
@pytest.mark.parametrize("tokens", ["permutation", "masked"])
def test_a_model_that_has_learned_to_count_beats_every_baseline(tokens, counting, tmp_path, capsys):
    keys = [
        "train.steps=400",
        "train.log_every=100",
        "optimizer.learning_rate=0.01",
        "model.init_deviation=0.1",
    ]
    keys += ["train.batch_size=16", "data.length=24", f"objective.tokens={tokens}"]
    data = f"--data={counting.path}"
    words = ["pretrain", "--config=xlnet:tiny", *FLAGS, *(f"--config.{key}" for key in keys), data]
    assert "warning" not in command(capsys, *words, "--workdir", tmp_path)[2]
    probes = [
        "evaluate",
        "--config=probes",
        "--config.probes.length=16",
        "--config.probes.fit_pairs=200",
        data,
    ]
    _, scores, printed = command(capsys, *probes, "--model", tmp_path)
    for name in ("trigram_accuracy", "cloze_accuracy", "order_accuracy"):
        assert scores[f"{name}_baseline"] < scores[f"{name}_interval"][0] < scores[name], name
        assert name in printed
    assert scores["cloze_loss_interval"][1] < scores["cloze_loss_baseline"] - 0.5
    real, jumbled = structxl_jax.load(tmp_path).score(["w20 w21 w22 w23 w24 w25", "w20 w41 w12 w33 w54 w25"])
    assert real > jumbled


def test_an_untrained_model_gains_nothing_over_the_unigram_model(counting, tmp_path, capsys):
    words = ["pretrain", "--config=bert:tiny", *FLAGS, "--config.optimizer.learning_rate=0"]
    _, _, printed = command(capsys, *words, "--data", counting.path, "--workdir", tmp_path)
    assert printed.count("warning: the run stays at the unigram loss") == 1
    probes = ["evaluate", "--config=probes", "--data", counting.path, "--model", tmp_path]
    _, scores, _ = command(capsys, *probes, "--config.probes.length=16", "--config.probes.fit_pairs=20")
    assert scores["cloze_loss"] == pytest.approx(scores["cloze_loss_baseline"], abs=0.05)
    assert scores["trigram_accuracy_interval"][0] < 50 < scores["trigram_accuracy_interval"][1]
    assert "is trained on 32 positions" in refusal(capsys, *probes)


def test_a_store_without_sentences_to_probe_is_refused(tmp_path, capsys):
    store = store_of(tmp_path, random_documents(9, words=(2, 4)))
    assert "--heldout-share" in refusal(
        capsys, "evaluate", "--config=probes", "--data", store.path, "--model=none"
    )
