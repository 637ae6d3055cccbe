"""Tags and spans are read as they are meant, or refused with a key that says what is meant."""

import json

import numpy as np
import pytest

from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled.examples import Head
from structxl_jax.data.labelled.reader import read_examples, to_examples
from structxl_jax.data.labelled.records import Record
from structxl_jax.errors import InputError
from structxl_jax.tasks.registry import task_for
from tests.faults.tagged_files import found, read, saved, scored, slashed

MILL = "Red/{} Oak/{} Works/{} shut/{} in/{} Bergen/{}"
RIGHT = [("Red Oak Works shut in Bergen", [("Red Oak Works", "ORG"), ("Bergen", "LOC")])]


@pytest.fixture
def mill(tmp_path):
    return lambda tags, name="a.conll": saved(tmp_path, name, slashed(MILL.format(*tags.split())))


@pytest.fixture
def records(tmp_path):
    return lambda *listed, name="a.jsonl": saved(
        tmp_path, name, "".join(json.dumps(each) + "\n" for each in listed)
    )


def test_part_of_a_bmes_entity_scores_nothing(mill):
    scores = scored(mill("B-ORG M-ORG E-ORG O O O", "a.bmes"), mill("B-ORG O O O O O"))
    assert (scores["f1"], list(scores["by_label"])) == (0, ["ORG"])


@pytest.mark.parametrize(
    "tags",
    [
        "B-ORG I-ORG I-ORG 0 0 B-LOC",
        "B-ORG I-ORG I-ORG O 0 B-LOC",
        "ORG-B ORG-I ORG-I O O LOC-B",
        "B-ORG I-Org I-ORG O o B-LOC",
        "B-ORG I-ORG. I-ＯＲＧ O O B-LOC",
        "B-ORG i-ORG I_ORG O O B\u2013LOC",
    ],
)
def test_other_spellings_give_the_scheme_that_is_meant(tags, mill):
    assert found(mill(tags)) == RIGHT
    assert scored(mill("B-ORG I-ORG I-ORG O O B-LOC", "b.conll"), mill(tags))["f1"] == 100
    assert scored(mill(tags), mill("0 0 0 0 0 0", "b.conll"))["f1"] == 0


def test_a_type_is_the_same_in_any_case(mill):
    gold, said = mill("B-ORG I-ORG I-ORG O O B-LOC"), mill("b-org i-org i-org o o b-loc", "b.conll")
    assert scored(gold, said)["f1"] == 100
    task = task_for(TaskConfig("tag"), Head("tags", ("O", "org-B", "org-I")))
    assert [entity.label for entity in task.targets(read(gold).rows)[0]] == ["org", "LOC"]


@pytest.mark.parametrize("outside", ["0", "o"])
def test_finding_nothing_scores_nothing_among_plain_tags(outside, mill):
    nothing = f" {outside}" * 4
    assert scored(mill("ORG ORG" + nothing), mill(f"{outside} {outside}{nothing}", "b.conll"))["f1"] == 0


@pytest.mark.parametrize(
    "tags",
    [
        "B-ORG I-ORG ORG O O B-LOC",
        "B-ORG I-ORG I-ORG OUT OUT B-LOC",
        "B-ORG I-ORG I-ORG _ _ B-LOC",
        "B-ORG I I O O B-LOC",
        "B-ORG ORG-I ORG-I O O B-LOC",
        "B-ORG X-ORG E-ORG O O S-LOC",
        "BORG IORG IORG O O BLOC",
        "B-ORG|B-LOC I-ORG I-ORG O O B-LOC",
        "ORG Other Other Other Other LOC",
        "3 4 4 0 0 5",
        "LABEL_3 LABEL_4 LABEL_4 LABEL_0 LABEL_0 LABEL_5",
        "B-ORG I-ORG I-ORG B-O I-O B-LOC",
        "Begin-ORG Inside-ORG Inside-ORG O O Begin-LOC",
        "(ORG* * *) * * (LOC)",
    ],
)
def test_tags_that_half_follow_a_scheme_are_refused_unless_they_are_plain(tags, mill):
    with pytest.raises(InputError, match=r"a.conll, line 1: the tag .*tag_scheme=plain"):
        read(mill(tags))
    with pytest.raises(InputError, match=r"a.conll, line 1: the tag .*tag_scheme=plain"):
        scored(mill("B-ORG I-ORG I-ORG O O B-LOC", "gold.conll"), mill(tags))
    ((_, entities),) = found(mill(tags), tag_scheme="plain")
    assert [label for _, label in entities] == [tag for tag in tags.split() if tag != "O"]
    assert scored(mill(tags), mill(tags), tag_scheme="plain")["f1"] == 100


