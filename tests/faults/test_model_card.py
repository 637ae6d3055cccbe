"""An export does its job in transformers and sentence-transformers as it comes, and as its card shows."""

import dataclasses
import json
import re

import numpy as np
import pytest
import yaml

import structxl_jax
from structxl_jax.config.resolve import resolve
from structxl_jax.config.schema import PretrainConfig
from structxl_jax.config_files import read_config
from structxl_jax.interop.export import export
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import History
from tests.finetuning.conftest import overfitted, pretrained  # noqa: F401
from tests.finetuning.small import QUICK, records
from tests.interop.embedders import write_cross_encoder, write_embedder
from tests.interop.oracles import import_peers

pytestmark = pytest.mark.full
PASSAGE, QUESTION = "The Amazon flows through Peru and Brazil.", "Where does the Amazon flow?"
OTHER = "Bread needs flour."


@dataclasses.dataclass
class Card:
    text: str

    @property
    def pipeline_tag(self):
        return yaml.safe_load(self.text.split("---\n")[1])["pipeline_tag"]

    def run(self, texts=()):
        """The example's result, with these texts in the place of its own, which no tiny model can read."""
        import_peers()
        (program,), names = re.findall("```python\n(.*?)```", self.text, re.DOTALL), {}
        for theirs, ours in dict(texts).items():
            assert theirs in program
            program = program.replace(theirs, ours)
        exec(program, names)
        return names["result"]


@pytest.fixture
def card_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def card_of(model, out="out"):
        export(model, out)
        return Card((tmp_path / out / "README.md").read_text())

    return card_of


@pytest.fixture
def tuned(overfitted):  # noqa: F811
    def tuned(task, backbone=None, **heldout):
        model = load_model(overfitted(task, backbone or {"labels": "rotary"}.get(task, "absolute"))[0])
        history = dataclasses.replace(model.history, heldout={**model.history.heldout, **heldout})
        return dataclasses.replace(model, history=history)

    return tuned


def predicted(record):
    return structxl_jax.load("out").predict([record])[0]


def test_a_classifiers_example_gives_its_class(tuned, card_of):
    card = card_of(tuned("classes"))
    assert card.pipeline_tag == "text-classification"
    for record in records("classes")[:3]:
        assert card.run({QUESTION: record["sentence1"], PASSAGE: record["sentence2"]}) == record["label"]


def test_a_regressions_example_gives_its_number_and_so_does_cross_encoder(tuned, card_of):
    card, record = card_of(tuned("number")), records("number")[3]
    number = predicted(record)["prediction"]
    assert card.run({PASSAGE: record["text"]}) == pytest.approx(number, rel=1e-4)
    model = pytest.importorskip("sentence_transformers").CrossEncoder("out")
    assert model.predict([("w7 w8", "w9")])[0] > 100  # a sigmoid would give at most 1


@pytest.mark.parametrize(("threshold", "labels"), [(0.5, {"billing"}), (1e-9, {"billing", "legal", "tech"})])
def test_the_example_of_several_labels_applies_the_fitted_threshold(tuned, card_of, threshold, labels):
    card, record = card_of(tuned("labels", threshold=threshold)), records("labels")[4]
    assert set(card.run({PASSAGE: record["text"]})) == set(predicted(record)["prediction"]) == labels


@pytest.mark.parametrize("backbone", ["absolute", "relative"])
def test_a_readers_example_gives_its_answer_or_none(tuned, card_of, backbone):
    card, answers = card_of(tuned("span", backbone)), []
    assert card.pipeline_tag == "question-answering"
    for record in records("span")[3:7]:
        answers.append(card.run({PASSAGE: record["context"], QUESTION: record["question"]}))
        assert answers[-1] == predicted(record)["prediction"]
    assert list(map(bool, answers)) == [True, True, False, False]
    eager = card_of(tuned("span", backbone, no_answer_threshold=1e6), "eager")
    assert eager.run({PASSAGE: record["context"], QUESTION: record["question"]}) == predicted(record)["span"]


def test_with_plain_tags_the_example_gives_each_word_its_own(pretrained, card_of):  # noqa: F811
    words, tags = ["w10", "w11", "w20", "w21", "w12"], ["ADJ", "ADJ", "NOUN", "NOUN", "VERB"]
    rows = [{"tokens": words[n:] + words[:n], "tags": tags[n:] + tags[:n]} for n in range(5)]
    keys = QUICK | {"train.steps": 30}
    structxl_jax.finetune("tag", rows[1:], pretrained("absolute"), "run", dev=rows[:1], overrides=keys)
    assert card_of(load_model("run")).run({PASSAGE: " ".join(words)}) == list(zip(words, tags, strict=True))


