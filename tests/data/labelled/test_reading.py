"""Labelled files as people save them."""

import csv
import gzip
import io
import json

import pytest

from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled.benchmarks import BENCHMARKS
from structxl_jax.data.labelled.columns import ColumnFinder
from structxl_jax.data.labelled.reader import read_examples
from structxl_jax.errors import InputError
from structxl_jax.jobs.evaluations.task import score_file
from structxl_jax.tasks.registry import task_for
from structxl_jax.tasks.sets import read_training_sets

ROWS = [('She said "no", twice', 1.5), ("Two\nlines; and\u0085more", 0.25), ("text", 1250.0), ("Ça va", -3.0)]


def read(path, task="classify", dev=None, **data):
    return read_training_sets(
        str(path), dev and str(dev), TaskConfig(task), LabelledDataConfig(keep_seen=bool(dev), **data)
    )


def table(rows=ROWS, header=("text", "score"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows] if header else rows)
    return text.getvalue()


def saved(folder, content, name="data.csv"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


GERMAN = [(text, f"{value:,}".translate(str.maketrans(",.", ".,"))) for text, value in ROWS]
AS_RECORDS = [{"text": text, "score": value} for text, value in ROWS]
VARIANTS = {
    "clean": table(),
    "bom and crlf": "\ufeff" + table().replace("\n", "\r\n"),
    "semicolons and decimal commas": table(GERMAN, delimiter=";"),
    "quoted decimal commas": table(GERMAN),
    "thousands": table([(text, f"{value:,}") for text, value in ROWS]),
    "utf-16 tabs": table(delimiter="\t").encode("utf-16"),
    "blank rows": "\n" + table([ROWS[0], ("", ""), (), *ROWS[1:]]) + ",\n\n",
    "a title": "Reviews, third quarter\nExported,\n\n" + table(),
    "a title that is a column's name": "Review,\n" + table(),
    "excel's hint": "sep=;\n" + table(delimiter=";"),
    "another header": table(header=(" TEXT", "Score ")),
    "pandas's index": table([(n, *row) for n, row in enumerate(ROWS)], header=("", "text", "score")),
    "joined files": table(ROWS[:2]) + table(ROWS[2:]),
    "gzip": gzip.compress(table().encode()),
    "json lines": "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in AS_RECORDS),
    "a json list": json.dumps(AS_RECORDS, indent=2),
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_a_variant_gives_the_clean_files_examples(content, tmp_path):
    sets = read(saved(tmp_path, content))
    rows = sets.sources[0].rows
    assert sets.head.name == "regression"
    assert list(zip([example.texts[0] for example in rows], sets.task.targets(rows), strict=True)) == ROWS


def test_parquet_a_legacy_encoding_and_no_header_are_read_too(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.Table.from_pylist(AS_RECORDS), tmp_path / "part")
    for sets in [
        read(tmp_path / "part"),
        read(saved(tmp_path, table().encode("latin-1")), encoding="latin-1"),
        read(saved(tmp_path, table(header=None)), text_columns="1", label_column="2"),
    ]:
        assert [example.texts[0] for example in sets.sources[0].rows] == [text for text, _ in ROWS]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no examples"),
        ("text,label\n", "holds no examples"),
        (",,\n,,\n", "holds no examples"),
        ("words,label\na,b\n", r'line 2: no column .* text \(it has "words", "label"\).*data.text_columns'),
        ("text,verdict\na,b\n", "no column with a usual name for the label.*data.label_column"),
        ("text,label\na,x\nb, c,y\n", "line 3: 3 columns, where the first row has 2"),
        ("text,label\na,x\nb\n", 'line 3: "label" is missing'),
        ("text,label\na,x\nb,\n", "line 3: the label is empty"),
        ('text,label\na,x\n"b,y\nc,z\n', "line 3: cannot read the row"),
        ("text,label,text\na,x,b\n", 'two columns are named "text"'),
        ("text,label\na,x\nb,x\n", 'every label is "x"'),
        ('text,score\na,"1,250"\nb,"2,500"\n', 'line 2: the comma in "1,250" may mark decimals or thousands'),
        ('text,score\na,"1,5"\nb,2.5\n', 'line 2: "1,5" has a decimal comma'),
        ("text,score\n" + "a,0.5\n" * 2 + "b,low\n", 'line 4: "low" is not a number'),
        ("text,label\n" + "".join(f"a,{n}\n" for n in range(30)), "target=number"),
        ('{"text": "a", "label": 1}\n{"text": "b", "label": }\n', "line 2: not valid JSON"),
        ("text,label\nÇa,x\n".encode("cp1252"), "line 2: not valid UTF-8.*--config.data.encoding=cp1252"),
        (b"PK\x03\x04" + bytes(40), "save it as text or CSV"),
    ],
)
def test_a_fault_names_its_place_and_cure(content, message, tmp_path):
    with pytest.raises(InputError, match=f"data.csv.*{message}"):
        read(saved(tmp_path, content))


