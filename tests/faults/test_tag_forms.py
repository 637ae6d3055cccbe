"""One tagged set gives the same examples and scores in every form, also in those that `predict` writes."""

import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled.reader import read_examples
from structxl_jax.data.labelled.writers import write_predictions
from structxl_jax.tasks.registry import task_for
from tests.faults.tagged_files import FORMS, TYPES, found, read, saved, scored
from tests.text.vocabularies import word_piece_tokenizer

WORDS = [
    "Oslo",
    "the",
    "café",
    "#",
    "#tag",
    '"',
    ",",
    "42",
    "O",
    "U.S.",
    "it's",
    "word",
    "=1",
    "[",
    "id",
    "🚀",
]
# It shows the scheme, the columns and the unit of the offsets, as any set of some size does.
FIRST = (["🚀🚀", "Ada", "Mary", "King", "left", "Oslo", "today"], [(1, 4, "PER"), (5, 6, "LOC")])


@st.composite
def entities(draw, count):
    cuts = [0, *sorted(draw(st.sets(st.integers(1, count))) | {count})]
    labels = [draw(st.sampled_from([*TYPES, None, None])) for _ in cuts[1:]]
    return [span for span in zip(cuts, cuts[1:], labels, strict=False) if span[2]]


@st.composite
def gold_and_predicted(draw):
    texts = draw(st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=6), min_size=1, max_size=4))
    return [[FIRST, *((words, draw(entities(len(words)))) for words in texts)] for _ in range(2)]


def f1(gold, said):
    right, predicted = (
        {(n, *e) for n, (_, entities) in enumerate(side) for e in entities} for side in (gold, said)
    )
    return 200 * len(right & predicted) / (len(right) + len(predicted))


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=10)
@given(sets=gold_and_predicted())
def test_every_form_gives_the_same_examples_and_scores(form, sets, tmp_path_factory):
    (gold, said), folder = sets, tmp_path_factory.mktemp("forms")
    in_form, usual = (
        saved(folder, form, FORMS[form](gold)),
        saved(folder, "gold.conll", FORMS["iob2.conll"](gold)),
    )
    assert found(in_form) == [
        (" ".join(words), [(" ".join(words[a:b]), label) for a, b, label in marked]) for words, marked in gold
    ]
    for right, name in [(usual, form), (in_form, "iob2.conll")]:
        predictions = saved(folder, f"said.{name}", FORMS[name](said))
        assert scored(right, predictions)["f1"] == pytest.approx(f1(gold, said))


ODD_WORDS = [["#", "id", "=", "x"], [], ["New York", "", "-DOCSTART-", "a\tb"], ['"', "[", "{"], ["Token"]]
ODD_TEXTS = [
    "",
    "=SUM(Oslo)\n\nand\tRome,  ok",
    " ",
    "Oslo🚀 北京市 is\x01 'far'",
    '"Oslo"',
    "-DOCSTART- # a\\nb",
]
SETS = {
    "words": [{"tokens": ["Oslo", "is", "far"], "ner_tags": ["B-LOC", "O", "B-PER"]}]
    + [{"tokens": sentence, "ner_tags": ["O"] * len(sentence)} for sentence in ODD_WORDS],
    "plain": [{"words": ["Oslo", "is", "far"], "upos": ["PROPN", "AUX", "X"]}]
    + [{"words": sentence, "upos": ["X"] * len(sentence)} for sentence in ODD_WORDS],
    "spaced": [{"text": "U.S.  is far", "tags": "B-LOC O B-PER"}, {"text": "it's so", "tags": "O O"}],
    "spans": [{"text": "Oslo, Ada King", "label": [[0, 4, "LOC"], [6, 14, "Full name"]]}]
    + [{"text": text, "label": []} for text in ODD_TEXTS],
}


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv", ".tsv", ".conll"])
@pytest.mark.parametrize("keeps_cells", [False, True])
@pytest.mark.parametrize("name", SETS)
def test_every_file_that_predict_writes_scores_as_the_model_does(name, keeps_cells, suffix, tmp_path):
    extra = {"answer": "yes", "prediction": "old", "query_id": 7} if keeps_cells else {}
    ids = [{"id": f"-{n} a"} if keeps_cells else {} for n in range(9)]
    records = [record | extra | example_id for record, example_id in zip(SETS[name], ids, strict=False)]
    gold = saved(tmp_path, "gold.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    config, examples = TaskConfig("tag"), read(gold)
    task = task_for(config, task_for(config).head_for(examples), LabelledDataConfig(split_words=True))
    finder = dataclasses.replace(task.column_finder(task.data), keeps_cells=keeps_cells)
    unlabelled = read_examples(str(gold), finder, labelled=False)

    tokenizer = word_piece_tokenizer(["Oslo", "is"])
    to_predict, to_score = (task.features(given, tokenizer) for given in (unlabelled, examples))

    def predicted(encoded, seed):
        """By a model whose outputs are drawn at random. With seed 0 it gives its first tag to all."""
        random = np.random.default_rng(seed)
        outputs = [
            {"tag": random.integers(task.head.outputs if seed else 1, size=n), "probability": np.ones(n)}
            for n in (feature.length for feature in encoded.features)
        ]
        return task.predictions(encoded, outputs)

    scores = []
    for seed in range(8):
        out = tmp_path / f"{seed}{suffix}"
        write_predictions(out, [(unlabelled, predicted(to_predict, seed))], task.benchmark, task)
        scores.append(scored(gold, out))
        assert scores[-1] == task.score(examples.rows, predicted(to_score, seed))
    assert len({score["accuracy"] for score in scores}) > 1
