"""Tagging: the files that it reads, its scores, and entities in raw text."""

import json

import pytest

import structxl_jax
from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled.reader import read_examples
from structxl_jax.errors import InputError
from structxl_jax.tasks import tags
from structxl_jax.tasks.registry import task_for
from structxl_jax.tasks.sets import read_training_sets
from tests.finetuning.small import BACKBONES, records

WORDS, TEXT = ["Ada", "King", "met", "Bo", "Li", "in", "Rome"], "Ada King met Bo Li in Rome"
ENTITIES = [(0, 8, "PER"), (13, 15, "PER"), (16, 18, "PER"), (22, 26, "LOC")]
IOB2 = "B-PER I-PER O B-PER B-PER O B-LOC"


def columns(scheme, line="{}\t{}"):
    return "".join(line.format(*pair) + "\n" for pair in zip(WORDS, scheme.split(), strict=True))


def spans(*keys):
    return [dict(zip(keys, entity, strict=True)) for entity in ENTITIES]


FILES = {
    "iob2.conll": columns(IOB2),
    "iob1.txt": "-DOCSTART- -X- O\n\n" + columns("I-PER I-PER O I-PER B-PER O I-LOC", "{} NNP {}"),
    "bioes.tsv": "\ufeff" + columns("B-PER E-PER O S-PER S-PER O S-LOC").replace("\n", "\r\n"),
    "words.jsonl": json.dumps({"tokens": WORDS, "ner_tags": IOB2.split()}),
    "comments.txt": "# sent_id = 1\n" + columns(IOB2, "{} NNP NP {}"),
    "spans.csv": f'text,label\n{TEXT},"{[list(entity) for entity in ENTITIES]}"',
    "doccano.jsonl": json.dumps({"text": TEXT, "label": ENTITIES}),
    "prodigy.jsonl": json.dumps(
        {"text": TEXT, "tokens": [{"text": "Ada"}], "spans": spans("start", "end", "label")}
    ),
    "studio.json": json.dumps(
        [
            {
                "data": {"text": TEXT},
                "annotations": [{"result": [{"value": span} for span in spans("start", "end", "labels")]}],
            }
        ]
    ),
}


def read(file):
    return read_training_sets(str(file), str(file), TaskConfig("tag"), LabelledDataConfig(keep_seen=True))


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_entities(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name].encode())
    sets = read(tmp_path / name)
    assert [example.texts for example in sets.train.rows] == [(TEXT,)]
    assert list(sets.task.targets(sets.train.rows)[0]) == ENTITIES
    assert sets.head.labels == ("O", "B-LOC", "I-LOC", "B-PER", "I-PER")


def test_conllu_gives_plain_tags_and_no_contraction(tmp_path):
    rows = [("1-2", "It's", "_"), ("1", "It", "PRON"), ("2", "'s", "AUX"), ("3", "so", "ADV")]
    lines = ["# text = It's so", *("\t".join([n, word, "_", tag, *"______"]) for n, word, tag in rows)]
    (tmp_path / "a.conllu").write_text("\n".join(lines))
    sets = read(tmp_path / "a.conllu")
    assert (sets.train.rows[0].word_texts, sets.head.labels) == (["It", "'s", "so"], ("ADV", "AUX", "PRON"))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"tokens": WORDS, "tags": ["O"]}, "line 2: 7 words and 1 tags"),
        ({"tokens": None, "text": TEXT, "tags": [[22, 40, "LOC"]]}, "line 2: the span from 22 to 40"),
    ],
)
def test_a_wrong_record_is_named_by_its_line(record, message, tmp_path):
    good = {"tokens": WORDS, "tags": IOB2.split()} if record["tokens"] else {"text": TEXT, "tags": ENTITIES}
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(good)}\n{json.dumps(record)}\n")
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.jsonl")


def test_an_entity_counts_only_whole_and_with_its_type(tmp_path):
    (tmp_path / "gold.conll").write_text(columns(IOB2))
    (tmp_path / "said.conll").write_text(columns("I-PER I-PER O B-PER I-PER O B-PER"))
    scores = structxl_jax.evaluate("tag", tmp_path / "gold.conll", predictions=tmp_path / "said.conll")
    assert [scores[name] for name in ("precision", "recall", "f1")] == pytest.approx([100 / 3, 25, 200 / 7])
    assert scores["by_label"]["LOC"] == {"precision": 0, "recall": 0, "f1": 0, "examples": 1}


