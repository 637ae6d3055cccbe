import bz2
import csv
import gzip
import io
import json
import lzma
import textwrap

import pytest

from structxl_jax.files.sources import zstd
from structxl_jax.text.corpus import plain
from tests.text.corpora import json_lines, make_documents, read, sentences_of, texts_of, write

DOCUMENTS = make_documents(12)
EXPECTED = sentences_of(DOCUMENTS)
AS_ONE = [[sentence for document in EXPECTED for sentence in document]]
PARAGRAPHS = [" ".join(paragraph) for document in DOCUMENTS for paragraph in document]
TEXTS = texts_of(DOCUMENTS)


def table(delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([("id", "text"), *enumerate(TEXTS)])
    return text.getvalue()


def titled(title):
    return [[title, *document] for document in EXPECTED]


FILES = {
    "sentences": ("\n\n".join(map("\n".join, EXPECTED)) + "\n", EXPECTED),
    "paragraphs": ("\n\n".join(TEXTS) + "\n", EXPECTED),
    "documents": ("\n".join(texts_of(DOCUMENTS, " ")) + "\n", EXPECTED),
    "prose": ("\n\n".join(["A Title", *PARAGRAPHS]) + "\n", [["A Title", *AS_ONE[0]]]),
    "wrapped": ("\n\n".join(textwrap.fill(paragraph, 70) for paragraph in PARAGRAPHS) + "\n", AS_ONE),
    "jsonl": (json_lines(DOCUMENTS), EXPECTED),
    "json": (json.dumps([{"text": text} for text in TEXTS], indent=1, ensure_ascii=False), EXPECTED),
    "wikiextractor": (
        "".join(f'<doc id="1" title="T">\nT\n\n{text}\n</doc>\n' for text in TEXTS),
        titled("T"),
    ),
    "wikitext": ("".join(f" \n = Name = \n \n {text} \n" for text in TEXTS), titled("Name")),
    "html": ("".join(f"<html><p>{text}</p></html>\n" for text in texts_of(DOCUMENTS, "</p>\n<p>")), EXPECTED),
    "csv": (table(","), EXPECTED),
    "tsv": (table("\t"), EXPECTED),
}
SAVED = {
    "clean": str.encode,
    "utf-8 mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16 le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16 be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "blank runs": lambda text: ("\n\n" + text.replace("\n\n", "\n\n \n\t\n") + "\n\n\n").encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "separators in a line": lambda text: text.replace("n l", "n\x85l").replace("r b", "r\u2028b").encode(),
    "gzip": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
    "gzip of xz": lambda text: gzip.compress(lzma.compress(text.encode(), preset=0)),
    "pzstd": lambda text: b"\x50\x2a\x4d\x18\x01\0\0\0x" + zstd.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
    "zstd": lambda text: zstd.compress(text[:99].encode()) + zstd.compress(text[99:].encode()),
}


@pytest.mark.parametrize("name", FILES)
def test_content_decides_the_format_however_the_file_was_saved(tmp_path, name):
    text, expected = FILES[name]
    for how, save in SAVED.items():
        found, reader = read(write(tmp_path / "corpus", save(text)))
        assert (reader.format, found) == (name, expected), how


class Trickle(io.BytesIO):
    def readinto(self, buffer):
        return super().readinto(memoryview(buffer)[:1])


@pytest.mark.parametrize("how", ["utf-16 le", "xz"])
def test_a_pipe_may_deal_out_one_byte_at_a_time(monkeypatch, how):
    pipe = io.BufferedReader(Trickle(SAVED[how](FILES["paragraphs"][0])))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(pipe))
    assert read("-")[0] == EXPECTED


def test_the_flag_overrules_the_content(tmp_path):
    file = write(tmp_path / "corpus", FILES["documents"][0])
    assert read(file, format="prose")[0] == AS_ONE
    assert read(write(file, "a\tb\nc\td\ne\tf\n"), format="text")[0] == [["a b", "c d", "e f"]]


@pytest.mark.parametrize(
    "text",
    [
        "In 1990, it rained.\nIn 1991, it snowed.\nIn 1992, it did not.\n",
        "Images, text, and sound\nThey all matter here.\nSo we keep them.\n",
        "Images, text, and sound all matter.\n",
        "\tIt rained.\n\tIt snowed.\n\tIt stopped.\n",
        "[Spoilers] It rained.\nIt snowed.\n",
        "{v} It rained.\nIt snowed.\n",
        "BZh is how it starts.\nIt snowed.\n",
    ],
)
def test_prose_is_not_taken_for_a_table_json_or_an_archive(tmp_path, text):
    assert read(write(tmp_path / "notes.txt", text))[0] == [[line.strip() for line in text.splitlines()]]


def test_a_heading_above_wrapped_lines_is_its_own_sentence(tmp_path):
    text = "".join(f"CHAPTER\n{textwrap.fill(paragraph, 70)}\n" for paragraph in PARAGRAPHS)
    sentences = read(write(tmp_path / "book", text))[0][0]
    assert sentences.count("CHAPTER") >= 0.6 * len(PARAGRAPHS)
    assert not any(sentence.startswith("CHAPTER ") for sentence in sentences)


