"""Nothing that looks like data is passed over, and no file of the user's is replaced."""

import json
import tracemalloc

import numpy as np
import pytest

from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled.cells import list_in
from structxl_jax.data.labelled.reader import read_blocks, read_documents
from structxl_jax.errors import InputError
from structxl_jax.files import names, outputs
from structxl_jax.tasks.registry import task_for
from tests.faults.reading import labelled, read, saved
from tests.finetuning.conftest import overfitted, pretrained  # noqa: F401
from tests.interop.folders import command, refusal

PROSE = [
    "The parcel came a week late again.",
    "Nobody answered when I called them.",
    "It works as it should do.",
]


def with_column(name, cells):
    return [row | {name: cell} for row, cell in zip(labelled("aab"), cells, strict=True)]


def documents(file, content, **keys):
    file.write_text(content)
    return list(read_documents(str(file), LabelledDataConfig(**keys)))


@pytest.mark.parametrize(("title", "body"), [("subject", "body"), ("Title", "Text"), ("headline", "content")])
def test_a_title_is_read_with_its_text(tmp_path, title, body):
    rows = [
        {title: "Late", body: "No parcel.", "label": "a"},
        {title: "Thanks", body: "It came.", "label": "b"},
    ]
    assert read(saved(tmp_path / "a.csv", rows))[1].rows[0].texts == ("Late", "No parcel.")
    assert read(tmp_path / "a.csv", label_column=title, ignore_columns="label")[1].rows[0].texts == (
        "No parcel.",
    )


@pytest.mark.parametrize(
    ("name", "cells", "key"),
    [
        ("summary", "xyz", "text_columns=text,summary"),
        ("text_2", "xyz", "text_columns=text,text_2"),
        ("what they wrote", PROSE, "text_columns='text,what they wrote'"),
        (
            "留言",
            ["包裹又晚到了整整一个星期", "我打电话的时候没有人接听", "这个东西用起来一切都正常"],
            "text_columns",
        ),
        ("emailSubject", ["Late again", "No answer", "Thanks"], "text_columns=text,emailSubject"),
        ("reply_text", PROSE, "text_columns=text,reply_text"),
        ("corrected_label", "xyy", "label_column=corrected_label"),
        ("category", "xyy", "label_column=category"),
        ("label2", "xyy", "label_column=label2"),
    ],
)
def test_an_unread_text_or_label_is_refused_until_it_is_named(tmp_path, name, cells, key):
    file = saved(tmp_path / "a.csv", with_column(name, cells))
    with pytest.raises(InputError, match=f"{key}.*ignore_columns"):
        read(file)
    task, examples = read(file, ignore_columns=name)
    assert (examples.text_columns, examples.label_column) == (("text",), "label")
    assert (
        read(file, head=task.head)[1] == read(file, text_columns="text", label_column="label")[1] == examples
    )


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("sentiment", "xxy"),
        ("clean_text", PROSE),
        ("source", PROSE[:1] * 3),
        ("summary", ["", "", ""]),
        ("by", "xyz"),
    ],
)
def test_a_column_that_adds_nothing_needs_no_key(tmp_path, name, cells):
    assert read(saved(tmp_path / "a.csv", with_column(name, cells)))[1].text_columns == ("text",)


