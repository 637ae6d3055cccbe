import bz2
import gzip
import io
import json
import lzma
import random
import re
import tarfile
import tracemalloc

import pytest

from structxl_jax.errors import InputError
from structxl_jax.files import json_records, lines, tables
from structxl_jax.files.sources import zstd
from structxl_jax.text.corpus import markup
from tests.text.corpora import json_lines, make_documents, read, texts_of, write

DOCUMENTS = make_documents(40)
GOOD = b'{"text": "Fine \xc3\xa9\xc3\xa9."}\n'
BAD_RECORDS = {
    b'{"text": "cut': r"not valid JSON \(Unterminated string starting at column 10",
    b'{"body": "Some text.", "id": "1"}': r'no field "text" \(it has "body", "id"\)\. Pass --text-field body',
    b'{"text": 5}': "holds the value 5, not text",
    b"[1, 2]": "not an object",
    b'{"text": "caf\xe9"}': "not valid UTF-8.*--encoding",
    b'{"text": "a\0b"}': "NUL",
    b'{"text": "a", "x": ' + b"[" * 100_000: "nested deeper than the limit of 100",
    b'{"text": "a", "x": ' + b"9" * 10_000 + b"}": "a number is too long",
}


@pytest.mark.parametrize(("line", "message"), BAD_RECORDS.items(), ids=range(len(BAD_RECORDS)))
def test_a_bad_record_is_named_by_file_and_line_or_skipped_and_counted(tmp_path, line, message):
    file = write(tmp_path / "reviews.jsonl", GOOD + b"\n" + GOOD + line + b"\n" + GOOD)
    with pytest.raises(InputError, match=rf"reviews.jsonl, line 4: .*{message}.*--skip-bad-records"):
        read(file)
    found, reader = read(file, skip_bad_records=True)
    assert (len(found), reader.faults.skipped) == (3, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,text\n1,One.\n2,Two, three.\n3,Four.\n", "line 3: 3 columns, where the first row has 2"),
        ('id,text\n1,"One.\nTwo."\n2,"Say "hi" now."\n3,Four.\n', "line 4: cannot read the row"),
        ('id,text\n1,One.\n3,Four.\n2,"Never closed.\n', "line 4: cannot read the row"),
        ("<doc>\nOne.\n</doc>\n<doc>\nTwo.\n</doc>\n<doc>\nCut", "line 7: this <doc> has no </doc>"),
        ("<html>One.\n<html>Two.\n<script>Three.", "line 3: .* never closed"),
        ("<html>One.\n<html>Two.\n<!-- Three.", "line 3: .* never closed"),
        ("<doc>\nOne.\n</doc>\nStray.\n<doc>\nTwo.\n</doc>\n", "line 4: text outside"),
    ],
)
def test_a_bad_row_or_article_is_named_or_skipped(tmp_path, text, message):
    file = write(tmp_path / "corpus", text)
    with pytest.raises(InputError, match=message):
        read(file)
    found, reader = read(file, skip_bad_records=True)
    assert (len(found), reader.faults.skipped) == (2, 1)


def tar_archive():
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    return content.getvalue()


TEXT = "Title\n" + "\n".join(texts_of(DOCUMENTS))
WRONG_FILES = {
    "latin-1": (TEXT.encode("latin-1"), "line 2: not valid UTF-8.*--encoding cp1252"),
    "gbk": (
        ("数学是利用符号语言研究数量的学科。\n" * 9).encode("gbk"),
        "line 1: not valid UTF-8.*--encoding",
    ),
    "iso-2022": ("こんにちは\n".encode("iso-2022-jp"), "--encoding iso-2022-jp"),
    "utf-16 unmarked": (TEXT.encode("utf-16-le"), "--encoding utf-16-le"),
    "binary": (random.Random(0).randbytes(5000), "line 1: a binary file"),
    "tar": (tar_archive(), "an archive, unpack it"),
    "pdf": (b"%PDF-1.4\n1 0 obj\n", "save it as text"),
    "wrong field": (b'{"body": "One."}\n{"body": "Two."}\n', r"line 1: .* Pass --text-field body\.$"),
    "wrong column": (b"id,body\n1,One.\n2,Two.\n", 'line 1: no column "text".*--text-field body'),
    "no header": (b"1\tOne.\n2\tTwo.\n3\tThree.\n", "no header.*--text-field 2"),
    "broken json": (b'[\n{"text": "One."},\n{"text": Two}\n]', "line 3: not valid JSON"),
}


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("name", WRONG_FILES)
def test_a_file_that_is_wrong_as_a_whole_is_refused_even_when_skipping(tmp_path, name, skip):
    content, message = WRONG_FILES[name]
    with pytest.raises(InputError, match=f"^{re.escape(str(tmp_path))}/corpus, .*{message}"):
        read(write(tmp_path / "corpus", content), skip_bad_records=skip)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress])
def test_a_truncated_archive_is_never_taken_for_a_whole_one(tmp_path, compress):
    content = compress(json_lines(DOCUMENTS).encode())
    for length in (12, len(content) // 2, len(content) - 1):
        with pytest.raises(InputError, match=r"corpus, line \d+: .*cut short.*copy it again"):
            read(write(tmp_path / "corpus", content[:length]), skip_bad_records=True)


def test_a_late_wrong_byte_is_found_at_its_line(tmp_path):
    with pytest.raises(InputError, match="line 50001: not valid UTF-8"):
        read(write(tmp_path / "corpus", b"It rained.\r\n" * 50_000 + b"Caf\xe9."))


@pytest.mark.parametrize(
    ("start", "repeated", "line"),
    [
        (b"One.\n", b"x", 2),
        (b'id,text\n1,One.\n2,"', b"x" * 99 + b"\n", 3),
        (b"<doc>\n", b"x" * 99 + b"\n", 1),
    ],
    ids=["line", "cell", "article"],
)
def test_a_record_past_the_limit_is_refused_in_bounded_memory(tmp_path, monkeypatch, start, repeated, line):
    for module in (lines, tables, markup):
        monkeypatch.setattr(module, "MAX_RECORD_CHARACTERS", 500_000)
    file = write(tmp_path / "c.csv", gzip.compress(start + repeated * (30_000_000 // len(repeated)), 1))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"line {line}: .*longer than the limit"):
            read(file)
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()


def test_reading_goes_on_after_a_skipped_long_line(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_RECORD_CHARACTERS", 300_000)
    found, reader = read(write(tmp_path / "c", GOOD + b"x" * 900_000 + b"\n" + GOOD), skip_bad_records=True)
    assert (found, reader.faults.skipped) == ([["Fine éé."]] * 2, 1)


def test_limits_count_structure_and_not_text(tmp_path, monkeypatch):
    monkeypatch.setattr(json_records, "MAX_RECORD_VALUES", 1000)
    nested = json.loads("[" * 99 + "]" * 99)
    file = write(tmp_path / "c.jsonl", json.dumps({"text": '[{\\",' * 500, "x": nested}))
    assert read(file)[0] == [['[{\\",' * 500]]
    with pytest.raises(InputError, match="nested deeper"):
        read(write(file, json.dumps({"text": "a", "x": [nested]})))
    with pytest.raises(InputError, match="limit of 1,000 values"):
        read(write(file, json.dumps({"text": "a", "x": [[]] * 1001})))
