"""Corpora and labelled data find the same header, and the same rows under it."""

import pytest

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.benchmarks import BENCHMARKS
from structxl_jax.data.labelled.columns import ColumnFinder
from structxl_jax.data.labelled.reader import read_examples
from structxl_jax.errors import InputError
from tests.text.corpora import read, write

FILMS = ["good film", "bad film"]
TITLES = [
    "Text,\n",
    "Text\n",
    "Text,,\n,,\n",
    "My export\n",
    "My export\n\n",
    "My export\nThird quarter\n\n",
    'My export\nThird quarter\n""\n',
    "# Exported: today\n# Source: shop\n",
    "Author,Bob\n\n",
    "Reviews, third quarter\n",
    "sep=,\n",
    '"sep=,"\nMy export\n',
]


def corpus_texts(file):
    return [" ".join(document) for document in read(file)[0]]


def examples(file):
    finder = ColumnFinder(BENCHMARKS["classify"], LabelledDataConfig(), None)
    return read_examples(str(file), finder, labelled=False).rows


def labelled_texts(file):
    return [row.texts[0] for row in examples(file)]


both_readers = pytest.mark.parametrize("texts", [corpus_texts, labelled_texts])


@both_readers
@pytest.mark.parametrize("name", ["new.csv", "NEW.CSV", "new.txt", "new"])
def test_a_title_is_not_the_header_even_if_it_names_the_column(tmp_path, texts, name):
    for title in [*TITLES, "Exported,2024-01-31\n"]:
        assert texts(write(tmp_path / name, title + "id,text\n1,good film\n2,bad film\n")) == FILMS, title


@both_readers
def test_a_title_may_stand_over_one_column(tmp_path, texts):
    for title in [*TITLES[3:], "sep=;\n"]:
        assert texts(write(tmp_path / "new.csv", title + "Text\ngood film\nbad film\n")) == FILMS, title


@pytest.mark.parametrize("name", ["new.txt", "NEW.TXT", "New.Txt.GZ"])
def test_lines_of_text_are_examples_whatever_the_case_of_the_suffix(tmp_path, name):
    assert labelled_texts(write(tmp_path / name, "good film\nbad film\n")) == FILMS


@pytest.mark.parametrize(
    ("texts", "content"),
    [
        (corpus_texts, "kind,body\nimage,A cat.\ntext,A dog.\n"),
        (corpus_texts, "id,body\n1,cat\n2,text\n3,dog\n"),
        (labelled_texts, "kind,words\ncomment,A cat\nreview,A dog\n"),
        (labelled_texts, "kind,words\n\ncomment,A cat\n\nreview,A dog\n"),
        (labelled_texts, "phrase\nhello\nmessage\nworld\n"),
    ],
)
def test_a_row_that_holds_a_columns_name_does_not_hide_the_rows_above(tmp_path, texts, content):
    with pytest.raises(InputError, match="no column"):
        texts(write(tmp_path / "new.csv", content))


@pytest.mark.parametrize("row", ['""', '" "', "text"])
def test_every_row_of_one_column_is_an_example_and_no_blank_line_is(tmp_path, row):
    file = write(tmp_path / "new.csv", f"text\nfirst\n\n{row}\n  \nthird\n\n\n")
    found = [(example.id, *example.texts) for example in examples(file)]
    assert found == [(0, "first"), (1, row.strip('" ')), (2, "third")]


def test_blank_lines_inside_a_cell_stay_and_rows_of_empty_cells_go(tmp_path):
    file = write(tmp_path / "new.csv", 'text,label\n"a\n\n\n b",x\n,\n"",""\n\nc,y\n')
    assert labelled_texts(file) == ["a\n\n\n b", "c"]


@both_readers
def test_the_header_of_a_joined_file_does_not_replace_the_first(tmp_path, texts):
    header = "text,label,note\n"
    file = write(tmp_path / "new.csv", header + "a,x\n" * 5 + header + "b,y,z\n")
    assert texts(file) == [*"aaaaa", "b"]


@both_readers
@pytest.mark.parametrize("table", ["id,text\n1,good film\n2,bad film\n", "text\ngood film\nbad film\n"])
def test_the_fence_of_a_table_pasted_from_markdown_is_no_row(tmp_path, texts, table):
    assert texts(write(tmp_path / "new.csv", f"```csv\n{table}```\n")) == FILMS