def test_a_plain_tag_that_most_words_have_is_not_scored_unasked(tmp_path):
    file = saved(tmp_path, "a.conll", slashed(*[MILL.format(*["ORG", "X", "X", "X", "X", "LOC"])] * 4))
    with pytest.raises(InputError, match='the tag "X" seems to mark the words that have no tag'):
        read(file)


def test_entities_are_not_passed_over_for_parts_of_speech(tmp_path):
    file = saved(tmp_path, "a.csv", "sentence_id,word,pos,bio_tag\n1,Oslo,NNP,B-LOC\n1,is,VBZ,O\n")
    with pytest.raises(InputError, match="label_column=bio_tag"):
        read(file)
    assert found(file, label_column="bio_tag") == [("Oslo is", [("Oslo", "LOC")])]


@pytest.mark.parametrize(
    "content",
    [
        "text\tlabel\nOslo\tB-LOC\nis\tO\n\nIt\tO\n",
        "token\tgold\nOslo\tB-LOC\nis\tO\n\nIt\tO\n",
        "doc_id\tsid\tword\tiob\tent_type\n1\t1\tOslo\tB\tLOC\n1\t1\tis\tO\t\n1\t2\tIt\tO\t\n",
    ],
)
def test_other_headers_give_the_same_sentences(content, tmp_path):
    assert found(saved(tmp_path, "a.tsv", content)) == [("Oslo is", [("Oslo", "LOC")]), ("It", [])]


def test_numbered_texts_are_not_taken_for_words_and_their_tags(tmp_path):
    with pytest.raises(InputError, match="text_columns"):
        texts_to_predict(saved(tmp_path, "a.txt", "1\tWe left Oslo\n2\tRome is far\n\n3\tSo it is\n"))


def test_a_type_that_only_continues_another_is_refused_in_gold_and_wrong_in_a_prediction(mill):
    slip = mill("B-ORG I-ORGANIZATION I-ORGANIZATION O O B-LOC")
    with pytest.raises(InputError, match='"ORGANIZATION" continues one of "ORG"'):
        read(slip)
    assert scored(mill("B-ORG I-ORG I-ORG O O B-LOC", "b.conll"), slip)["recall"] == 50


@pytest.mark.parametrize(
    "tags",
    ["JJ NN NNS VBD IN -LRB-", "b m n o u s", "Ng ng n v p ns", "N-S N-S N-P V-S P S-1", "PER PER O O O X"],
)
def test_plain_tags_need_no_key(tags, mill):
    ((_, entities),) = found(mill(tags))
    assert [label for _, label in entities] == [tag for tag in tags.split() if tag != "O"]


def test_bare_letters_mark_segments(mill):
    assert [text for text, _ in found(mill("B M E S B E"))[0][1]] == ["Red Oak Works", "shut", "in Bergen"]


def test_numbered_tags_take_their_names_from_the_key(records):
    words, names = RIGHT[0][0].split(), "O,B-ORG,I-ORG,B-LOC"
    gold = records({"tokens": words, "ner_tags": [1, 2, 2, 0, 0, 3]})
    said = records({"tokens": words, "ner_tags": [1, 2, 0, 0, 0, 3]}, name="b.jsonl")
    with pytest.raises(InputError, match=r"data\.label_names"):
        scored(gold, said)
    with pytest.raises(InputError, match='"3" has no name'):
        read(gold, label_names="O,B-ORG,I-ORG")
    assert found(gold, label_names=names) == RIGHT
    assert scored(gold, said, label_names=names)["f1"] == 50