def test_a_taggers_example_gives_its_entities(tuned, card_of):
    card, record = card_of(tuned("tags")), records("tags")[1]
    text = " ".join(record["tokens"])
    found = [(entity["start"], entity["end"], entity["entity_group"]) for entity in card.run({PASSAGE: text})]
    assert card.pipeline_tag == "token-classification" and found
    assert found == [
        (entity["start"], entity["end"], entity["label"]) for entity in predicted({"text": text})["entities"]
    ]


def test_a_choosers_example_gives_its_option(tuned, card_of):
    card, record = card_of(tuned("choice")), records("choice")[2]
    options = {'["Through Brazil.", "Through Spain."]': json.dumps(record["options"])}
    found = card.run({PASSAGE: record["article"], QUESTION: record["question"], **options})
    assert (card.pipeline_tag, found) == ("multiple-choice", record["options"][2])


def test_a_rerankers_example_gives_its_order(tuned, card_of):
    card, (wrong, right, *_) = card_of(tuned("rank")), records("rank")
    found = card.run({QUESTION: right["query"], PASSAGE: wrong["candidate"], OTHER: right["candidate"]})
    assert (card.pipeline_tag, [hit["corpus_id"] for hit in found]) == ("text-ranking", [1, 0])


def test_a_released_rerankers_example_runs(card_of, tmp_path):
    model = write_cross_encoder(tmp_path / "model", activation_fn="torch.nn.Identity")
    assert len(card_of(load_model(model)).run()) == 2


def test_an_embedders_example_gives_its_similarities(card_of, tmp_path):
    settings = {"prompts": {"query": "w20 ", "passage": "w22 "}, "similarity_fn_name": "dot"}
    card = card_of(load_model(write_embedder(tmp_path / "model", truncate_dim=4, **settings)))
    encoder = structxl_jax.load("out")
    expected = encoder.embed(["w7"], prompt="query") @ encoder.embed(["w8 w9", "w10"]).T
    assert card.pipeline_tag == "sentence-similarity"
    np.testing.assert_allclose(
        card.run({QUESTION: "w7", PASSAGE: "w8 w9", OTHER: "w10"}), expected, atol=1e-4
    )


@pytest.mark.parametrize(
    ("backbone", "recipe", "changes", "tag"),
    [
        ("absolute", "bert", {}, "fill-mask"),
        ("rotary", "structxl2", {}, "fill-mask"),
        ("rotary", "structxl2", {"objective.masked_share": 0.0}, "feature-extraction"),
        ("relative", "xlnet", {}, "feature-extraction"),
    ],
)
def test_an_encoder_offers_fill_mask_if_it_has_read_mask(pretrained, card_of, backbone, recipe, changes, tag):  # noqa: F811
    config = resolve(read_config(PretrainConfig, "pretrain", f"{recipe}:tiny", changes))
    history = History(1, dataclasses.asdict(config), [], {})
    card = card_of(dataclasses.replace(load_model(pretrained(backbone)), history=history))
    assert card.pipeline_tag == tag and len(card.run())


def test_a_classifiers_export_states_the_length_that_predict_reads(tuned, card_of):
    card = card_of(model := tuned("classes"))
    assert import_peers()[1].AutoTokenizer.from_pretrained("out").model_max_length == 24
    assert "It reads 24 tokens at once" in card.text
    assert load_model("out").trained_length == model.trained_length == 64


def test_the_card_says_what_the_dev_set_picked_and_puts_the_test_set_first(tuned, card_of):
    text = card_of(tuned("classes", examples=50)).text
    assert "The checkpoint was picked on the dev set" in text and "## Test set" not in text
    text = card_of(tuned("labels", examples=50, threshold=0.31, test_micro_f1=61.25), "tested").text
    test, dev = text.partition("## Test set")[2].split("## Dev set")
    assert "| micro_f1 | 61.25 |" in test and "61.25" not in dev
    assert "The checkpoint and the threshold were picked on the dev set" in dev
    text = card_of(tuned("labels", examples=49, threshold=0.31), "small").text
    assert "scores are rough. The threshold was picked on it." in text and "The checkpoint" not in text
