"""Frames of pandas and Polars, and Hugging Face's data sets, are read as the same rows in a list are."""

import os

import pytest

import structxl_jax
from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled.documents import read_corpus
from structxl_jax.errors import InputError
from structxl_jax.files.faults import command_flag
from structxl_jax.inference.texts import checked_examples, checked_texts
from structxl_jax.jobs.arguments import as_examples, as_texts
from structxl_jax.tasks.registry import task_for
from structxl_jax.tasks.sets import read_split, read_training_sets
from tests.faults.tagged_files import found

pytestmark = pytest.mark.full

TEXTS, NUMBERS, NAMES = ["w7 w8", "w9", "w8", "w7"], [1, 0, None, 1], ["sad", "glad"]
NAMED = ["glad", "sad", None, "glad"]
FORMATS = [None, "numpy", "pandas", "polars", "arrow"]


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture
def pl():
    return pytest.importorskip("polars")


@pytest.fixture
def hf(monkeypatch):
    monkeypatch.setitem(os.environ, "HF_DATASETS_OFFLINE", "1")
    return pytest.importorskip("datasets")


@pytest.fixture
def moods(hf):
    features = hf.Features(text=hf.Value("string"), label=hf.ClassLabel(names=NAMES))
    return hf.Dataset.from_dict({"text": TEXTS, "label": NUMBERS}, features)