UNCLEAR_COLUMNS = {
    "germeval.tsv": ("#\tsource\t[2009]\n1\tOslo\tB-ORG\tB-LOC\n2\tBank\tI-ORG\tO\n", {"label_column": "3"}),
    "ids.conll": ("t1 Oslo B-ORG\nt2 Bank I-ORG\nt3 shut O\n", {"text_columns": "2"}),
    "two_layers.conll": ("Oslo B-ORG NNP\nBank I-ORG NNP\n", {"label_column": "2"}),
}


@pytest.mark.parametrize("name", UNCLEAR_COLUMNS)
def test_unclear_columns_are_refused_until_they_are_named(name, tmp_path):
    content, keys = UNCLEAR_COLUMNS[name]
    with pytest.raises(InputError, match=next(iter(keys))):
        read(file := saved(tmp_path, name, content))
    assert found(file, **keys)[0][1] == [("Oslo Bank", "ORG")]


def test_conll_2009_has_more_columns_in_some_sentences(tmp_path):
    def line(number, word, tag, predicates):
        return "\t".join([str(number), word, "x", "x", tag, tag, *"_" * (8 + predicates)]) + "\n"

    content = line(1, "Go", "VB", 1) + line(2, "on", "RP", 1) + "\n" + line(1, "No", "UH", 0)
    with pytest.raises(InputError, match="label_column"):
        read(file := saved(tmp_path, "a.txt", content))
    assert found(file, label_column="5") == [("Go on", [("Go", "VB"), ("on", "RP")]), ("No", [("No", "UH")])]


def test_parts_of_speech_before_their_words_are_refused_until_they_are_named(tmp_path):
    with pytest.raises(InputError, match="text_columns"):
        read(file := saved(tmp_path, "a.conll", slashed("NNP/Oslo VBZ/is JJ/far")))
    assert found(file, text_columns="2", label_column="1")[0][0] == "Oslo is far"


def test_a_comment_with_as_many_columns_is_no_word(tmp_path):
    content = "# id 7b domain=no\n# _ _ O\nOslo _ _ B-LOC\n\n# a b c\n#1 _ _ O\n"
    assert [text for text, _ in found(saved(tmp_path, "a.conll", content))] == ["# Oslo", "#1"]


@pytest.mark.parametrize(
    "content",
    [
        "Our entities\n\nsentence_id,word,tag\n7,Oslo,B-LOC\n7,is far,O\n8,It,O\n8,is,O\n",
        'text,label\nOslo is far,"[[0, 4, ""LOC""]]"\n,\n \nIt is,[]\n',
    ],
)
def test_a_table_with_a_title_or_blank_rows_is_not_taken_for_conll(content, tmp_path):
    assert found(saved(tmp_path, "a.csv", content)) == [("Oslo is far", [("Oslo", "LOC")]), ("It is", [])]


def test_words_in_rows_need_something_that_tells_their_sentences(tmp_path):
    file = saved(tmp_path, "a.csv", "line,word,tag\n7,Oslo,B-LOC\n7,is,O\n8,Far,O\n")
    with pytest.raises(InputError, match=r"each example is one word.*data\.id_column"):
        read(file)
    assert [text for text, _ in found(file, id_column="line")] == ["Oslo is", "Far"]
    with pytest.raises(InputError, match='line 4: the sentence "7" goes on after another'):
        read(saved(tmp_path, "b.csv", "sentence_id,word,tag\n7,Oslo,B-LOC\n8,Far,O\n7,is,O\n"))