def test_wrapped_chinese_is_joined_without_spaces(tmp_path):
    sentences = [
        "数学是利用符号语言研究数量、结构、变化以及空间等概念的一门学科，从某种角度看属于形式科学。"
    ] * 20
    assert read(write(tmp_path / "book", textwrap.fill("".join(sentences), 30)))[0] == [sentences]


def test_wrapped_text_inside_a_record_gives_whole_sentences(tmp_path):
    texts = ["\n\n".join(textwrap.fill(" ".join(each), 70) for each in document) for document in DOCUMENTS]
    assert read(write(tmp_path / "corpus", "\n".join(json.dumps({"text": t}) for t in texts)))[0] == EXPECTED


def test_many_small_files_are_a_document_each(tmp_path):
    for index, text in enumerate(texts_of(DOCUMENTS, "\n\n")):
        write(tmp_path / f"{index:02d}.txt", text)
    assert read(tmp_path)[0] == EXPECTED


PAGE = """<head><meta charset="utf-8"><title>Site</title><style>p { color: red }</style><script src="a.js"/>
<script>if (a < b) write("<p>No.</p>")</script></head>
<body><h1>Rain</h1><!-- <p>Hidden.</p> --><p>It <b>f</b>ell
on caf&eacute;s &amp; parks. We waited.<p>One<br/>Two<ul><li>A<li>B</ul></body>
"""


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("page", "<!DOCTYPE html>\n"),
        ("page", '<?xml version="1.0"?>\n<!-- saved\ntoday -->\n<html xmlns="x">'),
        ("PAGE.HTM", "<div>"),
    ],
)
def test_a_page_is_one_document_of_what_a_browser_shows(tmp_path, name, start):
    expected = ["Rain", "It fell on cafés & parks.", "We waited.", "One", "Two", "A", "B"]
    assert read(write(tmp_path / name, start + PAGE))[0] == [expected]


def test_a_wikitext_formula_is_not_a_title(tmp_path):
    text = " \n = A = \n \n Where x \n = 1 and y = \n 2 . \n \n"
    text += " = = Part = = \n \n More . \n \n = B = \n \n End . \n"
    assert read(write(tmp_path / "wiki", text))[0] == [
        ["A", "Where x", "= 1 and y =", "2 .", "Part", "More ."],
        ["B", "End ."],
    ]


def test_a_file_that_marks_no_documents_is_cut_between_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(plain, "MAX_DOCUMENT_CHARACTERS", 1000)
    found, _ = read(write(tmp_path / "corpus", "\n".join(AS_ONE[0])))
    assert max(len("".join(document)) for document in found) < 1200
    assert [sentence for document in found for sentence in document] == AS_ONE[0]


@pytest.mark.parametrize(
    ("name", "text", "fields"),
    [
        ("t.csv", "id;Text \n1;One, two.\n2;Three.\n;\n", ["text"]),
        ("t.csv", "sep=;\nMy export\n\nid;text\n1;One, two.\nid;text\n2;Three.\n", ["text"]),
        ("t", 'text\n"One, two."\nThree.\n', ["text"]),
        ("t.csv", 'id, text\n1, "One, two."\n2, Three.\n', ["text"]),
        ("t.csv", '1,"One, two."\n2,Three.\n', ["2"]),
        ("t.csv", 'id,body\n1,"One, two."\n2,Three.\n', ["2"]),
        ("t", '{"a": {"b": "One, two."}}\n{"a": {"b": ["Three."]}}\n', ["a.b"]),
        ("t", '{"version": 1, "data": [{"text": "One, two."}, {"text": "Three."}]}', ["text"]),
        ("t", '{\n "text": "One, two."\n}\n{\n "text": "Three."\n}\n', ["text"]),
        ("t.jsonl", '[\n{"text": "One, two."},\n{"text": "Three."}\n]', ["text"]),
        ("t", '["One, two.", "Three."]', ["text"]),
    ],
)
def test_the_text_is_found_in_records_as_people_write_them(tmp_path, name, text, fields):
    assert read(write(tmp_path / name, text), text_fields=tuple(fields))[0] == [["One, two."], ["Three."]]


def test_several_fields_are_paragraphs(tmp_path):
    file = write(tmp_path / "news.csv", "title,body\nRain,It fell.\nSnow,It lay.\n")
    assert read(file, text_fields=("title", "body"))[0] == [["Rain", "It fell."], ["Snow", "It lay."]]


def test_a_quote_in_unquoted_tsv_swallows_no_rows(tmp_path):
    texts = ["Plain."] * 1500 + ['"It opens here.', "Plain.", 'It closes here."', '"Whole"']
    file = write(tmp_path / "glue", "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts))
    assert read(file)[0] == [[text] for text in texts]


def test_half_an_emoji_does_not_stop_a_crawl(tmp_path):
    assert read(write(tmp_path / "c.jsonl", '{"text": "Cut \\ud83d"}\n'))[0] == [["Cut \ufffd"]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-be", "gb18030"])
def test_a_named_encoding_is_read(tmp_path, encoding):
    assert (
        read(write(tmp_path / "c", FILES["paragraphs"][0].encode(encoding)), encoding=encoding)[0] == EXPECTED
    )
