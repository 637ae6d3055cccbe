"""No token of a long text is lost, and no long text decides the memory or the shapes."""

import collections
import dataclasses
import json
import tracemalloc

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import structxl_jax
from structxl_jax.config.keys import build
from structxl_jax.config.resolve import resolve
from structxl_jax.config.schema import FinetuneConfig, ModelConfig
from structxl_jax.config_files import read_config
from structxl_jax.data.labelled.batches import MOST_TRAINING_TOKENS, TrainingBatches
from structxl_jax.data.labelled.examples import Answer, Example, Examples, Head
from structxl_jax.data.labelled.features import overlapping_windows
from structxl_jax.inference import batching
from structxl_jax.inference.predictor import Predictor
from structxl_jax.tasks.registry import task_for
from structxl_jax.tasks.sets import with_fitted_lengths
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.runs.run import Run
from structxl_jax.training.task import Noise
from tests.finetuning.small import PIECES, QUICK, words, write_pretrained
from tests.interop.oracles import import_peers
from tests.jobs.trained import trained
from tests.text.vocabularies import numbered_tokenizer

TOKENIZER = numbered_tokenizer(PIECES)
RANDOM = np.random.default_rng(0)
HEADS = {
    "classes": ("classify", Head("classification", ("a", "b", "c"))),
    "number": ("classify", Head("regression", label_column="score")),
    "labels": ("classify", Head("labels", ("a", "b", "c"))),
    "rank": ("rank", Head("ranking")),
    "choice": ("race", Head("choice")),
}


def predictor_for(name, backbone="absolute", length=16):
    task, head = HEADS[name]
    model = dataclasses.asdict(ModelConfig(backbone, 1, 16, 2, dropout=0.0))
    data = {"length": length, "long_text": "windows"}
    values = {"task.name": task, "model": model, "data": data, "execution.devices": 1, "train.batch_size": 4}
    config = build(FinetuneConfig, values)
    task = task_for(config.task, head).for_model(config, PIECES, None, "cpu")
    shapes, random = jax.eval_shape(task.init_params, jax.random.key(0)), np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: random.normal(0, 0.3, leaf.shape).astype(np.float32), shapes)
    return Predictor(task, TOKENIZER, Placement(config.execution), 4, params)


def examples(*texts, label=None):
    rows = [Example("", n, (text,) if isinstance(text, str) else text, label) for n, text in enumerate(texts)]
    return Examples("set", rows, ("text",), "" if label is None else "label")


def fitted(name, model_length, rows, **overrides):
    model = trained(ModelConfig("rotary", 1, 16, 2, max_positions=8192), model_length)
    config = resolve(read_config(FinetuneConfig, "finetune", name, overrides), model=model)
    return with_fitted_lengths(config, model_length, task_for(config.task), TOKENIZER, rows)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 90), min_size=1, max_size=3), st.integers(3, 20))
def test_windows_hold_every_token_and_a_short_text_whole(sizes, room):
    texts = [list(range(100 * n, 100 * n + size)) for n, size in enumerate(sizes)]
    windows = overlapping_windows(texts, room)
    assert {sum(map(len, window)) for window in windows} == {min(room, sum(sizes))}
    for text, parts in zip(texts, zip(*windows, strict=True), strict=True):
        assert {token for part in parts for token in part} == set(text)
        assert len(text) > room // len(texts) or all(part == text for part in parts)


@pytest.mark.parametrize(
    ("model_length", "sizes", "length"),
    [
        (64, [10, 900], 64),
        (512, [10] * 20, 512),
        (8192, [10] * 99 + [50_000], 512),
        (8192, [700] * 10 + [1500] * 10, 2048),
        (1024, [3000] * 3, 1024),
    ],
)
@pytest.mark.parametrize("name", ["classify", "rank"])
def test_the_length_fits_the_data_up_to_the_models(name, model_length, sizes, length):
    data = fitted(name, model_length, examples(*(words(RANDOM, size) for size in sizes))).data
    assert (data.length, data.long_text) == (length, "windows")


