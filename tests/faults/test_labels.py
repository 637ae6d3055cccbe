"""A label is read in a form that is known, or refused."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from structxl_jax.data.labelled.in_memory import InMemory
from structxl_jax.data.labelled.writers import write_predictions
from structxl_jax.errors import InputError
from structxl_jax.jobs.evaluations.task import score_file
from tests.faults.reading import labelled, read, saved

SETS = [("fees", "visa"), ("fees",), ("visa",), ("fees", "rent", "visa"), ("rent",)]
FORMS = {
    **{repr(mark): mark.join for mark in ["|", " | ", "#", ";", ",", ", ", "\n", "\r\n", "，", "、", "،"]},
    "json": json.dumps,
    "list": list,
    "tuple": str,
    "set": lambda labels: str(set(labels)),
    "numpy": lambda labels: str(np.array(labels)),
    "postgres": lambda labels: "{" + ",".join(labels) + "}",
    "postgres, quoted": lambda labels: (
        "{" + ",".join(f'"{name}"' if name == "visa" else name for name in labels) + "}"
    ),
    "numpy's strings": lambda labels: str(list(np.array(labels))),
    "label studio": lambda labels: {"choices": list(labels)},
    "stack overflow": lambda labels: "".join(f"<{name}>" for name in labels),
    "unquoted": lambda labels: f"[{', '.join(labels)}]",
    "spacy": lambda labels: {name: float(name in labels) for name in ("fees", "rent", "visa")},
}


def labels_of(tmp_path, cells, name="a.csv", **keys):
    task, examples = read(saved(tmp_path / name, labelled(cells)), **keys)
    return task.name, [example.label for example in examples.rows]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize("target", ["auto", "labels"])
@pytest.mark.parametrize("form", FORMS)
def test_several_labels_are_read_in_each_form_by_default(tmp_path, form, target, name):
    assert labels_of(tmp_path, map(FORMS[form], SETS), name, target=target) == ("labels", SETS)


@pytest.mark.parametrize("target", ["auto", "labels"])
@pytest.mark.parametrize(
    "form",
    [
        lambda flags: json.dumps([bool(flag) for flag in flags], separators=",:"),
        lambda flags: str(np.array(flags, float)),
        lambda flags: str(np.array(flags, bool)),
        lambda flags: str(tuple(flags)),
        lambda flags: str(list(np.array(flags))),
        lambda flags: str([2 * flag - 1 for flag in flags]),
        lambda flags: ",".join(["no", "yes"][flag] for flag in flags),
        lambda flags: "{" + ",".join("ft"[flag] for flag in flags) + "}",
        lambda flags: ",".join(map(str, flags)),
        lambda flags: " ".join(map(str, flags)),
        lambda flags: "|".join(map(str, flags)),
        str,
    ],
)
def test_a_flag_for_each_label_gives_the_labels_that_are_set(tmp_path, form, target):
    cells = map(form, [[1, 0, 1], [0, 1, 0], [0, 0, 0], [1, 1, 0]])
    assert labels_of(tmp_path, cells, target=target) == ("labels", [("0", "2"), ("1",), (), ("0", "1")])


def test_spacys_categories_are_read_and_exclusive_ones_are_classes(tmp_path):
    cats = [{"up": 1.0, "down": 0.0}, {"up": 0.0, "down": 1.0}]
    task, examples = read(saved(tmp_path / "a.jsonl", labelled(cats, "cats")))
    assert (task.name, [example.label for example in examples.rows]) == ("classification", ["up", "down"])
    task, _ = read(saved(tmp_path / "a.jsonl", labelled([*cats, {"up": 1, "down": True}], "cats")))
    assert (task.name, task.head.labels) == ("labels", ("down", "up"))


def test_a_column_for_each_label_needs_no_target(tmp_path):
    rows = [{"text": "a", "x": 1, "y": 1}, {"text": "b", "x": 0, "y": 1}]
    _, examples = read(saved(tmp_path / "a.csv", rows), label_column="x,y")
    assert [example.label for example in examples.rows] == [("x", "y"), ("y",)]


@pytest.mark.parametrize(
    "names",
    [
        ["Food, drink", "Travel"],
        ["C#", "C", "F#"],
        ["very good", "good", "very bad", "bad"],
        ["card payment", "payment failed", "card"],
        ["Sci/Tech", "World"],
        ["+", "-", "?"],
        ["A", "A+", "A-"],
        ["(0, 5]", "(5, 10]"],
        ["[bug]", "[idea]"],
        ["none", "some"],
        ["cause_effect", "cause", "effect", "other", "part"],
    ],
)
def test_classes_with_marks_in_their_names_stay_as_they_are(tmp_path, names):
    assert labels_of(tmp_path, names) == ("classification", names)


@pytest.mark.parametrize(
    ("cells", "key", "keys", "meant"),
    [
        (["a|x", "a|y", "b|z"], "label_separator", {"label_separator": "|"}, ("a", "x")),
        (["a|x", "a|y", "b|z"], "target=classes", {"target": "classes"}, "a|x"),
        (["fees/visa", "fees", "visa"], "label_separator", {"label_separator": "/"}, ("fees", "visa")),
        (["fees visa", "fees", "visa"], "label_separator", {"label_separator": " "}, ("fees", "visa")),
        (["fees::visa", "fees", "visa"], "label_separator", {"label_separator": "::"}, ("fees", "visa")),
        (["[fees visa]", "[fees]", "[visa]"], "label_separator", {"label_separator": " "}, ("fees", "visa")),
        (['c("a", "b")', "a", "b"], "label_separator", {"label_separator": ","}, ("a", "b")),
        (["a;b", "a|c", "a", "b", "c"], "label_separator", {"label_separator": ";"}, ("a", "b")),
        (["4,17", "17", "4", "9,17"], "target=labels", {"target": "labels"}, ("17", "4")),
        (["7,30", "2", "5"], "target=number", {"target": "number"}, "7,30"),
        (
            ["1,4,7", "2"],
            "target=labels",
            {"target": "labels", "label_names": "a,b,c,d,e,f,g,h"},
            ("b", "e", "h"),
        ),
        (["1,0", "0,1", "1,1"], "target=labels", {"target": "labels"}, ("0",)),
        (["2.30", "2.3", "2.4"], "target=classes", {"target": "classes"}, "2.30"),
        (["008.4", "250.1"], "target=classes", {"target": "classes"}, "008.4"),
        (["5%", "12.5%"], "target=classes", {"target": "classes"}, "5%"),
        (["NA", "EU"], "label_names", {"label_names": "NA,EU"}, "NA"),
    ],
)
def test_an_unclear_column_is_refused_and_the_key_that_is_named_reads_it(tmp_path, cells, key, keys, meant):
    with pytest.raises(InputError, match=f"a.csv.*{key}"):
        labels_of(tmp_path, cells)
    assert labels_of(tmp_path, cells, **keys)[1][0] == meant


@pytest.mark.parametrize(
    "cells",
    [
        ['c("a", "b")', "a"],
        ["[a, b", "a"],
        ["[0.2, 0.8]", "[1]"],
        ["1,0,1", "0,1,1,0"],
        ["[-100, 1, 1]", "[1, 0, 0]"],
        ["on,off,on", "off,on,on"],
    ],
)
def test_what_is_left_of_a_list_never_becomes_a_label(tmp_path, cells):
    with pytest.raises(InputError, match="line 2"):
        labels_of(tmp_path, cells, target="labels")


@pytest.mark.parametrize(
    "cells",
    [
        ["3,8", "2,5", "4,25", "1"],
        ["1,0", "2,5", "5,0"],
        ["2,2", "1,2"],
        ["4.5", "3.20"],
        ["4.6", "4.60", "3.00"],
    ],
)
def test_decimals_are_still_numbers(tmp_path, cells):
    task, examples = read(saved(tmp_path / "a.csv", labelled(cells), delimiter=";"))
    assert task.targets(examples.rows) == [float(cell.replace(",", ".")) for cell in cells]


@pytest.mark.parametrize("cells", [["up", "down"], ["a|b", "a", "b"], ["0.5", "1.5"]])
@pytest.mark.parametrize("missing", ["NaN", "nan", "#N/A", "NULL", "<NA>", "\\N", "?"])
def test_a_missing_value_is_no_label(tmp_path, cells, missing):
    with pytest.raises(InputError, match=r"line 2: .* missing value.*--skip-bad-records"):
        labels_of(tmp_path, [missing, *cells])
    assert labels_of(tmp_path, [missing, *cells], skip_bad_records=True) == labels_of(tmp_path, cells)


def test_none_among_numbers_is_missing_and_true_is_1(tmp_path):
    assert labels_of(tmp_path, ["1", "0", "None", "True"], skip_bad_records=True)[1] == ["1", "0", "1"]


def test_half_stars_with_a_decimal_comma_are_numbers(tmp_path):
    assert labels_of(tmp_path, ["1", "1,5", "2,5", "4,5", "5"])[0] == "regression"


def test_a_label_that_prodigy_rejects_is_not_learned(tmp_path):
    rows = [
        row | {"answer": verdict}
        for row, verdict in zip(labelled("abc"), ["accept", "reject", "accept"], strict=True)
    ]
    with pytest.raises(InputError, match="line 2: its label was not accepted"):
        read(saved(tmp_path / "a.jsonl", rows))
    assert [example.label for example in read(tmp_path / "a.jsonl", skip_bad_records=True)[1].rows] == [
        "a",
        "c",
    ]


def test_a_row_with_no_majority_label_is_left_out(tmp_path):
    assert labels_of(tmp_path, ["yes", "-", "no"])[1] == ["yes", "no"]


def test_spellings_of_a_class_are_one_class_unless_the_user_names_both(tmp_path):
    cells = ["Very good", "very_good", "very_good", "café", "CAFE\u0301", "café"]
    task, examples = read(saved(tmp_path / "a.csv", labelled(cells)))
    assert (task.head.labels, task.targets(examples.rows)) == (("café", "very_good"), [1, 1, 1, 0, 0, 0])
    assert labels_of(tmp_path, ["CAFÉ"], head=task.head)[1] == ["café"]
    assert labels_of(tmp_path, ["us", "US"], label_names="us,US")[1] == ["us", "US"]


@pytest.mark.parametrize(
    ("labels", "text"),
    [("a b a 3", ""), ("a b a 3", "Total"), ("0.5 1.5 2 1.3", "Mean:"), ("0.5 1.5 2 4", "Summe")],
)
def test_a_row_of_totals_is_refused(tmp_path, labels, text):
    rows = labelled(labels.split())
    rows[-1]["text"] = text
    with pytest.raises(InputError, match=r"line 5: .*totals"):
        read(saved(tmp_path / "a.csv", rows))
    assert len(read(saved(tmp_path / "a.csv", rows[::-1]))[1].rows) == 4


def test_a_set_with_no_text_at_all_is_refused(tmp_path):
    with pytest.raises(InputError, match='every cell of "text" is empty'):
        read(saved(tmp_path / "a.csv", [{"text": "", "label": label} for label in "abab"]))


def test_a_list_where_one_class_is_asked_for_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .* stands where one label belongs"):
        labels_of(tmp_path, ["a", ["a", "b"]], "a.jsonl", target="classes")


def test_parquets_class_numbers_get_their_names_unless_the_model_goes_by_number(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    features = {"label": {"names": ["sad", "glad"], "_type": "ClassLabel"}}
    table = arrow.Table.from_pylist(
        labelled([1, 0]), metadata={"huggingface": json.dumps({"info": {"features": features}})}
    )
    parquet.write_table(table, tmp_path / "a.parquet")
    assert [example.label for example in read(tmp_path / "a.parquet")[1].rows] == ["glad", "sad"]
    numbered, _ = read(saved(tmp_path / "a.csv", labelled([1, 0])))
    assert [example.label for example in read(tmp_path / "a.parquet", head=numbered.head)[1].rows] == [
        "1",
        "0",
    ]


def drawn_sets(names, size):
    return st.lists(st.sets(st.sampled_from(names)).map(sorted).map(tuple), min_size=size, max_size=size)


@given(
    drawn_sets(["fees", "rent", "visa"], 6),
    st.sampled_from(sorted(FORMS)),
    st.sampled_from([".csv", ".tsv", ".json"]),
)
def test_any_sets_in_any_form_give_the_same_examples(tmp_path_factory, drawn, form, suffix):
    sets = [*SETS, *(labels for labels in drawn if labels or form != "set")]
    file = saved(tmp_path_factory.mktemp("forms") / f"a{suffix}", labelled(map(FORMS[form], sets)))
    for data in (file, InMemory("data", labelled(map(FORMS[form], sets)))):
        assert [example.label for example in read(data)[1].rows] == sets


ODD_NAMES = ["a|b", "a", "b", "x, y", "=1", "[c]", "it's", "0", "1", "two\nlines", "-d"]
OUTPUTS = st.sampled_from([".jsonl", ".json", ".csv", ".tsv"])


def scored(folder, gold, said, suffix, target="auto"):
    data = saved(folder / "gold.jsonl", labelled(gold))
    task, examples = read(data, target)
    rows = [row._replace(cells={"query_id": 7, "prediction": "old"}) for row in examples.rows]
    records = [{"id": number, "prediction": labels} for number, labels in enumerate(said)]
    write_predictions(
        folder / f"said{suffix}", [(examples._replace(rows=rows), records)], task.benchmark, task
    )
    return score_file(
        str(folder / f"said{suffix}"), str(data), {"task.name": "classify", "task.target": target}
    )


@given(drawn_sets(ODD_NAMES, 5), drawn_sets(ODD_NAMES, 7), OUTPUTS)
def test_a_file_of_predicted_labels_scores_as_the_predictions_do(tmp_path_factory, gold, said, suffix):
    gold = [("a", "a|b"), ("x, y",), *gold]
    scores = scored(tmp_path_factory.mktemp("said"), gold, list(map(list, said)), suffix)
    true, chosen = (
        np.array([[name in labels for name in ODD_NAMES] for labels in side]) for side in (gold, said)
    )
    assert scores["micro_f1"] == pytest.approx(100 * metrics.f1_score(true, chosen, average="micro"))
    assert scores["exact_match"] == pytest.approx(100 * metrics.accuracy_score(true, chosen))


@given(st.lists(st.sampled_from(ODD_NAMES), min_size=12, max_size=12), OUTPUTS)
def test_a_file_of_predicted_classes_scores_as_the_predictions_do(tmp_path_factory, drawn, suffix):
    gold, said = ["a", "a|b", *drawn[:5]], drawn[5:]
    scores = scored(tmp_path_factory.mktemp("said"), gold, said, suffix, "classes")
    assert scores["accuracy"] == pytest.approx(100 * metrics.accuracy_score(gold, said))
    assert scores["f1"] == pytest.approx(100 * metrics.f1_score(gold, said, average="macro"))


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=3, max_size=3), OUTPUTS)
def test_a_file_of_predicted_numbers_scores_as_the_predictions_do(tmp_path_factory, drawn, suffix):
    gold, said = [1, 5, 3, 2], [1.25, *drawn]  # the labels alone would pass for classes
    rmse = scored(tmp_path_factory.mktemp("said"), gold, said, suffix)["rmse"]
    assert rmse == pytest.approx(metrics.root_mean_squared_error(gold, said))


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_several_predicted_labels_are_scored_on_a_set_that_has_one_a_row(tmp_path, suffix):
    assert scored(tmp_path, ["a", "b"], [["a", "b"], ["b"]], suffix)["micro_f1"] == pytest.approx(80)


def test_predictions_for_the_same_rows_in_another_order_are_refused(tmp_path):
    rows = labelled("abc")
    said = saved(
        tmp_path / "said.csv", [{"text": record["text"], "prediction": record["label"]} for record in rows]
    )
    assert score_file(str(said), str(saved(tmp_path / "a.csv", rows)), {})["accuracy"] == 100
    with pytest.raises(InputError, match=r"said.csv, line 2: .* it is for another text"):
        score_file(str(said), str(saved(tmp_path / "b.csv", rows[::-1])), {})


def test_predicted_numbers_for_named_classes_are_refused(tmp_path):
    with pytest.raises(InputError, match="Write the classes as the data does"):
        scored(tmp_path, ["a", "b"], [0, 1], ".csv")


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "classes"),
    [("chemprot/train.jsonl.gz", 13), ("acl-arc/train.jsonl.gz", 6), ("banking77/train.csv.gz", 77)],
)
def test_public_classes_need_no_key(name, classes, public_data):
    task, _ = read(public_data / name)
    assert (task.name, len(task.head.labels)) == ("classification", classes)
