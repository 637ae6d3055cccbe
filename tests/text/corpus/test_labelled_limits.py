import gzip
import json
import tracemalloc

import pytest

from structxl_jax.data.labelled import records
from structxl_jax.errors import InputError
from tests.text.corpora import write

LIMITS = {
    "MAX_RECORDS": 50,
    "MAX_CHARACTERS": 5000,
    "MAX_CELL_CHARACTERS": 1000,
    "MAX_SPARE_BLANK_LINES": 100,
}


def count(path):
    return sum(
        1 for _ in records.read_records(str(path), records.Reading(lambda cells: 2 * ("text" in cells)))
    )


@pytest.fixture
def small_limits(monkeypatch):
    for name, limit in LIMITS.items():
        monkeypatch.setattr(records, name, limit)


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n" * 10_000, "line 101: .* 100 blank lines"),
        ("text,label\na,b\n" + " \n" * 10_000, "line 105: .* 100 blank lines"),
        ("text,label\n" + ",\n" * 10_000, "line 101: .* 100 lines in one file"),
        ("text,label\n" + "a,b\n" * 51, "line 52: .* 50 records"),
        ("text\tlabel\n" + ("a" * 900 + "\tb\n") * 10, "line 7: .* 5,000 characters"),
        ("text,label\n" + "a" * 1001 + ",b\n", "line 2: .* 1,000 characters in one cell"),
        (json.dumps({"paragraphs": [{"context": "a" * 1001}]}), "line 1: .* 1,000 characters in one cell"),
    ],
    ids=range(7),
)
def test_a_file_past_a_limit_is_refused_where_it_passes_it(tmp_path, content, message):
    with pytest.raises(InputError, match=f"data.gz, {message}"):
        count(write(tmp_path / "data.gz", gzip.compress(content.encode())))


@pytest.mark.usefixtures("small_limits")
def test_the_files_of_a_folder_count_together(tmp_path):
    for number in range(6):
        write(tmp_path / f"pos/{number}.txt", "a" * 900)
    with pytest.raises(InputError, match=r"5.txt: .* 5,000 characters in one data set"):
        count(tmp_path)


@pytest.mark.parametrize("row", ["a,b\n", '{"text": "a"}\n'])
def test_records_are_read_in_flat_memory(tmp_path, row):
    file = write(tmp_path / "data", "text,label\n" * ("," in row) + (row + "\n" * 9) * 5000)
    tracemalloc.start()
    try:
        assert count(file) == 5000
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