@pytest.mark.parametrize("late", [1, 3000])
def test_a_field_that_the_first_records_lack_is_read(tmp_path, late):
    rows = [{"text": "plain"}] * late + [{"Title": "Late", "text": "one", "id": "x7"}]
    found = documents(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    assert (len(found), found[0], found[-1]) == (late + 1, ("", "plain"), ("x7", "Late one"))


def test_a_tables_column_that_is_filled_late_is_not_passed_over(tmp_path):
    rows = [row | {"summary": "Late." * (n == 299)} for n, row in enumerate(labelled("ab" * 150))]
    with pytest.raises(InputError, match='"summary" looks like a text'):
        read(saved(tmp_path / "a.csv", rows))


def test_numbered_columns_do_not_make_a_header_an_example(tmp_path):
    with pytest.raises(InputError, match=r'no column "1" \(it has "text", "label"\)'):
        read(saved(tmp_path / "a.csv", labelled("ab")), text_columns="1", label_column="2")


@pytest.mark.parametrize("cell", ["['n1', \"it's\"]", ' ["n1", "it\'s"] ', str(np.array(["n1", "it's"]))])
def test_a_list_in_a_cell_is_a_list(cell):
    assert (list_in(cell), list_in("[]"), list_in("[1] A note [2]")) == (["n1", "it's"], [], "[1] A note [2]")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "one\n\nthree\nfour\n\n"),
        ("a.csv", "text\r\none\r\n\r\nthree\r\nfour\r\n"),
        ("a.csv", "text,by\none,x\n,\nthree,x\n\nfour,x\n,\n,\n"),
        ("a.tsv", "text\tby\none\tx\n\t\nthree\tx\nfour\tx\n"),
    ],
)
def test_a_blank_row_keeps_later_vectors_at_their_rows(tmp_path, name, content):
    assert documents(tmp_path / name, content) == list(enumerate(["one", "", "three", "four"]))


def test_embed_names_its_own_flags(tmp_path):
    with pytest.raises(InputError, match="--text-columns NAME"):
        documents(tmp_path / "a.csv", "words\none\n")
    assert documents(tmp_path / "a.csv", "words\none\n", format="lines") == [(0, "words"), (1, "one")]
    (tmp_path / "a.csv").write_bytes("text\nÇa\n".encode("cp1252"))
    with pytest.raises(InputError, match="--encoding cp1252"):
        read_documents(str(tmp_path / "a.csv"), LabelledDataConfig())


def test_long_cells_are_never_tried_as_names(tmp_path, monkeypatch):
    tried, plain_name = [], names.plain_name
    monkeypatch.setattr(names, "plain_name", lambda name: tried.append(len(name)) or plain_name(name))
    rows = [{"text": f"{number} " + "word " * 20_000, "label": number % 2} for number in range(10)]
    assert len(read(saved(tmp_path / "a.csv", rows))[1].rows) == 10
    assert 0 < max(tried) < 100


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_a_block_of_long_texts_has_fewer_of_them(tmp_path, name):
    file = saved(tmp_path / name, [{"text": "word " * 20_000}] * 300)
    finder = task_for(TaskConfig()).column_finder(LabelledDataConfig())
    tracemalloc.start()
    try:
        assert sum(len(block.rows) for block in read_blocks(str(file), finder, False, 4096)) == 300
        assert tracemalloc.get_traced_memory()[1] < file.stat().st_size / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dictionary", [True, False])
def test_a_small_parquet_file_of_huge_cells_is_refused_before_it_is_unpacked(tmp_path, dictionary):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = 64 if dictionary else 4
    texts = arrow.DictionaryArray.from_arrays([0] * rows, ["a" * 9_000_000])
    table = arrow.table({"text": texts, "label": [0, 1] * (rows // 2)})
    options = {"compression": "zstd", "use_dictionary": dictionary, "store_schema": False}
    parquet.write_table(table, tmp_path / "a.parquet", **options)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"row 1: .*limit of 8,388,608"):
            read(tmp_path / "a.parquet")
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("name", "out"), [("predict", "out.csv"), ("embed", "out.npy")])
def test_only_our_own_unchanged_output_is_replaced_unasked(overfitted, tmp_path, capsys, name, out):  # noqa: F811
    run, data = overfitted("number", "absolute")
    words = [name, "--model", run, "--data", data, "--out", out := tmp_path / out]
    out.write_text("mine")
    assert "--overwrite" in refusal(capsys, *words)
    assert out.read_text() == "mine"
    assert command(capsys, *words, "--overwrite")[0] == command(capsys, *words)[0] == 0
    out.write_bytes(corrected := out.read_bytes() + b"a correction")
    assert "--overwrite" in refusal(capsys, *words)
    assert out.read_bytes() == corrected


def test_writing_clears_what_a_killed_writer_left_and_nothing_else(tmp_path):
    for name in (f"out.csv.{'0' * 32}.partial", "out.csv.mine.partial"):
        (tmp_path / name).touch()
    with outputs.output_file(tmp_path / "out.csv") as file:
        file.write(b"whole")
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["out.csv", "out.csv.mine.partial"]