@pytest.mark.parametrize(
    ("text", "span"),
    [
        ("🎉🎉 they left Bergen and Turin today", [15, 21]),  # in UTF-16
        ("🎉🎉 they left Bergen and Turin today", [13, 19]),
        ("Åse går til Bergen og Turin", [14, 20]),  # in bytes
        ("they left Bergen today", ["10", 17.0]),
    ],
)
def test_offsets_are_read_in_the_unit_that_fits_the_words(text, span, records):
    assert found(records({"text": text, "label": [[*span, "LOC"]]})) == [(text, [("Bergen", "LOC")])]


@pytest.mark.parametrize(
    ("record", "keys", "entity"),
    [
        ({"text": "we left Bergen today", "label": [[8, 13, "X"]]}, {"span_ends": "inclusive"}, "Bergen"),
        ({"text": "ein Berliner Zug", "label": [[4, 10, "X"]]}, {"span_units": "characters"}, "Berlin"),
        ({"text": "🎉我去北京了吗", "label": [[4, 6, "X"]]}, {"span_units": "utf16"}, "北京"),
        (
            {"tokens": ["Greater", "Bergen", "is"], "ner": [[0, 2, "X"]]},
            {"span_units": "words"},
            "Greater Bergen",
        ),
    ],
)
def test_offsets_that_do_not_fit_are_refused_until_a_key_says_what_they_count(record, keys, entity, records):
    with pytest.raises(InputError, match=f"line 1: .*data.{next(iter(keys))}"):
        read(records(record))
    assert found(records(record), **keys)[0][1] == [(entity, "X")]


def test_a_rare_slip_is_read_and_a_shifted_span_is_not(records):
    good = [{"text": "we left Bergen and Turin", "label": [[8, 14, "LOC"]]}] * 20
    assert found(records(*good, good[0] | {"label": [[8, 13, "LOC"]]}))[-1][1] == [("Berge", "LOC")]
    with pytest.raises(InputError, match='line 21: the span "gen an" cuts a word'):
        read(records(*good, good[0] | {"label": [[11, 17, "LOC"]]}))


def test_a_span_that_prodigy_rejects_is_left_out(records):
    spans = [
        {"start": 0, "end": 3, "label": "PER", "answer": "reject"},
        {"start": 7, "end": 11, "label": "LOC"},
    ]
    assert found(records({"text": "Ada in Oslo", "spans": spans, "answer": "accept"}))[0][1] == [
        ("Oslo", "LOC")
    ]


def annotation(*values, **others):
    return {"result": [{"value": {"start": 0, "end": 8} | value} for value in values], **others}


def test_label_studios_ground_truth_is_preferred(records):
    annotations = [annotation({"labels": ["LOC"]}, ground_truth=True), annotation({"labels": ["ORG"]})]
    task = {"data": {"text": "New\nYork"}, "annotations": annotations}
    assert found(records(task))[0][1] == [("New\nYork", "LOC")]


def test_label_studios_line_breaks_and_choices_for_a_region_are_read(records):
    values = {"text": "New\\nYork", "labels": ["LOC"]}, {"text": "New\\nYork", "choices": ["sure"]}
    task = {"data": {"text": "New\nYork", "tags": ["news"]}, "annotations": [annotation(*values)]}
    assert found(records(task))[0][1] == [("New\nYork", "LOC")]


def test_spans_under_an_unknown_name_are_not_taken_for_none(records):
    file = records({"text": "Ada in Oslo", "marked": [[0, 3, "PER"]]})
    with pytest.raises(InputError, match="label_column"):
        read(file)
    assert found(file, label_column="marked")[0][1] == [("Ada", "PER")]


def test_predictions_are_scored_and_not_the_right_tags_beside_them(records):
    right = {"tokens": ["Ada", "left"], "tags": ["B-PER", "O"]}
    gold = records(right)
    assert scored(gold, records(right | {"pred_tags": ["O", "O"]}, name="b.jsonl"))["f1"] == 0
    with pytest.raises(InputError, match='"tags" and "output" both hold tags'):
        scored(gold, records(right | {"output": ["O", "O"]}, name="b.jsonl"))