@pytest.mark.parametrize(("name", "paper"), [("glue:rte", 128), ("snli", 128), ("imdb", 512), ("race", 512)])
def test_a_benchmark_is_cut_as_in_its_paper_unless_the_model_is_shorter(name, paper):
    long, short = (fitted(name, length, examples("w7")).data for length in (8192, 64))
    assert (long.length, long.long_text, short.length, short.long_text) == (paper, "cut", 64, "windows")


@pytest.mark.parametrize(("answer", "question", "limits"), [(3, 9, (30, 64)), (45, 80, (45, 80))])
def test_answers_and_questions_get_the_room_that_they_need(answer, question, limits):
    passage = words(RANDOM, answer)
    rows = examples(*[(passage, words(RANDOM, question))] * 3, label=(Answer(passage, 0),))
    config = fitted("squad:v1.1", 512, rows)
    assert (config.task.max_answer_tokens, config.data.question_length, config.data.length) == (*limits, 384)


@pytest.mark.parametrize(
    ("name", "backbone", "pool"),
    [("classes", "relative", np.mean), ("number", "rotary", np.mean), ("labels", "absolute", np.max)],
)
def test_a_long_texts_logits_pool_those_of_its_windows(name, backbone, pool):
    predictor, parts = predictor_for(name, backbone), [words(RANDOM, 14) for _ in range(3)]

    def logits(*texts):
        return [output["logits"] for output in predictor.outputs(predictor.encode(examples(*texts)))]

    whole, short = logits(" ".join(parts), parts[0])
    np.testing.assert_allclose(whole, pool(logits(*parts), axis=0), atol=1e-5)
    np.testing.assert_allclose(short, logits(*parts)[0], atol=1e-5)


def test_a_candidate_scores_as_its_best_window_beside_the_whole_query():
    predictor, query, parts = predictor_for("rank"), "w7 w8 w9", [words(RANDOM, 10) for _ in range(4)]
    asked = examples(*((query, candidate) for candidate in [" ".join(parts), *parts]))
    whole, *each = (record["prediction"] for record in predictor.predict(predictor.encode(asked)))
    assert whole == pytest.approx(max(each), abs=1e-5) and len(set(each)) == 4


@pytest.mark.parametrize(("name", "label"), [("classes", "b"), ("choice", "B")])
def test_training_in_parts_has_the_loss_that_scoring_gives(name, label):
    predictor, sizes = predictor_for(name), [3, 30, 700]
    texts = [words(RANDOM, size) for size in sizes]
    if name == "choice":  # options with unlike numbers of windows, and unlike numbers of options
        texts = [(text, "w7", "w8", words(RANDOM, 5), *["w9"] * (n == 1)) for n, text in enumerate(texts)]
    encoded, params = predictor.encode(examples(*texts, label=label)), predictor.params
    batch = predictor.task.collator(encoded.features)([*encoded.features, None], encoded.features[-1].length)
    terms, _ = jax.jit(predictor.task.measure)(params, None, batch, Noise(np.uint32(0), np.arange(4)))
    scored = predictor.evaluate({"": encoded}).scores
    assert terms["label_loss"].total / 3 == pytest.approx(scored["loss"], rel=1e-4)
    assert scored["cut_tokens"] == 0


@pytest.mark.full
def test_a_steps_memory_does_not_grow_with_its_windows():
    predictor = predictor_for("classes", length=256)

    def working_bytes(windows):
        features = predictor.encode(examples(words(RANDOM, 254 * windows), label="a")).features
        batch = predictor.task.collator(features)(features * 4, 256 * windows)
        step = jax.grad(
            lambda params, batch: predictor.task.measure(params, None, batch, None)[0]["label_loss"].total
        )
        return jax.jit(step).lower(predictor.params, batch).compile().memory_analysis().temp_size_in_bytes

    assert working_bytes(32) < 2 * working_bytes(1)