@pytest.mark.parametrize("room", [6, 22, 30])
def test_each_piece_belongs_to_one_window(room):
    for tokens in range(100):
        windows = list(tags._windows(tokens, room))
        assert [n for _, first, last, _ in windows for n in range(first, last)] == list(range(tokens))
        assert all(start <= first <= last <= stop <= start + room for start, first, last, stop in windows)


def test_raw_text_gets_entities_at_its_own_characters(overfitted):
    model, (long, *_) = structxl_jax.load(overfitted("tags", "absolute")[0]), records("tags")
    text = "  " + " \n ".join(long["tokens"])
    listed, raw, empty = (
        *model.predict([{"tokens": long["tokens"]}]),
        *model.predict([{"text": text}, {"text": ""}]),
    )
    assert listed["tags"] == raw["tags"] == long["ner_tags"]
    assert [entity["text"].split() for entity in raw["entities"]] == [
        entity["text"].split() for entity in listed["entities"]
    ]
    assert all(text[entity["start"] : entity["end"]] == entity["text"] for entity in raw["entities"])
    assert empty["entities"] == []


def assert_as_in_the_pipeline(transformers, name, texts):
    pipeline = transformers.pipeline("token-classification", str(name), aggregation_strategy="first")
    found = structxl_jax.load(name).predict([{"text": text} for text in texts])
    ours = [[(e["label"], e["start"], e["end"]) for e in record["entities"]] for record in found]
    assert ours == [
        [(e["entity_group"], e["start"], e["end"]) for e in entities] for entities in pipeline(texts)
    ]
    assert any(ours)


@pytest.mark.full
@pytest.mark.parametrize("backbone", BACKBONES)
def test_an_export_tags_alike_in_transformers_pipeline(backbone, overfitted, transformers, tmp_path):
    structxl_jax.export(overfitted("tags", backbone)[0], tmp_path / "model")
    texts = [" ".join(record["tokens"]) for record in records("tags")[1:]]
    assert_as_in_the_pipeline(transformers, tmp_path / "model", texts)


@pytest.mark.full
@pytest.mark.optimized
def test_a_released_tagger_gives_transformers_entities(transformers, public_data):
    sentences = read(public_data / "wnut17/emerging.test.annotated").train.rows[::30]
    texts = [
        example.texts[0]
        for example in sentences
        if example.texts[0].isascii() and len(example.texts[0]) < 130
    ]
    assert_as_in_the_pipeline(transformers, "dslim/bert-base-NER", texts)


@pytest.mark.full
def test_a_wnut_submission_gets_its_published_score(public_data):
    folder = public_data / "wnut17"
    scores = structxl_jax.evaluate(
        "tag", folder / "emerging.test.annotated", predictions=folder / "submissions/uh_ritual"
    )
    assert round(scores["f1"], 2) == 41.86


@pytest.mark.parametrize(
    "text",
    [
        "Alice went to Paris\nBob lives in Rome\n\nCarol flew to Oslo",
        "3 people met Ada King in Berlin on Monday morning.",
        "Alice Smith sent Bob an E-mail",
    ],
)
def test_lines_of_raw_text_are_not_taken_for_columns(text, tmp_path):
    (tmp_path / "notes.txt").write_text(text)
    finder = task_for(TaskConfig("tag")).column_finder(LabelledDataConfig())
    rows = read_examples(str(tmp_path / "notes.txt"), finder, labelled=False).rows
    assert [example.texts[0] for example in rows] == list(filter(None, text.splitlines()))


@pytest.mark.parametrize(
    "record",
    [{"data": {"text": TEXT}, "annotations": []}, {"text": TEXT, "spans": ENTITIES, "answer": "reject"}],
)
def test_a_record_that_nobody_accepted_is_not_gold(record, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([record]))
    with pytest.raises(InputError, match=r"no accepted annotation.*--skip-bad-records"):
        read(tmp_path / "a.json")


@pytest.mark.parametrize(("f1", "fails"), [(0.0, True), (35.0, False)])
def test_a_tagger_that_finds_nothing_has_failed(f1, fails):
    assert bool(task_for(TaskConfig("tag")).failure({"f1": f1})) == fails
