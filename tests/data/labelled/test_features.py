import dataclasses
import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from structxl_jax.config.schema import LabelledDataConfig, ModelConfig, TaskConfig
from structxl_jax.data.labelled.batches import TrainingBatches, fitted_lengths
from structxl_jax.data.labelled.examples import Answer, Example, Examples
from structxl_jax.data.labelled.features import Feature, FeatureSet
from structxl_jax.errors import InputError
from structxl_jax.tasks.registry import task_for
from structxl_jax.text.sentence_piece import train_tokenizer
from structxl_jax.text.templates import Row
from structxl_jax.text.word_piece import BertNormalizer, WordPieceTokenizer
from tests.text.corpora import make_documents, texts_of
from tests.text.vocabularies import SPECIAL_PIECES, numbered_tokenizer

NUMBERED = numbered_tokenizer(40)
CLS, SEP = NUMBERED.special.cls, NUMBERED.special.sep


def test_cls_is_first_for_bert_and_last_in_a_segment_of_its_own_for_xlnet():
    def laid_out(segments, backbone):
        template = NUMBERED.template_for(ModelConfig(backbone))
        return [values.tolist() for values in template.lay_out(segments, NUMBERED.special)]

    assert laid_out([[7, 8], [9]], "absolute") == [[CLS, 7, 8, SEP, 9, SEP], [0, 0, 0, 0, 1, 1]]
    assert laid_out([[7]], "relative") == [[7, SEP, CLS], [0, 0, 2]]
    assert laid_out([[7], [8], [9]], "relative") == [[7, SEP, 8, SEP, 9, SEP, CLS], [0, 0, 1, 1, 2, 2, 3]]


def test_an_option_fills_the_gap_or_follows_and_holds_no_other():
    examples = [Example("", 0, ("w6", question, "w10", "w11")) for question in ("w7  __ w8", "w7")]
    task = task_for(TaskConfig("race"))
    features = task.features(Examples("", examples, (), ""), NUMBERED).features
    rows = [row.token_L[3:-1].tolist() for feature in features for row in feature.rows]
    assert rows == [[7, 10, 8], [7, 11, 8], [7, 10], [7, 11]]


def batches_of(features, *arguments, seed):
    return TrainingBatches(features, task_for(TaskConfig()).collator(features), *arguments, seed)


@given(st.lists(st.integers(1, 70), min_size=1, max_size=40), st.integers(1, 9), st.integers(1, 4))
def test_each_epoch_holds_each_example_once_in_few_shapes(lengths, batch_size, buckets):
    features = [
        Feature(n, (Row(np.full(size, n), np.zeros(size)),), (n, 0)) for n, size in enumerate(lengths)
    ]
    batches, shapes = batches_of(features, batch_size, 30, buckets, seed=1), set()
    for epoch in (1, 0):
        steps = range(epoch * batches.steps_per_epoch, (epoch + 1) * batches.steps_per_epoch)
        made = [batches(step, np.arange(batch_size)) for step in steps]
        assert sorted(n for batch in made for n in batch.target_BT[batch.weight_B > 0, 0]) == list(
            range(len(lengths))
        )
        assert sum(batch.tokens.length_BC.sum() for batch in made) == sum(lengths)
        shapes |= {batch.tokens.token_BCL.shape[2] for batch in made}
    assert len(shapes) <= buckets
    assert all(size <= 30 or size % 30 == 0 for size in shapes)


def test_epochs_differ_and_hosts_share_a_batch():
    features = [Feature(n, (Row(np.full(1 + n % 9, n), np.zeros(1 + n % 9)),), (n, 0)) for n in range(64)]
    batches = batches_of(features, 8, 30, 3, seed=0)
    assert {frozenset(batches.members(step)) for step in range(8)}.isdisjoint(
        frozenset(batches.members(step)) for step in range(8, 16)
    )
    for whole, part in zip(
        *(jax.tree.leaves(batches(3, np.arange(first, 8))) for first in (0, 4)), strict=True
    ):
        np.testing.assert_array_equal(whole[4:], part)


@given(st.lists(st.integers(1, 10).map(lambda n: 4 * n), min_size=1, max_size=30))
def test_no_three_lengths_waste_fewer_tokens(lengths):
    def tokens(sizes):
        return sum(min(size for size in sizes if size >= length) for length in lengths)

    least = min(tokens([*two, max(lengths)]) for two in itertools.product(set(lengths), repeat=2))
    assert tokens(fitted_lengths(lengths, 128, 3)) == least


PASSAGE = "  Il ﬁt\u00a0 «Déjà vu» à Zu\u0308rich.\n北京是中国的首都 😀 [SEP] <sep> Ｘ１ किताब fin"
BYTES = train_tokenizer(texts_of(make_documents(40), " "), 310)  # spells most of the passage in bytes
UNCASED = WordPieceTokenizer(
    [*SPECIAL_PIECES, "deja", "zur", "##ich", "中", "国"], BertNormalizer(True, True)
)


@pytest.mark.parametrize(
    "answer", ["Déjà vu", "Zu\u0308rich", "中国", "😀", "Ｘ１", "किताब", "ﬁt", "Il", "fin"]
)
@pytest.mark.parametrize(("tokenizer", "backbone"), [(UNCASED, "absolute"), (BYTES, "relative")])
def test_the_gold_tokens_give_back_the_answers_own_characters(answer, tokenizer, backbone):
    length = 14 if backbone == "absolute" else 48
    task = task_for(TaskConfig("squad:v1.1"), None, LabelledDataConfig(length=length))
    task = dataclasses.replace(task, model=ModelConfig(backbone))
    example = Example("", 0, (PASSAGE, "?"), (Answer(answer, PASSAGE.index(answer)),))
    _, features, cuts = task.features(Examples("", [example], (), "answers"), tokenizer)
    assert len(features) > 1
    assert all((feature.rows[0].token_L == tokenizer.special.sep).sum() == 2 for feature in features)
    start, end = np.array([feature.target for feature in features]).T
    holds = [
        feature.rows[0].token_L[first] != tokenizer.special.cls
        for feature, first in zip(features, start, strict=True)
    ]
    found = [
        {"start": s, "end": e, "score": 0 if h else -np.inf}
        for s, e, h in zip(start, end, holds, strict=True)
    ]
    (said,) = task.predictions(FeatureSet([example], features, cuts), found)
    assert said["prediction"] == answer == PASSAGE[said["start"] : said["end"]]


@pytest.mark.parametrize(
    ("answers", "message"), [((), "squad:v2.0"), ((Answer("w9", -1),), "not in the passage")]
)
def test_an_answer_that_cannot_be_learned_is_refused(answers, message):
    example = Example("a.json, question 7", 7, ("w7 w8", "w6"), answers)
    with pytest.raises(InputError, match=f"question 7: .*{message}"):
        task_for(TaskConfig("squad:v1.1")).features(Examples("", [example], (), "answers"), NUMBERED)