def test_our_predictions_under_another_texts_id_are_refused(records):
    gold = records({"id": 1, "text": "Oslo is far", "label": [[0, 4, "LOC"]]})
    entity = {"start": 0, "end": 4, "label": "LOC", "text": "Rome"}
    with pytest.raises(InputError, match="it is for another text"):
        scored(gold, records({"id": 1, "entities": [entity], "tags": ["B-LOC"]}, name="said.jsonl"))


def test_predictions_for_other_sentences_are_refused(tmp_path):
    sentences = ["Ada/B-PER left/O us/O", "Oslo/B-LOC is/O far/O"]
    gold, said = saved(tmp_path, "a.conll", slashed(*sentences)), slashed(*sentences[::-1])
    with pytest.raises(InputError, match=r"line 1: its 3 words .* are not the data's"):
        scored(gold, saved(tmp_path, "b.conll", said))
    assert scored(gold, saved(tmp_path, "c.txt", "B-PER\nO\nO\n\nB-LOC\nO\nO\n"))["f1"] == 100


def texts_to_predict(file, labels=("O", "B-LOC", "I-LOC")):
    finder = task_for(TaskConfig("tag"), Head("tags", labels)).column_finder(LabelledDataConfig())
    return [example.texts[0] for example in read_examples(str(file), finder, labelled=False).rows]


@pytest.mark.parametrize(
    "content",
    [
        "Call NATO\nVisit IBM\n\nAsk UNESCO\n",
        "Room 12\nGate 7\n\nFloor 3\nSeat 0\n",
        "Thanks Ada.\nBye Bo.\n\nHello Oslo!\nHi there\n",
        "HELLO OSLO\n\nGOOD MORNING\nTHANK YOU\n",
        "我去北京了。\n他在上海。\n\n你好。\n",
        "Oslo\nRome\n\nBergen\nTurin\n",
        "Plan B\nVitamin E\n\nTake I-95\n",
    ],
)
def test_a_text_file_has_a_text_a_line(content, tmp_path):
    assert texts_to_predict(saved(tmp_path, "a.txt", content)) == list(filter(None, content.split("\n")))


@pytest.mark.parametrize(
    "tags", [("", "", ""), (" B-PER", " O", " O"), (" NNP", " VBD", " ."), ("\t7", "\t0", "\t0")]
)
def test_a_text_file_that_is_columns_has_a_text_a_sentence(tags, tmp_path):
    file = saved(tmp_path, "a.txt", "Ada{}\nleft{}\n.{}\n\n".format(*tags) * 2)
    assert texts_to_predict(file, ("NNP", "VBD", ".")) == ["Ada left ."] * 2


@pytest.mark.parametrize(
    ("name", "top", "line"),
    [("a.conll", "", "word B-X\n"), ("a.csv", "sentence_id,word,tag\n", "1,word,B-X\n")],
)
def test_a_sentence_of_a_million_words_is_refused_at_the_limit(name, top, line, tmp_path):
    # The byte that is no text would be refused, if the reader came to it.
    (file := tmp_path / name).write_bytes((top + line * 110_000).encode() + b"\0" + line.encode() * 890_000)
    with pytest.raises(InputError, match=r"line \d: the sentence .* limit of 100,000 words"):
        read(file)


def given_words(tokens):
    finder = task_for(TaskConfig("tag")).column_finder(LabelledDataConfig())
    return (
        to_examples("examples", [Record("examples[0]", {"tokens": tokens})], finder, False).rows[0].word_texts
    )


@pytest.mark.parametrize("container", [tuple, np.array, lambda words: np.array(words, object)])
def test_tokens_may_be_a_tuple_or_an_array(container):
    assert given_words(container(["Ada", "left"])) == ["Ada", "left"]


@pytest.mark.parametrize("tokens", [None, float("nan"), ["Ada", None], ["Ada", float("nan")], [["Ada"]]])
def test_tokens_that_are_missing_are_refused(tokens):
    with pytest.raises(InputError, match=r"examples\[0\]"):
        given_words(tokens)