def test_a_label_unseen_in_training_names_its_line(tmp_path):
    saved(tmp_path, "text,label\na,1\nb,2\n", "train.csv")
    saved(tmp_path, "Text,Label\na,1\n\nb,0\n", "validation.csv")
    with pytest.raises(InputError, match=r'validation.csv, line 4: the label "0" was not seen in training'):
        read(tmp_path)


def test_a_made_dev_set_shares_each_class_and_no_text(tmp_path):
    rows = [(f"text {n % 100}", "rare" if n % 100 < 3 else "common") for n in range(200)] + [
        ("alone", "single")
    ]
    sets = read(saved(tmp_path, table(rows, ("text", "label"))))
    train, dev = sets.train.rows, sets.dev[""].rows
    assert (len(train), len(dev)) == (179, 22)
    assert not {example.texts for example in train} & {example.texts for example in dev}
    assert ({example.label for example in train}, {example.label for example in dev}) == (
        {"common", "rare", "single"},
        {"common", "rare"},
    )


def test_a_folder_is_a_class_even_one_called_train(tmp_path):
    for name in ["car/1.txt", "car/2.txt", "car/.DS_Store", "train/1.txt"]:
        saved(tmp_path, f"\ufeffabout\r\n{name}", name)
    rows = read(tmp_path).sources[0].rows
    assert [(example.id, example.label) for example in rows] == [
        ("car/1.txt", "car"),
        ("car/2.txt", "car"),
        ("train/1.txt", "train"),
    ]
    assert rows[0].texts == ("about\ncar/1.txt",)


def test_a_class_may_be_called_license_and_a_hidden_one_is_named(tmp_path, caplog):
    caplog.set_level("INFO")
    for name in ["License/1.txt", "License/2.txt", "bug/1.txt", ".NET/1.txt", "LICENSE.txt"]:
        saved(tmp_path, name, name)
    assert read(tmp_path).head.labels == ("License", "bug")
    assert "not read: .NET." in caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train_old.csv", "train_new.csv"], "could each be the train set"),
        (["train_1.csv", "train_2.csv"], "could each be the train set"),
        (["sports/1.txt", "training/2024/1.txt"], "a set of classes, or one class among sports, training"),
    ],
)
def test_a_folder_that_can_be_read_in_two_ways_is_refused(names, message, tmp_path):
    for name in names:
        saved(tmp_path, table(), name)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_what_is_trained_on_is_not_the_dev_set(tmp_path):
    saved(tmp_path, table(), "train_val.csv")
    assert len(read(tmp_path).train.rows) == len(ROWS) - 1


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("new.csv", 'text\nYes, please\n"No, thanks"\n', ["Yes, please", "No, thanks"]),
        ("new.csv", "Review,\nid,text\n7,Fine\n", ["Fine"]),
        ("new.txt", "Good\nComment, please\nMessage\n", ["Good", "Comment, please", "Message"]),
        ("new.json", '{"text": "a", "paragraphs": [{"text": "b"}]}', ["a"]),
        (
            "new.tsv",
            'text\tid\n"Hi"\t0\n' + "a\t1\n" * 300 + '"Open\t2\n6"\t3\n',
            ['"Hi"', *"a" * 300, '"Open', '6"'],
        ),
    ],
    ids=["one column", "a title", "prose", "one record", "a late stray quote"],
)
def test_texts_to_predict_arrive_whole(name, content, texts, tmp_path):
    finder = ColumnFinder(BENCHMARKS["classify"], LabelledDataConfig(), None)
    examples = read_examples(str(saved(tmp_path, content, name)), finder, labelled=False)
    assert [example.texts[0] for example in examples.rows] == texts