def test_an_outlier_adds_no_shape_and_its_epochs_hold_all_its_windows():
    predictor, sizes = predictor_for("classes", length=64), [*range(5, 2000, 20), 30_000]
    features = predictor.encode(examples(*(words(RANDOM, size) for size in sizes), label="a")).features
    outlier = features[-1]._replace(target=2)
    batches = TrainingBatches([*features[:-1], outlier], predictor.task.collator(features), 8, 64, 6, 0)
    lengths, seen = set(), collections.Counter()
    for step in range(4 * batches.steps_per_epoch):
        batch = batches(step, np.arange(8))
        lengths.add(batch.tokens.token_BCL.shape[2])
        for row in np.flatnonzero(batch.target_BT[:, 0] == 2):
            seen.update(
                map(bytes, batch.tokens.token_BCL[row, 0, : batch.tokens.length_BC[row, 0]].reshape(-1, 64))
            )
    assert len(lengths) <= 6 and max(lengths) <= MOST_TRAINING_TOKENS
    assert seen == collections.Counter(map(bytes, outlier.rows[0].token_L.reshape(-1, 64)))


def test_predicting_a_huge_text_needs_no_shape_beyond_one_window(monkeypatch):
    predictor, shapes = predictor_for("classes"), set()

    def forward(_, batch):
        shapes.add(batch.tokens.token_BCL.shape)
        return {"logits": np.zeros((len(batch.weight_B), 3), np.float32)}

    monkeypatch.setattr(batching, "_compiled", lambda *_: forward)
    assert len(predictor.predict(predictor.encode(examples("w7", words(RANDOM, 20_000))))) == 2
    assert shapes == {(4, 1, 16)}


def test_tokenizing_holds_little_beside_the_features():
    predictor, rows = (
        predictor_for("classes", length=512),
        examples(*(words(RANDOM, 2500) for _ in range(400))),
    )
    tracemalloc.start()
    encoded = predictor.encode(rows)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(encoded.features) == 400 and peak < 1.5 * kept


def test_by_default_a_class_is_learned_from_past_the_models_length(tmp_path):
    short = write_pretrained(tmp_path / "model", "absolute")
    stated = short / "tokenizer_config.json"
    stated.write_text(json.dumps(json.loads(stated.read_text()) | {"model_max_length": 16}))
    start = words(np.random.default_rng(1), 20).replace("w10", "w12").replace("w11", "w12")
    rows = [{"text": f"{start} w{10 + n % 2}" + " w7" * (n // 2), "label": "ab"[n % 2]} for n in range(8)]
    keys = {key: value for key, value in QUICK.items() if key != "data.length"} | {"train.steps": 60}
    scores = structxl_jax.finetune("classify", rows, short, tmp_path / "run", dev=rows, overrides=keys)
    assert (scores["accuracy"], scores["cut_tokens"], scores["train_cut_tokens"]) == (100, 0, 0)
    assert Run(tmp_path / "run").config_values["data"]["length"] == 16
    longer = [{"text": f"{start} {start} {start} {end}"} for end in ("w10", "w11")]
    first, second = structxl_jax.load(tmp_path / "run").predict(longer)
    assert first["probabilities"]["a"] > second["probabilities"]["a"]


@pytest.mark.full
def test_an_export_in_transformers_gives_our_result_for_each_window_and_for_their_mean(tmp_path):
    _, transformers = import_peers()
    rows = [{"text": words(RANDOM, 5 + 9 * n), "score": n + 0.5} for n in range(8)]
    start, keys = write_pretrained(tmp_path / "model", "rotary"), QUICK | {"train.steps": 3}
    structxl_jax.finetune("classify", rows, start, tmp_path / "run", dev=rows, overrides=keys)
    structxl_jax.export(tmp_path / "run", out := tmp_path / "export")
    parts = [words(RANDOM, 22) for _ in range(3)]
    inputs = transformers.AutoTokenizer.from_pretrained(out)(parts, truncation=True, return_tensors="pt")
    theirs = (
        transformers.AutoModelForSequenceClassification.from_pretrained(out)(**inputs).logits[:, 0].tolist()
    )
    ours = structxl_jax.load(out).predict([{"text": text} for text in [*parts, " ".join(parts)]])
    assert [record["prediction"] for record in ours] == pytest.approx([*theirs, np.mean(theirs)], abs=1e-4)