def rows_of(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def read(data, split="train"):
    finder = task_for(TaskConfig()).column_finder(LabelledDataConfig(skip_bad_records=True))
    (examples,) = read_split(as_examples("data", data), split, finder, True).values()
    return [(*example.texts, example.label) for example in examples.rows]


def documents(data):
    corpus = read_corpus(as_texts("data", data), LabelledDataConfig(), command_flag)
    return [(document.id, document.text) for document in corpus]


@pytest.mark.parametrize(
    ("labels", "right"),
    [
        (NUMBERS, ["1", "0", "1"]),
        (NAMED, ["glad", "sad", "glad"]),
        ([True, False, None, True], ["true", "false", "true"]),
    ],
)
def test_a_frames_labels_are_the_same_in_any_dtype(pd, pl, labels, right):
    columns = {"text": TEXTS, "label": labels}
    frame = pd.DataFrame(columns, index=[7, 3, 3, 0])
    nullable = frame.convert_dtypes()
    for data in (
        rows_of(**columns),
        frame,
        nullable,
        dict(nullable.items()),
        frame.astype("category"),
        frame.convert_dtypes(dtype_backend="pyarrow"),
        frame.assign(features=1),
        pl.DataFrame(columns),
        pl.LazyFrame(columns).with_columns(pl.col("text").cast(pl.Categorical)),
        pl.DataFrame(columns).to_arrow(),
    ):
        assert read(data) == list(zip(["w7 w8", "w9", "w7"], right, strict=True))


def test_a_column_of_lists_gives_sets_of_labels(pd, pl, hf):
    rows = rows_of(text=TEXTS, labels=[["sad", "glad"], [], ["sad"], ["glad"]])
    features = hf.Features(text=hf.Value("string"), labels=hf.List(hf.ClassLabel(names=NAMES)))
    numbered = hf.Dataset.from_dict({"text": TEXTS, "labels": [[0, 1], [], [0], [1]]}, features)
    for data in (pd.DataFrame(rows), pl.DataFrame(rows), pl.DataFrame(rows).to_pandas(), numbered):
        assert read(data) == read(rows)
        assert [set(label) for _, label in read(data)] == [set(row["labels"]) for row in rows]


@pytest.mark.parametrize("format", FORMATS)
def test_a_data_sets_classes_keep_their_names_in_any_format(moods, format):
    for data in (moods, moods.to_iterable_dataset()):
        assert read(data.with_format(format)) == [("w7 w8", "glad"), ("w9", "sad"), ("w7", "glad")]
        assert checked_examples(data.with_format(format), ["text"]) == rows_of(text=TEXTS, label=NAMED)


def test_a_format_hides_no_column_and_a_transform_is_applied(moods):
    assert read(moods.with_format("numpy", columns=["label"])) == read(moods)
    shouted = moods.with_transform(lambda batch: batch | {"text": [text.upper() for text in batch["text"]]})
    assert read(shouted)[0] == ("W7 W8", "glad")


@pytest.mark.parametrize("sequence", ["Sequence", "List"])
def test_numbered_tags_take_their_names_from_the_features(hf, sequence):
    listed, tag = getattr(hf, sequence), hf.ClassLabel(names=["O", "B-ORG", "I-ORG", "B-LOC"])
    features = hf.Features(tokens=listed(hf.Value("string")), ner_tags=listed(tag))
    rows = [{"tokens": ["Red", "Oak", "in", "Bergen"], "ner_tags": [1, 2, 0, 3]}]
    tagged = hf.Dataset.from_list(rows, features)
    for data in (tagged, tagged.with_format("numpy"), tagged.to_iterable_dataset()):
        assert found(as_examples("data", data)) == [
            ("Red Oak in Bergen", [("Red Oak", "ORG"), ("Bergen", "LOC")])
        ]


def test_a_dict_of_tables_has_splits(hf, pl, moods):
    parts = {"train": moods.select([0, 1]), "validation": moods.select([3])}
    for data in (
        hf.DatasetDict(parts),
        hf.IterableDatasetDict({name: part.to_iterable_dataset() for name, part in parts.items()}),
        {name: pl.LazyFrame(checked_examples(part, [])) for name, part in parts.items()},
    ):
        sets = read_training_sets(as_examples("data", data), None, TaskConfig(), LabelledDataConfig())
        assert sets.head.labels == ("glad", "sad")
        assert [[row.texts[0] for row in part.rows] for part in (sets.train, sets.dev[""])] == [
            TEXTS[:2],
            ["w7"],
        ]
        for reader in (documents, lambda given: checked_examples(given, ["text"])):
            with pytest.raises(InputError, match=r"Give one, such as \w+\['train'\]"):
                reader(data)
    assert read(hf.DatasetDict(validation=moods), "dev") == read(moods)


def test_one_column_gives_texts_and_no_examples(pd, pl, moods):
    columns = [moods.with_format(format)["text"] for format in FORMATS]
    columns += [moods.to_iterable_dataset()["text"], pl.Series(TEXTS, dtype=pl.Categorical)]
    for column in (*columns, pd.Series(TEXTS, [7, 3, 3, 0], "category")):
        assert list(checked_texts(column)) == TEXTS
        assert documents(column) == list(zip("0123", TEXTS, strict=True))
        with pytest.raises(InputError, match="row 0: not an object with fields"):
            read(column)
        with pytest.raises(InputError, match="Give a dict"):
            checked_examples(column, ["text"])


def test_a_missing_text_keeps_its_place_in_a_corpus_and_is_not_embedded(pd, pl, hf):
    texts = ["w7", None, "w9"]
    columns = pd.Series(texts), pd.Series(texts, dtype="string"), pl.Series(texts)
    for column in (*columns, hf.Dataset.from_dict({"text": texts})["text"]):
        assert documents(column) == documents(rows_of(text=texts)) == [("0", "w7"), ("1", ""), ("2", "w9")]
        with pytest.raises(InputError, match=r"texts\[1\] is"):
            list(checked_texts(column))


@pytest.mark.filterwarnings("error")
def test_a_table_is_not_read_as_its_column_names(pd, pl, moods):
    rows = rows_of(text=TEXTS)
    for table in (pd.DataFrame(rows), pl.DataFrame(rows), pl.LazyFrame(rows), moods):
        with pytest.raises(InputError, match="texts is a"):
            checked_texts(table)
        with pytest.raises(InputError, match="pass it as queries"):
            structxl_jax.search(rows, table, method="bm25")
        hits = structxl_jax.search(table, queries=table, method="bm25")
        assert hits == structxl_jax.search(TEXTS, TEXTS, method="bm25")


def test_a_named_index_is_a_column_and_a_repeated_name_is_refused(pd):
    frame = pd.DataFrame({"id": list("dcba"), "text": TEXTS})
    for data in (frame.set_index("id"), frame.set_index("id", drop=False)):
        assert documents(data) == list(zip("dcba", TEXTS, strict=True))
    with pytest.raises(InputError, match='several columns named "text"'):
        documents(pd.concat([frame, frame["text"]], axis=1))


def test_a_frames_cells_become_plain(pd):
    frame = pd.DataFrame({"text": ["a", "b"], "label": pd.array([1, None], "Int64"), 3: [(1,), []]})
    assert checked_examples(frame, ["text"]) == [
        {"text": "a", "label": 1, "3": [1]},
        {"text": "b", "label": None, "3": []},
    ]