def test_a_model_finds_the_ids_that_it_was_trained_with(tmp_path):
    file = saved(tmp_path, "topic,doc,query,text,label\nq1,d1,a,b,1\nq2,d2,a,c,0\n")
    head = read(file, "rank", dev=file, id_column="doc", query_id_column="topic").head
    finder = task_for(TaskConfig("rank"), head).column_finder(LabelledDataConfig())
    rows = read_examples(str(file), finder, labelled=False).rows
    assert [(example.group, example.id) for example in rows] == [("q1", "d1"), ("q2", "d2")]


def test_a_table_of_questions_may_say_where_each_answer_starts(tmp_path):
    file = saved(tmp_path, "context,question,answer,answer_start\n0 to 0,Whose?,0,5\nNone,Why?,,\n")
    assert [example.label for example in read(file, "squad:v2.0", dev=file).train.rows] == [(("0", 5),), ()]
    saved(tmp_path, '{"context": "1 to 0", "question": "Whose?", "answer": 0}')
    assert read(file, "squad:v2.0", dev=file).train.rows[0].label == (("0", 5),)


def test_given_predictions_are_matched_to_the_classes_or_refused(tmp_path):
    data = saved(tmp_path, "text,label\na,0\nb,1\n")

    def scored(*said):
        file = saved(tmp_path, table(enumerate(said), ("id", "prediction")), "said.csv")
        return score_file(str(file), str(data), {"task.name": "classify"})

    assert scored(0.0, 1.0)["accuracy"] == 100
    with pytest.raises(InputError, match=r"line 3: the prediction 0.7 is a fraction"):
        scored(0, 0.7)
    with pytest.raises(InputError, match=r"3 predictions, and .* 2 examples and no ids"):
        scored(0, 1, 1)


def test_race_is_read_from_its_folders(tmp_path):
    article = {
        "questions": ["Q _ .", "R?"],
        "options": [list("abcd"), list("efgh")],
        "answers": ["D", "A"],
    }
    for name in ("train/high/1", "train/middle/2", "dev/middle/3"):
        saved(
            tmp_path,
            json.dumps(article | {"id": "".join(name.split("/")[1:]) + ".txt", "article": name}),
            f"RACE/{name}.txt",
        )
    sets = read(tmp_path, "race")
    assert [example.group for example in sets.train.rows] == ["high", "high", "middle", "middle"]
    assert sets.dev[""].rows[1].texts == ("dev/middle/3", "R?", *"efgh")
    assert sets.task.targets(sets.dev[""].rows) == [3, 0]


@pytest.mark.parametrize(
    "answers",
    [[{"text": "fox", "answer_start": 13}], {"text": ["fox"], "answer_start": [11]}],
    ids=["squad", "tfds, and a little off"],
)
def test_an_answer_is_found_near_where_it_is_said_to_be(answers, tmp_path):
    file = saved(
        tmp_path, json.dumps({"context": "A fox and a  fox.", "question": "Who?", "answers": answers})
    )
    assert read(file, "squad:v1.1", dev=file).train.rows[0].label == (("fox", 13),)


def test_a_pair_that_lacks_a_text_gets_a_warning(tmp_path, caplog):
    file = saved(tmp_path, "sentence1,sentence2,score\na,b,0.5\nc,d,1.5\ne,,3\n")
    read(file, dev=file)
    assert "line 4 lacks a text" in caplog.text


def test_a_query_beside_a_text_is_a_pair(tmp_path):
    file = saved(tmp_path, "query,document,label\nq,d,1\nr,d,0\n")
    assert [example.texts for example in read(file, dev=file).train.rows] == [("q", "d"), ("r", "d")]


def test_answers_that_are_lacking_count_as_wrong(tmp_path, caplog):
    asked = [{"id": name, "context": "a b", "question": "q", "answers": []} for name in "wxyz"]
    data, said = saved(tmp_path, json.dumps(asked), "dev.json"), saved(tmp_path, '{"w": ""}', "said.json")
    assert score_file(str(said), str(data), {"task.name": "squad:v2.0"})["exact_match"] == 25
    assert "no prediction for 3 examples" in caplog.text


def test_many_classes_are_read_and_scored(tmp_path):
    file = saved(tmp_path, table([(f"t{n}", f"c{n % 10_000}") for n in range(30_000)], ("text", "label")))
    said = saved(
        tmp_path, table([(n, f"c{n % 5000}") for n in range(30_000)], ("id", "prediction")), "said.csv"
    )
    assert len(read(file).head.labels) == 10_000
    assert score_file(str(said), str(file), {})["accuracy"] == 50
